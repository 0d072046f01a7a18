/* The CUDA back end: finds NVIDIA's cards, opens and closes them, and turns sources into their functions.
 *
 * A device works in its card's primary context, which it shares with any other CUDA code in the process. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "device/cache.h"
#include "gpu/cuda/device.h"
#include "gpu/cuda/target.h"
#include "gpu/self_test.h"

/* ---- Functions ---- */

static void release_function(tn_device *base, void *handle) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  tn_cuda_function *function = handle;
  tn_error ignored;
  if (tn_cuda_enter(device, &ignored) == TN_OK) {
    tn_cuda.cuStreamSynchronize(device->stream);
    tn_cuda.cuModuleUnload(function->module);
    tn_cuda_leave(TN_OK);
  }
  free(function);
}

static tn_status load_module(tn_cuda_function *function, tn_bytes binary, tn_error *err) {
  TN_TRY(TN_CUDA_CALL(err, cuModuleLoadData, &function->module, binary.at));
  tn_status status = TN_CUDA_CALL(err, cuModuleGetFunction, &function->function, function->module, "tn_main");
  if (status != TN_OK) tn_cuda.cuModuleUnload(function->module);
  return status;
}

static tn_status restore_function(tn_device *base, tn_bytes binary, tn_error *err, void **out_handle) {
  tn_cuda_function *function = calloc(1, sizeof *function);
  if (!function) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = tn_cuda_enter((tn_cuda_device *)base, err);
  if (status == TN_OK) status = tn_cuda_leave(load_module(function, binary, err));
  if (status == TN_OK) {
    *out_handle = function;
  } else {
    free(function);
  }
  return status;
}

static tn_status compile_function(tn_device *base, const char *source, tn_error *err, void **out_handle,
                                  tn_bytes *out_binary) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  tn_bytes binary;
  TN_TRY(device->nvrtc->compile(device->nvrtc, &device->card, source, err, &binary));
  tn_status status = restore_function(base, binary, err, out_handle);
  if (status == TN_OK && out_binary) {
    *out_binary = binary;
  } else {
    free(binary.at);
  }
  return status;
}

static const tn_gpu_compiler compiler = {
    .compile = compile_function, .restore = restore_function, .release = release_function, .extension = "cu"};

/* ---- Cards ---- */

static tn_status find_card(int ordinal, tn_error *err, CUdevice *out_handle) {
  int count;
  TN_TRY(TN_CUDA_CALL(err, cuDeviceGetCount, &count));
  if (ordinal >= 0 && ordinal < count) return TN_CUDA_CALL(err, cuDeviceGet, out_handle, ordinal);
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "the devices are numbered from 0 to %d", count - 1);
}

static tn_status read_card(CUdevice handle, tn_error *err, tn_target *out_card) {
  int major, minor, unit_count, shared_bytes;
  TN_TRY(TN_CUDA_CALL(err, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle));
  TN_TRY(TN_CUDA_CALL(err, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle));
  TN_TRY(TN_CUDA_CALL(err, cuDeviceGetAttribute, &unit_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle));
  TN_TRY(TN_CUDA_CALL(err, cuDeviceGetAttribute, &shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                      handle));
  *out_card = tn_cuda_target(10 * major + minor, unit_count);
  if (shared_bytes > 0) out_card->shared_bytes = shared_bytes; /* a card with nothing to opt in to may report 0 */
  return TN_OK;
}

/* A driver runs no binary from a later major version than its own. */
static tn_status find_compiler(const tn_target *card, tn_error *err, tn_rtc **out_nvrtc) {
  int driver_version;
  TN_TRY(TN_CUDA_CALL(err, cuDriverGetVersion, &driver_version));
  return tn_nvrtc_find(card, driver_version / 1000, err, out_nvrtc);
}

/* Cards without a compiler count as none, so that the choice of a back end moves on to OpenCL. */
static tn_status count_cards(void *context, tn_error *err) {
  int *count = context;
  TN_TRY(tn_cuda_start(err));
  TN_TRY(TN_CUDA_CALL(err, cuDeviceGetCount, count));
  if (*count == 0) return TN_OK;
  CUdevice first;
  tn_target card;
  tn_rtc *nvrtc;
  TN_TRY(TN_CUDA_CALL(err, cuDeviceGet, &first, 0));
  TN_TRY(read_card(first, err, &card));
  return find_compiler(&card, err, &nvrtc);
}

static tn_status count_devices(const tn_settings *settings, tn_error *err, int *out_count, int *out_gpu_count) {
  (void)settings;
  int count = 0;
  tn_status status = tn_thread_call(count_cards, &count, err);
  *out_count = *out_gpu_count = status == TN_OK ? count : 0;
  return status;
}

/* ---- Opening ---- */

typedef struct {
  tn_cuda_device *device;
  int ordinal;
  char toolchain[320];
} opening;

/* Making a context takes 0.3 s, in which NVRTC can be read from disk and compile the known-answer test. Finding that
 * kernel in the cache says that this compiler has been at work before, and may not be needed at all. */
static void *warm_compiler(void *context) {
  const opening *o = context;
  const tn_device *base = &o->device->gpu.base;
  tn_error ignored; /* the test itself will meet it again */
  tn_arena *arena;
  const tn_gpu_code *code;
  tn_bytes binary = {0};
  if (tn_gpu_write_self_test(&base->target, &ignored, &arena, &code) == TN_OK) {
    tn_digest key = tn_cache_key(o->toolchain, code->source);
    if (!tn_cache_read(base->settings, &key, &binary) &&
        o->device->nvrtc->compile(o->device->nvrtc, &o->device->card, code->source, &ignored, &binary) == TN_OK) {
      tn_cache_write(base->settings, &key, binary.at, binary.size_bytes);
    }
  }
  free(binary.at);
  tn_arena_destroy(arena);
  return NULL;
}

