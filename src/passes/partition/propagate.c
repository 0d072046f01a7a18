/* Every op, and every edge into or out of a region, is a link among a few wishes. A link picks splits for its factors
 * from what its wishes have so far, and offers those to all of them. Wishes are only ever refined, so sweeping ends. */
#include "passes/partition/propagate.h"

typedef struct {
  tn_factors factors;
  tn_wish **wishes; /* by tensor */
  tn_ints order;    /* the largest tensor first, since it is the dearest to move */
  const bool *is_reduced;
  bool is_plain; /* all its tensors lie alike, so it has no conflict of its own */
} link;

typedef struct {
  tn_arena *arena;
  const tn_likenesses *likenesses;
  TN_VEC(link) links;
} propagation;

static bool is_control(const tn_node *node) { return node->op == TN_OP_WHILE || node->op == TN_OP_CASE; }

/* Any tile of it costs nothing to make, so it stays whole, and carries no sharding from one of its users to another. */
static bool is_free(const tn_graph *graph, const tn_node *node) {
  while (node->op == TN_OP_BROADCAST) node = tn_graph_node(graph, node->operands[0]);
  return node->op == TN_OP_CONSTANT || node->op == TN_OP_IOTA || node->type.shape.count == 0;
}

static tn_wishes create_wishes(const tn_graph *graph, tn_arena *arena) {
  uint32_t count = graph->nodes.count;
  tn_wishes wishes = {TN_NEW(arena, tn_wish, count), TN_NEW(arena, tn_factors, count),
                      TN_NEW(arena, tn_wishes *, count)};
  for (tn_id id = 0; id < count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    wishes.of[id].sharding =
        (tn_sharding){tn_tiling_whole(arena, node->type.shape.count), is_free(graph, node) ? 0 : UINT64_MAX};
    if (node->op == TN_OP_SHARD || node->op == TN_OP_TO_GLOBAL) wishes.of[id].sharding = tn_node_sharding(node, arena);
    if (!is_control(node)) continue;
    wishes.regions[id] = TN_NEW(arena, tn_wishes, node->region_count);
    for (int r = 0; r < node->region_count; r++) wishes.regions[id][r] = create_wishes(node->regions[r], arena);
  }
  return wishes;
}

/* ---- What is local ---- */

static bool find_local_values(const tn_graph *graph, tn_wishes *wishes, bool is_all_local);

/* Participants may take different ways through a loop or a branch that anything local goes into or comes out of, so
 * nothing in it may be split. */
static bool is_local_control(const tn_node *node, tn_wishes *regions, bool has_local_operand) {
  bool is_local = has_local_operand;
  for (int r = 0; !is_local && r < node->region_count; r++)
    is_local = find_local_values(node->regions[r], &regions[r], false);
  for (int r = 0; is_local && r < node->region_count; r++) find_local_values(node->regions[r], &regions[r], true);
  return is_local;
}

/* Returns whether any result is local. */
static bool find_local_values(const tn_graph *graph, tn_wishes *wishes, bool is_all_local) {
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    bool is_local = is_all_local;
    for (int i = 0; i < node->operand_count; i++) is_local |= wishes->of[node->operands[i]].is_local;
    is_local |= node->op == TN_OP_TO_LOCAL || node->op == TN_OP_PARTICIPANT || node->op == TN_OP_EXCHANGE ||
                node->op == TN_OP_RECEIVE;
    if (node->op == TN_OP_TO_GLOBAL) is_local = is_all_local || tn_node_int(node, TN_ATTR_IS_NESTED);
    if (is_control(node)) is_local = is_local_control(node, wishes->regions[id], is_local);
    if (node->type.dtype == TN_TOKEN && !is_control(node)) is_local = is_all_local; /* it holds nothing that differs */
    wishes->of[id].is_local = is_local;
    if (is_local) wishes->of[id].sharding = (tn_sharding){tn_tiling_whole(graph->arena, node->type.shape.count), 0};
  }
  bool has_local_result = false;
  for (uint32_t i = 0; i < graph->results.count; i++) has_local_result |= wishes->of[graph->results.at[i]].is_local;
  return has_local_result;
}

/* ---- Links ---- */

