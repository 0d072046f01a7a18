/* A large matrix's SVD comes from its bidiagonal form. A small one has Hestenes's one-sided Jacobi
 * method, which also gets tiny values right: plane rotations make the rows of a wide matrix orthogonal. Their lengths
 * are then the singular values, their directions the right vectors, and the product of the rotations holds the left
 * ones. */
#include "passes/spectra/svd.h"

#include "base/numbers.h"
#include "kernel/target.h"
#include "passes/spectra/bidiagonal_svd.h"
#include "passes/spectra/condense.h"

enum { MOST_ROTATED_ROWS = 32, CPU_MOST_ROTATED_ROWS = 16, MOST_SWEEPS = 100 };

/* `s` is a column. The vectors are unspecified unless they were wanted. */
typedef struct {
  value s, u, vh, failed;
} decomposition;

static value sum_of_row(value x) { return tn_matrices_reduce(TN_OP_ADD, x, COLS); }
static value for_each_matrix(value a, bool truth) {
  return convert(like(real_part(span(span(a, ROWS, 0, 1), COLS, 0, 1)), truth), TN_BOOL);
}

typedef struct {
  value packed, taus, r;
} qr_factors;

/* Of a tall matrix. */
static qr_factors factor(tn_rewriter *rewriter, value a) {
  int64_t count = extent(a, COLS);
  tn_type types[] = {tn_type_of(a.graph, a.id), {dtype_of(a), TN_INTS(extent(a, BATCH), count, 1)}};
  value results[2];
  tn_matrices_expand(
      rewriter, (tn_node){.op = TN_OP_QR, .operands = &a.id, .operand_count = 1, .types = types, .result_count = 2},
      results);
  value top = span(results[0], ROWS, 0, count);
  return (qr_factors){results[0], results[1], unless(tn_matrices_compare_places(top, 0, TN_GT), 0, top)};
}

/* Orthonormal columns, of which the first point as those of `a` do, even where one of those is 0. */
static value orthonormalise(tn_rewriter *rewriter, value a, int64_t cols) {
  qr_factors f = factor(rewriter, a);
  value q = tn_matrices_reflector_product(rewriter, f.packed, f.taus, cols);
  value lengths = tn_matrices_resize(transpose(real_part(tn_matrices_diagonal(f.r, 0))), 1, cols);
  return choose(is(lengths, TN_LT, 0), negate(q), q);
}

/* Rotations. TURNS is their product so far. */
enum { GOES_ON, MATRIX, TURNS, VARIABLE_COUNT };

/* In round r, each row i is paired with row (r - i) mod n. So all the pairs of a round rotate at once, and n rounds
 * meet every pair. Both rows of a pair take the same numbers, so that their rotations agree to the last bit. */
static void run_round(value round, value *x) {
  value rows = x[MATRIX], index = tn_matrices_indices(rows, ROWS), count = like(index, (double)extent(rows, ROWS));
  value partner = binary(TN_OP_REMAINDER, sub(add(count, round), index), count);
  value low = smaller(index, partner), high = larger(index, partner);
  value squares = sum_of_row(tn_matrices_squares(rows));
  value p = tn_matrices_reorder(squares, low), q = tn_matrices_reorder(squares, high);
  value b = tn_matrices_reorder(sum_of_row(mul(rows, conjugate_of(tn_matrices_reorder(rows, partner)))), low);

  double epsilon = epsilon_of(rows);
  value is_pair = both(compare(low, TN_LT, high), is(smaller(p, q), TN_GT, least_normal_of(rows) / epsilon));
  value overlap = choose(is_pair, over(absolute(b), mul(square_root(p), square_root(q))), like(p, 0));
  value half_gap = times(sub(q, p), 0.5);
  value tangent = divide(b, add(half_gap, flip_sign(hypotenuse(half_gap, absolute(b)), half_gap)));
  tangent = choose(is(overlap, TN_GT, epsilon), tangent, like(tangent, 0));
  value secant = square_root(plus(tn_matrices_squares(tangent), 1));
  value sine = divide(choose(compare(index, TN_EQ, low), negate(tangent), conjugate_of(tangent)), secant);
  /* 1 - cosine, kept apart from the 1: a cosine that rounds to 1 would lengthen the rows a little each time. */
  value shortfall = over(tn_matrices_squares(tangent), mul(secant, plus(secant, 1)));
  for (int i = MATRIX; i <= TURNS; i++)
    x[i] = add(x[i], sub(mul(sine, tn_matrices_reorder(x[i], partner)), by_parts(TN_OP_MULTIPLY, x[i], shortfall)));
  value is_skew = is(overlap, TN_GT, epsilon * (2 + sqrt((double)extent(rows, COLS))));
  x[GOES_ON] = either(x[GOES_ON], tn_matrices_reduce(TN_OP_OR, is_skew, ROWS));
}

