/* The index algebra. An index is a constant plus multiples of atoms, interned and with known bounds. Division rounds
 * down. Every rewrite is exact at every point inside the bounds, and equal indices usually get the same id. */
#ifndef TN_KERNEL_IR_INDEX_H
#define TN_KERNEL_IR_INDEX_H

#include "kernel/ir/kernel.h"

/* Adds an axis, and returns the position along it. */
tn_id tn_index_add_axis(tn_kernel *kernel, int64_t extent, bool is_reduced);
tn_id tn_index_of_axis(tn_kernel *kernel, uint32_t axis);

tn_id tn_index_constant(tn_kernel *kernel, int64_t number);
tn_id tn_index_clamped(tn_kernel *kernel, tn_id value, int64_t high);

/* The terms may hold any indices. */
tn_id tn_index_combine(tn_kernel *kernel, const tn_term *terms, int term_count, int64_t constant);

/* factor * x + constant, and factor * x + y. */
tn_id tn_index_affine(tn_kernel *kernel, int64_t factor, tn_id x, int64_t constant);
tn_id tn_index_scale_add(tn_kernel *kernel, int64_t factor, tn_id x, tn_id y);

tn_id tn_index_quotient(tn_kernel *kernel, tn_id x, int64_t divisor);
tn_id tn_index_residue(tn_kernel *kernel, tn_id x, int64_t divisor);

/* Between coordinates and the row-major position in a shape with no empty dimension. */
tn_id tn_index_flatten(tn_kernel *kernel, const tn_id *coords, tn_ints shape);
void tn_index_unflatten(tn_kernel *kernel, tn_id position, tn_ints shape, tn_id *out_coords);

/* Any index seen as a sum: an atom is its own only term. */
int tn_index_term_count(const tn_kernel *kernel, tn_id index);
tn_term tn_index_term(const tn_kernel *kernel, tn_id index, int i);
int64_t tn_index_offset(const tn_kernel *kernel, tn_id index);

/* Whether a step along `axis` always moves `index` by the same amount, and by how much. */
bool tn_index_stride(const tn_kernel *kernel, tn_id index, uint32_t axis, int64_t *out_stride);

/* The largest number that divides the factor of every term; 0 if there is none. */
int64_t tn_index_granularity(const tn_kernel *kernel, tn_id index);

static inline bool tn_index_fits_32_bits(const tn_expr *index) {
  return index->low > INT32_MIN && index->high < INT32_MAX;
}

#endif
