/* Runs a matmul as gemm_plan.h divides it. Each task is Goto's loop nest over its own rows and columns:
 *
 *     for each block of K:
 *       for each block of rows:       pack that block of a, which stays in the L2 cache
 *         for each panel of columns:  pack the panel of b, unless the first block of rows has left it packed
 *           for each tile of rows:    prefetch a share of the next panel, and run a micro-kernel
 *
 * A sum is the total of its blocks, in order, whichever worker runs it and wherever it goes. */
#include "cpu/gemm/gemm.h"

#include <string.h>

#include "cpu/gemm/gemm_image.h"

enum { RUN_BYTES = 4 * TN_CACHE_LINE_BYTES };

typedef struct {
  const tn_gemm_problem *problem;
  const tn_gemm_call *call;
  tn_gemm_plan plan;
} job;

/* A task's work on one matrix of the batch. */
typedef struct {
  const job *job;
  int worker;
  int64_t batch; /* of the operands */
  tn_gemm_range rows, cols, k;
  tn_gemm_patch b;
  char *packed_a, *packed_b;
  char *sums;
  int64_t sums_stride_bytes;
  bool finishes;
  tn_gemm_unit *unit;
} piece;

/* Operands. */

static tn_gemm_patch narrow(const tn_gemm_patch *patch, int64_t row, int64_t rows, int64_t first, int64_t k) {
  return (tn_gemm_patch){patch->at + row * patch->row_stride_bytes + first * patch->k_stride_bytes,
                         tn_min(rows, patch->rows - row), tn_min(k, patch->k - first), patch->row_stride_bytes,
                         patch->k_stride_bytes};
}

tn_gemm_patch tn_gemm_patch_of(const void *buffer, const tn_matrix *matrix, int64_t element_bytes,
                               const int64_t *batch_extents, int64_t batch, tn_gemm_range rows, tn_gemm_range k) {
  int64_t first = matrix->offset_elems + rows.first * matrix->row_stride_elems;
  first += k.first * matrix->k_stride_elems;
  for (int dim = TN_MAX_BATCH_DIMS - 1; dim >= 0 && batch > 0; dim--) {
    int64_t extent = batch_extents[dim], outer = batch < extent ? 0 : batch / extent;
    first += (batch - outer * extent) * matrix->batch_strides_elems[dim];
    batch = outer;
  }
  return (tn_gemm_patch){(const char *)buffer + first * element_bytes, rows.count, k.count,
                         matrix->row_stride_elems * element_bytes, matrix->k_stride_elems * element_bytes};
}

static tn_gemm_patch patch_of(const piece *p, const void *buffer, const tn_matrix *matrix, tn_gemm_range rows,
                              tn_gemm_range k) {
  return tn_gemm_patch_of(buffer, matrix, p->job->plan.element_bytes, p->job->problem->batch, p->batch, rows, k);
}

/* Contiguous runs of memory that are still to be prefetched. */
typedef struct {
  const char *at;
  int64_t count, length_bytes, stride_bytes;
} runs;

/* Where a task is in its loop nest, counting from its own first row, column and K. */
typedef struct {
  int64_t first, row, col;
} place;

static char *packed_panel(const piece *p, int64_t col) {
  const tn_gemm_plan *plan = &p->job->plan;
  return p->packed_b + (plan->keeps_b ? col / plan->panel_cols * plan->panel_bytes : 0);
}

static bool is_packed_already(const tn_gemm_plan *plan, place at) { return plan->keeps_b && at.row > 0; }

/* The panel of b that is used after the one `at`. */
static runs next_panel(const piece *p, place at) {
  const tn_gemm_plan *plan = &p->job->plan;
  at.col += plan->panel_cols;
  if (at.col >= p->cols.count) at = (place){at.first, at.row + plan->block_rows, 0};
  if (at.row >= p->rows.count) at = (place){at.first + plan->block_k, 0, 0};
  if (!plan->prefetches_b || at.first >= p->k.count) return (runs){0};
  if (is_packed_already(plan, at)) {
    return (runs){packed_panel(p, at.col), plan->panel_bytes / RUN_BYTES, RUN_BYTES, RUN_BYTES};
  }
  tn_gemm_patch b = narrow(&p->b, at.col, plan->panel_cols, at.first, plan->block_k);
  if (b.k_stride_bytes == plan->element_bytes) {
    return (runs){b.at, b.rows, b.k * plan->element_bytes, b.row_stride_bytes};
  }
  return (runs){b.at, b.k, b.rows * plan->element_bytes, b.k_stride_bytes};
}

