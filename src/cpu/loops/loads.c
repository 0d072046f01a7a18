/* Loads in the forms that the compiler vectorises: with no checks, no long strides that it can see, and no branches. */
#include "cpu/loops/writer.h"

enum {
  LONGEST_SHUFFLED_STRIDE = 8,
  LEAST_STREAMED_BYTES = 8 << 20,       /* of an array that comes from memory and not from a cache */
  LEAST_PREFETCHED_ROW_BYTES = 8 << 10, /* so that its parts are pages apart */
  MOST_PREFETCHED_ROW_BYTES = 128 << 10,
  AHEAD_BYTES = 4096,
};

/* 0 unless it is a load that takes even steps along that axis. */
static int64_t stride_of(const tn_loop_writer *w, tn_id id, uint32_t axis) {
  const tn_expr *load = tn_expr_at(w->kernel, id);
  return load->op == TN_EXPR_LOAD && !tn_is_field(&w->records, id)
             ? tn_cpu_stride_of(w->kernel, load->operands[0], axis)
             : 0;
}

static void define(tn_loop_writer *w, tn_id id, const char *value) {
  const char *name = tn_print_new_name(w->printer);
  tn_print_line(w->printer, "const tn_%s %s = %s;", tn_c_type(tn_expr_dtype(w->kernel, id)), name, value);
  tn_print_bind(w->printer, id, name);
}

const char *tn_loops_format_field(tn_loop_writer *w, tn_field field) {
  return TN_LOOPS_FORMAT(w, "record%u[%s][col - first_col]", field.record, tn_print_value(w->printer, field.index));
}

static bool is_ready_field(const tn_loop_writer *w, tn_id id) {
  return id < w->records.expr_count && w->records.loads[id].record < w->ready_records;
}

static bool has_long_stride(const tn_loop_writer *w, tn_id id) {
  int64_t stride = stride_of(w, id, TN_COL_AXIS);
  return stride < -1 || stride > LONGEST_SHUFFLED_STRIDE;
}

/* See TN_HIDE in prelude.h. */
static void hide_stride(tn_loop_writer *w, tn_id load) {
  int64_t stride = stride_of(w, load, TN_COL_AXIS);
  tn_id index = tn_expr_at(w->kernel, load)->operands[0], col = tn_index_of_axis(w->kernel, TN_COL_AXIS);
  tn_print_value(w->printer, index); /* which says how wide an index must be */
  const char *first = tn_print_value(w->printer, tn_index_scale_add(w->kernel, -stride, col, index));
  tn_print_bind(w->printer, index, TN_LOOPS_FORMAT(w, "(%s + col * (%" PRId64 " * one))", first, stride));
}

/* Whether it is a select that pads an unchecked load, where a whole row is inside or outside. */
static bool is_row_padding(const tn_loop_writer *w, tn_id id) {
  const tn_id *in = tn_expr_at(w->kernel, id)->operands;
  return tn_expr_at(w->kernel, id)->op == TN_EXPR_SELECT && !tn_varies_by_col(tn_expr_at(w->kernel, in[0])) &&
         !tn_varies_by_col(tn_expr_at(w->kernel, in[2])) &&
         (tn_ids_find(&w->unchecked, in[1]) != TN_NO_ID || is_row_padding(w, in[1]));
}

/* See tn_blend in prelude.h. */
static void blend(tn_loop_writer *w, tn_id id) {
  tn_expr select = *tn_expr_at(w->kernel, id);
  const char *in[3];
  for (int k = 0; k < 3; k++) in[k] = tn_print_value(w->printer, select.operands[k]);
  define(w, id, TN_LOOPS_FORMAT(w, "tn_blend_%s(%s, %s, %s)", tn_c_type(select.dtype), in[0], in[1], in[2]));
}

void tn_loops_prepare_loads(tn_loop_writer *w, const tn_cpu_work *inside) {
  tn_ids fields = tn_loops_find(w, &inside->needed, is_ready_field),
         strided = tn_loops_find(w, &inside->needed, has_long_stride),
         padding = tn_loops_find(w, &inside->needed, is_row_padding);
  TN_FOR_EACH (id, fields) define(w, *id, tn_loops_format_field(w, w->records.loads[*id]));
  TN_FOR_EACH (id, strided) hide_stride(w, *id);
  const bool *is_missing = tn_loops_find_missing(w, &inside->needed, TN_NO_ID);
  TN_FOR_EACH (id, w->unchecked) {
    const tn_expr *load = tn_expr_at(w->kernel, *id);
    if (!is_missing[*id]) continue;
    define(w, *id,
           TN_LOOPS_FORMAT(w, "(b%" PRId64 " + shift%u)[%s]", load->number, *id,
                           tn_print_value(w->printer, load->operands[0])));
  }
  if (padding.count < 2) return; /* for a lone select the compiler copies the loop, which is faster still */
  TN_FOR_EACH (id, padding) blend(w, *id);
}

