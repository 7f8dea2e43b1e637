// Why an output is wrong: the faults that explain all of it, else where its errors lie.
//
// diff.cc first looks for a target with the output's bits (identify.h). Failing that, judge.h holds the
// output to the right arithmetics, and then to the cheaper ones. Only if it fits none does the diagnosis run.
// That replays faults on the inputs, and names one if the whole output then passes.
//
//   Subject      A case with the output to judge. An element is an index into that output, and a side is 0
//                for a and 1 for b.
//   Excerpt      Some rows of a against some of b, as a small subject of its own.
//   Reading      How a kernel reads the subject: where it finds codes and scales, what it takes them for,
//                which k it adds, how it rounds, and its noise. The right reading gives the exact sum.
//   Noise        How far from their sums an arithmetic's outputs usually lie. The Yardstick measures it.
//   Expectation  What a reading makes of one element: its exact sum, the worst-case bound on a kernel's
//                error, and the size that noise is a share of.
//   Fit          How an output stands to that. Its excess is the distance from the exact sum to the nearest
//                number that rounds to the output. Its stray is the part of that which counts as noise.
//   Standing     How all outputs do: each against its limit, and their strays together against the noise.
//   Variant      Another arithmetic, right or cheaper, such as rounding the operands to bf16 or to TF32.
//   Fault        A named change to the reading. It is inert if the inputs show that it changes nothing, as
//                when all scales are equal. Its rarity says where it is tried, and its parts with which other
//                faults.
//   Catalogue    The known faults that can befall the subject's formats (fault.cc and the *_faults.cc).
//   Trial        Decides whether faults explain the output, under any variant. It screens on a few elements,
//                the probes, and checks what survives on all.
//
// explain() goes from the likely to the costly, and stops at the first stage that has an answer:
//   1. each fault of the catalogue, with those that the wrong outputs suggest, and ranges of k;
//   2. formulas for an index along K or over the rows;
//   3. both again for the wrong outputs alone, if those form a region;
//   4. maps along K that follow no formula, and then any permutation of the scales;
//   5. a fault of the catalogue over a range of k alone, and then pairs of faults.
// An output that is the right one times a constant gets only the catalogue, as does one that is all NaN.
// solve.h lists the solvers. clues.cc says what it can without naming a fault.
#pragma once

#include "verify/diff.h"
#include "verify/diff/fault.h"
#include "verify/diff/trial.h"

namespace mxref::verify {

struct Diagnosis {
  std::vector<Explanation> explanations;  // The best first.
  std::string clue;                       // If there is none: what the whole output does fit, if anything.
  bool is_gain = false;                   // Whether that is the right output times a constant.
};
Diagnosis explain(Catalogue catalogue, Trial& trial);

// Where the wrong outputs are. Unless `is_explained`, also which blocks or scales would account for them.
Clusters find_clusters(const Trial& trial, bool is_explained);

// "rows 16-31 and columns 0-63", if the wrong outputs keep to some rows or columns and are dense there.
std::optional<std::string> region_of(const Trial& trial);

// What in the inputs is known to trip kernels, and could give errors like these.
std::vector<std::string> input_notes(const Catalogue& catalogue, const Trial& trial);

// The typical faults under which a correct output would still pass.
std::vector<BlindSpot> blind_spots(const Catalogue& catalogue, const Noise& noise);

}  // namespace mxref::verify
