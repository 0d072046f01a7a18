/* The kernel's expressions are copied once for each point that a thread takes. Interning then shares what the points
 * have in common, and the printer joins their accesses into vectors. A step past the edge repeats another tile with
 * its effects switched off, so its loads need no branch and its thread still reaches every barrier. That tile is the
 * thread's own if it has one, since another thread may be updating any other in place. */
#include "gpu/codegen/loops.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

extern const char tn_embedded_atomics_cuh[];

typedef struct {
  tn_gpu_schedule schedule;
  const tn_target *target;
  const tn_kernel *from;
  tn_kernel *to;
  tn_arena *arena;
  tn_printer printer;
  int64_t row_tiles, col_tiles;
  tn_id row, *cols; /* tile numbers; a column for each step */
  tn_id row_is_real, *col_is_real;
  tn_substitution *points; /* [row lane][step][column lane] */
} emitter;

typedef TN_VEC(tn_store) store_list;

static tn_substitution *point_at(const emitter *e, int row_lane, int step, int col_lane) {
  return &e->points[(row_lane * e->schedule.steps + step) * e->schedule.col_lanes + col_lane];
}

static tn_id both(const emitter *e, tn_id a, tn_id b) { return tn_expr_binary(e->to, TN_EXPR_AND, a, b); }

static int64_t cols_per_group(const emitter *e) { return (int64_t)e->schedule.col_threads * e->schedule.steps; }

static bool spreads_cols(const emitter *e) { return e->from->reductions.count == 0 && !e->schedule.loops; }

static bool is_resident(const emitter *e) { return e->schedule.scope != TN_SCOPE_NONE; }

/* Names the tile number `position`, and returns whether it is real. Past the last tile it is `own`, or for a thread
 * that has none the last; but with no reduction to take part in, such a thread leaves. */
static tn_id bind_tile(emitter *e, tn_id position, const char *value, int64_t tile_count, bool may_overhang,
                       tn_id own) {
  tn_printer *printer = &e->printer;
  const char *name = tn_print_new_name(printer), *last = may_overhang ? tn_print_size(printer, tile_count - 1) : NULL;
  bool leaves = may_overhang && own == TN_NO_ID && e->from->reductions.count == 0;
  tn_id is_real = tn_expr_bits(e->to, TN_BOOL, 1);
  if (leaves) tn_print_line(printer, "if (%s > %s) %s;", value, last, is_resident(e) ? "continue" : "return");
  if (may_overhang && !leaves) {
    const char *flag = tn_print_new_name(printer), *other = own == TN_NO_ID ? last : tn_print_value(printer, own);
    tn_print_line(printer, "const bool %s = %s <= %s;", flag, value, last);
    tn_print_line(printer, "const tn_index %s = %s ? %s : %s;", name, flag, value, other);
    is_real = tn_print_variable(printer, TN_BOOL, flag);
  } else {
    tn_print_line(printer, "const tn_index %s = %s;", name, value);
  }
  if (tile_count > 1) tn_print_bind(printer, position, name);
  return is_real;
}

static void bind_cols(emitter *e) {
  const tn_gpu_schedule *s = &e->schedule;
  for (int step = 0; step < s->steps; step++) {
    /* A loop's own test covers its first step. */
    bool is_even = e->col_tiles % cols_per_group(e) == 0 && !tn_gpu_is_generic(s);
    bool is_inside = s->loops ? step == 0 : !spreads_cols(e) && (step + 1) * (int64_t)s->col_threads <= e->col_tiles;
    const char *value = tn_arena_format(e->arena, "first_col + %d", step * s->col_threads);
    e->col_is_real[step] =
        bind_tile(e, e->cols[step], value, e->col_tiles, !is_even && !is_inside, step > 0 ? e->cols[0] : TN_NO_ID);
  }
}

