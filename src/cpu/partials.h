/* The running results of a kernel's reductions, for both of the CPU's printers. Reduction R keeps them in the array
 * `partsR`, and a slot is a subscript of those arrays. A loop that the compiler vectorises has vectors of one lane
 * here. */
#ifndef TN_CPU_PARTIALS_H
#define TN_CPU_PARTIALS_H

#include "cpu/vectors/values.h"

void tn_partials_declare(tn_vector_printer *v, int phase, const char *sides);

/* What a point does before a phase's steps, and at each of them. */
void tn_partials_start(tn_vector *vector, int phase, const char *slot);
void tn_partials_add(tn_vector *vector, int phase, const char *slot);

/* Goes along the row in hand. If the phase reduces, it adds each column to that column's lane of TN_PARTIAL_LANES. */
typedef void tn_row_visitor(void *context, int phase, const tn_cpu_work *inside);

/* Prints all the phases of one row, for a kernel that reduces along its columns. */
void tn_partials_reduce_row(tn_vector_printer *v, tn_row_visitor *visit, void *context);

#endif
