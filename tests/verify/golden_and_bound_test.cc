// Goldens, and the error bound against every unit's model. tests/cli has the diagnosis, against NumPy.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/html.h"
#include "io/safetensors.h"
#include "io/tensor_file.h"
#include "tests/reference/each_target.h"
#include "tests/support/files.h"
#include "tests/support/operands.h"
#include "verify/case_file.h"
#include "verify/diff.h"
#include "verify/diff/bound.h"
#include "verify/golden.h"
#include "verify/golden/patterns.h"

namespace mxref::verify {
namespace {

using test::pick;

Case golden_case(const Metadata& settings) { return make_case(make_golden(settings)); }

// The same product, with its blocks and the k within each in another order. The scales are 1x32 or absent.
DotInputs shuffled(Random& random, DotInputs inputs) {
  const auto permutation = [&](int64_t size) {
    std::vector<int64_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 1; i < size; ++i) std::swap(order[i], order[random.between(0, i)]);
    return order;
  };
  const int64_t k_count = inputs.a.cols();
  const auto blocks = permutation(k_count / kMxBlock);
  const auto within_block = permutation(kMxBlock);
  for (ScaledTensor* operand : {&inputs.a, &inputs.b}) {
    const auto codes = test::unpack_codes(operand->format(), operand->codes());
    auto moved = codes;
    auto scales = operand->scales();
    for (int64_t i = 0; i < std::ssize(codes); ++i) {
      const int64_t from =
          i - i % k_count + blocks[i % k_count / kMxBlock] * kMxBlock + within_block[i % kMxBlock];
      moved[i] = codes[from];
      if (scales) scales->edit()[i / kMxBlock] = operand->scales()->view()[from / kMxBlock];
    }
    *operand = {test::pack_codes(operand->format(), operand->shape(), moved), scales, {operand->format()}};
  }
  return inputs;
}

DotOptions random_options(Random& random, const DotInputs& inputs) {
  using enum Target;
  DotOptions options;
  do {
    options.target = pick(random, {gfx950, gfx950, gfx950_bf16, gfx942_bf16_v1, sm90_bf16});
  } while (why_refused(inputs, options));
  options.out = pick(random, {Format::f32, Format::f32, Format::bf16, Format::f16});
  options.order =
      parse_text<Order>(pick(random, {"chain", "tile=32", "split=96", "panels=2x32", "split=64,bias-after"}));
  return options;
}

TEST_CASE("every unit stays within the bound, in any order of k") {
  using enum Format;
  for (int seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    const auto operand = [&](int64_t rows, int64_t k_count, int centre) {
      const Format format = pick(random, {e4m3, e4m3, e4m3, e5m2, e2m3, e3m2, e2m1, bf16, f16});
      const auto codes = pick(
          random, {test::Codes::gaussian, test::Codes::uniform, test::Codes::sparse, test::Codes::nonfinite});
      const int spread = spec(format).bits() == 16 ? -1 : pick(random, {0, 3, 40});
      return test::random_operand(
          random, {rows, k_count},
          {format, codes, DType::e8m0, std::max(centre - spread, 0), std::min(centre + spread, 255)});
    };
    const int64_t k_count = pick(random, {32, 64, 160, 576});
    const int centre = pick(random, {127, 127, 120, 60, 2, 190});
    DotInputs inputs{operand(5, k_count, centre), operand(13, k_count, pick(random, {centre, 254 - centre}))};
    if (seed % 4 == 0 && k_count % 64 == 0) test::make_cancel(random, inputs);
    if (seed % 3 == 0) inputs.acc = make_addend(Pattern::varied, seed, 0, {5, 13});
    if (seed % 5 == 0) inputs.bias = make_addend(Pattern::varied, seed, 1, {13});
    const DotOptions options = random_options(random, inputs);
    const DiffReport report = diff(make_case(to_tensors(inputs)), dot(shuffled(random, inputs), options));
    INFO("seed " << seed << ", " << name(options.target) << ": " << to_text(report));
    REQUIRE(report.verdict != Verdict::mismatch);
  }
}

TEST_CASE("so does gfx942's fp8 unit, with its scales in software") {
  Random random(0);
  for (const char* pattern : {"varied", "cancellation", "zero-blocks", "nans"}) {
    const Case source = golden_case({{"shape", "9x24x288"},
                                     {"pattern", pattern},
                                     {"target", "gfx942-fp8"},
                                     {"a_format", "e4m3fnuz"},
                                     {"b_format", "e5m2fnuz"}});
    CHECK(diff(source, dot(shuffled(random, source.inputs), source.options)).verdict ==
          Verdict::within_bound);
  }
}

TEST_CASE("the scaled MFMA can use nearly all of the bound") {
  // In each group of 8, 256 * 256 sets the unit 8, below which 7 products of 1.875 * 3.75 are cut to nothing.
  std::vector<uint32_t> a(kMxBlock, from_float(Format::e4m3, 1.875F));
  std::vector<uint32_t> b(kMxBlock, from_float(Format::e4m3, 3.75F));
  for (int k = 0; k < kMxBlock; k += 8) a[k] = b[k] = from_float(Format::e4m3, 256);
  const auto row = [](const std::vector<uint32_t>& codes) {
    return ScaledTensor(test::pack_codes(Format::e4m3, {1, kMxBlock}, codes), std::nullopt);
  };
  const Case source = make_case(to_tensors({row(a), row(b)}));
  const Subject subject(source, dot(source.inputs));
  CHECK(subject.value(0) == 4 * 65536);
  const Expectation expected = expect(subject, subject.right, 0);
  CHECK(expected.exact == 4 * 65536 + 28 * 1.875 * 3.75);
  const double share = fit(subject, subject.right, expected, subject.value(0)).share;
  CHECK((share > 0.85 && share <= 1));
}

TEST_CASE("the bound's sums are the exact ones, on each instruction set") {
  const Case source =
      golden_case({{"shape", "2x7x29x160"}, {"target", "exact"}, {"acc", "true"}, {"bias", "true"}});
  const Subject subject(source, *source.out);
  test::on_each_simd_target([&] {
    std::vector<float> sums(subject.size());
    expect_all(subject, subject.right, [&](int64_t element, std::span<const Expectation> row, int) {
      for (const Expectation& expected : row) sums[element++] = static_cast<float>(expected.exact);
      return true;
    });
    CHECK(std::ranges::equal(sums, source.out->view<float>()));
  });
}

TEST_CASE("exact-sums has the same bits on every target in any order, and no room for one more") {
  const auto formats = GENERATE(values<std::pair<const char*, const char*>>({{"e4m3", "e4m3"},
                                                                             {"e5m2", "e4m3"},
                                                                             {"e4m3", "e2m1"},
                                                                             {"e3m2", "e2m3"},
                                                                             {"e4m3fnuz", "e5m2fnuz"},
                                                                             {"bf16", "e4m3"},
                                                                             {"f16", "e5m2"}}));
  const auto shape = GENERATE("3x9x96", "2x5x7168");
  const Case source = golden_case({{"shape", shape},
                                   {"pattern", "exact-sums"},
                                   {"target", "exact"},
                                   {"acc", "true"},
                                   {"a_format", formats.first},
                                   {"b_format", formats.second}});
  Random random(1);
  for (const Target target : all<Target>()) {
    const DotOptions options{.target = target, .order = {.split = 64}};
    if (why_refused(source.inputs, options)) continue;
    INFO(name(target) << " " << formats.first << " " << shape);
    CHECK(dot(shuffled(random, source.inputs), options) == *source.out);
  }
  Tensor out = *source.out;
  out.edit<uint32_t>()[4] ^= 1;
  CHECK(diff(source, out).mismatches == 1);
}

TEST_CASE("each pattern holds what it promises") {
  const auto made = [](const char* pattern) {
    return golden_case({{"shape", "16x32x576"}, {"pattern", pattern}});
  };
  const auto count = [](const Tensor& tensor, int byte) { return std::ranges::count(tensor.view(), byte); };
  const auto nans = [](const Case& source) {
    return std::ranges::count_if(source.out->view<float>(), [](float y) { return !std::isfinite(y); });
  };

  const Case varied = made("varied");
  const auto [least, most] = std::ranges::minmax(varied.inputs.b.scales()->view());
  CHECK(most - least >= 6);
  for (const BlindSpot& spot : diff(varied, *varied.out).blind_spots) {
    CHECK((spot.kind == FaultKind::scale_decode || spot.kind == FaultKind::special_code ||
           spot.kind == FaultKind::subnormal_flush));
  }

  const Case extreme = made("extreme-scales");
  CHECK((count(*extreme.inputs.a.scales(), 0) > 0 && count(*extreme.inputs.b.scales(), 254) > 0 &&
         nans(extreme) == 0));
  for (const BlindSpot& spot : diff(extreme, *extreme.out).blind_spots)
    CHECK(spot.kind == FaultKind::special_code);

  const Case zeros = made("zero-blocks");
  CHECK((count(*zeros.inputs.b.scales(), 0) > 32 * 18 / 4 && count(zeros.inputs.b.codes(), 0x80) > 0));

  // NaNs in 2 rows of a and 4 of b.
  CHECK(nans(made("nans")) == 16 * 32 - 14 * 28);

  const Case cancelling = made("cancellation");
  const Subject subject(cancelling, *cancelling.out);
  Reading half = subject.right;
  half.k_end /= 2;
  double whole_sums = 0;
  double half_sums = 0;
  for (int64_t i = 0; i < subject.size(); ++i) {
    whole_sums += std::abs(subject.value(i));
    half_sums += std::abs(expect(subject, half, i).exact);
  }
  CHECK(half_sums > 16 * whole_sums);
}

TEST_CASE("a golden in any layout holds the same product") {
  const Metadata plain = {{"shape", "5x48x192"}, {"b_format", "e2m1"}};
  Metadata laid_out = plain;
  laid_out.insert({{"a_layout", "column-major"},
                   {"b_layout", "aiter-16x16"},
                   {"a_scale_layout", "nvidia-128x4"},
                   {"b_scale_layout", "gfx950-32x8"}});
  const io::TensorSet golden = make_golden(laid_out);
  CHECK(golden.at("b_scale").shape() == Shape{64, 8});
  CHECK(dot(make_case(golden).inputs) == *golden_case(plain).out);
  CHECK(make_golden(golden.metadata).tensors == golden.tensors);
  CHECK(make_golden({.shape = {5, 48, 192}, .recipe = {.b = {.format = Format::e2m1}}}).tensors ==
        make_golden(plain).tensors);
}

TEST_CASE("a golden does not depend on the thread count") {
  std::optional<io::TensorSet> first;
  test::on_each_simd_target([&] {
    const io::TensorSet golden = make_golden({{"shape", "70x300x576"}});
    CHECK((golden.tensors == (first ? first : first = golden)->tensors));
  });
}

TEST_CASE("a golden may have a 16-bit weight in AITER's layout") {
  const Metadata plain = {{"shape", "2x32x64"}, {"b_format", "bf16"}, {"target", "gfx950-bf16"}};
  Metadata laid_out = plain;
  laid_out["b_layout"] = "aiter-16x16";
  const io::TensorSet golden = make_golden(laid_out);
  const Tensor weight = make_golden(plain).at("b");
  CHECK(golden.at("b").view<uint16_t>()[8] == weight.view<uint16_t>()[64]);  // After 16 bytes comes row 1.
  CHECK(make_case(golden).inputs.b.codes() == weight);
}

TEST_CASE("text stays text in HTML") {
  CHECK(escape_html("<a b='\"'>&\né") == "&#60;a b=&#39;&#34;&#39;&#62;&#38;\né");
}

}  // namespace
}  // namespace mxref::verify
