// Short formulas for an index that has gone wrong, and the search for one that fits.
//
// Kernels compute an address from the number of a tile and the place within it. Nearly every slip in that
// leaves one of a few forms, with the tile's width as its parameter. One list serves k and rows, and scales
// and elements.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/parallel.h"
#include "verify/diff/k_map.h"
#include "verify/diff/solve.h"
#include "verify/diff/usual_orders.h"

namespace mxref::verify {
namespace {

constexpr int64_t kProbes = 12;
constexpr int64_t kMostSplits = 32;
// Shifts are tried by up to this many units, and beyond by powers of two.
constexpr int64_t kMostOddShift = 4;
// A formula goes on trial if it leaves at most this share of the squared errors, and is among so many best.
constexpr double kMostLeft = 0.25;
constexpr size_t kFormulasTried = 16;
// The scales next to a row's own that a formula can reach, in rows.
constexpr int64_t kRowsBefore = 1;
constexpr int64_t kRowsReached = 5;

struct IndexMap {
  std::function<int64_t(int64_t)> at;
  std::string words;    // With {} for what is moved.
  FaultKind of_scales;  // Its kind if it moves only scales.

  FaultKind kind(Moved moved) const {
    if (moved.codes(0) && moved.codes(1) && moved.scales(0) == moved.scales(1)) return FaultKind::k_range;
    if (moved.any_codes()) return FaultKind::payload_layout;
    return of_scales;
  }
  std::string detail(Moved moved) const { return fmt::format(fmt::runtime(words), moved.words()); }
};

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

// One wrong output, taken apart so that it can be put together in other ways quickly.
class Parts {
 public:
  Parts(const Subject& subject, int64_t element, int64_t unit)
      : unit_(unit), runs_(subject.k_count() / unit) {
    Reading unscaled = subject.right;
    for (int side = 0; side < 2; ++side) {
      const int64_t row = side == 0 ? subject.a_row(element) : subject.b_row(element);
      const OperandReading& right = subject.right.operands[side];
      unscaled.operands[side].scale_value = [](uint32_t) { return 1; };
      codes_[side].read(subject, unscaled, side, row, 1);
      for (int64_t run = -kRowsBefore * runs_; run < (kRowsReached - kRowsBefore) * runs_; ++run) {
        const int64_t at = scale_address(right.scales, subject.operand(side), row, run * unit);
        const bool inside = at < right.scales.memory.size();
        double scale = 1;
        if (at != Fetch::kMasked) scale = inside ? right.scale_value(right.scales.memory[at]) : NAN;
        scales_[side].push_back(scale);
      }
    }
    for (int64_t run = 0; run < runs_; ++run) dots_.push_back(dot(run, run));
    const Expectation expected = expect(subject, subject.right, element);
    target_ = subject.value(element) - subject.addend(element);
    weight_ = 1 / std::hypot(expected.size, target_);
    error_ = (subject.value(element) - expected.exact) * weight_;
  }

  double error() const { return error_; }

  // What is left of the error if run i takes what is moved from run sources[i]. NaN if that is not in the
  // file.
  double miss(std::span<const int64_t> sources, Moved moved) const {
    double sum = 0;
    for (int64_t run = 0; run < runs_; ++run) {
      const int64_t source = sources[run];
      const double scales =
          scale(0, moved.scales(0) ? source : run) * scale(1, moved.scales(1) ? source : run);
      sum += scales * known_dot(moved.codes(0) ? source : run, moved.codes(1) ? source : run);
    }
    return (target_ - sum) * weight_;
  }

 private:
  double scale(int side, int64_t run) const {
    return scales_[side][std::min(run + kRowsBefore * runs_, kRowsReached * runs_ - 1)];
  }

  // Elements beyond the row count as zero here.
  double known_dot(int64_t of_a, int64_t of_b) const {
    if (std::min(of_a, of_b) < 0 || std::max(of_a, of_b) >= runs_) return 0;
    return of_a == of_b ? dots_[of_a] : dot(of_a, of_b);
  }

  double dot(int64_t of_a, int64_t of_b) const {
    const double* const a = &codes_[0].values[of_a * unit_];
    return std::transform_reduce(a, a + unit_, &codes_[1].values[of_b * unit_], 0.0);
  }

