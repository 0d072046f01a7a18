#include "cpu/records.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

enum {
  LEAST_COLS = 16,
  LONGEST_INTERLEAVED_STRIDE = 4, /* which the system's compiler shuffles well by itself */
  LEAST_WIDTH = 4,
  MOST_GAP = 4,
  MOST_FIELDS_PER_LOAD = 3,
  MOST_COL_BYTES = 2048, /* of all the records of one column */
};

/* A load or a store, at start + offset. */
typedef struct {
  tn_field *field;
  uint32_t buffer;
  bool is_store;
  tn_id start, offset;
  int64_t low, high; /* of the offset */
  int64_t count;     /* of its elements in one column of a tile */
} access;

typedef struct {
  tn_kernel *kernel;
  const tn_tile_grid *tiling;
  const bool *moves; /* by expression: it changes within one column of a tile */
  TN_VEC(access) accesses;
  int64_t col_bytes;
  tn_records found;
} finder;

static bool is_row(const tn_expr *expr) { return expr->op == TN_EXPR_AXIS && expr->number == TN_ROW_AXIS; }

static const bool *find_moving(const tn_kernel *kernel, int64_t rows) {
  bool *moves = TN_NEW(kernel->arena, bool, kernel->exprs.count);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (expr->op == TN_EXPR_QUOTIENT && is_row(tn_expr_at(kernel, expr->operands[0])) && expr->number % rows == 0)
      continue;
    moves[id] = expr->phase > 0 || expr->axes & tn_axis_only(TN_STEP_AXIS) || (is_row(expr) && rows > 1);
    for (int i = 0; i < tn_expr_child_count(expr); i++) moves[id] |= moves[tn_expr_child(expr, i)];
  }
  return moves;
}

/* The part of an index that moves, with its constant; or TN_NO_ID if that depends on the column. */
static tn_id find_offset(const finder *f, tn_id index) {
  tn_kernel *kernel = f->kernel;
  tn_id offset = tn_index_constant(kernel, tn_index_offset(kernel, index));
  for (int i = 0; i < tn_index_term_count(kernel, index); i++) {
    tn_term term = tn_index_term(kernel, index, i);
    const tn_expr *atom = tn_expr_at(kernel, term.index);
    if (!f->moves[term.index]) continue;
    if (atom->axes & tn_axis_only(TN_COL_AXIS)) return TN_NO_ID;
    bool counts_rows = is_row(atom) || (atom->op == TN_EXPR_RESIDUE && atom->number % f->tiling->rows == 0 &&
                                        is_row(tn_expr_at(kernel, atom->operands[0])));
    if (counts_rows) term.index = tn_index_residue(kernel, tn_index_of_axis(kernel, TN_ROW_AXIS), f->tiling->rows);
    offset = tn_index_scale_add(kernel, term.factor, term.index, offset);
  }
  return offset;
}

static void add_access(finder *f, access own, tn_id index, bool is_eligible) {
  int64_t stride;
  bool is_strided = tn_index_stride(f->kernel, index, TN_COL_AXIS, &stride);
  if (is_strided && llabs(stride) <= 1) return;
  own.offset = is_eligible ? find_offset(f, index) : TN_NO_ID;
  f->found.has_strays |= own.offset == TN_NO_ID;
  if (own.offset == TN_NO_ID) return;
  const tn_expr *offset = tn_expr_at(f->kernel, own.offset);
  if (is_strided && stride > 0 && stride <= LONGEST_INTERLEAVED_STRIDE && offset->axes == 0) return;
  own.low = offset->low;
  own.high = offset->high;
  own.count = (offset->axes & tn_axis_only(TN_ROW_AXIS) ? f->tiling->rows : 1) *
              (offset->axes & tn_axis_only(TN_STEP_AXIS) ? f->tiling->step_count : 1);
  own.start = tn_index_scale_add(f->kernel, -1, own.offset, index);
  TN_PUSH(f->kernel->arena, f->accesses, own);
}

