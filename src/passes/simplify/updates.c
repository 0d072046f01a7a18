/* Local rewrites of scatters and dynamic updates. None changes a result's bits. */
#include <string.h>

#include "graph/build.h"
#include "passes/passes.h"

static tn_id simplify_dynamic_update(const tn_graph *graph, const tn_node *node) {
  const tn_node *update = tn_graph_node(graph, node->operands[1]);
  int64_t updated = tn_type_elements(update->type);
  bool puts_back =
      update->op == TN_OP_DYNAMIC_SLICE && update->operands[0] == node->operands[0] &&
      memcmp(update->operands + 1, node->operands + 2, (size_t)update->type.shape.count * sizeof(tn_id)) == 0;
  if (updated == 0 || puts_back) return node->operands[0];
  return updated == tn_type_elements(node->type) ? node->operands[1] : TN_NO_ID;
}

static bool is_mappable(const tn_graph *region) {
  for (tn_id id = 0; id < region->nodes.count; id++) {
    const tn_node *node = tn_graph_node(region, id);
    bool is_simple = node->op == TN_OP_PARAMETER || node->op == TN_OP_CONSTANT || tn_op_is(node->op, TN_ELEMENTWISE);
    if (!is_simple || node->type.shape.count > 0) return false;
  }
  return true;
}

static bool has_one_window(const tn_graph *graph, const tn_node *scatter) {
  tn_ints updates = tn_shape_of(graph, scatter->operands[scatter->operand_count - 1]);
  return tn_ints_product(tn_ints_pick(graph->arena, updates, tn_node_ints(scatter, TN_ATTR_UPDATE_WINDOW_DIMS))) ==
         tn_ints_product(updates);
}

/* One component of a lone index, as an i64. `fits` then also says that it lies from 0 to `last`, if that is in doubt.
 */
static tn_id take_start(tn_graph *graph, tn_id indices, int component, int64_t last, tn_id *fits) {
  const tn_node *known = tn_graph_node(graph, indices);
  if (component < 0 || known->op == TN_OP_CONSTANT) {
    int64_t start = component < 0 ? 0 : tn_dtype_decode_integer(known->type.dtype, tn_constant_bits(known, component));
    if (start < 0 || start > last) *fits = tn_scalar(graph, TN_BOOL, 0);
    return tn_splat_bits(graph, (tn_type){TN_I64, TN_NO_INTS}, (uint64_t)start);
  }
  tn_id start = tn_slice_dim(graph, tn_reshape(graph, indices, TN_INTS(tn_elements_of(graph, indices))), 0, component,
                             component + 1);
  start = tn_convert(graph, tn_reshape(graph, start, TN_NO_INTS), TN_I64);
  *fits = tn_binary(graph, TN_OP_AND, *fits, tn_compare(graph, TN_GE, start, tn_like(graph, start, 0)));
  *fits = tn_binary(graph, TN_OP_AND, *fits, tn_compare(graph, TN_LE, start, tn_like(graph, start, (double)last)));
  return start;
}

tn_id tn_scatter_to_update(tn_graph *graph, const tn_node *node) {
  if (node->result_count > 1 || !has_one_window(graph, node) || !is_mappable(node->regions[0])) return TN_NO_ID;
  tn_arena *arena = graph->arena;
  tn_ints shape = node->type.shape, map = tn_node_ints(node, TN_ATTR_SCATTER_MAP),
          window_dims = tn_node_ints(node, TN_ATTR_UPDATE_WINDOW_DIMS);
  tn_ints absent =
      tn_ints_join(arena, tn_node_ints(node, TN_ATTR_INSERTED_DIMS), tn_node_ints(node, TN_ATTR_INPUT_BATCH_DIMS));
  int64_t *sizes = TN_NEW(arena, int64_t, shape.count);
  tn_id *starts = TN_NEW(arena, tn_id, shape.count), always = tn_scalar(graph, TN_BOOL, 1), fits = always;
  for (int dim = 0, next = 0; dim < shape.count; dim++) {
    sizes[dim] = tn_ints_contain(absent, dim) ? 1 : tn_shape_of(graph, node->operands[2]).at[window_dims.at[next++]];
    starts[dim] = take_start(graph, node->operands[1], tn_ints_find(map, dim), shape.at[dim] - sizes[dim], &fits);
  }
  tn_ints window = {sizes, shape.count};
  tn_id update, arguments[] = {tn_dynamic_slice(graph, node->operands[0], starts, window),
                               tn_reshape(graph, node->operands[2], window)};
  tn_graph_map(graph, node->regions[0], arguments, window, &update);
  if (fits != always)
    update = tn_graph_node(graph, fits)->is_splat ? arguments[0] : tn_select(graph, fits, update, arguments[0]);
  return tn_dynamic_update(graph, node->operands[0], update, starts);
}

