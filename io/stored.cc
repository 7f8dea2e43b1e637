#include "io/stored.h"

#include <algorithm>

#include "base/advice.h"

namespace mxref::io {
namespace {

Shape transposed(Shape shape) {
  if (shape.size() >= 2) std::swap(shape[shape.size() - 2], shape.back());
  return shape;
}

// Whether transposing it moves any element.
bool has_rows_and_columns(const Shape& shape) {
  return shape.size() >= 2 && shape.end()[-2] > 1 && shape.back() > 1;
}

void check_code_layout(Layout layout) {
  if (layout == Layout::gfx950_32x8 || layout == Layout::nvidia_128x4) {
    fail("{} is a layout of scales, not of codes", name(layout));
  }
  if (layout == Layout::elements_16x16) fail("elements-16x16 is no layout of codes; state aiter-16x16");
}

bool is_e2m1(const Tensor& codes, const StoredAs& how) {
  return how.hints.element() == Format::e2m1 || codes.dtype() == DType::e2m1x2;
}

// Codes of 4 or 8 bits that come in 32-bit words, lowest bits first, as bytes.
Tensor bytes_of_words(const Tensor& codes, const StoredAs& how) {
  const bool words = codes.dtype() == DType::u32 || codes.dtype() == DType::i32;
  if (!words || codes.rank() == 0 || !how.hints.format) return codes;
  const int bits = spec(how.hints.format->element).bits();
  if (bits != 4 && bits != 8)
    fail("only formats of 4 or 8 bits can come in 32-bit words, which {} is not",
         name(how.hints.format->element));
  Shape shape = codes.shape();
  shape.back() *= size_of(codes.dtype());
  return codes.reinterpreted(DType::u8, shape);
}

// AITER hands its kernels a shuffled [N, K] as [N / 16, 16 K]. The bytes are the same, so only K tells the
// two apart: the other operand's, or the one that the scales' shape shows.
bool has_folded_rows(const Tensor& codes, const std::optional<Tensor>& scales, const StoredAs& how,
                     std::optional<int64_t> k_count) {
  constexpr int64_t kFold = 16;
  if (codes.rank() < 2 || codes.cols() % (kFold * 32) != 0) return false;
  const int64_t folded_k = codes.cols() / kFold * (is_e2m1(codes, how) ? 2 : 1);
  if (k_count) return folded_k == *k_count;
  if (codes.rows() % kFold != 0) return true;
  if (!scales) return false;
  const Layout scale_layout = how.layouts.of_scales();
  if (scale_layout == Layout::column_major) return scales->cols() == kFold * codes.rows();
  if (scale_layout != Layout::gfx950_32x8) return scales->rows() == kFold * codes.rows();
  // Those scales are padded to 8 columns, and may have 32 rows folded into one themselves.
  const auto scale_cols = [&](int64_t k) {
    return round_up(ceil_div(k, how.hints.tile.value_or(Tile()).cols), 8);
  };
  if (scales->cols() == scale_cols(kFold * folded_k)) return false;
  return scales->cols() == scale_cols(folded_k) || scales->cols() == 32 * scale_cols(folded_k);
}

Tensor row_major_codes(Tensor codes, const std::optional<Tensor>& scales, const StoredAs& how,
                       std::optional<int64_t> k_count) {
  const Layout layout = how.layouts.of_codes();
  const bool singles = is_e2m1(codes, how) && how.packed == false;
  // A word holds consecutive k, so words are transposed whole.
  if (layout == Layout::column_major) codes = from_layout(codes, layout, transposed(codes.shape()));
  codes = singles ? pack_nibbles(codes) : bytes_of_words(codes, how);
  check_code_layout(layout);
  if (layout == Layout::aiter_16x16) {
    Shape shape = codes.shape();
    if (has_folded_rows(codes, scales, how, k_count)) {
      shape.end()[-2] *= 16;
      shape.back() /= 16;
    }
    codes = from_layout(codes, layout, shape);
  }
  if (how.k_pack.value_or(true)) return codes;
  if (!is_e2m1(codes, how) || singles) fail("only pairs of e2m1 can be packed along the rows");
  return repack_nibbles(codes);
}

// `elements` is the shape of the tensor that they scale.
Tensor row_major_scales(const Tensor& scales, const Shape& elements, const StoredAs& how,
                        const std::string& label) {
  const Layout layout = how.layouts.of_scales();
  if (how.layouts.scale_layout == Layout::aiter_16x16 && size_of(scales.dtype()) == 2)
    fail("aiter-16x16 is no layout of {}'s 16-bit scales; for tiles of 16 scales, state elements-16x16",
         label);
  const ScaledHints hints = how.hints.spelt_out(label);
  const Tile tile =
      hints.tile.value_or(usual_tile(scale_format_of(scales.dtype(), hints.scale_dtype, label)));
  Shape shape = scale_shape(elements, tile);
  // Column-major scales show their tile by their shape, unless they come as one flat run.
  const bool other_tile = !hints.tile && scales.size() != element_count(shape);
  if (layout == Layout::column_major && (other_tile || has_rows_and_columns(scales.shape())))
    shape = transposed(scales.shape());
  return within(label + "_scale", [&] { return from_layout(scales, layout, shape); });
}

// An option for scales that are not there is what forgotten scales look like.
void refuse_idle_options(const StoredOperand& operand, const std::string& label) {
  const StoredAs& how = operand.how;
  if (how.scale_2_divides.value_or(false) && !operand.second_scales) {
    fail("{} is stated, but there is no {}_scale_2", option_text(operand.option_prefix + "scale_2_divides"),
         label);
  }
  if (operand.scales) return;
  const auto refuse = [&](const std::string& key) {
    fail("{1} says how {0} is scaled, but there is no {0}_scale", label,
         option_text(operand.option_prefix + key));
  };
  if (how.hints.format && how.hints.format->is_scaled()) refuse("format");
  if (how.hints.tile) refuse("block");
  if (how.hints.scale_dtype) refuse("scale_dtype");
  if (how.layouts.of_scales() != Layout::row_major) refuse("scale_layout");
}

// The operand, if its tensors are in `layouts`.
ScaledTensor read_in(const StoredOperand& operand, const Layouts& layouts, const std::string& label,
                     std::optional<int64_t> k_count) {
  StoredAs how = operand.how;
  how.layouts = layouts;
  Tensor codes = operand.codes.dense(label);
  std::optional<Tensor> scales;
  if (operand.scales) scales = operand.scales->dense(label + "_scale");
  codes = within(label, [&] { return row_major_codes(std::move(codes), scales, how, k_count); });
  if (scales && layouts.of_scales() != Layout::row_major) {
    const Shape elements = ScaledTensor(codes, std::nullopt, how.hints, label).shape();
    scales = row_major_scales(*scales, elements, how, label);
  }
  ScaledTensor tensor(std::move(codes), std::move(scales), how.hints, label);
  if (!operand.second_scales) return tensor;
  const SecondScale kind = how.scale_2_divides.value_or(false) ? SecondScale::divisor : SecondScale::factor;
  return tensor.with_second_scale(operand.second_scales->dense(label + "_scale_2"), kind, label);
}

// The same, or nothing if the shapes or `k_count` do not allow it.
std::optional<ScaledTensor> try_read_in(const StoredOperand& operand, const Layouts& layouts,
                                        const std::string& label, std::optional<int64_t> k_count) {
  try {
    ScaledTensor tensor = read_in(operand, layouts, label, k_count);
    if (tensor.cols() != k_count.value_or(tensor.cols())) return std::nullopt;
    return tensor;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_column_major_twice(const StoredTensor& tensor, Layout layout) {
  return layout == Layout::column_major && tensor.has_column_major_strides();
}

// The stated layouts, and then the same without each column-major that may only describe a view's strides.
std::vector<Layouts> meanings_of_layouts(const StoredOperand& operand) {
  const Layouts& stated = operand.how.layouts;
  const bool codes = is_column_major_twice(operand.codes, stated.of_codes());
  const bool scales = operand.scales && is_column_major_twice(*operand.scales, stated.of_scales());
  std::vector<Layouts> meanings = {stated};
  if (codes) meanings.push_back({.scale_layout = stated.scale_layout});
  if (scales) meanings.push_back({.layout = stated.layout});
  if (codes && scales) meanings.emplace_back();
  return meanings;
}

// `option` is what states the layout.
[[noreturn]] void refuse_two_meanings(std::string_view tensor, std::string_view option) {
  fail(
      "{0} has column-major strides, so {1} may describe those or ask to transpose it, and the shapes allow "
      "both. "
      "Leave that out, as strides are followed anyway; and if {0} is given transposed, pass its transpose",
      tensor, option);
}

// What the operand is under those of `meanings` that its shapes allow. They must agree.
std::optional<ScaledTensor> only_reading(const StoredOperand& operand, const std::vector<Layouts>& meanings,
                                         const std::string& label, std::optional<int64_t> k_count) {
  std::optional<ScaledTensor> found;
  for (const Layouts& layouts : meanings) {
    auto reading = try_read_in(operand, layouts, label, k_count);
    if (!reading) continue;
    if (found && found->codes() != reading->codes())
      refuse_two_meanings(label, option_text(operand.option_prefix + "layout", "column-major"));
    if (found && found->scales() != reading->scales())
      refuse_two_meanings(label + "_scale",
                          option_text(operand.option_prefix + "scale_layout", "column-major"));
    found = std::move(reading);
  }
  return found;
}

// A contiguous copy of a column-major view is row-major, whatever the kernel was given.
void refuse_untransposed_scales(const StoredOperand& operand, const std::string& label,
                                std::optional<int64_t> k_count) {
  const Layouts& stated = operand.how.layouts;
  if (stated.of_scales() != Layout::column_major) return;
  if (!try_read_in(operand, {.layout = stated.layout}, label, k_count)) return;
  const Shape shape = operand.scales->dense(label).shape();
  fail(
      "{}_scale is {}, the shape of row-major scales; leave out {}, or if its bytes are column-major, give "
      "them as {}",
      label, to_string(shape), option_text(operand.option_prefix + "scale_layout", "column-major"),
      to_string(transposed(shape)));
}

}  // namespace

Tensor StoredTensor::dense(std::string_view label) const {
  if (view.strides.empty()) {
    const bool is_whole_buffer =
        view.offset.value_or(0) == 0 && (view.shape.empty() || view.shape == buffer.shape());
    if (!is_whole_buffer)
      fail("{0}_shape or {0}_offset states a view of {0}, but there is no {0}_strides", label);
    return buffer;
  }
  return within(label, [&] {
    return gather(buffer, view.offset.value_or(0), view.shape.empty() ? buffer.shape() : view.shape,
                  view.strides);
  });
}

StoredTensor StoredTensor::gathered(std::string_view label) const {
  return {.buffer = dense(label), .was_column_major = has_column_major_strides()};
}

bool StoredTensor::has_column_major_strides() const {
  if (view.strides.size() < 2) return was_column_major;
  const Shape& shape = view.shape.empty() ? buffer.shape() : view.shape;
  const int64_t row_step = std::abs(view.strides.end()[-2]);
  return has_rows_and_columns(shape) && row_step != 0 && row_step < std::abs(view.strides.back());
}

ScaledTensor StoredOperand::read(const std::string& label, std::optional<int64_t> k_count) const {
  refuse_idle_options(*this, label);
  const std::vector<Layouts> meanings = meanings_of_layouts(*this);
  if (meanings.size() > 1) {
    if (auto only = only_reading(*this, meanings, label, k_count)) return std::move(*only);
  }
  try {
    return read_in(*this, how.layouts, label, k_count);
  } catch (const Error&) {
    refuse_untransposed_scales(*this, label, k_count);
    throw;
  }
}

StoredOperand to_stored(const ScaledTensor& tensor, const Layouts& layouts) {
  check_code_layout(layouts.of_codes());
  StoredOperand stored{.codes = {to_layout(tensor.codes(), layouts.of_codes())}};
  StoredAs& how = stored.how;
  how.hints.format = tensor.format();
  if (layouts.of_codes() != Layout::row_major) how.layouts.layout = layouts.layout;
  if (!tensor.scales()) return stored;

  stored.scales = {to_layout(*tensor.scales(), layouts.of_scales())};
  how.hints.tile = tensor.tile();
  if (layouts.of_scales() != Layout::row_major) how.layouts.scale_layout = layouts.scale_layout;
  if (tensor.second_scales()) stored.second_scales = {*tensor.second_scales()};
  if (tensor.block_format().second == SecondScale::divisor) how.scale_2_divides = true;
  return stored;
}

Tensor from_layout(const StoredTensor& tensor, Layout layout, const Shape& shape, std::string_view label) {
  Tensor dense = tensor.dense(label);
  if (!is_column_major_twice(tensor, layout) || dense.shape() != shape)
    return from_layout(dense, layout, shape);
  if (dense.rows() == dense.cols()) refuse_two_meanings(label, "the layout column-major");
  return dense;
}

Tensor dense_plain(const StoredTensor& tensor, const StoredAs& how, const std::string& label) {
  Tensor dense = tensor.dense(label);
  if (how.layouts.of_codes() == Layout::row_major) return dense;
  if (is_column_major_twice(tensor, how.layouts.of_codes()) && dense.rows() == dense.cols())
    refuse_two_meanings(label, fmt::format("the key {}_layout", label));
  return within(label, [&] {
    return row_major_codes(dense.aligned(), std::nullopt, {.layouts = how.layouts}, std::nullopt);
  });
}

StoredTensor stored_tensor(const TensorSet& set, const std::string& name) {
  return {set.at(name), from_metadata<View>(set.metadata, name + "_")};
}

std::optional<StoredTensor> find_stored(const TensorSet& set, const std::string& name) {
  if (!set.tensors.contains(name)) return std::nullopt;
  return stored_tensor(set, name);
}

void put(TensorSet& set, const std::string& name, const StoredTensor& tensor) {
  set.tensors[name] = tensor.buffer;
  erase_metadata<View>(set.metadata, name + "_");
  add_metadata(set.metadata, tensor.view, name + "_");
}

void put(TensorSet& set, const std::string& name, const StoredOperand& operand) {
  forget_storage(set.metadata, name);
  put(set, name, operand.codes);
  if (operand.scales) put(set, name + "_scale", *operand.scales);
  if (operand.second_scales) put(set, name + "_scale_2", *operand.second_scales);
  add_metadata(set.metadata, operand.how, name + "_");
}

void refuse_stray_keys(const TensorSet& set, const std::string& name) {
  for (const char* separator : {"_", "-", "."}) {
    const std::string prefix = name + separator;
    for (auto entry = set.metadata.lower_bound(prefix);
         entry != set.metadata.end() && entry->first.starts_with(prefix); ++entry) {
      const std::string_view key = std::string_view(entry->first).substr(prefix.size());
      for (const auto* fields : {&fields_of<StoredAs>(), &fields_of<View>()}) {
        if (*separator == '_' && std::ranges::count(*fields, key, &Field::key) > 0) continue;
        const auto meant =
            std::ranges::find_if(*fields, [&](const Field& field) { return is_misspelling(key, field.key); });
        if (meant != fields->end())
          fail("the key '{}' is not known; is it {}_{}?", entry->first, name, meant->key);
      }
    }
  }
}

void forget_storage(Metadata& metadata, const std::string& name) {
  erase_metadata<StoredAs>(metadata, name + "_");
  for (const char* tensor : {"_", "_scale_", "_scale_2_"}) erase_metadata<View>(metadata, name + tensor);
}

}  // namespace mxref::io
