/* What we use of HIP, hiprtc and comgr, from ROCm 5 to 7, as rows for gpu/drivers/vendor.h. What CUDA has too is in
 * gpu/drivers/native/abi.h. */
#ifndef TN_GPU_DRIVERS_HIP_ABI_H
#define TN_GPU_DRIVERS_HIP_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint64_t handle;
} tn_comgr_handle;

/* A card's properties are a long struct, which ROCm 6 laid out anew under another symbol. We read three of them. */
typedef struct {
  const char *function;
  size_t architecture_offset, unit_count_offset; /* gcnArchName and multiProcessorCount */
  size_t integrated_offset;
} tn_hip_properties;

static const tn_hip_properties tn_hip_5_properties = {"hipGetDeviceProperties", 396, 336, 652};
static const tn_hip_properties tn_hip_6_properties = {"hipGetDevicePropertiesR0600", 1160, 388, 396};
enum { TN_HIP_PROPERTIES_BYTES = 4096 }; /* more than either */

/* clang-format off */
#define TN_HIP_TYPES(X)              \
  X(hipError_t, unsigned)            \
  X(hipStream_t, tn_native_stream)   \
  X(hipFunction_t, tn_native_kernel)

#define TN_HIP_FUNCTIONS(X)                                                                                   \
  X(const char *, hipGetErrorName, "", (hipError_t))                                                          \
  X(const char *, hipGetErrorString, "", (hipError_t))                                                        \
  X(hipError_t, hipGetLastError, "", (void))                                                                  \
  X(hipError_t, hipRuntimeGetVersion, "", (int *))                                                            \
  X(hipError_t, hipGetDevice, "", (int *))                                                                    \
  X(hipError_t, hipSetDevice, "", (int))                                                                      \
  X(hipError_t, hipDeviceEnablePeerAccess, "", (int, unsigned))                                               \
  X(hipError_t, hipMemcpyPeerAsync, "", (void *, int, const void *, int, size_t, hipStream_t))                \
  X(hipError_t, hipModuleLaunchKernel, "",                                                                    \
    (hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, hipStream_t, void **, \
     void **))

#define TN_HIPRTC_TYPES(X)                  \
  X(hiprtcResult, unsigned)                 \
  X(hiprtcProgram, struct tn_rtc_program *)

#define TN_HIPRTC_CONSTANTS(X)                        \
  X(HIPRTC_SUCCESS, TN_RTC_SUCCESS)                   \
  X(HIPRTC_ERROR_OUT_OF_MEMORY, TN_RTC_OUT_OF_MEMORY)

/* tn_words is `const char *const *`, which was `const char **` before ROCm 7. */
#define TN_HIPRTC_FUNCTIONS(X)                                                                                          \
  X(const char *, hiprtcGetErrorString, "", (hiprtcResult))                                                             \
  X(hiprtcResult, hiprtcCreateProgram, "", (hiprtcProgram *, const char *, const char *, int, tn_words, tn_words))      \
  X(hiprtcResult, hiprtcDestroyProgram, "", (hiprtcProgram *))                                                          \
  X(hiprtcResult, hiprtcCompileProgram, "", (hiprtcProgram, int, tn_words))                                             \
  X(hiprtcResult, hiprtcGetProgramLogSize, "", (hiprtcProgram, size_t *))                                               \
  X(hiprtcResult, hiprtcGetProgramLog, "", (hiprtcProgram, char *))                                                     \
  X(hiprtcResult, hiprtcGetCodeSize, "", (hiprtcProgram, size_t *))                                                     \
  X(hiprtcResult, hiprtcGetCode, "", (hiprtcProgram, char *))

#define TN_COMGR_TYPES(X)                       \
  X(amd_comgr_status_t, unsigned)               \
  X(amd_comgr_metadata_node_t, tn_comgr_handle)

#define TN_COMGR_CONSTANTS(X) X(AMD_COMGR_STATUS_SUCCESS, 0)

#define TN_COMGR_FUNCTIONS(X)                                                                        \
  X(amd_comgr_status_t, amd_comgr_get_isa_metadata, "", (const char *, amd_comgr_metadata_node_t *)) \
  X(amd_comgr_status_t, amd_comgr_destroy_metadata, "", (amd_comgr_metadata_node_t))
/* clang-format on */

#endif
