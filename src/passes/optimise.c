#include "base/numbers.h"
#include "passes/complex.h"
#include "passes/passes.h"

static const tn_graph *split_complex(const tn_graph *graph, const tn_target *target) {
  (void)target;
  return tn_split_complex(graph, graph->arena);
}

/* A stage is a rule, or a pass with state of its own. Simplifying twice lets what one round sinks into a loop fold
 * there. */
static const struct {
  const char *name;
  tn_rule *rule;
  const tn_graph *(*pass)(const tn_graph *graph, const tn_target *target);
} stages[] = {
    {"simplified", .rule = tn_simplify},       {"expanded", .rule = tn_expand},
    {"real", .pass = split_complex},           {"folded", .rule = tn_simplify},
    {"attention", .pass = tn_find_attention},  {"products", .rule = tn_lower_dots},
    {"spread", .rule = tn_spread_scatters},    {"reductions", .rule = tn_shape_reductions},
    {"tidied", .rule = tn_simplify},           {"detached", .rule = tn_detach_slices},
    {"arranged", .rule = tn_arrange_operands}, {"hoisted", .rule = tn_hoist_invariants},
};

const tn_graph *tn_optimise(const tn_graph *graph, const tn_target *target, bool fuses, tn_stage_observer *observe,
                            void *context) {
  tn_target own_target = *target;
  observe(context, "read", graph);
  for (size_t i = 0; i < TN_COUNT_OF(stages); i++) {
    if (!fuses && (stages[i].pass == tn_find_attention || stages[i].rule == tn_hoist_invariants)) continue;
    if (stages[i].rule == tn_detach_slices && target->max_fused_buffers == 0) continue;
    graph = stages[i].rule ? tn_graph_rewrite(graph, graph->arena, stages[i].rule, &own_target)
                           : stages[i].pass(graph, target);
    observe(context, stages[i].name, graph);
  }
  return graph;
}
