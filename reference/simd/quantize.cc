// The twin of Quantizer::code. Scales come from the scalar definition itself, but for the twin
// store_e4m3_scales.
#include <cmath>
#include <cstring>
#include <utility>

#include "reference/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/quantize.cc"
#include <hwy/foreach_target.h>

#include "reference/simd/quantize_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {
namespace {

// Tiles are taken a batch at a time, first their maxima, then their scales, then their codes, so that the
// long chain from an element through its scale to its code does not stall the processor.
constexpr int kBatch = 64;

// The largest magnitude of the elements that it is shown. Magnitudes order as their bits do, with NaN above
// all.
template <int kIn>
class Maximum {
 public:
  MXREF_INLINE Maximum() : most_(ints(0)) {}

  template <int kCount>
  MXREF_INLINE void add(const uint8_t* elements) {
    if constexpr (kIn == 16 && kCount >= kShortLanes) {
      MXREF_UNROLL(4)
      for (int i = 0; i < kCount; i += kShortLanes) {
        const VI32 bits = hn::And(load_codes<32>(elements + 2 * i), ints(0x7FFF7FFF));
        most_ = as_ints(hn::Max(as_shorts(most_), as_shorts(bits)));
      }
    } else {
      MXREF_UNROLL(4)
      for (int i = 0; i < kCount; i += kLanes) {
        most_ = hn::Max(
            most_, hn::And(load_codes<kIn>(elements + i * kIn / 8), ints(kIn == 32 ? INT32_MAX : 0x7FFF)));
      }
    }
  }

  MXREF_INLINE float value(const Decoder& decoder) const {
    const VI32 most = kIn == 16 ? hn::Max(hn::And(most_, ints(0xFFFF)), hn::ShiftRight<16>(most_)) : most_;
    return hn::GetLane(decoder.decode<kIn>(hn::MaxOfLanes(kI32, most)));
  }

 private:
  VI32 most_;
};

// Calls work(bytes of the step at k, k) along a row, for steps of kStep elements. A short last step is padded
// with zeros.
template <int kIn, int kStep, class Work>
MXREF_INLINE void for_each_step(const MatrixView& values, int64_t row, int64_t begin, int64_t end,
                                const Work& work) {
  const uint8_t* from = values.codes + row * values.cols * kIn / 8;
  int64_t k = begin;
  for (; k + kStep <= end; k += kStep) work(from + k * kIn / 8, k);
  if (HWY_LIKELY(k == end)) return;
  alignas(4) uint8_t padded[kStep * kIn / 8] = {};
  std::memcpy(padded, from + k * kIn / 8, (end - k) * kIn / 8);
  work(padded, k);
}

template <int kIn, int kStep>
MXREF_INLINE float amax_of(const MatrixView& values, const Piece& piece, const Decoder& decoder) {
  Maximum<kIn> most;
  for (int64_t row = piece.first_row; row < piece.end_row; ++row) {
    for_each_step<kIn, kStep>(values, row, piece.first_col, piece.end_col,
                              [&](const uint8_t* step, int64_t /*k*/)
                                  HWY_ATTR { most.template add<kStep>(step); });
  }
  return most.value(decoder);
}

// The largest magnitude but for NaNs. These are rare, so it is only called where amax_of has met one.
HWY_NOINLINE float amax_of_numbers(const MatrixView values, const Piece piece) {
  float most = 0;
  for (int64_t row = piece.first_row; row < piece.end_row; ++row) {
    for (int64_t k = piece.first_col; k < piece.end_col; ++k) {
      const float magnitude = std::abs(to_float(values.format.element, values.code(row, k)));
      if (magnitude > most) most = magnitude;
    }
  }
  return most;
}

// kTwoLevels is for e4m3 scales, whose tiles may be half a block wide.
template <int kIn, int kOut, bool kTwoLevels = false>
class TileQuantizer {
 public:
  TileQuantizer(const MatrixView& values, const Quantizer& quantizer, const simd::QuantizedMatrix& out)
      : decoder_(values.format.element),
        encoder_(quantizer.format(), quantizer.overflow()),
        loader_(values.format.element),
        narrower_(quantizer.format(), quantizer.overflow()),
        narrows_(Bf16Narrower::takes(quantizer.format()) && !quantizer.rule().gives_f32()),
        values_(values),
        quantizer_(quantizer),
        out_(out) {}

