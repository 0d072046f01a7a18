/* A step subtracts two outer products from the matrix. That waits for the next step, whose first product with a vector
 * then shares its pass over the matrix. */
#include "passes/spectra/condense.h"

#include "passes/linalg/reflectors.h"

/* The steps of a stage all work on what was left of the matrix when it began. */
enum { MOST_STAGES = 6, LEAST_STAGE_STEPS = 64 };

/* After the matrix, each side has these variables. V is its last reflector, and W what the matrix made of that. */
enum { V, W, PACKED, TAUS, SIDE_COUNT };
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

static void take_tridiagonal_step(value j, value *x) {
  value *side = x + RIGHT;
  value row = settle(&x[MATRIX], j, side[V], conjugate_of(side[W]), side[W], conjugate_of(side[V]));
  value tau = add_reflector(side, j, conjugate_of(row), 1);
  value image = mul(tau, transpose(sum_of_row(mul(x[MATRIX], side[V]))));
  value along = mul(tau, sum_of_row(mul(conjugate_of(image), side[V])));
  side[W] = sub(image, by_parts(TN_OP_MULTIPLY, side[V], times(real_part(along), 0.5)));
}

/* The right reflector clears row j from the diagonal on, and the left one then clears column j below it. */
static void take_bidiagonal_step(value j, value *x) {
  value *right = x + RIGHT, *left = x + LEFT;
  value row = settle(&x[MATRIX], j, right[W], conjugate_of(right[V]), left[V], left[W]);
  value tau = add_reflector(right, j, conjugate_of(row), 0);
  right[W] = mul(tau, transpose(sum_of_row(mul(x[MATRIX], right[V]))));
  tau = add_reflector(left, j, sub(transpose(tn_matrices_take(x[MATRIX], COLS, j, 1)), right[W]), 1);
  value image = tn_matrices_reduce(TN_OP_ADD, mul(adjoint(left[V]), x[MATRIX]), ROWS);
  value along = sum_of_row(mul(conjugate_of(left[V]), right[W]));
  left[W] = mul(conjugate_of(tau), sub(image, mul(along, conjugate_of(right[V]))));
}

static void run_stages(value a, void (*step)(value j, value *x), int side_count, tn_reflector_rows *sides) {
  int64_t n = extent(a, ROWS), stage_steps = tn_max(LEAST_STAGE_STEPS, tn_ceil_div(n, MOST_STAGES));
  int count = RIGHT + side_count * SIDE_COUNT;
  value x[MOST_VARIABLES] = {[MATRIX] = a};
  for (int i = RIGHT; i < count; i++) x[i] = like(span(a, ROWS, 0, 1), 0);
  for (int s = 0; s < side_count; s++) {
    sides[s].packed = like(a, 0);
    sides[s].taus = like(span(a, COLS, 0, 1), 0);
  }
  for (int64_t first = 0, taken = 0; first < n; first += taken) {
    x[MATRIX] = span_from(span_from(x[MATRIX], ROWS, taken), COLS, taken);
    for (value *side = x + RIGHT; side < x + count; side += SIDE_COUNT) {
      for (int i = V; i <= W; i++) side[i] = span_from(side[i], COLS, taken);
      side[PACKED] = like(span(x[MATRIX], ROWS, 0, tn_min(stage_steps, n - first)), 0);
      side[TAUS] = span(side[PACKED], COLS, 0, 1);
    }
    taken = tn_min(stage_steps, n - first);
    tn_matrices_repeat((tn_matrices_loop){taken, count, count, step}, x);
    for (int s = 0; s < side_count; s++) {
      const value *side = x + RIGHT + s * SIDE_COUNT;
      sides[s].packed = tn_matrices_put(sides[s].packed, first, first, side[PACKED]);
      sides[s].taus = tn_matrices_put(sides[s].taus, first, 0, side[TAUS]);
    }
  }
}

static value real_diagonal(value a, int64_t shift) {
  return sum_of_row(unless(tn_matrices_compare_places(a, shift, TN_NE), 0, real_part(a)));
}

tn_condensed tn_tridiagonalise(value a) {
  tn_reflector_rows side = {.shift = 1};
  run_stages(a, take_tridiagonal_step, 1, &side);
  return (tn_condensed){real_diagonal(side.packed, 0), real_diagonal(side.packed, 1), side, side};
}

tn_condensed tn_bidiagonalise(value a) {
  tn_reflector_rows sides[] = {{.shift = 0}, {.shift = 1}};
  run_stages(a, take_bidiagonal_step, 2, sides);
  return (tn_condensed){real_diagonal(sides[0].packed, 0), real_diagonal(sides[1].packed, 1), sides[1], sides[0]};
}

value tn_reflect_back(tn_rewriter *rewriter, value rows, tn_reflector_rows r) {
  int64_t count = extent(rows, COLS) - r.shift, step = tn_reflectors_per_block(count);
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
