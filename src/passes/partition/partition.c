/* One walk in order. Each value stays in the form that it was computed in, even as partial sums, and is brought to
 * other tilings only as its users ask. Each op splits its factors so as to share out the most work, and then to move
 * the fewest bytes. */
#include "passes/partition/partition.h"

#include "base/numbers.h"
#include "graph/collectives.h"
#include "graph/rewrite.h"
#include "passes/partition/propagate.h"

/* A gathered tensor is used again only within this many nodes. Otherwise a fully sharded model would keep all of its
 * weights whole from the forward pass until the backward one. */
enum { REUSE_REACH = 32 };

/* The tile of a value that this participant holds. */
typedef struct {
  tn_id id;
  tn_tiling tiling;
} form;

typedef struct {
  form made, latest;
  tn_id latest_at; /* the old node that last asked for `latest`, or TN_NO_ID */
} value;

typedef struct {
  const tn_settings *settings;
  tn_arena *arena;
  const tn_graph *old;
  const tn_wishes *wishes;
  const uint32_t *uses;
  tn_graph *graph;
  value *values; /* by old node */
  tn_id at;      /* the old node in hand */
} partitioner;

static tn_tiling wish_of(const partitioner *p, tn_id id) { return p->wishes->of[id].sharding.tiling; }
static tn_tiling without_addends(tn_tiling tiling) { return (tn_tiling){tiling.rank, tiling.dims, TN_WHOLE}; }

static void define(partitioner *p, tn_id id, form made) { p->values[id] = (value){made, .latest_at = TN_NO_ID}; }

/* ---- Changing forms ---- */

/* Participants that differ only in `varied` work together. */
static tn_split teams_for(tn_arena *arena, tn_split varied) {
  return varied.count == 1 ? TN_WHOLE : tn_split_complement(arena, varied);
}

/* The teams that each hold one tile's addends. */
static tn_split teams_of_tile(tn_arena *arena, tn_tiling tiling) {
  tn_split tiles = tn_tiling_tiles(arena, tiling);
  return tn_split_join(arena, tiles, teams_for(arena, tn_split_join(arena, tiles, tiling.addends)));
}

/* Where the wanted tiles are small, each participant fetches only the addends of its own. */
static form add_up(partitioner *p, form from, tn_tiling wanted) {
  tn_arena *arena = p->arena;
  tn_split addends = from.tiling.addends, tiles = tn_tiling_tiles(arena, from.tiling);
  const tn_graph *sum = tn_binary_region(p->graph->arena, TN_OP_ADD, tn_dtype_of(p->graph, from.id));
  if (tn_tiling_tiles(arena, wanted).count < tiles.count * addends.count) {
    return (form){tn_all_reduce(p->graph, from.id, sum, addends, teams_of_tile(arena, from.tiling)),
                  without_addends(from.tiling)};
  }
  tn_split teams = teams_for(arena, tn_split_join(arena, addends, tiles));
  return (form){tn_reduce_into(p->graph, from.id, sum, addends, from.tiling, wanted, teams), without_addends(wanted)};
}

/* Tiles along a dimension are addends of the whole already, once each is set among zeros. */
static form spread_into_addends(partitioner *p, form from, int dim) {
  tn_graph *graph = p->graph;
  tn_split split = from.tiling.dims[dim];
  tn_type type = tn_type_of(graph, from.id);
  tn_id *starts = TN_NEW(p->arena, tn_id, type.shape.count);
  for (int d = 0; d < type.shape.count; d++) starts[d] = tn_scalar(graph, TN_I64, 0);
  starts[dim] = tn_binary(graph, TN_OP_MULTIPLY, tn_own_entry(graph, split.parts),
                          tn_scalar(graph, TN_I64, (double)type.shape.at[dim]));
  type.shape = tn_ints_with(graph->arena, type.shape, dim, type.shape.at[dim] * split.count);
  form spread = {tn_dynamic_update(graph, tn_splat(graph, type, 0), from.id, starts),
                 tn_tiling_with(p->arena, from.tiling, dim, TN_WHOLE)};
  spread.tiling.addends = split;
  return spread;
}

