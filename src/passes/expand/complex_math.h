/* Functions of complex numbers, written in real elementwise ops on their parts, which are f32 or f64. */
#ifndef TN_PASSES_EXPAND_COMPLEX_MATH_H
#define TN_PASSES_EXPAND_COMPLEX_MATH_H

#include "graph/graph.h"

typedef struct {
  tn_id real, imag;
} tn_parts;

tn_id tn_complex_abs(tn_graph *graph, tn_parts z);

/* By the real parts, and then by the imaginary ones. */
tn_id tn_complex_compare(tn_graph *graph, tn_direction direction, tn_parts z, tn_parts w);

/* Any op from complex numbers to a complex number that mixes their parts. Returns false for other ops. */
bool tn_complex_apply(tn_graph *graph, tn_op op, const tn_parts *operands, tn_parts *out_result);

#endif
