// How far from their exact sums the outputs of some arithmetic usually lie, and what follows for a test of
// them. docs/tolerance.md explains the test. This is shared by the CPU's judge and the GPU's.
#pragma once

#include <limits>

namespace mxref::inline reference {

// An error has two parts. Units that cut bits off shrink every sum by about the same share, the gain. What is
// left is random, and is measured as a share of the output's size: about the RMS of outputs like it.
template <class Real>
struct NoiseOf {
  Real least_gain = 0;
  Real most_gain = 0;
  Real spread = std::numeric_limits<Real>::infinity();  // The RMS that is allowed, with a margin.
  Real peak = 0;                                        // The same for a single output.
  Real reach =
      0;  // The most by which an output may pass the error bound, as a share of its terms' magnitudes.

  // However quiet the arithmetic, a single output is held to no less than this share of its size, unless the
  // error bound is tighter.
  static constexpr Real kLeastLimit = Real{1} / 256;

  static constexpr Real least(Real a, Real b) { return a < b ? a : b; }
  static constexpr Real most(Real a, Real b) { return a > b ? a : b; }

  // An output that strays further is no usual one.
  constexpr Real usual() const { return most(3 * spread, peak); }

  // How far a single output may lie from `exact`, given its worst-case bound and its terms' magnitudes.
  constexpr Real limit(Real exact, Real size, Real bound, Real magnitude) const {
    const Real drift = most(-least_gain, most_gain) * most(exact, -exact);
    const Real past_bound = least(reach * magnitude, peak * size + drift);
    return least(bound + past_bound, most(2 * usual(), kLeastLimit) * size + drift);
  }

  // The distance between the sums [low, high] that round to an output, and what the gains make of `exact`.
  constexpr Real stray(Real exact, Real low, Real high) const {
    const Real one_end = exact + exact * least_gain;
    const Real other_end = exact + exact * most_gain;
    return most(most(low - most(one_end, other_end), least(one_end, other_end) - high), 0);
  }

  // The mean square of that distance at an RMS of `spread`, where [low, high] is `width` wide. An error d
  // shows only if it carries the sum over an end, and then in part: for d < width the mean square is
  // d^3 / (3 width), and the mean of a Gaussian |d|^3 is 1.6 spread^3.
  constexpr Real mean_square_stray(Real width) const {
    constexpr Real kShown = Real{16} / 30;
    return spread * spread * least(kShown * spread / width, 1);
  }
};

using Noise = NoiseOf<double>;

// Allows all that either does.
constexpr Noise either(const Noise& a, const Noise& b) {
  return {Noise::least(a.least_gain, b.least_gain), Noise::most(a.most_gain, b.most_gain),
          Noise::most(a.spread, b.spread), Noise::most(a.peak, b.peak), Noise::most(a.reach, b.reach)};
}

}  // namespace mxref::inline reference
