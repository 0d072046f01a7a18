/* `tenon tune`: programs in; for each distinct matmul and attention in them, the fastest variant of its kernel into the
 * tuning file.
 *
 * A kernel runs alone, epilogue and all, on made-up data. Its variants are first checked on small whole numbers, whose
 * sums are exact in any order, so each must give the very bits of the model's choice. They are then timed on fractions,
 * since a device runs faster on numbers with few bits set. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/file.h"
#include "base/os/thread.h"
#include "compile/plan.h"
#include "fronts/cli/command.h"
#include "fronts/cli/elements.h"
#include "fronts/cli/json.h"
#include "gpu/code.h"
#include "gpu/generate.h"
#include "gpu/tuning.h"
#include "runtime/client.h"

enum {
  POISON = 0x7F,
  ROUNDS = 3,
  ROUND_NS = 3000000,
  MOST_ROUND_LAUNCHES = 256,
};

/* How far an attention's variants may lie from each other, in norm: a few roundings of bf16. */
static const double attention_tolerance = 1.0 / 64;

/* What a variant must gain on the model's choice for that not to be noise. */
static const double least_gain = 1.02;

typedef struct {
  tn_device *device;
  bool prints_json;
  tn_json json;
  tn_arena *arena;
  TN_VEC(const char *) problems; /* that are done */
  const char *next_problem;
  int wrong_count;
} session;

/* One job's variants on the device. Each list is by variant or by buffer. */
typedef struct {
  tn_device *device;
  const tn_job *job;
  const tn_gpu_code *model; /* the code that the model chose, which lists the variants */
  const tn_code **codes;
  tn_function **functions;
  int64_t *times_ns; /* -1 for a wrong result */
  tn_span *spans;
  char **contents; /* of an input, or what an output should be */
  char *found;     /* room for any output */
} search;

static int64_t buffer_bytes(const tn_kernel_buffer *buffer) { return buffer->elements * tn_dtype_bytes(buffer->dtype); }
static int64_t region_bytes(const tn_kernel_buffer *buffer) {
  return tn_round_up(buffer_bytes(buffer) + 1, TN_BUFFER_ALIGN_BYTES);
}

/* ---- Running ---- */

/* A kernel holds f8 as its bits. */
static tn_dtype element_type(const tn_job *job, uint32_t buffer) {
  if (job->kind != TN_JOB_GEMM) return job->kernel->buffers.at[buffer].dtype;
  if (buffer == job->gemm.a.buffer) return job->gemm.dtype;
  return buffer == job->gemm.b.buffer ? job->gemm.b_dtype : job->kernel->buffers.at[buffer].dtype;
}

/* Made-up ranges would not be those of the made-up masks, so they leave out nothing. */
static void widen_ranges(const search *s, uint32_t i) {
  const tn_attention *attention = &s->job->attention;
  if (s->job->kind != TN_JOB_ATTENTION || !attention->has_ranges || attention->ranges.buffer != i) return;
  for (int64_t at = 0; at < s->job->kernel->buffers.at[i].elements / TN_RANGE_BOUNDS; at++)
    ((tn_range *)s->contents[i])[at] = (tn_range){.end = INT32_MAX};
}

static tn_status upload_inputs(const search *s, tn_filling filling, tn_error *err) {
  for (uint32_t i = 0; i < s->job->kernel->buffers.count; i++) {
    const tn_kernel_buffer *buffer = &s->job->kernel->buffers.at[i];
    if (buffer->is_written) continue;
    tn_elements_make_up(s->contents[i], buffer->elements, element_type(s->job, i), filling, i + 1);
    widen_ranges(s, i);
    TN_TRY(s->device->ops->upload(s->device, s->spans[i], s->contents[i], buffer_bytes(buffer), err));
  }
  return TN_OK;
}

static tn_status launch(const search *s, int variant, int64_t count, tn_error *err) {
  const tn_device_ops *ops = s->device->ops;
  for (int64_t i = 0; i < count; i++)
    TN_TRY(ops->launch(s->device, s->codes[variant], s->functions[variant], s->spans, err));
  tn_fence *fence;
  TN_TRY(ops->add_fence(s->device, err, &fence));
  return ops->wait_fence(s->device, fence, err);
}

