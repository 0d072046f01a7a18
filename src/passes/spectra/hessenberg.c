#include "passes/spectra/hessenberg.h"

#include "passes/linalg/reflectors.h"

enum { MATRIX, TAUS, VARIABLE_COUNT };

static void reduce_column(value j, value *x) {
  value a = x[MATRIX], col = tn_matrices_indices(a, COLS);
  tn_reflector h = tn_reflector_find(transpose(tn_matrices_take(a, COLS, j, 1)), plus(j, 1));
  value v = tn_reflectors_unpack(h.row, plus(j, 1));
  value reflected = tn_reflector_times(v, h.tau, tn_reflector_after(a, v, h.tau));
  x[MATRIX] = choose(compare(col, TN_GT, j), reflected, choose(compare(col, TN_EQ, j), transpose(h.row), a));
  x[TAUS] = tn_matrices_put_rows(x[TAUS], j, h.tau);
}

tn_hessenberg tn_hessenberg_reduce(value a) {
  value x[] = {[MATRIX] = a, [TAUS] = like(span_from(span(a, COLS, 0, 1), ROWS, 1), 0)};
  tn_matrices_repeat((tn_matrices_loop){extent(a, ROWS) - 1, VARIABLE_COUNT, VARIABLE_COUNT, reduce_column}, x);
  return (tn_hessenberg){x[MATRIX], x[TAUS]};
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
