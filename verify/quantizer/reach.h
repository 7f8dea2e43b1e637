// Which scales a tile's codes can have been made for, worked out from the input and the codes alone.
//
// A code stands for the quotients that round to it, such as 17 to 19 for e4m3's 18. If the element is 9, its
// scale then lies between 9 / 19 and 9 / 17. A tile's elements share a scale, so their ranges intersect, and
// a few dozen leave little room. Both ends belong to a range, so any tie rule and any sound way of dividing
// stay within it.
#pragma once

#include <array>

#include "verify/quantizer/tiles.h"

namespace mxref::verify::quantizer {

// What the quantizer saw: the input as it is given, or any f32 values that round to that.
enum class Seen : uint8_t { given, unrounded };

// The magnitudes that it can have seen for one that is given.
inline Range seen_as(const Tiles& tiles, Seen seen, float magnitude) {
  return seen == Seen::given ? Range{magnitude, magnitude} : rounding_to(tiles.input_format, magnitude);
}

// Tiles that hold NaN or Inf are not judged: they go with any scale.
class Reach {
 public:
  // Without `overflow`, both policies are within reach.
  Reach(const Tiles& tiles, Seen seen, std::optional<Overflow> overflow);

  const Range& of_tile(int64_t tile) const { return by_tile_[tile]; }
  bool admits(int64_t tile, float scale) const {
    return !std::isfinite(tiles_.amax[tile]) || by_tile_[tile].has(scale);
  }
  bool admits(const Scales& scales) const;

  // The elements whose codes are out of reach under `scales`.
  Mask wrong_codes(const Scales& scales) const;

  // How many elements have more than one code within reach under `scales`.
  int64_t open_codes(const Scales& scales) const;

 private:
  struct Code {
    Range quotients;  // Their magnitudes.
    float sign = 0;   // 0 if it says nothing of the element's.
  };

  Range of_element(int64_t element) const;

  const Tiles& tiles_;
  Seen seen_;
  std::array<Code, 256> codes_;
  std::vector<Range> by_tile_;
};

}  // namespace mxref::verify::quantizer
