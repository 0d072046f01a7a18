#include "gpu/codegen/short_axes.h"

#include "kernel/ir/regroup.h"

enum {
  MOST_OPS = 1024,
  DISTANT_POINTS = 1 << 20, /* after so many, what a point loaded has left the cache */
};

static bool may_unroll(const tn_kernel *kernel, tn_axis_set axes, int64_t least_points) {
  int64_t points = tn_kernel_count_points(kernel, axes);
  return !kernel->stores_collide && points <= TN_MOST_SHORT_AXIS_POINTS &&
         tn_kernel_points(kernel) / points >= least_points;
}

const tn_kernel *tn_gpu_unroll_short_reductions(const tn_kernel *kernel, int64_t least_points, tn_arena *arena) {
  if (kernel->reductions.count == 0 || !may_unroll(kernel, tn_kernel_reduced_axes(kernel), least_points)) return kernel;
  const tn_kernel *unrolled = tn_kernel_unroll_reductions(kernel, arena);
  return tn_kernel_count_ops(unrolled, arena) <= MOST_OPS ? tn_kernel_refine(unrolled, arena) : kernel;
}

/* Where an axis picks among formulas, as when two arrays are interleaved, each point computes them all. */
static bool selects_along(const tn_kernel *kernel, uint32_t axis, tn_arena *arena) {
  const bool *live = tn_kernel_find_live(kernel, arena);
  bool selects = false;
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    selects |= live[id] && expr->op == TN_EXPR_WITHIN && expr->axes == tn_axis_only(axis);
  }
  return selects;
}

static bool has_distant_points(const tn_kernel *kernel, uint32_t axis) {
  tn_axis_set later = ~(tn_axis_set)1 << axis;
  return kernel->reductions.count == 0 && tn_kernel_count_points(kernel, later) >= DISTANT_POINTS;
}

const tn_kernel *tn_gpu_unroll_short_axis(const tn_kernel *kernel, int64_t least_points, tn_arena *arena) {
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
    const tn_axis *own = &kernel->axes.at[axis];
    if (own->is_reduced || !may_unroll(kernel, tn_axis_only(axis), least_points)) continue;
    if (!has_distant_points(kernel, axis) && !selects_along(kernel, axis, arena)) continue;
    const tn_kernel *unrolled = tn_kernel_unroll(kernel, tn_axis_only(axis), arena);
    if (4 * tn_kernel_count_ops(unrolled, arena) <= 3 * own->extent * tn_kernel_count_ops(kernel, arena))
      return tn_kernel_refine(unrolled, arena);
  }
  return kernel;
}
