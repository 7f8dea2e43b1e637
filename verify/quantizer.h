// What a quantizer did to make its codes and scales, and whether that is right.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "io/stored.h"
#include "reference/dot_options.h"
#include "reference/scale_rule.h"
#include "verify/provenance.h"

namespace mxref::verify {

// docs/quantizers.md describes each kind. Those that `diff` has too are spelt as there.
enum class QuantizerFaultKind : uint8_t {
  scale_rule,
  payload_scale,
  tie_rule,
  overflow_policy,
  underflow,
  scale_transposed,
  scale_layout,
  scale_stride,
  scale_block,
  scale_bias,
  unwritten_output,
  unrounded_input,
};
Names<QuantizerFaultKind> names_of(QuantizerFaultKind);

struct QuantizerFault {
  QuantizerFaultKind kind = QuantizerFaultKind::scale_rule;
  std::string detail;
};

// One choice that a quantizer makes, and what the data shows of it.
struct QuantizerTrait {
  std::string kind;                  // scale-rule, payload-scale, tie-rule, overflow-policy or underflow.
  std::vector<std::string> fitting;  // The behaviours that give every scale or code; empty if none does.
  std::vector<std::string> not_ruled_out;  // Faulty ones that fit too, beside sound ones.
  bool shown = true;                       // False if all that were tried fit.
  bool faulty = false;                     // Only known bugs fit, or only others than the one asked for.
};

// The scales or the codes that no behaviour accounts for.
struct Misfits {
  struct Example {
    Shape index;      // Row and column.
    float input = 0;  // The element, or the tile's largest magnitude.
    uint32_t actual = 0;
    uint32_t expected = 0;
  };

  std::string closest;  // The behaviour with the fewest,
  int64_t count = 0;    // their number,
  std::vector<Example> examples;
};

struct QuantizerReport {
  bool passes = false;  // Every scale and code is accounted for, and there are no `faults`.
  Shape shape;
  Format format = Format::e4m3;
  Tile tile;
  // Where scales were stored wrongly, these are of the scales that the codes were made for.
  std::vector<QuantizerTrait> traits;
  Misfits scales;
  Misfits codes;  // Judged under the scales that came with them, except in tiles that hold NaN or Inf.
  Provenance provenance;
  bool exact = true;  // False if a trait fits only within a bound.
  std::vector<QuantizerFault> faults;
  std::vector<QuantizerFault> allowed;  // Faults of the kinds that the options allow.

  bool is_unexplained() const { return scales.count > 0 || codes.count > 0; }
};

struct QuantizerOptions {
  MXREF_REQUEST;
  MXREF_OPTION(std::optional<ScaleRule>, rule, {}, "Pass only this scale rule:");
  MXREF_OPTION(std::optional<Overflow>, overflow, {}, "Pass only this policy:");
  MXREF_OPTION(std::vector<QuantizerFaultKind>, allow, {},
               "Pass an output that faults of these kinds explain:");
};

// `mxref diff-quantize`
struct QuantizerRequest {
  MXREF_REQUEST;
  MXREF_OPTIONS(QuantizerOptions, options, "", "");
  MXREF_OPTION(std::optional<Format>, in_dtype, {}, "What an input of 16-bit integers holds: bf16 or f16",
               .parse = parse_output_format);
  MXREF_OPTIONS(io::StoredAs, stored, "",
                "How the quantizer's output is stored, where its metadata does not say");
};

// `input` is f32, bf16 or f16. The scales are e8m0, f32, bf16 or f16.
QuantizerReport diff_quantizer(const Tensor& input, const ScaledTensor& quantized,
                               const QuantizerOptions& options = {});

// The same for the tensor `name`, or without one for the only tensor of `output` that has scales.
QuantizerReport diff_quantizer(const io::TensorSet& input, const io::TensorSet& output, std::string name,
                               const QuantizerRequest& request = {});

Json to_json(const QuantizerReport& report);
std::string to_text(const QuantizerReport& report);

}  // namespace mxref::verify
