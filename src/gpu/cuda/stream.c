/* The operations of an NVIDIA card: regions, launches, copies, fences and recordings.
 *
 * A region is its device address, and a recording is an instantiated graph. Every operation runs with the device's
 * context pushed, which costs the driver only a thread-local store. */
#include <limits.h>
#include <stdlib.h>

#include "base/thread.h"
#include "gpu/cuda/device.h"

tn_status tn_cuda_enter(const tn_cuda_device *device, tn_error *err) {
  return TN_CUDA_CALL(err, cuCtxPushCurrent, device->context);
}

tn_status tn_cuda_leave(tn_status status) {
  CUcontext ours;
  tn_cuda.cuCtxPopCurrent(&ours);
  return status;
}

static CUdeviceptr address_of(tn_span span) { return (uintptr_t)span.region + (CUdeviceptr)span.offset_bytes; }

static void *as_pointer(CUdeviceptr address) {
  return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): the host never follows it */
}

static CUstream working_stream(const tn_cuda_device *device) {
  return device->recording ? device->recorder : device->stream;
}

/* ---- Regions ---- */

static tn_status allocate_region(tn_device *base, int64_t size_bytes, tn_error *err, tn_region **out_region) {
  TN_TRY(tn_cuda_enter((tn_cuda_device *)base, err));
  CUdeviceptr address = 0;
  tn_status status = TN_CUDA_CALL(err, cuMemAlloc, &address, (size_t)size_bytes);
  *out_region = as_pointer(address);
  return tn_cuda_leave(status);
}

static void free_region(tn_device *base, tn_region *region, int64_t size_bytes) {
  (void)size_bytes;
  tn_cuda_device *device = (tn_cuda_device *)base;
  tn_error ignored;
  if (tn_cuda_enter(device, &ignored) != TN_OK) return;
  tn_cuda.cuStreamSynchronize(device->stream);
  tn_cuda.cuMemFree((uintptr_t)region);
  tn_cuda_leave(TN_OK);
}

/* ---- Launches ---- */

