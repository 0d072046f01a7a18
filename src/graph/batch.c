#include "graph/batch.h"

#include "base/numbers.h"

/* A pad's fill and a reduction's initial values are scalars. */
static bool takes_array(const tn_node *node, int operand) {
  if (node->op == TN_OP_PAD) return operand == 0;
  return node->op != TN_OP_REDUCE || operand < node->result_count;
}

bool tn_can_batch(const tn_node *node, int operand) {
  static const tn_op others[] = {TN_OP_DOT, TN_OP_REDUCE,   TN_OP_SCATTER,          TN_OP_SORT,  TN_OP_LU,
                                 TN_OP_QR,  TN_OP_CHOLESKY, TN_OP_TRIANGULAR_SOLVE, TN_OP_RESULT};
  bool has_rule =
      tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) && node->op != TN_OP_WINDOWS && node->op != TN_OP_DYNAMIC_SLICE;
  for (size_t i = 0; i < TN_COUNT_OF(others); i++) has_rule |= node->op == others[i];
  return has_rule && takes_array(node, operand) && node->type.shape.count < TN_MAX_RANK / 2;
}

static tn_ints prepended(tn_arena *arena, int64_t first, tn_ints rest) {
  return tn_ints_join(arena, TN_INTS(first), rest);
}

static tn_ints shifted(tn_arena *arena, tn_ints dims) {
  int64_t *moved = TN_COPY(arena, int64_t, dims.at, dims.count);
  for (int i = 0; i < dims.count; i++) moved[i]++;
  return (tn_ints){moved, dims.count};
}

tn_id tn_batched(tn_graph *graph, tn_id x, int rank, int64_t count) {
  tn_ints shape = tn_shape_of(graph, x);
  if (shape.count > rank) return x;
  return tn_broadcast(graph, x, prepended(graph->arena, count, shape), tn_ints_range(graph->arena, 1, rank));
}

/* For when all the op's arrays have the batch dimension. */
static tn_ints batch_attribute(const tn_node *node, tn_attr_key key, int64_t count, tn_arena *arena) {
  tn_ints value = tn_node_ints(node, key);
  switch (key) {
    case TN_ATTR_DIM:
    case TN_ATTR_INDEX_VECTOR_DIM: return shifted(arena, TN_INTS(tn_node_int(node, key)));
    case TN_ATTR_DIMS:
    case TN_ATTR_OFFSET_DIMS:
    case TN_ATTR_COLLAPSED_DIMS:
    case TN_ATTR_INDEX_MAP:
    case TN_ATTR_UPDATE_WINDOW_DIMS:
    case TN_ATTR_INSERTED_DIMS:
    case TN_ATTR_SCATTER_MAP:
    case TN_ATTR_LHS_CONTRACTED_DIMS:
    case TN_ATTR_RHS_CONTRACTED_DIMS: return shifted(arena, value);
    case TN_ATTR_BROADCAST_DIMS:
    case TN_ATTR_PERMUTATION:
    case TN_ATTR_OPERAND_BATCH_DIMS:
    case TN_ATTR_INDEX_BATCH_DIMS:
    case TN_ATTR_INPUT_BATCH_DIMS:
    case TN_ATTR_SCATTER_BATCH_DIMS:
    case TN_ATTR_LHS_BATCH_DIMS:
    case TN_ATTR_RHS_BATCH_DIMS: return prepended(arena, 0, shifted(arena, value));
    case TN_ATTR_STARTS:
    case TN_ATTR_PAD_LOW:
    case TN_ATTR_PAD_HIGH:
    case TN_ATTR_PAD_INTERIOR: return prepended(arena, 0, value);
    case TN_ATTR_STRIDES:
    case TN_ATTR_SLICE_SIZES: return prepended(arena, 1, value);
    case TN_ATTR_LIMITS: return prepended(arena, count, value);
    default: return value;
  }
}

