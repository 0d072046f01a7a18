/* Householder's QR factorisation as panels, triangular solves and matmuls. */
#ifndef TN_PASSES_LINALG_QR_H
#define TN_PASSES_LINALG_QR_H

#include "graph/rewrite.h"

/* For TN_OP_QR. The signs are LAPACK's, and the diagonal of R is real. */
tn_rule tn_expand_qr;

/* For TN_OP_REFLECTOR_PRODUCT. */
tn_rule tn_expand_reflector_product;

#endif
