/* Sends each op that has no kernel of its own to its expansion. The simplifier has removed those with empty results. */
#include "base/numbers.h"
#include "passes/expand/convolution.h"
#include "passes/expand/fft.h"
#include "passes/expand/random.h"
#include "passes/expand/route_fft.h"
#include "passes/expand/route_sort.h"
#include "passes/expand/sort.h"
#include "passes/expand/windows.h"
#include "passes/linalg/lu.h"
#include "passes/linalg/qr.h"
#include "passes/linalg/route_triangular.h"
#include "passes/linalg/tiny.h"
#include "passes/linalg/triangular.h"
#include "passes/linalg/tridiagonal_solve.h"
#include "passes/passes.h"
#include "passes/spectra/condense.h"
#include "passes/spectra/eig.h"
#include "passes/spectra/eigh.h"
#include "passes/spectra/svd.h"

/* The first rule for an op that does not decline it is taken. */
static const struct {
  tn_op op;
  tn_rule *rule;
} expansions[] = {
    {TN_OP_CONVOLUTION, tn_expand_convolution},
    {TN_OP_REDUCE_WINDOW, tn_expand_reduce_window},
    {TN_OP_SELECT_AND_SCATTER, tn_expand_select_and_scatter},
    {TN_OP_SORT, tn_route_sort},
    {TN_OP_SORT, tn_expand_sort},
    {TN_OP_TOP_K, tn_route_top_k},
    {TN_OP_TOP_K, tn_expand_top_k},
    {TN_OP_FFT, tn_route_fft},
    {TN_OP_FFT, tn_expand_fft},
    {TN_OP_CHOLESKY, tn_unroll_cholesky},
    {TN_OP_CHOLESKY, tn_route_cholesky},
    {TN_OP_CHOLESKY, tn_expand_cholesky},
    {TN_OP_TRIANGULAR_SOLVE, tn_unroll_triangular_solve},
    {TN_OP_TRIANGULAR_SOLVE, tn_route_triangular_solve},
    {TN_OP_TRIANGULAR_SOLVE, tn_expand_triangular_solve},
    {TN_OP_LU, tn_unroll_lu},
    {TN_OP_LU, tn_expand_lu},
    {TN_OP_QR, tn_expand_qr},
    {TN_OP_REFLECTOR_PRODUCT, tn_expand_reflector_product},
    {TN_OP_EIGH, tn_expand_eigh},
    {TN_OP_SVD, tn_expand_svd},
    {TN_OP_HESSENBERG, tn_expand_hessenberg},
    {TN_OP_SCHUR, tn_expand_schur},
    {TN_OP_EIG, tn_expand_eig},
    {TN_OP_TRIDIAGONAL_SOLVE, tn_expand_tridiagonal_solve},
    {TN_OP_RNG_BITS, tn_expand_rng_bits},
};

bool tn_expand(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!tn_op_is(node->op, TN_EXPANDED)) return false;
  for (size_t i = 0; i < TN_COUNT_OF(expansions); i++) {
    if (expansions[i].op == node->op && expansions[i].rule(rewriter, node, out_results)) return true;
  }
  tn_node_fail(rewriter->graph, node, TN_UNIMPLEMENTED, "Tenon does not support this op yet");
}

static bool is_small(const tn_graph *graph, const tn_node *node) {
  enum { LONGEST_SIDE = 16, LONGEST_SORT = 64 };
  tn_ints shape = tn_shape_of(graph, node->operands[0]);
  bool is_real = true;
  for (int i = 0; i < node->operand_count; i++)
    is_real &= !tn_dtype_is(tn_dtype_of(graph, node->operands[i]), TN_CLASS_COMPLEX) &&
               tn_elements_of(graph, node->operands[i]) > 0;
  if (!is_real || node->op == TN_OP_CONVOLUTION || node->op == TN_OP_FFT || node->op == TN_OP_RNG_BITS) return false;
  if (node->op == TN_OP_SELECT_AND_SCATTER || shape.count == 0) return false;
  if (node->op == TN_OP_SCHUR || node->op == TN_OP_EIG) return false; /* which always need their routine */
  if (node->op == TN_OP_SORT) return shape.at[tn_node_int(node, TN_ATTR_DIM)] <= LONGEST_SORT;
  if (node->op == TN_OP_REDUCE_WINDOW) return tn_ints_product(tn_node_ints(node, TN_ATTR_WINDOW_SIZES)) <= LONGEST_SORT;
  if (node->op == TN_OP_TOP_K) return shape.at[shape.count - 1] <= LONGEST_SORT;
  return tn_max(shape.at[shape.count - 2], shape.at[shape.count - 1]) <= LONGEST_SIDE;
}

bool tn_expand_early(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!tn_op_is(node->op, TN_EXPANDED) || (rewriter->is_nested && is_small(rewriter->graph, node))) return false;
  return tn_expand(rewriter, node, out_results);
}

bool tn_has_unexpanded(const tn_graph *graph) {
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    if (tn_op_is(node->op, TN_EXPANDED)) return true;
    for (int r = 0; node->op != TN_OP_RESIDENT && r < node->region_count; r++) {
      if (tn_has_unexpanded(node->regions[r])) return true;
    }
  }
  return false;
}
