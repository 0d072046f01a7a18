/* Prints the expressions of a tiled kernel as C vectors that lie along its columns. What is the same for every column
 * is left to the ordinary printer. */
#ifndef TN_CPU_VECTORS_VALUES_H
#define TN_CPU_VECTORS_VALUES_H

#include "cpu/module.h"

typedef struct {
  tn_cpu_module *module;
  tn_printer printer;
  int lanes;          /* 1 if nothing is a vector */
  int width_bytes;    /* of a lane, if the vector fills a register */
  bool *is_partial;   /* by expression: it needs a reduction's running results */
  uint32_t own_count; /* of expressions, before printing added any */
} tn_vector_printer;

/* The columns of one vector, and the values that have been printed for them. */
typedef struct {
  tn_vector_printer *v;
  const char *first_col;
  int count; /* of columns, or 0 if only `count_name` knows */
  const char *count_name, *bits;
  TN_VEC(const char *) names; /* by expression */
} tn_vector;

static inline int tn_vector_bytes(tn_isa isa) { return isa >= TN_ISA_AVX512 ? 64 : isa == TN_ISA_AVX2 ? 32 : 16; }

/* False if the kernel must be interpreted. With `is_scalar`, the caller binds the columns like any other axis. */
bool tn_vector_printer_init(tn_vector_printer *v, tn_cpu_module *module, tn_kernel *kernel, tn_text *text,
                            bool is_scalar);

const char *tn_vector_type(const tn_vector_printer *v, tn_dtype dtype);

/* The lanes from `first_col` on. A `count` of 0 stands for as many as the row has left, which this prints. */
tn_vector tn_vector_at(tn_vector_printer *v, const char *first_col, int count);

/* For an inner scope. */
tn_vector tn_vector_copy(const tn_vector *vector);

/* Accepts TN_NO_ID. */
void tn_vector_bind(tn_vector *vector, tn_id id, const char *name);

const char *tn_vector_value(tn_vector *vector, tn_id id);

/* Prints what these expressions need that does not vary along any of those axes. */
void tn_vector_print_invariants(tn_vector *vector, const tn_ids *exprs, tn_axis_set varying);

/* `x` in the lanes that are columns, and `y` in the rest. */
const char *tn_vector_keep(const tn_vector *vector, tn_dtype dtype, const char *x, const char *y);

/* Each lane of `x` trades places with the one whose number differs in the bit `half`. */
const char *tn_vector_swap(const tn_vector_printer *v, tn_dtype dtype, const char *x, int half);

const char *tn_vector_lane(const tn_vector_printer *v, tn_dtype dtype, const char *x, const char *lane);

/* Computes every value, then stores them. */
void tn_vector_store(tn_vector *vector, const tn_cpu_work *work);

#endif
