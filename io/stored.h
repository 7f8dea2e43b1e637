// Tensors as kernels store them: strided, in a layout, or packed along the rows.
#pragma once

#include "io/tensor_set.h"
#include "reference/layout.h"
#include "reference/scaled_tensor.h"

namespace mxref::io {

// Where a tensor lies within a raw buffer, in elements. Without strides the buffer is the tensor.
struct View {
  MXREF_REQUEST;
  MXREF_OPTION(Shape, shape, {}, "The view's shape, if it is not the buffer's", .least = 1,
               .most = kMaxElements);
  MXREF_OPTION(Shape, strides, {}, "A stride for each dimension", .least = -kMaxElements,
               .most = kMaxElements);
  MXREF_OPTION(std::optional<int64_t>, offset, {}, "Of the first element", .most = kMaxElements);
};

struct StoredTensor {
  Tensor buffer;
  View view;
  bool was_column_major = false;  // Of the view that gathered() made it from.

  // `label` names it in errors.
  Tensor dense(std::string_view label) const;
  // The same, as a StoredTensor that still knows what has_column_major_strides() gave.
  StoredTensor gathered(std::string_view label) const;

  // Whether its columns run through memory, as those of `x.T` do.
  bool has_column_major_strides() const;
};

// Row-major where nothing is said.
struct Layouts {
  MXREF_REQUEST;
  MXREF_OPTION(std::optional<Layout>, layout, {},
               "Of the codes: row-major (default), column-major (stored as [K, rows]) or aiter-16x16");
  MXREF_OPTION(std::optional<Layout>, scale_layout, {},
               "Of the scales: row-major (default), column-major, gfx950-32x8 or nvidia-128x4");

  Layout of_codes() const { return layout.value_or(Layout::row_major); }
  // AITER shuffles no scales in tiles of 16x16. In files that state that, a tile is 16 scales wide.
  Layout of_scales() const {
    return scale_layout == Layout::aiter_16x16 ? Layout::elements_16x16
                                               : scale_layout.value_or(Layout::row_major);
  }
};

// What the dtypes and shapes of an operand do not show.
struct StoredAs {
  MXREF_REQUEST;
  MXREF_OPTIONS(ScaledHints, hints, "", "");
  MXREF_OPTIONS(Layouts, layouts, "", "");
  MXREF_OPTION(std::optional<bool>, k_pack, {}, "false if pairs of e2m1 run along the rows instead of K");
  MXREF_OPTION(std::optional<bool>, packed, {}, "false if e2m1 takes a byte for each element");
  MXREF_OPTION(std::optional<bool>, scale_2_divides, {},
               "true if the second scale is a divisor, as in compressed-tensors");
};

// In a file these are the tensors x, x_scale and x_scale_2, and the keys x_format, x_block and so on.
struct StoredOperand {
  StoredTensor codes;
  std::optional<StoredTensor> scales;
  std::optional<StoredTensor> second_scales;
  StoredAs how;
  std::string option_prefix;  // Of the options that state `how`, such as "b_". It is for errors.

  // Dense and row-major. `k_count` is its K, if the other operand has shown it.
  //
  // The layout column-major says that a tensor is given transposed. Stated for a view with column-major
  // strides, it may instead describe those strides. Then the reading that the shapes allow is taken, and if
  // they allow both, the operand is refused.
  ScaledTensor read(const std::string& label, std::optional<int64_t> k_count = {}) const;
};

StoredOperand to_stored(const ScaledTensor& tensor, const Layouts& layouts = {});

// Undoes `layout`, giving `shape`. A column-major view is treated as StoredOperand::read treats it.
Tensor from_layout(const StoredTensor& tensor, Layout layout, const Shape& shape, std::string_view label);

// A tensor that has no scales, such as an output, as dense and row-major.
Tensor dense_plain(const StoredTensor& tensor, const StoredAs& how, const std::string& label);

// The tensor `name` of a file, with the view that its metadata states. The first refuses an absent name.
StoredTensor stored_tensor(const TensorSet& set, const std::string& name);
std::optional<StoredTensor> find_stored(const TensorSet& set, const std::string& name);

// These put a tensor or an operand into a file's content, in the place of what it said under that name.
void put(TensorSet& set, const std::string& name, const StoredTensor& tensor);
void put(TensorSet& set, const std::string& name, const StoredOperand& operand);

// Refuses a key that looks meant to say how the tensor `name` is stored, but is none of the keys above. Other
// programs' keys pass.
void refuse_stray_keys(const TensorSet& set, const std::string& name);

// Removes the keys that say how `name` and its scales were stored.
void forget_storage(Metadata& metadata, const std::string& name);

}  // namespace mxref::io
