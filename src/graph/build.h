/* Building graphs without spelling out types: each function works out its result's. */
#ifndef TN_GRAPH_BUILD_H
#define TN_GRAPH_BUILD_H

#include "graph/graph.h"

/* Constants. tn_splat takes any type; the imaginary part of a complex one is 0. */
tn_id tn_constant(tn_graph *graph, tn_type type, const void *data);
tn_id tn_splat_bits(tn_graph *graph, tn_type type, uint64_t bits);
tn_id tn_splat(tn_graph *graph, tn_type type, double number);
tn_id tn_scalar(tn_graph *graph, tn_dtype dtype, double number);
tn_id tn_like(tn_graph *graph, tn_id x, double number);
tn_id tn_iota(tn_graph *graph, tn_type type, int dim);

/* Elementwise ops. An operand of rank 0 is broadcast to the others' shape. */
tn_id tn_unary(tn_graph *graph, tn_op op, tn_id x);
tn_id tn_binary(tn_graph *graph, tn_op op, tn_id x, tn_id y);
tn_id tn_ternary(tn_graph *graph, tn_op op, tn_id x, tn_id y, tn_id z);
tn_id tn_compare(tn_graph *graph, tn_direction direction, tn_id x, tn_id y);
tn_id tn_compare_total(tn_graph *graph, tn_direction direction, tn_id x, tn_id y);
tn_id tn_convert(tn_graph *graph, tn_id x, tn_dtype dtype);
tn_id tn_round_to_tf32(tn_graph *graph, tn_id x); /* from f32 to f32 */

/* Between complex numbers and their parts, which lie along one more dimension. */
tn_id tn_to_pairs(tn_graph *graph, tn_id x);
tn_id tn_from_pairs(tn_graph *graph, tn_id pairs);

/* StableHLO's bitcast_convert: a narrower type adds a last dimension, and a wider one takes it away. */
tn_id tn_bitcast(tn_graph *graph, tn_id x, tn_dtype dtype);

static inline tn_id tn_add(tn_graph *graph, tn_id x, tn_id y) { return tn_binary(graph, TN_OP_ADD, x, y); }
static inline tn_id tn_sub(tn_graph *graph, tn_id x, tn_id y) { return tn_binary(graph, TN_OP_SUBTRACT, x, y); }
static inline tn_id tn_mul(tn_graph *graph, tn_id x, tn_id y) { return tn_binary(graph, TN_OP_MULTIPLY, x, y); }
/* The products of a dot or a convolution, which the sum that takes them need not round. */
tn_id tn_multiply_terms(tn_graph *graph, tn_id x, tn_id y);
static inline tn_id tn_div(tn_graph *graph, tn_id x, tn_id y) { return tn_binary(graph, TN_OP_DIVIDE, x, y); }
static inline tn_id tn_select(tn_graph *graph, tn_id condition, tn_id x, tn_id y) {
  return tn_ternary(graph, TN_OP_SELECT, condition, x, y);
}

/* Views. */
tn_id tn_broadcast(tn_graph *graph, tn_id x, tn_ints shape, tn_ints dims);
tn_id tn_reshape(tn_graph *graph, tn_id x, tn_ints shape);
tn_id tn_transpose(tn_graph *graph, tn_id x, tn_ints permutation);
tn_id tn_slice(tn_graph *graph, tn_id x, tn_ints starts, tn_ints limits, tn_ints strides);
tn_id tn_slice_dim(tn_graph *graph, tn_id x, int dim, int64_t start, int64_t limit);
tn_id tn_reverse(tn_graph *graph, tn_id x, tn_ints dims);
tn_id tn_pad(tn_graph *graph, tn_id x, tn_id fill, tn_ints low, tn_ints high, tn_ints interior);
tn_id tn_pad_dim(tn_graph *graph, tn_id x, tn_id fill, int dim, int64_t low, int64_t high);
tn_id tn_concatenate(tn_graph *graph, const tn_id *parts, int part_count, int dim);
tn_id tn_windows(tn_graph *graph, tn_id x, tn_ints sizes, tn_ints strides, tn_ints dilations);
tn_id tn_copy(tn_graph *graph, tn_id x);

/* For [batch..., rows, cols]: swaps the last two dimensions; and leaves at most `most` batch dimensions, none of
 * extent 1, by merging the outer ones. */
tn_id tn_transpose_matrices(tn_graph *graph, tn_id x);
tn_id tn_limit_batch_dims(tn_graph *graph, tn_id x, int most);

/* `starts` holds a scalar for each dimension, all of one integer type. */
tn_id tn_dynamic_slice(tn_graph *graph, tn_id x, const tn_id *starts, tn_ints sizes);
tn_id tn_dynamic_update(tn_graph *graph, tn_id x, tn_id update, const tn_id *starts);

/* Where the window of one of those two starts, once it is clamped; or NULL unless that is known. */
const int64_t *tn_find_window_starts(const tn_graph *graph, const tn_node *node);

/* The region (x, y) -> op(x, y) on scalars. */
const tn_graph *tn_binary_region(tn_arena *arena, tn_op op, tn_dtype dtype);

/* The op that a region of that form applies, if it commutes; otherwise TN_OP_PARAMETER. */
tn_op tn_region_binary_op(const tn_graph *region);

/* Returns the first of `count` results. */
tn_id tn_reduce_with(tn_graph *graph, const tn_id *inputs, const tn_id *inits, int count, tn_ints dims,
                     const tn_graph *combiner);

/* `op` is add, multiply, maximum, minimum, and, or or xor. */
tn_id tn_reduce(tn_graph *graph, tn_op op, tn_id x, tn_ints dims);
tn_id tn_identity(tn_graph *graph, tn_op op, tn_dtype dtype);

typedef struct {
  tn_ints lhs_batch, rhs_batch, lhs_contracted, rhs_contracted;
  int precision;
} tn_dot_form;

tn_dot_form tn_dot_form_of(const tn_node *dot);
tn_id tn_dot(tn_graph *graph, tn_id lhs, tn_id rhs, const tn_dot_form *form, tn_dtype dtype);

/* Returns the first of as many results as `body` has. */
tn_id tn_while(tn_graph *graph, const tn_id *operands, const tn_graph *condition, const tn_graph *body);

#endif
