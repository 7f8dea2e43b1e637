// The twin of reference/codec.h: codes to f32 and back, a vector at a time. Needs the default float mode.
#if defined(MXREF_SIMD_CODEC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXREF_SIMD_CODEC_INL_H
#undef MXREF_SIMD_CODEC_INL_H
#else
#define MXREF_SIMD_CODEC_INL_H
#endif

#include "reference/codec.h"
#include "reference/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {

// Calls `work` with the format's storage bits as a compile-time constant.
template <class Work>
MXREF_INLINE void with_storage_bits(Format format, const Work& work) {
  switch (spec(format).storage_bits()) {
    case 4:
      return work(std::integral_constant<int, 4>());
    case 8:
      return work(std::integral_constant<int, 8>());
    case 16:
      return work(std::integral_constant<int, 16>());
    default:
      return work(std::integral_constant<int, 32>());
  }
}

// One code a lane, from packed memory.
template <int kBits>
MXREF_INLINE VI32 load_codes(const uint8_t* from) {
  const hn::Rebind<uint8_t, decltype(kI32)> d8;
  if constexpr (kBits == 4) {
    const auto pairs = hn::ZeroExtendVector(d8, hn::LoadU(hn::Half<decltype(d8)>(), from));
    return hn::PromoteTo(kI32,
                         hn::InterleaveLower(d8, hn::And(pairs, hn::Set(d8, 0xF)), hn::ShiftRight<4>(pairs)));
  } else if constexpr (kBits == 8) {
    return hn::PromoteTo(kI32, hn::LoadU(d8, from));
  } else if constexpr (kBits == 16) {
    return hn::PromoteTo(
        kI32, hn::LoadU(hn::Rebind<uint16_t, decltype(kI32)>(), reinterpret_cast<const uint16_t*>(from)));
  } else {
    return hn::LoadU(kI32, reinterpret_cast<const int32_t*>(from));
  }
}

template <int kBits>
MXREF_INLINE void store_codes(VI32 codes, uint8_t* to) {
  if constexpr (kBits == 4) {
    const hn::RebindToUnsigned<decltype(kI64)> d64;
    const hn::Rebind<uint8_t, decltype(d64)> d8;
    const auto pairs = hn::BitCast(d64, codes);
    hn::StoreU(hn::TruncateTo(d8, hn::Or(pairs, hn::ShiftRight<28>(pairs))), d8, to);
  } else if constexpr (kBits == 32) {
    hn::StoreU(codes, kI32, reinterpret_cast<int32_t*>(to));
  } else {
    using Code = hwy::UnsignedFromSize<kBits / 8>;
    const hn::Rebind<Code, decltype(kI32)> d;
    hn::StoreU(hn::TruncateTo(d, hn::BitCast(kU32, codes)), d, reinterpret_cast<Code*>(to));
  }
}

// The sign and payload of a decoded NaN are not defined.
class Decoder {
 public:
  explicit Decoder(Format format) : Decoder(spec(format)) {}

  template <int kBits>
  MXREF_INLINE VF32 decode(VI32 codes) const {
    if (kBits == 32) return as_floats(codes);
    if (kBits == 16 && is_bf16_) return as_floats(hn::ShiftLeft<16>(codes));
    const VI32 magnitude = hn::And(codes, magnitude_mask_);
    // Read as a normal number, a subnormal is x = (1 + f) h / 2 for the least normal h. Its value f h is
    // 2 x - h, which is below x just when x is below h.
    const VF32 x = as_floats(hn::Add(shift_left(magnitude, to_mantissa_), rebias_));
    VI32 bits = as_ints(hn::Min(x, hn::MulSub(x, floats(2), least_normal_)));
    if (kBits > 4) {
      bits = hn::IfThenElse(hn::Gt(magnitude, largest_), hn::Or(bits, ints(kExponentField)), bits);
      if (is_fnuz_) bits = hn::IfThenElse(hn::Eq(codes, ints(0x80)), ints(INT32_MAX), bits);
    }
    return as_floats(hn::OrAnd(bits, shift_left(codes, to_sign_), ints(kSignBit)));
  }

 private:
  explicit Decoder(FormatSpec f)
      : magnitude_mask_(ints(f.sign_bit() - 1)),
        largest_(ints(f.largest_code())),
        to_mantissa_(ints(23 - f.mantissa_bits)),
        to_sign_(ints(32 - f.bits())),
        rebias_(ints((127 - f.bias) << 23)),
        least_normal_(as_floats(ints((127 + f.min_exponent()) << 23))),
        is_bf16_(f.exponent_bits == 8),
        is_fnuz_(f.specials == Specials::nan_at_minus_zero) {}

  VI32 magnitude_mask_, largest_, to_mantissa_, to_sign_, rebias_;
  VF32 least_normal_;
  bool is_bf16_, is_fnuz_;
};

class Encoder {
 public:
  explicit Encoder(Format format, Overflow overflow = Overflow::nonfinite)
      : Encoder(spec(format), encode_overflow(format, false, overflow)) {}

  template <int kBits>
  MXREF_INLINE VI32 encode(VF32 values) const {
    const VI32 magnitude = magnitude_bits(values);
    const auto is_nan = hn::Gt(magnitude, ints(kExponentField));
    if (kBits == 32) return hn::IfThenElse(is_nan, nan_, as_ints(values));
    if (kBits == 16 && is_bf16_) {
      const auto bits = hn::BitCast(kU32, rounded(as_ints(values)));
      return hn::IfThenElse(is_nan, nan_, as_ints(hn::ShiftRight<16>(bits)));
    }
    // Adding a number whose last bit is the least subnormal has the FPU round and count the subnormals.
    const VI32 subnormal = hn::Sub(as_ints(hn::Add(as_floats(magnitude), as_floats(counter_))), counter_);
    const VI32 normal = hn::Min(hn::Shr(rounded(magnitude), dropped_), overflow_);
    const VI32 code = hn::IfThenElse(hn::Lt(magnitude, least_normal_), subnormal, normal);
    VI32 sign = hn::BroadcastSignBit(as_ints(values));
    if (kBits == 8 && is_fnuz_) sign = hn::IfThenZeroElse(hn::Eq(code, ints(0)), sign);
    return hn::IfThenElse(is_nan, nan_, hn::OrAnd(code, sign, sign_bit_));
  }

 private:
  Encoder(FormatSpec f, uint32_t overflow_code)
      : dropped_(ints(23 - f.mantissa_bits)),
        addend_(ints((1 << (23 - f.mantissa_bits)) / 2 - 1 - ((127 - f.bias) << 23))),
        least_normal_(ints((127 + f.min_exponent()) << 23)),
        counter_(ints((127 + f.min_exponent() + 23 - f.mantissa_bits) << 23)),
        overflow_(ints(overflow_code)),
        sign_bit_(ints(f.sign_bit())),
        nan_(ints(f.nan_code())),
        is_bf16_(f.exponent_bits == 8),
        is_fnuz_(f.specials == Specials::nan_at_minus_zero) {}

  // Rebiased, with just under half of the last kept bit added, or half if that bit is odd.
  MXREF_INLINE VI32 rounded(VI32 bits) const {
    return hn::Add(hn::Add(bits, addend_), hn::And(hn::Shr(bits, dropped_), ints(1)));
  }

  VI32 dropped_, addend_, least_normal_, counter_, overflow_, sign_bit_, nan_;
  bool is_bf16_, is_fnuz_;
};

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
