/* A step subtracts two outer products from the matrix. That waits for the next step, whose first product with a vector
 * then shares its pass over the matrix. */
#include "passes/spectra/condense.h"

#include "passes/linalg/reflectors.h"

/* The steps of a stage all work on what was left of the matrix when it began. */
enum { MOST_STAGES = 6, LEAST_STAGE_STEPS = 64 };

/* After the matrix, each side has these variables. V is its last reflector, and W what the matrix made of that. */
enum { W, V, PACKED, TAUS, SIDE_COUNT };
enum { MATRIX, RIGHT, LEFT = RIGHT + SIDE_COUNT, MOST_VARIABLES = LEFT + SIDE_COUNT };

/* Gives the matrix's row j, once it has lost x' y + z' w. The transposes are not conjugated. */
static value settle(value *matrix, value j, value x, value y, value z, value w) {
  value row = sub(tn_matrices_take(*matrix, ROWS, j, 1),
                  add(mul(tn_matrices_take(x, COLS, j, 1), y), mul(tn_matrices_take(z, COLS, j, 1), w)));
  *matrix = sub(*matrix, add(mul(transpose(x), y), mul(transpose(z), w)));
  return row;
}

/* Makes reflector j of a side from a row, and returns its tau. */
static value add_reflector(value *side, value j, value row, int64_t shift) {
  tn_reflector h = tn_reflector_find(row, plus(j, (double)shift));
  side[V] = tn_reflectors_unpack(h.row, plus(j, (double)shift));
  side[PACKED] = tn_matrices_put_rows(side[PACKED], j, h.row);
  side[TAUS] = tn_matrices_put_rows(side[TAUS], j, h.tau);
  return h.tau;
}

static value sum_of_row(value x) { return tn_matrices_reduce(TN_OP_ADD, x, COLS); }

static value image_from_right(value matrix, value v, value tau) {
  return mul(tau, transpose(sum_of_row(mul(matrix, v))));
}

static void take_tridiagonal_step(value j, value *x) {
  value *side = x + RIGHT;
  value row = settle(&x[MATRIX], j, side[V], conjugate_of(side[W]), side[W], conjugate_of(side[V]));
  value tau = add_reflector(side, j, conjugate_of(row), 1);
  value image = image_from_right(x[MATRIX], side[V], tau);
  value along = mul(tau, sum_of_row(mul(conjugate_of(image), side[V])));
  side[W] = sub(image, by_parts(TN_OP_MULTIPLY, side[V], times(real_part(along), 0.5)));
}

/* The W of a reflector on the left, after one on the right that still waits. */
static value image_from_left(value matrix, value v, value tau, const value *right) {
  value image = tn_matrices_reduce(TN_OP_ADD, mul(adjoint(v), matrix), ROWS);
  return mul(conjugate_of(tau), sub(image, mul(sum_of_row(mul(conjugate_of(v), right[W])), conjugate_of(right[V]))));
}

/* The right reflector clears row j from the diagonal on, and the left one then clears column j below it. */
static void take_bidiagonal_step(value j, value *x) {
  value *right = x + RIGHT, *left = x + LEFT;
  value row = settle(&x[MATRIX], j, right[W], conjugate_of(right[V]), left[V], left[W]);
  value tau = add_reflector(right, j, conjugate_of(row), 0);
  right[W] = image_from_right(x[MATRIX], right[V], tau);
  tau = add_reflector(left, j, sub(transpose(tn_matrices_take(x[MATRIX], COLS, j, 1)), right[W]), 1);
  left[W] = image_from_left(x[MATRIX], left[V], tau, right);
}

/* Both sides have the same reflector. The columns of earlier stages still change, so they are kept. */
static void take_hessenberg_step(value j, value *x) {
  value *right = x + RIGHT;
  int64_t first = extent(x[MATRIX], COLS) - extent(x[MATRIX], ROWS);
  value row = settle(&x[MATRIX], j, right[W], conjugate_of(right[V]), span_from(right[V], COLS, first), x[LEFT + W]);
  value tau = add_reflector(right, j, conjugate_of(row), first + 1);
  right[W] = image_from_right(x[MATRIX], right[V], tau);
  x[LEFT + W] = image_from_left(x[MATRIX], span_from(right[V], COLS, first), tau, right);
}

typedef struct {
  void (*step)(value j, value *x);
  int count; /* of the variables that it uses */
  bool keeps_cols;
} method;

