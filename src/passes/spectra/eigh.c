/* Reflectors take the matrix to a real tridiagonal one, and then take that one's eigenvectors back. */
#include "passes/spectra/eigh.h"

#include "passes/spectra/condense.h"
#include "passes/spectra/tridiagonal_eigh.h"

static value complete_triangle(value a, bool is_lower) {
  value whole = choose(tn_matrices_compare_places(a, 0, is_lower ? TN_GT : TN_LT), a, adjoint(a));
  return choose(tn_matrices_compare_places(a, 0, TN_EQ), convert(real_part(a), dtype_of(a)), whole);
}

bool tn_expand_eigh(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  value a = complete_triangle(tn_matrices_of(rewriter->graph, node->operands[0]), tn_node_int(node, TN_ATTR_LOWER));
  value scale = tn_matrices_scale(a), failed = is_not_finite(scale);
  tn_condensed c = tn_tridiagonalise(by_parts(TN_OP_DIVIDE, a, scale));
  tn_eigenpairs pairs = tn_tridiagonal_eigh(c.diagonal, c.beside);
  value rows = tn_reflect_back(rewriter, pairs.vectors, c.left);
  out_results[0] = tn_matrices_to(tn_matrices_spoil(failed, transpose(rows)), node->types[0]);
  out_results[1] = tn_matrices_to(tn_matrices_spoil(failed, mul(pairs.numbers, scale)), node->types[1]);
  return true;
}
