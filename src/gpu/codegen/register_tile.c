/* Tries every tile that fits the registers, and takes the one whose loads cost the least for each point. */
#include "gpu/codegen/register_tile.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

enum {
  MOST_TILED_AXES = 10,
  MOST_SIDE = 16,
  MOST_SUM_BYTES = 128,    /* of a thread's registers */
  MOST_LOADED_BYTES = 256, /* likewise */
  MOST_TILE_POINTS = 256,  /* which with the next bounds the time to compile */
  MOST_TILE_OPS = 4096,
  LEAST_REUSE = 4,
  LEAST_SHARED_COLS = 1024, /* fewer do not repay shuffling a whole tile of sums */
  VECTOR_BYTES = 16,
};

typedef struct {
  tn_id index;
  int element_bytes;
  int64_t elements;
  int64_t strides[MOST_TILED_AXES]; /* magnitudes, and INT64_MAX along an axis that has none */
  uint32_t order[MOST_TILED_AXES];  /* the axes, from the least stride up */
} access;

typedef struct {
  const tn_kernel *kernel;
  TN_VEC(access) loads; /* those inside the reduction */
  int64_t ops;          /* likewise, for each point */
  int64_t most_sums, most_points;
  bool is_along_memory;
  int64_t sides[MOST_TILED_AXES], best_sides[MOST_TILED_AXES];
  double best_cost;
} search;

static int64_t extent_of(const search *s, uint32_t axis) { return s->kernel->axes.at[axis].extent; }

static access describe_load(const tn_kernel *kernel, const tn_expr *load) {
  access a = {load->operands[0], tn_dtype_bytes(load->dtype), kernel->buffers.at[load->number].elements, {0}, {0}};
  for (uint32_t axis = 0, at; axis < kernel->axes.count; axis++) {
    int64_t stride;
    a.strides[axis] = tn_index_stride(kernel, a.index, axis, &stride) ? llabs(stride) : INT64_MAX;
    for (at = axis; at > 0 && a.strides[a.order[at - 1]] > a.strides[axis]; at--) a.order[at] = a.order[at - 1];
    a.order[at] = axis;
  }
  return a;
}

/* The last axis of the rows, or of the columns, along which the access moves from tile to tile; or TN_NO_ID. */
static uint32_t find_moving_axis(const search *s, const access *a, bool is_reduced) {
  for (uint32_t axis = s->kernel->axes.count; axis-- > 0;) {
    if (s->kernel->axes.at[axis].is_reduced == is_reduced && s->sides[axis] < extent_of(s, axis) &&
        a->strides[axis] > 0)
      return axis;
  }
  return TN_NO_ID;
}

static bool runs_along_memory(const search *s, const access *a) {
  uint32_t row = find_moving_axis(s, a, false), col = find_moving_axis(s, a, true);
  if (tn_kernel_count_points(s->kernel, tn_kernel_reduced_axes(s->kernel)) < LEAST_SHARED_COLS) return false;
  if (row == TN_NO_ID || col == TN_NO_ID) return row == TN_NO_ID;
  return a->strides[col] != a->strides[row] ? a->strides[col] < a->strides[row] : extent_of(s, col) > extent_of(s, row);
}

/* The elements that a tile loads. An axis whose steps stay inside the run so far, as a window's places do within its
 * taps, only lengthens that run. */
static int64_t count_elements(const search *s, const access *a) {
  int64_t runs = 1, length = 1, step = 1;
  for (uint32_t i = 0; i < s->kernel->axes.count; i++) {
    int64_t stride = a->strides[a->order[i]], side = s->sides[a->order[i]];
    if (stride == 0 || side == 1) continue;
    if (stride < INT64_MAX && stride % step == 0 && stride / step < length) {
      length += (side - 1) * (stride / step);
    } else {
      runs *= length;
      length = side;
      step = stride;
    }
  }
  return runs * length;
}

/* How many of them come in each aligned vector. */
static int64_t count_lanes(const search *s, const access *a) {
  int64_t lanes = 1, alignment = tn_gcd(VECTOR_BYTES / a->element_bytes, tn_index_offset(s->kernel, a->index));
  for (uint32_t axis = 0; axis < s->kernel->axes.count; axis++) {
    bool is_run = a->strides[axis] == 1 && lanes == 1 && s->sides[axis] > 1;
    if (is_run) lanes = s->sides[axis];
    if (!is_run && a->strides[axis] < INT64_MAX) alignment = tn_gcd(alignment, a->strides[axis]);
  }
  return tn_gcd(lanes, alignment);
}

