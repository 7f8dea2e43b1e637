// Which operands each target takes, and what it does with them.
#include <algorithm>

#include "reference/dot.h"
#include "reference/dot_scalar.h"

namespace mxref::inline reference {
namespace {

// How Triton's code dequantizes an operand for a 16-bit unit.
enum class Widening : uint8_t {
  none,
  multiply,  // Element and scale are cast to the wide type, and multiplied there.
  convert,   // One instruction widens and scales.
  bits,      // Both are shifted into f32 and multiplied there; see Arithmetic::widens_by_bits.
};

struct TargetSpec {
  Target target;
  MatrixUnit (*unit)(Format a, Format b);
  bool (*takes)(Format);
  std::string_view takes_text;
  Widening widening = Widening::none;
};

bool is_fnuz(Format format) { return spec(format).specials == Specials::nan_at_minus_zero; }
bool is_ocp_mx(Format format) { return spec(format).bits() <= 8 && !is_fnuz(format); }
bool is_ocp_fp8(Format format) { return spec(format).bits() == 8 && !is_fnuz(format); }
bool fits_16_bits(Format format) { return spec(format).bits() <= 16; }

template <MatrixUnit kUnit>
MatrixUnit always(Format /*a*/, Format /*b*/) {
  return kUnit;
}

constexpr std::string_view kAnyFormat = "formats of 16 bits or fewer";
constexpr TargetSpec kTargets[] = {
    {Target::gfx950, gfx950_unit, is_ocp_mx,
     "e4m3, e5m2, e2m3, e3m2 and e2m1 (Triton runs 16-bit operands as gfx950-bf16)"},
    {Target::gfx950_bf16, always<MatrixUnit::cdna_16bit>, fits_16_bits, kAnyFormat, Widening::convert},
    {Target::gfx942_bf16, always<MatrixUnit::cdna_16bit>, fits_16_bits, kAnyFormat, Widening::bits},
    {Target::gfx942_bf16_v1, always<MatrixUnit::cdna_16bit>, fits_16_bits, kAnyFormat, Widening::multiply},
    {Target::gfx942_fp8, always<MatrixUnit::gfx942_fp8>, is_fnuz, "e4m3fnuz and e5m2fnuz"},
    {Target::sm90_bf16, always<MatrixUnit::sm90_16bit>, fits_16_bits, kAnyFormat, Widening::multiply},
    {Target::sm90_fp8, always<MatrixUnit::sm90_fp8>, is_ocp_fp8, "e4m3 and e5m2"},
};

const TargetSpec& spec_of(Target target) {
  for (const TargetSpec& row : kTargets) {
    if (row.target == target) return row;
  }
  fail("the target {} has no matrix unit", name(target));
}

MatrixUnit unit_of(const DotInputs& inputs, Target target) {
  return spec_of(target).unit(inputs.a.format(), inputs.b.format());
}

bool scales_in_software(const DotInputs& inputs, const DotOptions& options) {
  if (!inputs.a.scales() && !inputs.b.scales()) return false;
  if (options.scaling != Scaling::automatic) return options.scaling == Scaling::software;
  const auto not_mx = [](const ScaledTensor& x) { return x.scales() && !x.block_format().is_mx(); };
  return spec(unit_of(inputs, options.target)).input == UnitInput::fp8 || not_mx(inputs.a) ||
         not_mx(inputs.b);
}

// Without Triton's test for the byte 255, what is left of a decode is its shift, which gives Inf.
ScaleDecode without_nan(ScaleDecode how) {
  if (how == ScaleDecode::ocp) return ScaleDecode::exp2;
  return how == ScaleDecode::flush ? ScaleDecode::shift : how;
}

std::optional<std::string> why_order_refused(const DotInputs& inputs, const DotOptions& options) {
  const Order& order = options.order;
  if (const auto reason = why_invalid(order)) return reason;
  if (order.k_width == 0) return std::nullopt;
  if (unit_of(inputs, options.target) != MatrixUnit::sm90_16bit) {
    return fmt::format(
        "k-width is an order of NVIDIA's 16-bit mma.sync, so it needs the target sm90-bf16, not {}",
        name(options.target));
  }
  // No sum may begin or end within a span.
  const int span = regrouped_span(order);
  const auto cuts_span = [&](int64_t width) { return width != kWhole && width % span != 0; };
  if (cuts_span(inputs.a.cols()) || std::ranges::any_of(widths_of(order), cuts_span) ||
      (scales_in_software(inputs, options) && cuts_span(shared_scale_width(inputs)))) {
    return fmt::format(
        "the order {} regroups {} k at a time, so K, its widths and the tiles of software scales "
        "must be multiples of that",
        to_string(order), span);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> why_refused(const DotInputs& inputs, const DotOptions& options) {
  const Format a = inputs.a.format();
  const Format b = inputs.b.format();
  const std::string_view target = name(options.target);
  if (spec(options.out).bits() < 16)
    return fmt::format("the output cannot be {}; it is f32, bf16 or f16", name(options.out));
  if (!fits_16_bits(a) || !fits_16_bits(b)) {
    return fmt::format("no target takes {} x {}; quantize f32 first, or cast it to bf16", name(a), name(b));
  }
  const bool is_amd =
      options.target != Target::exact && spec(unit_of(inputs, options.target)).family == UnitFamily::cdna;
  if (options.fp16_ovfl && !is_amd) {
    return fmt::format("fp16_ovfl is a mode of AMD's units, and the target {} has none", target);
  }
  if (options.target == Target::exact) return std::nullopt;

  const TargetSpec& row = spec_of(options.target);
  if (!row.takes(a) || !row.takes(b)) {
    return fmt::format("the target {} does not take {} x {}, only {}", target, name(a), name(b),
                       row.takes_text);
  }
  for (const ScaledTensor* operand : {&inputs.a, &inputs.b}) {
    if (operand->block_format().is_exact_only()) {
      return fmt::format("the target {} does not take {}; only the target exact does", target,
                         to_string(operand->block_format()));
    }
  }
  if (scales_in_software(inputs, options)) return why_order_refused(inputs, options);
  const UnitInput input = spec(row.unit(a, b)).input;
  for (const ScaledTensor* operand : {&inputs.a, &inputs.b}) {
    if (operand->scales() && input == UnitInput::fp8) {
      return fmt::format("the target {} applies scales only in software", target);
    }
    if (operand->block_format().has_float_scales() && input == UnitInput::mx) {
      return fmt::format("the target {} applies {} scales only in software", target,
                         name(operand->block_format().scale));
    }
    if (operand->scales() && row.widening != Widening::multiply && spec(operand->format()).bits() == 16) {
      return fmt::format(
          "the target {} does not take a scale on {}, since Triton silently drops it there; remove the scale "
          "to "
          "get those bits, or dequantize the operand first",
          target, name(operand->format()));
    }
  }
  return why_order_refused(inputs, options);
}

Arithmetic arithmetic_of(const DotInputs& inputs, const DotOptions& options) {
  if (const auto reason = why_refused(inputs, options)) fail("{}", *reason);
  const TargetSpec& row = spec_of(options.target);
  const Format a = inputs.a.format();
  const Format b = inputs.b.format();
  Arithmetic how{.unit = row.unit(a, b),
                 .scale_decode = options.scale_decode,
                 .fp16_ovfl = options.fp16_ovfl,
                 .order = options.order,
                 .out = options.out};
  how.widens = spec(how.unit).input == UnitInput::wide;
  how.wide_format = a == Format::f16 || b == Format::f16 ? Format::f16 : Format::bf16;

  if (scales_in_software(inputs, options)) {
    how.scales = Arithmetic::Scales::after_tiles;
    how.scale_width = shared_scale_width(inputs);
  } else if (how.widens) {
    how.scales = Arithmetic::Scales::on_operands;
    how.narrow_scale = row.widening == Widening::multiply && how.wide_format == Format::f16;
    how.widens_by_bits = row.widening == Widening::bits;
    if (options.fast_math && row.widening == Widening::multiply)
      how.scale_decode = without_nan(how.scale_decode);
  }
  return how;
}

bool loses_special_codes(const DotInputs& inputs, const DotOptions& options) {
  if (options.target == Target::exact || why_refused(inputs, options)) return false;
  const Arithmetic how = arithmetic_of(inputs, options);
  const auto loses_any = [&](const ScaledTensor& operand) {
    const auto is_special = [format = operand.format()](uint8_t code) {
      return !decode(format, code).is_finite();
    };
    return loses_specials(how, operand.block_format()) &&
           std::ranges::any_of(operand.codes().view(), is_special);
  };
  return loses_any(inputs.a) || loses_any(inputs.b);
}

}  // namespace mxref::inline reference