  HWY_NOINLINE MXREF_FLATTEN void run(const Piece piece) const {
    const TileQuantizer self = *this;  // Byte stores cannot alias a local copy, so it stays in registers.
    const Tile tile = values_.format.tile;
    for (int64_t row = piece.first_row; row < piece.end_row; row += tile.rows) {
      const int64_t end_row = std::min(piece.end_row, row + tile.rows);
      int64_t index = values_.scale_index(row, piece.first_col);
      for (int64_t col = piece.first_col; col < piece.end_col; col += kBatch * tile.cols) {
        const Piece batch = {0, row, end_row, col, std::min(piece.end_col, col + kBatch * tile.cols)};
        alignas(64) float factors[kBatch];
        int count = 0;
        uint32_t top_bits = 0;
        for (int64_t k = col; k < batch.end_col; k += tile.cols, ++count) {
          factors[count] = self.amax(batch, k);
          top_bits = std::max(top_bits, bits_of(factors[count]));
        }
        // A shared maximum has already left NaNs out, and so does not tell.
        const bool may_hold_nan = top_bits > bits_of(INFINITY) || self.out_.shared_amax.has_value();
        const bool hidden_nan = may_hold_nan && self.quantizer_.rule().ignores_nans();
        if (HWY_UNLIKELY(hidden_nan)) leave_out_nans(batch, factors, count);
        if constexpr (kTwoLevels) {
          self.store_e4m3_scales(factors, count, index);
        } else {
          for (int i = 0; i < count; ++i) factors[i] = self.store_scale(factors[i], index + i);
        }
        index += count;
        for (int64_t r = row; r < end_row; ++r) self.encode_row(batch, r, factors);
        if (HWY_UNLIKELY(hidden_nan)) encode_again_with_nans(batch, factors);
      }
    }
  }

 private:
  static constexpr int kStep = kTwoLevels ? kSimdStep / 2 : kSimdStep;

  MXREF_INLINE Piece tile_at(const Piece& batch, int64_t col) const {
    return {0, batch.first_row, batch.end_row, col, std::min(batch.end_col, col + values_.format.tile.cols)};
  }

  MXREF_INLINE float amax(const Piece& batch, int64_t col) const {
    if (HWY_UNLIKELY(out_.shared_amax.has_value())) return *out_.shared_amax;
    return amax_of<kIn, kStep>(values_, tile_at(batch, col), decoder_);
  }

  // Replaces the maxima that are NaN.
  HWY_NOINLINE void leave_out_nans(const Piece batch, float* maxima, int count) const {
    for (int i = 0; i < count; ++i) {
      const int64_t col = batch.first_col + i * values_.format.tile.cols;
      if (std::isnan(maxima[i])) maxima[i] = amax_of_numbers(values_, tile_at(batch, col));
    }
  }

  // Gives what the elements are multiplied by, or divided by under a rule that divides.
  MXREF_INLINE float store_scale(float largest, int64_t index) const {
    if (!quantizer_.rule().gives_f32()) {
      const E8m0 scale = quantizer_.scale(largest);
      out_.scales[index] = static_cast<uint8_t>(scale);
      return quantizer_.multiplier(scale, largest);
    }
    const uint32_t code = quantizer_.float_scale_code(largest);
    float scale = float_of(code);
    if (quantizer_.scale_format() == ScaleFormat::f32) {
      reinterpret_cast<uint32_t*>(out_.scales)[index] = code;
    } else {
      reinterpret_cast<uint16_t*>(out_.scales)[index] = code;
      scale = to_float(float_format(quantizer_.scale_format()), code);
    }
    return quantizer_.rule().divides ? scale : 1 / scale;
  }