static void link_alike(propagation *p, tn_ints shape, tn_wish *first, tn_wish *second) {
  if (shape.count == 0 || first->is_local || second->is_local) return;
  tn_wish **wishes = TN_COPY(p->arena, tn_wish *, ((tn_wish *[]){first, second}), 2);
  TN_PUSH(p->arena, p->links,
          {tn_identity_factors(shape, 2, p->arena), wishes, tn_ints_range(p->arena, 0, 2), .is_plain = true});
}

static void link_op(propagation *p, const tn_graph *graph, tn_wishes *wishes, tn_id id) {
  const tn_node *node = tn_graph_node(graph, id);
  tn_factors factors = wishes->factors[id] = tn_find_factors(graph, node, p->arena);
  if (factors.extents.count == 0) return;
  link added = {factors, TN_NEW(p->arena, tn_wish *, factors.tensor_count),
                .is_plain = node->op != TN_OP_DOT && node->op != TN_OP_RAGGED_DOT && node->op != TN_OP_CONVOLUTION &&
                            node->op != TN_OP_GATHER && node->op != TN_OP_SCATTER};
  int64_t *order = TN_NEW(p->arena, int64_t, factors.tensor_count),
          *sizes = TN_NEW(p->arena, int64_t, factors.tensor_count);
  tn_tiling *tilings = TN_NEW(p->arena, tn_tiling, factors.tensor_count);
  for (int t = 0; t < factors.tensor_count; t++) {
    tn_id value = t < node->operand_count ? node->operands[t] : id + (tn_id)(t - node->operand_count);
    added.wishes[t] = &wishes->of[value];
    tilings[t] = wishes->of[value].sharding.tiling;
    sizes[t] = tn_elements_of(graph, value);
    int place = t;
    for (; !added.is_plain && place > 0 && sizes[order[place - 1]] < sizes[t]; place--) order[place] = order[place - 1];
    order[place] = t;
  }
  added.order = (tn_ints){order, factors.tensor_count};
  added.is_reduced = tn_factors_find_reduced(&factors, tilings, node->operand_count, p->arena);
  TN_PUSH(p->arena, p->links, added);
}

static void link_graph(propagation *p, const tn_graph *graph, tn_wishes *wishes);

static void link_control(propagation *p, const tn_graph *graph, tn_wishes *wishes, tn_id id) {
  const tn_node *node = tn_graph_node(graph, id);
  bool is_loop = node->op == TN_OP_WHILE;
  for (int r = 0; r < node->region_count; r++) {
    const tn_graph *region = node->regions[r];
    tn_wishes *inner = &wishes->regions[id][r];
    for (uint32_t i = 0; i < region->parameters.count; i++) {
      tn_id parameter = region->parameters.at[i];
      link_alike(p, tn_shape_of(region, parameter), &wishes->of[node->operands[i + !is_loop]], &inner->of[parameter]);
      if (is_loop && (int)i < node->result_count)
        link_alike(p, tn_shape_of(region, parameter), &inner->of[parameter], &wishes->of[id + i]);
    }
    link_graph(p, region, inner);
    for (int i = 0; i < node->result_count && !(is_loop && r == 0); i++) {
      link_alike(p, node->types[i].shape, &inner->of[region->results.at[i]], &wishes->of[id + (tn_id)i]);
    }
  }
}

/* Even a value that is free to make follows the one that it should lie like. */
static void link_likenesses(propagation *p, const tn_graph *graph, tn_wishes *wishes) {
  for (uint32_t i = 0; i < p->likenesses->count; i++) {
    tn_likeness pair = p->likenesses->at[i];
    if (pair.graph != graph) continue;
    if (is_free(graph, tn_graph_node(graph, pair.first))) wishes->of[pair.first].sharding.open_dims = UINT64_MAX;
    if (is_free(graph, tn_graph_node(graph, pair.second))) wishes->of[pair.second].sharding.open_dims = UINT64_MAX;
    link_alike(p, tn_shape_of(graph, pair.first), &wishes->of[pair.first], &wishes->of[pair.second]);
  }
}

