#include "io/stored.h"

#include <algorithm>

namespace mxref::io {
namespace {

Shape transposed(Shape shape) {
  if (shape.size() >= 2) std::swap(shape[shape.size() - 2], shape.back());
  return shape;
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
  if (!is_e2m1(codes, how) || singles) fail("k_pack can be false only for pairs of e2m1");
  return repack_nibbles(codes);
}

// `elements` is the shape of the tensor that they scale.
Tensor row_major_scales(const Tensor& scales, const Shape& elements, const StoredAs& how,
                        const std::string& label) {
  const Layout layout = how.layouts.of_scales();
  const ScaledHints hints = how.hints.spelt_out(label);
  const Tile tile =
      hints.tile.value_or(usual_tile(scale_format_of(scales.dtype(), hints.scale_dtype, label)));
  Shape shape = scale_shape(elements, tile);
  // Column-major scales of another tile show that tile by their shape.
  const bool other_tile = !hints.tile && scales.size() != element_count(shape);
  if (layout == Layout::column_major && other_tile) shape = transposed(scales.shape());
  return within(label + "_scale", [&] { return from_layout(scales, layout, shape); });
}

// An option for scales that are not there is what forgotten scales look like.
void refuse_idle_options(const StoredOperand& operand, const std::string& label) {
  const StoredAs& how = operand.how;
  if (how.scale_2_divides.value_or(false) && !operand.second_scales) {
    fail("{0}_scale_2_divides is stated, but there is no {0}_scale_2", label);
  }
  if (operand.scales) return;
  const auto refuse = [&](std::string_view key) {
    fail("{0}_{1} says how {0} is scaled, but there is no {0}_scale", label, key);
  };
  if (how.hints.format && how.hints.format->is_scaled()) refuse("format");
  if (how.hints.tile) refuse("block");
  if (how.hints.scale_dtype) refuse("scale_dtype");
  if (how.layouts.of_scales() != Layout::row_major) refuse("scale_layout");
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

ScaledTensor StoredOperand::read(const std::string& label, std::optional<int64_t> k_count) const {
  refuse_idle_options(*this, label);
  Tensor dense_codes = codes.dense(label);
  std::optional<Tensor> dense_scales;
  if (scales) dense_scales = scales->dense(label + "_scale");
  dense_codes =
      within(label, [&] { return row_major_codes(std::move(dense_codes), dense_scales, how, k_count); });
  if (scales && how.layouts.of_scales() != Layout::row_major) {
    const Shape elements = ScaledTensor(dense_codes, std::nullopt, how.hints, label).shape();
    dense_scales = row_major_scales(*dense_scales, elements, how, label);
  }
  ScaledTensor tensor(std::move(dense_codes), std::move(dense_scales), how.hints, label);
  if (!second_scales) return tensor;
  const SecondScale kind = how.scale_2_divides.value_or(false) ? SecondScale::divisor : SecondScale::factor;
  return tensor.with_second_scale(second_scales->dense(label + "_scale_2"), kind, label);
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

Tensor dense_plain(const StoredTensor& tensor, const StoredAs& how, const std::string& label) {
  Tensor dense = tensor.dense(label);
  if (how.layouts.of_codes() == Layout::row_major) return dense;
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
