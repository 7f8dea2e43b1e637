// The arithmetics that a kernel can have besides a plain sum of the case's own operands. Some are right, and
// some are cheaper: they lose precision, so they are a mismatch unless the user allows them.
#pragma once

#include <optional>

#include "verify/diff/fault.h"
#include "verify/diff/yardstick.h"

namespace mxref::verify {

struct Variant {
  std::string name;  // What an output of it fits, as in "the exact sum of the operands rounded to bf16".
  std::function<void(Reading&)> apply;
  std::optional<NamedFault> cheaper;
  // Whether it is known only by its noise, and not by the sums that it gives. A fault that fits under such a
  // variant counts for less.
  bool is_loose = false;
  uint32_t parts = 0;  // What it replaces, so that no fault can befall that.

  Reading of(Reading reading) const {
    apply(reading);
    return reading;
  }
};

// The variant that changes nothing.
Variant plain_variant();

// The operands are rounded when they are dequantized. These are right.
std::vector<Variant> widened_variants(const Subject& subject);

std::vector<Variant> tf32_variants(const Subject& subject);

// The kernel quantizes a 16-bit `a` itself: a variant for each usual quantizer, the closest to the excerpt's
// outputs first. `likely` counts those that account for most of the error that they would cause.
struct Quantizers {
  std::vector<Variant> variants;
  size_t likely = 0;
};
Quantizers quantizing_variants(const Subject& subject, const Excerpt& excerpt);

// Partial sums are rounded to 16 bits. The variant has the noise of the scheme that the excerpt's errors
// show, or if they show none, of the worst that is usual.
struct NarrowSums {
  Variant variant;
  bool is_shown = false;  // The outputs bear the marks of it.
};
NarrowSums narrow_sums_of(const Excerpt& excerpt, const Noise& right);

// Fast accumulation that loses more than this share of the result is a cheaper arithmetic.
inline constexpr double kMostFastLoss = 0.01;

// The longest run of k that Hopper's fp8 unit sums by itself under these options; 0 for another target.
int64_t unpromoted_run(const DotInputs& inputs, const DotOptions& options);
NamedFault fast_accumulation_fault(std::optional<int64_t> run);

}  // namespace mxref::verify
