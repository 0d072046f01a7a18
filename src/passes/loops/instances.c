/* Each op's factors tie some dimensions of its tensors together, and a loop ties its state to itself. That sorts all
 * dimensions into classes. A class holds instances if no op needs one of its dimensions whole, and none reduces over it
 * except to vote. Splats join no class, since one serves users that have nothing else in common. */
#include "passes/loops/instances.h"

#include <assert.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "passes/partition/factors.h"
#include "passes/passes.h"

typedef struct {
  uint32_t parent; /* in a union-find forest, whose roots speak for their classes */
  int64_t extent;  /* divides that of every member */
  bool is_whole;
  bool has_longer; /* member than that */
} dimension;

typedef struct {
  tn_arena *arena;
  TN_VEC(dimension) dimensions;
} finder;

static bool is_control(const tn_node *node) { return node->op == TN_OP_WHILE || node->op == TN_OP_CASE; }

static bool may_vote(const tn_node *node) {
  tn_op op = node->op == TN_OP_REDUCE ? tn_region_binary_op(node->regions[0]) : TN_OP_PARAMETER;
  return (op == TN_OP_OR || op == TN_OP_AND) && node->type.dtype == TN_BOOL && node->type.shape.count == 0;
}

/* ---- Classes ---- */

static uint32_t find_class(finder *f, uint32_t member) {
  dimension *all = f->dimensions.at;
  assert(all && member < f->dimensions.count);
  while (all[member].parent != member) member = all[member].parent = all[all[member].parent].parent;
  return member;
}

static dimension *class_of(finder *f, const tn_cut_graph *cut, tn_id value, int dim) {
  return &f->dimensions.at[find_class(f, cut->first_dims[value] + (uint32_t)dim)];
}

static void unite(dimension *kept, dimension *joined) {
  kept->has_longer |= joined->has_longer || kept->extent != joined->extent;
  kept->extent = tn_gcd(kept->extent, joined->extent);
  kept->is_whole |= joined->is_whole;
  joined->parent = kept->parent;
}

static void tie_values(finder *f, const tn_cut_graph *a, tn_id x, const tn_cut_graph *b, tn_id y) {
  if (tn_graph_node(a->graph, x)->is_splat || tn_graph_node(b->graph, y)->is_splat) return;
  for (int d = 0; d < tn_shape_of(a->graph, x).count; d++) unite(class_of(f, a, x, d), class_of(f, b, y, d));
}

static void tie_by_factors(finder *f, const tn_cut_graph *cut, tn_id id) {
  const tn_node *node = tn_graph_node(cut->graph, id);
  tn_factors factors = tn_find_factors(cut->graph, node, f->arena);
  uint32_t *members = tn_ids_unset(f->arena, factors.extents.count);
  bool *is_kept = TN_NEW(f->arena, bool, factors.extents.count);
  for (int t = factors.tensor_count; t-- > 0;) {
    tn_id value = tn_tensor_of(node, id, t);
    for (int d = 0; !tn_graph_node(cut->graph, value)->is_splat && d < tn_shape_of(cut->graph, value).count; d++) {
      int factor = factors.of_dims[t][d];
      dimension *own = class_of(f, cut, value, d);
      if (factor != TN_NO_FACTOR) is_kept[factor] |= t >= node->operand_count || may_vote(node);
      own->is_whole |= factor == TN_NO_FACTOR || !is_kept[factor];
      if (factor == TN_NO_FACTOR) continue;
      own->has_longer |= factors.extents.at[factor] % own->extent != 0;
      own->extent = tn_gcd(own->extent, factors.extents.at[factor]);
      if (members[factor] != TN_NO_ID) unite(own, &f->dimensions.at[find_class(f, members[factor])]);
      members[factor] = own->parent;
    }
  }
}

static tn_cut_graph classify(finder *f, const tn_graph *graph);

