/* The routines of factorisations for one type, given as `scalar`, with `scalars` for a vector of them, `scalar_bits`
 * for an integer as wide, and FMA. */
#include <string.h>
#include <tgmath.h>

#include "cpu/routines/routine.h"

enum { LANES = sizeof(scalars) / sizeof(scalar) };

INLINE scalars load_scalars(const scalar *at) { return (scalars)load((const char *)at); }
INLINE void store_scalars(scalar *at, scalars x) { store((char *)at, (vector)x); }
INLINE scalars spread(scalar x) { return x - (scalars){0}; }

/* `count` may be any number, and stops at a vector's lanes. The other lanes are 0. */
INLINE scalars load_some(const scalar *at, int64_t count) {
  if (count >= LANES) return load_scalars(at);
  return count > 0 ? (scalars)load_part((const char *)at, count * (int64_t)sizeof(scalar)) : (scalars){0};
}

INLINE void store_some(scalar *at, scalars x, int64_t count) {
  if (count >= LANES) {
    store_scalars(at, x);
  } else if (count > 0) {
    store_part((char *)at, (vector)x, count * (int64_t)sizeof(scalar));
  }
}

/* TN_OP_CHOLESKY_ROWS and TN_OP_SOLVE_ROWS. A task takes some columns of one matrix, a strip at a time, and goes down
 * each strip in tiles whose sums stay in registers. Both ops weigh row p by upper[p][i] when they find row i: a solve
 * first copies its triangle there, and each task of a Cholesky factor works out the square on the diagonal itself. */

enum { TILE_ROWS = 4, STRIP_VECTORS = 2, STRIP_COLS = STRIP_VECTORS * LANES };
enum { SOLVE_TASK_COLS = 128, CHOLESKY_TASK_COLS = 256 }; /* which repay a task's work on the triangle */

typedef struct {
  tn_new_rows block;
  int64_t stride;    /* of `upper`, which has whole tiles and strips */
  int64_t first_col; /* right of a Cholesky factor's square */
  int64_t task_cols, col_tasks;
} rows_form;

/* The rows of a strip, from the rest and to the result, by way of a place in scratch memory. */
typedef struct {
  const scalar *rest;
  scalar *out, *found;
  int64_t found_stride, col;
  int64_t cols; /* that exist, from `col` on */
  bool writes;  /* to the result, which only one task does for a square on the diagonal */
} strip;

/* `upper` has the reciprocals of the diagonal. If the tile is on it, they are still to be found, and `found` lies in
 * `upper`. Rows past the block's last are garbage that no other row reads. */
INLINE void find_tile(const rows_form *form, scalar *upper, const strip *s, int64_t first, bool is_on_diagonal) {
  const tn_new_rows *block = &form->block;
  int64_t stride = form->stride, rows = block->rows - first;
  scalars sums[TILE_ROWS][STRIP_VECTORS];
  UNROLL for (int64_t i = 0; i < TILE_ROWS; i++) {
    const scalar *rest = s->rest + (i < rows ? first + i : first) * block->rest.row_stride;
    UNROLL for (int64_t v = 0; v < STRIP_VECTORS; v++) sums[i][v] = load_some(rest + v * LANES, s->cols - v * LANES);
  }
  for (int64_t p = 0; p < first; p++) {
    scalars found[STRIP_VECTORS];
    UNROLL for (int64_t v = 0; v < STRIP_VECTORS; v++) found[v] =
        load_scalars(s->found + p * s->found_stride + v * LANES);
    UNROLL for (int64_t i = 0; i < TILE_ROWS; i++) {
      scalars weight = spread(upper[p * stride + first + i]);
      UNROLL for (int64_t v = 0; v < STRIP_VECTORS; v++) sums[i][v] = FMA(-weight, found[v], sums[i][v]);
    }
  }
  UNROLL for (int64_t i = 0; i < TILE_ROWS; i++) {
    if (i >= rows) break;
    int64_t row = first + i;
    scalar *diagonal = upper + row * stride + row, *found = s->found + row * s->found_stride, root = 0;
    scalar *out = s->out + row * block->out.row_stride;
    if (is_on_diagonal) {
      UNROLL for (int64_t v = 0; v < STRIP_VECTORS; v++) store_scalars(found + v * LANES, sums[i][v]);
      root = *diagonal > 0 ? sqrt(*diagonal) : NAN;
    }
    scalar scale = is_on_diagonal ? 1 / root : *diagonal;
    UNROLL for (int64_t v = 0; v < STRIP_VECTORS; v++) {
      sums[i][v] *= scale;
      store_scalars(found + v * LANES, sums[i][v]);
      if (s->writes) store_some(out + v * LANES, sums[i][v], s->cols - v * LANES);
    }
    if (is_on_diagonal) *diagonal = scale;
    if (is_on_diagonal && s->writes) out[row - s->col] = root;
    UNROLL for (int64_t later = i + 1; later < TILE_ROWS; later++) {
      scalars weight = spread(-diagonal[later - i]);
      UNROLL for (int64_t v = 0; v < STRIP_VECTORS; v++) sums[later][v] = FMA(weight, sums[i][v], sums[later][v]);
    }
  }
}

