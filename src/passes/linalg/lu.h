/* LU factorisation with partial pivoting, as panels, triangular solves and matmuls. */
#ifndef TN_PASSES_LINALG_LU_H
#define TN_PASSES_LINALG_LU_H

#include "graph/rewrite.h"

/* For TN_OP_LU. The pivots are LAPACK's, counted from 0, and a column with no pivot is left as it is. */
tn_rule tn_expand_lu;

#endif
