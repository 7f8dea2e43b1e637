// The twins of cdna_pass and hopper_step: one row of a against a vector of rows of b.
#if defined(MXREF_SIMD_UNIT_PASS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXREF_SIMD_UNIT_PASS_INL_H
#undef MXREF_SIMD_UNIT_PASS_INL_H
#else
#define MXREF_SIMD_UNIT_PASS_INL_H
#endif

#include "reference/simd/unit_operand-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {

// Something of both groups of a pair.
template <class V>
struct Both {
  V low;
  V high;
};

MXREF_INLINE VI16 halves(int16_t value) { return hn::Set(kI16, value); }
MXREF_INLINE VI16 as_halves(VI32 v) { return hn::BitCast(kI16, v); }
MXREF_INLINE Both<VI32> split_halves(VI16 v) {
  return {hn::ShiftRight<16>(hn::ShiftLeft<16>(as_ints(v))), hn::ShiftRight<16>(as_ints(v))};
}

// 2^(field - 127), and no less than 2^-60: a product times that is cut to zero, yet is no slow subnormal.
MXREF_INLINE Both<VF32> powers_of_halves(VI16 field) {
  const VI32 shifted = as_ints(hn::ShiftLeft<7>(hn::Max(field, halves(127 - 60))));
  return {as_floats(hn::ShiftLeft<16>(shifted)), as_floats(hn::And(shifted, ints(kExponentField)))};
}

MXREF_INLINE VF32 only_nonfinite(VF32 v) {
  return hn::IfThenElseZero(hn::RebindMask(kF32, hn::Gt(magnitude_bits(v), ints(kExponentField - 1))), v);
}

// The 16 products of one pair of groups.
template <bool kWidened>
struct PairProducts {
  const UnitBlock& a;
  int row;
  const UnitBlock& b;
  int lane;
  int pair;

  MXREF_INLINE VI16 exponents(int j) const {
    return hn::Add(as_halves(ints(a.exponents[8 * pair + j][row])),
                   as_halves(load(b.exponents[8 * pair + j], lane)));
  }
  MXREF_INLINE Both<VF32> products(int j) const {
    const auto product = [&](int k)
                             HWY_ATTR { return hn::Mul(floats(a.values[k][row]), load(b.values[k], lane)); };
    return {product(16 * pair + j), product(16 * pair + 8 + j)};
  }

  MXREF_INLINE VI16 largest_exponents() const {
    const auto two = [&](int j) HWY_ATTR { return hn::Max(exponents(j), exponents(j + 1)); };
    return hn::Max(hn::Max(two(0), two(2)), hn::Max(two(4), two(6)));
  }

  // The sums of the products, each cut toward zero, in units of 2^(top - kept_bits).
  MXREF_INLINE Both<VI32> sums(VI16 top, int kept_bits) const {
    const VI16 field = hn::Sub(halves(kept_bits + 127), top);
    // Where every product is zero, any finite factor will do.
    Both<VF32> factors = powers_of_halves(hn::Min(field, halves(254)));
    Both<VI32> sum = {ints(0), ints(0)};
    MXREF_UNROLL(8)
    for (int j = 0; j < 8; ++j) {
      if (kWidened) factors = powers_of_halves(hn::Add(field, exponents(j)));
      const Both<VF32> p = products(j);
      sum.low = hn::Add(sum.low, truncate(hn::Mul(p.low, factors.low)));
      sum.high = hn::Add(sum.high, truncate(hn::Mul(p.high, factors.high)));
    }
    return sum;
  }

  // The f32 sums of the products that are Inf or NaN; 0 where there is none.
  MXREF_INLINE Both<VF32> nonfinite_sums(bool products_overflow) const {
    Both<VF32> sum = {floats(0), floats(0)};
    for (int j = 0; j < 8; ++j) {
      Both<VF32> p = products(j);
      if (products_overflow) {  // Put the exponent back, in two steps that f32 has room for.
        const Both<VF32> rest =
            powers_of_halves(hn::Min(hn::Add(exponents(j), halves(127 - 100)), halves(254)));
        p = {hn::Mul(hn::Mul(p.low, floats(0x1p100F)), rest.low),
             hn::Mul(hn::Mul(p.high, floats(0x1p100F)), rest.high)};
      }
      sum = {hn::Add(sum.low, only_nonfinite(p.low)), hn::Add(sum.high, only_nonfinite(p.high))};
    }
    return sum;
  }
};

// The accumulator as c = +-significand * 2^(exponent - 23), with the exponent still biased.
struct Accumulator {
  explicit Accumulator(VF32 c)
      : field(hn::Max(hn::ShiftRight<23>(magnitude_bits(c)), ints(1))),
        significand(hn::Sub(hn::Add(magnitude_bits(c), ints(1 << 23)), hn::ShiftLeft<23>(field))),
        sign(hn::BroadcastSignBit(as_ints(c))) {}

  MXREF_INLINE VI32 with_sign(VI32 magnitude) const { return hn::Sub(hn::Xor(magnitude, sign), sign); }
  // A c of Inf or NaN stays; a result of -0 becomes +0.
  MXREF_INLINE static VF32 updated(VF32 c, VF32 result) {
    return hn::IfThenElse(hn::RebindMask(kF32, hn::Gt(magnitude_bits(c), ints(kExponentField - 1))), c,
                          hn::Add(result, floats(0)));
  }

