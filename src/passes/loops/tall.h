/* A tall and narrow matrix, such as a regression's, has rows too short for vectors. If a loop only multiplies it by
 * vectors, from either side, then both products run along the long side of its transpose. */
#ifndef TN_PASSES_LOOPS_TALL_H
#define TN_PASSES_LOOPS_TALL_H

#include "graph/graph.h"

/* Whether a parameter is such a matrix. */
bool tn_is_tall_factor(const tn_graph *graph, int parameter, tn_arena *arena);

/* The graph that takes that one's transpose instead. */
const tn_graph *tn_take_transposed(const tn_graph *graph, int parameter);

#endif
