/* Cuppen's divide and conquer. Tearing out the element b that joins a matrix's halves leaves two smaller problems, and
 * in their eigenvectors the whole is D + |b| z z', with D diagonal. Its eigenvalues are the roots x of
 *
 *     1 / |b| + sum(z[i]² / (D[i] - x)),
 *
 * one just above each pole D[i], and their vectors are z[i] / (D[i] - x). As Gu and Eisenstat showed, those come out
 * orthogonal if each root is kept as an offset from its nearer pole, and z is computed again from the roots.
 *
 * The method needs distinct poles and a z without zeros. LAPACK sets aside those that are not, which makes shapes
 * depend on values. Here poles are moved apart and z away from 0, by less in all than rounding has moved them.
 *
 * All the blocks of one size are one batch. Roots run down the rows of a matrix, and poles along its columns. */
#include "passes/linalg/tridiagonal_eigh.h"

/* Once the elements are below 2, every block's eigenvalues are below this. */
enum { BEYOND_SPECTRUM = 8 };
enum { MOST_IN_SMALL_BLOCK = 64 };

static value sum_of_row(value x) { return tn_matrices_reduce(TN_OP_ADD, x, COLS); }

/* Roots. */

/* Each stands for its number plus its rank times a tiny step. Both parts of a difference then have one sign. */
typedef struct {
  value numbers, ranks;
} poles;

/* Element [j, i] is all[i] - origins[j]. */
static value distances(poles all, poles origins) {
  double step = epsilon_of(all.numbers) / 4 / (double)extent(all.numbers, ROWS);
  return add(sub(transpose(all.numbers), origins.numbers), times(sub(transpose(all.ranks), origins.ranks), step));
}

/* A root lies at an OFFSET from its origin, below REACH, where CONSTANT + sum(WEIGHTS / (DISTANCES - offset)) turns
 * positive. For a root below its origin, the constant and the distances are negated. */
enum { OFFSET, REACH, CONSTANT, WEIGHTS, DISTANCES, VARIABLE_COUNT };

static value is_short_of_root(const value *x, value offset) {
  value terms = over(x[WEIGHTS], sub(x[DISTANCES], offset));
  return is(add(x[CONSTANT], tn_matrices_reduce(TN_OP_ADD, terms, extent(offset, ROWS) == 1 ? ROWS : COLS)), TN_LT, 0);
}

/* Positive floats are ordered as their bits are, so bisection finds one a bit at a time, however small it is. */
static void find_next_bit(value trip, value *x) {
  tn_dtype bits = is_double(x[OFFSET]) ? TN_U64 : TN_U32;
  value top = bitcast(like(convert(trip, dtype_of(x[OFFSET])), 2), bits);
  value bit = binary(TN_OP_SHIFT_RIGHT_LOGICAL, top, convert(trip, bits));
  value trial = bitcast(binary(TN_OP_OR, bitcast(x[OFFSET], bits), bit), dtype_of(x[OFFSET]));
  x[OFFSET] = choose(both(compare(trial, TN_LT, x[REACH]), is_short_of_root(x, trial)), trial, x[OFFSET]);
}

/* Short rows make poor vectors, so the roots of all small blocks are laid side by side, each with a column of poles. */
static value bisect(value *x) {
  value column = x[OFFSET];
  tn_ints shape = shape_of(column);
  for (int i = 0; i < VARIABLE_COUNT && shape.at[ROWS] <= MOST_IN_SMALL_BLOCK; i++) {
    value own = stretch(x[i], column);
    x[i] = transpose(reshape(own, TN_INTS(1, tn_ints_product(shape), extent(own, COLS))));
  }
  tn_matrices_repeat((tn_matrices_loop){is_double(x[OFFSET]) ? 63 : 31, 1, VARIABLE_COUNT, find_next_bit}, x);
  return reshape(x[OFFSET], shape);
}

typedef struct {
  value numbers, offsets; /* columns */
  value gaps;             /* element [j, i] is pole i less root j, to full relative accuracy */
} roots;

/* The squares of z add up to 2, so no root is as far as 3 b from its pole. */
static roots find_roots(poles d, value z, value b) {
  value is_later = compare(transpose(d.ranks), TN_GT, d.ranks);
  value from_own = distances(d, d);
  value gap = tn_matrices_reduce(TN_OP_MINIMUM, choose(is_later, from_own, like(from_own, INFINITY)), COLS);
  value next =
      tn_matrices_reduce(TN_OP_MINIMUM, choose(is_later, transpose(d.numbers), like(from_own, INFINITY)), COLS);
  value x[] = {[OFFSET] = like(gap, 0),
               [REACH] = binary(TN_OP_MINIMUM, times(gap, 0.5), times(b, 3)),
               [CONSTANT] = reciprocal(b),
               [WEIGHTS] = mul(z, z),
               [DISTANCES] = from_own};

  value is_nearer_next = is_short_of_root(x, x[REACH]), side = unless(is_nearer_next, -1, like(gap, 1));
  poles origins = {choose(is_nearer_next, next, d.numbers), choose(is_nearer_next, plus(d.ranks, 1), d.ranks)};
  x[CONSTANT] = mul(side, x[CONSTANT]);
  value from_origin = x[DISTANCES] = mul(side, distances(d, origins));
  value offsets = bisect(x);
  return (roots){add(origins.numbers, mul(side, offsets)), offsets, mul(side, sub(from_origin, offsets))};
}

/* Of D + b z z', for a column D, a row z and b >= 0. Pair i has the root above pole i. */
static tn_eigenpairs solve_update(value diagonal, value z, value b) {
  double epsilon = epsilon_of(z), least = epsilon / 8 / sqrt((double)extent(z, COLS));
  z = flip_sign(binary(TN_OP_MAXIMUM, absolute(z), like(z, least)), z);
  poles d = {diagonal, tn_matrices_ranks(diagonal)};
  value is_negligible = is(b, TN_LT, epsilon / 4);
  b = unless(is_negligible, 1, b);
  roots x = find_roots(d, z, b);

  value is_own = compare(tn_matrices_indices(x.gaps, ROWS), TN_EQ, tn_matrices_indices(x.gaps, COLS));
  value ratios = over(x.gaps, choose(is_own, negate(b), distances(d, d)));
  z = flip_sign(unary(TN_OP_SQRT, tn_matrices_reduce(TN_OP_MULTIPLY, ratios, ROWS)), z);
  value vectors = mul(z, over(x.offsets, x.gaps)); /* none of which is above 1, so their squares stay in range */
  vectors = over(vectors, unary(TN_OP_SQRT, sum_of_row(mul(vectors, vectors))));
  return (tn_eigenpairs){choose(is_negligible, diagonal, x.numbers),
                         choose(is_negligible, tn_matrices_identity(vectors), vectors)};
}

/* Dividing. */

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
  value places = tn_matrices_indices(diagonal, ROWS);
  value is_placed = compare(transpose(tn_matrices_ranks(pairs.numbers)), TN_EQ, convert(places, dtype_of(diagonal)));
  value order = sum_of_row(choose(is_placed, transpose(places), like(places, 0)));
  return (tn_eigenpairs){mul(tn_matrices_reorder(pairs.numbers, order), scale),
                         tn_matrices_reorder(pairs.vectors, order)};
}
