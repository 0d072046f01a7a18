/* Eigenproblems of general matrices. All results for a matrix are NaN if it is not finite, or if the iteration does not
 * converge. */
#ifndef TN_PASSES_SPECTRA_EIG_H
#define TN_PASSES_SPECTRA_EIG_H

#include "graph/rewrite.h"

/* For TN_OP_SCHUR. */
tn_rule tn_expand_schur;

/* For TN_OP_EIG. As in LAPACK, each vector has length 1, and its largest element is real. */
tn_rule tn_expand_eig;

#endif
