/* The method is that of Golub and Van Loan, "Matrix Computations", section 7.5. Francis's double shifts keep a real
 * matrix real, and a complex one takes single shifts. Each step works on the last block of t that is still too large.
 *
 * During the iteration z is stacked below t, since whatever is done to t's columns is done to it too. A row and a
 * column of zeros after t make room for the last reflector of a double shift. */
#include "passes/linalg/schur.h"

#include "passes/linalg/hessenberg.h"
#include "passes/linalg/reflectors.h"

enum {
  MOST_STEPS_PER_EIGENVALUE = 300,
  STEPS_PER_ODD_SHIFT = 10, /* a shift that comes from nowhere breaks the cycles that the usual ones can fall into */
  PATIENT_STEPS = 60,       /* after these, small means small beside the whole matrix and not only its neighbours */
};

static value previous(value column) { return tn_matrices_shift(column, ROWS, 1, 0); }
static value next(value column) { return tn_matrices_shift(column, ROWS, -1, 0); }
static value negation(value test) { return unary(TN_OP_NOT, test); }

/* Of a reflector, and of the least block that needs a step. */
static int64_t width_of(value stack) { return is_complex(stack) ? 2 : 3; }

/* The block lies from row FIRST to row LAST, which is 0 if there is none. STEPS counts those since LAST changed. */
enum { GOES_ON, STACK, FIRST, LAST, STEPS, ITERATION_COUNT };

/* For each row, whether the element left of its diagonal is more than negligible. */
static value find_links(value t, value steps) {
  value diagonal = tn_matrices_sizes(tn_matrices_diagonal(t, 0)), left = tn_matrices_sizes(tn_matrices_diagonal(t, -1));
  value beside = add(previous(diagonal), diagonal);
  beside = choose(is(steps, TN_GE, PATIENT_STEPS), larger(beside, like(beside, 1)),
                  choose(is(beside, TN_GT, 0), beside, add(previous(left), next(left))));
  double epsilon = epsilon_of(t);
  return compare(left, TN_GT, larger(times(beside, epsilon), like(beside, least_normal_of(t) / epsilon)));
}

static value last_where(value test) {
  return tn_matrices_reduce(TN_OP_MAXIMUM, unless(negation(test), 0, tn_matrices_indices(test, ROWS)), ROWS);
}

/* Clears the negligible elements of the subdiagonal, and finds the next block. */
static void deflate(value *x) {
  value stack = x[STACK], is_linked = find_links(span(stack, ROWS, 0, extent(stack, COLS)), x[STEPS]);
  value last = last_where(is_complex(stack) ? is_linked : both(is_linked, previous(is_linked)));
  value is_cut = tn_matrices_resize(negation(is_linked), extent(stack, ROWS), 1);
  x[STACK] = unless(both(is_cut, tn_matrices_compare_places(stack, -1, TN_EQ)), 0, stack);
  x[FIRST] = last_where(both(negation(is_linked), compare(tn_matrices_indices(is_linked, ROWS), TN_LE, last)));
  x[STEPS] = unless(compare(last, TN_NE, x[LAST]), 0, plus(x[STEPS], 1));
  x[LAST] = last;
  x[GOES_ON] = both(is(last, TN_GT, 0), is(x[STEPS], TN_LT, MOST_STEPS_PER_EIGENVALUE));
}

/* A multiple of the block's first column, as a row, after shifting by the eigenvalues of its last 2x2 [a b; c d], or by
 * the nearer of them. */
static value shifted_column(const value *x) {
  enum { A, B, C, D, H00, H01, H10, H11, H21, COUNT };
  static const int places[COUNT][2] = {{-1, -1}, {-1, 0}, {0, -1}, {0, 0}, {0, 0}, {0, 1}, {1, 0}, {1, 1}, {2, 1}};
  value h[COUNT], size;
  for (int i = 0; i < COUNT; i++) {
    value corner = x[i <= D ? LAST : FIRST];
    h[i] = tn_matrices_at(x[STACK], plus(corner, places[i][0]), plus(corner, places[i][1]));
    size = i == 0 ? tn_matrices_sizes(h[i]) : larger(size, tn_matrices_sizes(h[i]));
  }
  for (int i = 0; i < COUNT; i++) h[i] = divide(h[i], tn_matrices_scale(size));

  value turn = binary(TN_OP_REMAINDER, x[STEPS], like(x[STEPS], STEPS_PER_ODD_SHIFT));
  value is_odd = is(turn, TN_EQ, STEPS_PER_ODD_SHIFT - 1), nudge = convert(tn_matrices_sizes(h[C]), dtype_of(h[C]));
  value moved = add(h[D], times(nudge, 0.75)), a = choose(is_odd, moved, h[A]), d = choose(is_odd, moved, h[D]);
  value bc = choose(is_odd, times(mul(nudge, nudge), -0.4375), mul(h[B], h[C]));
  if (!is_complex(a)) {
    value top = add(sub(mul(sub(h[H00], a), sub(h[H00], d)), bc), mul(h[H01], h[H10]));
    value middle = mul(h[H10], add(sub(h[H00], a), sub(h[H11], d)));
    return join(join(top, COLS, middle), COLS, mul(h[H10], h[H21]));
  }
  value half_gap = times(sub(a, d), 0.5), root = square_root(add(mul(half_gap, half_gap), bc));
  value far = add(half_gap, choose(is(real_part(mul(conjugate_of(half_gap), root)), TN_LT, 0), negate(root), root));
  return join(add(sub(h[H00], d), unless(is_zero(tn_matrices_sizes(far)), 0, over(bc, far))), COLS, h[H10]);
}

