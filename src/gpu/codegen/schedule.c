/* Picks a schedule from how a kernel's accesses lie in memory. The numbers were measured on an H100. */
#include "gpu/codegen/schedule.h"

#include "base/numbers.h"
#include "gpu/codegen/register_tile.h"
#include "gpu/codegen/short_axes.h"
#include "gpu/codegen/writer.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

enum {
  GROUP_THREADS = 256,
  TILED_GROUP_THREADS = 128,
  THREADS_PER_UNIT = 1024, /* enough to hide the latency of memory */
  VECTOR_BYTES = 16,
  BYTES_IN_FLIGHT = 32,       /* that each thread should ask for at once */
  SECTOR_BYTES = 32,          /* the least that memory delivers */
  GENERIC_POINTS = 1 << 17,   /* up to here a launch costs more than the work, so only reuse of the source counts */
  SMALL_POINTS = 1 << 20,     /* up to here the work costs about a launch, and wide tiles would leave units idle */
  MOST_UNROLLED_EXPRS = 2048, /* bounds the time to compile */
  MOST_RESIDENT_POINTS = 32,  /* of a row, in one thread's registers */
  MOST_RESIDENT_STEPS = 16,
  MOST_SHARING_SUMS = 32,
  MOST_SUMMING_LANES = 8, /* each of which has a sum of its own to shuffle */
  GENERIC_STEPS = 4,
  FEW_ROWS = 256, /* with a subgroup for each, most of the device would idle */
  LEAST_STENCIL_LOADS = 8,
  MOST_SHARED_BYTES = 32768,
  MOST_UNSHUFFLED_THREADS = 64, /* without shuffles, each of a row's threads reads every other's partial result */
};

typedef struct {
  const tn_target *target;
  int64_t rows, cols, device_threads;
  int narrowest_bytes, widest_bytes; /* of the elements of buffers about as large as the kernel */
  int64_t large_elements;            /* the least that such a buffer has */
  int64_t loaded_bytes;              /* from those, for each point */
  int most_points;                   /* for one thread, unrolled */
  int group_threads, most_threads;
  int sharing_rows, sharing_cols; /* runs of so many neighbours make the same heavy load */
} survey;

static survey take_survey(const tn_kernel *kernel, const tn_target *target, tn_arena *arena) {
  survey s = {.target = target,
              .rows = kernel->axes.at[0].extent,
              .cols = kernel->axes.at[1].extent,
              .device_threads = (int64_t)target->unit_count * THREADS_PER_UNIT,
              .narrowest_bytes = 8,
              .widest_bytes = 1,
              .most_threads = (int)tn_floor_power_of_two(tn_min(target->max_group_threads, 1024))};
  s.group_threads = (int)tn_min(GROUP_THREADS, s.most_threads);
  int64_t largest = 1;
  for (uint32_t i = 0; i < kernel->buffers.count; i++)
    largest = tn_max(largest, tn_min(kernel->buffers.at[i].elements, s.rows * s.cols));
  s.large_elements = largest / 4;
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    const tn_kernel_buffer *buffer = &kernel->buffers.at[i];
    if (buffer->elements < s.large_elements) continue;
    s.narrowest_bytes = (int)tn_min(s.narrowest_bytes, tn_dtype_bytes(buffer->dtype));
    s.widest_bytes = (int)tn_max(s.widest_bytes, tn_dtype_bytes(buffer->dtype));
    s.loaded_bytes += buffer->is_written ? 0 : tn_dtype_bytes(buffer->dtype);
  }
  s.most_points = (int)tn_clamp(MOST_UNROLLED_EXPRS / tn_kernel_count_ops(kernel, arena), 1, 64);
  return s;
}

/* The lanes of a vector along an axis of this extent, which they must divide. */
static int choose_lanes(const survey *s, int64_t extent, int64_t most) {
  int64_t lanes = tn_min(VECTOR_BYTES / s->narrowest_bytes, 2 * VECTOR_BYTES / s->widest_bytes);
  return (int)tn_gcd(extent, tn_floor_power_of_two(tn_min(lanes, most)));
}

