#include "cpu/source.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "cpu/records.h"
#include "kernel/interpreter/instruction.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

/* A compiled kernel keeps its arrays on the stack, which may be the host's. */
enum { MOST_STACK_BYTES = 49152 };

enum {
  LONGEST_SHUFFLED_STRIDE = 8,
  STAGED_COLS = 256,
  LEAST_SAVED_DEPTH = 8,
  MOST_HOISTED = 16,
  LEAST_STRIP_COLS = 16,
  MOST_STRIP_COLS = 128,
  STRIP_BYTES = 24 << 10,               /* of records and running results, which stay in the first-level cache */
  MOST_CALLING_POINTS = 8,              /* each calls the library, which the interpreter calls once for a vector */
  LEAST_STREAMED_BYTES = 8 << 20,       /* of an array that comes from memory and not from a cache */
  LEAST_PREFETCHED_ROW_BYTES = 8 << 10, /* so that its parts are pages apart */
  MOST_PREFETCHED_ROW_BYTES = 128 << 10,
  AHEAD_BYTES = 4096,
};

/* A costly value that one phase computes for the whole row, and later ones read. */
typedef struct {
  tn_id expr;
  int phase;
} kept_value;

typedef struct {
  tn_kernel *kernel;
  const tn_tile_grid *tiling;
  tn_isa isa;
  tn_arena *arena;
  tn_printer printer;
  TN_VEC(kept_value) kept;
  tn_ids unchecked; /* loads that a shift keeps inside their buffers along the row in hand */
  tn_ids staged;    /* values that wait in arrays, whose first element is for the column `staged_from` */
  tn_ids called;    /* results of the library and what led to them, which wait in arrays whose first element is for the
                       column `run` */
  tn_ids hoisted;   /* values that no step changes, which wait in arrays with an element for each point */
  tn_records records;
  uint32_t ready_records;
  int64_t strip_cols; /* a tile is computed in strips of so many columns */
  int64_t grain_cols; /* divides the width of every strip */
  tn_cpu_module *module;
  int64_t stack_bytes;
  bool has_paces;
} writer;

static const char *type_of(const writer *w, tn_id expr) { return tn_c_type(tn_expr_dtype(w->kernel, expr)); }

static void bind_supplied(writer *w, tn_expr_op op, uint32_t reduction, const char *name) {
  tn_id id = tn_reduction_find_supplied(w->kernel, op, reduction);
  if (id != TN_NO_ID) tn_print_bind(&w->printer, id, name);
}

static void open_rows(writer *w) {
  tn_print_open(&w->printer, "for (tn_index row = first_row; row < end_row; row++)");
  tn_cpu_bind_axis(&w->printer, TN_ROW_AXIS, "row");
}

/* Whether each column takes a function such as exp, and so gains from tn_pace in prelude.h. */
static bool is_long(const writer *w, const tn_cpu_work *inside) {
  const bool *is_needed = tn_kernel_find_needed(w->kernel, &inside->needed, w->arena);
  bool found = false;
  for (tn_id id = 0; id < w->kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(w->kernel, id);
    found |= is_needed[id] && tn_expr_op_is(expr->op, TN_LIBRARY) && expr->axes & tn_axis_only(TN_COL_AXIS);
  }
  return found;
}

/* 0 if it has none. */
static int64_t col_stride_of(const writer *w, const tn_expr *load) {
  int64_t stride;
  return tn_index_stride(w->kernel, load->operands[0], TN_COL_AXIS, &stride) ? stride : 0;
}

/* The loads that take even steps along a row. */
static tn_ids find_strided_loads(const writer *w, const tn_cpu_work *inside) {
  const bool *is_needed = tn_kernel_find_needed(w->kernel, &inside->needed, w->arena);
  tn_ids loads = {0};
  for (tn_id id = 0; id < w->kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(w->kernel, id);
    if (is_needed[id] && expr->op == TN_EXPR_LOAD && col_stride_of(w, expr) != 0 && !tn_is_field(&w->records, id))
      TN_PUSH(w->arena, loads, id);
  }
  return loads;
}

/* See TN_HIDE in prelude.h. */
static void hide_long_strides(writer *w, const tn_cpu_work *inside) {
  tn_ids loads = find_strided_loads(w, inside);
  for (uint32_t i = 0; i < loads.count; i++) {
    const tn_expr *load = tn_expr_at(w->kernel, loads.at[i]);
    int64_t stride = col_stride_of(w, load);
    if (stride >= -1 && stride <= LONGEST_SHUFFLED_STRIDE) continue;
    tn_id index = load->operands[0], col = tn_index_of_axis(w->kernel, TN_COL_AXIS);
    tn_print_value(&w->printer, index); /* which says how wide an index must be */
    const char *first = tn_print_value(&w->printer, tn_index_scale_add(w->kernel, -stride, col, index));
    tn_print_bind(&w->printer, index, tn_arena_format(w->arena, "(%s + col * (%" PRId64 " * one))", first, stride));
  }
}

static void print_unchecked_loads(writer *w) {
  for (uint32_t i = 0; i < w->unchecked.count; i++) {
    tn_id id = w->unchecked.at[i];
    const tn_expr *load = tn_expr_at(w->kernel, id);
    const char *index = tn_print_value(&w->printer, load->operands[0]), *name = tn_print_new_name(&w->printer);
    tn_print_line(&w->printer, "const tn_%s %s = (args->b%" PRId64 " + shift%u)[%s];", type_of(w, id), name,
                  load->number, id, index);
    tn_print_bind(&w->printer, id, name);
  }
}

/* The selects that pad unchecked loads, where a whole row is inside or outside. */
static tn_ids find_row_padding(const writer *w, const tn_cpu_work *inside) {
  const bool *is_needed = tn_kernel_find_needed(w->kernel, &inside->needed, w->arena);
  tn_ids found = {0};
  for (tn_id id = 0; id < w->kernel->exprs.count; id++) {
    if (!is_needed[id] || tn_expr_at(w->kernel, id)->op != TN_EXPR_SELECT) continue;
    const tn_id *in = tn_expr_at(w->kernel, id)->operands;
    bool is_loaded = tn_ids_find(&w->unchecked, in[1]) != TN_NO_ID || tn_ids_find(&found, in[1]) != TN_NO_ID;
    tn_axis_set axes = tn_expr_at(w->kernel, in[0])->axes | tn_expr_at(w->kernel, in[2])->axes;
    if (is_loaded && !(axes & tn_axis_only(TN_COL_AXIS))) TN_PUSH(w->arena, found, id);
  }
  return found;
}

