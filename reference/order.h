// The order in which a kernel adds along K, as a value.
#pragma once

#include <array>
#include <cstdint>

namespace mxref::inline reference {

// How software multiplies a dot d by the scales of a and b.
enum class ScaleOrder : uint8_t {
  a_first,  // (d * a_scale) * b_scale
  b_first,  // (d * b_scale) * a_scale
  joined,   // d * (a_scale * b_scale)
};

// The default is one accumulator in ascending k. Otherwise K is cut into splits, and a split into tiles that
// are dealt in turn to `panels` accumulators. Panel sums, then split sums, are added in f32 in ascending
// order. Widths are multiples of 32; 0 means all that there is.
struct Order {
  int64_t split = 0;
  int64_t tile = 0;
  int panels = 1;
  bool fresh_tiles = false;  // Each tile starts from zero and is then added to its accumulator in f32.
  bool fused_scale = false;  // With software scales: the last multiplication and the addition are one FMA.
  bool bias_after_rounding = false;  // The bias is added to the rounded output, which is rounded again.
  ScaleOrder scale_order = ScaleOrder::a_first;
  // The unit starts from zero after this many k, and its sums are added in f32 before any software scale.
  int64_t promote = 0;
  int64_t scale_every = 0;  // Software scales are applied after this many k, even within a wider scale tile.
  bool tree = false;        // The panels, a power of two, are added by halves: (p0 + p2) + (p1 + p3).
  int k_width = 0;          // Triton's kWidth for mma.sync, 4 or 8; see fed_k. 0 is ascending k.

  friend constexpr bool operator==(const Order&, const Order&) = default;
};

constexpr std::array<int64_t, 4> widths_of(const Order& order) {
  return {order.split, order.tile, order.promote, order.scale_every};
}

// One mma.sync of 16-bit elements takes 16 k: two pairs from each of four lanes.
inline constexpr int kMmaSyncProducts = 16;

// How many consecutive k change places among themselves under a k_width.
constexpr int regrouped_span(const Order& order) { return order.k_width * kMmaSyncProducts / 2; }
inline constexpr int kWidestRegroupedSpan = regrouped_span({.k_width = 8});

// The k that the unit is fed at `position`. Where operands were widened from 8 or 4 bits, Triton keeps runs
// of k_width consecutive k in a lane, and moves none between lanes. So the first instruction of a span takes
// the first pair of each of its eight runs, the second instruction the second pair, and so on. For 4:
//   position   0 1 2 3 4 5 ... 15   16 17 18 19 ... 31
//   k          0 1 4 5 8 9 ... 29    2  3  6  7 ... 31
constexpr int64_t fed_k(const Order& order, int64_t position) {
  if (order.k_width == 0) return position;
  const int in_span = static_cast<int>(position) & (regrouped_span(order) - 1);  // A power of two.
  const int instruction = in_span / kMmaSyncProducts;
  const int run = in_span % kMmaSyncProducts / 2;
  const int k_in_span = run * order.k_width + 2 * instruction + in_span % 2;
  return position - in_span + k_in_span;
}

// Has `fill` add to `sum` itself if `direct`; else to a fresh accumulator that is then added to `sum`.
template <class Unit, class Sum, class Fill>
constexpr void accumulate_into(const Unit& unit, Sum& sum, bool direct, const Fill& fill) {
  if (direct) return fill(sum);
  Sum part = unit.zero();
  fill(part);
  unit.add(sum, part);
}

// Adds up the panels first, first + stride, ... below `count` by halves: every other one, and then the rest.
template <class Unit, class Sum, class FillPanel>
constexpr void sum_by_halves(const Unit& unit, Sum& sum, int first, int stride, int count,
                             const FillPanel& fill_panel) {
  if (stride >= count) return fill_panel(sum, first);
  sum_by_halves(unit, sum, first, 2 * stride, count, fill_panel);
  Sum rest = unit.zero();
  sum_by_halves(unit, rest, first + stride, 2 * stride, count, fill_panel);
  unit.add(sum, rest);
}

// Adds up k in [0, k_count) in `order`, and leaves the result in `total`, which holds `acc` on entry.
// `acc` starts the first accumulator, and the others start from +0. `unit` provides:
//   zero()                   a Sum of +0
//   chain(sum, begin, end)   feeds the k in [begin, end) through the matrix unit into `sum`
//   add(sum, other)          sum += other, in f32
template <class Unit, class Sum>
constexpr void sum_in_order(const Order& order, int64_t k_count, const Unit& unit, Sum& total) {
  const int64_t split = order.split > 0 ? order.split : k_count;
  const int64_t tile = order.tile > 0 ? order.tile : split;

  for (int64_t begin = 0; begin < k_count; begin += split) {
    const int64_t end = begin + split < k_count ? begin + split : k_count;
    const auto fill_panel = [&](Sum& panel_sum, int panel) {
      for (int64_t k = begin + panel * tile; k < end; k += order.panels * tile) {
        accumulate_into(unit, panel_sum, !order.fresh_tiles,
                        [&](Sum& sum) { unit.chain(sum, k, k + tile < end ? k + tile : end); });
      }
    };
    accumulate_into(unit, total, begin == 0, [&](Sum& split_sum) {
      if (order.tree) return sum_by_halves(unit, split_sum, 0, 1, order.panels, fill_panel);
      for (int panel = 0; panel < order.panels; ++panel)
        accumulate_into(unit, split_sum, panel == 0, [&](Sum& sum) { fill_panel(sum, panel); });
    });
  }
}

}  // namespace mxref::inline reference
