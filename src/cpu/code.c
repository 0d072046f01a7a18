#include "cpu/code.h"

#include <string.h>

#include "base/numbers.h"
#include "cpu/loops/source.h"
#include "cpu/resident.h"
#include "cpu/vectors/loops.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

enum {
  LEAST_TASK_NS = 5000, /* below this, waking another thread costs more than it saves */
  TASKS_PER_WORKER = 8, /* evens out workers that start late or are interrupted */
};

/* Whether the epilogue only stores each sum, as it is, in a dense [batch, m, n] array. */
static bool only_stores_sums(const tn_kernel *kernel, const tn_gemm_problem *gemm) {
  const tn_store *store = &kernel->stores.at[0];
  if (kernel->stores.count != 1 || tn_expr_at(kernel, store->value)->op != TN_EXPR_SUM) return false;
  const int64_t dense[] = {gemm->m * gemm->n, gemm->n, 1};
  for (uint32_t axis = 0; axis < 3; axis++) {
    int64_t stride;
    if (!tn_index_stride(kernel, store->index, axis, &stride)) return false;
    if (kernel->axes.at[axis].extent > 1 && stride != dense[axis]) return false;
  }
  return true;
}

static void add_program(tn_cpu_code *code, const tn_target *target, const tn_job *job, tn_arena *arena) {
  tn_arena *scratch = tn_arena_create_scratch(arena);
  tn_tiled tiled = job->kind == TN_JOB_LOOP ? tn_tile(job->kernel, scratch) : tn_tile_epilogue(job->kernel, scratch);
  code->program = tn_tile_assemble(&tiled, target->isa, arena);
  code->scratch_bytes = tn_max(code->scratch_bytes, code->program->scratch_bytes);
  code->cost_ns += code->program->cost;
  bool is_small = job->kind == TN_JOB_LOOP && code->program->tile_count == 1 &&
                  tn_kernel_points(job->kernel) <= TN_CPU_MOST_SMALL_POINTS;
  code->source = (is_small ? tn_cpu_write_vectors : tn_cpu_write_loops)(&tiled, target->isa, arena);
  code->base.source = code->source.text;
  tn_arena_destroy(scratch);
}

/* A hook reads and stores its values, each through a buffer of its own, as if the rows of a block went on for every row
 * of sums and its columns for every score. Its scratch memory is followed by a table of its buffers. */
static void add_hook(tn_cpu_code *code, const tn_target *target, const tn_job *job, tn_hook_kind kind, tn_id value,
                     tn_arena *arena) {
  tn_arena *scratch = tn_arena_create_scratch(arena);
  tn_kernel *hook = tn_kernel_create_like(job->kernel, scratch);
  tn_attention seen = tn_attention_by_rows(&job->attention);
  tn_id batch = tn_index_add_axis(hook, job->score_hook->axes.at[0].extent, false);
  tn_id row = tn_index_add_axis(hook, seen.queries, false), col = tn_index_add_axis(hook, seen.keys, false);
  tn_id index =
      tn_index_scale_add(hook, TN_SCORES_STRIDE_ELEMS, tn_index_scale_add(hook, seen.queries, batch, row), col);
  uint32_t input = hook->buffers.count;
  for (int is_written = 0; is_written < 2; is_written++) {
    TN_PUSH(
        scratch, hook->buffers,
        {.value = TN_NO_ID, .dtype = TN_F32, .elements = tn_expr_at(hook, index)->high + 1, .is_written = is_written});
  }
  bool is_exchanged = tn_attention_sums_over_queries(seen.result);
  tn_substitution substitution =
      tn_substitution_make(hook, job->score_hook, (tn_id[]){batch, is_exchanged ? col : row, is_exchanged ? row : col});
  tn_substitute_sum(&substitution, TN_F32, TN_HOOK_GRADIENT, tn_expr_load(hook, input, index));
  tn_substitute_sum(&substitution, TN_F32, TN_HOOK_UNDROPPED,
                    tn_expr_intern(hook, (tn_expr){.op = TN_EXPR_SUM, .dtype = TN_F32}));
  TN_PUSH(scratch, hook->stores,
          {input + 1, index, tn_substitute(&substitution, value), tn_expr_bits(hook, TN_BOOL, 1), false});
  tn_tiled tiled = tn_tile_epilogue(hook, scratch);
  code->hooks[kind] = tn_tile_assemble(&tiled, target->isa, arena);
  code->scratch_bytes = tn_max(code->scratch_bytes, code->hooks[kind]->scratch_bytes +
                                                        tn_round_up(hook->buffers.count * (int64_t)sizeof(void *), 64));
  tn_arena_destroy(scratch);
}

static void add_hooks(tn_cpu_code *code, const tn_target *target, const tn_job *job, tn_arena *arena) {
  const bool has[TN_HOOK_KINDS] = {true, tn_attention_sums_ds(job->attention.result), job->attention.has_dropout};
  const tn_store *store = job->score_hook->stores.at;
  for (int kind = 0; kind < TN_HOOK_KINDS; kind++) {
    if (has[kind]) add_hook(code, target, job, (tn_hook_kind)kind, store++->value, arena);
  }
}