static void find_tiles(const rows_form *form, scalar *upper, const strip *s, int64_t end) {
  for (int64_t first = 0; first < end; first += TILE_ROWS) find_tile(form, upper, s, first, false);
}

static strip strip_at(const tn_routine_call *call, int64_t matrix, int64_t col, int64_t end) {
  const tn_new_rows *block = &((const rows_form *)call->form)->block;
  return (strip){.rest = (const scalar *)call->in[block->rest_operand] + block->rest.offset +
                         matrix * block->rest.batch_stride + col,
                 .out = (scalar *)call->out[0] + block->out.offset + matrix * block->out.batch_stride + col,
                 .col = col,
                 .cols = end - col,
                 .writes = true};
}

static void find_strips(const tn_routine_call *call, int64_t task, scalar *upper) {
  const rows_form *form = call->form;
  int64_t first = form->first_col + task % form->col_tasks * form->task_cols;
  int64_t end = tn_min(first + form->task_cols, form->block.cols);
  for (int64_t col = first; col < end; col += STRIP_COLS) {
    strip s = strip_at(call, task / form->col_tasks, col, end);
    s.found = upper + form->block.rows * form->stride;
    s.found_stride = STRIP_COLS;
    find_tiles(form, upper, &s, form->block.rows);
  }
}

static void cholesky_rows(const tn_routine_call *call, int64_t task, void *scratch) {
  const rows_form *form = call->form;
  scalar *upper = scratch;
  int64_t rows = form->block.rows;
  for (int64_t col = 0; col < rows; col += STRIP_COLS) {
    strip s = strip_at(call, task / form->col_tasks, col, rows);
    s.found = upper + col;
    s.found_stride = form->stride;
    s.writes = task % form->col_tasks == 0;
    find_tiles(form, upper, &s, col);
    for (int64_t first = col; first < tn_min(col + STRIP_COLS, rows); first += TILE_ROWS)
      find_tile(form, upper, &s, first, true);
  }
  find_strips(call, task, upper);
}

static void solve_rows(const tn_routine_call *call, int64_t task, void *scratch) {
  const rows_form *form = call->form;
  const tn_new_rows *block = &form->block;
  tn_window window = block->triangle;
  const scalar *lower = call->in[block->rest_operand + 1];
  lower += window.offset + task / form->col_tasks * window.batch_stride;
  scalar *upper = scratch;
  for (int64_t first = 0; first < block->rows; first += STRIP_COLS) {
    int64_t end = tn_min(first + STRIP_COLS, block->rows);
    for (int64_t p = 0; p < end; p++) {
      scalar *line = upper + p * form->stride;
      for (int64_t i = tn_max(first, p); i < end; i++) line[i] = lower[i * window.row_stride + p * window.col_stride];
      if (p >= first) line[p] = block->has_unit_diagonal ? 1 : 1 / line[p];
    }
  }
  for (int64_t p = 0; block->rows % TILE_ROWS != 0 && p < block->rows; p++)
    memset(upper + p * form->stride + block->rows, 0,
           TILE_ROWS * sizeof(scalar)); /* garbage may be subnormal, and slow */
  find_strips(call, task, upper);
}

