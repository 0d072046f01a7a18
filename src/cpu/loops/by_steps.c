/* A kernel that does not reduce along its columns visits a whole strip of its tile at each step, with a running result
 * for each point. */
#include "cpu/loops/writer.h"

enum {
  LEAST_HOISTED_OPS = 8,
  MOST_HOISTED = 16,
  LEAST_STRIP_COLS = 16,
  MOST_STRIP_COLS = 128,
  STRIP_BYTES = 24 << 10, /* of records and running results, which stay in the first-level cache */
};

/* ---- Steps ---- */

/* A row that would store nothing is skipped, so that the others need no masks. */
static void skip_idle_row(tn_loop_writer *w, int phase, const tn_cpu_work *inside) {
  if (phase < tn_kernel_last_phase(w->kernel) || inside->stores.count == 0 || inside->fields.count > 0) return;
  tn_id guard = inside->stores.at[0].guard;
  const tn_expr *expr = tn_expr_at(w->kernel, guard);
  bool is_shared = expr->op != TN_EXPR_CONSTANT && expr->phase == 0 && !tn_varies_by_col(expr);
  TN_FOR_EACH (store, inside->stores) is_shared &= store->guard == guard;
  if (is_shared) tn_print_line(w->printer, "if (!%s) continue;", tn_print_value(w->printer, guard));
}

static void visit_points(tn_loop_writer *w, const tn_col_task *task) {
  tn_loops_open_rows(w);
  skip_idle_row(w, task->phase, &task->work);
  tn_loops_visit_cols(w, task, "first_col", "end_col");
  tn_print_close(w->printer);
}

/* The costly values of a phase that are the same at every step. */
static tn_ids find_hoisted(const tn_loop_writer *w, int phase) {
  const tn_kernel *kernel = w->kernel;
  tn_cpu_work inside = tn_cpu_gather_phase(kernel, &w->records, phase).inside;
  const bool *is_needed = tn_kernel_find_needed(kernel, &inside.needed, kernel->arena);
  int64_t *depths = TN_NEW(kernel->arena, int64_t, kernel->exprs.count);
  tn_ids found = {0};
  for (tn_id id = 0; w->tiling->step_count > 1 && id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (!is_needed[id] || !tn_varies_by_col(expr)) continue;
    bool steps = expr->axes & tn_axis_only(TN_STEP_AXIS);
    for (int i = 0; i < tn_expr_child_count(expr); i++) {
      tn_id child = tn_expr_child(expr, i);
      if (!steps) depths[id] = tn_max(depths[id], depths[child] + tn_expr_count_ops(expr));
      bool is_float = tn_dtype_is(tn_expr_dtype(kernel, child), TN_CLASS_FLOAT);
      if (steps && is_float && depths[child] >= LEAST_HOISTED_OPS && found.count < MOST_HOISTED)
        tn_ids_include(kernel->arena, &found, child);
    }
  }
  return found;
}

static tn_stash hoist(tn_loop_writer *w, int phase) {
  tn_col_task task = {.work.needed = find_hoisted(w, phase), .phase = phase};
  const char *index = TN_LOOPS_FORMAT(w, "(row - first_row) * %" PRId64 " + (col - first_col)", w->strip_cols);
  TN_FOR_EACH (id, task.work.needed)
    tn_loops_declare(w, &task.filled, "hoisted", *id, TN_TOKEN, w->tiling->rows * w->strip_cols, index);
  if (task.filled.count > 0) visit_points(w, &task);
  return task.filled;
}

static bool is_shared_gather(const tn_loop_writer *w, tn_id id) {
  return w->tiling->shares_gathers && tn_is_shared_gather(w->kernel, id) && !tn_is_field(&w->records, id);
}

/* What every row would gather is gathered once for each step. */
static void write_steps(tn_loop_writer *w, int phase, const tn_cpu_work *inside) {
  uint32_t outer_count = w->stash.count;
  tn_print_open(w->printer, "%s", "");
  tn_stash hoisted = hoist(w, phase), staged = {0};
  tn_print_open(w->printer, "for (tn_index step = 0; step < %" PRId64 "; step++)", w->tiling->step_count);
  tn_cpu_bind_axis(w->printer, TN_STEP_AXIS, "step");
  tn_ids gathers = tn_loops_find(w, &inside->needed, is_shared_gather);
  TN_FOR_EACH (id, gathers) tn_loops_declare(w, &staged, "staged", *id, TN_TOKEN, w->strip_cols, "col - first_col");
  tn_print_line(w->printer, "run = first_col;");
  tn_loops_fill_cols(w, staged, "end_col");
  tn_loops_add_to_stash(w, staged);
  tn_loops_add_to_stash(w, hoisted);
  visit_points(w, &(tn_col_task){*inside, .phase = phase, .adds = true});
  tn_print_close(w->printer);
  tn_print_close(w->printer);
  w->stash.count = outer_count;
}

/* ---- Strips ---- */

