find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(mxref ${sources})
mxref_compile_options(mxref)
target_compile_options(mxref PRIVATE -O1)  # Nothing here is hot, and CLI11 is slow to optimise.
target_compile_definitions(mxref PRIVATE MXREF_VERSION="${PROJECT_VERSION}")
target_link_libraries(mxref PRIVATE CLI11::CLI11 mxref_verify mxref_sim)
set_target_properties(mxref PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS mxref COMPONENT program)
