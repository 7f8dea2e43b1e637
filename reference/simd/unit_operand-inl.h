// An operand as the SIMD models of the matrix units read it: the twin of unit_input.
#if defined(MXREF_SIMD_UNIT_OPERAND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXREF_SIMD_UNIT_OPERAND_INL_H
#undef MXREF_SIMD_UNIT_OPERAND_INL_H
#else
#define MXREF_SIMD_UNIT_OPERAND_INL_H
#endif

#include "reference/dot_scalar.h"
#include "reference/simd/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {

// The vector code takes the products of every unit in groups of this many.
inline constexpr int kGroupSize = 8;

// 32 k of a panel, as two pairs of groups of eight. Element j of a pair's groups are values[16 pair + j] and
// values[16 pair + 8 + j], and their exponents are the low and the high half of exponents[8 pair + j].
struct UnitBlock {
  // Operands of 8 bits or fewer are here whole. Widened ones are here without their exponents, since their
  // products may not fit an f32.
  PerRow<float> values[kSimdStep];
  PerRow<int32_t> exponents[kSimdStep / 2];  // kNoExponent for a zero.
  PerRow<int32_t> scale_exponents;           // For scales in the unit; else 0.
  PerRow<float> scales;                      // For scales in software.
  uint32_t nonfinite_rows;                   // A bit for each row that has an Inf or a NaN, or the scale 255.
};

class UnitPacker {
 public:
  UnitPacker(const Arithmetic& how, const MatrixView& matrix)
      : rounder_(how.wide_format),
        decoder_(matrix.format.element),
        how_(how),
        matrix_(matrix),
        least_exponent_(spec(how.widens ? how.wide_format : matrix.format.element).min_exponent()),
        interleaved_(spec(how.unit).family == UnitFamily::cdna && spec(how.unit).cdna.interleaved) {}

  void pack(int64_t first_row, UnitBlock* blocks) const {
    const bool in_unit = how_.scales == Arithmetic::Scales::in_unit;
    PanelReader reader(matrix_, first_row, in_unit ? ScaleDecode::ocp : how_.scale_decode);
    PairBlock values;
    for (int64_t k = 0; k < matrix_.cols; k += kSimdStep) {
      UnitBlock& block = blocks[k / kSimdStep];
      reader.read_next(values);
      block.scales = values.scales;
      block.nonfinite_rows = 0;
      for (int lane = 0; lane < kPanel; lane += kLanes) {
        if (how_.widens_by_bits) {
          pack_lanes<true, true>(values, lane, block);
        } else {
          how_.widens ? pack_lanes<true>(values, lane, block) : pack_lanes<false>(values, lane, block);
        }
      }
    }
    const int span = regrouped_span(how_.order);
    for (int64_t k = 0; span > 0 && k < matrix_.cols; k += span) regroup(&blocks[k / kSimdStep], span);
  }

 private:
  // Moves the `span` elements that start at `blocks` into the order of fed_k. They lie there in ascending k,
  // as no unit that interleaves its groups takes a k_width.
  void regroup(UnitBlock* blocks, int span) const {
    const auto exponent_word = [](int k) { return k % kSimdStep / 16 * kGroupSize + k % kGroupSize; };
    const auto is_high_half = [](int k) { return k / kGroupSize % 2 == 1; };
    UnitBlock before[kWidestRegroupedSpan / kSimdStep];
    std::copy_n(blocks, span / kSimdStep, before);
    for (int to = 0; to < span; ++to) {
      const auto from = static_cast<int>(fed_k(how_.order, to));
      const UnitBlock& source = before[from / kSimdStep];
      UnitBlock& block = blocks[to / kSimdStep];
      block.values[to % kSimdStep] = source.values[from % kSimdStep];
      block.nonfinite_rows |= source.nonfinite_rows;
      // A word's low half comes first and clears it.
      PerRow<int32_t>& word = block.exponents[exponent_word(to)];
      for (int lane = 0; lane < kPanel; lane += kLanes) {
        const VI32 both = load(source.exponents[exponent_word(from)], lane);
        const VI32 exponent = hn::And(is_high_half(from) ? hn::ShiftRight<16>(both) : both, ints(0xFFFF));
        store(is_high_half(to) ? hn::Or(load(word, lane), hn::ShiftLeft<16>(exponent)) : exponent, word,
              lane);
      }
    }
  }

