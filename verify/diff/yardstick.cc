#include "verify/diff/yardstick.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/parallel.h"
#include "base/random.h"
#include "reference/dequantize.h"
#include "verify/diff/standing.h"

namespace mxref::verify {
namespace {

// A gain is told from the random errors only among this many outputs, and at this many standard errors.
constexpr int64_t kLeastForGain = 16;
constexpr double kSureGain = 4;
// Another order of k may have this many times the measured gain, or this much of it with the other sign.
constexpr double kMostOfGain = 1.5;
constexpr double kMostAgainstGain = 0.5;
// The RMS of n Gaussian numbers exceeds that of n others by more than exp(kFewOutputs / n) times the margin
// about once in a million. With several arithmetics in the yardstick, even one output needs no more than
// kMostForFew.
constexpr double kFewOutputs = 8;
constexpr double kMostForFew = 20;
// The peak is this many times the RMS error, with no more than kMostPeakForFew for few outputs, and at least
// twice the largest error that was seen.
constexpr double kPeakOverRms = 7;
constexpr double kMostPeakForFew = 4;
// On data that repeats itself, the roundings of an f32 sum can all go one way, by luck that differs with the
// order. They get the gain of K half-roundings, up to this.
constexpr double kMostRoundingGain = 0x1p-11;

// Each step of Hopper's fp8 unit cuts its products, its accumulator and its result.
constexpr double kPromotedReach = [] {
  constexpr HopperUnit kUnit = spec(MatrixUnit::sm90_fp8).hopper;
  constexpr int64_t kCuts = kLongestPromotion / kUnit.products * (kUnit.products + 2);
  return kCuts * power_of_two(-kUnit.kept_bits);
}();

// The same product with the k in another order within each run of `width`.
DotInputs shuffled(DotInputs inputs, int64_t width) {
  const int64_t step = inputs.a.format() == Format::e2m1 || inputs.b.format() == Format::e2m1 ? 2 : 1;
  std::vector<int64_t> order(inputs.a.cols() / step);
  std::iota(order.begin(), order.end(), 0);
  Random random(0);
  for (int64_t i = 0; i < std::ssize(order); ++i)
    std::swap(order[i], order[random.between(i - i % (width / step), i)]);

  for (ScaledTensor* operand : {&inputs.a, &inputs.b}) {
    Tensor codes(operand->codes().dtype(), operand->codes().shape());
    const auto move = [&]<class Item>(Item) {
      const Item* const from = operand->codes().view<Item>().data();
      Item* const to = codes.edit<Item>().data();
      for (int64_t row = 0; row < operand->rows() * std::ssize(order); row += std::ssize(order)) {
        for (int64_t i = 0; i < std::ssize(order); ++i) to[row + i] = from[row + order[i]];
      }
    };
    const int64_t bytes = storage_bytes(operand->format(), step);
    if (bytes == 1) move(uint8_t{});
    if (bytes == 2) move(uint16_t{});
    if (bytes == 4) move(uint32_t{});
    *operand = operand->with_data(codes, operand->scales(), operand->tile());
  }
  return inputs;
}

// The excerpt without its scales: the operands are dequantized to `format`, and acc has the bias too.
DotInputs dequantized(const Subject& subject, Format format) {
  const auto plain = [&](int side) {
    return ScaledTensor(dequantize(subject.operand(side), format, subject.source.options.scale_decode),
                        std::nullopt);
  };
  Tensor acc(DType::f32, subject.out.shape());
  const std::span<float> addends = acc.edit<float>();
  for (int64_t i = 0; i < subject.size(); ++i) addends[i] = static_cast<float>(subject.addend(i));
  return {plain(0), plain(1), acc};
}

// What a plain loop over f32 operands loses. It runs several outputs at once, as each waits for its last sum.
std::vector<double> errors_of_f32_chain(const DotInputs& inputs) {
  constexpr int kAtOnce = 4;
  const int64_t k_count = inputs.a.cols();
  const int64_t cols = inputs.b.rows();
  const int64_t count = inputs.acc->size();
  std::vector<double> errors(count);
  parallel_for("measuring noise", ceil_div(count, kAtOnce), [&](int64_t index, int) {
    std::array<int64_t, kAtOnce> elements{};
    std::array<const float*, kAtOnce> a{};
    std::array<const float*, kAtOnce> b{};
    std::array<float, kAtOnce> sums{};
    std::array<double, kAtOnce> exact{};
    for (int i = 0; i < kAtOnce; ++i) {
      elements[i] = std::min(index * kAtOnce + i, count - 1);
      a[i] = &inputs.a.codes().view<float>()[elements[i] / cols * k_count];
      b[i] = &inputs.b.codes().view<float>()[elements[i] % cols * k_count];
      exact[i] = sums[i] = inputs.acc->view<float>()[elements[i]];
    }
    for (int64_t k = 0; k < k_count; ++k) {
      for (int i = 0; i < kAtOnce; ++i) {
        const float product = a[i][k] * b[i][k];
        sums[i] += product;
        exact[i] += product;
      }
    }
    for (int i = 0; i < kAtOnce; ++i) errors[elements[i]] = sums[i] - exact[i];
  });
  return errors;
}

// `exact(i)` is the exact sum of output i.
template <class Exact>
std::vector<double> errors_of(const DotInputs& inputs, const DotOptions& options, const Exact& exact) {
  const Tensor sums = dot(inputs, options);
  std::vector<double> errors(sums.size());
  for (int64_t i = 0; i < sums.size(); ++i) errors[i] = sums.view<float>()[i] - exact(i);
  return errors;
}

// Runs a unit on the excerpt's own codes, with k in order and shuffled among those that share both scales.
std::optional<Noise> unit_noise(const Subject& subject, std::span<const Expectation> expected,
                                const DotOptions& options, double margin, double reach) {
  const DotInputs& inputs = subject.source.inputs;
  if (why_refused(inputs, options)) return std::nullopt;
  const auto measure = [&](const DotInputs& ordered) {
    return noise_of(expected, errors_of(ordered, options, [&](int64_t i) { return expected[i].exact; }),
                    margin, reach);
  };
  return either(measure(inputs),
                measure(shuffled(inputs, std::min(shared_scale_width(inputs), subject.k_count()))));
}

DotOptions unit_options(const Subject& subject, Target target, Order order = {}) {
  return {.target = target, .scale_decode = subject.source.options.scale_decode, .order = order};
}

}  // namespace

Noise noise_of(std::span<const Expectation> expected, std::span<const double> errors, double margin,
               double reach) {
  // The exact sums and their errors, as shares of their sizes.
  std::vector<std::pair<double, double>> points;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Expectation& one = expected[i];
    const bool in_reach = std::abs(errors[i]) <= one.bound + reach * one.magnitude;
    if (in_reach && one.magnitude > 0 && std::isfinite(one.exact) && std::isfinite(one.size))
      points.emplace_back(one.exact / one.size, errors[i] / one.size);
  }
  const auto sum = [&](const auto& term) {
    double total = 0;
    for (const auto& [exact, error] : points) total += term(exact, error);
    return total;
  };
  const auto count = static_cast<double>(points.size());

