// The verdict on an output that has no target's bits.
#pragma once

#include "verify/diff.h"
#include "verify/diff/examination.h"

namespace mxref::verify {

// An output beside one arithmetic.
struct Comparison {
  std::string reference;
  Reading reading;
  Standing standing;
};

struct Ruling {
  Comparison plain;                 // With the exact sum.
  std::optional<Comparison> other;  // With the other arithmetic that it fits, right or cheaper.
  std::vector<Explanation> explanations;
  std::string clue;    // Where there is none, what else may have made the errors.
  std::string caveat;  // If it is right only for all that can be told.

  bool is_right() const { return explanations.empty() && (other || plain.standing.passes()); }
};

// The output beside the exact sum, under the noise of the right arithmetics.
Comparison compare_plainly(Examination& examination);

// A cheaper arithmetic is named only on evidence. One that is `allowed` needs none if no fault fits better,
// and faults are also looked for on top of it.
Ruling judge(Examination& examination, std::span<const FaultKind> allowed);

}  // namespace mxref::verify
