/* On the CPU an instance of a resident loop is several of the program's own, its lanes. `vmap` puts those first in an
 * array, so that a lane's few elements are neighbours. The loop's temporaries are transposed to have the lanes last,
 * and then each access is of whole vectors. */
#ifndef TN_COMPILE_LANES_H
#define TN_COMPILE_LANES_H

#include "compile/steps.h"

typedef struct {
  int64_t count;
  int64_t *stride_elems; /* by slot: from one lane to the next, before any transposing; 0 if that is not known */
} tn_lanes;

/* Takes the strides of the plan's arguments, and finds those of the other slots. */
void tn_lanes_infer(const tn_lanes *lanes, const tn_plan *plan, const tn_jobs *jobs, tn_arena *arena);

/* Where an element of a slot now lies. */
tn_id tn_lanes_place(const tn_lanes *lanes, const tn_plan *plan, uint32_t slot, tn_kernel *kernel, tn_id index);

#endif