  VI32 field;
  VI32 significand;
  VI32 sign;
};

// An arithmetic shift by any count that is not negative.
MXREF_INLINE VI32 floor_shift(VI32 v, VI32 count) { return hn::Shr(v, hn::Min(count, ints(31))); }

// The sum of a CDNA pass before it is rounded: (whole + fraction / 256) * 2^(top_field - 127 - 24).
struct AlignedSum {
  VI32 whole;
  VI32 fraction;
  VI32 top_field;
};

// Step 4. The products come as sum * 2^(field - 127 - 24).
MXREF_INLINE AlignedSum cdna_align(VI32 sum, VI32 field, VF32 c_value, bool drops_far_c) {
  const Accumulator c(c_value);
  const VI32 top = hn::Max(field, c.field);
  const VI32 c_distance = hn::Sub(top, c.field);
  VI32 c_term = floor_shift(c.with_sign(hn::Add(c.significand, c.significand)), c_distance);
  if (drops_far_c) c_term = hn::IfThenZeroElse(hn::Gt(c_distance, ints(25)), c_term);
  // Of the bits that the shift takes off the products, the first eight are the fraction.
  const VI32 distance = hn::Sub(top, field);
  const VI32 fraction_bits = hn::Min(distance, ints(8));
  const VI32 kept = floor_shift(sum, hn::Sub(distance, fraction_bits));
  return {hn::Add(c_term, hn::Shr(kept, fraction_bits)),
          hn::And(shift_left(kept, hn::Sub(ints(8), fraction_bits)), ints(0xFF)), top};
}

// Step 5. It clears as many bits of the fraction as `whole` has above its 24th, and one for a subnormal.
MXREF_INLINE VI32 cdna_normalised_fraction(const AlignedSum& total) {
  const VI32 excess = hn::ShiftRight<23>(hn::Xor(total.whole, hn::BroadcastSignBit(total.whole)));
  const VI32 least = hn::Max(hn::Sub(ints(3), total.top_field), ints(1));
  const VI32 leading = hn::And(as_ints(hn::ConvertTo(kF32, hn::Or(excess, least))), ints(kExponentField));
  return hn::And(total.fraction, truncate(as_floats(hn::Or(leading, ints(kSignBit)))));
}

// Step 6. A double holds the sum exactly.
MXREF_INLINE VF32 cdna_round(const AlignedSum& total, VF32 c) {
  const Wide whole = widen(total.whole);
  const Wide fraction = widen(total.fraction);
  const Wide unit = wide_powers(hn::Sub(total.top_field, ints(127 + 32)));
  return Accumulator::updated(
      c, narrow({hn::Mul(hn::MulAdd(whole.low, doubles(256), fraction.low), unit.low),
                 hn::Mul(hn::MulAdd(whole.high, doubles(256), fraction.high), unit.high)}));
}

// The largest exponent of a Hopper step. A zero c takes no part.
MXREF_INLINE VI32 hopper_top(VI32 product_exponent, VF32 c) {
  const VI32 c_exponent = hn::IfThenElse(hn::Eq(magnitude_bits(c), ints(0)), ints(kHopperLeastExponent),
                                         hn::Sub(Accumulator(c).field, ints(127)));
  return hn::Max(product_exponent, c_exponent);
}

// Adds c to the products' sum, which is in units of 2^(top - kept_bits), and cuts the result toward zero.
MXREF_INLINE VF32 hopper_finish(HopperUnit unit, VI32 sum, VI32 top, VF32 c_value) {
  const Accumulator c(c_value);
  const VI32 distance = hn::Max(hn::Sub(hn::Add(top, ints(127 + 25 - unit.kept_bits)), c.field), ints(0));
  const Wide c_term = widen(c.with_sign(floor_shift(hn::ShiftLeft<2>(c.significand), distance)));
  const Wide products = widen(sum);
  // Counted in least subnormals, the result keeps its leading bits, and then its whole part.
  const int least_unit = -126 - unit.result_bits;
  const Wide factor = wide_powers(hn::Sub(top, ints(unit.kept_bits + least_unit)));
  const VF64 leading_bits = hn::BitCast(kF64, hn::Set(kI64, -(int64_t{1} << (52 - unit.result_bits))));
  const VF64 least = hn::BitCast(kF64, hn::Set(kI64, int64_t{1023 + least_unit} << 52));
  const auto cut = [&](VF64 x, VF64 y, VF64 by) HWY_ATTR {
    return hn::Mul(hn::Trunc(hn::And(hn::Mul(hn::Add(x, y), by), leading_bits)), least);
  };
  return Accumulator::updated(c_value, narrow({cut(products.low, c_term.low, factor.low),
                                               cut(products.high, c_term.high, factor.high)}));
}

// The result of a pass from c, given the sum of its non-finite products.
MXREF_INLINE VF32 with_nonfinite(VF32 result, VF32 c, VF32 nonfinite) {
  return hn::IfThenElse(hn::Eq(nonfinite, floats(0)), result, hn::Add(nonfinite, only_nonfinite(c)));
}

// The twin of clamp_fp16_ovfl.
MXREF_INLINE VF32 clamped(VF32 c) {
  const VF32 largest = as_floats(ints(kExponentField - 1));
  return hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(c), c), hn::Neg(largest), largest);
}

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
