// Every kernel: its name in the code objects, and its type in all.h.
#pragma once

// clang-format off
#define MXREF_LINEAR_TILES(Y, X) \
  Y(X, 16x8) Y(X, 48x8) Y(X, 64x8) Y(X, 16x32) Y(X, 64x32) Y(X, 48x64) Y(X, 64x64) Y(X, 128x128)
#define MXREF_LINEAR_KERNELS(X, tile) \
  X(bf16_gemm_##tile,    LinearGemm<kLinear##tile, Format::bf16>) \
  X(fused_gemm_##tile,   LinearGemm<kLinear##tile, Format::e4m3>)

#define MXREF_KERNELS(X) \
  X(dequantize,          Dequantize) \
  X(quantize,            Quantize) \
  X(upcast_scales,       Elementwise<UpcastScales>) \
  X(chain_codes_to_f32,  Elementwise<CodesToF32>) \
  X(chain_bytes_to_f32,  Elementwise<BytesToF32>) \
  X(chain_subtract,      Elementwise<SubtractBias>) \
  X(chain_exp2,          Elementwise<Exp2>) \
  X(chain_multiply,      Elementwise<MultiplyByScales>) \
  X(chain_f32_to_bf16,   Elementwise<F32ToBf16>) \
  MXREF_LINEAR_TILES(MXREF_LINEAR_KERNELS, X) \
  X(scaled_gemm_fp8_16,  ScaledGemm<kScaled16, Format::e4m3, ScaledBy::instruction>) \
  X(scaled_gemm_fp8_32,  ScaledGemm<kScaled32, Format::e4m3, ScaledBy::instruction>) \
  X(scaled_gemm_fp4_16,  ScaledGemm<kScaled16, Format::e2m1, ScaledBy::instruction>) \
  X(scaled_gemm_fp4_32,  ScaledGemm<kScaled32, Format::e2m1, ScaledBy::instruction>) \
  X(block_gemm_16,       ScaledGemm<kScaled16, Format::e4m3, ScaledBy::software>) \
  X(block_gemm_32,       ScaledGemm<kScaled32, Format::e4m3, ScaledBy::software>) \
  X(model_decode,        Elementwise<DecodeTerms>) \
  X(model_passes,        ModelPasses) \
  X(model_add,           Elementwise<AddSums>) \
  X(model_add_scaled,    Elementwise<AddScaledTile>) \
  X(model_finish,        Elementwise<FinishOutputs>) \
  X(glance_decode,       Elementwise<DecodeValues>) \
  X(glances,             Glances) \
  X(probe_scaled_mfma,   ProbeScaledMfma) \
  X(probe_bf16_mma,      ProbeBf16Mma) \
  X(probe_convert,       ProbeConvert)
// clang-format on
