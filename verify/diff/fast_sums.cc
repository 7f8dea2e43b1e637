#include "verify/diff/fast_sums.h"

#include "verify/diff/identify.h"
#include "verify/diff/usual_orders.h"

namespace mxref::verify {
namespace {

constexpr int64_t kMostSplits = 64;

ScaledTensor unscaled(const ScaledTensor& operand) {
  return {operand.codes(), std::nullopt, {operand.format()}};
}

void hold_to(std::function<double(int64_t)> unscaled_sum, Reading& reading) {
  reading.unscaled_sum = std::move(unscaled_sum);
  reading.noise = {.spread = kLeastSpread};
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
  hold_to(bare_sum, reading);
  return reading;
}

Variant FastSums::variant(const DotOptions& options, Tensor sums) {
  const auto bare_sum = [sums = std::move(sums)](int64_t element) { return sums.view<float>()[element]; };
  return {.name = fmt::format("the sums of {}", to_string(options)),
          .apply = std::bind_front(hold_to, bare_sum),
          .parts = kKRange | parts_of_both(kCodePlace | kCodeValue)};
}

}  // namespace mxref::verify
