// The twin of hardware_output, for 16 x 16 outputs at a time.
#include "reference/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/hardware_dot.cc"
#include <hwy/foreach_target.h>

#include "reference/simd/unit_pass-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {
namespace {

struct Sums {
  PerRow<float> row[kPanel];
};

// One block of both operands, for `rows` rows of a and one vector of b. Each step runs over all rows before
// the next starts: the rows are independent, and short loops let the processor overlap them.
template <MatrixUnit kUnit>
struct BlockPasses {
  static constexpr auto kPass = parameters_of<kUnit>();
  static constexpr bool kWidened = spec(kUnit).input == UnitInput::wide;
  static constexpr int kGroups = kPass.products / kGroupSize;  // Of a pass.
  static_assert(kPass.products % kGroupSize == 0);

  const Arithmetic& how;
  const UnitBlock& a;
  const UnitBlock& b;
  int rows;
  int lane;
  Sums& sums;

  MXREF_INLINE PairProducts<kWidened> products(int row, int pair) const { return {a, row, b, lane, pair}; }

  // Whether a row's products may hold an Inf or a NaN.
  MXREF_INLINE bool has_nonfinite() const { return (a.nonfinite_rows | b.nonfinite_rows) != 0; }

  MXREF_FLATTEN void run() const {
    if constexpr (spec(kUnit).family == UnitFamily::cdna) {
      cdna();
    } else {
      hopper();
    }
  }

  static constexpr bool products_overflow() {
    if constexpr (spec(kUnit).family == UnitFamily::cdna) return kPass.products_overflow;
    return false;
  }

  MXREF_INLINE void cdna() const {
    static_assert(kPass.groups == kGroups && (!kPass.interleaved || kGroups == 2));
    constexpr int kPasses = 4 / kGroups;
    VI16 tops[kPanel][2];
    VI32 joined[kPanel][kPasses];
    VI32 fields[kPanel][kPasses];
    VI16 highest = halves(kNoExponent);
    for (int pair = 0; pair < 2; ++pair) {
      for (int row = 0; row < rows; ++row) {
        tops[row][pair] = products(row, pair).largest_exponents();
        if (products_overflow()) highest = hn::Max(highest, tops[row][pair]);
      }
    }

    // Steps 1 to 3.
    Both<VI32> group_sums[kPanel][2];
    for (int pair = 0; pair < 2; ++pair) {
      for (int row = 0; row < rows; ++row)
        group_sums[row][pair] = products(row, pair).sums(tops[row][pair], kPass.kept_bits);
    }
    const VI32 b_field = hn::Add(load(b.scale_exponents, lane), ints(127));
    const VI32 to_24_bits = ints(24 - kPass.kept_bits);
    for (int row = 0; row < rows; ++row) {
      const Both<VI32> first = split_halves(tops[row][0]);
      const Both<VI32> second = split_halves(tops[row][1]);
      const VI32 exponents[4] = {first.low, first.high, second.low, second.high};
      const VI32 groups[4] = {group_sums[row][0].low, group_sums[row][0].high, group_sums[row][1].low,
                              group_sums[row][1].high};
      MXREF_UNROLL(4)
      for (int pass = 0; pass < kPasses; ++pass) {
        const int g = pass * kGroups;
        VI32 exponent = exponents[g];
        VI32 sum = kGroups == 1 ? groups[g] : ints(0);
        MXREF_UNROLL(4)
        for (int i = 1; i < kGroups; ++i) exponent = hn::Max(exponent, exponents[g + i]);
        MXREF_UNROLL(4)
        for (int i = 0; i < kGroups && kGroups > 1; ++i) {
          sum = hn::Add(
              sum, floor_shift(shift_left(groups[g + i], to_24_bits), hn::Sub(exponent, exponents[g + i])));
        }
        joined[row][pass] = sum;
        fields[row][pass] =
            hn::Add(exponent, kWidened ? ints(127) : hn::Add(b_field, ints(a.scale_exponents[row])));
      }
    }

    // Steps 4 to 6. A product can reach 2^128 only from an exponent of 127.
    const bool special =
        has_nonfinite() || (products_overflow() && !hn::AllFalse(kI16, hn::Gt(highest, halves(126))));
    for (int pass = 0; pass < kPasses; ++pass) {
      AlignedSum totals[kPanel];
      for (int row = 0; row < rows; ++row) {
        totals[row] =
            cdna_align(joined[row][pass], fields[row][pass], load(sums.row[row], lane), kPass.drops_far_c);
      }
      for (int row = 0; row < rows; ++row) totals[row].fraction = cdna_normalised_fraction(totals[row]);
      finish(pass, special, [&](int row, VF32 c) HWY_ATTR { return cdna_round(totals[row], c); });
    }
  }

