/* Keeps the updates in loops in place, so that a trip costs only what it touches. With `u` an update of a small part:
 *
 *     select(p, u(x), x)   =>   u(x), with its window selected or its indices dropped
 *     x + u(zeros)         =>   u(x), adding; which can change the sign of a zero, and the order of colliding sums */
#include "graph/build.h"
#include "passes/passes.h"

static bool is_small_update(const tn_graph *graph, const tn_node *node) {
  if (node->result_count > 1 || (node->op != TN_OP_DYNAMIC_UPDATE && node->op != TN_OP_SCATTER)) return false;
  return 2 * tn_elements_of(graph, node->operands[node->op == TN_OP_SCATTER ? 2 : 1]) <= tn_type_elements(node->type);
}

static tn_id with_operands(tn_graph *graph, const tn_node *update, tn_id array, tn_id second) {
  tn_node node = *update;
  tn_id *operands = TN_COPY(graph->arena, tn_id, update->operands, update->operand_count);
  operands[0] = array;
  operands[1] = second;
  node.operands = operands;
  return tn_graph_add(graph, &node);
}

static tn_id window_of(tn_graph *graph, const tn_node *update, tn_id x) {
  return tn_dynamic_slice(graph, x, update->operands + 2, tn_shape_of(graph, update->operands[1]));
}

/* For each of a scatter's indices, the condition that holds all over its window; or TN_NO_ID. */
static tn_id condition_by_index(tn_graph *graph, const tn_node *scatter, tn_id condition) {
  const tn_node *spread = tn_graph_node(graph, condition);
  tn_type indices = tn_type_of(graph, scatter->operands[1]);
  if (spread->op != TN_OP_BROADCAST || !tn_dtype_is(indices.dtype, TN_CLASS_SIGNED) ||
      tn_node_ints(scatter, TN_ATTR_SCATTER_MAP).count == 0)
    return TN_NO_ID;
  tn_ints shape = tn_shape_of(graph, spread->operands[0]), places = tn_node_ints(spread, TN_ATTR_BROADCAST_DIMS);
  TN_VEC(int64_t) extents = {0}, dims = {0};
  for (int d = 0; d < shape.count; d++) {
    if (shape.at[d] == 1) continue;
    int batch = tn_ints_find(tn_node_ints(scatter, TN_ATTR_INPUT_BATCH_DIMS), places.at[d]);
    if (batch < 0) return TN_NO_ID;
    TN_PUSH(graph->arena, extents, shape.at[d]);
    TN_PUSH(graph->arena, dims, tn_node_ints(scatter, TN_ATTR_SCATTER_BATCH_DIMS).at[batch]);
  }
  condition = tn_reshape(graph, spread->operands[0], (tn_ints){extents.at, (int)extents.count});
  return tn_broadcast(graph, condition, indices.shape, (tn_ints){dims.at, (int)dims.count});
}

static tn_id choose(tn_graph *graph, tn_id condition, bool holds, tn_id then, tn_id otherwise) {
  return holds ? tn_select(graph, condition, then, otherwise) : tn_select(graph, condition, otherwise, then);
}

/* `updated` is some updates of `x`. Gives it where the condition is `holds`, and `x` elsewhere; or TN_NO_ID. */
static tn_id guard(tn_graph *graph, tn_id condition, bool holds, tn_id updated, tn_id x) {
  if (updated == x) return x;
  const tn_node *update = tn_graph_node(graph, updated);
  tn_id array = is_small_update(graph, update) ? guard(graph, condition, holds, update->operands[0], x) : TN_NO_ID;
  if (array == TN_NO_ID) return TN_NO_ID;
  if (update->op == TN_OP_SCATTER) {
    tn_id indices = update->operands[1], applies = condition_by_index(graph, update, condition);
    if (applies != TN_NO_ID)
      return with_operands(graph, update, array, choose(graph, applies, holds, indices, tn_like(graph, indices, -1)));
    tn_id as_window = tn_scatter_to_update(graph, tn_graph_node(graph, with_operands(graph, update, array, indices)));
    if (as_window == TN_NO_ID) return TN_NO_ID;
    update = tn_graph_node(graph, as_window);
  }
  tn_id window =
      choose(graph, window_of(graph, update, condition), holds, update->operands[1], window_of(graph, update, array));
  return with_operands(graph, update, array, window);
}

/* Sums of 16 bits would lose too much if each addend met the total. */
static tn_id accumulate(tn_graph *graph, const tn_node *update, tn_id x) {
  if (!is_small_update(graph, update)) return TN_NO_ID;
  const tn_node *zeros = tn_graph_node(graph, update->operands[0]);
  if (!zeros->is_splat || tn_constant_bits(zeros, 0) != 0) return TN_NO_ID;
  if (update->op == TN_OP_DYNAMIC_UPDATE)
    return with_operands(graph, update, x, tn_add(graph, window_of(graph, update, x), update->operands[1]));
  bool keeps_accuracy = tn_dtype_bytes(update->type.dtype) >= 4 || tn_node_int(update, TN_ATTR_UNIQUE_INDICES);
  bool adds = tn_region_binary_op(update->regions[0]) == TN_OP_ADD;
  return adds && keeps_accuracy ? with_operands(graph, update, x, update->operands[1]) : TN_NO_ID;
}

bool tn_keep_updates_in_place(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!rewriter->is_nested || (node->op != TN_OP_SELECT && node->op != TN_OP_ADD)) return false;
  tn_graph *graph = rewriter->graph;
  const tn_id *old = tn_graph_node(rewriter->old, rewriter->old_id)->operands;
  int first = node->op == TN_OP_SELECT;
  for (int i = 0; i < 2; i++) {
    tn_id updated = node->operands[first + i], other = node->operands[first + 1 - i];
    if (rewriter->old_uses[old[first + i]] > 1) continue;
    out_results[0] = node->op == TN_OP_SELECT ? guard(graph, node->operands[0], i == 0, updated, other)
                                              : accumulate(graph, tn_graph_node(graph, updated), other);
    if (out_results[0] != TN_NO_ID) return true;
  }
  return false;
}
