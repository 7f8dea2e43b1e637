// out = acc + a b^T + bias, with the bits of a named target.
#pragma once

#include <optional>
#include <string>

#include "reference/dot_options.h"
#include "reference/scaled_tensor.h"

namespace mxref::inline reference {

// `a` is [M, K] and `b` [N, K], with K % 32 == 0. `a` may also be [K], or have leading dimensions; with just
// one, `b` may have it too.
struct DotInputs {
  ScaledTensor a;
  ScaledTensor b;
  std::optional<Tensor> acc;   // Shaped as the output; f32, bf16 or f16.
  std::optional<Tensor> bias;  // [N]; f32, bf16 or f16.
};

// Refuses inputs that do not fit together.
void check_shapes(const DotInputs& inputs);

// [M, N] or [batch, M, N], after that check.
Shape output_shape(const DotInputs& inputs);

// The length of the runs of k over which neither operand's scale changes; kWhole if none does along K.
int64_t shared_scale_width(const DotInputs& inputs);

// Why the target cannot take these operands under these options; nothing if it can.
std::optional<std::string> why_refused(const DotInputs& inputs, const DotOptions& options);

// For any target but `exact`. Throws what why_refused says.
Arithmetic arithmetic_of(const DotInputs& inputs, const DotOptions& options);

// Whether the target takes these operands, but reads an Inf or a NaN that they hold as a number. Its output
// is then no evidence of a right kernel.
bool loses_special_codes(const DotInputs& inputs, const DotOptions& options);

// Vectorised and threaded. The result depends on nothing but the arguments.
Tensor dot(const DotInputs& inputs, const DotOptions& options = {});

// The same by the scalar definitions alone, and hundreds of times slower.
Tensor dot_by_definition(const DotInputs& inputs, const DotOptions& options = {});

}  // namespace mxref::inline reference
