// Partial sums that are rounded to 16 bits.
//
// Each way of cutting K predicts the rounding error of every partial sum. A kernel that cuts it so has those
// errors in its output, in whatever order it then adds them. And where it adds them in 16 bits, the small
// outputs that come of cancelling end in zero bits, wherever it cuts.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/parallel.h"
#include "verify/diff/error_marks.h"
#include "verify/diff/usual_orders.h"
#include "verify/diff/variants.h"

namespace mxref::verify {
namespace {

// Every width of a part is tried up to this, and beyond it those of split-K.
constexpr int64_t kWidestEveryPart = 2048;
constexpr int64_t kMostParts = 4096;
// Where K is no longer than that, cuBLAS also has parts of this width.
constexpr int64_t kNarrowestPart = 8;
// An accumulator of 16 bits is rounded after each instruction.
constexpr int64_t kMmaStep = 16;
// A scheme's pattern is there if the errors hold about all of it. Noise before the rounding blurs it a
// little.
constexpr double kLeastSlope = 0.6;
constexpr double kMostSlope = 1.5;
// An f32 error before a rounding turns some the other way, so a kernel with a scheme has its bits in only
// about this share of the outputs. Those must be worth so many bits of evidence against chance.
constexpr double kUsuallyReproduced = 0.85;
constexpr double kLeastBits = 18;
// With this share, the kernel also adds in the scheme's order.
constexpr double kNearlyAll = 0.95;
// Where the order is not known, the noise is that of adding at least so many parts in 16 bits. Where the
// parts are not known either, of one for each K tile.
constexpr int64_t kLeastUnorderedParts = 8;
constexpr int64_t kMostUnknownParts = 64;
// Trailing zero bits are counted up to kMostZeros. Random bits then have this mean and deviation.
constexpr int kMostZeros = 4;
constexpr double kMeanZeros = 0.9375;
constexpr double kDeviationOfZeros = 1.2;
// Outputs count as small below this share of their size, and must have this many more zeros than chance.
constexpr double kSmallOutput = 0.125;
constexpr double kLeastMoreZeros = 0.5;

enum class Adding : uint8_t {
  in_f32,         // The parts are rounded, and added in f32.
  in_16_bits,     // The parts are rounded, and so is each sum, as by atomic adds.
  to_16_bit_sum,  // Each f32 part is added to a 16-bit accumulator.
  after_scaling,  // Each part lies within one tile of scales, and is rounded before those. The sum is f32.
};

// The scales of whole rows that are applied only after the rounding: a bit for each side.
using Late = int;
constexpr Late kBothSides = 3;

struct Scheme {
  Format format;
  Adding adding;
  int64_t width;      // K is cut into tiles of this width,
  int64_t parts = 0;  // which are dealt in turn to this many parts. With 0, each is a part.
  Late late = 0;
};

// The widths of all parts are multiples of this.
int64_t part_unit(int64_t k_count) {
  if (k_count <= kWidestEveryPart) return kNarrowestPart;
  return k_count <= kMostParts * kMmaStep ? kMmaStep : kKMultiple;
}

// The running sums of each output's products, after each block of part_unit() k.
class RunningSums {
 public:
  RunningSums(const Subject& subject, const Reading& reading)
      : subject_(subject),
        unit_(part_unit(subject.k_count())),
        blocks_(subject.k_count() / unit_),
        sums_((blocks_ + 1) * subject.size()) {
    const int held = subject.out.rows() <= subject.cols() ? 0 : 1;
    std::array<Rows, 2> rows;
    rows[held].read(subject, reading, held, 0, subject.operand(held).rows());
    for (int64_t j = 0; j < subject.operand(1 - held).rows(); ++j) {
      rows[1 - held].read(subject, reading, 1 - held, j, 1);
      for (int64_t i = 0; i < subject.operand(held).rows(); ++i) {
        add_output(held == 0 ? i * subject.cols() + j : j * subject.cols() + i,
                   &rows[held].values[i * subject.k_count()], rows[1 - held].values.data());
      }
    }
  }