static tn_id change_form(partitioner *p, form from, tn_tiling to) {
  for (int d = 0; d < to.rank && from.tiling.addends.count == 1 && to.addends.count > 1; d++) {
    if (tn_split_equal(from.tiling.dims[d], to.addends)) from = spread_into_addends(p, from, d);
  }
  bool keeps_addends = tn_split_equal(from.tiling.addends, to.addends);
  if (!keeps_addends && from.tiling.addends.count > 1) from = add_up(p, from, to);
  tn_split tiles = tn_tiling_tiles(p->arena, from.tiling);
  tn_split teams =
      from.tiling.addends.count == 1
          ? teams_for(p->arena, tiles)
          : tn_split_join(p->arena, to.addends, teams_for(p->arena, tn_split_join(p->arena, to.addends, tiles)));
  tn_id tile = tn_retile(p->graph, from.id, from.tiling, to, teams);
  return keeps_addends ? tile : tn_keep_in_first_part(p->graph, tile, to.addends);
}

static tn_id fetch(partitioner *p, tn_id id, tn_tiling tiling) {
  value *v = &p->values[id];
  if (v->made.tiling.addends.count > 1 && tiling.addends.count == 1) { /* once, for all its users */
    v->made = add_up(p, v->made, p->uses[id] > 1 ? wish_of(p, id) : tiling);
  }
  if (tn_tiling_equal(v->made.tiling, tiling)) return v->made.id;
  if (v->latest_at == TN_NO_ID || p->at - v->latest_at > REUSE_REACH || !tn_tiling_equal(v->latest.tiling, tiling)) {
    v->latest = (form){change_form(p, v->made, tiling), tiling};
  }
  v->latest_at = p->at;
  return v->latest.id;
}

/* ---- Ordinary ops ---- */

/* One way to run an op. */
typedef struct {
  tn_tiling *tilings; /* by tensor; the results' have the reduced factors as their addends */
  int64_t share_count;
  double moved_bytes;
} choice;

static tn_id tensor_of(const partitioner *p, const tn_node *node, int t) {
  return t < node->operand_count ? node->operands[t] : p->at + (tn_id)(t - node->operand_count);
}

/* About what each participant would receive. */
static double cost_of_change(const partitioner *p, tn_id id, tn_tiling from, tn_tiling to) {
  double size_bytes = (double)tn_type_bytes(tn_type_of(p->old, id)),
         to_count = (double)tn_tiling_tiles(p->arena, to).count;
  bool is_within = true;
  for (int d = 0; d < to.rank; d++) is_within &= tn_split_refines(to.dims[d], from.dims[d]);
  double summing_bytes = from.addends.count > 1 ? size_bytes / (double)tn_tiling_tiles(p->arena, from).count : 0;
  return summing_bytes + (is_within ? 0 : size_bytes / to_count);
}

static choice evaluate(const partitioner *p, const tn_node *node, const tn_tiling *present, tn_ints order) {
  const tn_factors *factors = &p->wishes->factors[p->at];
  const tn_split *splits = tn_factors_choose(factors, present, order, NULL, p->arena);
  const bool *is_reduced = tn_factors_find_reduced(factors, present, node->operand_count, p->arena);
  choice c = {TN_NEW(p->arena, tn_tiling, factors->tensor_count), .share_count = 1};
  tn_split addends = TN_WHOLE;
  for (uint32_t f = 0; f < factors->extents.count; f++) {
    c.share_count *= splits[f].count;
    if (is_reduced[f]) addends = tn_split_join(p->arena, addends, splits[f]);
  }
  for (int t = 0; t < factors->tensor_count; t++) {
    bool is_result = t >= node->operand_count;
    tn_split *dims = TN_NEW(p->arena, tn_split, present[t].rank);
    for (int d = 0; d < present[t].rank; d++)
      dims[d] = factors->of_dims[t][d] == TN_NO_FACTOR ? TN_WHOLE : splits[factors->of_dims[t][d]];
    c.tilings[t] = (tn_tiling){present[t].rank, dims, is_result ? addends : TN_WHOLE};
    c.moved_bytes += cost_of_change(p, tensor_of(p, node, t), is_result ? c.tilings[t] : present[t],
                                    is_result ? present[t] : c.tilings[t]);
  }
  return c;
}

