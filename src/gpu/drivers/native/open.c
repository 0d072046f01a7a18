/* Finds a vendor's cards, opens and closes them, and turns sources into their functions. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os/thread.h"
#include "device/cache.h"
#include "gpu/drivers/native/device.h"
#include "gpu/drivers/self_test.h"

/* ---- Functions ---- */

static void release_function(tn_device *base, void *handle) {
  tn_native_device *device = (tn_native_device *)base;
  tn_native_function *function = handle;
  tn_error ignored;
  if (tn_native_enter(device, &ignored) == TN_OK) {
    tn_native_await(device, &ignored);
    device->api->unload_module(function->module);
    tn_native_leave(device, TN_OK);
  }
  free(function);
}

static tn_status load_module(const tn_native_api *api, tn_native_function *function, tn_bytes binary, tn_error *err) {
  TN_TRY(TN_NATIVE_CALL(api, err, load_module, &function->module, binary.at));
  tn_status status = TN_NATIVE_CALL(api, err, get_kernel, &function->kernel, function->module, "tn_main");
  if (status != TN_OK) api->unload_module(function->module);
  return status;
}

static tn_status restore_function(tn_device *base, tn_bytes binary, tn_error *err, void **out_handle) {
  const tn_native_device *device = (tn_native_device *)base;
  tn_native_function *function = calloc(1, sizeof *function);
  if (!function) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = tn_native_enter(device, err);
  if (status == TN_OK) status = tn_native_leave(device, load_module(device->api, function, binary, err));
  if (status == TN_OK) {
    *out_handle = function;
  } else {
    free(function);
  }
  return status;
}

static tn_status compile_function(tn_device *base, const char *source, tn_error *err, void **out_handle,
                                  tn_bytes *out_binary) {
  tn_native_device *device = (tn_native_device *)base;
  if (!device->compiler) {
    return TN_FAIL(err, TN_UNAVAILABLE,
                   "%.300s lacks it (`tenon compile` must be of this release, and have the same settings), and %.600s",
                   device->precompiled.path, device->no_compiler.message);
  }
  tn_bytes binary;
  TN_TRY(device->compiler->compile(device->compiler, &device->card, source, err, &binary));
  tn_status status = restore_function(base, binary, err, out_handle);
  if (status == TN_OK && out_binary) {
    *out_binary = binary;
  } else {
    free(binary.at);
  }
  return status;
}

static bool read_precompiled(tn_device *base, const char *source, tn_bytes *out_binary) {
  return tn_precompiled_read(&((tn_native_device *)base)->precompiled, source, out_binary);
}

static const tn_toolchain toolchain = {compile_function, restore_function, release_function, "cu",
                                       .read_precompiled = read_precompiled};

/* ---- Cards ---- */

static tn_status start_driver(tn_native_device *device, tn_error *err, int *out_count) {
  device->runtime = device->vendor->load();
  device->api = &device->runtime->api;
  if (device->runtime->failure.status != TN_OK) return (*err = device->runtime->failure).status;
  tn_error reason;
  if (TN_NATIVE_CALL(device->api, &reason, init, 0) != TN_OK)
    return TN_FAIL(err, TN_UNAVAILABLE, "%.500s%s", reason.message, device->vendor->start_advice);
  return TN_NATIVE_CALL(device->api, err, count_cards, out_count);
}

/* Kernels come from a compiler, from `tenon compile` or from both. With no compiler, only sources that come out just as
 * they did for `tenon compile` are of use. */
static tn_status find_kernels(tn_native_device *device, tn_error *err) {
  tn_device *base = &device->base;
  bool has_precompiled = tn_precompiled_find(base->settings->cache_dir, &device->card, &device->precompiled);
  tn_status status = device->vendor->find_compiler(&device->card, err, &device->compiler);
  if (status != TN_UNAVAILABLE || !has_precompiled) return status;
  device->compiler = NULL;
  device->no_compiler = *err;
  base->target.unit_count = device->precompiled.unit_count;
  return TN_OK;
}

