# What `cmake --install` leaves for find_package(mxref).
include(CMakePackageConfigHelpers)

add_library(mxref_all INTERFACE)
set_target_properties(mxref_all PROPERTIES EXPORT_NAME mxref)
target_link_libraries(mxref_all INTERFACE mxref_verify mxref_sim)
install(TARGETS mxref_all EXPORT mxref COMPONENT library)
add_library(mxref::mxref ALIAS mxref_all)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/mxref)
install(EXPORT mxref NAMESPACE mxref:: FILE mxref-targets.cmake DESTINATION ${package_folder} COMPONENT library)
write_basic_package_version_file(mxref-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/mxref-config.cmake ${PROJECT_BINARY_DIR}/mxref-config-version.cmake
        DESTINATION ${package_folder} COMPONENT library)