/* Lets each of the first few tensors, and the first result, have its way first. */
static choice choose(const partitioner *p, const tn_node *node) {
  enum { MOST_TRIED_OPERANDS = 3 };
  int count = node->operand_count + node->result_count;
  tn_tiling *present = TN_NEW(p->arena, tn_tiling, count);
  for (int t = 0; t < count; t++) {
    tn_id id = tensor_of(p, node, t);
    bool is_made = t < node->operand_count && p->values[id].made.tiling.addends.count == 1;
    present[t] = is_made ? p->values[id].made.tiling : without_addends(wish_of(p, id));
  }
  tn_ints all = tn_ints_range(p->arena, 0, count);
  choice best = evaluate(p, node, present, tn_ints_join(p->arena, TN_INTS(node->operand_count), all));
  for (int t = 0; t < tn_min(node->operand_count, MOST_TRIED_OPERANDS) && best.moved_bytes > 0; t++) {
    choice c = evaluate(p, node, present, tn_ints_join(p->arena, TN_INTS(t), all));
    if (c.share_count > best.share_count || (c.share_count == best.share_count && c.moved_bytes < best.moved_bytes))
      best = c;
  }
  return best;
}

static void log_gathers(const partitioner *p, const tn_node *node) {
  for (int t = 0; t < node->operand_count; t++) {
    tn_tiling tiling = p->values[node->operands[t]].made.tiling;
    for (int d = 0; d < tiling.rank; d++) {
      if (tiling.dims[d].count == 1 || p->wishes->factors[p->at].of_dims[t][d] != TN_NO_FACTOR) continue;
      tn_log(p->settings, TN_LOG_INFO,
             "%s: %s has no rule for tiles along dimension %d of operand %d, which is gathered",
             node->location ? node->location : "unknown location", tn_ops[node->op].name, d, t);
    }
  }
}

/* The addends that an op can pass on, so that they are summed once, later; or one part. */
static tn_split linear_addends(const partitioner *p, const tn_node *node, const tn_tiling *tilings) {
  bool is_linear = node->op == TN_OP_ADD || node->op == TN_OP_SUBTRACT || node->op == TN_OP_NEGATE ||
                   node->op == TN_OP_TRANSPOSE || node->op == TN_OP_RESHAPE;
  if (!is_linear) return TN_WHOLE;
  tn_split addends = p->values[node->operands[0]].made.tiling.addends;
  for (int t = 0; t < node->operand_count; t++) {
    tn_id id = node->operands[t];
    bool is_wanted_so = p->uses[id] == 1 || wish_of(p, id).addends.count > 1;
    if (!is_wanted_so || !tn_split_equal(p->values[id].made.tiling.addends, addends) ||
        !tn_splits_are_independent(addends, tn_tiling_tiles(p->arena, tilings[t])))
      return TN_WHOLE;
  }
  return addends;
}

/* Reduces the members' results once more with the op's own combiner. */
static void combine_results(partitioner *p, const tn_node *node, tn_tiling tiling, tn_id *results) {
  int count = node->result_count;
  tn_id *stacks = TN_NEW(p->arena, tn_id, count);
  for (int i = 0; i < count; i++)
    stacks[i] = tn_stack_members(p->graph, results[i], tiling.addends, teams_of_tile(p->arena, tiling));
  tn_id first = tn_reduce_with(p->graph, stacks, node->operands + count, count, TN_INTS(0), node->regions[0]);
  for (int i = 0; i < count; i++) results[i] = first + (tn_id)i;
}

/* Partial sums must count what they start from just once. */
static bool starts_from(const tn_node *node, int operand) {
  return (node->op == TN_OP_SCATTER && operand == 0) || (node->op == TN_OP_REDUCE && operand == 1);
}

