#include "gpu/drivers/cuda/nvrtc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "gpu/drivers/cuda/abi.h"
#include "gpu/drivers/vendor.h"

TN_NVRTC_TYPES(TN_VENDOR_TYPE)

typedef struct {
  TN_NVRTC_FUNCTIONS(TN_VENDOR_FIELD)
} api;

enum { MAX_ARCHITECTURES = 128, OLDEST_CARD_OF_VERSION_13 = 75 };

/* Filled once on finding and once on loading, under `lock`. */
typedef struct {
  tn_rtc base;
  bool found, loaded;
  api api;
  int major, minor;
  char title[32];
  int architectures[MAX_ARCHITECTURES], architecture_count;
} nvrtc;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static nvrtc versions[TN_NVRTC_NEWEST_MAJOR - TN_NVRTC_OLDEST_MAJOR + 1];

/* Arithmetic is IEEE's, and FMA is ours to ask for. Warnings would only push an error out of its message. */
static const char *const flags[] = {"--std=c++17",     "--fmad=false",     "--ftz=false",
                                    "--prec-div=true", "--prec-sqrt=true", "--disable-warnings"};

/* ---- Loading ---- */

static bool find_builtins(const nvrtc *n, int major, int minor, tn_vendor_library *out_builtins) {
  char name[64];
  snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", major, minor);
  return tn_vendor_find_beside(&(tn_vendor_search){.names = {name}}, &n->base.library, out_builtins);
}

/* NVRTC opens this library by its bare name, which outside the library path works only if it is loaded already. If
 * it is not beside NVRTC, then NVRTC may yet find it, and says so if it does not. */
static void load_builtins(const nvrtc *n) {
  tn_vendor_library builtins;
  if (find_builtins(n, n->major, n->minor, &builtins)) dlopen(builtins.path, RTLD_LAZY | RTLD_LOCAL);
}

static tn_status load(nvrtc *n, tn_error *err) {
  static const tn_vendor_symbol symbols[] = {TN_NVRTC_FUNCTIONS(TN_VENDOR_SYMBOL)};
  const char *path = n->base.library.path;
  TN_TRY(tn_vendor_open(path, symbols, TN_COUNT_OF(symbols), err, &n->api));
  if (n->api.nvrtcVersion(&n->major, &n->minor) != TN_RTC_SUCCESS ||
      n->api.nvrtcGetNumSupportedArchs(&n->architecture_count) != TN_RTC_SUCCESS ||
      n->architecture_count > MAX_ARCHITECTURES || n->api.nvrtcGetSupportedArchs(n->architectures) != TN_RTC_SUCCESS) {
    return TN_FAIL(err, TN_UNAVAILABLE, "%.900s does not say which cards it supports; install it again", path);
  }
  snprintf(n->title, sizeof n->title, "NVRTC %d.%d", n->major, n->minor);
  load_builtins(n);
  n->loaded = true;
  return TN_OK;
}

static tn_status ensure_loaded(nvrtc *n, tn_error *err) {
  pthread_mutex_lock(&lock);
  tn_status status = n->loaded ? TN_OK : load(n, err);
  pthread_mutex_unlock(&lock);
  return status;
}

/* ---- Compiling ---- */

/* The newest that the compiler knows and the card can run. */
static tn_status find_architecture(nvrtc *n, const tn_target *card, tn_error *err, int *out_architecture) {
  TN_TRY(ensure_loaded(n, err));
  *out_architecture = 0;
  for (int i = 0; i < n->architecture_count; i++) {
    if (n->architectures[i] <= card->cuda_version)
      *out_architecture = (int)tn_max(*out_architecture, n->architectures[i]);
  }
  if (*out_architecture > 0) return TN_OK;
  return TN_FAIL(err, TN_UNAVAILABLE, "%s cannot compile for a card as old as %s; set TENON_BACKEND=opencl", n->title,
                 card->name);
}

static tn_status check_card(tn_rtc *base, const tn_target *card, tn_error *err) {
  nvrtc *n = (nvrtc *)base;
  int architecture;
  TN_TRY(find_architecture(n, card, err, &architecture));
  if (architecture == card->cuda_version) return TN_OK;
  return TN_FAIL(err, TN_UNAVAILABLE, "%s does not know %s; check the name, or install a newer one", n->title,
                 card->name);
}

