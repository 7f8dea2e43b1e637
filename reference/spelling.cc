#include "reference/spelling.h"

#include <fmt/ranges.h>

namespace mxref {

// clang-format off
Names<Format> names_of(Format) {
  using enum Format;
  static constexpr Name<Format> kRows[] = {
      {e4m3, "e4m3"}, {e4m3, "e4m3fn"}, {e4m3, "fp8"}, {e4m3, "mxfp8"}, {e4m3, "f8_e4m3"},
      {e4m3, "float8_e4m3fn"}, {e4m3, "torch.float8_e4m3fn"}, {e4m3, "fp8e4nv"}, {e4m3, "float8e4nv"}, {e4m3, "tl.float8e4nv"},
      {e5m2, "e5m2"}, {e5m2, "bf8"}, {e5m2, "f8_e5m2"},
      {e5m2, "float8_e5m2"}, {e5m2, "torch.float8_e5m2"}, {e5m2, "fp8e5"}, {e5m2, "float8e5"}, {e5m2, "tl.float8e5"},
      {e4m3fnuz, "e4m3fnuz"}, {e4m3fnuz, "f8_e4m3fnuz"}, {e4m3fnuz, "float8_e4m3fnuz"},
      {e4m3fnuz, "torch.float8_e4m3fnuz"}, {e4m3fnuz, "fp8e4b8"}, {e4m3fnuz, "float8e4b8"}, {e4m3fnuz, "tl.float8e4b8"},
      {e5m2fnuz, "e5m2fnuz"}, {e5m2fnuz, "f8_e5m2fnuz"}, {e5m2fnuz, "float8_e5m2fnuz"},
      {e5m2fnuz, "torch.float8_e5m2fnuz"}, {e5m2fnuz, "fp8e5b16"}, {e5m2fnuz, "float8e5b16"}, {e5m2fnuz, "tl.float8e5b16"},
      {e2m3, "e2m3"}, {e2m3, "fp6_e2m3"}, {e2m3, "float6_e2m3fn"},
      {e3m2, "e3m2"}, {e3m2, "fp6_e3m2"}, {e3m2, "float6_e3m2fn"},
      {e2m1, "e2m1"}, {e2m1, "fp4"}, {e2m1, "mxfp4"}, {e2m1, "f4"},
      {e2m1, "float4_e2m1fn"}, {e2m1, "float4_e2m1fn_x2"}, {e2m1, "torch.float4_e2m1fn_x2"},
      {bf16, "bf16"}, {bf16, "bfloat16"}, {bf16, "torch.bfloat16"}, {bf16, "tl.bfloat16"},
      {f16, "f16"}, {f16, "fp16"}, {f16, "half"}, {f16, "float16"}, {f16, "torch.float16"}, {f16, "tl.float16"},
      {f32, "f32"}, {f32, "fp32"}, {f32, "float32"}, {f32, "torch.float32"}, {f32, "tl.float32"},
  };
  return {"format", kRows};
}

Names<DType> names_of(DType) {
  using enum DType;
  static constexpr Name<DType> kRows[] = {
      {u8, "U8"}, {u8, "uint8"}, {i8, "I8"}, {i8, "int8"}, {f32, "F32"}, {f32, "float32"},
      {bf16, "BF16"}, {bf16, "bfloat16"}, {f16, "F16"}, {f16, "float16"},
      {e4m3, "F8_E4M3"}, {e4m3, "float8_e4m3fn"}, {e5m2, "F8_E5M2"}, {e5m2, "float8_e5m2"},
      {e8m0, "F8_E8M0"}, {e8m0, "float8_e8m0fnu"}, {e8m0, "e8m0"}, {e8m0, "ue8m0"},
      {e4m3fnuz, "F8_E4M3FNUZ"}, {e4m3fnuz, "float8_e4m3fnuz"}, {e5m2fnuz, "F8_E5M2FNUZ"}, {e5m2fnuz, "float8_e5m2fnuz"},
      {e2m1x2, "F4"}, {e2m1x2, "float4_e2m1fn_x2"},
      {u16, "U16"}, {u16, "uint16"}, {i16, "I16"}, {i16, "int16"}, {u32, "U32"}, {u32, "uint32"},
      {i32, "I32"}, {i32, "int32"}, {u64, "U64"}, {u64, "uint64"}, {i64, "I64"}, {i64, "int64"},
      {f64, "F64"}, {f64, "float64"}, {c64, "C64"}, {c64, "complex64"}, {boolean, "BOOL"},
  };
  return {"dtype", kRows};
}

Names<ScaleDecode> names_of(ScaleDecode) {
  using enum ScaleDecode;
  static constexpr Name<ScaleDecode> kRows[] = {{ocp, "ocp"}, {exp2, "exp2"}, {shift, "shift"}, {flush, "flush"}};
  return {"scale decode", kRows};
}

Names<ScaleRule> names_of(ScaleRule) {
  using enum ScaleRule;
  static constexpr Name<ScaleRule> kRows[] = {
      {rceil, "rceil"}, {floor, "floor"}, {floor, "ocp"}, {ceil, "ceil"}, {even, "even"},
      {vllm, "vllm"}, {vllm_floor, "vllm-floor"}, {aiter_hip, "aiter-hip"}, {aiter_triton, "aiter-triton"},
      {flashinfer, "flashinfer"}, {deepgemm, "deepgemm"}, {vllm_f32, "vllm-f32"}, {aiter_f32, "aiter-f32"},
  };
  return {"scale rule", kRows};
}

Names<Overflow> names_of(Overflow) {
  using enum Overflow;
  static constexpr Name<Overflow> kRows[] = {{saturate, "saturate"}, {nonfinite, "nonfinite"}, {nonfinite, "nan"}};
  return {"overflow policy", kRows};
}

Names<Target> names_of(Target) {
  using enum Target;
  static constexpr Name<Target> kRows[] = {
      {exact, "exact"}, {gfx950, "gfx950"}, {gfx950_bf16, "gfx950-bf16"}, {gfx942_bf16, "gfx942-bf16"},
      {gfx942_fp8, "gfx942-fp8"}, {sm90_bf16, "sm90-bf16"}, {sm90_fp8, "sm90-fp8"},
  };
  return {"target", kRows};
}

Names<Scaling> names_of(Scaling) {
  using enum Scaling;
  static constexpr Name<Scaling> kRows[] = {{automatic, "auto"}, {dot_scaled, "dot-scaled"}, {software, "software"}};
  return {"scaling", kRows};
}

Names<Layout> names_of(Layout) {
  using enum Layout;
  static constexpr Name<Layout> kRows[] = {
      {row_major, "row-major"}, {column_major, "column-major"}, {column_major, "col-major"},
      {column_major, "kn"}, {row_major, "nk"}, {gfx950_32x8, "gfx950-32x8"}, {gfx950_32x8, "32x8"},
      {nvidia_128x4, "nvidia-128x4"}, {nvidia_128x4, "128x4"}, {aiter_16x16, "aiter-16x16"}, {aiter_16x16, "16x16"},
  };
  return {"layout", kRows};
}

Names<Axis> names_of(Axis) {
  static constexpr Name<Axis> kRows[] = {{Axis::rows, "rows"}, {Axis::rows, "n"}, {Axis::cols, "cols"}, {Axis::cols, "k"}};
  return {"axis", kRows};
}
// clang-format on

Shape parse_integers(std::string_view text, std::string_view what, int64_t least) {
  const size_t first = text.find_first_not_of(" [(");
  const size_t last = text.find_last_not_of(" ]),");
  const bool empty = first == std::string_view::npos || last == std::string_view::npos || last < first;
  Shape values;
  for (const auto piece : split(empty ? "" : text.substr(first, last + 1 - first), "xX,")) {
    values.push_back(parse_integer(piece, fmt::format("a part of {} '{}'", what, text), least, kMaxElements));
  }
  return values;
}

Shape parse_shape(std::string_view text, std::string_view what) { return parse_integers(text, what, 1); }

Tile parse_tile(std::string_view text) {
  const Shape sizes = parse_shape(text, "the block");
  if (sizes.size() > 2) fail("the block is '{}', but must be ROWSxCOLUMNS, such as 1x32", text);
  return {sizes.size() == 2 ? sizes.front() : 1, sizes.back()};
}

std::string to_string(Tile tile) { return fmt::format("{}x{}", tile.rows, tile.cols); }

Order parse_order(std::string_view text) {
  Order order;
  for (const std::string_view part : split(text, ",")) {
    const auto sides = split(part, "=");
    const auto is = [&](std::string_view key, size_t numbers) {
      return same_name(sides[0], key) && sides.size() == (numbers > 0 ? 2 : 1) &&
             (numbers == 0 || split(sides[1], "xX").size() == numbers);
    };
    const auto width = [&] {
      const int64_t k = parse_shape(sides[1], "the order").back();
      if (k % kBlock != 0) fail("the order has '{}', but widths are multiples of 32", part);
      return k;
    };
    if (is("split", 1)) {
      order.split = width();
    } else if (is("tile", 1) || is("panels", 2)) {
      if (order.tile != 0 && order.tile != width()) fail("the order '{}' has two tile widths", text);
      order.tile = width();
      if (is("tile", 1)) order.fresh_tiles = true;
      if (is("panels", 2)) order.panels = parse_integer(split(sides[1], "xX")[0], "the panel count", 1, 1024);
    } else if (is("fma", 0)) {
      order.fused_scale = true;
    } else if (is("bias-after", 0)) {
      order.bias_after_rounding = true;
    } else if (!is("chain", 0) && !is("bias-before", 0)) {
      fail("the order has '{}'; its parts are chain, tile=W, split=W, panels=PxW, fma and bias-after", part);
    }
  }
  return order;
}

std::string to_string(const Order& order) {
  std::vector<std::string> parts;
  if (order.split > 0) parts.push_back(fmt::format("split={}", order.split));
  if (order.panels > 1) parts.push_back(fmt::format("panels={}x{}", order.panels, order.tile));
  if (order.fresh_tiles) parts.push_back(fmt::format("tile={}", order.tile));
  if (parts.empty()) parts.emplace_back("chain");
  if (order.fused_scale) parts.emplace_back("fma");
  if (order.bias_after_rounding) parts.emplace_back("bias-after");
  return fmt::format("{}", fmt::join(parts, ","));
}

std::optional<std::string_view> lookup(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

Format parse_output_format(std::string_view text) {
  const auto format = try_parse<Format>(text);
  if (!format || spec(*format).bits() < 16)
    fail("the output dtype is '{}', but must be f32, bf16 or f16", text);
  return *format;
}

ScaledHints scaled_hints(const Metadata& metadata, const std::string& prefix) {
  ScaledHints hints;
  if (const auto text = lookup(metadata, prefix + "format")) hints.format = parse<Format>(*text);
  if (const auto text = lookup(metadata, prefix + "block")) hints.tile = parse_tile(*text);
  return hints;
}

DotOptions dot_options(const Metadata& metadata) {
  DotOptions options;
  if (const auto text = lookup(metadata, "target")) options.target = parse<Target>(*text);
  if (const auto text = lookup(metadata, "out_dtype")) options.out = parse_output_format(*text);
  if (const auto text = lookup(metadata, "scale_decode")) options.scale_decode = parse<ScaleDecode>(*text);
  if (const auto text = lookup(metadata, "scaling")) options.scaling = parse<Scaling>(*text);
  if (const auto text = lookup(metadata, "order")) options.order = parse_order(*text);
  if (const auto text = lookup(metadata, "fast_math")) options.fast_math = parse_flag(*text, "fast_math");
  if (const auto text = lookup(metadata, "fp16_ovfl")) options.fp16_ovfl = parse_flag(*text, "fp16_ovfl");
  return options;
}

Metadata to_metadata(const DotOptions& options) {
  return {{"target", std::string(name(options.target))},
          {"out_dtype", std::string(name(options.out))},
          {"scale_decode", std::string(name(options.scale_decode))},
          {"scaling", std::string(name(options.scaling))},
          {"order", to_string(options.order)},
          {"fast_math", fmt::to_string(options.fast_math)},
          {"fp16_ovfl", fmt::to_string(options.fp16_ovfl)}};
}

QuantizeOptions quantize_options(const Metadata& metadata) {
  const ScaledHints hints = scaled_hints(metadata, "");
  QuantizeOptions options;
  options.format = hints.format.value_or(options.format);
  options.tile = hints.tile.value_or(options.tile);
  if (const auto text = lookup(metadata, "rule")) options.rule = parse<ScaleRule>(*text);
  if (const auto text = lookup(metadata, "overflow")) options.overflow = parse<Overflow>(*text);
  return options;
}

}  // namespace mxref
