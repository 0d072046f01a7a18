#include "libcuda.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cuda.h>
cuda_double_state cuda_double;
#pragma GCC visibility pop

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr) */

/* Every handle points to one of these. */
typedef struct {
  bool capturing;
  int launches, shared_bytes;
} object;

static _Thread_local int context_depth;

static bool fails(void) { return cuda_double.calls_until_failure > 0 && --cuda_double.calls_until_failure == 0; }

static CUresult in_context(void) {
  cuda_double.misuses += context_depth != 1;
  return fails() ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult create(void *out_handle, size_t size_bytes) {
  if (in_context() != CUDA_SUCCESS) return CUDA_ERROR_OUT_OF_MEMORY;
  void *block = calloc(1, size_bytes);
  memcpy(out_handle, &block, sizeof block);
  cuda_double.live_objects++;
  return CUDA_SUCCESS;
}

static CUresult destroy(void *handle) {
  cuda_double.misuses += context_depth != 1 || !handle;
  cuda_double.live_objects--;
  free(handle);
  return CUDA_SUCCESS;
}

static CUresult copy(void *to, const void *from, size_t size_bytes) {
  CUresult result = in_context();
  if (result == CUDA_SUCCESS) memcpy(to, from, size_bytes);
  return result;
}

static CUresult outside_capture(CUstream stream) {
  cuda_double.misuses += ((object *)stream)->capturing;
  return in_context();
}

static CUresult answer(int *out, int value) {
  *out = value;
  return fails() ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return answer(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int *count) { return answer(count, 1); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return answer(device, ordinal); }

CUresult cuGetErrorName(CUresult error, const char **name) {
  *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }

CUresult cuDeviceGetName(char *name, int size_bytes, CUdevice device) {
  snprintf(name, (size_t)size_bytes, "a double");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return answer(value, cuda_double.compute_capability / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return answer(value, cuda_double.compute_capability % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return answer(value, 132);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return answer(value, 227 << 10);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  if (fails()) return CUDA_ERROR_OUT_OF_MEMORY;
  *context = (CUcontext)&cuda_double;
  cuda_double.live_objects++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  cuda_double.live_objects--;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  cuda_double.misuses += context != (CUcontext)&cuda_double || context_depth++ != 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  cuda_double.misuses += context_depth-- != 1;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  *free_bytes = *total_bytes = 1 << 30;
  return in_context();
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size_bytes) { return create(address, size_bytes); }
CUresult cuMemFree(CUdeviceptr address) { return destroy((void *)address); }
CUresult cuMemHostAlloc(void **block, size_t size_bytes, unsigned flags) { return create(block, size_bytes); }
CUresult cuMemFreeHost(void *block) { return destroy(block); }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size_bytes, CUstream stream) {
  return copy((void *)to, from, size_bytes);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size_bytes, CUstream stream) {
  return copy(to, (void *)from, size_bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size_bytes, CUstream stream) {
  return copy((void *)to, (void *)from, size_bytes);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t size_bytes,
                           CUstream stream) {
  return copy((void *)to, (void *)from, size_bytes);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED; }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return create(stream, sizeof(object)); }
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuStreamSynchronize(CUstream stream) { return outside_capture(stream); }
CUresult cuEventCreate(CUevent *event, unsigned flags) { return create(event, sizeof(object)); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return outside_capture(stream); }
CUresult cuEventSynchronize(CUevent event) { return in_context(); }
CUresult cuModuleUnload(CUmodule module) { return destroy(module); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return memcmp(image, "\177ELF", 4) == 0 ? create(module, sizeof(object)) : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (CUfunction)module;
  return strcmp(name, "tn_main") == 0 ? in_context() : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) ((object *)function)->shared_bytes = value;
  return in_context();
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if ((uintptr_t)map % 64 != 0 || steps[0] != 1 || steps[1] != 1) return CUDA_ERROR_INVALID_VALUE;
  const cuda_double_map given = {.address = address,
                                 .extents = {extents[0], extents[1]},
                                 .stride_bytes = strides[0],
                                 .rank = rank,
                                 .box = {box[0], box[1]},
                                 .is_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
                                 .is_swizzled_by_128 = swizzle == CU_TENSOR_MAP_SWIZZLE_128B};
  return copy(map, &given, sizeof given);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *extents, const cuuint64_t *strides, const int *low, const int *high,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if ((uintptr_t)map % 64 != 0 || rank != 4 || steps[0] != 1 || steps[3] != 1) return CUDA_ERROR_INVALID_VALUE;
  const cuda_double_map given = {.address = address,
                                 .rank = rank,
                                 .box = {channels, pixels},
                                 .steps = {(int)steps[1], (int)steps[2]},
                                 .low = {low[0], low[1]},
                                 .high = {high[0], high[1]}};
  return copy(map, &given, sizeof given);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
  int shared_bytes = (int)config->sharedMemBytes;
  if (shared_bytes > 48 << 10 && shared_bytes > ((object *)function)->shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  cuda_double.last_launch.blocks = config->gridDimX * config->gridDimY * config->gridDimZ;
  cuda_double.last_launch.threads = config->blockDimX * config->blockDimY * config->blockDimZ;
  cuda_double.last_launch.shared_bytes = shared_bytes;
  cuda_double.last_launch.starts_early = config->numAttrs == 1 &&
                                         config->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                                         config->attrs->value.programmaticStreamSerializationAllowed == 1;
  for (int i = 0; i < 2; i++) memcpy(&cuda_double.last_launch.buffers[i], parameters[i], sizeof(char *));
  memcpy(&cuda_double.last_launch.size, parameters[2], sizeof(int64_t));
  if (parameters[3]) memcpy(&cuda_double.last_launch.map, parameters[3], sizeof(cuda_double_map));
  object *queue = (object *)config->hStream;
  ++*(queue->capturing ? &queue->launches : &cuda_double.launches);
  return in_context();
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  CUresult result = outside_capture(stream);
  *(object *)stream = (object){.capturing = result == CUDA_SUCCESS};
  return result;
}

static CUresult create_from(void *out_handle, const void *original) {
  CUresult result = create(out_handle, sizeof(object));
  if (result == CUDA_SUCCESS) **(object **)out_handle = *(const object *)original;
  return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  cuda_double.misuses += !((object *)stream)->capturing;
  ((object *)stream)->capturing = false;
  return create_from(graph, stream);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long flags) {
  return create_from(instance, graph);
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  cuda_double.launches += ((object *)instance)->launches;
  return outside_capture(stream);
}

/* NOLINTEND(misc-unused-parameters,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr) */
