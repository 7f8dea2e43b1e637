// MPFR as the independent oracle: formats by their published parameters, and sums that never round.
#pragma once

#include <mpfr.h>

#include <cmath>
#include <cstdint>

#include "reference/format.h"

namespace mxref::test {

struct Published {
  int bits;
  int precision;  // With the hidden bit.
  double least_subnormal;
  double largest;
};

inline Published published(Format format) {
  constexpr Published kRows[] = {
      {8, 4, 0x1p-9, 448},      {8, 3, 0x1p-16, 57344},
      {8, 4, 0x1p-10, 240},     {8, 3, 0x1p-17, 57344},
      {6, 4, 0.125, 7.5},       {6, 3, 0.0625, 28},
      {4, 2, 0.5, 6},           {16, 8, 0x1p-133, 0x1.FEp127},
      {16, 11, 0x1p-24, 65504}, {32, 24, 0x1p-149, 0x1.FFFFFEp127},
  };
  return kRows[static_cast<int>(format)];
}

// Codes count up through the magnitudes: evenly through the first two binades, then with the step doubling.
inline double value_of(Format format, uint32_t code) {
  const Published f = published(format);
  const uint32_t sign = 1U << (f.bits - 1);
  const uint32_t binade = 1U << (f.precision - 1);
  const uint32_t index = code & (sign - 1);
  const int doublings = index < binade ? 0 : static_cast<int>(index / binade) - 1;
  double value = std::ldexp((index - doublings * binade) * f.least_subnormal, doublings);
  const bool is_fnuz = format == Format::e4m3fnuz || format == Format::e5m2fnuz;
  if (value > f.largest) value = format != Format::e4m3 && index % binade == 0 ? INFINITY : NAN;
  if (is_fnuz && code == sign) value = NAN;
  return (code & sign) != 0 ? -value : value;
}

class Real {
 public:
  explicit Real(double value = 0) {
    mpfr_init2(x_, 1600);
    mpfr_set_d(x_, value, MPFR_RNDN);
  }
  Real(const Real&) = delete;
  Real& operator=(const Real&) = delete;
  ~Real() { mpfr_clear(x_); }

  void add_product(double a, double b) {
    Real product(a);
    mpfr_mul_d(product.x_, product.x_, b, MPFR_RNDN);
    mpfr_add(x_, x_, product.x_, MPFR_RNDN);
  }

  // To nearest even on the format's grid, continued past its largest number.
  double rounded(Format format) const {
    if (mpfr_regular_p(x_) == 0) return mpfr_get_d(x_, MPFR_RNDN);
    const Published f = published(format);
    const long unit = std::max<long>(mpfr_get_exp(x_) - f.precision, std::ilogb(f.least_subnormal));
    Real steps;
    mpfr_mul_2si(steps.x_, x_, -unit, MPFR_RNDN);
    mpfr_roundeven(steps.x_, steps.x_);
    return std::ldexp(mpfr_get_d(steps.x_, MPFR_RNDN), static_cast<int>(unit));
  }

  // For formats that have Inf.
  double rounded_or_infinite(Format format) const {
    const double value = rounded(format);
    return std::abs(value) > published(format).largest ? value * INFINITY : value;
  }

 private:
  mpfr_t x_;
};

// Equal, with the sign of zero, or both NaN.
inline bool same_value(double a, double b) {
  return (std::isnan(a) && std::isnan(b)) || (a == b && std::signbit(a) == std::signbit(b));
}

}  // namespace mxref::test
