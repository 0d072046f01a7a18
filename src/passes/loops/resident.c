/* Makes loops resident, the outermost first. Such a loop becomes a TN_OP_RESIDENT, whose region is what one instance
 * does. That region goes through the rest of the passes at once, for a target that has no templates and no routines. */
#include "base/numbers.h"
#include "graph/build.h"
#include "passes/loops/loops.h"
#include "passes/loops/recut.h"
#include "passes/loops/tall.h"
#include "passes/loops/teams.h"
#include "passes/passes.h"

typedef struct {
  tn_graph *graph, *region;
  const tn_node *loop;
  tn_instances instances;
  tn_target target; /* for the region */
  tn_team team;
  tn_ids operands;
  TN_VEC(int64_t) dims;
} builder;

static tn_type own_type(const builder *b, int operand) {
  const tn_cut_graph *top = &b->instances.top;
  return tn_instance_type(top, top->graph->parameters.at[operand], b->team.instance_count, b->graph->arena);
}

static bool is_copied(const builder *b, int operand) {
  const tn_cut_graph *top = &b->instances.top;
  tn_type type = own_type(b, operand);
  bool has_stride = top->dims[top->graph->parameters.at[operand]] >= 0 && tn_type_elements(type) > b->team.lane_count;
  return tn_type_bytes(type) <=
         (has_stride ? tn_team_copied_bytes(&b->target) : tn_team_local_bytes(&b->target, b->team.scope));
}

/* `value` has the type of the loop's own `operand`. Returns the region's parameter for it. */
static tn_id add_operand(builder *b, tn_id value, int operand) {
  const tn_cut_graph *top = &b->instances.top;
  bool is_cut = b->team.instance_count > 1 || b->team.lane_count > 1;
  TN_PUSH(b->graph->arena, b->operands, value);
  TN_PUSH(b->graph->arena, b->dims, is_cut ? top->dims[top->graph->parameters.at[operand]] : -1);
  return tn_graph_add_parameter(b->region, own_type(b, operand));
}

/* Large state is updated where it lies. Small state is read from one array and left in another, if it is wanted, since
 * an instance may end before another has started. Returns the state that has a result. */
static tn_ids add_operands(builder *b, const uint32_t *uses, tn_id *out_arguments) {
  const tn_node *loop = b->loop;
  tn_ids kept = {0};
  for (int i = 0; i < loop->result_count; i++) {
    if (is_copied(b, i) && tn_count_own_uses(loop, uses, i) == 0) continue;
    TN_PUSH(b->graph->arena, kept, (tn_id)i);
    out_arguments[i] = add_operand(b, is_copied(b, i) ? tn_undefined(b->graph, loop->types[i]) : loop->operands[i], i);
  }
  for (int sinks = 0; sinks < 2; sinks++) { /* parameters come before all other nodes */
    for (int i = 0; i < loop->operand_count; i++) {
      const tn_node *operand = tn_graph_node(b->graph, loop->operands[i]);
      if ((i < loop->result_count && !is_copied(b, i)) ||
          sinks != (operand->is_splat || operand->op == TN_OP_UNDEFINED))
        continue;
      out_arguments[i] = !sinks              ? add_operand(b, loop->operands[i], i)
                         : operand->is_splat ? tn_splat_bits(b->region, own_type(b, i), tn_constant_bits(operand, 0))
                                             : tn_undefined(b->region, own_type(b, i));
    }
  }
  return kept;
}

/* Returns the region that takes them so. */
static const tn_graph *transpose_tall_operands(builder *b, uint32_t first) {
  const tn_graph *region = b->region;
  for (uint32_t i = first; b->target.dialect == TN_DIALECT_CPU && i < b->operands.count; i++) {
    if (b->dims.at[i] >= 0 || !tn_is_tall_factor(region, (int)i, b->graph->arena)) continue;
    region = tn_take_transposed(region, (int)i);
    b->operands.at[i] = tn_copy(b->graph, tn_transpose_matrices(b->graph, b->operands.at[i]));
  }
  return region;
}

