# All installed headers in one file, which fails to compile if two of them give one name to different types.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ../../reference/*.h ../../model/*.h
     ../../verify/*.h ../../sim/*.h)
list(FILTER headers EXCLUDE REGEX "-inl\\.h$")
list(TRANSFORM headers REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" includes ${headers})
file(CONFIGURE OUTPUT all_headers.cc CONTENT "${includes}")
add_library(all_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/all_headers.cc)
target_link_libraries(all_headers PRIVATE mxref_all)

# The example, here so that the linter sees it, and then as a user builds it against an installed copy.
add_library(example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/example.cc)
target_link_libraries(example PRIVATE mxref_all)
add_test(NAME install COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR}
                              ${PROJECT_BINARY_DIR})
