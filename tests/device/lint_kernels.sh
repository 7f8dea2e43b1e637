#!/bin/sh
# Runs clang-tidy on the kernels as gfx950 code, and as CUDA code where the toolkit is installed. The build's
# compile commands hold them only as CPU code.
set -eu
cd "$(dirname "$0")/../.."
lint() { clang-tidy-22 --quiet device/kernels/kernels.hip -- -std=c++20 -nogpulib -I"$PWD" "$@"; }
lint -x hip --offload-arch=gfx950 --offload-device-only -nogpuinc
if [ -d /usr/local/cuda ]; then
  lint -x cuda --cuda-gpu-arch=sm_90 --cuda-device-only --cuda-path=/usr/local/cuda -Wno-unknown-cuda-version
fi
