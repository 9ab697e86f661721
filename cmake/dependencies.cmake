# Highway, fmt and KISS FFT are used as headers alone, so nothing needs them at run time.
include(FetchContent)

add_library(rushlight_dependencies INTERFACE)

# FetchContent's own failure is a page of git's errors that names no remedy.
function(require_reachable repository package)
  find_package(Git QUIET)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env GIT_TERMINAL_PROMPT=0
                          ${GIT_EXECUTABLE} ls-remote ${repository} HEAD
                  TIMEOUT 30 RESULT_VARIABLE failure OUTPUT_QUIET ERROR_QUIET)
  if(failure)
    message(FATAL_ERROR "The headers of ${package} are not installed, and git cannot fetch "
                        "${repository} in their place. On Debian or Ubuntu, run:\n"
                        "  apt-get install libhwy-dev libfmt-dev libkissfft-dev zlib1g-dev\n")
  endif()
endfunction()

# Takes the system's copy of `header`, or else downloads a pinned release.
function(use_headers name package header repository tag folder)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES ${name})
  if(NOT ${name}_INCLUDE_DIR)
    if(NOT EXISTS ${FETCHCONTENT_BASE_DIR}/${name}-src/${folder}/${header})
      require_reachable(${repository} ${package})
    endif()
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON
                         SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(${name}_INCLUDE_DIR ${${name}_SOURCE_DIR}/${folder})
  endif()
  target_include_directories(rushlight_dependencies SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
endfunction()

use_headers(highway libhwy-dev hwy/highway.h https://github.com/google/highway 1.0.3 .)
use_headers(fmt libfmt-dev fmt/format.h https://github.com/fmtlib/fmt 9.1.0 include)
use_headers(kissfft libkissfft-dev kissfft.hh https://github.com/mborgerding/kissfft 131.1.0 .)

find_package(ZLIB)
if(ZLIB_FOUND)
  target_link_libraries(rushlight_dependencies INTERFACE ZLIB::ZLIB)
else()
  if(NOT EXISTS ${FETCHCONTENT_BASE_DIR}/zlib-src/zlib.h)
    require_reachable(https://github.com/madler/zlib zlib1g-dev)
  endif()
  set(ZLIB_BUILD_EXAMPLES OFF CACHE BOOL "")
  FetchContent_Declare(zlib GIT_REPOSITORY https://github.com/madler/zlib GIT_TAG v1.3.1
                       GIT_SHALLOW ON)
  FetchContent_MakeAvailable(zlib)
  target_link_libraries(rushlight_dependencies INTERFACE zlibstatic)
endif()

find_package(Threads REQUIRED)
target_link_libraries(rushlight_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(
  rushlight_dependencies
  INTERFACE FMT_HEADER_ONLY HWY_COMPILE_ALL_ATTAINABLE
            "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

if(RUSHLIGHT_PYTHON)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
endif()
