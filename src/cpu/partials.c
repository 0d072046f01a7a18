#include "cpu/partials.h"

#include "kernel/ir/regroup.h"

#define FORMAT(v, ...) tn_arena_format((v)->printer.kernel->arena, __VA_ARGS__)

static tn_dtype dtype_of(const tn_kernel *kernel, uint32_t reduction) {
  return tn_expr_dtype(kernel, kernel->reductions.at[reduction].value);
}

void tn_partials_declare(tn_vector_printer *v, int phase, const char *sides) {
  TN_FOR_REDUCTIONS (v->printer.kernel, phase, r)
    tn_print_line(&v->printer, "%s parts%u%s;", tn_vector_type(v, dtype_of(v->printer.kernel, r)), r, sides);
}

void tn_partials_start(tn_vector *vector, int phase, const char *slot) {
  tn_printer *printer = &vector->v->printer;
  TN_FOR_REDUCTIONS (printer->kernel, phase, r)
    tn_print_line(printer, "parts%u%s = %s;", r, slot, tn_vector_value(vector, printer->kernel->reductions.at[r].init));
}

/* `right` has a value for each reduction. */
static void combine(const tn_vector *vector, int phase, const char *slot, const char *const *right) {
  tn_vector_printer *v = vector->v;
  const tn_kernel *kernel = v->printer.kernel;
  tn_print_open(&v->printer, "%s", "");
  tn_vector own = tn_vector_copy(vector);
  TN_FOR_REDUCTIONS (kernel, phase, r) {
    tn_print_line(&v->printer, "const %s left%u = parts%u%s, right%u = %s;", tn_vector_type(v, dtype_of(kernel, r)), r,
                  r, slot, r, right[r]);
    tn_vector_bind(&own, tn_reduction_find_supplied(kernel, TN_EXPR_LEFT, r), FORMAT(v, "left%u", r));
    tn_vector_bind(&own, tn_reduction_find_supplied(kernel, TN_EXPR_RIGHT, r), FORMAT(v, "right%u", r));
  }
  TN_FOR_REDUCTIONS (kernel, phase, r) {
    const char *next = tn_vector_value(&own, kernel->reductions.at[r].combined);
    if (kernel->axes.at[TN_COL_AXIS].is_reduced)
      next = tn_vector_keep(&own, dtype_of(kernel, r), next, FORMAT(v, "left%u", r));
    tn_print_line(&v->printer, "parts%u%s = %s;", r, slot, next);
  }
  tn_print_close(&v->printer);
}

void tn_partials_add(tn_vector *vector, int phase, const char *slot) {
  const tn_kernel *kernel = vector->v->printer.kernel;
  const char **values = TN_NEW(kernel->arena, const char *, kernel->reductions.count);
  TN_FOR_REDUCTIONS (kernel, phase, r) values[r] = tn_vector_value(vector, kernel->reductions.at[r].value);
  if (phase < tn_kernel_last_phase(kernel)) combine(vector, phase, slot, values);
}

/* Each of the first `half` lanes takes in the one that is so much further on. With no `half`, all start afresh. */
static void visit_lanes(tn_vector_printer *v, int phase, int half) {
  const tn_kernel *kernel = v->printer.kernel;
  int count = half > 0 ? half : TN_PARTIAL_LANES;
  bool loops = v->lanes == 1;
  tn_vector whole = tn_vector_at(v, "0", v->lanes);
  const char **right = TN_NEW(kernel->arena, const char *, kernel->reductions.count);
  if (loops) tn_print_open(&v->printer, "TN_INDEPENDENT for (int lane = 0; lane < %d; lane++)", count);
  for (int i = 0; i * v->lanes < (loops ? 1 : count); i++) {
    const char *own = loops ? "lane" : FORMAT(v, "%d", i);
    TN_FOR_REDUCTIONS (kernel, phase, r) {
      right[r] = FORMAT(v, "parts%u[%s + %d]", r, own, half / v->lanes);
      if (half > 0 && half < v->lanes) right[r] = tn_vector_swap(v, dtype_of(kernel, r), right[r], half);
    }
    if (half > 0) combine(&whole, phase, FORMAT(v, "[%s]", own), right);
    if (half == 0) tn_partials_start(&whole, phase, FORMAT(v, "[%s]", own));
  }
  if (loops) tn_print_close(&v->printer);
}

void tn_partials_reduce_row(tn_vector_printer *v, tn_row_visitor *visit, void *context) {
  const tn_kernel *kernel = v->printer.kernel;
  for (int phase = 0; phase <= tn_kernel_last_phase(kernel); phase++) {
    tn_cpu_phase own = tn_cpu_gather_phase(kernel, NULL, phase);
    tn_print_stores(&v->printer, own.once.stores.at, own.once.stores.count, false);
    if (own.inside.needed.count == 0) continue;
    bool reduces = phase < tn_kernel_last_phase(kernel);
    tn_partials_declare(v, phase, FORMAT(v, "[%d]", TN_PARTIAL_LANES / v->lanes));
    if (reduces) visit_lanes(v, phase, 0);
    tn_print_invariants(&v->printer, &own.inside.needed, tn_axis_only(TN_COL_AXIS));
    visit(context, phase, &own.inside);
    for (int half = TN_PARTIAL_LANES / 2; reduces && half > 0; half /= 2) visit_lanes(v, phase, half);
    TN_FOR_REDUCTIONS (kernel, phase, r) {
      tn_id total = tn_reduction_find_supplied(kernel, TN_EXPR_TOTAL, r);
      const char *first = FORMAT(v, "parts%u[0]", r);
      tn_print_line(&v->printer, "const tn_%s total%u = %s;", tn_c_type(dtype_of(kernel, r)), r,
                    v->lanes == 1 ? first : tn_vector_lane(v, dtype_of(kernel, r), first, "0"));
      if (total != TN_NO_ID) tn_print_bind(&v->printer, total, FORMAT(v, "total%u", r));
    }
  }
}