/* The steps that keep enough bytes in flight, when a step takes `lanes` points. */
static int choose_steps(const survey *s, int lanes, int64_t wanted_bytes) {
  int64_t steps = wanted_bytes / tn_max(lanes * tn_max(s->loaded_bytes, s->narrowest_bytes), 1);
  return (int)tn_floor_power_of_two(tn_min(tn_min(steps, 8), s->most_points / tn_max(lanes, 1)));
}

/* Whether it reads large arrays, and none of them from where a vector of `lanes` could start. */
static bool is_shifted(const survey *s, const tn_kernel *kernel, int lanes, tn_arena *arena) {
  tn_kernel *starts = tn_kernel_create_like(kernel, arena);
  tn_id row = tn_index_add_axis(starts, s->rows, false), tile = tn_index_add_axis(starts, s->cols / lanes, false);
  tn_substitution substitution =
      tn_substitution_make(starts, kernel, (tn_id[]){row, tn_index_affine(starts, lanes, tile, 0)});
  const bool *live = tn_kernel_find_live(kernel, arena);
  bool reads = false;
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (!live[id] || expr->op != TN_EXPR_LOAD || kernel->buffers.at[expr->number].elements < s->large_elements)
      continue;
    tn_id start = tn_substitute(&substitution, expr->operands[0]);
    if (tn_gcd(tn_index_granularity(starts, start), tn_index_offset(starts, start)) % lanes == 0) return false;
    reads = true;
  }
  return reads;
}

static void make_generic_if(bool should, tn_gpu_schedule *schedule) {
  if (should) schedule->sharing = tn_sharing_at_least(schedule->sharing, TN_SHARE_ANY_SHAPE);
}

/* With vectors, a slice or a pad of unaligned lines would have another source for each way in which they are out. */
static void schedule_flat(const survey *s, int64_t run, tn_gpu_schedule *schedule, tn_arena *arena) {
  schedule->col_threads = s->group_threads;
  if (tn_gpu_is_generic(schedule)) return;
  /* Atomics that are not whole vectors go one by one, so then neighbours take neighbouring elements. */
  int64_t extent = schedule->store_mode == TN_STORES_REPLACE ? 1
                   : schedule->store_mode == TN_STORES_ADD   ? run
                                                             : s->cols;
  schedule->col_lanes = choose_lanes(s, extent, s->most_points);
  if (extent < s->cols && schedule->col_lanes * s->widest_bytes < VECTOR_BYTES) schedule->col_lanes = 1;
  if (s->cols <= TN_SMALL_RESULT_POINTS && is_shifted(s, schedule->kernel, schedule->col_lanes, arena)) {
    make_generic_if(true, schedule);
    schedule->col_lanes = 1;
    schedule->steps = choose_steps(s, 1, BYTES_IN_FLIGHT / 2);
    return;
  }
  make_generic_if(s->cols <= SMALL_POINTS, schedule);
  if (tn_gpu_is_generic(schedule) && schedule->col_lanes < choose_lanes(s, 0, s->most_points)) schedule->col_lanes = 1;
  int64_t spare = s->cols / schedule->col_lanes / (4 * s->device_threads);
  schedule->steps = (int)tn_min(choose_steps(s, schedule->col_lanes, BYTES_IN_FLIGHT), tn_floor_power_of_two(spare));
}

/* A warp covers 8 tiles by 4, so that it takes whole sectors whichever way an array lies. Where the columns are too odd
 * for whole vectors, it covers more of them: a store to part of a sector costs far more than such a load. */
