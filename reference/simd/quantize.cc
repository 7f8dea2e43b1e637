// The twin of Quantizer::code. Scales come from the scalar definition itself.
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

template <int kIn, int kOut>
class TileQuantizer {
 public:
  TileQuantizer(const MatrixView& values, const Quantizer& quantizer)
      : decoder_(values.format),
        encoder_(quantizer.format(), quantizer.overflow()),
        loader_(values.format),
        narrower_(quantizer.format(), quantizer.overflow()),
        narrows_(Bf16Narrower::takes(quantizer.format()) && !quantizer.rule().gives_f32()),
        values_(values),
        quantizer_(quantizer) {}

  HWY_NOINLINE MXREF_FLATTEN void run(const Piece piece, uint8_t* codes, uint8_t* scales) const {
    const TileQuantizer self = *this;  // Byte stores cannot alias a local copy, so it stays in registers.
    const Tile tile = values_.tile;
    for (int64_t row = piece.first_row; row < piece.end_row; row += tile.rows) {
      const int64_t end_row = std::min(piece.end_row, row + tile.rows);
      int64_t index = values_.scale_index(row, piece.first_col);
      for (int64_t col = piece.first_col; col < piece.end_col; col += kBatch * tile.cols) {
        const Piece batch = {0, row, end_row, col, std::min(piece.end_col, col + kBatch * tile.cols)};
        float factors[kBatch];
        int count = 0;
        for (int64_t k = col; k < batch.end_col; k += tile.cols) factors[count++] = self.amax(batch, k);
        for (int i = 0; i < count; ++i) factors[i] = self.store_scale(factors[i], scales, index++);
        for (int64_t r = row; r < end_row; ++r) self.encode_row(batch, r, factors, codes);
      }
    }
  }

 private:
  // Calls work(bytes of the block at k, k) along a row. A short last block is padded with zeros.
  template <class Work>
  MXREF_INLINE void for_each_block(int64_t row, int64_t begin, int64_t end, const Work& work) const {
    const uint8_t* from = values_.codes + row * values_.cols * kIn / 8;
    int64_t k = begin;
    for (; k + kBlock <= end; k += kBlock) work(from + k * kIn / 8, k);
    if (HWY_LIKELY(k == end)) return;
    alignas(4) uint8_t padded[kBlock * kIn / 8] = {};
    std::memcpy(padded, from + k * kIn / 8, (end - k) * kIn / 8);
    work(padded, k);
  }

  // Magnitudes order as their bits do, with NaN above all.
  MXREF_INLINE float amax(const Piece& batch, int64_t col) const {
    const int64_t end_col = std::min(batch.end_col, col + values_.tile.cols);
    VI32 most = ints(0);
    for (int64_t row = batch.first_row; row < batch.end_row; ++row) {
      for_each_block(row, col, end_col, [&](const uint8_t* block, int64_t /*k*/) HWY_ATTR {
        MXREF_UNROLL(4)
        for (int i = 0; i < kBlock * kIn / 32; i += kLanes) {
          const VI32 bits = hn::And(load_codes<32>(block + 4 * i), ints(kIn == 32 ? INT32_MAX : 0x7FFF7FFF));
          most = kIn == 32 ? hn::Max(most, bits) : as_ints(hn::Max(as_shorts(most), as_shorts(bits)));
        }
      });
    }
    if (kIn == 16) most = hn::Max(hn::And(most, ints(0xFFFF)), hn::ShiftRight<16>(most));
    return hn::GetLane(decoder_.decode<kIn>(hn::MaxOfLanes(kI32, most)));
  }

  // Gives what the elements are multiplied by, or divided by under an f32 scale.
  MXREF_INLINE float store_scale(float largest, uint8_t* scales, int64_t index) const {
    if (quantizer_.rule().gives_f32()) {
      const float scale = quantizer_.f32_scale(largest);
      std::memcpy(scales + index * 4, &scale, 4);
      return quantizer_.rule().divides() ? scale : 1 / scale;
    }
    const E8m0 scale = quantizer_.scale(largest);
    scales[index] = static_cast<uint8_t>(scale);
    return quantizer_.multiplier(scale, largest);
  }

