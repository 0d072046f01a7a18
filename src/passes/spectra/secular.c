/* The eigenvalues are the roots x of
 *
 *     1 / b + sum(z[i]² / (D[i] - x)),
 *
 * one just above each pole D[i], and their vectors are z[i] / (D[i] - x). As Gu and Eisenstat showed, those come out
 * orthogonal if each root is kept as an offset from its nearer pole, and z is computed again from the roots.
 *
 * The method needs distinct poles and a z without zeros. LAPACK sets aside those that are not, which makes shapes
 * depend on values. Here poles are moved apart and z away from 0, by less in all than rounding has moved them.
 *
 * Roots run down the rows of a matrix, and poles along its columns. */
#include "passes/spectra/secular.h"

enum { MOST_IN_SMALL_BLOCK = 64, BISECTED_BITS = 5 /* of a root's significand */ };

/* Each stands for its number plus its rank times a tiny step, or for the square of that. Both parts of a difference
 * then have one sign. */
typedef struct {
  value numbers, ranks;
  bool are_squared;
} poles;

static value steps(value ranks) { return times(ranks, epsilon_of(ranks) / 4 / (double)extent(ranks, ROWS)); }
static value moved(poles d) { return add(d.numbers, steps(d.ranks)); }

/* Element [j, i] is all[i] - origins[j]. */
static value distances(poles all, poles origins) {
  value differences =
      add(sub(transpose(all.numbers), origins.numbers), steps(sub(transpose(all.ranks), origins.ranks)));
  if (!all.are_squared) return differences;
  return mul(differences, times(add(transpose(moved(all)), moved(origins)), TN_SQUARES_SCALE));
}

/* A root lies at an OFFSET from its origin, below REACH, where CONSTANT + sum(WEIGHTS / (DISTANCES - offset)) turns
 * positive. For a root below its origin, the constant and the distances are negated. */
enum { OFFSET, REACH, CONSTANT, WEIGHTS, DISTANCES, FLOOR, VARIABLE_COUNT };

static value terms_at(const value *x, value offset) { return over(x[WEIGHTS], sub(x[DISTANCES], offset)); }

static value sum_over_poles(const value *x, value terms) {
  return tn_matrices_reduce(TN_OP_ADD, terms, extent(x[OFFSET], ROWS) == 1 ? ROWS : COLS);
}

static value is_short_of_root(const value *x, value offset) {
  return is(add(x[CONSTANT], sum_over_poles(x, terms_at(x, offset))), TN_LT, 0);
}

/* Positive floats are ordered as their bits are, so bisection finds one a bit at a time, however small it is. */
static void find_next_bit(value trip, value *x) {
  tn_dtype bits = is_double(x[OFFSET]) ? TN_U64 : TN_U32;
  value top = bitcast(like(convert(trip, dtype_of(x[OFFSET])), 2), bits);
  value bit = binary(TN_OP_SHIFT_RIGHT_LOGICAL, top, convert(trip, bits));
  value trial = bitcast(binary(TN_OP_OR, bitcast(x[OFFSET], bits), bit), dtype_of(x[OFFSET]));
  x[OFFSET] = choose(both(compare(trial, TN_LT, x[REACH]), is_short_of_root(x, trial)), trial, x[OFFSET]);
}

/* A step of Newton's method on the function times the offset. That is convex, and as no pole is nearer than the origin,
 * a relative error e becomes at most about 2 e², wherever the poles are. Where rounding hides the function's sign, any
 * point will do that lies in the bracket which bisection left, from FLOOR to REACH. */
static void refine(value trip, value *x) {
  (void)trip;
  value offset = x[OFFSET], terms = terms_at(x, offset), height = add(x[CONSTANT], sum_over_poles(x, terms));
  value slope = add(height, sum_over_poles(x, mul(terms, over(offset, sub(x[DISTANCES], offset)))));
  value next = sub(offset, mul(offset, over(height, slope)));
  x[OFFSET] = choose(compare(next, TN_GT, x[FLOOR]), smaller(next, x[REACH]), x[FLOOR]);
}

