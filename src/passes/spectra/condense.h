/* Reflectors take square matrices to tridiagonal, bidiagonal and Hessenberg forms. */
#ifndef TN_PASSES_SPECTRA_CONDENSE_H
#define TN_PASSES_SPECTRA_CONDENSE_H

#include "passes/linalg/matrices.h"

/* Row j of `packed` has reflector j, whose one is `shift` places right of the diagonal. */
typedef struct {
  value packed, taus;
  int64_t shift;
} tn_reflector_rows;

/* A matrix is `left` times the condensed one times the adjoint of `right`. The diagonals are real columns, and `beside`
 * is the lower one, which ends with a 0. */
typedef struct {
  value diagonal, beside;
  tn_reflector_rows left, right;
} tn_condensed;

/* `a` is Hermitian, and both sides are the same. */
tn_condensed tn_tridiagonalise(value a);
tn_condensed tn_bidiagonalise(value a);

/* Multiplies vectors, given and returned as rows, by the product of the reflectors. */
value tn_reflect_back(tn_rewriter *rewriter, value rows, tn_reflector_rows reflectors);

typedef struct {
  value packed; /* Q* a Q, with the reflectors of Q below the subdiagonal */
  value taus;   /* a column, one shorter than the matrix */
} tn_hessenberg;

/* For at least two rows. */
tn_hessenberg tn_hessenberg_reduce(value a);

/* For TN_OP_HESSENBERG. */
tn_rule tn_expand_hessenberg;

#endif
