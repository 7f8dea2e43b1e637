# find_package(mxref) gives the target mxref::mxref. The libraries are static, so what they link is needed too.
include(CMakeFindDependencyMacro)
find_dependency(Boost CONFIG COMPONENTS context)
find_dependency(Eigen3 NO_MODULE)
find_dependency(fmt)
find_dependency(hwy)
find_dependency(nlohmann_json)
find_dependency(OpenMP)
include(${CMAKE_CURRENT_LIST_DIR}/mxref-targets.cmake)
