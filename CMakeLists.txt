cmake_minimum_required(VERSION 3.24)
project(rushlight VERSION 0.1.0 LANGUAGES CXX)

option(RUSHLIGHT_PYTHON "Build the Python extension" OFF)
option(RUSHLIGHT_TESTS "Build the C++ tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

if(RUSHLIGHT_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
endif()
include(cmake/dependencies.cmake)

# Without contraction, a result does not depend on which products the compiler chose to fuse.
add_compile_options(-Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno
                    -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-fvect-cost-model=dynamic -Wno-maybe-uninitialized)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    # Makes the dispatch's thread-local state nearly free in a shared object.
    add_compile_options(-mtls-dialect=gnu2)
  endif()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/*.cpp)
file(GLOB_RECURSE op_headers CONFIGURE_DEPENDS src/ops/*.h)
file(GLOB generator tools/*.py)

set(generated ${PROJECT_BINARY_DIR}/generated)
foreach(source IN LISTS sources)
  list(APPEND used_ops_headers ${generated}/used/${source}.h)
  set_property(SOURCE src/${source} PROPERTY COMPILE_DEFINITIONS
               RUSHLIGHT_USED_OPS="generated/used/${source}.h")
endforeach()
list(TRANSFORM sources PREPEND src/)

add_custom_command(
  OUTPUT ${generated}/stamp
  BYPRODUCTS ${generated}/all_ops.h ${generated}/table.cpp ${used_ops_headers}
  COMMAND Python::Interpreter -B ${PROJECT_SOURCE_DIR}/tools/generate_ops.py
          ${PROJECT_SOURCE_DIR}/src ${generated}
  COMMAND ${CMAKE_COMMAND} -E touch ${generated}/stamp
  DEPENDS ${sources} ${op_headers} ${generator}
  COMMENT "Reading the operator blocks")
add_custom_target(generated_ops DEPENDS ${generated}/stamp)
set_property(SOURCE ${generated}/table.cpp PROPERTY COMPILE_DEFINITIONS
             RUSHLIGHT_USED_OPS="generated/used/ops/table.cpp.h")

set(revision v${PROJECT_VERSION})
find_package(Git QUIET)
if(Git_FOUND AND EXISTS ${PROJECT_SOURCE_DIR}/.git/logs/HEAD)
  execute_process(COMMAND ${GIT_EXECUTABLE} rev-parse HEAD WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                  OUTPUT_VARIABLE revision OUTPUT_STRIP_TRAILING_WHITESPACE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS .git/logs/HEAD)
endif()
set_property(SOURCE src/core/revision.cpp APPEND PROPERTY COMPILE_DEFINITIONS
             RUSHLIGHT_REVISION="${revision}")

set(kernel_sources ${sources})
list(FILTER kernel_sources INCLUDE REGEX "^src/kernels/")
set_property(SOURCE ${kernel_sources} PROPERTY COMPILE_OPTIONS -O3)
# A loop of a few instructions runs at half speed where it crosses a cache line.
set_property(SOURCE src/kernels/arithmetic.cpp src/kernels/convert.cpp src/kernels/pointwise.cpp
             APPEND PROPERTY COMPILE_OPTIONS -falign-loops=64)

# These run once for each graph, so they are built for a quick build and a small library.
set(compiler_sources ${sources})
list(FILTER compiler_sources INCLUDE REGEX "^src/(graph/passes|export|bindings/(graph|export))/")
set_property(SOURCE ${compiler_sources} PROPERTY COMPILE_OPTIONS -O1)

set(library_sources ${sources})
list(FILTER library_sources EXCLUDE REGEX "^src/bindings/")
add_library(rushlight STATIC ${library_sources} ${generated}/table.cpp)
add_library(rushlight::rushlight ALIAS rushlight)
add_dependencies(rushlight generated_ops)
target_compile_features(rushlight PUBLIC cxx_std_20)
target_include_directories(rushlight PUBLIC src ${PROJECT_BINARY_DIR})
target_include_directories(rushlight SYSTEM PRIVATE third_party)
target_link_libraries(rushlight PRIVATE rushlight_dependencies)

if(RUSHLIGHT_PYTHON)
  set(binding_sources ${sources})
  list(FILTER binding_sources INCLUDE REGEX "^src/bindings/")
  nanobind_add_module(_C NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
  # Libraries of custom operators link against the extension, so it exports all of the library.
  # Its own calls stay direct.
  target_link_libraries(_C PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,rushlight>)
  target_link_options(_C PRIVATE -Wl,-Bsymbolic)
  # See src/bindings/late_threads.cpp.
  foreach(name PyObject_Call PyObject_Vectorcall PyObject_VectorcallMethod PyObject_GetAttr
               PyImport_ImportModule PyIter_Next PyErr_WarnEx PyEval_SaveThread PyEval_RestoreThread
               PyGILState_Ensure PyGILState_Check)
    target_link_options(_C PRIVATE -Wl,--wrap=${name})
  endforeach()
  target_include_directories(_C SYSTEM PRIVATE third_party)
  add_custom_target(stubs ALL COMMAND Python::Interpreter -B ${PROJECT_SOURCE_DIR}/tools/generate_stubs.py
                                      ${PROJECT_SOURCE_DIR}/src ${generated}/stubs)
  install(TARGETS _C LIBRARY DESTINATION rushlight COMPONENT python)
  install(DIRECTORY ${generated}/stubs/ DESTINATION rushlight/_C COMPONENT python)
endif()

include(cmake/install.cmake)

if(RUSHLIGHT_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(rushlight_tests ${test_sources})
  target_link_libraries(rushlight_tests PRIVATE rushlight GTest::gtest_main)
endif()

include(cmake/sanitize.cmake)
include(cmake/fuzz.cmake)
