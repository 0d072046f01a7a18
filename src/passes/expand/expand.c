/* Sends each op that has no kernel of its own to its expansion. The simplifier has removed those with empty results. */
#include "base/numbers.h"
#include "passes/expand/convolution.h"
#include "passes/expand/fft.h"
#include "passes/expand/random.h"
#include "passes/expand/route_fft.h"
#include "passes/expand/route_sort.h"
#include "passes/expand/sort.h"
#include "passes/expand/windows.h"
#include "passes/linalg/eig.h"
#include "passes/linalg/eigh.h"
#include "passes/linalg/hessenberg.h"
#include "passes/linalg/lu.h"
#include "passes/linalg/qr.h"
#include "passes/linalg/route_triangular.h"
#include "passes/linalg/svd.h"
#include "passes/linalg/triangular.h"
#include "passes/passes.h"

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
    {TN_OP_CHOLESKY, tn_route_cholesky},
    {TN_OP_CHOLESKY, tn_expand_cholesky},
    {TN_OP_TRIANGULAR_SOLVE, tn_route_triangular_solve},
    {TN_OP_TRIANGULAR_SOLVE, tn_expand_triangular_solve},
    {TN_OP_LU, tn_expand_lu},
    {TN_OP_QR, tn_expand_qr},
    {TN_OP_REFLECTOR_PRODUCT, tn_expand_reflector_product},
    {TN_OP_EIGH, tn_expand_eigh},
    {TN_OP_SVD, tn_expand_svd},
    {TN_OP_HESSENBERG, tn_expand_hessenberg},
    {TN_OP_SCHUR, tn_expand_schur},
    {TN_OP_EIG, tn_expand_eig},
    {TN_OP_RNG_BITS, tn_expand_rng_bits},
};

bool tn_expand(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!tn_op_is(node->op, TN_EXPANDED)) return false;
  for (size_t i = 0; i < TN_COUNT_OF(expansions); i++) {
    if (expansions[i].op == node->op && expansions[i].rule(rewriter, node, out_results)) return true;
  }
  tn_node_fail(rewriter->graph, node, TN_UNIMPLEMENTED, "Tenon does not support this op yet");
}
