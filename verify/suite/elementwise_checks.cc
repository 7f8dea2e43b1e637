#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "device/ops.h"
#include "io/safetensors.h"
#include "reference/dequantize.h"
#include "reference/quantize.h"
#include "verify/suite/checks.h"

namespace mxref::verify {

// data/vectors/h100-triton/decode.safetensors, embedded by the build.
std::string_view recorded_decodes();

namespace suite {
namespace {

Tensor recorded(const std::string& tensor) { return io::parse_safetensors({recorded_decodes()}).at(tensor); }

Tensor dequantized(const DeviceMatrix& in,
                   const std::function<void(const DeviceMatrix&, const DeviceMatrix&)>& op) {
  const DeviceMatrix out(in.device(), Format::bf16, in.rows, in.cols);
  op(in, out);
  return out.codes.download();
}

// The one kernel under `how`, and under exp2 the six as well.
void check_dequantize(Checker& checker, const ScaledTensor& weight, ScaleDecode how, const Tensor& expected,
                      Nans nans = Nans::by_bits) {
  const std::string label = fmt::format("{}, {}", to_string(weight.shape()), name(how));
  checker.repeat(label, weight.rows() * weight.cols(), [&](Device& device) {
    const DeviceMatrix in(device, weight);
    const auto one = [&](const DeviceMatrix& from, const DeviceMatrix& to) {
      ops::dequantize(from, to, how);
    };
    checker.require_same("the one kernel's output", dequantized(in, one), expected, nans);
    if (how != ScaleDecode::exp2) return;
    checker.require_same("the six kernels' output", dequantized(in, ops::dequantize_in_six_steps), expected,
                         nans);
  });
}

void check_recorded_pairs(Checker& checker) {
  check_dequantize(checker, all_pairs(), ScaleDecode::exp2, recorded("dequant.e4m3.exp2"), Nans::by_class);
  checker.against("vLLM's chain as recorded on an H100, NaNs alike");
}

void check_all_pairs(Checker& checker) {
  for (const ScaleDecode how : all<ScaleDecode>()) {
    check_dequantize(checker, all_pairs(), how, dequantize(all_pairs(), Format::bf16, how));
  }
  checker.against("the reference");
}

void check_ragged_dequantize(Checker& checker) {
  for (const Tile tile : {Tile{1, 32}, Tile{32, 32}, Tile{128, 128}}) {
    for (const auto& [rows, cols] : {std::pair{1, 32}, {33, 96}, {131, 288}}) {
      const ScaledTensor weight =
          checker.operand(Pattern::extreme_scales, 1, rows, cols, {Format::e4m3, ScaleFormat::e8m0, tile});
      check_dequantize(checker, weight, ScaleDecode::exp2,
                       dequantize(weight, Format::bf16, ScaleDecode::exp2));
    }
  }
  checker.against("the reference");
}

void check_quantize(Checker& checker, const Tensor& values, ScaleRule rule) {
  const ScaledTensor expected = quantize(values, {.rule = rule});
  checker.repeat(fmt::format("{}, {}", to_string(values.shape()), name(rule)), values.size(),
                 [&](Device& device) {
                   const DeviceMatrix out(device, Format::e4m3, values.rows(), values.cols(), DType::e8m0);
                   ops::quantize({device, {values, std::nullopt}}, out, rule);
                   checker.require_same("the scales", out.scales->download(), *expected.scales());
                   checker.require_same("the codes", out.codes.download(), expected.codes());
                 });
  checker.against("the reference");
}

// A block for every `step`th bf16 magnitude from the top down, with smaller ones around it.
Tensor blocks_by_maximum(int step) {
  Tensor values(DType::bf16, {ceil_div(0x8000, step), kMxBlock});
  const auto codes = values.edit<uint16_t>();
  Random random(step);
  for (int64_t row = 0; row < values.rows(); ++row) {
    const int64_t largest = 0x7FFF - row * step;
    for (int i = 0; i < kMxBlock; ++i) {
      const int64_t below = i == row % kMxBlock ? 0 : random.between(0, 20 * 128);
      codes[row * kMxBlock + i] = std::max<int64_t>(largest - below, 0) | random.between(0, 1) << 15;
    }
  }
  return values;
}

void check_quantize_rules(Checker& checker) {
  for (const ScaleRule rule : all<ScaleRule>()) {
    if (spec(rule).gives_f32()) continue;
    check_quantize(checker, blocks_by_maximum(127), rule);  // This step meets Inf.
    check_quantize(checker, checker.operand(Pattern::zero_blocks, 0, 7, 96, kBf16).codes(), rule);
  }
}

void check_upcast(Checker& checker) {
  Tensor bytes(DType::e8m0, {256});
  std::iota(bytes.edit().begin(), bytes.edit().end(), 0);
  checker.repeat("", bytes.size(), [&](Device& device) {
    const DeviceTensor out(device, DType::f32, bytes.shape());
    ops::upcast_scales({device, bytes}, out, ScaleDecode::shift);
    checker.require_same("the shift", out.download(), recorded("e8m0.shift"));
    ops::upcast_scales({device, bytes}, out, ScaleDecode::ocp);
    checker.require_same("the cast", out.download(), recorded("e8m0.cast"), Nans::by_class);
  });
  checker.against("PyTorch's shift and cast as recorded on an H100");
}

}  // namespace

void add_elementwise_checks(std::vector<Check>& checks) {
  const std::string group = "Dequantize, quantize and upcast";
  checks.push_back({group, "one kernel and six, all 65,536 pairs, exp2", check_recorded_pairs});
  checks.push_back({group, "dequantize, all 65,536 pairs, each decode", check_all_pairs});
  checks.push_back({group, "dequantize, ragged sizes, each tile", check_ragged_dequantize});
  checks.push_back({group, "quantize, every bf16 as a block maximum", [](Checker& checker) {
                      check_quantize(checker, blocks_by_maximum(1), ScaleRule::vllm);
                    }});
  checks.push_back({group, "quantize, each rule", check_quantize_rules});
  checks.push_back({group, "upcast, all 256 bytes", check_upcast});
}

}  // namespace suite
}  // namespace mxref::verify
