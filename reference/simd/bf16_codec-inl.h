// Between bf16 and the formats of 8 bits or fewer, in 16-bit lanes: twice the elements a vector of
// codec-inl.h, and fewer steps, but only where nothing leaves the normal range of bf16.
#if defined(MXREF_SIMD_BF16_CODEC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXREF_SIMD_BF16_CODEC_INL_H
#undef MXREF_SIMD_BF16_CODEC_INL_H
#else
#define MXREF_SIMD_BF16_CODEC_INL_H
#endif

#include "reference/simd/codec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {

inline constexpr hn::RebindToUnsigned<decltype(kI16)> kU16;
using VU16 = hn::Vec<decltype(kU16)>;
inline constexpr int kShortLanes = 2 * kLanes;

MXREF_INLINE VU16 shorts(int value) { return hn::Set(kU16, static_cast<uint16_t>(value)); }
template <class V>
MXREF_INLINE VU16 as_shorts(V v) {
  return hn::BitCast(kU16, v);
}

template <int kBits>
MXREF_INLINE VU16 load_short_codes(const uint8_t* from) {
  if constexpr (kBits == 4) {
    const VI32 pairs = load_codes<8>(from);
    return as_shorts(hn::And(hn::Or(pairs, hn::ShiftLeft<12>(pairs)), ints(0x000F000F)));
  } else if constexpr (kBits == 8) {
    return hn::PromoteTo(kU16, hn::LoadU(hn::Rebind<uint8_t, decltype(kU16)>(), from));
  } else {
    return hn::LoadU(kU16, reinterpret_cast<const uint16_t*>(from));
  }
}

template <int kBits>
MXREF_INLINE void store_short_codes(VU16 codes, uint8_t* to) {
  if constexpr (kBits == 4) {
    store_codes<8>(hn::Or(as_ints(codes), hn::ShiftRight<12>(as_ints(codes))), to);
  } else {
    const hn::Rebind<uint8_t, decltype(kU16)> d8;
    hn::StoreU(hn::TruncateTo(d8, codes), d8, to);
  }
}

class Bf16Widener {
 public:
  // Under these scale bytes every number of every format stays a normal bf16.
  static constexpr bool takes(E8m0 scale) {
    return static_cast<int>(scale) >= 18 && static_cast<int>(scale) <= 239;
  }

  explicit Bf16Widener(Format format) : Bf16Widener(spec(format)) {}

  MXREF_INLINE VU16 magnitude(VU16 codes) const { return hn::And(codes, magnitude_mask_); }

  // The bf16 of code * scale, if the code is a number.
  MXREF_INLINE VU16 widen(VU16 codes, E8m0 scale) const {
    const VU16 bits = magnitude(codes);
    const VU16 normalised = hn::Add(bits, hn::TableLookupBytes(steps_, hn::Min(bits, shorts(15))));
    const VU16 value =
        hn::Add(hn::Mul(normalised, to_mantissa_), shorts((static_cast<int>(scale) + rebias_) << 7));
    return hn::OrAnd(hn::IfThenZeroElse(hn::Eq(bits, shorts(0)), value), hn::Mul(codes, to_sign_),
                     shorts(0x8000));
  }

  // The bf16 of any code.
  MXREF_INLINE VU16 widen(VU16 codes) const {
    const VU16 value = widen(codes, E8m0::one);
    if (specials_ == Specials::nan_at_minus_zero)
      return hn::IfThenElse(hn::Eq(codes, shorts(0x80)), shorts(0x7FC0), value);
    return hn::IfThenElse(hn::Gt(magnitude(codes), largest_), hn::Or(value, shorts(0x7F80)), value);
  }

 private:
  explicit Bf16Widener(FormatSpec f)
      : magnitude_mask_(shorts(f.sign_bit() - 1)),
        largest_(shorts(f.largest_code())),
        to_mantissa_(shorts(1 << (7 - f.mantissa_bits))),
        to_sign_(shorts(1 << (16 - f.bits()))),
        steps_(steps(f.mantissa_bits)),
        rebias_(-f.bias - f.mantissa_bits),
        specials_(f.specials) {}

