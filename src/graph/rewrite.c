#include "graph/rewrite.h"

void tn_graph_add_all(tn_graph *graph, const tn_node *node, tn_id *out_results) {
  out_results[0] = tn_graph_add(graph, node);
  for (int i = 1; i < node->result_count; i++) out_results[i] = out_results[0] + (tn_id)i;
}

typedef struct {
  tn_rule *rule;
  void *context;
  bool into_regions; /* they are rewritten too, not shared */
  bool is_nested;
  bool shares_nodes; /* of the old graph, up to the first change */
} pass;

static tn_graph *rewrite(const tn_graph *old, tn_arena *arena, pass p);

/* The node's own list if `p` changes none of them. */
static const tn_graph *const *rewrite_regions(const tn_node *node, tn_arena *arena, tn_arena *scratch, pass p) {
  if (!p.into_regions || node->region_count == 0 || node->op == TN_OP_RESIDENT) return node->regions;
  const tn_graph **regions = TN_NEW(scratch, const tn_graph *, node->region_count);
  bool are_same = true;
  p.is_nested = true;
  for (int i = 0; i < node->region_count; i++) {
    regions[i] = rewrite(node->regions[i], arena, p);
    are_same &= tn_graph_is_prefix(regions[i], node->regions[i], node->regions[i]->nodes.count);
  }
  return are_same ? node->regions : regions;
}

/* Copies the live nodes of `old` into `graph`. */
static void copy_nodes(tn_graph *graph, const tn_graph *old, const tn_id *arguments, pass p, tn_id *out_results) {
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  tn_id *new_ids = tn_ids_unset(scratch, old->nodes.count);
  tn_rewriter rewriter = {graph, old, 0, tn_graph_count_uses(old, scratch), new_ids, p.context, p.is_nested};
  const char *outer_location = graph->location;
  const tn_scope *outer_scope = graph->scope;
  for (uint32_t i = 0; i < old->parameters.count; i++) new_ids[old->parameters.at[i]] = arguments[i];

  tn_ids operands = TN_VEC_WITH_ROOM(scratch, tn_id, 4);
  for (tn_id id = 0; id < old->nodes.count; id++) {
    tn_node node = *tn_graph_node(old, id);
    if (rewriter.old_uses[id] == 0 || node.op == TN_OP_PARAMETER || node.op == TN_OP_RESULT) continue;
    operands.count = 0;
    for (int i = 0; i < node.operand_count; i++) TN_PUSH(scratch, operands, new_ids[node.operands[i]]);
    node.operands = operands.at;
    node.regions = rewrite_regions(&node, graph->arena, scratch, p);
    graph->location = node.location ? node.location : outer_location;
    graph->scope = node.scope ? node.scope : outer_scope;
    rewriter.old_id = id;
    if (p.rule && p.rule(&rewriter, &node, &new_ids[id])) continue;
    if (p.shares_nodes && tn_graph_is_prefix(graph, old, id) && node.regions == tn_graph_node(old, id)->regions) {
      tn_graph_share_prefix(graph, old, id + (tn_id)node.result_count);
      for (tn_id result = id; result < graph->nodes.count; result++) new_ids[result] = result;
    } else {
      tn_graph_add_all(graph, &node, &new_ids[id]);
    }
  }
  graph->location = outer_location;
  graph->scope = outer_scope;
  for (uint32_t i = 0; i < old->results.count; i++) out_results[i] = new_ids[old->results.at[i]];
  tn_arena_destroy(scratch);
}

static bool starts_with_parameters(const tn_graph *graph) {
  for (tn_id id = 0; id < graph->parameters.count; id++) {
    if (graph->parameters.at[id] != id || tn_node_int(tn_graph_node(graph, id), TN_ATTR_INDEX) != id) return false;
  }
  return true;
}

static tn_graph *rewrite(const tn_graph *old, tn_arena *arena, pass p) {
  tn_graph *graph = tn_graph_create(arena);
  uint32_t count = old->parameters.count;
  p.shares_nodes = arena == old->arena && starts_with_parameters(old); /* another arena may go first */
  if (p.shares_nodes) {
    tn_graph_share_prefix(graph, old, count);
    graph->parameters = (tn_ids){old->parameters.at, count, count};
  } else {
    for (uint32_t i = 0; i < count; i++) tn_graph_add_parameter(graph, tn_type_of(old, old->parameters.at[i]));
  }
  graph->results.at = TN_NEW(arena, tn_id, old->results.count);
  graph->results.count = graph->results.capacity = old->results.count;
  copy_nodes(graph, old, graph->parameters.at, p, graph->results.at);
  return graph;
}

tn_graph *tn_graph_rewrite(const tn_graph *old, tn_arena *arena, tn_rule *rule, void *context) {
  return rewrite(old, arena, (pass){rule, context, .into_regions = true});
}

tn_graph *tn_graph_rewrite_flat(const tn_graph *old, tn_arena *arena, tn_rule *rule, void *context) {
  return rewrite(old, arena, (pass){.rule = rule, .context = context});
}

void tn_graph_inline(tn_graph *graph, const tn_graph *callee, const tn_id *arguments, tn_id *out_results) {
  copy_nodes(graph, callee, arguments, (pass){0}, out_results);
}

void tn_graph_inline_with(tn_graph *graph, const tn_graph *callee, const tn_id *arguments, tn_rule *rule, void *context,
                          tn_id *out_results) {
  copy_nodes(graph, callee, arguments, (pass){.rule = rule, .context = context}, out_results);
}

tn_graph tn_graph_cut_at(const tn_graph *graph, const tn_ids *values, tn_arena *arena) {
  tn_graph cut = *graph;
  cut.nodes.at = TN_COPY(arena, const tn_node *, graph->nodes.at, graph->nodes.count);
  cut.parameters.capacity = cut.parameters.count; /* so that growing copies them */
  for (uint32_t i = 0; i < values->count; i++) {
    tn_node parameter = {.op = TN_OP_PARAMETER, .type = tn_type_of(graph, values->at[i]), .result_count = 1};
    cut.nodes.at[values->at[i]] = TN_COPY(arena, tn_node, &parameter, 1);
    TN_PUSH(arena, cut.parameters, values->at[i]);
  }
  return cut;
}

/* Gives an op on single elements the shape in `context`. */
static bool widen(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  const tn_node *old = tn_graph_node(rewriter->old, rewriter->old_id);
  bool is_single = tn_type_elements(node->type) == 1;
  bool is_alias = node->op == TN_OP_RESHAPE || node->op == TN_OP_BROADCAST || node->op == TN_OP_COPY;
  if (is_single && is_alias) {
    out_results[0] = node->operands[0];
  } else if (is_single && (node->op == TN_OP_CONSTANT || tn_op_is(node->op, TN_ELEMENTWISE))) {
    tn_node wide = *node;
    wide.type.shape = *(const tn_ints *)rewriter->context;
    wide.types = NULL;
    wide.is_splat = node->op == TN_OP_CONSTANT;
    out_results[0] = tn_graph_add(graph, &wide);
  } else {
    tn_node_fail(graph, old, TN_UNIMPLEMENTED, "a region that is applied to each element may hold only scalar ops");
  }
  return true;
}

void tn_graph_map(tn_graph *graph, const tn_graph *region, const tn_id *arguments, tn_ints shape, tn_id *out_results) {
  tn_graph_inline_with(graph, region, arguments, widen, &shape, out_results);
}
