/* Transfers to and from the host, and the control flow that exists only for them. The graph keeps effects in order by
 * itself, so a transfer's token passes straight through. */
#include "graph/rewrite.h"
#include "read/import/import.h"

static const tn_type token = {.dtype = TN_TOKEN};

static tn_id add_transfer(tn_site *site, tn_node node) {
  if (!tn_site_int(site, "is_host_transfer", 0)) {
    tn_site_fail(site, TN_UNIMPLEMENTED, "transfers between devices are not supported; only those with the host are");
  }
  /* The second name is that of the text form. */
  int64_t channel = tn_site_int(site, "channel_id", tn_site_int(site, "handle", -1));
  node.attrs = &(tn_attr){TN_ATTR_CHANNEL, TN_INTS(channel)};
  node.attr_count = 1;
  return tn_site_add_transfer(site, node);
}

void tn_import_send(tn_site *site) {
  tn_site_require_counts(site, 2, 1);
  add_transfer(site, (tn_node){.op = TN_OP_SEND, .operands = site->operands, .operand_count = 1, .type = token});
  site->results[0] = site->operands[1];
}

void tn_import_receive(tn_site *site) {
  tn_site_require_counts(site, 1, 2);
  site->results[0] = add_transfer(site, (tn_node){.op = TN_OP_RECEIVE, .type = site->types[0]});
  site->results[1] = site->operands[0];
}

/* The region with a token as its first parameter, which it returns if it has no other result. */
static const tn_graph *with_token(tn_arena *arena, const tn_graph *old) {
  tn_graph *region = tn_graph_create(arena);
  tn_id first = tn_graph_add_parameter(region, token), *results = TN_NEW(arena, tn_id, old->results.count);
  for (uint32_t i = 0; i < old->parameters.count; i++) {
    tn_graph_add_parameter(region, tn_type_of(old, old->parameters.at[i]));
  }
  tn_graph_inline(region, old, region->parameters.at + 1, results);
  for (uint32_t i = 0; i < old->results.count; i++) tn_graph_add_result(region, results[i]);
  if (old->results.count == 0) tn_graph_add_result(region, first);
  return region;
}

/* Every node has a result, so this one is given a token to carry. */
void tn_site_keep_effects(const tn_site *site, tn_node node) {
  tn_arena *arena = site->module->arena;
  bool has_effect = false;
  for (int i = 0; i < node.region_count; i++) has_effect |= node.regions[i]->has_effect;
  if (!has_effect) return;

  const tn_graph **regions = TN_NEW(arena, const tn_graph *, node.region_count);
  for (int i = 0; i < node.region_count; i++) regions[i] = with_token(site->graph->arena, node.regions[i]);
  tn_id *operands = TN_NEW(arena, tn_id, node.operand_count + 1);
  int place = node.op == TN_OP_CASE; /* after the branch's number */
  operands[place] = tn_graph_add(site->graph, &(tn_node){.op = TN_OP_AFTER_ALL, .type = token});
  for (int i = 0; i < node.operand_count; i++) operands[i + (i >= place)] = node.operands[i];
  tn_graph_add(site->graph, &(tn_node){.op = node.op,
                                       .operands = operands,
                                       .operand_count = node.operand_count + 1,
                                       .regions = regions,
                                       .region_count = node.region_count,
                                       .type = token});
}
