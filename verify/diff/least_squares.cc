// Fits of the output to the contributions of the K blocks.
#include <Eigen/Cholesky>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>

#include "reference/parallel.h"
#include "verify/diff/solve.h"

namespace mxref {
namespace {

// The fit costs the cube of this.
constexpr int64_t kMaxUnknowns = 1024;

// Equations y = sum of c[g] P[g], one for each finite output.
class BlockFit {
 public:
  BlockFit(const Subject& subject, int64_t width, int64_t capacity)
      : subject_(subject),
        width_(width),
        terms_(ceil_div(subject.k_count(), width), capacity),
        targets_(capacity) {}

  // Row `m` of `a` against row `n` of `b`.
  void add(int64_t element, const Rows& a, int64_t m, const Rows& b, int64_t n) {
    using Values = Eigen::Map<const Eigen::VectorXd>;
    auto terms = terms_.col(count_);
    for (int64_t g = 0; g < terms.size(); ++g) {
      const int64_t size = std::min(width_, a.width - g * width_);
      terms[g] = Values(&a.values[m * a.width + g * width_], size)
                     .dot(Values(&b.values[n * b.width + g * width_], size));
    }
    const double output = subject_.value(element);
    double target = output;
    if (subject_.acc.size() > 0) target -= subject_.acc.view<float>()[element];
    if (subject_.bias.size() > 0) target -= subject_.bias.view<float>()[element % subject_.cols()];
    // Each equation counts by how closely a kernel can be expected to meet it.
    const double noise = half_ulp(subject_.format, output) + 0x1p-14 * (terms.norm() + std::abs(output));
    if (!std::isfinite(noise + target) || terms.isZero(0)) return;
    terms /= noise;
    targets_[count_++] = target / noise;
  }

  struct Solution {
    std::vector<double> coefficients;
    std::vector<double> deviations;  // Their standard errors.
  };

  std::optional<Solution> solve() const {
    const int64_t unknowns = terms_.rows();
    if (count_ < unknowns + 2) return std::nullopt;
    // With each unknown scaled to a column of unit length, the normal equations are well enough conditioned.
    // The small ridge holds a block that contributes nothing at c = 1.
    const Eigen::VectorXd lengths = terms_.leftCols(count_).rowwise().norm().cwiseMax(1e-150);
    const Eigen::MatrixXd scaled = lengths.cwiseInverse().asDiagonal() * terms_.leftCols(count_);
    const Eigen::VectorXd errors =
        targets_.head(count_) - terms_.leftCols(count_).colwise().sum().transpose();
    Eigen::MatrixXd normal = scaled * scaled.transpose();
    normal.diagonal().array() += 1e-13;
    const Eigen::MatrixXd inverse = normal.llt().solve(Eigen::MatrixXd::Identity(unknowns, unknowns));
    const Eigen::VectorXd steps = inverse * (scaled * errors);
    if (!((scaled.transpose() * steps - errors).squaredNorm() <=
          16.0 * static_cast<double>(count_ - unknowns)))
      return std::nullopt;
    Solution solution;
    for (int64_t g = 0; g < unknowns; ++g) {
      solution.coefficients.push_back(1 + steps[g] / lengths[g]);
      solution.deviations.push_back(std::sqrt(inverse(g, g)) / lengths[g]);
    }
    return solution;
  }

 private:
  const Subject& subject_;
  int64_t width_;
  int64_t count_ = 0;
  Eigen::MatrixXd terms_;
  Eigen::VectorXd targets_;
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
  std::ranges::sort(estimates, {}, [](const Estimate& e) { return e.deviation / std::max(e.value, 1e-300); });
  Tensor permuted = scales;
  for (const Estimate& estimate : estimates) {
    auto nearest = free.lower_bound(estimate.value);
    if (nearest == free.end() ||
        (nearest != free.begin() &&
         nearest->first - estimate.value > estimate.value - std::prev(nearest)->first)) {
      --nearest;
    }
    if (given.bits() == 8) {
      permuted.edit()[estimate.index] = nearest->second.back();
    } else {
      permuted.edit<uint32_t>()[estimate.index] = nearest->second.back();
    }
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
    const int64_t wanted = ceil_div(4 * scales_.cols() + 32, std::min(own_.tile().rows, own_.rows()));
    others_.read(subject, subject.right, 1 - side, 0, std::min(subject.operand(1 - side).rows(), wanted));
  }