static value last_cols(value x, int64_t count) { return span_from(x, COLS, extent(x, COLS) - count); }

static void run_stages(value a, method m, tn_reflector_rows *sides) {
  int64_t n = extent(a, ROWS), stage_steps = tn_max(LEAST_STAGE_STEPS, tn_ceil_div(n, MOST_STAGES));
  int side_count = (m.count - RIGHT) / SIDE_COUNT;
  value x[MOST_VARIABLES] = {[MATRIX] = a};
  for (int i = RIGHT; i < m.count; i++) x[i] = like(span(a, ROWS, 0, 1), 0);
  for (int s = 0; s < side_count; s++) {
    sides[s].packed = like(a, 0);
    sides[s].taus = like(span(a, COLS, 0, 1), 0);
  }
  for (int64_t first = 0; first < n; first += stage_steps) {
    int64_t rows = n - first, cols = m.keeps_cols ? n : rows, steps = tn_min(stage_steps, rows);
    x[MATRIX] = span_from(x[MATRIX], ROWS, extent(x[MATRIX], ROWS) - rows);
    value none = like(span(last_cols(x[MATRIX], cols), ROWS, 0, steps), 0);
    for (int i = MATRIX; i < m.count; i++) {
      int role = (i - RIGHT) % SIDE_COUNT;
      x[i] = role == PACKED ? none
             : role == TAUS ? span(none, COLS, 0, 1)
                            : last_cols(x[i], i == RIGHT + W ? rows : cols);
    }
    tn_matrices_repeat((tn_matrices_loop){steps, m.count, m.count, m.step}, x);
    for (int s = 0; s < side_count; s++) {
      const value *side = x + RIGHT + s * SIDE_COUNT;
      sides[s].packed = tn_matrices_put(sides[s].packed, first, n - cols, side[PACKED]);
      sides[s].taus = tn_matrices_put(sides[s].taus, first, 0, side[TAUS]);
    }
  }
}

static value real_diagonal(value a, int64_t shift) {
  return sum_of_row(unless(tn_matrices_compare_places(a, shift, TN_NE), 0, real_part(a)));
}

tn_condensed tn_tridiagonalise(value a) {
  tn_reflector_rows side = {.shift = 1};
  run_stages(a, (method){take_tridiagonal_step, .count = LEFT}, &side);
  return (tn_condensed){real_diagonal(side.packed, 0), real_diagonal(side.packed, 1), side, side};
}

tn_condensed tn_bidiagonalise(value a) {
  tn_reflector_rows sides[] = {{.shift = 0}, {.shift = 1}};
  run_stages(a, (method){take_bidiagonal_step, .count = MOST_VARIABLES}, sides);
  return (tn_condensed){real_diagonal(sides[0].packed, 0), real_diagonal(sides[1].packed, 1), sides[1], sides[0]};
}

/* The steps clear rows, so they take the adjoint. */
tn_hessenberg tn_hessenberg_reduce(value a) {
  tn_reflector_rows side;
  run_stages(adjoint(a), (method){take_hessenberg_step, LEFT + W + 1, .keeps_cols = true}, &side);
  return (tn_hessenberg){transpose(side.packed), span(side.taus, ROWS, 0, extent(a, ROWS) - 1)};
}

value tn_reflect_back(tn_rewriter *rewriter, value rows, tn_reflector_rows r) {
  int64_t count = extent(r.packed, ROWS) - r.shift, step = tn_reflectors_per_block(count);
  rows = convert(rows, dtype_of(r.packed));
  for (int64_t end = count, first; end > 0; end = first) {
    first = (end - 1) / step * step;
    value packed = span_from(span(r.packed, ROWS, first, end), COLS, first + r.shift);
    value changed = span_from(rows, COLS, first + r.shift);
    changed = tn_reflectors_apply(rewriter, changed, packed, span(r.taus, ROWS, first, end), true);
    rows = tn_matrices_put(rows, 0, first + r.shift, changed);
  }
  return rows;
}

bool tn_expand_hessenberg(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (tn_type_elements(node->types[1]) == 0) {
    out_results[0] = node->operands[0];
    out_results[1] = tn_splat(rewriter->graph, node->types[1], 0);
    return true;
  }
  tn_hessenberg h = tn_hessenberg_reduce(tn_matrices_of(rewriter->graph, node->operands[0]));
  out_results[0] = tn_matrices_to(h.packed, node->types[0]);
  out_results[1] = tn_matrices_to(h.taus, node->types[1]);
  return true;
}
