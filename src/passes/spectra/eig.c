/* A matrix is permuted to block triangular form, and for its eigenvalues also balanced, before its Schur form is found.
 * The eigenvectors come from that triangle by back substitution (Golub and Van Loan, section 7.6). */
#include "passes/spectra/eig.h"

#include "base/numbers.h"
#include "passes/spectra/schur.h"

enum { MOST_BALANCING_SWEEPS = 100 };

/* Permuting. */

typedef struct {
  value matrix;
  value places;      /* of the old rows in it */
  value is_in_block; /* on its diagonal */
  value scale, is_spoilt;
} prepared;

enum { MAY_GROW, REACHES, PATH_COUNT };

static value is_anywhere(value test) {
  return tn_matrices_reduce(TN_OP_OR, tn_matrices_reduce(TN_OP_OR, test, COLS), ROWS);
}

static void double_paths(value trip, value *x) {
  (void)trip;
  value before = x[REACHES], counts = convert(before, TN_F32);
  x[REACHES] = is(tn_matrices_matmul(counts, counts), TN_GT, 0);
  x[MAY_GROW] = tn_matrices_reduce(TN_OP_OR, is_anywhere(compare(x[REACHES], TN_NE, before)), BATCH);
}

/* The greatest of the rows where each column's test holds. */
static value last_row_where(value test) {
  return tn_matrices_reduce(TN_OP_MAXIMUM, unless(unary(TN_OP_NOT, test), 0, tn_matrices_indices(test, ROWS)), ROWS);
}

/* Scales the matrices, and takes each to its finest block upper triangular form. The blocks are the strongly connected
 * components of its graph. The iteration never mixes them, so a triangle's eigenvalues are exact in whatever order its
 * rows come. An upper triangle stays as it is. */
static prepared prepare(value a) {
  int64_t n = extent(a, ROWS), doublings = 0;
  while ((n - 1) >> doublings) doublings++;
  value scale = tn_matrices_scale(a), is_spoilt = is_not_finite(scale);
  a = unless(is_spoilt, 0, divide(a, scale));
  value reaches = either(is(tn_matrices_sizes(a), TN_NE, 0), tn_matrices_compare_places(a, 0, TN_EQ));
  value paths[] = {
      [MAY_GROW] = tn_matrices_reduce(TN_OP_OR, is_anywhere(unary(TN_OP_NOT, reaches)), BATCH), [REACHES] = reaches};
  tn_matrices_iterate((tn_matrices_loop){doublings, PATH_COUNT, PATH_COUNT, double_paths}, paths);
  reaches = paths[REACHES];

  /* Along a path the set of ancestors grows, and so do its size and its last member. */
  value block = last_row_where(both(reaches, transpose(reaches)));
  value ancestor_count = tn_matrices_reduce(TN_OP_ADD, convert(reaches, TN_I64), ROWS);
  value key = add(times(add(times(last_row_where(reaches), (double)n + 1), ancestor_count), (double)n), block);
  value places = tn_matrices_ranks(transpose(key)), order = tn_matrices_invert_order(places);
  block = tn_matrices_reorder(transpose(block), order);
  a = transpose(tn_matrices_reorder(transpose(tn_matrices_reorder(a, order)), order));
  return (prepared){a, places, compare(block, TN_EQ, transpose(block)), scale, is_spoilt};
}

/* Balancing: the powers of two w that make each row of a[i, j] w[j] / w[i] about as large as its column (Osborne). */
enum { GOES_ON, WEIGHTS, BALANCING_STATE_COUNT, SIZES = BALANCING_STATE_COUNT, BALANCING_COUNT };

static void balance_row(value i, value *x) {
  value w = x[WEIGHTS], ratios = over(w, tn_matrices_take(w, COLS, i, 1));
  value row = tn_matrices_reduce(TN_OP_ADD, mul(tn_matrices_take(x[SIZES], ROWS, i, 1), ratios), COLS);
  value col = tn_matrices_reduce(TN_OP_ADD, over(transpose(tn_matrices_take(x[SIZES], COLS, i, 1)), ratios), COLS);
  value factor = tn_matrices_scale(times(over(square_root(row), square_root(col)), sqrt(2)));
  value helps = both(is(smaller(row, col), TN_GT, 0),
                     compare(add(mul(col, factor), over(row, factor)), TN_LT, times(add(col, row), 0.95)));
  double bound = is_double(w) ? 0x1p256 : 0x1p32; /* the fourth root of the largest number */
  value better = smaller(larger(mul(w, factor), like(w, 1 / bound)), like(w, bound));
  x[WEIGHTS] = choose(both(helps, compare(tn_matrices_indices(w, COLS), TN_EQ, i)), better, w);
}