static int compare_groups(const access *a, const access *b) {
  if (a->is_store != b->is_store) return a->is_store - b->is_store;
  return a->start != b->start ? tn_id_compare(&a->start, &b->start) : tn_id_compare(&a->buffer, &b->buffer);
}

static int compare_accesses(const void *left, const void *right) {
  const access *a = left, *b = right;
  int order = compare_groups(a, b);
  return order != 0 ? order : (a->low > b->low) - (a->low < b->low);
}

/* Points never store to one element, so as many stores as fields fill a record. Even a narrow one that is loaded saves
 * gathering it again at each step. */
static bool is_worthwhile(const finder *f, const access *first, int64_t width, int64_t count) {
  if (first->is_store) return width == count && width > 1 && f->tiling->row_count % f->tiling->rows == 0;
  bool is_reused = f->tiling->step_count * f->tiling->rows >= LEAST_WIDTH;
  return width <= MOST_FIELDS_PER_LOAD * count && (width >= LEAST_WIDTH || is_reused);
}

/* Joins the accesses from `first` on that lie together, and returns the next. */
static const access *add_record(finder *f, const access *first) {
  const access *end = first;
  int64_t high = first->high, count = 0, gap = first->is_store ? 1 : MOST_GAP;
  for (; end < f->accesses.at + f->accesses.count && compare_groups(first, end) == 0 && end->low <= high + gap; end++) {
    high = tn_max(high, end->high);
    count += end->count;
  }
  int64_t width = high - first->low + 1, element_bytes = tn_dtype_bytes(f->kernel->buffers.at[first->buffer].dtype);
  if (width > (MOST_COL_BYTES - f->col_bytes) / element_bytes || !is_worthwhile(f, first, width, count)) {
    f->found.has_strays = true;
    return end;
  }
  f->col_bytes += width * element_bytes;
  for (const access *own = first; own < end; own++)
    *own->field = (tn_field){f->found.all.count, tn_index_affine(f->kernel, 1, own->offset, -first->low)};
  TN_PUSH(f->kernel->arena, f->found.all,
          {first->buffer, tn_index_affine(f->kernel, 1, first->start, first->low), width, first->is_store});
  return end;
}

static tn_field *make_fields(tn_arena *arena, uint32_t count) {
  tn_field *fields = TN_NEW(arena, tn_field, count);
  for (uint32_t i = 0; i < count; i++) fields[i].record = TN_NO_ID;
  return fields;
}

tn_records tn_find_records(const tn_tiled *tiled) {
  tn_kernel *kernel = tiled->kernel;
  const tn_tile_grid *tiling = &tiled->tiling;
  finder f = {kernel, tiling, find_moving(kernel, tiling->rows),
              .found = {.loads = make_fields(kernel->arena, kernel->exprs.count),
                        .stores = make_fields(kernel->arena, kernel->stores.count),
                        .expr_count = kernel->exprs.count}};
  bool is_eligible = !tiling->reduces_cols && !tiling->is_epilogue && !tiling->is_serial && tiling->cols >= LEAST_COLS;
  const bool *live = tn_kernel_find_live(kernel, kernel->arena);
  for (tn_id id = 0; id < f.found.expr_count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && expr->op == TN_EXPR_LOAD)
      add_access(&f, (access){&f.found.loads[id], .buffer = (uint32_t)expr->number}, expr->operands[0], is_eligible);
  }
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    const tn_store *store = &kernel->stores.at[i];
    add_access(&f, (access){&f.found.stores[i], store->buffer, .is_store = true}, store->index,
               is_eligible && tn_expr_is_bits(kernel, store->guard, 1) && !tn_kernel_reads_previous(kernel));
  }
  if (f.accesses.count > 1) qsort(f.accesses.at, f.accesses.count, sizeof(access), compare_accesses);
  for (const access *next = f.accesses.at; next != f.accesses.at + f.accesses.count;) next = add_record(&f, next);
  return f.found;
}
