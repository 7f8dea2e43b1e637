// A diff for people: as text, and as a page with a map of the errors.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/html.h"
#include "verify/diff.h"

namespace mxref::verify {
namespace {

std::string arithmetic_text(const DotOptions& options) {
  std::string text(name(options.target));
  if (options.target != Target::exact || options.order.bias_after_rounding)
    text += ", order " + to_string(options.order);
  if (options.scaling != Scaling::automatic) text += fmt::format(", scaling {}", name(options.scaling));
  if (options.scale_decode != ScaleDecode::ocp)
    text += fmt::format(", scale decode {}", name(options.scale_decode));
  return text + (options.fast_math ? ", fast math" : "") + (options.fp16_ovfl ? ", FP16_OVFL" : "");
}

std::string share_text(double share) {
  if (std::isinf(share)) return "beyond";
  return share <= 1 ? fmt::format("{:.3g}%", 100 * share) : fmt::format("{:.3g}x", share);
}

std::string percent_text(double share) {
  return share < 1e-4 && share > 0 ? fmt::format("{:.2g}", share) : fmt::format("{:.3g}%", 100 * share);
}

std::string headline(const DiffReport& report) {
  const int64_t count = element_count(report.shape);
  std::vector<std::string_view> kinds;
  for (const NamedFault& fault : report.allowed) kinds.push_back(name(fault.kind));
  const std::string allowed =
      kinds.empty() ? "" : fmt::format(", with {} allowed", fmt::join(kinds, " and "));
  if (report.verdict == Verdict::identical)
    return fmt::format("identical: all {} outputs have the bits of {}{}", count,
                       arithmetic_text(*report.equals), allowed);
  if (report.verdict == Verdict::within_bound) {
    return fmt::format("within-bound{}: all {} outputs fit {}{}",
                       report.caveat.empty() ? "" : ", but inconclusive", count, report.reference, allowed);
  }
  if (report.bit_for_bit)
    return fmt::format("mismatch: {} of {} outputs differ from {}", report.mismatches, count,
                       arithmetic_text(report.options));
  return fmt::format("mismatch: {} of {} outputs are further from the exact sum than a right kernel's",
                     report.mismatches, count);
}

std::string errors_text(const DiffReport& report) {
  std::string text =
      fmt::format("relative error {}; rounding to {} alone gives {}", percent_text(report.relative_error),
                  name(report.options.out), percent_text(report.rounding_error));
  if (report.errors_of < element_count(report.shape))
    text += fmt::format(" (over {} of the outputs)", report.errors_of);
  if (report.errors_of == 0) text = "no relative error, for want of finite outputs";
  if (report.verdict == Verdict::mismatch && !report.bit_for_bit) {
    text += fmt::format("\n{} outputs are past their own limit", report.past_limit);
    if (report.noise_used > 1)
      text +=
          fmt::format(", and all together have {} the error that is allowed", share_text(report.noise_used));
  }
  return text + "\n";
}

std::string targets_text(std::string_view heading, std::span<const DotOptions> targets) {
  std::string text = targets.empty() ? "" : fmt::format("\n{}:\n", heading);
  for (const DotOptions& options : targets) text += fmt::format("  {}\n", arithmetic_text(options));
  return text;
}

std::string diagnosis_text(const DiffReport& report) {
  std::string text = "\nunexplained: no known fault accounts for the whole output\n";
  if (report.explanations.size() == 1) text = "\nThis explains the whole output:\n";
  if (report.explanations.size() > 1) text = "\nEach of these explains the whole output:\n";
  for (const Explanation& explanation : report.explanations) {
    for (const NamedFault& fault : explanation) {
      text +=
          fmt::format("  {}{}\n", &fault == explanation.data() ? "" : "  together with ", to_string(fault));
    }
  }
  text += fmt::format("\nWhere:\n  rows {}\n  columns {}\n", to_string(report.clusters.rows),
                      to_string(report.clusters.cols));
  for (const std::string& clue : report.clusters.clues) text += fmt::format("  {}\n", clue);
  if (!report.input_notes.empty())
    text += fmt::format("\nIn the inputs:\n  {}\n", fmt::join(report.input_notes, "\n  "));
  return text;
}

std::string worst_text(const DiffReport& report) {
  const Format format = report.options.out;
  const auto number = [&](uint32_t code) {
    return fmt::format("0x{:0{}X} {}", code, spec(format).bits() / 4, to_float(format, code));
  };
  constexpr auto kLine = "  {:<15} {:<26} {:<26} {:<10} {}\n";
  std::string text =
      "\nWorst outputs:\n" + fmt::format(kLine, "index", "actual",
                                         report.bit_for_bit ? "target" : "exact, rounded", "limit", "used");
  for (const ElementReport& element : report.worst) {
    text += fmt::format(kLine, to_string(element.index), number(element.actual), number(element.expected),
                        fmt::format("{:.3g}", element.bound), share_text(element.share));
  }
  return text;
}

// The map's colours, from a cell whose outputs are all exact to one that holds the worst kind of error.
constexpr struct {
  float most;
  std::string_view colour;
  std::string_view label;
} kLevels[] = {{0.1F, "#e3eaf0", "under 10% of the limit"},
               {1, "#9dbbd4", "within it"},
               {10, "#f6b26b", "up to 10x"},
               {1000, "#e0592a", "up to 1000x"},
               {INFINITY, "#7a1230", "beyond, or the wrong class"}};

constexpr size_t kFirstWrongLevel = 2;

// The row of kLevels for an output. Held to a target's bits, it is either exact or past the bound.
size_t level_of(const DiffReport& report, float share, bool wrong) {
  if (report.bit_for_bit && !wrong) return 0;
  size_t level = wrong ? kFirstWrongLevel : 0;
  while (share > kLevels[level].most) ++level;
  return level;
}

// The most cells of the map, and its size on the page in pixels.
constexpr int64_t kMapRows = 128;
constexpr int64_t kMapCols = 320;
constexpr int64_t kMapWidth = 900;
constexpr int64_t kLeastMapHeight = 48;
constexpr int64_t kMostMapHeight = 320;

// Each cell shows the worst of the outputs that it covers, so that a single wrong one stays visible.
std::string error_map(const DiffReport& report) {
  if (report.verdict == Verdict::within_bound && report.shares.size() == 0) return "";
  const int64_t cols = report.shape.back();
  const int64_t rows = element_count(report.shape) / cols;
  const auto step = [](int64_t size, int64_t cells) {
    return static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(size, cells)));
  };
  const int64_t cell_rows = step(rows, kMapRows);
  const int64_t cell_cols = step(cols, kMapCols);
  const int64_t width = ceil_div(cols, cell_cols);
  const int64_t height = ceil_div(rows, cell_rows);
  std::vector<size_t> cells(width * height);
  const auto shares = report.shares.view<float>();
  for (int64_t i = 0; i < std::ssize(shares); ++i) {
    size_t& cell = cells[i / cols / cell_rows * width + i % cols / cell_cols];
    cell = std::max(cell, level_of(report, shares[i], report.wrong[i] != 0));
  }