static void place_thread(emitter *e, const char *thread, const char *group) {
  const tn_gpu_schedule *s = &e->schedule;
  tn_printer *printer = &e->printer;
  tn_print_line(printer, "const int row_thread = (tn_u32)%s / %d %% %d, col_thread = (tn_u32)%s / %d %% %d;", thread,
                s->rows_are_fastest ? 1 : s->col_threads, s->row_threads, thread,
                s->rows_are_fastest ? s->row_threads : 1, s->col_threads);
  if (!spreads_cols(e)) {
    tn_print_line(printer, "const tn_index row_group = %s, col_group = 0;", group);
  } else if (e->row_tiles == 1) {
    tn_print_line(printer, "const tn_index row_group = 0, col_group = %s;", group);
  } else {
    const char *across = tn_print_size(printer, tn_ceil_div(e->col_tiles, cols_per_group(e)));
    tn_print_line(printer, "const tn_index row_group = (tn_unsigned_index)%s / %s, col_group = %s - row_group * %s;",
                  group, across, group, across);
  }
  const char *value = tn_arena_format(e->arena, "row_group * %d + row_thread", s->row_threads);
  e->row_is_real =
      bind_tile(e, e->row, value, e->row_tiles,
                e->row_tiles % s->row_threads != 0 || (tn_gpu_is_generic(s) && s->row_threads > 1), TN_NO_ID);
  if (s->loops) return;
  tn_print_line(printer, "const tn_index first_col = col_group * %d + col_thread;", (int)cols_per_group(e));
  bind_cols(e);
}

static void make_points(emitter *e) {
  const tn_gpu_schedule *s = &e->schedule;
  e->row = tn_index_add_axis(e->to, e->row_tiles, false);
  e->cols = TN_NEW(e->arena, tn_id, s->steps);
  e->col_is_real = TN_NEW(e->arena, tn_id, s->steps);
  e->points = TN_NEW(e->arena, tn_substitution, (size_t)s->row_lanes * s->steps * s->col_lanes);
  for (int step = 0; step < s->steps; step++) e->cols[step] = tn_index_add_axis(e->to, e->col_tiles, false);
  for (int i = 0; i < s->row_lanes; i++) {
    for (int step = 0; step < s->steps; step++) {
      for (int j = 0; j < s->col_lanes; j++) {
        tn_id positions[] = {tn_index_affine(e->to, s->row_lanes, e->row, i),
                             tn_index_affine(e->to, s->col_lanes, e->cols[step], j)};
        *point_at(e, i, step, j) = tn_substitution_make(e->to, e->from, positions);
      }
    }
  }
}

/* The partial results of one row: an expression for each of the kernel's reductions, of which only those of the phase
 * in hand are set. */
typedef tn_id *partials;

static partials new_partials(const emitter *e) { return tn_ids_unset(e->arena, e->from->reductions.count); }

static tn_dtype reduction_dtype(const emitter *e, uint32_t r) {
  return tn_expr_dtype(e->from, e->from->reductions.at[r].value);
}

/* A sum of a matmul's product becomes an FMA. */
static tn_id contract(const emitter *e, tn_id id) {
  tn_expr sum = *tn_expr_at(e->to, id);
  for (int i = 1; sum.op == TN_EXPR_ADD && i >= 0; i--) {
    tn_expr term = *tn_expr_at(e->to, sum.operands[i]);
    if (term.op != TN_EXPR_MULTIPLY || term.number == 0) continue;
    return tn_expr_make(e->to, (tn_expr){.op = TN_EXPR_FMA,
                                         .dtype = sum.dtype,
                                         .operands = {term.operands[0], term.operands[1], sum.operands[1 - i]}});
  }
  return id;
}

static partials combine(const emitter *e, int phase, partials left, partials right) {
  tn_substitution substitution = tn_substitution_make(e->to, e->from, (tn_id[]){e->row, e->row});
  TN_FOR_REDUCTIONS (e->from, phase, r) {
    tn_substitute_supplied(&substitution, TN_EXPR_LEFT, r, left[r]);
    tn_substitute_supplied(&substitution, TN_EXPR_RIGHT, r, right[r]);
  }
  partials combined = new_partials(e);
  TN_FOR_REDUCTIONS (e->from, phase, r)
    combined[r] = contract(e, tn_substitute(&substitution, e->from->reductions.at[r].combined));
  return combined;
}

static tn_id initial_value(const emitter *e, int row_lane, uint32_t r) {
  return tn_substitute(point_at(e, row_lane, 0, 0), e->from->reductions.at[r].init);
}

static partials values_at(const emitter *e, int phase, tn_substitution *point) {
  partials values = new_partials(e);
  TN_FOR_REDUCTIONS (e->from, phase, r) values[r] = tn_substitute(point, e->from->reductions.at[r].value);
  return values;
}

