// The noise of right arithmetics, measured by running them on a case's own data.
#pragma once

#include <optional>
#include <span>

#include "verify/diff/bound.h"
#include "verify/diff/excerpt.h"

namespace mxref::verify {

// Kernels move the sums of Hopper's fp8 unit to an f32 accumulator after at most this many k. Anything longer
// is fast accumulation.
inline constexpr int64_t kLongestPromotion = 128;

// A kernel may have this many times the RMS error of the noisiest right arithmetic. A cheaper arithmetic is
// modelled by its own worst form, and needs less.
inline constexpr double kRightMargin = 3;
inline constexpr double kCheapMargin = 1.5;

// The noise of an arithmetic that makes these errors, one for each expectation. It leaves out those past what
// `reach` allows: they come of a value that left its format's range.
Noise noise_of(std::span<const Expectation> expected, std::span<const double> errors, double margin,
               double reach);

struct Yardstick {
  explicit Yardstick(const Excerpt& excerpt);

  // Also allows what `other` does. Returns whether that is notably more.
  bool widen(const Yardstick& other);

  // Leaves Hopper's fp8 unit out from now on.
  void make_strict() {
    promoted.reset();
    is_strict = true;
  }

  const Noise& loosest() const { return promoted ? *promoted : bounded; }

  Noise bounded;                  // Of f32 sums and of the units that the error bound holds for.
  std::optional<Noise> promoted;  // With Hopper's fp8 unit too, if that loses anything on this data.
  bool is_strict = false;
};

// Hopper's fp8 unit with no more promotion than the scales force on it.
struct FastAccumulation {
  std::vector<double> errors;  // Of the excerpt's outputs.
  Noise noise;
  double loss;  // The relative RMS error.
};
// Nothing if the unit cannot take the operands, or their scales change too often for it.
std::optional<FastAccumulation> fast_accumulation_of(const Excerpt& excerpt);

// The least gain, of 0.5% or a power of two times that, by which outputs like the excerpt's would fail in
// either direction; infinite if none up to 128% would. The whole output has `outputs` elements.
double least_gain_shown(const Excerpt& excerpt, const Noise& noise, int64_t outputs);
inline constexpr double kGainToShow = 0.005;

}  // namespace mxref::verify
