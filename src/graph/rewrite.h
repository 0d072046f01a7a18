/* Passes as copies: a new graph is written from the live nodes of an old one, and a rule may replace each. The two
 * share their nodes up to the first change, so a rule that finds nothing to do costs only its search. */
#ifndef TN_GRAPH_REWRITE_H
#define TN_GRAPH_REWRITE_H

#include "graph/graph.h"

typedef struct {
  tn_graph *graph; /* the new one */
  const tn_graph *old;
  tn_id old_id;             /* of the node in hand */
  const uint32_t *old_uses; /* see tn_graph_count_uses */
  const tn_id *new_ids;     /* of the old nodes before the one in hand */
  void *context;
  bool is_nested; /* the graph is a region of the one that is being rewritten */
} tn_rewriter;

/* `node` is the old node with its operands and regions already rewritten. A rule either adds what replaces it, sets
 * an id for each of its results and returns true, or returns false to keep it. Parameters are not offered. */
typedef bool tn_rule(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results);

/* The new graph may borrow from the old one. `rule` may be NULL. */
tn_graph *tn_graph_rewrite(const tn_graph *old, tn_arena *arena, tn_rule *rule, void *context);

/* The same, but regions are shared as they are. */
tn_graph *tn_graph_rewrite_flat(const tn_graph *old, tn_arena *arena, tn_rule *rule, void *context);

/* Adds the live nodes of `callee` to `graph`, with `arguments` for its parameters. */
void tn_graph_inline(tn_graph *graph, const tn_graph *callee, const tn_id *arguments, tn_id *out_results);

/* The same through `rule`, which is not applied inside regions. */
void tn_graph_inline_with(tn_graph *graph, const tn_graph *callee, const tn_id *arguments, tn_rule *rule, void *context,
                          tn_id *out_results);

/* A view of `graph`, only to be inlined, in which `values` are further parameters, and so need no operands. */
tn_graph tn_graph_cut_at(const tn_graph *graph, const tn_ids *values, tn_arena *arena);

/* Applies a region on scalars to each element of `arguments`, which have the shape `shape`. */
void tn_graph_map(tn_graph *graph, const tn_graph *region, const tn_id *arguments, tn_ints shape, tn_id *out_results);

/* Adds `node` as it is, and gives the id of each result. */
void tn_graph_add_all(tn_graph *graph, const tn_node *node, tn_id *out_results);

#endif