static partials initial_values(const emitter *e, int phase, int row_lane) {
  partials values = new_partials(e);
  TN_FOR_REDUCTIONS (e->from, phase, r) values[r] = initial_value(e, row_lane, r);
  return values;
}

static bool sums_products(const emitter *e, int phase) {
  bool found = false;
  TN_FOR_REDUCTIONS (e->from, phase, r) {
    const tn_expr *value = tn_expr_at(e->from, e->from->reductions.at[r].value);
    found |= value->op == TN_EXPR_MULTIPLY && value->number != 0;
  }
  return found;
}

/* Adds a step's points to `all`: products one by one, and other values once they are reduced among themselves. */
static partials reduce_step(const emitter *e, int phase, int row_lane, int step, partials all) {
  bool chains = all && sums_products(e, phase);
  partials own = chains ? all : values_at(e, phase, point_at(e, row_lane, step, 0));
  for (int j = !chains; j < e->schedule.col_lanes; j++)
    own = combine(e, phase, own, values_at(e, phase, point_at(e, row_lane, step, j)));
  TN_FOR_REDUCTIONS (e->from, phase, r)
    own[r] = tn_expr_select(e->to, e->col_is_real[step], own[r], chains ? all[r] : initial_value(e, row_lane, r));
  return chains || !all ? own : combine(e, phase, all, own);
}

/* `before` is what a loop has reduced so far, or else the initial values. */
static partials reduce_points(const emitter *e, int phase, int row_lane, partials before) {
  bool joins_last = e->schedule.loops && !sums_products(e, phase);
  partials all = reduce_step(e, phase, row_lane, 0, joins_last ? NULL : before);
  for (int step = 1; step < e->schedule.steps; step++) all = reduce_step(e, phase, row_lane, step, all);
  return joins_last ? combine(e, phase, before, all) : all;
}

/* Declares variables that start as `values`. */
static partials declare(emitter *e, int phase, partials values) {
  partials variables = new_partials(e);
  TN_FOR_REDUCTIONS (e->from, phase, r) {
    const char *value = tn_print_value(&e->printer, values[r]), *name = tn_print_new_name(&e->printer);
    tn_print_line(&e->printer, "tn_%s %s = %s;", tn_c_type(reduction_dtype(e, r)), name, value);
    variables[r] = tn_print_variable(&e->printer, reduction_dtype(e, r), name);
  }
  return variables;
}

static void assign(emitter *e, int phase, partials variables, partials combined) {
  TN_FOR_REDUCTIONS (e->from, phase, r) tn_print_value(&e->printer, combined[r]);
  TN_FOR_REDUCTIONS (e->from, phase, r) {
    tn_print_line(&e->printer, "%s = %s;", tn_print_value(&e->printer, variables[r]),
                  tn_print_value(&e->printer, combined[r]));
  }
}

/* A butterfly among `threads` neighbours along the row, which leaves each of them with the result. */
static partials shuffle_together(emitter *e, int phase, partials own, int threads) {
  for (int distance = threads / 2; distance > 0; distance /= 2) {
    partials other = new_partials(e);
    TN_FOR_REDUCTIONS (e->from, phase, r) {
      const char *value = tn_print_value(&e->printer, own[r]), *name = tn_print_new_name(&e->printer);
      tn_print_line(&e->printer, "const tn_%s %s = tn_shuffle(%s, %d);", tn_c_type(reduction_dtype(e, r)), name, value,
                    distance * (e->schedule.rows_are_fastest ? e->schedule.row_threads : 1));
      other[r] = tn_print_variable(&e->printer, reduction_dtype(e, r), name);
    }
    own = combine(e, phase, own, other);
  }
  return own;
}

static const char *shared_element(const emitter *e, uint32_t r, int row_lane, const char *part) {
  return tn_arena_format(e->arena, "parts%u[%d][%s][row_thread]", r, row_lane, part);
}

static partials read_part(emitter *e, int phase, int row_lane, const char *part) {
  partials values = new_partials(e);
  TN_FOR_REDUCTIONS (e->from, phase, r)
    values[r] = tn_print_variable(&e->printer, reduction_dtype(e, r), shared_element(e, r, row_lane, part));
  return values;
}

