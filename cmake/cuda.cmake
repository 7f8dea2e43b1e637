# Compiles the kernels into an sm_90 code object, and sets `sm90_code_object` to its path.
# Nothing of CUDA is linked: the driver is loaded at run time.
option(MXREF_CUDA "Build the cuda back end if nvcc is found" ON)
find_program(MXREF_NVCC nvcc PATHS /usr/local/cuda/bin DOC "nvcc, of CUDA 12 or later")

set(cuda_flags -x cu -cubin -arch=sm_90 -std=c++20 --expt-relaxed-constexpr -fmad=false -I${PROJECT_SOURCE_DIR})

# An nvcc before CUDA 12 refuses these flags.
set(cuda_status "not wanted, or not found")
if(MXREF_CUDA AND MXREF_NVCC)
  execute_process(COMMAND ${MXREF_NVCC} ${cuda_flags} --dryrun ${kernel_source}
                  RESULT_VARIABLE cuda_status OUTPUT_QUIET ERROR_QUIET)
endif()

if(cuda_status EQUAL 0)
  set(sm90_code_object ${PROJECT_BINARY_DIR}/kernels-sm90.cubin)
  add_custom_command(OUTPUT ${sm90_code_object} DEPENDS ${kernel_source} ${kernel_headers} VERBATIM
                     COMMAND ${MXREF_NVCC} ${cuda_flags} -o ${sm90_code_object} ${kernel_source}
                     COMMENT "Compiling the kernels for sm_90")
else()
  message(STATUS "Building without the cuda back end")
endif()
