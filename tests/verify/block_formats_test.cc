// The verdict and the diagnosis on scales other than MX's, against kernels written out here in f32.
#include <algorithm>
#include <numeric>
#include <set>

#include "reference/dequantize.h"
#include "tests/support/catch.h"
#include "tests/support/operands.h"
#include "verify/audit.h"
#include "verify/diff.h"
#include "verify/diff/fault.h"

namespace mxref::verify {
namespace {

using test::pick;

// An operand, and beside it the plain numbers that it was made of. Rows count on through the batch.
struct Operand {
  ScaledTensor tensor;
  std::vector<float> elements;
  std::vector<float> scales;   // One for each element.
  std::vector<float> seconds;  // One for each row; 1 if there is none.
  bool divides = false;

  float second_factor(int64_t row) const { return divides ? 1 / seconds[row] : seconds[row]; }
};

// From 2^least to 2^(least + 4), with any mantissa.
float any_number(Random& random, int least) {
  const auto field = static_cast<uint32_t>(127 + least + random.between(0, 3));
  return float_of(field << 23 | random.between(0, (1 << 23) - 1));
}

// `shape` is [batch, rows, K].
Operand draw_operand(Random& random, const Shape& shape, const BlockFormat& format) {
  const int64_t rows = shape[1];
  const int64_t k_count = shape[2];
  Operand operand{.seconds = std::vector<float>(shape[0] * rows, 1),
                  .divides = format.second == SecondScale::divisor};
  const float spread = spec(format.element).bits() == 4 ? 2 : 16;
  std::vector<uint32_t> codes(element_count(shape));
  for (uint32_t& code : codes) {
    code = from_float(format.element, random.bell() * spread, Overflow::saturate);
    operand.elements.push_back(to_float(format.element, code));
  }
  const Tensor packed = test::pack_codes(format.element, shape, codes);
  if (!format.is_scaled()) {
    operand.tensor = ScaledTensor(packed, std::nullopt);
    operand.scales.assign(codes.size(), 1);
    return operand;
  }

  const Format scale_format = float_format(format.scale);
  const Shape grid = scale_shape(shape, format.tile);
  std::vector<uint32_t> scales(element_count(grid));
  for (uint32_t& code : scales) code = from_float(scale_format, any_number(random, -5));
  for (int64_t row = 0; row < shape[0] * rows; ++row) {
    const int64_t grid_row = row / rows * grid[1] + row % rows / format.tile.rows;
    for (int64_t k = 0; k < k_count; ++k) {
      operand.scales.push_back(to_float(scale_format, scales[grid_row * grid[2] + k / format.tile.cols]));
    }
  }
  operand.tensor =
      ScaledTensor(packed, test::pack_codes(scale_format, grid, scales), {format.element, format.tile});
  if (format.second == SecondScale::none) return operand;

  // One for the tensor, for each matrix, or for each half of each matrix.
  std::vector<float> seconds(pick<int64_t>(random, {1, shape[0], 2 * shape[0]}));
  for (float& second : seconds) second = any_number(random, operand.divides ? 1 : -5);
  for (size_t row = 0; row < operand.seconds.size(); ++row) {
    operand.seconds[row] = seconds[row * seconds.size() / operand.seconds.size()];
  }
  operand.tensor =
      operand.tensor.with_second_scale(Tensor::of(DType::f32, {std::ssize(seconds)}, seconds), format.second);
  return operand;
}

struct Product {
  Operand a;
  Operand b;
  Format out;