  // Quantizer::e4m3_scale_code for a batch of tiles. Turns their maxima into what their elements are divided
  // by.
  MXREF_INLINE void store_e4m3_scales(float* factors, int count, int64_t index) const {
    const Encoder encoder(Format::e4m3, Overflow::saturate);
    const Decoder decoder(Format::e4m3);
    std::fill(factors + count, factors + round_up(count, kLanes), 0);
    uint8_t codes[kBatch];
    for (int i = 0; i < count; i += kLanes) {
      const VF32 exact =
          hn::Div(hn::Load(kF32, factors + i), floats(quantizer_.largest() * out_.second_scale));
      const VF32 kept =
          hn::IfThenElse(hn::Eq(exact, floats(0)), floats(1), hn::Max(exact, floats(Quantizer::kLeastE4m3)));
      const VI32 code = encoder.encode<8>(kept);
      store_codes<8>(code, codes + i);
      hn::Store(hn::Mul(decoder.decode<8>(code), floats(out_.second_scale)), kF32, factors + i);
    }
    std::memcpy(out_.scales + index, codes, count);
  }

  MXREF_INLINE void encode_step(const uint8_t* from, float factor, uint8_t* to) const {
    const int scale = 254 - static_cast<int>(bits_of(factor) >> 23);
    if (!kTwoLevels && HWY_LIKELY(narrows_ && scale >= Bf16Narrower::kLeastScale && scale < 254)) {
      MXREF_UNROLL(2)
      for (int i = 0; i < kSimdStep; i += kShortLanes) {
        store_short_codes<kOut>(
            narrower_.narrow(loader_.load<kIn>(from + i * kIn / 8), narrower_.offset(scale)),
            to + i * kOut / 8);
      }
      return;
    }
    MXREF_UNROLL(2)
    for (int i = 0; i < kStep; i += kLanes) {
      const VF32 x = decoder_.decode<kIn>(load_codes<kIn>(from + i * kIn / 8));
      const VF32 scaled = quantizer_.rule().divides ? hn::Div(x, floats(factor)) : hn::Mul(x, floats(factor));
      store_codes<kOut>(encoder_.encode<kOut>(scaled), to + i * kOut / 8);
    }
  }

  MXREF_INLINE void encode_row(const Piece& batch, int64_t row, const float* factor) const {
    uint8_t* to = out_.codes + row * values_.cols * kOut / 8;
    const int64_t width = values_.format.tile.cols;
    int64_t tile_end = batch.first_col + width;
    for_each_step<kIn, kStep>(values_, row, batch.first_col, batch.end_col,
                              [&](const uint8_t* step, int64_t k) HWY_ATTR {
                                uint8_t last[kSimdStep * kOut / 8];
                                const bool whole = k + kStep <= batch.end_col;
                                encode_step(step, *factor, whole ? to + k * kOut / 8 : last);
                                if (!whole)
                                  std::memcpy(to + k * kOut / 8, last, (batch.end_col - k) * kOut / 8);
                                if (k + kStep == tile_end) {
                                  ++factor;
                                  tile_end += width;
                                }
                              });
  }

  // The narrower cannot take a NaN. This is kept apart so that the usual loop has nothing to ask.
  HWY_NOINLINE MXREF_FLATTEN void encode_again_with_nans(const Piece batch, const float* factors) const {
    if (!narrows_) return;
    TileQuantizer wide = *this;
    wide.narrows_ = false;
    for (int64_t row = batch.first_row; row < batch.end_row; ++row) wide.encode_row(batch, row, factors);
  }

