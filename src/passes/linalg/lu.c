/* Toledo's recursion: factor the left half of the columns, bring the right half up to date with a solve and a matmul,
 * and factor what lies below its top. Rows are never exchanged in place. Each half gives the order of its rows, and
 * the other half is read in that order. */
#include "passes/linalg/lu.h"

#include "base/numbers.h"
#include "kernel/routine.h"
#include "passes/linalg/matrices.h"

enum {
  LOOP_PANEL_COLS = 128, /* on a GPU a loop costs more to compile than a routine, so there are fewer */
  MOST_PANELS = 1 << 12, /* the graph grows with them, and no device holds a matrix with more */
};

enum { PACKED, PIVOTS, ORDER, FACTOR_COUNT };

typedef struct {
  value at[FACTOR_COUNT];
} factors;

static value row_numbers(value x) {
  return (value){x.graph, tn_iota(x.graph, (tn_type){TN_I32, TN_INTS(extent(x, BATCH), extent(x, ROWS), 1)}, ROWS)};
}

/* Panels as loops. */

/* The first row from j on whose parts have the largest sum of magnitudes, or j if one is NaN. */
static value find_pivot(value column, value j) {
  value row = row_numbers(column), size = add(absolute(real_part(column)), absolute(imag_part(column)));
  size = unless(compare(row, TN_LT, j), -1, size);
  value is_less = compare(size, TN_LT, tn_matrices_reduce(TN_OP_MAXIMUM, size, ROWS));
  return tn_matrices_reduce(TN_OP_MINIMUM, unless(either(is_less, compare(row, TN_LT, j)), INT32_MAX, row), ROWS);
}

static void eliminate_column(value trip, value *x) {
  value j = convert(trip, TN_I32), row = row_numbers(x[PACKED]), col = tn_matrices_indices(x[PACKED], COLS);
  value pivot = find_pivot(tn_matrices_take(x[PACKED], COLS, trip, 1), j);
  value exchange = choose(compare(row, TN_EQ, j), pivot, choose(compare(row, TN_EQ, pivot), j, row));
  value a = tn_matrices_reorder(x[PACKED], exchange), top = tn_matrices_take(a, ROWS, trip, 1);
  value column = tn_matrices_take(a, COLS, trip, 1), divisor = tn_matrices_take(top, COLS, trip, 1);
  column = choose(is_zero(divisor), column, over(column, divisor));
  value updated = choose(compare(col, TN_EQ, trip), column, sub(a, mul(column, top)));
  x[PACKED] = choose(both(compare(row, TN_GT, j), compare(col, TN_GE, trip)), updated, a);
  x[PIVOTS] = tn_matrices_put_rows(x[PIVOTS], trip, pivot);
  x[ORDER] = tn_matrices_reorder(x[ORDER], exchange);
}

/* The recursion. */

static factors factor_panel(const tn_rewriter *rewriter, value a) {
  factors f;
  if (extent(a, COLS) <= TN_PANEL_COLS && tn_matrices_route_panel(rewriter, TN_OP_LU_PANEL, transpose(a), f.at)) {
    f.at[PACKED] = transpose(f.at[PACKED]);
    return f;
  }
  f = (factors){{[PACKED] = a, [PIVOTS] = row_numbers(transpose(a)), [ORDER] = row_numbers(a)}};
  tn_matrices_repeat((tn_matrices_loop){extent(a, COLS), FACTOR_COUNT, FACTOR_COUNT, eliminate_column}, f.at);
  return f;
}

/* A join that is read again would be worked out again, at each level above it. */
static value stored(value x) { return (value){x.graph, tn_copy(x.graph, x.id)}; }

static factors factor(tn_rewriter *rewriter, value a, int64_t panel_cols) {
  int64_t rows = extent(a, ROWS), cols = extent(a, COLS);
  if (cols <= tn_min(rows, panel_cols)) return factor_panel(rewriter, a);
  int64_t half = cols > rows ? rows : tn_round_up(tn_ceil_div(cols, 2), panel_cols);
  factors left = factor(rewriter, span(a, COLS, 0, half), panel_cols);
  value right = span_from(a, COLS, half), corner = span(left.at[PACKED], ROWS, 0, half);
  value top_order = span(left.at[ORDER], ROWS, 0, half);
  value upper = tn_matrices_solve_unit(rewriter, corner, true, tn_matrices_reorder(right, top_order));
  value top = join(corner, COLS, upper);
  if (half == rows) return (factors){{top, left.at[PIVOTS], left.at[ORDER]}};

  value below = span_from(left.at[PACKED], ROWS, half), low_order = span_from(left.at[ORDER], ROWS, half);
  value rest = sub(tn_matrices_reorder(right, low_order), tn_matrices_matmul(below, upper));
  factors low = factor(rewriter, rest, panel_cols);
  value bottom = join(tn_matrices_reorder(below, low.at[ORDER]), COLS, low.at[PACKED]);
  return (factors){{[PACKED] = stored(join(top, ROWS, bottom)),
                    [PIVOTS] = join(left.at[PIVOTS], ROWS, plus(low.at[PIVOTS], (double)half)),
                    [ORDER] = stored(join(top_order, ROWS, tn_matrices_reorder(low_order, low.at[ORDER])))}};
}

bool tn_expand_lu(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  if (tn_type_elements(node->type) == 0) { /* with no columns, the rows keep their order */
    out_results[PACKED] = node->operands[0];
    out_results[PIVOTS] = tn_splat(graph, node->types[PIVOTS], 0);
    out_results[ORDER] = tn_iota(graph, node->types[ORDER], node->types[ORDER].shape.count - 1);
    return true;
  }
  value a = tn_matrices_of(graph, node->operands[0]);
  const tn_target *target = rewriter->context;
  int64_t panel_cols =
      tn_matrices_are_routed(rewriter, a) || target->dialect == TN_DIALECT_CPU ? TN_PANEL_COLS : LOOP_PANEL_COLS;
  factors f = factor(rewriter, a, tn_max(panel_cols, tn_min(extent(a, ROWS), extent(a, COLS)) / MOST_PANELS));
  for (int i = 0; i < FACTOR_COUNT; i++) out_results[i] = tn_matrices_to(f.at[i], node->types[i]);
  return true;
}
