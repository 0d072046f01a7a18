# What `cmake --install` puts under a prefix, or else what the wheel has beside the files in python/.
if(SKBUILD)
  set(TENON_WHEEL_PACKAGE jax_plugins/tenon CACHE STRING "The Python package that holds the library")
  # A wheel cannot hold the links that a soname needs.
  install(TARGETS tenon_library LIBRARY DESTINATION ${TENON_WHEEL_PACKAGE})
  install(TARGETS tenon_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The interface only ever grows, so this number stays.
set_target_properties(tenon_library tenon_blas PROPERTIES SOVERSION 0)
set_target_properties(tenon_blas PROPERTIES EXPORT_NAME blas)
install(TARGETS tenon_library tenon_blas EXPORT tenon INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tenon_command)
install(DIRECTORY include/tenon TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)
write_basic_package_version_file(tenon-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT tenon NAMESPACE tenon:: FILE tenon-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/tenon-config-version.cmake DESTINATION ${package_folder})

# Paths start from the file's own folder, so that the prefix may be chosen when installing, or be moved later.
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
function(tenon_install_pkg_config name library description)
  file(CONFIGURE OUTPUT ${name}.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@headers@

Name: @name@
Description: @description@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -l@library@
]])
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
tenon_install_pkg_config(tenon tenon "An array compiler and runtime")
tenon_install_pkg_config(tenon-blas tenon_blas "The BLAS symbols of Tenon, to link in front of a full BLAS")
