/* TN_OP_CHOLESKY_ROWS. The first TN_ROWS members of every team hold the square on the diagonal, and at each step show
 * the others its next row. So no team waits for another. Given: new_rows.cuh. */

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_quad lines[2][TN_THREADS / 4];
  tn_team team = tn_own_team(&args);
  bool is_in_square = team.member < TN_ROWS;
  tn_index col = team.member + (is_in_square ? 0 : team.part * (team.size - TN_ROWS));
  bool writes = team.exists && col < args.size.cols && (!is_in_square || team.part == 0);
  tn_scalar column[TN_ROWS];
  tn_load_column(&args, team.matrix, col, column);

  int row = 0;
  TN_NO_UNROLL do {
    TN_LOCAL tn_quad *line = lines[row & 1] + team.number * TN_QUADS;
    if (is_in_square) TN_SCALAR(line, (team.member - row) & (TN_ROWS - 1)) = column[0];
    TN_BARRIER();
    tn_scalar pivot = line->at[0], root = tn_sqrt(pivot > 0 ? pivot : -1), scale = 1 / root;
    tn_scalar found = column[0] * scale;
    if (writes && col >= row) tn_store(&args, team.matrix, row, col, col == row ? root : found);
    tn_eliminate(column, line, found * scale);
  }
  while (++row < args.size.rows)
    ;
}
