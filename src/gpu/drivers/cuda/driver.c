/* The CUDA back end: what gpu/native/ leaves to NVIDIA's driver.
 *
 * A device works in its card's primary context, which it shares with any other CUDA code in the process. Every
 * operation runs with that context pushed, which costs the driver only a thread-local store. */
#include <limits.h>

#include "base/numbers.h"
#include "gpu/drivers/cuda/abi.h"
#include "gpu/drivers/cuda/nvrtc.h"
#include "gpu/drivers/cuda/target.h"
#include "gpu/drivers/native/device.h"

TN_CUDA_TYPES(TN_VENDOR_TYPE)
enum { TN_CUDA_CONSTANTS(TN_VENDOR_CONSTANT) };

typedef struct {
  TN_CUDA_FUNCTIONS(TN_VENDOR_FIELD)
} api;

/* Constant once they are loaded. */
static tn_native_runtime runtime;
static api cuda;

#define CALL(err, name, ...) tn_native_check(&runtime.api, cuda.name(__VA_ARGS__), #name, err)

/* ---- The library ---- */

static tn_status fail(unsigned result, const char *call, tn_error *err) {
  const char *name = NULL, *meaning = NULL;
  cuda.cuGetErrorName(result, &name);
  cuda.cuGetErrorString(result, &meaning);
  tn_status status = result == TN_NATIVE_OUT_OF_MEMORY ? TN_RESOURCE_EXHAUSTED : TN_INTERNAL;
  const char *advice = result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ? "; update the driver or NVRTC" : "";
  return TN_FAIL(err, status, "%s failed with %s (%u): %s%s", call, name ? name : "an unknown error", result,
                 meaning ? meaning : "the driver gives no reason", advice);
}

#define SHARED_SYMBOL(name, cuda_name, version, hip_name, parameters) \
  {#cuda_name version, offsetof(tn_native_api, name)},

static void load_once(void) {
  static const char name[] = "libcuda.so.1";
  static const tn_vendor_symbol shared[] = {TN_NATIVE_FUNCTIONS(SHARED_SYMBOL)};
  static const tn_vendor_symbol own[] = {TN_CUDA_FUNCTIONS(TN_VENDOR_SYMBOL)};
  runtime = (tn_native_runtime){.api = {.symbols = shared, .fail = fail},
                                .has_graphs = true,
                                .keeps_graphs = true,
                                .events_outlive_streams = true};
  tn_error *err = &runtime.failure;
  if (tn_vendor_open(name, shared, TN_COUNT_OF(shared), err, &runtime.api) != TN_OK ||
      tn_vendor_open(name, own, TN_COUNT_OF(own), err, &cuda) != TN_OK) {
    tn_error_prefix(err, "NVIDIA's driver, version 525 or newer, is not installed: ");
  }
  tn_vendor_find_loaded(&(tn_vendor_search){.names = {name}}, &runtime.library);
}

static const tn_native_runtime *load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_once);
  return &runtime;
}

/* ---- Cards ---- */

static tn_status read_card(int handle, tn_error *err, tn_target *out_card, bool *out_is_integrated) {
  int major, minor, unit_count, shared_bytes, integrated;
  TN_TRY(CALL(err, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle));
  TN_TRY(CALL(err, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle));
  TN_TRY(CALL(err, cuDeviceGetAttribute, &unit_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle));
  TN_TRY(CALL(err, cuDeviceGetAttribute, &shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, handle));
  TN_TRY(CALL(err, cuDeviceGetAttribute, &integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, handle));
  *out_is_integrated = integrated;
  *out_card = tn_cuda_target(10 * major + minor, unit_count);
  if (shared_bytes > 0) out_card->shared_bytes = shared_bytes; /* a card with nothing to opt in to may report 0 */
  return TN_OK;
}

/* A driver runs no binary from a later major version than its own. */
static tn_status find_compiler(const tn_target *card, tn_error *err, tn_rtc **out_compiler) {
  int driver_version;
  TN_TRY(CALL(err, cuDriverGetVersion, &driver_version));
  return tn_nvrtc_find(card, driver_version / 1000, err, out_compiler);
}

/* Graphs have had the edges that programmatic dependent launch needs since CUDA 12.3. */
static tn_status open_context(tn_native_device *device, tn_error *err) {
  int driver_version;
  TN_TRY(CALL(err, cuDriverGetVersion, &driver_version));
  device->records_dependent_launches = driver_version >= 12030;
  CUcontext context;
  TN_TRY(CALL(err, cuDevicePrimaryCtxRetain, &context, device->handle));
  device->context = context;
  return TN_OK;
}

static void close_context(tn_native_device *device) { cuda.cuDevicePrimaryCtxRelease(device->handle); }

