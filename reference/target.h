// The arithmetics that tl.dot_scaled can have.
#pragma once

#include <cstdint>

#include "reference/matrix_unit.h"
#include "reference/order.h"

namespace mxref::inline reference {

enum class Target : uint8_t {
  exact,
  gfx950,
  gfx950_bf16,
  gfx942_bf16,
  gfx942_fp8,
  sm90_bf16,
  sm90_fp8,
  gfx942_bf16_v1,  // gfx942's unit on operands that are dequantized as sm90_bf16's are.
};
Names<Target> names_of(Target);

// Where a hardware target applies the scales.
enum class Scaling : uint8_t {
  automatic,   // `software` for float scales, tiles wider than 32, and the -fp8 targets; else `dot_scaled`.
  dot_scaled,  // As tl.dot_scaled does: in the instruction, or to the operands beforehand.
  software,    // After each tile's unscaled dot: acc += (dot * a_scale) * b_scale, in f32.
};
Names<Scaling> names_of(Scaling);

// A hardware target worked out for one pair of operands: plain data for the scalar, SIMD and GPU code.
struct Arithmetic {
  enum class Scales : uint8_t { in_unit, on_operands, after_tiles };

  MatrixUnit unit = MatrixUnit::gfx950_fp8;
  Scales scales = Scales::in_unit;
  bool widens = false;                // Operands are first rounded to
  Format wide_format = Format::bf16;  // this format,
  bool narrow_scale = false;          // and so is the scale, before it multiplies them.
  int64_t scale_width = kKMultiple;   // For after_tiles: the k that share both scales.
  ScaleDecode scale_decode = ScaleDecode::ocp;
  bool fp16_ovfl = false;
  Order order;
  Format out = Format::f32;
  bool widens_by_bits = false;  // With Triton's shortcuts on gfx942: see loses_specials and truncates.
};

}  // namespace mxref::inline reference
