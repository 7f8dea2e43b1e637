// The dots against what does not share their code: MPFR, recorded hardware, and sums worked out by hand.
#include <fstream>
#include <sstream>

#include "io/safetensors.h"
#include "reference/dequantize.h"
#include "reference/quantize.h"
#include "reference/slice.h"
#include "tests/reference/each_target.h"
#include "tests/reference/mpfr.h"
#include "tests/support/files.h"
#include "tests/support/operands.h"
#include "verify/case.h"
#include "verify/case_file.h"

namespace mxref::test {
namespace {

// One row, padded with zeros to whole blocks.
ScaledTensor row_of(Format format, std::vector<uint32_t> codes, const std::vector<uint8_t>& scales = {}) {
  codes.resize(round_up(std::ssize(codes), kMxBlock));
  std::optional<Tensor> scale_tensor;
  if (!scales.empty()) scale_tensor = Tensor::of(DType::e8m0, {1, std::ssize(scales)}, scales);
  return {pack_codes(format, {1, std::ssize(codes)}, codes), scale_tensor, {format}};
}

// The same from values, each at its k.
ScaledTensor row_with(Format format, int64_t k_count, const std::map<int, float>& values,
                      const std::vector<uint8_t>& scales = {}) {
  std::vector<uint32_t> codes(k_count);
  for (const auto& [k, value] : values) {
    codes[k] = from_float(format, value);
    REQUIRE(same_value(to_float(format, codes[k]), value));
  }
  return row_of(format, codes, scales);
}

// The one output, on which the definition and the vector code must agree.
uint32_t output(const ScaledTensor& a, const ScaledTensor& b, const DotOptions& options, float c = 0,
                std::optional<float> bias = {}) {
  DotInputs inputs{a, b, Tensor::of<float>(DType::f32, {1, 1}, {c})};
  if (bias) inputs.bias = Tensor::of<float>(DType::f32, {1}, {*bias});
  const Tensor result = dot(inputs, options);
  if (result != dot_by_definition(inputs, options)) FAIL("the vector code and the definition differ");
  return unpack_codes(options.out, result)[0];
}

float value(const ScaledTensor& a, const ScaledTensor& b, const DotOptions& options, float c = 0,
            std::optional<float> bias = {}) {
  return to_float(options.out, output(a, b, options, c, bias));
}

std::vector<uint32_t> from_hex(const std::string& text, size_t digits) {
  std::vector<uint32_t> values;
  for (size_t i = 0; text != "-" && i < text.size(); i += digits)
    values.push_back(std::stoul(text.substr(i, digits), nullptr, 16));
  return values;
}

std::vector<std::vector<std::string>> rows_of(const std::filesystem::path& file) {
  std::vector<std::vector<std::string>> rows;
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    const auto words = split(line, " ");
    if (!line.starts_with('#')) rows.emplace_back(words.begin(), words.end());
  }
  return rows;
}

// From the formats' published values. With an element and a second scale it has at most 52 bits.
double scale_of(const MatrixView& x, int64_t index) {
  if (!x.format.has_float_scales()) return x.scale_at(index, ScaleDecode::ocp);
  if (x.format.scale == ScaleFormat::f32) return x.scales_as<float>()[index];
  if (x.format.scale == ScaleFormat::e4m3) return value_of(Format::e4m3, x.scales_as<uint8_t>()[index]);
  return value_of(float_format(x.format.scale), x.scales_as<uint16_t>()[index]);
}

TEST_CASE("exact equals MPFR on cancelling, subnormal and overflowing sums") {
  std::map<std::string, int> seen;
  for (int seed = 0; seed < 700; ++seed) {
    INFO("seed " << seed);
    Random random(seed);
    const auto [least, most] =
        pick<std::pair<int, int>>(random, {{118, 122}, {90, 160}, {42, 58}, {180, 190}, {0, 254}});
    const auto operand = [&, least = least, most = most](int64_t rows) {
      OperandSpec kind{static_cast<Format>(random.between(0, 8)),
                       pick(random, {Codes::gaussian, Codes::uniform, Codes::sparse, Codes::nonfinite}),
                       pick(random, {DType::e8m0, DType::e8m0, DType::f32}), least, most};
      if (seed >= 400) vary_block_format(random, kind);
      return random_operand(random, {rows, 192}, kind);
    };
    DotInputs inputs{operand(2), operand(5)};
    const bool cancels = seed % 3 == 0;
    if (cancels) make_cancel(random, inputs);
    if (seed % 4 == 0) inputs.acc = random_operand(random, {2, 5}, {Format::f32, Codes::uniform}).codes();
    const DotOptions options{.target = Target::exact,
                             .out = pick(random, {Format::f32, Format::f32, Format::bf16, Format::f16})};

    const std::vector<uint32_t> codes = unpack_codes(options.out, dot(inputs, options));
    REQUIRE(codes == unpack_codes(options.out, dot_by_definition(inputs, options)));
    const auto element = [](const MatrixView& x, int64_t row, int64_t k) {
      return value_of(x.format.element, x.code(row, k)) * scale_of(x, x.scale_index(row, k)) *
             x.second_factor(row);
    };
    for (int i = 0; i < 10; ++i) {
      Real sum;
      if (inputs.acc) sum.add_product(inputs.acc->view<float>()[i], 1);
      for (int k = 0; k < 192; ++k)
        sum.add_product(element(inputs.a.matrix(), i / 5, k), element(inputs.b.matrix(), i % 5, k));
      const double expected = sum.rounded_or_infinite(options.out);
      REQUIRE((std::isnan(expected) ? codes[i] == spec(options.out).nan_code()
                                    : same_value(value_of(options.out, codes[i]), expected)));
      ++seen[std::isinf(expected)                             ? "overflowing"
             : expected != 0 && std::abs(expected) < 0x1p-126 ? "subnormal"
             : cancels && std::isfinite(expected)             ? "cancelling"
                                                              : "other"];
    }
  }
  for (const char* kind : {"overflowing", "subnormal", "cancelling"}) CHECK(seen[kind] > 30);
}

TEST_CASE("exact lets the faintest term break a tie") {
  const ScaledTensor ones = row_with(Format::e4m3, 96, {{0, 1}, {32, 1}, {64, 1}}, {127, 127, 0});
  const auto sum = [&](float faint, Format out = Format::f32, uint8_t tie = 127 - 24) {
    return value(row_with(Format::e4m3, 96, {{0, 1}, {32, 1}, {64, faint}}, {127, tie, 0}), ones,
                 {.target = Target::exact, .out = out});
  };
  on_each_simd_target([&] {
    CHECK(sum(0) == 1);
    CHECK(sum(-0x1p-9F) == 1);
    CHECK(sum(0x1p-9F) == 1 + 0x1p-23F);
    CHECK(sum(0x1p-9F, Format::bf16, 127 - 8) == 1 + 0x1p-7F);  // Rounding through f32 would give 1.
  });
}

TEST_CASE("AMD's rows for MI350X and MI300X, bit for bit", "[shared]") {
  const auto [file, count, narrow, wide] = GENERATE(table<const char*, size_t, Target, Target>(
      {{"vectors/amd/gfx950_mi350x.txt", 30, Target::gfx950, Target::gfx950_bf16},
       {"vectors/amd/gfx942_mi300x.txt", 25, Target::gfx942_fp8, Target::gfx942_bf16}}));
  const auto path = shared_file(file);
  const auto rows = rows_of(path);
  CHECK(rows.size() == count);
  for (const auto& row : rows) {
    INFO(row[0]);
    const auto operand = [&](int i) {
      const auto format = parse<Format>(row[3 + i]);
      const std::vector<uint32_t> scales = from_hex(row[9 + i], 2);
      return row_of(format, from_hex(row[7 + i], spec(format).bits() == 16 ? 4 : 2),
                    {scales.begin(), scales.end()});
    };
    const DotOptions options{.target = spec(operand(0).format()).bits() == 16 ? wide : narrow,
                             .fp16_ovfl = row[6] == "1"};
    on_each_simd_target([&] {
      CHECK(output(operand(0), operand(1), options, float_of(from_hex(row[11], 8)[0])) ==
            from_hex(row[12], 8)[0]);
    });
  }
}

TEST_CASE("AMD's rows for the scaled convert to fp8, with denormals kept", "[shared]") {
  const auto path = shared_file("vectors/amd/gfx950_mi350x_cvt.txt");
  const auto rows = rows_of(path);
  CHECK(rows.size() == 4);
  const Quantizer quantizer(Format::e4m3, ScaleRule::rceil, Overflow::nonfinite);
  for (const auto& row : rows) {
    const auto word = [&](int i) { return from_hex(row[i], 8)[0]; };
    const auto code = [&](int i) {
      return quantizer.code(float_of(word(i)) * quantizer.multiplier(static_cast<E8m0>(word(4) >> 23), 1));
    };
    CHECK(((word(1) & 0xFFFF0000) | code(3) << 8 | code(2)) == word(5));
  }
}

TEST_CASE("15,000 dots recorded on an H100, bit for bit", "[shared]") {
  const auto format = GENERATE(Format::bf16, Format::e4m3, Format::e5m2);
  const auto path = shared_file(fmt::format("vectors/h100-mma/{}.safetensors", name(format)));
  const io::TensorSet set = io::read_safetensors(path);
  const auto operand = [&](const char* tensor) {  // A batch of single rows, padded to a block.
    const std::vector<uint32_t> given = unpack_codes(format, set.at(tensor));
    std::vector<uint32_t> codes(5000 * kMxBlock);
    const int64_t cols = set.at(tensor).cols();
    for (size_t i = 0; i < given.size(); ++i) codes[i / cols * kMxBlock + i % cols] = given[i];
    return ScaledTensor(pack_codes(format, {5000, 1, kMxBlock}, codes), std::nullopt);
  };
  DotInputs inputs{operand("a"), operand("b")};
  if (set.find("c")) inputs.acc = set.at("c").reinterpreted(DType::f32, {5000, 1, 1});
  const DotOptions options{.target = format == Format::bf16 ? Target::sm90_bf16 : Target::sm90_fp8};
  const Tensor expected = set.at("d").reinterpreted(DType::f32, {5000, 1, 1});
  CHECK(first_difference(dot(inputs, options), expected) == "none");
  CHECK(first_difference(dot_by_definition(inputs, options), expected) == "none");
}

TEST_CASE("every output that Triton gave on an H100, bit for bit") {
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(source_file("data/vectors/h100-triton"))) {
    const std::string file = entry.path().filename().string();
    if (!file.starts_with("dot")) continue;
    INFO(file);
    ++files;
    Case recorded = read_case(entry.path().string());
    recorded.options.scale_decode = ScaleDecode::flush;
    if (!recorded.stored.options.arithmetic.has(&DotOptions::target))
      recorded.options.target = file.starts_with("dot-e4m3") ? Target::sm90_fp8 : Target::sm90_bf16;
    CHECK(first_difference(dot_by_definition(recorded.inputs, recorded.options), *recorded.out) == "none");
    on_each_simd_target(
        [&] { CHECK(first_difference(dot(recorded.inputs, recorded.options), *recorded.out) == "none"); });
  }
  CHECK(files >= 21);
}