/* See tn_blend in prelude.h. For a lone select the compiler copies the loop, which is faster still. */
static void blend_row_padding(writer *w, const tn_cpu_work *inside) {
  tn_printer *printer = &w->printer;
  tn_ids selects = find_row_padding(w, inside);
  if (selects.count < 2) return;
  for (uint32_t i = 0; i < selects.count; i++) {
    tn_expr select = *tn_expr_at(w->kernel, selects.at[i]);
    const char *in[3];
    for (int k = 0; k < 3; k++) in[k] = tn_print_value(printer, select.operands[k]);
    const char *name = tn_print_new_name(printer), *type = type_of(w, selects.at[i]);
    tn_print_line(printer, "tn_%s %s = tn_blend_%s(%s, %s, %s);", type, name, type, in[0], in[1], in[2]);
    tn_print_bind(printer, selects.at[i], name);
  }
}

static const char *format_field(writer *w, tn_field field) {
  return tn_arena_format(w->arena, "record%u[%s][col - first_col]", field.record,
                         tn_print_value(&w->printer, field.index));
}

static void load_fields(writer *w, const tn_cpu_work *inside) {
  const bool *is_needed = tn_kernel_find_needed(w->kernel, &inside->needed, w->arena);
  for (tn_id id = 0; id < w->records.expr_count; id++) {
    if (!is_needed[id] || w->records.loads[id].record >= w->ready_records) continue;
    const char *field = format_field(w, w->records.loads[id]), *name = tn_print_new_name(&w->printer);
    tn_print_line(&w->printer, "const tn_%s %s = %s;", type_of(w, id), name, field);
    tn_print_bind(&w->printer, id, name);
  }
}

static const char *const POINT = "[row - first_row][col - first_col]";

static void load_hoisted(writer *w) {
  for (const tn_id *id = w->hoisted.at; id != w->hoisted.at + w->hoisted.count; id++) {
    const char *name = tn_print_new_name(&w->printer);
    tn_print_line(&w->printer, "const tn_%s %s = hoisted%u%s;", type_of(w, *id), name, *id, POINT);
    tn_print_bind(&w->printer, *id, name);
  }
}

static void print_stores(writer *w, const tn_cpu_work *inside) {
  for (const tn_id *i = inside->fields.at; i != inside->fields.at + inside->fields.count; i++) {
    const char *value = tn_print_value(&w->printer, w->kernel->stores.at[*i].value);
    tn_print_line(&w->printer, "%s = %s;", format_field(w, w->records.stores[*i]), value);
  }
  tn_print_stores(&w->printer, inside->stores.at, inside->stores.count, false);
}

static bool cols_collide(const writer *w) {
  return w->kernel->stores_collide && !tn_store_is_by_rows(w->kernel, &w->kernel->stores.at[0]);
}

/* Opens a loop along the columns from `run` on: a whole run of them, or else up to `end`. */
static void open_lanes_in_order(writer *w, const tn_cpu_work *inside, const char *end) {
  tn_printer *printer = &w->printer;
  if (end) tn_print_open(printer, "for (tn_index lane = 0; lane < %s - run; lane++)", end);
  if (!end) tn_print_open(printer, "for (tn_index lane = 0; lane < %d; lane++)", TN_PARTIAL_LANES);
  if (!end && is_long(w, inside)) {
    tn_print_line(printer, "paces[lane] = (tn_pace)lane;");
    w->has_paces = true;
  }
  tn_print_line(printer, "const tn_index col = run + lane;");
  tn_cpu_bind_axis(&w->printer, TN_COL_AXIS, "col");
  if (w->ready_records > 0) load_fields(w, inside);
  load_hoisted(w);
  hide_long_strides(w, inside);
  print_unchecked_loads(w);
  for (uint32_t i = 0; i < w->staged.count; i++) {
    tn_print_bind(printer, w->staged.at[i], tn_arena_format(w->arena, "staged%u[col - staged_from]", w->staged.at[i]));
  }
  for (uint32_t i = 0; i < w->called.count; i++) {
    tn_id id = w->called.at[i];
    tn_print_bind(printer, id, tn_arena_format(w->arena, "(tn_%s)called%u_0[lane]", type_of(w, id), id));
  }
  if (w->unchecked.count > 0) blend_row_padding(w, inside);
}

/* The same, for columns that do not depend on each other. */
static void open_lanes(writer *w, const tn_cpu_work *inside, const char *end) {
  tn_print_line(&w->printer, "TN_INDEPENDENT");
  open_lanes_in_order(w, inside, end);
}

/* Computes values from `run` to `end`, which is at most `most_cols` on, for the loops that follow in this scope. */
static void stage(writer *w, tn_ids values, const char *end, int64_t most_cols) {
  if (values.count == 0) return;
  tn_printer *printer = &w->printer;
  for (uint32_t i = 0; i < values.count; i++) {
    const tn_expr *value = tn_expr_at(w->kernel, values.at[i]);
    tn_dtype dtype = value->dtype == TN_BOOL ? TN_U32 : value->dtype; /* or GCC would take 64 lanes at a time */
    const char *type = tn_expr_op_is(value->op, TN_INDEX) ? "index" : tn_c_type(dtype);
    tn_print_line(printer, "tn_%s staged%u[%" PRId64 "];", type, values.at[i], most_cols);
    w->stack_bytes += most_cols * tn_dtype_bytes(dtype);
  }
  tn_print_line(printer, "const tn_index staged_from = run;");
  open_lanes(w, &(tn_cpu_work){.needed = values}, end);
  for (uint32_t i = 0; i < values.count; i++)
    tn_print_line(printer, "staged%u[lane] = %s;", values.at[i], tn_print_value(printer, values.at[i]));
  tn_print_close(printer);
  w->staged = values;
}

