// Faults in what a kernel takes a scale for.
#include <algorithm>
#include <cmath>

#include "base/advice.h"
#include "verify/diff/fault.h"

namespace mxref::verify {
namespace {

using enum FaultKind;
using Change = Catalogue::Change;

// The scales mean `value`. `inert` says why, should that change none of the bytes that are there.
Change revalued(const Catalogue& catalogue, int side, const std::function<double(uint32_t)>& value,
                const std::string& inert) {
  const std::vector<int64_t>& counts = catalogue.census(side).scale_bytes;
  if (counts.empty()) return {};
  bool changes = false;
  for (uint32_t byte = 0; byte < counts.size(); ++byte) {
    const double right = catalogue.subject().right.operands[side].scale_value(byte);
    changes |= counts[byte] > 0 && right != value(byte) && !(std::isnan(right) && std::isnan(value(byte)));
  }
  return {[value](OperandReading& reading) { reading.scale_value = value; }, changes ? "" : inert};
}

void add_e8m0_values(Catalogue& catalogue) {
  const auto is_e8m0 = [&](int side) {
    return catalogue.subject().operand(side).block_format().scale == ScaleFormat::e8m0;
  };
  const auto add = [&](FaultKind kind, const std::string& detail, Rarity rarity,
                       const std::function<double(uint32_t)>& value, const std::string& inert) {
    catalogue.add_for_operands(kind, detail, kScaleValue, rarity, [&](int side) {
      return is_e8m0(side) ? revalued(catalogue, side, value, inert) : Change();
    });
  };
  const ScaleDecode stated = catalogue.subject().source.options.scale_decode;
  for (const ScaleDecode how :
       {ScaleDecode::flush, ScaleDecode::shift, ScaleDecode::exp2, ScaleDecode::ocp}) {
    if (how == stated) continue;
    const auto detail = fmt::format("the bytes 0 and 255 are read as {} and {}, as under {}",
                                    scale_value(E8m0::least, how) == 0 ? "0" : "2^-127",
                                    std::isnan(scale_value(E8m0::nan, how)) ? "NaN" : "Inf",
                                    option_text("scale_decode", name(how)));
    const bool typical = how == (stated == ScaleDecode::ocp ? ScaleDecode::shift : ScaleDecode::ocp);
    add(scale_decode, detail, typical ? Rarity::typical : Rarity::usual, e8m0_values(how),
        "it lacks the scale bytes 0 and 255 that tell the decodes apart");
  }
  add(
      scale_ignored, "the scales are not applied", Rarity::typical, [](uint32_t) { return 1; },
      "its scales are all 1");
  add(
      scale_bias, "the scales divide instead of multiplying", Rarity::rare,
      [](uint32_t byte) { return power_of_two(-reference::exponent_of(static_cast<E8m0>(byte))); },
      "its scales are all 1");
  catalogue.add_for_operands(
      special_code, "the scale byte 134 is read as NaN, since it decodes to 128", kScaleValue, Rarity::rare,
      [&](int side) { return is_e8m0(side) ? scale_as_nan(catalogue, side, kScaleOf128) : Change(); });
}

void add_bytes_as_numbers(Catalogue& catalogue) {
  catalogue.add_for_operands(
      scale_as_number, "the scale byte is used as a number", kScaleValue, Rarity::typical,
      [&](int side) { return revalued(catalogue, side, [](uint32_t byte) { return byte; }, ""); });
}

// Four f32 scales packed into a word by shifts alone, so that each one's mantissa spills into the byte below.
Tensor spilled_bytes(const Tensor& scales) {
  constexpr int64_t kPerWord = 4;
  Tensor bytes(DType::u8, scales.shape());
  const auto from = scales.view<uint32_t>();
  const auto to = bytes.edit();
  for (int64_t i = 0; i < scales.size(); ++i) {
    // Scale j of a word is shifted so that its exponent lands in byte j. The later scales' mantissas reach
    // this byte.
    const int64_t col = i % scales.cols();
    const int64_t rest_of_word = std::min(kPerWord - col % kPerWord, scales.cols() - col);
    uint64_t word = 0;
    for (int64_t j = 0; j < rest_of_word; ++j)
      word |= uint64_t{from[i + j]} << (8 * j) >> spec(Format::f32).mantissa_bits;
    to[i] = static_cast<uint8_t>(word);
  }
  return bytes;
}

void add_float_values(Catalogue& catalogue) {
  const auto format = [&](int side) { return catalogue.subject().operand(side).block_format(); };
  const auto add = [&](FaultKind kind, const std::string& detail, Rarity rarity,
                       double (*misread)(float scale)) {
    catalogue.add_for_operands(kind, detail, kScaleValue, rarity, [&](int side) {
      const bool befalls =
          kind == scale_rounded ? may_become_e8m0(format(side)) : format(side).has_float_scales();
      if (!befalls) return Change();
      const auto value = [misread, scale = format(side).scale](uint32_t bits) {
        return misread(float_scale(scale, bits));
      };
      return Change{[value](OperandReading& reading) { reading.scale_value = value; }};
    });
  };
  constexpr uint32_t kMantissa = (1 << spec(Format::f32).mantissa_bits) - 1;
  add(scale_ignored, "the scales are not applied", Rarity::typical, [](float) { return 1.0; });
  add(scale_bias, "the scales divide instead of multiplying", Rarity::rare,
      [](float scale) { return 1.0 / scale; });
  add(scale_rounded, "the scales are raised to powers of two, but the codes were made for the unrounded ones",
      Rarity::typical,
      [](float scale) -> double { return float_of((bits_of(scale) + kMantissa) & ~kMantissa); });
  add(scale_rounded, "only the exponents of the scales are used", Rarity::usual,
      [](float scale) -> double { return float_of(bits_of(scale) & ~kMantissa); });

  const auto spilled = [&](int side) {
    if (format(side).scale != ScaleFormat::f32 || !may_become_e8m0(format(side))) return Change();
    const Memory bytes(spilled_bytes(*catalogue.subject().operand(side).scales()));
    return Change{[bytes](OperandReading& reading) {
      reading.scales.memory = bytes;
      reading.scale_format = ScaleFormat::e8m0;
      reading.scale_value = e8m0_values(ScaleDecode::ocp);
    }};
  };
  catalogue.add_for_operands(
      scale_spill, "scales are packed as e8m0 by shifts, and mantissa bits spill into the neighbouring byte",
      kScalePlace | kScaleValue, Rarity::usual, spilled);
}

void add_second_scales(Catalogue& catalogue) {
  const auto add = [&](FaultKind kind, const std::string& detail, Rarity rarity, int64_t least_count,
                       void (*apply)(OperandReading&)) {
    catalogue.add_for_operands(kind, detail, kSecondScale, rarity, [&](int side) {
      const auto& seconds = catalogue.subject().operand(side).second_scales();
      if (!seconds || seconds->size() < least_count) return Change();
      const bool all_one = std::ranges::count(seconds->view<float>(), 1.0F) == seconds->size();
      return Change{apply, all_one ? "its second scale is 1" : ""};
    });
  };
  add(scale_ignored, "the second scale is not applied", Rarity::typical, 1,
      [](OperandReading& reading) { reading.second = SecondScale::none; });
  add(scale_bias, "the second scale is inverted", Rarity::typical, 1, [](OperandReading& reading) {
    reading.second = reading.second == SecondScale::factor ? SecondScale::divisor : SecondScale::factor;
  });
  add(scale_stride, "every row takes the second scale of the first", Rarity::usual, 2,
      [](OperandReading& reading) { reading.second_scales.address = [](int64_t, int64_t) { return 0; }; });
}

}  // namespace

Change scale_as_nan(const Catalogue& catalogue, int side, uint32_t byte) {
  const auto right = catalogue.subject().right.operands[side].scale_value;
  return revalued(
      catalogue, side, [=](uint32_t bits) { return bits == byte ? std::nan("") : right(bits); },
      "that byte does not occur");
}

void add_scale_value_faults(Catalogue& catalogue) {
  add_e8m0_values(catalogue);
  add_bytes_as_numbers(catalogue);
  add_float_values(catalogue);
  add_second_scales(catalogue);
}

}  // namespace mxref::verify
