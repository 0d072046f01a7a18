#include "cpu/loops/source.h"

#include "cpu/loops/writer.h"

enum { MOST_CALLING_POINTS = 8 }; /* each calls the library, which the interpreter calls once for a vector */

/* Compiled loops keep the order of points, so a serial kernel needs no tiles of one row or point. */
static bool is_whole(const tn_tile_grid *tiling) {
  return !tiling->is_epilogue && (tiling->is_serial || tn_tile_count(tiling) == 1);
}

/* A short loop is several times as fast with a literal end. */
static void write_bounds(tn_loop_writer *w) {
  const tn_tile_grid *tiling = w->tiling;
  if (is_whole(tiling)) {
    tn_print_line(w->printer, "const tn_index first_row = 0, end_row = %" PRId64 ";", tiling->row_count);
  } else {
    tn_print_line(w->printer, "const tn_index first_row = block->first_row, end_row = first_row + block->rows;");
  }
  bool has_whole_rows = !tiling->is_epilogue && w->strip_cols == tiling->col_count;
  w->grain_cols = tiling->is_epilogue ? 1 : tn_gcd(w->strip_cols, tiling->col_count);
  tn_print_line(w->printer, "const tn_index first_col = %s, end_col = first_col + %s;",
                has_whole_rows ? "0" : "block->first_col", tn_loops_format_cols(w, w->strip_cols, "block->cols"));
  if (!tiling->is_epilogue) return;
  tn_print_line(w->printer, "const tn_i64 sums_stride = block->row_stride_elems;");
  tn_print_line(w->printer, "const void *sums = block->sums;");
}

/* GCC cannot join a vector's mask with a byte that all lanes share, unless the loop has vectors of bytes anyway. */
static bool moves_bytes(const tn_kernel *kernel, const bool *live) {
  bool found = false;
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    found |= live[id] && expr->op == TN_EXPR_LOAD && tn_dtype_bytes(expr->dtype) == 1 && tn_varies_by_col(expr);
  }
  TN_FOR_EACH (store, kernel->stores) found |= tn_dtype_bytes(tn_expr_dtype(kernel, store->value)) == 1;
  return found;
}

/* Whether it would call the library for one value at a time, and often. */
static bool makes_narrow_calls(const tn_tiled *tiled, const bool *live) {
  bool found = false;
  for (tn_id id = 0; id < tiled->kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(tiled->kernel, id);
    bool fills_vectors = tn_varies_by_col(expr) && tiled->tiling.col_count >= MOST_CALLING_POINTS;
    found |= live[id] && tn_cpu_is_called(expr) && !fills_vectors && expr->axes != 0;
  }
  return found && tn_kernel_points(tiled->kernel) > MOST_CALLING_POINTS;
}

tn_cpu_source tn_cpu_write_loops(const tn_tiled *tiled, tn_isa isa, tn_arena *arena) {
  tn_kernel *kernel = tiled->kernel;
  const tn_tile_grid *tiling = &tiled->tiling;
  tn_records records = tn_find_records(tiled);
  const bool *live = tn_kernel_find_live(kernel, kernel->arena);
  if ((tiling->is_transposed && records.has_strays) || makes_narrow_calls(tiled, live))
    return (tn_cpu_source){0}; /* the interpreter is faster */
  tn_cpu_module module = {.text.arena = kernel->arena, .isa = isa};
  tn_vector_printer v;
  if (!tn_vector_printer_init(&v, &module, kernel, &module.text, true)) return (tn_cpu_source){0};
  v.printer.gathered_axis = tn_axis_only(TN_COL_AXIS); /* GCC leaves a loop with a masked gather scalar */
  v.printer.has_wide_bools = !moves_bytes(kernel, live);
  bool is_tiled = !tiling->is_serial && !tiling->is_epilogue && !tiling->reduces_cols;
  tn_loop_writer w = {kernel,
                      tiling,
                      tn_vector_at(&v, "col", 1),
                      &v.printer,
                      .records = records,
                      .strip_cols = is_tiled ? tiling->cols : tiling->col_count};
  tn_print_open(w.printer, "void TN_OWN(tn_main)(void *const *buffers, const tn_block *block, const uintptr_t *calls)");
  for (uint32_t i = 0; i < kernel->buffers.count; i++)
    tn_print_line(w.printer, "tn_%s *const b%u = buffers[%u];", tn_c_type(kernel->buffers.at[i].dtype), i, i);
  write_bounds(&w);
  tn_print_line(w.printer, "tn_index run, one = 1;");
  tn_print_line(w.printer, "TN_HIDE(one);");
  tn_print_line(w.printer, "tn_pace paces[%d];", TN_PARTIAL_LANES);
  (tiling->reduces_cols ? tn_loops_write_by_rows : tn_loops_write_by_steps)(&w);
  if (w.has_paces) tn_print_line(w.printer, "TN_KEEP(paces);");
  tn_print_close(w.printer);
  if (w.stack_bytes > TN_MOST_STACK_BYTES) return (tn_cpu_source){0};
  tn_cpu_source source = tn_cpu_finish_module(&module, arena);
  source.is_whole = is_whole(tiling);
  return source;
}
