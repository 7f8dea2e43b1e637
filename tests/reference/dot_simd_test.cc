// The Highway dots against their scalar definitions.
#include <cstdlib>

#include "reference/dequantize.h"
#include "reference/dot.h"
#include "reference/dot_options.h"
#include "reference/quantize.h"
#include "tests/reference/each_target.h"
#include "tests/support/operands.h"

namespace mxref::test {
namespace {

// $MXREF_TEST_EFFORT multiplies the number of random cases.
int cases(int usual) {
  const char* effort = std::getenv("MXREF_TEST_EFFORT");
  return usual * static_cast<int>(effort == nullptr ? 1 : parse_integer(effort, "the effort", 1, 100000));
}

OperandSpec random_spec(Random& random) {
  OperandSpec operand{.format = static_cast<Format>(random.between(0, static_cast<int>(Format::f16)))};
  operand.codes =
      pick(random, {Codes::gaussian, Codes::gaussian, Codes::uniform, Codes::sparse, Codes::nonfinite});
  operand.scale_type = pick(random, {DType::e8m0, DType::e8m0, DType::e8m0, DType::e8m0, DType::f32});
  // None; equal; usual; wide; subnormal results; overflowing results; tiny; anything.
  std::tie(operand.least_scale, operand.most_scale) = pick<std::pair<int, int>>(
      random, {{1, 0}, {127, 127}, {118, 122}, {100, 150}, {45, 62}, {178, 190}, {0, 8}, {0, 255}});
  operand.tile = pick<Tile>(random, {{1, 32}, {1, 32}, {1, 32}, {32, 32}, {1, 128}, {128, 128}, {3, 64}});
  if (random.between(0, 2) == 0) vary_block_format(random, operand);
  return operand;
}

DotOptions random_options(Random& random, Target target) {
  return {.target = target,
          .out = pick(random, {Format::f32, Format::f32, Format::f32, Format::bf16, Format::f16}),
          .scale_decode = static_cast<ScaleDecode>(random.between(0, 3)),
          .scaling =
              pick(random, {Scaling::automatic, Scaling::automatic, Scaling::dot_scaled, Scaling::software}),
          .order = random_order(random),
          .fast_math = random.between(0, 3) == 0,
          .fp16_ovfl = random.between(0, 7) == 0};
}

Tensor random_addend(Random& random, const Shape& shape) {
  const Codes codes = pick(random, {Codes::gaussian, Codes::uniform, Codes::sparse, Codes::nonfinite});
  return random_operand(random, shape, {pick(random, {Format::f32, Format::bf16}), codes, DType::e8m0, 1, 0})
      .codes();
}

std::string described(const DotInputs& in, const DotOptions& options) {
  std::string text = fmt::format("{} {} x {} {}", to_string(in.a.block_format()), to_string(in.a.shape()),
                                 to_string(in.b.block_format()), to_string(in.b.shape()));
  for (const auto& [key, value] : to_metadata(options)) text += fmt::format(" {}={}", key, value);
  return text;
}

void check_against_definition(const DotInputs& inputs, const DotOptions& options, int variant) {
  INFO(described(inputs, options));
  const Tensor expected = dot_by_definition(inputs, options);
  on_each_simd_target([&] { REQUIRE(first_difference(dot(inputs, options), expected) == "none"); }, variant);
}

TEST_CASE("dot equals its definition for random formats, scales, options and ragged sizes") {
  const Target target = GENERATE(from_range(all<Target>()));
  for (int seed = 0; seed < cases(target == Target::exact ? 800 : 200); ++seed) {
    INFO("seed " << seed);
    Random random(seed, static_cast<uint64_t>(target));
    OperandSpec a;
    OperandSpec b;
    DotOptions options;
    do {
      a = random_spec(random);
      b = random_spec(random);
      if (random.between(0, 1) == 0)
        std::tie(b.least_scale, b.most_scale) = std::pair(a.least_scale, a.most_scale);
      options = random_options(random, target);
    } while (why_refused({random_operand(random, {1, 64}, a), random_operand(random, {1, 64}, b)}, options));

    const int64_t m = pick(random, {1, 2, 5, 9, 19});
    const int64_t n = pick(random, {1, 7, 16, 17, 35});
    const int64_t k = round_up(32 * random.between(1, 7), options.order.k_width == 8 ? 64 : 32);
    const Shape batch = random.between(0, 9) == 0 ? Shape{2} : Shape{};
    const auto batched = [&](int64_t rows, int64_t cols) {
      Shape shape = batch;
      shape.insert(shape.end(), {rows, cols});
      return shape;
    };
    DotInputs inputs{random_operand(random, batched(m, k), a), random_operand(random, batched(n, k), b)};
    if (random.between(0, 3) == 0) make_cancel(random, inputs);
    if (random.between(0, 2) == 0) inputs.acc = random_addend(random, batched(m, n));
    if (random.between(0, 3) == 0) inputs.bias = random_addend(random, {n});
    check_against_definition(inputs, options, seed);
  }
}

TEST_CASE("dot equals its definition where the output is cut into many blocks") {
  Random random(1);
  const auto [m, n, k] =
      GENERATE(table<int, int, int>({{1100, 37, 64}, {3, 2100, 64}, {2100, 3, 64}, {17, 33, 4608}}));
  const DotInputs inputs{random_operand(random, {m, k}, {}),
                         random_operand(random, {n, k}, {.tile = {32, 32}})};
  for (const Target target : {Target::exact, Target::gfx950})
    check_against_definition(inputs, {.target = target}, 1);
}

TEST_CASE("results do not follow the host's flush-to-zero or rounding mode") {
  Random random(2);
  const OperandSpec tiny{.least_scale = 50, .most_scale = 56};
  const DotInputs inputs{random_operand(random, {40, 64}, tiny), random_operand(random, {500, 64}, tiny)};
  const ScaledTensor subnormal = random_operand(random, {600, 256}, {.least_scale = 0, .most_scale = 3});
  const auto results = [&] {
    std::vector<Tensor> tensors = {dequantize(subnormal, Format::f32)};
    tensors.push_back(quantize(tensors[0]).codes());
    for (const Target target : {Target::exact, Target::gfx950, Target::sm90_bf16, Target::sm90_fp8}) {
      tensors.push_back(dot(inputs, {.target = target}));
    }
    return tensors;
  };
  const std::vector<Tensor> expected = results();
  const DefaultFloatMode restore;
  std::fesetround(FE_UPWARD);
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
  CHECK(results() == expected);
  CHECK(std::fegetround() == FE_UPWARD);
}

}  // namespace
}  // namespace mxref::test
