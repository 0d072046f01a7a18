/* Reflectors take the matrix to a real tridiagonal one, and then take that one's eigenvectors back.
 *
 * Reflecting both sides of A subtracts v w* + w v* from it, where w is made from A v. Each subtraction waits for the
 * next step, whose product then shares its pass over the matrix. */
#include "passes/linalg/eigh.h"

#include "passes/linalg/reflectors.h"
#include "passes/linalg/tridiagonal_eigh.h"

/* The steps of a stage all work on what was left of the matrix when it began. */
enum { MOST_STAGES = 6, LEAST_STAGE_STEPS = 64 };

static value complete_triangle(value a, bool is_lower) {
  value whole = choose(tn_matrices_compare_places(a, 0, is_lower ? TN_GT : TN_LT), a, adjoint(a));
  return choose(tn_matrices_compare_places(a, 0, TN_EQ), convert(real_part(a), dtype_of(a)), whole);
}

static value real_diagonal(value a, int64_t shift) {
  return tn_matrices_reduce(TN_OP_ADD, unless(tn_matrices_compare_places(a, shift, TN_NE), 0, real_part(a)), COLS);
}

/* V and W are the rows that wait. Row j of PACKED has the tridiagonal matrix's two elements, and then a tail. */
enum { MATRIX, V, W, PACKED, TAUS, VARIABLE_COUNT };

static value subtract_waiting(const value *x, value rows, value own_v, value own_w) {
  return sub(rows, add(mul(own_v, conjugate_of(x[W])), mul(own_w, conjugate_of(x[V]))));
}

static void reduce_row(value j, value *x) {
  value row = subtract_waiting(x, tn_matrices_take(x[MATRIX], ROWS, j, 1), tn_matrices_take(x[V], COLS, j, 1),
                               tn_matrices_take(x[W], COLS, j, 1));
  tn_reflector h = tn_reflector_find(conjugate_of(row), plus(j, 1));
  x[PACKED] = tn_matrices_put_rows(x[PACKED], j, h.row);
  x[TAUS] = tn_matrices_put_rows(x[TAUS], j, h.tau);

  x[MATRIX] = subtract_waiting(x, x[MATRIX], transpose(x[V]), transpose(x[W]));
  x[V] = tn_reflectors_unpack(h.row, plus(j, 1));
  value image = mul(h.tau, transpose(tn_matrices_reduce(TN_OP_ADD, mul(x[MATRIX], x[V]), COLS)));
  value along = mul(h.tau, tn_matrices_reduce(TN_OP_ADD, mul(conjugate_of(image), x[V]), COLS));
  x[W] = sub(image, by_parts(TN_OP_MULTIPLY, x[V], times(real_part(along), 0.5)));
}

typedef struct {
  value packed, taus;
} reduction;

static reduction tridiagonalise(value a) {
  int64_t n = extent(a, ROWS), step = tn_max(LEAST_STAGE_STEPS, tn_ceil_div(n, MOST_STAGES));
  reduction r = {like(a, 0), like(span(a, COLS, 0, 1), 0)};
  value nothing = like(span(a, ROWS, 0, 1), 0), x[VARIABLE_COUNT] = {[MATRIX] = a, [V] = nothing, [W] = nothing};
  for (int64_t first = 0;; first += step) {
    int64_t taken = tn_min(step, n - first);
    x[PACKED] = like(span(x[MATRIX], ROWS, 0, taken), 0);
    x[TAUS] = like(span(r.taus, ROWS, 0, taken), 0);
    tn_matrices_repeat((tn_matrices_loop){taken, VARIABLE_COUNT, VARIABLE_COUNT, reduce_row}, x);
    r = (reduction){tn_matrices_put(r.packed, first, first, x[PACKED]), tn_matrices_put(r.taus, first, 0, x[TAUS])};
    if (first + taken == n) return r;
    x[MATRIX] = span_from(x[MATRIX], ROWS, taken);
    for (int i = MATRIX; i <= W; i++) x[i] = span_from(x[i], COLS, taken);
  }
}

/* Reflector j leaves the elements up to j alone. */
static value reflect_back(tn_rewriter *rewriter, value rows, reduction r) {
  int64_t count = extent(rows, COLS) - 1, step = tn_reflectors_per_block(count);
  for (int64_t end = count, first; end > 0; end = first) {
    first = (end - 1) / step * step;
    value packed = span_from(span(r.packed, ROWS, first, end), COLS, first + 1);
    value changed = span_from(rows, COLS, first + 1);
    changed = tn_reflectors_apply(rewriter, changed, packed, span(r.taus, ROWS, first, end), true);
    rows = tn_matrices_put(rows, 0, first + 1, changed);
  }
  return rows;
}

bool tn_expand_eigh(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  value a = complete_triangle(tn_matrices_of(rewriter->graph, node->operands[0]), tn_node_int(node, TN_ATTR_LOWER));
  value scale = tn_matrices_scale(a), failed = is_not_finite(scale);
  reduction r = tridiagonalise(by_parts(TN_OP_DIVIDE, a, scale));
  tn_eigenpairs pairs = tn_tridiagonal_eigh(real_diagonal(r.packed, 0), real_diagonal(r.packed, 1));
  value rows = reflect_back(rewriter, convert(pairs.vectors, dtype_of(a)), r);
  out_results[0] = tn_matrices_to(tn_matrices_spoil(failed, transpose(rows)), node->types[0]);
  out_results[1] = tn_matrices_to(tn_matrices_spoil(failed, mul(pairs.numbers, scale)), node->types[1]);
  return true;
}
