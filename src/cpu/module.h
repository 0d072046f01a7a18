/* A source for the system's C compiler as it is put together, and what both ways of printing a kernel need. */
#ifndef TN_CPU_MODULE_H
#define TN_CPU_MODULE_H

#include "cpu/records.h"
#include "kernel/interpreter/interpreter.h"
#include "kernel/print/source.h"

/* Computes one tile, or any block of an epilogue. A whole kernel computes everything, and takes no block. */
typedef void tn_cpu_entry(void *const *buffers, const tn_tile_block *block, const uintptr_t *calls);

typedef struct {
  /* Defines TN_OWN(tn_main), a tn_cpu_entry, after the preludes. NULL if compiling would not speed it up. */
  const char *text;
  const uintptr_t *calls; /* the library functions that it must be given */
  bool is_whole;
} tn_cpu_source;

/* A source that has this line needs no vectoriser. */
#define TN_VECTOR_PRELUDE "#include \"vector_prelude.h\"\n"

/* Its functions all take one table of calls. Starts with the text's arena, `isa` and `has_vectors` set. */
typedef struct {
  tn_text text;
  tn_isa isa;
  bool has_vectors;
  tn_size_table sizes;
  TN_VEC(uintptr_t) calls;
  TN_VEC(const char *) functions;
} tn_cpu_module;

/* Defines a function unless there is one just like it, and returns its name. That goes between `start` and `rest`. */
const char *tn_cpu_share_function(tn_cpu_module *module, const char *start, const char *rest);

tn_cpu_source tn_cpu_finish_module(const tn_cpu_module *module, tn_arena *arena);

/* Whether two texts have the same preludes, and so may follow each other in one file. */
bool tn_cpu_sources_are_alike(const char *first, const char *second);

/* Whether it needs the library, and not just maths.h. */
bool tn_cpu_is_called(const tn_expr *expr);

/* A function's position among the calls, to which it is added if it is new. */
uint32_t tn_cpu_place_call(tn_cpu_module *module, uintptr_t function);

/* The very function that the interpreter would call. See TN_DEFINE_CALLS in prelude.h. */
typedef struct {
  uint32_t position; /* among the calls */
  tn_dtype dtype;    /* of what it takes */
  const char *form;  /* the end of the name of the helper that calls it */
  bool is_vector;
} tn_cpu_call;

tn_cpu_call tn_cpu_find_call(tn_cpu_module *module, const tn_expr *expr);

/* Lets the printer make that call for a single value. */
void tn_cpu_define_call(tn_cpu_module *module, tn_printer *printer, const tn_expr *expr);

static inline bool tn_varies_by_col(const tn_expr *expr) { return expr->axes >> TN_COL_AXIS & 1; }

/* Along an axis; 0 if the index has none. */
int64_t tn_cpu_stride_of(const tn_kernel *kernel, tn_id index, uint32_t axis);

/* The functions such as exp that these expressions need for each column. */
tn_ids tn_cpu_find_functions(const tn_kernel *kernel, const tn_ids *needed);

void tn_cpu_bind_axis(tn_printer *printer, uint32_t axis, const char *name);

/* The stores of one phase, and all that they and its reductions need. */
typedef struct {
  TN_VEC(tn_store) stores;
  tn_ids fields; /* the numbers of the stores that go to records instead */
  tn_ids needed;
} tn_cpu_work;

typedef struct {
  tn_cpu_work once, inside; /* what comes before the reduced axis, and what is done along it */
} tn_cpu_phase;

/* `records` may be NULL. */
tn_cpu_phase tn_cpu_gather_phase(const tn_kernel *kernel, const tn_records *records, int phase);

/* What vectors should compute ahead of colliding stores, which go one at a time: their places, guards and addends. Of
 * an addend that is just gathered, that is the indices. */
tn_ids tn_cpu_find_store_inputs(const tn_kernel *kernel, const tn_cpu_work *inside);

#endif