static double element_at(const char *elements, tn_dtype dtype, int64_t position) {
  uint64_t bits = 0;
  memcpy(&bits, elements + position * tn_dtype_bytes(dtype), (size_t)tn_dtype_bytes(dtype));
  return tn_dtype_decode(dtype, bits);
}

/* Attention rounds its weights, and where it does so depends on the tile. */
static bool agrees(const search *s, uint32_t i, const char *found) {
  const tn_kernel_buffer *buffer = &s->job->kernel->buffers.at[i];
  if (memcmp(found, s->contents[i], (size_t)buffer_bytes(buffer)) == 0) return true;
  if (s->job->kind != TN_JOB_ATTENTION) return false;
  double error = 0, norm = 0;
  for (int64_t at = 0; at < buffer->elements; at++) {
    double expected = element_at(s->contents[i], buffer->dtype, at);
    error = hypot(error, element_at(found, buffer->dtype, at) - expected);
    norm = hypot(norm, expected);
  }
  return error <= attention_tolerance * norm;
}

/* The model's choice goes first, and sets the answers. */
static tn_status check(const search *s, int variant, tn_error *err) {
  const tn_kernel *kernel = s->job->kernel;
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    if (!kernel->buffers.at[i].is_written) continue;
    memset(s->found, POISON, (size_t)buffer_bytes(&kernel->buffers.at[i]));
    TN_TRY(s->device->ops->upload(s->device, s->spans[i], s->found, buffer_bytes(&kernel->buffers.at[i]), err));
  }
  TN_TRY(launch(s, variant, 1, err));
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    if (!kernel->buffers.at[i].is_written) continue;
    int64_t bytes = buffer_bytes(&kernel->buffers.at[i]);
    char *to = variant == s->model->chosen_variant ? s->contents[i] : s->found;
    TN_TRY(s->device->ops->download(s->device, to, s->spans[i], bytes, err));
    if (!agrees(s, i, to)) s->times_ns[variant] = -1;
  }
  return TN_OK;
}

/* The variants take turns, so that a change of clock speed falls on all. The first round only sizes the others. */
static tn_status time_variants(const search *s, tn_error *err) {
  for (int round = 0; round <= ROUNDS; round++) {
    for (int v = 0; v < s->model->variant_count; v++) {
      int64_t *best_ns = &s->times_ns[v];
      if (*best_ns < 0) continue;
      int64_t count = round == 0 ? 1 : tn_clamp(ROUND_NS / *best_ns, 1, MOST_ROUND_LAUNCHES), began_ns = tn_now_ns();
      TN_TRY(launch(s, v, count, err));
      int64_t each_ns = tn_max((tn_now_ns() - began_ns) / count, 1);
      *best_ns = round <= 1 ? each_ns : tn_min(*best_ns, each_ns);
    }
  }
  return TN_OK;
}

static tn_status check_and_time(const search *s, tn_error *err) {
  int count = s->model->variant_count;
  TN_TRY(upload_inputs(s, s->job->kind == TN_JOB_ATTENTION ? TN_FILL_FRACTIONS : TN_FILL_WHOLE, err));
  for (int i = 0; i < count; i++) TN_TRY(check(s, (s->model->chosen_variant + i) % count, err));
  TN_TRY(upload_inputs(s, TN_FILL_FRACTIONS, err));
  return time_variants(s, err);
}

static tn_status measure(const search *s, tn_error *err) {
  const tn_device_ops *ops = s->device->ops;
  const tn_kernel *kernel = s->job->kernel;
  TN_TRY(ops->load(s->device, s->codes, (size_t)s->model->variant_count, err, s->functions));
  tn_status status = TN_OK;
  uint32_t held = 0;
  for (; status == TN_OK && held < kernel->buffers.count; held += status == TN_OK)
    status = ops->allocate_region(s->device, region_bytes(&kernel->buffers.at[held]), err, &s->spans[held].region);
  if (status == TN_OK) status = check_and_time(s, err);
  while (held-- > 0) ops->free_region(s->device, s->spans[held].region, region_bytes(&kernel->buffers.at[held]));
  for (int v = 0; v < s->model->variant_count; v++) ops->unload(s->device, s->functions[v]);
  return status;
}

/* ---- One problem ---- */

