// What can be said without naming a fault: of the inputs, and of where the errors lie.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "verify/diff/diagnose.h"
#include "verify/diff/solve.h"

namespace mxref::verify {
namespace {

constexpr int64_t kLongestPeriod = 256;
// Scattered places must meet on so few positions of a tile less often than this.
constexpr double kMostChance = 1e-3;
// A fitted factor counts as 1 within this.
constexpr double kFactorSpread = 0.02;
// A region has at least this share of its outputs wrong.
constexpr double kLeastDensity = 0.25;
constexpr double kFullDensity = 0.8;
// Fewer right rows or columns than a tile has may be right by chance, as may so many between wrong ones.
constexpr int64_t kLeastTile = 8;
constexpr int64_t kMostChanceGap = 2;
constexpr size_t kFactorsShown = 8;

// The places at which `counts` is not zero.
std::vector<Interval> intervals_of(const std::vector<int64_t>& counts) {
  std::vector<Interval> intervals;
  for (int64_t i = 0; i < std::ssize(counts); ++i) {
    if (counts[i] == 0) continue;
    if (intervals.empty() || intervals.back().end != i) intervals.push_back({i, i});
    ++intervals.back().end;
  }
  return intervals;
}

std::vector<Interval> without_small_gaps(const std::vector<Interval>& intervals) {
  std::vector<Interval> joined;
  for (const Interval& interval : intervals) {
    if (joined.empty() || interval.begin - joined.back().end > kMostChanceGap) joined.push_back(interval);
    joined.back().end = interval.end;
  }
  return joined;
}

// The tile within which the wrong places keep to the smallest share of the positions, if that is half or
// less.
std::optional<std::string> period_of(const std::vector<int64_t>& counts, std::string_view what) {
  const auto occupied = [](const std::vector<int64_t>& v) {
    return std::ssize(v) - std::ranges::count(v, 0);
  };
  std::optional<std::string> clue;
  double least_share = 1;
  for (int64_t tile = 2;
       tile <= kLongestPeriod && 2 * tile <= std::ssize(counts) && intervals_of(counts).size() > 1;
       tile *= 2) {
    std::vector<int64_t> residues(tile);
    for (int64_t i = 0; i < std::ssize(counts); ++i) residues[i % tile] += counts[i];
    const double share = static_cast<double>(occupied(residues)) / static_cast<double>(tile);
    const bool telling = std::pow(share, occupied(counts) - occupied(residues)) < kMostChance;
    if (share > 0.5 || share >= least_share || !telling || intervals_of(residues).size() > 2) continue;
    least_share = share;
    clue = fmt::format("the wrong {} are all at {} modulo {}", what, to_string(intervals_of(residues)), tile);
  }
  return clue;
}

std::optional<std::string> coefficient_clue(const Trial& trial) {
  const auto coefficients = block_coefficients(trial);
  if (!coefficients) return std::nullopt;
  std::vector<std::string> odd;
  for (size_t g = 0; g < coefficients->size() && odd.size() < kFactorsShown; ++g) {
    if (std::abs((*coefficients)[g] - 1) > kFactorSpread)
      odd.push_back(fmt::format("block {} times {:.3g}", g, (*coefficients)[g]));
  }
  if (odd.empty()) return std::nullopt;
  return fmt::format("a sample of the outputs fits the sum with {}{}", fmt::join(odd, ", "),
                     odd.size() == kFactorsShown ? ", ..." : "");
}

std::optional<std::string> scales_clue(const Trial& trial) {
  const bool fits[] = {fits_other_scales(trial, 0), fits_other_scales(trial, 1)};
  // Where both do, a few scales say more than many.
  const auto is_likelier = [&](int side) {
    const auto count = [&](int which) { return trial.subject().operand(which).scales()->size(); };
    return fits[side] && (!fits[1 - side] || count(side) < count(1 - side));
  };
  if (!is_likelier(0) && !is_likelier(1)) return std::nullopt;
  const std::string operand = operand_name(is_likelier(0) ? 0 : 1);
  return fmt::format(
      "the fault is probably in {0}'s scales: a sample of the outputs fits other values of {0}_scale, as "
      "when "
      "another tensor's or another expert's are read",
      operand);
}

// The wrong outputs in each row, and in each column.
std::array<std::vector<int64_t>, 2> counts_of(const Trial& trial) {
  const Subject& subject = trial.subject();
  std::array<std::vector<int64_t>, 2> counts = {std::vector<int64_t>(subject.size() / subject.cols()),
                                                std::vector<int64_t>(subject.cols())};
  for (const int64_t element : trial.wrong()) {
    ++counts[0][element / subject.cols()];
    ++counts[1][element % subject.cols()];
  }
  return counts;
}

int64_t nonfinite_count(const Trial& trial) {
  return std::ranges::count_if(
      trial.wrong(), [&](int64_t element) { return !std::isfinite(trial.subject().value(element)); });
}

void add_operand_notes(const Catalogue& catalogue, int side, bool has_nans, std::vector<std::string>& notes) {
  const ScaledTensor& operand = catalogue.subject().operand(side);
  const Census& census = catalogue.census(side);
  const auto note = [&](int64_t count, std::string_view tensor, std::string_view what) {
    if (count > 0) notes.push_back(fmt::format("{}{}: {}: {}", operand_name(side), tensor, what, count));
  };
  int64_t nonfinite = 0;
  for (uint32_t code = 0; code < census.codes.size(); ++code) {
    nonfinite += decode(operand.format(), code).is_finite() ? 0 : census.codes[code];
  }
  note(nonfinite, "", "NaN or Inf codes");
  if (has_nans && spec(operand.format()).bits() == 8 && decode(operand.format(), kMinusZero).is_zero()) {
    note(census.codes[kMinusZero], "", "codes 0x80, which is -0 here and NaN in fnuz");
  }
  note(catalogue.code_buffer(side).row_stride - operand.cols(), "", "elements of padding after each row");
  if (!operand.scales()) return;
  note(catalogue.scale_buffer(side).row_stride - operand.scales()->cols(), "_scale",
       "elements of padding after each row");
  if (operand.block_format().scale == ScaleFormat::e8m0) {
    note(census.scale_bytes[0], "_scale", "bytes 0, which some decoders read as zero");
    note(census.scale_bytes[255], "_scale", "bytes 255, which mean NaN");
  }
}

}  // namespace

Clusters find_clusters(const Trial& trial, bool is_explained) {
  const auto [by_row, by_col] = counts_of(trial);
  Clusters clusters{intervals_of(by_row), intervals_of(by_col)};
  for (const auto& clue : {period_of(by_row, "rows"), period_of(by_col, "columns")}) {
    if (clue) clusters.clues.push_back(*clue);
  }
  // The second would find again what the first has.
  for (const auto find : {scales_clue, coefficient_clue}) {
    const std::optional<std::string> clue = is_explained ? std::nullopt : find(trial);
    if (!clue) continue;
    clusters.clues.push_back(*clue);
    break;
  }
  if (const int64_t nonfinite = nonfinite_count(trial); nonfinite > 0)
    clusters.clues.push_back(fmt::format("{} of the wrong outputs are NaN or Inf", nonfinite));
  return clusters;
}

std::optional<std::string> region_of(const Trial& trial) {
  const auto counts = counts_of(trial);
  std::vector<std::string> sides;
  int64_t area = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const std::string_view what = axis == 0 ? "rows" : "columns";
    const int64_t size = std::ssize(counts[axis]);
    std::vector<Interval> intervals = intervals_of(counts[axis]);
    if (!period_of(counts[axis], what)) {
      intervals = without_small_gaps(intervals);
      const auto is_short = [](const Interval& one) { return one.end - one.begin < kLeastTile; };
      if (intervals.size() > 2 && std::ranges::count_if(intervals, is_short) > 1) intervals = {{0, size}};
    }
    int64_t inside = 0;
    for (const Interval& interval : intervals) inside += interval.end - interval.begin;
    const bool is_whole = size - inside < std::clamp<int64_t>(size / 4, 1, kLeastTile);
    area *= is_whole ? size : inside;
    if (!is_whole) sides.push_back(fmt::format("{} {}", what, to_string(intervals)));
  }
  const double density = static_cast<double>(trial.wrong().size()) / static_cast<double>(area);
  if (sides.empty() || density < kLeastDensity) return std::nullopt;
  return fmt::format("{}{}", density < kFullDensity ? "parts of " : "", fmt::join(sides, " and "));
}

std::vector<std::string> input_notes(const Catalogue& catalogue, const Trial& trial) {
  std::vector<std::string> notes;
  for (int side = 0; side < 2; ++side) add_operand_notes(catalogue, side, nonfinite_count(trial) > 0, notes);
  const int64_t k_count = catalogue.subject().k_count();
  if (k_count > kUsualKTile && k_count % kUsualKTile != 0)
    notes.push_back(fmt::format("K = {} is no multiple of {}, so a tiled kernel must mask its tail", k_count,
                                kUsualKTile));
  return notes;
}

}  // namespace mxref::verify
