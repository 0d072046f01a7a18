/* Moving tensors between participants. Every collective is built from one op, the exchange, which only moves rows, and
 * from ordinary ops. So any type and any combiner work on every back end, and all participants get the same bits. */
#ifndef TN_GRAPH_COLLECTIVES_H
#define TN_GRAPH_COLLECTIVES_H

#include "graph/build.h"
#include "graph/tiling.h"

/* What an exchange is part of, for people to read. */
typedef enum { TN_ALL_GATHER, TN_ALL_TO_ALL, TN_ALL_REDUCE, TN_REDUCE_SCATTER, TN_PERMUTE } tn_collective;

const char *tn_collective_name(tn_collective collective);

/* This participant's entry of a table, as an i64. */
tn_id tn_own_entry(tn_graph *graph, tn_ints table);

/* x on the participants in a split's first part, and zeros on the others. */
tn_id tn_keep_in_first_part(tn_graph *graph, tn_id x, tn_split split);

/* Each participant gets the x of its entry in `sources`, or zeros for -1. */
tn_id tn_permute(tn_graph *graph, tn_id x, tn_ints sources);

/* From this participant's tile of a tensor under one tiling, to its tile under another. Addends are ignored. Each part
 * of `teams` has a tensor of its own, with each tile once, and data never leaves it. */
tn_id tn_retile(tn_graph *graph, tn_id x, tn_tiling from, tn_tiling to, tn_split teams);

/* Combines the x of each team's members, in their order. The first gives every member the result, and the second gives
 * each its share along a dimension. */
tn_id tn_all_reduce(tn_graph *graph, tn_id x, const tn_graph *combiner, tn_split members, tn_split teams);
tn_id tn_reduce_scatter(tn_graph *graph, tn_id x, const tn_graph *combiner, int dim, tn_split members, tn_split teams);

/* An all-reduce in which a team may lack any member but its first. It takes an exchange for each member. */
tn_id tn_all_reduce_ragged(tn_graph *graph, tn_id x, const tn_graph *combiner, tn_split members, tn_split teams);

/* As a reduce-scatter, for a tile of `from` that is combined over `members`, into a tile of `to`. */
tn_id tn_reduce_into(tn_graph *graph, tn_id x, const tn_graph *combiner, tn_split members, tn_tiling from, tn_tiling to,
                     tn_split teams);

/* Every member's x, stacked along a new first dimension. */
tn_id tn_stack_members(tn_graph *graph, tn_id x, tn_split members, tn_split teams);

/* See TN_OP_EXCHANGE. */
typedef struct {
  int64_t row_bytes, held_count, wanted_count;
  const int64_t *routes;
} tn_exchange;

static inline int tn_exchange_source(const tn_exchange *exchange, int reader, int64_t row) {
  return (int)(exchange->routes[reader * exchange->wanted_count + row] / exchange->held_count);
}

#endif
