find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
mxref_compile_options(_core)
target_compile_definitions(_core PRIVATE MXREF_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE mxref_cli)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)  # No symbol of ours meets one of the host's.
install(TARGETS _core DESTINATION mxref COMPONENT python EXCLUDE_FROM_ALL)

# <build>/python is a folder to import the package from.
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY mxref)
file(GLOB modules CONFIGURE_DEPENDS mxref/*.py)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mxref)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${CMAKE_CURRENT_BINARY_DIR}/mxref/${name} SYMBOLIC)
endforeach()
