/* One of these is applied to every program, once it is partitioned. */
#ifndef TN_COMPILE_BOUNDARY_H
#define TN_COMPILE_BOUNDARY_H

#include "graph/program.h"

/* Gives the parameters and results the shapes that they have in memory, and settles the orders that are open. */
void tn_apply_layouts(tn_program *program);

/* For a caller that knows only row-major buffers. */
void tn_refuse_layouts(tn_program *program);

#endif
