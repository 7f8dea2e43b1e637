// The scalar definition of quantization: how a block's largest magnitude picks its scale.
#pragma once

#include <cstdint>

#include "reference/block_format.h"

namespace mxref::inline reference {

// docs/quantizers.md has the formula and the users of each.
enum class ScaleRule : uint8_t {
  rceil,
  floor,
  ceil,
  even,
  vllm,
  vllm_floor,
  aiter_hip,
  aiter_triton,
  flashinfer,
  deepgemm,
  vllm_f32,
  aiter_f32,
  vllm_torch,
  vllm_triton_f32,
  plain_f32,
};
Names<ScaleRule> names_of(ScaleRule);

struct ScaleRuleSpec {
  // What the exponent is taken from, with a the block's largest magnitude.
  enum class Basis : uint8_t {
    amax,              // a itself.
    amax_less_emax,    // a / 2^emax.
    times_reciprocal,  // f32(a * f32(1 / max)).
    over_max,          // f32(a / max).
  };
  // How that becomes a power of two.
  enum class Rounding : uint8_t {
    down,
    up,
    as_element,     // Round to the element's precision first, ties up; then down.
    from_1_75,      // Up from 1.75 on.
    ceil_f32_log2,  // ceil(f32(log2 x)), which stays down just above a power of two.
    none,           // The scale is an f32.
  };

  // What a NaN does to its block.
  enum class Nan : uint8_t {
    spreads,      // The scale is `nan_byte`, or a float NaN, and all elements are NaN.
    ignored,      // The maximum is that of the other elements, as with fmaxf. Only this one is NaN.
    as_infinity,  // The scale is that of a block with an Inf.
  };

  Basis basis;
  Rounding rounding;
  Nan nan = Nan::spreads;
  float least_amax = 0;
  int least_byte = 0;
  int infinity_byte = 255;  // The scale of a block that holds Inf.
  int nan_byte = 255;
  bool least_scale_zeroes = false;  // Elements under the byte 0 become zeros.
  bool e2m1_plain_zero = false;     // e2m1 never gets the code -0.
  bool divides = false;  // Elements are divided by their f32 scale, not multiplied by its rounded reciprocal.
  float e4m3fnuz_limit = 240;  // What stands for that format's max.