static void schedule_transpose(const survey *s, tn_gpu_schedule *schedule) {
  make_generic_if(s->rows * s->cols <= SMALL_POINTS, schedule);
  if (tn_gpu_is_generic(schedule)) {
    schedule->col_threads = (int)tn_min(8, s->group_threads);
    schedule->row_threads = s->group_threads / schedule->col_threads;
    return;
  }
  int most_lanes = choose_lanes(s, 0, s->most_points >= 64 ? 8 : s->most_points >= 16 ? 4 : 2);
  schedule->col_lanes = choose_lanes(s, s->cols, most_lanes);
  schedule->row_lanes = choose_lanes(s, s->rows, s->most_points / schedule->col_lanes);
  int64_t across = schedule->col_lanes == most_lanes ? 8 : schedule->row_lanes > schedule->col_lanes ? 32 : 16;
  schedule->col_threads =
      (int)tn_min(tn_min(across, tn_ceil_power_of_two(s->cols / schedule->col_lanes)), s->group_threads);
  schedule->row_threads = s->group_threads / schedule->col_threads;
  schedule->steps = (int)tn_min(choose_steps(s, schedule->col_lanes * schedule->row_lanes, BYTES_IN_FLIGHT),
                                tn_ceil_div(s->cols / schedule->col_lanes, schedule->col_threads));
}

/* A thread takes a few rows, so that it loads their common operands once. */
static void schedule_stencil(const survey *s, int64_t run, tn_gpu_schedule *schedule) {
  int rows = schedule->row_lanes = (int)tn_gcd(run, tn_floor_power_of_two(tn_min(2L * s->most_points, 8)));
  schedule->col_lanes = choose_lanes(s, s->cols, tn_min(2 * s->most_points / rows, rows > 2 ? 4 : 8));
  int64_t chunks = s->cols / schedule->col_lanes;
  schedule->col_threads = (int)tn_min(tn_ceil_div(chunks, tn_ceil_div(chunks, 64)), s->group_threads);
  schedule->row_threads = s->group_threads / schedule->col_threads;
}

static bool revisits_rows(const tn_kernel *kernel) {
  bool revisits = tn_kernel_last_phase(kernel) > 1;
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    revisits |= !kernel->stores.at[i].is_per_row && tn_kernel_store_phase(kernel, &kernel->stores.at[i]) > 0;
  }
  return revisits;
}

static void schedule_along_memory(const survey *s, tn_gpu_schedule *schedule) {
  int64_t most_threads =
      s->target->subgroup_threads > 0 ? s->most_threads : tn_min(MOST_UNSHUFFLED_THREADS, s->most_threads);
  if (tn_gpu_is_generic(schedule)) {
    schedule->loops = true;
    int64_t scale = s->rows < FEW_ROWS ? 1 : 8;
    int64_t threads = s->cols <= 16             ? 1
                      : s->cols <= 256 * scale  ? 32
                      : s->cols <= 1024 * scale ? GROUP_THREADS
                                                : most_threads;
    schedule->col_threads = (int)tn_min(threads, most_threads);
    schedule->row_threads = (int)tn_max(s->group_threads / schedule->col_threads, 1);
    return;
  }
  int lanes = schedule->col_lanes = choose_lanes(s, s->cols, s->most_points);
  int64_t chunks = s->cols / lanes, resident_steps = tn_max(tn_min(MOST_RESIDENT_POINTS, s->most_points) / lanes, 1);
  int64_t threads = tn_ceil_power_of_two(tn_ceil_div(chunks, tn_min(resident_steps, lanes > 1 ? 4 : 16)));
  int least_run_bytes = s->loaded_bytes > 0 ? 2 * SECTOR_BYTES : 0; /* small arrays come from the cache */
  while (threads < chunks &&
         (threads * s->rows < s->device_threads || threads * lanes * s->narrowest_bytes < least_run_bytes))
    threads *= 2;
  bool is_resident =
      revisits_rows(schedule->kernel) ? tn_ceil_div(chunks, most_threads) <= resident_steps : threads <= 32;
  if (!is_resident && s->rows * GROUP_THREADS >= s->device_threads && !revisits_rows(schedule->kernel))
    most_threads = tn_min(most_threads, GROUP_THREADS);
  schedule->col_threads = (int)tn_min(threads, most_threads);
  schedule->loops = !is_resident;
  int64_t steps = tn_ceil_div(chunks, schedule->col_threads);
  schedule->steps =
      (int)(schedule->loops ? tn_min(choose_steps(s, lanes, 2 * (int64_t)BYTES_IN_FLIGHT), steps) : steps);
  if (!schedule->loops) { /* one short row would keep too few bytes in flight */
    int64_t spare = s->rows * schedule->col_threads / (4 * s->device_threads);
    int64_t wanted = tn_min(choose_steps(s, lanes * schedule->steps, BYTES_IN_FLIGHT), spare);
    schedule->row_lanes = (int)tn_gcd(s->rows, tn_floor_power_of_two(wanted));
  }
  /* Small groups spread few rows over more of the device. */
  int64_t group_threads =
      s->rows * schedule->col_threads >= s->device_threads ? s->group_threads : tn_min(64, s->group_threads);
  schedule->row_threads = (int)tn_max(group_threads / schedule->col_threads, 1);
}