/* Short rows make poor vectors, so the roots of all small blocks are laid side by side, each with a column of poles. */
static value find_offsets(value *x) {
  value column = x[OFFSET];
  tn_ints shape = shape_of(column);
  for (int i = 0; i < FLOOR && shape.at[ROWS] <= MOST_IN_SMALL_BLOCK; i++) {
    value own = stretch(x[i], column);
    x[i] = transpose(reshape(own, TN_INTS(1, tn_ints_product(shape), extent(own, COLS))));
  }
  tn_matrices_repeat((tn_matrices_loop){(is_double(column) ? 11 : 8) + BISECTED_BITS, 1, FLOOR, find_next_bit}, x);
  x[FLOOR] = x[OFFSET];
  x[REACH] = smaller(x[REACH], times(x[FLOOR], 1 + 1.0 / (1 << BISECTED_BITS)));
  tn_matrices_repeat((tn_matrices_loop){is_double(column) ? 4 : 3, 1, VARIABLE_COUNT, refine}, x);
  return reshape(x[OFFSET], shape);
}

/* No root is as far as b z z' from its pole. */
static tn_secular find_roots(poles d, value z, value b) {
  value is_later = compare(transpose(d.ranks), TN_GT, d.ranks);
  value from_own = distances(d, d), weights = mul(z, z);
  value gap = tn_matrices_reduce(TN_OP_MINIMUM, choose(is_later, from_own, like(from_own, INFINITY)), COLS);
  value next =
      tn_matrices_reduce(TN_OP_MINIMUM, choose(is_later, transpose(d.numbers), like(from_own, INFINITY)), COLS);
  value x[VARIABLE_COUNT] = {
      [OFFSET] = like(gap, 0),
      [REACH] = smaller(times(gap, 0.5), mul(times(b, 1.5), tn_matrices_reduce(TN_OP_ADD, weights, COLS))),
      [CONSTANT] = reciprocal(b),
      [WEIGHTS] = weights,
      [DISTANCES] = from_own};

  value is_nearer_next = is_short_of_root(x, x[REACH]), side = unless(is_nearer_next, -1, like(gap, 1));
  poles origins = {choose(is_nearer_next, next, d.numbers), choose(is_nearer_next, plus(d.ranks, 1), d.ranks),
                   d.are_squared};
  x[CONSTANT] = mul(side, x[CONSTANT]);
  value from_origin = x[DISTANCES] = mul(side, distances(d, origins));
  value offsets = find_offsets(x), change = mul(side, offsets), origin = moved(origins);
  value roots = d.are_squared ? square_root(fused(origin, origin, times(change, 1 / TN_SQUARES_SCALE)))
                              : add(origins.numbers, change);
  return (tn_secular){roots, moved(d), z, offsets, mul(side, sub(from_origin, offsets))};
}

static tn_secular solve(poles d, value z, value b) {
  double least = epsilon_of(z) / 8 / sqrt((double)extent(z, COLS));
  tn_secular s = find_roots(d, flip_sign(larger(absolute(z), like(z, least)), z), b);
  value is_own = compare(tn_matrices_indices(s.gaps, ROWS), TN_EQ, tn_matrices_indices(s.gaps, COLS));
  value divisors = absolute(choose(is_own, b, distances(d, d))), gaps = absolute(s.gaps);
  /* The ratios of squares span too wide a range for their partial products. */
  value sizes = d.are_squared ? tn_matrices_reduce(TN_OP_MULTIPLY, over(square_root(gaps), square_root(divisors)), ROWS)
                              : square_root(tn_matrices_reduce(TN_OP_MULTIPLY, over(gaps, divisors), ROWS));
  s.z = flip_sign(sizes, z);
  return s;
}

tn_secular tn_secular_solve(value diagonal, value z, value b) {
  return solve((poles){diagonal, tn_matrices_ranks(diagonal), false}, z, b);
}

tn_secular tn_secular_solve_squares(value diagonal, value z) {
  return solve((poles){diagonal, tn_matrices_ranks(diagonal), true}, z, like(span(z, COLS, 0, 1), TN_SQUARES_SCALE));
}
