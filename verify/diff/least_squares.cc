// Fits of the output to the contributions of the K blocks.
#include <Eigen/Cholesky>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <map>

#include "base/parallel.h"
#include "verify/diff/solve.h"

namespace mxref::verify {
namespace {

// The fit costs the cube of this.
constexpr int64_t kMaxUnknowns = 640;
// A right kernel's error as a share of its terms, roughly: half of what the scaled MFMA cuts off a product.
constexpr double kKernelNoise = power_of_two(-kProductCut.kept_bits - 1);
// A fit stands if it misses its equations by no more than this many times their noise, in the root mean
// square.
constexpr double kMostMisfit = 4;
// Added to the diagonal of the normal equations, which is 1. It holds the factor of terms that are all zero
// at 0.
constexpr double kRidge = 1e-13;
// A divisor that is zero is raised to this, whose square is still a normal number.
constexpr double kTiny = 1e-150;
// A fit takes a few equations for each unknown, and some more, since outputs that are not finite give none.
constexpr int64_t kEquationsPerUnknown = 4;
constexpr int64_t kSpareEquations = 64;
// Other scales are said to fit if they do in this many rows, each with this many more outputs than scales.
constexpr size_t kRowsForOtherScales = 16;
constexpr int64_t kLeastSpareOutputs = 6;

// The exact contributions of each `width` k to the product of row `m` of `a` and row `n` of `b`.
Eigen::VectorXd contributions(const Rows& a, int64_t m, const Rows& b, int64_t n, int64_t width) {
  using Values = Eigen::Map<const Eigen::VectorXd>;
  Eigen::VectorXd parts(ceil_div(a.width, width));
  for (int64_t g = 0; g < parts.size(); ++g) {
    const int64_t size = std::min(width, a.width - g * width);
    parts[g] = Values(&a.values[m * a.width + g * width], size)
                   .dot(Values(&b.values[n * b.width + g * width], size));
  }
  return parts;
}

// The same for `count` outputs, half of them wrong ones, as visit(element, contributions).
template <class Visit>
void for_some_outputs(const Trial& trial, int64_t count, int64_t width, const Visit& visit) {
  const Subject& subject = trial.subject();
  std::vector<int64_t> elements = trial.some_wrong(count / 2);
  for (const int64_t element : scatter(subject.size(), count - std::ssize(elements))) {
    if (std::ranges::find(elements, element) == elements.end()) elements.push_back(element);
  }
  Rows a;
  Rows b;
  for (const int64_t element : elements) {
    a.read(subject, subject.right, 0, subject.a_row(element), 1);
    b.read(subject, subject.right, 1, subject.b_row(element), 1);
    visit(element, contributions(a, 0, b, 0, width));
  }
}

// Explains the errors of finite outputs as a sum of terms with unknown factors.
class ErrorFit {
 public:
  ErrorFit(const Subject& subject, int64_t unknowns, int64_t capacity)
      : subject_(subject), terms_(unknowns, capacity), errors_(capacity) {}

  // `parts` add up to the right product.
  void add(int64_t element, const Eigen::VectorXd& parts, const Eigen::VectorXd& terms) {
    const double output = subject_.value(element);
    const double error = output - parts.sum() - subject_.addend(element);
    // Each equation counts by how closely a kernel can be expected to meet it.
    const double noise = half_ulp(subject_.format, output) + kKernelNoise * (parts.norm() + std::abs(output));
    if (!std::isfinite(noise + error + terms.sum()) || parts.isZero(0)) return;
    terms_.col(count_) = terms / noise;
    errors_[count_] = error / noise;
    ++count_;
  }

  struct Solution {
    Eigen::VectorXd factors;
    Eigen::VectorXd deviations;  // Their standard errors.
  };

  // Nothing if the equations are too few, or if no factors meet them.
  std::optional<Solution> solve() const {
    const int64_t unknowns = terms_.rows();
    if (count_ < unknowns + 2) return std::nullopt;
    // With each unknown's terms scaled to unit length, the normal equations are well enough conditioned.
    const Eigen::VectorXd lengths = terms_.leftCols(count_).rowwise().norm().cwiseMax(kTiny);
    const Eigen::MatrixXd scaled = lengths.cwiseInverse().asDiagonal() * terms_.leftCols(count_);
    Eigen::MatrixXd normal = scaled * scaled.transpose();
    normal.diagonal().array() += kRidge;
    const Eigen::MatrixXd inverse = normal.llt().solve(Eigen::MatrixXd::Identity(unknowns, unknowns));
    const Eigen::VectorXd steps = inverse * (scaled * errors_.head(count_));
    const double left = (scaled.transpose() * steps - errors_.head(count_)).squaredNorm();
    if (!(left <= kMostMisfit * kMostMisfit * static_cast<double>(count_ - unknowns))) return std::nullopt;
    return Solution{steps.cwiseQuotient(lengths), inverse.diagonal().cwiseSqrt().cwiseQuotient(lengths)};
  }

