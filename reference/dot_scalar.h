// The scalar definition of one output of a hardware target.
#pragma once

#include <cstdint>

#include "reference/matrix_view.h"
#include "reference/target.h"

namespace mxref::inline reference {

// The factor that a widened operand is multiplied by.
constexpr float operand_scale(const Arithmetic& how, const MatrixView& matrix, int64_t row, int64_t k) {
  if (how.scales != Arithmetic::Scales::on_operands) return 1;
  const float scale = matrix.scale(row, k, how.scale_decode);
  return how.narrow_scale ? to_float(how.wide_format, from_float(how.wide_format, scale)) : scale;
}

// On gfx942, Triton widens some fp8 by shifting its bits into an f32, without a test for Inf and NaN. Its
// other conversions keep those. Neither this shortcut nor the next applies under float scales, which
// tl.dot_scaled does not take.
constexpr bool loses_specials(const Arithmetic& how, const BlockFormat& format) {
  if (!how.widens_by_bits || format.has_float_scales()) return false;
  const bool to_bf16 = how.wide_format == Format::bf16;
  if (format.element == Format::e4m3) return format.is_scaled() || to_bf16;
  return format.element == Format::e5m2 && !format.is_scaled() && to_bf16;
}

// The exponent that a field of all ones would have in a number.
constexpr int top_exponent(const FormatSpec& format) { return (1 << format.exponent_bits) - 1 - format.bias; }

// A code of Inf or NaN, read as if it were a number: e4m3's NaN is 480, and e5m2's Inf is 65536.
constexpr Number special_as_number(const FormatSpec& format, uint32_t code) {
  const uint32_t hidden = 1U << format.mantissa_bits;
  return {.negative = (code & format.sign_bit()) != 0,
          .significand = hidden | (code & (hidden - 1)),
          .exponent = top_exponent(format),
          .fraction_bits = format.mantissa_bits};
}

// It then takes the upper half of the f32 product as the bf16, which cuts a subnormal toward zero.
constexpr bool truncates(const Arithmetic& how, const BlockFormat& format) {
  return how.widens_by_bits && how.wide_format == Format::bf16 && !format.has_float_scales();
}

// An element as it enters the matrix unit.
constexpr Number unit_input(const Arithmetic& how, const BlockFormat& format, uint32_t code, float scale) {
  Number element = decode(format.element, code);
  if (!how.widens) return element;
  if (!element.is_finite() && loses_specials(how, format))
    element = special_as_number(spec(format.element), code);
  const uint32_t product = f32_product(element, scale);
  if (truncates(how, format)) return decode(Format::bf16, product >> 16);
  return decode(how.wide_format, convert(Format::f32, product, how.wide_format));
}

// acc + dot * a_scale * b_scale, as software applies block scales. Every operation is rounded to f32, except
// that the last multiplication is not if it is `fused` with the addition.
constexpr float add_scaled(float acc, float dot, float a_scale, float b_scale, bool fused,
                           ScaleOrder order = ScaleOrder::a_first) {
  float left = dot;
  float right = a_scale * b_scale;
  if (order != ScaleOrder::joined) {
    left = dot * (order == ScaleOrder::a_first ? a_scale : b_scale);
    right = order == ScaleOrder::a_first ? b_scale : a_scale;
  }
  if (fused) return __builtin_fmaf(left, right, acc);
  const float scaled = left * right;
  return acc + scaled;
}

// The output's code, from the accumulator and the bias. A NaN is the unit's own.
constexpr uint32_t finish_output(const Arithmetic& how, float sum, const float* bias) {
  if (bias != nullptr) {
    sum = (how.order.bias_after_rounding ? to_float(how.out, from_float(how.out, sum)) : sum) + *bias;
  }
  return sum == sum ? from_float(how.out, sum) : spec(how.unit).nan_code(how.out);
}

// The end of the run of `width` k from `begin`, or `end` if that comes first. A width of 0 has no limit.
constexpr int64_t end_of_run(int64_t begin, int64_t width, int64_t end) {
  return width > 0 && begin + width < end ? begin + width : end;
}

// unit.passes, with the unit's sum promoted to f32 as often as `order` says.
template <class Unit, class Sum>
constexpr void promoted_passes(const Order& order, const Unit& unit, Sum& sum, int64_t begin, int64_t end) {
  for (int64_t k = begin, next = 0; k < end; k = next) {
    next = end_of_run(k, order.promote, end);
    accumulate_into(unit, sum, order.promote == 0, [&](Sum& part) { unit.passes(part, k, next); });
  }
}

// The `chain` of sum_in_order, for a `unit` that also provides:
//   passes(sum, begin, end)        feeds the k in [begin, end) through the matrix unit into `sum`
//   add_scaled_tile(sum, dot, k)   add_scaled, with the scales at k
template <class Unit, class Sum>
constexpr void chain_with_scales(const Arithmetic& how, const Unit& unit, Sum& sum, int64_t begin,
                                 int64_t end) {
  if (how.scales != Arithmetic::Scales::after_tiles) return promoted_passes(how.order, unit, sum, begin, end);
  for (int64_t k = begin, next = 0; k < end; k = next) {
    const int64_t next_scales = round_up(k + 1, how.scale_width);
    next = end_of_run(k, how.order.scale_every, next_scales < end ? next_scales : end);
    Sum dot = unit.zero();
    promoted_passes(how.order, unit, dot, k, next);
    unit.add_scaled_tile(sum, dot, k);
  }
}

// Row `m` of `a` against row `n` of `b`: the `Unit` of sum_in_order.
struct ScalarUnit {
  const Arithmetic& how;
  const MatrixView& a;
  const MatrixView& b;
  int64_t m;
  int64_t n;

