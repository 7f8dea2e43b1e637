find_package(Catch2 REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support})
mxref_compile_options(test_support)
target_compile_options(test_support PRIVATE -O0)
target_compile_definitions(test_support PUBLIC MXREF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC mxref_reference Catch2::Catch2)

# Makes the program test_<name> of the .cc files in the present folder, linked with the further arguments.
function(mxref_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(test_${name} ${sources})
  mxref_compile_options(test_${name})
  target_compile_options(test_${name} PRIVATE -O1)
  target_link_libraries(test_${name} PRIVATE test_support ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