static tn_status compile(tn_rtc *base, const tn_target *card, const char *source, tn_error *err, tn_bytes *out_binary) {
  nvrtc *n = (nvrtc *)base;
  *out_binary = (tn_bytes){0};
  int architecture;
  TN_TRY(find_architecture(n, card, err, &architecture));
  bool is_cubin = architecture == card->cuda_version;
  char architecture_flag[48];
  snprintf(architecture_flag, sizeof architecture_flag, "--gpu-architecture=%s_%d%s", is_cubin ? "sm" : "compute",
           architecture, card->matrix_unit == TN_MATRIX_UNIT_WGMMA ? "a" : "");

  const char *all[TN_COUNT_OF(flags) + 3] = {architecture_flag};
  int count = 1;
  for (size_t i = 0; i < TN_COUNT_OF(flags); i++) all[count++] = flags[i];
  /* Neither changes the code. Leaving out textures and the device runtime saves 10 ms a kernel (NVRTC 13.0), and the
   * compiler's own cache would only repeat ours. */
  if (n->major > 12 || n->minor >= 4) all[count++] = "--minimal";
  if (n->major > 12) all[count++] = "--no-cache";

  const tn_rtc_calls calls = {.title = n->title,
                              .describe_result = n->api.nvrtcGetErrorString,
                              .create = n->api.nvrtcCreateProgram,
                              .destroy = n->api.nvrtcDestroyProgram,
                              .compile = n->api.nvrtcCompileProgram,
                              .measure_log = n->api.nvrtcGetProgramLogSize,
                              .copy_log = n->api.nvrtcGetProgramLog,
                              .measure_binary = is_cubin ? n->api.nvrtcGetCUBINSize : n->api.nvrtcGetPTXSize,
                              .copy_binary = is_cubin ? n->api.nvrtcGetCUBIN : n->api.nvrtcGetPTX};
  return tn_rtc_run(&calls, source, all, count, err, out_binary);
}

/* ---- Finding ---- */

/* Without loading it, and 0 from 12.4 on. A wheel gives the minor version only in the name of the builtins. */
static int find_old_version(const nvrtc *n) {
  const char *own = n->base.library.version;
  bool has_minor = strchr(own, '.');
  for (int minor = 0; minor < 4; minor++) {
    char start[16];
    int length = snprintf(start, sizeof start, "12.%d.", minor);
    if (has_minor ? strncmp(own, start, (size_t)length) == 0 : find_builtins(n, 12, minor, &(tn_vendor_library){0}))
      return 1200 + minor;
  }
  return 0;
}

static bool locate(nvrtc *n, int major) {
  const tn_vendor_search wanted = {.names = {major == 12 ? "libnvrtc.so.12" : "libnvrtc.so.13"},
                                   .root_variables = {"CUDA_HOME", "CUDA_PATH"},
                                   .default_root = "/usr/local/cuda",
                                   .wheel_folder = major == 12 ? "nvidia/cuda_nvrtc/lib" : "nvidia/cu13/lib"};
  if (!tn_vendor_find(&wanted, &n->base.library)) return false;
  tn_rtc_identify(&n->base, &n->base.library, flags, TN_COUNT_OF(flags));
  n->base.nvrtc_version = find_old_version(n);
  n->base.check_card = check_card;
  n->base.compile = compile;
  return true;
}

tn_status tn_nvrtc_find(const tn_target *card, int newest_major, tn_error *err, tn_rtc **out_rtc) {
  if (card->cuda_version < OLDEST_CARD_OF_VERSION_13) newest_major = 12;
  newest_major = (int)tn_clamp(newest_major, TN_NVRTC_OLDEST_MAJOR, TN_NVRTC_NEWEST_MAJOR);
  *out_rtc = NULL;
  pthread_mutex_lock(&lock);
  for (int major = newest_major; major >= TN_NVRTC_OLDEST_MAJOR && !*out_rtc; major--) {
    nvrtc *n = &versions[major - TN_NVRTC_OLDEST_MAJOR];
    if (!n->found) n->found = locate(n, major);
    if (n->found) *out_rtc = &n->base;
  }
  pthread_mutex_unlock(&lock);
  if (*out_rtc) return TN_OK;
  return TN_FAIL(err, TN_UNAVAILABLE,
                 "the kernel compiler, libnvrtc.so.%d, is not on the library path, in CUDA_HOME, in /usr/local/cuda or "
                 "among Python's packages; install the CUDA %d toolkit, or run `pip install %s`",
                 newest_major, newest_major, newest_major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
}
