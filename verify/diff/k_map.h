// Which k of a met which k of b, and which scales: the one form of what the solvers find along K.
#pragma once

#include "verify/diff/fault.h"

namespace mxref::verify {

// A run of k that the kernel added. What is moved came from `source`, and the rest from `k`. A source outside
// the row is in the memory next to it.
struct Meeting {
  int64_t k;
  int64_t source;

  friend bool operator==(Meeting, Meeting) = default;
};

// A run that has no meeting is left out, and one that has two is added twice.
struct KMap {
  int64_t unit;  // The length of a run.
  std::vector<Meeting> meetings;
};

// Which of the elements and the scales of a and b come from the sources.
struct Moved {
  uint32_t parts;  // kCodePlace and kScalePlace, of either operand.

  bool codes(int side) const { return (parts & parts_of(side, kCodePlace)) != 0; }
  bool scales(int side) const { return (parts & parts_of(side, kScalePlace)) != 0; }
  bool any_codes() const { return codes(0) || codes(1); }
  std::string operand() const;
  // "b's scales"
  std::string words() const;
};

// Whether an operand has more than one scale along K.
bool has_scales_along_k(const ScaledTensor& operand);

// What kernels address by one index, and so can misplace together. The simplest come first.
std::vector<Moved> movable_along_k(const Subject& subject);

Fault k_map_fault(const Subject& subject, KMap map, Moved moved, FaultKind kind, std::string detail);

// Where the scale of the k of a row lies if the index simply counts on beyond the row.
int64_t scale_address(const Fetch& scales, const ScaledTensor& operand, int64_t row, int64_t k);

}  // namespace mxref::verify