/* A stack is tied to its row, whose first dimension has an extent of 1, so that is never cut. */
static void tie_regions(finder *f, const tn_cut_graph *cut, tn_id id) {
  const tn_node *node = tn_graph_node(cut->graph, id);
  bool is_loop = node->op == TN_OP_WHILE;
  tn_cut_graph *regions = cut->regions[id] = TN_NEW(f->arena, tn_cut_graph, node->region_count);
  for (int r = 0; r < node->region_count; r++) {
    const tn_graph *region = node->regions[r];
    regions[r] = classify(f, region);
    for (uint32_t i = 0; i < region->parameters.count; i++) {
      tn_id parameter = region->parameters.at[i];
      tie_values(f, cut, node->operands[i + !is_loop], &regions[r], parameter);
      if (r > 0) tie_values(f, &regions[0], node->regions[0]->parameters.at[i], &regions[r], parameter);
      if (is_loop && (int)i < node->result_count) tie_values(f, cut, id + i, &regions[r], parameter);
    }
    for (uint32_t i = 0; (r > 0 || !is_loop) && i < region->results.count; i++)
      tie_values(f, cut, id + i, &regions[r], region->results.at[i]);
  }
}

static tn_cut_graph classify(finder *f, const tn_graph *graph) {
  uint32_t count = graph->nodes.count;
  tn_cut_graph cut = {graph,
                      tn_graph_count_uses(graph, f->arena),
                      TN_NEW(f->arena, int, count),
                      TN_NEW(f->arena, int, count),
                      TN_NEW(f->arena, tn_cut_graph *, count),
                      TN_NEW(f->arena, uint32_t, count)};
  for (tn_id id = 0; id < count; id++) {
    cut.first_dims[id] = f->dimensions.count;
    for (int d = 0; d < tn_shape_of(graph, id).count; d++)
      TN_PUSH(f->arena, f->dimensions, {f->dimensions.count, tn_shape_of(graph, id).at[d], false, false});
  }
  for (tn_id id = 0; id < count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    if (cut.uses[id] == 0 || node->operand_count == 0 || node->op == TN_OP_RESULT) continue;
    (is_control(node) ? tie_regions : tie_by_factors)(f, &cut, id);
  }
  return cut;
}

/* A value with two dimensions of one class, as all pairs of some points make, mixes its members. */
static void rule_out_pairs(finder *f, const tn_cut_graph *cut) {
  for (tn_id id = 0; id < cut->graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(cut->graph, id);
    for (int d = 0; d < node->type.shape.count; d++) {
      for (int e = 0; e < d; e++)
        class_of(f, cut, id, d)->is_whole |= class_of(f, cut, id, d) == class_of(f, cut, id, e);
    }
    for (int r = 0; cut->regions[id] && r < node->region_count; r++) rule_out_pairs(f, &cut->regions[id][r]);
  }
}

/* The longest that the results have, apart from `taken`; or NULL. */
static const dimension *choose_class(finder *f, const tn_cut_graph *top, const dimension *taken) {
  const dimension *best = NULL;
  for (uint32_t i = 0; i < top->graph->results.count; i++) {
    tn_id result = top->graph->results.at[i];
    for (int d = 0; d < tn_shape_of(top->graph, result).count; d++) {
      const dimension *own = class_of(f, top, result, d);
      if (own != taken && !own->is_whole && own->extent > (best ? best->extent : 1)) best = own;
    }
  }
  return best;
}

static int find_dim(finder *f, const tn_cut_graph *cut, tn_id value, const dimension *class) {
  int dim = tn_shape_of(cut->graph, value).count - 1;
  while (dim >= 0 && class_of(f, cut, value, dim) != class) dim--;
  return dim;
}

static void mark_dims(finder *f, const tn_cut_graph *cut, const dimension *outer, const dimension *inner) {
  for (tn_id id = 0; id < cut->graph->nodes.count; id++) {
    cut->dims[id] = find_dim(f, cut, id, outer);
    cut->inner_dims[id] = find_dim(f, cut, id, inner);
    for (int r = 0; cut->regions[id] && r < tn_graph_node(cut->graph, id)->region_count; r++)
      mark_dims(f, &cut->regions[id][r], outer, inner);
  }
}

/* ---- Nests ---- */

/* Only a broadcast may bring together a value that has just the inner dimension and one that has the outer. */
static bool can_merge_ops(const tn_cut_graph *cut) {
  for (tn_id id = 0; id < cut->graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(cut->graph, id);
    if (cut->uses[id] == 0 || node->op == TN_OP_RESULT || node->op == TN_OP_BROADCAST) continue;
    bool has_outer = false, has_only_inner = false;
    for (int t = 0; t < node->operand_count + node->result_count; t++) {
      tn_id value = tn_tensor_of(node, id, t);
      has_outer |= cut->dims[value] >= 0;
      has_only_inner |= cut->dims[value] < 0 && cut->inner_dims[value] >= 0;
    }
    if (node->op == TN_OP_CONSTANT ? has_outer || has_only_inner : has_outer && has_only_inner && !is_control(node))
      return false;
    for (int r = 0; cut->regions[id] && r < node->region_count; r++) {
      if (!can_merge_ops(&cut->regions[id][r])) return false;
    }
  }
  return true;
}