  Case as_case() const { return make_case(to_tensors({a.tensor, b.tensor})); }
  std::string text() const {
    return to_string(a.tensor.block_format()) + " x " + to_string(b.tensor.block_format());
  }
};

Product draw_product(Random& random, const BlockFormat& a, const BlockFormat& b) {
  const auto batch = pick<int64_t>(random, {1, 1, 2});
  const auto m = pick<int64_t>(random, {2, 6, 18});
  const auto n = pick<int64_t>(random, {24, 40, 136});
  const auto k = pick<int64_t>(random, {64, 160, 384});
  return {draw_operand(random, {batch, m, k}, a), draw_operand(random, {batch, n, k}, b),
          pick(random, {Format::f32, Format::f32, Format::bf16, Format::f16})};
}

BlockFormat draw_nvfp4(Random& random) {
  BlockFormat format = kNvfp4;
  format.second = pick(random, {SecondScale::factor, SecondScale::divisor});
  return format;
}

// NVFP4, or fp8 with a scale for each row, tensor or 128x128; a third of the time against plain bf16.
Product draw_product(Random& random) {
  BlockFormat a = draw_nvfp4(random);
  BlockFormat b = draw_nvfp4(random);
  if (random.between(0, 2) > 0) {
    const auto scale = pick(random, {ScaleFormat::f32, ScaleFormat::bf16, ScaleFormat::f16});
    a = {Format::e4m3, scale, pick(random, {kRowTile, kTensorTile})};
    b = {Format::e4m3, scale, pick(random, {kRowTile, kTensorTile})};
    if (scale != ScaleFormat::f32 && random.between(0, 2) == 0) {
      a.tile = {1, 128};
      b.tile = {128, 128};
    }
  }
  return draw_product(random, random.between(0, 2) == 0 ? Format::bf16 : a, b);
}

// The output whose element for a row of a and a row of b is sum(a_row, b_row).
template <class Sum>
Tensor output_of(const Product& product, const Sum& sum) {
  const Shape shape = output_shape(product.as_case().inputs);
  std::vector<uint32_t> codes;
  for (int64_t a_row = 0; a_row < shape[0] * shape[1]; ++a_row) {
    for (int64_t n = 0; n < shape[2]; ++n)
      codes.push_back(from_float(product.out, sum(a_row, a_row / shape[1] * shape[2] + n)));
  }
  return test::pack_codes(product.out, shape, codes);
}

// Sums `width` k at a time without scales, scales each such sum, and ends with one alpha for both second
// scales.
Tensor scaled_afterwards(const Product& product, int64_t width) {
  const Operand& a = product.a;
  const Operand& b = product.b;
  const int64_t k_count = a.tensor.cols();
  return output_of(product, [&](int64_t m, int64_t n) {
    float total = 0;
    for (int64_t begin = 0; begin < k_count; begin += width) {
      float sum = 0;
      for (int64_t k = std::min(begin + width, k_count) - 1; k >= begin; --k)
        sum += a.elements[m * k_count + k] * b.elements[n * k_count + k];
      total += sum * (a.scales[m * k_count + begin] * b.scales[n * k_count + begin]);
    }
    if (a.divides && b.divides) return total / (a.seconds[m] * b.seconds[n]);
    return total * (a.second_factor(m) * b.second_factor(n));
  });
}

// Multiplies dequantized operands, in a random order of k.
Tensor dequantized_first(Random& random, const Product& product, Format wide) {
  const Tensor a = cast(dequantize(product.a.tensor, wide), Format::f32);
  const Tensor b = cast(dequantize(product.b.tensor, wide), Format::f32);
  std::vector<int64_t> order(a.cols());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < a.cols(); ++i) std::swap(order[i], order[random.between(0, i)]);
  return output_of(product, [&](int64_t m, int64_t n) {
    float sum = 0;
    for (const int64_t k : order)
      sum += a.view<float>()[m * a.cols() + k] * b.view<float>()[n * a.cols() + k];
    return sum;
  });
}

DiffReport judged(const Product& product, const Tensor& out) {
  return diff(product.as_case(), out, {.blind_spots = false});
}

// What diff says of a kernel that computes `faulty` where `product` is wanted.
std::vector<std::string> causes(const Product& product, const Product& faulty) {
  const DiffReport report = judged(product, scaled_afterwards(faulty, kNvfp4.tile.cols));
  REQUIRE(report.verdict == Verdict::mismatch);
  std::vector<std::string> texts;
  for (const Explanation& explanation : report.explanations) {
    for (const NamedFault& fault : explanation) texts.push_back(to_string(fault));
  }
  return texts;
}

using Texts = std::vector<std::string>;
using Catch::Matchers::VectorContains;

TEST_CASE("right kernels pass on every block format") {
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const Product product = draw_product(random);
    const int64_t widest = std::min({product.b.tensor.tile().cols, product.b.tensor.cols()});
    const Tensor outputs[] = {
        scaled_afterwards(product, 16), scaled_afterwards(product, widest),
        dequantized_first(random, product, Format::bf16),
        // Beside an f32 output, that is taken for TF32.
        dequantized_first(random, product, product.out == Format::f32 ? Format::bf16 : Format::f16),
        dequantized_first(random, product, Format::f32)};
    for (const Tensor& out : outputs) {
      const DiffReport report = judged(product, out);
      INFO("seed " << seed << ", kernel " << &out - outputs << ", " << product.text() << ": "
                   << to_text(report));
      REQUIRE(report.verdict != Verdict::mismatch);
    }
  }
}