  Decoder decoder_;
  Encoder encoder_;
  Bf16Loader loader_;
  Bf16Narrower narrower_;
  bool narrows_;
  MatrixView values_;
  Quantizer quantizer_;
  simd::QuantizedMatrix out_;
};

template <int kIn, int kOut>
MXREF_FLATTEN void quantize_as(const MatrixView& values, const Piece& piece, const Quantizer& quantizer,
                               const simd::QuantizedMatrix& out) {
  if (quantizer.scale_format() == ScaleFormat::e4m3) {
    return TileQuantizer<kIn, kOut, true>(values, quantizer, out).run(piece);
  }
  using Usual = BlockQuantizer<kIn, kOut>;
  const Usual usual(values.format.element, quantizer);
  if (!usual.usable() || values.format.tile != Tile() || values.cols % kMxBlock != 0) {
    return TileQuantizer<kIn, kOut>(values, quantizer, out).run(piece);
  }

  // The piece is then one run of blocks, in a matrix that is as good as one long row.
  MatrixView row = values;
  row.cols *= std::exchange(row.rows, 1);
  const TileQuantizer<kIn, kOut> general(row, quantizer, out);
  const uint8_t* const from = values.codes;
  uint8_t* const codes = out.codes;
  uint8_t* const scales = out.scales;
  const int64_t end = (piece.end_row - 1) * values.cols + piece.end_col;
  int64_t k = piece.first_row * values.cols + piece.first_col;
  for (; k + Usual::kBlocks * kMxBlock <= end; k += Usual::kBlocks * kMxBlock) {
    const uint32_t left = usual.run(from + k * (kIn / 8), codes + k / (8 / kOut), scales + k / kMxBlock);
    if (HWY_UNLIKELY(left != 0)) {
      general.run({0, 0, 1, k + std::countr_zero(left) * kMxBlock,
                   k + static_cast<int>(std::bit_width(left)) * kMxBlock});
    }
  }
  general.run({0, 0, 1, k, end});
}

// Turns -0 into 0 in a piece of e2m1 pairs.
void drop_minus_zeros(uint8_t* codes, int64_t cols, const Piece piece) {
  for (int64_t row = piece.first_row; row < piece.end_row; ++row) {
    uint8_t* const pairs = codes + row * cols / 2;
    const int64_t end = piece.end_col / 2;
#pragma omp simd
    for (int64_t i = piece.first_col / 2; i < end; ++i) {
      // Adding 7 to a nibble's three bits of magnitude carries into its sign bit unless they are all 0.
      const uint8_t magnitudes = pairs[i] & 0x77;
      pairs[i] &= (magnitudes + 0x77) | 0x77;
    }
  }
}

}  // namespace

MXREF_FLATTEN float amax_of_piece(const MatrixView& values, const Piece& piece, bool ignore_nans) {
  const Decoder decoder(values.format.element);
  const float most = values.format.element == Format::f32 ? amax_of<32, kSimdStep>(values, piece, decoder)
                                                          : amax_of<16, kSimdStep>(values, piece, decoder);
  return ignore_nans && std::isnan(most) ? amax_of_numbers(values, piece) : most;
}

void quantize_piece(const MatrixView& values, const Piece& piece, const Quantizer& quantizer,
                    const simd::QuantizedMatrix& out) {
  const bool nibbles = quantizer.format() == Format::e2m1;
  const auto from_f32 = nibbles ? quantize_as<32, 4> : quantize_as<32, 8>;
  const auto from_16_bits = nibbles ? quantize_as<16, 4> : quantize_as<16, 8>;
  (values.format.element == Format::f32 ? from_f32 : from_16_bits)(values, piece, quantizer, out);
  if (quantizer.drops_minus_zero()) drop_minus_zeros(out.codes, values.cols, piece);
}

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxref {
HWY_EXPORT(amax_of_piece);
HWY_EXPORT(quantize_piece);

float simd::amax_of_piece(const MatrixView& values, const Piece& piece, bool ignore_nans) {
  return HWY_DYNAMIC_DISPATCH(amax_of_piece)(values, piece, ignore_nans);
}

void simd::quantize_piece(const MatrixView& values, const Piece& piece, const Quantizer& quantizer,
                          const QuantizedMatrix& out) {
  HWY_DYNAMIC_DISPATCH(quantize_piece)(values, piece, quantizer, out);
}

}  // namespace mxref
#endif