TEST_CASE("gfx950 keeps 13 bits within 8 consecutive k, and applies scales without a range limit") {
  const auto with_small_at = [](int k, float small) {
    return value(row_with(Format::e4m3, 32, {{0, 256}, {k, small}}),
                 row_with(Format::e4m3, 32, {{0, 1}, {k, 1}}), {});
  };
  CHECK(with_small_at(7, 0x1p-5F) == 256 + 0x1p-5F);
  CHECK(with_small_at(7, 0x1p-6F) == 256);
  CHECK(with_small_at(7, -0x1p-6F) == 256);
  CHECK(with_small_at(8, 0x1p-6F) == 256 + 0x1p-6F);

  const auto scaled = [](uint8_t a, uint8_t b, const DotOptions& options = {}, float c = 0) {
    return output(row_with(Format::e4m3, 32, {{0, 4}}, {a}), row_with(Format::e4m3, 32, {{0, 0.25}}, {b}),
                  options, c);
  };
  CHECK(scaled(254, 0) == bits_of(1));
  CHECK(scaled(254, 0, {.target = Target::gfx950_bf16}) == bits_of(INFINITY));
  CHECK(scaled(255, 127) == 0xFFC00000);
  CHECK(scaled(255, 127, {.out = Format::bf16}) == 0xFFC0);
  CHECK(scaled(255, 127, {.target = Target::sm90_bf16, .out = Format::f16}) == 0x7FFF);
  CHECK(scaled(255, 127, {.target = Target::exact}) == 0x7FC00000);
  CHECK(scaled(255, 127, {.target = Target::gfx942_bf16_v1, .fast_math = true}) ==
        0xFFC00000);  // Inf times the zeros
  CHECK(scaled(255, 127, {.fp16_ovfl = true}) == 0);
  CHECK(scaled(254, 254, {.fp16_ovfl = true}) == 0x7F7FFFFF);
  CHECK(scaled(127, 127, {}, -0x1p-25F) == bits_of(1 - 0x1p-24F));  // c is cut toward minus infinity,
  CHECK(scaled(127, 127, {}, -0x1p-26F) == bits_of(1));             // unless it is far.
}