static tn_ids find_col_calls(const writer *w, const tn_cpu_work *inside) {
  bool *is_known = TN_NEW(w->arena, bool, w->kernel->exprs.count);
  for (uint32_t i = 0; i < w->hoisted.count; i++) is_known[w->hoisted.at[i]] = true;
  const bool *is_needed = tn_kernel_find_missing(w->kernel, &inside->needed, is_known, w->arena);
  tn_ids found = {0};
  for (tn_id id = 0; id < w->kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(w->kernel, id);
    if (is_needed[id] && tn_cpu_is_called(expr) && expr->axes & tn_axis_only(TN_COL_AXIS)) TN_PUSH(w->arena, found, id);
  }
  return found;
}

static void bind_point(writer *w, int phase);

/* What a call's operands have in common with the rest of the work, unless it is just loaded or is cheap to compute. */
static tn_ids find_shared_values(const writer *w, const tn_ids *operands, const tn_cpu_work *inside, tn_id call) {
  const tn_kernel *kernel = w->kernel;
  bool *is_known = TN_NEW(w->arena, bool, kernel->exprs.count);
  for (uint32_t i = 0; i < w->called.count; i++) is_known[w->called.at[i]] = true;
  const bool *is_early = tn_kernel_find_missing(kernel, operands, is_known, w->arena);
  is_known[call] = true;
  const bool *is_late = tn_kernel_find_missing(kernel, &inside->needed, is_known, w->arena);
  int64_t *depths = TN_NEW(w->arena, int64_t, kernel->exprs.count);
  tn_ids wanted = {0}, shared = {0};
  for (uint32_t i = 0; i < inside->needed.count; i++) TN_PUSH(w->arena, wanted, inside->needed.at[i]);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    for (int i = 0; i < tn_expr_child_count(expr); i++) {
      tn_id child = tn_expr_child(expr, i);
      if (is_early[id] && expr->axes & tn_axis_only(TN_COL_AXIS)) depths[id] = tn_max(depths[id], depths[child] + 1);
      if (is_late[id] && !is_early[id]) TN_PUSH(w->arena, wanted, child);
    }
  }
  for (uint32_t i = 0; i < wanted.count; i++) {
    if (depths[wanted.at[i]] >= LEAST_SAVED_DEPTH && tn_dtype_is(tn_expr_dtype(kernel, wanted.at[i]), TN_CLASS_FLOAT))
      tn_ids_include(w->arena, &shared, wanted.at[i]);
  }
  return shared;
}

/* Calls the library on whole vectors, from `run` to `end`, for the loops that follow in this scope. */
static void make_calls(writer *w, int phase, const tn_cpu_work *inside, const char *end) {
  tn_printer *printer = &w->printer;
  tn_ids calls = find_col_calls(w, inside);
  for (uint32_t i = 0; i < calls.count; i++) {
    tn_id id = calls.at[i];
    tn_expr expr = *tn_expr_at(w->kernel, id);
    tn_cpu_call own = tn_cpu_find_call(w->module, &expr);
    uint32_t count = (uint32_t)tn_expr_ops[expr.op].operand_count;
    int64_t cols = tn_min(STAGED_COLS, tn_round_up(w->strip_cols, TN_PARTIAL_LANES));
    for (uint32_t k = 0; k < count; k++)
      tn_print_line(printer, "tn_%s called%u_%u[%" PRId64 "];", own.type, id, k, cols);
    w->stack_bytes += count * cols * (int64_t)sizeof(double);
    tn_ids operands = {expr.operands, count, count}, shared = find_shared_values(w, &operands, inside, id);
    int64_t room = (MOST_STACK_BYTES / 2 - w->stack_bytes) / (cols * (int64_t)sizeof(double));
    shared.count = (uint32_t)tn_clamp(room, 0, shared.count);
    for (uint32_t k = 0; k < shared.count; k++)
      tn_print_line(printer, "tn_%s called%u_0[%" PRId64 "];", type_of(w, shared.at[k]), shared.at[k], cols);
    w->stack_bytes += shared.count * cols * (int64_t)sizeof(double);
    open_lanes(w, &(tn_cpu_work){.needed = operands}, end);
    if (!w->tiling->reduces_cols) bind_point(w, phase);
    for (uint32_t k = 0; k < count; k++)
      tn_print_line(printer, "called%u_%u[lane] = %s;", id, k, tn_print_value(printer, expr.operands[k]));
    for (uint32_t k = 0; k < shared.count; k++)
      tn_print_line(printer, "called%u_0[lane] = %s;", shared.at[k], tn_print_value(printer, shared.at[k]));
    tn_print_close(printer);
    for (uint32_t k = 0; k < shared.count; k++) TN_PUSH(w->arena, w->called, shared.at[k]);
    tn_print_line(printer, "tn_call_all_%s(calls[%u], called%u_0, called%u_%u, %s - run);", own.form, own.position, id,
                  id, count - 1, end);
    TN_PUSH(w->arena, w->called, id);
  }
}

/* The width of a part of a row that is cut every `most_cols`. The compiler adds two more copies of a loop for its tail,
 * unless it can see that there is none. */
static const char *format_cols(const writer *w, int64_t most_cols, const char *left) {
  int64_t grain = tn_gcd(w->grain_cols, most_cols);
  if (grain == most_cols) return tn_arena_format(w->arena, "%" PRId64, grain);
  return tn_arena_format(w->arena, "((tn_index)tn_min_i64(%s, %" PRId64 ") & -%" PRId64 ")", left, most_cols,
                         grain & -grain);
}

/* Prints what one column does, in a loop that `open_lanes` has opened. */
typedef void col_writer(writer *w, int phase, const tn_cpu_work *inside);