  MXREF_INLINE void hopper() const {
    static_assert(kGroups == 2 || kGroups == 4);
    constexpr int kPairs = kGroups / 2;
    for (int step = 0; step < 2 / kPairs; ++step) {
      VI32 tops[kPanel];
      VI32 totals[kPanel];
      for (int row = 0; row < rows; ++row) {
        VI16 largest = products(row, step).largest_exponents();
        if (kPairs == 2) largest = hn::Max(largest, products(row, 1).largest_exponents());
        const Both<VI32> exponents = split_halves(largest);
        tops[row] = hopper_top(hn::Max(exponents.low, exponents.high), load(sums.row[row], lane));
        totals[row] = ints(0);
      }
      for (int pair = step; pair < step + kPairs; ++pair) {
        for (int row = 0; row < rows; ++row) {
          const VI16 top = as_halves(hn::OrAnd(hn::ShiftLeft<16>(tops[row]), tops[row], ints(0xFFFF)));
          const Both<VI32> sum = products(row, pair).sums(top, kPass.kept_bits);
          totals[row] = hn::Add(totals[row], hn::Add(sum.low, sum.high));
        }
      }
      finish(step, has_nonfinite(),
             [&](int row, VF32 c) HWY_ATTR { return hopper_finish(kPass, totals[row], tops[row], c); });
    }
  }

  // Stores what `result` makes of each row's c, unless an Inf or a NaN overrides it.
  template <class Result>
  MXREF_INLINE void finish(int pass, bool special, const Result& result) const {
    VF32 before[kPanel];
    for (int row = 0; row < rows; ++row) {
      before[row] = load(sums.row[row], lane);
      store(result(row, before[row]), sums.row[row], lane);
    }
    if (special || how.fp16_ovfl) override_results(pass * kGroups, special, before);
  }

  HWY_NOINLINE void override_results(int first_group, bool special, const VF32* before) const {
    for (int row = 0; row < rows; ++row) {
      VF32 nonfinite = floats(0);
      for (int g = first_group; special && g < first_group + kGroups; g += 2) {
        const Both<VF32> sum = products(row, g / 2).nonfinite_sums(products_overflow());
        const VF32 own_group = g % 2 == 0 ? sum.low : sum.high;
        nonfinite = hn::Add(nonfinite, kGroups == 1 ? own_group : hn::Add(sum.low, sum.high));
      }
      const VF32 result = with_nonfinite(load(sums.row[row], lane), before[row], nonfinite);
      store(how.fp16_ovfl ? clamped(result) : result, sums.row[row], lane);
    }
  }
};

// A panel of a against a panel of b: the `Unit` of sum_in_order.
struct PanelUnit {
  const Arithmetic& how;
  const UnitBlock* a;
  const UnitBlock* b;
  int rows;
  bool transposed;

  Sums zero() const { return {}; }

  void add(Sums& sums, const Sums& other) const {
    for (int row = 0; row < rows; ++row) {
      for (int lane = 0; lane < kPanel; lane += kLanes) {
        store(hn::Add(load(sums.row[row], lane), load(other.row[row], lane)), sums.row[row], lane);
      }
    }
  }

  void passes(Sums& sums, int64_t begin, int64_t end) const {
    visit_unit(how.unit, [&]<MatrixUnit kUnit>() HWY_ATTR {
      for (int64_t block = begin / kSimdStep; block < end / kSimdStep; ++block) {
        for (int lane = 0; lane < kPanel; lane += kLanes) {
          BlockPasses<kUnit>{how, a[block], b[block], rows, lane, sums}.run();
        }
      }
    });
  }

  void add_scaled_tile(Sums& sums, const Sums& dots, int64_t k) const {
    how.order.fused_scale ? add_scaled_tile<true>(sums, dots, k) : add_scaled_tile<false>(sums, dots, k);
  }

  template <bool kFused>
  void add_scaled_tile(Sums& sums, const Sums& dots, int64_t k) const {
    using enum ScaleOrder;
    switch (how.order.scale_order) {
      case a_first:
        return add_scaled_rows<kFused, a_first>(sums, dots, k);
      case b_first:
        return add_scaled_rows<kFused, b_first>(sums, dots, k);
      case joined:
        return add_scaled_rows<kFused, joined>(sums, dots, k);
    }
  }

