// What a quantizer may have taken for a tile's largest magnitude.
#pragma once

#include <functional>

#include "verify/quantizer/finding.h"
#include "verify/quantizer/tiles.h"

namespace mxref::verify::quantizer {

struct OtherMaximum {
  QuantizerFault fault;
  std::function<std::vector<float>()> of_tiles;  // NaN where it leaves the scale open.
};

// The maximum with its sign, that of a part of the tile, and that of several tiles. Valid while `tiles`
// lives.
std::vector<OtherMaximum> other_maxima(const Tiles& tiles);

}  // namespace mxref::verify::quantizer