static void move_record(tn_loop_writer *w, uint32_t number) {
  tn_record record = w->records.all.at[number];
  tn_kernel_buffer buffer = w->kernel->buffers.at[record.buffer];
  const tn_expr *start = tn_expr_at(w->kernel, record.start);
  bool is_inside = record.is_stored || (start->low >= 0 && start->high + record.width <= buffer.elements);
  tn_print_open(w->printer, "%s", "");
  tn_cpu_bind_axis(w->printer, TN_ROW_AXIS, "first_row");
  tn_print_line(w->printer, "run = first_col;");
  tn_loops_fill_cols(w, (tn_stash){&(tn_stashed){record.start, "starts", "starts[lane]"}, 1, 1}, "end_col");
  tn_cpu_module *module = w->point.v->module;
  const tn_record_movers *movers = TN_ISA_PICK(tn_records_movers, module->isa);
  uint32_t mover =
      tn_cpu_place_call(module, (uintptr_t)movers->move[record.is_stored][tn_ceil_log2(tn_dtype_bytes(buffer.dtype))]);
  tn_print_line(w->printer,
                "tn_move_records(calls[%u], (char *)record%u, (char *)b%u, starts, end_col - first_col, %" PRId64
                ", %" PRId64 ", %" PRId64 ");",
                mover, number, record.buffer, record.width, w->strip_cols, is_inside ? 0 : buffer.elements);
  tn_print_close(w->printer);
}

/* Accepts TN_NO_ID. */
static void stash_supplied(tn_loop_writer *w, tn_id id, const char *element) {
  if (id != TN_NO_ID) TN_PUSH(w->kernel->arena, w->stash, {id, .element = element});
}

static void write_strip(tn_loop_writer *w) {
  const tn_kernel *kernel = w->kernel;
  if (w->records.all.count > 0) tn_print_line(w->printer, "tn_i64 starts[%" PRId64 "];", w->strip_cols);
  for (uint32_t i = 0; i < w->records.all.count; w->ready_records = ++i) {
    tn_record record = w->records.all.at[i];
    tn_print_line(w->printer, "_Alignas(64) tn_%s record%u[%" PRId64 "][%" PRId64 "];",
                  tn_c_type(kernel->buffers.at[record.buffer].dtype), i, record.width, w->strip_cols);
    if (!record.is_stored) move_record(w, i);
  }
  for (tn_dtype dtype = 0; dtype < TN_TOKEN && w->tiling->is_epilogue; dtype++) {
    stash_supplied(w, tn_expr_find(kernel, (tn_expr){.op = TN_EXPR_SUM, .dtype = dtype}),
                   TN_LOOPS_FORMAT(w, "((const tn_%s *)sums)[(row - first_row) * sums_stride + (col - first_col)]",
                                   tn_c_type(dtype)));
  }
  for (int phase = 0; phase <= tn_kernel_last_phase(kernel); phase++) {
    tn_cpu_phase own = tn_cpu_gather_phase(kernel, &w->records, phase);
    tn_partials_declare(w->point.v, phase,
                        TN_LOOPS_FORMAT(w, "[%" PRId64 "][%" PRId64 "]", w->tiling->rows, w->strip_cols));
    if (own.once.needed.count > 0 || phase < tn_kernel_last_phase(kernel))
      visit_points(w, &(tn_col_task){own.once, .phase = phase, .starts = true});
    if (own.inside.needed.count > 0) write_steps(w, phase, &own.inside);
    TN_FOR_REDUCTIONS (kernel, phase, r)
      stash_supplied(w, tn_reduction_find_supplied(kernel, TN_EXPR_TOTAL, r),
                     TN_LOOPS_FORMAT(w, "parts%u" TN_POINT_SLOT, r));
  }
  for (uint32_t i = 0; i < w->records.all.count; i++) {
    if (w->records.all.at[i].is_stored) move_record(w, i);
  }
}

void tn_loops_write_by_steps(tn_loop_writer *w) {
  const tn_kernel *kernel = w->kernel;
  int64_t col_bytes = 0, hoisted_bytes = 0; /* of the arrays, for one column */
  TN_FOR_EACH (reduction, kernel->reductions)
    col_bytes += w->tiling->rows * tn_dtype_bytes(tn_expr_dtype(kernel, reduction->value));
  TN_FOR_EACH (record, w->records.all)
    col_bytes += record->width * tn_dtype_bytes(kernel->buffers.at[record->buffer].dtype);
  for (int phase = 0; phase <= tn_kernel_last_phase(kernel); phase++) {
    tn_ids hoisted = find_hoisted(w, phase);
    TN_FOR_EACH (id, hoisted) hoisted_bytes += w->tiling->rows * tn_dtype_bytes(tn_expr_dtype(kernel, *id));
  }
  if (w->records.all.count > 0 || (col_bytes + hoisted_bytes) * w->strip_cols > TN_MOST_STACK_BYTES * 3 / 4) {
    w->strip_cols = MOST_STRIP_COLS;
    while (w->strip_cols > LEAST_STRIP_COLS && w->strip_cols * (col_bytes + hoisted_bytes) > STRIP_BYTES)
      w->strip_cols /= 2;
    w->strip_cols = tn_min(w->strip_cols, w->tiling->cols);
  }
  w->stack_bytes += col_bytes * w->strip_cols;
  bool has_strips = w->strip_cols < w->tiling->cols;
  if (has_strips) {
    tn_print_open(w->printer, "for (tn_index strip = first_col, end = end_col; strip < end; strip += %" PRId64 ")",
                  w->strip_cols);
    tn_print_line(w->printer, "const tn_index first_col = strip, end_col = strip + %s;",
                  tn_loops_format_cols(w, w->strip_cols, "end - strip"));
    w->grain_cols = tn_gcd(w->grain_cols, w->strip_cols);
  }
  write_strip(w);
  if (has_strips) tn_print_close(w->printer);
}
