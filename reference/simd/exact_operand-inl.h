// An operand as the `exact` target reads it.
//
// Nearly all elements of a block are whole multiples of a unit that makes them 16-bit integers, which
// multiply four times as fast as doubles. What the few others have below that unit is kept apart, as
// residuals.
#if defined(MXREF_SIMD_EXACT_OPERAND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXREF_SIMD_EXACT_OPERAND_INL_H
#undef MXREF_SIMD_EXACT_OPERAND_INL_H
#else
#define MXREF_SIMD_EXACT_OPERAND_INL_H
#endif

#include <numeric>
#include <span>
#include <vector>

#include "reference/simd/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {

struct IntegerBlock {
  PerRow<int32_t> pairs[kBlock / 2];  // Elements 2 j and 2 j + 1, as the low and the high half.
  PerRow<double> units;               // With the scale.
};

struct Residual {
  double value;
  int32_t k;
  int32_t lane;
};

class ExactPanel {
 public:
  // The most that a panel holds for each of its elements.
  static constexpr int64_t kBytesPerElement = 12;

  ExactPanel(const MatrixView& matrix, ScaleDecode how)
      : matrix_(matrix),
        how_(how),
        blocks_(matrix.cols / kBlock),
        integers_(uninitialised<IntegerBlock>(blocks_)),
        block_norms_(uninitialised<PerRow<double>>(blocks_)),
        block_bits_(blocks_) {}

  void pack(int64_t first_row) {
    first_row_ = first_row;
    has_doubles_ = false;
    has_integers_ = has_binary_scales_ = true;
    residuals_.clear();
    std::ranges::fill(norms_.lane, 0);
    std::ranges::fill(least_units_.lane, INFINITY);
    std::ranges::fill(residual_counts_.lane, 0);
    const PanelReader reader(matrix_, first_row, how_);
    PerRow<float> values[kBlock];
    PerRow<float> scales;
    PerRow<float> units;
    for (int64_t block = 0; block < blocks_; ++block) {
      reader.read_values(block * kBlock, values);
      reader.read_scales(block * kBlock, scales);
      block_bits_[block] = 0;
      for (int lane = 0; lane < kPanel; lane += kLanes) measure(block, lane, values, scales, units);
      if (has_integers_) make_integers(block, values, scales, units);
    }
    for (double& norm : norms_.lane) norm = std::sqrt(norm);
  }

  // False if there is an Inf, a NaN, an extreme bf16, or so many residuals that doubles are faster.
  bool has_integers() const { return has_integers_; }
  const IntegerBlock* integers() const { return integers_.get(); }
  // In ascending k.
  const std::vector<Residual>& residuals() const { return residuals_; }
  // After index_residuals().
  std::span<const Residual> residuals_at(int64_t k) const {
    return std::span(residuals_).subspan(first_residuals_[k], first_residuals_[k + 1] - first_residuals_[k]);
  }
  void index_residuals() {
    first_residuals_.assign(matrix_.cols + 1, 0);
    for (const Residual& residual : residuals_) ++first_residuals_[residual.k + 1];
    std::partial_sum(first_residuals_.begin(), first_residuals_.end(), first_residuals_.begin());
  }
  int most_residuals() const { return std::ranges::max(residual_counts_.lane); }

  // Scaled elements, which a double holds exactly.
  const PerRow<double>* doubles() {
    if (!std::exchange(has_doubles_, true)) make_doubles();
    return doubles_.get();
  }

  // Upper bounds on the Euclidean norms of the rows, and of their blocks.
  const PerRow<double>& norms() const { return norms_; }
  const PerRow<double>* block_norms() const { return block_norms_.get(); }

  // If all scales are powers of two, each row is made of whole multiples of its least unit, and in a block
  // these multiples have at most block_bits bits.
  bool has_binary_scales() const { return has_binary_scales_; }
  const PerRow<double>& least_units() const { return least_units_; }
  int block_bits(int64_t block) const { return block_bits_[block]; }

