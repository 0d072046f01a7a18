/* The loops along a row. */
#include "cpu/loops/writer.h"

enum {
  LEAST_SEGMENT_COLS = 32
}; /* on average. On Zen 5, shorter ones lose more to mispredicted ends than they gain. */

void tn_loops_open_rows(tn_loop_writer *w) {
  tn_print_open(w->printer, "for (tn_index row = first_row; row < end_row; row++)");
  tn_cpu_bind_axis(w->printer, TN_ROW_AXIS, "row");
}

/* The compiler adds two more copies of a loop for its tail, unless it can see that there is none. */
const char *tn_loops_format_cols(const tn_loop_writer *w, int64_t most_cols, const char *left) {
  int64_t grain = tn_gcd(w->grain_cols, most_cols);
  if (grain == most_cols) return TN_LOOPS_FORMAT(w, "%" PRId64, grain);
  return TN_LOOPS_FORMAT(w, "((tn_index)tn_min_i64(%s, %" PRId64 ") & -%" PRId64 ")", left, most_cols, grain & -grain);
}

static void open_lanes(tn_loop_writer *w, const tn_cpu_work *inside, const char *end) {
  if (end) tn_print_open(w->printer, "for (tn_index lane = 0; lane < %s - run; lane++)", end);
  if (!end) tn_print_open(w->printer, "for (tn_index lane = 0; lane < %d; lane++)", TN_PARTIAL_LANES);
  if (!end && tn_cpu_find_functions(w->kernel, &inside->needed).count > 0) { /* see tn_pace in prelude.h */
    tn_print_line(w->printer, "paces[lane] = (tn_pace)lane;");
    w->has_paces = true;
  }
  tn_print_line(w->printer, "const tn_index col = run + lane;");
  tn_cpu_bind_axis(w->printer, TN_COL_AXIS, "col");
  tn_loops_read_stash(w, &inside->needed);
  tn_loops_prepare_loads(w, inside);
}

static void close_lanes(tn_loop_writer *w, const tn_col_task *task) {
  const char *slot = w->tiling->reduces_cols ? "[lane]" : TN_POINT_SLOT;
  TN_FOR_EACH (array, task->filled)
    tn_print_line(w->printer, "%s = %s;", array->element, tn_print_value(w->printer, array->expr));
  if (task->adds) tn_partials_add(&w->point, task->phase, slot);
  TN_FOR_EACH (i, task->work.fields) {
    const char *value = tn_print_value(w->printer, w->kernel->stores.at[*i].value);
    tn_print_line(w->printer, "%s = %s;", tn_loops_format_field(w, w->records.stores[*i]), value);
  }
  tn_vector_store(&w->point, &task->work);
  if (task->starts) tn_partials_start(&w->point, task->phase, slot);
  tn_print_close(w->printer);
}

void tn_loops_write_lanes(tn_loop_writer *w, const tn_col_task *task, const char *end) {
  tn_print_line(w->printer, "TN_INDEPENDENT");
  open_lanes(w, &task->work, end);
  close_lanes(w, task);
}

void tn_loops_fill_cols(tn_loop_writer *w, tn_stash arrays, const char *end) {
  tn_col_task task = {.filled = arrays};
  TN_FOR_EACH (array, arrays) TN_PUSH(w->kernel->arena, task.work.needed, array->expr);
  if (arrays.count > 0) tn_loops_write_lanes(w, &task, end);
}

static const char *find_array(const tn_stash *stash, tn_id expr) {
  TN_FOR_EACH (stashed, *stash) {
    if (stashed->expr == expr) return stashed->array;
  }
  return NULL;
}

static void open_unconditional_lanes(tn_loop_writer *w, const tn_col_task *task, const tn_stash *conditions) {
  tn_print_line(w->printer, "TN_UNROLL");
  open_lanes(w, &task->work, "stop");
  TN_FOR_EACH (condition, *conditions) tn_print_bind(w->printer, condition->expr, "1");
}

/* An update of the element that the last one wrote waits for that store. So in a part with long segments of equal
 * indices, as sorted ones have, an element stays in a register until its segment ends. */