/* cuDriverGetVersion gives only the interface's. The driver's own ends the name of its library, as in
 * libcuda.so.580.95.05. */
static void read_driver_version(tn_device *base) {
  Dl_info library;
  char *path = dladdr((void *)tn_cuda.cuInit, &library) ? realpath(library.dli_fname, NULL) : NULL;
  const char *suffix = path ? strstr(strrchr(path, '/'), ".so.") : NULL;
  if (suffix) snprintf(base->driver_version, sizeof base->driver_version, "%s", suffix + strlen(".so."));
  free(path);
}

static tn_status open_context(tn_cuda_device *device, tn_error *err) {
  CUcontext context;
  TN_TRY(TN_CUDA_CALL(err, cuDevicePrimaryCtxRetain, &context, device->handle));
  device->context = context;
  TN_TRY(tn_cuda_enter(device, err));
  size_t free_bytes = 0, total_bytes = 0;
  tn_status status = TN_CUDA_CALL(err, cuStreamCreate, &device->stream, CU_STREAM_NON_BLOCKING);
  if (status == TN_OK) status = TN_CUDA_CALL(err, cuStreamCreate, &device->recorder, CU_STREAM_NON_BLOCKING);
  device->ring = (tn_cuda_ring){device->stream, .thread_count = device->gpu.base.settings->threads};
  device->side_ring.thread_count = device->ring.thread_count;
  if (status == TN_OK) status = TN_CUDA_CALL(err, cuStreamCreate, &device->side_ring.stream, CU_STREAM_NON_BLOCKING);
  if (status == TN_OK) status = TN_CUDA_CALL(err, cuMemGetInfo, &free_bytes, &total_bytes);
  device->gpu.base.free_bytes = (int64_t)free_bytes;
  device->gpu.base.total_bytes = (int64_t)total_bytes;
  return tn_cuda_leave(status);
}

static tn_status open_card(void *context, tn_error *err) {
  opening *o = context;
  tn_cuda_device *device = o->device;
  tn_device *base = &device->gpu.base;
  TN_TRY(tn_cuda_start(err));
  TN_TRY(find_card(o->ordinal, err, &device->handle));
  TN_TRY(TN_CUDA_CALL(err, cuDeviceGetName, base->name, (int)sizeof base->name - 1, device->handle));
  read_driver_version(base);
  TN_TRY(read_card(device->handle, err, &device->card));
  base->target = device->card;
  if (base->settings->target[0]) TN_TRY(tn_cuda_target_lower(&base->target, base->settings->target, err));
  TN_TRY(find_compiler(&device->card, err, &device->nvrtc));
  snprintf(o->toolchain, sizeof o->toolchain, "%s%s", device->nvrtc->identity, device->card.name);
  TN_TRY(tn_gpu_functions_create(base, &compiler, o->toolchain, err, &device->gpu.functions));

  pthread_t warmer;
  tn_error ignored;
  bool warming = tn_thread_start("tenon-nvrtc", warm_compiler, o, &ignored, &warmer) == TN_OK;
  tn_status status = open_context(device, err);
  if (warming) pthread_join(warmer, NULL);
  return status;
}

static tn_status open_device(const tn_settings *settings, int ordinal, tn_error *err, tn_device **out_device) {
  *out_device = NULL;
  tn_cuda_device *device = calloc(1, sizeof *device);
  if (!device) return TN_FAIL_HOST_MEMORY(err);
  device->gpu.base = (tn_device){.ops = &tn_cuda_ops, .settings = settings, .backend = TN_BACKEND_CUDA};
  pthread_mutex_init(&device->fence_lock, NULL);
  pthread_mutex_init(&device->side_lock, NULL);
  tn_status status = tn_thread_call(open_card, &(opening){.device = device, .ordinal = ordinal}, err);
  if (status == TN_OK) {
    *out_device = &device->gpu.base;
  } else {
    tn_error_prefix(err, "cannot open CUDA device %d: ", ordinal);
    tn_cuda_destroy(&device->gpu.base);
  }
  return status;
}

/* ---- Closing ---- */

static void destroy_context_objects(tn_cuda_device *device) {
  tn_cuda_ring_deinit(&device->ring);
  tn_cuda_ring_deinit(&device->side_ring);
  for (const tn_cuda_fence *fence = device->spare_fences; fence; fence = fence->next_spare) {
    if (fence->event) tn_cuda.cuEventDestroy(fence->event);
  }
  if (device->recorder) tn_cuda.cuStreamDestroy(device->recorder);
}

void tn_cuda_destroy(tn_device *base) {
  tn_cuda_device *device = (tn_cuda_device *)base;
  if (!device) return;
  tn_gpu_functions_destroy(device->gpu.functions);
  tn_error ignored;
  if (device->context && tn_cuda_enter(device, &ignored) == TN_OK) {
    destroy_context_objects(device);
    tn_cuda_leave(TN_OK);
  }
  if (device->context) tn_cuda.cuDevicePrimaryCtxRelease(device->handle);
  for (tn_cuda_fence *fence = device->spare_fences, *next; fence; fence = next) {
    next = fence->next_spare;
    free(fence);
  }
  pthread_mutex_destroy(&device->fence_lock);
  pthread_mutex_destroy(&device->side_lock);
  free(device);
}

const tn_driver tn_cuda_driver = {.name = "cuda", .count_devices = count_devices, .open_device = open_device};
