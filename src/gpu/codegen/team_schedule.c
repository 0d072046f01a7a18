/* Picks the schedule of a kernel inside a resident loop. Its threads are given, and its time is mostly latency. */
#include <math.h>

#include "base/numbers.h"
#include "gpu/codegen/schedule.h"
#include "kernel/ir/regroup.h"
#include "kernel/resident.h"

enum {
  MOST_UNROLLED_OPS = 8192, /* by a lone thread, whose arrays stay in registers only if every index is known */
  MOST_STEP_OPS = 512,
  MOST_STEPS = 8,
  MOST_LANES = 4,
  LEAST_TILED_LENGTH = 16,
};

/* In units of an op's latency. */
static const double SHUFFLE_COST = 6, BARRIER_COST = 30, STRIDED_LOAD_COST = 1.0 / 8;

typedef struct {
  const tn_target *target;
  int64_t group_threads, team_threads;
  int64_t ops; /* for each point */
  tn_arena *arena;
} team;

static void schedule_alone(const team *t, int64_t rows, int64_t cols, tn_gpu_schedule *schedule) {
  bool is_serial = schedule->store_mode == TN_STORES_SERIAL;
  bool unrolls_cols = !is_serial && cols <= MOST_UNROLLED_OPS / t->ops;
  schedule->loops = !unrolls_cols;
  schedule->col_lanes = unrolls_cols ? (int)cols : 1;
  schedule->row_lanes = unrolls_cols && rows <= MOST_UNROLLED_OPS / t->ops / cols ? (int)rows : 1;
}

/* Threads that would have nothing to do skip the kernel, a subgroup at a time. */
static int fill_threads(const team *t, int64_t wanted, int64_t beside) {
  int64_t granule = tn_max(t->target->subgroup_threads / beside, 1);
  return (int)tn_min(tn_round_up(wanted, granule), t->group_threads / beside);
}

static void schedule_flat(const team *t, int64_t cols, tn_gpu_schedule *schedule) {
  schedule->col_threads = (int)tn_min(cols, t->group_threads);
  if (schedule->col_lanes > 1) return; /* which are loads enough in flight */
  schedule->steps = (int)tn_clamp(cols / t->team_threads, 1, tn_clamp(MOST_STEP_OPS / t->ops, 1, MOST_STEPS / 2));
}

/* Gives each thread a few neighbours along the axes that some load of the reduction does not vary along, as in a small
 * matmul, while there are rows enough for all the threads. Those parts of the axes become the last ones. */
static const tn_kernel *tile_rows(const team *t, const tn_kernel *kernel, tn_axis_set *out_lanes, int *out_lane_count) {
  tn_axis_set reduced = tn_kernel_reduced_axes(kernel), shared = 0;
  const bool *live = tn_kernel_find_live(kernel, t->arena);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && expr->op == TN_EXPR_LOAD && expr->axes & reduced) shared |= ~expr->axes & ~reduced;
  }
  int64_t length = tn_kernel_count_points(kernel, reduced), rows = tn_kernel_points(kernel) / length;
  int64_t spare = length < LEAST_TILED_LENGTH ? 1 : tn_min(rows / tn_min(t->team_threads, 128), MOST_STEP_OPS / t->ops);
  for (uint32_t axis = kernel->axes.count; axis-- > 0 && kernel->axes.count < TN_MAX_AXES;) {
    int lanes = (int)tn_gcd(kernel->axes.at[axis].extent, tn_floor_power_of_two(tn_min(spare, MOST_LANES)));
    if (!(shared & tn_axis_only(axis)) || lanes == 1) continue;
    *out_lanes |= tn_axis_only(kernel->axes.count);
    kernel = tn_kernel_split_axis(kernel, axis, lanes, t->arena);
    *out_lane_count *= lanes;
    spare /= lanes;
  }
  return kernel;
}

/* Neighbouring threads that take far-apart elements are served one after another. */
static double cost_of_split(const team *t, const tn_gpu_schedule *s, int64_t rows, int64_t cols, bool is_along_memory) {
  double turns = ceil((double)rows * s->col_threads / (double)t->team_threads);
  double subgroups = fmin((double)rows * s->col_threads, (double)t->group_threads) / 32;
  double steps = ceil((double)cols / s->col_threads),
         scattered = is_along_memory && cols > 8 ? 32.0 / fmin(s->col_threads, 32) : 1;
  int shuffling = tn_gpu_shuffling_threads(s, t->target), parts = s->col_threads / shuffling;
  double combining = s->row_lanes * (SHUFFLE_COST * log2(shuffling) + (parts > 1 ? fmin(parts, 16) : 0));
  double own = steps * (double)t->ops * s->row_lanes + combining;
  return turns * (own * fmax(1, subgroups / 16) + (parts > 1 ? 2 * BARRIER_COST : 0) +
                  steps * subgroups * scattered * 2 * STRIDED_LOAD_COST);
}

