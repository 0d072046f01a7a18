/* A matrix operand as every GPU template sees it, be that a matmul's or attention's: contiguous lines at a stride. */
#ifndef TN_GPU_CODEGEN_OPERAND_H
#define TN_GPU_CODEGEN_OPERAND_H

#include "gpu/codegen/writer.h"

enum { TN_TMA_LINE_BYTES = 128 }; /* of a box with the widest swizzle */

/* A stride that is never taken is 0. */
typedef struct {
  uint32_t buffer;
  int element_bytes;
  bool k_major; /* lines run along K */
  int64_t lines, line_elems;
  int64_t offset_elems, line_stride_elems;
  int64_t batch[TN_MAX_BATCH_DIMS], batch_strides_elems[TN_MAX_BATCH_DIMS];
  int alignment_bytes; /* of every line, up to 16 */
} tn_gpu_operand;

/* `matrix` is `rows` by `k` in each of the `batch`. */
tn_gpu_operand tn_gpu_describe_operand(const tn_matrix *matrix, tn_dtype dtype, const int64_t *batch, int64_t rows,
                                       int64_t k, bool k_major);

/* Gives the kernel `args.NAME`, and the sizes NAME_offset, NAME_stride and NAME_batch0 to NAME_batch2; but
 * nothing for an operand that has no buffer. */
void tn_gpu_add_operand(tn_gpu_writer *writer, const char *name, const tn_gpu_operand *operand);

/* A TMA descriptor over (element, line, batch2, batch1, batch0), whose box is `box_lines` of TN_TMA_LINE_BYTES each. */
tn_tensor_map tn_gpu_operand_map(const tn_gpu_operand *operand, int box_lines);

#endif
