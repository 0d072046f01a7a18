/* What cholesky_rows.cl and solve_rows.cl share. A thread holds one column of the new rows in registers. Each step
 * finishes the first, takes a multiple of it from the others and moves them up by one, so that the loop over steps
 * stays rolled. What moves in from below is never used. Teams of threads, a power of two, each take part of a matrix.
 * Given: scalar.cuh; TN_ROWS; the buffers `rest` and `out`, with their windows' sizes; the sizes `batch`, `rows`,
 * `cols`, `team_bits` and `parts`, the number of teams for each matrix. */

typedef TN_VECTOR(tn_scalar, 4) tn_quad;

#define TN_QUADS (TN_ROWS / 4)
#define TN_SCALAR(quads, i) (quads)[(i) >> 2].at[(i)&3]
#define TN_WINDOW(args, name, matrix) \
  ((args)->name + ((args)->size.name##_offset + (matrix) * (args)->size.name##_batch_stride))

typedef struct {
  int size, number, member; /* the number is within the group */
  tn_index matrix, part;
  bool exists;
} tn_team;

TN_DEVICE tn_team tn_own_team(const tn_args *args) {
  int bits = (int)args->size.team_bits;
  tn_team team;
  team.size = 1 << bits;
  team.number = TN_THREAD >> bits;
  team.member = TN_THREAD & (team.size - 1);
  tn_index task = TN_GROUP * (TN_THREADS >> bits) + team.number;
  team.exists = task / args->size.parts < args->size.batch;
  team.matrix = team.exists ? task / args->size.parts : 0;
  team.part = task % args->size.parts;
  return team;
}

/* The last row or column stands in for those that do not exist. */
TN_DEVICE void tn_load_column(const tn_args *args, tn_index matrix, tn_index col, tn_scalar *column) {
  TN_GLOBAL const tn_scalar *top = TN_WINDOW(args, rest, matrix) + (col < args->size.cols ? col : args->size.cols - 1);
  TN_UNROLL for (int i = 0; i < TN_ROWS; i++) column[i] =
      top[tn_min_i32(i, (int)args->size.rows - 1) * args->size.rest_row_stride];
}

TN_DEVICE void tn_store(const tn_args *args, tn_index matrix, int row, tn_index col, tn_scalar x) {
  TN_WINDOW(args, out, matrix)[row * args->size.out_row_stride + col] = x;
}

/* `weights` has one for each row of the column. */
TN_DEVICE void tn_eliminate(tn_scalar *column, TN_LOCAL const tn_quad *weights, tn_scalar multiple) {
  TN_UNROLL for (int q = 0; q < TN_QUADS; q++) {
    tn_quad quad = weights[q];
    TN_UNROLL for (int i = q == 0; i < 4; i++) column[4 * q + i - 1] = tn_fma(-quad.at[i], multiple, column[4 * q + i]);
  }
}
