/* What a program costs, by the conventions of XLA's cost analysis: a multiply-add is two operations, moving data is
 * none, and a loop's body counts once. */
#include <math.h>

#include "compile/steps.h"

static double extent_product(tn_ints shape, tn_ints dims) {
  double product = 1;
  for (int i = 0; i < dims.count; i++) product *= (double)shape.at[dims.at[i]];
  return product;
}

/* Of a factorisation of matrices whose shorter side is k: k operations for each element, times a factor. */
static double factorisation(tn_ints shape, double factor) {
  return factor * (double)tn_ints_product(shape) * (double)tn_min(shape.at[shape.count - 1], shape.at[shape.count - 2]);
}

static double count_flops(const tn_graph *graph, const tn_node *node) {
  if (node->operand_count == 0) return 0;
  tn_ints first = tn_shape_of(graph, node->operands[0]);
  double inputs = (double)tn_ints_product(first), outputs = (double)tn_type_elements(node->type);
  if (inputs == 0 || outputs == 0) return 0;
  switch (node->op) {
    case TN_OP_DOT: return 2 * outputs * extent_product(first, tn_node_ints(node, TN_ATTR_LHS_CONTRACTED_DIMS));
    case TN_OP_CONVOLUTION: {
      tn_ints filters = tn_shape_of(graph, node->operands[1]);
      return 2 * outputs * (double)tn_ints_product(filters) /
             extent_product(filters, tn_node_ints(node, TN_ATTR_KERNEL_OUTPUT_FEATURE_DIM));
    }
    case TN_OP_REDUCE: return (inputs - outputs) * node->result_count;
    case TN_OP_REDUCE_WINDOW: return outputs * ((double)tn_ints_product(tn_node_ints(node, TN_ATTR_WINDOW_SIZES)) - 1);
    case TN_OP_SCATTER: return (double)tn_elements_of(graph, node->operands[node->operand_count - 1]);
    case TN_OP_SORT: return inputs * log2(extent_product(first, tn_node_ints(node, TN_ATTR_DIM)));
    case TN_OP_FFT: return 5 * inputs * log2((double)tn_ints_product(tn_node_ints(node, TN_ATTR_FFT_LENGTH)));
    case TN_OP_TRIANGULAR_SOLVE: return outputs * (double)first.at[first.count - 1];
    case TN_OP_CHOLESKY: return factorisation(first, 1.0 / 3);
    case TN_OP_LU: return factorisation(first, 2.0 / 3);
    case TN_OP_QR:
    case TN_OP_REFLECTOR_PRODUCT: return factorisation(first, 4.0 / 3);
    case TN_OP_EIGH: return factorisation(first, 14.0 / 3);
    default: return tn_op_is(node->op, TN_ELEMENTWISE) ? outputs : 0;
  }
}

void tn_count_operations(const tn_graph *graph, tn_costs *costs) {
  const uint32_t *uses = tn_graph_count_uses(graph, graph->arena);
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    if (uses[id] == 0) continue;
    bool is_transcendental = tn_op_is(node->op, TN_COSTLY) && node->op != TN_OP_DIVIDE && node->op != TN_OP_REMAINDER;
    *(is_transcendental ? &costs->transcendentals : &costs->flops) += count_flops(graph, node);
    for (int r = 0; (node->op == TN_OP_WHILE || node->op == TN_OP_CASE) && r < node->region_count; r++)
      tn_count_operations(node->regions[r], costs);
  }
}

void tn_count_bytes(const tn_plan *plan, const tn_steps *steps, tn_costs *costs) {
  for (const tn_step *step = steps->at; step != steps->at + steps->count; step++) {
    for (uint32_t i = 0; step->region_count == 0 && i < step->slots.count; i++)
      costs->accessed_bytes += (double)plan->slots.at[step->slots.at[i]].size_bytes;
    for (int r = 0; r < step->region_count; r++) tn_count_bytes(plan, &step->regions[r], costs);
  }
}
