// quantize and dequantize over a whole file.
#pragma once

#include "reference/files/tensor_set.h"

namespace mxref {

// Both take the settings tensor (only that one), tp, rank and axis (one rank's share of it), layout and
// scale_layout. Without `tensor`, whatever they have no work on passes through unchanged.

// Each float tensor x becomes x and x_scale. Takes the settings of quantize_options, and to_fnuz.
TensorSet quantize_set(const TensorSet& set, const Metadata& settings);

// Each tensor that has scales becomes plain floats. Takes out_dtype, scale_decode, format and block.
TensorSet dequantize_set(const TensorSet& set, const Metadata& settings);

}  // namespace mxref