static bool can_merge(const tn_cut_graph *top) {
  bool can = can_merge_ops(top);
  for (uint32_t i = 0; i < top->graph->results.count; i++)
    can &= (top->dims[top->graph->results.at[i]] >= 0) == (top->inner_dims[top->graph->results.at[i]] >= 0);
  return can;
}

/* ---- Votes ---- */

bool tn_is_vote(const tn_cut_graph *cut, const tn_node *node) {
  return may_vote(node) && cut->dims[node->operands[0]] >= 0;
}

/* Whether the loop goes on while any instance is active, and a trip changes nothing of one that is not. That is so if
 * the body simplifies to nothing once no instance is active. */
static bool freezes_finished(const tn_node *loop, tn_arena *arena) {
  tn_graph activity = *loop->regions[0], *trip = tn_graph_create(arena), *idle = tn_graph_create(arena);
  const tn_node *any = tn_graph_node(&activity, activity.results.at[0]);
  if (!may_vote(any) || tn_region_binary_op(any->regions[0]) != TN_OP_OR) return false;
  tn_id *arguments = TN_NEW(arena, tn_id, loop->operand_count + 1), *next = TN_NEW(arena, tn_id, loop->result_count);
  for (int i = 0; i < loop->operand_count; i++) {
    tn_graph_add_parameter(trip, tn_type_of(&activity, activity.parameters.at[i]));
    arguments[i] = tn_graph_add_parameter(idle, tn_type_of(&activity, activity.parameters.at[i]));
  }
  tn_id is_active;
  activity.results = (tn_ids){(tn_id *)any->operands, 1, 1};
  tn_graph_inline(trip, &activity, trip->parameters.at, &is_active);
  tn_graph_inline(trip, loop->regions[1], trip->parameters.at, next);
  trip->results = (tn_ids){next, (uint32_t)loop->result_count, 0};

  is_active = tn_graph_storage(trip, is_active);
  arguments[loop->operand_count] = tn_splat(idle, tn_type_of(trip, is_active), 0);
  tn_graph given = tn_graph_cut_at(trip, &(tn_ids){&is_active, 1, 1}, arena);
  tn_id *idle_next = TN_NEW(arena, tn_id, loop->result_count);
  tn_graph_inline_with(idle, &given, arguments, tn_simplify, NULL, idle_next);
  bool is_frozen = true;
  for (int i = 0; i < loop->result_count; i++)
    is_frozen &= idle_next[i] == arguments[trip->parameters.at[i] == is_active ? loop->operand_count : i];
  return is_frozen;
}

/* A vote that only ends such a loop need not be taken. */
static bool needs_votes(const tn_cut_graph *cut, tn_id needless, tn_arena *arena) {
  for (tn_id id = 0; id < cut->graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(cut->graph, id);
    if (cut->uses[id] > 0 && id != needless && tn_is_vote(cut, node)) return true;
    for (int r = 0; cut->regions[id] && r < node->region_count; r++) {
      bool is_needless = node->op == TN_OP_WHILE && r == 0 && freezes_finished(node, arena);
      if (needs_votes(&cut->regions[id][r], is_needless ? node->regions[0]->results.at[0] : TN_NO_ID, arena))
        return true;
    }
  }
  return false;
}

tn_instances tn_find_instances(const tn_graph *graph, tn_arena *arena) {
  finder f = {.arena = arena};
  tn_instances found = {.top = classify(&f, graph)};
  rule_out_pairs(&f, &found.top);
  const dimension *outer = choose_class(&f, &found.top, NULL), *inner = choose_class(&f, &found.top, outer);
  mark_dims(&f, &found.top, outer, inner);
  found.extent = outer ? outer->extent : 1;
  found.inner_extent =
      outer && inner && !outer->has_longer && !inner->has_longer && can_merge(&found.top) ? inner->extent : 1;
  for (uint32_t i = 0; found.inner_extent > 1 && i < graph->results.count; i++)
    found.is_inner_major |= found.top.inner_dims[graph->results.at[i]] < found.top.dims[graph->results.at[i]];
  found.has_votes = needs_votes(&found.top, TN_NO_ID, arena);
  return found;
}
