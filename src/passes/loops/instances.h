/* Finds the independent instances in a graph with loops, as `vmap` leaves them, and gives the graph of just one. */
#ifndef TN_PASSES_LOOPS_INSTANCES_H
#define TN_PASSES_LOOPS_INSTANCES_H

#include "graph/graph.h"

/* A graph, with the dimension of each value along which the instances lie. */
typedef struct tn_cut_graph {
  const tn_graph *graph;
  const uint32_t *uses;
  int *dims;                     /* by value; -1 for a splat, and where all instances have the same */
  struct tn_cut_graph **regions; /* by node: those of a loop or a branch */
  uint32_t *first_dims;          /* the analysis's own */
} tn_cut_graph;

typedef struct {
  tn_cut_graph top;
  int64_t extent; /* any divisor of it may be the number of instances; 1 if the graph has no such dimension */
  /* Somewhere the instances ask whether any or all of them hold a condition, and so must keep in step. Otherwise each
   * leaves its loops when it is done. */
  bool has_votes;
} tn_instances;

tn_instances tn_find_instances(const tn_graph *graph, tn_arena *arena);

/* The type that each of `count` instances has of a value. */
tn_type tn_instance_type(const tn_cut_graph *cut, tn_id value, int64_t count, tn_arena *arena);

/* Adds to `graph` what one of `count` instances does. TN_OP_PARTICIPANT stands for its number. */
void tn_inline_instance(tn_graph *graph, const tn_instances *instances, int64_t count, const tn_id *arguments,
                        tn_id *out_results);

#endif