static search prepare(tn_device *device, tn_job *job, tn_arena *arena) {
  job->variant = NULL;
  job->order.runs_beside_previous = false; /* which here is itself */
  const tn_gpu_code *model = (const tn_gpu_code *)tn_gpu_generate(&device->target, job, arena);
  uint32_t buffer_count = job->kernel->buffers.count;
  search s = {.device = device,
              .job = job,
              .model = model,
              .codes = TN_NEW(arena, const tn_code *, model->variant_count),
              .functions = TN_NEW(arena, tn_function *, model->variant_count),
              .times_ns = TN_NEW(arena, int64_t, model->variant_count),
              .spans = TN_NEW(arena, tn_span, buffer_count),
              .contents = TN_NEW(arena, char *, buffer_count)};
  for (int v = 0; v < model->variant_count; v++) {
    job->variant = model->variants[v].name;
    s.codes[v] = tn_gpu_generate(&device->target, job, arena);
  }
  int64_t most_bytes = 0;
  for (uint32_t i = 0; i < buffer_count; i++) {
    const tn_kernel_buffer *buffer = &job->kernel->buffers.at[i];
    s.contents[i] = TN_NEW(arena, char, buffer_bytes(buffer));
    if (buffer->is_written) most_bytes = tn_max(most_bytes, buffer_bytes(buffer));
  }
  s.found = TN_NEW(arena, char, most_bytes);
  return s;
}

static int find_winner(const search *s) {
  int model = s->model->chosen_variant, best = model;
  for (int v = 0; v < s->model->variant_count; v++) {
    if (s->times_ns[v] > 0 && s->times_ns[v] < s->times_ns[best]) best = v;
  }
  return (double)s->times_ns[best] * least_gain < (double)s->times_ns[model] ? best : model;
}

static void report_as_json(tn_json *json, const search *s, const char *problem, int winner) {
  const tn_variant *variants = s->model->variants;
  tn_json_open(json, NULL, '{');
  tn_json_string(json, "problem", problem);
  tn_json_string(json, "model", variants[s->model->chosen_variant].name);
  tn_json_string(json, "winner", variants[winner].name);
  tn_json_open(json, "variants", '[');
  for (int v = 0; v < s->model->variant_count; v++) {
    tn_json_open(json, NULL, '{');
    tn_json_string(json, "name", variants[v].name);
    tn_json_number(json, "modelled_cost", llround(variants[v].cost));
    tn_json_bool(json, "is_right", s->times_ns[v] > 0);
    if (s->times_ns[v] > 0) tn_json_number(json, "nanoseconds", s->times_ns[v]);
    tn_json_close(json, '}');
  }
  tn_json_close(json, ']');
  tn_json_close(json, '}');
}

static void report(session *all, const search *s, const char *problem, int winner) {
  const tn_variant *variants = s->model->variants;
  int model = s->model->chosen_variant;
  for (int v = 0; v < s->model->variant_count; v++) {
    if (s->times_ns[v] > 0) continue;
    fprintf(stderr, "%s: %s disagrees with %s\n", problem, variants[v].name, variants[model].name);
    all->wrong_count++;
  }
  if (all->prints_json) {
    report_as_json(&all->json, s, problem, winner);
  } else {
    printf("%s: %s takes %.1f us", problem, variants[winner].name, (double)s->times_ns[winner] / 1e3);
    if (winner != model) printf(", and %s %.1f us", variants[model].name, (double)s->times_ns[model] / 1e3);
    printf(", the model's choice\n");
  }
  fflush(stdout);
}

static void remember_problem(tn_arena *arena, void *context) {
  session *all = context;
  TN_PUSH(arena, all->problems, tn_arena_format(arena, "%s", all->next_problem));
}

static void tune_job(void *context, const tn_job *compiled, tn_arena *arena) {
  session *all = context;
  const char *problem = all->next_problem = tn_tuning_problem(arena, compiled);
  for (uint32_t i = 0; problem && i < all->problems.count; i++) {
    if (strcmp(all->problems.at[i], problem) == 0) return;
  }
  if (!problem) return;
  tn_error err;
  if (tn_arena_run(all->arena, remember_problem, all, &err) != TN_OK) tn_arena_raise(arena, &err);

  tn_arena *scratch = tn_arena_create_scratch(arena);
  tn_job job = *compiled;
  search s = prepare(all->device, &job, scratch);
  if (s.model->variant_count > 0) {
    fprintf(stderr, "[%u] trying %d variants of %s\n", all->problems.count, s.model->variant_count, problem);
    if (measure(&s, &err) != TN_OK) tn_arena_raise(arena, &err);
    int winner = find_winner(&s);
    tn_tuning_store(scratch, all->device->settings->tuning_file, &all->device->target, &job,
                    s.model->variants[winner].name);
    report(all, &s, problem, winner);
  }
  tn_arena_destroy(scratch);
}