  // The inner loop has no branch, so that the compiler vectorises it.
  template <bool kFused, ScaleOrder kOrder>
  void add_scaled_rows(Sums& sums, const Sums& dots, int64_t k) const {
    const PerRow<float>& b_scales = b[k / kSimdStep].scales;
    for (int row = 0; row < rows; ++row) {
      PerRow<float> own;
      for (int lane = 0; lane < kPanel; lane += kLanes)
        store(floats(a[k / kSimdStep].scales[row]), own, lane);
      const PerRow<float>& first = transposed ? b_scales : own;
      const PerRow<float>& second = transposed ? own : b_scales;
#pragma omp simd
      for (int lane = 0; lane < kPanel; ++lane) {
        float& sum = sums.row[row][lane];
        sum = add_scaled(sum, dots.row[row][lane], first[lane], second[lane], kFused, kOrder);
      }
    }
  }

  void chain(Sums& sums, int64_t begin, int64_t end) const {
    chain_with_scales(how, *this, sums, begin, end);
  }
};

class Worker : public simd::BlockWorker {
 public:
  Worker(const DotProblem& problem, const Arithmetic& how)
      : problem_(problem),
        how_(how),
        blocks_(problem.a.cols / kSimdStep),
        b_(uninitialised<UnitBlock>(blocks_)) {}

  void solve(const simd::OutputBlock& block) override {
    const int64_t panels = ceil_div(block.end_row - block.first_row, kPanel);
    if (std::exchange(packed_row_, block.first_row) != block.first_row) {
      if (!a_) a_ = uninitialised<UnitBlock>(panels * blocks_);  // Later blocks are no taller than the first.
      const UnitPacker packer(how_, problem_.a());
      for (int64_t i = 0; i < panels; ++i) packer.pack(block.first_row + i * kPanel, &a_[i * blocks_]);
    }
    const UnitPacker packer(how_, problem_.b());
    for (int64_t col = block.first_col; col < block.end_col; col += kPanel) {
      packer.pack(col, b_.get());
      for (int64_t i = 0; i < panels; ++i) solve_tile(&a_[i * blocks_], block.first_row + i * kPanel, col);
    }
  }

 private:
  void solve_tile(const UnitBlock* a, int64_t first_row, int64_t first_col) const {
    const auto rows = static_cast<int>(std::min<int64_t>(kPanel, problem_.a().rows - first_row));
    Sums sums;
    for (int row = 0; row < rows; ++row) sums.row[row] = problem_.acc(first_row + row, first_col);
    sum_in_order(how_.order, blocks_ * kSimdStep, PanelUnit{how_, a, b_.get(), rows, problem_.transposed()},
                 sums);

    const Rounder rounder(how_.out);
    const VI32 nan = ints(spec(how_.unit).nan_code(how_.out));
    for (int row = 0; row < rows; ++row) {
      const PerRow<float> bias = problem_.bias(first_row + row, first_col);
      PerRow<int32_t> codes;
      for (int lane = 0; lane < kPanel; lane += kLanes) {
        VF32 sum = load(sums.row[row], lane);
        if (problem_.has_bias())
          sum = hn::Add(how_.order.bias_after_rounding ? rounder.value(sum) : sum, load(bias, lane));
        store(hn::IfThenElse(hn::RebindMask(kI32, hn::IsNaN(sum)), nan, rounder.code(sum)), codes, lane);
      }
      problem_.write(first_row + row, first_col, codes);
    }
  }

  OrientedProblem problem_;
  const Arithmetic& how_;
  int64_t blocks_;
  int64_t packed_row_ = -1;
  std::unique_ptr<UnitBlock[]> a_;
  std::unique_ptr<UnitBlock[]> b_;
};

}  // namespace

void hardware_dot(const DotProblem& problem, const Arithmetic& how) {
  const OrientedProblem oriented(problem);
  const int64_t k = problem.a.cols;
  const int64_t panel_bytes = k / kSimdStep * static_cast<int64_t>(sizeof(UnitBlock));
  simd::for_each_block(oriented.a().rows, oriented.b().rows, k, {256, 256, panel_bytes / kPanel, panel_bytes},
                       [&] { return std::make_unique<Worker>(problem, how); });
}

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxref {
HWY_EXPORT(hardware_dot);

void simd::hardware_dot(const DotProblem& problem, const Arithmetic& how) {
  HWY_DYNAMIC_DISPATCH(hardware_dot)(problem, how);
}

}  // namespace mxref
#endif
