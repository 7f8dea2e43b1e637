// The search for a formula of formulas.h that fits a few wrong outputs.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/parallel.h"
#include "verify/diff/formulas.h"
#include "verify/diff/solve.h"

namespace mxref::verify {
namespace {

constexpr int64_t kProbes = 12;
// A formula goes on trial if it leaves at most this share of the squared errors, and is among so many best.
constexpr double kMostLeft = 0.25;
constexpr size_t kFormulasTried = 16;
// The scales next to a row's own that a formula can reach, in rows.
constexpr int64_t kRowsBefore = 1;
constexpr int64_t kRowsReached = 5;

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
      const int64_t rows = subject.operand(side).batch() * subject.operand(side).rows();
      codes_[side].read(subject, unscaled, side, row, std::min<int64_t>(rows - row, 2));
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

  // What is left of the error under a map. NaN if that needs scales which are not in the file.
  double miss(const KMap& map, Moved moved) const {
    double sum = 0;
    for (const Meeting meeting : map.meetings) {
      const auto run = [&](bool is_moved) { return (is_moved ? meeting.source : meeting.k) / unit_; };
      const double dot = known_dot(run(moved.codes(0)), run(moved.codes(1)));
      if (dot != 0) sum += dot * scale(0, run(moved.scales(0))) * scale(1, run(moved.scales(1)));
    }
    return (target_ - sum) * weight_;
  }

 private:
  double scale(int side, int64_t run) const {
    return scales_[side][std::min(run + kRowsBefore * runs_, kRowsReached * runs_ - 1)];
  }

  // Elements that are neither in the row nor in the next count as zero here.
  double known_dot(int64_t of_a, int64_t of_b) const {
    const auto is_known = [&](int side, int64_t run) {
      return run >= 0 && run * unit_ < std::ssize(codes_[side].values);
    };
    if (!is_known(0, of_a) || !is_known(1, of_b)) return 0;
    return of_a == of_b && of_a < runs_ ? dots_[of_a] : dot(of_a, of_b);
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

// The share of the probes' squared errors that a formula leaves, or anything past kMostLeft. A probe for
// which it reads outside the file has no say.
double share_left(std::span<const Parts> probes, const KMap& map, Moved moved) {
  double all = 0;
  for (const Parts& probe : probes) all += probe.error() * probe.error();
  double left = 0;
  int judged = 0;
  for (const Parts& probe : probes) {
    const double miss = probe.miss(map, moved);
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
  return {{map.kind(moved), operand_name(side), map.detail(moved.words())}, moved.parts, Rarity::rare, apply};
}

}  // namespace

std::vector<Fault> likely_k_formulas(const Trial& trial) {
  const Subject& subject = trial.subject();
  const int64_t unit = std::min<int64_t>(kKMultiple, shared_scale_width(subject.source.inputs));
  std::vector<Parts> probes;
  for (const int64_t element : trial.some_wrong(kProbes)) {
    Parts parts(subject, element, unit);
    if (std::isfinite(parts.error())) probes.push_back(std::move(parts));
  }
  if (probes.empty()) return {};
  const std::vector<KFormula> formulas = k_formulas(subject, unit);
  std::vector<double> left(formulas.size());
  parallel_for("trying formulas", std::ssize(formulas),
               [&](int64_t i, int) { left[i] = share_left(probes, formulas[i].map(), formulas[i].moved); });
  std::vector<size_t> best;
  for (size_t i = 0; i < left.size(); ++i) {
    if (left[i] <= kMostLeft) best.push_back(i);
  }
  std::ranges::stable_sort(best, {}, [&](size_t i) { return left[i]; });
  best.resize(std::min(best.size(), kFormulasTried));
  std::ranges::sort(best);

  std::vector<Fault> faults;
  std::vector<std::pair<uint32_t, std::vector<Meeting>>> seen;
  for (const size_t i : best) {
    const KFormula& formula = formulas[i];
    KMap map = formula.map();
    if (std::ranges::count(seen, std::pair(formula.moved.parts, map.meetings)) > 0) continue;
    seen.emplace_back(formula.moved.parts, map.meetings);
    faults.push_back(k_map_fault(subject, std::move(map), formula.moved, formula.kind, formula.detail));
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
      const int64_t unit = moved.any_codes() ? 1 : operand.tile().rows;
      // Many formulas send the worst output to the same row, and one replay answers for them all.
      std::map<int64_t, bool> fits = {{row, false}};
      for (const IndexMap& map : row_formulas(operand.rows(), unit)) {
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
                        map.detail(fmt::format("the outputs for {}'s rows", operand_name(side)))};
        }
        faults.push_back(std::move(fault));
      }
    }
  }
  return faults;
}

}  // namespace mxref::verify
