// A glance at every output: the exact sums in f64, and then glance() on each.
#pragma once

#include "device/kernels/common.h"
#include "device/kernels/glance.h"
#include "reference/matrix_view.h"

namespace mxref::device::kernels {

// A matrix with its scales applied, into `in.rows` columns of [K, stride].
struct DecodeValues {
  double* out;
  int64_t stride;
  MatrixView in;
  const float* second_factors;  // One for each row, or null.
  ScaleDecode how;
  MXREF_DEVICE void operator()(int64_t i) const {
    const int64_t row = i % in.rows;
    const int64_t k = i / in.rows;
    const double value = double{to_float(in.format.element, in.code(row, k))} * in.scale(row, k, how);
    out[k * stride + row] = second_factors != nullptr ? value * second_factors[row] : value;
  }
};

// A thread takes one column of a band, kAtOnce rows at a time. A block takes kCols columns of kBands bands,
// so that the first cache serves most reads of either operand.
struct Glances {
  static constexpr int kCols = 64;
  static constexpr int kBands = 4;
  static constexpr int kAtOnce = 8;
  struct Args {
    Glance* glances;
    const double* a_values;  // These two are [K or numbers, padded_rows].
    const float* a_numbers;
    const double* b_values;  // These two are [K or numbers, cols].
    const float* b_numbers;
    const void* out;
    const float* acc;  // These two may be null.
    const float* bias;
    int64_t rows;
    int64_t padded_rows;  // A multiple of kAtOnce.
    int64_t cols;
    int k_count;
    Format format;  // Of `out`.
    GlanceRules rules;
  };
  static constexpr int threads(int /*lanes*/) { return kCols * kBands; }

  template <class Real>
  struct alignas(16) Column {
    Real of_row[kAtOnce];
  };

  // The inner products over [begin, end) of kAtOnce rows from `a` on, and one column from `b`.
  template <class Real>
  static MXREF_DEVICE Column<Real> inner_products(const Args& args, const Real* a, const Real* b, int begin,
                                                  int end) {
    Column<Real> sums = {};
    for (int j = begin; j < end; ++j) {
      const Column<Real> x = *reinterpret_cast<const Column<Real>*>(a + j * args.padded_rows);
      const Real y = b[j * args.cols];
      MXREF_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if constexpr (sizeof(Real) == sizeof(double)) {
          sums.of_row[i] = __builtin_fma(x.of_row[i], y, sums.of_row[i]);
        } else {
          sums.of_row[i] = __builtin_fmaf(x.of_row[i], y, sums.of_row[i]);
        }
      }
    }
    return sums;
  }

  static MXREF_DEVICE float output_at(const Args& args, int64_t element) {
    if (args.format == Format::f32) return static_cast<const float*>(args.out)[element];
    const uint32_t code = static_cast<const uint16_t*>(args.out)[element];
    return args.format == Format::bf16 ? float_of(code << 16) : to_float(Format::f16, code);
  }

  static MXREF_DEVICE void run(const Args& args) {
    const int64_t blocks_across = ceil_div(args.cols, kCols);
    const int64_t band = wave::block_index() / blocks_across * kBands + wave::thread_index() / kCols;
    const int64_t col = wave::block_index() % blocks_across * kCols + wave::thread_index() % kCols;
    if (col >= args.cols || band * kGlanceRows >= args.rows) return;
    const float bias = args.bias != nullptr ? args.bias[col] : 0;
    Glance* const result = args.glances + band * args.cols + col;
    const int* const ends = args.rules.section_ends;
    const int64_t rows_left = args.rows - band * kGlanceRows;
    const auto rows = static_cast<int>(rows_left < kGlanceRows ? rows_left : kGlanceRows);
    Glance total;
    MXREF_NO_UNROLL
    for (int place = 0; place < rows; place += kAtOnce) {
      const int64_t first = band * kGlanceRows + place;
      const Column<double> products =
          inner_products(args, args.a_values + first, args.b_values + col, 0, args.k_count);
      const float* const a = args.a_numbers + first;
      const float* const b = args.b_numbers + col;
      const Column<float> magnitudes = inner_products(args, a, b, 0, ends[kMagnitudes]);
      const Column<float> cuts = inner_products(args, a, b, ends[kMagnitudes], ends[kCuts]);
      const Column<float> last_bits = inner_products(args, a, b, ends[kCuts], ends[kLastBits]);
      const Column<float> tops = inner_products(args, a, b, ends[kLastBits], ends[kTops]);
      MXREF_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (place + i >= rows) continue;
        const int64_t element = (first + i) * args.cols + col;
        const float acc = args.acc != nullptr ? args.acc[element] : 0;
        const auto exact = static_cast<float>(products.of_row[i] + acc + bias);
        total.add(glance(args.rules, exact, output_at(args, element), magnitudes.of_row[i], cuts.of_row[i],
                         last_bits.of_row[i], tops.of_row[i], acc * acc + bias * bias),
                  place + i);
      }
    }
    *result = total;
  }
};

}  // namespace mxref::device::kernels