/* The threads of a group that take neighbouring tiles of rows. A unit serves so many requests a second, however little
 * of a cache line each one takes, so groups are narrower only where units would otherwise idle. */
static int64_t choose_width(const survey *s, int64_t row_tiles, int lanes, int64_t most_threads) {
  int64_t wide = tn_min(tn_min(32, tn_ceil_power_of_two(row_tiles)), most_threads);
  while (wide > 1 && wide * lanes * s->narrowest_bytes > SECTOR_BYTES &&
         4 * (row_tiles / wide) < 3 * s->target->unit_count)
    wide /= 2;
  return wide;
}

/* A group is as deep as fills the device. */
static void schedule_across_memory(const survey *s, tn_gpu_schedule *schedule) {
  schedule->rows_are_fastest = true;
  int64_t most_threads = s->target->subgroup_threads > 0 ? s->most_threads : s->group_threads;
  if (tn_gpu_is_generic(schedule)) {
    schedule->loops = true;
    schedule->row_threads = (int)tn_min(32, s->group_threads);
    schedule->col_threads =
        s->cols <= 16 ? 1 : (int)(s->cols <= 1024 ? s->group_threads : most_threads) / schedule->row_threads;
    return;
  }
  int lanes = schedule->row_lanes = choose_lanes(s, s->rows, tn_min(s->most_points, MOST_SUMMING_LANES));
  int64_t chunks = s->rows / lanes, wide = choose_width(s, chunks, lanes, most_threads);
  int64_t deep = tn_min(tn_ceil_power_of_two(tn_ceil_div(s->device_threads, chunks)),
                        tn_ceil_power_of_two(tn_ceil_div(s->cols, 4)));
  deep = tn_min(deep, s->target->subgroup_threads > 0 ? most_threads / 2 / wide
                                                      : tn_min(most_threads / wide, MOST_UNSHUFFLED_THREADS));
  schedule->col_threads = (int)tn_max(deep, 1);
  schedule->row_threads = (int)tn_max(
      wide, (chunks >= s->device_threads ? s->group_threads : tn_min(64, s->group_threads)) / schedule->col_threads);
  int64_t steps = tn_ceil_div(s->cols, schedule->col_threads);
  int64_t resident_points =
      revisits_rows(schedule->kernel) ? tn_min(MOST_RESIDENT_POINTS, s->most_points) : 2L * s->most_points;
  schedule->loops = steps > MOST_RESIDENT_STEPS || steps * lanes > resident_points;
  int64_t wanted_bytes = (chunks * schedule->col_threads < s->device_threads ? 4 : 2) * (int64_t)BYTES_IN_FLIGHT;
  schedule->steps = (int)(schedule->loops ? tn_min(choose_steps(s, lanes, wanted_bytes), steps) : steps);
}

