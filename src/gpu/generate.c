#include "gpu/generate.h"

#include "gpu/attention/attention.h"
#include "gpu/codegen/loops.h"
#include "gpu/codegen/resident.h"
#include "gpu/gemm/gemm.h"
#include "gpu/routines/routines.h"

static bool needs_f64(const tn_kernel *kernel) {
  bool found = false;
  for (tn_id id = 0; id < kernel->exprs.count; id++) found |= tn_expr_dtype(kernel, id) == TN_F64;
  for (uint32_t i = 0; i < kernel->buffers.count; i++) found |= kernel->buffers.at[i].dtype == TN_F64;
  return found;
}

static tn_gpu_code *write_job(tn_gpu_writer *writer, const tn_target *target, const tn_job *job, tn_arena *arena) {
  switch (job->kind) {
    case TN_JOB_GEMM: return tn_gpu_write_gemm(writer, target, job, arena);
    case TN_JOB_ATTENTION: return tn_gpu_write_attention(writer, target, &job->attention, arena);
    case TN_JOB_ROUTINE: return tn_gpu_write_routine(writer, target, &job->routine, arena);
    case TN_JOB_RESIDENT: return tn_gpu_write_resident(writer, target, job, arena);
    case TN_JOB_LOOP: break;
  }
  return tn_gpu_write_loops(writer, target, job, arena);
}

const tn_code *tn_gpu_generate(const tn_target *target, const tn_job *job, tn_arena *arena) {
  bool has_f64 = needs_f64(job->kernel);
  for (uint32_t i = 0; job->kind == TN_JOB_RESIDENT && i < job->kernel_count; i++)
    has_f64 |= needs_f64(job->kernels[i]);
  if (has_f64 && !target->has_f64) {
    tn_arena_fail(arena, TN_UNIMPLEMENTED,
                  "%s: needs f64, which this device lacks; use f32 or TENON_BACKEND=cpu, or if the driver is Mesa's "
                  "rusticl, set RUSTICL_FEATURES=fp64",
                  job->kernel->name);
  }
  tn_arena *scratch = tn_arena_create_scratch(arena);
  tn_gpu_writer *writer = tn_gpu_writer_create(scratch, target, job);
  tn_gpu_code *code = write_job(writer, target, job, arena);
  tn_arena_destroy(scratch);
  return &code->base;
}
