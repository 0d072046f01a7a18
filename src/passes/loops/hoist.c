/* Moves out of a loop's body what is the same on every trip.
 *
 * Only what the body would store anyway, or what is costly, is moved: the rest is free where it is used. The pass comes
 * last, so that it sees the copies that arrange operands. It changes no view, and so no layout that a template reads.
 */
#include "kernel/lower/view.h"
#include "passes/fuse/fuse.h"
#include "passes/passes.h"

/* What is moved stays alive for the whole loop. */
enum { MOST_HOISTED_BYTES = 32 << 20 };

/* A loop that might not end must not run unless the body does. */
static bool surely_ends(const tn_node *node) {
  for (int i = 0; i < node->region_count; i++) {
    for (tn_id id = 0; id < node->regions[i]->nodes.count; id++) {
      if (!surely_ends(tn_graph_node(node->regions[i], id))) return false;
    }
  }
  return node->op != TN_OP_WHILE || tn_node_ints(node, TN_ATTR_TRIP_COUNT).count > 0;
}

static const bool *find_varying(const tn_node *loop, tn_arena *scratch) {
  const tn_graph *body = loop->regions[1];
  bool *varies = TN_NEW(scratch, bool, body->nodes.count);
  for (int i = 0; i < loop->operand_count; i++)
    varies[body->parameters.at[i]] = i < loop->result_count || tn_row_step(loop, i) != 0;
  for (tn_id id = 0; id < body->nodes.count; id++) {
    const tn_node *node = tn_graph_node(body, id);
    for (int i = 0; i < node->operand_count; i++) varies[id] |= varies[node->operands[i]];
    varies[id] = varies[id] || node->op == TN_OP_SCORES || !surely_ends(node);
  }
  return varies;
}

/* Templates read through static views and through the pads of images. */
static bool is_worth_moving(const tn_node *node, bool is_root) {
  if (node->operand_count == 0 || tn_view_is_static(node->op) || node->op == TN_OP_PAD) return false;
  return is_root || node->op == TN_OP_COPY || tn_op_is(node->op, TN_COSTLY);
}

/* Going from users to operands, takes the first values that do not vary. One that the body overwrites stays, since it
 * would have to be copied on each trip. */
static tn_ids choose_hoisted(const tn_node *loop, const tn_target *target, tn_arena *scratch) {
  const tn_graph *body = loop->regions[1];
  const bool *varies = find_varying(loop, scratch), *is_root = tn_choose_roots(body, target, true, scratch).is_root;
  bool *is_needed = TN_NEW(scratch, bool, body->nodes.count),
       *is_overwritten = TN_NEW(scratch, bool, body->nodes.count);
  for (uint32_t i = 0; i < body->results.count; i++) is_needed[body->results.at[i]] = true;
  tn_ids hoisted = {0};
  int64_t spare_bytes = target->team == TN_SCOPE_NONE ? MOST_HOISTED_BYTES : tn_team_local_bytes(target, target->team);
  for (tn_id id = body->nodes.count; id-- > 0;) {
    const tn_node *node = tn_graph_node(body, id);
    if (!is_needed[id]) continue;
    if (!varies[id] && !is_overwritten[tn_graph_storage(body, id)] && is_worth_moving(node, is_root[id]) &&
        tn_type_bytes(node->type) <= spare_bytes) {
      spare_bytes -= tn_type_bytes(node->type);
      TN_PUSH(scratch, hoisted, id);
      continue;
    }
    for (int i = 0; i < node->operand_count; i++) {
      is_needed[node->operands[i]] = true;
      is_overwritten[tn_graph_storage(body, node->operands[i])] |= tn_may_overwrite(body, node, i);
    }
  }
  return hoisted;
}

/* The context has, for each old node, what stands for it or TN_NO_ID. The node is added all the same, since only
 * some of its results may have moved. */
static bool substitute(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const tn_id *substitutes = (const tn_id *)rewriter->context + rewriter->old_id;
  bool has_any = false;
  for (int i = 0; i < node->result_count; i++) has_any |= substitutes[i] != TN_NO_ID;
  if (!has_any) return false;
  tn_graph_add_all(rewriter->graph, node, out_results);
  for (int i = 0; i < node->result_count; i++) {
    if (substitutes[i] != TN_NO_ID) out_results[i] = substitutes[i];
  }
  return true;
}

/* The region with a parameter for each of the operands. The last of them stand for the `replaced` nodes. */
static const tn_graph *widen(const tn_graph *graph, const tn_ids *operands, const tn_graph *old, tn_ids replaced,
                             tn_arena *scratch) {
  tn_graph *region = tn_graph_create(graph->arena);
  for (uint32_t i = 0; i < operands->count; i++) {
    tn_graph_add_parameter(region, i < old->parameters.count ? tn_type_of(old, old->parameters.at[i])
                                                             : tn_type_of(graph, operands->at[i]));
  }
  tn_id *substitutes = tn_ids_unset(scratch, old->nodes.count), *results = TN_NEW(scratch, tn_id, old->results.count);
  for (uint32_t i = 0; i < replaced.count; i++)
    substitutes[replaced.at[i]] = region->parameters.at[old->parameters.count + i];
  tn_graph_inline_with(region, old, region->parameters.at, substitute, substitutes, results);
  for (uint32_t i = 0; i < old->results.count; i++) tn_graph_add_result(region, results[i]);
  return region;
}

bool tn_hoist_invariants(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_WHILE || node->has_effect) return false; /* a loop that talks to the host waits for it anyway */
  tn_graph *graph = rewriter->graph;
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  const tn_graph *body = node->regions[1];
  tn_ids hoisted = choose_hoisted(node, rewriter->context, scratch);
  if (hoisted.count > 0) {
    tn_ids operands = {0};
    for (int i = 0; i < node->operand_count; i++) TN_PUSH(scratch, operands, node->operands[i]);
    for (uint32_t i = 0; i < hoisted.count; i++) TN_PUSH(scratch, operands, TN_NO_ID);
    tn_graph moved = *body;
    moved.results = hoisted;
    tn_graph_inline(graph, &moved, node->operands, operands.at + node->operand_count);
    const tn_graph *regions[] = {widen(graph, &operands, node->regions[0], (tn_ids){0}, scratch),
                                 widen(graph, &operands, body, hoisted, scratch)};
    tn_node loop = *node;
    loop.operands = operands.at;
    loop.operand_count = (int)operands.count;
    loop.regions = regions;
    tn_simplify_while(rewriter, &loop, out_results);
  }
  tn_arena_destroy(scratch);
  return hoisted.count > 0;
}
