/* Our declarations of CUDA, NVRTC and OpenCL against the vendors' headers, for those that are installed. */
#include "gpu/cuda/abi.h"
#include "gpu/opencl/abi.h"
#include "gpu/rtc.h"
#include "support.h"

#define STRING(text) #text
#define EXPANDED_STRING(text) STRING(text)

#define CHECK_TYPE(name, type)                                                                 \
  _Static_assert(sizeof(name) == sizeof(type) && _Alignof(type) % _Alignof(name) == 0, #name); \
  assert_int_equal(__builtin_classify_type((name){0}), __builtin_classify_type((type){0}));
#define CHECK_CONSTANT(name, value) assert_int_equal(name, value);

/* A header renames a function to the version of it that it declares. */
#define CHECK_FUNCTION(result, name, version, parameters)                                   \
  _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name); \
  assert_string_equal(EXPANDED_STRING(name), #name version);

#ifdef TN_HAVE_CUDA_HEADERS
#include <cuda.h>
#include <nvrtc.h>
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
  TN_NVRTC_TYPES(CHECK_TYPE)
  TN_NVRTC_CONSTANTS(CHECK_CONSTANT)
  TN_NVRTC_FUNCTIONS(CHECK_FUNCTION)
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

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(cuda_matches), cmocka_unit_test(opencl_matches)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
