/* Hermitian eigenproblems as matmuls and loops of ordinary ops. */
#ifndef TN_PASSES_SPECTRA_EIGH_H
#define TN_PASSES_SPECTRA_EIGH_H

#include "graph/rewrite.h"

/* For TN_OP_EIGH. All results for a matrix are NaN if it is not finite. */
tn_rule tn_expand_eigh;

#endif
