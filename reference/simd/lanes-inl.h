// Vector types, and the few operations that Highway does otherwise than the arithmetic here needs.
#if defined(MXREF_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXREF_SIMD_LANES_INL_H
#undef MXREF_SIMD_LANES_INL_H
#else
#define MXREF_SIMD_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>

// On the portable target each operation is itself a loop, and unrolled or inlined they take minutes to
// compile.
#undef MXREF_UNROLL
#undef MXREF_INLINE
#undef MXREF_FLATTEN
#if HWY_TARGET == HWY_EMU128
#define MXREF_UNROLL(count) HWY_PRAGMA(GCC unroll 1)
#define MXREF_INLINE inline
#define MXREF_FLATTEN
#else
#define MXREF_UNROLL(count) HWY_PRAGMA(GCC unroll count)
#define MXREF_INLINE HWY_INLINE
#define MXREF_FLATTEN HWY_FLATTEN
#endif

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::CappedTag<float, 16> kF32;
inline constexpr hn::RebindToSigned<decltype(kF32)> kI32;
inline constexpr hn::RebindToUnsigned<decltype(kF32)> kU32;
inline constexpr hn::Repartition<int16_t, decltype(kF32)> kI16;
inline constexpr hn::Repartition<double, decltype(kF32)> kF64;
inline constexpr hn::Repartition<int64_t, decltype(kF32)> kI64;
using VF32 = hn::Vec<decltype(kF32)>;
using VI32 = hn::Vec<decltype(kI32)>;
using VI16 = hn::Vec<decltype(kI16)>;
using VF64 = hn::Vec<decltype(kF64)>;
inline constexpr int kLanes = hn::MaxLanes(kF32);
inline constexpr int kHalfLanes = kLanes / 2;

inline constexpr int32_t kSignBit = INT32_MIN;
inline constexpr int32_t kExponentField = 0x7F800000;

HWY_INLINE VI32 ints(int32_t value) { return hn::Set(kI32, value); }
HWY_INLINE VF32 floats(float value) { return hn::Set(kF32, value); }
HWY_INLINE VF64 doubles(double value) { return hn::Set(kF64, value); }
template <class V>
HWY_INLINE VI32 as_ints(V v) {
  return hn::BitCast(kI32, v);
}
HWY_INLINE VF32 as_floats(VI32 v) { return hn::BitCast(kF32, v); }
HWY_INLINE VI32 magnitude_bits(VF32 v) { return hn::And(as_ints(v), ints(INT32_MAX)); }
// Wraps, where a signed shift may not.
HWY_INLINE VI32 shift_left(VI32 v, VI32 count) {
  return as_ints(hn::Shl(hn::BitCast(kU32, v), hn::BitCast(kU32, count)));
}

// Toward zero; any value for a lane out of range. Highway spends four more instructions to saturate.
HWY_INLINE VI32 truncate(VF32 v) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return VI32{_mm512_cvttps_epi32(v.raw)};
#elif HWY_TARGET == HWY_AVX2
  return VI32{_mm256_cvttps_epi32(v.raw)};
#else
  return hn::ConvertTo(kI32, hn::IfThenElseZero(hn::Lt(hn::Abs(v), floats(0x1p31F)), v));
#endif
}

// Bit i says whether lane i is set.
HWY_INLINE uint32_t mask_bits(hn::Mask<decltype(kI32)> mask) {
  uint8_t bytes[8] = {};
  hn::StoreMaskBits(kI32, mask, bytes);
  return bytes[0] | bytes[1] << 8;
}

// sum + a.low b.low + a.high b.high, for the signed 16-bit halves of each lane.
HWY_INLINE VI32 add_pair_products(VI32 a, VI32 b, VI32 sum) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
  VI32 unused = ints(0);
  return hn::ReorderWidenMulAccumulate(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, b), sum, unused);
#else
  const auto low = [](VI32 v) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
  return hn::Add(sum,
                 hn::Add(hn::Mul(low(a), low(b)), hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
#endif
}

// The lanes of one 32-bit vector, as doubles.
struct Wide {
  VF64 low;
  VF64 high;
};

template <class V>
HWY_INLINE Wide widen(V v) {
  const hn::Half<hn::DFromV<V>> half;
  return {hn::PromoteTo(kF64, hn::LowerHalf(half, v)), hn::PromoteTo(kF64, hn::UpperHalf(half, v))};
}

HWY_INLINE Wide load_wide(const double* from) {
  return {hn::Load(kF64, from), hn::Load(kF64, from + kHalfLanes)};
}

HWY_INLINE void store_wide(Wide v, double* to) {
  hn::Store(v.low, kF64, to);
  hn::Store(v.high, kF64, to + kHalfLanes);
}

// 2^exponent, for exponents that a double has.
HWY_INLINE Wide wide_powers(VI32 exponent) {
  const hn::Half<decltype(kI32)> half;
  const VI32 field = hn::Add(exponent, ints(1023));
  return {hn::BitCast(kF64, hn::ShiftLeft<52>(hn::PromoteTo(kI64, hn::LowerHalf(half, field)))),
          hn::BitCast(kF64, hn::ShiftLeft<52>(hn::PromoteTo(kI64, hn::UpperHalf(half, field))))};
}

// To nearest even, and to Inf on overflow, where Highway's portable target saturates.
HWY_INLINE VF32 narrow(Wide v) {
#if HWY_TARGET == HWY_EMU128
  VF32 result;
  for (int i = 0; i < kHalfLanes; ++i) {
    result.raw[i] = static_cast<float>(v.low.raw[i]);
    result.raw[kHalfLanes + i] = static_cast<float>(v.high.raw[i]);
  }
  return result;
#else
  const hn::Half<decltype(kF32)> half;
  return hn::Combine(kF32, hn::DemoteTo(half, v.high), hn::DemoteTo(half, v.low));
#endif
}

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
