// The kernels of list.h, with their tilings.
#pragma once

#include "device/kernels/dequantize.h"
#include "device/kernels/elementwise.h"
#include "device/kernels/glances.h"
#include "device/kernels/linear_gemm.h"
#include "device/kernels/list.h"
#include "device/kernels/model_dot.h"
#include "device/kernels/probes.h"
#include "device/kernels/quantize.h"
#include "device/kernels/scaled_gemm.h"

namespace mxref::device::kernels {

// Tuned on an H100.
// clang-format off
//                                                n    m  row_groups panels tile_k stages loaders
inline constexpr LinearTiling kLinear16x8    = { 16,   8, 1,         8,      64,   5,     4};
inline constexpr LinearTiling kLinear48x8    = { 48,   8, 1,         8,      32,   6,     4};
inline constexpr LinearTiling kLinear64x8    = { 64,   8, 1,         8,      32,   6,     4};
inline constexpr LinearTiling kLinear16x32   = { 16,  32, 1,         4,      64,   4,     4};
inline constexpr LinearTiling kLinear64x32   = { 64,  32, 1,         8,      32,   4,     4};
inline constexpr LinearTiling kLinear48x64   = { 48,  64, 1,         4,      32,   4,     2};
inline constexpr LinearTiling kLinear64x64   = { 64,  64, 1,         4,      32,   6,     4};
inline constexpr LinearTiling kLinear128x128 = {128, 128, 4,         1,     128,   3,     4};
// clang-format on

inline constexpr ScaledTiling kScaled16 = {.width = 16, .tiles = 1, .waves = 1};
inline constexpr ScaledTiling kScaled32 = {.width = 32, .tiles = 2, .waves = 2};

#define MXREF_ALIAS(name, ...) using name##_kernel = __VA_ARGS__;
MXREF_KERNELS(MXREF_ALIAS)
#undef MXREF_ALIAS

}  // namespace mxref::device::kernels