/* ---- The whole session ---- */

static tn_status tune_program(session *all, const char *path, tn_error *err) {
  tn_bytes program;
  TN_TRY(tn_file_read(path, err, &program));
  tn_source source = {
      .bytes = program.at, .size_bytes = program.size_bytes, .name = path, .observe_job = tune_job, .observer = all};
  tn_plan *plan;
  tn_status status = tn_plan_create(&source, &all->device->target, all->device->settings, err, &plan);
  tn_plan_destroy(plan);
  free(program.at);
  return status;
}

static tn_status tune_programs(session *all, int count, char **paths, tn_error *err) {
  const char *file = all->device->settings->tuning_file;
  if (all->device->backend == TN_BACKEND_CPU)
    return TN_FAIL(err, TN_UNIMPLEMENTED,
                   "only a GPU's kernels have variants, and the device is the CPU; `tenon info` lists the others");
  if (file[0] == '\0')
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "there is nowhere to keep the results; set TENON_TUNING_FILE");
  if (all->prints_json) {
    tn_json_open(&all->json, NULL, '{');
    tn_json_string(&all->json, "device", all->device->name);
    tn_json_string(&all->json, "file", file);
    tn_json_open(&all->json, "problems", '[');
  }
  tn_status status = TN_OK;
  for (int i = 0; status == TN_OK && i < count; i++) status = tune_program(all, paths[i], err);
  if (all->prints_json) {
    tn_json_close(&all->json, ']');
    tn_json_close(&all->json, '}');
  } else if (status == TN_OK) {
    printf(all->problems.count > 0 ? "The winners are in %s\n" : "Nothing was found to tune; %s is unchanged\n", file);
  }
  if (status != TN_OK || all->wrong_count == 0) return status;
  return TN_FAIL(err, TN_INTERNAL,
                 "%d variants gave other results, and were left out; `tenon doctor` checks the device",
                 all->wrong_count);
}

static tn_exit_code tune(int count, char **arguments, tn_error *err) {
  session all = {0};
  int path_count = 0;
  for (int i = 0; i < count; i++) {
    if (strcmp(arguments[i], "--json") == 0) {
      all.prints_json = true;
    } else if (arguments[i][0] == '-') {
      return TN_FAIL_USAGE(err, "unknown option \"%s\"", arguments[i]);
    } else {
      arguments[path_count++] = arguments[i];
    }
  }
  if (path_count == 0) return TN_FAIL_USAGE(err, "name a program to tune");
  tn_client *client = NULL;
  tn_status status = tn_arena_create(err, &all.arena);
  if (status == TN_OK) status = tn_client_create(NULL, 0, err, &client);
  if (status == TN_OK) {
    all.device = tn_client_device_at(client, 0)->hardware;
    status = tune_programs(&all, path_count, arguments, err);
  }
  tn_client_destroy(client);
  tn_arena_destroy(all.arena);
  return status == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
}

const tn_command tn_tune_command = {
    .name = "tune",
    .usage = "PROGRAM.mlir... [--json]",
    .summary = "Find the fastest kernels for the matmuls, convolutions and attentions of StableHLO programs.",
    .help =
        "Tenon picks each kernel's tiles from a model of the GPU, and never searches while a program waits. This "
        "command\n"
        "tries every legal choice on the device, checks its results, and keeps the fastest in the tuning file, where\n"
        "later compiles of one with the same type, sizes and layout find it. Progress goes to standard error.\n"
        "\n"
        "  --json  Print every variant's time, as JSON.\n"
        "\n"
        "In JAX, `jax.jit(f).lower(*arguments).as_text()` is a program.\n"
        "\n"
        "TENON_TUNING_FILE names the file, which is tenon/tuning under the XDG data folder by default. TENON_BACKEND "
        "and\n"
        "TENON_VISIBLE_DEVICES choose the device, which should have no other work.\n",
    .run = tune,
};
