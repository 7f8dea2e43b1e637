// Any hardware target of the reference, on the GPU's ordinary arithmetic units. The host runs sum_in_order,
// and these kernels are its steps.
#pragma once

#include "device/kernels/model_pass.h"
#include "reference/dot_scalar.h"

namespace mxref::kernels {

// ScalarUnit::passes over [begin, end), for all outputs. A thread takes one row of b and kRows of a.
struct ModelPasses {
  struct Args {
    float* sums;
    MatrixView a;
    MatrixView b;
    Arithmetic how;
    int64_t begin;
    int64_t end;
  };
  static constexpr int kThreads = 128;
  static constexpr int kRows = 32;
  struct alignas(16) Shared {
    Term a[kRows][kBlock];
    Term b[kBlock][kThreads];
    float c[kRows][kThreads];
  };
  static constexpr int threads(int /*lanes*/) { return kThreads; }

  // Decodes kCount elements from (row, k) on, which share a scale.
  template <int kCount, int kStride>
  static MXREF_DEVICE void decode_terms(const Arithmetic& how, const MatrixView& matrix, int64_t row,
                                        int64_t k, Term* terms) {
    const float factor = operand_scale(how, matrix, row, k);
    const E8m0 scale = how.scales == Arithmetic::Scales::in_unit ? matrix.scale_byte(row, k) : E8m0::one;
    MXREF_NO_UNROLL
    for (int i = 0; i < kCount; ++i) {
      terms[i * kStride] = to_term(unit_input(how, matrix.format, matrix.code(row, k + i), factor), scale);
    }
  }

  // Adds the block of k in shared memory. Returns a bit for each row of a that it had to leave as it was.
  template <class Pass>
  static MXREF_DEVICE uint32_t add_block(Shared& shared, int rows) {
    Term b[kBlock];
    MXREF_UNROLL
    for (int k = 0; k < kBlock; ++k) b[k] = shared.b[k][wave::thread_index()];
    uint32_t left = 0;
    MXREF_NO_UNROLL
    for (int row = 0; row < rows; ++row) {
      float c = shared.c[row][wave::thread_index()];
      bool done = true;
      MXREF_UNROLL
      for (int k = 0; k < kBlock; k += Pass::kProducts) done &= Pass::add(&shared.a[row][k], &b[k], c);
      if (done) shared.c[row][wave::thread_index()] = c;
      left |= (done ? 0U : 1U) << row;
    }
    return left;
  }

  // The units differ in their products a pass and their kept bits.
  static MXREF_DEVICE uint32_t add_block(const Arithmetic& how, Shared& shared, int rows) {
    if (how.family == Arithmetic::Family::hopper) {
      return how.products() == sm90_fp8_unit().products
                 ? add_block<HopperPass<sm90_fp8_unit()>>(shared, rows)
                 : add_block<HopperPass<sm90_16bit_unit()>>(shared, rows);
    }
    constexpr CdnaUnit kNarrow = gfx950_unit(Format::e2m1, Format::e2m1);
    if (how.cdna.interleaved) return add_block<CdnaPass<gfx942_fp8_unit()>>(shared, rows);
    if (how.cdna.groups == 1) return add_block<CdnaPass<cdna_16bit_unit()>>(shared, rows);
    if (how.cdna.groups == kNarrow.groups) return add_block<CdnaPass<kNarrow>>(shared, rows);
    return add_block<CdnaPass<gfx950_unit(Format::e4m3, Format::e4m3)>>(shared, rows);
  }

  static MXREF_DEVICE void run(const Args& args) {
    const auto& [sums, a, b, how, begin, end] = args;
    Shared& shared = wave::shared<Shared>();
    const int thread = wave::thread_index();
    const int64_t tiles_n = ceil_div(b.rows, kThreads);
    const int64_t m = wave::block_index() / tiles_n * kRows;
    const int64_t n = wave::block_index() % tiles_n * kThreads + thread;
    const auto rows_of_a = static_cast<int>(a.rows - m < kRows ? a.rows - m : kRows);
    const int rows = n < b.rows ? rows_of_a : 0;
    for (int row = 0; row < rows; ++row) shared.c[row][thread] = sums[(m + row) * b.rows + n];

    for (int64_t k = begin; k < end; k += kBlock) {
      constexpr int kShare = kRows * kBlock / kThreads;
      const int a_row = thread * kShare / kBlock;
      const int a_k = thread * kShare % kBlock;
      if (a_row < rows_of_a) decode_terms<kShare, 1>(how, a, m + a_row, k + a_k, &shared.a[a_row][a_k]);
      if (rows > 0) decode_terms<kBlock, kThreads>(how, b, n, k, &shared.b[0][0] + thread);
      wave::barrier();
      for (uint32_t left = add_block(how, shared, rows); left != 0;) {
        const int row = 31 - __builtin_clz(left);
        left ^= 1U << row;
        ScalarUnit{how, a, b, m + row, n}.passes(shared.c[row][thread], k, k + kBlock);
      }
      wave::barrier();
    }
    for (int row = 0; row < rows; ++row) sums[(m + row) * b.rows + n] = shared.c[row][thread];
  }
};

struct AddSums {
  float* out;
  const float* in;
  MXREF_DEVICE void operator()(int64_t i) const { out[i] += in[i]; }
};

struct AddScaledTile {
  float* out;
  const float* dots;
  MatrixView a;
  MatrixView b;
  Arithmetic how;
  int64_t k;
  MXREF_DEVICE void operator()(int64_t i) const {
    ScalarUnit{how, a, b, i / b.rows, i % b.rows}.add_scaled_tile(out[i], dots[i], k);
  }
};

struct FinishOutputs {
  void* out;
  const float* sums;
  const float* bias;  // Or null.
  int64_t cols;
  Arithmetic how;
  MXREF_DEVICE void operator()(int64_t i) const {
    const uint32_t code = finish_output(how, sums[i], bias != nullptr ? bias + i % cols : nullptr);
    if (how.out == Format::f32) {
      static_cast<uint32_t*>(out)[i] = code;
    } else {
      static_cast<uint16_t*>(out)[i] = code;
    }
  }
};

}  // namespace mxref::kernels
