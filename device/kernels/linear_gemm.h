// bf16 activations times a weight that is bf16, or e4m3 and dequantized in registers. Both run this one body,
// so they give the same bits.
#pragma once

#include "device/kernels/dequantize.h"
#include "reference/order.h"

namespace mxref::kernels {

// A block computes n x m outputs. Its waves divide the n rows of w into `row_groups`, and K into `panels`: of
// each stage in shared memory, a panel's wave takes `tile_k` consecutive k.
struct LinearTiling {
  int n;
  int m;
  int row_groups;
  int panels;
  int tile_k;
  int stages;
  int prefetch_k = 4096;

  constexpr Order order() const { return {.tile = tile_k, .panels = panels}; }
};

// TileCopier's counterpart for kCols scales of each row. Since a row need not start on a word, it copies the
// words that cover them.
template <int kThreads, int kRows, int kCols>
class ScaleCopier {
 public:
  MXREF_DEVICE ScaleCopier(const Matrix& matrix, int first_row) {
    MXREF_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      const int word = i * kThreads + wave::thread_index();
      const int row = first_row + word / kWords;
      const int64_t start = matrix.scale_index(row, 0);
      const int offset = word % kWords * 4 - static_cast<int>(start & 3);
      from_[i] = matrix.scales + start + offset;
      bytes_left_[i] = word < kRows * kWords && row < matrix.rows ? matrix.scale_cols - offset : 0;
    }
  }

  // Where a row's first scale lands.
  static MXREF_DEVICE int place(const Matrix& matrix, int first_row, int row) {
    return row * 4 * kWords + static_cast<int>(matrix.scale_index(first_row + row, 0) & 3);
  }

  MXREF_DEVICE void start_next(uint8_t (&to)[kRows * (kCols + 4)]) {
    MXREF_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      wave::copy_word(to + 4 * (i * kThreads + wave::thread_index()), from_[i], smaller(bytes_left_[i], 4));
      from_[i] += kCols;
      bytes_left_[i] -= kCols;
    }
  }

 private:
  static constexpr int kWords = kCols / 4 + 1;
  static constexpr int kCopies = (kRows * kWords + kThreads - 1) / kThreads;

  const uint8_t* from_[kCopies];
  int bytes_left_[kCopies];
};

template <LinearTiling kTiling, Format kWeight>
struct LinearGemm {
  using Args = GemmArgs;
  using Mma = wave::Bf16Mma;

  static constexpr bool kFused = kWeight == Format::e4m3;
  static constexpr int kWeightBytes = kFused ? 1 : 2;
  static constexpr int kN = kTiling.n;
  static constexpr int kM = kTiling.m;
  static constexpr int kStageK = kTiling.panels * kTiling.tile_k;
  static constexpr int kWaves = kTiling.row_groups * kTiling.panels;
  static constexpr int kThreads = kWaves * wave::kLanes;
  static constexpr int kWaveN = kN / kTiling.row_groups;
  static constexpr int kWeightSlabs = kWaveN / Mma::kSlabRows;
  static constexpr int kTilesN = kWaveN / 16;
  static constexpr int kTilesM = (kM + Mma::kSlabRows - 1) / Mma::kSlabRows;
  static_assert(kStageK % (4 * kBlock) == 0 && kWaveN % 16 == 0);

  // Rows are padded by 16 elements, which spreads a slab over all banks.
  struct alignas(16) Stage {
    uint8_t w[kN][(kStageK + 16) * kWeightBytes];
    uint8_t x[kM][(kStageK + 16) * 2];
    uint8_t scales[kN * (kStageK / kBlock + 4)];
  };
  static constexpr int kStages = smaller(kTiling.stages, (160 << 10) / sizeof(Stage));  // gfx950's limit.
  static_assert(kStages >= 2);
  union Shared {
    Stage stages[kStages];
    float panel_sums[kTiling.panels][kM][kN + 4];
  };
  static constexpr bool kOverlaps = true;
  static constexpr int threads(int lanes) { return kWaves * lanes; }

  static MXREF_DEVICE void run(const Args& args) {
    LinearGemm thread{args, TileOrigin(args, kN, kM)};
    thread.prefetch_weights();
    wave::await_earlier_kernels();
    thread.multiply();
    thread.add_panels();
  }

  const Args& args;
  const TileOrigin origin;
  Shared& shared = wave::shared<Shared>();
  const int k_count = args.w.cols;
  const int rows_n = smaller(kN, args.w.rows - origin.n);
  const int rows_m = smaller(kM, args.x.rows - origin.m);
  const int lane = wave::thread_index() % wave::kLanes;
  const int panel = wave::thread_index() / wave::kLanes / kTiling.row_groups;
  const int wave_n = wave::thread_index() / wave::kLanes % kTiling.row_groups * kWaveN;
  const int slab_row = Mma::slab_row(lane);
  const int lane_k = panel * kTiling.tile_k + Mma::slab_k(lane);
  const uint8_t* const w = args.w.codes + int64_t{origin.n} * k_count * kWeightBytes;
  // What lies past the last row or the last k is not copied: no output that is stored depends on it.
  TileCopier<kThreads, kN, kStageK * kWeightBytes> w_copier{w, k_count * kWeightBytes, rows_n};
  TileCopier<kThreads, kM, kStageK * 2> x_copier{args.x.codes + int64_t{origin.m} * k_count * 2, k_count * 2,
                                                 rows_m};
  ScaleCopier<kThreads, kN, kStageK / kBlock> scale_copier{args.w, origin.n};
  const ScalePairs scale_pair{args.scale_decode};
  Floats<4> sums[kTilesN][kTilesM] = {};

