/* What we use of the CUDA driver API and of NVRTC, both from version 12.0 on, as rows for gpu/drivers/vendor.h. What
 * HIP has too is in gpu/drivers/native/abi.h. */
#ifndef TN_GPU_DRIVERS_CUDA_ABI_H
#define TN_GPU_DRIVERS_CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
  _Alignas(128) uint64_t opaque[16];
} tn_encoded_tensor_map;

typedef struct {
  unsigned id;
  _Alignas(8) int value[16];
} tn_launch_attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  struct tn_native_stream *stream;
  tn_launch_attribute *attributes;
  unsigned attribute_count;
} tn_launch_config;

/* clang-format off */
#define TN_CUDA_TYPES(X)                 \
  X(CUresult, unsigned)                  \
  X(CUdevice, int)                       \
  X(CUdeviceptr, unsigned long long)     \
  X(CUcontext, struct CUctx_st *)        \
  X(CUstream, tn_native_stream)          \
  X(CUfunction, tn_native_kernel)        \
  X(CUlaunchConfig, tn_launch_config)    \
  X(CUlaunchAttribute, tn_launch_attribute) \
  X(CUtensorMap, tn_encoded_tensor_map)

#define TN_CUDA_CONSTANTS(X)                                   \
  X(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 2)                        \
  X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)  \
  X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                   \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)              \
  X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                        \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)          \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)          \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)        \
  X(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9) \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                          \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                         \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                         \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                         \
  X(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11)                      \
  X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                          \
  X(CU_TENSOR_MAP_SWIZZLE_NONE, 0)                             \
  X(CU_TENSOR_MAP_SWIZZLE_32B, 1)                              \
  X(CU_TENSOR_MAP_SWIZZLE_64B, 2)                              \
  X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                             \
  X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                     \
  X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

/* A parameter that is an enumeration is `unsigned` here, which is the type that the compilers give it. */
#define TN_CUDA_FUNCTIONS(X)                                                                                \
  X(CUresult, cuDriverGetVersion, "", (int *))                                                              \
  X(CUresult, cuGetErrorName, "", (CUresult, const char **))                                                \
  X(CUresult, cuGetErrorString, "", (CUresult, const char **))                                              \
  X(CUresult, cuDeviceGetAttribute, "", (int *, unsigned, CUdevice))                                        \
  X(CUresult, cuDevicePrimaryCtxRetain, "", (CUcontext *, CUdevice))                                        \
  X(CUresult, cuDevicePrimaryCtxRelease, "_v2", (CUdevice))                                                 \
  X(CUresult, cuCtxPushCurrent, "_v2", (CUcontext))                                                         \
  X(CUresult, cuCtxPopCurrent, "_v2", (CUcontext *))                                                        \
  X(CUresult, cuCtxEnablePeerAccess, "", (CUcontext, unsigned))                                             \
  X(CUresult, cuMemcpyPeerAsync, "", (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream))    \
  X(CUresult, cuFuncSetAttribute, "", (CUfunction, unsigned, int))                                          \
  X(CUresult, cuLaunchKernelEx, "", (const CUlaunchConfig *, CUfunction, void **, void **))                 \
  X(CUresult, cuTensorMapEncodeTiled, "",                                                                   \
    (CUtensorMap *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *,       \
     const uint32_t *, unsigned, unsigned, unsigned, unsigned))                                             \
  X(CUresult, cuTensorMapEncodeIm2col, "",                                                                  \
    (CUtensorMap *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, const int *,            \
     const int *, uint32_t, uint32_t, const uint32_t *, unsigned, unsigned, unsigned, unsigned))

#define TN_NVRTC_TYPES(X)  \
  X(nvrtcResult, unsigned) \
  X(nvrtcProgram, struct tn_rtc_program *)

#define TN_NVRTC_CONSTANTS(X)      \
  X(NVRTC_SUCCESS, TN_RTC_SUCCESS) \
  X(NVRTC_ERROR_OUT_OF_MEMORY, TN_RTC_OUT_OF_MEMORY)

#define TN_NVRTC_FUNCTIONS(X)                                                                     \
  X(const char *, nvrtcGetErrorString, "", (nvrtcResult))                                         \
  X(nvrtcResult, nvrtcVersion, "", (int *, int *))                                                \
  X(nvrtcResult, nvrtcGetNumSupportedArchs, "", (int *))                                          \
  X(nvrtcResult, nvrtcGetSupportedArchs, "", (int *))                                             \
  X(nvrtcResult, nvrtcCreateProgram, "",                                                          \
    (nvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *))  \
  X(nvrtcResult, nvrtcDestroyProgram, "", (nvrtcProgram *))                                       \
  X(nvrtcResult, nvrtcCompileProgram, "", (nvrtcProgram, int, const char *const *))               \
  X(nvrtcResult, nvrtcGetProgramLogSize, "", (nvrtcProgram, size_t *))                            \
  X(nvrtcResult, nvrtcGetProgramLog, "", (nvrtcProgram, char *))                                  \
  X(nvrtcResult, nvrtcGetCUBINSize, "", (nvrtcProgram, size_t *))                                 \
  X(nvrtcResult, nvrtcGetCUBIN, "", (nvrtcProgram, char *))                                       \
  X(nvrtcResult, nvrtcGetPTXSize, "", (nvrtcProgram, size_t *))                                   \
  X(nvrtcResult, nvrtcGetPTX, "", (nvrtcProgram, char *))
/* clang-format on */

#endif
