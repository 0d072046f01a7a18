/* The eigenproblem of real symmetric tridiagonal matrices, in a number of steps that does not depend on their values.
 */
#ifndef TN_PASSES_SPECTRA_TRIDIAGONAL_EIGH_H
#define TN_PASSES_SPECTRA_TRIDIAGONAL_EIGH_H

#include "passes/linalg/matrices.h"

typedef struct {
  value numbers; /* a column */
  value vectors; /* a row for each */
} tn_eigenpairs;

/* Takes two columns of one length: the diagonal, and the elements beside it and then a 0. The pairs come in ascending
 * order. */
tn_eigenpairs tn_tridiagonal_eigh(value diagonal, value beside);

#endif