  // What the scheme hands to the output's own rounding.
  std::vector<double> results(const Scheme& scheme) const {
    const int64_t count = subject_.size();
    const int bits = spec(scheme.format).mantissa_bits;
    const int64_t step = scheme.width / unit_;
    const int64_t parts = scheme.parts > 0 ? scheme.parts : ceil_div(blocks_, step);
    const std::vector<double> factors = inverse_scales(scheme.late, 0, false);
    std::vector<double> totals(count);
    std::vector<double> part(count);
    for (int64_t index = 0; index < parts; ++index) {
      std::ranges::fill(part, 0);
      for (int64_t block = index * step; block < blocks_; block += parts * step) {
        const double* const from = &sums_[block * count];
        const double* const to = &sums_[std::min(block + step, blocks_) * count];
        for (int64_t i = 0; i < count; ++i) part[i] += (to[i] - from[i]) * factors[i];
      }
      if (scheme.adding == Adding::after_scaling) {
        const std::vector<double> inverses = inverse_scales(kBothSides, index * scheme.width, true);
        for (int64_t i = 0; i < count; ++i)
          totals[i] += rounded_to_bits(part[i] * inverses[i], bits) / inverses[i];
        continue;
      }
      if (scheme.adding != Adding::to_16_bit_sum) round_all(part, bits);
      for (int64_t i = 0; i < count; ++i) totals[i] += part[i];
      const bool is_outputs_own = index == parts - 1 && scheme.format == subject_.format && scheme.late == 0;
      if (scheme.adding != Adding::in_f32 && !is_outputs_own) round_all(totals, bits);
    }
    for (int64_t i = 0; i < count; ++i) totals[i] = totals[i] / factors[i] + subject_.addend(i);
    return totals;
  }

 private:
  static void round_all(std::vector<double>& values, int bits) {
    for (double& value : values) value = rounded_to_bits(value, bits);
  }

  // For each output, 1 over the scales of `sides` at `k`. Tiles count only if `of_tiles`.
  std::vector<double> inverse_scales(Late sides, int64_t k, bool of_tiles) const {
    std::array<std::vector<double>, 2> of_rows;
    for (int side = 0; side < 2; ++side) {
      const ScaledTensor& operand = subject_.operand(side);
      const MatrixView matrix = operand.matrix();
      of_rows[side].assign(operand.rows(), 1);
      for (int64_t row = 0; row < operand.rows() && (sides >> side & 1) != 0; ++row) {
        const double scale = of_tiles || has_row_scale(operand) ? matrix.scale(row, k, ScaleDecode::ocp) : 1;
        of_rows[side][row] = 1 / (scale * matrix.second_factor(row));
      }
    }
    std::vector<double> inverses;
    for (const double of_a : of_rows[0]) {
      for (const double of_b : of_rows[1]) inverses.push_back(of_a * of_b);
    }
    return inverses;
  }

  void add_output(int64_t element, const double* x, const double* y) {
    double total = 0;
    for (int64_t block = 0; block < blocks_; ++block) {
      total += std::transform_reduce(x + block * unit_, x + (block + 1) * unit_, y + block * unit_, 0.0);
      sums_[(block + 1) * subject_.size() + element] = total;
    }
  }

  const Subject& subject_;
  int64_t unit_;
  int64_t blocks_;
  std::vector<double> sums_;  // [blocks + 1, outputs]
};

std::vector<Scheme> usual_schemes(const Subject& subject) {
  const int64_t k_count = subject.k_count();
  std::set<int64_t, std::greater<>> widths;
  for (int64_t width = kKMultiple; width < std::min(k_count, kWidestEveryPart); width += kKMultiple)
    widths.insert(width);
  for (int64_t width = part_unit(k_count); width < kKMultiple; width *= 2) widths.insert(width);
  widths.merge(split_widths(k_count, kMostUnknownParts));
  std::erase_if(widths, [&](int64_t width) { return k_count > kMostParts * width; });

  Late late = 0;
  for (int side = 0; side < 2; ++side) {
    if (has_row_scale(subject.operand(side)) || subject.operand(side).second_scales()) late |= 1 << side;
  }
  const int64_t scale_width = shared_scale_width(subject.source.inputs);
  const bool has_float_tiles =
      scale_width < k_count && (subject.operand(0).block_format().has_float_scales() ||
                                subject.operand(1).block_format().has_float_scales());
  std::vector<Scheme> schemes;
  for (const Format format : {Format::bf16, Format::f16}) {
    // A kernel with an output of 16 bits has its partial sums in that format, or in bf16.
    if (format == Format::f16 && subject.format == Format::bf16 && !subject.has_f16_operand()) continue;
    for (const Late some : {kBothSides, 2, 1}) {
      if ((some & late) == some) schemes.push_back({format, Adding::in_f32, k_count, 0, some});
    }
    for (int64_t width = kKMultiple; has_float_tiles && width <= scale_width; width *= 2)
      schemes.push_back({format, Adding::after_scaling, width});
    for (const Late applied : std::set{0, late}) {
      for (const Adding adding : {Adding::in_16_bits, Adding::in_f32, Adding::to_16_bit_sum}) {
        for (const int64_t width : widths) schemes.push_back({format, adding, width, 0, applied});
        if (adding == Adding::to_16_bit_sum) continue;
        for (const auto& [parts, width] : interleaved_splits(k_count))
          schemes.push_back({format, adding, width, parts, applied});
      }
    }
  }
  return schemes;
}

// How well a scheme accounts for the outputs.
struct Showing {
  ErrorMarks::Match match;
  double bits = 0;  // Of evidence, from the outputs that it gives exactly.

