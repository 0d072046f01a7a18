/* `tenon compile`: StableHLO programs and the names of cards in; a folder of code objects (gpu/drivers/precompiled.h)
 * out.
 *
 * Memory stays bounded because only one program's plan for one card lives at a time, and few kernels compile at once.
 */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/pool.h"
#include "base/os/thread.h"
#include "compile/steps.h"
#include "fronts/cli/command.h"
#include "fronts/cli/json.h"
#include "fronts/cli/progress.h"
#include "gpu/drivers/code_object.h"
#include "gpu/drivers/cuda/nvrtc.h"
#include "gpu/drivers/cuda/target.h"
#include "gpu/drivers/hip/hiprtc.h"
#include "gpu/drivers/hip/target.h"
#include "gpu/drivers/precompiled.h"
#include "gpu/drivers/self_test.h"

enum { MAX_CARDS = 128, MAX_COMPILE_THREADS = 4 };

typedef struct {
  tn_target target;
  bool is_named; /* and not only one of `all` */
  tn_rtc *compiler;
  tn_error refusal; /* why it is left out */
  tn_precompiled kernels;
} card;

typedef struct {
  char **program_paths;
  int program_count;
  const char *output_folder;
  int unit_count; /* 0 if it was not given */
  bool as_json;
  card cards[MAX_CARDS];
  int card_count;

  tn_settings settings;
  tn_pool *pool;
  tn_json json;
} job;

/* ---- Arguments ---- */

tn_status tn_command_parse_card(const char *name, bool offers_all, tn_error *err, tn_target *out_target) {
  if (strncmp(name, "gfx", 3) != 0 && strncmp(name, "sm_", 3) != 0)
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the target \"%.100s\" is not %sa name like gfx1100 or sm_86", name,
                   offers_all ? "`all`, nor " : "");
  return (name[0] == 'g' ? tn_hip_target_parse : tn_cuda_target_parse)(name, err, out_target);
}

static tn_status add_card(job *j, const char *name, bool is_named, tn_error *err) {
  tn_target target;
  TN_TRY(tn_command_parse_card(name, true, err, &target));
  int at = 0;
  while (at < j->card_count && strcmp(j->cards[at].target.name, target.name) != 0) at++;
  if (at == MAX_CARDS) return TN_FAIL(err, TN_INVALID_ARGUMENT, "there are more than %d targets", MAX_CARDS);
  if (at == j->card_count) j->cards[j->card_count++].target = target;
  j->cards[at].is_named |= is_named;
  return TN_OK;
}

static tn_status add_cards(job *j, char *list, tn_error *err) {
  for (const char *name; (name = strsep(&list, ","));) {
    if (strcmp(name, "all") != 0) {
      TN_TRY(add_card(j, name, true, err));
      continue;
    }
    for (int i = 0; tn_hip_target_name(i); i++) TN_TRY(add_card(j, tn_hip_target_name(i), false, err));
    for (int i = 0; tn_cuda_target_name(i); i++) TN_TRY(add_card(j, tn_cuda_target_name(i), false, err));
  }
  return TN_OK;
}

static tn_status set_units(job *j, const char *text, tn_error *err) {
  char *end;
  long count = strtol(text, &end, 10);
  if (*end != '\0' || count < 1 || count > TN_MAX_UNITS)
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "--units is \"%.100s\"; expected a number from 1 to %d", text,
                   TN_MAX_UNITS);
  j->unit_count = (int)count;
  return TN_OK;
}

/* `value` is NULL after the last argument. */
static tn_status set_option(job *j, const char *option, char *value, tn_error *err) {
  bool is_target = strcmp(option, "--target") == 0, is_units = strcmp(option, "--units") == 0;
  if (!is_target && !is_units && strcmp(option, "-o") != 0 && strcmp(option, "--output") != 0)
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "unknown option \"%.100s\"", option);
  if (!value || !*value) return TN_FAIL(err, TN_INVALID_ARGUMENT, "%s needs a value", option);
  if (is_target) return add_cards(j, value, err);
  if (is_units) return set_units(j, value, err);
  j->output_folder = value;
  return TN_OK;
}

/* Moves the programs to the front of `arguments`. */
static tn_status parse_arguments(job *j, int count, char **arguments, tn_error *err) {
  j->program_paths = arguments;
  for (int i = 0; i < count; i++) {
    char *argument = arguments[i];
    if (argument[0] != '-') {
      j->program_paths[j->program_count++] = argument;
    } else if (strcmp(argument, "--json") == 0) {
      j->as_json = true;
    } else {
      TN_TRY(set_option(j, argument, ++i < count ? arguments[i] : NULL, err));
    }
  }
  if (j->program_count == 0) return TN_FAIL(err, TN_INVALID_ARGUMENT, "name a program to compile");
  if (j->card_count == 0)
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "name a card with --target, such as gfx1100 or sm_86");
  return j->output_folder ? TN_OK : TN_FAIL(err, TN_INVALID_ARGUMENT, "name a folder for the kernels with -o");
}

/* ---- Cards ---- */