  const double exact_squares = sum([](double exact, double) { return exact * exact; });
  double gain = exact_squares > 0 ? sum(std::multiplies()) / exact_squares : 0;
  const auto square_left = [&](double exact, double error) {
    return (error - gain * exact) * (error - gain * exact);
  };
  const bool sure = count >= kLeastForGain &&
                    gain * gain * exact_squares * count >= kSureGain * kSureGain * sum(square_left);
  if (!sure) gain = 0;
  Noise noise{.least_gain = std::min(kMostOfGain * gain, -kMostAgainstGain * gain),
              .most_gain = std::max(kMostOfGain * gain, -kMostAgainstGain * gain),
              .spread = kLeastSpread,
              .reach = reach};

  const double squares = sum(square_left);
  const double fourths =
      sum([&](double exact, double error) { return std::pow(square_left(exact, error), 2); });
  if (fourths == 0) return noise;
  // Where a few errors dwarf the rest, only those few count. For Gaussian errors this is their number.
  const double counting = std::min(count, 3 * squares * squares / fourths);
  const double for_few = std::min(std::exp(kFewOutputs / counting), kMostForFew);
  const double rms = std::sqrt(squares / count);
  double largest = 0;
  for (const auto& [exact, error] : points) largest = std::max(largest, square_left(exact, error));
  noise.spread = std::max(margin * for_few * rms, kLeastSpread);
  noise.peak = std::max(kPeakOverRms * std::min(for_few, kMostPeakForFew) * rms, 2 * std::sqrt(largest));
  return noise;
}

