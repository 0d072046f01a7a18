/* TN_OP_SOLVE_ROWS. A team first copies its triangle to shared memory: line j is column j from the diagonal down, with
 * the diagonal's reciprocal, and then garbage. After that its threads are on their own.
 * Given: new_rows.cuh; TN_MOST_TEAMS; the buffer `triangle` with its window's sizes; the size `has_unit_diagonal`. */

#define TN_TRIANGLE_QUADS (TN_ROWS * TN_QUADS + 1) /* one more puts each team in other banks */
#define TN_LOADS 16                                /* in flight for each thread */

TN_DEVICE void tn_load_triangle(const tn_args *args, tn_team team, TN_LOCAL tn_quad *lines) {
  tn_index row_stride = args->size.triangle_row_stride, col_stride = args->size.triangle_col_stride;
  bool is_row_major = col_stride == 1 || col_stride == -1;
  int last = (int)args->size.rows - 1;
  TN_NO_UNROLL for (int first = team.member; first < TN_ROWS * TN_ROWS; first += TN_LOADS * team.size) {
    tn_scalar loaded[TN_LOADS];
    int places[TN_LOADS];
    TN_UNROLL for (int k = 0; k < TN_LOADS; k++) {
      int at = first + k * team.size, major = at / TN_ROWS, minor = at % TN_ROWS;
      int i = is_row_major ? major : minor, j = is_row_major ? minor : major;
      loaded[k] =
          TN_WINDOW(args, triangle, team.matrix)[tn_min_i32(i, last) * row_stride + tn_min_i32(j, last) * col_stride];
      places[k] = major < TN_ROWS ? j * TN_ROWS + ((i - j) & (TN_ROWS - 1)) : -1;
    }
    TN_UNROLL for (int k = 0; k < TN_LOADS; k++) {
      if (places[k] >= 0) TN_SCALAR(lines, places[k]) = loaded[k];
    }
  }
  TN_BARRIER();
  for (int j = team.member; j < args->size.rows; j += team.size)
    lines[j * TN_QUADS].at[0] = args->size.has_unit_diagonal ? 1 : 1 / lines[j * TN_QUADS].at[0];
  TN_BARRIER();
}

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_quad triangles[TN_MOST_TEAMS][TN_TRIANGLE_QUADS];
  tn_team team = tn_own_team(&args);
  tn_index col = team.part * team.size + team.member;
  tn_scalar column[TN_ROWS];
  tn_load_column(&args, team.matrix, col, column);
  tn_load_triangle(&args, team, triangles[team.number]);
  if (!team.exists || col >= args.size.cols) return;

  TN_NO_UNROLL for (int row = 0; row < args.size.rows; row++) {
    TN_LOCAL const tn_quad *line = triangles[team.number] + row * TN_QUADS;
    tn_scalar found = column[0] * line->at[0];
    tn_store(&args, team.matrix, row, col, found);
    tn_eliminate(column, line, found);
  }
}
