/* TN_OP_LU_PANEL. Given: panel.h; the buffers `pivots` and `order`. */

/* Exchanges two rows, a column for each thread, and leaves the new row j in `top`. */
TN_DEVICE void tn_exchange(const tn_args *args, const tn_panel *panel, int j, int pivot, TN_LOCAL tn_scalar *top) {
  if (panel->rows == 0 || panel->member >= panel->cols) return;
  TN_GLOBAL tn_scalar *column = tn_column(panel, panel->member);
  TN_GLOBAL tn_i32 *order = args->order + panel->matrix * panel->rows;
  bool keeps_order = panel->member == 0;
  tn_scalar displaced = column[j], chosen = column[pivot];
  tn_i32 displaced_row = keeps_order ? order[j] : 0, chosen_row = keeps_order ? order[pivot] : 0;
  column[pivot] = displaced;
  column[j] = top[panel->member] = chosen;
  if (!keeps_order) return;
  order[pivot] = displaced_row;
  order[j] = chosen_row;
  args->pivots[panel->matrix * panel->cols + j] = pivot;
}

TN_DEVICE void tn_eliminate(const tn_panel *panel, int j, int row, TN_LOCAL const tn_scalar *top) {
  TN_GLOBAL tn_scalar *own = panel->at + row;
  tn_index stride = panel->rows;
  tn_scalar multiple = own[j * stride];
  if (top[j] != 0) multiple /= top[j];
  TN_NO_UNROLL for (int first = j + 1; first < panel->cols; first += TN_LOADS) {
    tn_scalar loaded[TN_LOADS];
    TN_UNROLL for (int k = 0; k < TN_LOADS; k++) loaded[k] = first + k < panel->cols ? own[(first + k) * stride] : 0;
    TN_UNROLL for (int k = 0; k < TN_LOADS; k++) {
      if (first + k < panel->cols) own[(first + k) * stride] = tn_fma(-multiple, top[first + k], loaded[k]);
    }
  }
  own[j * stride] = multiple;
}

TN_RESIDENT_KERNEL(TN_THREADS, 1) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_vote votes[TN_THREADS];
  TN_SHARED tn_scalar tops[TN_THREADS];
  tn_panel panel = tn_copy_panel(&args);
  TN_LOCAL tn_scalar *top = tops + (TN_THREAD - panel.member);
  for (int row = panel.member; row < panel.rows; row += panel.size) args.order[panel.matrix * panel.rows + row] = row;

  int j = 0;
  TN_NO_UNROLL do {
    int pivot = tn_find_largest(&panel, votes, j, j).row;
    TN_BARRIER();
    tn_exchange(&args, &panel, j, pivot, top);
    TN_BARRIER();
    /* A thread takes the rows that it will search in the next step. */
    for (int row = j + 1 + panel.member; row < panel.rows; row += panel.size) tn_eliminate(&panel, j, row, top);
  }
  while (++j < panel.cols)
    ;
}