/* The staged conditions of a scatter mostly say that its indices are in range. A part where all hold tests none. */
static void write_unguarded(writer *w, int phase, const tn_cpu_work *inside, col_writer *write) {
  tn_printer *printer = &w->printer;
  tn_ids conditions = {0};
  for (uint32_t i = 0; i < w->staged.count; i++) {
    if (tn_expr_dtype(w->kernel, w->staged.at[i]) == TN_BOOL) TN_PUSH(w->arena, conditions, w->staged.at[i]);
  }
  if (conditions.count == 0) return;
  tn_print_line(printer, "tn_u32 all_hold = 1;");
  for (uint32_t i = 0; i < conditions.count; i++)
    tn_print_line(printer, "for (tn_index i = 0; i < stop - run; i++) all_hold &= staged%u[i];", conditions.at[i]);
  tn_print_open(printer, "if (all_hold)");
  tn_print_line(printer, "TN_UNROLL");
  open_lanes_in_order(w, inside, "stop");
  for (uint32_t i = 0; i < conditions.count; i++) tn_print_bind(printer, conditions.at[i], "1");
  write(w, phase, inside);
  tn_print_close(printer);
  tn_print_line(printer, "continue;");
  tn_print_close(printer);
}

/* Calls of the library are made a part of the row ahead. So is what colliding stores need, which go one at a time. */
static void write_in_parts(writer *w, int phase, const tn_cpu_work *inside, const char *end, col_writer *write) {
  tn_printer *printer = &w->printer;
  tn_ids outer = w->staged;
  tn_print_open(printer, "for (tn_index stop; run < %s; run = stop)", end);
  tn_print_line(printer, "stop = run + %s;", format_cols(w, STAGED_COLS, tn_arena_format(w->arena, "%s - run", end)));
  make_calls(w, phase, inside, "stop");
  if (cols_collide(w) && w->tiling->col_count >= TN_PARTIAL_LANES)
    stage(w, tn_cpu_find_store_inputs(w->kernel, inside), "stop", STAGED_COLS);
  if (w->staged.at != outer.at) write_unguarded(w, phase, inside, write);
  (cols_collide(w) ? open_lanes_in_order : open_lanes)(w, inside, "stop");
  write(w, phase, inside);
  tn_print_close(printer);
  tn_print_close(printer);
  w->staged = outer;
  w->called = (tn_ids){0};
}

/* Goes along a row from `run` to `end`. */
static void write_runs(writer *w, int phase, const tn_cpu_work *inside, const char *end, col_writer *write) {
  tn_printer *printer = &w->printer;
  if (cols_collide(w) || find_col_calls(w, inside).count > 0) {
    write_in_parts(w, phase, inside, end, write);
    return;
  }
  if (is_long(w, inside)) {
    tn_print_open(printer, "for (; run <= %s - %d; run += %d)", end, TN_PARTIAL_LANES, TN_PARTIAL_LANES);
    open_lanes(w, inside, NULL);
    write(w, phase, inside);
    tn_print_close(printer);
    tn_print_close(printer);
    if (w->grain_cols % TN_PARTIAL_LANES == 0) return;
  }
  open_lanes(w, inside, end);
  write(w, phase, inside);
  tn_print_close(printer);
}

static tn_ids find_checked_loads(writer *w, const tn_cpu_work *inside) {
  tn_ids loads = find_strided_loads(w, inside), checked = {0};
  for (uint32_t i = 0; i < loads.count; i++) {
    const tn_expr *load = tn_expr_at(w->kernel, loads.at[i]);
    tn_id check = tn_expr_within(w->kernel, load->operands[0], w->kernel->buffers.at[load->number].elements);
    if (!tn_expr_is_bits(w->kernel, check, 1)) TN_PUSH(w->arena, checked, loads.at[i]);
  }
  return checked;
}

/* Defines `fits`, which is false if some load crosses an end of its buffer between `run` and `end`. */
static void print_shifts(writer *w, tn_ids loads, const char *end) {
  tn_printer *printer = &w->printer;
  tn_print_line(printer, "bool fits = true;");
  for (uint32_t i = 0; i < loads.count; i++) tn_print_line(printer, "tn_i64 shift%u;", loads.at[i]);
  tn_print_open(printer, "%s", "");
  tn_cpu_bind_axis(&w->printer, TN_COL_AXIS, "run");
  for (uint32_t i = 0; i < loads.count; i++) {
    const tn_expr *load = tn_expr_at(w->kernel, loads.at[i]);
    tn_print_line(printer, "fits &= tn_find_shift(%s, (tn_i64)%" PRId64 " * (%s - 1 - run), %" PRId64 ", &shift%u);",
                  tn_print_value(printer, load->operands[0]), col_stride_of(w, load), end,
                  w->kernel->buffers.at[load->number].elements, loads.at[i]);
  }
  tn_print_close(printer);
}

/* Goes along a row from `first` to `end`, after computing what does not vary along it. A checked load is slow, and GCC
 * often leaves its whole loop scalar. So nearly every row has a loop with no checks, and only the rest have them. */
static void visit_cols(writer *w, int phase, const tn_cpu_work *inside, const char *first, const char *end,
                       col_writer *write) {
  tn_printer *printer = &w->printer;
  tn_print_invariants(printer, &inside->needed, tn_axis_only(TN_COL_AXIS));
  tn_print_line(printer, "run = %s;", first);
  w->unchecked = find_checked_loads(w, inside);
  if (w->unchecked.count > 0) {
    tn_print_open(printer, "%s", "");
    print_shifts(w, w->unchecked, end);
    tn_print_open(printer, "if (fits)");
    write_runs(w, phase, inside, end, write);
    tn_print_line(printer, "run = %s;", end);
    tn_print_close(printer);
    tn_print_close(printer);
    w->unchecked = (tn_ids){0};
  }
  write_runs(w, phase, inside, end, write);
}

/* Combines two elements of each reduction's `parts` into the first. With no second, it takes the reduction's value. */
static void combine(writer *w, int phase, const char *left_suffix, const char *right_suffix) {
  const tn_kernel *kernel = w->kernel;
  TN_FOR_REDUCTIONS (kernel, phase, r) {
    bind_supplied(w, TN_EXPR_LEFT, r, tn_arena_format(w->arena, "parts%u%s", r, left_suffix));
    bind_supplied(w, TN_EXPR_RIGHT, r,
                  right_suffix ? tn_arena_format(w->arena, "parts%u%s", r, right_suffix)
                               : tn_print_value(&w->printer, kernel->reductions.at[r].value));
  }
  TN_FOR_REDUCTIONS (kernel, phase, r) tn_print_value(&w->printer, kernel->reductions.at[r].combined);
  TN_FOR_REDUCTIONS (kernel, phase, r) {
    tn_print_line(&w->printer, "parts%u%s = %s;", r, left_suffix,
                  tn_print_value(&w->printer, kernel->reductions.at[r].combined));
  }
}