static tn_routine_plan plan_rows(const tn_routine *routine, tn_arena *arena) {
  bool solves = routine->node->op == TN_OP_SOLVE_ROWS;
  rows_form form = {.block = tn_describe_new_rows(routine), .task_cols = solves ? SOLVE_TASK_COLS : CHOLESKY_TASK_COLS};
  int64_t rows = form.block.rows;
  form.stride = tn_round_up(rows, STRIP_COLS) + STRIP_COLS; /* the last keeps rows out of each other's cache sets */
  form.first_col = solves ? 0 : rows;
  form.col_tasks = tn_max(tn_ceil_div(form.block.cols - form.first_col, form.task_cols), 1);
  return (tn_routine_plan){
      .run = solves ? solve_rows : cholesky_rows,
      .form = TN_COPY(arena, rows_form, &form, 1),
      .task_count = form.block.batch * form.col_tasks,
      .scratch_bytes = rows * (form.stride + STRIP_COLS) * (int64_t)sizeof(scalar),
      .cost_ns = form.block.batch * rows * tn_ceil_div(form.block.cols, STRIP_COLS) * (rows / 4 + 8)};
}

/* TN_OP_LU_PANEL and TN_OP_QR_PANEL. A task copies one panel to its result and factors it there, a column at a time. */

typedef struct {
  int64_t cols, parts, rows;
} panel_form;

/* These integers are ordered as the magnitudes are, with NaN above all. */
INLINE scalar_bits size_bits(scalar x) {
  scalar size = fabs(x);
  scalar_bits bits;
  memcpy(&bits, &size, sizeof bits);
  return bits;
}

INLINE scalar_bits largest_size_bits(const scalar *x, int64_t count) {
  scalar_bits largest = 0;
  for (int64_t i = 0; i < count; i++) largest = size_bits(x[i]) > largest ? size_bits(x[i]) : largest;
  return largest;
}

INLINE void add_multiple(scalar *restrict y, scalar weight, const scalar *restrict x, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    store_scalars(y + i, FMA(spread(weight), load_scalars(x + i), load_scalars(y + i)));
  for (; i < count; i++) y[i] = FMA(spread(weight), spread(x[i]), spread(y[i]))[0];
}

INLINE scalar inner_product(const scalar *x, const scalar *y, int64_t count) {
  enum { CHAINS = 4, RUN = CHAINS * LANES };
  scalars sums[CHAINS] = {0};
  int64_t i = 0;
  for (; i + RUN <= count; i += RUN) {
    UNROLL for (int64_t k = 0; k < CHAINS; k++) sums[k] =
        FMA(load_scalars(x + i + k * LANES), load_scalars(y + i + k * LANES), sums[k]);
  }
  for (; i + LANES <= count; i += LANES) sums[0] = FMA(load_scalars(x + i), load_scalars(y + i), sums[0]);
  scalar total = 0;
  if (i > 0) {
    scalars all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    UNROLL for (int lane = 0; lane < LANES; lane++) total += all[lane];
  }
  for (; i < count; i++) total += x[i] * y[i];
  return total;
}

static scalar *copy_panel(const tn_routine_call *call, int64_t task) {
  const panel_form *form = call->form;
  int64_t count = form->cols * form->parts * form->rows;
  return memcpy((scalar *)call->out[0] + task * count, (const scalar *)call->in[0] + task * count,
                (size_t)count * sizeof(scalar));
}

