// The usual case of quantize, a power of two for each 32 elements, in 16-bit lanes.
#if defined(MXREF_SIMD_QUANTIZE_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXREF_SIMD_QUANTIZE_BLOCKS_INL_H
#undef MXREF_SIMD_QUANTIZE_BLOCKS_INL_H
#else
#define MXREF_SIMD_QUANTIZE_BLOCKS_INL_H
#endif

#include "reference/scale_rule.h"
#include "reference/simd/bf16_codec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {

template <int kIn, int kOut>
class BlockQuantizer {
 public:
  static constexpr int kBlocks = 8;

  BlockQuantizer(Format from, const Quantizer& quantizer)
      : loader_(from), narrower_(quantizer.format(), quantizer.overflow()) {
    // Away from its limits, a rule steps up by one at the same place in every binade. Find that place.
    constexpr uint32_t kOne = bits_of(1);
    const E8m0 byte_at_one = quantizer.scale(1);
    uint32_t below = 0;
    for (uint32_t bit = 1 << 22; bit != 0; bit >>= 1) {
      if (quantizer.scale(float_of(kOne + below + bit)) == byte_at_one) below += bit;
    }
    const uint32_t step = below + 1;
    to_byte_ = (static_cast<int>(byte_at_one) + 1) * 128 - static_cast<int>((kOne + step + 0xFFFF) >> 16);
    least_ = larger(Bf16Narrower::kLeastScale * 128 - to_byte_,
                    static_cast<int>(bits_of(quantizer.rule().least_amax) >> 16) + 2);
    // The place must lie at or just above a number that the loader keeps apart. An f32 logarithm moves it up
    // by a number of units that depends on the binade, but is under 128. No 16-bit value lies that close
    // above another.
    const bool wanders = quantizer.rule().rounding == ScaleRuleSpec::Rounding::ceil_f32_log2;
    const bool is_kept_apart = wanders ? kIn == 16 && step % (1 << 17) < 128 : step % (1 << 17) <= 1;
    usable_ = is_kept_apart && !quantizer.rule().gives_f32() && Bf16Narrower::takes(quantizer.format());
  }

  bool usable() const { return usable_; }

  // Quantizes kBlocks blocks. Gives a bit for each that is left to do, since its maximum is near a limit.
  MXREF_INLINE uint32_t run(const uint8_t* from, uint8_t* codes, uint8_t* scales) const {
    VU16 values[kBlocks][kVectors];
    VU16 most[kBlocks];
    MXREF_UNROLL(8)
    for (int block = 0; block < kBlocks; ++block) {
      MXREF_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        values[block][v] = loader_.load<kIn>(from + (block * kMxBlock + v * kShortLanes) * kIn / 8);
        const VU16 magnitude = hn::And(values[block][v], shorts(0x7FFF));
        most[block] = v == 0 ? magnitude : hn::Max(most[block], magnitude);
      }
    }
    const auto amax = maxima(most);
    const auto bytes = hn::ShiftRight<7>(hn::Add(amax, hn::Set(kEight, static_cast<uint16_t>(to_byte_))));
    const hn::Rebind<uint8_t, decltype(kEight)> d8;
    hn::StoreU(hn::TruncateTo(d8, bytes), d8, scales);
    MXREF_UNROLL(8)
    for (int block = 0; block < kBlocks; ++block) {
      const int offset = narrower_.offset(scales[block]);
      MXREF_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        store_short_codes<kOut>(narrower_.narrow(values[block][v], offset),
                                codes + (block * kMxBlock + v * kShortLanes) * kOut / 8);
      }
    }
    uint8_t left[8];
    hn::StoreMaskBits(kEight,
                      hn::Or(hn::Lt(amax, hn::Set(kEight, static_cast<uint16_t>(least_))),
                             hn::Gt(amax, hn::Set(kEight, 0x7E00))),
                      left);
    return left[0];
  }

 private:
  static constexpr int kVectors = kMxBlock / kShortLanes;
  static constexpr hn::Full128<uint16_t> kEight{};

  template <class D>
  MXREF_INLINE static auto folded(D /*d*/, hn::Vec<D> v) {
    if constexpr (hn::MaxLanes(D()) == 8) {
      return v;
    } else {
      const hn::Half<D> half;
      return folded(half, hn::Max(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
    }
  }

  // Lane i is the maximum of vector i. Each round halves both the vectors and the lanes that each block has.
  MXREF_INLINE static auto maxima(VU16* most) {
    MXREF_UNROLL(3)
    for (int count = kBlocks / 2; count > 0; count /= 2) {
      MXREF_UNROLL(4)
      for (int i = 0; i < count; ++i) {
        most[i] = hn::Max(hn::InterleaveLower(kU16, most[i], most[i + count]),
                          hn::InterleaveUpper(kU16, most[i], most[i + count]));
      }
    }
    return folded(kU16, most[0]);
  }

  Bf16Loader loader_;
  Bf16Narrower narrower_;
  bool usable_;
  int to_byte_;  // Added to a maximum's bf16 bits, this leaves the scale byte above the low seven.
  int least_;
};

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
