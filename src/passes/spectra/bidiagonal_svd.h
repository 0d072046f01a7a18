/* The SVD of real bidiagonal matrices. */
#ifndef TN_PASSES_SPECTRA_BIDIAGONAL_SVD_H
#define TN_PASSES_SPECTRA_BIDIAGONAL_SVD_H

#include "passes/linalg/matrices.h"

typedef struct {
  value numbers;     /* a column */
  value left, right; /* a row for each number */
} tn_triplets;

/* In falling order. The finite diagonals are columns, and `beside` is the upper one, which ends with a 0. */
tn_triplets tn_bidiagonal_svd(value diagonal, value beside);

#endif