TEST_CASE("the other units each have their own width, groups and rounding") {
  // 2^20 - 2^20 at k = 0 and 2, and 2^-shift elsewhere: gives that back if the unit keeps it.
  const auto survives = [](Target target, Format format, int k, int shift) {
    const float small = std::ldexp(1.0F, 10 - shift / 2);
    return value(row_with(format, 32, {{0, 1024}, {2, -1024}, {k, small}}),
                 row_with(format, 32, {{0, 1024}, {2, 1024}, {k, std::ldexp(1.0F, 10 - (shift + 1) / 2)}}),
                 {.target = target}) == std::ldexp(1.0F, 20 - shift);
  };
  for (const Target target : {Target::gfx950_bf16, Target::gfx942_bf16}) {
    CHECK(survives(target, Format::bf16, 7, 24));
    CHECK_FALSE(survives(target, Format::bf16, 7, 25));
    CHECK(survives(target, Format::bf16, 8, 40));
  }
  CHECK(survives(Target::gfx942_fp8, Format::e5m2fnuz, 14, 24));
  CHECK_FALSE(survives(Target::gfx942_fp8, Format::e5m2fnuz, 15, 25));
  CHECK(survives(Target::gfx942_fp8, Format::e5m2fnuz, 16, 40));
  CHECK(survives(Target::sm90_bf16, Format::bf16, 15, 25));
  CHECK_FALSE(survives(Target::sm90_bf16, Format::bf16, 15, 26));
  CHECK(survives(Target::sm90_bf16, Format::bf16, 16, 40));
  CHECK(survives(Target::sm90_fp8, Format::e5m2, 31, 13));
  CHECK_FALSE(survives(Target::sm90_fp8, Format::e5m2, 31, 14));

  // gfx942 cuts a small negative product toward zero beside the large one, and down from the other group.
  const auto beside = [](int k) {
    return value(row_with(Format::e5m2fnuz, 32, {{0, 1024}, {k, -0x1p-5F}}),
                 row_with(Format::e5m2fnuz, 32, {{0, 1024}, {k, 0x1p-5F}}), {.target = Target::gfx942_fp8});
  };
  CHECK(beside(8) == 0x1p20F);
  CHECK(beside(1) == 0x1p20F - 0x1p-4F);
}

