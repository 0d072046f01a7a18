/* Finds the large weights that pass through the cache once in a trip or a run. Evicting those first keeps the code and
 * the small arrays of the launches between them in the cache, which on an H100 makes decoding 3% faster. */
#include "compile/steps.h"

enum { LEAST_STREAMED_BYTES = 1 << 20 };

static bool reads_once(const tn_job *job, uint32_t buffer) {
  const tn_kernel *kernel = job->kernel;
  if (job->kind == TN_JOB_GEMM) return buffer == job->gemm.b.buffer && job->gemm.m <= TN_THIN_ROWS;
  return job->kind == TN_JOB_LOOP && tn_kernel_last_phase(kernel) == 1 &&
         tn_kernel_points(kernel) <= TN_MOST_SHARING_POINTS * kernel->buffers.at[buffer].elements;
}

void tn_plan_mark_streams(const tn_plan *plan, const tn_jobs *jobs, tn_arena *scratch) {
  tn_launches launches = tn_steps_list_launches(&plan->steps, scratch);
  uint32_t *readers = TN_NEW(scratch, uint32_t, plan->slots.count);
  TN_FOR_EACH (launch, launches) {
    for (uint32_t i = 0; i < (*launch)->slots.count; i++) readers[tn_slot_whole(plan, (*launch)->slots.at[i])]++;
  }
  TN_FOR_EACH (launch, launches) {
    const tn_job *job = &jobs->at[(*launch)->kernel];
    for (uint32_t i = 0; i < (*launch)->slots.count; i++) {
      tn_kernel_buffer *own = &job->kernel->buffers.at[i];
      own->is_streamed = own->is_stable && readers[tn_slot_whole(plan, (*launch)->slots.at[i])] == 1 &&
                         own->elements * tn_dtype_bytes(own->dtype) >= LEAST_STREAMED_BYTES && reads_once(job, i);
    }
  }
}
