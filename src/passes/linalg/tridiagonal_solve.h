/* Tridiagonal systems, in as many steps as their length has bits. */
#ifndef TN_PASSES_LINALG_TRIDIAGONAL_SOLVE_H
#define TN_PASSES_LINALG_TRIDIAGONAL_SOLVE_H

#include "graph/rewrite.h"

tn_rule tn_expand_tridiagonal_solve;

#endif
