/* Rows are outermost. A reduction over the steps keeps a few vectors of results in registers, and one along the columns
 * keeps TN_PARTIAL_LANES. Only a short formula is printed once for each of those vectors. */
#include "cpu/vectors/loops.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "cpu/partials.h"
#include "kernel/ir/regroup.h"

enum {
  MOST_VECTORS = TN_PARTIAL_LANES / 2,
  OVERLAPPED_VECTORS = 4,  /* hide the latency of a sum, or of a function such as exp */
  MOST_BLOCK_VALUES = 192, /* that are printed for all the vectors of a block */
  LEAST_VECTOR_COLS = 4,
  MOST_UNROLLED_ROWS = 6,
  MOST_UNROLLED_VALUES = 768,
  LOAD_OPS = 2, /* a core has half as many ports for loads as for arithmetic */
};

typedef struct {
  tn_vector_printer v;
  tn_printer *printer;
  tn_kernel *kernel;
  int64_t cols;
  int64_t value_count; /* that one vector computes */
} writer;

#define FORMAT(w, ...) tn_arena_format((w)->kernel->arena, __VA_ARGS__)

/* What a vector of columns computes. */
typedef struct {
  int64_t value_count;
  double op_count; /* over all the steps */
  bool has_functions;
} tally;

static tally count_work(const tn_kernel *kernel) {
  const bool *live = tn_kernel_find_live(kernel, kernel->arena);
  tally total = {0};
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (!live[id] || !tn_varies_by_col(expr) || tn_expr_op_is(expr->op, TN_INDEX)) continue;
    total.value_count++;
    total.op_count += (expr->op == TN_EXPR_LOAD ? LOAD_OPS : tn_expr_count_ops(expr)) *
                      (double)tn_kernel_count_points(kernel, expr->axes & tn_axis_only(TN_STEP_AXIS));
    total.has_functions |= tn_expr_op_is(expr->op, TN_LIBRARY);
  }
  return total;
}

/* Those that may hold running results. */
static int count_spare_registers(tn_isa isa) { return isa >= TN_ISA_AVX512 ? 24 : 12; }

static void open_axis(writer *w, uint32_t axis, const char *name) {
  int64_t extent = w->kernel->axes.at[axis].extent;
  tn_print_open(
      w->printer, "%s",
      extent == 1 ? "" : FORMAT(w, "for (tn_index %s = 0; %s < %" PRId64 "; %s++)", name, name, extent, name));
  tn_cpu_bind_axis(w->printer, axis, name);
}

/* ---- Columns ---- */

/* Neighbouring vectors. */
typedef struct {
  tn_vector vectors[MOST_VECTORS];
  int count;
} block;

typedef void block_writer(writer *w, block *b, int phase);

static void write_block(writer *w, const char *first_col, int64_t cols, block_writer *write, int phase) {
  int lanes = w->v.lanes;
  block b = {.count = (int)tn_ceil_div(cols, lanes)};
  for (int i = 0; i < b.count; i++)
    b.vectors[i] =
        tn_vector_at(&w->v, FORMAT(w, "(%s + %d)", first_col, i * lanes), (int)tn_min(cols - i * lanes, lanes));
  write(w, &b, phase);
}

static bool fits_block(const writer *w, int vector_count) {
  return vector_count > 1 && vector_count * w->value_count <= MOST_BLOCK_VALUES;
}

/* Goes along a row in blocks of so many vectors. Blocks of one are printed once, for a count that may vary. */
static void visit_cols(writer *w, int vector_count, block_writer *write, int phase) {
  int lanes = w->v.lanes, width = lanes * vector_count;
  bool varies = !fits_block(w, 8) && vector_count == 1 && w->cols > lanes && w->cols % lanes != 0;
  int64_t end = varies ? w->cols : w->cols / width * width;
  if (end > 0) {
    tn_print_open(w->printer, "for (tn_index col = 0; col < %" PRId64 "; col += %d)", end, width);
    if (lanes == 1) tn_cpu_bind_axis(w->printer, TN_COL_AXIS, "col");
    if (varies) write(w, &(block){{tn_vector_at(&w->v, "col", 0)}, 1}, phase);
    if (!varies) write_block(w, "col", width, write, phase);
    tn_print_close(w->printer);
  }
  if (end == w->cols) return;
  tn_print_open(w->printer, "%s", "");
  write_block(w, FORMAT(w, "%" PRId64, end), w->cols - end, write, phase);
  tn_print_close(w->printer);
}

