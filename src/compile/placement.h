/* Where a resident loop's values lie, and which threads run each of its kernels. */
#ifndef TN_COMPILE_PLACEMENT_H
#define TN_COMPILE_PLACEMENT_H

#include "compile/steps.h"

typedef struct {
  tn_thread_scope *slot_scopes;           /* who shares each slot; see tn_variable */
  tn_thread_scope *job_scopes;            /* who shares out each job's points */
  int64_t block_bytes[TN_SCOPE_GRID + 1]; /* of the temporaries of each scope */
} tn_resident_layout;

/* Takes the plan of one instance, which has only launches left for its copies. Sets the temporaries' offsets. */
tn_resident_layout tn_place_resident(const tn_plan *plan, const tn_jobs *jobs, const tn_target *target,
                                     tn_arena *arena);

/* barriers.c: puts a barrier wherever a statement could otherwise race with an earlier one. */
void tn_add_barriers(tn_resident *resident, const tn_kernel *const *kernels, tn_arena *arena, tn_arena *scratch);

#endif
