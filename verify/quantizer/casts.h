// How a quantizer got from an element and its scale to its code.
#pragma once

#include "verify/quantizer/finding.h"
#include "verify/quantizer/tiles.h"

namespace mxref::verify::quantizer {

struct CastFinding {
  Finding finding;
  int64_t unsound_codes = 0;  // How many the closest sound cast does not give.
  bool uses_scales = false;   // A cast fits that divides by the scales in question.
};

// The known casts that give the codes under `scales`. With `asked`, only that overflow policy is sound.
// The tiles of `skipped`, if it is not empty, and those that hold NaN or Inf are not judged.
CastFinding judge_codes(const Tiles& tiles, const Scales& scales, std::optional<Overflow> asked,
                        const Mask& skipped = {});

// For codes that are known only to lie within a bound, which `words` describe.
Finding codes_within_bound(const std::string& words);

}  // namespace mxref::verify::quantizer
