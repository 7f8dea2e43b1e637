// Formats, dequantize and quantize: the scalar definitions against MPFR, and the Highway code against them.
#include <numeric>

#include "io/safetensors.h"
#include "reference/dequantize.h"
#include "reference/quantize.h"
#include "tests/reference/each_target.h"
#include "tests/reference/mpfr.h"
#include "tests/support/files.h"
#include "tests/support/operands.h"

namespace mxref::test {
namespace {

std::vector<Format> formats_up_to(int bits) {
  std::vector<Format> formats = all<Format>();
  std::erase_if(formats, [&](Format format) { return spec(format).bits() > bits; });
  return formats;
}

// Every code in each row, under that row's scale.
ScaledTensor all_pairs(Format format, const std::vector<uint8_t>& scale_bytes) {
  const int64_t cols = std::max(32, 1 << spec(format).bits());
  const int64_t rows = std::ssize(scale_bytes);
  std::vector<uint32_t> codes(rows * cols);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i % (size_t{1} << spec(format).bits());
  return {pack_codes(format, {rows, cols}, codes),
          Tensor::of(DType::e8m0, {rows, 1}, scale_bytes),
          {format, Tile{1, cols}}};
}

std::vector<uint8_t> every_byte() {
  std::vector<uint8_t> bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  return bytes;
}

Tensor dequantize_by_definition(const ScaledTensor& x, Format out, ScaleDecode how) {
  std::vector<uint32_t> codes;
  for (int64_t i = 0; i < x.batch(); ++i) {
    const MatrixView m = x.matrix(i);
    for (int64_t r = 0; r < m.rows; ++r) {
      for (int64_t k = 0; k < m.cols; ++k)
        codes.push_back(
            dequantize_element(m.format.element, m.code(r, k),
                               joined_scale(m.scale(r, k, how), m.format.second, m.second_scale(r)), out));
    }
  }
  return pack_codes(out, x.shape(), codes);
}

void check_quantize_against_definition(const Tensor& tensor, const QuantizeOptions& options, int variant) {
  const Quantizer quantizer(options.format.element, *options.rule, options.overflow);
  const ScaledTensor values(tensor, std::nullopt);
  const Shape shape = scale_shape(tensor.shape(), options.tile.value_or(Tile()));
  std::vector<uint32_t> codes;
  std::vector<float> f32_scales;
  std::vector<E8m0> scales;
  for (int64_t i = 0; i < values.batch(); ++i) {
    MatrixView m = values.matrix(i);
    m.format.tile = options.tile.value_or(Tile());
    const auto each = [&](const auto& visit) {
      for (int64_t r = 0; r < m.rows; ++r) {
        for (int64_t k = 0; k < m.cols; ++k)
          visit(m.scale_index(r, k), to_float(m.format.element, m.code(r, k)));
      }
    };
    std::vector<float> amax(m.scale_rows() * m.scale_cols());
    each([&](int64_t tile, float x) {
      amax[tile] = float_of(std::max(bits_of(amax[tile]), quantizer.magnitude_bits(bits_of(x))));
    });
    for (const float a : amax) {
      f32_scales.push_back(quantizer.f32_scale(a));
      scales.push_back(quantizer.scale(a));
    }
    each([&](int64_t tile, float x) {
      const float a = amax[tile];
      const float factor = quantizer.rule().gives_f32() ? 1 / quantizer.f32_scale(a)
                                                        : quantizer.multiplier(quantizer.scale(a), a);
      codes.push_back(quantizer.code(quantizer.rule().divides ? x / quantizer.f32_scale(a) : x * factor));
    });
  }
  const Tensor expected = pack_codes(options.format.element, tensor.shape(), codes);
  on_each_simd_target(
      [&] {
        const ScaledTensor actual = quantize(tensor, options);
        REQUIRE(first_difference(*actual.scales(), quantizer.rule().gives_f32()
                                                       ? Tensor::of(DType::f32, shape, f32_scales)
                                                       : Tensor::of(DType::e8m0, shape, scales)) == "none");
        REQUIRE(first_difference(actual.codes(), expected) == "none");
      },
      variant);
}

int scale_byte(ScaleRule rule, float amax, Format format = Format::e4m3) {
  return static_cast<int>(Quantizer(format, rule).scale(amax));
}

TEST_CASE("every code of every format decodes to its published value") {
  const Format format = GENERATE(from_range(formats_up_to(16)));
  INFO(name(format));
  int wrong = 0;
  for (uint32_t code = 0; code >> spec(format).bits() == 0; ++code)
    wrong += same_value(to_float(format, code), value_of(format, code)) ? 0 : 1;
  CHECK(wrong == 0);
  CHECK(to_float(format, spec(format).largest_code()) == published(format).largest);
}

TEST_CASE("casts round as MPFR does, at and beside every midpoint") {
  const Format format = GENERATE(from_range(formats_up_to(16)));
  const Published f = published(format);
  const bool has_inf = std::isinf(value_of(format, spec(format).largest_code() + 1));
  int wrong = 0;
  for (uint32_t code = 0; code <= spec(format).largest_code(); ++code) {
    const double here = value_of(format, code);
    const double step = code == spec(format).largest_code() ? here - value_of(format, code - 1)
                                                            : value_of(format, code + 1) - here;
    const auto middle = static_cast<float>(here + step / 2);
    for (const float x :
         {static_cast<float>(here), std::nextafter(middle, 0.0F), middle, std::nextafter(middle, INFINITY)}) {
      for (const float signed_x : {x, -x}) {
        double expected = Real(signed_x).rounded(format);
        if (expected == 0 && spec(format).specials == Specials::nan_at_minus_zero) expected = 0;
        const double clamped = std::clamp(expected, -f.largest, f.largest);
        if (expected != clamped) expected = has_inf ? expected * INFINITY : f.bits == 8 ? NAN : clamped;
        wrong += same_value(value_of(format, from_float(format, signed_x)), expected) ? 0 : 1;
        wrong +=
            same_value(value_of(format, from_float(format, signed_x, Overflow::saturate)), clamped) ? 0 : 1;
        wrong += from_double(format, signed_x) == from_float(format, signed_x) ? 0 : 1;
      }
    }
  }
  INFO(name(format));
  CHECK(wrong == 0);
}

TEST_CASE("dequantize gives the exact product rounded once, for every scale and code") {
  const Format format = GENERATE(from_range(formats_up_to(8)));
  const Format out = GENERATE(Format::bf16, Format::f16, Format::f32);
  INFO(name(format) << " to " << name(out));
  const ScaledTensor pairs = all_pairs(format, every_byte());
  const Tensor defined = dequantize_by_definition(pairs, out, ScaleDecode::ocp);
  const std::vector<uint32_t> codes = unpack_codes(out, defined);
  int wrong = 0;
  for (size_t i = 0; i < codes.size(); ++i) {
    const auto byte = static_cast<int>(i / pairs.cols());
    const double exact = value_of(format, pairs.matrix().code(0, i % pairs.cols())) *
                         (byte == 255 ? NAN : std::ldexp(1, byte - 127));
    wrong += (std::isnan(exact) ? codes[i] == spec(out).nan_code()
                                : same_value(value_of(out, codes[i]), Real(exact).rounded_or_infinite(out)))
                 ? 0
                 : 1;
  }
  CHECK(wrong == 0);
  on_each_simd_target([&] { CHECK(first_difference(dequantize(pairs, out), defined) == "none"); });

  // Rows without Inf and NaN take another way through the vector code.
  std::vector<uint32_t> numbers = unpack_codes(format, pairs.codes());
  std::ranges::replace_if(numbers, [&](uint32_t code) { return !decode(format, code).is_finite(); }, 0);
  const ScaledTensor finite(pack_codes(format, pairs.shape(), numbers), pairs.scales(),
                            {format, pairs.tile()});
  const Tensor expected = dequantize_by_definition(finite, out, ScaleDecode::ocp);
  on_each_simd_target([&] { CHECK(first_difference(dequantize(finite, out), expected) == "none"); });
}

TEST_CASE("the scale decodes and vLLM's dequantize equal what an H100 computed") {
  const io::TensorSet recorded =
      io::read_safetensors(source_file("data/vectors/h100-triton/decode.safetensors"));
  for (int byte = 0; byte < 256; ++byte) {
    const auto is = [&](const char* table, ScaleDecode how) {
      return same_value(recorded.at(table).view<float>()[byte], scale_value(static_cast<E8m0>(byte), how));
    };
    CHECK(is("e8m0.cast", ScaleDecode::ocp));
    CHECK(is("e8m0.shift", ScaleDecode::shift));
    CHECK(is("e8m0.exp2", ScaleDecode::exp2) == (byte != 0));  // The GPU's exp2(-127) is one unit low.
  }
  CHECK(bits_of(scale_value(E8m0::least, ScaleDecode::exp2)) == 0x00400000);
  CHECK(bits_of(scale_value(E8m0::least, ScaleDecode::flush)) == 0);
  CHECK(std::isnan(scale_value(E8m0::nan, ScaleDecode::flush)));

  Tensor table = recorded.at("dequant.e4m3.exp2");
  for (uint16_t& code : table.edit<uint16_t>()) code = (code & 0x7FFF) > 0x7F80 ? 0x7FC0 : code;
  CHECK(first_difference(dequantize(all_pairs(Format::e4m3, every_byte()), Format::bf16, ScaleDecode::exp2),
                         table) == "none");
}

TEST_CASE(
    "dequantize equals its definition on 16-bit codes, all decodes, all block formats and ragged tiles") {
  std::vector<ScaledTensor> tensors = {all_pairs(Format::bf16, {0, 127, 200}),
                                       all_pairs(Format::f16, {0, 120, 255})};
  Random random(3);
  for (int i = 0; i < 160; ++i) {
    OperandSpec operand{static_cast<Format>(i % 10),
                        Codes::nonfinite,
                        pick(random, {DType::e8m0, DType::f32}),
                        0,
                        255,
                        pick<Tile>(random, {{1, 32}, {32, 32}, {1, 128}, {128, 128}, {5, 96}})};
    if (i >= 40) vary_block_format(random, operand);
    const auto shape = pick<Shape>(random, {{2}, {131, 130}, {3, 33, 62}, {5, 48}, {2, 70002}});
    tensors.push_back(random_operand(random, shape, operand));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Format out =
        i < 2 ? tensors[1 - i].format() : pick(random, {Format::bf16, Format::f16, Format::f32});
    const auto how = static_cast<ScaleDecode>(i % 4);
    const Tensor expected = dequantize_by_definition(tensors[i], out, how);
    on_each_simd_target(
        [&] { REQUIRE(first_difference(dequantize(tensors[i], out, how), expected) == "none"); }, i);
    if (tensors[i].tile().cols < kMxBlock) continue;  // Only e4m3 scales can be so narrow.
    CHECK(dequantize(upcast_scales(tensors[i], how), out) == expected);
  }
}

TEST_CASE("every finite bf16 as a block maximum gets the scale of its rule's formula") {
  std::vector<uint32_t> codes;
  for (uint32_t amax = 0; amax < 0x7F80; ++amax) {
    for (uint32_t i = 0; i < 32; ++i)
      codes.push_back((i == amax % 32 ? amax : amax - std::min(amax, 67 * i + amax % 7)) | i % 2 << 15);
  }
  const Tensor blocks = pack_codes(Format::bf16, {0x7F80, 32}, codes);
  const auto bytes = [&](ScaleRule rule) { return *quantize(blocks, {.rule = rule}).scales(); };
  const Tensor rceil = bytes(ScaleRule::rceil), floor = bytes(ScaleRule::floor),
               ceil = bytes(ScaleRule::ceil), even = bytes(ScaleRule::even);
  int wrong = 0;
  for (uint32_t amax = 1; amax < 0x7F80; ++amax) {
    const int e = std::ilogb(value_of(Format::bf16, amax));
    const double m = std::ldexp(value_of(Format::bf16, amax), -e);
    const auto expect = [&](const Tensor& scales, bool up) {
      wrong += scales.view()[amax] == std::clamp(e + 119 + (up ? 1 : 0), 0, 254) ? 0 : 1;
    };
    expect(rceil, m > 1.75);
    expect(floor, false);
    expect(ceil, m > 1);
    expect(even, m >= 1.9375);
  }
  CHECK(wrong == 0);

  // How often each library differs from vLLM, as NumPy models of those libraries count it.
  const Tensor vllm = bytes(ScaleRule::vllm);
  const auto differences = [&](ScaleRule rule) {
    const Tensor other = bytes(rule);
    return std::inner_product(vllm.view().begin() + 1, vllm.view().end(), other.view().begin() + 1, 0,
                              std::plus(), std::not_equal_to());
  };
  CHECK(differences(ScaleRule::rceil) == 0);
  CHECK(differences(ScaleRule::floor) == 7657);
  CHECK(differences(ScaleRule::aiter_triton) == 278);
  CHECK(differences(ScaleRule::aiter_hip) == 11872);
  CHECK(differences(ScaleRule::flashinfer) == 0);

  for (const ScaleRule rule : {ScaleRule::rceil, ScaleRule::floor})
    check_quantize_against_definition(blocks, {.rule = rule}, 0);
}

TEST_CASE("the scale rules at their edges") {
  using enum ScaleRule;
  CHECK(scale_byte(rceil, 0) == 0);
  CHECK(scale_byte(vllm_floor, 0) == 1);
  CHECK(scale_byte(vllm_floor, 1) == 127);
  CHECK(scale_byte(aiter_hip, 0) == 85);
  CHECK(scale_byte(deepgemm, 0) == 105);
  CHECK(scale_byte(rceil, 4, Format::e2m1) == 127);
  CHECK(scale_byte(rceil, 480) == 128);
  CHECK(scale_byte(floor, 480) == 127);
  CHECK(scale_byte(rceil, float_of(0x48E00001)) == 138);
  CHECK(scale_byte(vllm, float_of(0x48E00001)) == 137);
  CHECK(scale_byte(rceil, INFINITY) == 255);
  CHECK(scale_byte(rceil, NAN) == 255);
  CHECK(scale_byte(vllm, INFINITY) == 254);
  CHECK(scale_byte(vllm_torch, NAN) == 0);
  CHECK(scale_byte(deepgemm, NAN) == 254);
  CHECK(scale_byte(aiter_triton, INFINITY) == 254);
  CHECK(scale_byte(aiter_triton, 0x1.Cp127F) == 254);
  CHECK(scale_byte(aiter_triton, 0x1.BFFFFEp127F) == 246);
  CHECK(Quantizer(Format::e4m3fnuz, vllm_f32).f32_scale(336) == 1.5F);
  CHECK(Quantizer(Format::e4m3fnuz, plain_f32).f32_scale(360) == 1.5F);
  CHECK(Quantizer(Format::e4m3, vllm_f32).f32_scale(336) == 0.75F);

  // vLLM's rule goes through an f32 logarithm, which cannot see a few units above a power of two.
  int wrong = 0;
  for (int k = -127; k < 119; ++k) {
    for (uint32_t above = 0; above < 100; ++above) {
      const float amax = float_of(bits_of(std::ldexp(448.0F, k)) + above);
      const auto logarithm = static_cast<float>(std::log2(static_cast<double>(amax / 448)));
      wrong += scale_byte(vllm, amax) == static_cast<int>(std::ceil(logarithm)) + 127 ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a NaN among ones does to its tile what it does in each library") {
  using enum ScaleRule;
  struct Row {
    ScaleRule rule;
    float scale;
    uint8_t code_of_one;
  };
  const Row row =
      GENERATE(Row{vllm, 0x1p-8F, 0x78}, Row{aiter_triton, 0x1p-8F, 0x78}, Row{aiter_hip, 0x1p-8F, 0x78},
               Row{flashinfer, 0x1p-8F, 0x78}, Row{deepgemm, 0x1p127F, 0}, Row{vllm_torch, 0x1p-127F, 0x7F},
               Row{vllm_f32, 1.0F / 448, 0x7E}, Row{vllm_triton_f32, 1.0F / 448, 0x7E},
               Row{aiter_f32, 1.0F / 448, 0x7E}, Row{rceil, NAN, 0x7F}, Row{plain_f32, NAN, 0x7F});
  INFO(name(row.rule));
  std::vector<float> values(512, 1);
  values[5] = -NAN;
  std::vector<uint8_t> expected(kMxBlock, row.code_of_one);
  expected[5] = 0x7F;
  for (const Tile tile : {Tile(), kRowTile, kTensorTile}) {
    if (tile != Tile() && !spec(row.rule).gives_f32()) continue;
    const ScaledTensor made =
        quantize(Tensor::of(DType::f32, {1, 512}, values), {.tile = tile, .rule = row.rule});
    CHECK(same_value(made.matrix().scale_at(0, ScaleDecode::ocp), row.scale));
    CHECK(std::ranges::equal(made.codes().view().first(kMxBlock), expected));
  }
}

TEST_CASE("DeepGEMM's e2m1 has no -0") {
  const Tensor values = Tensor::of<float>(DType::f32, {1, 4}, {-0.1F, -6, -0.5F, -0.0F});
  const auto pairs = [&](ScaleRule rule) {
    return quantize(values, {.format = Format::e2m1, .rule = rule}).codes();
  };
  CHECK(pairs(ScaleRule::deepgemm) == Tensor::of<uint8_t>(DType::u8, {1, 2}, {0xF0, 0x09}));
  CHECK(pairs(ScaleRule::rceil) == Tensor::of<uint8_t>(DType::u8, {1, 2}, {0xF8, 0x89}));
}

TEST_CASE("quantize equals its definition for every format, rule and ragged tile") {
  Random random(4);
  int variant = 0;
  for (const Format format : formats_up_to(8)) {
    for (const ScaleRule rule : all<ScaleRule>()) {
      if (spec(rule).gives_f32() && spec(format).bits() < 8) continue;
      INFO(name(format) << " by " << name(rule));
      const OperandSpec values{Format::f32, pick(random, {Codes::gaussian, Codes::sparse, Codes::nonfinite}),
                               DType::f32, pick(random, {0, 110}), pick(random, {112, 254})};
      const Shape shape = pick<Shape>(random, {{6}, {131, 130}, {3, 33, 62}, {33, 4200}});
      const Tensor tensor = dequantize(random_operand(random, shape, values),
                                       pick(random, {Format::f32, Format::bf16, Format::f16}));
      const Tile tile = pick<Tile>(random, {{1, 32}, {32, 32}, {1, 128}, {128, 128}, kRowTile, kTensorTile});
      check_quantize_against_definition(
          tensor, {format, tile, rule, pick(random, {Overflow::saturate, Overflow::nonfinite})}, variant++);
    }
  }
}

TEST_CASE("quantize equals its definition at and beside every boundary, under tiles of 1x32") {
  Random random(10);
  int variant = 0;
  for (const Format format : formats_up_to(8)) {
    for (const ScaleRule rule : all<ScaleRule>()) {
      if (spec(rule).gives_f32()) continue;
      INFO(name(format) << " by " << name(rule));
      // Few mantissa bits, or one unit to either side of that; the first element is the block's maximum.
      std::vector<uint32_t> bits(70 * 96);
      int64_t top = 0;
      for (size_t i = 0; i < bits.size(); ++i) {
        if (i % 32 == 0) top = random.between(0, 1) == 0 ? random.between(100, 140) : random.between(0, 254);
        const int64_t field = std::max<int64_t>(i % 32 == 0 ? top : top - random.between(1, 1 + i % 36), 0);
        const int64_t magnitude = field << 23 | random.between(0, 31) << 18;
        bits[i] = std::max<int64_t>(magnitude + random.between(-1, 1), 0) | i % 3 << 31;
      }
      const Tensor values = pack_codes(Format::f32, {70, 96}, bits);
      for (const Format from : {Format::f32, Format::bf16, Format::f16}) {
        check_quantize_against_definition(
            cast(values, from), {format, {}, rule, pick(random, {Overflow::saturate, Overflow::nonfinite})},
            variant++);
      }
    }
  }
}

TEST_CASE("quantizing what was dequantized loses nothing") {
  const Format format = GENERATE(from_range(formats_up_to(8)));
  Random random(5);
  const Tensor values = dequantize(
      random_operand(random, {64, 96}, {format, Codes::uniform, DType::e8m0, 30, 220}), Format::f32);
  CHECK(first_difference(dequantize(quantize(values, {.format = format}), Format::f32), values) == "none");
}

TEST_CASE("the conversion to FNUZ keeps every finite value") {
  const ScaledTensor pairs = all_pairs(Format::e4m3, {0, 127, 200});
  const Tensor before = dequantize(pairs, Format::f32);
  for (const ScaledTensor& fnuz : {to_fnuz(pairs), to_fnuz(upcast_scales(pairs))}) {
    const Tensor after = dequantize(fnuz, Format::f32);
    int changed = 0;
    for (int64_t i = 0; i < after.size(); ++i)
      changed += after.view<float>()[i] == before.view<float>()[i] ? 0 : 1;
    CHECK(changed == 2 * 3);
    CHECK(after.view<float>()[256 + 0x7F] == 480);
    CHECK(after.view<float>()[256 + 0xFF] == -480);
    CHECK(fnuz.codes().view()[0x80] == 0);
  }
  CHECK(pairs.codes().view()[0x80] == 0x80);
  CHECK(to_fnuz(all_pairs(Format::e4m3, {253, 254, 255})).scales() ==
        Tensor::of<uint8_t>(DType::e8m0, {3, 1}, {254, 255, 255}));
}

}  // namespace
}  // namespace mxref::test