Yardstick::Yardstick(const Excerpt& excerpt) {
  const Subject& subject = excerpt.subject();
  const int64_t k_count = subject.k_count();
  const std::vector<Expectation> expected = expect_all(subject, subject.right);
  const double rounding_gain = std::min(static_cast<double>(k_count) * kUnitRoundoff / 2, kMostRoundingGain);
  bounded = {.least_gain = -rounding_gain, .most_gain = rounding_gain, .spread = kLeastSpread};

  // Of the units for 16 bits, Hopper's is the noisiest, since it always cuts toward zero. These errors are
  // taken from the sums of the dequantized operands, whose own rounding is a Variant.
  const DotInputs in_f32 = dequantized(subject, Format::f32);
  const DotInputs in_bf16 = dequantized(subject, Format::bf16);
  const Tensor bf16_sums = dot(in_bf16, {.target = Target::exact});
  const auto bf16_sum = [&](int64_t i) -> double { return bf16_sums.view<float>()[i]; };
  for (const std::vector<double>& errors :
       {errors_of_f32_chain(in_f32), errors_of(in_bf16, {.target = Target::sm90_bf16}, bf16_sum),
        errors_of(shuffled(in_bf16, k_count), {.target = Target::sm90_bf16}, bf16_sum)}) {
    bounded = either(bounded, noise_of(expected, errors, kRightMargin, 0));
  }
  if (const auto scaled_mfma =
          unit_noise(subject, expected, unit_options(subject, Target::gfx950), kRightMargin, 0))
    bounded = either(bounded, *scaled_mfma);

  const auto hopper =
      unit_noise(subject, expected, unit_options(subject, Target::sm90_fp8, {.promote = kLongestPromotion}),
                 kRightMargin, kPromotedReach);
  // Errors as small as f32's are those of the scales, and show that the unit cut nothing.
  if (hopper && std::max(hopper->peak, -hopper->least_gain) > kLeastSpread)
    promoted = either(bounded, *hopper);
}

bool Yardstick::widen(const Yardstick& other) {
  constexpr double kNotably = 1.1;
  const Noise before = loosest();
  if (!is_strict && (promoted || other.promoted)) promoted = either(before, other.loosest());
  bounded = either(bounded, other.bounded);
  const Noise& after = loosest();
  return after.usual() > kNotably * before.usual() || after.spread > kNotably * before.spread ||
         after.peak > kNotably * before.peak ||
         after.most_gain - after.least_gain > kNotably * (before.most_gain - before.least_gain);
}

std::optional<FastAccumulation> fast_accumulation_of(const Excerpt& excerpt) {
  const Subject& subject = excerpt.subject();
  const DotOptions options = unit_options(subject, Target::sm90_fp8);
  if (std::min(shared_scale_width(excerpt.inputs()), subject.k_count()) <= kLongestPromotion ||
      why_refused(excerpt.inputs(), options)) {
    return std::nullopt;
  }
  const std::vector<Expectation> expected = expect_all(subject, subject.right);
  FastAccumulation fast{errors_of(excerpt.inputs(), options, [&](int64_t i) { return expected[i].exact; }),
                        *unit_noise(subject, expected, options, kCheapMargin, 1)};
  Distance distance;
  for (int64_t i = 0; i < subject.size(); ++i)
    distance.add(Format::f32, expected[i].exact, static_cast<float>(expected[i].exact + fast.errors[i]));
  fast.loss = distance.relative_error();
  return fast;
}

double least_gain_shown(const Excerpt& excerpt, const Noise& noise, int64_t outputs) {
  const Subject& subject = excerpt.subject();
  Reading reading = subject.right;
  reading.noise = noise;
  const std::vector<Expectation> expected = expect_all(subject, reading);
  const auto is_open_to_gain = [](const Expectation& one) {
    return std::isfinite(one.exact) && one.exact != 0;
  };
  if (std::ranges::none_of(expected, is_open_to_gain)) return kGainToShow;
  const auto fails = [&](double gain) {
    Tally tally;
    for (const Expectation& one : expected) {
      const Fit found = fit(subject, reading, one, ideal_output(reading, one.exact * (1 + gain)));
      if (!found.fits()) return true;
      tally.add(noise, found);
    }
    const double copies = static_cast<double>(outputs) / static_cast<double>(subject.size());
    return !Tally{tally.squares * copies, tally.allowed * copies}.passes(noise);
  };
  constexpr int kDoublings = 8;
  for (int doublings = 0; doublings <= kDoublings; ++doublings) {
    const double gain = std::ldexp(kGainToShow, doublings);
    if (fails(gain) && fails(-gain)) return gain;
  }
  return std::numeric_limits<double>::infinity();
}

}  // namespace mxref::verify
