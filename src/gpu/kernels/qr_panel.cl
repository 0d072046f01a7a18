/* TN_OP_QR_PANEL. Given: panel.h; the buffer `taus`. */

TN_DEVICE tn_scalar tn_total(TN_LOCAL tn_vote *votes, tn_scalar own, int span) {
  tn_vote vote = {own, 0};
  return tn_count_votes(votes, vote, span, true).value;
}

/* As find_reflector in passes/expand_qr.c, on column j. Returns tau. */
TN_DEVICE tn_scalar tn_find_reflector(const tn_panel *panel, TN_LOCAL tn_vote *votes, int j) {
  TN_GLOBAL tn_scalar *column = tn_column(panel, j);
  tn_scalar head = panel->rows > 0 ? column[j] : 0, size = tn_find_largest(panel, votes, j, j + 1).value, squares = 0;
  bool is_done = size == 0;
  if (tn_abs(head) > size) size = tn_abs(head);
  for (int row = j + panel->member; row < panel->rows; row += panel->size) {
    tn_scalar scaled = column[row] / size;
    squares = tn_fma(scaled, scaled, squares);
  }
  tn_scalar norm = tn_sqrt(tn_total(votes, squares, panel->size));
  tn_scalar minus_beta = head < 0 || 1 / head < 0 ? -norm : norm, pivot = head / size + minus_beta;
  TN_BARRIER();
  for (int row = j + panel->member; !is_done && row < panel->rows; row += panel->size)
    column[row] = row == j ? -minus_beta * size : column[row] / size / pivot;
  TN_BARRIER();
  return is_done ? 0 : pivot / minus_beta;
}

/* The team divides itself among the columns after j. */
TN_DEVICE void tn_reflect(const tn_panel *panel, TN_LOCAL tn_vote *votes, int j, tn_scalar tau) {
  int span = panel->size;
  while (span * (panel->cols - 1 - j) > panel->size) span /= 2;
  int col = j + 1 + panel->member / span, start = j + (panel->member & (span - 1));
  int rows = col < panel->cols && tau != 0 ? panel->rows : 0;
  TN_GLOBAL tn_scalar *tail = tn_column(panel, j), *column = tn_column(panel, rows > 0 ? col : j);
  tn_scalar along = 0;
  TN_UNROLL for (int updates = 0; updates < 2; updates++) {
    TN_NO_UNROLL for (int first = start; first < rows; first += TN_LOADS * span) {
      tn_scalar v[TN_LOADS], x[TN_LOADS];
      TN_UNROLL for (int k = 0; k < TN_LOADS; k++) {
        int row = first + k * span;
        v[k] = row < rows ? tail[row] : 0;
        x[k] = row < rows ? column[row] : 0;
      }
      if (first == j) v[0] = 1;
      TN_UNROLL for (int k = 0; k < TN_LOADS; k++) {
        if (!updates) along = tn_fma(v[k], x[k], along);
        if (updates && first + k * span < rows) column[first + k * span] = tn_fma(-along, v[k], x[k]);
      }
    }
    if (!updates) along = tau * tn_total(votes, along, span);
  }
  TN_BARRIER();
}

TN_RESIDENT_KERNEL(TN_THREADS, 1) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_vote votes[TN_THREADS];
  tn_panel panel = tn_copy_panel(&args);
  int j = 0;
  TN_NO_UNROLL do {
    tn_scalar tau = tn_find_reflector(&panel, votes, j);
    if (panel.rows > 0 && panel.member == 0) args.taus[panel.matrix * panel.cols + j] = tau;
    tn_reflect(&panel, votes, j, tau);
  }
  while (++j < panel.cols)
    ;
}
