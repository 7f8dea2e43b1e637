// The ways in which kernels arrange a matrix of codes or scales in memory.
#pragma once

#include <span>

#include "reference/tensor.h"

namespace mxref::inline reference {

enum class Layout : uint8_t {
  row_major,
  column_major,
  gfx950_32x8,   // Scales; rows padded to 32 and columns to 8.
  nvidia_128x4,  // Scales; rows padded to 128 and columns to 4.
  // Tiles of 16 rows by 16 bytes, as AITER's shuffle_weight makes them; rows % 16 == 0 and columns % 32 == 0.
  aiter_16x16,
  elements_16x16,  // The same with tiles of 16 elements, whatever their size.
};
Names<Layout> names_of(Layout);

// [rows, cols] with the layout's padding, and [cols, rows] for column_major.
Shape stored_shape(Layout layout, int64_t rows, int64_t cols);

// The same for the last two dimensions of a shape.
Shape stored_shape(Layout layout, Shape shape);

// Where element (row, col) of a matrix [rows, cols] is stored, in elements.
int64_t layout_offset(Layout layout, int64_t rows, int64_t cols, int64_t row, int64_t col,
                      int64_t element_bytes = 1);

// A row-major [..., rows, cols] as [..., stored_shape], padded with zero bytes.
Tensor to_layout(const Tensor& tensor, Layout layout);

// The reverse, giving `shape`. Only the size of `stored` counts, not its shape; under a padded layout, a
// single matrix may be followed by more padding.
Tensor from_layout(const Tensor& stored, Layout layout, const Shape& shape);

// The dense copy of a strided view. Strides count elements from `first`, and may be zero or negative.
Tensor gather(DType dtype, const void* first, const Shape& shape, std::span<const int64_t> strides);

// The same from within a buffer, starting `offset` elements in. Refuses a view that leaves the buffer.
Tensor gather(const Tensor& buffer, int64_t offset, const Shape& shape, std::span<const int64_t> strides);

// One e2m1 in each byte to two.
Tensor pack_nibbles(const Tensor& singles);

// e2m1 bytes [..., rows, cols] to [..., 2 rows, cols / 2]: pairs that ran down the rows then run along them.
Tensor repack_nibbles(const Tensor& packed_along_rows);

}  // namespace mxref::inline reference