TEST_CASE("the summation order decides which small terms are lost") {
  // Blocks of 2^24, 1, 1 and 1: each 1 is half a unit of the first.
  const std::map<int, float> firsts = {{0, 1}, {32, 1}, {64, 1}, {96, 1}};
  const auto extra = [&](const char* order, float c = 0) {
    return value(row_with(Format::e4m3, 128, firsts, {127 + 24, 127, 127, 127}),
                 row_with(Format::e4m3, 128, firsts), {.order = parse_text<Order>(order)}, c) -
           0x1p24F;
  };
  CHECK(extra("chain") == 0);
  CHECK(extra("tile=32") == 0);
  CHECK(extra("tile=64") == 2);
  CHECK(extra("split=64") == 2);
  CHECK(extra("split=96") == 0);
  CHECK(extra("panels=2x32") == 2);
  CHECK(extra("panels=3x32") == 0);
  CHECK(extra("split=64", 2) == 6);  // acc starts the first split: 2^24 + 3 rounds up to even.

  const ScaledTensor x = row_with(Format::e4m3, 32, {{0, 16}, {1, 1}});  // x . x is 257, a tie in bf16.
  for (const Target target : {Target::gfx950, Target::exact}) {
    CHECK(value(x, x, {.target = target, .out = Format::bf16}, 0, 1) == 258);
    CHECK(value(x, x, {.target = target, .out = Format::bf16, .order = parse_text<Order>("bias-after")}, 0,
                1) == 256);
  }
}

