/* A tiled kernel as C, for the system's compiler. It gives the interpreter's bits: the same formulas, and reductions
 * in the same order. Sizes are literals, since only a kernel that has already run for long is compiled. */
#ifndef TN_CPU_SOURCE_H
#define TN_CPU_SOURCE_H

#include "kernel/interpreter/interpreter.h"

/* Computes one tile, or any block of an epilogue. A whole kernel computes everything, and takes no block. */
typedef void tn_cpu_entry(void *const *buffers, const tn_tile_block *block);

/* Defines `tn_main`, a tn_cpu_entry, given tn_index, maths.h and prelude.h. NULL for a kernel that compiling would not
 * speed up. It may hold addresses, and so is good only in this process. */
typedef struct {
  const char *text;
  bool has_wide_index, is_whole;
} tn_cpu_source;

tn_cpu_source tn_cpu_write_source(const tn_tiled *tiled, tn_isa isa, tn_arena *arena);

#endif
