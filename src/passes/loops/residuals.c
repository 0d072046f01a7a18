/* The choice is a minimum cut, with costs in bytes of memory traffic. A value has two vertices, and the backward part
 * is the sink's side:
 *
 *     source --recompute--> made --save--> at hand --> made, of each user, or the sink if the backward part uses it
 *
 * So a value that is at hand there is either saved, or made again from operands that are at hand too. */
#include "passes/loops/residuals.h"

#include <math.h>

#include "kernel/lower/view.h"
#include "passes/loops/min_cut.h"

/* Beside its traffic, a saved byte takes room for as long as both parts run. A fused op costs little of a pass. */
static const double ROOM_COST = 0.5, FUSED_COST = 1.0 / 32, COSTLY_FUSED_COST = 1.0 / 4;

typedef struct {
  bool is_forward;      /* the forward part could compute it */
  bool is_free;         /* both parts have it at no cost */
  bool is_hook;         /* it exists only inside an attention */
  bool is_stored_early; /* the forward part has it in memory anyway */
  bool is_stored_late;  /* the backward part needs it in memory */
} facts;

static bool is_fusable(const tn_node *node) {
  return node->result_count == 1 && (tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) || node->op == TN_OP_REDUCE ||
                                     (node->operand_count == 0 && node->op != TN_OP_PARAMETER));
}

static facts *find_facts(const tn_graph *joint, const uint32_t *forward_uses, const tn_visibility *visibilities,
                         tn_arena *arena) {
  facts *all = TN_NEW(arena, facts, joint->nodes.count);
  const uint32_t *uses = tn_graph_count_uses(joint, arena);
  for (tn_id id = 0; id < joint->nodes.count; id++) {
    const tn_node *node = tn_graph_node(joint, id);
    facts *own = &all[id];
    /* A copy that only the backward part has is a barrier, which asks for what follows it to be computed again. */
    own->is_forward = forward_uses[id] > 0 || node->op == TN_OP_RESULT || (is_fusable(node) && node->op != TN_OP_COPY);
    own->is_free = node->op == TN_OP_UNDEFINED;
    if (node->op == TN_OP_PARAMETER) {
      own->is_forward = visibilities[tn_node_int(node, TN_ATTR_INDEX)] != TN_SEEN_BY_BACKWARD;
      own->is_free = visibilities[tn_node_int(node, TN_ATTR_INDEX)] == TN_SEEN_BY_BOTH;
    }
    own->is_hook = node->op == TN_OP_SCORES;
    own->is_stored_early = !is_fusable(node) && node->op != TN_OP_PARAMETER;
    for (int i = 0; uses[id] > 0 && i < node->operand_count; i++) {
      own->is_forward &= all[node->operands[i]].is_forward;
      own->is_hook |= all[node->operands[i]].is_hook && is_fusable(node);
      facts *base = &all[tn_view_base(joint, node->operands[i])];
      if (!is_fusable(node)) *(forward_uses[id] > 0 ? &base->is_stored_early : &base->is_stored_late) = true;
    }
    own->is_forward &= uses[id] > 0;
  }
  return all;
}

static double cost_to_save(const tn_node *node, facts own) {
  if (own.is_hook) return INFINITY;
  double passes = node->op == TN_OP_PARAMETER ? 3 : own.is_stored_early ? 1 : 2; /* a parameter is copied */
  return (passes + ROOM_COST) * (double)tn_type_bytes(node->type);
}

static double cost_to_recompute(const tn_graph *joint, const tn_node *node, facts own, bool is_computed_anyway) {
  if (!is_fusable(node)) return INFINITY;
  if (!is_computed_anyway || own.is_hook || node->operand_count == 0 || tn_view_is_static(node->op)) return 0;
  double size_bytes = (double)tn_type_bytes(node->type);
  if (node->op == TN_OP_REDUCE) return (double)tn_type_bytes(tn_type_of(joint, node->operands[0]));
  return size_bytes * (own.is_stored_late ? 2 : tn_op_is(node->op, TN_COSTLY) ? COSTLY_FUSED_COST : FUSED_COST);
}

static tn_id made(tn_id value) { return 2 * value; }
static tn_id at_hand(tn_id value) { return 2 * value + 1; }

tn_ids tn_choose_residuals(const tn_graph *joint, uint32_t forward_count, const tn_visibility *visibilities,
                           tn_arena *arena) {
  tn_graph forward = *joint;
  forward.results.count = forward_count;
  const uint32_t *forward_uses = tn_graph_count_uses(&forward, arena), *uses = tn_graph_count_uses(joint, arena);
  const facts *all = find_facts(joint, forward_uses, visibilities, arena);
  tn_id source = made(joint->nodes.count), sink = at_hand(joint->nodes.count);
  tn_network network = {arena, .vertex_count = sink + 1};
  for (tn_id id = 0; id < joint->nodes.count; id++) {
    const tn_node *node = tn_graph_node(joint, id);
    for (int i = 0; uses[id] > 0 && i < node->operand_count; i++) {
      if (all[node->operands[i]].is_forward)
        tn_network_add_edge(&network, at_hand(node->operands[i]), all[id].is_forward ? made(id) : sink, INFINITY);
    }
    if (!all[id].is_forward || all[id].is_free) continue;
    tn_network_add_edge(&network, source, made(id), cost_to_recompute(joint, node, all[id], forward_uses[id] > 0));
    tn_network_add_edge(&network, made(id), at_hand(id), cost_to_save(node, all[id]));
  }
  for (uint32_t i = forward_count; i < joint->results.count; i++)
    tn_network_add_edge(&network, at_hand(joint->results.at[i]), sink, INFINITY);

  const bool *stays_forward = tn_network_cut(&network, source, sink);
  tn_ids saved = {0};
  for (tn_id id = 0; id < joint->nodes.count; id++) {
    if (all[id].is_forward && !all[id].is_free && stays_forward[made(id)] && !stays_forward[at_hand(id)])
      TN_PUSH(arena, saved, id);
  }
  return saved;
}