static inline __attribute__((always_inline)) void prefetch(const runs *ahead, int64_t first, int64_t count) {
  for (int64_t run = first; run < tn_min(first + count, ahead->count); run++) {
    const char *at = ahead->at + run * ahead->stride_bytes;
    int64_t lead_bytes = (int64_t)((uintptr_t)at % TN_CACHE_LINE_BYTES);
    tn_prefetch(at - lead_bytes, lead_bytes + ahead->length_bytes);
  }
}

/* The loop nest. */

/* `tile` comes with all but its b and its width. */
static void multiply_panel(const tn_gemm_plan *plan, tn_gemm_tile tile, int64_t row_count, const tn_gemm_patch *b,
                           char *packed_b, bool is_packed, const runs *ahead) {
  const tn_gemm_blocking *blocking = plan->format->blocking;
  int64_t vector_bytes = blocking->vector_bytes, tile_rows = blocking->tile_rows;
  int64_t vectors = tn_ceil_div(b->rows * plan->sum_bytes, vector_bytes);
  tile.last_vector_bytes = (int)(b->rows * plan->sum_bytes - (vectors - 1) * vector_bytes);
  tile.b = b->at;
  tile.b_stride_bytes = b->k_stride_bytes;
  if (plan->packs_b || tile.last_vector_bytes < vector_bytes) {
    tile.b = packed_b;
    tile.b_stride_bytes = vectors * vector_bytes;
    if (!is_packed) plan->format->pack_b(b, packed_b, tile.b_stride_bytes);
  }
  int64_t share = ahead->count > 0 ? tn_ceil_div(ahead->count * tile_rows, row_count) : 0;
  const char *next_panel_sums = tile.sums + vectors * vector_bytes;
  for (int64_t left = row_count, fetched = 0; left > 0; fetched += share) {
    /* A tile of very few rows has too few sums to hide the latency of an FMA, so the last two share theirs. */
    bool shares = blocking->step_grain == 1 && left > tile_rows && left < 2 * tile_rows;
    int64_t rows = shares ? (left + 1) / 2 : tn_min(left, tile_rows);
    prefetch(ahead, fetched, share);
    tile.next_sums = left > rows ? tile.sums + rows * tile.sums_stride_bytes : next_panel_sums;
    plan->format->multiply(&tile, rows, vectors);
    tile.a += rows * tile.a_stride_bytes;
    tile.sums += rows * tile.sums_stride_bytes;
    left -= rows;
  }
}

void tn_gemm_multiply_rows(const tn_gemm_format *format, tn_gemm_tile tile, int64_t row_count, const tn_gemm_patch *b,
                           char *packed_b) {
  const tn_gemm_plan plan = {.format = format, .sum_bytes = sizeof(float), .packs_b = true};
  int64_t panel_bytes = (int64_t)format->blocking->tile_vectors * format->blocking->vector_bytes,
          panel_cols = panel_bytes / plan.sum_bytes;
  tile.steps = tn_ceil_div(b->k, format->k_per_step);
  for (int64_t col = 0; col < b->rows; col += panel_cols, tile.sums += panel_bytes) {
    tn_gemm_patch panel = narrow(b, col, panel_cols, 0, b->k);
    multiply_panel(&plan, tile, row_count, &panel, packed_b, false, &(runs){0});
  }
}

/* A tile that has only its a, packed if the plan says so. */
static tn_gemm_tile prepare_a(const piece *p, tn_gemm_range rows, tn_gemm_range k) {
  const job *j = p->job;
  const tn_gemm_plan *plan = &j->plan;
  if (j->problem->patches.channels > 0) {
    tn_gemm_pack_image(plan, &j->problem->patches, j->call->a, rows, k, p->packed_a);
  } else {
    tn_gemm_patch a = patch_of(p, j->call->a, &j->problem->a, rows, k);
    if (p->cols.count <= plan->in_place_cols) return (tn_gemm_tile){.a = a.at, .a_stride_bytes = a.row_stride_bytes};
    plan->format->pack_a(&a, p->packed_a, plan->a_stride_bytes);
  }
  return (tn_gemm_tile){.a = p->packed_a, .a_stride_bytes = plan->a_stride_bytes};
}

