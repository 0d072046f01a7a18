/* Which operands a matmul's template computes as it loads them, so that they are never stored. */
#ifndef TN_PASSES_GEMM_LOAD_HOOKS_H
#define TN_PASSES_GEMM_LOAD_HOOKS_H

#include "graph/graph.h"
#include "kernel/target.h"

/* Whether `x` is computed from far fewer bytes than it has, as dequantised weights, gathered rows and patches are. */
bool tn_is_compressed(const tn_graph *graph, tn_id x);

/* Whether a load hook beats storing the operand `x`, each of whose elements is multiplied `reuse` times. */
bool tn_suits_load_hook(const tn_graph *graph, const tn_target *target, tn_id x, int64_t reuse);

#endif
