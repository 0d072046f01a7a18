/* A matmul as the back ends receive it:
 *
 *     sums[batch..., i, j] = the sum over p of a[batch..., i, p] * b[batch..., j, p]
 *
 * for i < m, j < n and p < k, none of which is 0. The sums are not stored: they are handed to the epilogue. */
#ifndef TN_KERNEL_GEMM_H
#define TN_KERNEL_GEMM_H

#include "graph/type.h"
#include "kernel/target.h"

enum { TN_MAX_BATCH_DIMS = 3 };

/* With no more rows than this, a GPU's matmul has one row of tiles, and takes as long as reading `b` does. */
enum { TN_THIN_ROWS = 64 };

/* One operand. Strides are never negative, and one of `row_stride_elems` and `k_stride_elems` is 1. A batch
 * stride may be 0. On a target with a matrix unit the offset and all other strides are multiples of 16 bytes, but
 * see tn_reads_unaligned. */
typedef struct {
  uint32_t buffer; /* among the launch's; or TN_NO_ID if a load hook computes it, fastest along the stride of 1 */
  int64_t offset_elems;
  int64_t batch_strides_elems[TN_MAX_BATCH_DIMS];
  int64_t row_stride_elems; /* along i or j */
  int64_t k_stride_elems;   /* along p */
} tn_matrix;

/* A convolution's image as the operand `a`, with no copy. Each pair is (y, x). With i = (image, y, x) over `output`
 * and p = (wy, wx, channel) over `window`, both row-major,
 *
 *     a[i, p] = input[image, y * stride + wy * dilation - padding, x * ..., channel]
 *
 * or 0 outside the input, which is a dense array at the start of `a.buffer`. There are no batch dimensions.
 *
 * The gradient of a convolution's filters sums over windows instead. There i and p trade places, and the last batch
 * dimension cuts the windows into runs of k. */
typedef struct {
  int64_t images, channels; /* both 0 if `a` is a plain matrix */
  int64_t input[2], output[2], window[2], stride[2], dilation[2], padding[2];
  bool is_transposed; /* only where tn_reads_transposed_patches holds */
} tn_patches;

typedef struct {
  tn_dtype dtype;                   /* bf16, f16, f32, f64, or a byte for which tn_multiplies_bytes holds */
  tn_dtype b_dtype;                 /* the same, but that bytes may differ in their sign or their format */
  tn_dtype sum_dtype;               /* the compute type of `dtype` */
  bool may_use_tf32;                /* f32 operands may be rounded to it */
  bool may_round_sums;              /* the result has the operands' type, so the epilogue may get rounded sums */
  int64_t batch[TN_MAX_BATCH_DIMS]; /* outermost first; unused ones lead, and are 1 */
  int64_t m, n, k;
  tn_matrix a, b;
  tn_patches patches;
  tn_ragged ragged; /* on a GPU, the ragged side of an operand is never its contiguous one */
  uint32_t bounds;  /* the buffer with each group's start and end, as i64 */
} tn_gemm_problem;

/* Whether the target multiplies this type with mma.sync or wgmma. Those take bytes only if they are K-major, and
 * round f32 to tf32 and the sums of f8 to less than f32, which a matmul must allow by its precision. */
static inline bool tn_has_tensor_cores(const tn_target *target, tn_dtype dtype, bool may_round) {
  if (target->matrix_unit != TN_MATRIX_UNIT_MMA_SYNC && target->matrix_unit != TN_MATRIX_UNIT_WGMMA) return false;
  if (dtype == TN_F8E4M3FN || dtype == TN_F8E5M2) return target->cuda_version >= 89 && may_round;
  if (dtype == TN_F32) return target->allows_tf32 && may_round;
  if (dtype == TN_BF16 || dtype == TN_F64) return target->cuda_version >= 80;
  return dtype == TN_F16 || dtype == TN_I8 || dtype == TN_U8;
}

static inline bool tn_multiplies_bytes(const tn_target *target, tn_dtype dtype, bool may_round) {
  return target->has_byte_dot ? dtype == TN_I8 || dtype == TN_U8 : tn_has_tensor_cores(target, dtype, may_round);
}

static inline bool tn_reads_transposed_patches(const tn_target *target, tn_dtype dtype, bool may_round) {
  return tn_dtype_bytes(dtype) > 1 &&
         (target->dialect == TN_DIALECT_CPU || tn_has_tensor_cores(target, dtype, may_round));
}

/* Whether the matrix unit's template takes an operand of so many contiguous lines at any offset and line stride. The
 * matmul must have no patches. */
static inline bool tn_reads_unaligned(const tn_target *target, tn_dtype dtype, int64_t lines, int64_t stride_elems) {
  return target->matrix_unit == TN_MATRIX_UNIT_WGMMA && tn_dtype_bytes(dtype) == 2 && lines >= 8 &&
         stride_elems < 1 << 27;
}

static inline bool tn_gemm_is_f8(const tn_gemm_problem *problem) {
  return problem->dtype == TN_F8E4M3FN || problem->dtype == TN_F8E5M2;
}

static inline int64_t tn_gemm_groups(const tn_gemm_problem *problem) { return problem->batch[TN_MAX_BATCH_DIMS - 1]; }

/* Of the sums. */
static inline int64_t tn_gemm_batches(const tn_gemm_problem *problem) {
  return problem->ragged == TN_RAGGED_ROWS ? 1 : tn_ints_product((tn_ints){problem->batch, TN_MAX_BATCH_DIMS});
}

#endif
