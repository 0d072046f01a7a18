/* The singular value decomposition, from QR and either eigh or a loop of ordinary ops. */
#ifndef TN_PASSES_SPECTRA_SVD_H
#define TN_PASSES_SPECTRA_SVD_H

#include "graph/rewrite.h"

/* For TN_OP_SVD. All results for a matrix are NaN if it is not finite, or if the iteration does not converge. */
tn_rule tn_expand_svd;

#endif