static tn_status examine_card(tn_native_device *device, int ordinal, tn_error *err) {
  tn_device *base = &device->base;
  TN_TRY(TN_NATIVE_CALL(device->api, err, get_card, &device->handle, ordinal));
  TN_TRY(TN_NATIVE_CALL(device->api, err, get_name, base->name, (int)sizeof base->name - 1, device->handle));
  TN_TRY(device->vendor->read_card(device->handle, err, &device->card, &base->is_integrated));
  snprintf(base->driver_version, sizeof base->driver_version, "%s", device->runtime->library.version);
  base->target = device->card;
  return find_kernels(device, err);
}

typedef struct {
  const tn_native_vendor *vendor;
  const tn_settings *settings;
  int count;
} census;

/* Fails, with the first card's reason, if there are kernels for none. */
static tn_status count_cards(void *context, tn_error *err) {
  census *c = context;
  tn_native_device card = {.base.settings = c->settings, .vendor = c->vendor};
  int count;
  TN_TRY(start_driver(&card, err, &count));
  c->count = count;
  tn_status status = count == 0 ? TN_OK : examine_card(&card, 0, err);
  for (int ordinal = 1; status != TN_OK && ordinal < count; ordinal++) {
    if (examine_card(&card, ordinal, &(tn_error){0}) == TN_OK) return TN_OK;
  }
  return status;
}

tn_status tn_native_count(const tn_native_vendor *vendor, const tn_settings *settings, tn_error *err, int *out_count,
                          int *out_gpu_count) {
  census c = {vendor, settings, 0};
  tn_status status = tn_thread_call(count_cards, &c, err);
  *out_count = *out_gpu_count = c.count;
  return status;
}

/* A card that cannot be read will say why when it is opened. */
bool tn_native_is_integrated(const tn_native_vendor *vendor, int ordinal) {
  const tn_native_api *api = &vendor->load()->api;
  tn_error ignored;
  tn_target card;
  int handle;
  bool is_integrated;
  return TN_NATIVE_CALL(api, &ignored, get_card, &handle, ordinal) == TN_OK &&
         vendor->read_card(handle, &ignored, &card, &is_integrated) == TN_OK && is_integrated;
}

/* ---- Closing ---- */

static void destroy_driver_objects(tn_native_device *device) {
  tn_native_ring_deinit(&device->ring);
  tn_native_ring_deinit(&device->side_ring);
  for (const tn_native_fence *fence = device->spare_fences; fence; fence = fence->next_spare) {
    if (fence->event) device->api->destroy_event(fence->event);
  }
  if (device->handover) device->api->destroy_event(device->handover);
  if (device->recorder) device->api->destroy_stream(device->recorder);
}

/* Accepts a half-open device. */
static void destroy(tn_device *base) {
  tn_native_device *device = (tn_native_device *)base;
  if (!device) return;
  tn_functions_destroy(base);
  tn_error ignored;
  if (device->stream && tn_native_enter(device, &ignored) == TN_OK) {
    destroy_driver_objects(device);
    tn_native_leave(device, TN_OK);
  }
  if (device->context) device->vendor->close_context(device);
  for (tn_native_fence *fence = device->spare_fences, *next; fence; fence = next) {
    next = fence->next_spare;
    free(fence);
  }
  pthread_mutex_destroy(&device->fence_lock);
  pthread_mutex_destroy(&device->adoption_lock);
  pthread_mutex_destroy(&device->side_lock);
  free(device);
}

/* ---- Opening ---- */

/* Making a context takes 0.3 s, in which the compiler can be read from disk and compile the known-answer test. Finding
 * that kernel in the cache says that this compiler has been at work before, and may not be needed at all. */
static void *warm_compiler(void *context) {
  tn_native_device *device = context;
  tn_device *base = &device->base;
  tn_error ignored; /* the test itself will meet it again */
  tn_arena *arena;
  const tn_gpu_code *code;
  tn_bytes binary = {0};
  if (tn_gpu_write_self_test(&base->target, &ignored, &arena, &code) == TN_OK) {
    tn_digest key = tn_cache_key(tn_functions_identity(base), code->base.source);
    if (!tn_cache_read(base->settings, &key, &binary) &&
        device->compiler->compile(device->compiler, &device->card, code->base.source, &ignored, &binary) == TN_OK) {
      tn_cache_write(base->settings, &key, binary.at, binary.size_bytes);
    }
  }
  free(binary.at);
  tn_arena_destroy(arena);
  return NULL;
}

