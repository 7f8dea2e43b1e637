// The entries to the Highway code, which picks the instruction set at run time.
#pragma once

#include <array>
#include <optional>

#include "reference/dot_problem.h"
#include "reference/scale_rule.h"
#include "reference/simd/pieces.h"

namespace mxref::simd {

// The value of each e4m3 scale, which comes too often to be decoded each time.
inline constexpr auto kE4m3Values = [] {
  std::array<float, 256> values = {};
  for (uint32_t code = 0; code < values.size(); ++code) values[code] = to_float(Format::e4m3, code);
  return values;
}();

// `out` is the whole matrix.
void dequantize_piece(const MatrixView& matrix, const Piece& piece, ScaleDecode how, Format out_format,
                      uint8_t* out);

// The largest magnitude in the piece; NaN if it holds one, unless those are ignored.
float amax_of_piece(const MatrixView& values, const Piece& piece, bool ignore_nans);

// Where one matrix is quantized to. `codes` and `scales` are the whole matrices.
struct QuantizedMatrix {
  uint8_t* codes = nullptr;
  uint8_t* scales = nullptr;
  float second_scale = 1;            // Under e4m3 scales.
  std::optional<float> shared_amax;  // Takes the place of every tile's own.
};

// `values` has no scales, but has the tile to use.
void quantize_piece(const MatrixView& values, const Piece& piece, const Quantizer& quantizer,
                    const QuantizedMatrix& out);

// The dots keep whole rows in their working memory, hence a limit on K.
inline constexpr int64_t kMaxDotK = 1 << 18;
void hardware_dot(const DotProblem& problem, const Arithmetic& how);
void exact_dot(const DotProblem& problem, const DotOptions& options);

}  // namespace mxref::simd