  template <bool kWidens, bool kByBits = false>
  MXREF_FLATTEN void pack_lanes(const PairBlock& values, int lane, UnitBlock& block) const {
    const Rounder rounder = rounder_;
    const PairDecoder decoder = decoder_;
    const VF32 scale = load(block.scales, lane);
    VF32 factor = floats(1);
    VI32 scale_exponent = ints(0);
    if (how_.scales == Arithmetic::Scales::in_unit) {
      factor = hn::IfThenElse(hn::IsNaN(scale), scale, factor);
      scale_exponent = hn::Sub(hn::ShiftRight<23>(as_ints(scale)), ints(127));
    } else if (how_.scales == Arithmetic::Scales::on_operands) {
      factor = how_.narrow_scale ? rounder.value(scale) : scale;
    }
    store(scale_exponent, block.scale_exponents, lane);

    VI32 largest = ints(0);
    const VI32 least_field = ints(least_exponent_ + 127);
    const bool specials_are_numbers = kByBits && loses_specials(how_, matrix_.format);
    const VI32 top_field =
        ints(specials_are_numbers ? (top_exponent(spec(matrix_.format.element)) + 127) << 23 : 0);
    const bool truncated = kByBits && truncates(how_, matrix_.format);
    // Stores the element at k as values[to], and gives its exponent.
    const auto element = [&](int k, int to) HWY_ATTR {
      VF32 x = decoder.element(values, k, lane);
      if (specials_are_numbers) {  // Bf16Widener has kept their sign and fraction.
        const VF32 number = as_floats(hn::Or(hn::AndNot(ints(kExponentField), as_ints(x)), top_field));
        x = hn::IfThenElse(hn::IsFinite(x), x, number);
      }
      x = hn::Mul(x, factor);
      // A product's NaN is quiet, so its upper half is a NaN too.
      if (kWidens) x = truncated ? as_floats(hn::And(as_ints(x), ints(-0x10000))) : rounder.value(x);
      const VI32 magnitude = magnitude_bits(x);
      largest = hn::Max(largest, magnitude);
      const VI32 field = hn::Max(hn::ShiftRight<23>(magnitude), least_field);
      if (kWidens) {  // By 2^(128 - field), then by a half: both factors are normal.
        x = hn::Mul(hn::Mul(x, as_floats(hn::ShiftLeft<23>(hn::Max(hn::Sub(ints(255), field), ints(1))))),
                    floats(0.5));
      }
      store(x, block.values[to], lane);
      return hn::IfThenElse(hn::Eq(magnitude, ints(0)), ints(kNoExponent), hn::Sub(field, ints(127)));
    };
    // Element j of a pair's two groups lies at j * step, and `gap` further on.
    const int step = interleaved_ ? 2 : 1;
    const int gap = interleaved_ ? 1 : kGroupSize;
    for (int pair = 0; pair < 2; ++pair) {
      for (int j = 0; j < 8; ++j) {
        const VI32 low = element(16 * pair + j * step, 16 * pair + j);
        const VI32 high = element(16 * pair + j * step + gap, 16 * pair + 8 + j);
        store(hn::OrAnd(hn::ShiftLeft<16>(high), low, ints(0xFFFF)), block.exponents[8 * pair + j], lane);
      }
    }
    block.nonfinite_rows |= mask_bits(hn::Gt(largest, ints(kExponentField - 1))) << lane;
  }

  Rounder rounder_;
  PairDecoder decoder_;
  const Arithmetic& how_;
  const MatrixView& matrix_;
  int least_exponent_;
  bool interleaved_;
};

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