static tn_status open_streams(tn_native_device *device, tn_error *err) {
  const tn_native_api *api = device->api;
  tn_device *base = &device->base;
  device->ring = device->side_ring = (tn_native_ring){.api = api, .thread_count = base->settings->threads};
  TN_TRY(TN_NATIVE_CALL(api, err, create_stream, &device->stream, TN_NATIVE_NON_BLOCKING));
  device->base.native_stream = device->latest = device->ring.stream = device->stream;
  TN_TRY(TN_NATIVE_CALL(api, err, create_event, &device->handover, TN_NATIVE_UNTIMED));
  TN_TRY(TN_NATIVE_CALL(api, err, create_stream, &device->recorder, TN_NATIVE_NON_BLOCKING));
  TN_TRY(TN_NATIVE_CALL(api, err, create_stream, &device->side_ring.stream, TN_NATIVE_NON_BLOCKING));
  size_t free_bytes, total_bytes;
  TN_TRY(TN_NATIVE_CALL(api, err, measure_memory, &free_bytes, &total_bytes));
  base->free_bytes = (int64_t)free_bytes;
  base->total_bytes = (int64_t)total_bytes;
  return TN_OK;
}

static tn_status open_context(tn_native_device *device, tn_error *err) {
  if (device->vendor->open_context) TN_TRY(device->vendor->open_context(device, err));
  TN_TRY(tn_native_enter(device, err));
  return tn_native_leave(device, open_streams(device, err));
}

typedef struct {
  tn_native_device *device;
  int ordinal;
} opening;

static tn_status open_card(void *context, tn_error *err) {
  const opening *o = context;
  tn_native_device *device = o->device;
  tn_device *base = &device->base;
  int count;
  TN_TRY(start_driver(device, err, &count));
  if (o->ordinal < 0 || o->ordinal >= count)
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the devices are numbered from 0 to %d", count - 1);
  device->ops = tn_native_ops(device->runtime);
  device->ops.destroy = destroy;
  TN_TRY(examine_card(device, o->ordinal, err));
  if (base->settings->target[0]) TN_TRY(device->vendor->lower_target(&base->target, base->settings->target, err));
  if (device->compiler) base->target.nvrtc_version = device->compiler->nvrtc_version;
  char identity[sizeof device->compiler->identity + sizeof device->card.name];
  snprintf(identity, sizeof identity, "%s%s", device->compiler ? device->compiler->identity : "", device->card.name);
  TN_TRY(tn_functions_create(base, &toolchain, identity, err));

  pthread_t warmer;
  tn_error ignored;
  bool warming = device->compiler && device->precompiled.unit_count == 0 &&
                 tn_thread_start("tenon-compiler", warm_compiler, device, &ignored, &warmer) == TN_OK;
  tn_status status = open_context(device, err);
  if (warming) pthread_join(warmer, NULL);
  return status;
}

tn_status tn_native_open(const tn_native_vendor *vendor, const tn_settings *settings, int ordinal, tn_error *err,
                         tn_device **out_device) {
  *out_device = NULL;
  tn_native_device *device = calloc(1, sizeof *device);
  if (!device) return TN_FAIL_HOST_MEMORY(err);
  device->base = (tn_device){.ops = &device->ops, .settings = settings, .backend = vendor->backend};
  device->vendor = vendor;
  pthread_mutex_init(&device->fence_lock, NULL);
  pthread_mutex_init(&device->adoption_lock, NULL);
  pthread_mutex_init(&device->side_lock, NULL);
  tn_status status = tn_thread_call(open_card, &(opening){device, ordinal}, err);
  if (status == TN_OK) {
    *out_device = &device->base;
  } else {
    tn_error_prefix(err, "cannot open %s device %d: ", vendor->title, ordinal);
    destroy(&device->base);
  }
  return status;
}
