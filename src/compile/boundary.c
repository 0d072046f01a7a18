/* The layouts of a program's parameters and results. One that is not row-major becomes the row-major array with its
 * dimensions in that order, and a transpose, which fusion then treats as any other view. */
#include "compile/boundary.h"

#include "graph/build.h"
#include "graph/rewrite.h"

static bool is_row_major(tn_arena *arena, tn_ints shape, tn_ints order) {
  int64_t *minor_to_major = TN_NEW(arena, int64_t, order.count);
  for (int i = 0; i < order.count; i++) minor_to_major[i] = order.at[order.count - 1 - i];
  return order.count == 0 || tn_is_row_major(shape, (tn_ints){minor_to_major, order.count});
}

void tn_refuse_layouts(tn_program *program) {
  const tn_graph *graph = program->graph;
  uint32_t parameter_count = graph->parameters.count;
  for (uint32_t i = 0; program->placements && i < parameter_count + graph->results.count; i++) {
    bool is_parameter = i < parameter_count;
    uint32_t position = is_parameter ? i : i - parameter_count;
    tn_type type = tn_type_of(graph, (is_parameter ? graph->parameters : graph->results).at[position]);
    if (is_row_major(graph->arena, type.shape, program->placements[i].order)) continue;
    tn_arena_fail(graph->arena, TN_UNIMPLEMENTED,
                  "%s %u, a %s, has a layout, but buffers are row-major outside PJRT; leave the layout out, or "
                  "transpose the array",
                  is_parameter ? "parameter" : "result", position, tn_type_string(graph->arena, type));
  }
  program->placements = NULL;
}

/* The order that undoes the transposes which make a value. */
static tn_ints cheapest_order(const tn_graph *graph, tn_id value) {
  tn_ints permutation = tn_ints_range(graph->arena, 0, tn_shape_of(graph, value).count);
  for (const tn_node *node = tn_graph_node(graph, value); node->op == TN_OP_TRANSPOSE;
       node = tn_graph_node(graph, node->operands[0]))
    permutation = tn_ints_pick(graph->arena, tn_node_ints(node, TN_ATTR_PERMUTATION), permutation);
  return tn_ints_invert(graph->arena, permutation);
}

void tn_apply_layouts(tn_program *program) {
  if (!program->placements) return;
  const tn_graph *old = program->graph;
  tn_arena *arena = old->arena;
  tn_graph *graph = tn_graph_create(arena);
  uint32_t parameter_count = old->parameters.count, count = parameter_count + old->results.count;
  tn_placement *placements = TN_COPY(arena, tn_placement, program->placements, count);
  tn_id *values = TN_NEW(arena, tn_id, count);
  for (uint32_t i = 0; i < parameter_count; i++) {
    tn_type type = tn_type_of(old, old->parameters.at[i]);
    tn_ints order = placements[i].order;
    if (order.count > 0) type.shape = tn_ints_pick(arena, type.shape, order);
    values[i] = tn_transpose(graph, tn_graph_add_parameter(graph, type), tn_ints_invert(arena, order));
  }
  tn_graph_inline(graph, old, values, values + parameter_count);
  for (uint32_t i = parameter_count; i < count; i++) {
    if (placements[i].is_open) placements[i].order = cheapest_order(graph, values[i]);
    tn_graph_add_result(graph, tn_transpose(graph, values[i], placements[i].order));
  }
  program->graph = graph;
  program->placements = placements;
}