static tn_status find_compiler(card *c, tn_error *err) {
  TN_TRY(c->target.dialect == TN_DIALECT_HIP ? tn_hiprtc_find(err, &c->compiler)
                                             : tn_nvrtc_find(&c->target, TN_NVRTC_NEWEST_MAJOR, err, &c->compiler));
  c->target.nvrtc_version = c->compiler->nvrtc_version;
  return c->compiler->check_card(c->compiler, &c->target, err);
}

/* `all` is those of our cards that the installed compilers know. */
static tn_status find_compilers(job *j, tn_error *err) {
  bool has_any = false;
  for (card *c = j->cards; c < j->cards + j->card_count; c++) {
    if (find_compiler(c, err) == TN_OK) {
      has_any = true;
    } else if (c->is_named) {
      return err->status;
    } else {
      c->refusal = *err;
    }
  }
  return has_any ? TN_OK : err->status;
}

static tn_status open_folder(const job *j, card *c, tn_error *err) {
  if (j->unit_count > 0) c->target.unit_count = j->unit_count;
  TN_TRY(tn_precompiled_create(j->output_folder, &c->target, err, &c->kernels));
  c->target.unit_count = c->kernels.unit_count;
  if (j->unit_count == 0 || j->unit_count == c->target.unit_count) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT,
                 "%.800s holds kernels for %d units; leave out --units, or use another folder", c->kernels.path,
                 c->target.unit_count);
}

/* ---- Kernels ---- */

typedef struct {
  const tn_gpu_code *code;
  char path[TN_PATH_BYTES];
  tn_kernel_resources resources;
} kernel;

/* The distinct kernels of one program for one card. The first failure stops the rest. */
typedef struct {
  job *job;
  const card *card;
  const char *program_path; /* NULL for the known-answer test */
  kernel *kernels;
  int kernel_count;
  _Atomic int done_count;
  _Atomic bool failed;
  tn_error *err;
} batch;

static void add_kernel(batch *b, const tn_gpu_code *code) {
  for (int i = 0; i < b->kernel_count; i++) {
    if (strcmp(b->kernels[i].code->base.source, code->base.source) == 0) return;
  }
  b->kernels[b->kernel_count++].code = code;
}

static tn_status build_kernel(const batch *b, kernel *k, tn_error *err) {
  const card *c = b->card;
  tn_precompiled_locate(&c->kernels, k->code->base.source, k->path);
  char dump_name[128];
  snprintf(dump_name, sizeof dump_name, "%s.cu", strrchr(k->path, '/') + 1);
  tn_dump(&b->job->settings, dump_name, k->code->base.source);
  tn_bytes binary;
  tn_status status = c->compiler->compile(c->compiler, &c->target, k->code->base.source, err, &binary);
  if (status == TN_OK) status = tn_code_object_read(binary, err, &k->resources);
  if (status == TN_OK) status = tn_precompiled_write(&c->kernels, k->code->base.source, binary, err);
  if (status != TN_OK) tn_error_prefix(err, "cannot build the kernel %s for %s: ", k->code->base.name, c->target.name);
  k->resources.shared_bytes += k->code->dynamic_shared_bytes;
  free(binary.at);
  return status;
}

static void build_task(void *context, int64_t index, int worker) {
  (void)worker;
  batch *b = context;
  tn_error err;
  if (b->failed) return;
  if (build_kernel(b, &b->kernels[index], &err) != TN_OK && !atomic_exchange(&b->failed, true)) *b->err = err;
  tn_progress_show("%s: %d of %d kernels", b->card->target.name, ++b->done_count, b->kernel_count);
}

static void report_kernel(const batch *b, const kernel *k) {
  const tn_kernel_resources *r = &k->resources;
  if (!b->job->as_json) {
    printf("  %9" PRId64 " %6" PRId64 " %6" PRId64 " %7" PRId64 " %6" PRId64 "  %s  %s\n", r->registers, r->spills,
           r->stack_bytes, r->shared_bytes, r->matrix_instructions, strrchr(k->path, '/') + 1, k->code->base.name);
    return;
  }
  tn_json *json = &b->job->json;
  tn_json_open(json, NULL, '{');
  tn_json_string(json, "name", k->code->base.name);
  tn_json_string(json, "program", b->program_path);
  tn_json_string(json, "file", k->path);
  tn_json_number(json, "registers", r->registers);
  tn_json_number(json, "spills", r->spills);
  tn_json_number(json, "stack_bytes", r->stack_bytes);
  tn_json_number(json, "shared_bytes", r->shared_bytes);
  tn_json_number(json, "matrix_instructions", r->matrix_instructions);
  tn_json_close(json, '}');
}

static tn_status build_codes(job *j, const card *c, const char *program_path, const tn_code *const *codes, int count,
                             tn_error *err) {
  batch b = {j, c, program_path, .kernels = calloc((size_t)count + 1, sizeof(kernel)), .err = err};
  if (!b.kernels) return TN_FAIL_HOST_MEMORY(err);
  for (int i = 0; i < count; i++) add_kernel(&b, (const tn_gpu_code *)codes[i]);
  fflush(stdout);
  tn_pool_run(j->pool, b.kernel_count, build_task, &b);
  tn_progress_clear();
  for (int i = 0; i < b.kernel_count && !b.failed; i++) report_kernel(&b, &b.kernels[i]);
  free(b.kernels);
  return b.failed ? err->status : TN_OK;
}