/* Each function is called for all the vectors before the next, so that its chains of latencies overlap. */
static void call_functions(const writer *w, block *b, const tn_cpu_work *inside) {
  if (w->kernel->stores_collide) return;
  tn_ids functions = tn_cpu_find_functions(w->kernel, &inside->needed);
  TN_FOR_EACH (id, functions) {
    for (int i = 0; i < b->count; i++) tn_vector_value(&b->vectors[i], tn_expr_at(w->kernel, *id)->operands[0]);
    for (int i = 0; i < b->count; i++) tn_vector_value(&b->vectors[i], *id);
  }
}

/* ---- Reductions over the steps, or none ---- */

static void write_phase(writer *w, block *b, int phase) {
  tn_cpu_phase own = tn_cpu_gather_phase(w->kernel, NULL, phase);
  tn_partials_declare(&w->v, phase, FORMAT(w, "[%d]", b->count));
  call_functions(w, b, &own.once);
  for (int i = 0; i < b->count; i++) {
    tn_vector *vector = &b->vectors[i];
    tn_vector_store(vector, &own.once);
    tn_partials_start(vector, phase, FORMAT(w, "[%d]", i));
    if (w->kernel->axes.at[TN_STEP_AXIS].extent > 1)
      tn_vector_print_invariants(vector, &own.inside.needed, tn_axis_only(TN_STEP_AXIS));
  }
  if (own.inside.needed.count == 0) return;
  open_axis(w, TN_STEP_AXIS, "step");
  block inner = {.count = b->count};
  for (int i = 0; i < b->count; i++) inner.vectors[i] = tn_vector_copy(&b->vectors[i]);
  call_functions(w, &inner, &own.inside);
  for (int i = 0; i < b->count; i++) {
    tn_partials_add(&inner.vectors[i], phase, FORMAT(w, "[%d]", i));
    tn_vector_store(&inner.vectors[i], &own.inside);
  }
  tn_print_close(w->printer);
  for (int i = 0; i < b->count; i++) {
    TN_FOR_REDUCTIONS (w->kernel, phase, r)
      tn_vector_bind(&b->vectors[i], tn_reduction_find_supplied(w->kernel, TN_EXPR_TOTAL, r),
                     FORMAT(w, "parts%u[%d]", r, i));
  }
}

static void write_phases(writer *w, block *b, int last_phase) {
  for (int phase = 0; phase <= last_phase; phase++) write_phase(w, b, phase);
}

static void write_by_steps(writer *w) {
  int last_phase = tn_kernel_last_phase(w->kernel);
  tn_cpu_phase first = tn_cpu_gather_phase(w->kernel, NULL, 0);
  for (int i = 0; i < 2 && !w->kernel->stores_collide; i++)
    tn_print_invariants(w->printer, i == 0 ? &first.inside.needed : &first.once.needed, ~tn_axis_only(TN_ROW_AXIS));
  int vector_count = (last_phase > 0 || count_work(w->kernel).has_functions) && w->v.lanes > 1 ? OVERLAPPED_VECTORS : 1;
  int64_t most_vectors = count_spare_registers(w->v.module->isa) / tn_max(w->kernel->reductions.count, 1);
  while (vector_count > 1 && (!fits_block(w, vector_count) || vector_count > most_vectors)) vector_count /= 2;
  visit_cols(w, vector_count, write_phases, last_phase);
}

/* ---- Reductions along the columns ---- */

static int count_parts(const writer *w) { return TN_PARTIAL_LANES / w->v.lanes; }

static void write_run(writer *w, block *b, int phase) {
  tn_cpu_work inside = tn_cpu_gather_phase(w->kernel, NULL, phase).inside;
  call_functions(w, b, &inside);
  for (int i = 0; i < b->count; i++) {
    const char *slot = fits_block(w, count_parts(w))
                           ? FORMAT(w, "[%d]", i)
                           : FORMAT(w, "[%s / %d %% %d]", b->vectors[i].first_col, w->v.lanes, count_parts(w));
    tn_partials_add(&b->vectors[i], phase, slot);
    tn_vector_store(&b->vectors[i], &inside);
  }
}

static void visit_row(void *context, int phase, const tn_cpu_work *inside) {
  (void)inside;
  writer *w = context;
  bool reduces = phase < tn_kernel_last_phase(w->kernel);
  visit_cols(w, reduces && fits_block(w, count_parts(w)) ? count_parts(w) : 1, write_run, phase);
}

