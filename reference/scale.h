// The e8m0 scale, and the scalar definition of dequantization.
#pragma once

#include <cstdint>

#include "reference/codec.h"

namespace mxref::inline reference {

// A scale byte b stands for 2^(b - 127).
enum class E8m0 : uint8_t { least = 0, one = 127, largest = 254, nan = 255 };

constexpr int exponent_of(E8m0 scale) { return static_cast<int>(scale) - 127; }

// How software reads the bytes 0 and 255.
enum class ScaleDecode : uint8_t {
  ocp,    // 2^-127 and NaN: the standard.
  exp2,   // 2^-127 and Inf: exp2(b - 127).
  shift,  // 0 and Inf: b << 23.
  flush,  // 0 and NaN: Triton through 3.8.
};
Names<ScaleDecode> names_of(ScaleDecode);

constexpr float scale_value(E8m0 scale, ScaleDecode how) {
  if (scale == E8m0::least && (how == ScaleDecode::ocp || how == ScaleDecode::exp2))
    return float_of(0x00400000);
  if (scale == E8m0::nan && (how == ScaleDecode::ocp || how == ScaleDecode::flush))
    return float_of(0x7FC00000);
  return float_of(static_cast<uint32_t>(scale) << 23);
}

// The bits of element * scale in f32.
constexpr uint32_t f32_product(Number element, float scale) {
  return encode_product(Format::f32, element, decode(Format::f32, bits_of(scale)));
}

// element * scale as a code of `out`: an f32 multiplication, then a cast. Under a power of two, the
// two steps give the exact product rounded once.
constexpr uint32_t dequantize_element(Format format, uint32_t code, float scale, Format out) {
  return convert(Format::f32, f32_product(decode(format, code), scale), out);
}

}  // namespace mxref::inline reference
