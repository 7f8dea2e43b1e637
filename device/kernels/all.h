// The kernels of list.h, with their tilings.
#pragma once

#include "device/kernels/dequantize.h"
#include "device/kernels/elementwise.h"
#include "device/kernels/linear_gemm.h"
#include "device/kernels/list.h"
#include "device/kernels/model_dot.h"
#include "device/kernels/probes.h"
#include "device/kernels/quantize.h"
#include "device/kernels/scaled_gemm.h"

namespace mxref::kernels {

inline constexpr LinearTiling kLinear8 = {
    .n = 16, .m = 8, .row_groups = 1, .panels = 4, .tile_k = 128, .stages = 3};
inline constexpr LinearTiling kLinear64 = {
    .n = 48, .m = 64, .row_groups = 1, .panels = 8, .tile_k = 32, .stages = 3};

inline constexpr ScaledTiling kScaled16 = {.width = 16, .tiles = 1, .waves = 1};
inline constexpr ScaledTiling kScaled32 = {.width = 32, .tiles = 2, .waves = 2};

#define MXREF_ALIAS(name, ...) using name##_kernel = __VA_ARGS__;
MXREF_KERNELS(MXREF_ALIAS)
#undef MXREF_ALIAS

}  // namespace mxref::kernels