  // What takes each of the first 16 codes to a format with m more binades below, where it is normal.
  static VU16 steps(int m) {
    alignas(16) uint8_t table[16] = {};
    for (int code = 1; code < 16; ++code) {
      const int leading = smaller(floor_log2(code), m);
      table[code] = (leading << m) + (code << (m - leading)) - code;
    }
    return as_shorts(hn::LoadDup128(hn::Repartition<uint8_t, decltype(kU16)>(), table));
  }

  VU16 magnitude_mask_, largest_, to_mantissa_, to_sign_, steps_;
  int rebias_;
  Specials specials_;
};

// f16 and f32 are cut to bf16 with a last bit that says whether anything was cut. That keeps them on their
// side of every boundary that has a zero there, as all of an 8-bit format's have.
class Bf16Loader {
 public:
  explicit Bf16Loader(Format format) : decoder_(format), is_bf16_(format == Format::bf16) {}

  template <int kBits>
  MXREF_INLINE VU16 load(const uint8_t* from) const {
    if (kBits == 16 && HWY_LIKELY(is_bf16_)) return load_short_codes<16>(from);
    const VU16 low = as_shorts(decoder_.decode<kBits>(load_codes<kBits>(from)));
    const VU16 high = as_shorts(decoder_.decode<kBits>(load_codes<kBits>(from + kLanes * kBits / 8)));
    return hn::Or(hn::ConcatOdd(kU16, high, low), hn::Min(hn::ConcatEven(kU16, high, low), shorts(1)));
  }

 private:
  Decoder decoder_;
  bool is_bf16_;
};

class Bf16Narrower {
 public:
  // Under these scale bytes a subnormal bf16 becomes zero in every format.
  static constexpr int kLeastScale = 20;
  static constexpr bool takes(Format format) { return spec(format).specials != Specials::nan_at_minus_zero; }

  Bf16Narrower(Format format, Overflow overflow)
      : Bf16Narrower(spec(format), encode_overflow(format, false, overflow)) {}

  // What narrow() needs of a scale byte.
  constexpr int offset(int scale) const { return (scale + least_exponent_) << 7; }

  // The code of a finite value over its scale.
  MXREF_INLINE VU16 narrow(VU16 values, int offset) const {
    // Binade 0 is now the highest that rounds to zero, and binade m + 2 the least normal one.
    const VU16 bits = hn::Min(hn::SaturatedSub(hn::And(values, shorts(0x7FFF)), shorts(offset)), overflow_);
    // Below that, the significand shifted by its binade counts subnormals, with 9 bits of fraction. From
    // there on, the further binades count on in the exponent field.
    const VU16 binade = hn::ShiftRight<7>(hn::Min(bits, least_normal_));
    const VU16 fixed = hn::Shl(hn::Sub(hn::Add(bits, shorts(128)), hn::ShiftLeft<7>(binade)), binade);
    const VU16 odd = hn::And(hn::ShiftRight<9>(fixed), shorts(1));
    const VU16 code = hn::ShiftRight<9>(hn::Add(hn::Add(fixed, shorts(255)), odd));
    return hn::OrAnd(code, as_shorts(hn::ShiftRight<15>(hn::BitCast(kI16, values))), sign_bit_);
  }

 private:
  Bf16Narrower(FormatSpec f, uint32_t overflow_code)
      : least_normal_(shorts((f.mantissa_bits + 2) << 7)),
        overflow_(shorts((overflow_code << (7 - f.mantissa_bits)) + ((f.mantissa_bits + 1) << 7))),
        sign_bit_(shorts(f.sign_bit())),
        least_exponent_(f.min_exponent() - f.mantissa_bits - 2) {}

  VU16 least_normal_, overflow_, sign_bit_;
  int least_exponent_;
};

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
