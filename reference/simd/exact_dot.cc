// The twin of exact_output.
//
// Each tile is summed in doubles, with a bound on the rounding error. An output is decided if both ends of
// that interval round to the same code, as nearly all do. The others are summed again without error.
#include "reference/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/exact_dot.cc"
#include <hwy/foreach_target.h>

#include "reference/simd/distil-inl.h"
#include "reference/simd/exact_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {
namespace {

// Rounds doubles once to the output's format.
class ExactRounder {
 public:
  explicit ExactRounder(Format format)
      : rounder_(format),
        fraction_bits_(spec(format).mantissa_bits),
        least_(to_float(format, 1U << fraction_bits_)) {}

  HWY_INLINE VF32 value(Wide x) const {
    if (fraction_bits_ == 23) return narrow(x);
    return rounder_.value(narrow(
        {round_to_bits(x.low, fraction_bits_, least_), round_to_bits(x.high, fraction_bits_, least_)}));
  }
  HWY_INLINE VI32 code(VF32 x) const { return rounder_.code(x); }

 private:
  Rounder rounder_;
  int fraction_bits_;
  double least_;
};

// 16 x 16 outputs, from their rounded sums to their codes.
class TileFinisher {
 public:
  TileFinisher(const DotProblem& problem, const DotOptions& options)
      : rounder_(options.out),
        problem_(problem),
        oriented_(problem),
        options_(options),
        blocks_(problem.a.cols / kBlock),
        bias_inside_(oriented_.has_bias() && !options.order.bias_after_rounding) {}

  // No term went through more than `roundings` roundings on its way into `sums`.
  void finish(ExactPanel& a, int64_t first_row, ExactPanel& b, int64_t first_col, const TileSums& sums,
              int64_t roundings) {
    first_row_ = first_row;
    first_col_ = first_col;
    rows_ = static_cast<int>(std::min<int64_t>(kPanel, oriented_.a().rows - first_row));
    const uint32_t lanes = (1U << std::min<int64_t>(kPanel, oriented_.b().rows - first_col)) - 1;
    std::fill_n(open_, rows_, lanes);

    // The terms' magnitudes add up to no more than the product of the rows' norms; or, a closer bound that
    // takes more work, the sum of the products of the blocks' norms.
    TileSums magnitudes;
    for (int row = 0; row < rows_; ++row) {
      for (int lane = 0; lane < kPanel; lane += kHalfLanes) {
        store(hn::Mul(doubles(a.norms()[row]), load(b.norms(), lane)), magnitudes.row[row], lane);
      }
    }
    if (!decide(a, b, sums, magnitudes, roundings)) {
      magnitudes = {};
      add_double_sums(a.block_norms(), rows_, b.block_norms(), blocks_, magnitudes);
      if (!decide(a, b, sums, magnitudes, roundings)) decide_the_rest(a, b);
    }
    for (int row = 0; row < rows_; ++row) oriented_.write(first_row + row, first_col, codes_[row]);
  }