static void run_on_tiles(partitioner *p, const tn_node *old_node, const tn_tiling *tilings) {
  tn_node node = *old_node;
  tn_id *operands = TN_NEW(p->arena, tn_id, node.operand_count), *results = TN_NEW(p->arena, tn_id, node.result_count);
  tn_type *types = TN_NEW(p->arena, tn_type, node.result_count);
  const tn_tiling *result_tilings = tilings + node.operand_count;
  tn_split passed = linear_addends(p, old_node, tilings), addends = passed.count > 1 ? passed : result_tilings->addends;
  bool sums = node.op != TN_OP_REDUCE || tn_region_binary_op(node.regions[0]) == TN_OP_ADD;
  for (int t = 0; t < node.operand_count; t++) {
    operands[t] = fetch(p, node.operands[t], (tn_tiling){tilings[t].rank, tilings[t].dims, passed});
    if (sums && starts_from(&node, t)) operands[t] = tn_keep_in_first_part(p->graph, operands[t], addends);
  }
  for (int i = 0; i < node.result_count; i++)
    types[i] = (tn_type){node.types[i].dtype, tn_tiling_local_shape(p->arena, result_tilings[i], node.types[i].shape)};
  node.operands = operands;
  node.types = types;
  node.type = types[0];
  tn_shrink_attributes(p->old, old_node, p->graph, &node);
  tn_graph_add_all(p->graph, &node, results);
  if (!sums && addends.count > 1) combine_results(p, &node, *result_tilings, results);
  for (int i = 0; i < node.result_count; i++)
    define(p, p->at + (tn_id)i,
           (form){results[i], {result_tilings[i].rank, result_tilings[i].dims, sums ? addends : TN_WHOLE}});
}

static void run_whole(partitioner *p, const tn_node *node) {
  int count = node->operand_count + node->result_count;
  tn_tiling *tilings = TN_NEW(p->arena, tn_tiling, count);
  for (int t = 0; t < count; t++)
    tilings[t] = tn_tiling_whole(p->arena, tn_shape_of(p->old, tensor_of(p, node, t)).count);
  run_on_tiles(p, node, tilings);
}

/* ---- Regions ---- */

static const tn_graph *partition_graph(partitioner outer, const tn_graph *old, const tn_wishes *wishes,
                                       const tn_tiling *parameters, const tn_tiling *results);

static void run_control(partitioner *p, const tn_node *old_node) {
  tn_node node = *old_node;
  bool is_loop = node.op == TN_OP_WHILE;
  const tn_wishes *inner = p->wishes->regions[p->at];
  tn_tiling *operand_tilings = TN_NEW(p->arena, tn_tiling, node.operand_count),
            *result_tilings = TN_NEW(p->arena, tn_tiling, node.result_count);
  tn_id *operands = TN_NEW(p->arena, tn_id, node.operand_count), *results = TN_NEW(p->arena, tn_id, node.result_count);
  tn_type *types = TN_NEW(p->arena, tn_type, node.result_count);
  for (int i = 0; i < node.result_count; i++) {
    result_tilings[i] = wish_of(p, p->at + (tn_id)i);
    types[i] = (tn_type){node.types[i].dtype, tn_tiling_local_shape(p->arena, result_tilings[i], node.types[i].shape)};
  }
  for (int i = 0; i < node.operand_count; i++) {
    tn_tiling made = without_addends(p->values[node.operands[i]].made.tiling); /* what is only read goes in as it is */
    operand_tilings[i] = is_loop && i < node.result_count ? result_tilings[i]
                         : p->wishes->of[p->at].is_local  ? tn_tiling_whole(p->arena, made.rank)
                                                          : made;
    operands[i] = fetch(p, node.operands[i], operand_tilings[i]);
  }
  const tn_graph **regions = TN_NEW(p->arena, const tn_graph *, node.region_count);
  const tn_tiling predicate = tn_tiling_whole(p->arena, 0);
  for (int r = 0; r < node.region_count; r++) {
    regions[r] = partition_graph(*p, node.regions[r], &inner[r], operand_tilings + !is_loop,
                                 is_loop && r == 0 ? &predicate : result_tilings);
  }
  node.operands = operands;
  node.regions = regions;
  node.types = types;
  node.type = types[0];
  tn_graph_add_all(p->graph, &node, results);
  for (int i = 0; i < node.result_count; i++) define(p, p->at + (tn_id)i, (form){results[i], result_tilings[i]});
}

