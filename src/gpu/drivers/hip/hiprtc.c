/* hiprtc crashes if comgr is missing, or if it is given a card or a feature that it does not know. So we load comgr
 * first, and ask it about every card. */
#include "gpu/drivers/hip/hiprtc.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "gpu/drivers/hip/abi.h"
#include "gpu/drivers/vendor.h"

typedef const char *const *tn_words;
TN_HIPRTC_TYPES(TN_VENDOR_TYPE)
TN_COMGR_TYPES(TN_VENDOR_TYPE)
enum { TN_COMGR_CONSTANTS(TN_VENDOR_CONSTANT) };

typedef struct {
  TN_HIPRTC_FUNCTIONS(TN_VENDOR_FIELD)
  TN_COMGR_FUNCTIONS(TN_VENDOR_FIELD)
} api;

/* Filled once on finding and once on loading. */
static struct {
  tn_rtc base;
  tn_rocm rocm;
  char title[64];
  api api;
  tn_error load_error;
  bool needs_header; /* under `lock` */
} hiprtc;

/* ROCm 5's hiprtc crashes if two threads call it. Later ones take turns inside comgr, so nothing is lost. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Arithmetic is IEEE's, and FMA is ours to ask for. Atomics are "unsafe" only on the host's memory. Without
 * -nogpuinc, ROCm 7 answers `no_header_flag` by reading clang's headers and the C++ library's, which may be missing. */
static const char *const flags[] = {"-std=c++17",
                                    "-nogpuinc",
                                    "-O3",
                                    "-w",
                                    "-ffp-contract=off",
                                    "-fno-gpu-flush-denormals-to-zero",
                                    "-fhip-fp32-correctly-rounded-divide-sqrt",
                                    "-munsafe-fp-atomics"};

/* The header takes five times as long as a small kernel (ROCm 6.3). Older compilers lack the option, and say so. */
static const char no_header_flag[] = "--hiprtc-no-builtin-header";

/* ---- Compiling ---- */

static void load(void) {
  static const tn_vendor_symbol comgr_symbols[] = {TN_COMGR_FUNCTIONS(TN_VENDOR_SYMBOL)};
  static const tn_vendor_symbol hiprtc_symbols[] = {TN_HIPRTC_FUNCTIONS(TN_VENDOR_SYMBOL)};
  tn_error *err = &hiprtc.load_error;
  if (tn_vendor_open(hiprtc.rocm.comgr.path, comgr_symbols, TN_COUNT_OF(comgr_symbols), err, &hiprtc.api) != TN_OK ||
      tn_vendor_open(hiprtc.rocm.hiprtc.path, hiprtc_symbols, TN_COUNT_OF(hiprtc_symbols), err, &hiprtc.api) != TN_OK) {
    tn_error_prefix(err, "ROCm's kernel compiler is broken, so install it again: ");
  }
}

static tn_status check_card(tn_rtc *base, const tn_target *card, tn_error *err) {
  (void)base;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (hiprtc.load_error.status != TN_OK) return (*err = hiprtc.load_error).status;
  char full_name[64];
  snprintf(full_name, sizeof full_name, "amdgcn-amd-amdhsa--%s", card->name);
  amd_comgr_metadata_node_t about;
  if (hiprtc.api.amd_comgr_get_isa_metadata(full_name, &about) != AMD_COMGR_STATUS_SUCCESS) {
    return TN_FAIL(err, TN_UNAVAILABLE, "%s does not know %s; check the name, or install a newer ROCm", hiprtc.title,
                   card->name);
  }
  hiprtc.api.amd_comgr_destroy_metadata(about);
  return TN_OK;
}

static tn_status run(const tn_target *card, const char *source, tn_error *err, tn_bytes *out_binary) {
  char card_flag[64];
  snprintf(card_flag, sizeof card_flag, "--gpu-architecture=%s", card->name);
  const char *all[TN_COUNT_OF(flags) + 2] = {card_flag};
  int count = 1;
  for (size_t i = 0; i < TN_COUNT_OF(flags); i++) all[count++] = flags[i];
  if (!hiprtc.needs_header) all[count++] = no_header_flag;

  const tn_rtc_calls calls = {.title = hiprtc.title,
                              .describe_result = hiprtc.api.hiprtcGetErrorString,
                              .create = hiprtc.api.hiprtcCreateProgram,
                              .destroy = hiprtc.api.hiprtcDestroyProgram,
                              .compile = hiprtc.api.hiprtcCompileProgram,
                              .measure_log = hiprtc.api.hiprtcGetProgramLogSize,
                              .copy_log = hiprtc.api.hiprtcGetProgramLog,
                              .measure_binary = hiprtc.api.hiprtcGetCodeSize,
                              .copy_binary = hiprtc.api.hiprtcGetCode};
  return tn_rtc_run(&calls, source, all, count, err, out_binary);
}