TEST_CASE("128-wide scales are applied in software, alike as e8m0 and upcast to f32") {
  const Target target = GENERATE(Target::gfx950, Target::sm90_fp8, Target::gfx942_fp8);
  Random random(6);
  const Format format = target == Target::gfx942_fp8 ? Format::e4m3fnuz : Format::e4m3;
  const ScaledTensor a =
      random_operand(random, {3, 320}, {format, Codes::gaussian, DType::f32, 115, 125, {1, 128}});
  const ScaledTensor b =
      random_operand(random, {200, 320}, {format, Codes::gaussian, DType::e8m0, 115, 125, {128, 128}});
  std::vector<float> expected(3 * 200);
  for (int64_t k = 0; k < 320; k += 128) {
    const auto codes = [&](const ScaledTensor& x) {
      return slice({x.codes(), std::nullopt}, Axis::cols, k, std::min<int64_t>(k + 128, 320));
    };
    const Tensor group = dot({codes(a), codes(b)}, {.target = target});
    for (int i = 0; i < 3 * 200; ++i) {
      expected[i] +=
          group.view<float>()[i] * a.matrix().scale(i / 200, k, {}) * b.matrix().scale(i % 200, k, {});
    }
  }
  CHECK(first_difference(dot({a, b}, {.target = target}), Tensor::of(DType::f32, {3, 200}, expected)) ==
        "none");
  CHECK(dot({a, upcast_scales(b)}, {.target = target}) == dot({a, b}, {.target = target}));
}

TEST_CASE("what a target does not take is refused by name") {
  const auto run = [](Target target, Format a, Format b, const std::vector<uint8_t>& scales = {}) {
    return dot({row_of(a, {0}, scales), row_of(b, {0})}, {.target = target});
  };
  CHECK_THROWS_WITH(run(Target::gfx950, Format::bf16, Format::e4m3),
                    Says("gfx950 does not take bf16 x e4m3"));
  CHECK_THROWS_WITH(run(Target::gfx950, Format::e4m3, Format::e4m3fnuz), Says("e4m3 x e4m3fnuz"));
  CHECK_THROWS_WITH(run(Target::gfx942_fp8, Format::e4m3, Format::e4m3), Says("only e4m3fnuz and e5m2fnuz"));
  CHECK_THROWS_WITH(run(Target::sm90_fp8, Format::e2m1, Format::e4m3), Says("e2m1 x e4m3"));
  CHECK_THROWS_WITH(run(Target::exact, Format::f32, Format::e4m3), Says("f32 x e4m3"));
  CHECK_THROWS_WITH(run(Target::gfx950_bf16, Format::bf16, Format::e4m3, {128}),
                    Says("Triton silently drops"));
  const ScaledTensor ragged(Tensor::zeros(DType::e4m3, {2, 48}), std::nullopt);
  CHECK_THROWS_WITH(dot({ragged, ragged}), Says("K must be a multiple of 32"));
  CHECK_THROWS_WITH(dot({row_of(Format::e4m3, {0}), ragged}), Says("a is [1, 32] and b is [2, 48]"));
}

}  // namespace
}  // namespace mxref::test
