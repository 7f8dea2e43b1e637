#include "verify/diff/bound.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>

#include "base/parallel.h"

namespace mxref::verify {
namespace {

constexpr int kF32LastBit = spec(Format::f32).min_exponent() - spec(Format::f32).mantissa_bits;
// What a step can lose among f32's subnormals: a last bit where it cuts, and one where it rounds.
constexpr double kSubnormalLoss = 2 * power_of_two(kF32LastBit);
// Additions beyond one for each k: of acc and the bias, with room to spare for the shortest K.
constexpr int kExtraAdditions = 8;
constexpr double kLargestF32 = std::numeric_limits<float>::max();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Decoded rows: a's are shared by all threads, and b's stay in one core's cache.
constexpr int64_t kBytesOfA = 16 << 20;
constexpr int64_t kBytesOfB = 384 << 10;
constexpr int64_t kMostRowsOfA = 512;
// b's rows come in bands that f64_product's tiles of 3 and of 4 both fill, unless a band would dwarf all of
// a's rows.
constexpr int64_t kBandOfB = 12;
constexpr int64_t kMostBandsOfB = 8;
constexpr int64_t kLongestBandedRow = kBytesOfA / 16;

// Roundings that act on every term once, and so cost u S each. Aligning the products within passes and
// applying the tiles' scales in software take 16 at most.
constexpr int kAlignmentRoundings = 16;
// A second scale is inverted, joined with another scale, and multiplied in.
constexpr int kSecondScaleRoundings = 3;

int roundings_of_each_term(const Subject& subject) {
  int count = kAlignmentRoundings;
  for (int side = 0; side < 2; ++side) {
    if (subject.operand(side).second_scales()) count += kSecondScaleRoundings;
  }
  return count;
}

// The sums over k that the bound of one output is made of.
struct Sums {
  double exact;
  double magnitude;
  double cut;
  double squares;
  int last_bit;

  void add(double addend) {
    exact += addend;
    if (!std::isfinite(addend)) return;
    magnitude += std::abs(addend);
    squares += addend * addend;
    last_bit = std::min(last_bit, verify::last_bit(addend));
  }
};

// Works out the expectations of some rows of a against some rows of b.
class Block {
 public:
  Block(const Subject& subject, const Reading& reading)
      : subject_(subject),
        reading_(reading),
        roundings_(static_cast<double>(reading.k_end - reading.k_begin + kExtraAdditions)),
        term_roundings_(roundings_of_each_term(subject)),
        growth_(1 / (1 - roundings_ * kUnitRoundoff)),
        mfma_cuts_(has_mfma_cuts(reading)) {}

  bool visit_rows(const Rows& a, const Rows& b, const ExpectationVisitor& visit, int thread) {
    const size_t cols = b.facts.size();
    for (auto* sums : {&exact_, &magnitude_, &cut_, &squares_}) sums->resize(a.facts.size() * cols);
    f64_product(a.values, b.values, a.width, exact_.data());
    f64_product(a.magnitudes, b.magnitudes, a.width, magnitude_.data());
    if (mfma_cuts_) f64_product(a.cuts, b.cuts, a.cut_width, cut_.data());
    f64_product(a.tops, b.tops, a.top_width, squares_.data());
    row_.resize(cols);
    const int64_t first_col = b.first_row % subject_.cols();
    for (size_t m = 0; m < a.facts.size(); ++m) {
      const int64_t first = (a.first_row + m) * subject_.cols() + first_col;
      for (size_t n = 0; n < cols; ++n) {
        const size_t i = m * cols + n;
        if (reading_.unscaled_sum)
          exact_[i] = reading_.unscaled_sum(first + n) * a.facts[m].scale * b.facts[n].scale;
        const Sums sums{exact_[i], magnitude_[i], cut_[i], squares_[i],
                        a.facts[m].last_bit + b.facts[n].last_bit};
        const double bias_factor = reading_.bias_times * (reading_.scales_bias[0] ? a.facts[m].scale : 1) *
                                   (reading_.scales_bias[1] ? b.facts[n].scale : 1);
        row_[n] = expectation(sums, first + n, first_col + n, bias_factor);
        row_[n].infinite_scale = a.facts[m].infinite_scale || b.facts[n].infinite_scale;
        row_[n].outside = a.facts[m].outside || b.facts[n].outside;
      }
      if (!visit(first, row_, thread)) return false;
    }
    return true;
  }