 private:
  const Subject& subject_;
  int64_t count_ = 0;
  Eigen::MatrixXd terms_;
  Eigen::VectorXd errors_;
};

// A scale as the kernel seems to have read it.
struct Estimate {
  int64_t index;
  double value;
  double deviation;
};

// Gives each estimate the nearest of `scales` that is still free, the surest estimates first.
Tensor nearest_permutation(std::vector<Estimate> estimates, const Tensor& scales,
                           const OperandReading& right) {
  const Memory given(scales);
  std::map<double, std::vector<uint32_t>> free;
  for (const Estimate& estimate : estimates)
    free[right.scale_value(given[estimate.index])].push_back(given[estimate.index]);
  std::ranges::sort(estimates, {},
                    [](const Estimate& e) { return e.deviation / std::max(e.value, kTiny * kTiny); });
  Tensor permuted = scales;
  for (const Estimate& estimate : estimates) {
    auto nearest = free.lower_bound(estimate.value);
    if (nearest == free.end() ||
        (nearest != free.begin() &&
         nearest->first - estimate.value > estimate.value - std::prev(nearest)->first)) {
      --nearest;
    }
    const int64_t width = size_of(scales.dtype());
    std::memcpy(&permuted.edit()[estimate.index * width], &nearest->second.back(), width);
    nearest->second.pop_back();
    if (nearest->second.empty()) free.erase(nearest);
  }
  return permuted;
}

// Solves for the scales of one operand, a row of scales at a time.
class ScaleSolver {
 public:
  ScaleSolver(const Subject& subject, int side)
      : subject_(subject), side_(side), own_(subject.operand(side)), scales_(*own_.scales()) {
    const int64_t wanted = ceil_div(kEquationsPerUnknown * scales_.cols() + kSpareEquations / 2,
                                    std::min(own_.tile().rows, own_.rows()));
    others_.read(subject, subject.right, 1 - side, 0, std::min(subject.operand(1 - side).rows(), wanted));
  }

  // Appends nothing, and gives false, if no scales fit that row's outputs.
  bool solve(int64_t scale_row, std::vector<Estimate>& estimates) const {
    const int64_t first = scale_row * own_.tile().rows;
    Rows rows;
    rows.read(subject_, subject_.right, side_, first, std::min(own_.tile().rows, own_.rows() - first));
    ErrorFit fit(subject_, scales_.cols(), std::ssize(rows.facts) * std::ssize(others_.facts));
    for (int64_t i = 0; i < std::ssize(rows.facts); ++i) {
      for (int64_t j = 0; j < std::ssize(others_.facts); ++j) {
        const Eigen::VectorXd parts = contributions(rows, i, others_, j, own_.tile().cols);
        fit.add(side_ == 0 ? (first + i) * subject_.cols() + j : j * subject_.cols() + first + i, parts,
                parts);
      }
    }
    const auto solution = fit.solve();
    if (!solution) return false;
    const Memory given(scales_);
    for (int64_t g = 0; g < scales_.cols(); ++g) {
      const int64_t index = scale_row * scales_.cols() + g;
      const double scale = subject_.right.operands[side_].scale_value(given[index]);
      estimates.push_back(
          {index, scale * (1 + solution->factors[g]), std::abs(scale) * solution->deviations[g]});
    }
    return true;
  }