static tn_status compile(tn_rtc *base, const tn_target *card, const char *source, tn_error *err, tn_bytes *out_binary) {
  *out_binary = (tn_bytes){0};
  TN_TRY(check_card(base, card, err));
  pthread_mutex_lock(&lock);
  tn_status status = run(card, source, err, out_binary);
  if (status != TN_OK && !hiprtc.needs_header && strstr(err->message, no_header_flag)) {
    hiprtc.needs_header = true;
    status = run(card, source, err, out_binary);
  }
  pthread_mutex_unlock(&lock);
  return status;
}

/* ---- Finding ---- */

static tn_vendor_search search_for(const char *first, const char *second, const char *third) {
  return (tn_vendor_search){.names = {first, second, third},
                            .root_variables = {"ROCM_PATH", "HIP_PATH"},
                            .default_root = "/opt/rocm",
                            .wheel_folder = "_rocm_sdk_core/lib"};
}

/* A process has room for one ROCm, so a copy that the host has loaded wins. Then comes the neighbour's own release. */
static void find_library(tn_vendor_search wanted, const tn_vendor_library *neighbour, tn_vendor_library *out_library) {
  if (!tn_vendor_find_loaded(&wanted, out_library) &&
      !(neighbour && tn_vendor_find_beside(&wanted, neighbour, out_library)) && !tn_vendor_find(&wanted, out_library)) {
    *out_library = (tn_vendor_library){0};
  }
}

static bool is_before(const tn_vendor_library *library, const char *version) {
  return library->version[0] && strverscmp(library->version, version) < 0;
}

/* PyTorch's wheels bundle a ROCm whose files have no version in their names. It is used if it is loaded, or if there is
 * no other. Elsewhere such a name is a link, which may lead to a release that we do not know. */
static void find_runtime(tn_vendor_library *out_library) {
  tn_vendor_search bundled = search_for("libamdhip64.so", NULL, NULL);
  bundled.wheel_folder = "torch/lib";
  if (!tn_vendor_find_loaded(&bundled, out_library)) {
    find_library(search_for("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"), NULL, out_library);
    if (!out_library->path[0]) find_library(bundled, NULL, out_library);
  }
  if (out_library->version[0] && (is_before(out_library, "5") || !is_before(out_library, "8")))
    *out_library = (tn_vendor_library){0};
}

static void find_compiler(tn_rocm *rocm) {
  const tn_vendor_library *runtime = &rocm->runtime;
  if (!runtime->version[0]) {
    find_library(search_for("libhiprtc.so", NULL, NULL), runtime, &rocm->hiprtc);
    find_library(search_for("libamd_comgr.so", NULL, NULL), runtime, &rocm->comgr);
    return;
  }
  char name[32];
  snprintf(name, sizeof name, "libhiprtc.so.%.1s", runtime->version);
  find_library(search_for(name, NULL, NULL), runtime, &rocm->hiprtc);
  if (!rocm->hiprtc.path[0] && is_before(runtime, "6")) rocm->hiprtc = *runtime;
  const char *older = "libamd_comgr.so.2", *newer = "libamd_comgr.so.3";
  find_library(is_before(runtime, "6.4") ? search_for(older, newer, NULL) : search_for(newer, NULL, NULL), runtime,
               &rocm->comgr);
}

static void locate(void) {
  tn_rocm *rocm = &hiprtc.rocm;
  find_runtime(&rocm->runtime);
  if (!rocm->runtime.path[0]) return;
  find_compiler(rocm);
  hiprtc.base = (tn_rtc){.library = rocm->hiprtc, .check_card = check_card, .compile = compile};
  tn_rtc_identify(&hiprtc.base, &rocm->comgr, NULL, 0);
  tn_rtc_identify(&hiprtc.base, &rocm->hiprtc, flags, TN_COUNT_OF(flags));
  snprintf(hiprtc.title, sizeof hiprtc.title, "hiprtc%s%s", rocm->hiprtc.version[0] ? " " : "", rocm->hiprtc.version);
}

const tn_rocm *tn_rocm_find(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, locate);
  return &hiprtc.rocm;
}

/* AMD's wheels have it in a package for each family of cards, such as _rocm_sdk_libraries_gfx1151. */
bool tn_rocm_find_rccl(tn_vendor_library *out_library) {
  tn_vendor_search wanted = search_for("librccl.so.1", "librccl.so", NULL);
  wanted.wheel_folder = "_rocm_sdk_libraries*/lib";
  find_library(wanted, &tn_rocm_find()->runtime, out_library);
  return out_library->path[0];
}

tn_status tn_hiprtc_find(tn_error *err, tn_rtc **out_rtc) {
  const tn_rocm *rocm = tn_rocm_find();
  *out_rtc = rocm->hiprtc.path[0] && rocm->comgr.path[0] ? &hiprtc.base : NULL;
  if (*out_rtc) return TN_OK;
  return TN_FAIL(err, TN_UNAVAILABLE,
                 "the kernel compiler, %s, is not on the library path, in ROCM_PATH, in /opt/rocm or among Python's "
                 "packages; install ROCm's HIP runtime, or conda-forge's hip-runtime-amd",
                 rocm->hiprtc.path[0] ? "libamd_comgr" : "libhiprtc");
}
