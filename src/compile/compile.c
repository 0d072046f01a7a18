/* The compiler from end to end: read, optimise, schedule, generate. Only the plan's own arena outlives it. */
#include <math.h>
#include <stdatomic.h>

#include "base/numbers.h"
#include "base/os/thread.h"
#include "compile/boundary.h"
#include "compile/steps.h"
#include "cpu/code.h"
#include "gpu/generate.h"
#include "gpu/tuning.h"
#include "passes/partition/partition.h"
#include "passes/passes.h"
#include "read/read.h"

/* Handing a run to another thread costs about as much as this. */
enum { QUICK_CPU_NS = 20000, QUICK_GPU_LAUNCHES = 4096 };

/* With kernels that know nothing of their shapes, an H100 does this much while the host makes one call. */
enum { SMALL_LAUNCHES = 3, SMALL_ACCESSES = 1 << 22 };

enum { FEWEST_FUSED_BUFFERS = 4 }; /* a select's */

typedef struct {
  const tn_source *source;
  const tn_target *target;
  const tn_settings *settings;
  tn_arena *arena;
  tn_plan *plan;
  int dump_number, dump_count;
} compilation;

static bool dumps(const compilation *c) { return c->settings->dump[0] != '\0'; }

static void dump(compilation *c, const char *stage, const char *text) {
  tn_dump(c->settings, tn_arena_format(c->arena, "%04d.%02d.%s.txt", c->dump_number, c->dump_count++, stage), text);
}

static void dump_graph(void *context, const char *stage, const tn_graph *graph) {
  if (!dumps(context)) return;
  tn_text text = {.arena = graph->arena};
  tn_graph_print(graph, &text);
  dump(context, stage, tn_text_string(&text));
}

static const tn_type *copy_types(tn_arena *arena, const tn_graph *graph, const tn_ids *values) {
  tn_type *types = TN_NEW(arena, tn_type, values->count);
  for (uint32_t i = 0; i < values->count; i++) {
    types[i] = (tn_type){tn_dtype_of(graph, values->at[i]), tn_ints_copy(arena, tn_shape_of(graph, values->at[i]))};
  }
  return types;
}

static const char *const *spell_shardings(tn_arena *arena, const tn_program *program, int partition_count) {
  uint32_t count = program->graph->parameters.count + program->graph->results.count;
  const char **shardings = TN_NEW(arena, const char *, count);
  for (uint32_t i = 0; i < count; i++)
    shardings[i] = tn_tiling_string(arena, program->shardings[i].tiling, partition_count);
  return shardings;
}

static const tn_placement *copy_placements(tn_arena *arena, const tn_program *program) {
  uint32_t count = program->graph->parameters.count + program->graph->results.count;
  tn_placement *placements = TN_COPY(arena, tn_placement, program->placements, count);
  for (uint32_t i = 0; i < count; i++) placements[i].order = tn_ints_copy(arena, placements[i].order);
  return placements;
}

static tn_plan_info describe_signature(tn_arena *arena, const tn_program *program, const tn_spread *spread) {
  const tn_graph *graph = program->graph;
  const char **check_names = TN_NEW(arena, const char *, program->check_count);
  for (int i = 0; i < program->check_count; i++) check_names[i] = tn_arena_format(arena, "%s", program->check_names[i]);
  return (tn_plan_info){
      .name = tn_arena_format(arena, "%s", program->name),
      .parameter_count = (int)graph->parameters.count,
      .result_count = (int)graph->results.count,
      .parameter_types = copy_types(arena, graph, &graph->parameters),
      .result_types = copy_types(arena, graph, &graph->results),
      .donated = TN_COPY(arena, bool, program->donated, graph->parameters.count),
      .is_on_host = TN_COPY(arena, bool, program->is_on_host, graph->parameters.count + graph->results.count),
      .placements = program->placements ? copy_placements(arena, program) : NULL,
      .participant_count = tn_spread_count(spread),
      .shardings = program->shardings ? spell_shardings(arena, program, spread->partition_count) : NULL,
      .check_count = program->check_count,
      .check_names = check_names};
}

/* Loads and stores of one element each, or what takes as long. */
static double count_accesses(const tn_job *job, tn_arena *scratch) {
  if (job->kind == TN_JOB_ATTENTION || job->kind == TN_JOB_RESIDENT) return INFINITY;
  double accesses = (double)tn_kernel_points(job->kernel) * (double)tn_kernel_count_accesses(job->kernel, scratch);
  if (job->kind != TN_JOB_GEMM) return accesses;
  double m = (double)job->gemm.m, n = (double)job->gemm.n;
  return accesses + (double)tn_gemm_batches(&job->gemm) * (double)job->gemm.k * (m * n / 1024 + (m + n) / 8);
}