 private:
  const Subject& subject_;
  int side_;
  const ScaledTensor& own_;
  const Tensor& scales_;
  Rows others_;
};

bool can_solve_scales(const Trial& trial, int side) {
  const ScaledTensor& operand = trial.subject().operand(side);
  return operand.scales() && operand.tile() != kTensorTile && operand.scales()->cols() <= kMaxUnknowns &&
         trial.subject().out.batch() == 1 && trial.is_ample();
}

}  // namespace

std::optional<std::vector<double>> block_coefficients(const Trial& trial) {
  const Subject& subject = trial.subject();
  const int64_t blocks = subject.k_count() / kKMultiple;
  if (blocks > kMaxUnknowns || !trial.is_ample()) return std::nullopt;
  const int64_t count = kEquationsPerUnknown * blocks + kSpareEquations;
  ErrorFit fit(subject, blocks, count);
  for_some_outputs(trial, count, kKMultiple,
                   [&](int64_t element, const Eigen::VectorXd& parts) { fit.add(element, parts, parts); });
  const auto solution = fit.solve();
  if (!solution) return std::nullopt;
  std::vector<double> coefficients(blocks);
  std::ranges::transform(solution->factors, coefficients.begin(), [](double factor) { return 1 + factor; });
  return coefficients;
}

std::optional<Fault> as_k_ranges(const std::vector<double>& coefficients) {
  std::vector<KRun> runs;
  for (int64_t g = 0; g < std::ssize(coefficients); ++g) {
    const bool rounds_to_0_1_or_2 = std::abs(coefficients[g] - 1) < 1.5;
    if (!rounds_to_0_1_or_2) return std::nullopt;
    const auto times = static_cast<int>(std::lround(coefficients[g]));
    if (!runs.empty() && runs.back().end == g * kKMultiple && runs.back().times == times) {
      runs.back().end += kKMultiple;
    } else if (times != 1) {
      runs.push_back({g * kKMultiple, (g + 1) * kKMultiple, times});
    }
  }
  return runs.empty() ? std::nullopt : std::optional(k_range_fault(runs, Rarity::rare));
}

std::optional<Fault> solve_scale_permutation(const Trial& trial, int side) {
  const Subject& subject = trial.subject();
  const ScaledTensor& operand = subject.operand(side);
  if (!can_solve_scales(trial, side)) return std::nullopt;
  const Tensor& scales = *operand.scales();

  // Rows whose outputs all fit keep their scales. The first row that no scales fit ends the search.
  std::vector<bool> suspect(scales.rows());
  for (const int64_t element : trial.wrong()) {
    suspect[(side == 0 ? subject.a_row(element) : subject.b_row(element)) / operand.tile().rows] = true;
  }
  const ScaleSolver solver(subject, side);
  std::vector<std::vector<Estimate>> by_row(scales.rows());
  std::atomic<bool> solvable = true;
  parallel_for("solving for scales", scales.rows(), [&](int64_t row, int) {
    if (solvable && suspect[row] && !solver.solve(row, by_row[row])) solvable = false;
  });
  if (!solvable) return std::nullopt;

  std::vector<Estimate> estimates;
  for (const auto& row : by_row) estimates.insert(estimates.end(), row.begin(), row.end());
  if (!std::ranges::all_of(estimates, [](const Estimate& e) { return std::isfinite(e.value + e.deviation); }))
    return std::nullopt;
  const Memory given(scales);
  const Memory used(nearest_permutation(std::move(estimates), scales, subject.right.operands[side]));
  int64_t moved = 0;
  for (int64_t i = 0; i < given.size(); ++i) moved += given[i] != used[i] ? 1 : 0;
  return Fault{
      {FaultKind::scale_layout, operand_name(side),
       fmt::format(
           "the scales recovered from the output are the given ones in another order; {} of {} differ", moved,
           given.size())},
      parts_of(side, kScalePlace),
      Rarity::rare,
      [=](Reading& reading) { reading.operands[side].scales.memory = used; }};
}

bool fits_other_scales(const Trial& trial, int side) {
  if (!can_solve_scales(trial, side)) return false;
  const Subject& subject = trial.subject();
  const ScaledTensor& operand = subject.operand(side);
  const int64_t outputs_a_row =
      std::min(operand.tile().rows, operand.rows()) * subject.operand(1 - side).rows();
  if (outputs_a_row < operand.scales()->cols() + kLeastSpareOutputs) return false;
  const ScaleSolver solver(subject, side);
  std::vector<Estimate> estimates;
  const bool solved = std::ranges::all_of(trial.some_wrong(kRowsForOtherScales), [&](int64_t element) {
    return solver.solve((side == 0 ? subject.a_row(element) : subject.b_row(element)) / operand.tile().rows,
                        estimates);
  });
  // Errors as small as the fit's own noise are met by the given scales too.
  const OperandReading& right = subject.right.operands[side];
  return solved && std::ranges::count_if(estimates, [&](const Estimate& one) {
                     return std::abs(one.value - right.scale_value(right.scales.memory[one.index])) >
                            2 * kMostMisfit * one.deviation;
                   }) >= std::ssize(estimates) / operand.scales()->cols() / 2;
}

}  // namespace mxref::verify
