/* Q is a product of reflectors, of which the jth begins with j zeros. Outside a panel, the work is matmuls. */
#include "passes/linalg/qr.h"

#include "passes/linalg/reflectors.h"

static value rows_where(value x, tn_direction direction, value index) {
  return compare(tn_matrices_indices(x, ROWS), direction, index);
}

static value reflect(value rows, value v, value tau) {
  value along = tn_matrices_reduce(TN_OP_ADD, mul(rows, conjugate_of(v)), COLS);
  return sub(rows, mul(mul(along, tau), v));
}

enum { MATRIX, TAUS, FACTOR_COUNT };

typedef struct {
  value at[FACTOR_COUNT];
} factors;

static void factor_row(value j, value *x) {
  tn_reflector h = tn_reflector_find(tn_matrices_take(x[MATRIX], ROWS, j, 1), j);
  value reflected = reflect(x[MATRIX], tn_reflectors_unpack(h.row, j), conjugate_of(h.tau));
  value others = choose(rows_where(x[MATRIX], TN_GT, j), reflected, x[MATRIX]);
  x[MATRIX] = choose(rows_where(x[MATRIX], TN_EQ, j), h.row, others);
  x[TAUS] = tn_matrices_put_rows(x[TAUS], j, h.tau);
}

static factors factor_panel(const tn_rewriter *rewriter, value a) {
  factors f = {{[MATRIX] = a, [TAUS] = like(span(a, COLS, 0, 1), 0)}};
  if (extent(a, ROWS) > TN_PANEL_COLS || !tn_matrices_route_panel(rewriter, TN_OP_QR_PANEL, a, f.at))
    tn_matrices_repeat((tn_matrices_loop){extent(a, ROWS), FACTOR_COUNT, FACTOR_COUNT, factor_row}, f.at);
  return f;
}

/* Factors `step` rows at a time, themselves in panels if they are more than one. `rest` is what is left to do. */
static factors factor(tn_rewriter *rewriter, value a, int64_t step) {
  int64_t rows = extent(a, ROWS), count = tn_min(rows, extent(a, COLS));
  factors f = {{[MATRIX] = like(a, 0), [TAUS] = like(span(span(a, ROWS, 0, count), COLS, 0, 1), 0)}};
  value rest = a;
  for (int64_t first = 0; first < count; first += step) {
    int64_t taken = tn_min(step, count - first);
    value top = span(rest, ROWS, 0, taken);
    bool is_panel = taken <= TN_PANEL_COLS || step > TN_REFLECTOR_BLOCK_ROWS;
    factors block = is_panel ? factor_panel(rewriter, top) : factor(rewriter, top, TN_PANEL_COLS);
    if (taken == rows) return block;
    f.at[MATRIX] = tn_matrices_put(f.at[MATRIX], first, first, block.at[MATRIX]);
    f.at[TAUS] = tn_matrices_put(f.at[TAUS], first, 0, block.at[TAUS]);
    if (first + taken == rows) break;
    rest = tn_reflectors_apply(rewriter, span_from(rest, ROWS, taken), block.at[MATRIX], conjugate_of(block.at[TAUS]),
                               false);
    f.at[MATRIX] = tn_matrices_put(f.at[MATRIX], first + taken, first, span(rest, COLS, 0, taken));
    rest = span_from(rest, COLS, taken);
  }
  return f;
}

bool tn_expand_qr(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  value a = transpose(tn_matrices_of(rewriter->graph, node->operands[0]));
  factors f = factor(rewriter, a, tn_reflectors_per_block(tn_min(extent(a, ROWS), extent(a, COLS))));
  out_results[0] = tn_matrices_to(transpose(f.at[MATRIX]), node->types[0]);
  out_results[1] = tn_matrices_to(f.at[TAUS], node->types[1]);
  return true;
}

/* The product: the reflectors are applied to the identity, from the last to the first. A block changes only what lies
 * below and right of its first element, so the product grows up and to the left. */
bool tn_expand_reflector_product(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  value a = transpose(tn_matrices_of(graph, node->operands[0]));
  int64_t count = tn_elements_of(graph, node->operands[1]) / extent(a, BATCH), step = tn_reflectors_per_block(count);
  value product = tn_matrices_identity(span_from(span_from(a, ROWS, count), COLS, count));
  for (int64_t end = count, first; end > 0; end = first) {
    first = (end - 1) / step * step;
    value corner = span_from(span_from(a, ROWS, first), COLS, first);
    value taus = span(tn_matrices_from(graph, node->operands[1], count, 1), ROWS, first, end);
    product = tn_matrices_put(tn_matrices_identity(corner), end - first, end - first, product);
    product = tn_reflectors_apply(rewriter, product, span(corner, ROWS, 0, end - first), taus, true);
  }
  out_results[0] = tn_matrices_to(transpose(product), node->type);
  return true;
}
