/* What lu_panel.cl and qr_panel.cl share. A team of threads, a power of two, copies one panel to the result and factors
 * it there, a column at a time. Given: scalar.h; the buffers `in` and `out`; the sizes `batch`, `rows`, `cols` and
 * `team_bits`, which make at least a thread for each column.
 *
 * Loops around barriers test at their end, since a barrier that might be skipped is slow for PoCL to compile. */

#define TN_LOADS 8 /* in flight for each thread, where it also stores */

typedef struct {
  int size, member;
  tn_index matrix;
  int rows, cols; /* a team past the end of the batch has no rows, but keeps the others' barriers */
  TN_GLOBAL tn_scalar *at;
} tn_panel;

TN_DEVICE tn_panel tn_copy_panel(const tn_args *args) {
  int bits = (int)args->size.team_bits;
  tn_panel panel;
  panel.size = 1 << bits;
  panel.member = TN_THREAD & (panel.size - 1);
  panel.matrix = TN_GROUP * (TN_THREADS >> bits) + (TN_THREAD >> bits);
  panel.rows = panel.matrix < args->size.batch ? (int)args->size.rows : 0;
  panel.cols = (int)args->size.cols;
  tn_index count = (tn_index)panel.rows * panel.cols, start = panel.matrix * count;
  panel.at = args->out + start;
  for (tn_index first = panel.member; first < count; first += TN_LOADS * panel.size) {
    tn_scalar loaded[TN_LOADS];
    TN_UNROLL for (int k = 0; k < TN_LOADS; k++) loaded[k] =
        first + k * panel.size < count ? args->in[start + first + k * panel.size] : 0;
    TN_UNROLL for (int k = 0; k < TN_LOADS; k++) {
      if (first + k * panel.size < count) panel.at[first + k * panel.size] = loaded[k];
    }
  }
  TN_BARRIER();
  return panel;
}

TN_DEVICE TN_GLOBAL tn_scalar *tn_column(const tn_panel *panel, int col) {
  return panel->at + (tn_index)col * panel->rows;
}

/* A number, and for a search the row that it is from. */
typedef struct {
  tn_scalar value;
  int row;
} tn_vote;

/* The sum, or else the larger with NaN above all, and of equals the earlier. */
TN_DEVICE tn_vote tn_merge(tn_vote x, tn_vote y, bool adds) {
  bool is_better = y.value > x.value || (y.value == x.value && y.row < x.row) || y.value != y.value;
  if (adds) x.value += y.value;
  return !adds && is_better ? y : x;
}

/* Merges the votes of each `span` threads, a power of two, and gives all of them the outcome. */
TN_DEVICE tn_vote tn_count_votes(TN_LOCAL tn_vote *votes, tn_vote own, int span, bool adds) {
  int step = 1;
  TN_NO_UNROLL do {
    int reach = tn_min_i32(8 * step, span), first = TN_THREAD & -reach;
    TN_BARRIER();
    votes[TN_THREAD] = own;
    TN_BARRIER();
    own = votes[first];
    TN_UNROLL for (int k = 1; k < 8; k++) {
      if (k * step < reach) own = tn_merge(own, votes[first + k * step], adds);
    }
  }
  while ((step *= 8) < span)
    ;
  return own;
}

/* The largest magnitude in a column from row `first` on, or 0 in that row if there is none. */
TN_DEVICE tn_vote tn_find_largest(const tn_panel *panel, TN_LOCAL tn_vote *votes, int col, int first) {
  tn_vote best = {0, first};
  for (int row = first + panel->member; row < panel->rows; row += panel->size) {
    tn_vote vote = {tn_abs(tn_column(panel, col)[row]), row};
    best = tn_merge(best, vote, false);
  }
  return tn_count_votes(votes, best, panel->size, false);
}
