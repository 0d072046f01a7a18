/* The Schur form a = z t z* of general matrices, by the shifted QR iteration. */
#ifndef TN_PASSES_SPECTRA_SCHUR_H
#define TN_PASSES_SPECTRA_SCHUR_H

#include "passes/linalg/matrices.h"

typedef struct {
  value t, z;
  value failed; /* whether the iteration did not converge */
} tn_schur;

/* Each also has what the one before it has. The first is only the blocks on the diagonal of t. */
typedef enum { TN_SCHUR_VALUES, TN_SCHUR_TRIANGLE, TN_SCHUR_VECTORS } tn_schur_wish;

/* `a` is finite, and its largest element is near 1. In a real t, each pair of complex eigenvalues has a 2x2 block with
 * equal diagonal elements. What is not wished for is unspecified. */
tn_schur tn_schur_find(tn_rewriter *rewriter, value a, tn_schur_wish wish);

/* The complex form of a real one. Its pairs of eigenvalues are exact conjugates, and the upper one is first. What is
 * below the diagonal is left as rounding error. */
tn_schur tn_schur_make_complex(tn_schur real);

#endif
