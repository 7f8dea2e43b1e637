// Findings in words.
#include <map>

#include "base/advice.h"
#include "sim/views/document.h"
#include "sim/views/units.h"

namespace mxref::sim {
namespace {

std::string finding_text(const Finding& finding) {
  if (finding.kind == FindingKind::does_not_fit) {
    return fmt::format("does not fit: {}.{}", finding.detail,
                       finding.fix.empty() ? "" : fmt::format(" It fits with {}.", finding.fix_text()));
  }
  std::string text = fmt::format("{} in {}, {} a step: {}.", name(finding.kind), finding.op,
                                 grouped(finding.count), finding.detail);
  if (finding.fix.empty() && finding.launches_saved == 0) return text;
  const int64_t bytes = -finding.weight_bytes - finding.scale_bytes;
  return fmt::format("{} With {}: time {}, weights and scales {}, launches {}.", text,
                     finding.fix.empty() ? "that" : finding.fix_text(),
                     change(difference({}, finding.saves_us)), change(bytes, decimal_bytes),
                     change(-finding.launches_saved));
}

}  // namespace

Section list_findings(const Report& report, const std::string& suffix, size_t most,
                      std::span<const Finding> shown) {
  Section section{"Findings" + suffix};
  size_t repeated = 0;
  for (const Finding& finding : report.findings) {
    const auto same = [&](const Finding& other) {
      return other.op == finding.op && other.detail == finding.detail &&
             other.weight_bytes == finding.weight_bytes;
    };
    if (std::ranges::any_of(shown, same)) {
      ++repeated;
    } else if (section.items.size() < most) {
      section.items.push_back(finding_text(finding));
    }
  }
  const size_t more = report.findings.size() - repeated - section.items.size();
  if (more > 0)
    section.items.push_back(
        fmt::format("{} more, which {} lists", more, in_option_style("--json", R"(view="json")")));
  if (repeated > 0) section.items.push_back(fmt::format("{} of those above", repeated));
  if (section.items.empty()) section.items.emplace_back("none");
  return section;
}

Section best_findings(const Study& study, size_t most) {
  struct Best {
    const Finding* finding = nullptr;
    const Point* point = nullptr;
  };
  std::map<std::pair<FindingKind, std::string_view>, Best> by_cause;
  for (const Point& point : study.points) {
    for (const Finding& finding : point.base.findings) {
      if (finding.saves_us.mid <= 0) continue;
      Best& best = by_cause[{finding.kind, finding.op}];
      if (best.finding == nullptr || finding.saves_us.mid > best.finding->saves_us.mid)
        best = {&finding, &point};
    }
  }
  std::multimap<double, Best, std::greater<>> ranked;
  for (const auto& [cause, best] : by_cause) ranked.emplace(best.finding->saves_us.mid, best);
  Section section{"Findings, each where it saves most", {{"kind", "op", "mend", "at", "time saved"}}, 4};
  for (const auto& [saved, best] : ranked) {
    if (section.table.size() > most) break;
    const Finding& finding = *best.finding;
    section.table.push_back({std::string(name(finding.kind)), finding.op, finding.fix_text(),
                             to_string(best.point->swept), time_text(finding.saves_us)});
  }
  return ranked.empty() ? Section{"Findings", {}, 1, {"none that saves time"}} : section;
}

}  // namespace mxref::sim