 private:
  Expectation expectation(Sums sums, int64_t element, int64_t col, double bias_factor) const {
    const double cut = std::min(sums.cut, kProductCut.share * sums.magnitude);
    if (subject_.acc.size() > 0 && reading_.acc_times > 0) sums.add(subject_.acc.view<float>()[element]);
    const bool biased = subject_.bias.size() > 0 && reading_.bias_times > 0;
    const double bias = biased ? static_cast<double>(subject_.bias.view<float>()[col]) * bias_factor : 0;
    if (biased) sums.add(bias);

    const bool finite = std::isfinite(sums.exact);
    // No partial sum exceeds the total of the positive terms, or of the negative.
    const double partial = (finite ? (sums.magnitude + std::abs(sums.exact)) / 2 : sums.magnitude) + cut;
    const bool all_exact =
        sums.last_bit >= kF32LastBit && exponent_of(sums.magnitude) < sums.last_bit + kF32Digits;
    double bound = cut;
    if (!all_exact) {
      bound += (kUnitRoundoff * (roundings_ * partial + term_roundings_ * sums.magnitude) +
                roundings_ * kSubnormalLoss) *
               growth_;
    }
    // Among f32's subnormals, errors no longer shrink with the terms.
    const double least_size = roundings_ * kSubnormalLoss / kLeastSpread;
    const double squares = sums.squares + (finite ? sums.exact * sums.exact : 0) + least_size * least_size;
    // The totals of the positive and of the negative terms. Beside an Inf or a NaN, either may be all of
    // them.
    const double positive = finite ? (sums.magnitude + sums.exact) / 2 : sums.magnitude;
    const double negative = finite ? (sums.magnitude - sums.exact) / 2 : sums.magnitude;
    return {.exact = sums.exact,
            .bound = bound,
            .magnitude = sums.magnitude,
            .size = std::sqrt(squares),
            .late_bias = subject_.format == Format::f32 ? 0 : bias,
            .overflows_up = positive + bound > kLargestF32,
            .overflows_down = negative + bound > kLargestF32};
  }

  const Subject& subject_;
  const Reading& reading_;
  double roundings_;
  double term_roundings_;
  double growth_;
  bool mfma_cuts_;
  std::vector<double> exact_;
  std::vector<double> magnitude_;
  std::vector<double> cut_;
  std::vector<double> squares_;
  std::vector<Expectation> row_;
};

// Whether Inf or NaN can come of partial sums that overflow.
bool may_overflow_to(const Expectation& expected, float output) {
  const double exact = expected.exact;
  if (std::isfinite(output) || std::isnan(exact)) return false;
  const bool up = exact == kInfinity || expected.overflows_up;
  const bool down = exact == -kInfinity || expected.overflows_down;
  if (std::isnan(output)) return up && down;
  return std::isfinite(exact) && (output > 0 ? up : down);
}

// The sums that give an output.
struct Cell {
  double low;
  double high;

