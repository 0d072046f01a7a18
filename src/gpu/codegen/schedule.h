/* How a fused kernel's points are shared among a GPU's threads.
 *
 * The kernel is rows by columns. A thread takes a tile of row_lanes by col_lanes points, for vector accesses, and
 * takes `steps` such tiles along the columns:
 *
 *             step 0                  step 1
 *     +-----+-----+-----+-----+-----+-----+-----+-----+
 *     | t0  | t1  | t2  | t3  | t0  | t1  | t2  | t3  |    col_threads = 4, row_threads = 2
 *     | t4  | t5  | t6  | t7  | t4  | t5  | t6  | t7  |
 *     +-----+-----+-----+-----+-----+-----+-----+-----+
 *
 * That one form is an elementwise kernel (one row), a transpose or a stencil (oblong tiles), and a reduction along
 * memory or across it. A reduction's group owns whole rows. If the steps cover them, what one phase loads or computes
 * is still in registers for the next; otherwise each phase loops. */
#ifndef TN_GPU_CODEGEN_SCHEDULE_H
#define TN_GPU_CODEGEN_SCHEDULE_H

#include "kernel/ir/kernel.h"
#include "kernel/print/sharing.h"
#include "kernel/target.h"

typedef enum {
  TN_STORES_PLAIN,
  TN_STORES_ADD,     /* with the device's atomic add */
  TN_STORES_REPLACE, /* with a loop of compare-and-swap */
  TN_STORES_SERIAL,  /* in order: a thread takes a whole row, and no two rows meet */
} tn_store_mode;

typedef struct {
  const tn_kernel *kernel; /* with two axes, the rows and the columns */
  int row_lanes, col_lanes;
  int row_threads, col_threads;
  int steps;
  bool rows_are_fastest; /* neighbouring threads take neighbouring rows */
  bool loops;
  tn_sharing sharing;
  tn_store_mode store_mode;
  tn_thread_scope scope; /* inside a resident loop, the threads that take its groups in turn */
} tn_gpu_schedule;

static inline bool tn_gpu_is_generic(const tn_gpu_schedule *schedule) {
  return schedule->sharing >= TN_SHARE_ANY_SHAPE;
}

/* `sharing` is the least that it may have. */
tn_gpu_schedule tn_gpu_choose_schedule(const tn_kernel *kernel, const tn_target *target, tn_sharing sharing,
                                       tn_arena *arena);

/* team_schedule.c: for a kernel inside a resident loop. */
tn_gpu_schedule tn_gpu_choose_team_schedule(const tn_kernel *kernel, const tn_target *target, tn_thread_scope scope,
                                            int group_threads, tn_arena *arena);

/* What the two share. */

tn_store_mode tn_gpu_choose_store_mode(const tn_kernel *kernel, const tn_target *target);

/* The last axis, if stores that differ along it never collide; or TN_NO_ID. */
uint32_t tn_gpu_find_separate_axis(const tn_kernel *kernel, tn_arena *arena);

/* The axis of a reduction along which most of its traffic runs. */
uint32_t tn_gpu_find_fastest_axis(const tn_kernel *kernel, const int64_t *weights);

/* In each of the two, the `shared` axes come last, and `fastest` before them. */
const tn_kernel *tn_gpu_as_rows_and_cols(const tn_kernel *kernel, tn_axis_set cols, uint32_t fastest,
                                         tn_axis_set shared, tn_arena *arena);

/* The shared memory where the partial results of one of the kernel's reductions meet; and of them all. */
int64_t tn_gpu_part_bytes(const tn_gpu_schedule *schedule, const tn_target *target, uint32_t reduction);
int64_t tn_gpu_parts_bytes(const tn_gpu_schedule *schedule, const tn_target *target);

/* How many of a row's threads can exchange registers. */
int tn_gpu_shuffling_threads(const tn_gpu_schedule *schedule, const tn_target *target);

#endif