static void start_parts(writer *w, int phase, const char *suffix) {
  TN_FOR_REDUCTIONS (w->kernel, phase, r) {
    tn_print_line(&w->printer, "parts%u%s = %s;", r, suffix,
                  tn_print_value(&w->printer, w->kernel->reductions.at[r].init));
  }
}

static bool has_reductions(const writer *w, int phase) { return phase < tn_kernel_last_phase(w->kernel); }

/* Reductions along the columns. */

static void find_kept(writer *w) {
  const tn_kernel *kernel = w->kernel;
  int *first = TN_NEW(w->arena, int, kernel->exprs.count), *last = TN_NEW(w->arena, int, kernel->exprs.count);
  for (int phase = 0; phase <= tn_kernel_last_phase(kernel); phase++) {
    tn_cpu_work inside = tn_cpu_gather_work(w->kernel, &w->records, phase, false);
    const bool *is_needed = tn_kernel_find_needed(kernel, &inside.needed, w->arena);
    for (tn_id id = 0; id < kernel->exprs.count; id++) {
      if (is_needed[id] && first[id] == 0) first[id] = phase + 1;
      if (is_needed[id]) last[id] = phase + 1;
    }
  }
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (first[id] == last[id] || !tn_expr_op_is(expr->op, TN_LIBRARY) || !(expr->axes & tn_axis_only(TN_COL_AXIS)))
      continue;
    int64_t size_bytes = w->tiling->col_count * tn_dtype_bytes(expr->dtype);
    if (w->stack_bytes + size_bytes > MOST_STACK_BYTES) continue;
    w->stack_bytes += size_bytes;
    TN_PUSH(w->arena, w->kept, {id, first[id] - 1});
    tn_print_line(&w->printer, "tn_%s kept%u[%" PRId64 "];", type_of(w, id), id, w->tiling->col_count);
  }
}

static void write_lane(writer *w, int phase, const tn_cpu_work *inside) {
  for (uint32_t i = 0; i < w->kept.count; i++) {
    tn_id id = w->kept.at[i].expr;
    if (w->kept.at[i].phase < phase) tn_print_bind(&w->printer, id, tn_arena_format(w->arena, "kept%u[col]", id));
    if (w->kept.at[i].phase == phase)
      tn_print_line(&w->printer, "kept%u[col] = %s;", id, tn_print_value(&w->printer, id));
  }
  combine(w, phase, "[lane]", NULL);
  tn_print_stores(&w->printer, inside->stores.at, inside->stores.count, false);
}

static bool is_streamed(const writer *w, const tn_expr *load) {
  int64_t element_bytes = tn_dtype_bytes(load->dtype), cols = w->tiling->col_count, row_stride;
  if (cols * element_bytes < LEAST_PREFETCHED_ROW_BYTES || cols * element_bytes > MOST_PREFETCHED_ROW_BYTES)
    return false;
  return w->kernel->buffers.at[load->number].elements * element_bytes >= LEAST_STREAMED_BYTES &&
         tn_index_stride(w->kernel, load->operands[0], TN_ROW_AXIS, &row_stride) && row_stride == cols &&
         col_stride_of(w, load) == 1;
}

/* One stream of loads cannot keep memory busy. So a run asks for as many lines of the next row as it reads of its own,
 * each from another part of that row. On Zen 5 that is a tenth slower than asking for its own lines a page ahead, so
 * AVX-512 does that. */
static void prefetch_rows(writer *w, const tn_cpu_work *inside) {
  const bool *is_needed = tn_kernel_find_needed(w->kernel, &inside->needed, w->arena);
  for (tn_id id = 0, count = w->kernel->exprs.count; id < count; id++) {
    tn_expr load = *tn_expr_at(w->kernel, id);
    if (!is_needed[id] || load.op != TN_EXPR_LOAD || !is_streamed(w, &load)) continue;
    int64_t cols = w->tiling->col_count, element_bytes = tn_dtype_bytes(load.dtype);
    int64_t parts = tn_ceil_div(TN_PARTIAL_LANES * element_bytes, TN_CACHE_LINE_BYTES);
    bool is_linear = w->isa >= TN_ISA_AVX512;
    tn_print_open(&w->printer, "for (int part = 0; part < %" PRId64 "; part++)", parts);
    tn_cpu_bind_axis(&w->printer, TN_COL_AXIS,
                     is_linear ? "run" : tn_arena_format(w->arena, "(run / %" PRId64 ")", parts));
    const char *index = tn_print_value(&w->printer, load.operands[0]);
    tn_print_line(&w->printer, "__builtin_prefetch(args->b%" PRId64 " + %s + %" PRId64 " + part * %" PRId64 ");",
                  load.number, index, is_linear ? AHEAD_BYTES / element_bytes : cols,
                  (is_linear ? TN_PARTIAL_LANES : cols) / parts);
    tn_print_close(&w->printer);
  }
}

static const char *row_end(const writer *w) { return tn_arena_format(w->arena, "%" PRId64, w->tiling->col_count); }

/* A whole run, or else up to `end`. */
static void reduce_run(writer *w, int phase, const tn_cpu_work *inside, const char *end) {
  make_calls(w, phase, inside, end ? end : tn_arena_format(w->arena, "run + %d", TN_PARTIAL_LANES));
  open_lanes(w, inside, end);
  write_lane(w, phase, inside);
  tn_print_close(&w->printer);
  w->called = (tn_ids){0};
}