/* A thread takes all the points that share its heavy loads, as the few rows of a matmul's thin side do. */
static void schedule_sharing(const survey *s, bool is_along_memory, tn_gpu_schedule *schedule) {
  int64_t rows = s->rows / s->sharing_rows, cols = s->cols / s->sharing_cols;
  int lanes =
      choose_lanes(s, is_along_memory ? cols : rows,
                   tn_min(MOST_SHARING_SUMS / s->sharing_rows, is_along_memory ? VECTOR_BYTES : MOST_SUMMING_LANES));
  schedule->row_lanes = s->sharing_rows * (is_along_memory ? 1 : lanes);
  schedule->col_lanes = s->sharing_cols * (is_along_memory ? lanes : 1);
  int64_t row_tiles = s->rows / schedule->row_lanes, col_tiles = s->cols / schedule->col_lanes;
  int64_t wide = is_along_memory ? 1 : choose_width(s, row_tiles, lanes, s->group_threads);
  int64_t most_threads = s->target->subgroup_threads > 0 ? 2 * GROUP_THREADS / wide
                                                         : tn_min(s->group_threads / wide, MOST_UNSHUFFLED_THREADS);
  int64_t deep = tn_min(tn_ceil_power_of_two(tn_ceil_div(s->device_threads / 2, row_tiles)),
                        tn_floor_power_of_two(tn_max(col_tiles / 4, 1)));
  if (is_along_memory && col_tiles > TN_MOST_SHORT_AXIS_POINTS)
    deep = tn_max(deep, tn_min(32, tn_ceil_power_of_two(col_tiles)));
  schedule->col_threads = (int)tn_max(tn_min(deep, most_threads), 1);
  schedule->row_threads = (int)tn_max(wide, tn_min(64, s->group_threads) / schedule->col_threads);
  schedule->rows_are_fastest = !is_along_memory;
  int64_t steps = tn_ceil_div(col_tiles, schedule->col_threads);
  schedule->steps = (int)tn_min(
      steps, tn_clamp(s->most_points * 4 / (schedule->row_lanes * schedule->col_lanes), 1, MOST_RESIDENT_STEPS));
  schedule->loops = steps > schedule->steps;
}

/* A register tile is many loads in flight, so a thread takes one at a time. Groups are small, since they are few. */
static void schedule_tiled(const survey *s, bool is_along_memory, tn_gpu_schedule *schedule) {
  schedule->row_lanes = s->sharing_rows;
  schedule->col_lanes = s->sharing_cols;
  int64_t row_tiles = s->rows / s->sharing_rows, col_tiles = s->cols / s->sharing_cols;
  int64_t threads =
      tn_min(s->target->subgroup_threads > 0 ? TILED_GROUP_THREADS : MOST_UNSHUFFLED_THREADS, s->group_threads);
  int64_t deep = tn_min(tn_ceil_power_of_two(tn_ceil_div(s->device_threads / 2, row_tiles)),
                        tn_floor_power_of_two(tn_max(col_tiles / 4, 1)));
  schedule->col_threads =
      (int)tn_max(is_along_memory ? tn_min(tn_max(deep, 32), threads) : tn_min(deep, threads / 8), 1);
  schedule->row_threads = (int)threads / schedule->col_threads;
  schedule->rows_are_fastest = !is_along_memory;
  schedule->loops = col_tiles > schedule->col_threads;
}

int tn_gpu_shuffling_threads(const tn_gpu_schedule *schedule, const tn_target *target) {
  return (int)tn_clamp(target->subgroup_threads / (schedule->rows_are_fastest ? schedule->row_threads : 1), 1,
                       schedule->col_threads);
}

int64_t tn_gpu_part_bytes(const tn_gpu_schedule *schedule, const tn_target *target, uint32_t reduction) {
  int64_t parts = schedule->col_threads / tn_gpu_shuffling_threads(schedule, target);
  tn_dtype dtype = tn_expr_dtype(schedule->kernel, schedule->kernel->reductions.at[reduction].value);
  return parts == 1 ? 0 : tn_round_up(parts * schedule->row_threads * schedule->row_lanes * tn_dtype_bytes(dtype), 8);
}

int64_t tn_gpu_parts_bytes(const tn_gpu_schedule *schedule, const tn_target *target) {
  int64_t size_bytes = 0;
  for (uint32_t r = 0; r < schedule->kernel->reductions.count; r++)
    size_bytes += tn_gpu_part_bytes(schedule, target, r);
  return size_bytes;
}

/* Half the threads along a row need half as much of it. */
static void fit_shared_memory(const tn_target *target, tn_gpu_schedule *schedule) {
  for (; tn_gpu_parts_bytes(schedule, target) > tn_min(MOST_SHARED_BYTES, target->shared_bytes); schedule->loops = true)
    schedule->col_threads /= 2;
}

