/* Householder's reflectors H = I - tau v v*, in LAPACK's packed form, where v is some zeros, a one and then a tail.
 * They act on columns, so everything here is transposed: a column of an op's matrix is a row, which is contiguous. */
#ifndef TN_PASSES_LINALG_REFLECTORS_H
#define TN_PASSES_LINALG_REFLECTORS_H

#include "base/numbers.h"
#include "kernel/routine.h"
#include "passes/linalg/matrices.h"

enum {
  TN_REFLECTOR_BLOCK_ROWS = 4 * TN_PANEL_COLS, /* a K at which matmuls run well */
  TN_MOST_REFLECTOR_BLOCKS = 1 << 10,          /* the graph grows with them, and no device holds a matrix with more */
};

/* How many of `count` reflectors to apply at once. */
static inline int64_t tn_reflectors_per_block(int64_t count) {
  return tn_max(TN_REFLECTOR_BLOCK_ROWS, count / TN_MOST_REFLECTOR_BLOCKS);
}

typedef struct {
  value row, tau;
} tn_reflector;

/* H* takes the row from `diagonal` on to (beta, 0, 0...), where beta is real. The new row holds beta and the tail
 * there, and before that what it held. */
tn_reflector tn_reflector_find(value row, value diagonal);

/* The v whose tails are in `rows`, each right of its column in `diagonal`. */
value tn_reflectors_unpack(value rows, value diagonal);

/* Applies the reflectors of `packed`, whose ones are on its diagonal, to each of `rows`. */
value tn_reflectors_apply(tn_rewriter *rewriter, value rows, value packed, value taus, bool is_backward);

#endif
