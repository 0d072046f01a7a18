# rocblas/librocblas.so stands alone, in a folder that nothing searches unasked, and exports only rocBLAS's symbols.
file(GLOB rocblas_sources CONFIGURE_DEPENDS src/fronts/rocblas/*.c)
add_library(rocblas_objects OBJECT ${rocblas_sources} src/fronts/blas/scalars.c)
add_library(tenon_rocblas SHARED)
target_link_libraries(tenon_rocblas PRIVATE rocblas_objects tenon_static)
target_link_options(tenon_rocblas PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(tenon_rocblas PROPERTIES LIBRARY_OUTPUT_DIRECTORY rocblas)

# rocBLAS's sonames, from ROCm 5 to 7, are only links. Were one our own, preloading us would keep the real library out.
foreach(version "" .0 .3 .4 .5)
  add_custom_command(TARGET tenon_rocblas POST_BUILD WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/rocblas
                     COMMAND ${CMAKE_COMMAND} -E create_symlink libtenon_rocblas.so librocblas.so${version})
endforeach()

if(NOT TENON_TESTS OR CMAKE_CROSSCOMPILING)
  return()
endif()
find_path(TENON_ROCBLAS_HEADERS rocblas/rocblas.h HINTS ENV ROCM_PATH /opt/rocm ${PROJECT_SOURCE_DIR}/.rocm-headers/usr
          PATH_SUFFIXES include)
if(NOT TENON_ROCBLAS_HEADERS OR NOT TENON_HIP_HEADERS)
  message(NOTICE "librocblas will not be tested, for want of rocBLAS's and HIP's headers")
  return()
endif()

# tenon_add_stand_in(NAME VERSION SOURCE) builds doubles/rocblas/libNAME.so.VERSION.
function(tenon_add_stand_in name version source)
  add_library(${name}_double SHARED tests/support/doubles/${source})
  set_target_properties(${name}_double PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                                                  LIBRARY_OUTPUT_DIRECTORY doubles/rocblas)
endfunction()
tenon_add_stand_in(rocblas 4 librocblas.c)
tenon_add_stand_in(hiprtc 7 libhiprtc.c)
tenon_add_stand_in(amd_comgr 3 libhiprtc.c)

add_executable(test_rocblas tests/fronts/rocblas/test_rocblas.c)
target_link_libraries(test_rocblas PRIVATE tenon_rocblas hiprtc_double amd_comgr_double)
target_link_options(test_rocblas PRIVATE LINKER:--no-as-needed)
target_compile_definitions(test_rocblas PRIVATE TN_IS_ON_CPU=0)

add_executable(test_rocblas_on_cpu tests/fronts/rocblas/test_rocblas.c tests/fronts/rocblas/on_cpu.c)
target_link_libraries(test_rocblas_on_cpu PRIVATE rocblas_objects)
target_link_options(test_rocblas_on_cpu PRIVATE LINKER:--wrap=tn_client_open,--wrap=tn_request_init)
target_compile_definitions(test_rocblas_on_cpu PRIVATE TN_IS_ON_CPU=1)

foreach(test test_rocblas test_rocblas_on_cpu)
  target_include_directories(${test} SYSTEM PRIVATE ${TENON_ROCBLAS_HEADERS} ${TENON_HIP_HEADERS})
  target_link_libraries(${test} PRIVATE hip_double tenon_static cmocka)
  tenon_use_double(${test} rocblas)
  add_test(NAME ${test} COMMAND ${test})
endforeach()
