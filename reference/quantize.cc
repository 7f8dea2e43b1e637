#include "reference/quantize.h"

#include <cmath>
#include <mutex>

#include "reference/dequantize.h"
#include "reference/layout.h"
#include "reference/simd/kernels.h"

namespace mxref::inline reference {

BlockFormat format_to_make(const QuantizeOptions& options) {
  const Format element = options.format.element;
  if (spec(element).bits() > 8)
    fail("quantize makes formats of 8 bits or fewer, which {} is not", name(element));
  std::optional<ScaleFormat> scale = options.scale_dtype;
  const bool float_rule = options.rule && spec(*options.rule).gives_f32();
  if (options.rule && !scale && !options.format.is_scaled()) {
    scale = float_rule ? ScaleFormat::f32 : ScaleFormat::e8m0;
  }
  const BlockFormat format = completed_format(options.format, options.tile, scale);
  if (!options.rule) return format;
  if (format.scale == ScaleFormat::e4m3) fail("e4m3 scales have a rule of their own; leave rule out");
  // An f32 holds every e8m0.
  const bool storable = float_rule ? format.has_float_scales()
                                   : format.scale == ScaleFormat::e8m0 || format.scale == ScaleFormat::f32;
  if (!storable)
    fail("the scales of the rule {} cannot be stored as {}", name(*options.rule), name(format.scale));
  return format;
}

std::vector<float> amax_of_matrices(const Tensor& tensor, std::optional<ScaleRule> rule) {
  const bool ignore_nans = rule && spec(*rule).ignores_nans();
  const ScaledTensor values(tensor, std::nullopt);
  std::vector<float> amax(values.batch());
  std::mutex mutex;
  for_each_piece("quantize", values.batch(), values.rows(), values.cols(), Tile(), [&](const Piece& piece) {
    const float own = simd::amax_of_piece(values.matrix(piece.batch_index), piece, ignore_nans);
    const std::lock_guard lock(mutex);
    // Magnitudes order as their bits do, with NaN above all.
    float& most = amax[piece.batch_index];
    if (bits_of(own) > bits_of(most)) most = own;
  });
  return amax;
}

BlockFormat completed_format(BlockFormat stated, std::optional<Tile> tile, std::optional<ScaleFormat> scale) {
  if (scale == ScaleFormat::none) fail("{} needs scales", name(stated.element));
  BlockFormat format = stated;
  format.tile =
      tile.value_or(stated.is_scaled() ? stated.tile : usual_tile(scale.value_or(ScaleFormat::e8m0)));
  if (scale) {
    format.scale = *scale;
  } else if (!stated.is_scaled()) {
    format.scale = ScaleFormat::e8m0;
    if (format.tile.cols == kWhole) format.scale = ScaleFormat::f32;
    if (format.tile.cols == kNvfp4.tile.cols) format.scale = ScaleFormat::e4m3;
  }
  format.second = format.scale == ScaleFormat::e4m3 ? SecondScale::factor : SecondScale::none;
  check_block_format(format);
  return format;
}

bool is_quantizable(DType dtype) {
  return dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16;
}

ScaledTensor quantize(const Tensor& tensor, const QuantizeOptions& options,
                      std::optional<float> matrix_amax) {
  if (!is_quantizable(tensor.dtype()))
    fail("quantize takes F32, BF16 or F16, but got {}", name(tensor.dtype()));
  const BlockFormat format = format_to_make(options);
  const ScaledTensor values(tensor, std::nullopt, {}, "the tensor");
  if (format.element == Format::e2m1 && values.cols() % 2 != 0) {
    fail("e2m1 packs pairs, but {} has an odd number of columns", to_string(tensor.shape()));
  }
  const DefaultFloatMode mode;
  const ScaleRule rule =
      options.rule.value_or(format.has_float_scales() ? ScaleRule::plain_f32 : ScaleRule::rceil);
  const Quantizer quantizer(format.element, rule, options.overflow, format.scale);
  const bool two_levels = format.second != SecondScale::none;
  if (quantizer.rule().gives_f32() && !two_levels && spec(format.element).bits() < 8) {
    fail("the rule {} is for 8-bit formats, which {} is not", name(rule), name(format.element));
  }

  // Threads share a tensor by whole tiles. So one scale for all is made as a scale for each row, from the
  // same maximum, and the first row's is kept.
  const bool one_tile = format.tile == kTensorTile;
  const Tile tile = one_tile ? kRowTile : format.tile;
  std::vector<float> amax;
  if (needs_matrix_amax(format))
    amax = matrix_amax ? std::vector(values.batch(), *matrix_amax) : amax_of_matrices(tensor, rule);
  std::vector<float> second_scales;
  for (size_t i = 0; two_levels && i < amax.size(); ++i) {
    if (!std::isfinite(amax[i])) fail("the tensor holds NaN or Inf, which leaves it no second scale");
    second_scales.push_back(quantizer.second_scale(amax[i]));
  }

  Tensor scales(dtype_of(quantizer.scale_format()), scale_shape(tensor.shape(), tile));
  Shape shape = tensor.shape();
  shape.back() = storage_bytes(format.element, shape.back());
  Tensor codes(dtype_of(format.element), shape);
  uint8_t* const code_bytes = codes.edit().data();
  uint8_t* const scale_bytes = scales.edit().data();
  const int64_t batch = values.batch();
  const Tile piece_tile = {tile.rows, std::max<int64_t>(tile.cols, kSimdStep)};
  for_each_piece("quantize", batch, values.rows(), values.cols(), piece_tile, [&](const Piece& piece) {
    const int64_t i = piece.batch_index;
    MatrixView matrix = values.matrix(i);
    matrix.format.tile = tile;
    simd::QuantizedMatrix out{.codes = code_bytes + i * (codes.size_bytes() / batch),
                              .scales = scale_bytes + i * (scales.size_bytes() / batch)};
    if (two_levels) out.second_scale = second_scales[i];
    if (one_tile) out.shared_amax = amax[i];
    simd::quantize_piece(matrix, piece, quantizer, out);
  });

  if (one_tile) {
    const int64_t strides[] = {values.rows()};
    scales =
        gather(scales, 0, {batch}, strides).reinterpreted(scales.dtype(), scale_shape(shape, kTensorTile));
  }
  ScaledTensor result(std::move(codes), std::move(scales), {format.element, format.tile});
  if (two_levels) return result.with_second_scale(Tensor::of(DType::f32, {batch}, second_scales));
  return format.scale == ScaleFormat::f32 ? upcast_scales(result) : result;
}

ScaledTensor to_fnuz(const ScaledTensor& tensor) {
  const BlockFormat format = tensor.block_format();
  const bool doubles_exactly = format.scale == ScaleFormat::e8m0 || format.scale == ScaleFormat::f32;
  if (format.element != Format::e4m3 || !doubles_exactly || tensor.second_scales()) {
    fail("only e4m3 with e8m0 or f32 scales converts to FNUZ, but this is {}", to_string(format));
  }
  Tensor codes = tensor.codes().reinterpreted(DType::e4m3fnuz, tensor.codes().shape());
  std::ranges::replace(codes.edit(), uint8_t{0x80}, uint8_t{0});
  Tensor scales = *tensor.scales();
  if (format.scale == ScaleFormat::f32) {
    const DefaultFloatMode mode;
    for (float& scale : scales.edit<float>()) scale *= 2;
  } else {
    for (uint8_t& scale : scales.edit()) scale = std::min(scale + 1, 255);
  }
  return {codes, scales, {Format::e4m3fnuz, tensor.tile()}};
}

}  // namespace mxref::inline reference
