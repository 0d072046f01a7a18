/* Complex values become pairs of real ones, so that no later stage knows of them. */
#ifndef TN_PASSES_EXPAND_COMPLEX_H
#define TN_PASSES_EXPAND_COMPLEX_H

#include "graph/graph.h"

/* `graph` has no TN_EXPANDED op and no MATMUL. The new graph has no complex type, and no REAL, IMAG or COMPLEX op.
 * A complex parameter or result keeps its bytes, as a real tensor with a last dimension of 2. Like any rewrite, it
 * shares only large constants and locations with the old one. */
tn_graph *tn_split_complex(const tn_graph *graph, tn_arena *arena);

#endif
