// The JSON views of this folder's reports. JSON has no Inf or NaN, so such a number is null.
#include <cmath>
#include <nlohmann/json.hpp>

#include "verify/audit.h"
#include "verify/diff.h"
#include "verify/scan.h"

namespace mxref::verify {
namespace {

template <class Item, class View>
Json list_of(const std::vector<Item>& items, const View& view) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(view(item));
  return list;
}

// To six digits: the last ones of a sum depend on how its terms were shared among threads.
double rounded(double value) {
  return std::isfinite(value) ? std::stod(fmt::format("{:.6g}", value)) : value;
}

Json fault_json(const NamedFault& fault) {
  return {{"kind", name(fault.kind)}, {"operand", fault.operand}, {"detail", fault.detail}};
}

Json code_json(Format format, uint32_t code) {
  return {{"hex", fmt::format("0x{:0{}X}", code, spec(format).bits() / 4)},
          {"value", to_float(format, code)}};
}

Json with_counts(Json json, const ScanCounts& counts) {
  json.update({{"scale_bytes_0", counts.scale_bytes_0},
               {"scale_bytes_255", counts.scale_bytes_255},
               {"nan_codes", counts.nan_codes},
               {"lossy_tiles", counts.lossy_tiles},
               {"lossless_bf16", counts.lossy_tiles == 0}});
  return json;
}

}  // namespace

Json to_json(const DiffReport& report) {
  Json faults = Json::array();
  for (size_t i = 0; i < report.explanations.size(); ++i) {
    for (const NamedFault& fault : report.explanations[i])
      faults.emplace_back(fault_json(fault))["explanation"] = i;
  }
  const Format format = report.options.out;
  const auto options_json = [](const DotOptions& options) { return Json(to_metadata(options)); };
  Json json{{"verdict", name(report.verdict)},
            {"faults", faults},
            {"allowed", list_of(report.allowed, fault_json)},
            {"conclusive", report.caveat.empty()},
            {"caveat", report.caveat.empty() ? Json() : Json(report.caveat)},
            {"relative_error", rounded(report.relative_error)},
            {"rounding_error", rounded(report.rounding_error)},
            {"errors_of", report.errors_of},
            {"unexplained", report.verdict == Verdict::mismatch && faults.empty()},
            {"equals", report.equals ? options_json(*report.equals) : Json()},
            {"targets", list_of(report.targets, options_json)},
            {"targets_on_sample", list_of(report.targets_on_sample, options_json)},
            {"shape", report.shape},
            {"k", report.k_count},
            {"out_dtype", name(format)},
            {"outputs", element_count(report.shape)},
            {"mismatches", report.mismatches}};
  if (report.verdict != Verdict::identical) {
    json["reference"] = report.reference;
    json["bound_used"] = report.bound_used;
    json["noise_used"] = rounded(report.noise_used);
    json["worst"] = list_of(report.worst, [&](const ElementReport& element) {
      return Json{{"index", element.index},
                  {"actual", code_json(format, element.actual)},
                  {"expected", code_json(format, element.expected)},
                  {"exact", element.exact},
                  {"bound", element.bound},
                  {"bound_used", element.share}};
    });
  }
  if (report.verdict == Verdict::mismatch) {
    const auto pair = [](Interval interval) { return Json::array({interval.begin, interval.end}); };
    json["clusters"] = {{"rows", list_of(report.clusters.rows, pair)},
                        {"columns", list_of(report.clusters.cols, pair)},
                        {"clues", report.clusters.clues}};
    json["input_notes"] = report.input_notes;
  }
  json["blind_spots"] = list_of(report.blind_spots, fault_json);
  return with_provenance(json, report.provenance);
}

Json to_json(const AuditReport& report) {
  Json json{{"outputs", report.outputs},
            {"let_through", Json::array()},
            {"caught", Json::array()},
            {"not_shown", Json::array()}};
  for (const AuditedFault& row : report.faults) {
    const char* const missed = row.wrong > 0 ? "let_through" : "not_shown";
    json[row.passes ? missed : "caught"]
        .emplace_back(fault_json(row.fault))
        .update({{"wrong", row.wrong},
                 {"out_of_close", row.out_of_close},
                 {"cosine", row.cosine},
                 {"rel_l2", row.rel_l2}});
  }
  return with_provenance(json, report.provenance);
}

Json to_json(const ScanReport& report) {
  Json json = with_counts({{"tp", report.tp},
                           {"files", report.files},
                           {"scanned_bytes", report.scanned_bytes},
                           {"other_tensors", report.other_tensors}},
                          report.total);
  json["weights"] = list_of(report.weights, [](const WeightGroup& group) {
    return with_counts({{"name", group.name},
                        {"tensors", group.tensors},
                        {"shape", group.shape},
                        {"format", name(group.format.element)},
                        {"scale_dtype", name(dtype_of(group.format.scale))},
                        {"second_scale", group.format.second != SecondScale::none},
                        {"block", to_string(group.format.tile)},
                        {"cut", group.cut.empty() ? Json() : Json(group.cut)}},
                       group.counts);
  });
  json["skipped"] = list_of(report.skipped, [](const SkippedGroup& group) {
    return Json{{"name", group.name}, {"tensors", group.tensors}, {"reason", group.reason}};
  });
  if (!report.is_whole() && report.total.lossy_tiles == 0) json["lossless_bf16"] = nullptr;
  return with_provenance(json, report.provenance);
}

}  // namespace mxref::verify
