# libtenon_blas.so stands alone, so that it can be preloaded, and exports only BLAS's symbols.
file(GLOB blas_sources CONFIGURE_DEPENDS src/fronts/blas/*.c)
add_library(tenon_blas SHARED ${blas_sources})
target_link_libraries(tenon_blas PRIVATE tenon_static)
# Its threads outlive any handle to it, so it is never unloaded.
target_link_options(tenon_blas PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)

# These tests see only what the shared libraries export.
if(TENON_TESTS)
  enable_testing()
  file(GLOB public_tests CONFIGURE_DEPENDS tests/fronts/api/test_*.c)
  foreach(source ${public_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE tenon_library cmocka ${system_libraries})
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()

  # Times mean nothing without optimisation, under a sanitizer or in an emulator.
  if(TENON_SANITIZE OR CMAKE_CROSSCOMPILING)
    target_compile_definitions(test_library PRIVATE TN_IS_FAST_BUILD=0)
  else()
    target_compile_definitions(test_library PRIVATE TN_IS_FAST_BUILD=$<NOT:$<CONFIG:Debug>>)
  endif()

  add_executable(example_library examples/library.c)
  set_target_properties(example_library PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(example_library PRIVATE -pedantic)
  target_link_libraries(example_library PRIVATE tenon_library)
  add_test(NAME example_library COMMAND example_library)
  set_tests_properties(example_library PROPERTIES PASS_REGULAR_EXPRESSION "^3.50 3.33\n2.50 3.50\n$")
endif()