/* In a thread's instructions. The L1 cache delivers one byte of each thread's in the time of one, whether that byte is
 * wanted or lies between what two threads want. A narrow element takes one more to widen. */
static double cost_per_point(const search *s, int64_t points) {
  int64_t cost = 0, loaded_bytes = 0;
  for (const access *a = s->loads.at; a < s->loads.at + s->loads.count; a++) {
    int64_t elements = count_elements(s, a), lanes = count_lanes(s, a);
    uint32_t axis = find_moving_axis(s, a, s->is_along_memory);
    int64_t spacing = axis == TN_NO_ID ? 0 : tn_min(a->strides[axis], 32) * s->sides[axis] * a->element_bytes;
    cost += elements / lanes * (2 + tn_clamp(spacing, 4, 32)) + (a->element_bytes < 4 ? elements : 0);
    loaded_bytes += elements / lanes * tn_max(lanes * a->element_bytes, 4);
  }
  return loaded_bytes <= MOST_LOADED_BYTES ? (double)cost / (double)points : INFINITY;
}

/* Tries the sides of the first `count` axes. Later axes are the inner ones, so a tie goes to their longer sides. */
static void try_sides(search *s, uint32_t count, int64_t sums, int64_t points) {
  if (count == 0) {
    double cost = cost_per_point(s, points);
    if (cost >= s->best_cost) return;
    s->best_cost = cost;
    for (uint32_t axis = 0; axis < s->kernel->axes.count; axis++) s->best_sides[axis] = s->sides[axis];
    return;
  }
  uint32_t axis = count - 1;
  for (int64_t side = tn_min(tn_min(extent_of(s, axis), MOST_SIDE), s->most_points / points); side >= 1; side--) {
    int64_t own_sums = s->kernel->axes.at[axis].is_reduced ? sums : sums * side;
    s->sides[axis] = side;
    if (extent_of(s, axis) % side == 0 && own_sums <= s->most_sums) try_sides(s, axis, own_sums, points * side);
  }
}

/* Whether it only reduces, and loads no element for the sake of a single point. */
static bool find_loads(search *s, tn_arena *arena) {
  const tn_kernel *kernel = s->kernel;
  bool only_reduces = kernel->axes.count <= MOST_TILED_AXES && tn_kernel_last_phase(kernel) == 1;
  for (uint32_t i = 0; i < kernel->stores.count; i++) only_reduces &= kernel->stores.at[i].is_per_row;
  const bool *live = tn_kernel_find_live(kernel, arena);
  for (tn_id id = 0; only_reduces && id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (!live[id] || !(expr->axes & tn_kernel_reduced_axes(kernel))) continue;
    s->ops += tn_expr_count_ops(expr);
    if (expr->op != TN_EXPR_LOAD) continue;
    if (kernel->buffers.at[expr->number].elements > tn_kernel_points(kernel) / 2) return false;
    TN_PUSH(arena, s->loads, describe_load(kernel, expr));
  }
  return s->loads.count > 0;
}

tn_register_tile tn_choose_register_tile(const tn_kernel *kernel, int64_t least_tiles, tn_arena *arena) {
  tn_register_tile tile = {kernel, 0, false};
  search s = {kernel, .most_points = tn_min(tn_kernel_points(kernel) / least_tiles, MOST_TILE_POINTS)};
  if (s.most_points < LEAST_REUSE || !find_loads(&s, arena)) return tile;
  s.most_points = tn_min(s.most_points, MOST_TILE_OPS / s.ops);
  int64_t sum_bytes = 0;
  for (uint32_t r = 0; r < kernel->reductions.count; r++)
    sum_bytes += tn_max(tn_dtype_bytes(tn_expr_dtype(kernel, kernel->reductions.at[r].value)), 4);
  s.most_sums = MOST_SUM_BYTES / tn_max(sum_bytes, 1);
  const access *largest = s.loads.at;
  for (const access *a = s.loads.at; a < s.loads.at + s.loads.count; a++)
    largest = a->elements > largest->elements ? a : largest;
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) s.sides[axis] = s.best_sides[axis] = 1;
  tile.is_along_memory = s.is_along_memory = runs_along_memory(&s, largest);
  s.best_cost = cost_per_point(&s, 1) / LEAST_REUSE;
  try_sides(&s, kernel->axes.count, 1, 1);
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
    if (s.best_sides[axis] == 1) continue;
    tile.axes |= tn_axis_only(tile.kernel->axes.count);
    tile.kernel = tn_kernel_split_axis(tile.kernel, axis, s.best_sides[axis], arena);
  }
  return tile;
}
