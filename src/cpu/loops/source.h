/* A tiled kernel as C loops, for the system's compiler to vectorise. It gives the interpreter's bits: the same
 * formulas, and reductions in the same order. Sizes are literals, since only a kernel that has already run for long is
 * compiled. */
#ifndef TN_CPU_LOOPS_SOURCE_H
#define TN_CPU_LOOPS_SOURCE_H

#include "cpu/module.h"

tn_cpu_source tn_cpu_write_loops(const tn_tiled *tiled, tn_isa isa, tn_arena *arena);

#endif
