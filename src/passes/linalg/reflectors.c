#include "passes/linalg/reflectors.h"

/* The sign of beta is not that of the element it replaces, so that nothing cancels. Scaling keeps the squares in
 * range. */
tn_reflector tn_reflector_find(value row, value diagonal) {
  value col = tn_matrices_indices(row, COLS), is_above = compare(col, TN_LT, diagonal);
  value is_diagonal = compare(col, TN_EQ, diagonal), tail = unless(either(is_above, is_diagonal), 0, row);
  value head = tn_matrices_take(row, COLS, diagonal, 1);
  value tail_size = tn_matrices_reduce(TN_OP_MAXIMUM, tn_matrices_sizes(tail), COLS);
  value is_done = both(is_zero(tail_size), is_zero(imag_part(head)));
  value size = binary(TN_OP_MAXIMUM, tail_size, tn_matrices_sizes(head));
  head = by_parts(TN_OP_DIVIDE, head, size);
  tail = by_parts(TN_OP_DIVIDE, tail, size);

  value squares = add(tn_matrices_squares(head), tn_matrices_reduce(TN_OP_ADD, tn_matrices_squares(tail), COLS));
  value minus_beta = flip_sign(unary(TN_OP_SQRT, squares), real_part(head));
  value pivot = add(head, convert(minus_beta, dtype_of(row)));
  tail = is_complex(row) ? mul(tail, by_parts(TN_OP_DIVIDE, conjugate_of(pivot), tn_matrices_squares(pivot)))
                         : over(tail, pivot);
  value packed = choose(is_diagonal, convert(negate(mul(minus_beta, size)), dtype_of(row)), tail);
  return (tn_reflector){choose(either(is_done, is_above), row, packed),
                        unless(is_done, 0, by_parts(TN_OP_DIVIDE, pivot, minus_beta))};
}

value tn_reflectors_unpack(value rows, value diagonal) {
  value col = tn_matrices_indices(rows, COLS);
  return unless(compare(col, TN_LT, diagonal), 0, unless(compare(col, TN_EQ, diagonal), 1, rows));
}

/* The reflectors, applied in turn, take a row x to x - (x V*) W. The rows of V are the v, and those of W are each tau v
 * after the reflectors that follow it, which makes W the solution of a triangular system: its row i is tau[i] (v[i] -
 * the sum of (v[i] v[j]*) w[j]), over the j that are applied after i. */
value tn_reflectors_apply(tn_rewriter *rewriter, value rows, value packed, value taus, bool is_backward) {
  value vectors = tn_reflectors_unpack(packed, tn_matrices_indices(packed, ROWS));
  value overlaps = mul(taus, tn_matrices_inner_products(vectors, vectors));
  value weights = tn_matrices_solve_unit(rewriter, overlaps, is_backward, mul(taus, vectors));
  return sub(rows, tn_matrices_matmul(tn_matrices_inner_products(rows, vectors), weights));
}