/* Each subgroup leaves its part in shared memory. Then every subgroup combines them all: its threads share out the
 * parts, and shuffle again. If nothing follows but the row's own stores, one subgroup is enough. */
static void combine_threads(emitter *e, int phase, partials *rows, bool is_final) {
  tn_printer *printer = &e->printer;
  int shuffling = tn_gpu_shuffling_threads(&e->schedule, e->target), parts = e->schedule.col_threads / shuffling;
  int sharing = (int)tn_min(shuffling, parts), lanes = e->schedule.row_lanes;
  for (int i = 0; i < lanes; i++) rows[i] = shuffle_together(e, phase, rows[i], shuffling);
  if (parts == 1) return;
  const char *own_part = tn_arena_format(e->arena, "col_thread / %d", shuffling),
             *first_part = tn_arena_format(e->arena, "col_thread %% %d", sharing);
  for (int i = 0; i < lanes; i++) {
    TN_FOR_REDUCTIONS (e->from, phase, r) {
      const char *value = tn_print_value(printer, rows[i][r]);
      tn_print_line(printer, "if (col_thread %% %d == 0) %s = %s;", shuffling, shared_element(e, r, i, own_part),
                    value);
    }
  }
  tn_print_line(printer, "TN_BARRIER();");
  if (is_final && !is_resident(e) && e->schedule.rows_are_fastest && e->target->subgroup_threads > 0)
    tn_print_line(printer, "if (col_thread >= %d) return;", shuffling);
  for (int i = 0; i < lanes; i++) rows[i] = declare(e, phase, read_part(e, phase, i, first_part));
  if (parts > sharing) {
    tn_print_open(printer, "for (int part = %s + %d; part < %d; part += %d)", first_part, sharing, parts, sharing);
    for (int i = 0; i < lanes; i++)
      assign(e, phase, rows[i], combine(e, phase, rows[i], read_part(e, phase, i, "part")));
    tn_print_close(printer);
  }
  for (int i = 0; i < lanes; i++) rows[i] = shuffle_together(e, phase, rows[i], sharing);
}

static void print_replacing_store(emitter *e, const tn_store *store) {
  tn_printer *printer = &e->printer;
  tn_dtype dtype = tn_expr_dtype(e->to, store->value),
           bits = tn_dtype_integer(TN_CLASS_UNSIGNED, 8 * tn_dtype_bytes(dtype));
  const char *type = tn_c_type(bits), *index = tn_print_value(printer, store->index);
  tn_print_open(printer, "if (%s)", tn_print_value(printer, store->guard));
  tn_print_line(printer, "TN_GLOBAL tn_%s *element = (TN_GLOBAL tn_%s *)(%s + %s);", type, type,
                tn_print_view(printer, store->buffer).pointer, index);
  tn_print_line(printer, "tn_u%d seen = tn_peek_%s(element);", bits == TN_U64 ? 64 : 32, type);
  tn_print_open(printer, "for (bool is_done = false; !is_done;)");
  tn_id previous = tn_expr_find(
      e->to, (tn_expr){.op = TN_EXPR_PREVIOUS, .dtype = dtype, .operands = {store->index}, .number = store->buffer});
  tn_id seen = tn_print_variable(printer, bits, tn_arena_format(e->arena, "tn_seen_%s(element, seen)", type));
  tn_print_bind(printer, previous, tn_print_value(printer, tn_expr_bitcast(e->to, seen, dtype)));
  tn_print_line(printer, "is_done = tn_replace_%s(element, &seen, %s);", type,
                tn_print_value(printer, tn_expr_bitcast(e->to, store->value, bits)));
  tn_print_close(printer);
  tn_print_close(printer);
}

static void print_stores(emitter *e, const store_list *stores) {
  if (e->schedule.store_mode != TN_STORES_REPLACE) {
    tn_print_stores(&e->printer, stores->at, stores->count, e->schedule.store_mode == TN_STORES_ADD);
    return;
  }
  for (uint32_t i = 0; i < stores->count; i++) print_replacing_store(e, &stores->at[i]);
}

static bool has_stores(const emitter *e, int phase, bool is_per_row) {
  bool found = false;
  for (uint32_t k = 0; k < e->from->stores.count; k++) {
    found |= e->from->stores.at[k].is_per_row == is_per_row &&
             tn_kernel_store_phase(e->from, &e->from->stores.at[k]) == phase;
  }
  return found;
}

