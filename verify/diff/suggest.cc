// Faults that the wrong outputs themselves suggest.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "verify/diff/solve.h"

namespace mxref::verify {
namespace {

// Outside a single rectangle, unwritten outputs fill whole columns or runs at least this long. Shorter runs
// of one value are as likely to be a clamp or a ReLU.
constexpr int64_t kLeastRun = 8;
// This many wrong outputs vote on the sentinel, and an ordinary number needs so many votes.
constexpr int64_t kVoters = 512;
constexpr int kLeastVotes = 4;
// Wrong outputs that are asked for a gain, and the largest gain that two scales and a code can make.
constexpr int64_t kGainProbes = 8;
constexpr double kLargestGain = 0x1p300;
// About the square root of 2: with it, the floor of a logarithm becomes the nearest integer.
constexpr double kHalfOctave = 1.4;
// A byte is blamed for NaNs only with so many rows of NaN and so many others. It is looked for in the first
// rows.
constexpr size_t kLeastNanRows = 3;
constexpr size_t kMostNanRows = 64;
// An edge that a grid leaves out starts at a multiple of this. Nearly all of it is wrong, and old memory has
// less than this correlation with the sums, beyond what chance gives.
constexpr int64_t kLeastTile = 8;
constexpr double kLeastWrongOfEdge = 0.9;
constexpr double kMostCorrelation = 0.1;
constexpr double kChanceDeviations = 3;
constexpr int64_t kEdgeProbes = 256;

// Marks the runs of `held` along one axis: `lines` lines, each of `length` elements that are `step` apart.
void mark_runs(const std::vector<bool>& held, int64_t lines, int64_t line_step, int64_t length, int64_t step,
               std::vector<bool>& marks) {
  const int64_t least_run = std::clamp<int64_t>(length, 2, kLeastRun);
  for (int64_t line = 0; line < lines; ++line) {
    int64_t begin = 0;
    for (int64_t end = 0; end <= length; ++end) {
      if (end < length && held[line * line_step + end * step]) continue;
      if (end - begin >= least_run) {
        for (int64_t i = begin; i < end; ++i) marks[line * line_step + i * step] = true;
      }
      begin = end + 1;
    }
  }
}

// Marks the smallest rectangle around the wrong elements among `held`, if `held` fills it.
void mark_rectangle(const Trial& trial, const std::vector<bool>& held, std::vector<bool>& marks) {
  const int64_t cols = trial.subject().cols();
  int64_t top = INT64_MAX;
  int64_t bottom = -1;
  int64_t left = cols;
  int64_t right = -1;
  for (const int64_t element : trial.wrong()) {
    if (!held[element]) continue;
    top = std::min(top, element / cols);
    bottom = std::max(bottom, element / cols);
    left = std::min(left, element % cols);
    right = std::max(right, element % cols);
  }
  std::vector<bool> inside = marks;
  for (int64_t row = top; row <= bottom; ++row) {
    for (int64_t col = left; col <= right; ++col) {
      if (!held[row * cols + col]) return;
      inside[row * cols + col] = true;
    }
  }
  marks = std::move(inside);
}

// `held` tells the outputs that may be what was in the buffer before the kernel ran.
void add_unwritten(Catalogue& catalogue, const Trial& trial, const std::string& what,
                   const std::function<bool(int64_t)>& holds) {
  const Subject& subject = trial.subject();
  std::vector<bool> held(subject.size());
  for (int64_t i = 0; i < subject.size(); ++i) held[i] = holds(i);
  auto marks = std::make_shared<std::vector<bool>>(held.size());
  mark_runs(held, 1, 0, subject.size(), 1, *marks);
  mark_runs(held, subject.cols(), 1, subject.size() / subject.cols(), subject.cols(), *marks);
  mark_rectangle(trial, held, *marks);
  const auto count = std::ranges::count_if(trial.wrong(), [&](int64_t element) { return (*marks)[element]; });
  if (count == 0 || (count == 1 && !marks->back())) return;
  catalogue.add(
      {{FaultKind::unwritten_output, "", fmt::format("{} outputs hold {}, as if never written", count, what)},
       kWritten,
       Rarity::usual,
       [marks](Reading& reading) { reading.unwritten = marks; }});
}

void add_sentinels(Catalogue& catalogue, const Trial& trial) {
  const Subject& subject = trial.subject();
  const Memory codes(subject.out);
  std::map<uint32_t, int> votes;
  for (const int64_t element : trial.some_wrong(kVoters)) ++votes[codes[element]];
  const auto [sentinel, count] =
      *std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
  const float value = to_float(subject.format, sentinel);
  // An ordinary number must recur to count as a sentinel, and be a minority's if there is no more to go by.
  const bool all_alike = count == subject.size() && !trial.is_ample();
  if (value == 0 || std::isnan(value) || (count >= kLeastVotes && !all_alike)) {
    add_unwritten(catalogue, trial, fmt::format("{} ({:#x})", value, sentinel),
                  [&, code = sentinel](int64_t i) { return codes[i] == code || subject.value(i) == value; });
  }
  if (subject.acc.size() > 0) {
    add_unwritten(catalogue, trial, "their acc", [&](int64_t i) {
      return codes[i] == from_float(subject.format, subject.acc.view<float>()[i]);
    });
  }
}

void add_gain(Catalogue& catalogue, const Trial& trial) {
  const Subject& subject = trial.subject();
  Reading without_products = subject.right;
  without_products.runs = {{0, subject.k_count(), 0}};
  for (const int64_t element : trial.some_wrong(kGainProbes)) {
    const double rest = expect(subject, without_products, element).exact;
    const double ratio =
        (subject.value(element) - rest) / (expect(subject, subject.right, element).exact - rest);
    if (std::isnan(ratio) || ratio < 1 / kLargestGain || ratio > kLargestGain) continue;
    const int exponent = std::ilogb(ratio * kHalfOctave);
    if (std::abs(exponent) > kListedGains)
      catalogue.add(gain_fault(FaultKind::scale_bias, exponent, Rarity::usual));
    return;
  }
}

// The bytes that occur in every row of the operand that is wrongly all NaN. Some byte will, by chance, unless
// there are several such rows and several others.
void add_nan_bytes(Catalogue& catalogue, const Trial& trial, int side) {
  const Subject& subject = trial.subject();
  const ScaledTensor& operand = subject.operand(side);
  std::vector<int64_t> nans(operand.batch() * operand.rows());
  for (const int64_t element : trial.wrong()) {
    nans[side == 0 ? subject.a_row(element) : subject.b_row(element)] +=
        std::isnan(subject.value(element)) ? 1 : 0;
  }
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < std::ssize(nans); ++row) {
    if (2 * nans[row] > subject.size() / std::ssize(nans)) rows.push_back(row);
  }
  if (rows.size() < kLeastNanRows || nans.size() - rows.size() < kLeastNanRows) return;
  rows.resize(std::min(rows.size(), kMostNanRows));
  const OperandReading& right = subject.right.operands[side];
  const auto in_catalogue = [&](bool scales, uint32_t byte) {
    return scales ? right.scale_format == ScaleFormat::e8m0 && byte == kScaleOf128 : byte == kMinusZero;
  };
  for (const bool scales : {true, false}) {
    if ((scales ? catalogue.census(side).scale_bytes : catalogue.census(side).codes).empty()) continue;
    std::map<uint32_t, std::set<int64_t>> rows_with;
    for (const int64_t row : rows) {
      for (int64_t k = 0; k < operand.cols(); k += scales ? right.scales.granule : 1) {
        const uint32_t byte = scales ? right.scales.memory[right.scales.address(row, k)]
                                     : right.codes.memory[row * operand.cols() + k];
        rows_with[byte].insert(row);
      }
    }
    for (const auto& [byte, holders] : rows_with) {
      if (holders.size() < rows.size() || in_catalogue(scales, byte)) continue;
      const auto change = (scales ? scale_as_nan : code_as_nan)(catalogue, side, byte);
      catalogue.add_for_operands(
          FaultKind::special_code,
          fmt::format("the {} {:#04x} is read as NaN", scales ? "scale byte" : "code", byte),
          scales ? kScaleValue : kCodeValue, Rarity::rare,
          [&](int which) { return which == side ? change : Catalogue::Change(); });
    }
  }
}

// Whether wrong outputs have their sums' signs more often, or less, than chance gives.
bool follows_the_sums(const Trial& trial) {
  const Subject& subject = trial.subject();
  const std::vector<int64_t> elements = trial.some_wrong(kEdgeProbes);
  double agreement = 0;
  for (const int64_t element : elements) {
    const double product = expect(subject, subject.right, element).exact * subject.value(element);
    if (product > 0 || product < 0) agreement += product > 0 ? 1 : -1;
  }
  const auto count = static_cast<double>(elements.size());
  return std::abs(agreement) > kMostCorrelation * count + kChanceDeviations * std::sqrt(count);
}

// The one factor on all products that fits some outputs best.
double common_gain(const Trial& trial) {
  const Excerpt excerpt(trial.subject(), Excerpt::kSmall, trial.some_wrong(Excerpt::kSmall),
                        trial.is_confined() ? Excerpt::Rest::none : Excerpt::Rest::scattered);
  const Subject& part = excerpt.subject();
  const std::vector<Expectation> expected = expect_all(part, part.right);
  double squares = 0;
  double both = 0;
  for (int64_t i = 0; i < part.size(); ++i) {
    const double right = (expected[i].exact - part.addend(i)) / expected[i].size;
    const double given = (part.value(i) - part.addend(i)) / expected[i].size;
    if (!std::isfinite(right * given)) continue;
    squares += right * right;
    both += right * given;
  }
  return squares > 0 ? both / squares : 1;
}

}  // namespace

