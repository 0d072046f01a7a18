#include "base/numbers.h"
#include "passes/expand/complex.h"
#include "passes/passes.h"

static const tn_graph *split_complex(const tn_graph *graph, const tn_target *target) {
  (void)target;
  return tn_split_complex(graph, graph->arena);
}

/* A stage is a rule, or a pass with state of its own. Simplifying twice lets what one round sinks into a loop fold
 * there. */
static const struct {
  const char *name;
  enum { ALWAYS, IF_FUSING, IF_SHORT_OF_MEMORY } when;
  tn_rule *rule;
  const tn_graph *(*pass)(const tn_graph *graph, const tn_target *target);
} stages[] = {
    {"simplified", ALWAYS, .rule = tn_simplify},
    {"expanded", ALWAYS, .rule = tn_expand},
    {"real", ALWAYS, .pass = split_complex},
    {"folded", ALWAYS, .rule = tn_simplify},
    {"scans", IF_FUSING, .rule = tn_find_scans},
    {"rematerialised", IF_FUSING, .pass = tn_rematerialise},
    {"attention", IF_FUSING, .pass = tn_find_attention},
    {"sliced", IF_FUSING, .rule = tn_slice_attention},
    {"matmuls", ALWAYS, .rule = tn_lower_dots},
    {"spread", ALWAYS, .rule = tn_spread_scatters},
    {"reductions", ALWAYS, .rule = tn_shape_reductions},
    {"tidied", ALWAYS, .rule = tn_simplify},
    {"detached", IF_SHORT_OF_MEMORY, .rule = tn_detach_slices},
    {"arranged", ALWAYS, .rule = tn_arrange_operands},
    {"hoisted", IF_FUSING, .rule = tn_hoist_invariants},
};

const tn_graph *tn_optimise(const tn_graph *graph, const tn_target *target, bool fuses, tn_stage_observer *observe,
                            void *context) {
  const bool applies[] = {[ALWAYS] = true, [IF_FUSING] = fuses, [IF_SHORT_OF_MEMORY] = target->max_fused_buffers > 0};
  tn_target own_target = *target;
  observe(context, "read", graph);
  for (size_t i = 0; i < TN_COUNT_OF(stages); i++) {
    if (!applies[stages[i].when]) continue;
    graph = stages[i].rule ? tn_graph_rewrite(graph, graph->arena, stages[i].rule, &own_target)
                           : stages[i].pass(graph, target);
    observe(context, stages[i].name, graph);
  }
  return graph;
}
