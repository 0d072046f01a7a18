/* Chooses the interpreter's rows, steps and columns among a kernel's axes, and the size of a tile. Columns follow
 * memory where they can, since a load along them is free and any other is a copy. */
#include "kernel/interpreter/instruction.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

enum {
  TILE_POINTS = 1024,   /* a few f32 registers of this size fit any first-level cache */
  RESIDENT_COLS = 8192, /* up to here, keeping a row between phases beats computing it twice */
  TRANSPOSED_SIDE = 64, /* of a tile whose loads run along its rows */
  STEPPED_COLS = 4096,  /* a reduction over steps reads this much in a row, which keeps the prefetcher going */
  SHORTEST_COLS = 16,   /* below this, the cost of starting a row outweighs that of a strided access */
  SHARED_COLS = 64,     /* of a tile whose rows share a gather, so that it has many */
  SHORTEST_REDUCED_COLS = 48,
  LEAST_SHARING_ROWS = 4,
  MOST_UNROLLED_POINTS = 4,
  MOST_UNROLLED_EXPRS = 512,
};

static int64_t extent_of(const tn_kernel *kernel, uint32_t axis) {
  return axis == TN_NO_ID ? 1 : kernel->axes.at[axis].extent;
}

static uint32_t longest_axis(const tn_kernel *kernel, tn_axis_set candidates, tn_arena *arena) {
  int64_t *extents = TN_NEW(arena, int64_t, kernel->axes.count);
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) extents[axis] = kernel->axes.at[axis].extent;
  return tn_kernel_heaviest_axis(kernel, extents, candidates);
}

static bool reduces_along_memory(const tn_kernel *kernel, const int64_t *weights) {
  tn_axis_set reduced = tn_kernel_reduced_axes(kernel);
  for (uint32_t i = 0; i < kernel->reductions.count; i++) {
    if (tn_reduction_op(kernel, i) == TN_EXPR_CONSTANT) return false;
  }
  uint32_t along = tn_kernel_heaviest_axis(kernel, weights, reduced),
           across = tn_kernel_heaviest_axis(kernel, weights, ~reduced);
  if (along == TN_NO_ID || across == TN_NO_ID) return along != TN_NO_ID;
  int64_t length = 1;
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++)
    length *= reduced >> axis & 1 ? extent_of(kernel, axis) : 1;
  bool rows_are_few = tn_kernel_points(kernel) / length < length;
  return weights[along] >= weights[across] && (length >= SHORTEST_REDUCED_COLS || rows_are_few);
}

/* Columns that fill only part of a vector still beat strides, if the kernel does little but move along them.
 * The shorter they are, the less it may do. */
static bool suits_short_cols(const tn_kernel *kernel, uint32_t axis, const int64_t *weights, tn_arena *arena) {
  uint32_t rival = tn_kernel_heaviest_axis(kernel, weights, ~(tn_kernel_reduced_axes(kernel) | tn_axis_only(axis)));
  int64_t extent = extent_of(kernel, axis);
  return extent > MOST_UNROLLED_POINTS && (rival == TN_NO_ID || weights[rival] <= weights[axis] / 2) &&
         8 * tn_kernel_count_ops(kernel, arena) <= extent * extent * tn_kernel_count_accesses(kernel, arena);
}

/* Colliding stores must keep their order, so their columns are the last axis. */
static uint32_t choose_col_axis(const tn_kernel *kernel, tn_axis_set candidates, const int64_t *weights,
                                tn_arena *arena) {
  uint32_t last = kernel->axes.count - 1;
  if (kernel->stores_collide) return last;
  uint32_t axis = kernel->reductions.count > 0 ? tn_kernel_heaviest_axis(kernel, weights, candidates) : last;
  if (suits_short_cols(kernel, axis, weights, arena)) return axis;
  while (kernel->reductions.count == 0 && axis != TN_NO_ID && extent_of(kernel, axis) < SHORTEST_COLS) axis--;
  return extent_of(kernel, axis) >= SHORTEST_COLS ? axis : longest_axis(kernel, candidates, arena);
}

/* A tile reads all that it will replace before it stores, so its points must not collide, unless it only adds. */
static void avoid_collisions(const tn_kernel *kernel, tn_tile_grid *tiling) {
  tiling->is_serial = true;
  if (!tn_kernel_reads_previous(kernel)) return;
  const tn_store *store = &kernel->stores.at[0];
  bool only_adds = kernel->stores.count == 1 && tn_store_addend(kernel, store) != TN_NO_ID;
  bool cols_differ = tn_store_is_by_rows(kernel, store);
  if (only_adds && !(cols_differ && tiling->col_count >= TN_BLOCK_LANES)) return;
  tiling->rows = 1;
  if (!cols_differ) tiling->cols = 1;
}

static tn_tile_grid fit_tile(const tn_kernel *kernel, int64_t most_cols) {
  tn_tile_grid tiling = {.row_count = extent_of(kernel, TN_ROW_AXIS),
                         .step_count = extent_of(kernel, TN_STEP_AXIS),
                         .col_count = extent_of(kernel, TN_COL_AXIS),
                         .reduces_cols = kernel->axes.at[TN_COL_AXIS].is_reduced};
  int64_t even_share = tn_ceil_div(tiling.col_count, tn_ceil_div(tiling.col_count, most_cols));
  tiling.cols = tn_min(tiling.col_count, tn_round_up(even_share, TN_BLOCK_LANES));
  tiling.rows = tn_clamp(TILE_POINTS / tiling.cols, 1, tiling.row_count);
  return tiling;
}