static void run_sweep(value sweep, value *x) {
  (void)sweep;
  value before = x[WEIGHTS];
  tn_matrices_repeat((tn_matrices_loop){extent(before, COLS), BALANCING_STATE_COUNT, BALANCING_COUNT, balance_row}, x);
  x[GOES_ON] = tn_matrices_reduce(TN_OP_OR, compare(x[WEIGHTS], TN_NE, before), COLS);
}

/* A column. */
static value find_weights(prepared p) {
  value sizes = unless(unary(TN_OP_NOT, p.is_in_block), 0, tn_matrices_sizes(p.matrix));
  value x[] = {[GOES_ON] = like(p.is_spoilt, true), [WEIGHTS] = like(span(sizes, ROWS, 0, 1), 1), [SIZES] = sizes};
  tn_matrices_iterate((tn_matrices_loop){MOST_BALANCING_SWEEPS, BALANCING_STATE_COUNT, BALANCING_COUNT, run_sweep}, x);
  return transpose(x[WEIGHTS]);
}

/* Eigenvectors of a triangle, from the bottom up. Gaps between its VALUES are kept from 0, and columns are scaled down
 * as they grow. A band of rows takes what those below it add in one matmul, and then finds its own one by one. */

enum { BAND_ROWS = 16 };

/* The band starts at row FIRST, and has the triangle's SQUARE on its diagonal. Its SUMS are still to SHRINK. */
enum { BAND, SHRINK, ROW_STATE_COUNT, SUMS = ROW_STATE_COUNT, SQUARE, VALUES, FIRST, ROW_COUNT };

static void solve_row(value trip, value *x) {
  value j = sub(like(trip, (double)extent(x[BAND], ROWS) - 1), trip), i = add(x[FIRST], j);
  double epsilon = epsilon_of(x[VALUES]);
  value least_gap = times(tn_matrices_sizes(x[VALUES]), epsilon);
  least_gap = larger(least_gap, like(least_gap, least_normal_of(least_gap) / epsilon / epsilon));
  value gap = sub(x[VALUES], tn_matrices_take(x[VALUES], COLS, i, 1));
  gap = choose(compare(tn_matrices_sizes(gap), TN_LT, least_gap), convert(least_gap, dtype_of(gap)), gap);
  value weights = tn_matrices_take(x[SQUARE], ROWS, j, 1);
  weights = unless(compare(tn_matrices_indices(weights, COLS), TN_LE, j), 0, weights);
  value sums = by_parts(TN_OP_MULTIPLY, tn_matrices_take(x[SUMS], ROWS, j, 1), x[SHRINK]);
  value row = choose(compare(tn_matrices_indices(gap, COLS), TN_LE, i), tn_matrices_take(x[BAND], ROWS, j, 1),
                     over(add(sums, tn_matrices_matmul(weights, x[BAND])), gap));
  value shrink = reciprocal(larger(tn_matrices_sizes(row), like(least_gap, 1)));
  x[BAND] = by_parts(TN_OP_MULTIPLY, tn_matrices_put_rows(x[BAND], j, row), shrink);
  x[SHRINK] = mul(x[SHRINK], shrink);
}

enum { VECTORS, TRIANGLE, BAND_COUNT };

static void solve_band(value trip, value *x) {
  int64_t n = extent(x[TRIANGLE], ROWS), rows = tn_min(n, BAND_ROWS);
  value end = sub(like(trip, (double)n), times(trip, (double)rows)), first = plus(end, (double)-rows);
  value weights = tn_matrices_take(x[TRIANGLE], ROWS, first, rows),
        values = transpose(tn_matrices_diagonal(x[TRIANGLE], 0));
  value later_weights = unless(compare(tn_matrices_indices(weights, COLS), TN_LT, end), 0, weights);
  value band[] = {[BAND] = tn_matrices_take(x[VECTORS], ROWS, first, rows),
                  [SHRINK] = like(real_part(values), 1),
                  [SUMS] = tn_matrices_matmul(later_weights, x[VECTORS]),
                  [SQUARE] = tn_matrices_take(weights, COLS, first, rows),
                  [VALUES] = values,
                  [FIRST] = first};
  tn_matrices_repeat((tn_matrices_loop){rows, ROW_STATE_COUNT, ROW_COUNT, solve_row}, band);
  x[VECTORS] = tn_matrices_put_rows(by_parts(TN_OP_MULTIPLY, x[VECTORS], band[SHRINK]), first, band[BAND]);
}

