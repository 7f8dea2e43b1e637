// A QuantizerReport as JSON.
#include <nlohmann/json.hpp>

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

}  // namespace

Json to_json(const QuantizerReport& report) {
  Json json{{"verdict", report.passes ? "identical" : "mismatch"},
            {"faults", Json::array()},
            {"format", name(report.format)},
            {"block", to_string(report.tile)}};
  for (const QuantizerTrait& trait : report.traits) {
    json["traits"][trait.kind] = {
        {"fitting", trait.fitting}, {"not_ruled_out", trait.not_ruled_out}, {"shown", trait.shown}};
    for (size_t i = 0; trait.faulty && i < trait.fitting.size(); ++i)
      json["faults"].push_back({{"kind", trait.kind}, {"detail", trait.fitting[i]}});
  }
  json["unexplained_scales"] = misfits_json(report.scales);
  json["unexplained_codes"] = misfits_json(report.codes);
  return with_provenance(json, report.provenance);
}

}  // namespace mxref::verify