void add_suggested_faults(Catalogue& catalogue, const Trial& trial) {
  add_sentinels(catalogue, trial);
  add_gain(catalogue, trial);
  add_nan_bytes(catalogue, trial, 0);
  add_nan_bytes(catalogue, trial, 1);
}

bool shows_more_than_a_gain(const Trial& trial, double bits) {
  return trial.has_evidence(bits) && (!trial.is_ample() || trial.has_evidence(bits, common_gain(trial)));
}

std::optional<MereGain> mere_gain(Trial& trial) {
  if (!trial.is_ample()) return std::nullopt;
  const double factor = common_gain(trial);
  const Fault fault{.parts = kGain, .apply = [=](Reading& reading) { reading.gain = factor; }};
  const std::optional<Trial::Finding> finding = trial.explains({&fault});
  if (!finding) return std::nullopt;
  const Noise noise = finding->variant->of(trial.reading_of({})).noise;
  return MereGain{factor, std::abs(factor - 1) / (noise.most_gain - noise.least_gain + noise.spread),
                  finding->misfit};
}

std::optional<Fault> unwritten_edge(const Trial& trial) {
  const Subject& subject = trial.subject();
  const std::array<int64_t, 2> sizes = {subject.out.rows(), subject.cols()};
  const auto place = [&](int64_t element, int axis) {
    return axis == 0 ? subject.a_row(element) % sizes[0] : element % sizes[1];
  };
  // An edge starts where its last row, or column, stops being mostly wrong.
  std::array<int64_t, 2> starts = sizes;
  std::string words;
  for (int axis = 0; axis < 2; ++axis) {
    std::vector<int64_t> counts(sizes[axis]);
    for (const int64_t element : trial.wrong()) ++counts[place(element, axis)];
    const int64_t length = subject.size() / sizes[axis];
    int64_t& start = starts[axis];
    while (start > 0 && 2 * counts[start - 1] > length) --start;
    // What is left over after whole tiles is less than a tile.
    const int64_t widest_tile = start & -start;
    if (widest_tile < kLeastTile || sizes[axis] - start >= widest_tile) start = sizes[axis];
    if (start == sizes[axis]) continue;
    words += fmt::format("{}the {} from {} on", words.empty() ? "" : " and ", axis == 0 ? "rows" : "columns",
                         start);
  }
  if (words.empty() || !trial.is_ample() || follows_the_sums(trial)) return std::nullopt;
  auto marks = std::make_shared<std::vector<bool>>(subject.size());
  for (int64_t i = 0; i < subject.size(); ++i)
    (*marks)[i] = place(i, 0) >= starts[0] || place(i, 1) >= starts[1];
  if (static_cast<double>(trial.wrong().size()) <
      kLeastWrongOfEdge * static_cast<double>(std::count(marks->begin(), marks->end(), true)))
    return std::nullopt;
  return Fault{
      {FaultKind::unwritten_output, "",
       words + " bear no relation to their sums, as if a grid that was rounded down left old memory there"},
      kWritten,
      Rarity::rare,
      [marks](Reading& reading) { reading.unwritten = marks; }};
}

}  // namespace mxref::verify
