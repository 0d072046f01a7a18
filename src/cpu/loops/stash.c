/* Values that wait in arrays: those that later phases or steps use again, and those that are computed ahead of a loop.
 */
#include "cpu/loops/writer.h"

const bool *tn_loops_find_missing(const tn_loop_writer *w, const tn_ids *needed, tn_id also_known) {
  bool *is_known = TN_NEW(w->kernel->arena, bool, w->kernel->exprs.count);
  TN_FOR_EACH (stashed, w->stash) is_known[stashed->expr] = true;
  if (also_known != TN_NO_ID) is_known[also_known] = true;
  return tn_kernel_find_missing(w->kernel, needed, is_known, w->kernel->arena);
}

tn_ids tn_loops_find(const tn_loop_writer *w, const tn_ids *needed, bool (*test)(const tn_loop_writer *w, tn_id id)) {
  const bool *is_missing = tn_loops_find_missing(w, needed, TN_NO_ID);
  tn_ids found = {0};
  for (tn_id id = 0, count = w->kernel->exprs.count; id < count; id++) {
    if (is_missing[id] && test(w, id)) TN_PUSH(w->kernel->arena, found, id);
  }
  return found;
}

/* With bytes for bools, GCC would take 64 lanes at a time. */
static const char *type_of(const tn_expr *expr) {
  return tn_expr_op_is(expr->op, TN_INDEX) ? "index" : tn_c_type(expr->dtype == TN_BOOL ? TN_U32 : expr->dtype);
}

void tn_loops_declare(tn_loop_writer *w, tn_stash *to, const char *role, tn_id expr, tn_dtype dtype, int64_t count,
                      const char *index) {
  const tn_expr *own = dtype == TN_TOKEN ? tn_expr_at(w->kernel, expr) : &(tn_expr){TN_EXPR_LOAD, .dtype = dtype};
  const char *array = TN_LOOPS_FORMAT(w, "%s_%s", role, tn_print_new_name(w->printer));
  tn_print_line(w->printer, "tn_%s %s[%" PRId64 "];", type_of(own), array, count);
  w->stack_bytes += count * tn_dtype_bytes(own->dtype == TN_BOOL ? TN_U32 : own->dtype);
  TN_PUSH(w->kernel->arena, *to, {expr, array, TN_LOOPS_FORMAT(w, "%s[%s]", array, index)});
}

/* What is needed is read at once, since a read that stood in the arm of a select could keep its loop scalar. */
void tn_loops_read_stash(tn_loop_writer *w, const tn_ids *needed) {
  const bool *is_needed = tn_kernel_find_needed(w->kernel, needed, w->kernel->arena);
  TN_FOR_EACH (stashed, w->stash) {
    const char *name = is_needed[stashed->expr] ? tn_print_new_name(w->printer) : stashed->element;
    if (is_needed[stashed->expr])
      tn_print_line(w->printer, "const tn_%s %s = %s;", type_of(tn_expr_at(w->kernel, stashed->expr)), name,
                    stashed->element);
    tn_print_bind(w->printer, stashed->expr, name);
  }
}

void tn_loops_add_to_stash(tn_loop_writer *w, tn_stash arrays) {
  TN_FOR_EACH (array, arrays) TN_PUSH(w->kernel->arena, w->stash, *array);
}