static bool is_checked(const tn_loop_writer *w, tn_id id) {
  if (stride_of(w, id, TN_COL_AXIS) == 0) return false;
  const tn_expr *load = tn_expr_at(w->kernel, id);
  return !tn_expr_is_bits(
      w->kernel, tn_expr_within(w->kernel, load->operands[0], w->kernel->buffers.at[load->number].elements), 1);
}

bool tn_loops_shift_loads(tn_loop_writer *w, const tn_cpu_work *inside, const char *end) {
  w->unchecked = tn_loops_find(w, &inside->needed, is_checked);
  if (w->unchecked.count == 0) return false;
  tn_print_open(w->printer, "%s", "");
  tn_print_line(w->printer, "bool fits = true;");
  TN_FOR_EACH (id, w->unchecked) tn_print_line(w->printer, "tn_i64 shift%u;", *id);
  tn_print_open(w->printer, "%s", "");
  tn_cpu_bind_axis(w->printer, TN_COL_AXIS, "run");
  TN_FOR_EACH (id, w->unchecked) {
    const tn_expr *load = tn_expr_at(w->kernel, *id);
    tn_print_line(w->printer, "fits &= tn_find_shift(%s, (tn_i64)%" PRId64 " * (%s - 1 - run), %" PRId64 ", &shift%u);",
                  tn_print_value(w->printer, load->operands[0]), stride_of(w, *id, TN_COL_AXIS), end,
                  w->kernel->buffers.at[load->number].elements, *id);
  }
  tn_print_close(w->printer);
  return true;
}

static bool is_streamed(const tn_loop_writer *w, tn_id id) {
  const tn_expr *load = tn_expr_at(w->kernel, id);
  int64_t element_bytes = tn_dtype_bytes(load->dtype), cols = w->tiling->col_count;
  return stride_of(w, id, TN_COL_AXIS) == 1 && stride_of(w, id, TN_ROW_AXIS) == cols &&
         cols * element_bytes >= LEAST_PREFETCHED_ROW_BYTES && cols * element_bytes <= MOST_PREFETCHED_ROW_BYTES &&
         w->kernel->buffers.at[load->number].elements * element_bytes >= LEAST_STREAMED_BYTES;
}

/* One stream of loads cannot keep memory busy. So a run asks for as many lines of the next row as it reads of its own,
 * each from another part of that row. On Zen 5 that is a tenth slower than asking for its own lines a page ahead, so
 * AVX-512 does that. */
void tn_loops_prefetch(tn_loop_writer *w, const tn_cpu_work *inside) {
  tn_ids loads = tn_loops_find(w, &inside->needed, is_streamed);
  TN_FOR_EACH (id, loads) {
    tn_expr load = *tn_expr_at(w->kernel, *id);
    int64_t cols = w->tiling->col_count, element_bytes = tn_dtype_bytes(load.dtype);
    int64_t parts = tn_ceil_div(TN_PARTIAL_LANES * element_bytes, TN_CACHE_LINE_BYTES);
    bool is_linear = w->point.v->module->isa >= TN_ISA_AVX512;
    tn_print_open(w->printer, "for (int part = 0; part < %" PRId64 "; part++)", parts);
    tn_cpu_bind_axis(w->printer, TN_COL_AXIS, is_linear ? "run" : TN_LOOPS_FORMAT(w, "(run / %" PRId64 ")", parts));
    tn_print_line(w->printer, "__builtin_prefetch(b%" PRId64 " + %s + %" PRId64 " + part * %" PRId64 ");", load.number,
                  tn_print_value(w->printer, load.operands[0]), is_linear ? AHEAD_BYTES / element_bytes : cols,
                  (is_linear ? TN_PARTIAL_LANES : cols) / parts);
    tn_print_close(w->printer);
  }
}