/* An eager op is such a plan, and is likely to come again at other shapes. */
static bool is_small(const tn_plan *plan, const tn_jobs *jobs, tn_arena *scratch) {
  if (jobs->count > SMALL_LAUNCHES) return false;
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    if (plan->steps.at[i].region_count > 0) return false;
  }
  double accesses = 0;
  for (uint32_t i = 0; i < jobs->count; i++) accesses += count_accesses(&jobs->at[i], scratch);
  return accesses <= SMALL_ACCESSES;
}

static const char *spell_scope(tn_arena *scratch, const tn_scope *scope) {
  if (!scope || !scope->caller) return scope ? scope->name : "";
  return tn_arena_format(scratch, "%.1000s/%s", spell_scope(scratch, scope->caller), scope->name);
}

static void generate(compilation *c, const tn_jobs *jobs, tn_arena *scratch) {
  tn_plan *plan = c->plan;
  tn_text listing = {.arena = scratch};
  tn_tuning tuning = {.arena = scratch, .path = c->settings->tuning_file};
  plan->info.kernel_count = (int)jobs->count;
  plan->codes = TN_NEW(plan->arena, const tn_code *, jobs->count);
  plan->scopes = TN_NEW(plan->arena, const char *, jobs->count);
  tn_sharing sharing =
      c->settings->share_kernels && is_small(plan, jobs, scratch) ? TN_SHARE_ANY_COUNT : TN_SHARE_ALIKE;
  for (uint32_t i = 0; i < jobs->count; i++) {
    tn_job *job = &jobs->at[i];
    plan->scopes[i] = tn_arena_format(plan->arena, "%s", spell_scope(scratch, job->scope));
    job->sharing = sharing;
    job->variant = tn_tuning_find(&tuning, c->target, job);
    if (c->source->observe_job) c->source->observe_job(c->source->observer, job, scratch);
    if (dumps(c)) tn_kernel_print(job->kernel, &listing);
    for (uint32_t k = 0; dumps(c) && job->kind == TN_JOB_RESIDENT && k < job->kernel_count; k++)
      tn_kernel_print(job->kernels[k], &listing);
    plan->codes[i] =
        (c->target->dialect == TN_DIALECT_CPU ? tn_cpu_generate : tn_gpu_generate)(c->target, job, plan->arena);
  }
  if (dumps(c)) dump(c, "kernels", tn_text_string(&listing));
}

static bool may_block(const tn_plan *plan, const tn_target *target) {
  int64_t launches = 0, cost_ns = 0;
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    const tn_step *step = &plan->steps.at[i];
    if (step->launch_count < 0) return true;
    launches += step->launch_count;
    if (target->dialect != TN_DIALECT_CPU) continue;
    if (step->kind == TN_STEP_WHILE || cost_ns > QUICK_CPU_NS) return true;
    cost_ns += step->kind == TN_STEP_COPY ? plan->slots.at[step->slots.at[0]].size_bytes / 16
                                          : ((const tn_cpu_code *)plan->codes[step->kernel])->cost_ns;
  }
  return cost_ns > QUICK_CPU_NS || launches > QUICK_GPU_LAUNCHES;
}

static const char *name_kernels(const tn_plan *plan) {
  enum { MOST_NAMED = 3 };
  tn_text names = {.arena = plan->arena};
  tn_text_print(&names, "%d kernel%s", plan->info.kernel_count, plan->info.kernel_count == 1 ? "" : "s");
  for (int i = 0; i < tn_min(plan->info.kernel_count, MOST_NAMED); i++)
    tn_text_print(&names, "%s%s", i == 0 ? ": " : "; ", plan->codes[i]->name);
  return tn_text_string(&names);
}

static void describe_reuse(tn_plan *plan) {
  int *homes = TN_NEW(plan->arena, int, plan->info.result_count);
  for (int i = 0; i < plan->info.result_count; i++) {
    const tn_slot *slot = &plan->slots.at[plan->result_slots[i]];
    homes[i] = slot->kind == TN_SLOT_ARGUMENT ? (int)slot->index : -1;
    if (homes[i] >= 0) plan->info.reused_bytes += slot->size_bytes;
  }
  plan->info.result_homes = homes;
}

/* A plan with steps and slots, but as yet no layout and no code. */
typedef struct {
  tn_plan plan;
  tn_jobs jobs;
  tn_footprint footprint;
} draft;

