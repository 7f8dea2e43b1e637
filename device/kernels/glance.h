// A quick test that an output is right, in f32 and without branches. The CPU's survey and the GPU's share it.
//
// The error bound grows with the sum of the terms' magnitudes, which costs a second matrix product. But the
// sum over the first few k gives a smaller bound, and right outputs lie far within even that. So a glance can
// prove an output right, and never wrong.
#pragma once

#include <cstdint>

#include "device/wave/types.h"
#include "reference/codec.h"
#include "reference/noise.h"

namespace mxref::device::kernels {

// Each operand comes with a few numbers for each row. The inner products of a's with b's, section by section,
// give these for an output.
enum GlanceSection : uint8_t {
  kMagnitudes,  // The sum of the magnitudes of its first terms,
  kCuts,        // and the most that the scaled MFMA cuts off those.
  kLastBits,    // Those terms are multiples of this.
  kTops,        // The sum of the squares of the largest product that each 32 k could have.
  kGlanceSections,
};

struct GlanceRules {
  NoiseOf<float> noise;
  float roundings;    // The bound's f32 roundings, times the unit roundoff.
  float cut_share;    // Of the magnitudes.
  int mantissa_bits;  // These two are the output format's.
  float least_normal;
  int section_ends[kGlanceSections];
};

// The rows of a column that are summed up in one Glance.
inline constexpr int kGlanceRows = 128;

// Of one output, or summed over several.
struct Glance {
  float exact = 0;  // These five are squares.
  float error = 0;
  float rounding = 0;
  float stray = 0;
  float allowed = 0;
  // Past 1 the output is in doubt. Above 0 it is not the rounded exact sum. Otherwise it is that, and this is
  // nearer 0 the nearer the sum is to a tie. Of several outputs it is the largest.
  float score = -3e38F;
  int32_t place = 0;     // Which of several has that score.
  int32_t doubtful = 0;  // How many are in doubt.

  constexpr void add(const Glance& one, int32_t its_place) {
    exact += one.exact;
    error += one.error;
    rounding += one.rounding;
    stray += one.stray;
    allowed += one.allowed;
    place = one.score > score ? its_place : place;
    score = one.score > score ? one.score : score;
    doubtful += one.doubtful;
  }
};

// The gap between the numbers of the output's format at `size`.
constexpr float gap_at(const GlanceRules& rules, float size) {
  constexpr uint32_t kExponentField = 0x7F800000;
  const float binade = float_of(bits_of(NoiseOf<float>::most(size, rules.least_normal)) & kExponentField);
  return binade * float_of(static_cast<uint32_t>(127 - rules.mantissa_bits) << 23);
}

// `exact` is the exact sum in f32, with acc and the bias. `addend_squares` is of those two.
MXREF_DEVICE Glance glance(const GlanceRules& rules, float exact, float output, float magnitudes, float cuts,
                           float last_bits, float tops, float addend_squares) {
  using Noise = NoiseOf<float>;
  constexpr float kUnitRoundoff = 0x1p-24F;
  const float exact_size = __builtin_fabsf(exact);
  const float size = __builtin_sqrtf(tops + exact * exact + addend_squares);

  // Adding 2^23 gaps leaves no bits below the gap, and rounds to nearest even. An f32 has none to lose.
  const float gap = gap_at(rules, exact_size);
  const float pusher = rules.mantissa_bits < 23 ? gap * 0x1p23F : 0;
  const float nearest = __builtin_copysignf((exact_size + pusher) - pusher, exact);
  const float lost = __builtin_fabsf(nearest - exact);
  const bool is_nearest = nearest == output;

  // Where the two lie in different binades, the smaller one's gap leaves the excess no smaller than it is.
  const float half_gap = gap_at(rules, Noise::least(exact_size, __builtin_fabsf(output))) / 2;
  const float error = output - exact;
  const float excess = Noise::most(__builtin_fabsf(error) - half_gap, 0) + kUnitRoundoff * exact_size;
  const float magnitude = Noise::most(magnitudes, exact_size);
  const bool surely_rounds = magnitude * kUnitRoundoff >= last_bits;
  const float bound = Noise::least(cuts, rules.cut_share * magnitudes) +
                      (surely_rounds ? rules.roundings * (magnitude + exact_size) / 2 : 0);
  const float limit = rules.noise.limit(exact, size, bound, magnitude);

  // Outside this range the squares leave f32's. An output that is 0 with all its terms is plain enough.
  const bool in_range = size > 0x1p-50F && size < 0x1p50F && __builtin_fabsf(error) < 0x1p50F;
  const bool is_zero = size == 0 && output == 0;
  const float divisor = in_range ? size : 1;
  const float stray = rules.noise.stray(exact, output - half_gap, output + half_gap) / divisor;
  constexpr float kInDoubt = 3e38F;
  const float passing = is_nearest ? (lost - gap / 2) / divisor : Noise::least(excess / limit, kInDoubt);
  const float score = in_range ? passing : (is_zero ? -1 : kInDoubt);
  return {.exact = exact * exact,
          .error = error * error,
          .rounding = lost * lost,
          .stray = in_range ? stray * stray : 0,
          .allowed = in_range ? rules.noise.mean_square_stray(2 * half_gap / divisor) : 0,
          .score = score,
          .doubtful = score > 1 ? 1 : 0};
}

}  // namespace mxref::device::kernels
