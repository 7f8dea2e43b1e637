// What the kernels share. A kernel is a struct with:
//   Args                  its one argument, whose first member points at its output
//   threads(lanes)        the size of a block, given the back end's wave width
//   Shared                its shared memory, if it has any
//   kOverlaps             if it calls wave::await_earlier_kernels() before it touches memory
//   run(args)             the code of one thread
#pragma once

#include "device/wave/wave.h"

namespace mxref::kernels {

using wave::Floats;
using wave::load;
using wave::store;
using wave::Words;

// Row-major codes, and row-major scales for tiles of 2^row_shift x 2^col_shift.
struct Matrix {
  const uint8_t* codes;
  const uint8_t* scales;
  int rows;
  int cols;
  int scale_cols;
  int row_shift;
  int col_shift;

  constexpr int64_t scale_index(int row, int k) const {
    return int64_t{row >> row_shift} * scale_cols + (k >> col_shift);
  }
};

// out = x w^T, as [x.rows, w.rows].
struct GemmArgs {
  void* out;
  Matrix x;
  Matrix w;
  Format out_format;  // f32 or bf16.
  ScaleDecode scale_decode;
};

// The first row of w and of x in a block's tile. Neighbouring blocks share rows of w.
struct TileOrigin {
  int n;
  int m;

  MXREF_DEVICE TileOrigin(const GemmArgs& args, int tile_n, int tile_m) {
    const auto tiles_m = static_cast<uint32_t>(args.x.rows + tile_m - 1) / tile_m;
    const uint32_t tile = tiles_m == 1 ? wave::block_index() : wave::block_index() / tiles_m;
    n = static_cast<int>(tile) * tile_n;
    m = static_cast<int>(wave::block_index() - tile * tiles_m) * tile_m;
  }
};

// Rounds a sum to the output's format. Every NaN becomes `nan`, which is the matrix unit's own.
MXREF_DEVICE void store_output(const GemmArgs& args, int m, int n, float sum, uint32_t nan) {
  const int64_t index = int64_t{m} * args.w.rows + n;
  const uint32_t bits = bits_of(sum);
  if (args.out_format == Format::f32) {
    static_cast<uint32_t*>(args.out)[index] = sum == sum ? bits : nan;
  } else {
    static_cast<uint16_t*>(args.out)[index] = (sum == sum ? bits + 0x7FFF + (bits >> 16 & 1) : nan) >> 16;
  }
}

// The block's threads start to copy the first `rows` x `bytes` of a tile of kRows x kBytes, in 16-byte
// pieces.
template <int kThreads, int kBytes, int kRows, int kPitch>
MXREF_DEVICE void copy_tile(uint8_t (&to)[kRows][kPitch], const uint8_t* from, int64_t from_pitch, int rows,
                            int bytes) {
  constexpr int kPieces = kBytes / 16;
  constexpr int kRowsAtOnce = kThreads / kPieces;
  static_assert(kThreads % kPieces == 0);
  const int first_row = wave::thread_index() / kPieces;
  const int offset = wave::thread_index() % kPieces * 16;
  const int end_row = offset < bytes ? smaller(rows, kRows) : 0;
  MXREF_UNROLL
  for (int step = 0; step < kRows; step += kRowsAtOnce) {
    const int row = first_row + step;
    if (row < end_row) wave::copy_piece(&to[row][offset], from + row * from_pitch + offset);
  }
}

}  // namespace mxref::kernels
