/* TN_OP_LU_PANEL. No row moves until the end: each only keeps track of the place that the exchanges have given it. Once
 * a row has been a pivot, its part of the strip is in `out`, and its registers hold garbage.
 * Given: panel.cuh; TN_PANEL_COLS, the most that there are; the buffers `pivots` and `order`. */

typedef struct {
  tn_ballot ballot;
  tn_scalar tops[TN_THREADS];
  int top_rows[TN_THREADS];
} tn_memory;

/* Exchanges the place j with the first from there on that has the largest in the strip's first column, and returns
 * that. Here and below, `places` has one for each held row, or -1. */
TN_DEVICE int tn_choose_pivot(TN_LOCAL tn_memory *memory, const tn_strip *strip, int j, int *places) {
  tn_rank largest = 0, earliest = 0;
  TN_FOR_ROWS (r) largest = tn_higher(largest, places[r] >= j ? tn_rank_of(strip->at[r][0]) : 0);
  largest = tn_find_highest(&memory->ballot, largest);
  TN_FOR_ROWS (r) {
    if (places[r] >= j && tn_rank_of(strip->at[r][0]) == largest) earliest = tn_higher(earliest, ~(tn_u32)places[r]);
  }
  const int pivot = (int)~(tn_u32)tn_find_highest(&memory->ballot, earliest);
  TN_FOR_ROWS (r) places[r] = places[r] < j ? places[r] : places[r] == pivot ? j : places[r] == j ? pivot : places[r];
  return pivot;
}

/* Gives the whole team the row in place j, and stores its `count` columns from `first` on. */
TN_DEVICE void tn_retire_row(const tn_panel *panel, TN_LOCAL tn_memory *memory, const tn_strip *strip,
                             const int *places, int j, int first, int count, tn_scalar *out_row) {
  int held = -1;
  TN_FOR_ROWS (r) held = places[r] == j ? r : held;
  if (held >= 0) {
    memory->top_rows[TN_LEADER] = TN_ROW(held);
    TN_FOR_ROWS (r) {
      if (r == held)
        TN_FOR_COLS (c) memory->tops[TN_LEADER + c] = strip->at[r][c];
    }
  }
  TN_BARRIER();
  if (panel->rows > 0 && TN_MEMBER < count)
    panel->out[(first + TN_MEMBER) * panel->rows + memory->top_rows[TN_LEADER]] = memory->tops[TN_THREAD];
  TN_FOR_COLS (c) out_row[c] = memory->tops[TN_LEADER + c];
}

/* Only two kinds of row have left their places: the pivots, and those at the top that made room for them. A thread
 * moves one of each, in a few columns at a time. */
TN_DEVICE void tn_move_rows(const tn_panel *panel, TN_LOCAL tn_memory *memory, const TN_GLOBAL tn_i32 *order,
                            int first_place) {
  enum { TOPS = TN_TEAM < TN_PANEL_COLS ? TN_TEAM : TN_PANEL_COLS, SHARERS = TN_TEAM / TOPS, TURNS = 4 };
  TN_BARRIER();
  memory->top_rows[TN_THREAD] = first_place;
  TN_BARRIER();
  const int top = TN_MEMBER % TOPS, low = memory->top_rows[TN_LEADER + top];
  const bool moves = panel->rows > 0 && top < panel->cols;
  const int pivot_row = moves ? order[top] : 0;
  int first = 0;
  TN_NO_UNROLL do {
    tn_scalar rising[TURNS], sinking[TURNS];
    TN_UNROLL for (int turn = 0; turn < TURNS; turn++) {
      const int col = first + turn * SHARERS + TN_MEMBER / TOPS;
      rising[turn] = moves && col < panel->cols ? panel->out[col * panel->rows + pivot_row] : 0;
      sinking[turn] = moves && col < panel->cols ? panel->out[col * panel->rows + top] : 0;
    }
    TN_BARRIER();
    TN_UNROLL for (int turn = 0; turn < TURNS; turn++) {
      const int col = first + turn * SHARERS + TN_MEMBER / TOPS;
      if (moves && col < panel->cols) panel->out[col * panel->rows + top] = rising[turn];
      if (moves && col < panel->cols && low >= panel->cols) panel->out[col * panel->rows + low] = sinking[turn];
    }
  }
  while ((first += TURNS * SHARERS) < panel->cols)
    ;
}

TN_RESIDENT_KERNEL(TN_THREADS, 1) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_memory memory;
  const tn_panel panel = tn_find_panel(&args);
  tn_strip strip;
  tn_scalar top[TN_HELD_COLS];
  int places[TN_HELD_ROWS];
  TN_FOR_ROWS (r) places[r] = TN_ROW(r) < panel.rows ? TN_ROW(r) : -1;

  int first = 0;
  TN_NO_UNROLL do {
    const int end = tn_min_i32(first + TN_HELD_COLS, panel.cols);
    tn_read_strip(&panel, first, &strip);
    int j = 0;
    TN_NO_UNROLL for (; j < first; j++) {
      tn_scalar multiples[TN_HELD_ROWS];
      TN_BARRIER();
      tn_read_column(&panel, panel.out, j, multiples);
      tn_retire_row(&panel, &memory, &strip, places, j, first, end - first, top);
      TN_FOR_ROWS (r) tn_update_row(strip.at[r], true, multiples[r], top, 0);
    }
    TN_NO_UNROLL do {
      const int pivot = tn_choose_pivot(&memory, &strip, j, places);
      if (panel.rows > 0 && TN_MEMBER == 0) args.pivots[panel.matrix * panel.cols + j] = pivot;
      tn_retire_row(&panel, &memory, &strip, places, j, j, end - j, top);
      TN_GLOBAL tn_scalar *column = panel.out + j * panel.rows + TN_MEMBER;
      TN_FOR_ROWS (r) {
        const tn_scalar multiple = (places[r] > j ? strip.at[r][0] : 1) / (top[0] != 0 ? top[0] : 1);
        if (places[r] > j) column[r * TN_TEAM] = multiple;
        tn_update_row(strip.at[r], true, multiple, top, 1);
      }
    }
    while (++j < end)
      ;
  }
  while ((first += TN_HELD_COLS) < panel.cols)
    ;

  TN_GLOBAL tn_i32 *order = args.order + panel.matrix * panel.rows;
  TN_FOR_ROWS (r) {
    if (places[r] >= 0) order[places[r]] = TN_ROW(r);
  }
  tn_move_rows(&panel, &memory, order, places[0]);
}
