#include "verify/diff/error_marks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace mxref::verify {
namespace {

// What is left of a vector counts as nothing below this share of its square.
constexpr double kLeastLeft = 1e-6;

double inner(const std::vector<double>& x, const std::vector<double>& y) {
  return std::transform_reduce(x.begin(), x.end(), y.begin(), 0.0);
}

}  // namespace

ErrorMarks::ErrorMarks(const Subject& subject, std::span<const Expectation> expected) {
  const auto each = [&](const auto& value) {
    std::vector<double> values(expected.size());
    for (int64_t i = 0; i < subject.size(); ++i) values[i] = value(expected[i].exact, subject.value(i));
    return values;
  };
  const std::vector<double> errors = each([](double exact, float output) { return output - exact; });
  for (int64_t i = 0; i < subject.size(); ++i)
    weights_.push_back(std::isfinite(errors[i]) ? 1 / expected[i].size : 0);
  errors_ = weighted(errors);

  const std::vector<double> sums = weighted(each([](double exact, float) { return exact; }));
  const auto rounding = [&](Format format) {
    return weighted(each(
        [=](double exact, float) { return rounded_to_bits(exact, spec(format).mantissa_bits) - exact; }));
  };
  for (std::vector<double> known : {sums, rounding(Format::bf16), rounding(Format::f16)}) {
    take_out_known(known);
    const double length = std::sqrt(inner(known, known));
    if (length == 0) continue;
    for (double& value : known) value /= length;
    known_.push_back(std::move(known));
  }
  take_out_known(errors_);
}

std::vector<double> ErrorMarks::weighted(std::span<const double> values) const {
  std::vector<double> result(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    result[i] = std::isfinite(values[i]) ? values[i] * weights_[i] : 0;
  return result;
}

void ErrorMarks::take_out_known(std::vector<double>& values) const {
  const double before = inner(values, values);
  for (const std::vector<double>& known : known_) {
    const double along = inner(values, known);
    for (size_t i = 0; i < values.size(); ++i) values[i] -= along * known[i];
  }
  if (inner(values, values) < kLeastLeft * before) std::ranges::fill(values, 0);
}

ErrorMarks::Match ErrorMarks::match(std::span<const double> pattern) const {
  std::vector<double> own = weighted(pattern);
  take_out_known(own);
  // If the pattern had nothing to do with the errors, each product would have either sign. Their sum then has
  // this variance, however uneven they are.
  double variance = 0;
  for (size_t i = 0; i < own.size(); ++i) variance += (own[i] * errors_[i]) * (own[i] * errors_[i]);
  if (variance == 0) return {};
  const double both = inner(own, errors_);
  return {.slope = both / inner(own, own),
          .correlation = both / std::sqrt(inner(own, own) * inner(errors_, errors_)),
          .score = both / std::sqrt(variance)};
}

}  // namespace mxref::verify
