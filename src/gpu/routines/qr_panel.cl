/* TN_OP_QR_PANEL. Only a thread's first row can be above the diagonal, and its rows past the last stay zero, so the
 * others need no tests. Given: panel.cuh; the buffer `taus`. */

#define TN_IS_FROM(r, first) ((r) > 0 || TN_MEMBER >= (first))

typedef struct {
  tn_ballot ballot;
  tn_scalar parts[TN_HELD_COLS][TN_THREADS + 1]; /* one more, to put the columns in different banks */
  tn_scalar subtotals[TN_THREADS], totals[TN_THREADS], tops[TN_THREADS];
} tn_memory;

/* Replaces each thread's number for each column by the team's sum. A thread adds a run of one column's parts, and then
 * one thread for each column adds those. */
TN_DEVICE void tn_add_up(TN_LOCAL tn_memory *memory, tn_scalar *sums) {
  enum { PARTS = TN_TEAM / TN_RUN * TN_HELD_COLS };
  const int col = TN_MEMBER % TN_HELD_COLS, run = TN_LEADER + TN_MEMBER / TN_HELD_COLS * TN_RUN;
  TN_FOR_COLS (c) memory->parts[c][TN_THREAD] = sums[c];
  TN_BARRIER();
  tn_scalar sum = 0;
  if (TN_MEMBER < PARTS) {
    TN_UNROLL for (int k = 0; k < TN_RUN; k++) sum += memory->parts[col][run + k];
    memory->subtotals[TN_THREAD] = sum;
  }
  TN_BARRIER();
  if (TN_MEMBER < TN_HELD_COLS) {
    TN_UNROLL for (int k = TN_HELD_COLS; k < PARTS; k += TN_HELD_COLS) sum += memory->subtotals[TN_THREAD + k];
    memory->totals[TN_THREAD] = sum;
  }
  TN_BARRIER();
  TN_FOR_COLS (c) sums[c] = memory->totals[TN_LEADER + c];
}

/* A thread's part of the products of `v` and each column, from row `first` on. */
TN_DEVICE void tn_project(const tn_strip *strip, const tn_scalar *v, int first, tn_scalar *out_sums) {
  TN_FOR_COLS (c) out_sums[c] = 0;
  TN_FOR_ROWS (r) {
    if (TN_IS_FROM(r, first))
      TN_FOR_COLS (c) out_sums[c] = tn_fma(v[r], strip->at[r][c], out_sums[c]);
  }
}

TN_DEVICE void tn_apply_reflector(const tn_panel *panel, TN_LOCAL tn_memory *memory, int j, tn_scalar tau,
                                  tn_strip *strip) {
  tn_scalar v[TN_HELD_ROWS], along[TN_HELD_COLS];
  tn_read_column(panel, panel->out, j, v);
  if (TN_MEMBER == j) v[0] = 1;
  tn_project(strip, v, j, along);
  tn_add_up(memory, along);
  TN_FOR_COLS (c) along[c] = tau != 0 ? tau * along[c] : 0;
  TN_FOR_ROWS (r) tn_update_row(strip->at[r], TN_IS_FROM(r, j), v[r], along, 0);
}

/* As tn_reflector_find in passes/linalg/reflectors.c, on the strip's first column, which is column j. The reflector is
 * only a multiple of the scaled tail, so one sum gives both its norm and its products with the other columns. Returns
 * tau. */
TN_DEVICE tn_scalar tn_finish_column(const tn_panel *panel, TN_LOCAL tn_memory *memory, int j, tn_strip *strip) {
  TN_LOCAL tn_scalar *top = memory->tops + TN_LEADER;
  tn_rank largest = 0;
  TN_FOR_ROWS (r) largest = tn_higher(largest, TN_IS_FROM(r, j + 1) ? tn_rank_of(strip->at[r][0]) : 0);
  largest = tn_find_highest(&memory->ballot, largest);
  if (TN_MEMBER == j)
    TN_FOR_COLS (c) top[c] = strip->at[0][c];
  const bool is_done = largest == 0;
  const tn_scalar tail_size = is_done ? 1 : tn_size_of(largest);

  tn_scalar v[TN_HELD_ROWS], along[TN_HELD_COLS], squares = 0;
  TN_FOR_ROWS (r) {
    v[r] = strip->at[r][0] / tail_size;
    if (TN_IS_FROM(r, j + 1)) squares = tn_fma(v[r], v[r], squares);
  }
  tn_project(strip, v, j + 1, along);
  along[0] = squares;
  tn_add_up(memory, along);

  const tn_scalar size = tn_abs(top[0]) > tail_size ? tn_abs(top[0]) : tail_size;
  const tn_scalar head = top[0] / size, shrink = tail_size / size;
  const tn_scalar norm = tn_sqrt(tn_fma(head, head, along[0] * shrink * shrink));
  const tn_scalar minus_beta = head < 0 || 1 / head < 0 ? -norm : norm, pivot = head + minus_beta;
  const tn_scalar tau = is_done ? 0 : pivot / minus_beta, factor = is_done ? 1 : shrink / pivot;
  TN_FOR_COLS (c) along[c] = is_done ? 0 : tau * tn_fma(along[c], factor, top[c]);
  TN_GLOBAL tn_scalar *column = panel->out + j * panel->rows + TN_MEMBER;
  TN_FOR_ROWS (r) {
    const bool is_head = r == 0 && TN_MEMBER == j, is_tail = TN_IS_FROM(r, j + 1);
    const tn_scalar entry = is_tail ? v[r] * factor : is_head && !is_done ? -minus_beta * size : strip->at[r][0];
    if (TN_ROW(r) < panel->rows) column[r * TN_TEAM] = entry;
    tn_update_row(strip->at[r], TN_IS_FROM(r, j), is_head ? 1 : entry, along, 1);
  }
  return tau;
}

TN_RESIDENT_KERNEL(TN_THREADS, 1) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_memory memory;
  const tn_panel panel = tn_find_panel(&args);
  const tn_index first_tau = panel.matrix * panel.cols;
  tn_strip strip;
  int first = 0;
  TN_NO_UNROLL do {
    tn_read_strip(&panel, first, &strip);
    int j = 0;
    TN_NO_UNROLL for (; j < first; j++) {
      tn_apply_reflector(&panel, &memory, j, panel.rows > 0 ? args.taus[first_tau + j] : 0, &strip);
    }
    TN_NO_UNROLL do {
      const tn_scalar tau = tn_finish_column(&panel, &memory, j, &strip);
      if (panel.rows > 0 && TN_MEMBER == 0) args.taus[first_tau + j] = tau;
    }
    while (++j < tn_min_i32(first + TN_HELD_COLS, panel.cols))
      ;
    TN_BARRIER();
  }
  while ((first += TN_HELD_COLS) < panel.cols)
    ;
}
