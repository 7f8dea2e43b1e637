// Maps are tried from the most regular to the least: layouts that have a name, strides and shifts, maps of
// the rows or of the columns, swizzles, and at last any order at all. Of those with equal evidence, the first
// stays.
#include "verify/quantizer/placement.h"

#include <fmt/ranges.h>

#include <bit>
#include <map>

#include "base/advice.h"
#include "reference/layout.h"
#include "verify/quantizer/map_search.h"

namespace mxref::verify::quantizer {
namespace {

// How far beyond its own size a padded dimension is looked for.
constexpr int64_t kMostPadding = 256;

// The largest shift, period or factor that is tried.
constexpr int64_t kMostParameter = 8192;

Source at(Grid grid, int64_t row, int64_t col) {
  if (row < 0 || row >= grid.rows || col < 0 || col >= grid.cols) return {};
  return {row * grid.cols + col};
}

// Scales that were written in one named layout, and read in another.
void try_layouts(MapSearch& search, Grid grid) {
  using enum Layout;
  constexpr Layout kLayouts[] = {row_major, column_major, gfx950_32x8, nvidia_128x4};
  for (const Layout read : kLayouts) {
    for (const Layout written : kLayouts) {
      if (written == read) continue;
      std::vector<int64_t> tile_at(element_count(stored_shape(written, grid.rows, grid.cols)), Source::kNone);
      const auto offset = [&](Layout layout, int64_t cell) {
        return layout_offset(layout, grid.rows, grid.cols, cell / grid.cols, cell % grid.cols);
      };
      for (int64_t tile = 0; tile < grid.rows * grid.cols; ++tile) tile_at[offset(written, tile)] = tile;
      const auto source = [&](int64_t cell) {
        const int64_t place = offset(read, cell);
        return place < std::ssize(tile_at) ? Source{tile_at[place]} : Source{};
      };
      search.consider(grid, source, [&] {
        const auto is_plain = [](Layout layout) { return layout == row_major || layout == column_major; };
        return QuantizerFault{
            is_plain(read) && is_plain(written) ? Kind::scale_transposed : Kind::scale_layout,
            fmt::format("the scales are stored {} where {} is expected; if that is meant, {}pass {}",
                        name(written), name(read),
                        written == column_major
                            ? fmt::format("give them as [{}, {}] and ", grid.cols, grid.rows)
                            : "",
                        option_text("scale_layout", name(written)))};
      });
    }
  }
}

// Rows, or under `transposed` columns, that were written `stride` apart. With a short stride they overlap.
void try_strides(MapSearch& search, Grid grid, bool transposed) {
  const int64_t lines = transposed ? grid.cols : grid.rows;
  const int64_t length = transposed ? grid.rows : grid.cols;
  // The stride of the elements is a likely slip for that of their scales.
  const int64_t most = std::max(4 * length + kMostPadding, transposed ? 0 : search.tiles().elements.cols);
  for (int64_t stride = 1; lines > 1 && stride <= most; ++stride) {
    const auto source = [&](int64_t cell) {
      const auto written_by = [&](int64_t line) {
        const int64_t along = cell - line * stride;
        return (transposed ? at(grid, along, line) : at(grid, line, along)).tile;
      };
      const int64_t first = cell < length ? 0 : (cell - length) / stride + 1;
      return Source{written_by(std::min(cell / stride, lines - 1)), written_by(first)};
    };
    search.consider(grid, source, [&] {
      if (transposed)
        return QuantizerFault{
            Kind::scale_transposed,
            fmt::format("the scales are stored column-major, with columns {} apart", stride)};
      return QuantizerFault{Kind::scale_stride,
                            fmt::format("rows of scales are stored {} apart, not {}", stride, length)};
    });
  }
}

std::string distance_text(int64_t shift, std::string_view unit) {
  return fmt::format("{} {}{} too {}", std::abs(shift), unit, std::abs(shift) == 1 ? "" : "s",
                     shift > 0 ? "late" : "early");
}

// The scales as lines along one axis, or as one long line of cells.
struct Axis {
  std::string_view noun;
  int64_t lines;
  int64_t step;  // Between the cells of neighbouring lines.

