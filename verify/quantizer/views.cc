// A QuantizerReport as JSON and as text.
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/advice.h"
#include "verify/quantizer.h"

namespace mxref::verify {
namespace {

Json misfits_json(const Misfits& misfits) {
  if (misfits.count == 0) return nullptr;
  Json examples = Json::array();
  for (const Misfits::Example& example : misfits.examples) {
    examples.push_back({{"index", example.index},
                        {"input", example.input},
                        {"actual", example.actual},
                        {"expected", example.expected}});
  }
  return {{"closest", misfits.closest}, {"count", misfits.count}, {"examples", examples}};
}

std::string misfit_text(const Misfits& misfits, std::string_view what, std::string_view input) {
  if (misfits.count == 0) return "";
  std::string text =
      fmt::format("\n{} {} differ even from the closest: {}\n", misfits.count, what, misfits.closest);
  for (const Misfits::Example& example : misfits.examples) {
    text += fmt::format("  {:<14} {} {} (0x{:08X}) gave 0x{:02X}, not 0x{:02X}\n", to_string(example.index),
                        input, example.input, bits_of(example.input), example.actual, example.expected);
  }
  return text;
}

Json faults_json(const std::vector<QuantizerFault>& faults) {
  Json list = Json::array();
  for (const QuantizerFault& fault : faults)
    list.push_back({{"kind", name(fault.kind)}, {"detail", fault.detail}});
  return list;
}

std::string faults_text(std::string_view heading, const std::vector<QuantizerFault>& faults) {
  if (faults.empty()) return "";
  std::string text = fmt::format("\n{}:\n", heading);
  for (const QuantizerFault& fault : faults)
    text += fmt::format("  {}: {}\n", name(fault.kind), fault.detail);
  return text;
}

const char* verdict_of(const QuantizerReport& report) {
  if (!report.passes) return "mismatch";
  return report.exact && report.allowed.empty() ? "identical" : "within-bound";
}

}  // namespace

Json to_json(const QuantizerReport& report) {
  Json json{{"verdict", verdict_of(report)},          {"faults", faults_json(report.faults)},
            {"allowed", faults_json(report.allowed)}, {"unexplained", report.is_unexplained()},
            {"format", name(report.format)},          {"block", to_string(report.tile)}};
  for (const QuantizerTrait& trait : report.traits) {
    json["traits"][trait.kind] = {
        {"fitting", trait.fitting}, {"not_ruled_out", trait.not_ruled_out}, {"shown", trait.shown}};
  }
  json["unexplained_scales"] = misfits_json(report.scales);
  json["unexplained_codes"] = misfits_json(report.codes);
  return with_provenance(json, report.provenance);
}

std::string to_text(const QuantizerReport& report) {
  std::string text = fmt::format("{}: {} to {} in tiles of {}\n", verdict_of(report), to_string(report.shape),
                                 name(report.format), to_string(report.tile));
  for (const QuantizerTrait& trait : report.traits) {
    std::string finding =
        trait.shown ? fmt::to_string(fmt::join(trait.fitting, " | ")) : "this data cannot tell";
    if (trait.fitting.empty()) finding = "none fits";
    text += fmt::format("  {:<16} {}{}\n", trait.kind, trait.faulty ? "FAULT: " : "", finding);
    if (trait.shown && !trait.not_ruled_out.empty()) {
      text += fmt::format("  {:<16} (not ruled out: {})\n", "", fmt::join(trait.not_ruled_out, " | "));
    }
  }
  text += faults_text("Faults", report.faults);
  constexpr auto kUnrounded = QuantizerFaultKind::unrounded_input;
  if (std::ranges::count(report.faults, kUnrounded, &QuantizerFault::kind) > 0) {
    text += fmt::format("If the quantizer is fused with what makes its input, pass {}.\n",
                        option_text("allow", name(kUnrounded)));
  }
  return text + faults_text("Allowed", report.allowed) +
         misfit_text(report.scales, "scales", "the largest magnitude") +
         misfit_text(report.codes, "codes", "the element") + to_text(report.provenance);
}

}  // namespace mxref::verify
