/* A value that a loop's body returns twice, or only hands on to another place, must be copied. On a GPU that is a step
 * of its own, which small values do not repay. So each such result becomes an op that changes nothing, and is stored
 * by the kernel that makes or reads the value anyway. Simplifying would undo this. */
#include "graph/build.h"
#include "passes/passes.h"

enum { MOST_FUSED_BYTES = 1 << 20 };

static tn_id duplicate(tn_graph *graph, tn_id x) {
  return tn_graph_add(
      graph, &(tn_node){.op = TN_OP_BITCAST, .type = tn_type_of(graph, x), .operands = &x, .operand_count = 1});
}

bool tn_fuse_copies(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_WHILE || ((const tn_target *)rewriter->context)->dialect == TN_DIALECT_CPU) return false;
  tn_graph *body = tn_graph_rewrite_flat(node->regions[1], rewriter->graph->arena, NULL, NULL);
  tn_ids taken = {0};
  for (uint32_t i = 0; i < body->results.count; i++) {
    tn_id *result = &body->results.at[i];
    tn_type type = tn_type_of(body, *result);
    if (tn_graph_storage(body, *result) == body->parameters.at[i] || type.dtype == TN_TOKEN ||
        tn_type_bytes(type) > MOST_FUSED_BYTES)
      continue;
    while (tn_graph_node(body, tn_graph_storage(body, *result))->op == TN_OP_PARAMETER ||
           tn_ids_find(&taken, tn_graph_storage(body, *result)) != TN_NO_ID)
      *result = duplicate(body, *result);
    TN_PUSH(body->arena, taken, tn_graph_storage(body, *result));
  }
  tn_node loop = *node;
  loop.regions = (const tn_graph *[]){node->regions[0], body};
  tn_graph_add_all(rewriter->graph, &loop, out_results);
  return true;
}