/* ---- The function ---- */

/* Of a row that is reduced along its columns. */
static int64_t count_part_registers(const tn_kernel *kernel, tn_isa isa) {
  int64_t size_bytes = 0;
  for (uint32_t r = 0; kernel->axes.at[TN_COL_AXIS].is_reduced && r < kernel->reductions.count; r++)
    size_bytes += TN_PARTIAL_LANES * tn_max(tn_dtype_bytes(tn_expr_dtype(kernel, kernel->reductions.at[r].value)), 4);
  return size_bytes / tn_vector_bytes(isa);
}

static int64_t count_unrolled_rows(const tn_kernel *kernel, tn_isa isa) {
  int64_t rows = kernel->axes.at[TN_ROW_AXIS].extent;
  int64_t count = rows > MOST_UNROLLED_ROWS && rows % OVERLAPPED_VECTORS == 0 ? OVERLAPPED_VECTORS : MOST_UNROLLED_ROWS;
  while (count > 1 && (rows % count != 0 || count * count_part_registers(kernel, isa) > count_spare_registers(isa)))
    count--;
  return count;
}

/* Several rows go together if they then share enough: an operand of a matmul, or the parts of a concatenation. */
static tn_kernel *unroll_rows(tn_kernel *kernel, tn_isa isa) {
  int64_t count = count_unrolled_rows(kernel, isa);
  tally one = count_work(kernel);
  if (count == 1 || kernel->stores_collide || count * one.value_count > MOST_UNROLLED_VALUES) return kernel;
  tn_kernel *split = tn_kernel_split_axis(kernel, TN_ROW_AXIS, count, kernel->arena);
  tn_kernel *unrolled = tn_kernel_unroll(split, tn_axis_only(TN_COL_AXIS + 1), kernel->arena);
  return count_work(unrolled).op_count < 0.8 * (double)count * one.op_count ? unrolled : kernel;
}

const char *tn_cpu_add_vector_function(tn_cpu_module *module, const tn_tiled *tiled, bool is_inlined) {
  tn_kernel *kernel = unroll_rows(tiled->kernel, module->isa);
  tn_text text = {.arena = kernel->arena}, parameters = {.arena = kernel->arena};
  writer w = {.printer = &w.v.printer,
              .kernel = kernel,
              .cols = tiled->tiling.col_count,
              .value_count = count_work(kernel).value_count};
  for (uint32_t i = 0; i < kernel->buffers.count; i++)
    tn_text_print(&parameters, ", tn_%s *b%u", tn_c_type(kernel->buffers.at[i].dtype), i);
  tn_text_print(&text, "(const uintptr_t *calls%s) {\n", tn_text_string(&parameters));
  bool reduces_cols = tiled->tiling.reduces_cols;
  if (!tn_vector_printer_init(&w.v, module, kernel, &text, !reduces_cols && w.cols < LEAST_VECTOR_COLS)) return NULL;
  /* A short row takes a short vector, since a load must wait for a masked store to reach the cache. */
  if (!reduces_cols) w.v.lanes = (int)tn_min(w.v.lanes, tn_max(tn_ceil_power_of_two(w.cols), 4));
  open_axis(&w, TN_ROW_AXIS, "row");
  if (reduces_cols) tn_partials_reduce_row(&w.v, visit_row, &w);
  if (!reduces_cols) write_by_steps(&w);
  tn_print_close(w.printer);
  tn_text_print(&text, "}\n");
  return tn_cpu_share_function(module, is_inlined ? "TN_INLINE void" : "TN_OUTLINE void", text.chars);
}

tn_cpu_source tn_cpu_write_vectors(const tn_tiled *tiled, tn_isa isa, tn_arena *arena) {
  tn_cpu_module module = {.text.arena = tiled->kernel->arena, .isa = isa, .has_vectors = true};
  const char *name = tn_cpu_add_vector_function(&module, tiled, true);
  if (!name) return (tn_cpu_source){0};
  tn_text_print(&module.text,
                "void TN_OWN(tn_main)(void *const *buffers, const tn_block *block, const uintptr_t *calls) {\n");
  tn_text_print(&module.text, "  %s(calls", name);
  for (uint32_t i = 0; i < tiled->kernel->buffers.count; i++) tn_text_print(&module.text, ", buffers[%u]", i);
  tn_text_print(&module.text, ");\n}\n");
  tn_cpu_source source = tn_cpu_finish_module(&module, arena);
  source.is_whole = true;
  return source;
}