/* Where two neighbours add to one element, as sorted segments do, the later adds for both. */
static void merge_additions(const emitter *e, tn_store *earlier, tn_store *later) {
  tn_id distance = tn_index_scale_add(e->to, -1, earlier->index, later->index);
  tn_dtype dtype = tn_expr_dtype(e->to, later->value);
  if (tn_index_term_count(e->to, distance) == 0 || tn_dtype_bytes(dtype) < 4) return;
  tn_id merges = both(e, tn_expr_within(e->to, distance, 1), both(e, earlier->guard, later->guard));
  later->value =
      tn_expr_select(e->to, merges, tn_expr_binary(e->to, TN_EXPR_ADD, earlier->value, later->value), later->value);
  earlier->guard = tn_expr_binary(e->to, TN_EXPR_XOR, earlier->guard, merges);
}

/* A row's own stores are made by its first thread. */
static store_list collect_stores(emitter *e, int phase, bool is_per_row) {
  const tn_gpu_schedule *s = &e->schedule;
  store_list stores = {0};
  tn_id is_first = tn_print_variable(&e->printer, TN_BOOL, "(col_thread == 0)");
  for (uint32_t k = 0; k < e->from->stores.count; k++) {
    tn_store model = e->from->stores.at[k];
    if (model.is_per_row != is_per_row || tn_kernel_store_phase(e->from, &model) != phase) continue;
    if (s->store_mode == TN_STORES_ADD) model.value = tn_store_addend(e->from, &model);
    for (int point = 0, per_row = s->steps * s->col_lanes; point < s->row_lanes * per_row;
         point += is_per_row ? per_row : 1) {
      tn_store store = tn_substitute_store(&e->points[point], &model);
      store.guard =
          both(e, store.guard,
               both(e, e->row_is_real, is_per_row ? is_first : e->col_is_real[point % per_row / s->col_lanes]));
      if (s->store_mode == TN_STORES_ADD && point % s->col_lanes > 0)
        merge_additions(e, &stores.at[stores.count - 1], &store);
      TN_PUSH(e->arena, stores, store);
    }
  }
  return stores;
}

/* One phase's pass along the columns. Leaves each row's partial results in `rows`. */
static void visit_points(emitter *e, int phase, bool reduces, partials *rows) {
  const tn_gpu_schedule *s = &e->schedule;
  for (int i = 0; s->loops && reduces && i < s->row_lanes; i++)
    rows[i] = declare(e, phase, initial_values(e, phase, i));
  if (s->loops) {
    tn_print_line(&e->printer, "TN_NO_UNROLL");
    tn_print_open(&e->printer, "for (tn_index first_col = col_thread; first_col < %s; first_col += %d)",
                  tn_print_size(&e->printer, e->col_tiles), (int)cols_per_group(e));
    bind_cols(e);
  }
  store_list stores = collect_stores(e, phase, false);
  partials *reduced = TN_NEW(e->arena, partials, s->row_lanes);
  tn_ids needed = {0};
  for (uint32_t i = 0; i < stores.count; i++) TN_PUSH(e->arena, needed, stores.at[i].value);
  for (int i = 0; reduces && i < s->row_lanes; i++) {
    reduced[i] = reduce_points(e, phase, i, s->loops ? rows[i] : initial_values(e, phase, i));
    TN_FOR_REDUCTIONS (e->from, phase, r) TN_PUSH(e->arena, needed, reduced[i][r]);
  }
  tn_print_loads(&e->printer, &needed);
  print_stores(e, &stores);
  for (int i = 0; reduces && i < s->row_lanes; i++) {
    if (s->loops) assign(e, phase, rows[i], reduced[i]);
    if (!s->loops) rows[i] = reduced[i];
  }
  if (s->loops) tn_print_close(&e->printer);
}

