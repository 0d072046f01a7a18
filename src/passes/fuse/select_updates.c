/* Turns an update of a large box at a known place into a selection by position, where the array is only being made:
 *
 *     x.at[box].add(u) = where(inside(box), x + pad(u), x)
 *
 * In place, each of a chain of such updates is a pass over memory. Selections fuse into the pass that makes the array.
 */
#include "base/numbers.h"
#include "graph/build.h"
#include "passes/passes.h"
#include "passes/split/blocks.h"

enum { MOST_BOXES_IN_ARRAY = 4 }; /* the update is evaluated for the whole array */

static bool is_box_of(const tn_graph *graph, tn_id x, tn_id array, tn_box box) {
  const tn_node *node = tn_graph_node(graph, x);
  return node->op == TN_OP_SLICE && node->operands[0] == array &&
         tn_ints_equal(tn_node_ints(node, TN_ATTR_STARTS), box.starts) &&
         tn_ints_product(tn_node_ints(node, TN_ATTR_STRIDES)) == 1;
}

static tn_id pad_box(tn_graph *graph, tn_id x, tn_box box, tn_ints whole) {
  int64_t *high = TN_NEW(graph->arena, int64_t, whole.count);
  for (int dim = 0; dim < whole.count; dim++) high[dim] = whole.at[dim] - box.starts.at[dim] - box.shape.at[dim];
  return tn_pad(graph, x, tn_scalar(graph, tn_dtype_of(graph, x), 0), box.starts, (tn_ints){high, whole.count},
                tn_ints_repeat(graph->arena, 0, whole.count));
}

/* The update where it lies in the whole array. `own_uses` counts its reads of the box that it replaces. */
static tn_id spread_update(tn_graph *graph, const tn_node *node, tn_box box, uint32_t *own_uses) {
  tn_node update = *tn_graph_node(graph, node->operands[1]);
  if (!tn_op_is(update.op, TN_ELEMENTWISE)) return pad_box(graph, node->operands[1], box, node->type.shape);
  tn_id *operands = TN_NEW(graph->arena, tn_id, update.operand_count), spread;
  for (int i = 0; i < update.operand_count; i++) {
    bool is_replaced = is_box_of(graph, update.operands[i], node->operands[0], box);
    *own_uses += is_replaced;
    operands[i] = is_replaced ? node->operands[0] : pad_box(graph, update.operands[i], box, node->type.shape);
  }
  update.operands = operands;
  update.type.shape = node->type.shape;
  update.types = NULL;
  tn_graph_add_all(graph, &update, &spread);
  return spread;
}

bool tn_select_updates(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  if (node->op != TN_OP_DYNAMIC_UPDATE) return false;
  tn_box box = {{tn_find_window_starts(graph, node), node->type.shape.count}, tn_shape_of(graph, node->operands[1])};
  if (!box.starts.at || tn_ints_product(box.shape) < tn_type_elements(node->type) / MOST_BOXES_IN_ARRAY) return false;
  const tn_node *maker = tn_graph_node(graph, node->operands[0]);
  bool is_constant = maker->is_splat;
  if (!is_constant && !tn_op_is(maker->op, TN_ELEMENTWISE)) return false;
  uint32_t own_uses = 1, uses = rewriter->old_uses[tn_graph_node(rewriter->old, rewriter->old_id)->operands[0]];
  tn_id spread = spread_update(graph, node, box, &own_uses);
  if (!is_constant && uses > own_uses) return false;
  tn_id inside = pad_box(graph, tn_splat(graph, (tn_type){TN_BOOL, box.shape}, 1), box, node->type.shape);
  out_results[0] = tn_select(graph, inside, spread, node->operands[0]);
  return true;
}
