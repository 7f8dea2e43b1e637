mxref_test(device mxref_device ${CMAKE_DL_LIBS})

get_target_property(code_object mxref_device GFX950_CODE_OBJECT)
if(code_object)
  find_program(MXREF_OBJDUMP NAMES llvm-objdump-22 llvm-objdump PATHS /opt/rocm/llvm/bin REQUIRED)
  find_program(MXREF_READELF NAMES llvm-readelf-22 llvm-readelf PATHS /opt/rocm/llvm/bin REQUIRED)
  add_test(NAME gfx950_code_object COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/code_object.sh ${code_object}
                                           ${MXREF_OBJDUMP} ${MXREF_READELF})

  # It is compiled against HIP's own header, so that it has the real signatures and constants.
  find_path(MXREF_HIP_INCLUDE hip/hip_runtime_api.h PATHS /opt/rocm/include REQUIRED)
  add_library(hip_double MODULE hip_double/runtime.cc)
  mxref_compile_options(hip_double)
  target_compile_options(hip_double PRIVATE -O0)
  target_compile_definitions(hip_double PRIVATE __HIP_PLATFORM_AMD__)
  target_include_directories(hip_double SYSTEM PRIVATE ${MXREF_HIP_INCLUDE})
  target_link_libraries(hip_double PRIVATE mxref_device)

  target_sources(test_device PRIVATE hip_double/hip_test.cc)
  target_compile_definitions(test_device PRIVATE MXREF_HIP_DOUBLE="$<TARGET_FILE:hip_double>")
  add_dependencies(test_device hip_double)
endif()