static bool has_atomic_add(const tn_target *target, tn_dtype dtype) {
  if (target->dialect == TN_DIALECT_OPENCL) return dtype == TN_I32 || dtype == TN_U32;
  return tn_dtype_bytes(dtype) >= 4 || target->cuda_version >= 90;
}

tn_store_mode tn_gpu_choose_store_mode(const tn_kernel *kernel, const tn_target *target) {
  if (!kernel->stores_collide) return TN_STORES_PLAIN;
  if (!tn_kernel_reads_previous(kernel)) return target->is_deterministic ? TN_STORES_SERIAL : TN_STORES_PLAIN;
  tn_dtype dtype = kernel->buffers.at[kernel->stores.at[0].buffer].dtype;
  if (kernel->stores.count > 1 || (tn_dtype_bytes(dtype) == 8 && !target->has_wide_atomics)) return TN_STORES_SERIAL;
  bool adds = tn_store_addend(kernel, &kernel->stores.at[0]) != TN_NO_ID;
  if (target->is_deterministic && !(adds && tn_dtype_is(dtype, TN_CLASS_INTEGER))) return TN_STORES_SERIAL;
  return adds && has_atomic_add(target, dtype) ? TN_STORES_ADD : TN_STORES_REPLACE;
}

/* That holds when each is at its position past a multiple of something no less than the extent. */
uint32_t tn_gpu_find_separate_axis(const tn_kernel *kernel, tn_arena *arena) {
  if (kernel->axes.count == 0) return TN_NO_ID;
  uint32_t last = kernel->axes.count - 1;
  tn_kernel *copy = tn_kernel_create_like(kernel, arena);
  tn_id *positions = TN_NEW(arena, tn_id, last + 1);
  for (uint32_t axis = 0; axis <= last; axis++)
    positions[axis] = tn_index_add_axis(copy, kernel->axes.at[axis].extent, false);
  tn_substitution substitution = tn_substitution_make(copy, kernel, positions);
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    tn_id start =
        tn_index_scale_add(copy, -1, positions[last], tn_substitute(&substitution, kernel->stores.at[i].index));
    if (tn_index_granularity(copy, start) < kernel->axes.at[last].extent) return TN_NO_ID;
  }
  return last;
}

static void schedule_serial(const survey *s, tn_gpu_schedule *schedule) {
  schedule->loops = schedule->rows_are_fastest = true;
  schedule->row_threads = s->rows > 1 ? (int)tn_min(32, s->group_threads) : 1;
}

/* The axis, other than the last, along which a good part of the traffic runs; or TN_NO_ID. */
static uint32_t find_transposed_axis(const tn_kernel *kernel, const int64_t *weights) {
  uint32_t last = kernel->axes.count - 1, rival = tn_kernel_heaviest_axis(kernel, weights, ~tn_axis_only(last));
  bool matters = rival != TN_NO_ID && weights[rival] > weights[last] / 4 && kernel->axes.at[rival].extent >= 8;
  int64_t after = 1;
  for (uint32_t axis = rival + 1; matters && axis <= last; axis++) after *= kernel->axes.at[axis].extent;
  return matters && after >= 8 ? rival : TN_NO_ID;
}

/* Whether a point has many loads, and its neighbour along the last axis but one has most of them too, as in a depthwise
 * convolution or a pooling. */
