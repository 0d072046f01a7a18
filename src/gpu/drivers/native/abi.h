/* The functions that HIP copies from CUDA's driver API, but for their names. A row is our name, CUDA's and its version
 * (see gpu/drivers/vendor.h), HIP's, and the parameters. Each returns an enumeration, in which both have our three
 * results. */
#ifndef TN_GPU_DRIVERS_NATIVE_ABI_H
#define TN_GPU_DRIVERS_NATIVE_ABI_H

#include <stddef.h>

/* clang-format off */

/* Our name and type, and then CUDA's and HIP's. */
#define TN_NATIVE_TYPES(X)                                                       \
  X(tn_native_address, unsigned long long, CUdeviceptr, hipDeviceptr_t)          \
  X(tn_native_stream, struct tn_native_stream *, CUstream, hipStream_t)          \
  X(tn_native_event, struct tn_native_event *, CUevent, hipEvent_t)              \
  X(tn_native_module, struct tn_native_module *, CUmodule, hipModule_t)          \
  X(tn_native_kernel, struct tn_native_kernel *, CUfunction, hipFunction_t)      \
  X(tn_native_graph, struct tn_native_graph *, CUgraph, hipGraph_t)              \
  X(tn_native_instance, struct tn_native_instance *, CUgraphExec, hipGraphExec_t) \
  X(tn_native_source, const void *, const void *, tn_hip_source)

#define TN_NATIVE_CONSTANTS(X)                                                                  \
  X(TN_NATIVE_SUCCESS, 0, CUDA_SUCCESS, hipSuccess)                                             \
  X(TN_NATIVE_OUT_OF_MEMORY, 2, CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory)                  \
  X(TN_NATIVE_NOT_READY, 600, CUDA_ERROR_NOT_READY, hipErrorNotReady)                           \
  X(TN_NATIVE_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING, hipStreamNonBlocking)                    \
  X(TN_NATIVE_RELAXED_CAPTURE, 2, CU_STREAM_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed)  \
  X(TN_NATIVE_UNTIMED, 2, CU_EVENT_DISABLE_TIMING, hipEventDisableTiming)

#define TN_NATIVE_FUNCTIONS(X)                                                                                         \
  X(init, cuInit, "", hipInit, (unsigned))                                                                             \
  X(count_cards, cuDeviceGetCount, "", hipGetDeviceCount, (int *))                                                     \
  X(get_card, cuDeviceGet, "", hipDeviceGet, (int *, int))                                                             \
  X(get_name, cuDeviceGetName, "", hipDeviceGetName, (char *, int, int))                                               \
  X(measure_memory, cuMemGetInfo, "_v2", hipMemGetInfo, (size_t *, size_t *))                                          \
  X(allocate, cuMemAlloc, "_v2", hipMalloc, (tn_native_address *, size_t))                                             \
  X(deallocate, cuMemFree, "_v2", hipFree, (tn_native_address))                                                        \
  X(allocate_pinned, cuMemHostAlloc, "", hipHostMalloc, (void **, size_t, unsigned))                                   \
  X(deallocate_pinned, cuMemFreeHost, "", hipHostFree, (void *))                                                       \
  X(upload, cuMemcpyHtoDAsync, "_v2", hipMemcpyHtoDAsync,                                                              \
    (tn_native_address, tn_native_source, size_t, tn_native_stream))                                                   \
  X(download, cuMemcpyDtoHAsync, "_v2", hipMemcpyDtoHAsync, (void *, tn_native_address, size_t, tn_native_stream))     \
  X(copy, cuMemcpyDtoDAsync, "_v2", hipMemcpyDtoDAsync,                                                                \
    (tn_native_address, tn_native_address, size_t, tn_native_stream))                                                  \
  X(create_stream, cuStreamCreate, "", hipStreamCreateWithFlags, (tn_native_stream *, unsigned))                       \
  X(destroy_stream, cuStreamDestroy, "_v2", hipStreamDestroy, (tn_native_stream))                                      \
  X(await_stream, cuStreamSynchronize, "", hipStreamSynchronize, (tn_native_stream))                                   \
  X(query_stream, cuStreamQuery, "", hipStreamQuery, (tn_native_stream))                                               \
  X(create_event, cuEventCreate, "", hipEventCreateWithFlags, (tn_native_event *, unsigned))                           \
  X(destroy_event, cuEventDestroy, "_v2", hipEventDestroy, (tn_native_event))                                          \
  X(record_event, cuEventRecord, "", hipEventRecord, (tn_native_event, tn_native_stream))                              \
  X(await_event, cuEventSynchronize, "", hipEventSynchronize, (tn_native_event))                                       \
  X(follow_event, cuStreamWaitEvent, "", hipStreamWaitEvent, (tn_native_stream, tn_native_event, unsigned))            \
  X(load_module, cuModuleLoadData, "", hipModuleLoadData, (tn_native_module *, const void *))                          \
  X(unload_module, cuModuleUnload, "", hipModuleUnload, (tn_native_module))                                            \
  X(get_kernel, cuModuleGetFunction, "", hipModuleGetFunction, (tn_native_kernel *, tn_native_module, const char *))   \
  X(begin_capture, cuStreamBeginCapture, "_v2", hipStreamBeginCapture, (tn_native_stream, unsigned))                   \
  X(end_capture, cuStreamEndCapture, "", hipStreamEndCapture, (tn_native_stream, tn_native_graph *))                   \
  X(destroy_graph, cuGraphDestroy, "", hipGraphDestroy, (tn_native_graph))                                             \
  X(instantiate, cuGraphInstantiateWithFlags, "", hipGraphInstantiateWithFlags,                                        \
    (tn_native_instance *, tn_native_graph, unsigned long long))                                                       \
  X(launch_instance, cuGraphLaunch, "", hipGraphLaunch, (tn_native_instance, tn_native_stream))                        \
  X(destroy_instance, cuGraphExecDestroy, "", hipGraphExecDestroy, (tn_native_instance))
/* clang-format on */

#endif