static tn_status enter(const tn_native_device *device, tn_error *err) {
  return CALL(err, cuCtxPushCurrent, device->context);
}

static void leave(void) {
  CUcontext ours;
  cuda.cuCtxPopCurrent(&ours);
}

static tn_status copy_from_peer(tn_native_device *device, tn_native_address to, const tn_native_device *source,
                                tn_native_address from, size_t size_bytes, tn_error *err) {
  if (source->context != device->context) cuda.cuCtxEnablePeerAccess(source->context, 0);
  return CALL(err, cuMemcpyPeerAsync, to, device->context, from, source->context, size_bytes, device->side_ring.stream);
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
  void *start = tn_native_pointer(buffer + (CUdeviceptr)map->offset_bytes);
  if (map->walk.stride[0] != 0) {
    for (int d = 0; d < 2; d++) steps[1 + d] = (uint32_t)map->walk.stride[d];
    return CALL(err, cuTensorMapEncodeIm2col, out_map, element_type(map), (uint32_t)map->rank, start, extents,
                strides_bytes + 1, map->walk.low, map->walk.high, box[0], box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle_mode(map), CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  return CALL(err, cuTensorMapEncodeTiled, out_map, element_type(map), (uint32_t)map->rank, start, extents,
              strides_bytes + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode(map),
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static tn_status launch(tn_native_device *device, const tn_gpu_code *code, tn_native_function *function,
                        tn_native_stream stream, tn_error *err) {
  if (code->group_count > INT_MAX)
    return TN_FAIL(err, TN_UNIMPLEMENTED, "%lld blocks are more than one launch can have",
                   (long long)code->group_count);
  if (code->dynamic_shared_bytes > function->dynamic_shared_bytes) {
    TN_TRY(CALL(err, cuFuncSetAttribute, function->kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                code->dynamic_shared_bytes));
    function->dynamic_shared_bytes = code->dynamic_shared_bytes;
  }
  if (code->carveout_percent > function->carveout_percent) {
    TN_TRY(CALL(err, cuFuncSetAttribute, function->kernel, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                code->carveout_percent));
    function->carveout_percent = code->carveout_percent;
  }
  CUtensorMap maps[TN_MAX_TENSOR_MAPS];
  for (int i = 0; i < code->tensor_map_count; i++) {
    const tn_tensor_map *map = &code->tensor_maps[i];
    TN_TRY(encode_tensor_map(map, device->addresses[map->buffer], err, &maps[i]));
    device->parameters[code->base.buffer_count + 1 + i] = &maps[i];
  }
  bool is_dependent_launch = code->is_dependent_launch && (!device->recording || device->records_dependent_launches);
  bool is_cooperative = code->cooperation != TN_GROUPS_APART;
  CUlaunchAttribute attribute = {
      is_cooperative ? CU_LAUNCH_ATTRIBUTE_COOPERATIVE : CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {true}};
  int64_t group_count = code->cooperation == TN_GROUPS_ANY_COUNT_AT_ONCE
                            ? tn_min(code->group_count, device->card.unit_count)
                            : code->group_count;
  CUlaunchConfig config = {.grid = {(unsigned)group_count, 1, 1},
                           .block = {(unsigned)code->group_threads, 1, 1},
                           .shared_bytes = (unsigned)code->dynamic_shared_bytes,
                           .stream = stream,
                           .attributes = &attribute,
                           .attribute_count = is_cooperative || is_dependent_launch};
  return CALL(err, cuLaunchKernelEx, &config, function->kernel, device->parameters, NULL);
}

/* ---- The driver ---- */

static const tn_native_vendor vendor = {.backend = TN_BACKEND_CUDA,
                                        .title = "CUDA",
                                        .load = load,
                                        .start_advice = "",
                                        .read_card = read_card,
                                        .lower_target = tn_cuda_target_lower,
                                        .find_compiler = find_compiler,
                                        .open_context = open_context,
                                        .close_context = close_context,
                                        .enter = enter,
                                        .leave = leave,
                                        .launch = launch,
                                        .copy_from_peer = copy_from_peer};

static tn_status count_devices(const tn_settings *settings, tn_error *err, int *out_count, int *out_gpu_count) {
  return tn_native_count(&vendor, settings, err, out_count, out_gpu_count);
}

static tn_status open_device(const tn_settings *settings, int ordinal, tn_error *err, tn_device **out_device) {
  return tn_native_open(&vendor, settings, ordinal, err, out_device);
}

static bool is_integrated(int ordinal) { return tn_native_is_integrated(&vendor, ordinal); }

const tn_driver tn_cuda_driver = {
    .name = "cuda", .count_devices = count_devices, .open_device = open_device, .is_integrated = is_integrated};