/* A dot this small is exact on every device, and should not start to round because a batch of them fills tiles. */
static tn_dot_form form_in_batch(const tn_graph *graph, const tn_node *dot) {
  enum { MOST_EXACT_ELEMS = 512 };
  tn_dot_form form = tn_dot_form_of(dot);
  bool is_small =
      tn_max(tn_elements_of(graph, dot->operands[0]), tn_elements_of(graph, dot->operands[1])) <= MOST_EXACT_ELEMS;
  if (is_small && form.precision != TN_PRECISION_TF32) form.precision = TN_PRECISION_HIGHEST;
  return form;
}

/* The batch joins the rows of the one operand that has it, so the other is read once. */
static tn_id batch_one_side(tn_graph *graph, const tn_node *dot, tn_dot_form form, bool is_right) {
  tn_arena *arena = graph->arena;
  tn_ints *batch = is_right ? &form.rhs_batch : &form.lhs_batch,
          *contracted = is_right ? &form.rhs_contracted : &form.lhs_contracted;
  int place = is_right ? tn_shape_of(graph, dot->operands[0]).count - contracted->count : batch->count;
  *batch = shifted(arena, *batch);
  *contracted = shifted(arena, *contracted);
  tn_id all = tn_dot(graph, dot->operands[0], dot->operands[1], &form, dot->type.dtype);
  return tn_transpose(graph, all,
                      prepended(arena, place, tn_ints_others(arena, TN_INTS(place), dot->type.shape.count + 1)));
}

tn_id tn_dot_over_batch(tn_graph *graph, const tn_graph *old, const tn_node *dot, tn_id lhs, tn_id rhs) {
  tn_arena *arena = graph->arena;
  tn_dot_form form = form_in_batch(old, dot);
  form.lhs_batch = shifted(arena, form.lhs_batch);
  form.rhs_batch = shifted(arena, form.rhs_batch);
  form.lhs_contracted = prepended(arena, 0, shifted(arena, form.lhs_contracted));
  form.rhs_contracted = prepended(arena, 0, shifted(arena, form.rhs_contracted));
  return tn_dot(graph, lhs, rhs, &form, dot->type.dtype);
}

static void batch_all(tn_rewriter *rewriter, tn_node node, int64_t count, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_arena *arena = graph->arena;
  const tn_node *old = tn_graph_node(rewriter->old, rewriter->old_id);
  tn_id *operands = TN_COPY(arena, tn_id, node.operands, node.operand_count);
  for (int i = 0; i < node.operand_count && takes_array(&node, i); i++)
    operands[i] = tn_batched(graph, operands[i], tn_shape_of(rewriter->old, old->operands[i]).count, count);
  tn_type *types = TN_COPY(arena, tn_type, node.types, node.result_count);
  for (int i = 0; i < node.result_count; i++) types[i].shape = prepended(arena, count, types[i].shape);
  TN_VEC(tn_attr) attrs = {0};
  for (const tn_attr_key *key = tn_ops[node.op].attrs; *key != TN_ATTR_NONE; key++) {
    tn_ints value = batch_attribute(&node, *key, count, arena);
    if (value.count > 0) TN_PUSH(arena, attrs, {*key, value});
  }
  node.operands = operands;
  node.type = types[0];
  node.types = types;
  node.attrs = attrs.at;
  node.attr_count = (int)attrs.count;
  tn_graph_add_all(graph, &node, out_results);
}

bool tn_batch(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const tn_node *old = tn_graph_node(rewriter->old, rewriter->old_id);
  int batched_count = 0, last = 0;
  for (int i = 0; i < node->operand_count; i++) {
    if (tn_shape_of(rewriter->graph, node->operands[i]).count == tn_shape_of(rewriter->old, old->operands[i]).count)
      continue;
    batched_count++;
    last = i;
  }
  if (batched_count == 0) return false;
  if (node->op == TN_OP_DOT && batched_count == 1) {
    out_results[0] = batch_one_side(rewriter->graph, node, form_in_batch(rewriter->old, old), last == 1);
  } else {
    batch_all(rewriter, *node, tn_shape_of(rewriter->graph, node->operands[last]).at[0], out_results);
  }
  return true;
}
