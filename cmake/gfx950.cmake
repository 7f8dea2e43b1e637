# Compiles the kernels into a gfx950 code object, and sets `gfx950_code_object` to its path.
# CMake's own HIP language would need all of ROCm; this needs a clang that knows the chip, and lld.
option(MXREF_REQUIRE_GFX950 "Fail if no compiler for gfx950 is found" OFF)
find_program(MXREF_HIP_COMPILER NAMES amdclang++ clang++-22 clang++-21 clang++-20 PATHS /opt/rocm/bin
             DOC "A clang that compiles for gfx950")

set(hip_flags -x hip --offload-arch=gfx950 --offload-device-only --no-gpu-bundle-output -nogpulib -nogpuinc
              -std=c++20 -O3 -ffp-contract=off -fno-strict-aliasing -I${PROJECT_SOURCE_DIR})

# An older ROCm has the compiler, but not the chip's instructions.
set(hip_status "none was found")
if(MXREF_HIP_COMPILER)
  execute_process(COMMAND ${MXREF_HIP_COMPILER} ${hip_flags} -o ${CMAKE_CURRENT_BINARY_DIR}/trial.hsaco
                          ${CMAKE_CURRENT_SOURCE_DIR}/wave/gfx950.h
                  RESULT_VARIABLE hip_status OUTPUT_QUIET ERROR_QUIET)
endif()

if(hip_status EQUAL 0)
  set(gfx950_code_object ${PROJECT_BINARY_DIR}/kernels-gfx950.hsaco)
  add_custom_command(OUTPUT ${gfx950_code_object} DEPENDS ${kernel_source} ${kernel_headers} VERBATIM
                     COMMAND ${MXREF_HIP_COMPILER} ${hip_flags} -Wall -Wextra -o ${gfx950_code_object} ${kernel_source}
                     COMMENT "Compiling the kernels for gfx950")
elseif(MXREF_REQUIRE_GFX950)
  message(FATAL_ERROR "No compiler for gfx950: install clang-22 and lld-22, or set MXREF_HIP_COMPILER "
                      "(now ${MXREF_HIP_COMPILER}) to ROCm 7's amdclang++")
else()
  message(STATUS "No compiler for gfx950: building without the hip back end")
endif()