/* All the matrices chase their bulges at the same row, from BEGIN up to END. Where that is outside a matrix's block,
 * its reflector is the identity. The first two variables are the iteration's. */
enum { BULGE = STACK + 1, CHASE_STATE_COUNT, SHIFTED = CHASE_STATE_COUNT, TOP, BOTTOM, BEGIN, END, CHASE_COUNT };

static void chase_bulge(value trip, value *x) {
  int64_t width = width_of(x[STACK]);
  value k = add(x[BEGIN], trip), is_outside = either(compare(k, TN_LT, x[TOP]), compare(k, TN_GE, x[BOTTOM]));
  value is_first = compare(k, TN_EQ, x[TOP]);
  tn_reflector h = tn_reflector_find(unless(is_outside, 0, choose(is_first, x[SHIFTED], x[BULGE])), like(k, 0));
  value v = tn_reflectors_unpack(h.row, like(k, 0));

  value rows = tn_reflector_times(v, h.tau, tn_matrices_take(x[STACK], ROWS, k, width));
  value is_bulge =
      both(is(tn_matrices_indices(rows, ROWS), TN_GT, 0), compare(tn_matrices_indices(rows, COLS), TN_EQ, plus(k, -1)));
  rows = unless(both(is_bulge, negation(either(is_first, is_outside))), 0, rows);
  value stack = tn_matrices_replace(x[STACK], ROWS, k, rows);
  value cols = tn_reflector_after(tn_matrices_take(stack, COLS, k, width), v, h.tau);
  x[STACK] = tn_matrices_replace(stack, COLS, k, cols);
  x[BULGE] = transpose(tn_matrices_take(span(cols, COLS, 0, 1), ROWS, plus(k, 1), width));
  x[GOES_ON] = compare(plus(k, 1), TN_LT, x[END]);
}

static value over_batch(tn_op op, value numbers) { return reshape(tn_matrices_reduce(op, numbers, BATCH), TN_NO_INTS); }

static void take_step(value trip, value *x) {
  value shifted = shifted_column(x), end = over_batch(TN_OP_MAXIMUM, x[LAST]);
  value begin = over_batch(TN_OP_MINIMUM, choose(x[GOES_ON], x[FIRST], end));
  value chase[] = {[GOES_ON] = convert(like(trip, 1), TN_BOOL),
                   [STACK] = x[STACK],
                   [BULGE] = shifted,
                   [SHIFTED] = shifted,
                   [TOP] = x[FIRST],
                   [BOTTOM] = x[LAST],
                   [BEGIN] = begin,
                   [END] = end};
  tn_matrices_iterate((tn_matrices_loop){extent(x[STACK], COLS), CHASE_STATE_COUNT, CHASE_COUNT, chase_bulge}, chase);
  x[STACK] = chase[STACK];
  deflate(x);
}

static tn_schur iterate(value h, value z, bool wants_z) {
  int64_t n = extent(h, ROWS);
  value stack = tn_matrices_resize(h, n + 1, n + 1);
  if (wants_z) stack = join(stack, ROWS, tn_matrices_resize(z, n, n + 1));
  value none = like(convert(tn_matrices_scale(h), TN_I64), 0);
  value x[ITERATION_COUNT] = {[STACK] = stack, [LAST] = none, [STEPS] = none};
  deflate(x);
  tn_matrices_iterate((tn_matrices_loop){MOST_STEPS_PER_EIGENVALUE * n, ITERATION_COUNT, ITERATION_COUNT, take_step},
                      x);
  stack = span(x[STACK], COLS, 0, n);
  return (tn_schur){span(stack, ROWS, 0, n), wants_z ? span_from(stack, ROWS, n + 1) : z, is(x[LAST], TN_GT, 0)};
}

/* The 2x2 blocks of a real form. They do not overlap, so all are rotated at once. */