static bool may_unroll(const tn_kernel *kernel, tn_axis_set axes) {
  int64_t count = tn_kernel_count_points(kernel, axes);
  return count > 1 && count <= MOST_UNROLLED_POINTS && count * kernel->exprs.count <= MOST_UNROLLED_EXPRS &&
         tn_kernel_points(kernel) >= TILE_POINTS && !kernel->stores_collide;
}

/* Those along which only small loads vary, such as a tiny matrix's rows when it multiplies a long one. */
static tn_axis_set find_repeating_axes(const tn_kernel *kernel, tn_arena *arena) {
  const bool *live = tn_kernel_find_live(kernel, arena);
  tn_axis_set varying = tn_kernel_reduced_axes(kernel);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && expr->op == TN_EXPR_LOAD && tn_kernel_count_points(kernel, expr->axes) > SHORTEST_COLS)
      varying |= expr->axes;
  }
  return ~varying;
}

/* Unrolled, the steps of a short reduction keep their results in registers, and compute once what they have in common.
 * With a short last axis, such as a pixel's, columns are strided. If one column does all of it, its accesses are
 * neighbours again, and a compiler interleaves them. */
static const tn_kernel *unroll_short_axes(const tn_kernel *kernel, tn_arena *arena) {
  if (may_unroll(kernel, tn_kernel_reduced_axes(kernel))) kernel = tn_kernel_unroll_reductions(kernel, arena);
  tn_axis_set last = tn_axis_only(kernel->axes.count - 1) & ~tn_kernel_reduced_axes(kernel);
  if (may_unroll(kernel, last)) kernel = tn_kernel_unroll(kernel, last, arena);
  tn_axis_set repeating = find_repeating_axes(kernel, arena);
  return may_unroll(kernel, repeating) ? tn_kernel_unroll(kernel, repeating, arena) : kernel;
}

bool tn_is_shared_gather(const tn_kernel *kernel, tn_id id) {
  const tn_expr *expr = tn_expr_at(kernel, id);
  if (expr->op != TN_EXPR_LOAD || expr->axes & tn_axis_only(TN_ROW_AXIS)) return false;
  int64_t stride;
  return !tn_index_stride(kernel, expr->operands[0], TN_COL_AXIS, &stride) || stride > 1 || stride < -1;
}

/* As in the distances between all pairs of points, whose coordinates lie side by side. Narrow tiles would slow the
 * reading of an array with an element for each point of the kernel. */
static bool shares_gathers(const tn_kernel *tiled) {
  if (extent_of(tiled, TN_STEP_AXIS) == 1 || extent_of(tiled, TN_ROW_AXIS) < LEAST_SHARING_ROWS) return false;
  for (uint32_t i = 0; i < tiled->buffers.count; i++) {
    if (tiled->buffers.at[i].elements >= tn_kernel_points(tiled)) return false;
  }
  const bool *live = tn_kernel_find_live(tiled, tiled->arena);
  bool found = false;
  for (tn_id id = 0; id < tiled->exprs.count; id++) found |= live[id] && tn_is_shared_gather(tiled, id);
  return found;
}

tn_tiled tn_tile(const tn_kernel *kernel, tn_arena *arena) {
  kernel = unroll_short_axes(tn_kernel_refine(kernel, arena), arena);
  const int64_t *weights = tn_kernel_weigh_axes(kernel, arena);
  tn_axis_set reduced = tn_kernel_reduced_axes(kernel), steps = 0, cols = reduced;
  uint32_t transposed = TN_NO_ID;
  int64_t most_cols = TILE_POINTS;
  if (reduces_along_memory(kernel, weights)) {
    most_cols = RESIDENT_COLS;
  } else {
    uint32_t col_axis = choose_col_axis(kernel, ~reduced, weights, arena);
    steps = reduced;
    if (steps != 0 && kernel->reductions.count == 1) most_cols = STEPPED_COLS;
    cols = tn_axis_only(col_axis);
    uint32_t rival = tn_kernel_heaviest_axis(kernel, weights, ~(reduced | cols));
    if (rival != TN_NO_ID && !kernel->stores_collide && weights[rival] > weights[col_axis] / 4 &&
        extent_of(kernel, rival) >= SHORTEST_COLS) {
      transposed = rival;
      most_cols = TRANSPOSED_SIDE;
    }
  }
  tn_kernel *tiled = tn_kernel_regroup(kernel, (tn_axis_set[]){~(steps | cols), steps, cols}, 3, transposed, arena);
  if (most_cols == RESIDENT_COLS && (extent_of(tiled, TN_COL_AXIS) > most_cols || tn_kernel_last_phase(tiled) == 1)) {
    most_cols = 2 * (int64_t)TILE_POINTS;
  }
  bool is_shared = transposed == TN_NO_ID && shares_gathers(tiled);
  tn_tile_grid tiling = fit_tile(tiled, is_shared ? SHARED_COLS : most_cols);
  tiling.shares_gathers = is_shared;
  tiling.is_transposed = transposed != TN_NO_ID;
  if (tiling.is_transposed) tiling.rows = tn_min(TRANSPOSED_SIDE, tiling.row_count);
  if (tiled->stores_collide) avoid_collisions(tiled, &tiling);
  return (tn_tiled){tiled, tiling};
}

tn_tiled tn_tile_epilogue(const tn_kernel *kernel, tn_arena *arena) {
  tn_axis_set batch_and_m = tn_axis_only(0) | tn_axis_only(1);
  tn_kernel *tiled = tn_kernel_regroup(kernel, (tn_axis_set[]){batch_and_m, 0, tn_axis_only(2)}, 3, TN_NO_ID, arena);
  tn_tile_grid tiling = fit_tile(tiled, TILE_POINTS / 4);
  tiling.is_epilogue = true;
  return (tn_tiled){tiled, tiling};
}
