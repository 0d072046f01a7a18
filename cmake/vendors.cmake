# The tests of the vendors' drivers: doubles to run them over, and headers to check our declarations against.

# tenon_add_double(NAME LIBRARY VERSION [DEFINITION...]) builds doubles/NAME/libLIBRARY.so.VERSION.
function(tenon_add_double name library version)
  add_library(${name}_double SHARED tests/support/doubles/card.c tests/support/doubles/lib${library}.c)
  set_target_properties(${name}_double PROPERTIES OUTPUT_NAME ${library} SOVERSION ${version}
                                                  LIBRARY_OUTPUT_DIRECTORY doubles/${name})
  target_compile_definitions(${name}_double PRIVATE ${ARGN})
endfunction()

# tenon_use_double(TEST NAME) gives the test its path, as TN_NAME_DOUBLE.
function(tenon_use_double test name)
  string(TOUPPER ${name} upper_name)
  target_compile_definitions(${test} PRIVATE TN_${upper_name}_DOUBLE="$<TARGET_FILE:${name}_double>")
  add_dependencies(${test} ${name}_double)
endfunction()

tenon_add_double(hip amdhip64 7 DOUBLE_IS_HIP)
tenon_add_double(old_hip amdhip64 5 DOUBLE_IS_HIP DOUBLE_IS_OLD)
tenon_add_double(hip6 amdhip64 6 DOUBLE_IS_HIP DOUBLE_FREES_TWICE)
tenon_use_double(test_hip hip)
tenon_use_double(test_hip hip6)
tenon_use_double(test_hip old_hip)

add_library(rccl_double SHARED tests/support/doubles/librccl.c)
set_target_properties(rccl_double PROPERTIES OUTPUT_NAME rccl SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY doubles/rccl)
tenon_use_double(test_nccl hip)
tenon_use_double(test_nccl rccl)

# ROCm as PyTorch's wheels have it, with no version in any file's name.
function(tenon_add_bundled_double library)
  list(TRANSFORM ARGN PREPEND tests/support/doubles/)
  add_library(bundled_${library}_double SHARED ${ARGN})
  set_target_properties(bundled_${library}_double PROPERTIES OUTPUT_NAME ${library} LIBRARY_OUTPUT_DIRECTORY
                                                             doubles/torch/lib)
  target_compile_definitions(bundled_${library}_double PRIVATE DOUBLE_IS_HIP)
  tenon_use_double(test_cards bundled_${library})
endfunction()
tenon_add_bundled_double(amdhip64 card.c libamdhip64.c)
tenon_add_bundled_double(hiprtc libhiprtc.c)
tenon_add_bundled_double(amd_comgr libhiprtc.c)

find_path(TENON_MPI_HEADERS mpi.h PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openmpi/include NO_DEFAULT_PATH)
if(TENON_MPI_HEADERS)
  target_include_directories(test_vendor_abi SYSTEM PRIVATE ${TENON_MPI_HEADERS})
  target_compile_definitions(test_vendor_abi PRIVATE TN_HAVE_MPI_HEADERS)
endif()

find_path(TENON_CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(TENON_CUDA_HEADERS)
  tenon_add_double(cuda cuda 1)
  tenon_use_double(test_cuda cuda)
  target_include_directories(cuda_double SYSTEM PRIVATE ${TENON_CUDA_HEADERS})
  target_include_directories(test_vendor_abi SYSTEM PRIVATE ${TENON_CUDA_HEADERS})
  target_compile_definitions(test_vendor_abi PRIVATE TN_HAVE_CUDA_HEADERS)
endif()

find_path(TENON_HIP_HEADERS hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm ${PROJECT_SOURCE_DIR}/.rocm-headers/usr
          PATH_SUFFIXES include)
if(TENON_HIP_HEADERS)
  target_include_directories(test_vendor_abi SYSTEM PRIVATE ${TENON_HIP_HEADERS})
  target_compile_definitions(test_vendor_abi PRIVATE TN_HAVE_HIP_HEADERS)
endif()
