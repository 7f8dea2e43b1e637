find_package(Eigen3 REQUIRED NO_MODULE)

mxref_library(verify)
target_link_libraries(mxref_verify PUBLIC mxref_io mxref_model mxref_device
                                   PRIVATE hwy::hwy mxref_simd_options Eigen3::Eigen)
mxref_embed(mxref_verify recorded_decodes ${PROJECT_SOURCE_DIR}/data/vectors/h100-triton/decode.safetensors)
# Without these the compiler keeps the loop over outputs scalar, for the sake of errno and of exception flags.
set_source_files_properties(diff/glances_on_cpu.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
