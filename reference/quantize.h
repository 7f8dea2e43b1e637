// Plain tensors to block-scaled ones.
#pragma once

#include "reference/scale_rule.h"
#include "reference/scaled_tensor.h"

namespace mxref::inline reference {

// What is left out follows from the rest, and is otherwise MX: e8m0 scales over 1x32, by the rule `rceil`.
struct QuantizeOptions {
  MXREF_REQUEST;
  MXREF_OPTION(
      BlockFormat, format, Format::e4m3,
      "e4m3, e5m2, their fnuz forms, e2m3, e3m2 or e2m1; or nvfp4, fp8-block, fp8-channel or fp8-tensor",
      .print = short_name);
  MXREF_OPTION(std::optional<Tile>, tile, {},
               "The scale tile: 1x32 (default), 32x32, 1x128, 128x128, 1x16, row, tensor, ...",
               .key = "block");
  MXREF_OPTION(std::optional<ScaleRule>, rule, {},
               "The scale rule, by default rceil, or plain-f32 for float scales:");
  MXREF_OPTION(Overflow, overflow, Overflow::saturate, "What the element cast does past its range:");
  MXREF_OPTION(std::optional<ScaleFormat>, scale_dtype, {},
               "e8m0, f32, bf16 or f16; or e4m3, which brings a second scale");
};

// `stated` with what it leaves out filled in, and checked. `stated` may be an element format alone. A row or
// a tensor gets f32 scales, a tile 16 wide gets e4m3 scales, and e4m3 scales get a second scale.
BlockFormat completed_format(BlockFormat stated, std::optional<Tile> tile, std::optional<ScaleFormat> scale);

// f32, bf16 or f16.
bool is_quantizable(DType dtype);

// Codes and scales get the dtype_of their formats. Each matrix of a batch has its own second scale.
// For some rows of a matrix, `matrix_amax` is the largest magnitude in all of it.
ScaledTensor quantize(const Tensor& tensor, const QuantizeOptions& options = {},
                      std::optional<float> matrix_amax = {});

// The format that it makes. Refuses options that contradict each other.
BlockFormat format_to_make(const QuantizeOptions& options);

// Whether any scale of that format depends on the whole matrix.
constexpr bool needs_matrix_amax(const BlockFormat& format) {
  return format.second != SecondScale::none || format.tile == kTensorTile;
}

// The largest magnitude in each matrix of an f32, bf16 or f16 tensor; NaN for one that holds a NaN,
// unless `rule` ignores those.
std::vector<float> amax_of_matrices(const Tensor& tensor, std::optional<ScaleRule> rule = {});

// What vLLM does to an e4m3 weight on gfx942: the same bytes as e4m3fnuz, -0 as 0, and scales doubled.
// As there, NaN codes become +-480, and the scale bytes 254 and 255 become 255, NaN.
ScaledTensor to_fnuz(const ScaledTensor& tensor);

}  // namespace mxref::inline reference
