/* The minimum cut of a network, by Dinic's algorithm. */
#ifndef TN_PASSES_LOOPS_MIN_CUT_H
#define TN_PASSES_LOOPS_MIN_CUT_H

#include <stdbool.h>

#include "base/arena.h"

/* Starts with the first two fields set. */
typedef struct {
  tn_arena *arena;
  uint32_t vertex_count;
  TN_VEC(struct tn_edge) edges;
} tn_network;

/* `capacity` may be infinite. */
void tn_network_add_edge(tn_network *network, tn_id from, tn_id to, double capacity);

/* For each vertex, whether it lies on the source's side. That side is as large as a minimum cut allows. Some cut must
 * be finite. */
bool *tn_network_cut(tn_network *network, tn_id source, tn_id sink);

#endif