static void reduce_cols(writer *w, int phase, const tn_cpu_work *inside) {
  tn_printer *printer = &w->printer;
  int64_t cols = w->tiling->col_count, whole = cols / TN_PARTIAL_LANES * TN_PARTIAL_LANES;
  TN_FOR_REDUCTIONS (w->kernel, phase, r)
    tn_print_line(printer, "tn_%s parts%u[%d];", type_of(w, w->kernel->reductions.at[r].value), r, TN_PARTIAL_LANES);
  tn_print_open(printer, "for (int lane = 0; lane < %d; lane++)", TN_PARTIAL_LANES);
  start_parts(w, phase, "[lane]");
  tn_print_close(printer);
  tn_print_invariants(printer, &inside->needed, tn_axis_only(TN_COL_AXIS));
  tn_print_open(printer, "for (run = 0; run < %" PRId64 "; run += %d)", whole, TN_PARTIAL_LANES);
  if (phase == 0) prefetch_rows(w, inside);
  reduce_run(w, phase, inside, NULL);
  tn_print_close(printer);
  if (whole < cols) {
    tn_print_open(printer, "%s", "");
    reduce_run(w, phase, inside, row_end(w));
    tn_print_close(printer);
  }
  for (int half = TN_PARTIAL_LANES / 2; half > 0; half /= 2) {
    tn_print_line(printer, "TN_INDEPENDENT");
    tn_print_open(printer, "for (int lane = 0; lane < %d; lane++)", half);
    combine(w, phase, "[lane]", tn_arena_format(w->arena, "[%d + lane]", half));
    tn_print_close(printer);
  }
  TN_FOR_REDUCTIONS (w->kernel, phase, r) {
    tn_print_line(printer, "const tn_%s total%u = parts%u[0];", type_of(w, w->kernel->reductions.at[r].value), r, r);
    bind_supplied(w, TN_EXPR_TOTAL, r, tn_arena_format(w->arena, "total%u", r));
  }
}

static void write_by_rows(writer *w) {
  find_kept(w);
  open_rows(w);
  for (int phase = 0; phase <= tn_kernel_last_phase(w->kernel); phase++) {
    tn_cpu_work once = tn_cpu_gather_work(w->kernel, &w->records, phase, true),
                inside = tn_cpu_gather_work(w->kernel, &w->records, phase, false);
    tn_print_stores(&w->printer, once.stores.at, once.stores.count, false);
    if (has_reductions(w, phase)) {
      reduce_cols(w, phase, &inside);
    } else if (inside.stores.count > 0) {
      visit_cols(w, phase, &inside, "0", row_end(w), write_lane);
    }
  }
  tn_print_close(&w->printer);
}

/* Everything else: the whole tile at each step, with a running result for each of its points. */

static void bind_point(writer *w, int phase) {
  for (uint32_t r = 0; r < w->kernel->reductions.count; r++) {
    if (w->kernel->reductions.at[r].phase < phase)
      bind_supplied(w, TN_EXPR_TOTAL, r, tn_arena_format(w->arena, "parts%u%s", r, POINT));
  }
  for (tn_dtype dtype = 0; dtype < TN_TOKEN; dtype++) {
    tn_id sum = tn_expr_find(w->kernel, (tn_expr){.op = TN_EXPR_SUM, .dtype = dtype});
    if (sum == TN_NO_ID) continue;
    tn_print_bind(
        &w->printer, sum,
        tn_arena_format(w->arena, "((const tn_%s *)sums)[(row - first_row) * sums_stride + (col - first_col)]",
                        tn_c_type(dtype)));
  }
}

/* The costly values of a phase that are the same at every step. */
static tn_ids find_hoisted(const writer *w, int phase) {
  const tn_kernel *kernel = w->kernel;
  tn_cpu_work inside = tn_cpu_gather_work(kernel, &w->records, phase, false);
  const bool *is_needed = tn_kernel_find_needed(kernel, &inside.needed, w->arena);
  int64_t *depths = TN_NEW(w->arena, int64_t, kernel->exprs.count);
  tn_ids found = {0};
  for (tn_id id = 0; w->tiling->step_count > 1 && id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (!is_needed[id] || !(expr->axes & tn_axis_only(TN_COL_AXIS))) continue;
    bool steps = expr->axes & tn_axis_only(TN_STEP_AXIS);
    for (int i = 0; i < tn_expr_child_count(expr); i++) {
      tn_id child = tn_expr_child(expr, i);
      if (!steps) depths[id] = tn_max(depths[id], depths[child] + tn_expr_count_ops(expr));
      bool is_float = tn_dtype_is(tn_expr_dtype(kernel, child), TN_CLASS_FLOAT);
      if (steps && is_float && depths[child] >= LEAST_SAVED_DEPTH && found.count < MOST_HOISTED)
        tn_ids_include(w->arena, &found, child);
    }
  }
  return found;
}

static void hoist_point(writer *w, int phase, const tn_cpu_work *values) {
  bind_point(w, phase);
  for (const tn_id *id = values->needed.at; id != values->needed.at + values->needed.count; id++)
    tn_print_line(&w->printer, "hoisted%u%s = %s;", *id, POINT, tn_print_value(&w->printer, *id));
}

static void start_point(writer *w, int phase, const tn_cpu_work *once) {
  bind_point(w, phase);
  print_stores(w, once);
  start_parts(w, phase, POINT);
}

static void step_point(writer *w, int phase, const tn_cpu_work *inside) {
  bind_point(w, phase);
  combine(w, phase, POINT, NULL);
  print_stores(w, inside);
}

/* A row that would store nothing is skipped, so that the others need no masks. */
static void skip_idle_row(writer *w, int phase, const tn_cpu_work *inside) {
  if (has_reductions(w, phase) || inside->stores.count == 0 || inside->fields.count > 0) return;
  tn_id guard = inside->stores.at[0].guard;
  const tn_expr *expr = tn_expr_at(w->kernel, guard);
  bool is_shared = expr->op != TN_EXPR_CONSTANT && expr->phase == 0 && !(expr->axes & tn_axis_only(TN_COL_AXIS));
  for (uint32_t i = 1; i < inside->stores.count; i++) is_shared &= inside->stores.at[i].guard == guard;
  if (is_shared) tn_print_line(&w->printer, "if (!%s) continue;", tn_print_value(&w->printer, guard));
}

static void visit_points(writer *w, int phase, const tn_cpu_work *inside, col_writer *write) {
  open_rows(w);
  skip_idle_row(w, phase, inside);
  visit_cols(w, phase, inside, "first_col", "end_col", write);
  tn_print_close(&w->printer);
}