static void run_boundary(partitioner *p, const tn_node *node) {
  tn_id operand = node->operands[0];
  tn_tiling stated = tn_node_sharding(node, p->arena).tiling, whole = tn_tiling_whole(p->arena, stated.rank),
            wished = wish_of(p, p->at);
  if (node->op == TN_OP_SHARD) define(p, p->at, (form){fetch(p, operand, wished), wished});
  if (node->op == TN_OP_TO_LOCAL) define(p, p->at, (form){fetch(p, operand, stated), whole});
  if (node->op != TN_OP_TO_GLOBAL) return;
  form global = {fetch(p, operand, whole), stated};
  define(p, p->at, p->wishes->of[p->at].is_local ? (form){change_form(p, global, whole), whole} : global);
}

static void run_node(partitioner *p, const tn_node *node) {
  if (node->op == TN_OP_SHARD || node->op == TN_OP_TO_LOCAL || node->op == TN_OP_TO_GLOBAL) {
    run_boundary(p, node);
  } else if (node->op == TN_OP_WHILE || node->op == TN_OP_CASE) {
    run_control(p, node);
  } else if (p->wishes->of[p->at].is_local) {
    run_whole(p, node);
  } else {
    log_gathers(p, node);
    run_on_tiles(p, node, choose(p, node).tilings);
  }
}

static const tn_graph *partition_graph(partitioner outer, const tn_graph *old, const tn_wishes *wishes,
                                       const tn_tiling *parameters, const tn_tiling *results) {
  partitioner p = {outer.settings,
                   outer.arena,
                   old,
                   wishes,
                   tn_graph_count_uses(old, outer.arena),
                   tn_graph_create(old->arena),
                   .values = TN_NEW(outer.arena, value, old->nodes.count)};
  for (uint32_t i = 0; i < old->parameters.count; i++) {
    tn_type type = tn_type_of(old, old->parameters.at[i]);
    type.shape = tn_tiling_local_shape(p.arena, parameters[i], type.shape);
    define(&p, old->parameters.at[i], (form){tn_graph_add_parameter(p.graph, type), parameters[i]});
  }
  for (; p.at < old->nodes.count; p.at++) {
    const tn_node *node = tn_graph_node(old, p.at);
    p.graph->location = node->location;
    p.graph->scope = node->scope;
    if (p.uses[p.at] > 0 && node->op != TN_OP_PARAMETER && node->op != TN_OP_RESULT) run_node(&p, node);
  }
  for (uint32_t i = 0; i < old->results.count; i++)
    tn_graph_add_result(p.graph, fetch(&p, old->results.at[i], results[i]));
  return p.graph;
}

/* For a parameter or a result. Its caller thinks in whole axes, where a reshape or an odd extent can leave parts. */
static tn_tiling in_whole_axes(const tn_program *program, tn_tiling stated, tn_tiling wished) {
  tn_arena *arena = program->graph->arena;
  for (int d = 0; d < wished.rank && program->mesh_axes.count > 0; d++) {
    tn_split trimmed = tn_split_trim(arena, wished.dims[d], &program->mesh_axes);
    wished = tn_tiling_with(arena, wished, d, tn_split_refines(trimmed, stated.dims[d]) ? trimmed : stated.dims[d]);
  }
  return wished;
}

void tn_partition_program(tn_program *program, const tn_settings *settings) {
  const tn_graph *old = program->graph;
  tn_arena *arena = old->arena;
  const tn_wish *results;
  tn_wishes wishes = tn_propagate(program, arena, &results);
  uint32_t parameter_count = old->parameters.count, count = parameter_count + old->results.count;
  tn_tiling *tilings = TN_NEW(arena, tn_tiling, count);
  tn_sharding *shardings = TN_NEW(arena, tn_sharding, count);
  for (uint32_t i = 0; i < count; i++) {
    tn_wish wish = i < parameter_count ? wishes.of[old->parameters.at[i]] : results[i - parameter_count];
    tilings[i] = shardings[i].tiling = in_whole_axes(program, program->shardings[i].tiling, wish.sharding.tiling);
  }
  program->graph =
      partition_graph((partitioner){settings, .arena = arena}, old, &wishes, tilings, tilings + parameter_count);
  program->shardings = shardings;
}
