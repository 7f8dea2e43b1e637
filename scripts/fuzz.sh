#!/usr/bin/env bash
# scripts/fuzz.sh SECONDS [NAME ...]   fuzzes the readers under ASan and UBSan: safetensors, npy, raw, config, plan.
# Needs ./run test's packages, libclang-rt-22-dev and libomp-22-dev. Finds land in build-fuzz.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
seconds=$1
shift
(($#)) || set -- safetensors npy raw config plan

cmake -B build-fuzz -GNinja -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_BUILD_TYPE=Fuzz -DMXREF_TESTS=ON -DMXREF_FUZZ=ON \
  -DMXREF_CUDA=OFF -DCMAKE_CXX_FLAGS='-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all'
cmake --build build-fuzz --target "${@/#/fuzz_}"

for name; do
  corpus=build-fuzz/corpus/$name
  mkdir -p "$corpus"
  seeds=tests/fuzz/seeds/$name
  [[ $name == config ]] && seeds=data/models
  OMP_NUM_THREADS=1 "build-fuzz/tests/fuzz/fuzz_$name" "$corpus" "$seeds" -max_total_time="$seconds" -max_len=4096 \
    -timeout=10 -malloc_limit_mb=256 -artifact_prefix="build-fuzz/$name-"
done
