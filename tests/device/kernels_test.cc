// What the differential suite leaves out: recorded hardware, random shapes and options, and refusals.
#include "device/dot.h"
#include "device/linear.h"
#include "device/ops.h"
#include "io/safetensors.h"
#include "reference/dot_options.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"
#include "tests/support/operands.h"

namespace mxref::device {
namespace {

using test::Codes;
using test::pick;
using test::random_operand;

constexpr test::OperandSpec kPlain = {.format = Format::bf16, .least_scale = 1, .most_scale = 0};

void require_same(const Tensor& actual, const Tensor& expected) {
  REQUIRE(test::first_difference(actual, expected) == "none");
}

Codes any_codes(Random& random) {
  return pick(random, {Codes::gaussian, Codes::uniform, Codes::sparse, Codes::nonfinite});
}

TEST_CASE("the device's dot gives what Triton gave on an H100") {
  const auto device = open_device(DeviceKind::cpu);
  for (const std::string file : {"dot_scaled-e4m3_e4m3-edges", "dot_scaled-e5m2_e4m3-wide", "dot-e4m3"}) {
    const io::TensorSet set =
        io::read_safetensors(test::source_file("data/vectors/h100-triton/" + file + ".safetensors"));
    const auto operand = [&](const std::string& side) {
      return ScaledTensor(set.at(side), set.find(side + "_scale"),
                          {parse<Format>(lookup(set.metadata, side + "_format").value_or("e4m3"))});
    };
    const DotOptions options = {.target = file == "dot-e4m3" ? Target::sm90_fp8 : Target::sm90_bf16,
                                .scale_decode = ScaleDecode::flush};
    CAPTURE(file);
    require_same(dot_on_device(*device, {operand("a"), operand("b")}, options), set.at("out"));
  }
}

TEST_CASE("the device's dot equals the scalar definition on random problems") {
  const auto device = open_device(DeviceKind::cpu);
  Random random(7);
  std::map<Target, int> taken;
  for (int trial = 0; trial < 400; ++trial) {
    using enum Format;
    const auto target = static_cast<Target>(random.between(1, std::ssize(all<Target>()) - 1));
    const int64_t batch = random.between(1, 2);
    const int64_t k = kMxBlock * random.between(1, 4);
    // The first two put sums at the edges of the range that the fast passes take.
    const int middle = pick(random, {76, 184, 127, 127});
    const auto operand = [&](const Shape& shape) {
      const Format format = target == Target::gfx942_fp8
                                ? pick(random, {e4m3fnuz, e5m2fnuz})
                                : pick(random, {e4m3, e4m3, e5m2, e2m3, e3m2, e2m1, bf16, f16});
      const int spread = spec(format).bits() == 16 ? -1 : pick(random, {1, 8, 70});
      // Float scales of wide tiles show in which order, and how often, software applies them.
      const bool floats = trial % 4 == 1;
      return random_operand(random, shape,
                            {format,
                             any_codes(random),
                             floats ? DType::f32 : DType::e8m0,
                             middle - spread,
                             middle + spread,
                             {1, floats ? 128 : 32}});
    };
    DotInputs inputs = {operand({batch, random.between(1, 9), k}),
                        operand(trial % 2 == 0 ? Shape{11, k} : Shape{batch, 11, k})};
    DotOptions options = {
        .target = target,
        .scaling = pick(random, {Scaling::automatic, Scaling::automatic, Scaling::software}),
        .order = test::random_order(random)};
    if (target != Target::sm90_bf16) options.order.k_width = 0;
    if (why_refused(inputs, options)) continue;
    if (trial % 3 == 0) {
      inputs.acc =
          random_operand(random, output_shape(inputs), {bf16, any_codes(random), DType::e8m0, 1, 0}).codes();
    }
    CAPTURE(trial);
    require_same(dot_on_device(*device, inputs, options), dot_by_definition(inputs, options));
    ++taken[target];
  }
  CHECK(taken.size() == all<Target>().size() - 1);
}

TEST_CASE("the products equal the reference on random shapes, codes and scales") {
  const auto device = open_device(DeviceKind::cpu);
  Random random(11);
  for (int trial = 0; trial < 48; ++trial) {
    const int64_t m = random.between(1, 40);
    const int64_t n = random.between(1, 70);
    const int64_t k = kMxBlock * random.between(1, 12);
    const int spread = pick(random, {2, 30, 127});
    const auto mx = [&](int64_t rows, Format format) {
      return random_operand(random, {rows, k},
                            {format,
                             any_codes(random),
                             DType::e8m0,
                             127 - spread,
                             128 + spread,
                             {pick(random, {1, 32}), kMxBlock}});
    };
    const bool fused = trial % 2 == 0;
    const ScaledTensor x = fused ? random_operand(random, {m, k}, kPlain) : mx(m, Format::e4m3);
    const ScaledTensor w = mx(n, trial % 4 == 1 ? Format::e2m1 : Format::e4m3);
    const DeviceTensor y(*device, pick(random, {DType::f32, DType::bf16}), {m, n});
    const DotOptions stated = fused ? ops::linear_gemm({*device, x}, {*device, w}, y, ScaleDecode::ocp,
                                                       trial / 2 % ops::linear_tiles().size())
                                    : ops::scaled_gemm({*device, x}, {*device, w}, y);
    CAPTURE(trial, m, n, k);
    require_same(y.download(), dot({x, w}, stated));
  }
}

TEST_CASE("a Linear follows its rules, and a second load step changes nothing") {
  const auto device = open_device(DeviceKind::cpu);
  Random random(3);
  const ScaledTensor weight = random_operand(random, {4, 96}, {});
  Linear layer(*device, weight);
  CHECK(layer.path() == model::LinearPath::dequantize_each_step);
  layer.process_after_loading();
  const uint8_t* const loaded = layer.weight().codes.data();
  layer.process_after_loading();
  CHECK(layer.path() == model::LinearPath::plain);
  CHECK(layer.weight().codes.data() == loaded);
  CHECK(Linear(*device, weight, {{.k_alignment = 32}}).path() == model::LinearPath::dot_scaled);
  CHECK_THROWS_WITH(layer.reload(random_operand(random, {5, 96}, {})),
                    Says("was loaded with [4, 96] of e4m3"));
  CHECK_THROWS_WITH(Linear(*device, weight, {{.k_alignment = 0}}), Says("k-alignment must be positive"));
}

TEST_CASE("operands that a kernel cannot take are refused") {
  const auto device = open_device(DeviceKind::cpu);
  const DeviceMatrix x(*device, Format::bf16, 2, 64);
  const DeviceMatrix w(*device, Format::e4m3, 3, 64, DType::e8m0);
  const DeviceTensor y(*device, DType::f32, {2, 3});
  CHECK_THROWS_WITH(DeviceMatrix(*device, Format::bf16, 2, 48), Says("multiple of 32, not 48"));
  CHECK_THROWS_WITH(DeviceMatrix(*device, Format::bf16, kMaxDeviceSide + 1, 32),
                    Says("past the kernels' limit"));
  CHECK_THROWS_WITH(DeviceMatrix(*device, Format::e4m3, 2, 96, DType::e8m0, {1, 96}), Says("not 1x96"));
  CHECK_THROWS_WITH(ops::scaled_gemm(x, w, y), Says("needs e4m3 activations"));
  CHECK_THROWS_WITH(ops::block_scaled_gemm(w, w, y), Says("f32 scales 128 wide"));
  CHECK_THROWS_WITH(ops::linear_gemm({*device, Format::bf16, 2, 32}, w, y), Says("K differs"));
  CHECK_THROWS_WITH(ops::linear_gemm(x, w, {*device, DType::f32, {3, 2}}), Says("F32 or BF16 [2, 3]"));
  CHECK_THROWS_WITH(ops::dequantize(w, x), Says("of its input's shape"));
  CHECK_THROWS_WITH(ops::quantize(x, {*device, Format::e4m3, 2, 64, DType::e8m0}, ScaleRule::vllm_f32),
                    Says("does not give"));
  CHECK_THROWS_WITH(y.upload(Tensor::zeros(DType::f32, {7})), Says("does not fit"));
  CHECK_THROWS_WITH(dot_device(DeviceKind::cuda, Target::exact), Says("on the CPU only"));
  CHECK(dot_device(DeviceKind::automatic, Target::exact) == DeviceKind::cpu);
}

TEST_CASE("auto takes a device that opens, and gives the reason for each better one") {
  const DeviceInfo best = open_device()->info();
  std::vector<std::string> reasons;
  for (const DeviceKind kind : {DeviceKind::hip, DeviceKind::cuda}) {
    if (kind == best.kind) break;
    CHECK_THROWS_WITH(open_device(kind), best.passed_over.at(reasons.size()));
    reasons.push_back(best.passed_over.at(reasons.size()));
    CHECK(reasons.back().starts_with(fmt::format("device {}: ", name(kind))));
  }
  CHECK(reasons == best.passed_over);
}

}  // namespace
}  // namespace mxref::device
