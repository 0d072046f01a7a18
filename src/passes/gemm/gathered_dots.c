/* Multiplies a table's rows before they are gathered, where it has far fewer than are taken, as a graph has fewer nodes
 * than edges:
 *
 *     table[rows] @ w = (table @ w)[rows]
 *     concatenate([x, y], -1) @ w = x @ w[:n] + y @ w[n:]
 *
 * The second serves only to reach the first. Each sum keeps its terms, and stays wide until it is whole. */
#include "graph/build.h"
#include "kernel/lower/convert.h"
#include "passes/passes.h"

enum { LEAST_REPEATS = 4 };

/* Whether it takes whole rows of a matrix, each several times on average. */
static bool repeats_rows(const tn_graph *graph, tn_id x) {
  const tn_node *node = tn_graph_node(graph, x);
  if (node->op != TN_OP_GATHER) return false;
  tn_ints table = tn_shape_of(graph, node->operands[0]);
  return table.count == 2 && tn_ints_equal(tn_node_ints(node, TN_ATTR_SLICE_SIZES), TN_INTS(1, table.at[1])) &&
         tn_ints_equal(tn_node_ints(node, TN_ATTR_INDEX_MAP), TN_INTS(0)) &&
         tn_ints_equal(tn_node_ints(node, TN_ATTR_COLLAPSED_DIMS), TN_INTS(0)) &&
         tn_ints_equal(tn_node_ints(node, TN_ATTR_OFFSET_DIMS), TN_INTS(node->type.shape.count - 1)) &&
         tn_type_elements(node->type) / LEAST_REPEATS >= tn_ints_product(table);
}

static tn_id gather_products(tn_graph *graph, tn_node gather, tn_id weights, tn_dot_form form, tn_type type) {
  form.lhs_contracted = TN_INTS(1);
  tn_id products = tn_dot(graph, gather.operands[0], weights, &form, type.dtype);
  gather.operands = (tn_id[]){products, gather.operands[1]};
  gather.type = type;
  gather.types = NULL;
  return tn_graph_add_with(graph, &gather,
                           (tn_attr){TN_ATTR_SLICE_SIZES, TN_INTS(1, tn_shape_of(graph, products).at[1])});
}

bool tn_gather_after_dots(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_DOT || !tn_dtype_is(node->type.dtype, TN_CLASS_FLOAT)) return false;
  tn_graph *graph = rewriter->graph;
  tn_dot_form form = tn_dot_form_of(node);
  const tn_node *rows = tn_graph_node(graph, node->operands[0]);
  int last = rows->type.shape.count - 1;
  if (form.lhs_batch.count > 0 || !tn_ints_equal(form.lhs_contracted, TN_INTS(last)) ||
      tn_shape_of(graph, node->operands[1]).count != 2)
    return false;
  bool is_joined = rows->op == TN_OP_CONCATENATE && tn_node_int(rows, TN_ATTR_DIM) == last;
  const tn_id *parts = is_joined ? rows->operands : node->operands;
  int part_count = is_joined ? rows->operand_count : 1, gathered_count = 0;
  for (int i = 0; i < part_count; i++) gathered_count += repeats_rows(graph, parts[i]);
  if (2 * gathered_count <= part_count) return false;

  tn_type wide = {tn_compute_dtype(node->type.dtype), node->type.shape};
  tn_id total = TN_NO_ID;
  for (int64_t i = 0, first = 0, end; i < part_count; i++, first = end) {
    end = first + tn_shape_of(graph, parts[i]).at[last];
    tn_id weights = tn_slice_dim(graph, node->operands[1], (int)form.rhs_contracted.at[0], first, end);
    tn_id own = repeats_rows(graph, parts[i])
                    ? gather_products(graph, *tn_graph_node(graph, parts[i]), weights, form, wide)
                    : tn_dot(graph, parts[i], weights, &form, wide.dtype);
    total = i == 0 ? own : tn_add(graph, total, own);
  }
  out_results[0] = tn_convert(graph, total, node->type.dtype);
  return true;
}
