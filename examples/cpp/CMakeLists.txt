cmake_minimum_required(VERSION 3.22)
project(mxref_example CXX)

find_package(mxref REQUIRED)
add_executable(example example.cc)
target_link_libraries(example PRIVATE mxref::mxref)
