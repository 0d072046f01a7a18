/* What lu_panel.cl and qr_panel.cl share. A team of threads factors one panel. Each thread holds a few of its rows in
 * registers, a strip of columns at a time:
 *
 *     | finished, in `out` | the strip, in registers | still in `in` |
 *
 * A strip first catches up with the finished columns, one after another. Then each step finishes its first column, and
 * moves the others one register to the left as it updates them, so that no register is chosen at run time.
 *
 * Given: scalar.cuh; TN_HELD_ROWS and TN_HELD_COLS; TN_TEAM, a power of two that makes a thread for each column; the
 * buffers `in` and `out`; the sizes `batch`, `rows` and `cols`.
 *
 * Loops around barriers test at their end, since a barrier that might be skipped is slow for PoCL to compile. */

#define TN_FOR_ROWS(r) TN_UNROLL for (int r = 0; r < TN_HELD_ROWS; r++)
#define TN_FOR_COLS(c) TN_UNROLL for (int c = 0; c < TN_HELD_COLS; c++)
#define TN_MEMBER (TN_THREAD & (TN_TEAM - 1))
#define TN_LEADER (TN_THREAD & -TN_TEAM)
#define TN_ROW(r) (TN_MEMBER + (r)*TN_TEAM)  /* which may be past the last */
#define TN_RUN (TN_TEAM < 16 ? TN_TEAM : 16) /* a team combines its numbers in two rounds, so many at a time */

typedef struct {
  tn_index matrix;
  int rows, cols; /* a team past the end of the batch has no rows, but keeps the others' barriers */
  const TN_GLOBAL tn_scalar *in;
  TN_GLOBAL tn_scalar *out;
} tn_panel;

typedef struct {
  tn_scalar at[TN_HELD_ROWS][TN_HELD_COLS];
} tn_strip;

TN_DEVICE tn_panel tn_find_panel(const tn_args *args) {
  tn_panel panel;
  panel.matrix = TN_GROUP * (TN_THREADS / TN_TEAM) + TN_LEADER / TN_TEAM;
  panel.rows = panel.matrix < args->size.batch ? (int)args->size.rows : 0;
  panel.cols = (int)args->size.cols;
  panel.in = args->in + panel.matrix * panel.rows * panel.cols;
  panel.out = args->out + panel.matrix * panel.rows * panel.cols;
  return panel;
}

/* A thread's rows of a column, with zeros past the last. */
TN_DEVICE void tn_read_column(const tn_panel *panel, const TN_GLOBAL tn_scalar *from, int col, tn_scalar *out_column) {
  from += col * panel->rows + TN_MEMBER;
  TN_FOR_ROWS (r) out_column[r] = TN_ROW(r) < panel->rows ? from[r * TN_TEAM] : 0;
}

/* The last column stands for any past it. */
TN_DEVICE void tn_read_strip(const tn_panel *panel, int first, tn_strip *strip) {
  TN_FOR_COLS (c) {
    tn_scalar column[TN_HELD_ROWS];
    tn_read_column(panel, panel->in, tn_min_i32(first + c, panel->cols - 1), column);
    TN_FOR_ROWS (r) strip->at[r][c] = column[r];
  }
}

/* Subtracts `multiple` times `other` from a row if it `changes`, and moves it `shift` columns to the left. */
TN_DEVICE void tn_update_row(tn_scalar *row, bool changes, tn_scalar multiple, const tn_scalar *other, int shift) {
  TN_FOR_COLS (c) {
    if (c >= shift) row[c - shift] = changes ? tn_fma(-multiple, other[c], row[c]) : row[c];
  }
}

/* The bits of a magnitude, which order as it does, with NaN above all. */
#if TN_IS_F64
typedef tn_u64 tn_rank;
#define tn_rank_of(x) ((tn_rank)tn_f64_to_bits(x) << 1 >> 1)
#define tn_size_of tn_f64_from_bits
#else
typedef tn_u32 tn_rank;
#define tn_rank_of(x) ((tn_rank)tn_f32_to_bits(x) << 1 >> 1)
#define tn_size_of tn_f32_from_bits
#endif

TN_DEVICE tn_rank tn_higher(tn_rank x, tn_rank y) { return x > y ? x : y; }

typedef struct {
  tn_rank own[TN_THREADS], of_runs[TN_THREADS];
} tn_ballot;

/* Gives the whole team the highest of its ranks: that of each run of threads, and then of the runs. */
TN_DEVICE tn_rank tn_find_highest(TN_LOCAL tn_ballot *ballot, tn_rank rank) {
  ballot->own[TN_THREAD] = rank;
  TN_BARRIER();
  if (TN_MEMBER < TN_TEAM / TN_RUN) {
    TN_UNROLL for (int k = 0; k < TN_TEAM; k += TN_TEAM / TN_RUN) rank = tn_higher(rank, ballot->own[TN_THREAD + k]);
    ballot->of_runs[TN_THREAD] = rank;
  }
  TN_BARRIER();
  TN_UNROLL for (int k = 0; k < TN_TEAM / TN_RUN; k++) rank = tn_higher(rank, ballot->of_runs[TN_LEADER + k]);
  return rank;
}
