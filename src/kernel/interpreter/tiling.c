/* Chooses the interpreter's rows, steps and columns among a kernel's axes, and the size of a tile. Columns follow
 * memory where they can, since a load along them is free and any other is a copy. */
#include <stdlib.h>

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
  TRANSPOSING_OPS = 20, /* for each vector */
  MOST_RECORD_POINTS = 160,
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

/* Whether it takes fewer instructions to go along an axis, in vectors and then a scalar tail, than to go across it with
 * whole vectors, which means transposing what is loaded and stored. */
static bool suits_short_cols(const tn_kernel *kernel, uint32_t axis, const int64_t *weights, tn_arena *arena) {
  uint32_t rival = tn_kernel_heaviest_axis(kernel, weights, ~(tn_kernel_reduced_axes(kernel) | tn_axis_only(axis)));
  int64_t extent = extent_of(kernel, axis), ops = 0, skipping = 0, accesses = kernel->stores.count,
          moved = kernel->stores.count;
  if (extent >= SHORTEST_REDUCED_COLS || (extent >= SHORTEST_COLS && tn_kernel_points(kernel) < extent * extent))
    return true;
  uint32_t along = tn_kernel_heaviest_axis(kernel, weights, tn_kernel_reduced_axes(kernel));
  if (extent <= MOST_UNROLLED_POINTS || (along != TN_NO_ID && weights[along] > 2 * weights[axis])) return false;
  if (extent < SHORTEST_COLS && rival != TN_NO_ID && weights[rival] > weights[axis] / 2) return false;
  const bool *live = tn_kernel_find_live(kernel, arena);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (!live[id] || !(expr->axes & tn_axis_only(axis))) continue;
    ops += tn_expr_count_ops(expr);
    if (expr->op != TN_EXPR_LOAD) continue;
    int64_t stride;
    bool skips = tn_index_stride(kernel, expr->operands[0], axis, &stride) && llabs(stride) > 1;
    accesses++;
    skipping += skips;
    moved += expr->axes != tn_axis_only(axis);
  }
  int64_t turns = extent / 16 + extent / 8 % 2 + extent % 8;
  return 16 * (turns * (ops + accesses) + extent * skipping) <= extent * (ops + accesses + TRANSPOSING_OPS * moved);
}

