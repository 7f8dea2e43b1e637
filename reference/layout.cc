#include "reference/layout.h"

#include <algorithm>
#include <cstring>

#include "base/parallel.h"

namespace mxref::inline reference {
namespace {

// Calls `work` with a value of the unsigned type that has the dtype's size.
template <class Work>
void with_word(DType dtype, const Work& work) {
  switch (size_of(dtype)) {
    case 1:
      return work(uint8_t{});
    case 2:
      return work(uint16_t{});
    case 4:
      return work(uint32_t{});
    default:
      return work(uint64_t{});
  }
}

// Calls move(i, row_offset(r) + col_offset(c)) for element i = (r, c) of a dense [rows, cols].
// It goes in square tiles, so that a transposition stays within the cache.
template <class RowOffset, class ColOffset, class Move>
void for_each_element(int64_t rows, int64_t cols, const RowOffset& row_offset, const ColOffset& col_offset,
                      const Move& move) {
  constexpr int64_t kSide = 64;
  parallel_for("rearranging", ceil_div(rows, kSide), [&](int64_t band, int) {
    const int64_t first_row = band * kSide;
    const int64_t height = std::min(kSide, rows - first_row);
    int64_t row_offsets[kSide];
    int64_t col_offsets[kSide];
    for (int64_t r = 0; r < height; ++r) row_offsets[r] = row_offset(first_row + r);
    for (int64_t first_col = 0; first_col < cols; first_col += kSide) {
      const int64_t width = std::min(kSide, cols - first_col);
      for (int64_t c = 0; c < width; ++c) col_offsets[c] = col_offset(first_col + c);
      const Move local = move;  // Byte stores cannot alias a local copy's pointers.
      for (int64_t r = 0; r < height; ++r) {
        const int64_t dense = (first_row + r) * cols + first_col;
        for (int64_t c = 0; c < width; ++c) local(dense + c, row_offsets[r] + col_offsets[c]);
      }
    }
  });
}

// Every layout's offset is the sum of a term in the row and a term in the column.
template <class Move>
void for_each_stored(const Tensor& dense, Layout layout, const Move& move) {
  const int64_t rows = dense.rows();
  const int64_t cols = dense.cols();
  const int64_t matrix_size = element_count(stored_shape(layout, rows, cols));
  const auto offset = [&](int64_t r, int64_t c) {
    return layout_offset(layout, rows, cols, r, c, size_of(dense.dtype()));
  };
  for_each_element(
      dense.batch() * rows, cols, [&](int64_t r) { return r / rows * matrix_size + offset(r % rows, 0); },
      [&](int64_t c) { return offset(0, c); }, move);
}

}  // namespace

Shape stored_shape(Layout layout, Shape shape) {
  if (shape.size() < 2) fail("the layout {} needs a matrix, but got {}", name(layout), to_string(shape));
  const auto last_two = shape.end() - 2;
  std::ranges::copy(stored_shape(layout, last_two[0], last_two[1]), last_two);
  return shape;
}

Shape stored_shape(Layout layout, int64_t rows, int64_t cols) {
  const bool in_tiles = layout == Layout::aiter_16x16 || layout == Layout::elements_16x16;
  if (in_tiles && (rows % 16 != 0 || cols % 32 != 0)) {
    fail("{} needs a multiple of 16 rows and of 32 columns, but got [{}, {}]", name(layout), rows, cols);
  }
  if (layout == Layout::column_major) return {cols, rows};
  if (layout == Layout::gfx950_32x8) return {round_up(rows, 32), round_up(cols, 8)};
  if (layout == Layout::nvidia_128x4) return {round_up(rows, 128), round_up(cols, 4)};
  return {rows, cols};
}

int64_t layout_offset(Layout layout, int64_t rows, int64_t cols, int64_t row, int64_t col,
                      int64_t element_bytes) {
  switch (layout) {
    case Layout::row_major:
      break;
    case Layout::column_major:
      return col * rows + row;
    case Layout::gfx950_32x8:
      return row / 32 * 32 * round_up(cols, 8) + row % 16 * 4 + row / 16 % 2 +  //
             col / 8 * 256 + col % 4 * 64 + col / 4 % 2 * 2;
    case Layout::nvidia_128x4:
      return row / 128 * 128 * round_up(cols, 4) + row % 32 * 16 + row / 32 % 4 * 4 + col / 4 * 512 + col % 4;
    case Layout::aiter_16x16:
    case Layout::elements_16x16: {
      // Of a tile. Only scales are wider than two bytes, and AITER shuffles none of those so.
      const int64_t width = layout == Layout::aiter_16x16 && element_bytes == 2 ? 8 : 16;
      return row / 16 * 16 * cols + row % 16 * width + col / width * 16 * width + col % width;
    }
  }
  return row * cols + col;
}

Tensor to_layout(const Tensor& tensor, Layout layout) {
  if (layout == Layout::row_major) return tensor;
  Tensor stored = Tensor::zeros(tensor.dtype(), stored_shape(layout, tensor.shape()));
  with_word(tensor.dtype(), [&]<class Word>(Word) {
    for_each_stored(tensor, layout,
                    [to = stored.edit<Word>().data(), from = tensor.view<Word>().data()](
                        int64_t i, int64_t at) { to[at] = from[i]; });
  });
  return stored;
}

Tensor from_layout(const Tensor& stored, Layout layout, const Shape& shape) {
  if (layout == Layout::row_major && stored.size() == element_count(shape)) {
    return stored.reinterpreted(stored.dtype(), shape);
  }
  const Shape needed = stored_shape(layout, shape);
  const bool may_be_longer =
      shape.size() == 2 && (layout == Layout::gfx950_32x8 || layout == Layout::nvidia_128x4);
  if (may_be_longer ? stored.size() < element_count(needed) : stored.size() != element_count(needed)) {
    fail("{} in the layout {} takes {}, but the tensor is {}", to_string(shape), name(layout),
         to_string(needed), to_string(stored.shape()));
  }
  Tensor dense(stored.dtype(), shape);
  with_word(stored.dtype(), [&]<class Word>(Word) {
    for_each_stored(dense, layout,
                    [to = dense.edit<Word>().data(), from = stored.view<Word>().data()](
                        int64_t i, int64_t at) { to[i] = from[at]; });
  });
  return dense;
}

Tensor gather(DType dtype, const void* first, const Shape& shape, std::span<const int64_t> strides) {
  Tensor dense(dtype, shape);
  const auto row_offset = [&](int64_t row) {
    int64_t offset = 0;
    for (int d = static_cast<int>(shape.size()) - 2; d >= 0; row /= shape[d--])
      offset += row % shape[d] * strides[d];
    return offset;
  };
  const int64_t col_stride = shape.empty() ? 0 : strides.back();
  with_word(dtype, [&]<class Word>(Word) {
    for_each_element(
        dense.batch() * dense.rows(), dense.cols(), row_offset, [&](int64_t col) { return col * col_stride; },
        [to = dense.edit<Word>().data(), from = static_cast<const uint8_t*>(first)](int64_t i, int64_t at) {
          std::memcpy(to + i, from + at * static_cast<int64_t>(sizeof(Word)), sizeof(Word));
        });
  });
  return dense;
}

Tensor gather(const Tensor& buffer, int64_t offset, const Shape& shape, std::span<const int64_t> strides) {
  bool inside = strides.size() == shape.size() && element_count(shape) > 0;
  int64_t below = offset;  // Room that the view has yet to use, on each side.
  int64_t above = buffer.size() - 1 - offset;
  for (size_t d = 0; inside && d < shape.size(); ++d) {
    int64_t& room = strides[d] < 0 ? below : above;
    inside = shape[d] == 1 || std::abs(strides[d]) <= room / (shape[d] - 1);
    if (inside) room -= std::abs(strides[d]) * (shape[d] - 1);
  }
  if (!inside || below < 0 || above < 0) {
    fail("the shape {} with strides {} and offset {} does not lie within {} elements", to_string(shape),
         to_string(Shape(strides.begin(), strides.end())), offset, buffer.size());
  }
  return gather(buffer.dtype(), buffer.view().data() + offset * size_of(buffer.dtype()), shape, strides);
}

Tensor pack_nibbles(const Tensor& singles) {
  Shape shape = singles.shape();
  if (shape.empty() || size_of(singles.dtype()) != 1 || shape.back() % 2 != 0) {
    fail("e2m1 with a byte for each element needs an even number of columns, but is {} {}",
         name(singles.dtype()), to_string(shape));
  }
  shape.back() /= 2;
  Tensor pairs(DType::e2m1x2, shape);
  const uint8_t* from = singles.view().data();
  uint8_t used = 0;
  for (uint8_t& pair : pairs.edit()) {
    pair = from[0] | from[1] << 4;
    used |= from[0] | from[1];
    from += 2;
  }
  if (used > 0xF) fail("it has bytes above 15, so it is not e2m1 with a byte for each element");
  return pairs;
}

Tensor repack_nibbles(const Tensor& packed_along_rows) {
  Shape shape = packed_along_rows.shape();
  if (shape.size() < 2 || size_of(packed_along_rows.dtype()) != 1 || shape.back() % 2 != 0) {
    fail("pairs along the rows need a matrix of bytes with an even number of columns, but got {} {}",
         name(packed_along_rows.dtype()), to_string(shape));
  }
  shape[shape.size() - 2] *= 2;
  const int64_t width = shape.back() /= 2;
  Tensor result(packed_along_rows.dtype(), shape);
  const auto from = packed_along_rows.view();
  const auto to = result.edit();
  for (int64_t start = 0; start < result.size(); start += 2 * width) {
    for (int64_t j = 0; j < width; ++j) {
      const int even = from[start + 2 * j];
      const int odd = from[start + 2 * j + 1];
      to[start + j] = (even & 0x0F) | odd << 4;
      to[start + width + j] = even >> 4 | (odd & 0xF0);
    }
  }
  return result;
}

// clang-format off
Names<Layout> names_of(Layout) {
  using enum Layout;
  static constexpr Name<Layout> kRows[] = {
      {row_major, "row-major"}, {column_major, "column-major"}, {column_major, "col-major"},
      {column_major, "kn"}, {row_major, "nk"}, {gfx950_32x8, "gfx950-32x8"}, {gfx950_32x8, "32x8"},
      {nvidia_128x4, "nvidia-128x4"}, {nvidia_128x4, "128x4"}, {aiter_16x16, "aiter-16x16"}, {aiter_16x16, "16x16"},
      {elements_16x16, "elements-16x16"},
  };
  return {"layout", kRows};
}
// clang-format on

}  // namespace mxref::inline reference
