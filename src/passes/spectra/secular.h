/* The eigenproblem of D + b z z', with D diagonal, to which a divide and conquer reduces each of its steps. */
#ifndef TN_PASSES_SPECTRA_SECULAR_H
#define TN_PASSES_SPECTRA_SECULAR_H

#include "passes/linalg/matrices.h"

/* Row j has the eigenvalue just above D[j], and its vector lies along z / gaps. */
typedef struct {
  value roots;    /* a column */
  value diagonal; /* a column, and z a row: those for which the roots are exact, within rounding of the given ones */
  value z;
  value offsets; /* each root's distance from the nearest element of D */
  value gaps;    /* element [j, i] is D[i] less root j, to full relative accuracy */
} tn_secular;

/* `diagonal` is a column, z is a row and b is positive. None is much above 1. */
tn_secular tn_secular_solve(value diagonal, value z, value b);

/* The same for b = 1, where D and the eigenvalues are the squares of `diagonal`, which is not negative, and of the
 * roots. Offsets and gaps are those of the squares, times TN_SQUARES_SCALE, which keeps the least of them normal in
 * f32. */
tn_secular tn_secular_solve_squares(value diagonal, value z);
#define TN_SQUARES_SCALE 0x1p40

#endif
