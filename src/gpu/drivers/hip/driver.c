/* The HIP back end: what gpu/native/ leaves to AMD's runtime, of ROCm 5, 6 or 7.
 *
 * The runtime keeps a current device and a last error for each thread. The host may rely on both, so we leave the first
 * as we found it, and take our errors out of the second. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "gpu/drivers/hip/abi.h"
#include "gpu/drivers/hip/hiprtc.h"
#include "gpu/drivers/hip/target.h"
#include "gpu/drivers/native/device.h"

TN_HIP_TYPES(TN_VENDOR_TYPE)

typedef struct {
  TN_HIP_FUNCTIONS(TN_VENDOR_FIELD)
  hipError_t (*get_properties)(void *properties, int handle);
} api;

/* Constant once they are loaded. */
static tn_native_runtime runtime;
static api hip;
static const tn_hip_properties *properties;

#define CALL(err, name, ...) tn_native_check(&runtime.api, hip.name(__VA_ARGS__), #name, err)

/* ---- The library ---- */

static tn_status fail(unsigned result, const char *call, tn_error *err) {
  hip.hipGetLastError();
  const char *name = hip.hipGetErrorName(result), *meaning = hip.hipGetErrorString(result);
  tn_status status = result == TN_NATIVE_OUT_OF_MEMORY ? TN_RESOURCE_EXHAUSTED : TN_INTERNAL;
  return TN_FAIL(err, status, "%s failed with %s (%u): %s", call, name, result, meaning);
}

static tn_status load_properties(const char *path, tn_error *err) {
  properties = &tn_hip_6_properties;
  tn_vendor_symbol symbol = {properties->function, offsetof(api, get_properties)};
  if (tn_vendor_open(path, &symbol, 1, &(tn_error){0}, &hip) == TN_OK) return TN_OK;
  properties = &tn_hip_5_properties;
  symbol.name = properties->function;
  return tn_vendor_open(path, &symbol, 1, err, &hip);
}

/* If a thread that did not load ROCm 6 calls it and then calls exit, the runtime's record of that thread is freed
 * twice: with the thread's variables, and again by the runtime's exit handler. This handler runs between the two. */
static void forget_exiting_thread(void) { tn_vendor_reset_thread(runtime.library.path); }

/* For a library whose name does not give it. */
static void ask_version(tn_vendor_library *library) {
  int version;
  if (hip.hipRuntimeGetVersion(&version) != TN_NATIVE_SUCCESS) return;
  snprintf(library->version, sizeof library->version, "%d.%d.%d", version / 10000000, version / 100000 % 100,
           version % 100000);
}

#define SHARED_SYMBOL(name, cuda_name, version, hip_name, parameters) {#hip_name, offsetof(tn_native_api, name)},

static void load_once(void) {
  static const tn_vendor_symbol shared[] = {TN_NATIVE_FUNCTIONS(SHARED_SYMBOL)};
  static const tn_vendor_symbol own[] = {TN_HIP_FUNCTIONS(TN_VENDOR_SYMBOL)};
  runtime = (tn_native_runtime){.api = {.symbols = shared, .fail = fail}, .library = tn_rocm_find()->runtime};
  tn_error *err = &runtime.failure;
  const char *path = runtime.library.path;
  if (!path[0]) {
    tn_error_set(err, TN_UNAVAILABLE,
                 "AMD's runtime, libamdhip64 of ROCm 5, 6 or 7, is not on the library path, in ROCM_PATH, in /opt/rocm "
                 "or among Python's packages");
  } else if (tn_vendor_open(path, shared, TN_COUNT_OF(shared), err, &runtime.api) != TN_OK ||
             tn_vendor_open(path, own, TN_COUNT_OF(own), err, &hip) != TN_OK || load_properties(path, err) != TN_OK) {
    tn_error_prefix(err, "AMD's runtime cannot be used, so install ROCm 5.2 or newer: ");
  } else {
    if (!runtime.library.version[0]) ask_version(&runtime.library);
    if (runtime.library.version[0] == '6') atexit(forget_exiting_thread);
  }
  runtime.has_graphs = properties == &tn_hip_6_properties; /* ROCm 5 calls its graphs a beta */
}

static const tn_native_runtime *load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_once);
  return &runtime;
}

/* ---- Cards ---- */

static tn_status read_card(int handle, tn_error *err, tn_target *out_card, bool *out_is_integrated) {
  _Alignas(8) char all[TN_HIP_PROPERTIES_BYTES + 1] = {0};
  TN_TRY(tn_native_check(&runtime.api, hip.get_properties(all, handle), properties->function, err));
  if (tn_hip_target_parse(all + properties->architecture_offset, err, out_card) != TN_OK)
    return err->status = TN_UNAVAILABLE;
  int unit_count, integrated;
  memcpy(&integrated, all + properties->integrated_offset, sizeof integrated);
  *out_is_integrated = integrated || tn_hip_target_is_apu(out_card); /* older runtimes leave the field at 0 */
  memcpy(&unit_count, all + properties->unit_count_offset, sizeof unit_count);
  if (unit_count > 0) out_card->unit_count = unit_count;
  return TN_OK;
}

/* The runtime has loaded the compiler proper already, so asking it about the card costs nothing. */
static tn_status find_compiler(const tn_target *card, tn_error *err, tn_rtc **out_compiler) {
  TN_TRY(tn_hiprtc_find(err, out_compiler));
  return (*out_compiler)->check_card(*out_compiler, card, err);
}

static _Thread_local int hosts_device, our_device;

static tn_status enter(const tn_native_device *device, tn_error *err) {
  TN_TRY(CALL(err, hipGetDevice, &hosts_device));
  our_device = device->handle;
  return our_device == hosts_device ? TN_OK : CALL(err, hipSetDevice, our_device);
}

static void leave(void) {
  if (our_device != hosts_device) hip.hipSetDevice(hosts_device);
}

static tn_status copy_from_peer(tn_native_device *device, tn_native_address to, const tn_native_device *source,
                                tn_native_address from, size_t size_bytes, tn_error *err) {
  if (source->handle != device->handle && hip.hipDeviceEnablePeerAccess(source->handle, 0) != TN_NATIVE_SUCCESS)
    hip.hipGetLastError();
  return CALL(err, hipMemcpyPeerAsync, tn_native_pointer(to), device->handle, tn_native_pointer(from), source->handle,
              size_bytes, device->side_ring.stream);
}

/* The hardware counts a grid's threads in 32 bits. */
static tn_status launch(tn_native_device *device, const tn_gpu_code *code, tn_native_function *function,
                        tn_native_stream stream, tn_error *err) {
  if (code->group_count > UINT32_MAX / code->group_threads) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "%lld groups of %d threads are more than one launch can have",
                   (long long)code->group_count, code->group_threads);
  }
  return CALL(err, hipModuleLaunchKernel, function->kernel, (unsigned)code->group_count, 1, 1,
              (unsigned)code->group_threads, 1, 1, (unsigned)code->dynamic_shared_bytes, stream, device->parameters,
              NULL);
}

/* ---- The driver ---- */

static const tn_native_vendor vendor = {
    .backend = TN_BACKEND_HIP,
    .title = "HIP",
    .load = load,
    .start_advice =
        "; if an AMD card is there, you may lack access to /dev/kfd, or this ROCm may have dropped the card "
        "(`tenon doctor` tells which)",
    .read_card = read_card,
    .lower_target = tn_hip_target_lower,
    .find_compiler = find_compiler,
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

const tn_driver tn_hip_driver = {
    .name = "hip", .count_devices = count_devices, .open_device = open_device, .is_integrated = is_integrated};