 private:
  HWY_FLATTEN void measure(int64_t block, int lane, const PerRow<float>* values, const PerRow<float>& scales,
                           PerRow<float>& units) {
    VI32 most = ints(0);
    auto below_least = hn::Set(kU32, INT32_MAX);  // Zero wraps to the top.
    VF32 squares[2] = {floats(0), floats(0)};
#pragma GCC unroll 8
    for (int j = 0; j < kBlock; ++j) {
      const VF32 x = load(values[j], lane);
      most = hn::Max(most, magnitude_bits(x));
      below_least = hn::Min(below_least, hn::BitCast(kU32, hn::Sub(magnitude_bits(x), ints(1))));
      squares[j % 2] = hn::MulAdd(x, x, squares[j % 2]);
    }
    const auto zero = hn::Eq(most, ints(0));
    const auto moderate = hn::Or(
        zero, hn::And(hn::Gt(most, as_ints(floats(0x1p-50F))), hn::Lt(most, as_ints(floats(0x1p50F)))));
    const VF32 scale = load(scales, lane);
    has_integers_ = has_integers_ && hn::AllTrue(kI32, moderate) && hn::AllTrue(kF32, hn::IsFinite(scale));
    const VF32 norm = hn::IfThenElse(hn::RebindMask(kF32, moderate),
                                     hn::Mul(hn::Sqrt(hn::Add(squares[0], squares[1])), floats(1.0001F)),
                                     hn::Mul(as_floats(most), floats(6)));

    // The least power of two that keeps elements within 16 bits, and by Cauchy-Schwarz a block's dot
    // within 32.
    const VF32 least =
        hn::Max(hn::Mul(norm, floats(1 / 46340.0F)), hn::Mul(as_floats(most), floats(1 / 32766.0F)));
    const VF32 unit = as_floats(
        hn::And(hn::Add(as_ints(hn::Max(least, floats(0x1p-70F))), ints(0x7FFFFF)), ints(kExponentField)));
    store(unit, units, lane);

    const FormatSpec format = spec(matrix_.format);
    const VI32 least_field = hn::Max(hn::ShiftRight<23>(hn::Add(as_ints(below_least), ints(1))),
                                     ints(format.min_exponent() + 127));
    const VI32 last_bit =
        hn::IfThenElse(zero, ints(400), hn::Sub(least_field, ints(127 + format.mantissa_bits)));
    const VI32 bits = hn::Sub(hn::Sub(hn::ShiftRight<23>(most), ints(126)), last_bit);
    block_bits_[block] = std::max(block_bits_[block], hn::GetLane(hn::MaxOfLanes(kI32, bits)));

    const Wide wide_scale = widen(scale);
    const Wide wide_unit = widen(unit);
    const Wide wide_norm = widen(norm);
    const Wide wide_last = wide_powers(last_bit);
    const auto record = [&](int at, VF64 s, VF64 u, VF64 n, VF64 last) HWY_ATTR {
      const VF64 block_norm = hn::Mul(n, hn::Abs(s));
      store(hn::Mul(u, s), integers_[block].units, at);
      store(block_norm, block_norms_[block], at);
      store(hn::MulAdd(block_norm, block_norm, load(norms_, at)), norms_, at);
      store(hn::Min(hn::Mul(last, hn::Abs(s)), load(least_units_, at)), least_units_, at);
      const auto is_binary = hn::Eq(hn::ShiftLeft<12>(hn::BitCast(kI64, s)), hn::Zero(kI64));
      has_binary_scales_ =
          has_binary_scales_ && hn::AllTrue(kF64, hn::Or(hn::RebindMask(kF64, is_binary), hn::IsNaN(s)));
    };
    record(lane, wide_scale.low, wide_unit.low, wide_norm.low, wide_last.low);
    record(lane + kHalfLanes, wide_scale.high, wide_unit.high, wide_norm.high, wide_last.high);
  }

  // Leaves the residuals in `values`.
  HWY_FLATTEN void make_integers(int64_t block, PerRow<float>* values, const PerRow<float>& scales,
                                 const PerRow<float>& units) {
    uint32_t rest_lanes[kBlock] = {};
    uint32_t rest_ks = 0;
    PerRow<int32_t>* const pairs = integers_[block].pairs;
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      const VF32 unit = load(units, lane);
      const VF32 reciprocal = as_floats(hn::Sub(ints(254 << 23), as_ints(unit)));
      const auto integer = [&](int j) HWY_ATTR {
        const VF32 x = load(values[j], lane);
        const VI32 whole = truncate(hn::Mul(x, reciprocal));
        const VF32 rest = hn::NegMulAdd(hn::ConvertTo(kF32, whole), unit, x);
        const uint32_t lanes = mask_bits(hn::Gt(magnitude_bits(rest), ints(0)));
        store(rest, values[j], lane);
        rest_lanes[j] |= lanes << lane;
        rest_ks |= (lanes != 0 ? 1U : 0U) << j;
        return whole;
      };
#pragma GCC unroll 16
      for (int j = 0; j < kBlock; j += 2) {
        const VI32 even = integer(j);
        store(hn::OrAnd(hn::ShiftLeft<16>(integer(j + 1)), even, ints(0xFFFF)), pairs[j / 2], lane);
      }
    }
    for (; rest_ks != 0; rest_ks &= rest_ks - 1) {
      const int j = std::countr_zero(rest_ks);
      for (uint32_t lanes = rest_lanes[j]; lanes != 0; lanes &= lanes - 1) {
        const int lane = std::countr_zero(lanes);
        residuals_.push_back(
            {double{values[j][lane]} * scales[lane], static_cast<int32_t>(block * kBlock + j), lane});
        ++residual_counts_[lane];
      }
    }
    has_integers_ = std::ssize(residuals_) <= matrix_.cols / 2;
  }

  void make_doubles() {
    if (!doubles_) doubles_ = uninitialised<PerRow<double>>(matrix_.cols);
    const PanelReader reader(matrix_, first_row_, how_);
    PerRow<float> values[kBlock];
    PerRow<float> scales;
    for (int64_t k = 0; k < matrix_.cols; k += kBlock) {
      reader.read_values(k, values);
      reader.read_scales(k, scales);
      for (int lane = 0; lane < kPanel; lane += kLanes) {
        const Wide scale = widen(load(scales, lane));
        PerRow<double>* const to = &doubles_[k];
        for (int j = 0; j < kBlock; ++j) {
          const Wide x = widen(load(values[j], lane));
          store_wide({hn::Mul(x.low, scale.low), hn::Mul(x.high, scale.high)}, &to[j][lane]);
        }
      }
    }
  }

  PerRow<double> norms_ = {};
  PerRow<double> least_units_ = {};
  PerRow<int32_t> residual_counts_ = {};
  const MatrixView& matrix_;
  ScaleDecode how_;
  int64_t blocks_;
  int64_t first_row_ = 0;
  bool has_integers_ = false;
  bool has_doubles_ = false;
  bool has_binary_scales_ = false;
  std::unique_ptr<IntegerBlock[]> integers_;
  std::unique_ptr<PerRow<double>[]> block_norms_;
  std::unique_ptr<PerRow<double>[]> doubles_;
  std::vector<int32_t> block_bits_;
  std::vector<Residual> residuals_;
  std::vector<int32_t> first_residuals_;
};

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