static int64_t batch_of_sums(const piece *p) { return p->job->problem->ragged == TN_RAGGED_ROWS ? 0 : p->batch; }

/* Adds a block of K to the sums of a block of rows, and finishes them if it is the last. */
static void multiply_block(const piece *p, place at) {
  const tn_gemm_plan *plan = &p->job->plan;
  tn_gemm_range rows = {p->rows.first + at.row, tn_min(plan->block_rows, p->rows.count - at.row)},
                k = {p->k.first + at.first, tn_min(plan->block_k, p->k.count - at.first)};
  tn_gemm_tile tile = k.count > 0 ? prepare_a(p, rows, k) : (tn_gemm_tile){0};
  tile.sums_stride_bytes = p->sums_stride_bytes;
  tile.steps = tn_ceil_div(k.count, plan->format->k_per_step);
  tile.accumulates = at.first > 0;
  tile.unit = p->unit;
  bool finishes = p->finishes && at.first + k.count == p->k.count;
  for (int64_t start = 0; start < p->cols.count; start += plan->finish_cols) {
    int64_t cols = tn_min(plan->finish_cols, p->cols.count - start);
    char *sums = p->sums + (finishes && at.first == 0 ? 0 : at.row * p->sums_stride_bytes + start * plan->sum_bytes);
    for (int64_t row = 0; k.count == 0 && row < rows.count; row++)
      memset(sums + row * p->sums_stride_bytes, 0, (size_t)(cols * plan->sum_bytes));
    for (at.col = start; k.count > 0 && at.col < start + cols; at.col += plan->panel_cols) {
      tn_gemm_patch b = narrow(&p->b, at.col, plan->panel_cols, at.first, k.count);
      runs ahead = next_panel(p, at);
      tile.sums = sums + (at.col - start) * plan->sum_bytes;
      multiply_panel(plan, tile, rows.count, &b, packed_panel(p, at.col), is_packed_already(plan, at), &ahead);
    }
    if (finishes) {
      tn_gemm_block block = {batch_of_sums(p),
                             rows.first,
                             p->cols.first + start,
                             rows.count,
                             cols,
                             sums,
                             p->sums_stride_bytes / plan->sum_bytes};
      p->job->call->finish(p->job->call->context, &block, p->worker);
    }
  }
}

/* Tasks. */

/* The dense [batch, m, n] array that takes the sums over one part of K; NULL if they go to `finish`. */
static char *dense_sums(const job *j, int64_t k_part) {
  const tn_gemm_plan *plan = &j->plan;
  if (k_part == 0 && (j->call->result || plan->k.parts == 1)) return j->call->result;
  return (char *)j->call->workspace + plan->partials_offset_bytes + k_part * tn_gemm_plan_result_bytes(plan);
}

/* Takes the next digit of a task's number. */
static int64_t take_part(int64_t *task, const tn_gemm_split *cut) {
  int64_t part = *task % cut->parts;
  *task /= cut->parts;
  return part;
}

/* Of ragged rows, a task takes those that lie in its own range. Of a ragged K, it takes its share of the group's. */
static piece within_group(piece p, int64_t k_part) {
  const int64_t *bounds = p.job->call->bounds + 2 * p.batch;
  if (p.job->problem->ragged == TN_RAGGED_ROWS) {
    int64_t first = tn_max(p.rows.first, bounds[0]);
    p.rows = (tn_gemm_range){first, tn_min(p.rows.first + p.rows.count, bounds[1]) - first};
  } else {
    p.k = tn_gemm_part(&(tn_gemm_split){bounds[1] - bounds[0], 1, p.job->plan.k.parts}, k_part);
    p.k.first += bounds[0];
  }
  return p;
}