 private:
  // Sets the codes of the open outputs that the error bound decides. Gives whether none is left.
  HWY_FLATTEN bool decide(const ExactPanel& a, const ExactPanel& b, const TileSums& sums,
                          const TileSums& magnitudes, int64_t roundings) {
    const VF64 relative_error = doubles(static_cast<double>(roundings) * 0x1.01p-53);
    // Whole multiples of a unit that stay below 2^53 units are never rounded.
    const double exact_range = a.has_binary_scales() && b.has_binary_scales() ? 0x1.Fp52 : 0;
    uint32_t any_open = 0;
    for (int row = 0; row < rows_; ++row) {
      if (open_[row] == 0) continue;
      const PerRow<float> acc = oriented_.acc(first_row_ + row, first_col_);
      const PerRow<float> bias = oriented_.bias(first_row_ + row, first_col_);
      const VF64 exact_limit = doubles(exact_range * a.least_units()[row]);
      for (int lane = 0; lane < kPanel; lane += kLanes) {
        const Wide wide_acc = widen(load(acc, lane));
        const Wide wide_bias = widen(load(bias, lane));
        const auto interval = [&](int at, VF64 acc_term, VF64 bias_term, VF64& least, VF64& most) HWY_ATTR {
          const VF64 magnitude = load(magnitudes.row[row], at);
          const auto is_exact = hn::Lt(magnitude, hn::Mul(exact_limit, load(b.least_units(), at)));
          VF64 error = hn::IfThenZeroElse(is_exact, hn::Mul(magnitude, relative_error));
          VF64 sum = load(sums.row[row], at);
          if (oriented_.has_acc()) error = hn::Add(error, hn::Abs(two_sum(sum, acc_term)));
          if (bias_inside_) error = hn::Add(error, hn::Abs(two_sum(sum, bias_term)));
          // The ends are rounded too. A norm is not finite only beside an extreme bf16, an Inf or a NaN.
          error = hn::IfThenElse(hn::IsNaN(error), doubles(INFINITY), error);
          error =
              hn::IfThenElseZero(hn::And(hn::IsFinite(sum), hn::Gt(error, doubles(0))),
                                 hn::MulAdd(hn::Abs(sum), doubles(0x1p-51), hn::Mul(error, doubles(1.001))));
          least = hn::Sub(sum, error);
          most = hn::Add(sum, error);
        };
        Wide least;
        Wide most;
        interval(lane, wide_acc.low, wide_bias.low, least.low, most.low);
        interval(lane + kHalfLanes, wide_acc.high, wide_bias.high, least.high, most.high);
        const VF32 value = rounder_.value(least);
        const uint32_t decided = mask_bits(hn::Eq(as_ints(value), as_ints(rounder_.value(most))));
        set_codes(row, lane, decided, value, load(bias, lane));
      }
      any_open |= open_[row];
    }
    return any_open == 0;
  }

  // Closes those of the open lanes that have their bit in `lanes`.
  HWY_INLINE void set_codes(int row, int lane, uint32_t lanes, VF32 value, VF32 bias) {
    if (oriented_.has_bias() && !bias_inside_) value = hn::Add(value, bias);
    const auto is_open =
        hn::TestBit(ints(static_cast<int32_t>(open_[row] >> lane)), shift_left(ints(1), hn::Iota(kI32, 0)));
    store(hn::IfThenElse(is_open, rounder_.code(value), load(codes_[row], lane)), codes_[row], lane);
    open_[row] &= ~(lanes << lane);
  }

  void decide_the_rest(ExactPanel& a, ExactPanel& b) {
    // How many products of a block a double can add without rounding. Under other scales it cannot hold even
    // one.
    const auto run_length = [&](int64_t block) {
      return 1 << std::clamp(53 - a.block_bits(block) - b.block_bits(block), 0, 5);
    };
    std::vector<int> lengths(blocks_);
    int64_t count = 2;
    for (int64_t block = 0; block < blocks_; ++block) count += kBlock / (lengths[block] = run_length(block));
    if (!a.has_binary_scales() || !b.has_binary_scales() || count > kMostTerms) {
      for (int row = 0; row < rows_; ++row) {
        oriented_.for_each_output(first_row_ + row, first_col_, [&](int lane, int64_t m, int64_t n) {
          if ((open_[row] >> lane & 1) != 0)
            codes_[row][lane] = static_cast<int32_t>(exact_output(problem_, options_, m, n));
        });
      }
      return;
    }
    terms_.resize(std::max<size_t>(terms_.size(), kRunRows * count));
    for (int first = 0; first < rows_; first += kRunRows) {
      const int end = std::min(rows_, first + kRunRows);
      if (std::all_of(open_ + first, open_ + end, [](uint32_t lanes) { return lanes == 0; })) continue;
      const PerRow<double>* const x = a.doubles();
      const PerRow<double>* const y = b.doubles();
      PerRow<double>* term = terms_.data();
      for (int64_t block = 0; block < blocks_; ++block) {
        const int length = lengths[block];
        for (int64_t k = block * kBlock; k < (block + 1) * kBlock; k += length, ++term) {
          sum_run(x, first, y, k, k + length,
                  [&](int r, int lane, Wide sum) HWY_ATTR { store_wide(sum, &term[r * count][lane]); });
        }
      }
      for (int row = first; row < end; ++row) {
        if (open_[row] != 0) distil(row, std::span(terms_).subspan((row - first) * count, count));
      }
    }
  }

