/* Our declarations of CUDA, HIP, their compilers, OpenCL, NCCL and MPI against the vendors' headers, for those that are
 * installed.
 */
#include "distributed/abi.h"
#include "fronts/rocblas/hip.h"
#include "gpu/drivers/cuda/abi.h"
#include "gpu/drivers/hip/abi.h"
#include "gpu/drivers/native/api.h"
#include "gpu/drivers/opencl/abi.h"
#include "gpu/drivers/rtc.h"
#include "support/support.h"

#define STRING(text) #text
#define EXPANDED_STRING(text) STRING(text)

/* Pointers and integers of one size are passed alike. */
enum { POINTER_CLASS = 5, INTEGER_CLASS = 1 };
#define CLASS_OF(type) \
  (__builtin_classify_type((type){0}) == POINTER_CLASS ? INTEGER_CLASS : __builtin_classify_type((type){0}))

#define CHECK_TYPE(name, type)                                                                 \
  _Static_assert(sizeof(name) == sizeof(type) && _Alignof(type) % _Alignof(name) == 0, #name); \
  assert_int_equal(CLASS_OF(name), CLASS_OF(type));
#define CHECK_CONSTANT(name, value) assert_int_equal(name, value);

/* A header renames a function to the version of it that it declares. */
#define CHECK_SYMBOL(result, name, symbol, parameters)                                      \
  _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name); \
  assert_string_equal(EXPANDED_STRING(name), symbol);
#define CHECK_FUNCTION(result, name, version, parameters) CHECK_SYMBOL(result, name, #name version, parameters)

