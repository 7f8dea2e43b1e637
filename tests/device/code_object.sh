#!/bin/sh
# Checks the gfx950 code object: each kernel has the instructions that it is written for, and nothing spills.
# Usage: code_object.sh CODE_OBJECT OBJDUMP READELF
set -eu
code=$("$2" -d "$1")
notes=$("$3" --notes "$1")
status=0

# has KERNELS INSTRUCTION: some kernel's name matches the first pattern, and each that does has the second.
has() {
  printf '%s\n' "$code" | awk -v kernels="^<$1>:" -v instruction="$2" '
    $2 ~ /^<.*>:$/ { kernel = $2; if (kernel ~ kernels) { lacks[kernel] = 1; matched = 1 } }
    $0 ~ instruction { delete lacks[kernel] }
    END {
      if (!matched) print "no kernel matches", kernels
      for (kernel in lacks) { print kernel, "has no", instruction; matched = 0 }
      exit !matched
    }' || status=1
}

has 'scaled_gemm_.*_16' v_mfma_scale_f32_16x16x128_f8f6f4
has 'scaled_gemm_.*_32' v_mfma_scale_f32_32x32x64_f8f6f4
has 'scaled_gemm_fp4_.*' 'v_mfma_scale.* cbsz:4'
has block_gemm_16 'v_mfma.*16x16x128_f8f6f4'
has block_gemm_32 'v_mfma.*32x32x64_f8f6f4'
has '(scaled|block)_gemm_.*32' ds_read_b128
has '(bf16|fused)_gemm_.*' v_mfma_f32_16x16x32_bf16
has '.*_gemm_.*' global_load_dwordx4
has '(dequantize|fused_gemm_.*|probe_convert)' v_cvt_scalef32_pk_bf16_fp8
has dequantize global_store_dwordx4
has quantize v_cvt_scalef32_pk_fp8_f32
has probe_scaled_mfma 'v_mfma_scale_f32_32x32x64_f8f6f4.* cbsz:3 blgp:2'
has 'probe_.*' 's_setreg_imm32_b32 hwreg.HW_REG_MODE, 23, 1'

# Only model_passes has private memory: the arrays of the scalar definition, which it calls for Inf and NaN.
printf '%s\n' "$notes" | awk '
  $1 == ".name:" { kernel = $2 }
  $1 ~ /_spill_count:$/ { seen = 1 }
  $1 ~ /_spill_count:$/ || ($1 == ".private_segment_fixed_size:" && kernel != "model_passes") {
    if ($2 != 0) { print kernel, $1, $2; bad = 1 }
  }
  END { exit bad || !seen }' || status=1
# The reference keeps subnormals, and so must every kernel.
"$2" -D --section=.rodata "$1" | awk '
  $1 == ".amdhsa_float_denorm_mode_32" { seen = 1; if ($2 != 3) { print "a kernel flushes subnormals"; bad = 1 } }
  END { exit bad || !seen }' || status=1
exit $status
