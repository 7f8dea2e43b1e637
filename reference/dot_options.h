// The options of a dot product.
#pragma once

#include <optional>

#include "base/fields.h"
#include "reference/target.h"

namespace mxref::inline reference {

// f32, bf16 or f16.
Format parse_output_format(std::string_view text);

// "chain", or a comma-separated list of: tile=W (a fresh accumulator for each tile), split=W, panels=PxW,
// tree=PxW, promote=W, scale-every=W, k-width=W, b-first, joined, fma, bias-after.
void from_text(std::string_view text, Order& order);
std::string to_string(const Order& order);

// Why no operands can be added in this order; nothing if some can.
std::optional<std::string> why_invalid(const Order& order);

struct DotOptions {
  MXREF_REQUEST;
  MXREF_OPTION(Target, target, Target::gfx950, "The arithmetic:");
  MXREF_OPTION(Format, out, Format::f32, "The output: f32, bf16 or f16", .key = "out_dtype",
               .parse = parse_output_format);
  MXREF_OPTION(ScaleDecode, scale_decode, ScaleDecode::ocp, "How software reads the scale bytes 0 and 255:");
  MXREF_OPTION(Scaling, scaling, Scaling::automatic, "Where scales are applied:");
  MXREF_OPTION(Order, order, {},
               "The summation order: chain, or a list of tile=W, split=W, panels=PxW, tree=PxW, promote=W, "
               "scale-every=W, k-width=W, b-first, joined, fma, bias-after");
  MXREF_OPTION(bool, fast_math, false, "Triton's fast_math: software does not test for the scale byte 255");
  MXREF_OPTION(bool, fp16_ovfl, false, "AMD's MODE.FP16_OVFL: NaN becomes 0, and Inf the largest f32");

  friend constexpr bool operator==(const DotOptions&, const DotOptions&) = default;
};

// The target and the order, and then each option of the arithmetic that is not the default: "gfx950, order
// chain, scaling software".
std::string to_string(const DotOptions& options);

}  // namespace mxref::inline reference