  MXREF_DEVICE void prefetch_weights() const {
    if (lane != 0 || kTiling.prefetch_k == 0) return;
    const int pitch = k_count * kWeightBytes;
    if (pitch <= kTiling.prefetch_k) {
      if (wave::thread_index() == 0) wave::prefetch(w, rows_n * pitch);
    } else {
      MXREF_NO_UNROLL
      for (int row = wave::thread_index() / wave::kLanes; row < rows_n; row += kWaves) {
        wave::prefetch(w + int64_t{row} * pitch, kTiling.prefetch_k);
      }
    }
    if (kFused && wave::thread_index() == kThreads - wave::kLanes) {
      const int64_t begin = args.w.scale_index(origin.n, 0) & ~int64_t{15};
      const int64_t end = args.w.scale_index(origin.n + rows_n - 1, k_count) & ~int64_t{15};
      if (begin < end) wave::prefetch(args.w.scales + begin, end - begin);
    }
  }

  MXREF_DEVICE void start_copy(Stage& stage) {
    if constexpr (kFused) scale_copier.start_next(stage.scales);
    w_copier.start_next(stage.w);
    x_copier.start_next(stage.x);
  }

  MXREF_DEVICE void multiply() {
    MXREF_UNROLL
    for (int i = 0; i < kStages - 1; ++i) {
      if (i == 0 || i * kStageK < k_count) start_copy(shared.stages[i]);
      wave::commit_copies();
    }
    int scale_offsets[kWeightSlabs];
    MXREF_UNROLL
    for (int slab = 0; slab < kWeightSlabs; ++slab) {
      scale_offsets[slab] = scale_copier.place(args.w, origin.n, wave_n + slab * Mma::kSlabRows + slab_row) +
                            panel * kTiling.tile_k / kBlock;
    }
    Stage* current = shared.stages;
    Stage* vacant = shared.stages + kStages - 1;
    MXREF_NO_UNROLL
    for (int k_left = k_count; k_left > 0; k_left -= kStageK) {
      wave::await_copies<kStages - 2>();
      wave::barrier();
      if (k_left > (kStages - 1) * kStageK) start_copy(*vacant);
      wave::commit_copies();
      const int blocks = (k_left - panel * kTiling.tile_k) >> 5;
      if (blocks >= kTiling.tile_k / kBlock) {
        MXREF_UNROLL
        for (int i = 0; i < kTiling.tile_k / kBlock; ++i) multiply_block(*current, i, scale_offsets);
      } else if constexpr (kTiling.tile_k > kBlock) {
        MXREF_NO_UNROLL
        for (int i = 0; i < blocks; ++i) multiply_block(*current, i, scale_offsets);
      }
      vacant = current;
      current = current == shared.stages + kStages - 1 ? shared.stages : current + 1;
    }
  }

  // 32 k of this wave's tile.
  MXREF_DEVICE void multiply_block(const Stage& stage, int block, const int* scale_offsets) {
    const uint8_t* const w_lane = &stage.w[wave_n + slab_row][lane_k * kWeightBytes];
    const uint8_t* const x_lane = &stage.x[slab_row % kM][lane_k * 2];
    uint32_t scales[kWeightSlabs] = {};
    MXREF_UNROLL
    for (int slab = 0; kFused && slab < kWeightSlabs; ++slab) {
      scales[slab] = scale_pair((stage.scales + scale_offsets[slab])[block]);
    }
    MXREF_UNROLL
    for (int step = 0; step < kBlock; step += Mma::kDepth) {
      const int k = block * kBlock + step;
      Mma::Slab a[kWeightSlabs];
      MXREF_UNROLL
      for (int slab = 0; slab < kWeightSlabs; ++slab) {
        const uint8_t* at = w_lane + slab * Mma::kSlabRows * sizeof(stage.w[0]) + k * kWeightBytes;
        if constexpr (kFused) {
          a[slab] = widen(load<Words<Mma::kLaneDepth / 4>>(at), scales[slab]);
        } else {
          a[slab] = load<Mma::Slab>(at);
        }
      }
      MXREF_UNROLL
      for (int j = 0; j < kTilesM; ++j) {
        const auto b = load<Mma::Slab>(x_lane + j * Mma::kSlabRows * sizeof(stage.x[0]) + k * 2);
        MXREF_UNROLL
        for (int i = 0; i < kTilesN; ++i) Mma::multiply_add(&a[i * 16 / Mma::kSlabRows], b, sums[i][j]);
      }
    }
  }

  MXREF_DEVICE void add_panels() const {
    wave::barrier();
    MXREF_UNROLL
    for (int j = 0; j < kTilesM; ++j) {
      MXREF_UNROLL
      for (int i = 0; i < 4 * kTilesN; ++i) {
        const int m = j * Mma::kSlabRows + Mma::b_row(lane, i % 4);
        const int n = wave_n + i / 4 * 16 + Mma::a_row(lane, i % 4);
        if (kM % Mma::kSlabRows == 0 || m < kM) shared.panel_sums[panel][m][n] = sums[i / 4][j][i % 4];
      }
    }
    wave::barrier();
    MXREF_NO_UNROLL
    for (int at = 4 * wave::thread_index(); at < rows_m * kN; at += 4 * kThreads) {
      const int m = at / kN;
      const int n = at % kN;
      auto total = load<Floats<4>>(&shared.panel_sums[0][m][n]);
      MXREF_UNROLL
      for (int p = 1; p < kTiling.panels; ++p) {
        const auto part = load<Floats<4>>(&shared.panel_sums[p][m][n]);
        MXREF_UNROLL
        for (int i = 0; i < 4; ++i) total[i] += part[i];
      }
      store_outputs(args, origin.m + m, origin.n + n, total, Mma::kNan);
    }
  }
};

}  // namespace mxref::kernels
