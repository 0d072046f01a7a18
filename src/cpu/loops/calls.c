/* A call of the library would keep its loop scalar. So a loop ahead of that one leaves the operands in arrays, and the
 * library takes those a vector at a time. */
#include "cpu/loops/writer.h"

enum { LEAST_SAVED_DEPTH = 8 };

bool tn_loops_is_col_call(const tn_loop_writer *w, tn_id id) {
  return tn_cpu_is_called(tn_expr_at(w->kernel, id)) && tn_varies_by_col(tn_expr_at(w->kernel, id));
}

/* What a call's operands have in common with the rest of the work, unless it is just loaded or is cheap to compute. */
static tn_ids find_shared_values(const tn_loop_writer *w, const tn_ids *operands, const tn_cpu_work *inside,
                                 tn_id call) {
  const tn_kernel *kernel = w->kernel;
  const bool *is_early = tn_loops_find_missing(w, operands, TN_NO_ID),
             *is_late = tn_loops_find_missing(w, &inside->needed, call);
  int64_t *depths = TN_NEW(kernel->arena, int64_t, kernel->exprs.count);
  tn_ids wanted = {0}, shared = {0};
  TN_FOR_EACH (id, inside->needed) TN_PUSH(kernel->arena, wanted, *id);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    for (int i = 0; i < tn_expr_child_count(expr); i++) {
      tn_id child = tn_expr_child(expr, i);
      if (is_early[id] && tn_varies_by_col(expr)) depths[id] = tn_max(depths[id], depths[child] + 1);
      if (is_late[id] && !is_early[id]) TN_PUSH(kernel->arena, wanted, child);
    }
  }
  TN_FOR_EACH (id, wanted) {
    if (depths[*id] >= LEAST_SAVED_DEPTH && tn_dtype_is(tn_expr_dtype(kernel, *id), TN_CLASS_FLOAT))
      tn_ids_include(kernel->arena, &shared, *id);
  }
  return shared;
}

void tn_loops_make_calls(tn_loop_writer *w, const tn_cpu_work *inside, const char *end) {
  tn_ids calls = tn_loops_find(w, &inside->needed, tn_loops_is_col_call);
  int64_t cols = tn_min(TN_PART_COLS, tn_round_up(w->strip_cols, TN_PARTIAL_LANES));
  TN_FOR_EACH (id, calls) {
    tn_expr expr = *tn_expr_at(w->kernel, *id);
    tn_cpu_call own = tn_cpu_find_call(w->point.v->module, &expr);
    uint32_t count = (uint32_t)tn_expr_ops[expr.op].operand_count;
    tn_ids operands = {expr.operands, count, count}, shared = find_shared_values(w, &operands, inside, *id);
    tn_stash arrays = {0};
    tn_loops_declare(w, &arrays, "called", expr.operands[0], own.dtype, cols, "lane");
    if (count > 1) tn_loops_declare(w, &arrays, "called", expr.operands[1], own.dtype, cols, "lane");
    TN_FOR_EACH (value, shared) {
      if (w->stack_bytes + cols * (int64_t)sizeof(double) <= TN_MOST_STACK_BYTES / 2)
        tn_loops_declare(w, &arrays, "shared", *value, TN_TOKEN, cols, "lane");
    }
    tn_loops_fill_cols(w, arrays, end);
    tn_print_line(w->printer, "tn_call_all_%s(calls[%u], %s, %s, %s - run);", own.form, own.position,
                  arrays.at[0].array, arrays.at[count - 1].array, end);
    TN_PUSH(w->kernel->arena, w->stash, {*id, arrays.at[0].array, arrays.at[0].element});
    tn_loops_add_to_stash(w, (tn_stash){arrays.at + count, arrays.count - count, 0});
  }
}
