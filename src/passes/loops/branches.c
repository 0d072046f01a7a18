/* Slims a case. A result needs no place of its own if it is unused, if every branch passes on one operand for it, or if
 * every branch gives it the value of an earlier one. */
#include "graph/build.h"
#include "passes/loops/loops.h"
#include "passes/passes.h"

static bool are_alike(const tn_node *node, int i, int j) {
  bool are = true;
  for (int r = 0; r < node->region_count; r++)
    are &= node->regions[r]->results.at[i] == node->regions[r]->results.at[j];
  return are;
}

/* The operand that it always is, or TN_NO_ID. */
static tn_id find_passed(const tn_node *node, int i) {
  tn_id position = tn_ids_find(&node->regions[0]->parameters, node->regions[0]->results.at[i]);
  for (int r = 1; r < node->region_count && position != TN_NO_ID; r++) {
    if (node->regions[r]->results.at[i] != node->regions[r]->parameters.at[position]) position = TN_NO_ID;
  }
  return position == TN_NO_ID ? TN_NO_ID : node->operands[position + 1];
}

/* Adds the case with only these results, and the operands that they or its effects need. Returns the first. */
static tn_id add_slim(tn_graph *graph, const tn_node *node, const tn_ids *kept) {
  tn_arena *arena = graph->arena;
  tn_graph *old = TN_NEW(arena, tn_graph, node->region_count);
  bool *is_needed = TN_NEW(arena, bool, node->operand_count);
  for (int r = 0; r < node->region_count; r++) {
    old[r] = *node->regions[r];
    old[r].results = (tn_ids){0};
    for (uint32_t i = 0; i < kept->count; i++)
      TN_PUSH(arena, old[r].results, node->regions[r]->results.at[kept->at[i]]);
    const uint32_t *uses = tn_graph_count_uses(&old[r], arena);
    for (int i = 1; i < node->operand_count; i++) is_needed[i] |= uses[old[r].parameters.at[i - 1]] > 0;
  }
  tn_ids operands = {0};
  TN_PUSH(arena, operands, node->operands[0]);
  for (int i = 1; i < node->operand_count; i++) {
    if (is_needed[i]) TN_PUSH(arena, operands, node->operands[i]);
  }
  const tn_graph **regions = TN_NEW(arena, const tn_graph *, node->region_count);
  tn_id *arguments = tn_ids_unset(arena, (size_t)node->operand_count), *results = TN_NEW(arena, tn_id, kept->count);
  for (int r = 0; r < node->region_count; r++) {
    tn_graph *region = tn_graph_create(arena);
    for (int i = 1; i < node->operand_count; i++) {
      if (is_needed[i]) arguments[i] = tn_graph_add_parameter(region, tn_type_of(graph, node->operands[i]));
    }
    tn_graph_inline(region, &old[r], arguments + 1, results);
    for (uint32_t i = 0; i < kept->count; i++) tn_graph_add_result(region, results[i]);
    regions[r] = region;
  }
  tn_type *types = TN_NEW(arena, tn_type, kept->count);
  for (uint32_t i = 0; i < kept->count; i++) types[i] = node->types[kept->at[i]];
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_CASE,
                                        .operands = operands.at,
                                        .operand_count = (int)operands.count,
                                        .regions = regions,
                                        .region_count = node->region_count,
                                        .types = types,
                                        .result_count = (int)kept->count});
}

bool tn_simplify_case(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  int64_t branch = 0;
  if (node->region_count == 1 || tn_graph_is_integer(graph, node->operands[0], &branch)) {
    if (branch < 0 || branch >= node->region_count) branch = node->region_count - 1;
    tn_graph_inline(graph, node->regions[branch], node->operands + 1, out_results);
    return true;
  }
  tn_ids kept = {0};
  uint32_t *places = tn_ids_unset(graph->arena, (size_t)node->result_count);
  for (int i = 0; i < node->result_count; i++) {
    bool carries_effects = i == 0 && node->has_effect;
    out_results[i] = carries_effects ? TN_NO_ID : find_passed(node, i);
    bool is_used = carries_effects || tn_count_own_uses(node, rewriter->old_uses + rewriter->old_id, i) > 0;
    if (out_results[i] != TN_NO_ID || !is_used) continue;
    for (places[i] = 0; places[i] < kept.count && !are_alike(node, i, (int)kept.at[places[i]]);) places[i]++;
    if (places[i] == kept.count) TN_PUSH(graph->arena, kept, (tn_id)i);
  }
  if ((int)kept.count == node->result_count) return false;
  tn_id first = kept.count > 0 ? add_slim(graph, node, &kept) : TN_NO_ID;
  for (int i = 0; i < node->result_count; i++) {
    if (places[i] != TN_NO_ID) out_results[i] = first + places[i];
  }
  return true;
}
