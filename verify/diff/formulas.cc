#include "verify/diff/formulas.h"

#include <set>

#include "verify/diff/usual_orders.h"

namespace mxref::verify {
namespace {

constexpr int64_t kMostSplits = 32;
// Shifts are tried by up to this many units, and beyond by powers of two.
constexpr int64_t kMostOddShift = 4;

// The formulas for an index below `count` that moves in whole `unit`s. `axis` is "k" or "rows".
class Formulas {
 public:
  Formulas(int64_t count, int64_t unit, std::string_view axis) : count_(count), unit_(unit), axis_(axis) {
    // Of two that come to the same, the first is kept.
    for (int64_t width = unit; width < count; width *= 2) add_repeat(width);
    for (int64_t width = unit; width < count; width += width < kMostOddShift * unit ? unit : width) {
      add_shifts(width);
      add_restart(width);
      add_pairs(width);
      add_steps(width);
      add_reversals(width);
    }
  }

  void add_restart(int64_t width) {
    add([=](int64_t i) { return i % width; }, "{} restart every " + length(width), FaultKind::scale_block);
  }

  const std::vector<IndexMap>& list() const { return list_; }

 private:
  std::string length(int64_t count) const {
    return fmt::format("{} {}", count, count == 1 && axis_ == "rows" ? "row" : axis_);
  }

  void add(std::function<int64_t(int64_t)> at, std::string words,
           FaultKind of_scales = FaultKind::scale_layout) {
    list_.push_back({std::move(at), std::move(words), of_scales});
  }

  void add_shifts(int64_t width) {
    for (const int64_t shift : {-width, width}) {
      const std::string words =
          fmt::format("{{}} are those of {} {}", length(width), shift < 0 ? "before" : "further on");
      const int64_t count = count_;
      add([=](int64_t i) { return i + shift >= 0 && i + shift < count ? i + shift : i; },
          words + ", where there are such");
      add([=](int64_t i) { return (i + shift + count) % count; }, words + ", and wrap around");
      add([=](int64_t i) { return i + shift; }, words + ", and run on into the memory next to them");
    }
  }

  // Tiles in pairs, as with two buffers or two panels.
  void add_pairs(int64_t width) {
    const auto within = [count = count_](int64_t source, int64_t i) { return source < count ? source : i; };
    const auto is_second = [=](int64_t i) { return i / width % 2 == 1; };
    add([=](int64_t i) { return is_second(i) ? i - width : i; },
        fmt::format("every second run of {} takes {{}} of the run before", length(width)));
    add([=](int64_t i) { return within(is_second(i) ? i : i + width, i); },
        fmt::format("every second run of {} takes {{}} of the run after", length(width)));
    add([=](int64_t i) { return within(is_second(i) ? i - width : i + width, i); },
        fmt::format("neighbouring runs of {} exchange {{}}", length(width)));
  }

  // One load serves a whole tile.
  void add_repeat(int64_t width) {
    if (width == unit_) return;
    add([=, unit = unit_](int64_t i) { return i / width * width + i % unit; },
        fmt::format("each run of {} repeats the first of {{}}", length(width)), FaultKind::scale_block);
  }

  // A pointer that moves on by the wrong amount from tile to tile.
  void add_steps(int64_t width) {
    for (const int64_t step : std::set{unit_, width / 4, width / 2, 2 * width, 4 * width}) {
      if (step == width || step == 0 || step % unit_ != 0) continue;
      add([=](int64_t i) { return i / width * step + i % width; },
          fmt::format("{{}} move on by {} for every {}", length(step), length(width)),
          FaultKind::scale_stride);
    }
  }

  void add_reversals(int64_t width) {
    if (count_ % width != 0) return;
    add([=, last = count_ - width](int64_t i) { return last - i / width * width + i % width; },
        fmt::format("runs of {} take {{}} in reverse order", length(width)));
    if (width <= 2 * unit_) return;
    add([=, last = width - unit_](int64_t i) { return i / width * width + last - i % width; },
        fmt::format("{{}} are in reverse order within each run of {}", length(width)));
  }