  std::string paths;
  std::string legend;
  for (size_t row = 0; row < std::size(kLevels); ++row) {
    const auto& level = kLevels[row];
    std::string path;
    int64_t end = 0;
    for (int64_t i = 0; i < std::ssize(cells); i = end) {
      end = i + 1;
      if (cells[i] != row) continue;
      while (end % width != 0 && cells[end] == row) ++end;
      path += fmt::format("M{} {}h{}v1h-{}z", i % width, i / width, end - i, end - i);
    }
    paths += fmt::format(R"(<path fill="{}" d="{}"/>)", level.colour, path);
    legend += fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", level.colour, level.label);
  }
  return fmt::format(R"(<figure><div class="axis"><span>column 0</span><span>{}</span></div>
<svg role="img" aria-label="Errors over the output" viewBox="0 0 {} {}" height="{}" preserveAspectRatio="none">{}</svg>
<figcaption>{}<br>Rows 0 to {} run downward. A cell shows the worst of {} x {} outputs.{}</figcaption></figure>)",
                     cols - 1, width, height,
                     std::clamp<int64_t>(height * kMapWidth / width, kLeastMapHeight, kMostMapHeight), paths,
                     legend, rows - 1, cell_rows, cell_cols,
                     report.bit_for_bit ? " Other bits than the target's count as past the limit." : "");
}

std::string body_text(const DiffReport& report) {
  std::string text =
      fmt::format("{}x{}, {} to {}; NaNs compare by {}\n", fmt::join(report.shape, "x"), report.k_count,
                  report.formats, name(report.options.out), report.nan_bits ? "bits" : "class");
  text += errors_text(report);
  if (!report.caveat.empty()) text += fmt::format("\n{}\n", report.caveat);
  if (report.verdict == Verdict::identical) {
    text += targets_text("These have the same bits, so any may be what ran",
                         std::span(report.targets).subspan(1));
    text += targets_text("These have the same bits on a sample of the outputs", report.targets_on_sample);
  }
  if (!report.allowed.empty()) text += "\nAllowed:\n";
  for (const NamedFault& fault : report.allowed) text += fmt::format("  {}\n", to_string(fault));
  if (report.verdict == Verdict::mismatch) text += diagnosis_text(report);
  if (!report.worst.empty()) text += worst_text(report);
  if (!report.blind_spots.empty()) text += "\nThis data could not have shown:\n";
  for (const BlindSpot& spot : report.blind_spots) text += fmt::format("  {}\n", to_string(spot));
  return text + to_text(report.provenance);
}

}  // namespace

std::string to_string(const std::vector<Interval>& intervals) {
  constexpr size_t kShown = 8;
  std::vector<std::string> pieces;
  for (const auto& [begin, end] : std::span(intervals).first(std::min(intervals.size(), kShown))) {
    pieces.push_back(end == begin + 1 ? std::to_string(begin) : fmt::format("{}-{}", begin, end - 1));
  }
  if (intervals.size() > kShown) pieces.push_back(fmt::format("and {} more runs", intervals.size() - kShown));
  return fmt::to_string(fmt::join(pieces, ", "));
}

std::string to_text(const DiffReport& report) { return headline(report) + "\n" + body_text(report); }

std::string to_html(const DiffReport& report, std::string_view title) {
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>mxref diff: {0}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c2630; max-width: 60rem; margin: 1.5rem auto; padding: 0 1rem }}
h1 {{ font-size: 1.25rem; margin: 0; color: {1} }}
figure {{ margin: 1rem 0 }}
svg {{ display: block; width: 100%; shape-rendering: crispEdges; outline: 1px solid #9aa7b2 }}
p, figcaption, .axis {{ font-size: 13px; color: #4c5a66; margin: .3rem 0; overflow-wrap: anywhere }}
.axis {{ display: flex; justify-content: space-between }}
figcaption span {{ margin-right: 1.2em; white-space: nowrap }}
i {{ display: inline-block; width: .9em; height: .9em; margin-right: .35em; vertical-align: -.1em }}
pre {{ font-size: 13px; white-space: pre-wrap }}
</style>
<p>{0}</p><h1>{2}</h1>
{3}
<pre>{4}</pre></html>
)",
                     escape_html(title), report.verdict == Verdict::mismatch ? "#a8261c" : "#1d6b3c",
                     escape_html(headline(report)), error_map(report), escape_html(body_text(report)));
}

}  // namespace mxref::verify
