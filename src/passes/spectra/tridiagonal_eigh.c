/* Cuppen's divide and conquer. Tearing out the element b that joins a matrix's halves leaves two smaller problems, and
 * in their eigenvectors the whole is D + |b| z z', with D diagonal. All the blocks of one size are one batch. */
#include "passes/spectra/tridiagonal_eigh.h"

#include "passes/spectra/secular.h"

/* Once the elements are below 2, every block's eigenvalues are below this. */
enum { BEYOND_SPECTRUM = 8 };

/* Of D + b z z', for a column D, a row z and b >= 0. Pair i has the root above pole i. */
static tn_eigenpairs solve_update(value diagonal, value z, value b) {
  value is_negligible = is(b, TN_LT, epsilon_of(b) / 4);
  tn_secular s = tn_secular_solve(diagonal, z, unless(is_negligible, 1, b));
  value vectors = mul(s.z, over(s.offsets, s.gaps)); /* none of which is above 1, so their squares stay in range */
  vectors = over(vectors, square_root(tn_matrices_reduce(TN_OP_ADD, mul(vectors, vectors), COLS)));
  return (tn_eigenpairs){choose(is_negligible, diagonal, s.roots),
                         choose(is_negligible, tn_matrices_identity(vectors), vectors)};
}

static tn_eigenpairs solve(value diagonal, value beside, double beyond);

/* An element that is joined to nothing makes the size even. Being the greatest pole, it keeps the last pair. */
static tn_eigenpairs solve_odd(value diagonal, value beside, double beyond) {
  int64_t n = extent(diagonal, ROWS);
  value padded = join(diagonal, ROWS, like(span(diagonal, ROWS, 0, 1), beyond));
  tn_eigenpairs all = solve(padded, tn_matrices_resize(beside, n + 1, 1), beyond + 1);
  return (tn_eigenpairs){span(all.numbers, ROWS, 0, n), tn_matrices_resize(all.vectors, n, n)};
}

/* In no order. `beyond` is above every eigenvalue. */
static tn_eigenpairs solve(value diagonal, value beside, double beyond) {
  int64_t batch = extent(diagonal, BATCH), n = extent(diagonal, ROWS), half = n / 2;
  if (n == 1) return (tn_eigenpairs){diagonal, like(diagonal, 1)};
  if (n % 2 == 1) return solve_odd(diagonal, beside, beyond);

  value b = span(beside, ROWS, half - 1, half), index = tn_matrices_indices(diagonal, ROWS);
  value is_torn = either(is(index, TN_EQ, (double)(half - 1)), is(index, TN_EQ, (double)half));
  diagonal = choose(is_torn, sub(diagonal, absolute(b)), diagonal);
  beside = unless(is(index, TN_EQ, (double)(half - 1)), 0, beside);
  tn_ints of_halves = TN_INTS(2 * batch, half, 1);
  tn_eigenpairs halves = solve(reshape(diagonal, of_halves), reshape(beside, of_halves), beyond);

  value stacked = reshape(halves.vectors, TN_INTS(batch, n, half));
  value first = span(stacked, ROWS, 0, half), second = span_from(stacked, ROWS, half);
  value z = join(span_from(first, COLS, half - 1), ROWS, flip_sign(span(second, COLS, 0, 1), b));
  tn_eigenpairs whole = solve_update(reshape(halves.numbers, TN_INTS(batch, n, 1)), transpose(z), absolute(b));
  whole.vectors = join(tn_matrices_matmul(span(whole.vectors, COLS, 0, half), first), COLS,
                       tn_matrices_matmul(span_from(whole.vectors, COLS, half), second));
  return whole;
}

tn_eigenpairs tn_tridiagonal_eigh(value diagonal, value beside) {
  value scale = tn_matrices_scale(join(diagonal, COLS, beside));
  tn_eigenpairs pairs = solve(over(diagonal, scale), over(beside, scale), BEYOND_SPECTRUM);
  value order = tn_matrices_invert_order(tn_matrices_ranks(pairs.numbers));
  return (tn_eigenpairs){mul(tn_matrices_reorder(pairs.numbers, order), scale),
                         tn_matrices_reorder(pairs.vectors, order)};
}
