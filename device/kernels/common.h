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

// Rounds the sums of columns n to n + 3 to the output's format, and stores those that exist. `n` is a
// multiple of 4. Every NaN becomes `nan`, which is the matrix unit's own.
MXREF_DEVICE void store_outputs(const GemmArgs& args, int m, int n, const Floats<4>& sums, uint32_t nan) {
  const auto write = [&]<class Code>(Code* out, const auto& round) {
    wave::Pack<Code, 4> codes;
    MXREF_UNROLL
    for (int i = 0; i < 4; ++i)
      codes[i] = (sums[i] == sums[i] ? round(bits_of(sums[i])) : nan) >> (32 - 8 * sizeof(Code));
    out += int64_t{m} * args.w.rows + n;
    if (args.w.rows % 4 == 0) return store(out, codes);
    MXREF_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (n + i < args.w.rows) out[i] = codes[i];
    }
  };
  if (m >= args.x.rows || n >= args.w.rows) return;
  if (args.out_format == Format::f32) {
    write(static_cast<uint32_t*>(args.out), [](uint32_t bits) { return bits; });
  } else {
    write(static_cast<uint16_t*>(args.out), [](uint32_t bits) { return bits + 0x7FFF + (bits >> 16 & 1); });
  }
}

// One thread's part in copying a matrix to shared memory, in tiles of kRows x kBytes from left to right.
// Its pieces lie along a row where they can, since those addresses differ by constants.
template <int kThreads, int kRows, int kBytes>
class TileCopier {
 public:
  // `from` is the first tile's corner, in a matrix of `pitch` bytes a row. Rows from `rows` on are left out.
  MXREF_DEVICE TileCopier(const uint8_t* from, int pitch, int rows)
      : row_(wave::thread_index() / kThreadsPerRow),
        offset_(wave::thread_index() % kThreadsPerRow * 16),
        rows_left_(smaller(rows, kRows) - row_),
        bytes_left_(pitch - offset_),
        row_step_(int64_t{pitch} * kRowsAtOnce),
        from_(from + int64_t{pitch} * row_ + offset_) {}

  template <int kPitch>
  MXREF_DEVICE void start_next(uint8_t (&tile)[kRows][kPitch]) {
    uint8_t* const to = &tile[0][0] + (row_ * kPitch + offset_);
    const uint8_t* from = from_;
    MXREF_UNROLL
    for (int row = 0; row < kRows; row += kRowsAtOnce, from += row_step_) {
      const int bytes = row < rows_left_ ? bytes_left_ : 0;
      MXREF_UNROLL
      for (int at = 0; at < kBytes; at += kThreadsPerRow * 16) {
        wave::copy_piece(to + row * kPitch + at, from + at, at < bytes);
      }
    }
    from_ += kBytes;
    bytes_left_ -= kBytes;
  }

 private:
  // At least a cache line, and at most a row.
  static constexpr int kThreadsPerRow = smaller(1 << floor_log2(larger(kThreads / kRows, 8)), kBytes / 16);
  static constexpr int kRowsAtOnce = kThreads / kThreadsPerRow;
  static_assert(kThreads % kThreadsPerRow == 0 && kBytes % (16 * kThreadsPerRow) == 0);

  int row_;
  int offset_;
  int rows_left_;
  int bytes_left_;
  int64_t row_step_;
  const uint8_t* from_;
};

}  // namespace mxref::kernels
