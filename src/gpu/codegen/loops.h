/* Fused loops on a GPU: prints the entry point for a kernel's schedule. */
#ifndef TN_GPU_CODEGEN_LOOPS_H
#define TN_GPU_CODEGEN_LOOPS_H

#include "gpu/codegen/schedule.h"
#include "gpu/codegen/writer.h"

/* `writer` holds the job's buffers. The code lives in `arena`. */
tn_gpu_code *tn_gpu_write_loops(tn_gpu_writer *writer, const tn_target *target, const tn_job *job, tn_arena *arena);

/* The same inside a resident loop, whose printer has an empty kernel with the same buffers. Returns how many bytes it
 * needs of `parts`, a pointer into shared memory. */
int64_t tn_gpu_print_team_loops(const tn_printer *printer, const tn_gpu_schedule *schedule, const tn_target *target);

#endif
