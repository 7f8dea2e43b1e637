#include "verify/diff/fast_sums.h"

#include "verify/diff/identify.h"
#include "verify/diff/usual_orders.h"

namespace mxref::verify {
namespace {

constexpr int64_t kMostSplits = 64;

ScaledTensor unscaled(const ScaledTensor& operand) {
  return {operand.codes(), std::nullopt, {operand.format()}};
}

// Holds the outputs to bare_sum(element) with the scales and the addends.
void centre_on(const Subject& subject, const std::function<double(int64_t)>& bare_sum, Reading& reading) {
  reading.noise = {.spread = kLeastSpread};
  reading.centre = [&subject, bare_sum](int64_t element) {
    double sum = bare_sum(element);
    for (int side = 0; side < 2; ++side) {
      const ScaledTensor& operand = subject.operand(side);
      const int64_t row = side == 0 ? subject.a_row(element) : subject.b_row(element);
      sum *= operand.matrix(row / operand.rows())
                 .scale(row % operand.rows(), 0, subject.source.options.scale_decode);
    }
    return sum + subject.addend(element);
  };
}

}  // namespace

FastSums::FastSums(const Subject& subject)
    : subject_(subject),
      bare_{.inputs = {unscaled(subject.operand(0)), unscaled(subject.operand(1))}},
      bare_subject_(bare_, subject.out) {}

std::vector<DotOptions> FastSums::usual_options() const {
  std::vector<DotOptions> list;
  const auto add = [&](const Order& order) {
    const DotOptions options{.target = Target::sm90_fp8, .order = order};
    if (unpromoted_run(inputs(), options) > kLongestPromotion) list.push_back(options);
  };
  add({});
  for (const int64_t width : split_widths(subject_.k_count(), kMostSplits)) add({.split = width});
  for (const auto& [parts, width] : interleaved_splits(subject_.k_count()))
    add({.tile = width, .panels = parts});
  return list;
}

Reading FastSums::one_by_one(const DotOptions& options) const {
  const auto bare_sum = [this, how = arithmetic_of(inputs(), options)](int64_t element) {
    return float_of(target_output(bare_subject_, how, element));
  };
  Reading reading = subject_.right;
  centre_on(subject_, bare_sum, reading);
  return reading;
}

Variant FastSums::variant(const DotOptions& options, Tensor sums) const {
  const auto bare_sum = [sums = std::move(sums)](int64_t element) { return sums.view<float>()[element]; };
  return {
      .name = fmt::format("the sums of {}", to_string(options)),
      .apply = [&subject = subject_, bare_sum](Reading& reading) { centre_on(subject, bare_sum, reading); },
      .parts = ~(kRounding | kWritten)};
}

}  // namespace mxref::verify