static void add_resident(builder *b, const uint32_t *uses, tn_id *out_results) {
  tn_arena *arena = b->graph->arena;
  tn_id *arguments = TN_NEW(arena, tn_id, b->loop->operand_count),
        *values = TN_NEW(arena, tn_id, b->loop->result_count);
  tn_ids kept = add_operands(b, uses, arguments);
  tn_inline_instance(b->region, &b->instances, b->team.instance_count, arguments, values);
  tn_type *types = TN_NEW(arena, tn_type, kept.count);
  for (uint32_t i = 0; i < kept.count; i++) {
    types[i] = b->loop->types[kept.at[i]];
    tn_graph_add_result(b->region, values[kept.at[i]]);
  }
  const tn_graph *region = tn_optimise_resident(transpose_tall_operands(b, kept.count), &b->target);
  const tn_attr attrs[] = {
      {TN_ATTR_TEAM, TN_INTS(b->team.scope, b->team.group_threads, b->team.instance_count, b->team.lane_count)},
      {TN_ATTR_DIMS, {b->dims.at, (int)b->dims.count}}};
  tn_id first = tn_graph_add(b->graph, &(tn_node){.op = TN_OP_RESIDENT,
                                                  .operands = b->operands.at,
                                                  .operand_count = (int)b->operands.count,
                                                  .attrs = attrs,
                                                  .attr_count = TN_COUNT_OF(attrs),
                                                  .regions = &region,
                                                  .region_count = 1,
                                                  .types = types,
                                                  .result_count = (int)kept.count});
  for (uint32_t i = 0; i < kept.count; i++) out_results[kept.at[i]] = first + i;
}

static bool try_resident(tn_rewriter *rewriter, const tn_node *loop, int64_t least_instances, tn_id *out_results);

/* Nested `vmap`s become one, if the loop then has more teams than it could have had. */
static bool try_merged(tn_rewriter *rewriter, const builder *b, tn_id *out_results) {
  tn_id *merged = TN_NEW(b->graph->arena, tn_id, b->loop->result_count);
  if (b->instances.inner_extent == 1 || !tn_inline_merged(b->graph, &b->instances, b->loop->operands, merged) ||
      !try_resident(rewriter, tn_graph_node(b->graph, merged[0]), b->instances.extent + 1, merged))
    return false;
  for (int i = 0; i < b->loop->result_count; i++)
    out_results[i] = tn_unmerge_result(b->graph, &b->instances, i, merged[i]);
  return true;
}

static bool try_team(tn_rewriter *rewriter, builder *b, int64_t least_instances, tn_arena *scratch,
                     tn_id *out_results) {
  const tn_target *target = rewriter->context;
  b->team = tn_choose_team(&b->instances, target, scratch);
  if (b->team.scope == TN_SCOPE_NONE || b->team.instance_count < least_instances) return false;
  b->region = tn_graph_create(b->graph->arena);
  b->region->location = b->graph->location;
  b->target = tn_target_of_team(target, b->team.scope);
  b->target.team_lanes = b->team.lane_count;
  add_resident(b, rewriter->old_uses + rewriter->old_id, out_results);
  return true;
}

static bool try_resident(tn_rewriter *rewriter, const tn_node *loop, int64_t least_instances, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  builder b = {.graph = graph, .loop = loop};
  bool resides = tn_may_be_resident(loop, rewriter->context, scratch);
  if (resides) {
    b.instances = tn_find_instances(tn_isolate_loop(graph, loop, graph->arena), scratch);
    resides = try_merged(rewriter, &b, out_results) || try_team(rewriter, &b, least_instances, scratch, out_results);
  }
  tn_arena_destroy(scratch);
  return resides;
}

static bool place_loop(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_WHILE && node->op != TN_OP_CASE) return false;
  if (node->op == TN_OP_WHILE && try_resident(rewriter, node, 1, out_results)) return true;
  const tn_graph **regions = TN_NEW(rewriter->graph->arena, const tn_graph *, node->region_count);
  for (int r = 0; r < node->region_count; r++) regions[r] = tn_make_loops_resident(node->regions[r], rewriter->context);
  tn_node driven = *node;
  driven.regions = regions;
  tn_graph_add_all(rewriter->graph, &driven, out_results);
  return true;
}

const tn_graph *tn_make_loops_resident(const tn_graph *graph, const tn_target *target) {
  tn_target own = *target;
  return tn_graph_rewrite_flat(graph, graph->arena, place_loop, &own);
}
