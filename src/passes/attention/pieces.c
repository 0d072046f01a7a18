/* Computes a piece of a value with no node that is larger, by moving its views down to what it is made of. */
#include "graph/build.h"
#include "kernel/lower/view.h"
#include "passes/attention/builder.h"

enum { MOST_VISITS = 256 };

/* Views that are yet to be applied, the innermost first. */
typedef struct pending_view {
  const tn_node *view;
  const struct pending_view *outer;
} pending_view;

static tn_id bring(const tn_piece *piece, tn_id id) {
  const tn_node *node = tn_graph_node(piece->from, id);
  if (piece->to == piece->from) return id;
  if (node->op == TN_OP_IOTA) return tn_graph_add(piece->to, node);
  for (uint32_t i = 0; i < piece->operands->count; i++) {
    if (piece->operands->at[i] == id) return piece->to->parameters.at[i];
  }
  TN_PUSH(piece->to->arena, *piece->operands, id);
  return tn_graph_add_parameter(piece->to, node->type);
}

static tn_id take(const tn_piece *piece, tn_id id, const pending_view *views, int *visits) {
  tn_graph *to = piece->to;
  tn_node node = *tn_graph_node(piece->from, id);
  tn_ints shape = piece->shape;
  if (node.is_splat) return tn_splat_bits(to, (tn_type){node.type.dtype, shape}, tn_constant_bits(&node, 0));
  bool descends = ++*visits <= MOST_VISITS;
  if (descends && tn_view_is_static(node.op))
    return take(piece, node.operands[0], &(pending_view){tn_graph_node(piece->from, id), views}, visits);
  if (descends && tn_op_is(node.op, TN_ELEMENTWISE) && tn_type_elements(node.type) > tn_ints_product(shape)) {
    tn_id operands[3];
    for (int i = 0; i < node.operand_count; i++) operands[i] = take(piece, node.operands[i], views, visits);
    node.operands = operands;
    node.type.shape = shape;
    node.types = NULL;
    return tn_graph_add(to, &node);
  }
  for (id = bring(piece, id); views; views = views->outer) {
    tn_node view = *views->view;
    view.operands = &id;
    view.type.dtype = node.type.dtype;
    view.types = NULL;
    id = tn_graph_add(to, &view);
  }
  if (piece->starts) return tn_dynamic_slice(to, id, piece->starts, shape);
  return tn_slice(to, id, tn_ints_repeat(to->arena, 0, shape.count), shape, tn_ints_repeat(to->arena, 1, shape.count));
}

tn_id tn_take_piece(const tn_piece *piece, tn_id x) { return take(piece, x, NULL, &(int){0}); }