/* What every row of the tile would gather is gathered once. */
static void stage_shared_loads(writer *w, const tn_cpu_work *inside) {
  const bool *is_needed = tn_kernel_find_needed(w->kernel, &inside->needed, w->arena);
  tn_ids loads = {0};
  for (tn_id id = 0; id < w->kernel->exprs.count; id++) {
    if (is_needed[id] && tn_is_shared_gather(w->kernel, id) && !tn_is_field(&w->records, id))
      TN_PUSH(w->arena, loads, id);
  }
  tn_print_line(&w->printer, "run = first_col;");
  stage(w, loads, "end_col", w->strip_cols);
}

static void move_record(writer *w, uint32_t number) {
  tn_printer *printer = &w->printer;
  tn_record record = w->records.all.at[number];
  tn_kernel_buffer buffer = w->kernel->buffers.at[record.buffer];
  const tn_expr *start = tn_expr_at(w->kernel, record.start);
  bool is_inside = record.is_stored || (start->low >= 0 && start->high + record.width <= buffer.elements);
  tn_print_open(printer, "%s", "");
  tn_cpu_bind_axis(&w->printer, TN_ROW_AXIS, "first_row");
  tn_print_line(printer, "run = first_col;");
  open_lanes(w, &(tn_cpu_work){.needed = {&record.start, 1, 1}}, "end_col");
  tn_print_line(printer, "starts[lane] = %s;", tn_print_value(printer, record.start));
  tn_print_close(printer);
  const tn_record_movers *movers = TN_ISA_PICK(tn_records_movers, w->isa);
  uint32_t mover = tn_cpu_place_call(
      w->module, (uintptr_t)movers->move[record.is_stored][tn_ceil_log2(tn_dtype_bytes(buffer.dtype))]);
  tn_print_line(printer,
                "tn_move_records(calls[%u], (char *)record%u, (char *)args->b%u, starts, end_col - first_col, %" PRId64
                ", %" PRId64 ", %" PRId64 ");",
                mover, number, record.buffer, record.width, w->strip_cols, is_inside ? 0 : buffer.elements);
  tn_print_close(printer);
}

static void load_records(writer *w) {
  if (w->records.all.count > 0) tn_print_line(&w->printer, "tn_i64 starts[%" PRId64 "];", w->strip_cols);
  for (uint32_t i = 0; i < w->records.all.count; w->ready_records = ++i) {
    tn_record record = w->records.all.at[i];
    tn_print_line(&w->printer, "_Alignas(64) tn_%s record%u[%" PRId64 "][%" PRId64 "];",
                  tn_c_type(w->kernel->buffers.at[record.buffer].dtype), i, record.width, w->strip_cols);
    if (!record.is_stored) move_record(w, i);
  }
}

static void write_strip(writer *w) {
  tn_printer *printer = &w->printer;
  load_records(w);
  for (uint32_t r = 0; r < w->kernel->reductions.count; r++) {
    tn_print_line(printer, "tn_%s parts%u[%" PRId64 "][%" PRId64 "];", type_of(w, w->kernel->reductions.at[r].value), r,
                  w->tiling->rows, w->strip_cols);
  }
  for (int phase = 0; phase <= tn_kernel_last_phase(w->kernel); phase++) {
    tn_cpu_work once = tn_cpu_gather_work(w->kernel, &w->records, phase, true),
                inside = tn_cpu_gather_work(w->kernel, &w->records, phase, false);
    if (once.needed.count > 0 || has_reductions(w, phase)) visit_points(w, phase, &once, start_point);
    if (inside.needed.count == 0) continue;
    tn_ids hoisted = find_hoisted(w, phase);
    tn_print_open(printer, "%s", "");
    for (const tn_id *id = hoisted.at; id != hoisted.at + hoisted.count; id++)
      tn_print_line(printer, "tn_%s hoisted%u[%" PRId64 "][%" PRId64 "];", type_of(w, *id), *id, w->tiling->rows,
                    w->strip_cols);
    if (hoisted.count > 0) visit_points(w, phase, &(tn_cpu_work){.needed = hoisted}, hoist_point);
    tn_print_open(printer, "for (tn_index step = 0; step < %" PRId64 "; step++)", w->tiling->step_count);
    tn_cpu_bind_axis(&w->printer, TN_STEP_AXIS, "step");
    if (w->tiling->shares_gathers) stage_shared_loads(w, &inside);
    w->hoisted = hoisted;
    visit_points(w, phase, &inside, step_point);
    w->staged = w->hoisted = (tn_ids){0};
    tn_print_close(printer);
    tn_print_close(printer);
  }
  for (uint32_t i = 0; i < w->records.all.count; i++) {
    if (w->records.all.at[i].is_stored) move_record(w, i);
  }
}

static int64_t count_col_bytes(const writer *w) {
  int64_t size_bytes = 0;
  for (int phase = 0; phase <= tn_kernel_last_phase(w->kernel); phase++) {
    tn_ids hoisted = find_hoisted(w, phase);
    for (uint32_t i = 0; i < hoisted.count; i++)
      size_bytes += w->tiling->rows * tn_dtype_bytes(tn_expr_dtype(w->kernel, hoisted.at[i]));
  }
  for (uint32_t r = 0; r < w->kernel->reductions.count; r++)
    size_bytes += w->tiling->rows * tn_dtype_bytes(tn_expr_dtype(w->kernel, w->kernel->reductions.at[r].value));
  for (const tn_record *record = w->records.all.at; record != w->records.all.at + w->records.all.count; record++)
    size_bytes += record->width * tn_dtype_bytes(w->kernel->buffers.at[record->buffer].dtype);
  return size_bytes;
}

static void print_cols(writer *w, const char *first, int64_t most_cols, const char *count) {
  tn_print_line(&w->printer, "const tn_index first_col = %s, end_col = first_col + %s;", first,
                format_cols(w, most_cols, count));
}

