/* The tile interpreter: runs kernel IR on the CPU with no compiler.
 *
 * A kernel is cut into tiles of about a thousand points. Each expression becomes one instruction that computes a
 * whole tile in a vector loop, so dispatch costs little and the registers stay in the first-level cache. The result's
 * bits depend on the kernel and the instruction set, but not on how tiles are shared among threads. */
#ifndef TN_KERNEL_INTERPRETER_INTERPRETER_H
#define TN_KERNEL_INTERPRETER_INTERPRETER_H

#include "base/os/isa.h"
#include "kernel/ir/kernel.h"

/* The axes of a tiled kernel. */
enum { TN_ROW_AXIS, TN_STEP_AXIS, TN_COL_AXIS };

/* A row is reduced in this many interleaved parts, which are then combined pairwise. */
enum { TN_PARTIAL_LANES = 32 };

/* Tiles are `rows` by `cols`. A reduction runs either along the columns or over the steps. */
typedef struct {
  int64_t row_count, step_count, col_count;
  int64_t rows, cols;
  bool reduces_cols;
  bool is_transposed;  /* some of its loads run along the rows */
  bool shares_gathers; /* some load is strided along the columns, and the same for every row */
  bool is_serial;      /* tiles must run in order, on one thread */
  bool is_epilogue;    /* it is run on a matmul's blocks, and not on its own tiles */
} tn_tile_grid;

typedef struct {
  tn_tile_grid tiling;
  int64_t tile_count;
  int64_t scratch_bytes; /* for each thread, aligned to 64 bytes */
  int64_t cost;          /* about the nanoseconds that one thread needs */
  const struct tn_instruction *instructions;
  const struct tn_section *sections;
  int section_count;
} tn_tile_program;

typedef struct {
  tn_kernel *kernel;
  tn_tile_grid tiling;
} tn_tiled;

/* The second is for a matmul's epilogue, whose rows are the batch and m, and whose columns are n. */
tn_tiled tn_tile(const tn_kernel *kernel, tn_arena *arena);
tn_tiled tn_tile_epilogue(const tn_kernel *kernel, tn_arena *arena);

/* For a kernel of so many independent lanes. Its columns run along those, unless another axis needs fewer strides. */
tn_tiled tn_tile_lanes(const tn_kernel *kernel, int64_t lane_count, tn_arena *arena);

/* The program lives in `arena`, and keeps nothing of the kernel, which may grow. */
const tn_tile_program *tn_tile_assemble(const tn_tiled *tiled, tn_isa isa, tn_arena *arena);

void tn_tile_run(const tn_tile_program *program, void *const *buffers, void *scratch, int64_t first_tile,
                 int64_t end_tile);

/* Compiles and runs a small kernel at once, in its own arena. */
void tn_tile_evaluate(const tn_kernel *kernel, void *const *buffers);

/* Some rows and columns, with a matmul's sums for them if the kernel is its epilogue. */
typedef struct {
  int64_t first_row, first_col, rows, cols;
  const void *sums;
  int64_t row_stride_elems;
} tn_tile_block;

int64_t tn_tile_count(const tn_tile_grid *tiling);
tn_tile_block tn_tile_at(const tn_tile_grid *tiling, int64_t tile);

void tn_tile_run_epilogue(const tn_tile_program *program, void *const *buffers, void *scratch,
                          const tn_tile_block *block);

#endif
