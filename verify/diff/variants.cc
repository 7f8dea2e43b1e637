#include "verify/diff/variants.h"

#include <algorithm>

namespace mxref::verify {
namespace {

// Whether rounding the scaled elements to `format` can change any.
bool may_round(const ScaledTensor& operand, Format format, bool narrow_scale) {
  const FormatSpec own = spec(operand.format());
  const FormatSpec wide = spec(format);
  if (operand.block_format().has_float_scales() || operand.second_scales()) return true;
  if (own.mantissa_bits > wide.mantissa_bits) return true;
  int least = 0;
  int most = 0;
  if (operand.scales()) {
    const auto [low, high] = std::ranges::minmax(operand.scales()->view<E8m0>());
    least = exponent_of(low);
    most = exponent_of(high);
  }
  int least_bit = least + own.min_exponent() - own.mantissa_bits;
  if (narrow_scale) least_bit = std::min(least_bit, least);
  return most + own.max_exponent() > wide.max_exponent() ||
         least_bit < wide.min_exponent() - wide.mantissa_bits;
}

bool may_round(const Subject& subject, Format format, bool narrow_scale) {
  return may_round(subject.operand(0), format, narrow_scale) ||
         may_round(subject.operand(1), format, narrow_scale);
}

// Whether engines also dequantize such an operand with 16-bit scales. They do not for tiles with e8m0 or f32
// scales alone.
bool is_served_in_16_bits(const ScaledTensor& operand) {
  const BlockFormat& format = operand.block_format();
  return (format.has_float_scales() && format.scale != ScaleFormat::f32) || has_row_scale(operand) ||
         operand.second_scales();
}

// Whether anything in the case shows that the kernel may compute in f16.
bool has_f16(const Subject& subject) {
  const auto has_f16_scales = [&](int side) {
    return subject.operand(side).block_format().scale == ScaleFormat::f16;
  };
  return subject.has_f16_operand() || subject.format == Format::f16 || has_f16_scales(0) || has_f16_scales(1);
}

}  // namespace

Variant plain_variant() {
  return {"the exact sum", [](Reading&) {}};
}

std::vector<Variant> widened_variants(const Subject& subject) {
  std::vector<Variant> variants;
  const auto add = [&](Format format, bool narrow_scale) {
    if (!may_round(subject, format, narrow_scale)) return;
    variants.push_back({fmt::format("the exact sum of the {} rounded to {}",
                                    narrow_scale ? "scales and operands" : "operands", name(format)),
                        [=](Reading& reading) {
                          reading.widened = format;
                          reading.narrow_scale = narrow_scale;
                        }});
  };
  add(Format::bf16, false);
  const bool has_float_scales = subject.operand(0).block_format().has_float_scales() ||
                                subject.operand(1).block_format().has_float_scales();
  if (!variants.empty() && !has_float_scales) {
    // As Triton does on gfx942.
    variants.push_back({variants.back().name + ", with subnormals cut toward zero", [](Reading& reading) {
                          reading.widened = Format::bf16;
                          reading.cuts_subnormals = true;
                        }});
  }
  const bool in_16_bits =
      is_served_in_16_bits(subject.operand(0)) || is_served_in_16_bits(subject.operand(1));
  if (in_16_bits) add(Format::bf16, true);
  // f16 rounds as TF32 does, which an f32 output more likely comes of.
  if (has_f16(subject) || (in_16_bits && subject.format != Format::f32)) add(Format::f16, false);
  if (subject.has_f16_operand() || (has_f16(subject) && in_16_bits)) add(Format::f16, true);
  add(Format::f32, false);
  return variants;
}

std::vector<Variant> tf32_variants(const Subject& subject) {
  // Elements have 10 mantissa bits at most, so only a scale that is no power of two can add more.
  const auto has_float_scale = [&](int side) {
    return subject.operand(side).block_format().has_float_scales() || subject.operand(side).second_scales();
  };
  if (!has_float_scale(0) && !has_float_scale(1)) return {};
  std::vector<Variant> variants;
  for (const Tf32 how : {Tf32::toward_zero, Tf32::nearest_even, Tf32::nearest_away}) {
    const auto verb = how == Tf32::toward_zero ? "cut" : "rounded";
    variants.push_back(
        {fmt::format("the exact sum of the operands {} to TF32", verb),
         [=](Reading& reading) {
           reading.widened = Format::f32;
           reading.tf32 = how;
         },
         NamedFault{FaultKind::tf32, "",
                    fmt::format("the dequantized operands are {} to TF32's 10 mantissa bits", verb)}});
  }
  return variants;
}

int64_t unpromoted_run(const DotInputs& inputs, const DotOptions& options) {
  if (options.target != Target::sm90_fp8) return 0;
  const Order& order = options.order;
  const int64_t span = order.split > 0 ? std::min(order.split, inputs.a.cols()) : inputs.a.cols();
  int64_t run = std::min(shared_scale_width(inputs), ceil_div(span, order.panels));
  // With scales, each of a panel's tiles starts from zero too.
  const bool scaled = inputs.a.scales() || inputs.b.scales();
  for (const int64_t width :
       {order.promote, order.scale_every, order.fresh_tiles || scaled ? order.tile : 0}) {
    if (width > 0) run = std::min(run, width);
  }
  return run;
}

NamedFault fast_accumulation_fault(std::optional<int64_t> run) {
  return {
      FaultKind::fast_accumulation, "",
      fmt::format("Hopper's fp8 unit, which keeps 14 bits, sums {} k before they reach an f32 accumulator",
                  run ? std::to_string(*run) : fmt::format("more than {}", kLongestPromotion))};
}

}  // namespace mxref::verify
