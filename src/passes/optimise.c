#include "base/numbers.h"
#include "passes/expand/complex.h"
#include "passes/passes.h"

static const tn_graph *split_complex(const tn_graph *graph, const tn_target *target) {
  (void)target;
  return tn_split_complex(graph, graph->arena);
}

static const tn_graph *expand_the_rest(const tn_graph *graph, const tn_target *target) {
  tn_target own = *target;
  if (!tn_has_unexpanded(graph)) return graph;
  return tn_graph_rewrite(tn_graph_rewrite(graph, graph->arena, tn_expand, &own), graph->arena, tn_simplify, &own);
}

typedef const tn_graph *pass(const tn_graph *graph, const tn_target *target);

typedef struct {
  pass *pass;
  const tn_target *target;
} regional_pass;

static bool pass_over_regions(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_WHILE && node->op != TN_OP_CASE) return false;
  const regional_pass *own = rewriter->context;
  const tn_graph **regions = TN_NEW(rewriter->graph->arena, const tn_graph *, node->region_count);
  for (int i = 0; i < node->region_count; i++) regions[i] = own->pass(node->regions[i], own->target);
  tn_node outer = *node;
  outer.regions = regions;
  tn_graph_add_all(rewriter->graph, &outer, out_results);
  return true;
}

/* A stage is a rule, or a pass with state of its own. Simplifying twice lets what one round sinks into a loop fold
 * there. The region of a resident loop takes up the stages after its own. */
static const struct {
  const char *name;
  enum { ALWAYS, IF_FUSING, IF_DRIVEN, IF_RESIDING, IF_SHORT_OF_MEMORY, IF_OVERSIZE } when;
  tn_rule *rule;
  pass *pass;
  bool enters_regions; /* the pass is run on each loop's and branch's too */
} stages[] = {
    {"simplified", ALWAYS, .rule = tn_simplify},
    {"expanded", ALWAYS, .rule = tn_expand_early},
    {"real", ALWAYS, .pass = split_complex},
    {"folded", ALWAYS, .rule = tn_simplify},
    {"in_place", IF_FUSING, .rule = tn_keep_updates_in_place},
    {"scans", IF_FUSING, .rule = tn_find_scans},
    {"rematerialised", IF_FUSING, .pass = tn_rematerialise},
    {"fission", IF_FUSING, .rule = tn_split_scans},
    {"slimmed", IF_FUSING, .rule = tn_simplify},
    {"resident", IF_RESIDING, .pass = tn_make_loops_resident},
    {"late", ALWAYS, .pass = expand_the_rest},
    {"blocks", IF_OVERSIZE, .pass = tn_split_oversize},
    {"attention", IF_DRIVEN, .pass = tn_find_attention},
    {"sliced", IF_DRIVEN, .rule = tn_slice_attention},
    {"rows", IF_FUSING, .rule = tn_slice_rows},
    {"gathered", IF_DRIVEN, .rule = tn_gather_after_dots},
    {"selected", IF_DRIVEN, .rule = tn_select_updates},
    {"moments", IF_DRIVEN, .rule = tn_sum_early},
    {"streamed", IF_DRIVEN, .pass = tn_stream_chains, .enters_regions = true},
    {"components", IF_DRIVEN, .pass = tn_split_components, .enters_regions = true},
    {"matmuls", ALWAYS, .rule = tn_lower_dots},
    {"spread", ALWAYS, .rule = tn_spread_scatters},
    {"reductions", ALWAYS, .rule = tn_shape_reductions},
    {"tidied", ALWAYS, .rule = tn_simplify},
    {"detached", IF_SHORT_OF_MEMORY, .rule = tn_detach_slices},
    {"arranged", ALWAYS, .rule = tn_arrange_operands},
    {"hoisted", IF_FUSING, .rule = tn_hoist_invariants},
    {"copies", IF_DRIVEN, .rule = tn_fuse_copies},
};

static const tn_graph *run_stages(const tn_graph *graph, size_t first, const tn_target *target, bool fuses,
                                  tn_stage_observer *observe, void *context) {
  bool is_short_of_memory = target->max_fused_buffers > 0;
  const bool applies[] = {[ALWAYS] = true,
                          [IF_FUSING] = fuses,
                          [IF_DRIVEN] = fuses && target->team == TN_SCOPE_NONE,
                          [IF_RESIDING] = fuses && !target->forbids_resident_loops && !is_short_of_memory,
                          [IF_SHORT_OF_MEMORY] = is_short_of_memory,
                          [IF_OVERSIZE] = target->splits_arrays};
  tn_target own_target = *target;
  for (size_t i = first; i < TN_COUNT_OF(stages); i++) {
    if (!applies[stages[i].when]) continue;
    if (stages[i].enters_regions)
      graph = tn_graph_rewrite(graph, graph->arena, pass_over_regions, &(regional_pass){stages[i].pass, target});
    graph = stages[i].rule ? tn_graph_rewrite(graph, graph->arena, stages[i].rule, &own_target)
                           : stages[i].pass(graph, target);
    if (observe) observe(context, stages[i].name, graph);
  }
  return graph;
}

const tn_graph *tn_optimise(const tn_graph *graph, const tn_target *target, bool fuses, tn_stage_observer *observe,
                            void *context) {
  observe(context, "read", graph);
  return run_stages(graph, 0, target, fuses, observe, context);
}

const tn_graph *tn_optimise_resident(const tn_graph *region, const tn_target *target) {
  size_t own = 0;
  while (stages[own].pass != tn_make_loops_resident) own++;
  return run_stages(tn_graph_rewrite(region, region->arena, tn_simplify, NULL), own + 1, target, true, NULL, NULL);
}
