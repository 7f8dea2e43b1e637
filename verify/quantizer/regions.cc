#include "verify/quantizer/regions.h"

#include <fmt/ranges.h>

#include <functional>

namespace mxref::verify::quantizer {
namespace {

// Any few cells make up some region. It takes this many wrong ones to believe in it.
constexpr int64_t kLeastScales = 4;
constexpr int64_t kLeastCodes = 8;

using Test = std::function<bool(int64_t cell)>;

int64_t count_of(const Mask& mask) { return std::count(mask.begin(), mask.end(), true); }
int64_t first_of(const Mask& mask) { return std::find(mask.begin(), mask.end(), true) - mask.begin(); }
int64_t last_of(const Mask& mask) { return mask.rend() - std::find(mask.rbegin(), mask.rend(), true) - 1; }

// `mask` with its gaps filled.
Mask span_of(const Mask& mask) {
  Mask span(mask.size());
  std::fill(span.begin() + first_of(mask), span.begin() + last_of(mask) + 1, true);
  return span;
}

// "rows 3, 8 to 11"
std::string lines_text(const Mask& lines, std::string_view noun) {
  constexpr size_t kShownRuns = 4;
  std::vector<std::string> runs;
  for (size_t begin = 0, end = 0; begin < lines.size() && runs.size() <= kShownRuns; begin = end + 1) {
    end = std::find(lines.begin() + static_cast<int64_t>(begin), lines.end(), false) - lines.begin();
    if (end > begin)
      runs.push_back(end == begin + 1 ? std::to_string(begin) : fmt::format("{} to {}", begin, end - 1));
  }
  if (runs.size() > kShownRuns)
    runs.back() = fmt::format("... {} ({} in all)", last_of(lines), count_of(lines));
  return fmt::format("{}{} {}", noun, count_of(lines) == 1 ? "" : "s", fmt::join(runs, ", "));
}

// The cells where some rows meet some columns.
struct Region {
  Mask rows;
  Mask cols;

  // The least one that has all of `cells`.
  static Region around(Grid grid, const Mask& cells) {
    Region region{Mask(grid.all_rows()), Mask(grid.cols)};
    for (int64_t cell = 0; cell < grid.size(); ++cell) {
      if (cells[cell]) region.rows[cell / grid.cols] = region.cols[cell % grid.cols] = true;
    }
    return region;
  }

  int64_t size() const { return count_of(rows) * count_of(cols); }
  bool ends_the_grid() const { return rows.back() && cols.back(); }

  bool holds_throughout(const Test& test) const {
    const int64_t width = std::ssize(cols);
    Progress progress("looking for a region", std::ssize(rows));
    for (int64_t row = 0; row < std::ssize(rows); progress.report(++row)) {
      for (int64_t col = 0; rows[row] && col < width; ++col) {
        if (cols[col] && !test(row * width + col)) return false;
      }
    }
    return true;
  }