  double distance(double sum) const { return std::max({low - sum, sum - high, 0.0}); }
};

// `output` is a number of `format`, or Inf.
Cell cell_of(Format format, bool truncates, double output) {
  const double size = std::isinf(output) ? power_of_two(spec(format).max_exponent() + 1) : std::abs(output);
  // Under a power of two the gap is half as wide, so it is taken just below.
  constexpr double kJustBelow = 1 - 0x1p-40;
  const double half_above = half_ulp(format, size);
  const double least = truncates ? size : size - half_ulp(format, size * kJustBelow);
  double most = truncates ? size + 2 * half_above : size + half_above;
  if (std::isinf(output)) most = kInfinity;
  if (output == 0) return {-most, most};
  return output > 0 ? Cell{least, most} : Cell{-most, -least};
}

// The same where the sum is rounded before `bias` is added, in f32, and the result is rounded again. It runs
// that backward: from the output to the first and the last number of the format that can give it, and from
// those to the sums. Nothing if there is no such number.
std::optional<Cell> cell_with_late_bias(const Reading& reading, double bias, float output) {
  const Format format = reading.rounding;
  const Cell outer = cell_of(format, false, output);
  const double slack = 2 * kUnitRoundoff * std::abs(output);
  const double low = outer.low - slack - bias;
  const double high = outer.high + slack - bias;
  const double first = std::ceil(low / (2 * half_ulp(format, low))) * 2 * half_ulp(format, low);
  const double last = std::floor(high / (2 * half_ulp(format, high))) * 2 * half_ulp(format, high);
  if (first > last) return std::nullopt;
  return Cell{cell_of(format, reading.truncates, first).low + bias,
              cell_of(format, reading.truncates, last).high + bias};
}

// For a finite exact sum, and an output that the reading can write.
Fit place(const Reading& reading, const Expectation& expected, float output) {
  const double exact = expected.exact;
  Cell cell = cell_of(reading.rounding, reading.truncates, output);
  Fit found{.excess = cell.distance(exact),
            .limit = reading.noise.limit(exact, expected.size, expected.bound, expected.magnitude)};
  // A tie is in two cells, and under a limit of 0 it must go the right way.
  bool in_cell = found.excess == 0 && (found.limit > 0 || ideal_output(reading, exact) == output);
  if (!in_cell && expected.late_bias != 0 && std::isfinite(output)) {
    const auto late = cell_with_late_bias(reading, expected.late_bias, output);
    if (late && late->distance(exact) <= found.excess) {
      cell = *late;
      found.excess = cell.distance(exact);
      in_cell = found.excess == 0;
    }
  }
  if (!in_cell) found.share = found.limit > 0 ? found.excess / found.limit : kInfinity;
  // An output without terms, as of a row of padding, has no noise. It must not make room for the others'.
  if (std::isfinite(output) && std::isfinite(expected.size) && expected.magnitude > 0) {
    found.stray = reading.noise.stray(exact, cell.low, cell.high) / expected.size;
    found.width = (cell.high - cell.low) / expected.size;
  }
  return found;
}

// The plain reading that one with crossed scales comes to for a single output.
Reading uncrossed(const Subject& subject, Reading reading, int64_t element) {
  const CrossedScales crossed = std::exchange(reading.crossed, {});
  const std::array<int64_t, 2> rows = {subject.a_row(element), subject.b_row(element)};
  for (int side = 0; side < 2; ++side) {
    if (!crossed.sides[side]) continue;
    const int64_t count = subject.operand(side).rows();
    const int64_t own = rows[side] % count;
    const int64_t other = rows[1 - side] % subject.operand(1 - side).rows();
    const int64_t source = rows[side] - own + (own - own % crossed.tile + other % crossed.tile) % count;
    Fetch& scales = reading.operands[side].scales;
    scales.address = [source, right = scales.address](int64_t, int64_t k) { return right(source, k); };
  }
  return reading;
}

void expect_one_by_one(const Subject& subject, const Reading& reading, const ExpectationVisitor& visit) {
  std::atomic<bool> going = true;
  parallel_for("judging", subject.size(), [&](int64_t element, int thread) {
    if (!going) return;
    const Expectation expected = expect(subject, reading, element);
    if (!visit(element, {&expected, 1}, thread)) going = false;
  });
}

}  // namespace

Expectation expect(const Subject& subject, const Reading& reading, int64_t element) {
  if (reading.crossed.tile > 0) return expect(subject, uncrossed(subject, reading, element), element);
  Rows a;
  Rows b;
  a.read(subject, reading, 0, subject.a_row(element), 1);
  b.read(subject, reading, 1, subject.b_row(element), 1);
  Expectation result;
  const auto keep = [&](int64_t, std::span<const Expectation> row, int) {
    result = row[0];
    return true;
  };
  Block(subject, reading).visit_rows(a, b, keep, 0);
  return result;
}

void expect_all(const Subject& subject, const Reading& reading, const ExpectationVisitor& visit) {
  if (reading.crossed.tile > 0) return expect_one_by_one(subject, reading, visit);
  const int64_t row_bytes = 2 * sizeof(double) * (reading.k_end - reading.k_begin);
  const int64_t a_step = std::clamp<int64_t>(kBytesOfA / row_bytes, 1, kMostRowsOfA);
  const int64_t bands = std::clamp<int64_t>(kBytesOfB / row_bytes / kBandOfB, 1, kMostBandsOfB);
  const int64_t b_step = row_bytes > kLongestBandedRow ? 1 : bands * kBandOfB;
  const int64_t rows = subject.size() / subject.cols();
  const int64_t matrix_rows = subject.operand(1).batch() > 1 ? subject.out.rows() : rows;

  Progress progress("judging", rows);
  std::atomic<bool> going = true;
  Rows a;
  std::vector<Rows> b(thread_count());
  std::vector<Block> blocks(thread_count(), Block(subject, reading));
  for (int64_t row = 0; row < rows && going; row += std::ssize(a.facts)) {
    progress.report(row);
    a.read(subject, reading, 0, row, std::min(a_step, matrix_rows - row % matrix_rows));
    parallel_for("judging", ceil_div(subject.cols(), b_step), [&](int64_t index, int thread) {
      if (!going) return;
      const int64_t col = index * b_step;
      b[thread].read(subject, reading, 1, subject.b_row(row * subject.cols() + col),
                     std::min(b_step, subject.cols() - col));
      if (!blocks[thread].visit_rows(a, b[thread], visit, thread)) going = false;
    });
  }
}

std::vector<Expectation> expect_all(const Subject& subject, const Reading& reading) {
  std::vector<Expectation> all(subject.size());
  expect_all(subject, reading, [&](int64_t element, std::span<const Expectation> row, int) {
    std::ranges::copy(row, all.begin() + element);
    return true;
  });
  return all;
}

float ideal_output(const Reading& reading, double exact) {
  const uint32_t code = from_double(reading.rounding, exact);
  const float nearest = to_float(reading.rounding, code);
  return reading.truncates && std::abs(nearest) > std::abs(exact) ? to_float(reading.rounding, code - 1)
                                                                  : nearest;
}

Fit fit(const Subject& subject, const Reading& reading, const Expectation& expected, float output) {
  const double exact = expected.exact;
  Fit found{.excess = kInfinity, .limit = expected.bound, .share = kInfinity};
  if (std::isnan(output)) {
    if (std::isnan(exact) || expected.infinite_scale) return {};
  } else if (!std::isfinite(exact)) {
    if (output == exact) return {};
  } else if (expected.infinite_scale && std::isfinite(output)) {
    return found;
  } else if (reading.rounding == subject.format || ideal_output(reading, output) == output) {
    found = place(reading, expected, output);
  }
  if (found.fits()) return found;
  const bool clamped = subject.source.options.fp16_ovfl && std::isfinite(output) &&
                       (!std::isfinite(exact) || expected.overflows_up || expected.overflows_down);
  return clamped || may_overflow_to(expected, output) ? Fit{.excess = kInfinity} : found;
}

}  // namespace mxref::verify