  MXREF_INLINE void encode_block(const uint8_t* from, float factor, uint8_t* to) const {
    const int scale = 254 - static_cast<int>(bits_of(factor) >> 23);
    if (HWY_LIKELY(narrows_ && scale >= Bf16Narrower::kLeastScale && scale < 254)) {
      MXREF_UNROLL(2)
      for (int i = 0; i < kBlock; i += kShortLanes) {
        store_short_codes<kOut>(
            narrower_.narrow(loader_.load<kIn>(from + i * kIn / 8), narrower_.offset(scale)),
            to + i * kOut / 8);
      }
      return;
    }
    MXREF_UNROLL(2)
    for (int i = 0; i < kBlock; i += kLanes) {
      const VF32 x = decoder_.decode<kIn>(load_codes<kIn>(from + i * kIn / 8));
      const VF32 scaled =
          quantizer_.rule().divides() ? hn::Div(x, floats(factor)) : hn::Mul(x, floats(factor));
      store_codes<kOut>(encoder_.encode<kOut>(scaled), to + i * kOut / 8);
    }
  }

  MXREF_INLINE void encode_row(const Piece& batch, int64_t row, const float* factor, uint8_t* codes) const {
    uint8_t* to = codes + row * values_.cols * kOut / 8;
    int64_t tile_end = batch.first_col + values_.tile.cols;
    for_each_block(row, batch.first_col, batch.end_col, [&](const uint8_t* block, int64_t k) HWY_ATTR {
      uint8_t last[kBlock * kOut / 8];
      const bool whole = k + kBlock <= batch.end_col;
      encode_block(block, *factor, whole ? to + k * kOut / 8 : last);
      if (!whole) std::memcpy(to + k * kOut / 8, last, (batch.end_col - k) * kOut / 8);
      if (k + kBlock == tile_end) ++factor, tile_end += values_.tile.cols;
    });
  }

  Decoder decoder_;
  Encoder encoder_;
  Bf16Loader loader_;
  Bf16Narrower narrower_;
  bool narrows_;
  MatrixView values_;
  Quantizer quantizer_;
};

template <int kIn, int kOut>
MXREF_FLATTEN void quantize_as(const MatrixView& values, const Piece& piece, const Quantizer& quantizer,
                               uint8_t* codes, uint8_t* scales) {
  using Usual = BlockQuantizer<kIn, kOut>;
  const Usual usual(values.format, quantizer);
  if (!usual.usable() || values.tile != Tile() || values.cols % kBlock != 0) {
    return TileQuantizer<kIn, kOut>(values, quantizer).run(piece, codes, scales);
  }
  // The piece is then one run of blocks, in a matrix that is as good as one long row.
  MatrixView row = values;
  row.cols *= std::exchange(row.rows, 1);
  const TileQuantizer<kIn, kOut> general(row, quantizer);
  const uint8_t* const from = values.codes;
  const int64_t end = (piece.end_row - 1) * values.cols + piece.end_col;
  int64_t k = piece.first_row * values.cols + piece.first_col;
  for (; k + Usual::kBlocks * kBlock <= end; k += Usual::kBlocks * kBlock) {
    const uint32_t left = usual.run(from + k * (kIn / 8), codes + k / (8 / kOut), scales + k / kBlock);
    if (HWY_UNLIKELY(left != 0)) {
      general.run(
          {0, 0, 1, k + std::countr_zero(left) * kBlock, k + static_cast<int>(std::bit_width(left)) * kBlock},
          codes, scales);
    }
  }
  general.run({0, 0, 1, k, end}, codes, scales);
}

}  // namespace

void quantize_piece(const MatrixView& values, const Piece& piece, const Quantizer& quantizer, uint8_t* codes,
                    uint8_t* scales) {
  const bool nibbles = quantizer.format() == Format::e2m1;
  const auto from_f32 = nibbles ? quantize_as<32, 4> : quantize_as<32, 8>;
  const auto from_16_bits = nibbles ? quantize_as<16, 4> : quantize_as<16, 8>;
  (values.format == Format::f32 ? from_f32 : from_16_bits)(values, piece, quantizer, codes, scales);
}

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxref {
HWY_EXPORT(quantize_piece);

void simd::quantize_piece(const MatrixView& values, const Piece& piece, const Quantizer& quantizer,
                          uint8_t* codes, uint8_t* scales) {
  HWY_DYNAMIC_DISPATCH(quantize_piece)(values, piece, quantizer, codes, scales);
}

}  // namespace mxref
#endif