static void link_graph(propagation *p, const tn_graph *graph, tn_wishes *wishes) {
  link_likenesses(p, graph, wishes);
  const uint32_t *uses = tn_graph_count_uses(graph, p->arena);
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    if (uses[id] == 0 || node->op == TN_OP_RESULT) continue;
    if (node->op == TN_OP_SHARD || node->op == TN_OP_TO_LOCAL) {
      tn_wish *stated = node->op == TN_OP_SHARD
                            ? &wishes->of[id]
                            : TN_COPY(p->arena, tn_wish, &(tn_wish){.sharding = tn_node_sharding(node, p->arena)}, 1);
      link_alike(p, tn_shape_of(graph, node->operands[0]), stated, &wishes->of[node->operands[0]]);
    } else if (!wishes->of[id].is_local) {
      (is_control(node) ? link_control : link_op)(p, graph, wishes, id);
    }
  }
}

/* ---- Sweeps ---- */

static bool offer(tn_wish *wish, int dim, tn_split split, tn_arena *arena, tn_arena *scratch) {
  tn_tiling tiling = wish->sharding.tiling;
  bool is_open = dim >= 64 || (wish->sharding.open_dims >> dim & 1);
  if (!is_open || wish->is_local || split.count <= tiling.dims[dim].count || !tn_split_refines(split, tiling.dims[dim]))
    return false;
  tn_split others = tn_tiling_tiles(scratch, tn_tiling_with(scratch, tiling, dim, tiling.addends));
  if (!tn_splits_are_independent(split, others)) return false;
  wish->sharding.tiling = tn_tiling_with(arena, tiling, dim, (tn_split){split.count, tn_ints_copy(arena, split.parts)});
  return true;
}

/* Factors that reach the results are settled first, since splitting the others costs a reduction. */
static bool apply(const link *l, tn_arena *arena, tn_arena *scratch) {
  const tn_factors *factors = &l->factors;
  tn_tiling *tilings = TN_NEW(scratch, tn_tiling, factors->tensor_count);
  bool has_changed = false;
  for (int round = 0; round < (l->is_reduced ? 2 : 1); round++) {
    for (int t = 0; t < factors->tensor_count; t++) tilings[t] = l->wishes[t]->sharding.tiling;
    const tn_split *splits = tn_factors_choose(factors, tilings, l->order, round == 0 ? l->is_reduced : NULL, scratch);
    for (int t = 0; t < factors->tensor_count; t++) {
      for (int d = 0; d < tilings[t].rank; d++) {
        int f = factors->of_dims[t][d];
        if (f != TN_NO_FACTOR) has_changed |= offer(l->wishes[t], d, splits[f], arena, scratch);
      }
    }
  }
  return has_changed;
}

/* Forwards and then backwards. */
static bool sweep(propagation *p, bool only_plain) {
  bool has_changed = false;
  tn_arena *scratch = tn_arena_create_scratch(p->arena);
  for (uint32_t i = 0, count = p->links.count; i < 2 * count; i++) {
    const link *l = &p->links.at[i < count ? i : 2 * count - 1 - i];
    if (l->is_plain || !only_plain) has_changed |= apply(l, p->arena, scratch);
  }
  tn_arena_destroy(scratch);
  return has_changed;
}

tn_wishes tn_propagate(const tn_program *program, tn_arena *arena, const tn_wish **out_results) {
  const tn_graph *graph = program->graph;
  propagation p = {arena, &program->likenesses, .links = {0}};
  tn_wishes wishes = create_wishes(graph, arena);
  for (uint32_t i = 0; i < graph->parameters.count; i++)
    wishes.of[graph->parameters.at[i]].sharding = program->shardings[i];
  find_local_values(graph, &wishes, false);
  link_graph(&p, graph, &wishes);
  tn_wish *results = TN_NEW(arena, tn_wish, graph->results.count);
  for (uint32_t i = 0; i < graph->results.count; i++) {
    results[i].sharding = program->shardings[graph->parameters.count + i];
    link_alike(&p, tn_shape_of(graph, graph->results.at[i]), &wishes.of[graph->results.at[i]], &results[i]);
  }
  while (sweep(&p, true)) continue;
  while (sweep(&p, false)) continue;
  *out_results = results;
  return wishes;
}