TEST_CASE("dividing by a second scale passes where its reciprocal is a round number") {
  Random random(0);
  BlockFormat format = kNvfp4;
  format.second = SecondScale::divisor;
  Product product{draw_operand(random, {1, 6, 32}, format), draw_operand(random, {1, 24, 32}, format),
                  Format::f32};
  const float third = 1.0F / 3;
  REQUIRE(1 / third == 3);
  for (Operand* operand : {&product.a, &product.b}) {
    operand->tensor =
        operand->tensor.with_second_scale(Tensor::of(DType::f32, {1}, std::vector{third}), format.second);
    std::ranges::fill(operand->seconds, third);
  }
  const DiffReport report = judged(product, scaled_afterwards(product, 16));
  CHECK(report.verdict == Verdict::within_bound);
  CHECK(report.reference == "the exact sum");
}

TEST_CASE("each target's output is identical on every block format that it takes") {
  std::set<Target> seen;
  for (int seed = 0; seed < 30; ++seed) {
    Random random(seed);
    const Product product = draw_product(random);
    const DotInputs inputs = product.as_case().inputs;
    for (const Target target : all<Target>()) {
      const DotOptions options{target, product.out};
      if (why_refused(inputs, options)) continue;
      INFO("seed " << seed << ", " << name(target) << ", " << product.text());
      CHECK(judged(product, dot(inputs, options)).verdict == Verdict::identical);
      seen.insert(target);
    }
  }
  CHECK(seen.size() == all<Target>().size() - 1);  // All but gfx942-fp8, which takes fnuz.
}

TEST_CASE("a second scale that is left out, inverted or shared is named") {
  for (int seed = 0; seed < 16; ++seed) {
    Random random(seed);
    const BlockFormat a_format = draw_nvfp4(random);
    const Product product = draw_product(random, a_format, draw_nvfp4(random));
    INFO("seed " << seed);
    Product faulty = product;
    std::ranges::fill(faulty.b.seconds, 1);
    CHECK(causes(product, faulty) == Texts{"scale-ignored (b): the second scale is not applied"});
    std::ranges::fill(faulty.a.seconds, 1);
    CHECK(causes(product, faulty) == Texts{"scale-ignored (a and b): the second scale is not applied"});

    faulty = product;
    faulty.a.divides = !faulty.a.divides;
    CHECK(causes(product, faulty) == Texts{"scale-bias (a): the second scale is inverted"});

    if (product.b.tensor.second_scales()->size() == 1) continue;
    faulty = product;
    std::ranges::fill(faulty.b.seconds, product.b.seconds[0]);
    CHECK(causes(product, faulty) ==
          Texts{"scale-stride (b): every row takes the second scale of the first"});
  }
}

