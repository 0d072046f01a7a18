#include "kernel/routine.h"

tn_dft tn_describe_dft(const tn_routine *routine) {
  const tn_node *node = routine->node;
  const int64_t *in = routine->operand_types[0].shape.at;
  bool is_chirped = node->op == TN_OP_CHIRP_DFT;
  int64_t kind = is_chirped ? TN_FFT_FORWARD : tn_node_int(node, TN_ATTR_FFT_TYPE);
  return (tn_dft){.length = is_chirped ? in[1] : tn_node_int(node, TN_ATTR_FFT_LENGTH),
                  .points = tn_ints_product(tn_node_ints(node, TN_ATTR_RADICES)),
                  .signals = in[0] * in[2],
                  .in_inner = in[2],
                  .out_inner = node->type.shape.at[2],
                  .radices = tn_node_ints(node, TN_ATTR_RADICES),
                  .is_real = tn_fft_is_real(kind),
                  .is_inverse = tn_fft_is_inverse(kind),
                  .is_turned = !is_chirped && node->operand_count == 3,
                  .is_chirped = is_chirped};
}

/* The matrices of `shape` from [row, col] on. Where a step is -1, that index runs back from the far end. */
static tn_window window_on(tn_ints shape, int64_t row, int64_t row_step, int64_t col, int64_t col_step) {
  int64_t rows = shape.at[1], cols = shape.at[2];
  if (row_step < 0) row = rows - 1 - row;
  if (col_step < 0) col = cols - 1 - col;
  return (tn_window){row * cols + col, rows * cols, row_step * cols, col_step};
}

tn_new_rows tn_describe_new_rows(const tn_routine *routine) {
  const tn_node *node = routine->node;
  bool solves = node->op == TN_OP_SOLVE_ROWS;
  int rest_operand = tn_routine_updates(node);
  int64_t found = tn_node_int(node, TN_ATTR_FOUND_ROWS), step = solves && !tn_node_int(node, TN_ATTR_LOWER) ? -1 : 1;
  tn_ints rest = routine->operand_types[rest_operand].shape;
  tn_new_rows described = {.batch = rest.at[0],
                           .rows = tn_node_int(node, TN_ATTR_NEW_ROWS),
                           .cols = rest.at[2],
                           .rest = window_on(rest, 0, step, 0, 1),
                           .out = window_on(node->type.shape, found, step, solves ? 0 : found, 1),
                           .rest_operand = rest_operand,
                           .has_unit_diagonal = tn_node_int(node, TN_ATTR_UNIT_DIAGONAL)};
  if (!solves) return described;
  tn_window block = window_on(routine->operand_types[rest_operand + 1].shape, found, step, found, step);
  described.triangle = tn_node_int(node, TN_ATTR_TRANSPOSE_A) == TN_SOLVE_PLAIN
                           ? block
                           : (tn_window){block.offset, block.batch_stride, block.col_stride, block.row_stride};
  return described;
}