static unsigned element_type(const tn_tensor_map *map) {
  if (map->rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  switch (map->element_bytes) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

static unsigned swizzle_mode(const tn_tensor_map *map) {
  switch (map->swizzle_bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

static tn_status encode_tensor_map(const tn_tensor_map *map, CUdeviceptr buffer, tn_error *err, CUtensorMap *out_map) {
  uint64_t extents[TN_MAX_TENSOR_MAP_RANK] = {0}, strides_bytes[TN_MAX_TENSOR_MAP_RANK] = {0};
  uint32_t box[TN_MAX_TENSOR_MAP_RANK] = {0}, steps[TN_MAX_TENSOR_MAP_RANK] = {0};
  for (int d = 0; d < map->rank; d++) {
    extents[d] = (uint64_t)map->extents[d];
    strides_bytes[d] = (uint64_t)map->strides_bytes[d];
    box[d] = (uint32_t)map->box[d];
    steps[d] = 1;
  }
  void *start = as_pointer(buffer + (CUdeviceptr)map->offset_bytes);
  if (map->walk.stride[0] != 0) {
    for (int d = 0; d < 2; d++) steps[1 + d] = (uint32_t)map->walk.stride[d];
    return TN_CUDA_CALL(err, cuTensorMapEncodeIm2col, out_map, element_type(map), (uint32_t)map->rank, start, extents,
                        strides_bytes + 1, map->walk.low, map->walk.high, box[0], box[1], steps,
                        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode(map), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  return TN_CUDA_CALL(err, cuTensorMapEncodeTiled, out_map, element_type(map), (uint32_t)map->rank, start, extents,
                      strides_bytes + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode(map),
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static tn_status enqueue_kernel(tn_cuda_device *device, const tn_gpu_code *code, tn_cuda_function *function,
                                const tn_span *buffers, tn_error *err) {
  if (code->base.buffer_count > TN_CUDA_MAX_BUFFERS || code->group_count > INT_MAX) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "%d buffers and %lld blocks are more than one launch can have",
                   code->base.buffer_count, (long long)code->group_count);
  }
  if (code->dynamic_shared_bytes > function->dynamic_shared_bytes) {
    TN_TRY(TN_CUDA_CALL(err, cuFuncSetAttribute, function->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                        code->dynamic_shared_bytes));
    function->dynamic_shared_bytes = code->dynamic_shared_bytes;
  }
  void **parameter = device->parameters;
  for (int i = 0; i < code->base.buffer_count; i++) {
    device->addresses[i] = address_of(buffers[i]);
    *parameter++ = &device->addresses[i];
  }
  *parameter++ = (void *)code->sizes;
  CUtensorMap maps[TN_MAX_TENSOR_MAPS];
  for (int i = 0; i < code->tensor_map_count; i++) {
    const tn_tensor_map *map = &code->tensor_maps[i];
    TN_TRY(encode_tensor_map(map, device->addresses[map->buffer], err, &maps[i]));
    *parameter++ = &maps[i];
  }
  CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {true}};
  CUlaunchConfig config = {.grid = {(unsigned)code->group_count, 1, 1},
                           .block = {(unsigned)code->group_threads, 1, 1},
                           .shared_bytes = (unsigned)code->dynamic_shared_bytes,
                           .stream = working_stream(device),
                           .attributes = &early,
                           .attribute_count = code->starts_early};
  return TN_CUDA_CALL(err, cuLaunchKernelEx, &config, function->function, device->parameters, NULL);
}

static tn_status launch(tn_device *base, const tn_code *code, tn_function *function, const tn_span *buffers,
                        tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  const tn_gpu_code *gpu_code = (const tn_gpu_code *)code;
  if (gpu_code->group_count == 0) return TN_OK;
  TN_TRY(tn_cuda_enter(device, err));
  tn_status status = enqueue_kernel(device, gpu_code, tn_gpu_function_handle(function), buffers, err);
  if (status != TN_OK) tn_error_prefix(err, "cannot launch the kernel %s: ", code->name);
  return tn_cuda_leave(status);
}

/* ---- Copies ---- */

static tn_status copy(tn_device *base, tn_span to, tn_span from, int64_t size_bytes, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  if (size_bytes == 0) return TN_OK;
  TN_TRY(tn_cuda_enter(device, err));
  return tn_cuda_leave(TN_CUDA_CALL(err, cuMemcpyDtoDAsync, address_of(to), address_of(from), (size_t)size_bytes,
                                    working_stream(device)));
}

static tn_status upload(tn_device *base, tn_span to, const void *from, int64_t size_bytes, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  TN_TRY(tn_cuda_enter(device, err));
  return tn_cuda_leave(tn_cuda_ring_upload(&device->ring, address_of(to), from, size_bytes, err));
}

static tn_status download(tn_device *base, void *to, tn_span from, int64_t size_bytes, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  if (size_bytes == 0) return TN_OK;
  TN_TRY(tn_cuda_enter(device, err));
  return tn_cuda_leave(tn_cuda_ring_download(&device->ring, to, address_of(from), size_bytes, err));
}

/* ---- Copies beside the stream ---- */

static tn_status enter_side(tn_cuda_device *device, tn_error *err) {
  TN_TRY(tn_cuda_enter(device, err));
  pthread_mutex_lock(&device->side_lock);
  return TN_OK;
}

/* Waits even after a failure, so that the memory is at rest again. */
static tn_status leave_side(tn_cuda_device *device, tn_status status, tn_error *err) {
  CUresult waited = tn_cuda.cuStreamSynchronize(device->side_ring.stream);
  pthread_mutex_unlock(&device->side_lock);
  return tn_cuda_leave(status == TN_OK ? tn_cuda_check(waited, "cuStreamSynchronize", err) : status);
}

static tn_status write_at_rest(tn_device *base, tn_span to, const void *from, int64_t size_bytes, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  TN_TRY(enter_side(device, err));
  return leave_side(device, tn_cuda_ring_upload(&device->side_ring, address_of(to), from, size_bytes, err), err);
}

static tn_status read_at_rest(tn_device *base, void *to, tn_span from, int64_t size_bytes, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  TN_TRY(enter_side(device, err));
  return leave_side(device, tn_cuda_ring_download(&device->side_ring, to, address_of(from), size_bytes, err), err);
}

/* Where the cards cannot reach each other, asking fails, and the driver copies by way of the host. */
static tn_status copy_at_rest(tn_device *base, tn_span to, tn_device *source, tn_span from, int64_t size_bytes,
                              tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  CUcontext other = ((tn_cuda_device *)source)->context;
  TN_TRY(enter_side(device, err));
  if (other != device->context) tn_cuda.cuCtxEnablePeerAccess(other, 0);
  tn_status status = TN_CUDA_CALL(err, cuMemcpyPeerAsync, address_of(to), device->context, address_of(from), other,
                                  (size_t)size_bytes, device->side_ring.stream);
  return leave_side(device, status, err);
}

/* ---- Fences ---- */

static void keep_fence(tn_cuda_device *device, tn_cuda_fence *fence) {
  pthread_mutex_lock(&device->fence_lock);
  fence->next_spare = device->spare_fences;
  device->spare_fences = fence;
  pthread_mutex_unlock(&device->fence_lock);
}

static tn_cuda_fence *take_fence(tn_cuda_device *device) {
  pthread_mutex_lock(&device->fence_lock);
  tn_cuda_fence *fence = device->spare_fences;
  if (fence) device->spare_fences = fence->next_spare;
  pthread_mutex_unlock(&device->fence_lock);
  return fence ? fence : calloc(1, sizeof *fence);
}

static tn_status record_fence(tn_cuda_device *device, tn_cuda_fence *fence, tn_error *err) {
  TN_TRY(tn_cuda_enter(device, err));
  tn_status status = fence->event ? TN_OK : TN_CUDA_CALL(err, cuEventCreate, &fence->event, CU_EVENT_DISABLE_TIMING);
  if (status == TN_OK) status = TN_CUDA_CALL(err, cuEventRecord, fence->event, device->stream);
  return tn_cuda_leave(status);
}

static tn_status add_fence(tn_device *base, tn_error *err, tn_fence **out_fence) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  *out_fence = NULL;
  tn_cuda_fence *fence = take_fence(device);
  if (!fence) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = record_fence(device, fence, err);
  if (status == TN_OK) {
    *out_fence = (tn_fence *)fence;
  } else {
    keep_fence(device, fence);
  }
  return status;
}

static tn_status wait_fence(tn_device *base, tn_fence *fence, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  tn_cuda_fence *ours = (tn_cuda_fence *)fence;
  tn_status status = tn_cuda_enter(device, err);
  if (status == TN_OK) status = tn_cuda_leave(TN_CUDA_CALL(err, cuEventSynchronize, ours->event));
  keep_fence(device, ours);
  if (status != TN_OK) tn_error_prefix(err, "work on %s failed: ", base->name);
  return status;
}

static tn_status finish(tn_device *base, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  tn_status status = tn_cuda_enter(device, err);
  if (status == TN_OK) status = tn_cuda_leave(TN_CUDA_CALL(err, cuStreamSynchronize, device->stream));
  if (status != TN_OK) tn_error_prefix(err, "work on %s failed: ", base->name);
  return status;
}

/* ---- Recordings ---- */

/* The relaxed mode forbids no thread to allocate, load or wait meanwhile, and lets any thread end the capture. */
static tn_status begin_recording(tn_device *base, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  TN_TRY(tn_cuda_enter(device, err));
  tn_status status = TN_CUDA_CALL(err, cuStreamBeginCapture, device->recorder, CU_STREAM_CAPTURE_MODE_RELAXED);
  device->recording = status == TN_OK;
  return tn_cuda_leave(status);
}

typedef struct {
  tn_cuda_device *device;
  CUgraph graph;
  CUgraphExec instance;
} capture;

/* Walks a graph of any length in the driver's code, so it gets a large stack. */
static tn_status instantiate(void *context, tn_error *err) {
  capture *c = context;
  TN_TRY(tn_cuda_enter(c->device, err));
  return tn_cuda_leave(TN_CUDA_CALL(err, cuGraphInstantiateWithFlags, &c->instance, c->graph, 0));
}

static tn_status end_recording(tn_device *base, tn_error *err, tn_recording **out_recording) {
  capture c = {.device = (tn_cuda_device *)base};
  c.device->recording = false;
  *out_recording = NULL;
  TN_TRY(tn_cuda_enter(c.device, err));
  tn_status status = TN_CUDA_CALL(err, cuStreamEndCapture, c.device->recorder, &c.graph);
  if (status == TN_OK) status = tn_thread_call(instantiate, &c, err);
  if (c.graph) tn_cuda.cuGraphDestroy(c.graph);
  if (status == TN_OK) *out_recording = (tn_recording *)c.instance;
  return tn_cuda_leave(status);
}

static tn_status replay(tn_device *base, tn_recording *recording, tn_error *err) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  TN_TRY(tn_cuda_enter(device, err));
  return tn_cuda_leave(TN_CUDA_CALL(err, cuGraphLaunch, (CUgraphExec)recording, device->stream));
}

static void destroy_recording(tn_device *base, tn_recording *recording) {
  tn_error ignored;
  if (!recording || tn_cuda_enter((tn_cuda_device *)base, &ignored) != TN_OK) return;
  tn_cuda.cuGraphExecDestroy((CUgraphExec)recording); /* the driver keeps it until its replays are done */
  tn_cuda_leave(TN_OK);
}

const tn_device_ops tn_cuda_ops = {
    .destroy = tn_cuda_destroy,
    .allocate_region = allocate_region,
    .free_region = free_region,
    .load = tn_gpu_load,
    .unload = tn_gpu_unload,
    .launch = launch,
    .copy = copy,
    .upload = upload,
    .download = download,
    .write_at_rest = write_at_rest,
    .read_at_rest = read_at_rest,
    .copy_at_rest = copy_at_rest,
    .add_fence = add_fence,
    .wait_fence = wait_fence,
    .finish = finish,
    .begin_recording = begin_recording,
    .end_recording = end_recording,
    .replay = replay,
    .destroy_recording = destroy_recording,
};
