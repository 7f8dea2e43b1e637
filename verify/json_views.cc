// The JSON views of this folder's reports. JSON has no Inf or NaN, so such a number is null.
#include <nlohmann/json.hpp>

#include "verify/diff.h"

namespace mxref {
namespace {

template <class Item, class View>
Json list_of(const std::vector<Item>& items, const View& view) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(view(item));
  return list;
}

Json fault_json(const NamedFault& fault) {
  return {{"kind", name(fault.kind)}, {"operand", fault.operand}, {"detail", fault.detail}};
}

Json code_json(Format format, uint32_t code) {
  return {{"hex", fmt::format("0x{:0{}X}", code, spec(format).bits() / 4)},
          {"value", to_float(format, code)}};
}

}  // namespace

Json to_json(const DiffReport& report) {
  Json faults = Json::array();
  for (size_t i = 0; i < report.explanations.size(); ++i) {
    for (const NamedFault& fault : report.explanations[i])
      faults.emplace_back(fault_json(fault))["explanation"] = i;
  }
  const Format format = report.options.out;
  Json json{{"verdict", name(report.verdict)},
            {"faults", faults},
            {"unexplained", report.verdict == Verdict::mismatch && faults.empty()},
            {"equals", report.equals ? Json(to_metadata(*report.equals)) : Json()},
            {"shape", report.shape},
            {"k", report.k_count},
            {"out_dtype", name(format)},
            {"outputs", element_count(report.shape)},
            {"mismatches", report.mismatches}};
  if (report.verdict != Verdict::identical) {
    json["reference"] = report.reference;
    json["bound_used"] = report.bound_used;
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
  return json;
}

}  // namespace mxref
