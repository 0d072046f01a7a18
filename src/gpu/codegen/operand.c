#include "gpu/codegen/operand.h"

#include "base/numbers.h"

tn_gpu_operand tn_gpu_describe_operand(const tn_matrix *matrix, tn_dtype dtype, const int64_t *batch, int64_t rows,
                                       int64_t k, bool k_major) {
  tn_gpu_operand operand = {.buffer = matrix->buffer,
                            .element_bytes = tn_dtype_bytes(dtype),
                            .k_major = k_major,
                            .lines = k_major ? rows : k,
                            .line_elems = k_major ? k : rows,
                            .offset_elems = matrix->offset_elems};
  if (operand.lines > 1) operand.line_stride_elems = k_major ? matrix->row_stride_elems : matrix->k_stride_elems;
  int64_t grain_elems = tn_gcd(operand.offset_elems, operand.line_stride_elems);
  for (int i = 0; i < TN_MAX_BATCH_DIMS; i++) {
    operand.batch[i] = batch[i];
    if (batch[i] > 1) operand.batch_strides_elems[i] = matrix->batch_strides_elems[i];
    grain_elems = tn_gcd(grain_elems, operand.batch_strides_elems[i]);
  }
  operand.alignment_bytes = (int)tn_gcd(grain_elems * operand.element_bytes, 16);
  return operand;
}

void tn_gpu_add_operand(tn_gpu_writer *writer, const char *name, const tn_gpu_operand *operand) {
  tn_arena *scratch = tn_gpu_writer_scratch(writer);
  if (operand->buffer == TN_NO_ID) return;
  tn_gpu_name_buffer(writer, name, operand->buffer);
  tn_gpu_add_size(writer, tn_arena_format(scratch, "%s_offset", name), operand->offset_elems);
  tn_gpu_add_size(writer, tn_arena_format(scratch, "%s_stride", name), operand->line_stride_elems);
  for (int i = 0; i < TN_MAX_BATCH_DIMS; i++)
    tn_gpu_add_size(writer, tn_arena_format(scratch, "%s_batch%d", name, i), operand->batch_strides_elems[i]);
}

tn_tensor_map tn_gpu_operand_map(const tn_gpu_operand *operand, int box_lines) {
  int bytes = operand->element_bytes;
  tn_tensor_map map = {.buffer = operand->buffer,
                       .offset_bytes = operand->offset_elems * bytes,
                       .element_bytes = bytes,
                       .swizzle_bytes = TN_TMA_LINE_BYTES,
                       .rank = 2 + TN_MAX_BATCH_DIMS,
                       .extents = {operand->line_elems, operand->lines},
                       .strides_bytes = {bytes, operand->line_stride_elems * bytes},
                       .box = {TN_TMA_LINE_BYTES / bytes, box_lines, 1, 1, 1}};
  for (int i = 0; i < TN_MAX_BATCH_DIMS; i++) {
    int dim = map.rank - 1 - i;
    map.extents[dim] = operand->batch_strides_elems[i] == 0 ? 1 : operand->batch[i];
    map.strides_bytes[dim] = operand->batch_strides_elems[i] * bytes;
  }
  return map;
}