const tn_code *tn_cpu_generate(const tn_target *target, const tn_job *job, tn_arena *arena) {
  const tn_kernel *kernel = job->kernel;
  const tn_gemm_problem *gemm = &job->gemm;
  tn_cpu_code *code = TN_NEW(arena, tn_cpu_code, 1);
  code->base = (tn_code){tn_arena_format(arena, "%s", kernel->name), .buffer_count = (int)kernel->buffers.count};
  if (job->kind == TN_JOB_RESIDENT) {
    tn_cpu_generate_resident(code, target, job, arena);
    return &code->base;
  }
  if (job->kind == TN_JOB_ROUTINE) {
    code->routine = tn_cpu_routine_create(&job->routine, target->isa, arena);
    code->workspace_bytes = code->routine->plan.scratch_bytes * target->unit_count;
    code->cost_ns = code->routine->plan.cost_ns;
    return &code->base;
  }
  bool finishes = job->kind != TN_JOB_GEMM || !only_stores_sums(kernel, gemm);
  if (job->kind == TN_JOB_GEMM) {
    code->gemm = TN_COPY(arena, tn_gemm_problem, gemm, 1);
    code->workspace_bytes = tn_gemm_workspace_bytes(gemm, finishes, target->isa, target->unit_count);
    code->cost_ns = tn_kernel_points(kernel) / 32 * tn_min(gemm->k, 1024);
    code->result_buffer = kernel->stores.at[0].buffer;
  }
  if (job->kind == TN_JOB_ATTENTION) {
    code->attention = TN_COPY(arena, tn_attention, &job->attention, 1);
    code->workspace_bytes = tn_attention_workspace_bytes(code->attention, target->isa, target->unit_count);
    code->cost_ns = tn_kernel_points(kernel) / 16 * tn_min(job->attention.keys, 1024);
    if (job->score_hook) add_hooks(code, target, job, arena);
  }
  if (finishes) add_program(code, target, job, arena);
  code->workspace_bytes += code->scratch_bytes * target->unit_count;
  return &code->base;
}

typedef struct {
  const tn_cpu_code *code;
  tn_cpu_entry *entry;
  void *const *buffers;
  char *scratch;
  int64_t tiles_per_task;
} launch;

static char *scratch_of(const launch *work, int worker) { return work->scratch + worker * work->code->scratch_bytes; }

static void run_tiles(void *context, int64_t task, int worker) {
  const launch *work = context;
  const tn_tile_program *program = work->code->program;
  int64_t first = task * work->tiles_per_task, end = tn_min(first + work->tiles_per_task, program->tile_count);
  if (!work->entry) tn_tile_run(program, work->buffers, scratch_of(work, worker), first, end);
  for (int64_t tile = first; work->entry && tile < end; tile++) {
    tn_tile_block block = tn_tile_at(&program->tiling, tile);
    work->entry(work->buffers, &block, work->code->source.calls);
  }
}

static tn_tile_block tile_block_of(const tn_cpu_code *code, const tn_gemm_block *sums) {
  int64_t rows_per_batch = code->gemm ? code->gemm->m : tn_attention_rows(code->attention);
  return (tn_tile_block){.first_row = sums->batch * rows_per_batch + sums->first_row,
                         .first_col = sums->first_col,
                         .rows = sums->rows,
                         .cols = sums->cols,
                         .sums = sums->sums,
                         .row_stride_elems = sums->row_stride_elems};
}

static void run_epilogue(void *context, const tn_gemm_block *sums, int worker) {
  const launch *work = context;
  tn_tile_block block = tile_block_of(work->code, sums);
  if (work->entry) {
    work->entry(work->buffers, &block, work->code->source.calls);
  } else {
    tn_tile_run_epilogue(work->code->program, work->buffers, scratch_of(work, worker), &block);
  }
}

static void run_hook(void *context, tn_hook_kind kind, const tn_gemm_block *inputs, float *values, int worker) {
  const launch *work = context;
  const tn_cpu_code *code = work->code;
  tn_tile_block block = tile_block_of(code, inputs);
  void **buffers = (void **)(scratch_of(work, worker) + code->hooks[kind]->scratch_bytes);
  int count = code->base.buffer_count;
  memcpy(buffers, work->buffers, (size_t)count * sizeof *buffers);
  buffers[count] = buffers[count + 1] = values - (block.first_row * TN_SCORES_STRIDE_ELEMS + block.first_col);
  tn_tile_run_epilogue(code->hooks[kind], buffers, scratch_of(work, worker), &block);
}

void tn_cpu_run(const tn_cpu_code *code, tn_cpu_entry *entry, tn_isa isa, void *const *buffers, char *workspace,
                tn_pool *pool) {
  if (entry && code->source.is_whole) {
    entry(buffers, NULL, code->source.calls);
    return;
  }
  const tn_tile_program *program = code->program;
  int64_t workers = tn_pool_worker_count(pool);
  launch work = {code, entry, buffers, workspace, 0};
  if (code->resident) {
    tn_cpu_run_resident(code, entry, buffers, workspace, pool);
    return;
  }
  if (code->routine) {
    tn_cpu_routine_run(code->routine, buffers, workspace, pool);
    return;
  }
  if (code->gemm) {
    tn_gemm_call call = {.a = buffers[code->gemm->a.buffer],
                         .b = buffers[code->gemm->b.buffer],
                         .bounds = buffers[code->gemm->bounds],
                         .result = program ? NULL : buffers[code->result_buffer],
                         .finish = run_epilogue,
                         .context = &work,
                         .workspace = workspace + code->scratch_bytes * workers};
    tn_gemm_run(code->gemm, isa, &call, pool);
    return;
  }
  if (code->attention) {
    tn_attention_call call = {.buffers = buffers,
                              .hook = run_hook,
                              .finish = run_epilogue,
                              .context = &work,
                              .workspace = workspace + code->scratch_bytes * workers};
    tn_attention_run(code->attention, isa, &call, pool);
    return;
  }
  int64_t tasks =
      program->tiling.is_serial ? 1 : tn_clamp(program->cost / LEAST_TASK_NS, 1, workers * TASKS_PER_WORKER);
  work.tiles_per_task = tn_ceil_div(program->tile_count, tasks);
  tn_pool_run(pool, tn_ceil_div(program->tile_count, work.tiles_per_task), run_tiles, &work);
}