  int64_t unit_;
  int64_t runs_;
  std::array<Rows, 2> codes_;
  std::array<std::vector<double>, 2> scales_;
  std::vector<double> dots_;
  double target_ = 0;
  double weight_ = 0;
  double error_ = 0;
};

std::vector<int64_t> sources_of(const IndexMap& map, int64_t count, int64_t unit) {
  std::vector<int64_t> sources(count / unit);
  for (int64_t run = 0; run < std::ssize(sources); ++run) sources[run] = map.at(run * unit) / unit;
  return sources;
}

// The formulas along K for what is moved: scales move in whole tiles.
std::vector<IndexMap> k_formulas(const Subject& subject, Moved moved, int64_t least_unit) {
  int64_t unit = moved.any_codes() ? least_unit : kWhole;
  for (int side = 0; side < 2; ++side) {
    if (moved.scales(side)) unit = std::min(unit, subject.operand(side).tile().cols);
  }
  Formulas formulas(round_up(subject.k_count(), unit), unit, "k");
  for (const int64_t width : split_widths(subject.k_count(), kMostSplits)) formulas.add_restart(width);
  return formulas.list();
}

// The share of the probes' squared errors that a formula leaves, or anything past kMostLeft. A probe for
// which it reads outside the file has no say.
double share_left(std::span<const Parts> probes, std::span<const int64_t> sources, Moved moved) {
  double all = 0;
  for (const Parts& probe : probes) all += probe.error() * probe.error();
  double left = 0;
  int judged = 0;
  for (const Parts& probe : probes) {
    const double miss = probe.miss(sources, moved);
    if (std::isnan(miss)) {
      all -= probe.error() * probe.error();
      continue;
    }
    ++judged;
    left += miss * miss;
    if (left > kMostLeft * all) break;
  }
  return judged > 0 ? left / all : 1;
}

// Each row of a matrix takes what is moved from row map(row).
Fault row_map_fault(const Subject& subject, int side, Moved moved, const IndexMap& map) {
  const auto apply = [=, &operand = subject.operand(side), at = map.at](Reading& reading) {
    const int64_t rows = operand.rows();
    const int64_t all_rows = rows * operand.batch();
    // Memory before the first row is as unknown as that after the last.
    const auto source = [=](int64_t row) {
      const int64_t other = row - row % rows + at(row % rows);
      return other < 0 ? all_rows : other;
    };
    OperandReading& own = reading.operands[side];
    if (moved.codes(side))
      own.codes.address = [=, k_count = operand.cols()](int64_t row, int64_t k) {
        return source(row) * k_count + k;
      };
    for (Fetch* scales : {&own.scales, &own.second_scales}) {
      if (!moved.scales(side) || !scales->address) continue;
      scales->address = [=, right = scales->address](int64_t row, int64_t k) {
        return right(source(row), k);
      };
    }
  };
  return {{map.kind(moved), operand_name(side), map.detail(moved)}, moved.parts, Rarity::rare, apply};
}

}  // namespace

std::vector<Fault> likely_k_formulas(const Trial& trial) {
  const Subject& subject = trial.subject();
  const int64_t k_count = subject.k_count();
  const int64_t unit = std::min<int64_t>(kKMultiple, shared_scale_width(subject.source.inputs));
  std::vector<Parts> probes;
  for (const int64_t element : trial.some_wrong(kProbes)) {
    Parts parts(subject, element, unit);
    if (std::isfinite(parts.error())) probes.push_back(std::move(parts));
  }
  if (probes.empty()) return {};
  std::vector<std::pair<Moved, IndexMap>> candidates;
  for (const Moved moved : movable_along_k(subject)) {
    for (IndexMap& map : k_formulas(subject, moved, unit)) candidates.emplace_back(moved, std::move(map));
  }
  std::vector<double> left(candidates.size());
  parallel_for("trying formulas", std::ssize(candidates), [&](int64_t i, int) {
    left[i] = share_left(probes, sources_of(candidates[i].second, k_count, unit), candidates[i].first);
  });
  std::vector<size_t> best;
  for (size_t i = 0; i < left.size(); ++i) {
    if (left[i] <= kMostLeft) best.push_back(i);
  }
  std::ranges::stable_sort(best, {}, [&](size_t i) { return left[i]; });
  best.resize(std::min(best.size(), kFormulasTried));
  std::ranges::sort(best);

  std::vector<Fault> faults;
  std::set<std::pair<uint32_t, std::vector<int64_t>>> seen;
  for (const size_t i : best) {
    const auto& [moved, map] = candidates[i];
    const std::vector<int64_t> sources = sources_of(map, k_count, unit);
    if (!seen.emplace(moved.parts, sources).second) continue;
    KMap meetings{unit};
    for (int64_t run = 0; run < std::ssize(sources); ++run)
      meetings.meetings.push_back({run * unit, sources[run] * unit});
    faults.push_back(k_map_fault(subject, std::move(meetings), moved, map.kind(moved), map.detail(moved)));
  }
  return faults;
}

std::vector<Fault> likely_row_formulas(const Trial& trial) {
  const Subject& subject = trial.subject();
  const int64_t element = trial.some_wrong(1).front();
  const float output = subject.value(element);
  std::vector<Fault> faults;
  for (int side = 0; side < 2; ++side) {
    const ScaledTensor& operand = subject.operand(side);
    const int64_t row = (side == 0 ? subject.a_row(element) : subject.b_row(element)) % operand.rows();
    const bool has_scale_rows = operand.scales() && operand.tile().rows < operand.rows();
    for (const uint32_t parts : {uint32_t{kScalePlace}, kCodePlace | kScalePlace, uint32_t{kCodePlace}}) {
      if ((parts & kScalePlace) != 0 && !has_scale_rows) continue;
      const Moved moved{parts_of(side, parts)};
      const Formulas formulas(operand.rows(), moved.any_codes() ? 1 : operand.tile().rows, "rows");
      // Many formulas send the worst output to the same row, and one replay answers for them all.
      std::map<int64_t, bool> fits = {{row, false}};
      for (const IndexMap& map : formulas.list()) {
        Fault fault = row_map_fault(subject, side, moved, map);
        const auto [known, is_new] = fits.try_emplace(map.at(row));
        if (is_new) {
          const Expectation expected = expect(subject, trial.reading_of({&fault}), element);
          known->second =
              expected.outside || std::abs(output - expected.exact) <= trial.tolerance(expected, output);
        }
        if (!known->second) continue;
        // Whole rows that are out of place in only a part of the output were not loaded so, but stored so.
        if (trial.is_confined() && moved.any_codes() && moved.scales(side) == has_scale_rows) {
          fault.name = {FaultKind::stray_store, "",
                        fmt::format(fmt::runtime(map.words),
                                    fmt::format("the outputs for {}'s rows", operand_name(side)))};
        }
        faults.push_back(std::move(fault));
      }
    }
  }
  return faults;
}

}  // namespace mxref::verify
