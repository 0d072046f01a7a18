#include "cpu/routines/routine.h"

#include <assert.h>

enum { LEAST_BATCH_NS = 5000, BATCHES_PER_WORKER = 8 };

static const tn_routine_planner *find_planner(const tn_node *node, tn_isa isa) {
  tn_op op = node->op;
  bool is_f64 = node->type.dtype == TN_F64;
  if (op == TN_OP_SCAN) return TN_ISA_PICK(tn_scan_planner, isa);
  if (tn_routine_is_fft(node))
    return is_f64 ? TN_ISA_PICK(tn_fft_f64_planner, isa) : TN_ISA_PICK(tn_fft_f32_planner, isa);
  if (op == TN_OP_CHOLESKY_ROWS || op == TN_OP_SOLVE_ROWS || op == TN_OP_LU_PANEL || op == TN_OP_QR_PANEL)
    return is_f64 ? TN_ISA_PICK(tn_factor_f64_planner, isa) : TN_ISA_PICK(tn_factor_f32_planner, isa);
  if (op == TN_OP_QR_SWEEPS && node->type.shape.at[3] == 1)
    return is_f64 ? TN_ISA_PICK(tn_sweeps_f64_planner, isa) : TN_ISA_PICK(tn_sweeps_f32_planner, isa);
  if (op == TN_OP_QR_SWEEPS)
    return is_f64 ? TN_ISA_PICK(tn_sweeps_c128_planner, isa) : TN_ISA_PICK(tn_sweeps_c64_planner, isa);
  return TN_ISA_PICK(tn_sort_planner, isa);
}

const tn_cpu_routine *tn_cpu_routine_create(const tn_routine *routine, tn_isa isa, tn_arena *arena) {
  const tn_node *node = routine->node;
  assert(node->operand_count <= TN_MOST_ROUTINE_OPERANDS && node->result_count <= TN_MOST_ROUTINE_RESULTS);
  tn_cpu_routine made = {find_planner(node, isa)->plan(routine, arena), node->operand_count, node->result_count,
                         TN_COPY(arena, uint32_t, routine->operands, node->operand_count),
                         TN_COPY(arena, uint32_t, routine->results, node->result_count)};
  made.plan.scratch_bytes = tn_round_up(made.plan.scratch_bytes, TN_CACHE_LINE_BYTES);
  return TN_COPY(arena, tn_cpu_routine, &made, 1);
}

typedef struct {
  const tn_routine_plan *plan;
  tn_routine_call call;
  char *workspace;
  int64_t tasks_per_batch;
} launch;

static void run_batch(void *context, int64_t batch, int worker) {
  const launch *work = context;
  int64_t first = batch * work->tasks_per_batch, end = tn_min(first + work->tasks_per_batch, work->plan->task_count);
  for (int64_t task = first; task < end; task++)
    work->plan->run(&work->call, task, work->workspace + worker * work->plan->scratch_bytes);
}

void tn_cpu_routine_run(const tn_cpu_routine *routine, void *const *buffers, char *workspace, tn_pool *pool) {
  const tn_routine_plan *plan = &routine->plan;
  int64_t batches =
      tn_clamp(plan->cost_ns / LEAST_BATCH_NS, 1, (int64_t)tn_pool_worker_count(pool) * BATCHES_PER_WORKER);
  launch work = {plan, {.form = plan->form}, workspace, tn_ceil_div(plan->task_count, batches)};
  for (int i = 0; i < routine->operand_count; i++) work.call.in[i] = buffers[routine->operands[i]];
  for (int i = 0; i < routine->result_count; i++) work.call.out[i] = buffers[routine->results[i]];
  tn_pool_run(pool, tn_ceil_div(plan->task_count, work.tasks_per_batch), run_batch, &work);
}
