// Works out what a quantizer did.
//
// A quantizer takes three steps: it picks a scale for each tile, makes the codes for that scale, and stores
// both.
//
//   1. Most outputs are settled by the known rules (rules.h) and casts (casts.h), on the stored scales.
//   2. If the codes go with the stored scales but no rule gives those, the rule is solved for.
//   3. If all is nearly right, the quantizer may have seen the input before it was rounded to 16 bits.
//   4. Otherwise the codes show which scales they were made for (reach.h). The stored scales are then
//   compared with
//      those: are they unwritten or offset (regions.h), or in other places (placement.h)?
//
// A step is taken only if it accounts for every scale and every code.
#pragma once

#include "verify/quantizer/finding.h"
#include "verify/quantizer/tiles.h"

namespace mxref::verify::quantizer {

struct Account {
  Finding scales;
  Finding codes;
  std::vector<QuantizerFault> faults;  // Those that are neither the rule's nor the cast's.
};

Account explain(const Tiles& tiles, const QuantizerOptions& options);

inline bool allows(const QuantizerOptions& options, Kind kind) {
  return std::ranges::count(options.allow, kind) > 0;
}

}  // namespace mxref::verify::quantizer