/* A scatter of one element to each line of a constant, as the gradient of a loss that picks labels is, is a selection
 * by position. That fuses, and the constant is never stored. */
static tn_id scatter_to_select(tn_graph *graph, const tn_node *node) {
  tn_ints batch = tn_node_ints(node, TN_ATTR_INPUT_BATCH_DIMS), map = tn_node_ints(node, TN_ATTR_SCATTER_MAP);
  tn_ints shape = node->type.shape, lines = tn_ints_pick(graph->arena, shape, batch);
  int64_t count = tn_ints_product(lines);
  if (node->result_count > 1 || !tn_graph_node(graph, node->operands[0])->is_splat || !is_mappable(node->regions[0]) ||
      map.count != 1 || shape.at[map.at[0]] > INT32_MAX || count * shape.at[map.at[0]] != tn_ints_product(shape) ||
      tn_elements_of(graph, node->operands[1]) != count || tn_elements_of(graph, node->operands[2]) != count)
    return TN_NO_ID;
  /* The indices and the updates both have the lines in the order of the former's batch dimensions. */
  tn_ints places = tn_node_ints(node, TN_ATTR_SCATTER_BATCH_DIMS);
  int64_t *dims = TN_NEW(graph->arena, int64_t, batch.count);
  for (int i = 0; i < batch.count; i++) {
    int rank = 0;
    for (int j = 0; j < batch.count; j++) rank += places.at[j] < places.at[i];
    dims[rank] = batch.at[i];
  }
  batch.at = dims;
  tn_id spread[2], updated;
  for (int i = 0; i < 2; i++) {
    tn_id x = tn_reshape(graph, node->operands[1 + i], tn_ints_pick(graph->arena, shape, batch));
    bool is_narrow = i == 0 && tn_dtype_bytes(tn_dtype_of(graph, x)) < 4;
    spread[i] = tn_broadcast(graph, is_narrow ? tn_convert(graph, x, TN_I32) : x, shape, batch);
  }
  tn_graph_map(graph, node->regions[0], (tn_id[]){node->operands[0], spread[1]}, shape, &updated);
  tn_id position = tn_iota(graph, tn_type_of(graph, spread[0]), (int)map.at[0]);
  return tn_select(graph, tn_compare(graph, TN_EQ, position, spread[0]), updated, node->operands[0]);
}

/* One window at a known place is a dynamic update, which can also be fused. */
static bool simplify_scatter(tn_graph *graph, const tn_node *node, tn_id *out_results) {
  int count = node->result_count;
  int64_t index;
  bool drops_all = tn_graph_is_integer(graph, node->operands[count], &index) && index < 0 &&
                   tn_node_ints(node, TN_ATTR_SCATTER_MAP).count > 0;
  if (drops_all || tn_elements_of(graph, node->operands[count + 1]) == 0) {
    for (int i = 0; i < count; i++) out_results[i] = node->operands[i];
    return true;
  }
  out_results[0] = scatter_to_select(graph, node);
  if (out_results[0] == TN_NO_ID && tn_graph_node(graph, node->operands[count])->op == TN_OP_CONSTANT)
    out_results[0] = tn_scatter_to_update(graph, node);
  if (out_results[0] != TN_NO_ID) return true;
  if (!has_one_window(graph, node)) return false;
  out_results[0] = tn_graph_add_with(graph, node, (tn_attr){TN_ATTR_UNIQUE_INDICES, TN_INTS(1)});
  for (int i = 1; i < count; i++) out_results[i] = out_results[0] + (tn_id)i;
  return true;
}

bool tn_simplify_update(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op == TN_OP_SCATTER) return simplify_scatter(rewriter->graph, node, out_results);
  out_results[0] = simplify_dynamic_update(rewriter->graph, node);
  return out_results[0] != TN_NO_ID;
}
