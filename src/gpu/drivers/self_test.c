/* The kernel is written, compiled and launched like any other, and takes its memory straight from the driver. A pass is
 * an empty entry in the kernel cache. A failure is never recorded, so a repaired driver works at once. */
#include "gpu/drivers/self_test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/numbers.h"
#include "device/cache.h"
#include "device/functions.h"
#include "gpu/codegen/writer.h"

extern const char tn_embedded_self_test_cl[];

/* A group is at least two subgroups, where the device allows, so that its barrier matters. */
enum { GROUP_COUNT = 3, MOST_GROUP_THREADS = 128, MOST_WORDS = GROUP_COUNT * MOST_GROUP_THREADS };

typedef enum { INTEGERS, FLOATS, SHARED_MEMORY, SHUFFLES, PART_COUNT } part;

static const char *const part_names[] = {[INTEGERS] = "integer arithmetic",
                                         [FLOATS] = "floating-point arithmetic",
                                         [SHARED_MEMORY] = "shared memory",
                                         [SHUFFLES] = "subgroups"};

/* The kernel's two buffers, as they lie in one region. */
typedef struct {
  uint32_t in[MOST_WORDS], out[PART_COUNT * MOST_WORDS];
} buffers;

static int group_threads(const tn_target *target) {
  return (int)tn_floor_power_of_two(tn_min(target->max_group_threads, MOST_GROUP_THREADS));
}

static int shuffling_threads(const tn_target *target) { return (int)tn_max(target->subgroup_threads, 1); }

/* ---- The kernel ---- */

typedef struct {
  const tn_target *target;
  tn_gpu_code *code;
} writing;

static void write_kernel(tn_arena *arena, void *context) {
  writing *w = context;
  int threads = group_threads(w->target), count = GROUP_COUNT * threads;
  tn_job job = {.kind = TN_JOB_LOOP, .kernel = tn_kernel_create(arena, "self_test")};
  TN_PUSH(arena, job.kernel->buffers, {.dtype = TN_U32, .elements = count});
  TN_PUSH(arena, job.kernel->buffers, {.dtype = TN_U32, .elements = PART_COUNT * count, .is_written = true});
  tn_gpu_writer *writer = tn_gpu_writer_create(arena, w->target, &job);
  tn_gpu_name_buffer(writer, "in", 0);
  tn_gpu_name_buffer(writer, "out", 1);
  tn_gpu_define(writer, "TN_THREADS", threads);
  tn_gpu_define(writer, "TN_SHUFFLING_THREADS", shuffling_threads(w->target));
  tn_gpu_add_size(writer, "count", count);
  tn_gpu_add_file(writer, "self_test.cl", tn_embedded_self_test_cl);
  w->code = tn_gpu_writer_finish(writer, arena);
  w->code->group_count = GROUP_COUNT;
  w->code->group_threads = threads;
}

tn_status tn_gpu_write_self_test(const tn_target *target, tn_error *err, tn_arena **out_arena,
                                 const tn_gpu_code **out_code) {
  writing w = {.target = target};
  *out_arena = NULL;
  TN_TRY(tn_arena_create(err, out_arena));
  tn_status status = tn_arena_run(*out_arena, write_kernel, &w, err);
  *out_code = w.code;
  return status;
}

/* ---- The answers ---- */

static uint32_t input_at(int at) { return 0x9E3779B9U * (uint32_t)(at + 1); }

static uint32_t answer_at(const tn_target *target, part p, int at) {
  uint32_t word = input_at(at), answer = 0;
  if (p == INTEGERS) return (uint32_t)((uint64_t)word * word >> 19);
  if (p == SHARED_MEMORY) return input_at(at ^ (group_threads(target) - 1));
  if (p == FLOATS) {
    float value = (float)((word & 2047) * ((word >> 21) + 1));
    memcpy(&answer, &value, sizeof answer);
  } else {
    for (int lane = 0; lane < shuffling_threads(target); lane++) answer += input_at(at ^ lane);
  }
  return answer;
}

static tn_status check_answers(const tn_target *target, const uint32_t *found, tn_error *err) {
  int count = GROUP_COUNT * group_threads(target);
  for (part p = 0; p < PART_COUNT; p++) {
    for (int at = 0; at < count; at++, found++) {
      if (*found == answer_at(target, p, at)) continue;
      return TN_FAIL(err, TN_UNAVAILABLE, "in the part on %s, thread %d gave %#x%s where %#x is right", part_names[p],
                     at, *found, *found == 0 ? " (or wrote nothing)" : "", answer_at(target, p, at));
    }
  }
  return TN_OK;
}

/* ---- Running ---- */

static tn_status launch_and_check(tn_device *device, const tn_code *code, tn_function *function, tn_region *region,
                                  tn_error *err) {
  buffers b = {0};
  for (int at = 0; at < MOST_WORDS; at++) b.in[at] = input_at(at);
  const tn_span spans[] = {{region, offsetof(buffers, in)}, {region, offsetof(buffers, out)}};
  TN_TRY(device->ops->upload(device, spans[0], &b, sizeof b, err));
  TN_TRY(device->ops->launch(device, code, function, spans, err));
  TN_TRY(device->ops->download(device, b.out, spans[1], sizeof b.out, err));
  return check_answers(&device->target, b.out, err);
}

static tn_status run(tn_device *device, const tn_code *code, tn_error *err) {
  tn_function *function;
  TN_TRY(device->ops->load(device, &code, 1, err, &function));
  tn_region *region;
  tn_status status = device->ops->allocate_region(device, sizeof(buffers), err, &region);
  if (status == TN_OK) {
    status = launch_and_check(device, code, function, region, err);
    device->ops->free_region(device, region, sizeof(buffers));
  }
  device->ops->unload(device, function);
  return status;
}

/* Part of every GPU's driver is in the operating system, so its release counts too. */
static tn_digest key_of_pass(tn_device *device) {
  struct utsname system = {0};
  uname(&system);
  char stack[512];
  snprintf(stack, sizeof stack, "passed: %s; %s; %s; %s; Tenon %s", device->name, device->target.name,
           device->driver_version, system.release, TN_VERSION);
  return tn_cache_key(tn_functions_identity(device), stack);
}

tn_status tn_gpu_self_test(tn_device *device, tn_error *err) {
  const tn_settings *settings = device->settings;
  if (!settings->self_test) return TN_OK;
  tn_digest key = key_of_pass(device);
  tn_bytes pass;
  if (tn_cache_read(settings, &key, &pass)) {
    free(pass.at);
    return TN_OK;
  }
  tn_arena *arena;
  const tn_gpu_code *code;
  tn_status status = tn_gpu_write_self_test(&device->target, err, &arena, &code);
  if (status == TN_OK) status = run(device, &code->base, err);
  tn_arena_destroy(arena);
  if (status != TN_OK) {
    tn_error_prefix(err, "%s fails its known-answer test (`tenon doctor` looks for the cause): ", device->name);
    return status;
  }
  tn_log(settings, TN_LOG_INFO, "%s passes its known-answer test", device->name);
  tn_cache_write(settings, &key, "", 0);
  return TN_OK;
}
