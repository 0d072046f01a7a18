/* A routine as the back ends receive it: one op marked TN_ROUTINE, which is one launch of hand-written code on dense
 * arrays in memory. It writes its results and nothing else. Whatever takes several passes is several nodes in the
 * graph. */
#ifndef TN_KERNEL_ROUTINE_H
#define TN_KERNEL_ROUTINE_H

#include "base/numbers.h"
#include "graph/graph.h"
#include "kernel/target.h"

typedef struct {
  const tn_node *node;
  const tn_type *operand_types;
  const uint32_t *operands, *results; /* among the launch's buffers */
} tn_routine;

/* Whether the first result must have the memory of the first operand, since only a part of it is written. */
static inline bool tn_routine_updates(const tn_node *node) {
  return node->op == TN_OP_QR_SWEEPS || tn_node_int(node, TN_ATTR_FOUND_ROWS) > 0;
}

static inline bool tn_routine_is_fft(const tn_node *node) {
  return node->op == TN_OP_DFT || node->op == TN_OP_CHIRP_DFT;
}

/* Whether the result may take the memory of the first operand. An FFT reads a signal before it writes it. */
static inline bool tn_routine_works_in_place(const tn_routine *routine) {
  return tn_routine_is_fft(routine->node) && tn_type_equal(routine->operand_types[0], routine->node->type);
}

/* What the passes that make routines must know of their kernels. */
enum {
  TN_ROUTINE_THREADS = TN_DIGITS, /* in a group */
  TN_GPU_RESIDENTS = 4,           /* groups that fill a compute unit */
  TN_GPU_TILE = 4096,             /* a chunk of a row is a multiple of this */
  TN_GPU_SORT_TILE = 2048,        /* items that any group can sort, and the most that it selects */
  TN_GPU_MOST_RADIX = 16,
  TN_CPU_SCAN_COLUMNS = 512, /* that one task scans */
  TN_CPU_SORT_ROW = 1 << 16, /* items that a thread sorts within its cache, and the most that it selects */
  TN_CPU_MOST_RADIX = 10,
  TN_MOST_PRIME_RADIX = 13,
  TN_PANEL_COLS = 32,                          /* the most that TN_OP_LU_PANEL and TN_OP_QR_PANEL take */
  TN_GPU_PANEL_ROWS = 32 * TN_ROUTINE_THREADS, /* the most whose column a group holds in registers */
};

static inline bool tn_runs_routines(const tn_target *target) {
  if (target->team != TN_SCOPE_NONE) return false;
  if (target->dialect == TN_DIALECT_CPU) return true;
  return target->max_group_threads >= TN_ROUTINE_THREADS && target->shared_bytes >= 32 << 10;
}

/* The longest row for TN_OP_SORT_ROWS. */
static inline int64_t tn_sort_rows_capacity(const tn_target *target, tn_dtype dtype) {
  if (target->dialect == TN_DIALECT_CPU) return TN_CPU_SORT_ROW;
  return tn_dtype_bytes(dtype) <= 4 && target->shared_bytes > 32 << 10 ? 2 * TN_GPU_SORT_TILE : TN_GPU_SORT_TILE;
}

/* The most complex points, with parts of `dtype`, that a group of TN_OP_DFT holds; or on the CPU that a signal has. */
static inline int64_t tn_dft_capacity(const tn_target *target, tn_dtype dtype) {
  if (target->dialect == TN_DIALECT_CPU) return 8192;
  int64_t held_bytes = tn_min(target->shared_bytes * 16 / 17, 256 * tn_min(target->max_group_threads, 512));
  return held_bytes / 2 / tn_dtype_bytes(dtype);
}

/* The most new rows for TN_OP_CHOLESKY_ROWS and TN_OP_SOLVE_ROWS. On a GPU, a column of them lies in registers. */
static inline int64_t tn_new_rows_capacity(const tn_target *target, tn_dtype dtype) {
  return target->dialect == TN_DIALECT_CPU ? 128 : 256 / tn_dtype_bytes(dtype);
}

/* TN_OP_DFT or TN_OP_CHIRP_DFT. */
typedef struct {
  int64_t length, points; /* of a signal, and of the complex FFT that its radices make */
  int64_t signals, in_inner, out_inner;
  tn_ints radices;
  bool is_real, is_inverse, is_turned, is_chirped;
} tn_dft;

tn_dft tn_describe_dft(const tn_routine *routine);

/* Element [b, i, j] lies at offset + b * batch_stride + i * row_stride + j * col_stride, all in elements. */
typedef struct {
  int64_t offset, batch_stride, row_stride, col_stride;
} tn_window;

/* Either of those two ops, with its new rows numbered in the order in which they are found. The triangle of a solve is
 * then a lower one, `rows` square. `rest` and `out` have a column stride of 1. */
typedef struct {
  int64_t batch, rows, cols;
  tn_window rest, out, triangle;
  int rest_operand; /* the triangle's is the next */
  bool has_unit_diagonal;
} tn_new_rows;

tn_new_rows tn_describe_new_rows(const tn_routine *routine);

#endif
