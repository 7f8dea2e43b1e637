#include "reference/scaled_tensor.h"

#include <algorithm>
#include <cmath>

#include "base/advice.h"
#include "reference/dequantize.h"

namespace mxref::inline reference {
namespace {

constexpr Tile kUsualTiles[] = {{1, 32}, {32, 32}, {1, 128}, {128, 128}};

bool holds_raw_codes(DType dtype) { return is_integer(dtype) && size_of(dtype) <= 4; }

// How the keys of a tensor's options start. Python's calls that take one tensor call it x, and give its
// options no prefix.
std::string prefix_of(std::string_view label) {
  return label == "x" ? std::string(in_option_style("x_", "")) : fmt::format("{}_", label);
}

Format element_format(const Tensor& codes, std::optional<Format> stated, std::string_view label) {
  const auto typed = format_of(codes.dtype());
  if (!typed && !holds_raw_codes(codes.dtype())) {
    fail("{} is {}, which is none of the formats {}", label, name(codes.dtype()), choices<Format>());
  }
  if (!typed && !stated) {
    fail("{0} is {1}, which does not say what its codes mean; state {2}format (e4m3, e2m1, ...)", label,
         name(codes.dtype()), prefix_of(label));
  }
  const Format format = typed ? *typed : *stated;
  if (stated.value_or(format) != format || storage_bytes(format, 1) != size_of(codes.dtype())) {
    fail("{} is {}, but its format is stated as {}", label, name(codes.dtype()), name(*stated));
  }
  if (spec(format).bits() == 6) {
    uint8_t used = 0;
    const uint8_t* bytes = codes.view().data();
#pragma omp simd reduction(| : used)
    for (int64_t i = 0; i < codes.size(); ++i) used |= bytes[i];
    if (used >= 64)
      fail("{} has bytes above 63, but {} takes the low 6 bits of one byte each", label, name(format));
  }
  return format;
}

// Whether `scales` is a shape in which kernels and checkpoints give one scale for each row: [rows], [rows, 1]
// or [1, rows], after the dimensions of a batch.
bool is_one_for_each_row(const Shape& shape, const Shape& scales) {
  if (shape.size() < 2) return false;
  const Shape flat(shape.begin(), shape.end() - 1);
  Shape lying = flat;
  lying.insert(lying.end() - 1, 1);
  return scales == flat || scales == lying || scales == scale_shape(shape, kRowTile);
}

// The same for one scale in all, or one for each matrix of a batch.
bool is_one_for_each_matrix(const Shape& shape, const Shape& scales) {
  if (element_count(scales) == 1) return true;
  if (shape.size() < 3) return false;
  Shape padded = scales;
  padded.resize(std::max(shape.size(), scales.size()), 1);
  return padded == scale_shape(shape, kTensorTile);
}

bool fits(const Shape& shape, const Shape& scales, Tile tile) {
  // Kernels see a batch of activations as one matrix, and so do their scales.
  if (tile.rows == 1 && shape.size() != 2 && scales.size() <= 2 && !scales.empty()) {
    if (fits({element_count(shape) / shape.back(), shape.back()}, scales, tile)) return true;
  }
  if (tile == kTensorTile) return is_one_for_each_matrix(shape, scales);
  if (tile == kRowTile && is_one_for_each_row(shape, scales)) return true;
  return scale_shape(shape, tile) == scales;
}

// A square tile that divides the matrix, where `tile` would leave both edges ragged.
std::optional<Tile> other_square(const Shape& shape, const Shape& scales, Tile tile) {
  if (shape.size() < 2 || tile.rows == 1 || scales.back() == 1) return std::nullopt;
  const int64_t side = shape.back() / scales.back();
  const bool divides = side * scales.back() == shape.back() && side * scales.end()[-2] == shape.end()[-2];
  if (!divides || side == tile.cols || side % kKMultiple != 0) return std::nullopt;
  return Tile{side, side};
}

// Whether, under a usual tile, one side of the scales is right and the other some times too long or too
// short.
bool looks_unsharded(const Shape& shape, const Shape& scales) {
  if (scales.size() != shape.size() || shape.size() < 2 || element_count(scales) == 0) return false;
  return std::ranges::any_of(kUsualTiles, [&](Tile tile) {
    const Shape needed = scale_shape(shape, tile);
    const auto [fewer, more] = std::minmax({element_count(needed), element_count(scales)});
    return (needed.back() == scales.back() || needed.end()[-2] == scales.end()[-2]) && more % fewer == 0;
  });
}

Tile inferred_tile(const Shape& shape, const Shape& scales, ScaleFormat scale, std::string_view label) {
  const Tile first = usual_tile(scale);
  if (fits(shape, scales, first)) return first;
  const bool is_float = scale != ScaleFormat::e8m0;
  // Where two usual tiles both fit, the matrix is so small that they pair scales and elements alike.
  for (const Tile tile : kUsualTiles) {
    if (!fits(shape, scales, tile)) continue;
    // But [1, rows] may be a scale for each row, or as many tiles along K.
    if (is_float && scales.back() > 1 && is_one_for_each_row(shape, scales)) {
      fail(
          "{0}_scale is {1}, which for {0} {2} may be one scale a row, or tiles of {3}; state {4}block as "
          "row or {3}",
          label, to_string(scales), to_string(shape), to_string(tile), prefix_of(label));
    }
    if (const auto square = other_square(shape, scales, tile)) {
      fail("{0}_scale is {1}, which for {0} {2} may be tiles of {3} or of {4}; state {5}block", label,
           to_string(scales), to_string(shape), to_string(tile), to_string(*square), prefix_of(label));
    }
    return tile;
  }
  if (is_float && fits(shape, scales, kTensorTile)) return kTensorTile;
  if (is_float && fits(shape, scales, kRowTile)) return kRowTile;
  const Tile coarse = is_float ? kFp8Block.tile : kUsualTiles[1];
  fail(
      "{0}_scale is {1}, but {0} {2} needs {3} or {4}{5} For another tile or layout, state {6}block or "
      "{6}scale_layout",
      label, to_string(scales), to_string(shape), to_string(scale_shape(shape, first)),
      to_string(scale_shape(shape, coarse)),
      looks_unsharded(shape, scales) ? "; was it sharded with the weight?" : ".", prefix_of(label));
}

// `values` with each element `times` times over, as `shape`.
Tensor repeated(const Tensor& values, int64_t times, const Shape& shape) {
  Tensor result(values.dtype(), shape);
  const int64_t size = size_of(values.dtype());
  uint8_t* to = result.edit().data();
  for (int64_t i = 0; i < result.size(); ++i) to = std::copy_n(&values.view()[i / times * size], size, to);
  return result;
}

}  // namespace

ScaledHints ScaledHints::spelt_out(std::string_view label) const {
  if (!format || !format->is_scaled()) return *this;
  if (tile.value_or(format->tile) != format->tile) {
    fail("{0}_format is {1}, whose tile is {2}, but {0}_block is {3}", label, short_name(*format),
         to_string(format->tile), to_string(*tile));
  }
  // Wider scales show their format by their dtype.
  const bool byte_scales = size_of(format->scale) == 1;
  if (byte_scales && scale_dtype.value_or(format->scale) != format->scale) {
    fail("{0}_format is {1}, whose scales are {2}, but {0}_scale_dtype is {3}", label, short_name(*format),
         name(format->scale), name(*scale_dtype));
  }
  return {format->element, format->tile, byte_scales ? format->scale : scale_dtype};
}

ScaledTensor::ScaledTensor(Tensor codes, std::optional<Tensor> scales, ScaledHints hints,
                           std::string_view label)
    : format_(element_format(codes, hints.element(), label)),
      codes_(std::move(codes)),
      scales_(std::move(scales)) {
  if (codes_.rank() == 0 || codes_.size() == 0) {
    fail("{} is {}, but needs at least one row and one column", label, to_string(codes_.shape()));
  }
  if (!scales_) return;

  hints = hints.spelt_out(label);
  const Shape elements = shape();
  format_.scale = scale_format_of(scales_->dtype(), hints.scale_dtype, label);
  format_.tile = hints.tile ? *hints.tile : inferred_tile(elements, scales_->shape(), format_.scale, label);
  check_block_format(format_);
  const Shape needed = scale_shape(elements, format_.tile);
  if (needed != scales_->shape()) {
    if (!fits(elements, scales_->shape(), format_.tile)) {
      fail("{0}_scale is {1}, but {0} {2} in tiles of {3} needs {4}", label, to_string(scales_->shape()),
           to_string(elements), to_string(format_.tile), to_string(needed));
    }
    scales_ = repeated(*scales_, element_count(needed) / scales_->size(), needed);
  }
  if (format_.scale == ScaleFormat::e4m3) scales_ = scales_->reinterpreted(DType::e4m3, needed);
}

ScaledTensor ScaledTensor::with_second_scale(const Tensor& values, SecondScale kind,
                                             std::string_view label) const {
  ScaledTensor result = *this;
  result.format_.second = kind;
  within(label, [&] { check_block_format(result.format_); });
  if (spec(format_of(values.dtype()).value_or(Format::e4m3)).bits() < 16) {
    fail("{}_scale_2 is {}, but must be F32, BF16 or F16", label, name(values.dtype()));
  }
  const int64_t count = values.size();
  const bool equal_runs = count > 0 && count % batch() == 0 && rows() % (count / batch()) == 0;
  if (count != 1 && !equal_runs) {
    fail(
        "{0}_scale_2 is {1}, but {0} {2} needs one number, or one for each matrix or each equal run of its "
        "rows",
        label, to_string(values.shape()), to_string(shape()));
  }
  if (count > 1 && values.shape() == Shape{1, cols()}) {
    fail("{}_scale_2 is {}, which may be one for each column; for rows, give it as [{}]", label,
         to_string(values.shape()), count);
  }
  result.second_scales_ = cast(values.reinterpreted(values.dtype(), {count}), Format::f32)
                              .reinterpreted(DType::f32, count == 1 ? Shape() : Shape{count});
  for (const float value : result.second_scales_->view<float>()) {
    const bool usable = std::isfinite(value) && (kind == SecondScale::factor || std::isfinite(1 / value));
    if (!usable) fail("{}_scale_2 holds {}, which makes no element a number", label, value);
  }
  return result;
}

ScaledTensor ScaledTensor::with_data(Tensor codes, std::optional<Tensor> scales, Tile tile) const {
  const ScaledTensor result(std::move(codes), std::move(scales), {format(), tile});
  return second_scales_ ? result.with_second_scale(*second_scales_, format_.second) : result;
}

Shape ScaledTensor::shape() const {
  Shape shape = codes_.shape();
  shape.back() = cols();
  return shape;
}

MatrixView ScaledTensor::matrix(int64_t batch_index) const {
  MatrixView view{.format = format_, .rows = rows(), .cols = cols()};
  view.codes = codes_.view().data() + batch_index * view.rows * view.row_bytes();
  if (scales_) view.scales = scales_->view().data() + batch_index * format_.scale_bytes(view.rows, view.cols);
  if (second_scales_) {
    view.second_run = batch() * view.rows / second_scales_->size();
    view.second_scales = second_scales_->view<float>().data() + batch_index * view.rows / view.second_run;
  }
  return view;
}

Shape scale_shape(Shape shape, Tile tile) {
  if (tile.rows < 1 || tile.cols < 1)
    fail("the tile {} must have at least one row and one column", to_string(tile));
  shape.back() = ceil_div(shape.back(), tile.cols);
  if (shape.size() > 1) shape[shape.size() - 2] = ceil_div(shape[shape.size() - 2], tile.rows);
  return shape;
}

ScaleFormat scale_format_of(DType dtype, std::optional<ScaleFormat> stated, std::string_view label) {
  using enum ScaleFormat;
  const DType typed = dtype == DType::u8 ? dtype_of(stated == e4m3 ? e4m3 : e8m0) : dtype;
  for (const ScaleFormat scale : {e8m0, f32, bf16, f16, e4m3}) {
    if (dtype_of(scale) != typed) continue;
    // Widening loses nothing, and tools do it; bytes alone leave their meaning open.
    const bool widened = scale == f32 && stated != none;
    if (stated.value_or(scale) == scale || widened) return scale;
    fail("{}_scale is {}, but its dtype is stated as {}", label, name(dtype), name(*stated));
  }
  fail("{}_scale is {}, but scales are F8_E8M0, U8, F32, BF16, F16 or F8_E4M3", label, name(dtype));
}

}  // namespace mxref::inline reference
