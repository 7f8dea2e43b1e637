// The entries to the Highway code, which picks the instruction set at run time.
#pragma once

#include "reference/dot_problem.h"
#include "reference/scale_rule.h"
#include "reference/simd/pieces.h"

namespace mxref::simd {

// `out` is the whole matrix.
void dequantize_piece(const MatrixView& matrix, const Piece& piece, ScaleDecode how, Format out_format,
                      uint8_t* out);

// `values` has no scales, but has the tile to use. `codes` and `scales` are the whole matrices.
void quantize_piece(const MatrixView& values, const Piece& piece, const Quantizer& quantizer, uint8_t* codes,
                    uint8_t* scales);

// The dots keep whole rows in their working memory, hence a limit on K.
inline constexpr int64_t kMaxDotK = 1 << 18;
void hardware_dot(const DotProblem& problem, const Arithmetic& how);
void exact_dot(const DotProblem& problem, const DotOptions& options);

}  // namespace mxref::simd
