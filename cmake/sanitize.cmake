# -DRUSHLIGHT_SANITIZE=address (with UBSan) or =thread, for clang and CMAKE_BUILD_TYPE=None.
set(RUSHLIGHT_SANITIZE "" CACHE STRING "Build with a sanitizer: address or thread")
if(NOT RUSHLIGHT_SANITIZE)
  return()
endif()

if(RUSHLIGHT_SANITIZE STREQUAL address)
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=address,undefined -D_GLIBCXX_ASSERTIONS"
         " -fno-sanitize=vptr,function,object-size -fsanitize-address-use-after-return=never"
         " -fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/sanitize_ignored.txt")
elseif(RUSHLIGHT_SANITIZE STREQUAL thread)
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=thread")
else()
  message(FATAL_ERROR "RUSHLIGHT_SANITIZE is '${RUSHLIGHT_SANITIZE}': expected address or thread")
endif()
string(APPEND CMAKE_CXX_FLAGS " -gline-tables-only -fno-omit-frame-pointer")
foreach(kind EXE MODULE)
  string(APPEND CMAKE_${kind}_LINKER_FLAGS " -fuse-ld=mold")
endforeach()

# Highway's own assertions need its library, and the portable target is to be the one gcc gets.
target_compile_definitions(rushlight_dependencies INTERFACE HWY_IS_DEBUG_BUILD=0
                                                            HWY_BROKEN_EMU128=1)
# These builds run where they are made, so they leave out kernels that this CPU cannot run.
file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512f LIMIT_COUNT 1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64" AND NOT has_avx512)
  target_compile_definitions(rushlight_dependencies INTERFACE HWY_BROKEN_TARGETS=HWY_AVX3
                                                              N_AVX3=N_AVX2)
endif()

# Instrumented code takes three times as long to build at -O1, so only the hot folders get it.
set(hot_sources ${sources})
list(FILTER hot_sources INCLUDE REGEX "^src/(core|graph|io|kernels)/")
set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS "")
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O1
                                                      SKIP_PRECOMPILE_HEADERS ON)

# The fuzzers link this same library, and steer by the coverage of the parsers alone.
if(RUSHLIGHT_SANITIZE STREQUAL address)
  set(parser_sources ${sources})
  list(FILTER parser_sources INCLUDE REGEX "^src/(io/|graph/|export/runtime/|core/schema)")
  set_property(SOURCE ${parser_sources} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  set_property(SOURCE ${parser_sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endif()

# Precompiling these halves the build. ccache can reuse nothing that depends on the result.
set(standard_headers
    algorithm array atomic bit charconv cmath concepts cstring functional limits map memory mutex
    numbers numeric optional set string string_view tuple unordered_map unordered_set utility vector)
list(TRANSFORM standard_headers REPLACE ".+" "<\\0>")
foreach(target rushlight _C)
  if(TARGET ${target})
    target_precompile_headers(${target} PRIVATE ${standard_headers})
    set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER "")
  endif()
endforeach()

# A Python that carries the sanitizer's runtime, so that its children do, and other programs do
# not. It keeps the standard `operator new`, which throws where the sanitizer's would abort.
if(RUSHLIGHT_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module Development.Embed)
  add_executable(python tools/sanitized_python.cpp)
  # In its C++ mode, clang 14 ignores -fno-sanitize-link-c++-runtime.
  target_link_options(python PRIVATE --driver-mode=gcc)
  target_link_libraries(python PRIVATE Python::Python stdc++)
endif()
