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

template <LinearTiling kTiling, Format kWeight>
struct LinearGemm {
  using Args = GemmArgs;
  using Mma = wave::Bf16Mma;

  static constexpr bool kFused = kWeight == Format::e4m3;
  static constexpr int kWeightBytes = kFused ? 1 : 2;
  static constexpr int kN = kTiling.n;
  static constexpr int kM = kTiling.m;
  static constexpr int kStageK = kTiling.panels * kTiling.tile_k;
  static constexpr int kScaleWords = kStageK / kBlock / 4 + 1;  // A row's scales need not start on a word.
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
    uint8_t scales[kN][4 * kScaleWords];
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
  const int64_t w_pitch = int64_t{k_count} * kWeightBytes;
  const int64_t x_pitch = int64_t{k_count} * 2;
  const uint8_t* const w = args.w.codes + origin.n * w_pitch;
  const uint8_t* const x = args.x.codes + origin.m * x_pitch;
  const ScalePairs scale_pair{args.scale_decode};
  Floats<4> sums[kTilesN][kTilesM] = {};

  MXREF_DEVICE void prefetch_weights() const {
    const int bytes = smaller(k_count * kWeightBytes, kTiling.prefetch_k);
    for (int row = wave::thread_index() / 8; row < rows_n; row += kThreads / 8) {
      MXREF_NO_UNROLL
      for (int at = wave::thread_index() % 8 * 128; at < bytes; at += 8 * 128) {
        wave::prefetch(w + row * w_pitch + at);
      }
      if (kFused && wave::thread_index() % 8 == 0) {
        wave::prefetch(args.w.scales + args.w.scale_index(origin.n + row, 0));
      }
    }
  }

  // What lies past the last row or the last k is not copied: no output that is stored depends on it.
  MXREF_DEVICE void start_copy(Stage& stage, int k) const {
    const int depth = k_count - k;
    if (depth > 0) {
      copy_tile<kThreads, kStageK * kWeightBytes>(stage.w, w + k * kWeightBytes, w_pitch, rows_n,
                                                  depth * kWeightBytes);
      copy_tile<kThreads, kStageK * 2>(stage.x, x + k * 2, x_pitch, rows_m, depth * 2);
      if constexpr (kFused) start_scale_copy(stage, k);
    }
    wave::commit_copies();
  }

  MXREF_DEVICE void start_scale_copy(Stage& stage, int k) const {
    const int64_t end = args.w.scale_index(args.w.rows - 1, 0) + args.w.scale_cols;
    MXREF_UNROLL
    for (int step = 0; step < kN * kScaleWords; step += kThreads) {
      const int row = (step + wave::thread_index()) / kScaleWords;
      const int offset = (step + wave::thread_index()) % kScaleWords * 4;
      const int64_t at = (args.w.scale_index(origin.n + row, 0) & ~int64_t{3}) + offset + k / kBlock;
      if (row < rows_n && at < end) {
        wave::copy_word(&stage.scales[row][offset], args.w.scales + at, end - at < 4 ? end - at : 4);
      }
    }
  }

  MXREF_DEVICE void multiply() {
    MXREF_UNROLL
    for (int i = 0; i < kStages - 1; ++i) start_copy(shared.stages[i], i * kStageK);
    int current = 0;
    int vacant = kStages - 1;
    MXREF_NO_UNROLL
    for (int k = 0; k < k_count; k += kStageK) {
      wave::await_copies<kStages - 2>();
      wave::barrier();
      start_copy(shared.stages[vacant], k + (kStages - 1) * kStageK);
      const int first = panel * kTiling.tile_k;
      const int depth = k_count - k - first;
      if (depth >= kTiling.tile_k) {
        MXREF_UNROLL
        for (int i = 0; i < kTiling.tile_k; i += kBlock) multiply_block(shared.stages[current], first + i);
      } else if constexpr (kTiling.tile_k > kBlock) {
        MXREF_NO_UNROLL
        for (int i = 0; i < depth; i += kBlock) multiply_block(shared.stages[current], first + i);
      }
      vacant = current;
      current = current + 1 == kStages ? 0 : current + 1;
    }
  }

  // The 32 k from `first` on, counted within the stage.
  MXREF_DEVICE void multiply_block(const Stage& stage, int first) {
    const int slab_row = Mma::slab_row(lane);
    uint32_t scales[kWeightSlabs] = {};
    if constexpr (kFused) {
      MXREF_UNROLL
      for (int slab = 0; slab < kWeightSlabs; ++slab) {
        const int row = wave_n + slab * Mma::kSlabRows + slab_row;
        const auto skew = static_cast<int>(args.w.scale_index(origin.n + row, 0) & 3);
        scales[slab] = scale_pair(stage.scales[row][skew + first / kBlock]);
      }
    }
    MXREF_UNROLL
    for (int step = 0; step < kBlock; step += Mma::kDepth) {
      const int k = first + step + Mma::slab_k(lane);
      Mma::Slab a[kWeightSlabs];
      MXREF_UNROLL
      for (int slab = 0; slab < kWeightSlabs; ++slab) {
        const uint8_t* at = &stage.w[wave_n + slab * Mma::kSlabRows + slab_row][k * kWeightBytes];
        if constexpr (kFused) {
          a[slab] = widen(load<Words<Mma::kLaneDepth / 4>>(at), scales[slab]);
        } else {
          a[slab] = load<Mma::Slab>(at);
        }
      }
      MXREF_UNROLL
      for (int j = 0; j < kTilesM; ++j) {
        const auto b = load<Mma::Slab>(&stage.x[j * Mma::kSlabRows + slab_row % kM][k * 2]);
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
    MXREF_UNROLL
    for (int step = 0; step < kM * kN; step += kThreads) {
      const int m = (step + wave::thread_index()) / kN;
      const int n = (step + wave::thread_index()) % kN;
      if (m >= rows_m || n >= rows_n) continue;
      float sum = shared.panel_sums[0][m][n];
      MXREF_UNROLL
      for (int p = 1; p < kTiling.panels; ++p) sum += shared.panel_sums[p][m][n];
      store_output(args, origin.m + m, origin.n + n, sum, Mma::kNan);
    }
  }
};

}  // namespace mxref::kernels
