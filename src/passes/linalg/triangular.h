/* Cholesky factors and triangular solves as loops of ordinary ops, whose number does not grow with the matrices. */
#ifndef TN_PASSES_LINALG_TRIANGULAR_H
#define TN_PASSES_LINALG_TRIANGULAR_H

#include "graph/rewrite.h"

/* For TN_OP_CHOLESKY. The other triangle is 0, and all of a matrix that is not positive definite is NaN. */
tn_rule tn_expand_cholesky;

/* For TN_OP_TRIANGULAR_SOLVE. */
tn_rule tn_expand_triangular_solve;

#endif
