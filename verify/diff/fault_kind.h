// The names of faults. docs/diagnosis.md describes each kind.
#pragma once

#include <string>

#include "base/names.h"
#include "reference/tensor.h"

namespace mxref::verify {

// Explanations that fit equally well are listed in this order.
enum class FaultKind : uint8_t {
  unwritten_output,
  stray_store,
  stale_input,
  scale_decode,
  scale_transposed,
  scale_as_number,
  fnuz,
  nibble_order,
  k_range,
  scale_layout,
  scale_stride,
  scale_block,
  shard_cuts_block,
  scale_ignored,
  scale_bias,
  scale_rounded,
  scale_spill,
  payload_layout,
  padding_read,
  special_code,
  subnormal_flush,
  element_format,
  epilogue,
  output_rounding,
  narrow_accumulation,
  fast_accumulation,
  tf32,
  quantized_activations,
  other_arithmetic,
};

Names<FaultKind> names_of(FaultKind);

inline constexpr char kBothOperands[] = "a and b";

struct NamedFault {
  FaultKind kind = FaultKind::k_range;
  std::string operand;  // "a", "b", kBothOperands, or empty.
  std::string detail;
};

// "kind (operand)", and the same with ": detail".
std::string label_of(const NamedFault& fault);
std::string to_string(const NamedFault& fault);
using reference::to_string;  // Which this would hide.

}  // namespace mxref::verify
