/* Q is the product of reflectors H = I - tau v v*, where the jth v is j zeros, a one and then a tail. They act on
 * columns, so everything here is transposed: a column of the op's matrix is a row, which is contiguous.
 *
 * The reflectors of a block, applied in turn, take a row x to x - (x V*) W. The rows of V are the v, and those of W
 * are each tau v after the reflectors that follow it, which makes W the solution of a triangular system. So outside a
 * panel the work is matrix products. */
#include "passes/expand_qr.h"

#include "base/numbers.h"
#include "kernel/routine.h"
#include "passes/matrices.h"

enum {
  BLOCK_ROWS = 4 * TN_PANEL_COLS, /* which make products deep enough to run well */
  MOST_BLOCKS = 1 << 10,          /* the graph grows with them, and no device holds a matrix with more */
};

static int64_t block_rows(int64_t count) { return tn_max(BLOCK_ROWS, count / MOST_BLOCKS); }

static value rows_where(value x, tn_direction direction, value index) {
  return compare(tn_matrices_indices(x, ROWS), direction, index);
}

/* Applying reflectors. */

/* The v whose tails are in `rows`, each right of its column in `diagonal`. */
static value unpack(value rows, value diagonal) {
  value col = tn_matrices_indices(rows, COLS);
  return unless(compare(col, TN_LT, diagonal), 0, unless(compare(col, TN_EQ, diagonal), 1, rows));
}

static value reflect(value rows, value v, value tau) {
  value along = tn_matrices_reduce(TN_OP_ADD, mul(rows, conjugate_of(v)), COLS);
  return sub(rows, mul(mul(along, tau), v));
}

/* Row i of W is tau[i] (v[i] - the sum of (v[i] v[j]*) w[j]), over the j that are applied after i. */
static value reflect_by_block(tn_rewriter *rewriter, value rows, value packed, value taus, bool is_backward) {
  value vectors = unpack(packed, tn_matrices_indices(packed, ROWS));
  value overlaps = mul(taus, tn_matrices_inner_products(vectors, vectors));
  value weights = tn_matrices_solve_unit(rewriter, overlaps, is_backward, mul(taus, vectors));
  return sub(rows, tn_matrices_product(tn_matrices_inner_products(rows, vectors), weights));
}

/* Factorising. */

typedef struct {
  value row, tau;
} reflector;

/* H* takes the row from `diagonal` on to (beta, 0, 0...). Beta is real, and its sign is not that of the element it
 * replaces, so that nothing cancels. The new row holds beta and the tail. Scaling keeps the squares in range. */
static reflector find_reflector(value row, value diagonal) {
  value col = tn_matrices_indices(row, COLS), is_above = compare(col, TN_LT, diagonal);
  value is_diagonal = compare(col, TN_EQ, diagonal), tail = unless(either(is_above, is_diagonal), 0, row);
  value head = tn_matrices_take(row, COLS, diagonal, 1);
  value tail_size = tn_matrices_reduce(TN_OP_MAXIMUM, tn_matrices_sizes(tail), COLS);
  value is_done = both(is_zero(tail_size), is_zero(imag_part(head)));
  value size = binary(TN_OP_MAXIMUM, tail_size, tn_matrices_sizes(head));
  head = by_parts(TN_OP_DIVIDE, head, size);
  tail = by_parts(TN_OP_DIVIDE, tail, size);

  value squares = add(tn_matrices_squares(head), tn_matrices_reduce(TN_OP_ADD, tn_matrices_squares(tail), COLS));
  value minus_beta = flip_sign(unary(TN_OP_SQRT, squares), real_part(head));
  value pivot = add(head, convert(minus_beta, dtype_of(row)));
  tail = is_complex(row) ? mul(tail, by_parts(TN_OP_DIVIDE, conjugate_of(pivot), tn_matrices_squares(pivot)))
                         : over(tail, pivot);
  value packed = choose(is_diagonal, convert(negate(mul(minus_beta, size)), dtype_of(row)), tail);
  return (reflector){choose(either(is_done, is_above), row, packed),
                     unless(is_done, 0, by_parts(TN_OP_DIVIDE, pivot, minus_beta))};
}

enum { MATRIX, TAUS, FACTOR_COUNT };

typedef struct {
  value at[FACTOR_COUNT];
} factors;

static void factor_row(value j, value *x) {
  reflector h = find_reflector(tn_matrices_take(x[MATRIX], ROWS, j, 1), j);
  value reflected = reflect(x[MATRIX], unpack(h.row, j), conjugate_of(h.tau));
  value others = choose(rows_where(x[MATRIX], TN_GT, j), reflected, x[MATRIX]);
  x[MATRIX] = choose(rows_where(x[MATRIX], TN_EQ, j), h.row, others);
  x[TAUS] = tn_matrices_put_rows(x[TAUS], j, h.tau);
}

static factors factor_panel(const tn_rewriter *rewriter, value a) {
  factors f = {{[MATRIX] = a, [TAUS] = like(span(a, COLS, 0, 1), 0)}};
  if (extent(a, ROWS) > TN_PANEL_COLS || !tn_matrices_route_panel(rewriter, TN_OP_QR_PANEL, a, f.at))
    tn_matrices_repeat((tn_matrices_loop){extent(a, ROWS), FACTOR_COUNT, FACTOR_COUNT, factor_row, NULL}, f.at);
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
    bool is_panel = taken <= TN_PANEL_COLS || step > BLOCK_ROWS;
    factors block = is_panel ? factor_panel(rewriter, top) : factor(rewriter, top, TN_PANEL_COLS);
    if (taken == rows) return block;
    f.at[MATRIX] = tn_matrices_put(f.at[MATRIX], first, first, block.at[MATRIX]);
    f.at[TAUS] = tn_matrices_put(f.at[TAUS], first, 0, block.at[TAUS]);
    if (first + taken == rows) break;
    rest =
        reflect_by_block(rewriter, span_from(rest, ROWS, taken), block.at[MATRIX], conjugate_of(block.at[TAUS]), false);
    f.at[MATRIX] = tn_matrices_put(f.at[MATRIX], first + taken, first, span(rest, COLS, 0, taken));
    rest = span_from(rest, COLS, taken);
  }
  return f;
}

bool tn_expand_qr(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  value a = transpose(tn_matrices_of(rewriter->graph, node->operands[0]));
  factors f = factor(rewriter, a, block_rows(tn_min(extent(a, ROWS), extent(a, COLS))));
  out_results[0] = tn_matrices_to(transpose(f.at[MATRIX]), node->types[0]);
  out_results[1] = tn_matrices_to(f.at[TAUS], node->types[1]);
  return true;
}

/* The product: the reflectors are applied to the identity, from the last to the first. A block changes only what lies
 * below and right of its first element, so the product grows up and to the left. */
bool tn_expand_reflector_product(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  value a = transpose(tn_matrices_of(graph, node->operands[0]));
  int64_t count = tn_elements_of(graph, node->operands[1]) / extent(a, BATCH), step = block_rows(count);
  value product = tn_matrices_identity(span_from(span_from(a, ROWS, count), COLS, count));
  for (int64_t end = count, first; end > 0; end = first) {
    first = (end - 1) / step * step;
    value corner = span_from(span_from(a, ROWS, first), COLS, first);
    value taus = span(tn_matrices_from(graph, node->operands[1], count, 1), ROWS, first, end);
    product = tn_matrices_put(tn_matrices_identity(corner), end - first, end - first, product);
    product = reflect_by_block(rewriter, product, span(corner, ROWS, 0, end - first), taus, true);
  }
  out_results[0] = tn_matrices_to(transpose(product), node->type);
  return true;
}
