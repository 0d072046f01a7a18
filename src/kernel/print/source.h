/* Prints kernel IR as statements of the C family. Only this file formats expressions.
 *
 * Each expression is printed once in a scope, as a named variable. Buffers are `args->bN` and run-time sizes are
 * `args->size.NAME`. Whatever is not an operator of C is a call of tn_OP_TYPE, which the dialect defines. Loads and
 * stores of neighbouring elements become vector accesses wherever the index algebra proves them aligned. */
#ifndef TN_KERNEL_PRINT_SOURCE_H
#define TN_KERNEL_PRINT_SOURCE_H

#include "kernel/ir/kernel.h"
#include "kernel/print/sharing.h"

typedef struct {
  const char *name;
  int64_t value;
} tn_size;

/* The numbers that are kept out of a source, so that it serves other shapes too. */
typedef struct {
  TN_VEC(tn_size) sizes;
  uint32_t most_sizes; /* further ones are printed as they are */
  tn_sharing sharing;
  bool needs_wide_index; /* some index does not fit in 32 bits */
} tn_size_table;

/* Widens indices if they could not hold `value`. */
void tn_size_table_admit(tn_size_table *table, int64_t value);
void tn_size_table_add(tn_size_table *table, tn_arena *arena, const char *name, int64_t value);

/* A buffer that is no argument of the launch. */
typedef struct {
  const char *pointer, *space; /* the second qualifies pointers into it */
  int align_bytes;
} tn_buffer_view;

typedef struct {
  const char *type, *name;
} tn_loaded_variable;

typedef struct {
  tn_id load;
  const char *vector; /* a TN_PACKED_VECTOR */
  int lane;
} tn_packed_lane;

/* A record of the variables that loads fill, for handing them to another function. */
typedef struct {
  tn_text *types; /* where those of vectors are declared */
  TN_VEC(tn_loaded_variable) variables;
  TN_VEC(tn_packed_lane) packed_lanes;
} tn_load_record;

/* Starts with the first five fields set. The kernel may grow while it is printed. */
typedef struct {
  tn_kernel *kernel;
  tn_text *text;
  tn_size_table *sizes;
  int vector_bytes;            /* the widest access */
  const tn_buffer_view *views; /* by buffer, or NULL */
  tn_axis_set lane_axes;       /* whose small factors are written as they are, so that constant lanes fold */
  tn_load_record *loaded;      /* or NULL */
  TN_VEC(const char *) names;  /* by expression */
  tn_ids named;                /* in order, with TN_NO_ID where a scope opens */
  int depth, name_count;
  bool has_wide_bools;       /* its variables for them have 32 bits */
  tn_axis_set gathered_axis; /* or none: a load that jumps along it is never skipped, but sent to element 0 */
} tn_printer;

tn_buffer_view tn_print_view(const tn_printer *printer, int64_t buffer);

const char *tn_c_type(tn_dtype dtype);

void tn_print_line(tn_printer *printer, const char *format, ...) TN_PRINTF(2);

/* A line and an opening brace. What is printed before the matching close is forgotten there. */
void tn_print_open(tn_printer *printer, const char *format, ...) TN_PRINTF(2);
void tn_print_close(tn_printer *printer);

/* A new identifier. */
const char *tn_print_new_name(tn_printer *printer);

/* An expression that reads `value` from the sizes. */
const char *tn_print_size(tn_printer *printer, int64_t value);

/* Gives an axis, or anything else that a schedule supplies, its name in this scope. */
void tn_print_bind(tn_printer *printer, tn_id expr, const char *name);

/* A new expression that stands for `name`. */
tn_id tn_print_variable(tn_printer *printer, tn_dtype dtype, const char *name);

/* Prints what an expression needs, and returns its name. */
const char *tn_print_value(tn_printer *printer, tn_id id);

/* Prints what these expressions need that does not vary along any of those axes. */
void tn_print_invariants(tn_printer *printer, const tn_ids *exprs, tn_axis_set varying);

/* Prints the first loads that these expressions need, so that they are all in flight before one is waited for. */
void tn_print_loads(tn_printer *printer, const tn_ids *exprs);

/* Computes every value, then stores them. With `adds`, each is added to memory atomically instead. */
void tn_print_stores(tn_printer *printer, const tn_store *stores, uint32_t count, bool adds);

#endif