static tn_status build_program(job *j, const card *c, const char *path, tn_error *err) {
  tn_bytes text;
  TN_TRY(tn_file_read(path, err, &text));
  tn_plan *plan;
  const tn_source source = {.bytes = text.at, .size_bytes = text.size_bytes, .name = path};
  tn_status status = tn_plan_create(&source, &c->target, &j->settings, err, &plan);
  free(text.at);
  if (status == TN_OK) status = build_codes(j, c, path, plan->codes, plan->info.kernel_count, err);
  tn_plan_destroy(plan);
  return status;
}

/* A card runs it before anything else. */
static tn_status build_self_test(job *j, const card *c, tn_error *err) {
  tn_arena *arena;
  const tn_gpu_code *code;
  tn_status status = tn_gpu_write_self_test(&c->target, err, &arena, &code);
  if (status == TN_OK) status = build_codes(j, c, NULL, &(const tn_code *){&code->base}, 1, err);
  tn_arena_destroy(arena);
  return status;
}

/* ---- The whole job ---- */

static void start_card_report(job *j, const card *c) {
  bool is_left_out = c->refusal.status != TN_OK;
  if (j->as_json) {
    tn_json_open(&j->json, NULL, '{');
    tn_json_string(&j->json, "target", c->target.name);
    tn_json_string(&j->json, "error", is_left_out ? c->refusal.message : NULL);
    tn_json_number(&j->json, "units", c->target.unit_count);
    tn_json_open(&j->json, "kernels", '[');
  } else if (is_left_out) {
    printf("%s is left out: %s\n", c->target.name, c->refusal.message);
  } else {
    printf("%s, for %d units\n  registers spills  stack  shared matrix  %-32skernel\n", c->kernels.path,
           c->target.unit_count, "file");
  }
}

static tn_status build_card(job *j, card *c, tn_error *err) {
  bool is_built = c->refusal.status == TN_OK;
  if (is_built) TN_TRY(open_folder(j, c, err));
  start_card_report(j, c);
  tn_status status = TN_OK;
  for (int i = 0; i < j->program_count && is_built && status == TN_OK; i++)
    status = build_program(j, c, j->program_paths[i], err);
  if (is_built && status == TN_OK) status = build_self_test(j, c, err);
  if (j->as_json) {
    tn_json_close(&j->json, ']');
    tn_json_close(&j->json, '}');
  }
  return status;
}

static tn_status run_job(void *context, tn_error *err) {
  job *j = context;
  TN_TRY(tn_settings_read(NULL, 0, err, &j->settings));
  TN_TRY(find_compilers(j, err));
  TN_TRY(tn_pool_create((int)tn_min(j->settings.threads, MAX_COMPILE_THREADS), err, &j->pool));
  if (j->as_json) {
    tn_json_open(&j->json, NULL, '{');
    tn_json_open(&j->json, "targets", '[');
  }
  tn_status status = TN_OK;
  for (int i = 0; i < j->card_count && status == TN_OK; i++) status = build_card(j, &j->cards[i], err);
  if (j->as_json) {
    tn_json_close(&j->json, ']');
    tn_json_string(&j->json, "error", status == TN_OK ? NULL : err->message);
    tn_json_close(&j->json, '}');
  }
  tn_pool_destroy(j->pool);
  return status;
}

static tn_exit_code run(int count, char **arguments, tn_error *err) {
  static job j; /* too large for a stack */
  if (parse_arguments(&j, count, arguments, err) != TN_OK) return TN_EXIT_BAD_USAGE;
  return tn_thread_call(run_job, &j, err) == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
}

const tn_command tn_compile_command = {
    .name = "compile",
    .usage = "--target TARGET PROGRAM.mlir... -o FOLDER [--units COUNT] [--json]",
    .summary = "Compile programs' kernels for a GPU, which need not be present.",
    .help =
        "With TENON_CACHE_DIR=FOLDER, this release of Tenon then runs those programs on a machine that has the card's\n"
        "driver but no kernel compiler. Compiling needs hiprtc for AMD's cards, and NVRTC for NVIDIA's.\n"
        "\n"
        "  --target TARGET      Cards, with commas between them: gfx1100, gfx90a:xnack-, sm_86. `all` is every card "
        "that\n"
        "                       both Tenon and the installed compilers know.\n"
        "  -o, --output FOLDER  Each card gets a folder of code objects there. What it already holds is kept.\n"
        "  --units COUNT        Tune for this many compute units, as `tenon info` counts them, and not for a typical\n"
        "                       card. The kernels are right on any number.\n"
        "  --json               Report as JSON.\n"
        "\n"
        "Each kernel is listed with a thread's registers, its spills, its bytes of stack, a group's bytes of shared\n"
        "memory, and its count of matrix instructions.\n",
    .run = run,
};
