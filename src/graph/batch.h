/* Maps ops over a new first dimension, as `vmap` does. */
#ifndef TN_GRAPH_BATCH_H
#define TN_GRAPH_BATCH_H

#include "graph/build.h"
#include "graph/rewrite.h"

/* Whether an op can be batched if this operand is. The others may be batched or not. */
bool tn_can_batch(const tn_node *node, int operand);

/* A rule for inlining a graph whose arguments may each have a batch dimension, of one extent. So then has every value
 * that depends on one of those. */
tn_rule tn_batch;

/* `x` with a batch dimension before its own `rank`, which it repeats along that unless it has one. */
tn_id tn_batched(tn_graph *graph, tn_id x, int rank, int64_t count);

/* The sum of one of the `old` graph's dots over the batch, which both operands have. */
tn_id tn_dot_over_batch(tn_graph *graph, const tn_graph *old, const tn_node *dot, tn_id lhs, tn_id rhs);

#endif