static void write_by_steps(writer *w) {
  tn_printer *printer = &w->printer;
  int64_t col_bytes = count_col_bytes(w);
  if (w->records.all.count > 0 || col_bytes * w->strip_cols > MOST_STACK_BYTES * 3 / 4) {
    w->strip_cols = MOST_STRIP_COLS;
    while (w->strip_cols > LEAST_STRIP_COLS && w->strip_cols * col_bytes > STRIP_BYTES) w->strip_cols /= 2;
    w->strip_cols = tn_min(w->strip_cols, w->tiling->cols);
  }
  w->stack_bytes += col_bytes * w->strip_cols;
  bool has_strips = w->strip_cols < w->tiling->cols;
  if (has_strips) {
    tn_print_open(printer, "for (tn_index strip = first_col, end = end_col; strip < end; strip += %" PRId64 ")",
                  w->strip_cols);
    print_cols(w, "strip", w->strip_cols, "end - strip");
    w->grain_cols = tn_gcd(w->grain_cols, w->strip_cols);
  }
  write_strip(w);
  if (has_strips) tn_print_close(printer);
}

/* Compiled loops keep the order of points, so a serial kernel needs no tiles of one row or point. */
static bool is_whole(const tn_tile_grid *tiling) {
  return !tiling->is_epilogue && (tiling->is_serial || tn_tile_count(tiling) == 1);
}

/* A short loop is several times as fast with a literal end. */
static void write_bounds(writer *w) {
  const tn_tile_grid *tiling = w->tiling;
  tn_printer *printer = &w->printer;
  if (is_whole(tiling)) {
    tn_print_line(printer, "const tn_index first_row = 0, end_row = %" PRId64 ";", tiling->row_count);
  } else {
    tn_print_line(printer, "const tn_index first_row = block->first_row, end_row = first_row + block->rows;");
  }
  bool has_whole_rows =
      is_whole(tiling) || tiling->reduces_cols || (!tiling->is_epilogue && tiling->cols == tiling->col_count);
  w->grain_cols = has_whole_rows        ? tiling->col_count
                  : tiling->is_epilogue ? 1
                                        : tn_gcd(tiling->cols, tiling->col_count);
  print_cols(w, has_whole_rows ? "0" : "block->first_col",
             has_whole_rows || tiling->is_epilogue ? tiling->col_count : tiling->cols, "block->cols");
  if (!tiling->is_epilogue) return;
  tn_print_line(printer, "const tn_i64 sums_stride = block->row_stride_elems;");
  tn_print_line(printer, "const void *sums = block->sums;");
}

/* GCC cannot join a vector's mask with a byte that all lanes share, unless the loop has vectors of bytes anyway. */
static bool moves_bytes(const tn_kernel *kernel, const bool *live) {
  bool found = false;
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    found |= live[id] && expr->op == TN_EXPR_LOAD && tn_dtype_bytes(expr->dtype) == 1 &&
             expr->axes & tn_axis_only(TN_COL_AXIS);
  }
  for (uint32_t i = 0; i < kernel->stores.count; i++)
    found |= tn_dtype_bytes(tn_expr_dtype(kernel, kernel->stores.at[i].value)) == 1;
  return found;
}

static void write_signature(writer *w) {
  const tn_kernel *kernel = w->kernel;
  tn_printer *printer = &w->printer;
  tn_print_open(printer, "void TN_OWN(tn_main)(void *const *buffers, const tn_block *block, const uintptr_t *calls)");
  tn_print_open(printer, "struct");
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    tn_print_line(printer, "tn_%s *b%u;", tn_c_type(kernel->buffers.at[i].dtype), i);
    tn_size_table_admit(printer->sizes, kernel->buffers.at[i].elements);
  }
  tn_print_close(printer);
  tn_print_line(printer, "args[1];");
  for (uint32_t i = 0; i < kernel->buffers.count; i++) tn_print_line(printer, "args->b%u = buffers[%u];", i, i);
  write_bounds(w);
  tn_print_line(printer, "tn_index run, one = 1;");
  tn_print_line(printer, "TN_HIDE(one);");
  tn_print_line(printer, "tn_pace paces[%d];", TN_PARTIAL_LANES);
}

tn_cpu_source tn_cpu_write_source(const tn_tiled *tiled, tn_isa isa, tn_arena *arena) {
  tn_records records = tn_find_records(tiled);
  if (tiled->tiling.is_transposed && records.has_strays) return (tn_cpu_source){0}; /* the interpreter is faster */
  tn_kernel *kernel = tiled->kernel;
  const bool *live = tn_kernel_find_live(kernel, kernel->arena);
  tn_cpu_module module = {.text.arena = kernel->arena, .isa = isa};
  writer w = {
      kernel,        &tiled->tiling,    isa,
      kernel->arena, .module = &module, .printer = {.kernel = kernel, .text = &module.text, .sizes = &module.sizes}};
  w.records = records;
  w.printer.gathered_axis = tn_axis_only(TN_COL_AXIS); /* GCC leaves a loop with a masked gather scalar */
  w.printer.has_wide_bools = !moves_bytes(kernel, live);
  bool is_tiled = !tiled->tiling.is_serial && !tiled->tiling.is_epilogue;
  w.strip_cols = is_tiled ? tiled->tiling.cols : tiled->tiling.col_count;
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (!live[id] || !tn_cpu_is_called(expr)) continue;
    bool fills_vectors = expr->axes & tn_axis_only(TN_COL_AXIS) && tiled->tiling.col_count >= MOST_CALLING_POINTS;
    bool is_rare = tn_kernel_points(kernel) <= MOST_CALLING_POINTS || expr->axes == 0;
    if (!(fills_vectors || is_rare) || !tn_dtype_is(expr->dtype, TN_CLASS_FLOAT)) return (tn_cpu_source){0};
    tn_cpu_define_call(&module, &w.printer, expr);
  }
  tn_size_table_admit(&module.sizes, tn_kernel_points(kernel));
  write_signature(&w);
  (tiled->tiling.reduces_cols ? write_by_rows : write_by_steps)(&w);
  if (w.has_paces) tn_print_line(&w.printer, "TN_KEEP(paces);");
  tn_print_close(&w.printer);
  if (w.stack_bytes > MOST_STACK_BYTES) return (tn_cpu_source){0};
  tn_cpu_source source = tn_cpu_finish_module(&module, arena);
  source.is_whole = is_whole(w.tiling);
  return source;
}