  int64_t line_of(int64_t cell) const { return cell / step % lines; }
  // The cell's counterpart in another line.
  Source in_line(int64_t cell, int64_t line) const {
    if (line < 0 || line >= lines) return {};
    return {cell + (line - line_of(cell)) * step};
  }
};

// Maps in which line i holds the scales of line f(i), for an f with one parameter.
void try_line_formulas(MapSearch& search, Grid grid, Axis axis, Kind if_repeated) {
  const auto consider = [&](Kind kind, const auto& line_for, const auto& words) {
    const auto source = [&](int64_t cell) { return axis.in_line(cell, line_for(axis.line_of(cell))); };
    search.consider(grid, source, [&] { return QuantizerFault{kind, words()}; });
  };
  const std::string_view noun = axis.noun;
  consider(
      if_repeated, [](int64_t) { return 0; },
      [&] { return fmt::format("every {0} holds the scales of {0} 0", noun); });
  consider(
      Kind::scale_layout, [&](int64_t i) { return axis.lines - 1 - i; },
      [&] { return fmt::format("the scales' {}s are in reverse order", noun); });
  const int64_t end = std::min(axis.lines, kMostParameter);
  Progress progress("placing scales", end);
  for (int64_t n = 1; n < end; progress.report(++n)) {
    for (const int64_t shift : {n, -n}) {
      const auto words = [&] { return fmt::format("each scale is stored {}", distance_text(shift, noun)); };
      consider(Kind::scale_layout, [&](int64_t i) { return i - shift; }, words);
      if (2 * n > axis.lines) continue;
      consider(
          Kind::scale_layout, [&](int64_t i) { return (i - shift + axis.lines) % axis.lines; },
          [&] { return words() + ", and they wrap around"; });
    }
    if (n == 1) continue;
    consider(
        Kind::scale_block, [&](int64_t i) { return i % n; },
        [&] { return fmt::format("the scales restart every {} {}s", n, noun); });
    consider(
        Kind::scale_block, [&](int64_t i) { return i / n; },
        [&] { return fmt::format("{0} i holds the scales of {0} i / {1}", noun, n); });
    consider(
        Kind::scale_block, [&](int64_t i) { return i - i % n; },
        [&] { return fmt::format("each {} {}s hold the scales of their first", n, noun); });
    consider(
        Kind::scale_block, [&](int64_t i) { return i * n; },
        [&] { return fmt::format("{0} i holds the scales of {0} {1} i", noun, n); });
  }
}

// Any f. Each wrong line is looked up by its content, and that choice counts against the evidence.
void solve_line_map(MapSearch& search, Axis axis) {
  const Scales& stored = search.tiles().stored;
  const auto hashes_of = [&](const Scales& scales) {
    constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
    std::vector<uint64_t> hashes(axis.lines);
    for (int64_t cell = 0; cell < std::ssize(scales); ++cell) {
      uint64_t& hash = hashes[axis.line_of(cell)];
      hash = (std::rotl(hash, 29) ^ bits_of(scales[cell])) * kOddMultiplier;
    }
    return hashes;
  };
  const std::vector<uint64_t> used_hashes = hashes_of(search.used());
  const std::vector<uint64_t> stored_hashes = hashes_of(stored);
  std::unordered_map<uint64_t, int64_t> line_with;
  for (int64_t line = 0; line < axis.lines; ++line) line_with.emplace(used_hashes[line], line);

  std::map<int64_t, int64_t> moved;
  double bits = 0;
  for (const int64_t cell : search.wrong_cells()) {
    const auto found = line_with.find(stored_hashes[axis.line_of(cell)]);
    if (found == line_with.end()) return;
    bits += search.surprise_bits(stored[cell]);
    if (moved.emplace(axis.line_of(cell), found->second).second) bits -= std::log2(axis.lines);
  }
  search.offer(bits, [&] {
    constexpr size_t kShown = 8;
    std::vector<int64_t> lines;
    std::vector<int64_t> sources;
    for (const auto& [line, source] : moved) {
      if (lines.size() == kShown) break;
      lines.push_back(line);
      sources.push_back(source);
    }
    const std::string rest =
        moved.size() > kShown ? fmt::format(", and so on for {} in all", moved.size()) : "";
    return QuantizerFault{Kind::scale_layout,
                          fmt::format("{0}s {1} hold the scales of {0}s {2}{3}", axis.noun,
                                      fmt::join(lines, ", "), fmt::join(sources, ", "), rest)};
  });
}

// A swizzle stores the scales in blocks, and makes a scale's place in its block by interleaving the low bits
// of its row and its column. This finds them one bit of the place at a time. Each bit doubles the cells of
// the first block that are known, so a wrong choice soon fails.
class SwizzleSolver {
 public:
  SwizzleSolver(MapSearch& search, Grid grid) : search_(search), grid_(grid) {}

  void extend() {
    if (looks_left_ < 0) return;
    if (!bits_.empty()) consider_blocks();
    const Place taken = places_.back();  // The last place has every bit so far.
    for (int64_t bit = 1; bit < kMostSide; bit *= 2) {
      // A block may be padded beyond the matrix, but a bit that only moves into padding is not looked for.
      if (bit < grid_.cols && (taken.col & bit) == 0) try_bit({0, bit});
      if (bit < grid_.rows && (taken.row & bit) == 0) try_bit({bit, 0});
    }
  }