static draft make_draft(compilation *c, tn_program program, const tn_target *asked, bool fuses) {
  const tn_target *target = TN_COPY(program.graph->arena, tn_target, asked, 1);
  program.graph = tn_optimise(program.graph, target, fuses, dump_graph, c);
  draft made = {.plan = *c->plan};
  tn_text refusals = {.arena = program.graph->arena};
  made.jobs = tn_plan_schedule(&made.plan, &program, target, fuses, dumps(c) ? &refusals : NULL);
  if (dumps(c)) dump(c, "refusals", tn_text_string(&refusals));
  made.footprint = tn_plan_measure(&made.plan, NULL);
  return made;
}

static bool fits(const compilation *c, const draft *d) {
  tn_demand demand = d->footprint.demand;
  return c->target->memory_bytes == 0 ||
         (demand.at_once_bytes <= c->target->memory_bytes && demand.largest_bytes <= c->target->max_region_bytes);
}

/* Spilling frees everything but the buffers of the kernel in hand, so fusion must not gather more than fit. Each try
 * halves their number, and the last fuses nothing. */
static draft fuse_less(compilation *c, const tn_program *program, tn_target target, draft latest) {
  for (int most = INT32_MAX; !fits(c, &latest) && most >= FEWEST_FUSED_BUFFERS;) {
    most = (int)tn_min(most, tn_max(latest.footprint.widest_step->slots.count, 2 * FEWEST_FUSED_BUFFERS)) / 2;
    target.max_fused_buffers = (int)tn_max(most, FEWEST_FUSED_BUFFERS);
    latest = make_draft(c, *program, &target, c->settings->fuse && most >= FEWEST_FUSED_BUFFERS);
  }
  return latest;
}

/* If nothing fits, the first is as good as any. */
static draft find_draft_that_fits(compilation *c, const tn_program *program) {
  tn_target target = *c->target;
  draft first = make_draft(c, *program, &target, c->settings->fuse), latest = fuse_less(c, program, target, first);
  target.splits_arrays = true;
  if (!fits(c, &latest)) latest = fuse_less(c, program, target, make_draft(c, *program, &target, c->settings->fuse));
  return fits(c, &latest) ? latest : first;
}

static void compile(tn_arena *arena, void *context) {
  compilation *c = context;
  tn_arena *scratch = tn_arena_create_scratch(arena);
  const tn_source *source = c->source;
  tn_spread spread = source->spread ? *source->spread : TN_ALONE;
  tn_program program = source->build
                           ? source->build(scratch, source->context)
                           : tn_read_spread_program(scratch, source->bytes, source->size_bytes, source->name, spread);
  if (program.shardings) {
    dump_graph(c, "whole", program.graph);
    tn_partition_program(&program, c->settings);
  }
  (source->takes_placements ? tn_apply_layouts : tn_refuse_layouts)(&program);
  tn_plan *plan = c->plan = TN_NEW(arena, tn_plan, 1);
  plan->arena = arena;
  plan->info = describe_signature(arena, &program, &spread);
  tn_count_operations(program.graph, &plan->info.costs);

  draft chosen = find_draft_that_fits(c, &program);
  *plan = chosen.plan;
  if (tn_has_dependent_launch(c->target)) tn_plan_overlap_launches(plan, &chosen.jobs);
  if (c->target->dialect == TN_DIALECT_CUDA) tn_plan_mark_streams(plan, &chosen.jobs, scratch);
  tn_plan_lay_out(plan);
  generate(c, &chosen.jobs, scratch);
  tn_arena_destroy(scratch);

  describe_reuse(plan);
  tn_count_bytes(plan, &plan->steps, &plan->info.costs);
  plan->info.kernel_names = name_kernels(plan);
  plan->info.may_block = may_block(plan, c->target);
  plan->info.text = tn_plan_print(plan);
  if (dumps(c)) dump(c, "plan", plan->info.text);
}

static tn_status compile_in_arena(void *context, tn_error *err) {
  return tn_arena_run(((compilation *)context)->arena, compile, context, err);
}

tn_status tn_plan_create(const tn_source *source, const tn_target *target, const tn_settings *settings, tn_error *err,
                         tn_plan **out_plan) {
  static atomic_int compilation_count; /* keeps the dumps of one process apart */
  tn_target asked = *target;
  asked.is_deterministic = settings->deterministic;
  asked.forbids_resident_loops |= !settings->resident_loops || settings->check; /* which looks at each op's results */
  compilation c = {source, &asked, settings, .dump_number = compilation_count++};
  tn_status status = tn_arena_create(err, &c.arena);
  if (status == TN_OK) status = tn_thread_call(compile_in_arena, &c, err);
  if (status != TN_OK) tn_arena_destroy(c.arena);
  *out_plan = status == TN_OK ? c.plan : NULL;
  return status;
}

void tn_plan_destroy(tn_plan *plan) {
  if (plan) tn_arena_destroy(plan->arena);
}

const tn_plan_info *tn_plan_describe(const tn_plan *plan) { return &plan->info; }
