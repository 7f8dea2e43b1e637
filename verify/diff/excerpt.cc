#include "verify/diff/excerpt.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

namespace mxref::verify {
namespace {

// Rows are decoded, so there are fewer of them where K is long.
constexpr int64_t kMostElements = int64_t{1} << 24;
constexpr int64_t kLeastRows = 128;
// The long side is this many times the short one, since hardware dots take 16 rows at no extra cost. Against
// a single row it has a quarter of the outputs.
constexpr int64_t kAspect = 4;

// Adds numbers of [first, first + size) to `chosen` until it has `count`.
void fill(std::set<int64_t>& chosen, int64_t first, int64_t size, int64_t count) {
  if (count >= size) {
    for (int64_t i = 0; i < size; ++i) chosen.insert(chosen.end(), first + i);
    return;
  }
  for (const int64_t pick : scatter(size, count)) {
    if (std::ssize(chosen) < count) chosen.insert(first + pick);
  }
}

std::array<std::vector<int64_t>, 2> choose_rows(const Subject& whole, int64_t outputs,
                                                std::span<const int64_t> wanted, Excerpt::Rest rest) {
  const int64_t matrix_rows = whole.operand(1).batch() > 1 ? whole.out.rows() : whole.size() / whole.cols();
  const int64_t matrix = wanted.empty() ? 0 : whole.a_row(wanted[0]) / matrix_rows;
  const std::array<int64_t, 2> sizes = {matrix_rows, whole.cols()};

  const int short_side = sizes[0] <= sizes[1] ? 0 : 1;
  const int64_t most_rows =
      std::min(outputs / kAspect, std::max(kMostElements / whole.k_count(), kLeastRows));
  std::array<int64_t, 2> counts{};
  counts[short_side] = std::min<int64_t>(sizes[short_side], std::llround(std::sqrt(outputs / kAspect)));
  counts[1 - short_side] = std::min({sizes[1 - short_side], outputs / counts[short_side], most_rows});
  counts[short_side] = std::min(sizes[short_side], outputs / counts[1 - short_side]);

  std::array<std::set<int64_t>, 2> chosen;
  for (const int64_t element : wanted) {
    if (whole.a_row(element) / matrix_rows != matrix) continue;
    if (std::ssize(chosen[0]) < counts[0]) chosen[0].insert(whole.a_row(element));
    if (std::ssize(chosen[1]) < counts[1]) chosen[1].insert(whole.b_row(element));
  }
  std::array<std::vector<int64_t>, 2> rows;
  for (int side = 0; side < 2; ++side) {
    if (rest == Excerpt::Rest::scattered) fill(chosen[side], matrix * sizes[side], sizes[side], counts[side]);
    rows[side].assign(chosen[side].begin(), chosen[side].end());
  }
  return rows;
}

// A tensor of `shape` whose run i of `width` items is the run source(i) of `from`.
template <class Source>
Tensor gathered(const Tensor& from, Shape shape, int64_t width, const Source& source) {
  Tensor to(from.dtype(), std::move(shape));
  const int64_t bytes = width * size_of(from.dtype());
  uint8_t* const start = to.edit().data();
  for (int64_t i = 0; i < to.size() / width; ++i)
    std::memcpy(start + i * bytes, from.view().data() + source(i) * bytes, bytes);
  return to;
}

}  // namespace

Excerpt::Excerpt(const Subject& whole, int64_t outputs, std::span<const int64_t> wanted, Rest rest)
    : whole_cols_(whole.cols()),
      rows_(choose_rows(whole, outputs, wanted, rest)),
      is_whole_(std::cmp_equal(rows_[0].size() * rows_[1].size(), whole.size())),
      source_(case_of(whole)),
      subject_(source_, *source_.out) {}

ScaledTensor Excerpt::rows_of(const ScaledTensor& operand, int side) const {
  const std::vector<int64_t>& rows = rows_[side];
  const int64_t count = std::ssize(rows);
  const int64_t code_cols = operand.codes().cols();
  const Tensor codes =
      gathered(operand.codes(), {count, code_cols}, code_cols, [&](int64_t i) { return rows[i]; });
  if (!operand.scales()) return {codes, std::nullopt, {operand.format()}};

  const Tensor& all = *operand.scales();
  const Tensor scales = gathered(all, {count, all.cols()}, all.cols(), [&](int64_t i) {
    return rows[i] / operand.rows() * all.rows() + rows[i] % operand.rows() / operand.tile().rows;
  });
  const BlockFormat& format = operand.block_format();
  // A single scale of bytes is not taken for a row's, so it gets the width that it has.
  const int64_t tile_cols =
      format.has_float_scales() ? format.tile.cols : std::min(format.tile.cols, operand.cols());
  ScaledTensor part(codes, scales, {format.element, Tile{1, tile_cols}, format.scale});
  if (!operand.second_scales()) return part;
  const int64_t run = operand.matrix().second_run;
  return part.with_second_scale(
      gathered(*operand.second_scales(), {count}, 1, [&](int64_t i) { return rows[i] / run; }),
      format.second);
}

Tensor Excerpt::outputs_of(const Tensor& all) const {
  const int64_t cols = std::ssize(rows_[1]);
  return gathered(all, {std::ssize(rows_[0]), cols}, 1, [&](int64_t i) {
    return rows_[0][i / cols] * whole_cols_ + rows_[1][i % cols] % whole_cols_;
  });
}

Case Excerpt::case_of(const Subject& whole) const {
  Case part{.options = whole.source.options};
  if (is_whole_ && whole.out.rank() == 2) {
    part.inputs = whole.source.inputs;
    part.out = whole.out;
    return part;
  }
  part.inputs = {rows_of(whole.operand(0), 0), rows_of(whole.operand(1), 1)};
  if (whole.acc.size() > 0) part.inputs.acc = outputs_of(whole.acc);
  if (whole.bias.size() > 0) {
    part.inputs.bias =
        gathered(whole.bias, {std::ssize(rows_[1])}, 1, [&](int64_t i) { return rows_[1][i] % whole_cols_; });
  }
  part.out = outputs_of(whole.out);
  return part;
}

bool is_large(const Subject& subject) {
  constexpr int64_t kMostProducts = int64_t{1} << 25;
  constexpr int64_t kDecodeRows =
      32;  // Decoding an operand costs about as much as this many more rows of the other.
  const int64_t rows = subject.size() / subject.cols();
  return (rows + kDecodeRows) * (subject.cols() + kDecodeRows) > kMostProducts / subject.k_count();
}

}  // namespace mxref::verify
