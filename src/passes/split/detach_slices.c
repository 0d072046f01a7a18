/* A kernel that reads a slice needs the whole array on the device. Where memory is short, a small slice of a large
 * array is copied out first, so that no kernel needs several large arrays for the sake of a little of each. */
#include "graph/build.h"
#include "passes/passes.h"

enum { LARGE_ARRAY_DIVISOR = 8 }; /* an array is large if it takes more than this fraction of the device */

bool tn_detach_slices(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const tn_target *target = rewriter->context;
  if (node->op != TN_OP_SLICE) return false;
  int64_t whole_bytes = tn_type_bytes(tn_type_of(rewriter->graph, node->operands[0]));
  if (whole_bytes <= target->memory_bytes / LARGE_ARRAY_DIVISOR || tn_type_bytes(node->type) > whole_bytes / 2)
    return false;
  out_results[0] = tn_copy(rewriter->graph, tn_graph_add(rewriter->graph, node));
  return true;
}
