/* The host's side of the routines' templates. */
#ifndef TN_GPU_ROUTINES_ROUTINES_H
#define TN_GPU_ROUTINES_ROUTINES_H

#include "gpu/codegen/writer.h"

/* The code lives in `arena`. */
tn_gpu_code *tn_gpu_write_routine(tn_gpu_writer *writer, const tn_target *target, const tn_routine *routine,
                                  tn_arena *arena);

#endif
