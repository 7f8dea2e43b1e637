// The exact sum of each output, and how far from it a correct kernel can be. docs/tolerance.md derives it.
#pragma once

#include <functional>
#include <span>

#include "verify/diff/reading.h"

namespace mxref::verify {

inline constexpr int kF32Digits = spec(Format::f32).mantissa_bits + 1;
inline constexpr double kUnitRoundoff = power_of_two(-kF32Digits);
// The least noise that any arithmetic is allowed. It is far below what a fault of precision does.
inline constexpr double kLeastSpread = 0x1p-17;

struct Expectation {
  double exact = 0;
  double bound = 0;      // On the accumulator's error, before the output is rounded.
  double magnitude = 0;  // The sum of its terms' magnitudes.
  // What noise is measured against: the root of the summed squares of the exact sum, acc, the bias, and the
  // largest product that each 32 k could have. It is never 0.
  double size = 0;
  double late_bias = 0;         // A bias that may be added to the rounded sum.
  bool overflows_up = false;    // In some order a partial sum passes f32's range,
  bool overflows_down = false;  // on this side.
  bool infinite_scale = false;  // Which gives NaN as well as Inf, by when it is applied.
  bool outside = false;         // It depends on memory past the end of a buffer.
};

Expectation expect(const Subject& subject, const Reading& reading, int64_t element);

// Calls visit(first element, expectations, thread) for runs of elements that cover the output, from several
// threads, until one call returns false.
using ExpectationVisitor = std::function<bool(int64_t, std::span<const Expectation>, int)>;
void expect_all(const Subject& subject, const Reading& reading, const ExpectationVisitor& visit);
// For a small output.
std::vector<Expectation> expect_all(const Subject& subject, const Reading& reading);

// How an output stands to its expectation.
struct Fit {
  double excess = 0;  // From the exact sum to the nearest number that rounds to the output.
  double limit = 0;   // On the excess: the bound, or what the reading's noise makes of it.
  double share = 0;   // Of the limit; infinite for the wrong class, or under a limit of 0.
  // The excess that no gain of the noise accounts for, and the width of the numbers that round to the output.
  // Both are shares of the output's size, and 0 unless all is finite.
  double stray = 0;
  double width = 0;

  // An output that only an overflow excuses has an infinite excess, and a share of 0.
  bool fits() const { return share <= 1; }
};

Fit fit(const Subject& subject, const Reading& reading, const Expectation& expected, float output);

// The output that a kernel with this reading and no other error would write.
float ideal_output(const Reading& reading, double exact);

// Half the gap between the numbers of `format` around `value`.
constexpr double half_ulp(Format format, double value) {
  const FormatSpec f = spec(format);
  return power_of_two(larger(exponent_of(value), f.min_exponent()) - f.mantissa_bits - 1);
}

}  // namespace mxref::verify
