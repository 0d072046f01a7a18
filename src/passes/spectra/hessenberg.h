/* The reduction of square matrices to upper Hessenberg form, as a loop of ordinary ops. */
#ifndef TN_PASSES_SPECTRA_HESSENBERG_H
#define TN_PASSES_SPECTRA_HESSENBERG_H

#include "passes/linalg/matrices.h"

typedef struct {
  value packed; /* Q* a Q, with the reflectors of Q below the subdiagonal */
  value taus;   /* a column, one shorter than the matrix */
} tn_hessenberg;

/* For at least two rows. */
tn_hessenberg tn_hessenberg_reduce(value a);

/* For TN_OP_HESSENBERG. */
tn_rule tn_expand_hessenberg;

#endif
