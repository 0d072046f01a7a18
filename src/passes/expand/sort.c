/* The network is Batcher's bitonic sorter, in the form where every exchange puts the lesser element first: in each
 * stage, element i meets element i ^ mask. Partners past the end count as greatest, so any length needs no padding.
 * Each element's first position travels with it and breaks ties, which makes the sort stable. */
#include "passes/expand/sort.h"

#include "base/numbers.h"
#include "graph/build.h"

static tn_id make_masks(tn_graph *graph, int64_t length, tn_dtype dtype) {
  int levels = tn_ceil_log2(length), count = 0;
  int64_t *masks = TN_NEW(graph->arena, int64_t, levels * (levels + 1) / 2);
  for (int level = 1; level <= levels; level++) {
    masks[count++] = ((int64_t)1 << level) - 1;
    for (int bit = level - 2; bit >= 0; bit--) masks[count++] = (int64_t)1 << bit;
  }
  return tn_convert(graph, tn_constant(graph, (tn_type){TN_I64, TN_INTS(count)}, masks), dtype);
}

static tn_id take_along(tn_graph *graph, tn_id x, tn_id positions, int dim) {
  tn_type type = tn_type_of(graph, x);
  tn_attr attrs[] = {{TN_ATTR_OFFSET_DIMS, tn_ints_others(graph->arena, TN_INTS(dim), type.shape.count)},
                     {TN_ATTR_COLLAPSED_DIMS, TN_INTS(dim)},
                     {TN_ATTR_INDEX_MAP, TN_INTS(dim)},
                     {TN_ATTR_INDEX_VECTOR_DIM, TN_INTS(1)},
                     {TN_ATTR_SLICE_SIZES, tn_ints_with(graph->arena, type.shape, dim, 1)}};
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_GATHER,
                                        .type = type,
                                        .operands = (tn_id[]){x, positions},
                                        .operand_count = 2,
                                        .attrs = attrs,
                                        .attr_count = TN_COUNT_OF(attrs)});
}

/* Whether the elements `a` sort before the elements `b`. The last of the `count` arrays is the positions. */
static tn_id precedes(tn_graph *graph, const tn_graph *comparator, const tn_id *a, const tn_id *b, int count) {
  tn_id *arguments = TN_NEW(graph->arena, tn_id, 2 * count), is_less[2];
  for (int way = 0; way < 2; way++) {
    for (int i = 0, next = 0; i < count; i++) {
      arguments[next++] = way == 0 ? a[i] : b[i];
      arguments[next++] = way == 0 ? b[i] : a[i];
    }
    tn_graph_map(graph, comparator, arguments, tn_shape_of(graph, a[0]), &is_less[way]);
  }
  tn_id is_tied = tn_compare(graph, TN_EQ, is_less[0], is_less[1]);
  return tn_select(graph, is_tied, tn_compare(graph, TN_LT, a[count - 1], b[count - 1]), is_less[0]);
}

/* The parameters are the arrays, the stage's number and the masks. */
static void build_stage(tn_graph *body, const tn_graph *comparator, int count, int dim) {
  tn_arena *arena = body->arena;
  const tn_id *own = body->parameters.at;
  tn_id stage = own[count];
  tn_ints shape = tn_shape_of(body, own[0]);
  tn_id mask = tn_reshape(body, tn_dynamic_slice(body, own[count + 1], &stage, TN_INTS(1)), TN_NO_INTS);
  tn_id here = tn_iota(body, (tn_type){tn_dtype_of(body, mask), TN_INTS(shape.at[dim])}, 0);
  tn_id there = tn_binary(body, TN_OP_XOR, here, mask);
  there = tn_select(body, tn_compare(body, TN_LT, there, tn_like(body, here, (double)shape.at[dim])), there, here);
  tn_id is_first = tn_broadcast(body, tn_compare(body, TN_LT, here, there), shape, TN_INTS(dim));

  tn_id *other = TN_NEW(arena, tn_id, count);
  for (int i = 0; i < count; i++) other[i] = take_along(body, own[i], there, dim);
  tn_id keeps = tn_compare(body, TN_EQ, precedes(body, comparator, own, other, count), is_first);
  for (int i = 0; i < count; i++) tn_graph_add_result(body, tn_select(body, keeps, own[i], other[i]));
  tn_graph_add_result(body, tn_add(body, stage, tn_like(body, stage, 1)));
}

/* Returns the sorted operands, and after them their first positions. */
static const tn_id *sort(tn_graph *graph, const tn_id *operands, int operand_count, int dim,
                         const tn_graph *comparator) {
  tn_arena *arena = graph->arena;
  tn_ints shape = tn_shape_of(graph, operands[0]);
  tn_dtype position_dtype = shape.at[dim] <= INT32_MAX ? TN_I32 : TN_I64;
  int count = operand_count + 1;
  tn_id *state = TN_NEW(arena, tn_id, count + 2);
  for (int i = 0; i < operand_count; i++) state[i] = operands[i];
  state[operand_count] = tn_iota(graph, (tn_type){position_dtype, shape}, dim);
  if (shape.at[dim] == 1) return state;
  state[count] = tn_scalar(graph, TN_I32, 0);
  state[count + 1] = make_masks(graph, shape.at[dim], position_dtype);

  tn_graph *condition = tn_graph_create(arena), *body = tn_graph_create(arena);
  condition->location = body->location = graph->location;
  for (int i = 0; i < count + 2; i++) {
    tn_graph_add_parameter(condition, tn_type_of(graph, state[i]));
    tn_graph_add_parameter(body, tn_type_of(graph, state[i]));
  }
  tn_id stage_count = tn_scalar(condition, TN_I32, (double)tn_elements_of(graph, state[count + 1]));
  tn_graph_add_result(condition, tn_compare(condition, TN_LT, condition->parameters.at[count], stage_count));
  build_stage(body, comparator, count, dim);
  tn_id loop = tn_while(graph, state, condition, body);
  for (int i = 0; i < count; i++) state[i] = loop + (tn_id)i;
  return state;
}

bool tn_expand_sort(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const tn_id *sorted =
      sort(rewriter->graph, node->operands, node->operand_count, (int)tn_node_int(node, TN_ATTR_DIM), node->regions[0]);
  for (int i = 0; i < node->result_count; i++) out_results[i] = sorted[i];
  return true;
}

bool tn_expand_top_k(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph, *greater = tn_graph_create(graph->arena);
  tn_id x = tn_graph_add_parameter(greater, (tn_type){node->type.dtype, TN_NO_INTS});
  tn_id y = tn_graph_add_parameter(greater, (tn_type){node->type.dtype, TN_NO_INTS});
  tn_graph_add_result(greater, tn_compare_total(greater, TN_GT, x, y));
  int dim = node->type.shape.count - 1;
  const tn_id *sorted = sort(graph, node->operands, 1, dim, greater);
  for (int i = 0; i < 2; i++) {
    out_results[i] =
        tn_convert(graph, tn_slice_dim(graph, sorted[i], dim, 0, node->type.shape.at[dim]), node->types[i].dtype);
  }
  return true;
}
