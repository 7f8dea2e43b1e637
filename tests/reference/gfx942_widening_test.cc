// gfx942-bf16 against the operands that Triton's own code for gfx942 feeds to the MFMA.
#include "io/safetensors.h"
#include "tests/reference/each_target.h"
#include "tests/support/files.h"
#include "tests/support/operands.h"

namespace mxref::test {
namespace {

constexpr int64_t kK = 32;

// A row for each code under each scale byte, with that code at k = 0 and zeros after it.
ScaledTensor each_code(Format format, int64_t code_count, const std::vector<uint8_t>& scale_bytes) {
  const int64_t rows = code_count * std::max<int64_t>(1, std::ssize(scale_bytes));
  std::vector<uint32_t> codes(rows * kK);
  std::vector<uint8_t> scales(rows);
  for (int64_t row = 0; row < rows; ++row) {
    codes[row * kK] = row % code_count;
    if (!scale_bytes.empty()) scales[row] = scale_bytes[row / code_count];
  }
  const Tensor packed = pack_codes(format, {rows, kK}, codes);
  if (scale_bytes.empty()) return {packed, std::nullopt, {format}};
  return {packed, Tensor::of(DType::e8m0, {rows, 1}, scales), {format}};
}

// How many outputs of 1 * b are not the recorded operand. The sum makes -0 a +0, and any NaN its own.
int64_t differences(const Tensor& out, const Tensor& recorded, Format wide) {
  int64_t count = 0;
  for (int64_t i = 0; i < recorded.size(); ++i) {
    const float expected = to_float(wide, recorded.view<uint16_t>()[i]);
    const float actual = out.view<float>()[i];
    if (actual != expected && !(std::isnan(actual) && std::isnan(expected))) ++count;
  }
  return count;
}

TEST_CASE("gfx942-bf16 widens every code as Triton 3.9's IR does") {
  const io::TensorSet file =
      io::read_safetensors(source_file("data/vectors/gfx942-triton/widening.safetensors"));
  const auto bytes = file.at("scale_bytes").view();
  int64_t differences_of_v1 = 0;
  for (const Format element : {Format::e4m3, Format::e5m2, Format::e2m1}) {
    for (const Format wide : {Format::bf16, Format::f16}) {
      for (const std::string_view variant : {"", "_fast_math", "_unscaled"}) {
        const std::string table = fmt::format("{}_to_{}{}", name(element), name(wide), variant);
        CAPTURE(table);
        const Tensor& recorded = file.at(table);
        std::vector<uint32_t> one(kK);
        one[0] = from_float(wide, 1);
        const std::vector<uint8_t> scale_bytes(bytes.begin(),
                                               variant == "_unscaled" ? bytes.begin() : bytes.end());
        const DotInputs inputs{{pack_codes(wide, {1, kK}, one), std::nullopt},
                               each_code(element, recorded.cols(), scale_bytes)};
        DotOptions options{.target = Target::gfx942_bf16, .fast_math = variant == "_fast_math"};
        CHECK(differences(dot_by_definition(inputs, options), recorded, wide) == 0);
        on_each_simd_target([&] { CHECK(differences(dot(inputs, options), recorded, wide) == 0); });
        options.target = Target::gfx942_bf16_v1;
        differences_of_v1 += differences(dot(inputs, options), recorded, wide);
      }
    }
  }
  CHECK(differences_of_v1 > 0);
}

TEST_CASE("gfx942-bf16 and gfx942-bf16-v1 differ where the manual says") {
  const auto product = [](Target target, Format wide, uint32_t code, uint8_t scale, bool fast_math = false) {
    const ScaledTensor ones(pack_codes(wide, {1, kK}, std::vector(kK, from_float(wide, 1))), std::nullopt);
    const ScaledTensor b(pack_codes(Format::e4m3, {1, kK}, std::vector(kK, code)),
                         Tensor::of<uint8_t>(DType::e8m0, {1, 1}, {scale}));
    return dot({ones, b}, {.target = target, .fast_math = fast_math}).view<float>()[0] / kK;
  };
  const auto code = [](float value) { return from_float(Format::e4m3, value); };
  const Target now = Target::gfx942_bf16;
  const Target v1 = Target::gfx942_bf16_v1;
  CHECK(product(now, Format::f16, code(256), 102) == 0x1p-17F);
  CHECK(product(v1, Format::f16, code(256), 102) == 0);
  CHECK(product(now, Format::f16, code(0.5), 143) == 32768);
  CHECK(product(v1, Format::f16, code(0.5), 143) == INFINITY);
  CHECK(product(now, Format::bf16, 0xFF, 127) == -480);
  CHECK(std::isnan(product(v1, Format::bf16, 0xFF, 127)));
  CHECK(product(now, Format::bf16, code(0x7p-8F), 0) == 0x1p-133F);  // 1.75 of the least bf16.
  CHECK(product(v1, Format::bf16, code(0x7p-8F), 0) == 0x2p-133F);
  CHECK(std::isnan(product(now, Format::bf16, code(1), 255, true)));
  CHECK(product(v1, Format::bf16, code(1), 255, true) == INFINITY);

  const ScaledTensor scaled_bf16(Tensor::zeros(DType::bf16, {1, kK}),
                                 Tensor::of<uint8_t>(DType::e8m0, {1, 1}, {130}));
  CHECK_THROWS_WITH(dot({scaled_bf16, scaled_bf16}, {.target = now}), Says("Triton silently drops"));
  CHECK_NOTHROW(dot({scaled_bf16, scaled_bf16}, {.target = v1}));
}

TEST_CASE("loses_special_codes says whether an operand's NaN vanishes from the output") {
  const ScaledTensor ones(pack_codes(Format::bf16, {1, kK}, std::vector(kK, 0x3F80U)), std::nullopt);
  int losses = 0;
  for (const Target target : all<Target>()) {
    for (const Format element : {Format::e4m3, Format::e5m2}) {
      for (const std::vector<uint8_t>& scale_bytes : {std::vector<uint8_t>{}, {127}}) {
        CAPTURE(name(target), name(element), scale_bytes.size());
        CHECK_FALSE(loses_special_codes({ones, each_code(element, 100, scale_bytes)}, {.target = target}));
        const DotInputs inputs{ones, each_code(element, 128, scale_bytes)};  // The last code is a NaN.
        if (why_refused(inputs, {.target = target})) continue;
        const bool vanishes = !std::isnan(dot(inputs, {.target = target}).view<float>().back());
        CHECK(loses_special_codes(inputs, {.target = target}) == vanishes);
        losses += vanishes ? 1 : 0;
      }
    }
  }
  CHECK(losses == 3);
}

}  // namespace
}  // namespace mxref::test