static void run_sweep(value sweep, value *x) {
  (void)sweep;
  x[GOES_ON] = like(x[GOES_ON], false);
  tn_matrices_repeat((tn_matrices_loop){extent(x[MATRIX], ROWS), VARIABLE_COUNT, VARIABLE_COUNT, run_round}, x);
}

static decomposition by_rotations(tn_rewriter *rewriter, value a, int64_t vector_count) {
  value identity = tn_matrices_identity(span(a, COLS, 0, vector_count > 0 ? extent(a, ROWS) : 1));
  value x[] = {[GOES_ON] = for_each_matrix(a, true), [MATRIX] = a, [TURNS] = identity};
  tn_matrices_iterate((tn_matrices_loop){MOST_SWEEPS, VARIABLE_COUNT, VARIABLE_COUNT, run_sweep}, x);
  value lengths = square_root(sum_of_row(tn_matrices_squares(x[MATRIX])));
  value order = tn_matrices_invert_order(tn_matrices_ranks(negate(lengths)));
  decomposition d = {tn_matrices_reorder(lengths, order), a, a, x[GOES_ON]};
  if (vector_count == 0) return d;

  d.vh = transpose(orthonormalise(rewriter, transpose(tn_matrices_reorder(x[MATRIX], order)), vector_count));
  /* A step of Newton and Schulz's iteration removes the drift that the rounded rotations leave. */
  value turns = tn_matrices_reorder(x[TURNS], order);
  value excess = sub(tn_matrices_inner_products(turns, turns), identity);
  d.u = adjoint(sub(turns, times(tn_matrices_matmul(excess, turns), 0.5)));
  return d;
}

/* For a square. Its lower bidiagonal form is the transpose of an upper one, so the two sides change places. */
static decomposition by_dividing(tn_rewriter *rewriter, value a) {
  tn_condensed c = tn_bidiagonalise(a);
  tn_triplets t = tn_bidiagonal_svd(c.diagonal, c.beside);
  return (decomposition){t.numbers, transpose(tn_reflect_back(rewriter, t.right, c.left)),
                         conjugate_of(tn_reflect_back(rewriter, t.left, c.right)), for_each_matrix(a, false)};
}

/* `vector_count` is how many right vectors are wanted. If the transpose is q r, only the small triangle is decomposed.
 */
static decomposition decompose_wide(tn_rewriter *rewriter, value a, int64_t vector_count) {
  int64_t rows = extent(a, ROWS), cols = extent(a, COLS);
  const tn_target *target = rewriter->context;
  if (rows <= (target->dialect == TN_DIALECT_CPU ? CPU_MOST_ROTATED_ROWS : MOST_ROTATED_ROWS) && cols < 2 * rows)
    return by_rotations(rewriter, a, vector_count);
  if (rows == cols) return by_dividing(rewriter, a);
  qr_factors f = factor(rewriter, transpose(a));
  decomposition d = decompose_wide(rewriter, transpose(f.r), tn_min(vector_count, rows));
  if (vector_count == 0) return d;
  value vh = tn_matrices_put(tn_matrices_identity(tn_matrices_resize(a, vector_count, cols)), 0, 0, d.vh);
  d.vh = tn_reflect_back(rewriter, vh, (tn_reflector_rows){transpose(f.packed), f.taus, 0});
  return d;
}

/* A matrix with no elements still has a full set of vectors on its other side. */
static tn_id identities(tn_graph *graph, tn_type type) {
  tn_id zeros = tn_splat(graph, type, 0);
  return tn_type_elements(type) == 0 ? zeros : tn_matrices_to(tn_matrices_identity(tn_matrices_of(graph, zeros)), type);
}

bool tn_expand_svd(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  if (tn_elements_of(graph, node->operands[0]) == 0) {
    for (int i = 0; i < node->result_count; i++) out_results[i] = identities(graph, node->types[i]);
    return true;
  }
  value a = tn_matrices_of(graph, node->operands[0]), scale = tn_matrices_scale(a), is_spoilt = is_not_finite(scale);
  bool is_tall = extent(a, ROWS) > extent(a, COLS);
  int rank = node->types[0].shape.count + 1, longer = is_tall ? 1 : 2;
  int64_t vector_count = node->result_count == 1 ? 0 : node->types[longer].shape.at[rank - longer];
  a = unless(is_spoilt, 0, divide(a, scale));
  decomposition d = decompose_wide(rewriter, is_tall ? transpose(a) : a, vector_count);
  value results[] = {mul(d.s, scale), is_tall ? transpose(d.vh) : d.u, is_tall ? transpose(d.u) : d.vh};
  for (int i = 0; i < node->result_count && i < (int)TN_COUNT_OF(results); i++)
    out_results[i] = tn_matrices_to(tn_matrices_spoil(either(is_spoilt, d.failed), results[i]), node->types[i]);
  return true;
}
