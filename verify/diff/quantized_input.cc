// Kernels that are given a 16-bit `a`, and quantize it themselves.
#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "reference/dequantize.h"
#include "reference/quantize.h"
#include "verify/diff/variants.h"

namespace mxref::verify {
namespace {

// A kernel may divide by a float scale in a way that no rule has, which turns some ties the other way. That
// is allowed this share of the quantizer's own RMS error, and a single output this many times that error.
constexpr double kTiesSpread = 0.3;
constexpr double kTiesPeak = 3;

std::vector<QuantizeOptions> usual_quantizers(const ScaledTensor& weight) {
  const FormatSpec own = spec(weight.format());
  std::set<Format> formats = {own.specials == Specials::nan_at_minus_zero ? Format::e4m3fnuz : Format::e4m3};
  if (own.bits() <= 8) formats.insert(weight.format());
  std::vector<QuantizeOptions> quantizers;
  for (const Format format : formats) {
    if (format == Format::e2m1) quantizers.push_back({.format = kNvfp4});
    for (const ScaleRule rule : all<ScaleRule>()) {
      const auto add = [&](Tile tile) {
        quantizers.push_back({.format = format, .tile = tile, .rule = rule});
      };
      if (rule == ScaleRule::vllm_floor) continue;  // A known bug.
      const bool has_8_bits = spec(format).bits() == 8;
      if (has_8_bits || !spec(rule).gives_f32()) add(Tile());
      if (!has_8_bits) continue;
      add({1, kFp8Block.tile.cols});
      if (!spec(rule).gives_f32()) continue;
      add(kRowTile);
      add(kTensorTile);
    }
  }
  return quantizers;
}

// The RMS of the differences, as shares of the sizes.
template <class Difference>
double rms_of(std::span<const Expectation> expected, const Difference& difference) {
  double squares = 0;
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    const double share = difference(i) / expected[i].size;
    if (std::isfinite(share)) squares += share * share;
  }
  return std::sqrt(squares / static_cast<double>(expected.size()));
}

// One quantizer's variant. The whole of `a` is quantized only when that is first used.
class Quantized {
 public:
  Quantized(const Subject& subject, const Excerpt& excerpt, QuantizeOptions options, ScaledTensor rows,
            double own_error)
      : subject_(subject), options_(options), own_error_(own_error), part_(excerpt.subject().source) {
    part_.inputs.a = std::move(rows);
  }

  bool is_loose() const { return part_.inputs.a.block_format().has_float_scales(); }

  void apply(Reading& reading) {
    std::call_once(made_, [&] {
      a_ = read_operand(quantize(subject_.operand(0).codes(), options_), subject_.source.options);
      noise_ = Yardstick(Excerpt(Subject(part_, *part_.out))).loosest();
      if (is_loose()) noise_ = either(noise_, {0, 0, kTiesSpread * own_error_, kTiesPeak * own_error_, 1});
    });
    reading.operands[0] = a_;
    reading.noise = noise_;
  }

 private:
  const Subject& subject_;
  QuantizeOptions options_;
  double own_error_;
  Case part_;  // The excerpt, quantized.
  std::once_flag made_;
  OperandReading a_;
  Noise noise_;
};

}  // namespace

Quantizers quantizing_variants(const Subject& subject, const Excerpt& excerpt) {
  const ScaledTensor& a = subject.operand(0);
  if (spec(a.format()).bits() != 16 || a.scales()) return {};
  const std::vector<float> amaxes = amax_of_matrices(a.codes());
  const float amax = amaxes[subject.a_row(excerpt.element_of(0)) / a.rows()];
  const bool finite = std::ranges::all_of(amaxes, [](float value) { return std::isfinite(value); });
  const Subject& part = excerpt.subject();
  const std::vector<Expectation> expected = expect_all(part, part.right);
  const auto past_rounding = [&](int64_t i, double sum) {
    return std::max(std::abs(part.value(i) - sum) - half_ulp(part.format, sum), 0.0);
  };
  const double error = rms_of(expected, [&](int64_t i) { return part.value(i) - expected[i].exact; });
  const double excess = rms_of(expected, [&](int64_t i) { return past_rounding(i, expected[i].exact); });

  struct Ranked {
    double left;  // The RMS error that remains.
    bool likely;
    Variant variant;
  };
  std::vector<Ranked> ranked;
  std::vector<Tensor> seen;
  for (const QuantizeOptions& options : usual_quantizers(subject.operand(1))) {
    const BlockFormat format = format_to_make(options);
    if (needs_matrix_amax(format) && !finite) continue;
    DotInputs inputs = excerpt.inputs();
    inputs.a =
        quantize(inputs.a.codes(), options, needs_matrix_amax(format) ? std::optional(amax) : std::nullopt);
    // Rules that agree on the excerpt may still differ on other rows.
    Tensor values = dequantize(inputs.a, Format::f32);
    if (inputs.a.rows() == a.batch() * a.rows() && std::ranges::count(seen, values) > 0) continue;
    seen.push_back(std::move(values));
    const Tensor sums =
        dot(inputs, {.target = Target::exact, .scale_decode = subject.source.options.scale_decode});
    const auto sum = sums.view<float>();
    const double own = rms_of(expected, [&](int64_t i) { return sum[i] - expected[i].exact; });
    const double left = rms_of(expected, [&](int64_t i) { return part.value(i) - sum[i]; });
    if (own < kLeastSpread) continue;

    const auto quantized = std::make_shared<Quantized>(subject, excerpt, options, inputs.a, own);
    const std::string how =
        to_string(format) + (options.rule ? fmt::format(", by the rule {}", name(*options.rule)) : "");
    // Taking the quantizer's errors out of errors that hold them leaves error^2 - own^2. Where the output's
    // rounding dwarfs them, it leaves nothing past that rounding.
    const bool is_held = error * error - left * left > own * own / 2 && own > error / 4;
    const bool is_all = rms_of(expected, [&](int64_t i) { return past_rounding(i, sum[i]); }) < excess / 2;
    ranked.push_back(
        {left,
         is_held || is_all,
         {.name = "the exact sum with a quantized to " + how,
          .apply = [quantized](Reading& reading) { quantized->apply(reading); },
          .cheaper = NamedFault{FaultKind::quantized_activations, "a", "the kernel quantizes a to " + how},
          .is_loose = quantized->is_loose(),
          .parts = parts_of(0, kCodePlace | kCodeValue | kScalePlace | kScaleValue)}});
  }
  std::ranges::stable_sort(ranked, {}, [](const Ranked& one) { return std::pair(!one.likely, one.left); });
  Quantizers result;
  for (Ranked& one : ranked) {
    result.variants.push_back(std::move(one.variant));
    result.likely += one.likely ? 1 : 0;
  }
  return result;
}

}  // namespace mxref::verify
