/* How a matmul is cut into tasks and blocks, and where its workspace goes. It depends only on the matmul, the
 * instruction set and the number of workers, and is cheap enough to work out at every run. */
#ifndef TN_CPU_GEMM_GEMM_PLAN_H
#define TN_CPU_GEMM_GEMM_PLAN_H

#include "base/numbers.h"
#include "cpu/gemm/gemm_kernels.h"
#include "kernel/gemm.h"

/* An extent cut, at multiples of `grain`, into parts that differ by a grain at most. */
typedef struct {
  int64_t extent, grain, parts;
} tn_gemm_split;

typedef struct {
  int64_t first, count;
} tn_gemm_range;

static inline tn_gemm_range tn_gemm_part(const tn_gemm_split *cut, int64_t part) {
  if (cut->parts == 1) return (tn_gemm_range){0, cut->extent};
  int64_t grains = tn_ceil_div(cut->extent, cut->grain), each = grains / cut->parts, longer = grains % cut->parts;
  int64_t first = (part * each + tn_min(part, longer)) * cut->grain;
  return (tn_gemm_range){first, tn_min((each + (part < longer)) * cut->grain, cut->extent - first)};
}

typedef struct {
  const tn_gemm_format *format;
  tn_gemm_add *add;
  int64_t element_bytes, sum_bytes;

  /* A task is one part of each. Under split-K, each writes partial sums, which are then added up. */
  tn_gemm_split batches, rows, cols, k;

  /* Workers differ in speed, so the last `tapered_tasks` are each cut into ever smaller pieces, all large ones first.
   */
  int64_t tapered_tasks, pieces;

  int64_t block_k;       /* how much of K a task takes at once */
  int64_t block_rows;    /* and how many of its rows */
  int64_t panel_cols;    /* the width of a tile, and so of a packed panel of b */
  int64_t finish_cols;   /* the width of a block passed to `finish`: whole panels */
  int64_t in_place_cols; /* for up to so many columns, a is not packed */
  bool packs_b;
  bool keeps_b; /* packed, from a task's first block of rows for the others */
  bool prefetches_b;

  /* The workspace holds packed a, packed b and sums for each worker, and then the partial sums. */
  int64_t a_stride_bytes, panel_bytes, sums_stride_bytes;
  int64_t strip_offset_bytes, strip_stride_bytes, strip_windows; /* of transposed patches, on their way to packed a */
  int64_t b_offset_bytes, sums_offset_bytes, worker_bytes;
  int64_t partials_offset_bytes, workspace_bytes;
} tn_gemm_plan;

tn_gemm_plan tn_gemm_plan_make(const tn_gemm_problem *problem, bool finishes, tn_isa isa, int worker_count);

/* The fastest that this processor runs and the system allows, for matrices that take so many multiplications. */
const tn_gemm_format *tn_gemm_format_for(tn_dtype a_dtype, tn_dtype b_dtype, double multiplications, tn_isa isa);

/* The elements of K that the micro-kernel takes at once. */
static inline int64_t tn_gemm_k_grain(const tn_gemm_format *format) {
  return (int64_t)format->k_per_step * format->blocking->step_grain;
}

/* Narrows a tapered task to one of its pieces, which may be empty. */
void tn_gemm_plan_piece(const tn_gemm_plan *plan, int64_t piece, tn_gemm_range *rows, tn_gemm_range *cols);

/* An odd number of cache lines, so that rows fall into different sets. */
int64_t tn_gemm_spread_stride_bytes(int64_t row_bytes);

static inline int64_t tn_gemm_plan_tasks(const tn_gemm_plan *plan) {
  return plan->batches.parts * plan->rows.parts * plan->cols.parts * plan->k.parts;
}

static inline int64_t tn_gemm_plan_result_bytes(const tn_gemm_plan *plan) {
  return plan->batches.extent * plan->rows.extent * plan->cols.extent * plan->sum_bytes;
}

#endif