static void write_segments(tn_loop_writer *w, const tn_col_task *task, const tn_stash *conditions) {
  const tn_store *store = task->work.stores.at;
  tn_dtype dtype = tn_expr_dtype(w->kernel, store->value);
  tn_id previous = tn_expr_find(
      w->kernel,
      (tn_expr){.op = TN_EXPR_PREVIOUS, .dtype = dtype, .operands = {store->index}, .number = store->buffer});
  const char *indices = find_array(&w->stash, store->index);
  if (task->work.stores.count > 1 || !tn_kernel_reads_previous(w->kernel) || !indices ||
      !find_array(conditions, store->guard))
    return;
  const char *element = TN_LOOPS_FORMAT(w, "b%u[at]", store->buffer);
  tn_print_line(w->printer, "tn_index segments = 1;");
  tn_print_line(w->printer, "for (tn_index i = 1; i < stop - run; i++) segments += %s[i] != %s[i - 1];", indices,
                indices);
  tn_print_open(w->printer, "if (all_hold && segments * %d <= stop - run)", LEAST_SEGMENT_COLS);
  tn_print_line(w->printer, "tn_index at = %s[0];", indices);
  tn_print_line(w->printer, "tn_%s held = %s;", tn_c_type(dtype), element);
  open_unconditional_lanes(w, task, conditions);
  tn_print_line(w->printer, "if (%s[lane] != at) %s = held, at = %s[lane], held = %s;", indices, element, indices,
                element);
  tn_print_bind(w->printer, previous, "held");
  tn_print_line(w->printer, "held = %s;", tn_print_value(w->printer, store->value));
  tn_print_close(w->printer);
  tn_print_line(w->printer, "%s = held;", element);
  tn_print_line(w->printer, "continue;");
  tn_print_close(w->printer);
}

/* Colliding stores go one at a time, so vectors compute what they need ahead. Their conditions mostly say that the
 * indices are in range, and a part where all of those hold tests none. */
static void stage_stores(tn_loop_writer *w, const tn_col_task *task) {
  tn_ids inputs = tn_cpu_find_store_inputs(w->kernel, &task->work);
  tn_stash staged = {0}, conditions = {0};
  TN_FOR_EACH (id, inputs) tn_loops_declare(w, &staged, "staged", *id, TN_TOKEN, TN_PART_COLS, "lane");
  tn_loops_fill_cols(w, staged, "stop");
  tn_loops_add_to_stash(w, staged);
  TN_FOR_EACH (input, staged) {
    if (tn_expr_dtype(w->kernel, input->expr) == TN_BOOL) TN_PUSH(w->kernel->arena, conditions, *input);
  }
  if (conditions.count == 0) return;
  tn_print_line(w->printer, "tn_u32 all_hold = 1;");
  TN_FOR_EACH (condition, conditions)
    tn_print_line(w->printer, "for (tn_index i = 0; i < stop - run; i++) all_hold &= %s[i];", condition->array);
  write_segments(w, task, &conditions);
  tn_print_open(w->printer, "if (all_hold)");
  open_unconditional_lanes(w, task, &conditions);
  close_lanes(w, task);
  tn_print_line(w->printer, "continue;");
  tn_print_close(w->printer);
}

/* Goes from `run` to `end`. Calls of the library and the inputs of colliding stores are computed a part of the row
 * ahead. */
static void write_runs(tn_loop_writer *w, const tn_col_task *task, const char *end) {
  const tn_cpu_work *inside = &task->work;
  bool collides = w->kernel->stores_collide && !tn_store_is_by_rows(w->kernel, &w->kernel->stores.at[0]);
  bool has_parts = collides || tn_loops_find(w, &inside->needed, tn_loops_is_col_call).count > 0;
  uint32_t outer_count = w->stash.count;
  if (has_parts) {
    tn_print_open(w->printer, "for (tn_index stop; run < %s; run = stop)", end);
    tn_print_line(w->printer, "stop = run + %s;",
                  tn_loops_format_cols(w, TN_PART_COLS, TN_LOOPS_FORMAT(w, "%s - run", end)));
    tn_loops_make_calls(w, inside, "stop");
    if (collides && w->tiling->col_count >= TN_PARTIAL_LANES) stage_stores(w, task);
  } else if (tn_cpu_find_functions(w->kernel, &inside->needed).count > 0) {
    tn_print_open(w->printer, "for (; run <= %s - %d; run += %d)", end, TN_PARTIAL_LANES, TN_PARTIAL_LANES);
    tn_loops_write_lanes(w, task, NULL);
    tn_print_close(w->printer);
    if (w->grain_cols % TN_PARTIAL_LANES == 0) return;
  }
  if (!collides) tn_print_line(w->printer, "TN_INDEPENDENT");
  open_lanes(w, inside, has_parts ? "stop" : end);
  close_lanes(w, task);
  if (has_parts) tn_print_close(w->printer);
  w->stash.count = outer_count;
}

/* A checked load is slow, and GCC often leaves its whole loop scalar. So nearly every row has a loop with no checks,
 * and only the rest have them. */
void tn_loops_visit_cols(tn_loop_writer *w, const tn_col_task *task, const char *first, const char *end) {
  tn_print_invariants(w->printer, &task->work.needed, tn_axis_only(TN_COL_AXIS));
  tn_print_line(w->printer, "run = %s;", first);
  if (tn_loops_shift_loads(w, &task->work, end)) {
    tn_print_open(w->printer, "if (fits)");
    write_runs(w, task, end);
    tn_print_line(w->printer, "run = %s;", end);
    tn_print_close(w->printer);
    tn_print_close(w->printer);
    w->unchecked = (tn_ids){0};
  }
  write_runs(w, task, end);
}