/* The rows that two vendors share are checked in a block where our types stand for one vendor's. */
#pragma GCC diagnostic ignored "-Wshadow"
#define CHECK_CUDA_TYPE(name, type, cuda_type, hip_type) CHECK_TYPE(cuda_type, type) typedef cuda_type name;
#define CHECK_HIP_TYPE(name, type, cuda_type, hip_type) CHECK_TYPE(hip_type, type) typedef hip_type name;
#define CHECK_CUDA_CONSTANT(name, value, cuda_name, hip_name) CHECK_CONSTANT(cuda_name, value)
#define CHECK_HIP_CONSTANT(name, value, cuda_name, hip_name) CHECK_CONSTANT(hip_name, value)
#define CHECK_CUDA_FUNCTION(name, cuda_name, version, hip_name, parameters) \
  CHECK_SYMBOL(unsigned, cuda_name, #cuda_name version, parameters)
#define CHECK_HIP_FUNCTION(name, cuda_name, version, hip_name, parameters) \
  CHECK_SYMBOL(unsigned, hip_name, #hip_name, parameters)

#ifdef TN_HAVE_CUDA_HEADERS
#include <cuda.h>
#include <nvrtc.h>
#if __has_include(<nccl.h>)
/* It includes CUDA's runtime, whose types clash with HIP's, but needs only one of them. */
#define __CUDA_RUNTIME_H__
#define __CUDA_FP16_H__
typedef CUstream cudaStream_t;
#include <nccl.h>
#endif
#endif

#ifdef TN_HAVE_MPI_HEADERS
#include <mpi.h>
#endif

#ifdef TN_HAVE_HIP_HEADERS
#define __HIP_PLATFORM_AMD__ /* NOLINT(bugprone-reserved-identifier): the header asks for it */
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
#else
#include <amd_comgr.h>
#endif

/* ROCm 7 made these constant. */
#if HIP_VERSION_MAJOR >= 7
typedef const void *tn_hip_source;
typedef const char *const *tn_words;
#else
typedef void *tn_hip_source;
typedef const char **tn_words;
#endif
#endif

#if __has_include(<CL/cl.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#endif

static void cuda_matches(void **state) {
  (void)state;
#ifdef TN_HAVE_CUDA_HEADERS
  TN_CUDA_TYPES(CHECK_TYPE)
  TN_CUDA_CONSTANTS(CHECK_CONSTANT)
  TN_CUDA_FUNCTIONS(CHECK_FUNCTION)
  TN_NATIVE_TYPES(CHECK_CUDA_TYPE)
  TN_NATIVE_CONSTANTS(CHECK_CUDA_CONSTANT)
  TN_NATIVE_FUNCTIONS(CHECK_CUDA_FUNCTION)
  TN_NVRTC_TYPES(CHECK_TYPE)
  TN_NVRTC_CONSTANTS(CHECK_CONSTANT)
  TN_NVRTC_FUNCTIONS(CHECK_FUNCTION)
#else
  skip();
#endif
}

static void hip_matches(void **state) {
  (void)state;
#ifdef TN_HAVE_HIP_HEADERS
  TN_HIP_TYPES(CHECK_TYPE)
  TN_HIP_FUNCTIONS(CHECK_FUNCTION)
  TN_ROCBLAS_HIP_TYPES(CHECK_TYPE)
  TN_ROCBLAS_HIP_CONSTANTS(CHECK_CONSTANT)
  TN_ROCBLAS_HIP_FUNCTIONS(CHECK_FUNCTION)
  TN_NATIVE_TYPES(CHECK_HIP_TYPE)
  TN_NATIVE_CONSTANTS(CHECK_HIP_CONSTANT)
  TN_NATIVE_FUNCTIONS(CHECK_HIP_FUNCTION)
  TN_HIPRTC_TYPES(CHECK_TYPE)
  TN_HIPRTC_CONSTANTS(CHECK_CONSTANT)
  TN_HIPRTC_FUNCTIONS(CHECK_FUNCTION)
  TN_COMGR_TYPES(CHECK_TYPE)
  TN_COMGR_CONSTANTS(CHECK_CONSTANT)
  TN_COMGR_FUNCTIONS(CHECK_FUNCTION)

  const tn_hip_properties *properties = HIP_VERSION_MAJOR >= 6 ? &tn_hip_6_properties : &tn_hip_5_properties;
  CHECK_SYMBOL(hipError_t, hipGetDeviceProperties, properties->function, (hipDeviceProp_t *, int))
  assert_int_equal(offsetof(hipDeviceProp_t, gcnArchName), properties->architecture_offset);
  assert_int_equal(offsetof(hipDeviceProp_t, multiProcessorCount), properties->unit_count_offset);
  assert_int_equal(offsetof(hipDeviceProp_t, integrated), properties->integrated_offset);
  assert_true(sizeof(hipDeviceProp_t) <= TN_HIP_PROPERTIES_BYTES);
#else
  skip();
#endif
}

static void opencl_matches(void **state) {
  (void)state;
#ifdef CL_TARGET_OPENCL_VERSION
  TN_OPENCL_TYPES(CHECK_TYPE)
  TN_OPENCL_CONSTANTS(CHECK_CONSTANT)
  TN_OPENCL_FUNCTIONS(CHECK_FUNCTION)
#else
  skip();
#endif
}

static void nccl_matches(void **state) {
  (void)state;
#ifdef NCCL_VERSION_CODE
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  assert_int_equal(config.magic, TN_NCCL_MAGIC);
  assert_int_equal(NCCL_VERSION(2, 14, 0), TN_NCCL_VERSION);
  assert_int_equal(offsetof(ncclConfig_t, magic), offsetof(tn_nccl_config, magic));
  assert_int_equal(offsetof(ncclConfig_t, version), offsetof(tn_nccl_config, version));
  assert_int_equal(offsetof(ncclConfig_t, blocking), offsetof(tn_nccl_config, blocking));
  typedef ncclConfig_t tn_nccl_config;
  typedef cudaStream_t tn_native_stream;
  TN_NCCL_TYPES(CHECK_TYPE)
  TN_NCCL_CONSTANTS(CHECK_CONSTANT)
  TN_NCCL_FUNCTIONS(CHECK_FUNCTION)
#else
  skip();
#endif
}

#define CHECK_HANDLE(type, name, symbol) assert_non_null(strstr(EXPANDED_STRING(name), "&(" #symbol ")"));

static void mpi_matches(void **state) {
  (void)state;
#ifdef TN_HAVE_MPI_HEADERS
  TN_MPI_TYPES(CHECK_TYPE)
  TN_MPI_CONSTANTS(CHECK_CONSTANT)
  TN_MPI_HANDLES(CHECK_HANDLE)
  TN_MPI_FUNCTIONS(CHECK_FUNCTION)
#else
  skip();
#endif
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(cuda_matches), cmocka_unit_test(hip_matches),
                                     cmocka_unit_test(opencl_matches), cmocka_unit_test(nccl_matches),
                                     cmocka_unit_test(mpi_matches)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
