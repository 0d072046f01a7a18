/* The one description of each op's dimensions, from which shardings are both propagated and carried out.
 *
 * A factor is a range that the op works along independently. It ties together the major parts of some dimensions of the
 * op's tensors, as a letter of an einsum does. Splitting a factor splits all of those alike, and the same op then runs
 * on each tile. A dimension with no factor must be whole. A factor that no result has leaves partial results to
 * combine. */
#ifndef TN_PASSES_PARTITION_FACTORS_H
#define TN_PASSES_PARTITION_FACTORS_H

#include "graph/graph.h"
#include "graph/tiling.h"

enum { TN_NO_FACTOR = -1 };

typedef struct {
  TN_VEC(int64_t) extents; /* by factor: a split's count must divide this */
  int tensor_count;        /* the operands, and then the results */
  int **of_dims;           /* by tensor and dimension */
} tn_factors;

/* An op without a rule has none. */
tn_factors tn_find_factors(const tn_graph *graph, const tn_node *node, tn_arena *arena);

/* For tensors of one shape that should lie alike. */
tn_factors tn_identity_factors(tn_ints shape, int tensor_count, tn_arena *arena);

/* Independent splits for the factors, taken from the tensors' tilings. Earlier tensors in `order` win where they
 * conflict. Factors that `is_barred`, which may be NULL, stay whole. */
tn_split *tn_factors_choose(const tn_factors *factors, const tn_tiling *tilings, tn_ints order, const bool *is_barred,
                            tn_arena *arena);

/* Which factors the tensors from `first_result` on lack. */
bool *tn_factors_find_reduced(const tn_factors *factors, const tn_tiling *tilings, int first_result, tn_arena *arena);

/* Fixes the attributes of a node whose operands and types have become tiles. */
void tn_shrink_attributes(const tn_graph *old, const tn_node *old_node, tn_graph *graph, tn_node *node);

#endif