/* The live loads that need no reduction's total and, if `only_stable`, nothing from the kernel before this one. */
static tn_ids find_ready_loads(const emitter *e, bool only_stable) {
  const bool *live = tn_kernel_find_live(e->from, e->arena);
  bool *must_wait = TN_NEW(e->arena, bool, e->from->exprs.count);
  tn_ids loads = {0};
  for (tn_id id = 0; id < e->from->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(e->from, id);
    bool is_load = expr->op == TN_EXPR_LOAD || expr->op == TN_EXPR_PREVIOUS;
    must_wait[id] = tn_expr_op_is(expr->op, TN_SUPPLIED) ||
                    (is_load && only_stable && !e->from->buffers.at[expr->number].is_stable);
    for (int i = 0; i < tn_expr_child_count(expr); i++) must_wait[id] |= must_wait[tn_expr_child(expr, i)];
    if (live[id] && is_load && !must_wait[id]) TN_PUSH(e->arena, loads, id);
  }
  return loads;
}

/* Prints those of the loads that vary along none of these axes, for every point, and keeps them where they stand. */
static void print_loads_here(emitter *e, tn_gpu_writer *writer, tn_ids loads, tn_axis_set excluded) {
  tn_ids copies = {0};
  for (uint32_t i = 0; i < loads.count; i++) {
    const tn_expr *load = tn_expr_at(e->from, loads.at[i]);
    if (load->axes & excluded) continue;
    tn_gpu_unrestrict(writer, (uint32_t)load->number);
    for (int point = 0; point < e->schedule.row_lanes * e->schedule.steps * e->schedule.col_lanes; point++)
      TN_PUSH(e->arena, copies, tn_substitute(&e->points[point], loads.at[i]));
  }
  tn_print_loads(&e->printer, &copies);
}

/* Weights are loaded while the kernel before this one still runs. What a row's own stores need, a residual say, is
 * loaded beside the row, and not after its reduction. */
static void await_previous(emitter *e, tn_gpu_writer *writer) {
  bool hides_latency = tn_gpu_allows_dependent_launch(writer) && !e->schedule.loops;
  if (hides_latency) print_loads_here(e, writer, find_ready_loads(e, true), 0);
  tn_print_line(&e->printer, "TN_AWAIT_PREVIOUS();");
  if (hides_latency && e->from->reductions.count > 0)
    print_loads_here(e, writer, find_ready_loads(e, false), tn_axis_only(1));
}

static void print_phases(emitter *e) {
  const tn_gpu_schedule *s = &e->schedule;
  int last_phase = tn_kernel_last_phase(e->from);
  partials *rows = TN_NEW(e->arena, partials, s->row_lanes);
  for (int phase = 0; phase <= last_phase; phase++) {
    store_list row_stores = collect_stores(e, phase, true);
    print_stores(e, &row_stores);
    if (phase < last_phase || has_stores(e, phase, false)) visit_points(e, phase, phase < last_phase, rows);
    if (phase == last_phase) break;
    combine_threads(e, phase, rows, phase + 1 == last_phase && !has_stores(e, last_phase, false));
    for (int point = 0, per_row = s->steps * s->col_lanes; point < s->row_lanes * per_row; point++) {
      TN_FOR_REDUCTIONS (e->from, phase, r)
        tn_substitute_supplied(&e->points[point], TN_EXPR_TOTAL, r, rows[point / per_row][r]);
    }
  }
}

static emitter start_emitter(tn_printer printer, const tn_gpu_schedule *s, const tn_target *target) {
  emitter e = {*s,
               target,
               s->kernel,
               printer.kernel,
               printer.kernel->arena,
               printer,
               .row_tiles = s->kernel->axes.at[0].extent / s->row_lanes,
               .col_tiles = s->kernel->axes.at[1].extent / s->col_lanes};
  tn_size_table_admit(printer.sizes, tn_kernel_points(e.from));
  make_points(&e);
  return e;
}

static int64_t count_groups(const emitter *e) {
  return tn_ceil_div(e->row_tiles, e->schedule.row_threads) *
         (spreads_cols(e) ? tn_ceil_div(e->col_tiles, cols_per_group(e)) : 1);
}