  // Appends nothing, and gives false, if no scales fit that row's outputs.
  bool solve(int64_t scale_row, std::vector<Estimate>& estimates) const {
    const int64_t first = scale_row * own_.tile().rows;
    Rows rows;
    rows.read(subject_, subject_.right, side_, first, std::min(own_.tile().rows, own_.rows() - first));
    BlockFit fit(subject_, own_.tile().cols, std::ssize(rows.facts) * std::ssize(others_.facts));
    for (int64_t i = 0; i < std::ssize(rows.facts); ++i) {
      for (int64_t j = 0; j < std::ssize(others_.facts); ++j) {
        fit.add(side_ == 0 ? (first + i) * subject_.cols() + j : j * subject_.cols() + first + i, rows, i,
                others_, j);
      }
    }
    const auto solution = fit.solve();
    if (!solution) return false;
    const Memory given(scales_);
    for (int64_t g = 0; g < scales_.cols(); ++g) {
      const int64_t index = scale_row * scales_.cols() + g;
      const double scale = subject_.right.operands[side_].scale_value(given[index]);
      estimates.push_back(
          {index, scale * solution->coefficients[g], std::abs(scale) * solution->deviations[g]});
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

}  // namespace

std::optional<std::vector<double>> block_coefficients(const Trial& trial) {
  const Subject& subject = trial.subject();
  const int64_t blocks = subject.k_count() / kBlock;
  if (blocks > kMaxUnknowns || !trial.is_ample()) return std::nullopt;
  std::vector<int64_t> elements = trial.some_wrong(2 * blocks + 16);
  for (const int64_t element : scatter(subject.size(), 2 * blocks + 48)) {
    if (std::ranges::find(elements, element) == elements.end()) elements.push_back(element);
  }
  BlockFit fit(subject, kBlock, std::ssize(elements));
  Rows a;
  Rows b;
  for (const int64_t element : elements) {
    a.read(subject, subject.right, 0, subject.a_row(element), 1);
    b.read(subject, subject.right, 1, subject.b_row(element), 1);
    fit.add(element, a, 0, b, 0);
  }
  const auto solution = fit.solve();
  return solution ? std::optional(solution->coefficients) : std::nullopt;
}

std::optional<Fault> as_k_ranges(const std::vector<double>& coefficients) {
  std::vector<KRun> runs;
  for (int64_t g = 0; g < std::ssize(coefficients); ++g) {
    if (!(coefficients[g] > -0.5 && coefficients[g] < 2.5)) return std::nullopt;
    const auto times = static_cast<int>(std::lround(coefficients[g]));
    if (!runs.empty() && runs.back().end == g * kBlock && runs.back().times == times) {
      runs.back().end += kBlock;
    } else if (times != 1) {
      runs.push_back({g * kBlock, (g + 1) * kBlock, times});
    }
  }
  return runs.empty() ? std::nullopt : std::optional(k_range_fault(runs, Rarity::rare));
}

std::optional<Fault> solve_scale_permutation(const Trial& trial, int side) {
  const Subject& subject = trial.subject();
  const ScaledTensor& operand = subject.operand(side);
  if (!operand.scales() || subject.out.batch() > 1 || operand.scales()->cols() > kMaxUnknowns ||
      !trial.is_ample())
    return std::nullopt;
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
      static_cast<uint32_t>(kScalePlace << (side * kPartsOfB)),
      Rarity::rare,
      [=](Reading& reading) { reading.operands[side].scales.memory = used; }};
}

}  // namespace mxref
