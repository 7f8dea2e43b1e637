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
      : decoder_(matrix.format),
        matrix_(matrix),
        format_(spec(matrix.format)),
        how_(how),
        blocks_(matrix.cols / kBlock),
        integers_(uninitialised<IntegerBlock>(blocks_)),
        block_norms_(uninitialised<PerRow<double>>(blocks_)),
        block_bits_(uninitialised<PerRow<int32_t>>(blocks_)) {}

  void pack(int64_t first_row) {
    first_row_ = first_row;
    has_doubles_ = false;
    has_integers_ = has_binary_scales_ = true;
    residuals_.clear();
    std::ranges::fill(norms_.lane, 0);
    std::ranges::fill(least_units_.lane, INFINITY);
    std::ranges::fill(residual_counts_.lane, 0);
    const PanelReader reader(matrix_, first_row, how_);
    // A few blocks at a time, so that their long chains of dependent steps overlap.
    constexpr int kBatch = 8;
    PairBlock values[kBatch];
    BlockRange ranges[kBatch];
    for (int64_t first = 0; first < blocks_; first += kBatch) {
      const int64_t count = std::min<int64_t>(kBatch, blocks_ - first);
      for (int i = 0; i < count; ++i) reader.read((first + i) * kBlock, values[i]);
      for (int i = 0; i < count; ++i) measure(values[i], ranges[i]);
      for (int i = 0; i < count; ++i) choose_units(first + i, values[i].scales, ranges[i]);
      for (int i = 0; i < count && has_integers_; ++i) make_integers(first + i, values[i], ranges[i].units);
    }
    for (double& norm : norms_.lane) norm = std::sqrt(norm);
  }

  // False if there is an Inf, a NaN, an extreme bf16, or so many residuals that doubles are faster.
  bool has_integers() const { return has_integers_; }
  const IntegerBlock* integers() const { return integers_.get(); }
  const std::vector<Residual>& residuals() const { return residuals_; }
  // After index_residuals().
  std::span<const Residual> residuals_at(int64_t k) const {
    return std::span(residuals_).subspan(first_residuals_[k], first_residuals_[k + 1] - first_residuals_[k]);
  }
  void index_residuals() {
    std::ranges::sort(residuals_, {}, &Residual::k);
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
  int block_bits(int64_t block) const { return std::max(0, std::ranges::max(block_bits_[block].lane)); }

 private:
  struct BlockRange {
    PerRow<float> most, least, squares;  // Of the magnitudes that are not zero.
    PerRow<float> units;
  };

  HWY_FLATTEN void measure(const PairBlock& values, BlockRange& range) const {
    const PairDecoder decoder = decoder_;
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      VU16 most = shorts(0);
      VU16 below_least = shorts(0xFFFF);  // Zero wraps to the top.
      VF32 squares[2] = {floats(0), floats(0)};
#pragma GCC unroll 4
      for (const PerRow<int32_t>& pairs : values.pairs) {
        const VI32 pair = hn::And(load(pairs, lane), ints(0x7FFF7FFF));
        most = hn::Max(most, as_shorts(pair));
        below_least = hn::Min(below_least, hn::Sub(as_shorts(pair), shorts(1)));
        squares[0] = hn::MulAdd(decoder.even(pair), decoder.even(pair), squares[0]);
        squares[1] = hn::MulAdd(decoder.odd(pair), decoder.odd(pair), squares[1]);
      }
      const auto high_half = [](VU16 v) HWY_ATTR { return as_shorts(hn::ShiftRight<16>(as_ints(v))); };
      store(decoder.even(as_ints(hn::Max(most, high_half(most)))), range.most, lane);
      store(decoder.even(as_ints(hn::Add(hn::Min(below_least, high_half(below_least)), shorts(1)))),
            range.least, lane);
      store(hn::Add(squares[0], squares[1]), range.squares, lane);
    }
  }

  HWY_FLATTEN void choose_units(int64_t block, const PerRow<float>& scales, BlockRange& range) {
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      const VI32 most = as_ints(load(range.most, lane));
      const auto zero = hn::Eq(most, ints(0));
      const auto moderate = hn::Or(
          zero, hn::And(hn::Gt(most, as_ints(floats(0x1p-50F))), hn::Lt(most, as_ints(floats(0x1p50F)))));
      const VF32 scale = load(scales, lane);
      has_integers_ &= hn::AllTrue(kF32, hn::And(hn::RebindMask(kF32, moderate), hn::IsFinite(scale)));
      const VF32 norm = hn::IfThenElse(hn::RebindMask(kF32, moderate),
                                       hn::Mul(hn::Sqrt(load(range.squares, lane)), floats(1.0001F)),
                                       hn::Mul(as_floats(most), floats(7)));

      // The least power of two that keeps elements within 16 bits, and by Cauchy-Schwarz a block's dot
      // within 32.
      const VF32 least =
          hn::Max(hn::Mul(norm, floats(1 / 46340.0F)), hn::Mul(as_floats(most), floats(1 / 32766.0F)));
      const VF32 unit = as_floats(
          hn::And(hn::Add(as_ints(hn::Max(least, floats(0x1p-70F))), ints(0x7FFFFF)), ints(kExponentField)));
      store(unit, range.units, lane);

      const VI32 least_field =
          hn::Max(hn::ShiftRight<23>(as_ints(load(range.least, lane))), ints(format_.min_exponent() + 127));
      const VI32 last_bit =
          hn::IfThenElse(zero, ints(300), hn::Sub(least_field, ints(127 + format_.mantissa_bits)));
      store(hn::Sub(hn::Sub(hn::ShiftRight<23>(most), ints(126)), last_bit), block_bits_[block], lane);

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
        if (matrix_.f32_scales == nullptr) return;
        has_binary_scales_ &=
            hn::AllTrue(kI64, hn::Eq(hn::ShiftLeft<12>(hn::BitCast(kI64, s)), hn::Zero(kI64)));
      };
      record(lane, wide_scale.low, wide_unit.low, wide_norm.low, wide_last.low);
      record(lane + kHalfLanes, wide_scale.high, wide_unit.high, wide_norm.high, wide_last.high);
    }
  }

  HWY_FLATTEN void make_integers(int64_t block, const PairBlock& values, const PerRow<float>& units) {
    const PairDecoder decoder = decoder_;
    PerRow<int32_t>* const HWY_RESTRICT pairs = integers_[block].pairs;
    PerRow<int32_t> inexact;  // A bit for each element, in its row's lane.
    uint32_t inexact_rows = 0;
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      const VF32 unit = load(units, lane);
      const VF32 reciprocal = as_floats(hn::Sub(ints(254 << 23), as_ints(unit)));
      VI32 marks = ints(0);
      const auto integer = [&](VF32 x, int k) HWY_ATTR {
        const VI32 whole = truncate(hn::Mul(x, reciprocal));
        const auto is_exact = hn::RebindMask(kI32, hn::Eq(hn::Mul(hn::ConvertTo(kF32, whole), unit), x));
        marks = hn::IfThenElse(is_exact, marks, hn::Or(marks, ints(static_cast<int32_t>(1U << k))));
        return whole;
      };
#pragma GCC unroll 16
      for (int j = 0; j < kBlock / 2; ++j) {
        const VI32 pair = load(values.pairs[j], lane);
        const VI32 even = integer(decoder.even(pair), 2 * j);
        store(hn::OrAnd(hn::ShiftLeft<16>(integer(decoder.odd(pair), 2 * j + 1)), even, ints(0xFFFF)),
              pairs[j], lane);
      }
      store(marks, inexact, lane);
      inexact_rows |= mask_bits(hn::Ne(marks, ints(0))) << lane;
    }
    for (; inexact_rows != 0; inexact_rows &= inexact_rows - 1) {
      const int lane = std::countr_zero(inexact_rows);
      for (auto ks = static_cast<uint32_t>(inexact[lane]); ks != 0; ks &= ks - 1) {
        const int k = std::countr_zero(ks);
        const float x = hn::GetLane(decoder.even(ints(values.pairs[k / 2][lane] >> (k % 2 * 16))));
        const float whole = static_cast<int16_t>(pairs[k / 2][lane] >> (k % 2 * 16));
        residuals_.push_back({double{x - whole * units[lane]} * values.scales[lane],
                              static_cast<int32_t>(block * kBlock + k), lane});
        ++residual_counts_[lane];
      }
    }
    has_integers_ = std::ssize(residuals_) <= matrix_.cols / 2;
  }

  HWY_FLATTEN void make_doubles() {
    if (!doubles_) doubles_ = uninitialised<PerRow<double>>(matrix_.cols);
    const PanelReader reader(matrix_, first_row_, how_);
    const PairDecoder decoder = decoder_;
    PairBlock values;
    for (int64_t k = 0; k < matrix_.cols; k += kBlock) {
      reader.read(k, values);
      for (int lane = 0; lane < kPanel; lane += kLanes) {
        const Wide scale = widen(load(values.scales, lane));
        PerRow<double>* const to = &doubles_[k];
#pragma GCC unroll 2
        for (int j = 0; j < kBlock; ++j) {
          const Wide x = widen(decoder.element(values, j, lane));
          store_wide({hn::Mul(x.low, scale.low), hn::Mul(x.high, scale.high)}, &to[j][lane]);
        }
      }
    }
  }

  PairDecoder decoder_;
  PerRow<double> norms_ = {};
  PerRow<double> least_units_ = {};
  PerRow<int32_t> residual_counts_ = {};
  const MatrixView& matrix_;
  FormatSpec format_;
  ScaleDecode how_;
  int64_t blocks_;
  int64_t first_row_ = 0;
  bool has_integers_ = false;
  bool has_doubles_ = false;
  bool has_binary_scales_ = false;
  std::unique_ptr<IntegerBlock[]> integers_;
  std::unique_ptr<PerRow<double>[]> block_norms_;
  std::unique_ptr<PerRow<double>[]> doubles_;
  std::unique_ptr<PerRow<int32_t>[]> block_bits_;
  std::vector<Residual> residuals_;
  std::vector<int32_t> first_residuals_;
};

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
