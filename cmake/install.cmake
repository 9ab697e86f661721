# The component `cpp`: the static library, its headers, the CMake package and rushlight-run.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# A wheel has no use for it, but carries the program that `rushlight demo` runs.
if(SKBUILD)
  install(FILES examples/gpt.py DESTINATION rushlight/_examples COMPONENT python)
  return()
endif()

add_executable(rushlight-run runner/main.cpp)
target_link_libraries(rushlight-run PRIVATE rushlight)
target_link_options(rushlight-run PRIVATE $<$<CONFIG:Release>:-s>)

set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/rushlight)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rushlight)
install(TARGETS rushlight rushlight-run COMPONENT cpp)
install(DIRECTORY include/ src/ DESTINATION ${header_folder} COMPONENT cpp
        FILES_MATCHING PATTERN "*.h" PATTERN bindings EXCLUDE)
install(FILES ${generated}/all_ops.h DESTINATION ${header_folder}/generated COMPONENT cpp)
if(NOT ZLIB_FOUND)
  install(FILES $<TARGET_FILE:zlibstatic> DESTINATION ${CMAKE_INSTALL_LIBDIR}
          RENAME librushlight_zlib.a COMPONENT cpp)
endif()

configure_package_config_file(
  cmake/rushlight-config.cmake.in ${PROJECT_BINARY_DIR}/rushlight-config.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS header_folder CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/rushlight-config-version.cmake
                                 COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/rushlight-config.cmake
              ${PROJECT_BINARY_DIR}/rushlight-config-version.cmake
        DESTINATION ${package_folder} COMPONENT cpp)