  int64_t count_;
  int64_t unit_;
  std::string_view axis_;
  std::vector<IndexMap> list_;
};

// Scales move in whole tiles.
void add_index_maps(std::vector<KFormula>& list, const Subject& subject, Moved moved, int64_t unit) {
  const int64_t k_count = subject.k_count();
  int64_t step = moved.any_codes() ? unit : kWhole;
  for (int side = 0; side < 2; ++side) {
    if (moved.scales(side)) step = std::min(step, subject.operand(side).tile().cols);
  }
  Formulas formulas(round_up(k_count, step), step, "k");
  for (const int64_t width : split_widths(k_count, kMostSplits)) formulas.add_restart(width);
  for (const IndexMap& index : formulas.list()) {
    list.push_back({moved, index.kind(moved), index.detail(moved.words()), [=, at = index.at] {
                      KMap map{unit};
                      for (int64_t k = 0; k < k_count; k += unit) map.meetings.push_back({k, at(k)});
                      return map;
                    }});
  }
}

// Split-K whose parts are no whole number of K tiles, in a kernel that takes them to be.
struct RaggedSplit {
  int64_t width;
  int64_t tile;
  int64_t k_end;     // Where loads are masked,
  bool runs_on;      // and whether that is all that stops a part's last tile.
  bool steps_scale;  // Whether the scales go by the count of tiles, and not by k.

  KMap map(int64_t k_count, int64_t unit) const {
    KMap made{unit};
    for (int64_t first = 0; first < k_count; first += width) {
      const int64_t end = std::min(first + (runs_on ? round_up(width, tile) : width), k_end);
      const int64_t lag = steps_scale ? first % tile : 0;
      for (int64_t k = first; k < end; k += unit) made.meetings.push_back({k, k - lag});
    }
    return made;
  }

  std::string words(int64_t k_count) const {
    std::string text = fmt::format("split-K parts of {} k end within a tile of {}", width, tile);
    if (runs_on) text += fmt::format(", and each adds {} k of the next", round_up(width, tile) - width);
    if (k_end > k_count) text += ", the last past the end of the row";
    return text + (steps_scale ? "; a part's scales start with those of the tile that it starts in" : "");
  }
};

void add_ragged_splits(std::vector<KFormula>& list, const Subject& subject, int64_t unit) {
  const int64_t k_count = subject.k_count();
  Moved scales{0};
  for (int side = 0; side < 2; ++side) {
    if (has_scales_along_k(subject.operand(side))) scales.parts |= parts_of(side, kScalePlace);
  }
  const auto add = [&](const RaggedSplit& split) {
    list.push_back({split.steps_scale ? scales : Moved{0},
                    split.runs_on ? FaultKind::k_range : FaultKind::shard_cuts_block, split.words(k_count),
                    [=] { return split.map(k_count, unit); }});
  };
  for (const int64_t width : split_widths(k_count, kMostSplits)) {
    for (const int64_t tile : {64, 128, 256, 512}) {
      if (width % tile == 0 || width < tile / 2) continue;
      for (const int64_t k_end : {k_count, 2 * k_count}) {
        add({width, tile, k_end, true, false});
        if (scales.parts != 0) add({width, tile, k_end, true, true});
      }
      if (scales.parts != 0) add({width, tile, k_count, false, true});
    }
  }
}

// Kernels for few rows pack several panels of K into one tile, and must then keep only each panel's own
// products.
void add_crossed_panels(std::vector<KFormula>& list, const Subject& subject, int64_t unit) {
  const int64_t k_count = subject.k_count();
  const Moved moved{
      parts_of(1, kCodePlace | (has_scales_along_k(subject.operand(1)) ? uint32_t{kScalePlace} : 0))};
  for (const int64_t panels : {2, 4}) {
    for (const int64_t width : {64, 128, 256, 512, 1024}) {
      if (width >= k_count) continue;
      const auto make = [=] {
        KMap map{unit};
        for (int64_t k = 0; k < k_count; k += unit) {
          const int64_t first = k - k % (panels * width);
          const int64_t end = std::min(first + panels * width, k_count);
          for (int64_t source = first + k % width; source < end; source += width)
            map.meetings.push_back({k, source});
        }
        return map;
      };
      list.push_back({moved, FaultKind::k_range,
                      fmt::format("in every {} panels of {} k, each of a's meets all of b's", panels, width),
                      make});
    }
  }
}

}  // namespace

FaultKind IndexMap::kind(Moved moved) const {
  if (moved.codes(0) && moved.codes(1) && moved.scales(0) == moved.scales(1)) return FaultKind::k_range;
  return moved.any_codes() ? FaultKind::payload_layout : of_scales;
}

std::vector<IndexMap> row_formulas(int64_t count, int64_t unit) {
  return Formulas(count, unit, "rows").list();
}

std::vector<KFormula> k_formulas(const Subject& subject, int64_t unit) {
  std::vector<KFormula> list;
  for (const Moved moved : movable_along_k(subject)) add_index_maps(list, subject, moved, unit);
  add_ragged_splits(list, subject, unit);
  add_crossed_panels(list, subject, unit);
  return list;
}

}  // namespace mxref::verify
