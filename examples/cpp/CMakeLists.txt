# Builds against an installed Rushlight: see docs/cpp.md.
cmake_minimum_required(VERSION 3.24)
project(rushlight_examples LANGUAGES CXX)

find_package(rushlight 0.1 REQUIRED)

foreach(example train serve)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE rushlight::rushlight)
endforeach()
