mxref_test(suite mxref_verify)

# The kernels, the cpu back end and the suite once more, under ASan and UBSan. These objects take the place of
# the libraries' own.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/device/*.cc ${PROJECT_SOURCE_DIR}/device/backend/cpu.cc
     ${PROJECT_SOURCE_DIR}/device/backend/kernel_table.cc ${PROJECT_SOURCE_DIR}/device/wave/*.cc
     ${PROJECT_SOURCE_DIR}/verify/suite/*.cc)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_library(sanitized_objects OBJECT ${sources})
set_target_properties(sanitized_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(sanitized_objects PRIVATE -O1 -ffp-contract=off ${sanitizers})
target_link_libraries(sanitized_objects PUBLIC mxref_verify)

add_executable(test_sanitized sanitized/main.cc)
mxref_compile_options(test_sanitized)
target_link_options(test_sanitized PRIVATE ${sanitizers})
target_link_libraries(test_sanitized PRIVATE sanitized_objects)
add_test(NAME sanitized COMMAND test_sanitized)

# Thousands of short launches: threads that spin between them would starve the tests that run beside these.
set_tests_properties(suite sanitized PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
