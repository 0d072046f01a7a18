/* The CPU as a device. Regions are anonymous mappings, and every call finishes its work before it returns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/system.h"
#include "base/os/thread.h"
#include "cpu/code.h"
#include "cpu/compiler/backlog.h"

enum { MAX_ARGUMENT_BYTES = 4096 };

typedef struct {
  tn_cpu_toolchain toolchain;
  tn_cpu_backlog backlog;
  tn_pool *pool;
  char *workspace; /* grows to the most that a kernel has needed */
  int64_t workspace_bytes;
} cpu_device;

static tn_status allocate_region(tn_device *device, int64_t size_bytes, tn_error *err, tn_region **out_region) {
  (void)device;
  void *pages;
  TN_TRY(tn_system_map(size_bytes, 0, err, &pages));
  *out_region = pages;
  return TN_OK;
}

static void free_region(tn_device *device, tn_region *region, int64_t size_bytes) {
  (void)device;
  tn_system_unmap(region, size_bytes);
}

static void discard(tn_device *device, tn_span span, int64_t size_bytes) {
  (void)device;
  tn_system_discard(tn_span_address(span), size_bytes);
}

static void destroy(tn_device *device) {
  cpu_device *cpu = (cpu_device *)device;
  tn_cpu_backlog_close(&cpu->backlog);
  tn_cpu_toolchain_close(&cpu->toolchain);
  tn_pool_destroy(cpu->pool);
  free_region(device, (tn_region *)cpu->workspace, cpu->workspace_bytes);
  free(cpu);
}

/* A kernel that is only ever interpreted has no function. */
static tn_status load(tn_device *device, const tn_code *const *codes, size_t count, tn_error *err,
                      tn_function **out_functions) {
  switch (device->settings->cpu_compile) {
    case TN_COMPILE_ALWAYS: return tn_functions_load(device, codes, count, err, out_functions);
    case TN_COMPILE_HOT: return tn_functions_load_cached(device, codes, count, err, out_functions);
    case TN_COMPILE_NEVER: break;
  }
  for (size_t i = 0; i < count; i++) out_functions[i] = NULL;
  return TN_OK;
}

static tn_status launch(tn_device *device, const tn_code *code, tn_function *function, const tn_span *buffers,
                        tn_error *err) {
  cpu_device *cpu = (cpu_device *)device;
  const tn_cpu_code *kernel = (const tn_cpu_code *)code;
  int64_t table_bytes = tn_round_up(code->buffer_count * (int64_t)sizeof(void *), TN_BUFFER_ALIGN_BYTES);
  if (table_bytes + kernel->workspace_bytes > cpu->workspace_bytes) {
    int64_t size_bytes = tn_ceil_power_of_two(table_bytes + kernel->workspace_bytes);
    tn_region *larger;
    TN_TRY(allocate_region(device, size_bytes, err, &larger));
    free_region(device, (tn_region *)cpu->workspace, cpu->workspace_bytes);
    cpu->workspace = (char *)larger;
    cpu->workspace_bytes = size_bytes;
  }
  void **addresses = (void **)cpu->workspace;
  for (int i = 0; i < code->buffer_count; i++) addresses[i] = tn_span_address(buffers[i]);
  tn_cpu_entry *entry = function ? tn_cpu_function_entry(function) : NULL;
  int64_t began_ns = function && !entry ? tn_now_ns() : 0;
  tn_cpu_run(kernel, entry, device->target.isa, addresses, cpu->workspace + table_bytes, cpu->pool);
  if (began_ns != 0) tn_cpu_backlog_charge(&cpu->backlog, function, tn_now_ns() - began_ns);
  return TN_OK;
}

static tn_status upload(tn_device *device, tn_span to, const void *from, int64_t size_bytes, tn_error *err) {
  (void)err;
  tn_pool_copy(((cpu_device *)device)->pool, tn_span_address(to), from, size_bytes);
  return TN_OK;
}

static tn_status copy(tn_device *device, tn_span to, tn_span from, int64_t size_bytes, tn_error *err) {
  return upload(device, to, tn_span_address(from), size_bytes, err);
}

static tn_status download(tn_device *device, void *to, tn_span from, int64_t size_bytes, tn_error *err) {
  return copy(device, (tn_span){.region = to}, from, size_bytes, err);
}

static const tn_device_ops ops = {.destroy = destroy,
                                  .allocate_region = allocate_region,
                                  .free_region = free_region,
                                  .discard = discard,
                                  .load = load,
                                  .unload = tn_function_unload,
                                  .launch = launch,
                                  .copy = copy,
                                  .upload = upload,
                                  .download = download};

static tn_status count_devices(const tn_settings *settings, tn_error *err, int *out_count, int *out_gpu_count) {
  (void)settings, (void)err;
  *out_count = 1;
  *out_gpu_count = 0;
  return TN_OK;
}

/* TENON_TARGET may name a lesser instruction set. */
static tn_status choose_isa(const tn_settings *settings, tn_error *err, tn_isa *out_isa) {
  for (int isa = tn_isa_best(); isa >= TN_ISA_BASELINE; isa--) {
    *out_isa = (tn_isa)isa;
    if (settings->target[0] == '\0' || strcmp(settings->target, tn_isa_name(*out_isa)) == 0) return TN_OK;
  }
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "TENON_TARGET is %.64s, but this processor runs only %s up to %s",
                 settings->target, tn_isa_name(TN_ISA_BASELINE), tn_isa_name(tn_isa_best()));
}

static tn_status open_device(const tn_settings *settings, int ordinal, tn_error *err, tn_device **out_device) {
  (void)ordinal;
  tn_isa isa;
  TN_TRY(choose_isa(settings, err, &isa));
  cpu_device *cpu = calloc(1, sizeof *cpu);
  if (!cpu) return TN_FAIL_HOST_MEMORY(err);
  int threads = settings->threads > 0 ? settings->threads : tn_system_core_count();
  tn_system_memory memory = tn_system_read_memory();
  tn_device *base = &cpu->toolchain.base;
  *base = (tn_device){.ops = &ops,
                      .settings = settings,
                      .backend = TN_BACKEND_CPU,
                      .total_bytes = memory.total_bytes,
                      .free_bytes = memory.available_bytes,
                      .target = {.dialect = TN_DIALECT_CPU,
                                 .isa = isa,
                                 .unit_count = threads,
                                 .max_argument_bytes = MAX_ARGUMENT_BYTES,
                                 .max_region_bytes = memory.total_bytes,
                                 .has_f64 = true,
                                 .has_byte_dot = tn_isa_has_byte_dot(isa)}};
  snprintf(base->target.name, sizeof base->target.name, "%s", tn_isa_name(isa));
  snprintf(base->name, sizeof base->name, "CPU (%s, %d thread%s)", tn_isa_name(isa), threads, threads == 1 ? "" : "s");
  tn_status status = tn_cpu_toolchain_open(&cpu->toolchain, err);
  if (status == TN_OK) status = tn_pool_create(threads, err, &cpu->pool);
  tn_cpu_backlog_open(&cpu->backlog, &cpu->toolchain, threads >= tn_system_core_count() ? cpu->pool : NULL);
  if (status != TN_OK) destroy(base);
  *out_device = status == TN_OK ? base : NULL;
  return status;
}

const tn_driver tn_cpu_driver = {.name = "cpu", .count_devices = count_devices, .open_device = open_device};