static void multiply_piece(piece p, char *dense) {
  const tn_gemm_plan *plan = &p.job->plan;
  p.b = patch_of(&p, p.job->call->b, &p.job->problem->b, p.cols, p.k);
  int64_t row = batch_of_sums(&p) * plan->rows.extent + p.rows.first;
  if (dense) p.sums = dense + row * p.sums_stride_bytes + p.cols.first * plan->sum_bytes;
  for (place at = {0}; at.first < tn_max(p.k.count, 1); at.first += plan->block_k) {
    for (at.row = 0; at.row < p.rows.count; at.row += plan->block_rows) multiply_block(&p, at);
  }
}

static void multiply_task(void *context, int64_t task, int worker) {
  const job *j = context;
  const tn_gemm_plan *plan = &j->plan;
  char *own = (char *)j->call->workspace + worker * plan->worker_bytes;
  tn_gemm_unit unit = {0};
  piece p = {.job = j, .worker = worker, .packed_a = own, .packed_b = own + plan->b_offset_bytes, .unit = &unit};
  int64_t whole_tasks = tn_gemm_plan_tasks(plan) - plan->tapered_tasks, late = task - whole_tasks;
  if (late >= 0) task = whole_tasks + late % plan->tapered_tasks;
  p.rows = tn_gemm_part(&plan->rows, take_part(&task, &plan->rows));
  p.cols = tn_gemm_part(&plan->cols, take_part(&task, &plan->cols));
  if (late >= 0) tn_gemm_plan_piece(plan, late / plan->tapered_tasks, &p.rows, &p.cols);
  if (p.rows.count == 0 || p.cols.count == 0) return;
  int64_t k_part = take_part(&task, &plan->k);
  p.k = tn_gemm_part(&plan->k, k_part);
  tn_gemm_range batches = tn_gemm_part(&plan->batches, task);

  char *dense = dense_sums(j, k_part);
  p.finishes = dense == NULL;
  p.sums = own + plan->sums_offset_bytes;
  p.sums_stride_bytes = dense ? plan->cols.extent * plan->sum_bytes : plan->sums_stride_bytes;
  if (j->problem->ragged == TN_RAGGED_ROWS) batches.count = tn_gemm_groups(j->problem);
  for (p.batch = batches.first; p.batch < batches.first + batches.count; p.batch++)
    multiply_piece(j->problem->ragged == TN_RAGGED_NONE ? p : within_group(p, k_part), dense);
  tn_gemm_unit_release(&unit);
}

/* Partial sums are added up in about as many tasks as made them, each some whole rows of one matrix. */
static tn_gemm_split rows_to_total(const tn_gemm_plan *plan) {
  int64_t parts = tn_gemm_plan_tasks(plan) / plan->batches.parts;
  return (tn_gemm_split){plan->rows.extent, 1, tn_min(parts, plan->rows.extent)};
}

static void total_task(void *context, int64_t task, int worker) {
  const job *j = context;
  const tn_gemm_plan *plan = &j->plan;
  tn_gemm_split cut = rows_to_total(plan);
  tn_gemm_range rows = tn_gemm_part(&cut, take_part(&task, &cut));
  int64_t cols = plan->cols.extent, offset_bytes = (task * plan->rows.extent + rows.first) * cols * plan->sum_bytes;
  char *totals = dense_sums(j, 0) + offset_bytes;
  for (int64_t part = 1; part < plan->k.parts; part++)
    plan->add(totals, dense_sums(j, part) + offset_bytes, rows.count * cols);
  if (j->call->result) return;
  j->call->finish(j->call->context, &(tn_gemm_block){task, rows.first, 0, rows.count, cols, totals, cols}, worker);
}

int64_t tn_gemm_workspace_bytes(const tn_gemm_problem *problem, bool finishes, tn_isa isa, int worker_count) {
  return tn_gemm_plan_make(problem, finishes, isa, worker_count).workspace_bytes;
}

void tn_gemm_run(const tn_gemm_problem *problem, tn_isa isa, const tn_gemm_call *call, tn_pool *pool) {
  job j = {problem, call, tn_gemm_plan_make(problem, call->result == NULL, isa, tn_pool_worker_count(pool))};
  tn_pool_run(pool, tn_gemm_plan_tasks(&j.plan) + (j.plan.pieces - 1) * j.plan.tapered_tasks, multiply_task, &j);
  if (j.plan.k.parts > 1) tn_pool_run(pool, j.plan.batches.extent * rows_to_total(&j.plan).parts, total_task, &j);
}
