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
} dimension;

typedef struct {
  tn_arena *arena;
  TN_VEC(dimension) dimensions;
} finder;

static bool is_control(const tn_node *node) { return node->op == TN_OP_WHILE || node->op == TN_OP_CASE; }

/* An op's tensors are its operands, and then its results. */
static tn_id tensor_of(const tn_node *node, tn_id id, int tensor) {
  return tensor < node->operand_count ? node->operands[tensor] : id + (tn_id)(tensor - node->operand_count);
}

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
    tn_id value = tensor_of(node, id, t);
    for (int d = 0; !tn_graph_node(cut->graph, value)->is_splat && d < tn_shape_of(cut->graph, value).count; d++) {
      int factor = factors.of_dims[t][d];
      dimension *own = class_of(f, cut, value, d);
      if (factor != TN_NO_FACTOR) is_kept[factor] |= t >= node->operand_count || may_vote(node);
      own->is_whole |= factor == TN_NO_FACTOR || !is_kept[factor];
      if (factor == TN_NO_FACTOR) continue;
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
  tn_cut_graph cut = {graph, tn_graph_count_uses(graph, f->arena), TN_NEW(f->arena, int, count),
                      TN_NEW(f->arena, tn_cut_graph *, count), TN_NEW(f->arena, uint32_t, count)};
  for (tn_id id = 0; id < count; id++) {
    cut.first_dims[id] = f->dimensions.count;
    for (int d = 0; d < tn_shape_of(graph, id).count; d++)
      TN_PUSH(f->arena, f->dimensions, {f->dimensions.count, tn_shape_of(graph, id).at[d], false});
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

/* The longest that the results have, or NULL. */
static const dimension *choose_class(finder *f, const tn_cut_graph *top) {
  const dimension *best = NULL;
  for (uint32_t i = 0; i < top->graph->results.count; i++) {
    tn_id result = top->graph->results.at[i];
    for (int d = 0; d < tn_shape_of(top->graph, result).count; d++) {
      const dimension *own = class_of(f, top, result, d);
      if (!own->is_whole && own->extent > (best ? best->extent : 1)) best = own;
    }
  }
  return best;
}

static void mark_dims(finder *f, const tn_cut_graph *cut, const dimension *chosen) {
  for (tn_id id = 0; id < cut->graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(cut->graph, id);
    cut->dims[id] = node->type.shape.count - 1;
    while (cut->dims[id] >= 0 && class_of(f, cut, id, cut->dims[id]) != chosen) cut->dims[id]--;
    for (int r = 0; cut->regions[id] && r < node->region_count; r++) mark_dims(f, &cut->regions[id][r], chosen);
  }
}

/* ---- Votes ---- */

static bool is_vote(const tn_cut_graph *cut, const tn_node *node) {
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
    if (cut->uses[id] > 0 && id != needless && is_vote(cut, node)) return true;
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
  const dimension *chosen = choose_class(&f, &found.top);
  mark_dims(&f, &found.top, chosen);
  found.extent = chosen ? chosen->extent : 1;
  found.has_votes = needs_votes(&found.top, TN_NO_ID, arena);
  return found;
}

/* ---- One instance ---- */

typedef struct {
  const tn_cut_graph *cut;
  int64_t count;
  bool has_votes;
} cutter;

static tn_type cut_type(tn_type type, int dim, int64_t count, tn_arena *arena) {
  if (dim >= 0) type.shape = tn_ints_with(arena, type.shape, dim, type.shape.at[dim] / count);
  return type;
}

tn_type tn_instance_type(const tn_cut_graph *cut, tn_id value, int64_t count, tn_arena *arena) {
  return cut_type(tn_type_of(cut->graph, value), cut->dims[value], count, arena);
}

/* A splat gets its shape from each user. Anything else has the right one already. */
static tn_id fit(tn_graph *graph, tn_id value, tn_type type) {
  const tn_node *node = tn_graph_node(graph, value);
  return node->is_splat ? tn_splat_bits(graph, type, tn_constant_bits(node, 0)) : value;
}

/* Where the instance's part starts, along a dimension of which it has `extent`. */
static tn_id own_start(tn_graph *graph, int64_t extent) {
  tn_id number = tn_graph_add(graph, &(tn_node){.op = TN_OP_PARTICIPANT, .type = {TN_I32, TN_NO_INTS}});
  return tn_mul(graph, tn_convert(graph, number, TN_I64), tn_scalar(graph, TN_I64, (double)extent));
}

static tn_id cut_iota(tn_graph *graph, tn_type type, int dim) {
  tn_id positions = tn_iota(graph, (tn_type){TN_I64, type.shape}, dim);
  return tn_convert(graph, tn_add(graph, positions, own_start(graph, type.shape.at[dim])), type.dtype);
}

static tn_id cut_constant(tn_graph *graph, const tn_node *whole, tn_ints shape, int dim) {
  tn_id *starts = TN_NEW(graph->arena, tn_id, shape.count);
  for (int d = 0; d < shape.count; d++)
    starts[d] = d == dim ? own_start(graph, shape.at[d]) : tn_scalar(graph, TN_I64, 0);
  return tn_dynamic_slice(graph, tn_graph_add(graph, whole), starts, shape);
}

static tn_id vote(tn_graph *graph, tn_op op, tn_id own) {
  if (op == TN_OP_AND) return tn_unary(graph, TN_OP_NOT, vote(graph, TN_OP_OR, tn_unary(graph, TN_OP_NOT, own)));
  return tn_graph_add(
      graph, &(tn_node){.op = TN_OP_VOTE, .type = {TN_BOOL, TN_NO_INTS}, .operands = &own, .operand_count = 1});
}

static void fit_splats(const cutter *c, tn_id id, tn_graph *graph, tn_id *operands) {
  const tn_node *old = tn_graph_node(c->cut->graph, id);
  tn_factors factors = tn_find_factors(c->cut->graph, old, graph->arena);
  int cut_factor = TN_NO_FACTOR;
  for (int t = 0; t < factors.tensor_count; t++) {
    int dim = c->cut->dims[tensor_of(old, id, t)];
    if (dim >= 0) cut_factor = factors.of_dims[t][dim];
  }
  for (int t = 0; cut_factor != TN_NO_FACTOR && t < old->operand_count; t++) {
    tn_type type = tn_type_of(c->cut->graph, old->operands[t]);
    int dim = type.shape.count - 1;
    while (dim >= 0 && factors.of_dims[t][dim] != cut_factor) dim--;
    operands[t] = fit(graph, operands[t], cut_type(type, dim, c->count, graph->arena));
  }
}

static tn_rule cut_node;

/* `result_types` is NULL for a condition. */
static const tn_graph *cut_region(cutter c, const tn_type *result_types, tn_arena *arena) {
  const tn_graph *old = c.cut->graph;
  tn_graph *region = tn_graph_create(arena);
  for (uint32_t i = 0; i < old->parameters.count; i++)
    tn_graph_add_parameter(region, tn_instance_type(c.cut, old->parameters.at[i], c.count, arena));
  tn_id *results = TN_NEW(arena, tn_id, old->results.count);
  tn_graph_inline_with(region, old, region->parameters.at, cut_node, &c, results);
  for (uint32_t i = 0; i < old->results.count; i++)
    tn_graph_add_result(region, result_types ? fit(region, results[i], result_types[i]) : results[i]);
  return region;
}

static void cut_regions(const cutter *c, tn_id id, tn_graph *graph, tn_node *node, tn_id *operands) {
  tn_arena *arena = graph->arena;
  bool is_loop = node->op == TN_OP_WHILE;
  const tn_cut_graph *first = &c->cut->regions[id][0];
  for (int i = !is_loop; i < node->operand_count; i++) {
    tn_type type = tn_type_of(c->cut->graph, tn_graph_node(c->cut->graph, id)->operands[i]);
    operands[i] = fit(graph, operands[i],
                      cut_type(type, first->dims[first->graph->parameters.at[i - !is_loop]], c->count, arena));
  }
  tn_type *seen = TN_COPY(arena, tn_type, node->types, node->result_count);
  for (int i = 0; i < node->result_count; i++) {
    if (tn_row_step(node, i) != 0) seen[i].shape = tn_ints_with(arena, seen[i].shape, 0, 1);
  }
  const tn_graph **regions = TN_NEW(arena, const tn_graph *, node->region_count);
  for (int r = 0; r < node->region_count; r++) {
    cutter inner = {&c->cut->regions[id][r], c->count, c->has_votes};
    regions[r] = cut_region(inner, is_loop && r == 0 ? NULL : seen, arena);
  }
  node->regions = regions;
}

static bool cut_node(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const cutter *c = rewriter->context;
  tn_graph *graph = rewriter->graph;
  tn_id id = rewriter->old_id, *operands = TN_COPY(graph->arena, tn_id, node->operands, node->operand_count);
  tn_type *types = TN_NEW(graph->arena, tn_type, node->result_count);
  for (int i = 0; i < node->result_count; i++)
    types[i] = tn_instance_type(c->cut, id + (tn_id)i, c->count, graph->arena);
  int dim = c->cut->dims[id];
  if (dim >= 0 &&
      (node->op == TN_OP_CONSTANT || (node->op == TN_OP_IOTA && tn_node_int(node, TN_ATTR_IOTA_DIM) == dim))) {
    out_results[0] =
        node->op == TN_OP_IOTA ? cut_iota(graph, types[0], dim) : cut_constant(graph, node, types[0].shape, dim);
    return true;
  }
  const tn_node *old = tn_graph_node(rewriter->old, id);
  tn_node own = *node;
  own.operands = operands;
  own.type = types[0];
  own.types = types;
  if (is_control(node)) cut_regions(c, id, graph, &own, operands);
  if (!is_control(node) && node->operand_count > 0) {
    fit_splats(c, id, graph, operands);
    tn_shrink_attributes(rewriter->old, old, graph, &own);
  }
  tn_graph_add_all(graph, &own, out_results);
  if (c->has_votes && is_vote(c->cut, old))
    out_results[0] = vote(graph, tn_region_binary_op(node->regions[0]), out_results[0]);
  return true;
}

void tn_inline_instance(tn_graph *graph, const tn_instances *instances, int64_t count, const tn_id *arguments,
                        tn_id *out_results) {
  cutter c = {&instances->top, count, instances->has_votes};
  tn_graph_inline_with(graph, instances->top.graph, arguments, count > 1 ? cut_node : NULL, &c, out_results);
}