/* Colliding stores must keep their order, so their columns are the last axis. */
static uint32_t choose_col_axis(const tn_kernel *kernel, tn_axis_set candidates, const int64_t *weights,
                                tn_arena *arena) {
  uint32_t last = kernel->axes.count - 1;
  if (kernel->stores_collide) return last;
  uint32_t axis = kernel->reductions.count > 0 ? tn_kernel_heaviest_axis(kernel, weights, candidates) : last;
  if (axis == TN_NO_ID || suits_short_cols(kernel, axis, weights, arena)) return axis;
  do axis--;
  while (axis != TN_NO_ID && (extent_of(kernel, axis) < SHORTEST_REDUCED_COLS || !(candidates >> axis & 1)));
  return axis != TN_NO_ID ? axis : longest_axis(kernel, candidates, arena);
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

/* Whether each load that varies along the steps of a reduction runs along them, as in a batch of small matrices that
 * multiply vectors. Then it does not matter how the columns are strided. */
static bool loads_along_steps(const tn_kernel *kernel, tn_arena *arena) {
  tn_axis_set reduced = tn_kernel_reduced_axes(kernel);
  uint32_t last = kernel->axes.count - 1;
  const bool *live = tn_kernel_find_live(kernel, arena);
  bool holds = reduced == tn_axis_only(last) && extent_of(kernel, last) < SHORTEST_REDUCED_COLS;
  for (tn_id id = 0; holds && id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    int64_t stride;
    if (live[id] && expr->op == TN_EXPR_LOAD)
      holds = tn_index_stride(kernel, expr->operands[0], last, &stride) && llabs(stride) <= 1 &&
              (stride != 0 || !(expr->axes & reduced));
  }
  return holds;
}

/* The rows of a transposed tile divide the axis that they run along, if they can. */
static int64_t count_transposed_rows(int64_t extent) {
  for (int64_t rows = TRANSPOSED_SIDE; rows >= SHORTEST_COLS; rows--) {
    if (extent % rows == 0) return rows;
  }
  return TRANSPOSED_SIDE;
}

tn_tiled tn_tile(const tn_kernel *kernel, tn_arena *arena) {
  kernel = unroll_short_axes(tn_kernel_refine(kernel, arena), arena);
  const int64_t *weights = tn_kernel_weigh_axes(kernel, arena);
  tn_axis_set reduced = tn_kernel_reduced_axes(kernel), steps = 0, cols = reduced;
  uint32_t transposed = TN_NO_ID;
  int64_t most_cols = TILE_POINTS, rows = 0; /* if they are chosen */
  if (reduces_along_memory(kernel, weights)) {
    most_cols = RESIDENT_COLS;
  } else {
    uint32_t col_axis = choose_col_axis(kernel, ~reduced, weights, arena);
    steps = reduced;
    if (steps != 0 && kernel->reductions.count == 1) most_cols = STEPPED_COLS;
    cols = tn_axis_only(col_axis);
    uint32_t rival = tn_kernel_heaviest_axis(kernel, weights, ~(reduced | cols));
    tn_axis_set inner = cols == 0 ? 0 : ~(reduced | cols | (cols - 1));
    int64_t inner_points = tn_kernel_count_points(kernel, inner);
    bool has_rival = rival != TN_NO_ID && !kernel->stores_collide && weights[rival] > weights[col_axis] / 4;
    if (inner_points > 1 && tn_kernel_count_points(kernel, inner | reduced) <= MOST_RECORD_POINTS) {
      rows = inner_points;
    } else if (inner_points > 1 && inner_points < SHORTEST_REDUCED_COLS && loads_along_steps(kernel, arena)) {
      cols |= inner;
    } else if (has_rival && extent_of(kernel, rival) >= SHORTEST_COLS) {
      transposed = rival;
      rows = count_transposed_rows(extent_of(kernel, rival));
    } else if (inner_points > 1 && inner_points <= TRANSPOSED_SIDE) {
      rows = inner_points;
    }
    if (rows > 0) most_cols = tn_max(TRANSPOSED_SIDE, tn_ceil_power_of_two(TILE_POINTS / rows));
  }
  tn_kernel *tiled = tn_kernel_regroup(kernel, (tn_axis_set[]){~(steps | cols), steps, cols}, 3, transposed, arena);
  if (most_cols == RESIDENT_COLS && (extent_of(tiled, TN_COL_AXIS) > most_cols || tn_kernel_last_phase(tiled) == 1)) {
    most_cols = 2 * (int64_t)TILE_POINTS;
  }
  bool is_shared = rows == 0 && shares_gathers(tiled);
  tn_tile_grid tiling = fit_tile(tiled, is_shared ? SHARED_COLS : most_cols);
  tiling.shares_gathers = is_shared;
  tiling.is_transposed = transposed != TN_NO_ID;
  if (rows > 0) tiling.rows = tn_min(rows, tiling.row_count);
  if (tiled->stores_collide) avoid_collisions(tiled, &tiling);
  return (tn_tiled){tiled, tiling};
}

static double count_strided(const tn_kernel *kernel, tn_id index, uint32_t axis) {
  int64_t stride;
  bool is_dense = tn_index_stride(kernel, index, axis, &stride) && (stride == 0 || stride == 1);
  return is_dense ? 0 : (double)tn_kernel_count_points(kernel, tn_expr_at(kernel, index)->axes);
}

/* The elements that would be moved one at a time, if the columns ran along that axis. */
static double count_all_strided(const tn_kernel *kernel, const bool *live, uint32_t axis) {
  double count = 0;
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && expr->op == TN_EXPR_LOAD) count += count_strided(kernel, expr->operands[0], axis);
  }
  for (uint32_t i = 0; i < kernel->stores.count; i++) count += count_strided(kernel, kernel->stores.at[i].index, axis);
  return count;
}

tn_tiled tn_tile_lanes(const tn_kernel *kernel, int64_t lane_count, tn_arena *arena) {
  const tn_kernel *refined = tn_kernel_refine(kernel, arena);
  const bool *live = tn_kernel_find_live(refined, arena);
  uint32_t best = TN_NO_ID;
  double least = 0;
  for (uint32_t axis = 0; axis < refined->axes.count && !kernel->stores_collide; axis++) {
    bool may_be_lanes = !refined->axes.at[axis].is_reduced && extent_of(refined, axis) % lane_count == 0;
    double count = count_all_strided(refined, live, axis);
    if (!may_be_lanes || (best != TN_NO_ID && count > least)) continue;
    best = axis;
    least = count;
  }
  for (uint32_t axis = 0; axis < refined->axes.count && best != TN_NO_ID; axis++) {
    if (extent_of(refined, axis) >= SHORTEST_COLS && count_all_strided(refined, live, axis) < least) best = TN_NO_ID;
  }
  if (best == TN_NO_ID) return tn_tile(kernel, arena);
  tn_axis_set steps = tn_kernel_reduced_axes(refined), cols = tn_axis_only(best);
  tn_kernel *tiled = tn_kernel_regroup(refined, (tn_axis_set[]){~(steps | cols), steps, cols}, 3, TN_NO_ID, arena);
  return (tn_tiled){tiled, fit_tile(tiled, TILE_POINTS)};
}

tn_tiled tn_tile_epilogue(const tn_kernel *kernel, tn_arena *arena) {
  tn_axis_set batch_and_m = tn_axis_only(0) | tn_axis_only(1);
  tn_kernel *tiled = tn_kernel_regroup(kernel, (tn_axis_set[]){batch_and_m, 0, tn_axis_only(2)}, 3, TN_NO_ID, arena);
  tn_tile_grid tiling = fit_tile(tiled, TILE_POINTS / 4);
  tiling.is_epilogue = true;
  return (tn_tiled){tiled, tiling};
}
