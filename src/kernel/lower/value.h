/* The heart of lowering: value(node, coordinates), the expression for one element of a graph's node.
 *
 * It looks through views and elementwise ops until it meets a value in memory, which it loads. A pad, a
 * concatenation or an update asks each of its operands, then selects; the operands not chosen are asked at
 * coordinates outside their shapes, which yields garbage and does no harm. */
#ifndef TN_KERNEL_LOWER_VALUE_H
#define TN_KERNEL_LOWER_VALUE_H

#include "graph/graph.h"
#include "kernel/ir/kernel.h"
#include "kernel/target.h"

/* Starts with the first four fields set. */
typedef struct {
  tn_kernel *kernel;
  const tn_target *target;
  const tn_graph *graph;
  const bool *is_root; /* for each node: it is loaded, unless it is bound. NULL if none is. */
  TN_VEC(struct tn_known_value) known;
  tn_table table;
} tn_lowering;

tn_id tn_lower_value(tn_lowering *lowering, tn_id id, const tn_id *coords);

/* Computes a node from its operands, even if it is a root. */
tn_id tn_lower_definition(tn_lowering *lowering, tn_id id, const tn_id *coords);

/* From now on the root `node` is `value`, at whatever coordinates it is asked. */
void tn_lower_bind(tn_lowering *lowering, tn_id node, tn_id value);

enum { TN_MOST_UNROLLED = 49 };

/* The length of a reduce that is short and simple enough not to need a kernel's reductions, or else 0. */
int64_t tn_unrolled_length(const tn_graph *graph, const tn_node *reduce);

/* Applies a region to scalars. */
void tn_lower_region(const tn_lowering *outer, const tn_graph *region, const tn_id *arguments, tn_id *out_results);

/* Where a gather's result or a scatter's updates fall in the operand. */
typedef struct {
  tn_id operand, indices;
  tn_ints shape; /* of the result or the updates */
  tn_ints window_dims, dropped_dims, operand_batch_dims, index_batch_dims, index_map;
  int index_vector_dim;
} tn_addressing;

/* The operand's coordinates, with each window moved to fit. `out_fits` tells whether it fitted unmoved. */
tn_id *tn_lower_address(tn_lowering *lowering, const tn_addressing *addressing, const tn_id *coords, tn_id *out_fits);

/* Where the window of a dynamic slice or update starts along `dim`. */
tn_id tn_lower_window_start(tn_lowering *lowering, const tn_node *node, int dim);

#endif
