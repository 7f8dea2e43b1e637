// Any hardware target of the reference, on the GPU's ordinary arithmetic units. The host runs sum_in_order,
// and these kernels are its steps.
#pragma once

#include "device/kernels/model_pass.h"
#include "reference/dot_scalar.h"

namespace mxref::device::kernels {

// A matrix as it enters the unit: packed Terms, transposed to [K, rows], with k in the order of fed_k.
struct DecodeTerms {
  uint32_t* out;
  MatrixView in;
  Arithmetic how;
  MXREF_DEVICE void operator()(int64_t i) const {
    const int64_t row = i % in.rows;
    const int64_t k = fed_k(how.order, i / in.rows);
    const E8m0 scale = how.scales == Arithmetic::Scales::in_unit ? in.scale_byte(row, k) : E8m0::one;
    out[i] =
        pack(to_term(unit_input(how, in.format, in.code(row, k), operand_scale(how, in, row, k)), scale));
  }
};

// ScalarUnit::passes over [begin, end), for all outputs. A thread takes one row of b and kRows of a.
struct ModelPasses {
  struct Operands {
    Arithmetic how;
    MatrixView a;
    MatrixView b;
  };
  struct Args {
    float* sums;
    const uint32_t* a_terms;
    const uint32_t* b_terms;
    int64_t begin;
    int64_t end;
    const Operands* operands;
    MatrixUnit unit;  // That of `operands`. As an argument it is known to be the same in all lanes.
  };
  static constexpr int kThreads = 128;
  static constexpr int kRows = 32;
  struct alignas(16) Shared {
    Term a[kRows][kKMultiple + 2];
    float c[kRows][kThreads];
    // How many rows of a each thread has. In a register, its lane mask would be held across the call of
    // add_by_definition, and spill.
    int rows[kThreads];
  };
  static constexpr int kResidentBlocks = 3;
  static constexpr int threads(int /*lanes*/) { return kThreads; }

  // Adds a block of k. Returns a bit for each row of a that it had to leave as it was.
  template <class Pass>
  static MXREF_DEVICE uint32_t add_block(Shared& shared, const Term* b, int rows) {
    uint32_t left = 0;
    MXREF_NO_UNROLL
    for (int row = 0; row < rows; ++row) {
      float c = shared.c[row][wave::thread_index()];
      bool done = true;
      MXREF_UNROLL
      for (int k = 0; k < kKMultiple; k += Pass::kProducts) done &= Pass::add(&shared.a[row][k], &b[k], c);
      if (done) shared.c[row][wave::thread_index()] = c;
      left |= (done ? 0U : 1U) << row;
    }
    return left;
  }

  static MXREF_DEVICE_CALL float add_by_definition(const Operands& operands, int64_t m, int64_t n, int64_t k,
                                                   float c) {
    if (c != c && !operands.how.fp16_ovfl) return c;
    ScalarUnit{operands.how, operands.a, operands.b, m, n}.passes(c, k, k + kKMultiple);
    return c;
  }

  static MXREF_DEVICE void run(const Args& args) {
    const auto& [sums, a_terms, b_terms, begin, end, operands, unit] = args;
    const auto& [how, a, b] = *operands;
    Shared& shared = wave::shared<Shared>();
    const int thread = wave::thread_index();
    const int64_t tiles_n = ceil_div(b.rows, kThreads);
    const int64_t m = wave::block_index() / tiles_n * kRows;
    const int64_t n = wave::block_index() % tiles_n * kThreads + thread;
    const auto rows_of_a = static_cast<int>(a.rows - m < kRows ? a.rows - m : kRows);
    const int& rows = shared.rows[thread] = n < b.rows ? rows_of_a : 0;
    // A thread's own pointer takes no scalar registers, which are all in use.
    float* const own_sums = sums + m * b.rows + (rows > 0 ? n : 0);
    for (int row = 0; row < rows; ++row) shared.c[row][thread] = own_sums[row * b.rows];

    for (int64_t k = begin; k < end; k += kKMultiple) {
      MXREF_NO_UNROLL
      for (int i = thread / kRows; i < kKMultiple; i += kThreads / kRows) {
        const int row = thread % kRows;
        // Rows past the end repeat the last, and are not used.
        shared.a[row][i] = unpack(a_terms[(k + i) * a.rows + m + smaller(row, rows_of_a - 1)]);
      }
      Term terms[kKMultiple];
      const uint32_t* word = b_terms + k * b.rows + (rows > 0 ? n : 0);
      MXREF_UNROLL
      for (Term& term : terms) {
        term = unpack(*word);
        word += b.rows;
      }
      wave::barrier();
      uint32_t left =
          visit_unit(unit, [&]<MatrixUnit kUnit>() { return add_block<PassOf<kUnit>>(shared, terms, rows); });
      while (left != 0) {
        const int row = 31 - __builtin_clz(left);
        left ^= 1U << row;
        shared.c[row][thread] = add_by_definition(*operands, m + row, n, k, shared.c[row][thread]);
      }
      wave::barrier();
    }
    for (int row = 0; row < rows; ++row) own_sums[row * b.rows] = shared.c[row][thread];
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

}  // namespace mxref::device::kernels
