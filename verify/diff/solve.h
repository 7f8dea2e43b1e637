// Faults that are worked out from the output rather than tried from a list. Each is still put on trial.
#pragma once

#include "verify/diff/fault.h"
#include "verify/diff/trial.h"

namespace mxref::verify {

// The evidence that it takes to believe one of hundreds of faults in the catalogue, and one of thousands of
// formulas.
inline constexpr double kBitsOfAFault = 8;
inline constexpr double kBitsOfAFormula = 24;

// suggest.cc: sentinels that survived, a gain of any power of two, and a byte whose rows are all NaN.
void add_suggested_faults(Catalogue& catalogue, const Trial& trial);
// On data of one sign, nearly any fault changes all outputs by about one factor. If that factor is all that
// the output shows, many would fit by chance.
struct MereGain {
  double factor;
  double places;  // About how many other factors between it and 1 the noise could have told from it.
  double misfit;  // As in Trial::Finding.

  // Whether that fits clearly better.
  bool is_beaten_by(const Trial::Finding& other) const { return 1.5 * other.misfit < misfit; }
};
std::optional<MereGain> mere_gain(Trial& trial);
// Trial::has_evidence, both as the outputs are and beyond that factor.
bool shows_more_than_a_gain(const Trial& trial, double bits);
// The last rows or columns, if they are all that is wrong and bear no relation to their sums.
std::optional<Fault> unwritten_edge(const Trial& trial);

// k_ranges.cc: single ranges of k, left out or doubled on top of `faults`, that fit some wrong outputs.
std::vector<Fault> likely_k_ranges(const Trial& trial, const Suspects& faults);
// `fault` over single ranges of k alone, likewise.
std::vector<Fault> likely_patches(const Trial& trial, const Fault& fault);

// index_maps.cc: scales or elements that are taken from other k, or other rows, by a short formula. These
// need only a few wrong outputs, however long K is.
std::vector<Fault> likely_k_formulas(const Trial& trial);
std::vector<Fault> likely_row_formulas(const Trial& trial);

// pursuit.cc: the same along K by no formula. It needs several outputs for each block that is out of place.
// Stops at the first fault that `accept` takes.
void pursue_k_maps(const Trial& trial, const std::function<bool(const Fault&)>& accept);

// least_squares.cc: the c of y = sum of c[g] P[g], where P[g] is the exact contribution of block g. Nothing
// if there are too few outputs, or if no c fits them.
std::optional<std::vector<double>> block_coefficients(const Trial& trial);
// The fault that these amount to, if they are all 0, 1 or 2.
std::optional<Fault> as_k_ranges(const std::vector<double>& coefficients);

// A fit of that sort for each row of an operand gives the scales that the kernel used. The fault is the
// permutation of the given scales that comes closest to those.
std::optional<Fault> solve_scale_permutation(const Trial& trial, int side);
// Whether the first few wrong rows of the operand fit some scales, whichever those are.
bool fits_other_scales(const Trial& trial, int side);

}  // namespace mxref::verify