  constexpr bool gives_f32() const { return rounding == Rounding::none; }
  constexpr bool ignores_nans() const { return nan == Nan::ignored; }
};

constexpr ScaleRuleSpec spec(ScaleRule rule) {
  using B = ScaleRuleSpec::Basis;
  using R = ScaleRuleSpec::Rounding;
  using N = ScaleRuleSpec::Nan;
  // clang-format off
  switch (rule) {
    case ScaleRule::rceil: break;
    case ScaleRule::floor: return {B::amax_less_emax, R::down};
    case ScaleRule::ceil:  return {B::amax_less_emax, R::up};
    case ScaleRule::even:  return {B::amax_less_emax, R::as_element};
    case ScaleRule::vllm:
      return {.basis = B::over_max, .rounding = R::ceil_f32_log2, .nan = N::ignored, .least_amax = 0x1p-126F,
              .infinity_byte = 254};
    case ScaleRule::vllm_torch:
      return {.basis = B::over_max, .rounding = R::ceil_f32_log2, .least_amax = 0x1p-126F,
              .infinity_byte = 254, .nan_byte = 0};
    case ScaleRule::vllm_floor:
      return {.basis = B::amax, .rounding = R::down, .least_amax = 0x1p-126F,
              .infinity_byte = 254, .nan_byte = 0};
    case ScaleRule::aiter_hip:
      return {.basis = B::times_reciprocal, .rounding = R::up, .nan = N::ignored, .least_amax = 1e-10F};
    case ScaleRule::aiter_triton:
      return {.basis = B::amax_less_emax, .rounding = R::from_1_75, .nan = N::ignored, .infinity_byte = 254};
    case ScaleRule::flashinfer:
      return {.basis = B::times_reciprocal, .rounding = R::up, .nan = N::ignored, .infinity_byte = 254,
              .least_scale_zeroes = true};
    case ScaleRule::deepgemm:
      return {.basis = B::times_reciprocal, .rounding = R::up, .nan = N::as_infinity, .least_amax = 1e-4F,
              .least_byte = 1, .infinity_byte = 254, .e2m1_plain_zero = true};
    case ScaleRule::plain_f32:
      return {.basis = B::over_max, .rounding = R::none, .least_amax = 1e-10F, .divides = true};
    case ScaleRule::vllm_f32:
      return {.basis = B::over_max, .rounding = R::none, .nan = N::ignored, .least_amax = 1e-10F,
              .divides = true, .e4m3fnuz_limit = 224};
    case ScaleRule::vllm_triton_f32:
      return {.basis = B::times_reciprocal, .rounding = R::none, .nan = N::ignored, .least_amax = 1e-10F,
              .divides = true, .e4m3fnuz_limit = 224};
    case ScaleRule::aiter_f32:
      return {.basis = B::times_reciprocal, .rounding = R::none, .nan = N::ignored, .least_amax = 1e-10F};
  }
  // clang-format on
  return {B::times_reciprocal, R::up};
}

// A rule for one element format, with the constants worked out.
class Quantizer {
 public:
  // `float_scale` is what the scales of a rule that gives f32 are stored as.
  constexpr Quantizer(Format format, ScaleRule rule, Overflow overflow = Overflow::saturate,
                      ScaleFormat float_scale = ScaleFormat::f32)
      : format_(format),
        float_scale_(float_scale),
        overflow_(overflow),
        rule_(spec(rule)),
        largest_(format == Format::e4m3fnuz ? rule_.e4m3fnuz_limit
                                            : to_float(format, spec(format).largest_code())),
        reciprocal_(1 / largest_),
        headroom_(rule_.basis == Basis::amax_less_emax ? spec(format).max_exponent() : 0),
        carry_(carry(rule_.rounding, spec(format).mantissa_bits)),
        infinite_from_(rule_.rounding == Rounding::from_1_75 ? kInfinity - carry_ : kInfinity) {}

  constexpr Format format() const { return format_; }
  constexpr Overflow overflow() const { return overflow_; }
  constexpr const ScaleRuleSpec& rule() const { return rule_; }

  // What an element, given by its f32 bits, enters its block's maximum as. Magnitudes order as their bits do,
  // with NaN above all. So `amax` below is NaN if the block holds one that the rule does not ignore.
  constexpr uint32_t magnitude_bits(uint32_t bits) const {
    const uint32_t magnitude = bits & 0x7FFFFFFF;
    return magnitude > kInfinity && rule_.ignores_nans() ? 0 : magnitude;
  }

  // The scale under a rule that gives f32.
  constexpr float f32_scale(float amax) const {
    if (amax != amax) return float_of(spec(Format::f32).nan_code());
    const float a = amax < rule_.least_amax ? rule_.least_amax : amax;
    if (rule_.basis == Basis::over_max) return a / largest_;
    return rule_.basis == Basis::times_reciprocal ? a * reciprocal_ : a;
  }

  constexpr ScaleFormat scale_format() const { return rule_.gives_f32() ? float_scale_ : ScaleFormat::e8m0; }

  // The same as a code of f32, bf16 or f16: the nearest that is neither zero nor, for a finite scale, Inf.
  constexpr uint32_t float_scale_code(float amax) const {
    const float exact = f32_scale(amax);
    if (float_scale_ == ScaleFormat::f32) return bits_of(exact);
    const Overflow overflow = bits_of(exact) < kInfinity ? Overflow::saturate : Overflow::nonfinite;
    const uint32_t code = from_float(float_format(float_scale_), exact, overflow);
    return code == 0 ? 1 : code;
  }

  // Under e4m3 scales there are two levels, as in NVFP4. The second scale makes the scale of the matrix's
  // largest tile 448, the largest e4m3. It stays a normal number, so that no product with a scale is zero.
  constexpr float second_scale(float matrix_amax) const {
    const float scale = matrix_amax / (largest_ * kLargestE4m3);
    return scale < kLeastNormal ? kLeastNormal : scale;
  }

