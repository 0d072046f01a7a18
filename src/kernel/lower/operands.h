/* How the operands of matmuls and attention lie in memory. Their templates read them directly, through no views. */
#ifndef TN_KERNEL_LOWER_OPERANDS_H
#define TN_KERNEL_LOWER_OPERANDS_H

#include "graph/graph.h"
#include "kernel/job.h"

/* How many of an op's first operands are matrices. */
static inline int tn_matrix_operand_count(tn_op op) {
  return op == TN_OP_MATMUL ? 2 : op == TN_OP_ATTENTION ? 3 : op == TN_OP_ATTENTION_GRADIENT ? 5 : 0;
}

/* Whether its template reads operand `i` from memory, and not through a hook. */
static inline bool tn_reads_matrix(const tn_node *node, int i) {
  return i < tn_matrix_operand_count(node->op) && !tn_ints_contain(tn_node_ints(node, TN_ATTR_COMPUTED_OPERANDS), i);
}

/* If `matrix` is the patches of an image, describes them and returns the image; otherwise TN_NO_ID. */
tn_id tn_find_patches(const tn_graph *graph, tn_id matrix, tn_patches *out_patches);

/* The value that must be in memory for matrix operand `i`. */
tn_id tn_matrix_operand_base(const tn_graph *graph, const tn_node *node, int i);

/* These add the operands' buffers to `kernel`. */
tn_gemm_problem tn_describe_gemm(tn_kernel *kernel, const tn_target *target, const tn_graph *graph,
                                 const tn_node *matmul);
tn_attention tn_describe_attention(tn_kernel *kernel, const tn_target *target, const tn_graph *graph,
                                   const tn_node *attention);

/* Strides for the operand that a load hook computes, such that its loads are as near to each other as can be. */
tn_matrix tn_describe_computed(const tn_kernel *load_hook);

/* An attention without its matrices and statistics, which need not be strided yet. */
tn_attention tn_outline_attention(const tn_target *target, const tn_graph *graph, const tn_node *attention);

#endif
