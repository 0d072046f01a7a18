/* A kernel that reduces along its columns goes a row at a time, through all its phases. */
#include "cpu/loops/writer.h"

/* A costly value that a later phase needs too is kept for the whole row. */
static tn_stash declare_kept(tn_loop_writer *w, int phase, const tn_cpu_work *inside) {
  tn_ids later = {0}, costly = tn_cpu_find_functions(w->kernel, &inside->needed);
  while (++phase <= tn_kernel_last_phase(w->kernel)) {
    tn_cpu_work work = tn_cpu_gather_phase(w->kernel, NULL, phase).inside;
    TN_FOR_EACH (id, work.needed) TN_PUSH(w->kernel->arena, later, *id);
  }
  const bool *is_needed_later = tn_loops_find_missing(w, &later, TN_NO_ID);
  int64_t cols = w->tiling->col_count;
  tn_stash kept = {0};
  TN_FOR_EACH (id, costly) {
    if (is_needed_later[*id] &&
        w->stack_bytes + cols * tn_dtype_bytes(tn_expr_dtype(w->kernel, *id)) <= TN_MOST_STACK_BYTES)
      tn_loops_declare(w, &kept, "kept", *id, TN_TOKEN, cols, "col");
  }
  return kept;
}

/* A whole run, or else up to `end`. */
static void reduce_run(tn_loop_writer *w, const tn_col_task *task, const char *end) {
  uint32_t outer_count = w->stash.count;
  tn_loops_make_calls(w, &task->work, end ? end : TN_LOOPS_FORMAT(w, "run + %d", TN_PARTIAL_LANES));
  tn_loops_write_lanes(w, task, end);
  w->stash.count = outer_count;
}

static void visit_row(void *context, int phase, const tn_cpu_work *inside) {
  tn_loop_writer *w = context;
  int64_t cols = w->tiling->col_count, whole = cols / TN_PARTIAL_LANES * TN_PARTIAL_LANES;
  const char *end = TN_LOOPS_FORMAT(w, "%" PRId64, cols);
  tn_col_task task = {*inside, declare_kept(w, phase, inside), phase, .adds = true};
  if (phase == tn_kernel_last_phase(w->kernel)) {
    tn_loops_visit_cols(w, &task, "0", end);
    return;
  }
  tn_print_open(w->printer, "for (run = 0; run < %" PRId64 "; run += %d)", whole, TN_PARTIAL_LANES);
  if (phase == 0) tn_loops_prefetch(w, inside);
  reduce_run(w, &task, NULL);
  tn_print_close(w->printer);
  if (whole < cols) reduce_run(w, &task, end);
  tn_loops_add_to_stash(w, task.filled);
}

void tn_loops_write_by_rows(tn_loop_writer *w) {
  tn_loops_open_rows(w);
  tn_partials_reduce_row(w->point.v, visit_row, w);
  tn_print_close(w->printer);
}
