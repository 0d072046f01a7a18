/* A GPU applies atomic updates of one cache line one after another, so a histogram would run at the pace of a few
 * lines. Its updates are dealt out to many copies of it instead, which are then added up. */
#include "base/numbers.h"
#include "graph/build.h"
#include "passes/passes.h"

/* Measured on an H100. */
enum {
  SPREAD_ELEMENTS = 1 << 18, /* of all the copies together */
  LEAST_COPIES = 16,
  MOST_COPIES = 1024,
  LEAST_UPDATES = 1 << 19,
};

/* A -0 that no update reaches would come out as +0. */
static bool keeps_zeros(const tn_graph *graph, tn_id operand) {
  const tn_node *node = tn_graph_node(graph, operand);
  if (tn_dtype_is(node->type.dtype, TN_CLASS_INTEGER)) return true;
  return tn_dtype_bytes(node->type.dtype) > 1 && node->is_splat && tn_constant_bits(node, 0) == 0;
}

/* The same dimensions of the operand, once the copies are its first. */
static tn_ints shift_dims(tn_arena *arena, const tn_node *scatter, tn_attr_key key) {
  tn_ints dims = tn_node_ints(scatter, key);
  int64_t *shifted = TN_NEW(arena, int64_t, dims.count);
  for (int i = 0; i < dims.count; i++) shifted[i] = dims.at[i] + 1;
  return (tn_ints){shifted, dims.count};
}

/* Puts the number of a copy before each index vector. */
static tn_id deal_indices(tn_graph *graph, tn_id indices, int vector_dim, int64_t copies) {
  tn_ints shape = tn_shape_of(graph, indices);
  if (vector_dim == shape.count) shape = tn_ints_join(graph->arena, shape, TN_INTS(1));
  tn_dtype dtype = tn_dtype_bytes(tn_dtype_of(graph, indices)) < 4 ? TN_I32 : tn_dtype_of(graph, indices);
  tn_ints one_each = tn_ints_with(graph->arena, shape, vector_dim, 1);
  tn_id turn = tn_iota(graph, (tn_type){dtype, TN_INTS(tn_ints_product(one_each))}, 0), parts[2];
  parts[0] = tn_reshape(graph, tn_binary(graph, TN_OP_AND, turn, tn_like(graph, turn, (double)(copies - 1))), one_each);
  parts[1] = tn_reshape(graph, tn_convert(graph, indices, dtype), shape);
  return tn_concatenate(graph, parts, 2, vector_dim);
}

bool tn_spread_scatters(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_arena *arena = graph->arena;
  const tn_target *target = rewriter->context;
  if (node->op != TN_OP_SCATTER || target->dialect == TN_DIALECT_CPU || target->is_deterministic) return false;
  if (target->team == TN_SCOPE_THREAD || target->team == TN_SCOPE_GROUP) return false;
  if (tn_node_int(node, TN_ATTR_UNIQUE_INDICES) || tn_region_binary_op(node->regions[0]) != TN_OP_ADD) return false;
  int64_t copies = tn_min(SPREAD_ELEMENTS / tn_type_elements(node->type), MOST_COPIES);
  if (copies < LEAST_COPIES || tn_elements_of(graph, node->operands[2]) < LEAST_UPDATES) return false;
  if (!keeps_zeros(graph, node->operands[0]) || node->type.shape.count == TN_MAX_RANK ||
      tn_shape_of(graph, node->operands[1]).count == TN_MAX_RANK)
    return false;

  copies = tn_floor_power_of_two(copies);
  int vector_dim = (int)tn_node_int(node, TN_ATTR_INDEX_VECTOR_DIM);
  tn_type type = {node->type.dtype, tn_ints_join(arena, TN_INTS(copies), node->type.shape)};
  tn_id operands[] = {tn_splat_bits(graph, type, 0), TN_NO_ID, node->operands[2]};
  operands[1] = deal_indices(graph, node->operands[1], vector_dim, copies);
  const tn_attr attrs[] = {
      {TN_ATTR_UPDATE_WINDOW_DIMS, tn_node_ints(node, TN_ATTR_UPDATE_WINDOW_DIMS)},
      {TN_ATTR_INSERTED_DIMS, tn_ints_join(arena, TN_INTS(0), shift_dims(arena, node, TN_ATTR_INSERTED_DIMS))},
      {TN_ATTR_INPUT_BATCH_DIMS, shift_dims(arena, node, TN_ATTR_INPUT_BATCH_DIMS)},
      {TN_ATTR_SCATTER_BATCH_DIMS, tn_node_ints(node, TN_ATTR_SCATTER_BATCH_DIMS)},
      {TN_ATTR_SCATTER_MAP, tn_ints_join(arena, TN_INTS(0), shift_dims(arena, node, TN_ATTR_SCATTER_MAP))},
      {TN_ATTR_INDEX_VECTOR_DIM, TN_INTS(vector_dim)},
  };
  tn_node spread = *node;
  spread.type = type;
  spread.types = NULL;
  spread.operands = operands;
  spread.attrs = attrs;
  spread.attr_count = TN_COUNT_OF(attrs);
  tn_id total = tn_reduce(graph, TN_OP_ADD, tn_graph_add(graph, &spread), TN_INTS(0));
  out_results[0] = tn_add(graph, node->operands[0], total);
  return true;
}