/* Returns their bytes. */
static int64_t declare_parts(emitter *e) {
  const tn_gpu_schedule *s = &e->schedule;
  int parts = s->col_threads / tn_gpu_shuffling_threads(s, e->target);
  int64_t size_bytes = 0;
  for (uint32_t r = 0; parts > 1 && r < e->from->reductions.count; r++) {
    const char *type = tn_c_type(reduction_dtype(e, r)),
               *sides = tn_arena_format(e->arena, "[%d][%d]", parts, s->row_threads);
    if (is_resident(e)) {
      tn_print_line(&e->printer, "TN_LOCAL tn_%s (*const parts%u)%s = (TN_LOCAL tn_%s (*)%s)(parts + %" PRId64 ");",
                    type, r, sides, type, sides, size_bytes);
    } else {
      tn_print_line(&e->printer, "TN_SHARED tn_%s parts%u[%d]%s;", type, r, s->row_lanes, sides);
    }
    size_bytes += tn_gpu_part_bytes(s, e->target, r);
  }
  return size_bytes;
}

tn_gpu_code *tn_gpu_write_loops(tn_gpu_writer *writer, const tn_target *target, const tn_job *job, tn_arena *arena) {
  if (job->kernel->stores_collide) tn_gpu_add_file(writer, "atomics.cuh", tn_embedded_atomics_cuh);
  tn_gpu_schedule schedule = tn_gpu_choose_schedule(job->kernel, target, job->sharing, tn_gpu_writer_scratch(writer));
  emitter e = start_emitter(tn_gpu_start_entry(writer), &schedule, target);
  e.printer.sizes->sharing = schedule.sharing;
  int threads = schedule.row_threads * schedule.col_threads;
  /* Unless it knows that a group has its unit to itself, the compiler saves registers by waiting for each load. */
  bool is_alone =
      e.from->reductions.count > 0 && (tn_gpu_is_generic(&schedule) || count_groups(&e) <= target->unit_count);
  tn_print_open(&e.printer,
                is_alone ? "TN_RESIDENT_KERNEL(%d, 1) tn_main(TN_PARAMETERS)" : "TN_KERNEL(%d) tn_main(TN_PARAMETERS)",
                threads);
  tn_print_line(&e.printer, "const tn_args bound = TN_ARGUMENTS, *args = &bound;");
  declare_parts(&e);
  tn_print_line(&e.printer, "TN_ENTER();");
  place_thread(&e, "TN_THREAD", "TN_GROUP");
  await_previous(&e, writer);
  print_phases(&e);
  tn_print_close(&e.printer);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, arena);
  code->group_threads = threads;
  code->group_count = count_groups(&e);
  return code;
}

/* A team's few short turns at a kernel would each wait for their own loads. */
static bool overlaps_turns(const emitter *e) {
  enum { MOST_TURNS = 4, MOST_OPS = 256 };
  const tn_gpu_schedule *s = &e->schedule;
  int64_t turns = count_groups(e), points = turns * s->steps * s->row_lanes * s->col_lanes;
  return s->scope != TN_SCOPE_GRID && !s->loops && turns <= MOST_TURNS &&
         points * tn_kernel_count_ops(e->from, e->arena) <= MOST_OPS;
}

/* A schedule with a barrier has all of the group's threads. */
int64_t tn_gpu_print_team_loops(const tn_printer *printer, const tn_gpu_schedule *schedule, const tn_target *target) {
  emitter e = start_emitter(*printer, schedule, target);
  bool is_alone = schedule->scope == TN_SCOPE_THREAD, is_spread = schedule->scope == TN_SCOPE_GRID;
  bool has_barrier = tn_gpu_parts_bytes(schedule, target) > 0;
  int threads = schedule->row_threads * schedule->col_threads;
  tn_print_open(&e.printer, "%s",
                is_alone || has_barrier ? "" : tn_arena_format(e.arena, "if (TN_THREAD < %d)", threads));
  int64_t parts_bytes = declare_parts(&e);
  if (is_spread || count_groups(&e) > 1) tn_print_line(&e.printer, overlaps_turns(&e) ? "TN_UNROLL" : "TN_NO_UNROLL");
  tn_print_open(&e.printer, "for (tn_index group = %s; group < %" PRId64 "; group += %s)", is_spread ? "TN_GROUP" : "0",
                count_groups(&e), is_spread ? "TN_GROUP_COUNT" : "1");
  place_thread(&e, is_alone ? "0" : "TN_THREAD", "group");
  print_phases(&e);
  if (has_barrier) tn_print_line(&e.printer, "TN_BARRIER();"); /* before the parts are written again */
  tn_print_close(&e.printer);
  tn_print_close(&e.printer);
  return parts_bytes;
}
