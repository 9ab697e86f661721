# Highway and fmt are used as headers alone, so nothing that we build needs them at run time.
include(FetchContent)

add_library(rushlight_dependencies INTERFACE)

# Takes the system's copy of `header`, or else downloads a pinned release.
function(use_headers name header repository tag folder)
  find_path(${name}_INCLUDE_DIR ${header})
  if(NOT ${name}_INCLUDE_DIR)
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON
                         SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(${name}_INCLUDE_DIR ${${name}_SOURCE_DIR}/${folder})
  endif()
  target_include_directories(rushlight_dependencies SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
endfunction()

use_headers(highway hwy/highway.h https://github.com/google/highway 1.0.3 .)
use_headers(fmt fmt/format.h https://github.com/fmtlib/fmt 9.1.0 include)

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