 private:
  static constexpr int64_t kMostSide = 256;
  static constexpr size_t kMostBlock = 4096;

  struct Place {
    int64_t row = 0;
    int64_t col = 0;
  };

  void try_bit(Place bit) {
    const size_t known = places_.size();
    bool fits = 2 * known <= kMostBlock;
    for (size_t i = 0; fits && i < known; ++i) {
      const Place place = {places_[i].row + bit.row, places_[i].col + bit.col};
      const auto cell = static_cast<int64_t>(known + i);
      const int64_t tile = at(grid_, place.row, place.col).tile;
      fits = tile == Source::kNone || cell >= grid_.rows * grid_.cols || search_.holds(cell, tile);
      places_.push_back(place);
      --looks_left_;
    }
    if (fits) {
      bits_.push_back(bit);
      extend();
      bits_.pop_back();
    }
    places_.resize(known);
  }

  // If the bits so far make up a whole block: such blocks in either order.
  void consider_blocks() {
    const int64_t height = places_.back().row + 1;
    const int64_t width = places_.back().col + 1;
    const int64_t size = std::ssize(places_);
    if (height * width != size) return;
    for (const bool by_rows : {true, false}) {
      const int64_t in_line = by_rows ? ceil_div(grid_.cols, width) : ceil_div(grid_.rows, height);
      const auto source = [&](int64_t cell) {
        const int64_t line = cell / size / in_line;
        const int64_t along = cell / size % in_line;
        const Place place = places_[cell % size];
        return at(grid_, (by_rows ? line : along) * height + place.row,
                  (by_rows ? along : line) * width + place.col);
      };
      search_.consider(grid_, source, [&] {
        std::vector<std::string> names;
        names.reserve(bits_.size());
        for (const Place bit : bits_)
          names.push_back(fmt::format("{}{}", bit.row > 0 ? 'r' : 'c', floor_log2(bit.row + bit.col)));
        return QuantizerFault{
            Kind::scale_layout,
            fmt::format("the scales are stored in {} blocks of {}x{}; from its lowest bit, a place in a "
                        "block is made of the row and column bits {}",
                        by_rows ? "row-major" : "column-major", height, width, fmt::join(names, " "))};
      });
    }
  }

  MapSearch& search_;
  Grid grid_;
  std::vector<Place> bits_;
  std::vector<Place> places_ = {Place()};  // Of the cells of a block.
  int64_t looks_left_ = 10'000'000;        // At cells. Where nearly all scales are equal, little fails.
};

// Whether the wrong cells hold each other's scales, more surely than chance would have it. The chance is that
// of drawing just these counts of each value.
bool is_permutation(const MapSearch& search) {
  constexpr double kLeastBits = 12;  // Less than for other maps, as there is only one of this.
  std::unordered_map<uint32_t, int64_t> counts;
  std::unordered_map<uint32_t, int64_t> surplus;
  double bits = 0;
  int64_t drawn = 0;
  for (const int64_t cell : search.wrong_cells()) {
    const float scale = search.used()[cell];
    ++surplus[bits_of(scale)];
    --surplus[bits_of(search.tiles().stored[cell])];
    // The multinomial coefficient, a factor at a time.
    const double orders = static_cast<double>(++drawn) / static_cast<double>(++counts[bits_of(scale)]);
    bits += search.surprise_bits(scale) - std::log2(orders);
  }
  return bits >= kLeastBits &&
         std::ranges::all_of(surplus, [](const auto& entry) { return entry.second == 0; });
}

}  // namespace

std::optional<QuantizerFault> misplaced_scales(const Tiles& tiles, const Scales& used, const Mask& wrong) {
  MapSearch search(tiles, used, wrong);
  const Grid flat = {1, tiles.grid.all_rows(), tiles.grid.cols};
  std::vector<Grid> grids = {tiles.grid};
  if (tiles.grid.batch > 1) grids.push_back(flat);
  for (const Grid grid : grids) {
    try_layouts(search, grid);
    try_strides(search, grid, false);
    try_strides(search, grid, true);
    try_line_formulas(search, grid, {"column", grid.cols, 1}, Kind::scale_block);
    try_line_formulas(search, grid, {"row", grid.rows, grid.cols}, Kind::scale_stride);
    try_line_formulas(search, grid, {"place", grid.rows * grid.cols, 1}, Kind::scale_block);
    SwizzleSolver(search, grid).extend();
  }
  solve_line_map(search, {"column", flat.cols, 1});
  solve_line_map(search, {"row", flat.rows, flat.cols});
  if (search.best() || !is_permutation(search)) return search.best();
  return QuantizerFault{Kind::scale_layout,
                        fmt::format("{} of the {} scales are stored in each other's places",
                                    search.wrong_cells().size(), used.size())};
}

}  // namespace mxref::verify::quantizer
