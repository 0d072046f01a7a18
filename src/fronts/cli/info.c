/* `tenon info`: opens every device of every back end, and reports what it found as text or as JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fronts/cli/command.h"
#include "fronts/cli/json.h"
#include "runtime/client.h"

typedef struct {
  tn_device device; /* a copy of what it said about itself */
  tn_error failure; /* to open it */
  bool is_gpu;
} device_report;

typedef struct {
  const char *name;
  tn_error failure; /* to count its devices */
  device_report *devices;
  int device_count;
} backend_report;

typedef struct {
  tn_settings settings;
  const char *chosen; /* the back end that a client gets, or NULL if none opens */
  backend_report backends[TN_DRIVER_COUNT];
} report;

static tn_status survey_backend(const tn_driver *driver, const tn_settings *settings, backend_report *backend) {
  tn_error *err = &backend->failure;
  int count, gpu_count;
  TN_TRY(driver->count_devices(settings, err, &count, &gpu_count));
  if (count == 0) return TN_FAIL(err, TN_UNAVAILABLE, "its driver sees no device");
  backend->devices = calloc((size_t)count, sizeof *backend->devices);
  if (!backend->devices) return TN_FAIL_HOST_MEMORY(err);
  backend->device_count = count;
  for (int i = 0; i < count; i++) {
    device_report *found = &backend->devices[i];
    found->is_gpu = i < gpu_count;
    tn_device *device;
    found->failure.status = driver->open_device(settings, i, &found->failure, &device);
    if (found->failure.status != TN_OK) continue;
    found->device = *device;
    device->ops->destroy(device);
  }
  return TN_OK;
}

static const char *matrix_unit_name(tn_matrix_unit unit) {
  switch (unit) {
    case TN_MATRIX_UNIT_MMA_SYNC: return "mma.sync";
    case TN_MATRIX_UNIT_WGMMA: return "wgmma";
    case TN_MATRIX_UNIT_WMMA: return "wmma";
    case TN_MATRIX_UNIT_MFMA: return "mfma";
    case TN_MATRIX_UNIT_NONE: break;
  }
  return NULL;
}

/* ---- Text ---- */

static void print_device(int ordinal, const device_report *found) {
  if (found->failure.status != TN_OK) {
    printf("  %d: %s\n", ordinal, found->failure.message);
    return;
  }
  const tn_target *target = &found->device.target;
  const char *unit = target->dialect == TN_DIALECT_CPU ? "thread" : "compute unit";
  const char *matrix_unit = matrix_unit_name(target->matrix_unit);
  printf("  %d: %s\n     %s, target %s, %d %s%s, %.1f GiB", ordinal, found->device.name,
         found->device.is_integrated ? "integrated GPU"
         : found->is_gpu             ? "GPU"
                                     : "not a GPU",
         target->name, target->unit_count, unit, target->unit_count == 1 ? "" : "s",
         (double)found->device.free_bytes / (1 << 30));
  if (matrix_unit) printf(", tensor cores (%s)", matrix_unit);
  printf("%s%s\n", target->has_f64 ? "" : ", no f64", target->flushes_subnormals ? ", no f32 subnormals" : "");
}

static void print_text(const report *r) {
  printf("Tenon %s\n", TN_VERSION);
  for (size_t b = 0; b < TN_DRIVER_COUNT; b++) {
    const backend_report *backend = &r->backends[b];
    printf("\n%s%s\n", backend->name, r->chosen && strcmp(r->chosen, backend->name) == 0 ? " (in use)" : "");
    if (backend->failure.status != TN_OK) printf("  unavailable: %s\n", backend->failure.message);
    for (int i = 0; i < backend->device_count; i++) print_device(i, &backend->devices[i]);
  }
  printf("\nKernel cache: %s\n", r->settings.cache_dir[0] ? r->settings.cache_dir : "off");
}

/* ---- JSON ---- */

static const char *message_of(const tn_error *failure) { return failure->status == TN_OK ? NULL : failure->message; }

static void print_json_device(tn_json *json, int ordinal, const device_report *found) {
  tn_json_open(json, NULL, '{');
  tn_json_number(json, "ordinal", ordinal);
  tn_json_bool(json, "gpu", found->is_gpu);
  tn_json_string(json, "error", message_of(&found->failure));
  if (found->failure.status == TN_OK) {
    const tn_target *target = &found->device.target;
    tn_json_string(json, "name", found->device.name);
    tn_json_string(json, "target", target->name);
    tn_json_string(json, "matrix_unit", matrix_unit_name(target->matrix_unit));
    tn_json_number(json, "units", target->unit_count);
    tn_json_number(json, "memory_bytes", found->device.free_bytes);
    tn_json_bool(json, "f64", target->has_f64);
    tn_json_bool(json, "f32_subnormals", !target->flushes_subnormals);
    tn_json_bool(json, "integrated", found->device.is_integrated);
  }
  tn_json_close(json, '}');
}

static void print_json(const report *r) {
  tn_json *json = &(tn_json){0};
  tn_json_open(json, NULL, '{');
  tn_json_string(json, "version", TN_VERSION);
  tn_json_string(json, "backend", r->chosen);
  tn_json_string(json, "cache_dir", r->settings.cache_dir[0] ? r->settings.cache_dir : NULL);
  tn_json_open(json, "backends", '[');
  for (size_t b = 0; b < TN_DRIVER_COUNT; b++) {
    const backend_report *backend = &r->backends[b];
    tn_json_open(json, NULL, '{');
    tn_json_string(json, "name", backend->name);
    tn_json_string(json, "error", message_of(&backend->failure));
    tn_json_open(json, "devices", '[');
    for (int i = 0; i < backend->device_count; i++) print_json_device(json, i, &backend->devices[i]);
    tn_json_close(json, ']');
    tn_json_close(json, '}');
  }
  tn_json_close(json, ']');
  tn_json_close(json, '}');
}

static tn_exit_code info(int count, char **arguments, tn_error *err) {
  for (int i = 0; i < count; i++) {
    if (strcmp(arguments[i], "--json") != 0) return TN_FAIL_USAGE(err, "unexpected argument \"%s\"", arguments[i]);
  }
  report r = {.chosen = NULL};
  if (tn_settings_read(NULL, 0, err, &r.settings) != TN_OK) return TN_EXIT_FAILURE;

  /* If no client opens, the report is what explains why, so it is printed all the same. */
  tn_client *client = NULL;
  if (tn_client_create(NULL, 0, err, &client) == TN_OK) r.chosen = tn_client_backend_name(client);
  for (size_t b = 0; b < TN_DRIVER_COUNT; b++) {
    r.backends[b].name = tn_drivers[b]->name;
    r.backends[b].failure.status = survey_backend(tn_drivers[b], &r.settings, &r.backends[b]);
  }
  (count > 0 ? print_json : print_text)(&r);
  for (size_t b = 0; b < TN_DRIVER_COUNT; b++) free(r.backends[b].devices);
  tn_client_destroy(client);
  return r.chosen ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
}

const tn_command tn_info_command = {
    .name = "info",
    .usage = "[--json]",
    .summary = "List each back end and its devices, or say why it has none.",
    .help =
        "The back end in use is the one that TENON_BACKEND names, or else the first with a GPU, or else cpu.\n"
        "\n"
        "  --json  Print JSON instead of text.\n",
    .run = info,
};
