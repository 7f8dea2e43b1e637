#include "verify/quantizer/maxima.h"

namespace mxref::verify::quantizer {
namespace {

// The largest size(x) among the first `width` elements of each of a tile's rows.
template <class Size>
std::vector<float> maxima_within(const Tiles& tiles, int64_t width, const Size& size) {
  std::vector<float> most(tiles.grid.size());
  tiles.for_each_run([&](int64_t tile, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < std::min(end, begin + width); ++i)
      most[tile] = std::max(most[tile], size(tiles.value(i)));
  });
  for (size_t tile = 0; tile < most.size(); ++tile) {
    if (most[tile] == 0 || !std::isfinite(tiles.amax[tile])) most[tile] = NAN;
  }
  return most;
}

// The largest magnitude in each tile's group of `group.rows` by `group.cols` tiles.
std::vector<float> maxima_of_groups(const Tiles& tiles, Tile group) {
  const Grid grid = tiles.grid;
  const auto first_of_group = [&](int64_t tile) {
    const int64_t row = tile / grid.cols % grid.rows;
    return tile - row % group.rows * grid.cols - tile % grid.cols % group.cols;
  };
  std::vector<float> most = tiles.amax;
  for (int64_t tile = 0; tile < grid.size(); ++tile) {
    float& shared = most[first_of_group(tile)];
    shared = float_of(std::max(bits_of(shared), bits_of(most[tile])));
  }
  for (int64_t tile = 0; tile < grid.size(); ++tile) most[tile] = most[first_of_group(tile)];
  return most;
}

// The powers of two below `count`, up to `most`, and `count` itself.
std::vector<int64_t> group_sizes(int64_t count, int64_t most) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < count && size <= most; size *= 2) sizes.push_back(size);
  sizes.push_back(count);
  return sizes;
}

}  // namespace

std::vector<OtherMaximum> other_maxima(const Tiles& tiles) {
  const int64_t height = std::min(tiles.format.tile.rows, tiles.elements.rows);
  const int64_t width = std::min(tiles.format.tile.cols, tiles.elements.cols);
  std::vector<OtherMaximum> others;
  others.push_back({{Kind::scale_rule, "the scale follows from max(x), not from max(|x|)"},
                    [=, &tiles] { return maxima_within(tiles, width, [](float x) { return x; }); }});

  for (int64_t part = 8; part < width; part *= 2) {
    others.push_back(
        {{Kind::scale_block,
          fmt::format("the maximum is taken over only the first {} of a tile's {} columns", part, width)},
         [=, &tiles] { return maxima_within(tiles, part, [](float x) { return std::abs(x); }); }});
  }

  for (const int64_t rows : group_sizes(tiles.grid.rows, 128)) {
    for (const int64_t cols : group_sizes(tiles.grid.cols, 8)) {
      if (rows * cols == 1) continue;
      const std::string detail = fmt::format("the maximum is taken over {}x{} elements, not over {}x{}",
                                             std::min(rows * height, tiles.elements.rows),
                                             std::min(cols * width, tiles.elements.cols), height, width);
      others.push_back(
          {{Kind::scale_block, detail}, [=, &tiles] { return maxima_of_groups(tiles, {rows, cols}); }});
    }
  }
  return others;
}

}  // namespace mxref::verify::quantizer