static void schedule_reduction(const team *t, int64_t rows, int64_t cols, bool is_along_memory,
                               tn_gpu_schedule *schedule) {
  tn_gpu_schedule tried = *schedule;
  tried.rows_are_fastest = !is_along_memory;
  double least_cost = INFINITY;
  for (; tried.col_threads <= tn_min(t->group_threads, tn_ceil_power_of_two(cols)); tried.col_threads *= 2) {
    tried.row_threads = (int)tn_min(tn_ceil_power_of_two(rows), t->group_threads / tried.col_threads);
    bool has_barrier = tried.col_threads > tn_gpu_shuffling_threads(&tried, t->target);
    if (has_barrier || tried.row_threads * tried.col_threads < t->target->subgroup_threads)
      tried.row_threads =
          has_barrier ? (int)t->group_threads / tried.col_threads : fill_threads(t, rows, tried.col_threads);
    double cost = cost_of_split(t, &tried, rows, cols, is_along_memory);
    if (cost >= least_cost || tn_gpu_parts_bytes(&tried, t->target) > TN_RESIDENT_PARTS_BYTES) continue;
    least_cost = cost;
    *schedule = tried;
  }
  int64_t steps = tn_ceil_div(cols, schedule->col_threads);
  schedule->steps = (int)tn_min(steps, tn_clamp(MOST_STEP_OPS / t->ops / schedule->row_lanes, 1, MOST_STEPS));
  schedule->loops = steps > schedule->steps;
}

tn_gpu_schedule tn_gpu_choose_team_schedule(const tn_kernel *kernel, const tn_target *target, tn_thread_scope scope,
                                            int group_threads, tn_arena *arena) {
  kernel = tn_kernel_refine(kernel, arena);
  team t = {target, group_threads, scope == TN_SCOPE_GRID ? (int64_t)group_threads * target->unit_count : group_threads,
            tn_kernel_count_ops(kernel, arena), arena};
  tn_gpu_schedule schedule = {
      .row_lanes = 1, .col_lanes = 1, .row_threads = 1, .col_threads = 1, .steps = 1, .scope = scope};
  if (kernel->stores_collide)
    schedule.store_mode = scope == TN_SCOPE_GRID ? tn_gpu_choose_store_mode(kernel, target) : TN_STORES_SERIAL;
  bool reduces = kernel->reductions.count > 0, is_serial = schedule.store_mode == TN_STORES_SERIAL;
  tn_axis_set cols = is_serial ? ~tn_axis_only(tn_gpu_find_separate_axis(kernel, arena))
                     : reduces ? tn_kernel_reduced_axes(kernel)
                               : ~(tn_axis_set)0;
  uint32_t fastest = reduces ? tn_gpu_find_fastest_axis(kernel, tn_kernel_weigh_axes(kernel, arena)) : TN_NO_ID;
  tn_axis_set lanes = 0;
  if (reduces && scope != TN_SCOPE_THREAD) kernel = tile_rows(&t, kernel, &lanes, &schedule.row_lanes);
  schedule.kernel = tn_gpu_as_rows_and_cols(kernel, cols, fastest, lanes, arena);
  int64_t row_tiles = schedule.kernel->axes.at[0].extent / schedule.row_lanes,
          col_count = schedule.kernel->axes.at[1].extent;
  if (scope == TN_SCOPE_THREAD) {
    schedule_alone(&t, row_tiles, col_count, &schedule);
  } else if (is_serial) {
    schedule.loops = schedule.rows_are_fastest = true;
    schedule.row_threads = (int)tn_min(row_tiles, group_threads);
  } else if (reduces) {
    schedule_reduction(&t, row_tiles, col_count, cols & tn_axis_only(fastest), &schedule);
  } else {
    /* Neighbours that add to one element do so together. */
    if (schedule.store_mode == TN_STORES_ADD && kernel->axes.count == 1)
      schedule.col_lanes = (int)tn_gcd(col_count, MOST_LANES);
    schedule_flat(&t, col_count / schedule.col_lanes, &schedule);
  }
  return schedule;
}
