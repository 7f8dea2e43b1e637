#include "verify/quantizer.h"

#include <algorithm>

#include "base/advice.h"
#include "base/parallel.h"
#include "io/conventions.h"
#include "io/transform.h"
#include "verify/quantizer/explain.h"

namespace mxref::verify {

// clang-format off
Names<QuantizerFaultKind> names_of(QuantizerFaultKind) {
  using enum QuantizerFaultKind;
  static constexpr Name<QuantizerFaultKind> kRows[] = {
      {scale_rule, "scale-rule"}, {payload_scale, "payload-scale"}, {tie_rule, "tie-rule"},
      {overflow_policy, "overflow-policy"}, {underflow, "underflow"}, {scale_transposed, "scale-transposed"},
      {scale_layout, "scale-layout"}, {scale_stride, "scale-stride"}, {scale_block, "scale-block"},
      {scale_bias, "scale-bias"}, {unwritten_output, "unwritten-output"}, {unrounded_input, "unrounded-input"},
  };
  return {"kind of fault", kRows};
}
// clang-format on

QuantizerReport diff_quantizer(const Tensor& input, const ScaledTensor& quantized,
                               const QuantizerOptions& options) {
  const DefaultFloatMode mode;
  if (spec(format_of(input.dtype()).value_or(Format::e4m3)).bits() < 16)
    fail("the input is {}, but must be F32, BF16 or F16", name(input.dtype()));
  if (!quantized.scales() || spec(quantized.format()).bits() > 8)
    fail("the quantizer's output must be codes of 8 bits or fewer, with scales");
  if (input.shape() != quantized.shape())
    fail("the input is {}, but the codes are {}", to_string(input.shape()), to_string(quantized.shape()));
  const BlockFormat format = quantized.block_format();
  if (format.scale == ScaleFormat::e4m3 || format.is_exact_only()) {
    fail("the known quantizers make e8m0, f32, bf16 or f16 scales, and no second one, but this is {}",
         to_string(format));
  }

  const quantizer::Account account = quantizer::explain(quantizer::Tiles(input, quantized), options);
  QuantizerReport report{.shape = input.shape(),
                         .format = quantized.format(),
                         .tile = quantized.tile(),
                         .scales = account.scales.misfits,
                         .codes = account.codes.misfits,
                         .exact = account.scales.exact && account.codes.exact};
  for (const quantizer::Finding* finding : {&account.scales, &account.codes})
    report.traits.insert(report.traits.end(), finding->traits.begin(), finding->traits.end());
  for (const auto* faults : {&account.faults, &account.scales.faults, &account.codes.faults}) {
    for (const QuantizerFault& fault : *faults)
      (quantizer::allows(options, fault.kind) ? report.allowed : report.faults).push_back(fault);
  }
  report.passes = report.faults.empty() && !report.is_unexplained();
  return report;
}

QuantizerReport diff_quantizer(const io::TensorSet& input, const io::TensorSet& output, std::string name,
                               const QuantizerRequest& request) {
  if (name.empty()) {
    std::vector<std::string> scaled;
    for (const auto& [tensor, unused] : output.tensors) {
      if (find_weight(output, tensor)) scaled.push_back(tensor);
    }
    if (scaled.size() != 1) {
      fail("the quantizer's output has {} tensors x with scales x_scale; it needs one, or name it with {}",
           scaled.size(), option_text("tensor"));
    }
    name = scaled.front();
  }
  const ScaledTensor quantized = read_weight(output, name, request.stored);
  const std::string source = input.tensors.size() == 1 ? input.tensors.begin()->first : name;
  const Tensor values = within("the quantizer's input", [&] {
    const auto how = from_metadata<io::StoredAs>(input.metadata, source + "_");
    return io::as_floats(dense_plain(stored_tensor(input, source), how, source), request.in_dtype);
  });
  QuantizerReport report = diff_quantizer(values, quantized, request.options);
  report.provenance.tensor = name;
  return report;
}

}  // namespace mxref::verify
