/* Cholesky factors and triangular solves as routines and matmuls. They decline complex types. */
#ifndef TN_PASSES_LINALG_ROUTE_TRIANGULAR_H
#define TN_PASSES_LINALG_ROUTE_TRIANGULAR_H

#include "graph/rewrite.h"

/* Their results are those of the rules in triangular.h. */
tn_rule tn_route_cholesky, tn_route_triangular_solve;

#endif
