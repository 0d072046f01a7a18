/* Chooses which values of a forward computation to save for a backward one, which computes the rest again. */
#ifndef TN_PASSES_LOOPS_RESIDUALS_H
#define TN_PASSES_LOOPS_RESIDUALS_H

#include "graph/graph.h"

typedef enum { TN_SEEN_BY_FORWARD, TN_SEEN_BY_BOTH, TN_SEEN_BY_BACKWARD } tn_visibility;

/* `joint` computes both. Its first `forward_count` results are the forward part's, and `visibilities` has an entry for
 * each of its parameters. The values come in the graph's order, and live in `arena`. */
tn_ids tn_choose_residuals(const tn_graph *joint, uint32_t forward_count, const tn_visibility *visibilities,
                           tn_arena *arena);

#endif