/* For each row, the 2x2 [a b; c d] that starts there, divided by `size`. */
typedef struct {
  value half_gap, b, c, discriminant, size;
} blocks;

static blocks blocks_of(value t) {
  value diagonal = tn_matrices_diagonal(t, 0), half_gap = times(sub(diagonal, next(diagonal)), 0.5);
  value b = tn_matrices_diagonal(t, 1), c = next(tn_matrices_diagonal(t, -1));
  value size = unless(is_zero(c), 1, larger(absolute(half_gap), larger(absolute(b), absolute(c))));
  blocks x = {over(half_gap, size), over(b, size), over(c, size), .size = size};
  x.discriminant = add(mul(x.half_gap, x.half_gap), mul(x.b, x.c));
  return x;
}

/* The columns of the rotations have (x, y) at a block's first row and (-y*, x*) at its second. */
static value mix_columns(value m, value x, value y) {
  value own = mul(x, tn_matrices_shift(conjugate_of(x), ROWS, 1, 1));
  value from_next = mul(tn_matrices_shift(m, COLS, -1, 0), transpose(y));
  value from_previous = mul(tn_matrices_shift(m, COLS, 1, 0), adjoint(previous(y)));
  return sub(add(mul(m, transpose(own)), from_next), from_previous);
}

/* Changes the basis of each chosen block so that its first vector lies along (x, y). */
static tn_schur rotate_blocks(tn_schur s, value is_chosen, value x, value y) {
  value length = hypotenuse(absolute(x), absolute(y));
  x = unless(negation(is_chosen), 1, divide(x, length));
  y = unless(negation(is_chosen), 0, divide(y, length));
  return (tn_schur){adjoint(mix_columns(adjoint(mix_columns(s.t, x, y)), x, y)), mix_columns(s.z, x, y), s.failed};
}

static value with_diagonal(value t, value column) { return choose(tn_matrices_compare_places(t, 0, TN_EQ), column, t); }

/* Gives each block with complex eigenvalues equal diagonal elements. */
static tn_schur equalise_blocks(tn_schur s) {
  blocks x = blocks_of(s.t);
  value is_chosen = both(is(x.discriminant, TN_LT, 0), is(x.half_gap, TN_NE, 0));
  value across = add(x.b, x.c), gap = times(x.half_gap, 2);
  s = rotate_blocks(s, is_chosen, add(across, flip_sign(hypotenuse(across, gap), across)), negate(gap));
  value diagonal = tn_matrices_diagonal(s.t, 0), means = times(add(diagonal, next(diagonal)), 0.5);
  s.t = with_diagonal(s.t, choose(previous(is_chosen), previous(means), choose(is_chosen, means, diagonal)));
  return s;
}

/* Makes each block with real eigenvalues triangular, by turning to one of its eigenvectors. */
static tn_schur split_real_blocks(tn_schur s) {
  blocks x = blocks_of(s.t);
  value is_chosen = both(is(x.c, TN_NE, 0), is(x.discriminant, TN_GE, 0));
  s = rotate_blocks(s, is_chosen, add(x.half_gap, flip_sign(square_root(x.discriminant), x.half_gap)), x.c);
  s.t = unless(both(previous(is_chosen), tn_matrices_compare_places(s.t, -1, TN_EQ)), 0, s.t);
  return s;
}

tn_schur tn_schur_find(tn_rewriter *rewriter, value a, bool wants_z) {
  int64_t n = extent(a, ROWS);
  value z = tn_matrices_identity(a);
  if (n == 1) return (tn_schur){a, z, convert(like(real_part(a), 0), TN_BOOL)};
  tn_hessenberg h = tn_hessenberg_reduce(a);
  z = tn_matrices_put(z, 1, 1, tn_matrices_reflector_product(rewriter, span_from(h.packed, ROWS, 1), h.taus, n - 1));
  tn_schur s = iterate(unless(tn_matrices_compare_places(a, -1, TN_GT), 0, h.packed), z, wants_z);
  return is_complex(a) ? s : split_real_blocks(equalise_blocks(s));
}

tn_schur tn_schur_make_complex(tn_schur real) {
  blocks x = blocks_of(real.t);
  value root = unless(is_zero(x.c), 0, square_root(negate(x.discriminant))), height = mul(root, x.size);
  value values = binary(TN_OP_COMPLEX, tn_matrices_diagonal(real.t, 0), sub(height, previous(height)));
  tn_dtype dtype = dtype_of(values);
  tn_schur s = {convert(real.t, dtype), convert(real.z, dtype), real.failed};
  s = rotate_blocks(s, is(x.c, TN_NE, 0), binary(TN_OP_COMPLEX, like(root, 0), root), convert(x.c, dtype));
  s.t = with_diagonal(s.t, values);
  return s;
}
