/* What only NVIDIA's driver has, written against its header. */
#include <string.h>

#include "card.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr) */

CUresult cuDriverGetVersion(int *version) {
  return double_answer(version, card_double.driver_version ? card_double.driver_version : CUDA_VERSION);
}

CUresult cuGetErrorName(CUresult error, const char **name) {
  *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return double_answer(value, card_double.compute_capability / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return double_answer(value, card_double.compute_capability % 10);
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return double_answer(value, (int)(card_double.integrated_cards >> device & 1));
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return double_answer(value, card_double.unit_count);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return double_answer(value, 227 << 10);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  if (double_answer(&(int){0}, 0) != CUDA_SUCCESS) return CUDA_ERROR_OUT_OF_MEMORY;
  *context = (CUcontext)&card_double;
  card_double.live_objects++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  card_double.live_objects--;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  card_double.misuses += context != (CUcontext)&card_double || double_is_current;
  double_is_current = true;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  card_double.misuses += !double_is_current;
  double_is_current = false;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t size_bytes,
                           CUstream stream) {
  return double_copy((void *)to, (void *)from, size_bytes);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED; }

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) ((double_object *)function)->shared_bytes = value;
  return double_work();
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if ((uintptr_t)map % 64 != 0 || steps[0] != 1 || steps[1] != 1) return CUDA_ERROR_INVALID_VALUE;
  const card_double_map given = {.address = address,
                                 .extents = {extents[0], extents[1]},
                                 .stride_bytes = strides[0],
                                 .rank = rank,
                                 .box = {box[0], box[1]},
                                 .is_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
                                 .is_swizzled_by_128 = swizzle == CU_TENSOR_MAP_SWIZZLE_128B};
  return double_copy(map, &given, sizeof given);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *extents, const cuuint64_t *strides, const int *low, const int *high,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if ((uintptr_t)map % 64 != 0 || rank != 4 || steps[0] != 1 || steps[3] != 1) return CUDA_ERROR_INVALID_VALUE;
  const card_double_map given = {.address = address,
                                 .rank = rank,
                                 .box = {channels, pixels},
                                 .steps = {(int)steps[1], (int)steps[2]},
                                 .low = {low[0], low[1]},
                                 .high = {high[0], high[1]}};
  return double_copy(map, &given, sizeof given);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
  int shared_bytes = (int)config->sharedMemBytes;
  if (shared_bytes > 48 << 10 && shared_bytes > ((double_object *)function)->shared_bytes)
    return CUDA_ERROR_INVALID_VALUE;
  card_double.last_launch.is_dependent_launch =
      config->numAttrs == 1 && config->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
      config->attrs->value.programmaticStreamSerializationAllowed == 1;
  if (double_is_sample(config->gridDimX, config->blockDimX))
    memcpy(&card_double.last_launch.map, parameters[3], sizeof(card_double_map));
  return double_launch(config->gridDimX * config->gridDimY * config->gridDimZ,
                       config->blockDimX * config->blockDimY * config->blockDimZ, config->sharedMemBytes,
                       config->hStream, parameters);
}

/* NOLINTEND(misc-unused-parameters,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr) */
