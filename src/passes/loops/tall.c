#include "passes/loops/tall.h"

#include "graph/build.h"
#include "graph/rewrite.h"

enum { LEAST_ROWS = 64, MOST_COLS = 47, MOST_BYTES = 32 << 20 };

/* The parameter of its regions that stands for an operand which a loop or a branch only reads; or -1. */
static int find_inner_parameter(const tn_node *node, int operand) {
  if (node->op == TN_OP_CASE) return operand - 1;
  return node->op == TN_OP_WHILE && operand >= node->result_count && tn_row_step(node, operand) == 0 ? operand : -1;
}

static bool is_only_multiplied(const tn_graph *graph, int parameter, tn_arena *arena) {
  tn_id matrix = graph->parameters.at[parameter];
  const uint32_t *uses = tn_graph_count_uses(graph, arena);
  bool is = tn_ids_find(&graph->results, matrix) == TN_NO_ID;
  for (tn_id id = 0; is && id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    for (int i = 0; uses[id] > 0 && i < node->operand_count; i++) {
      if (node->operands[i] != matrix) continue;
      int inner = find_inner_parameter(node, i);
      is &= node->op != TN_OP_DOT ? inner >= 0
                                  : tn_shape_of(graph, node->operands[1 - i]).count == 1 &&
                                        tn_node_ints(node, TN_ATTR_LHS_CONTRACTED_DIMS).count == 1;
      for (int r = 0; is && r < node->region_count; r++) is = is_only_multiplied(node->regions[r], inner, arena);
    }
  }
  return is;
}

bool tn_is_tall_factor(const tn_graph *graph, int parameter, tn_arena *arena) {
  tn_type type = tn_type_of(graph, graph->parameters.at[parameter]);
  return type.shape.count == 2 && type.shape.at[0] >= LEAST_ROWS && type.shape.at[1] > 1 &&
         type.shape.at[1] <= MOST_COLS && tn_type_bytes(type) <= MOST_BYTES &&
         is_only_multiplied(graph, parameter, arena);
}

/* The context is the old parameter. Its new id is the transpose. */
static bool use_transpose(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const tn_node *old = tn_graph_node(rewriter->old, rewriter->old_id);
  tn_graph *graph = rewriter->graph;
  tn_node own = *node;
  for (int i = 0; i < node->operand_count; i++) {
    if (old->operands[i] != *(const tn_id *)rewriter->context) continue;
    if (node->op == TN_OP_DOT) {
      tn_dot_form form = tn_dot_form_of(node);
      tn_ints *contracted = i == 0 ? &form.lhs_contracted : &form.rhs_contracted;
      *contracted = tn_ints_with(graph->arena, *contracted, 0, 1 - contracted->at[0]);
      out_results[0] = tn_dot(graph, node->operands[0], node->operands[1], &form, node->type.dtype);
      return true;
    }
    const tn_graph **regions = TN_NEW(graph->arena, const tn_graph *, node->region_count);
    for (int r = 0; r < node->region_count; r++)
      regions[r] = tn_take_transposed(own.regions[r], find_inner_parameter(node, i));
    own.regions = regions;
  }
  tn_graph_add_all(graph, &own, out_results);
  return true;
}

const tn_graph *tn_take_transposed(const tn_graph *graph, int parameter) {
  tn_graph *taker = tn_graph_create(graph->arena);
  taker->location = graph->location;
  for (uint32_t i = 0; i < graph->parameters.count; i++) {
    tn_type type = tn_type_of(graph, graph->parameters.at[i]);
    if ((int)i == parameter) type.shape = tn_ints_pick(graph->arena, type.shape, TN_INTS(1, 0));
    tn_graph_add_parameter(taker, type);
  }
  tn_id matrix = graph->parameters.at[parameter], *results = TN_NEW(graph->arena, tn_id, graph->results.count);
  tn_graph_inline_with(taker, graph, taker->parameters.at, use_transpose, &matrix, results);
  for (uint32_t i = 0; i < graph->results.count; i++) tn_graph_add_result(taker, results[i]);
  return taker;
}