  // The code of a tile's e4m3 scale. A tile of zeros gets 1. Elements are divided by f32(scale * second).
  constexpr uint32_t e4m3_scale_code(float amax, float second) const {
    const float exact = amax / (largest_ * second);
    if (exact == 0) return from_float(Format::e4m3, 1);
    return from_float(Format::e4m3, exact < kLeastE4m3 ? kLeastE4m3 : exact, Overflow::saturate);
  }

  static constexpr float kLeastE4m3 = 0x1p-9F;
  static constexpr float kLargestE4m3 = 448;
  constexpr float largest() const { return largest_; }

  // The scale under every other rule.
  constexpr E8m0 scale(float amax) const {
    if (bits_of(amax) >= infinite_from_) {
      return static_cast<E8m0>(spreads_nan(amax) ? rule_.nan_byte : rule_.infinity_byte);
    }
    uint32_t bits = bits_of(f32_scale(amax));
    if (bits > kLeastScale && rule_.rounding == Rounding::ceil_f32_log2) bits -= lost_in_log2(bits);
    const int field = bits <= kLeastScale ? 0 : static_cast<int>((bits + carry_) >> 23);
    return static_cast<E8m0>(smaller(larger(field - headroom_, rule_.least_byte), 254));
  }

  // What the block's elements are multiplied by: the reciprocal of its scale, or NaN.
  constexpr float multiplier(E8m0 scale, float amax) const {
    if (scale == E8m0::nan || spreads_nan(amax)) return float_of(spec(Format::f32).nan_code());
    if (scale == E8m0::least && rule_.least_scale_zeroes) return 0;
    return scale_value(static_cast<E8m0>(254 - static_cast<int>(scale)), ScaleDecode::ocp);
  }

  // The code of an element that has been divided by its scale.
  constexpr uint32_t code(float scaled) const {
    const uint32_t nearest = from_float(format_, scaled, overflow_);
    return drops_minus_zero() && nearest == spec(format_).sign_bit() ? 0 : nearest;
  }

  constexpr bool drops_minus_zero() const { return rule_.e2m1_plain_zero && format_ == Format::e2m1; }

 private:
  using Basis = ScaleRuleSpec::Basis;
  using Rounding = ScaleRuleSpec::Rounding;
  static constexpr float kLeastNormal = 0x1p-126F;
  static constexpr uint32_t kInfinity = 0x7F800000;
  static constexpr uint32_t kLeastScale = 0x00400000;  // 2^-127

  constexpr bool spreads_nan(float amax) const {
    return amax != amax && rule_.nan == ScaleRuleSpec::Nan::spreads;
  }

  // Added to an f32's bits, this carries into the exponent just when the rounding goes up.
  static constexpr uint32_t carry(Rounding rounding, int mantissa_bits) {
    if (rounding == Rounding::as_element) return 1U << (22 - mantissa_bits);
    if (rounding == Rounding::from_1_75) return 1U << 21;
    return rounding == Rounding::down ? 0 : (1U << 23) - 1;
  }

  // log2(2^k (1 + j 2^-23)) is k + j 2^-23 / ln 2, which f32 rounds to k while the second term is under half
  // the gap above k. Gives the largest such j; a subnormal's last bit weighs double.
  static constexpr uint32_t lost_in_log2(uint32_t bits) {
    const int k = static_cast<int>(bits >> 23) - 127;
    const int beside = k < 0 ? -k - 1 : k;  // The gap above -2^n is that of the binade below 2^n.
    if (beside == 0) return 0;
    const auto half_gap = static_cast<float>(1 << floor_log2(beside)) / (k == -127 ? 4 : 2);
    return static_cast<uint32_t>(half_gap * 0.693147F);
  }

  Format format_;
  ScaleFormat float_scale_;
  Overflow overflow_;
  ScaleRuleSpec rule_;
  float largest_;
  float reciprocal_;
  int headroom_;
  uint32_t carry_;
  // The bits of the least maximum that counts as Inf. from_1_75 rounds the f32 itself, which can overflow.
  uint32_t infinite_from_;
};

}  // namespace mxref::inline reference
