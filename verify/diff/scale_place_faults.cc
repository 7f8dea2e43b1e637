// Faults in where a kernel looks for scales.
#include <algorithm>
#include <numeric>
#include <set>

#include "verify/diff/fault.h"

namespace mxref::verify {
namespace {

using enum FaultKind;
using Change = Catalogue::Change;
using Place = std::function<int64_t(int64_t, int64_t)>;

// One operand's scales as a matrix.
struct Grid {
  const Catalogue& catalogue;
  int side;
  const ScaledTensor& operand = catalogue.subject().operand(side);
  const Tensor& dense = *operand.scales();
  int64_t rows = dense.rows();
  int64_t cols = dense.cols();

  Change fetched(const Fetch& fetch) const {
    const bool same = catalogue.census(side).equal_scales && fetch.memory.size() == dense.size();
    bool inside = true;
    for (int64_t k = 0; same && inside && k < operand.cols(); k += fetch.granule) {
      inside = fetch.address(operand.batch() * operand.rows() - 1, k) < dense.size();
    }
    return {[fetch](OperandReading& reading) { reading.scales = fetch; },
            same && inside ? "its scales are all equal" : ""};
  }
  Change read(const Memory& memory, const Place& place) const {
    return fetched(scales_at(operand, memory, place));
  }
  Change read(const Place& place) const { return read(Memory(dense), place); }
  // `stored` holds the scales in some layout, and is read row by row.
  Change read_rows(const Tensor& stored, int64_t stride) const {
    return read(Memory(stored), [stride](int64_t r, int64_t c) { return r * stride + c; });
  }
};

// The direction in which a format's scales must vary for a fault to befall it. One scale a row does not along
// K, and one scale a tensor in neither.
enum class Varies : uint8_t { anyhow, along_k, by_row };

bool has_scales(const ScaledTensor& operand, Varies varies) {
  if (!operand.scales()) return false;
  if (varies == Varies::along_k) return operand.tile().cols != kWhole && !has_row_scale(operand);
  return varies == Varies::anyhow || operand.tile().rows != kWhole;
}

void add_placed(Catalogue& catalogue, FaultKind kind, const std::string& detail, Rarity rarity,
                const std::function<Change(const Grid&)>& change, Varies varies = Varies::along_k) {
  catalogue.add_for_operands(kind, detail, kScalePlace, rarity, [&](int side) {
    return has_scales(catalogue.subject().operand(side), varies) ? change(Grid{catalogue, side}) : Change();
  });
}

void add_transposed(Catalogue& catalogue) {
  const auto unless_flat = [](const Grid& grid, Change change) {
    if (grid.rows == 1 || grid.cols == 1)
      change.inert = fmt::format("its scales are a single {}", grid.rows == 1 ? "row" : "column");
    return change;
  };
  add_placed(catalogue, scale_transposed, "row-major scales are read as column-major", Rarity::typical,
             [&](const Grid& grid) {
               return unless_flat(
                   grid, grid.read([rows = grid.rows](int64_t r, int64_t c) { return c * rows + r; }));
             });
  add_placed(catalogue, scale_transposed, "column-major scales are read as row-major", Rarity::usual,
             [&](const Grid& grid) {
               if (grid.rows == grid.cols) return Change();  // The same as the other way round.
               return unless_flat(grid,
                                  grid.read_rows(to_layout(grid.dense, Layout::column_major), grid.cols));
             });
}

// As `scale[None, :]` for `scale[:, None]`, which compiles where the output's tiles are square.
void add_crossed(Catalogue& catalogue) {
  // Its replay takes the outputs one by one.
  constexpr int64_t kMostProducts = int64_t{1} << 31;
  const Subject& subject = catalogue.subject();
  if (subject.size() > kMostProducts / subject.k_count()) return;
  for (const std::array<bool, 2> sides : {std::array{true, false}, {false, true}, {true, true}}) {
    for (const int64_t tile : {16, 32, 64, 128, 256}) {
      const auto varies = [&](int side) {
        const ScaledTensor& operand = subject.operand(side);
        return !sides[side] || (operand.scales() && operand.tile().rows < std::min(tile, operand.rows()));
      };
      if (!varies(0) || !varies(1)) continue;
      const std::string operand = sides[0] && sides[1] ? kBothOperands : operand_name(sides[0] ? 0 : 1);
      catalogue.add(
          {{scale_transposed, operand,
            fmt::format("the scales are broadcast along the wrong axis of each tile of {0}x{0} outputs",
                        tile)},
           parts_of(sides[0] ? 0 : 1, kScalePlace) | parts_of(sides[1] ? 1 : 0, kScalePlace),
           Rarity::rare,
           [=](Reading& reading) { reading.crossed = {tile, sides}; }});
    }
  }
}

// A layout of tiles, by its padded size and the offset of a scale.
struct Swizzle {
  std::string_view name;
  int64_t tile_rows;
  int64_t tile_cols;
  bool takes_e4m3;  // Whether NVFP4's scales are ever laid out so.
  int64_t (*offset)(int64_t cols, int64_t r, int64_t c);
};

constexpr Swizzle kSwizzles[] = {
    {"gfx950-32x8", 32, 8, false,
     [](int64_t cols, int64_t r, int64_t c) { return layout_offset(Layout::gfx950_32x8, 0, cols, r, c); }},
    {"nvidia-128x4", 128, 4, true,
     [](int64_t cols, int64_t r, int64_t c) { return layout_offset(Layout::nvidia_128x4, 0, cols, r, c); }},
    {"8x4", 8, 4, true,
     [](int64_t cols, int64_t r, int64_t c) {
       return r / 8 * 8 * round_up(cols, 4) + c / 4 * 32 + r % 8 * 4 + c % 4;
     }},
};

// The scales in a buffer of zeros, `size` to a matrix, each at its `place`.
Tensor rearranged(const Grid& grid, int64_t size, const Place& place) {
  Tensor stored = Tensor::zeros(grid.dense.dtype(), {grid.dense.batch(), size});
  const int64_t width = size_of(stored.dtype());
  const auto to = stored.edit().begin();
  auto from = grid.dense.view().begin();
  for (int64_t row = 0; row < grid.dense.batch() * grid.rows; ++row) {
    for (int64_t c = 0; c < grid.cols; ++c) {
      std::copy_n(from, width, to + (row / grid.rows * size + place(row % grid.rows, c)) * width);
      from += width;
    }
  }
  return stored;
}

// `first` says that it stands for all swizzles.
void add_swizzle(Catalogue& catalogue, const Swizzle& swizzle, bool first) {
  const auto padded_cols = [&](const Grid& grid) { return round_up(grid.cols, swizzle.tile_cols); };
  const auto padded_size = [&](const Grid& grid) {
    return round_up(grid.rows, swizzle.tile_rows) * padded_cols(grid);
  };
  const auto place = [&](const Grid& grid) { return std::bind_front(swizzle.offset, grid.cols); };
  const auto add = [&](const std::string& detail, Rarity rarity,
                       const std::function<Change(const Grid&)>& change) {
    // Only scales of one byte are laid out in tiles.
    add_placed(catalogue, scale_layout, detail, rarity,
               [&](const Grid& grid) { return size_of(grid.dense.dtype()) == 1 ? change(grid) : Change(); });
  };
  add(fmt::format("row-major scales are read as {}", swizzle.name), first ? Rarity::typical : Rarity::usual,
      [&](const Grid& grid) { return grid.read(place(grid)); });
  add(fmt::format("row-major scales, padded, are read as {}", swizzle.name), Rarity::rare,
      [&](const Grid& grid) {
        if (padded_cols(grid) == grid.cols) return Change();
        const Place by_rows = [stride = padded_cols(grid)](int64_t r, int64_t c) { return r * stride + c; };
        return grid.read(Memory(rearranged(grid, padded_size(grid), by_rows)), place(grid));
      });
  add(fmt::format("{} scales are read as row-major", swizzle.name), Rarity::usual, [&](const Grid& grid) {
    return grid.read_rows(rearranged(grid, padded_size(grid), place(grid)), grid.cols);
  });
  add(fmt::format("{} scales are read as row-major, with their padding", swizzle.name), Rarity::rare,
      [&](const Grid& grid) {
        if (padded_cols(grid) == grid.cols) return Change();
        return grid.read_rows(rearranged(grid, padded_size(grid), place(grid)), padded_cols(grid));
      });
}

void add_layouts(Catalogue& catalogue) {
  const auto is_e4m3 = [&](int side) {
    return catalogue.subject().operand(side).block_format().scale == ScaleFormat::e4m3;
  };
  bool first = true;
  for (const Swizzle& swizzle : kSwizzles) {
    if (!swizzle.takes_e4m3 && (is_e4m3(0) || is_e4m3(1))) continue;
    add_swizzle(catalogue, swizzle, first);
    first = false;
  }
  const auto of_the_other = [&](const Grid& grid) {
    const ScaledTensor& other = catalogue.subject().operand(1 - grid.side);
    if (other.block_format().scale != grid.operand.block_format().scale) return Change();
    return Change{grid.read_rows(*other.scales(), grid.cols).apply};
  };
  add_placed(catalogue, scale_layout, "the other operand's scales are read", Rarity::usual, of_the_other,
             Varies::anyhow);
}

void add_strides(Catalogue& catalogue) {
  std::set<int64_t> strides = {0, 1};
  std::set<int64_t> padded;
  for (int side = 0; side < 2; ++side) {
    if (!has_scales(catalogue.subject().operand(side), Varies::along_k)) continue;
    const int64_t cols = Grid{catalogue, side}.cols;
    constexpr int64_t kNearby = 8;
    for (int64_t stride = std::max<int64_t>(cols - kNearby, 0); stride <= cols + kNearby; ++stride)
      strides.insert(stride);
    strides.insert({cols / 4, cols / 2, 2 * cols, 4 * cols, Grid{catalogue, side}.rows});
    for (const int64_t unit : {1, 4, 8, 16, 32}) padded.insert(round_up(cols, unit));
  }
  strides.insert(padded.begin(), padded.end());
  for (const int64_t stride : strides) {
    Rarity rarity = padded.contains(stride) ? Rarity::usual : Rarity::rare;
    if (stride == 0) rarity = Rarity::typical;
    const auto detail = stride == 0 ? "every row takes the scales of the first"
                                    : fmt::format("rows of scales are taken to be {} apart", stride);
    const auto strided = [&](const Grid& grid) {
      const Catalogue::Buffer buffer = catalogue.scale_buffer(grid.side);
      if (stride == buffer.row_stride) return Change();
      Change change = grid.read(buffer.memory, [stride, offset = buffer.offset](int64_t r, int64_t c) {
        return offset + r * stride + c;
      });
      if (grid.rows == 1) change.inert = "its scales are a single row";
      return change;
    };
    add_placed(catalogue, scale_stride, detail, rarity, strided,
               stride == 0 ? Varies::by_row : Varies::along_k);
  }
  // The file has dense scales, but the kernel's buffer had padded rows.
  for (const int64_t stride : padded) {
    add_placed(catalogue, scale_stride, fmt::format("rows of scales padded to {} are read as dense", stride),
               Rarity::rare, [&](const Grid& grid) {
                 if (stride <= grid.cols || grid.rows == 1) return Change();
                 return grid.read_rows(rearranged(grid, grid.rows * stride,
                                                  [=](int64_t r, int64_t c) { return r * stride + c; }),
                                       grid.cols);
               });
  }
}

// The scale of element (row, k) is looked for in scale row row / tile_rows, at column(k).
Change regrouped(const Grid& grid, int64_t tile_rows, int64_t granule,
                 const std::function<int64_t(int64_t)>& column) {
  const Catalogue::Buffer buffer = grid.catalogue.scale_buffer(grid.side);
  const auto address = [=, rows = grid.operand.rows(), size = grid.rows * buffer.row_stride](int64_t row,
                                                                                             int64_t k) {
    return buffer.offset + row / rows * size + row % rows / tile_rows * buffer.row_stride + column(k);
  };
  return grid.fetched({buffer.memory, address, std::gcd(granule, grid.operand.tile().cols)});
}

void add_blocks(Catalogue& catalogue) {
  const int64_t k_count = catalogue.subject().k_count();
  for (const int64_t width :
       {int64_t{16}, int64_t{32}, int64_t{64}, int64_t{128}, int64_t{256}, kMaxElements}) {
    const auto detail = width == kMaxElements ? "a row's first scale is used for all of it"
                                              : fmt::format("the scale steps every {} k", width);
    Rarity rarity = width <= kUsualKTile ? Rarity::usual : Rarity::rare;
    if (width == 2 * kMxBlock) rarity = Rarity::typical;
    add_placed(catalogue, scale_block, detail, rarity, [&](const Grid& grid) {
      if (width == grid.operand.tile().cols) return Change();
      return regrouped(grid, grid.operand.tile().rows, std::min<int64_t>(width, kMxBlock),
                       [=](int64_t k) { return k / width; });
    });
  }
  for (const int64_t height : {1, 16, 32, 64, 128, 256}) {
    add_placed(
        catalogue, scale_block,
        height == 1 ? "the scale steps with every row" : fmt::format("the scale steps every {} rows", height),
        Rarity::rare, [&](const Grid& grid) {
          const Tile own = grid.operand.tile();
          return height == own.rows
                     ? Change()
                     : regrouped(grid, height, kMxBlock, [=](int64_t k) { return k / own.cols; });
        });
  }
  for (const int64_t ranks : {2, 3, 4, 6, 8, 16}) {
    if (k_count % ranks != 0) continue;
    const int64_t shard = k_count / ranks;
    const auto detail = fmt::format("blocks start anew in each of {} shards of {} k", ranks, shard);
    add_placed(catalogue, shard_cuts_block, detail, Rarity::rare, [&](const Grid& grid) {
      const Tile own = grid.operand.tile();
      if (shard % own.cols == 0) return Change();
      return regrouped(grid, own.rows, std::gcd(shard, kMxBlock),
                       [=](int64_t k) { return k / shard * shard / own.cols + k % shard / own.cols; });
    });
  }
}

}  // namespace

void add_scale_place_faults(Catalogue& catalogue) {
  add_transposed(catalogue);
  add_crossed(catalogue);
  add_layouts(catalogue);
  add_strides(catalogue);
  add_blocks(catalogue);
}

}  // namespace mxref::verify