  constexpr float zero() const { return 0; }
  constexpr void add(float& sum, float other) const { sum += other; }
  constexpr void chain(float& sum, int64_t begin, int64_t end) const {
    chain_with_scales(how, *this, sum, begin, end);
  }

  constexpr void add_scaled_tile(float& sum, float dot, int64_t k) const {
    sum = add_scaled(sum, dot, a.scale(m, k, how.scale_decode), b.scale(n, k, how.scale_decode),
                     how.order.fused_scale, how.order.scale_order);
  }

  // The `count` elements of a row that the unit is fed from the position `first` on.
  constexpr void read_pass(const MatrixView& matrix, int64_t row, int64_t first, int count,
                           Number* to) const {
    float scale = 1;
    for (int i = 0; i < count; ++i) {
      const int64_t k = fed_k(how.order, first + i);
      // Only a regrouped pass may span two scales.
      if (i == 0 || how.order.k_width > 0) scale = operand_scale(how, matrix, row, k);
      to[i] = unit_input(how, matrix.format, matrix.code(row, k), scale);
    }
  }

  constexpr void passes(float& sum, int64_t begin, int64_t end) const {
    const UnitSpec unit = spec(how.unit);
    uint32_t c = bits_of(sum);
    for (int64_t k = begin; k < end; k += unit.products) {
      Number x[kLongestPass];
      Number y[kLongestPass];
      read_pass(a, m, k, unit.products, x);
      read_pass(b, n, k, unit.products, y);
      if (how.scales == Arithmetic::Scales::in_unit) {
        c = unit_pass(unit, x, y, c, a.scale_byte(m, k), b.scale_byte(n, k));
      } else {
        c = unit_pass(unit, x, y, c);
      }
      if (how.fp16_ovfl) c = clamp_fp16_ovfl(c);
    }
    sum = float_of(c);
  }
};

// The code of out[m, n]. `bias` points at that column's bias, or is null.
constexpr uint32_t hardware_output(const Arithmetic& how, const MatrixView& a, const MatrixView& b, int64_t m,
                                   int64_t n, float acc, const float* bias) {
  sum_in_order(how.order, a.cols, ScalarUnit{how, a, b, m, n}, acc);
  return finish_output(how, acc, bias);
}

}  // namespace mxref::inline reference
