/* Matmuls on the CPU: blocked, packed and threaded, with a micro-kernel for each instruction set. */
#ifndef TN_CPU_GEMM_GEMM_H
#define TN_CPU_GEMM_GEMM_H

#include "base/os/isa.h"
#include "base/os/pool.h"
#include "cpu/gemm/gemm_plan.h"

/* Finished sums, row-major, in the matmul's `sum_dtype`. */
typedef struct {
  int64_t batch, first_row, first_col, rows, cols;
  const void *sums;
  int64_t row_stride_elems;
} tn_gemm_block;

typedef struct {
  const void *a, *b;     /* where the operands' buffers start */
  const int64_t *bounds; /* of a ragged matmul's groups */
  /* Either the sums go to `result`, a dense [batch, m, n] array, or `result` is NULL and every sum is in exactly one
   * block passed to `finish`, which workers call side by side while the block is in cache. */
  void *result;
  void (*finish)(void *context, const tn_gemm_block *block, int worker);
  void *context;
  void *workspace; /* tn_gemm_workspace_bytes of it, aligned to 64 bytes */
} tn_gemm_call;

/* `finishes` says that the call will have no `result`. */
int64_t tn_gemm_workspace_bytes(const tn_gemm_problem *problem, bool finishes, tn_isa isa, int worker_count);

/* The bits of a sum depend only on the matmul, the instruction set and the pool's size. */
void tn_gemm_run(const tn_gemm_problem *problem, tn_isa isa, const tn_gemm_call *call, tn_pool *pool);

/* For kernels that have matmuls as their steps. */

/* Part of one matrix of an operand. */
tn_gemm_patch tn_gemm_patch_of(const void *buffer, const tn_matrix *matrix, int64_t element_bytes,
                               const int64_t *batch_extents, int64_t batch, tn_gemm_range rows, tn_gemm_range k);

/* One block of K, on this thread, with f32 sums. `tile` has its sums, its unit and an a that is words. `packed_b` has
 * room for a panel. */
void tn_gemm_multiply_rows(const tn_gemm_format *format, tn_gemm_tile tile, int64_t row_count, const tn_gemm_patch *b,
                           char *packed_b);

#endif
