/* A tiled kernel as C, for the system's compiler. It gives the interpreter's bits: the same formulas, and reductions
 * in the same order. Sizes are literals, since only a kernel that has already run for long is compiled. */
#ifndef TN_CPU_SOURCE_H
#define TN_CPU_SOURCE_H

#include "kernel/interpreter/interpreter.h"
#include "kernel/print/source.h"

/* Computes one tile, or any block of an epilogue. A whole kernel computes everything, and takes no block. */
typedef void tn_cpu_entry(void *const *buffers, const tn_tile_block *block, const uintptr_t *calls);

typedef struct {
  /* Defines `tn_main`, a tn_cpu_entry, and includes maths.h and prelude.h. NULL if compiling would not speed it up. */
  const char *text;
  const uintptr_t *calls; /* the library functions that it must be given */
  bool is_whole;
} tn_cpu_source;

tn_cpu_source tn_cpu_write_source(const tn_tiled *tiled, tn_isa isa, tn_arena *arena);

/* A source with several kernels, which all take one table of calls. Starts with the text's arena and `isa` set. */
typedef struct {
  tn_text text;
  tn_isa isa;
  tn_size_table sizes;
  TN_VEC(uintptr_t) calls;
} tn_cpu_module;

/* `declaration` is the function's type and name. The result has no calls, and its text is just that function. */
tn_cpu_source tn_cpu_add_function(tn_cpu_module *module, const tn_tiled *tiled, const char *declaration);

tn_cpu_source tn_cpu_finish_module(const tn_cpu_module *module, tn_arena *arena);

#endif