  bool is_exact() const { return bits >= kLeastBits; }
  bool is_shown() const {
    return is_exact() || (match.is_sure() && match.slope >= kLeastSlope && match.slope <= kMostSlope);
  }
  auto rank() const { return std::tuple(is_shown(), is_exact(), is_exact() ? bits : match.score); }
};

std::vector<double> errors_of(std::vector<double> results, std::span<const Expectation> expected) {
  for (size_t i = 0; i < results.size(); ++i) results[i] -= expected[i].exact;
  return results;
}

// The log of how much likelier the outputs are if the scheme's `results` made them than by chance. An output
// that the scheme and the exact sum both give says nothing.
double bits_of_evidence(const Subject& subject, std::span<const Expectation> expected,
                        const std::vector<double>& results) {
  constexpr double kHopeless = -64;
  double bits = 0;
  double most_choices = 0;
  bool gives_all = true;
  for (int64_t i = 0; i < subject.size() && bits > kHopeless; ++i) {
    const float output = subject.value(i);
    if (!std::isfinite(expected[i].exact)) continue;
    if (ideal_output(subject.right, results[i]) != output) {
      bits += std::log2(1 - kUsuallyReproduced);
      gives_all = false;
    } else if (ideal_output(subject.right, expected[i].exact) != output) {
      // A guess would have had about this many numbers to choose from.
      const double larger = std::max<double>(std::abs(output), std::abs(expected[i].exact));
      const double choices = 2 + std::abs(output - expected[i].exact) / half_ulp(subject.format, larger);
      most_choices = std::max(most_choices, choices);
      bits += std::log2(kUsuallyReproduced * choices);
    }
  }
  // Where parts cancel so that hardly a bit of a sum is left, few schemes err that much, and one output will
  // do.
  constexpr double kWholeSum = 128;
  return gives_all && most_choices >= kWholeSum ? std::max(bits, kLeastBits) : bits;
}

double reproduced_share(const Subject& subject, const std::vector<double>& results) {
  int64_t count = 0;
  for (int64_t i = 0; i < subject.size(); ++i)
    count += ideal_output(subject.right, results[i]) == subject.value(i) ? 1 : 0;
  return static_cast<double>(count) / static_cast<double>(subject.size());
}

// The 16-bit format of which the small outputs end in more zero bits than chance, or their exact sums, do.
std::optional<Format> format_of_zeros(const Subject& subject, std::span<const Expectation> expected) {
  // An addend that meets a rounded sum leaves such zeros too.
  if (subject.bias.size() > 0 || subject.acc.size() > 0) return std::nullopt;
  for (const Format format : {Format::bf16, Format::f16}) {
    bool holds_all = spec(subject.format).mantissa_bits >= spec(format).mantissa_bits;
    std::array<double, 2> zeros{};  // Of the outputs, and of the exact sums.
    std::array<double, 2> counts{};
    for (int64_t i = 0; i < subject.size() && holds_all; ++i) {
      const float output = subject.value(i);
      holds_all = std::isnan(output) || to_float(format, from_float(format, output)) == output;
      for (const int which : {0, 1}) {
        const double value = which == 0 ? output : expected[i].exact;
        if (value == 0 || !(std::abs(value) < kSmallOutput * expected[i].size)) continue;
        zeros[which] += std::min(std::countr_zero(from_double(format, value)), kMostZeros);
        ++counts[which];
      }
    }
    if (!holds_all || counts[0] == 0) continue;
    const double more = zeros[0] / counts[0] - std::max(kMeanZeros, zeros[1] / std::max(counts[1], 1.0));
    const ErrorMarks::Match match{.score = more * std::sqrt(counts[0]) / kDeviationOfZeros};
    return more >= kLeastMoreZeros && match.is_sure() ? std::optional(format) : std::nullopt;
  }
  return std::nullopt;
}

std::string words_for(const Scheme& scheme, bool is_exact, int64_t k_count) {
  const std::string_view format = name(scheme.format);
  if (scheme.width >= k_count) return fmt::format("the sum is rounded to {} before it is scaled", format);
  const std::string sums =
      scheme.parts > 0
          ? fmt::format("{} partial sums, over interleaved tiles of {} k,", scheme.parts, scheme.width)
          : fmt::format("{} partial sums of {} k", ceil_div(k_count, scheme.width), scheme.width);
  if (scheme.adding == Adding::to_16_bit_sum)
    return fmt::format("{} are added to an accumulator of {}", sums, format);
  if (scheme.adding == Adding::after_scaling)
    return fmt::format("{} are rounded to {} before they are scaled", sums, format);
  if (!is_exact) return fmt::format("{} are rounded to {}", sums, format);
  if (scheme.adding == Adding::in_f32)
    return fmt::format("{} are stored as {}, and added in f32", sums, format);
  return fmt::format("{} are added in {}, in ascending order", sums, format);
}

// The right way of dequantizing that leaves the least error: the partial sums are those of its operands.
Variant closest_operands(const Subject& subject) {
  std::vector<Variant> variants = widened_variants(subject);
  variants.insert(variants.begin(), plain_variant());
  std::vector<double> squares;
  for (const Variant& variant : variants) {
    const std::vector<Expectation> expected = expect_all(subject, variant.of(subject.right));
    double& total = squares.emplace_back();
    for (int64_t i = 0; i < subject.size(); ++i) {
      const double error = (subject.value(i) - expected[i].exact) / expected[i].size;
      total += std::isfinite(error) ? error * error : 1;
    }
  }
  return variants[std::ranges::min_element(squares) - squares.begin()];
}

}  // namespace

NarrowSums narrow_sums_of(const Excerpt& excerpt, const Noise& right) {
  const Subject& subject = excerpt.subject();
  const int64_t k_count = subject.k_count();
  const Variant operands = closest_operands(subject);
  const Reading reading = operands.of(subject.right);
  const std::vector<Expectation> expected = expect_all(subject, reading);
  const RunningSums sums(subject, reading);
  const ErrorMarks marks(subject, expected);

  const std::vector<Scheme> schemes = usual_schemes(subject);
  std::vector<Showing> showings(schemes.size());
  parallel_for("trying partial sums", std::ssize(schemes), [&](int64_t i, int) {
    const std::vector<double> results = sums.results(schemes[i]);
    showings[i] = {marks.match(errors_of(results, expected)), bits_of_evidence(subject, expected, results)};
  });
  const auto best = std::ranges::max_element(showings, {}, &Showing::rank);

  Noise noise = right;
  const auto allow = [&](const Scheme& scheme) {
    noise = either(noise, noise_of(expected, errors_of(sums.results(scheme), expected), kCheapMargin, 1));
  };
  const auto allow_unordered = [&](Format format, int64_t parts) {
    allow({format, Adding::in_16_bits, round_up(ceil_div(k_count, parts), kKMultiple)});
    // So that a case of one block is covered too. A scale may be rounded to the format as well.
    const double roundoff = half_ulp(format, 1);
    noise = either(noise, {-roundoff, roundoff, kCheapMargin * roundoff / 2, 4 * roundoff, 1});
  };
  NarrowSums found;
  std::string words;
  if (best != showings.end() && best->is_shown()) {
    Scheme scheme = schemes[best - showings.begin()];
    // Atomic adds may come in one order for most outputs, and in others for the rest.
    const bool is_whole_story =
        best->is_exact() && reproduced_share(subject, sums.results(scheme)) >= kNearlyAll;
    words = words_for(scheme, is_whole_story, k_count);
    allow(scheme);
    if (!is_whole_story && scheme.adding != Adding::after_scaling) {
      allow_unordered(scheme.format, scheme.width >= k_count ? 2 : kLeastUnorderedParts);
      scheme.adding = Adding::in_16_bits;
      allow(scheme);
    }
    found.is_shown = true;
  } else {
    const std::optional<Format> shown = format_of_zeros(subject, expected);
    const Format format = shown.value_or(subject.format == Format::f16 ? Format::f16 : Format::bf16);
    words =
        shown ? fmt::format("partial sums are added in {}, as the zero bits at the end of small outputs show",
                            name(format))
              : fmt::format("the errors are no larger than those of partial sums in {}", name(format));
    allow_unordered(format, std::clamp(k_count / kUsualKTile, kLeastUnorderedParts, kMostUnknownParts));
    found.is_shown = shown.has_value();
  }
  found.variant = {.name = operands.name + " within the noise of 16-bit partial sums",
                   .apply =
                       [=](Reading& other) {
                         operands.apply(other);
                         other.noise = noise;
                       },
                   .cheaper = NamedFault{FaultKind::narrow_accumulation, "", words},
                   .is_loose = true};
  return found;
}

}  // namespace mxref::verify