  // The last two terms are for acc and the bias.
  void distil(int row, std::span<PerRow<double>> terms) {
    const PerRow<float> acc = oriented_.acc(first_row_ + row, first_col_);
    const PerRow<float> bias = oriented_.bias(first_row_ + row, first_col_);
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      store_wide(widen(load(acc, lane)), &terms[terms.size() - 2][lane]);
      store_wide(widen(bias_inside_ ? load(bias, lane) : floats(0)), &terms.back()[lane]);
    }
    const PerRow<double> sums = Distiller(terms).run();
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      set_codes(row, lane, (1U << kLanes) - 1, rounder_.value(load_wide(&sums[lane])), load(bias, lane));
    }
  }

 public:
  static constexpr int64_t kMostTerms = 1 << 15;

 private:
  PerRow<int32_t> codes_[kPanel] = {};
  ExactRounder rounder_;
  const DotProblem& problem_;
  OrientedProblem oriented_;
  const DotOptions& options_;
  int64_t blocks_;
  bool bias_inside_;
  int64_t first_row_ = 0;
  int64_t first_col_ = 0;
  int rows_ = 0;
  uint32_t open_[kPanel] = {};  // A bit for each output that is not yet decided.
  std::vector<PerRow<double>> terms_;
};

class Worker : public simd::BlockWorker {
 public:
  Worker(const DotProblem& problem, const DotOptions& options)
      : finisher_(problem, options),
        problem_(problem),
        how_(options.scale_decode),
        b_{ExactPanel(problem_.b(), how_), ExactPanel(problem_.b(), how_)} {}

  void solve(const simd::OutputBlock& block) override {
    const int64_t panels = ceil_div(block.end_row - block.first_row, kPanel);
    if (std::exchange(packed_row_, block.first_row) != block.first_row) {
      while (std::ssize(a_) < panels) a_.emplace_back(problem_.a(), how_);
      for (int64_t i = 0; i < panels; ++i) {
        a_[i].pack(block.first_row + i * kPanel);
        a_[i].index_residuals();
      }
    }
    for (int64_t col = block.first_col; col < block.end_col; col += 2 * kPanel) {
      const int b_panels = col + kPanel < block.end_col ? 2 : 1;
      for (int p = 0; p < b_panels; ++p) b_[p].pack(col + p * kPanel);
      for (int64_t i = 0; i < panels; ++i) solve_tiles(a_[i], block.first_row + i * kPanel, b_panels, col);
    }
  }

 private:
  void solve_tiles(ExactPanel& a, int64_t first_row, int b_panels, int64_t first_col) {
    const auto rows = static_cast<int>(std::min<int64_t>(kPanel, problem_.a().rows - first_row));
    const int64_t blocks = problem_.a().cols / kBlock;
    const ExactPanel& last = b_[b_panels - 1];
    const bool by_integers = a.has_integers() && b_[0].has_integers() && last.has_integers();
    TileSums sums[2] = {};
    if (by_integers) add_integer_sums(a.integers(), rows, b_[0].integers(), last.integers(), blocks, sums);
    for (int p = 0; p < b_panels; ++p) {
      int64_t roundings = blocks + 4;
      if (by_integers) {
        add_residual_sums(a, rows, b_[p], sums[p]);
        roundings += a.most_residuals() + 2 * b_[p].most_residuals();
      } else {
        add_double_sums(a.doubles(), rows, b_[p].doubles(), blocks * kBlock, sums[p]);
        roundings += kBlock;
      }
      finisher_.finish(a, first_row, b_[p], first_col + p * kPanel, sums[p], roundings);
    }
  }

  TileFinisher finisher_;
  OrientedProblem problem_;
  ScaleDecode how_;
  int64_t packed_row_ = -1;
  std::vector<ExactPanel> a_;
  ExactPanel b_[2];
};

}  // namespace

void exact_dot(const DotProblem& problem, const DotOptions& options) {
  const OrientedProblem oriented(problem);
  const int64_t k = problem.a.cols;
  const int64_t row_bytes = k * ExactPanel::kBytesPerElement;
  const int64_t term_bytes =
      std::min(k + 2, TileFinisher::kMostTerms) * kRunRows * static_cast<int64_t>(sizeof(PerRow<double>));
  simd::for_each_block(oriented.a().rows, oriented.b().rows, k,
                       {1024, 1024, row_bytes, 2 * kPanel * row_bytes + term_bytes},
                       [&] { return std::make_unique<Worker>(problem, options); });
}

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxref {
HWY_EXPORT(exact_dot);

void simd::exact_dot(const DotProblem& problem, const DotOptions& options) {
  HWY_DYNAMIC_DISPATCH(exact_dot)(problem, options);
}

}  // namespace mxref
#endif
