/* A routine on the CPU: independent tasks, each with scratch memory of its worker's. Which worker runs a task
 * never changes a result. */
#ifndef TN_CPU_ROUTINES_ROUTINE_H
#define TN_CPU_ROUTINES_ROUTINE_H

#include "base/os/pool.h"
#include "kernel/routine.h"

enum { TN_MOST_ROUTINE_OPERANDS = 4, TN_MOST_ROUTINE_RESULTS = 3 };

/* An optional operand or result that is missing is NULL. */
typedef struct {
  const void *form;
  const void *in[TN_MOST_ROUTINE_OPERANDS];
  void *out[TN_MOST_ROUTINE_RESULTS];
} tn_routine_call;

typedef void tn_routine_task(const tn_routine_call *call, int64_t task, void *scratch);

typedef struct {
  tn_routine_task *run;
  const void *form; /* the sizes and options, as `run` wants them */
  int64_t task_count;
  int64_t scratch_bytes;
  int64_t cost_ns; /* of all tasks, roughly */
} tn_routine_plan;

/* Each file of kernels exports one of these for each instruction set. The form lives in `arena`. */
typedef struct {
  tn_routine_plan (*plan)(const tn_routine *routine, tn_arena *arena);
} tn_routine_planner;

TN_ISA_DECLARE(tn_routine_planner, tn_scan_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_sort_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_fft_f32_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_fft_f64_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_factor_f32_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_factor_f64_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_sweeps_f32_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_sweeps_f64_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_sweeps_c64_planner);
TN_ISA_DECLARE(tn_routine_planner, tn_sweeps_c128_planner);

typedef struct {
  tn_routine_plan plan;
  int operand_count, result_count;
  const uint32_t *operands, *results;
} tn_cpu_routine;

/* The result lives in `arena`. */
const tn_cpu_routine *tn_cpu_routine_create(const tn_routine *routine, tn_isa isa, tn_arena *arena);

/* The workspace is aligned to 64 bytes, and has the plan's scratch for each worker. */
void tn_cpu_routine_run(const tn_cpu_routine *routine, void *const *buffers, char *workspace, tn_pool *pool);

#endif
