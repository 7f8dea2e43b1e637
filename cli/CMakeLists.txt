find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(mxref_cli STATIC ${sources})
mxref_compile_options(mxref_cli)
target_compile_options(mxref_cli PRIVATE -O1)  # Nothing here is hot, and CLI11 is slow to optimise.
target_compile_definitions(mxref_cli PRIVATE MXREF_VERSION="${PROJECT_VERSION}")
target_link_libraries(mxref_cli PUBLIC mxref_all PRIVATE CLI11::CLI11)

add_executable(mxref main.cc)
mxref_compile_options(mxref)
target_link_libraries(mxref PRIVATE mxref_cli)
set_target_properties(mxref PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS mxref COMPONENT program)