static bool is_stencil(const tn_kernel *kernel, tn_arena *arena) {
  uint32_t count = kernel->axes.count;
  if (kernel->axes.at[count - 2].extent % 2 != 0 || kernel->axes.at[count - 1].extent < 16) return false;
  const bool *live = tn_kernel_find_live(kernel, arena);
  tn_ids loads = {0}, distinct = {0};
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    if (live[id] && tn_expr_at(kernel, id)->op == TN_EXPR_LOAD) TN_PUSH(arena, loads, id);
  }
  if (loads.count < LEAST_STENCIL_LOADS) return false;
  tn_kernel *pair = tn_kernel_create_like(kernel, arena);
  tn_id *positions = TN_NEW(arena, tn_id, count);
  for (uint32_t axis = 0; axis < count; axis++)
    positions[axis] = tn_index_add_axis(pair, kernel->axes.at[axis].extent / (axis == count - 2 ? 2 : 1), false);
  uint32_t moving = 0;
  for (int lane = 0; lane < 2; lane++) {
    positions[count - 2] = tn_index_affine(pair, 2, tn_index_of_axis(pair, count - 2), lane);
    tn_substitution substitution = tn_substitution_make(pair, kernel, positions);
    for (uint32_t i = 0; i < loads.count; i++) {
      if (!(tn_expr_at(kernel, loads.at[i])->axes & tn_axis_only(count - 2))) continue;
      tn_ids_include(arena, &distinct, tn_substitute(&substitution, loads.at[i]));
      moving++;
    }
  }
  return moving >= LEAST_STENCIL_LOADS && 4 * distinct.count <= 3 * moving;
}

/* The short axes along which no load from a large array varies. */
static tn_axis_set find_sharing_axes(const tn_kernel *kernel, tn_arena *arena) {
  const bool *live = tn_kernel_find_live(kernel, arena);
  tn_axis_set varying = 0, sharing = 0;
  int64_t large_elements = tn_kernel_points(kernel) / (2 * TN_MOST_SHARING_POINTS);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && expr->op == TN_EXPR_LOAD && kernel->buffers.at[expr->number].elements >= large_elements)
      varying |= expr->axes;
  }
  for (uint32_t axis = 0; varying != 0 && axis < kernel->axes.count; axis++) {
    bool is_inner = !kernel->axes.at[axis].is_reduced || tn_kernel_reduced_axes(kernel) >> axis == 1;
    if (!(varying & tn_axis_only(axis)) && is_inner) sharing |= tn_axis_only(axis);
  }
  bool is_short = tn_kernel_count_points(kernel, sharing & ~tn_kernel_reduced_axes(kernel)) <= TN_MOST_SHARING_POINTS &&
                  tn_kernel_count_points(kernel, sharing) <= 2 * TN_MOST_SHARING_POINTS;
  return is_short ? sharing : 0;
}

uint32_t tn_gpu_find_fastest_axis(const tn_kernel *kernel, const int64_t *weights) {
  tn_axis_set reduced = tn_kernel_reduced_axes(kernel);
  uint32_t along = tn_kernel_heaviest_axis(kernel, weights, reduced),
           across = tn_kernel_heaviest_axis(kernel, weights, ~reduced);
  return across != TN_NO_ID && weights[across] > weights[along] ? across : along;
}

const tn_kernel *tn_gpu_as_rows_and_cols(const tn_kernel *kernel, tn_axis_set cols, uint32_t fastest,
                                         tn_axis_set shared, tn_arena *arena) {
  if (shared == 0) return tn_kernel_regroup(kernel, (tn_axis_set[]){~cols, cols}, 2, fastest, arena);
  const tn_axis_set quarters[] = {~cols & ~shared, ~cols & shared, cols & ~shared, cols & shared};
  const tn_axis_set halves[] = {tn_axis_only(0) | tn_axis_only(1), tn_axis_only(2) | tn_axis_only(3)};
  return tn_kernel_regroup(tn_kernel_regroup(kernel, quarters, 4, fastest, arena), halves, 2, TN_NO_ID, arena);
}

