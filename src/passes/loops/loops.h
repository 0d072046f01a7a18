/* What the passes on loops share. See TN_OP_WHILE for scans and their stacks. */
#ifndef TN_PASSES_LOOPS_LOOPS_H
#define TN_PASSES_LOOPS_LOOPS_H

#include "graph/graph.h"
#include "kernel/target.h"

static inline bool tn_is_scan(const tn_node *node) {
  return node->op == TN_OP_WHILE && tn_node_ints(node, TN_ATTR_ROW_STEPS).count > 0;
}

/* A scan as it is put together: operands first, with the state before the rest, and then the body's nodes. */
typedef struct {
  tn_graph *graph, *body;
  tn_ids operands;
  TN_VEC(int64_t) row_steps;
} tn_scan_builder;

tn_scan_builder tn_scan_begin(tn_graph *graph);

/* Returns the body's parameter for it. */
tn_id tn_scan_add_operand(tn_scan_builder *scan, tn_id operand, int64_t row_step);

/* Once the body has its results. Gives the id of each of the scan's. */
void tn_scan_finish(const tn_scan_builder *scan, int64_t trip_count, tn_id *out_results);

/* A stack that a scan fills, and whose first value nothing reads. */
tn_id tn_undefined(tn_graph *graph, tn_type type);

/* The step that all its stacks have, or else 0. */
int64_t tn_scan_direction(const tn_node *scan);

/* The uses of one result, given those of the nodes from its op on. There each further result in use counts as a use of
 * the first. */
static inline uint32_t tn_count_own_uses(const tn_node *node, const uint32_t *uses, int result) {
  uint32_t count = uses[result];
  for (int i = 1; result == 0 && i < node->result_count; i++) count -= uses[i] > 0;
  return count;
}

#endif
