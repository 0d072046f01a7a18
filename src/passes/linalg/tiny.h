/* Factorisations of tiny matrices, written out step by step. They are elementwise along the batch, so they fuse with
 * their neighbours and fill vectors. Each rule declines a larger matrix. */
#ifndef TN_PASSES_LINALG_TINY_H
#define TN_PASSES_LINALG_TINY_H

#include "graph/rewrite.h"

tn_rule tn_unroll_cholesky, tn_unroll_triangular_solve, tn_unroll_lu;

#endif
