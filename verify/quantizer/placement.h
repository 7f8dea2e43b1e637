// Where a quantizer stored each tile's scale.
#pragma once

#include "verify/quantizer/finding.h"
#include "verify/quantizer/tiles.h"

namespace mxref::verify::quantizer {

// The map of indices that takes the scales `used` to the stored ones, of which `wrong` differ, in words.
std::optional<QuantizerFault> misplaced_scales(const Tiles& tiles, const Scales& used, const Mask& wrong);

}  // namespace mxref::verify::quantizer
