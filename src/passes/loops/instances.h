/* Finds the independent instances in a graph with loops, as `vmap` leaves them. */
#ifndef TN_PASSES_LOOPS_INSTANCES_H
#define TN_PASSES_LOOPS_INSTANCES_H

#include "graph/graph.h"

/* A graph, with the dimension of each value along which the instances lie. */
typedef struct tn_cut_graph {
  const tn_graph *graph;
  const uint32_t *uses;
  int *dims;                     /* by value; -1 for a splat, and where all instances have the same */
  int *inner_dims;               /* likewise, for a second `vmap` */
  struct tn_cut_graph **regions; /* by node: those of a loop or a branch */
  uint32_t *first_dims;          /* the analysis's own */
} tn_cut_graph;

typedef struct {
  tn_cut_graph top;
  int64_t extent;       /* any divisor of it may be the number of instances; 1 if the graph has no such dimension */
  int64_t inner_extent; /* of fewer instances that can be merged into those; 1 if there are none */
  bool is_inner_major;  /* those lie further apart in memory */
  /* Somewhere the instances ask whether any or all of them hold a condition, and so must keep in step. Otherwise each
   * leaves its loops when it is done. */
  bool has_votes;
} tn_instances;

tn_instances tn_find_instances(const tn_graph *graph, tn_arena *arena);

/* An op's tensors are its operands, and then its results. */
static inline tn_id tn_tensor_of(const tn_node *node, tn_id id, int tensor) {
  return tensor < node->operand_count ? node->operands[tensor] : id + (tn_id)(tensor - node->operand_count);
}

/* Whether the op asks if any or all of the instances hold a condition. */
bool tn_is_vote(const tn_cut_graph *cut, const tn_node *node);

#endif
