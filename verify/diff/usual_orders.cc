#include "verify/diff/usual_orders.h"

#include <algorithm>

namespace mxref::verify {
namespace {

constexpr int64_t kTileWidths[] = {128, 64, 256, 32, 512, 1024};
// Every number of parts is tried up to this, and beyond it the powers of two.
constexpr int64_t kMostOddParts = 16;
constexpr int64_t kMostOrderedParts = 32;
// Nested orders are ten times as many as the others, so they are tried only up to the K of models' layers.
constexpr int64_t kLongestNestedK = 65536;

// `nested` adds panels, and tiles within splits: the forms of vLLM's kernels for 32x32 scales.
void add_cuts(std::vector<Order>& orders, int64_t k_count, bool nested) {
  std::set<int64_t> splits = split_widths(k_count, kMostOrderedParts);
  splits.insert(0);
  for (const int64_t split : splits) {
    const int64_t span = split > 0 ? split : k_count;
    if (split > 0) orders.push_back({.split = split});
    for (const int64_t tile : kTileWidths) {
      if (tile >= span || (split > 0 && (!nested || split % tile != 0))) continue;
      orders.push_back({.split = split, .tile = tile, .fresh_tiles = true});
      if (!nested) continue;
      if (split % (2 * tile) == 0) orders.push_back({.split = split, .tile = tile, .panels = 2});
      if (split % (4 * tile) != 0) continue;
      for (const bool tree : {true, false})
        orders.push_back({.split = split, .tile = tile, .panels = 4, .tree = tree});
    }
  }
}

// The orders that leave the unit within a tile of scales `width` wide.
void add_promotions(std::vector<Order>& orders, int64_t width) {
  for (const int64_t tile : kTileWidths) {
    if (tile >= width) continue;
    orders.push_back({.promote = tile});
    orders.push_back({.scale_every = tile});
  }
  for (const int64_t split : split_widths(width, kMostOrderedParts)) {
    if (std::ranges::count(kTileWidths, split) == 0) orders.push_back({.promote = split});
  }
}

}  // namespace

std::set<int64_t> split_widths(int64_t k_count, int64_t most_parts) {
  std::set<int64_t> widths;
  for (const int64_t tile : kTileWidths) {
    for (int64_t parts = 2; parts <= most_parts; parts += parts < kMostOddParts ? 1 : parts)
      widths.insert(round_up(ceil_div(k_count, parts), tile));
    widths.insert(tile);
  }
  widths.erase(widths.lower_bound(k_count), widths.end());
  return widths;
}

std::vector<std::pair<int, int64_t>> interleaved_splits(int64_t k_count) {
  std::vector<std::pair<int, int64_t>> splits;
  for (const int parts : {2, 3, 4, 5, 6, 7, 8, 16, 32}) {
    for (const int64_t tile : kTileWidths) {
      if (parts * tile < k_count) splits.emplace_back(parts, tile);
    }
  }
  return splits;
}

std::vector<Order> usual_orders(const DotInputs& inputs, const DotOptions& plain) {
  const int64_t k_count = inputs.a.cols();
  const bool in_software = arithmetic_of(inputs, plain).scales == Arithmetic::Scales::after_tiles;
  std::vector<Order> cuts = {Order()};
  if (in_software) add_promotions(cuts, std::min(shared_scale_width(inputs), k_count));
  add_cuts(cuts, k_count, plain.target == Target::gfx950 && k_count <= kLongestNestedK);

  // Powers of two multiply exactly, so the order of such scales does not show.
  const bool rounds = in_software && (inputs.a.block_format().has_float_scales() ||
                                      inputs.b.block_format().has_float_scales());
  std::vector<ScaleOrder> scale_orders = {ScaleOrder::a_first};
  if (rounds && inputs.a.scales() && inputs.b.scales())
    scale_orders = {ScaleOrder::a_first, ScaleOrder::b_first, ScaleOrder::joined};
  std::vector<Order> orders;
  for (Order order : cuts) {
    order.k_width = plain.order.k_width;
    for (const ScaleOrder scale_order : scale_orders) {
      order.scale_order = scale_order;
      for (const bool fused : {false, true}) {
        order.fused_scale = fused;
        if ((rounds || !fused) && order != plain.order) orders.push_back(order);
      }
    }
  }
  return orders;
}

}  // namespace mxref::verify