tn_gpu_schedule tn_gpu_choose_schedule(const tn_kernel *kernel, const tn_target *target, tn_sharing sharing,
                                       tn_arena *arena) {
  kernel = tn_kernel_refine(kernel, arena);
  int64_t device_threads = (int64_t)target->unit_count * THREADS_PER_UNIT;
  if (sharing < TN_SHARE_ANY_SHAPE && tn_kernel_points(kernel) > SMALL_POINTS) {
    bool rows_share_loads = find_sharing_axes(kernel, arena) & ~tn_kernel_reduced_axes(kernel);
    if (!rows_share_loads) kernel = tn_gpu_unroll_short_reductions(kernel, device_threads, arena);
    kernel = tn_gpu_unroll_short_axis(kernel, device_threads, arena);
  }
  const int64_t *weights = tn_kernel_weigh_axes(kernel, arena);
  bool reduces = kernel->reductions.count > 0;
  bool is_tiny = tn_kernel_points(kernel) <= GENERIC_POINTS && !revisits_rows(kernel);
  tn_gpu_schedule schedule = {.row_lanes = 1,
                              .col_lanes = 1,
                              .row_threads = 1,
                              .col_threads = 1,
                              .steps = 1,
                              .sharing = sharing,
                              .store_mode = tn_gpu_choose_store_mode(kernel, target)};
  bool serves_any_count = sharing == TN_SHARE_ANY_COUNT;
  make_generic_if(is_tiny, &schedule);
  tn_axis_set cols = reduces ? tn_kernel_reduced_axes(kernel) : ~(tn_axis_set)0;
  uint32_t fastest = TN_NO_ID;
  bool shares_loads = false;
  if (schedule.store_mode == TN_STORES_SERIAL) {
    cols = ~tn_axis_only(tn_gpu_find_separate_axis(kernel, arena));
  } else if (reduces) {
    fastest = tn_gpu_find_fastest_axis(kernel, weights);
  } else if ((serves_any_count || !is_tiny) && !kernel->stores_collide) {
    fastest = find_transposed_axis(kernel, weights);
    shares_loads = !serves_any_count && fastest == TN_NO_ID && kernel->axes.count >= 2 && is_stencil(kernel, arena);
    if (shares_loads) fastest = kernel->axes.count - 2;
    if (fastest != TN_NO_ID) cols <<= fastest + 1;
  }
  tn_axis_set shared = reduces && !tn_gpu_is_generic(&schedule) ? find_sharing_axes(kernel, arena) : 0;
  tn_register_tile tile = {kernel, 0, false};
  if (reduces && !tn_gpu_is_generic(&schedule) && shared == 0)
    tile = tn_choose_register_tile(kernel, device_threads, arena);
  if (tile.axes != 0) {
    kernel = tile.kernel;
    cols = tn_kernel_reduced_axes(kernel);
    shared = tile.axes;
    fastest = TN_NO_ID;
  }
  schedule.kernel = tn_gpu_as_rows_and_cols(kernel, cols, fastest, shared, arena);
  survey s = take_survey(schedule.kernel, target, arena);
  s.sharing_rows = (int)tn_kernel_count_points(kernel, shared & ~cols);
  s.sharing_cols = (int)tn_kernel_count_points(kernel, shared & cols);
  if (schedule.store_mode == TN_STORES_SERIAL) {
    schedule_serial(&s, &schedule);
  } else if (tile.axes != 0) {
    schedule_tiled(&s, tile.is_along_memory, &schedule);
    fit_shared_memory(target, &schedule);
  } else if (shared != 0) {
    schedule_sharing(&s, cols & tn_axis_only(fastest), &schedule);
    fit_shared_memory(target, &schedule);
  } else if (reduces) {
    (cols & tn_axis_only(fastest) ? schedule_along_memory : schedule_across_memory)(&s, &schedule);
    fit_shared_memory(target, &schedule);
  } else if (shares_loads) {
    schedule_stencil(&s, kernel->axes.at[fastest].extent, &schedule);
  } else if (fastest == TN_NO_ID) {
    schedule_flat(&s, kernel->axes.count > 0 ? kernel->axes.at[kernel->axes.count - 1].extent : 1, &schedule, arena);
  } else {
    schedule_transpose(&s, &schedule);
  }
  /* One source serves up to millions of points, so each thread has several loads in flight, unless its formula is
   * long enough to hide them. */
  if ((serves_any_count || (reduces && tn_gpu_is_generic(&schedule))) && schedule.store_mode == TN_STORES_PLAIN)
    schedule.steps = (int)tn_clamp(s.most_points / 8, 1, GENERIC_STEPS);
  return schedule;
}
