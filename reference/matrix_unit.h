// The table of matrix units. The scalar, SIMD and GPU code and the error bound all read it, so a new unit of
// a known family is a name in MatrixUnit and a row in spec().
#pragma once

#include <cstdint>

#include "reference/cdna.h"
#include "reference/hopper.h"

namespace mxref::inline reference {

enum class MatrixUnit : uint8_t {
  gfx950_fp8,      // The f8f6f4 instructions, scaled or not, with an operand of 8 bits,
  gfx950_fp6_fp4,  // and with none.
  cdna_16bit,      // bf16 and f16, on gfx950 and gfx942.
  gfx942_fp8,
  sm90_16bit,
  sm90_fp8,
  count,  // Not a unit.
};

// Every unit's products a pass divide this.
inline constexpr int kLongestPass = 32;

enum class UnitFamily : uint8_t { cdna, hopper };

enum class UnitInput : uint8_t {
  mx,    // Elements of 8 bits or fewer, with an e8m0 scale for each block.
  fp8,   // Elements of 8 bits, without scales.
  wide,  // bf16 or f16.
};

// What the error bound of docs/tolerance.md has to allow a unit.
enum class UnitError : uint8_t {
  like_f32,       // No more than an f32 sum of its products in the worst order.
  cuts_products,  // That, and up to UnitSpec::cut_share of the products' magnitudes.
  unbounded,      // Too much for a useful bound, so outputs are judged around the unit's own sums.
};

struct UnitSpec {
  constexpr UnitSpec(CdnaUnit unit, UnitInput takes, UnitError errs)
      : family(UnitFamily::cdna),
        input(takes),
        error(errs),
        products(unit.products),
        nan_bits(unit.nan_bits),
        cdna(unit) {}
  constexpr UnitSpec(HopperUnit unit, UnitInput takes, UnitError errs)
      : family(UnitFamily::hopper),
        input(takes),
        error(errs),
        products(unit.products),
        nan_bits(unit.nan_bits),
        hopper(unit) {}

  UnitFamily family;
  UnitInput input;
  UnitError error;
  int products;  // Of a pass.
  uint32_t nan_bits;
  union {  // The family's own. Reading the other does not compile where the unit is a constant.
    CdnaUnit cdna;
    HopperUnit hopper;
  };

  // The unit's NaN in an output of 16 or 32 bits: the same sign, and the first bits of the same payload.
  constexpr uint32_t nan_code(Format out) const {
    const FormatSpec f32 = spec(Format::f32);
    const FormatSpec narrow = spec(out);
    const uint32_t sign = (nan_bits & f32.sign_bit()) != 0 ? narrow.sign_bit() : 0;
    const uint32_t payload = nan_bits % (1U << f32.mantissa_bits);
    return sign | narrow.nan_code() | payload >> (f32.mantissa_bits - narrow.mantissa_bits);
  }

  // For UnitError::cuts_products. The largest product of a group loses nothing, and each of the others less
  // than 2^-kept_bits of the largest.
  constexpr double cut_share() const {
    return (cdna.group_size() - 1) / static_cast<double>(1 << cdna.kept_bits);
  }
};

constexpr UnitSpec spec(MatrixUnit unit) {
  constexpr UnitInput mx = UnitInput::mx;
  constexpr UnitInput fp8 = UnitInput::fp8;
  constexpr UnitInput wide = UnitInput::wide;
  // clang-format off
  switch (unit) {
    //                                       products, groups, interleaved, kept bits, far c, overflow
    case MatrixUnit::gfx950_fp8:     return {CdnaUnit{16, 2, false, 13, true,  false, kCdnaNan}, mx,   UnitError::cuts_products};
    case MatrixUnit::gfx950_fp6_fp4: return {CdnaUnit{32, 4, false, 13, true,  false, kCdnaNan}, mx,   UnitError::cuts_products};
    case MatrixUnit::cdna_16bit:     return {CdnaUnit{8,  1, false, 24, false, true,  kCdnaNan}, wide, UnitError::like_f32};
    case MatrixUnit::gfx942_fp8:     return {CdnaUnit{16, 2, true,  24, true,  false, kCdnaNan}, fp8,  UnitError::like_f32};
    //                                       products, kept bits, result bits
    case MatrixUnit::sm90_16bit:     return {HopperUnit{16, 25, 23, kHopperNan}, wide, UnitError::like_f32};
    case MatrixUnit::sm90_fp8:       return {HopperUnit{32, 13, 13, kHopperNan}, fp8,  UnitError::unbounded};
    case MatrixUnit::count:          break;
  }
  // clang-format on
  __builtin_unreachable();
}

// The unit that gfx950's f8f6f4 instructions use for these operands.
constexpr MatrixUnit gfx950_unit(Format a, Format b) {
  return spec(a).bits() < 8 && spec(b).bits() < 8 ? MatrixUnit::gfx950_fp6_fp4 : MatrixUnit::gfx950_fp8;
}

// One pass of a unit, by its family's scalar definition. The scales are 1 unless it takes UnitInput::mx. The
// unit is an ordinary value here: a copy of the definition for each would make the GPU code spill registers.
constexpr uint32_t unit_pass(const UnitSpec& unit, const Number* a, const Number* b, uint32_t c_bits,
                             E8m0 a_scale = E8m0::one, E8m0 b_scale = E8m0::one) {
  if (unit.family == UnitFamily::hopper) return hopper_step(unit.hopper, a, b, c_bits);
  return cdna_pass(unit.cdna, a, b, c_bits, a_scale, b_scale);
}

// A unit's CdnaUnit or HopperUnit.
template <MatrixUnit kUnit>
constexpr auto parameters_of() {
  constexpr UnitSpec kSpec = spec(kUnit);
  if constexpr (kSpec.family == UnitFamily::cdna) {
    return kSpec.cdna;
  } else {
    return kSpec.hopper;
  }
}

// Calls `visit` with `unit` as a constant, so that the fast code is compiled anew for each unit:
//   visit_unit(how.unit, [&]<MatrixUnit kUnit>() { ... parameters_of<kUnit>() ... });
template <int kRow = 0, class Visit>
constexpr auto visit_unit(MatrixUnit unit, const Visit& visit) {
  constexpr auto kUnit = static_cast<MatrixUnit>(kRow);
  static_assert(kLongestPass % spec(kUnit).products == 0);
  if constexpr (kRow + 1 < static_cast<int>(MatrixUnit::count)) {
    if (unit != kUnit) return visit_unit<kRow + 1>(unit, visit);
  }
  return visit.template operator()<kUnit>();
}

}  // namespace mxref::inline reference