static value triangle_vectors(value t) {
  int64_t n = extent(t, ROWS), rows = tn_min(n, BAND_ROWS), bands = tn_ceil_div(n, rows);
  t = tn_matrices_resize(t, bands * rows, bands * rows);
  value x[] = {[VECTORS] = tn_matrices_identity(t), [TRIANGLE] = t};
  tn_matrices_repeat((tn_matrices_loop){bands, 1, BAND_COUNT, solve_band}, x);
  return tn_matrices_resize(x[VECTORS], n, n);
}

static value unit_columns(value v) {
  v = divide(v, tn_matrices_reduce(TN_OP_MAXIMUM, tn_matrices_sizes(v), ROWS));
  return divide(v, square_root(tn_matrices_reduce(TN_OP_ADD, tn_matrices_squares(v), ROWS)));
}

static value normalise(value v) {
  v = unit_columns(v);
  value squares = tn_matrices_squares(v), rows = tn_matrices_indices(v, ROWS);
  value is_smaller = compare(squares, TN_LT, tn_matrices_reduce(TN_OP_MAXIMUM, squares, ROWS));
  value place = tn_matrices_reduce(TN_OP_MINIMUM, unless(is_smaller, (double)extent(v, ROWS), rows), ROWS);
  value is_other = compare(rows, TN_NE, place), largest = tn_matrices_reduce(TN_OP_ADD, unless(is_other, 0, v), ROWS);
  value size = absolute(largest);
  return choose(is_other, mul(v, divide(conjugate_of(largest), size)), convert(size, dtype_of(v)));
}

/* For a real matrix, whose vectors are real where the eigenvalue is, and otherwise come in conjugate pairs. */
static value normalise_in_pairs(value v, value values) {
  value side = transpose(imag_part(values)), upper = normalise(v);
  value paired = choose(is(side, TN_GT, 0), upper, conjugate_of(tn_matrices_shift(upper, COLS, 1, 0)));
  return choose(is_zero(side), convert(unit_columns(real_part(v)), dtype_of(v)), paired);
}

static value turned_round(value x) { return flip(flip(x, ROWS), COLS); }

static value find_vectors(tn_schur s, value weights, bool is_left) {
  if (!is_left) return by_parts(TN_OP_MULTIPLY, tn_matrices_matmul(s.z, triangle_vectors(s.t)), weights);
  return divide(tn_matrices_matmul(s.z, turned_round(triangle_vectors(turned_round(adjoint(s.t))))), weights);
}

bool tn_expand_schur(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  prepared p = prepare(tn_matrices_of(rewriter->graph, node->operands[0]));
  tn_schur s = tn_schur_find(rewriter, p.matrix, node->result_count > 1 ? TN_SCHUR_VECTORS : TN_SCHUR_TRIANGLE);
  for (int i = 0; i < node->result_count; i++) {
    value result = i == 0 ? by_parts(TN_OP_MULTIPLY, s.t, p.scale) : tn_matrices_reorder(s.z, p.places);
    out_results[i] = tn_matrices_to(tn_matrices_spoil(either(p.is_spoilt, s.failed), result), node->types[i]);
  }
  return true;
}

bool tn_expand_eig(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  prepared p = prepare(tn_matrices_of(rewriter->graph, node->operands[0]));
  value weights = find_weights(p), balanced = divide(p.matrix, over(weights, transpose(weights)));
  value inner_scale = tn_matrices_scale(balanced);
  tn_schur s = tn_schur_find(rewriter, divide(balanced, inner_scale),
                             node->result_count > 1 ? TN_SCHUR_VECTORS : TN_SCHUR_VALUES);
  if (!is_complex(balanced)) s = tn_schur_make_complex(s);
  value values = tn_matrices_diagonal(s.t, 0);
  for (int i = 0; i < node->result_count; i++) {
    value result = by_parts(TN_OP_MULTIPLY, by_parts(TN_OP_MULTIPLY, values, inner_scale), p.scale);
    if (i > 0) {
      result = tn_matrices_reorder(find_vectors(s, weights, i == tn_node_int(node, TN_ATTR_LEFT_SIDE)), p.places);
      result = is_complex(balanced) ? normalise(result) : normalise_in_pairs(result, values);
    }
    out_results[i] = tn_matrices_to(tn_matrices_spoil(either(p.is_spoilt, s.failed), result), node->types[i]);
  }
  return true;
}
