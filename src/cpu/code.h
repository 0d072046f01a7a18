/* A kernel for the CPU: a tile program, after a matmul or an attention if there is one; or else a routine or a resident
 * loop. */
#ifndef TN_CPU_CODE_H
#define TN_CPU_CODE_H

#include "base/os/pool.h"
#include "cpu/attention/attention.h"
#include "cpu/module.h"
#include "cpu/routines/routine.h"
#include "device/device.h"
#include "kernel/job.h"

typedef struct {
  tn_code base;
  const tn_tile_program *program; /* NULL for a matmul whose sums go straight to `result_buffer` */
  tn_cpu_source source;           /* the same, for the C compiler */
  const tn_gemm_problem *gemm;
  const tn_attention *attention;
  const tn_tile_program *hooks[TN_HOOK_KINDS]; /* always interpreted, with two more buffers after the launch's */
  const tn_cpu_routine *routine;
  const tn_resident *resident;
  const tn_tile_program *const *programs; /* of its kernels */
  int64_t table_bytes;                    /* for the buffers of any of them */
  uint32_t result_buffer;
  int64_t scratch_bytes; /* that each worker has for the programs, at the start of the workspace */
  int64_t workspace_bytes;
  int64_t cost_ns; /* roughly, on one thread */
} tn_cpu_code;

/* The code lives in `arena`. */
const tn_code *tn_cpu_generate(const tn_target *target, const tn_job *job, tn_arena *arena);

/* The pool has as many workers as the target had units, and the workspace is aligned to 64 bytes. Without an
 * `entry`, the program is interpreted. */
void tn_cpu_run(const tn_cpu_code *code, tn_cpu_entry *entry, tn_isa isa, void *const *buffers, char *workspace,
                tn_pool *pool);

#endif