TEST_CASE("faults get their own cause or none on every block format") {
  for (int seed = 0; seed < 30; ++seed) {
    Random random(seed);
    const Product product = draw_product(random);
    const int64_t k_count = product.b.tensor.cols();
    INFO("seed " << seed << ", " << product.text());

    Product faulty = product;
    std::ranges::fill(faulty.b.scales, 1);
    CHECK_THAT(causes(product, faulty),
               VectorContains<std::string>("scale-ignored (b): the scales are not applied"));

    faulty = product;
    for (size_t i = 0; i < faulty.b.elements.size(); ++i) {
      if (static_cast<int64_t>(i) % k_count >= k_count - 16) faulty.b.elements[i] = 0;
    }
    CHECK(causes(product, faulty) ==
          Texts{fmt::format("k-range: k in [{}, {}) is left out", k_count - 16, k_count)});

    faulty = product;
    for (float& element : faulty.b.elements) element *= 1 + random.bell() / 8;
    CHECK(causes(product, faulty).empty());
  }
}

TEST_CASE("misplaced scales are named on tiles of 16 and on whole rows") {
  Random random(0);
  const auto drawn = [&](const BlockFormat& format) {
    return Product{draw_operand(random, {1, 18, 128}, format), draw_operand(random, {1, 40, 128}, format),
                   Format::f32};
  };
  const Product nvfp4 = drawn(kNvfp4);
  Product faulty = nvfp4;
  for (size_t i = 0; i < faulty.b.scales.size(); ++i) faulty.b.scales[i] = nvfp4.b.scales[i ^ 16];
  CHECK(causes(nvfp4, faulty) == Texts{"scale-layout (b): neighbouring runs of 16 k exchange b's scales"});

  for (const ScaleFormat scale : {ScaleFormat::f32, ScaleFormat::bf16, ScaleFormat::f16}) {
    const Product rows = drawn({Format::e4m3, scale, kRowTile});
    faulty = rows;
    std::ranges::fill(faulty.b.scales, rows.b.scales[0]);
    CHECK(causes(rows, faulty) == Texts{"scale-stride (b): every row takes the scales of the first"});

    faulty = rows;
    std::ranges::rotate(faulty.b.scales, faulty.b.scales.begin() + 7 * 128);
    const Texts solved = causes(rows, faulty);
    REQUIRE(solved.size() == 1);
    CHECK_THAT(solved[0], Says("scale-layout (b): the scales recovered from the output are the given ones"));
  }
}

TEST_CASE("audits and blind spots list only what can befall a format") {
  using enum FaultKind;
  const auto [format, absent] = GENERATE(table<BlockFormat, std::set<FaultKind>>(
      {{kNvfp4, {scale_decode, scale_rounded, scale_spill}},
       {{Format::e4m3, ScaleFormat::bf16, {128, 128}}, {scale_decode, scale_as_number, scale_spill}},
       {kFp8Channel,
        {scale_decode, scale_as_number, scale_rounded, scale_transposed, scale_layout, scale_block}},
       {kFp8Tensor,
        {scale_decode, scale_rounded, scale_transposed, scale_layout, scale_block, scale_stride}}}));
  INFO(to_string(format));
  Random random(0);
  const Case source = draw_product(random, format, format).as_case();
  for (const BlindSpot& spot : diff(source, dot(source.inputs, {Target::exact})).blind_spots) {
    CHECK(!absent.contains(spot.kind));
  }
  int ignored_scales = 0;
  for (const AuditedFault& row : audit(source, {.rel_l2 = 1e-3}).faults) {
    CHECK(!absent.contains(row.fault.kind));
    if (row.fault.kind == scale_ignored && row.wrong > 0 && !row.passes) ++ignored_scales;
  }
  CHECK(ignored_scales == (format.second == SecondScale::none ? 2 : 4));
}

TEST_CASE("a report names the option in which the output's arithmetic differs from the wanted one") {
  Random random(0);
  const test::OperandSpec varied{.least_scale = 115, .most_scale = 130};
  const ScaledTensor a = test::random_operand(random, {8, 576}, varied);
  const Case source = make_case(to_tensors({a, test::random_operand(random, {64, 576}, varied)}));
  const Tensor out = dot(source.inputs, {.scaling = Scaling::software});
  const std::string text = to_text(diff(source, out, {.bit_for_bit = true}));
  CHECK_THAT(text, Says("outputs differ from gfx950, order chain\n"));
  CHECK_THAT(text, Says("the output equals gfx950, order chain, scaling software\n"));
}

}  // namespace
}  // namespace mxref::verify