INLINE void exchange_rows(scalar *panel, const scalar *end, int64_t rows, int32_t *order, int32_t j, int32_t pivot) {
  int32_t displaced = order[j];
  order[j] = order[pivot];
  order[pivot] = displaced;
  for (scalar *each = panel; each < end; each += rows) {
    scalar top = each[j];
    each[j] = each[pivot];
    each[pivot] = top;
  }
}

static void lu_panel(const tn_routine_call *call, int64_t task, void *scratch) {
  (void)scratch;
  const panel_form *form = call->form;
  int64_t rows = form->rows;
  scalar *panel = copy_panel(call, task), *end = panel + form->cols * rows;
  int32_t *pivots = (int32_t *)call->out[1] + task * form->cols, *order = (int32_t *)call->out[2] + task * rows;
  for (int32_t i = 0; i < rows; i++) order[i] = i;
  for (int32_t j = 0; j < form->cols; j++) {
    scalar *column = panel + j * rows;
    scalar_bits largest = largest_size_bits(column + j, rows - j);
    int32_t pivot = j;
    while (size_bits(column[pivot]) != largest) pivot++;
    pivots[j] = pivot;
    exchange_rows(panel, end, rows, order, j, pivot);
    scalar divisor = column[j];
    for (int64_t i = j + 1; divisor != 0 && i < rows; i++) column[i] /= divisor;
    for (scalar *later = column + rows; later < end; later += rows)
      add_multiple(later + j + 1, -later[j], column + j + 1, rows - j - 1);
  }
}

/* As find_reflector in passes/linalg/qr.c, on the `count` elements from the diagonal on. Returns tau. */
INLINE scalar find_reflector(scalar *x, int64_t count) {
  scalar_bits bits = largest_size_bits(x + 1, count - 1);
  if (bits == 0) return 0;
  if (size_bits(x[0]) > bits) bits = size_bits(x[0]);
  scalar size;
  memcpy(&size, &bits, sizeof size);
  for (int64_t i = 0; i < count; i++) x[i] /= size;
  scalar minus_beta = copysign(sqrt(inner_product(x, x, count)), x[0]), pivot = x[0] + minus_beta;
  for (int64_t i = 1; i < count; i++) x[i] /= pivot;
  x[0] = -minus_beta * size;
  return pivot / minus_beta;
}

static void qr_panel(const tn_routine_call *call, int64_t task, void *scratch) {
  (void)scratch;
  const panel_form *form = call->form;
  int64_t rows = form->rows;
  scalar *panel = copy_panel(call, task), *taus = (scalar *)call->out[1] + task * form->cols;
  for (int64_t j = 0; j < form->cols; j++) {
    scalar *head = panel + j * rows + j;
    int64_t tail_count = rows - j - 1;
    taus[j] = find_reflector(head, rows - j);
    for (int64_t k = 1; taus[j] != 0 && j + k < form->cols; k++) {
      scalar *later = head + k * rows, along = taus[j] * (later[0] + inner_product(head + 1, later + 1, tail_count));
      later[0] -= along;
      add_multiple(later + 1, -along, head + 1, tail_count);
    }
  }
}

#include "cpu/routines/complex_panels.h"

static tn_routine_plan plan(const tn_routine *routine, tn_arena *arena) {
  const tn_node *node = routine->node;
  if (node->op == TN_OP_CHOLESKY_ROWS || node->op == TN_OP_SOLVE_ROWS) return plan_rows(routine, arena);
  tn_ints shape = node->type.shape;
  panel_form form = {shape.at[1], shape.count == 4 ? 2 : 1, shape.at[shape.count - 1]};
  tn_routine_task *const tasks[2][2] = {{qr_panel, complex_qr_panel}, {lu_panel, complex_lu_panel}};
  return (tn_routine_plan){.run = tasks[node->op == TN_OP_LU_PANEL][form.parts - 1],
                           .form = TN_COPY(arena, panel_form, &form, 1),
                           .task_count = node->type.shape.at[0],
                           .cost_ns = tn_type_elements(node->type) * (form.cols / LANES + 2)};
}
