/* A whole kernel as a C function whose vectors are written out. It gives the interpreter's bits, and compiles several
 * times as fast as loops that the compiler must vectorise, which counts when a source has hundreds of small kernels. */
#ifndef TN_CPU_VECTORS_LOOPS_H
#define TN_CPU_VECTORS_LOOPS_H

#include "cpu/module.h"

/* The function's name, or NULL if the kernel must be interpreted. It takes `calls`, and then each buffer. */
const char *tn_cpu_add_vector_function(tn_cpu_module *module, const tn_tiled *tiled, bool is_inlined);

/* A source with just that kernel. */
tn_cpu_source tn_cpu_write_vectors(const tn_tiled *tiled, tn_isa isa, tn_arena *arena);

#endif
