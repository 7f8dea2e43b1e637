// The twin of dequantize_element.
#include <cstring>

#include "reference/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/dequantize.cc"
#include <hwy/foreach_target.h>

#include "reference/simd/codec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {
namespace {

template <int kIn, int kOut>
void dequantize_rows(const MatrixView matrix, const Piece piece, ScaleDecode how, Format out_format,
                     uint8_t* out) {
  const Decoder decoder(matrix.format);
  const Encoder encoder(out_format);
  const auto block = [&](const uint8_t* from, float scale, uint8_t* to) HWY_ATTR {
    for (int i = 0; i < kBlock; i += kLanes) {
      const VF32 values = decoder.decode<kIn>(load_codes<kIn>(from + i * kIn / 8));
      store_codes<kOut>(encoder.encode<kOut>(hn::Mul(values, floats(scale))), to + i * kOut / 8);
    }
  };
  const int64_t row_bytes = matrix.row_bytes();
  const int64_t whole_end = piece.end_col / kBlock * kBlock;
  const int64_t first_tile = piece.first_col / matrix.tile.cols;
  const int64_t scale_cols = matrix.scale_cols();
  for (int64_t row = piece.first_row; row < piece.end_row; ++row) {
    const uint8_t* from = matrix.codes + row * row_bytes;
    uint8_t* to = out + row * matrix.cols * kOut / 8;
    int64_t index = row / matrix.tile.rows * scale_cols + first_tile;
    int64_t k = piece.first_col;
    for (int64_t tile_end = k + matrix.tile.cols; k < whole_end; k += kBlock) {
      block(from + k * kIn / 8, matrix.scale_at(index, how), to + k * kOut / 8);
      if (k + kBlock == tile_end) ++index, tile_end += matrix.tile.cols;
    }
    if (k < piece.end_col) {
      alignas(4) uint8_t codes[kBlock * kIn / 8] = {};
      alignas(4) uint8_t values[kBlock * kOut / 8];
      std::memcpy(codes, from + k * kIn / 8, (piece.end_col - k) * kIn / 8);
      block(codes, matrix.scale_at(index, how), values);
      std::memcpy(to + k * kOut / 8, values, (piece.end_col - k) * kOut / 8);
    }
  }
}

}  // namespace

void dequantize_piece(const MatrixView& matrix, const Piece& piece, ScaleDecode how, Format out_format,
                      uint8_t* out) {
  with_storage_bits(matrix.format, [&](auto bits) HWY_ATTR {
    (out_format == Format::f32 ? dequantize_rows<bits, 32> : dequantize_rows<bits, 16>)(matrix, piece, how,
                                                                                        out_format, out);
  });
}

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxref {
HWY_EXPORT(dequantize_piece);

void simd::dequantize_piece(const MatrixView& matrix, const Piece& piece, ScaleDecode how, Format out_format,
                            uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(dequantize_piece)(matrix, piece, how, out_format, out);
}

}  // namespace mxref
#endif