  // Empty for the whole grid.
  std::string text() const {
    std::vector<std::string> parts;
    if (count_of(rows) < std::ssize(rows)) parts.push_back(lines_text(rows, "row"));
    if (count_of(cols) < std::ssize(cols)) parts.push_back(lines_text(cols, "column"));
    return fmt::to_string(fmt::join(parts, ", "));
  }
};

// "the scales in rows 3 to 5", or "all scales".
std::string subject(std::string_view what, const std::string& where) {
  return where.empty() ? fmt::format("all {}", what) : fmt::format("the {} in {}", what, where);
}

// Where `test` holds throughout a simple region around `wrong`, the words for that region. A faulty cell can
// be right by chance, so the simplest shapes go first: a rectangle, a run of memory, some rows by some
// columns, and whole rows with whole columns.
std::optional<std::string> region_where(Grid grid, const Mask& wrong, const Test& test) {
  const Region least = Region::around(grid, wrong);
  const Mask every_row(grid.all_rows(), true);
  const Mask every_col(grid.cols, true);
  for (const Region& region :
       {Region{every_row, every_col}, Region{span_of(least.rows), every_col},
        Region{every_row, span_of(least.cols)}, Region{span_of(least.rows), span_of(least.cols)}}) {
    if (region.holds_throughout(test)) return region.text();
  }

  const int64_t first = first_of(wrong);
  const int64_t last = last_of(wrong);
  int64_t end = first;
  while (end <= last && test(end)) ++end;
  if (end > last) {
    return fmt::format("memory from [{}, {}] to [{}, {}]", first / grid.cols, first % grid.cols,
                       last / grid.cols, last % grid.cols);
  }

  if (least.holds_throughout(test)) return least.text();

  Region whole = least;
  for (int64_t cell = 0; cell < grid.size(); ++cell) {
    if (!test(cell)) whole.rows[cell / grid.cols] = whole.cols[cell % grid.cols] = false;
  }
  for (int64_t cell = first; cell <= last; ++cell) {
    if (wrong[cell] && !whole.rows[cell / grid.cols] && !whole.cols[cell % grid.cols]) return std::nullopt;
  }
  return fmt::format("{} and in {}", lines_text(whole.rows, "row"), lines_text(whole.cols, "column"));
}

// The region around `wrong`, if it reaches the last cell, leaves at least half of the grid right, and is
// mostly wrong. That is what a launch with too few blocks leaves.
std::optional<Region> missed_end(Grid grid, const Mask& wrong) {
  Region region = Region::around(grid, wrong);
  const int64_t size = region.size();
  if (!region.ends_the_grid() || 2 * size > grid.size() || 2 * count_of(wrong) < size) return std::nullopt;
  return region;
}

// Whether the region's codes have their elements' signs about half of the time. Wrong arithmetic keeps signs.
bool has_unrelated_signs(const Tiles& tiles, const Region& region) {
  constexpr int64_t kLeastSigns = 32;
  const uint32_t sign_bit = spec(tiles.format.element).sign_bit();
  int64_t signs = 0;
  int64_t kept = 0;
  region.holds_throughout([&](int64_t i) {
    if ((tiles.code(i) & (sign_bit - 1)) == 0 || tiles.value(i) == 0) return true;
    ++signs;
    kept += ((tiles.code(i) & sign_bit) != 0) == (tiles.value(i) < 0) ? 1 : 0;
    return true;
  });
  return signs >= kLeastSigns && 4 * kept >= signs && 4 * kept <= 3 * signs;
}

QuantizerFault old_memory(std::string_view what, const Region& region) {
  return {Kind::unwritten_output,
          subject(what, region.text()) + " bear no relation to the input, as if they were old memory"};
}

std::string factor_text(double factor) {
  if (!std::isnormal(factor)) return "";
  const int binades = static_cast<int>(std::lround(std::log2(std::abs(factor))));
  if (!is_near(factor, std::ldexp(1, binades))) return fmt::format("{:.6g} times", factor);
  return fmt::format("2^{} times", binades);
}

}  // namespace

std::optional<QuantizerFault> unwritten_codes(const Tiles& tiles, const Mask& wrong) {
  if (count_of(wrong) < kLeastCodes) return std::nullopt;
  const uint32_t fill = tiles.byte(first_of(wrong));
  if (const auto where =
          region_where(tiles.elements, wrong, [&](int64_t i) { return tiles.byte(i) == fill; }))
    return QuantizerFault{Kind::unwritten_output,
                          fmt::format("{} hold the byte 0x{:02X}", subject("codes", *where), fill)};
  const auto region = missed_end(tiles.elements, wrong);
  if (region && has_unrelated_signs(tiles, *region)) return old_memory("codes", *region);
  return std::nullopt;
}

std::optional<QuantizerFault> unwritten_scales(const Tiles& tiles, const Scales& used, const Mask& wrong) {
  const int64_t first = first_of(wrong);
  const uint32_t fill = tiles.stored_code(first);
  const float value = tiles.stored[first];
  // A fresh buffer holds zeros, ones or NaNs. Any other value must stand in for several different scales.
  if (fill != 0 && value != 1 && !std::isnan(value)) {
    bool varied = false;
    for (size_t tile = 0; tile < used.size(); ++tile)
      varied = varied || (wrong[tile] && used[tile] != used[first]);
    if (!varied || count_of(wrong) < kLeastScales) return std::nullopt;
  }
  const auto where =
      region_where(tiles.grid, wrong, [&](int64_t tile) { return tiles.stored_code(tile) == fill; });
  if (!where) return std::nullopt;
  const std::string held =
      tiles.format.has_float_scales() ? fmt::format("{}", value) : fmt::format("the byte {}", fill);
  return QuantizerFault{Kind::unwritten_output, fmt::format("{} hold {}", subject("scales", *where), held)};
}

std::optional<QuantizerFault> scales_of_old_memory(const Tiles& tiles, const Scales& used, const Mask& wrong,
                                                   const Mask& lost) {
  constexpr Range kPlausible = {0x1p-8, 0x1p8};
  bool all_lost = true;
  int64_t far = 0;
  for (size_t tile = 0; tile < wrong.size(); ++tile) {
    if (!wrong[tile]) continue;
    all_lost = all_lost && lost[tile];
    far += kPlausible.has(double{tiles.stored[tile]} / used[tile]) ? 0 : 1;
  }
  if (all_lost) return old_memory("scales", Region::around(tiles.grid, lost));
  const auto region = missed_end(tiles.grid, wrong);
  const bool rest_is_right = 2 * count_of(wrong) <= std::ranges::count_if(tiles.amax, is_ordinary);
  if (region && rest_is_right && far >= kLeastScales && 2 * far >= count_of(wrong))
    return old_memory("scales", *region);
  return std::nullopt;
}

std::optional<QuantizerFault> offset_scales(const Tiles& tiles, const Scales& used, const Mask& wrong) {
  const int64_t count = count_of(wrong);
  const bool is_everywhere = count == std::ranges::count_if(tiles.amax, is_ordinary);
  if (count < (is_everywhere ? 2 : kLeastScales)) return std::nullopt;

  // Bytes wrap around, as when the bias of 127 is left out.
  const auto factor_of = [&](int64_t tile) {
    if (tiles.format.has_float_scales()) return double{tiles.stored[tile]} / used[tile];
    const int binades = static_cast<uint8_t>(tiles.stored_code(tile) - tiles.scale_code(used[tile]));
    return std::ldexp(1, binades > 128 ? binades - 256 : binades);
  };
  const double factor = factor_of(first_of(wrong));
  const std::pair<std::string, Test> relations[] = {
      {factor_text(factor),
       [&](int64_t tile) { return std::isnormal(factor) && is_near(factor_of(tile), factor); }},
      {"the reciprocals of",
       [&](int64_t tile) { return is_near(double{tiles.stored[tile]} * used[tile], 1); }}};
  for (const auto& relation : relations) {
    const auto holds = [&](int64_t tile) {
      return relation.second(tile) || (!wrong[tile] && !is_ordinary(tiles.amax[tile]));
    };
    if (const auto where = region_where(tiles.grid, wrong, holds)) {
      return QuantizerFault{Kind::scale_bias, fmt::format("{} are {} those that the codes were made for",
                                                          subject("stored scales", *where), relation.first)};
    }
  }
  return std::nullopt;
}

}  // namespace mxref::verify::quantizer
