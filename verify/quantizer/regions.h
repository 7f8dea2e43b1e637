// Faults that hold over a region: memory that was not written, and scales that are all off alike.
#pragma once

#include "verify/quantizer/finding.h"
#include "verify/quantizer/tiles.h"

namespace mxref::verify::quantizer {

// Each names its fault only if that accounts for all of `wrong`, which is not empty.

// A region of codes that holds one value, or that ends the tensor and bears no relation to the input.
std::optional<QuantizerFault> unwritten_codes(const Tiles& tiles, const Mask& wrong);

// A region of scales that holds one value where `used` should be.
std::optional<QuantizerFault> unwritten_scales(const Tiles& tiles, const Scales& used, const Mask& wrong);

// A region of scales that holds old memory: it ends the grid and its values are far from `used`, or all its
// tiles are among the `lost`, whose codes were not written either.
std::optional<QuantizerFault> scales_of_old_memory(const Tiles& tiles, const Scales& used, const Mask& wrong,
                                                   const Mask& lost);

// A region whose stored scales are one factor times `used`, or its reciprocals.
std::optional<QuantizerFault> offset_scales(const Tiles& tiles, const Scales& used, const Mask& wrong);

}  // namespace mxref::verify::quantizer
