#include "verify/quantizer/tiles.h"

#include "reference/dequantize.h"

namespace mxref::verify::quantizer {

double Range::roundest() const {
  for (double step = std::ldexp(1, std::ilogb(most));; step /= 2) {
    const double multiple = std::ceil(least / step) * step;
    if (multiple <= most) return multiple;
  }
}

Range rounding_to(Format format, float magnitude) {
  const FormatSpec f = spec(format);
  const int exponent = std::max(static_cast<int>(bits_of(magnitude) >> 23) - 127, f.min_exponent());
  const double binade = float_of((exponent + 127) << 23);
  const double half_gap = binade / (2 << f.mantissa_bits);
  // Below a power of two the numbers lie twice as close, unless they are subnormal.
  const bool closer_below = magnitude == binade && exponent > f.min_exponent();
  return {std::max(magnitude - (closer_below ? half_gap / 2 : half_gap), 0.0), magnitude + half_gap};
}

Tiles::Tiles(const Tensor& input, const ScaledTensor& quantized)
    : input_format(*format_of(input.dtype())),
      format(quantized.block_format()),
      elements{quantized.batch(), quantized.rows(), quantized.cols()},
      grid{quantized.batch(), quantized.matrix().scale_rows(), quantized.matrix().scale_cols()},
      stored(grid.size()),
      amax(grid.size()),
      amax_of_numbers(grid.size()),
      values_(cast(input, Format::f32)),
      quantized_(quantized),
      bytes_(quantized_.codes().view().data()),
      nibbles_(format.element == Format::e2m1) {
  const MatrixView matrices = quantized.matrix();
  for (int64_t tile = 0; tile < grid.size(); ++tile) stored[tile] = matrices.scale_at(tile, ScaleDecode::ocp);

  // Magnitudes order as their bits do, with NaN above Inf.
  constexpr auto kInfinity = static_cast<int32_t>(bits_of(INFINITY));
  const auto bits = values_.view<int32_t>();
  for_each_run([&](int64_t tile, int64_t begin, int64_t end) {
    auto most = static_cast<int32_t>(bits_of(amax[tile]));
    auto most_of_numbers = static_cast<int32_t>(bits_of(amax_of_numbers[tile]));
    for (int64_t i = begin; i < end; ++i) {
      const int32_t magnitude = bits[i] & INT32_MAX;
      most = larger(most, magnitude);
      most_of_numbers = larger(most_of_numbers, magnitude > kInfinity ? 0 : magnitude);
    }
    amax[tile] = float_of(most);
    amax_of_numbers[tile] = float_of(most_of_numbers);
  });
}

uint32_t Tiles::scale_code(float scale) const {
  if (format.has_float_scales()) return from_float(float_format(format.scale), scale);
  return bits_of(scale) >> 23 & 0xFF;
}

uint32_t Tiles::stored_code(int64_t tile) const {
  const Tensor& scales = *quantized_.scales();
  if (format.scale == ScaleFormat::e8m0) return scales.view()[tile];
  return format.scale == ScaleFormat::f32 ? scales.view<uint32_t>()[tile] : scales.view<uint16_t>()[tile];
}

}  // namespace mxref::verify::quantizer
