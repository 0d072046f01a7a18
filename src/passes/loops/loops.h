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

/* What each row of a stack must be a multiple of. */
int64_t tn_row_align_bytes(const tn_target *target);

#endif
