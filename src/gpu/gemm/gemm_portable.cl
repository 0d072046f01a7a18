/* A matmul for any device, by fused multiply-adds in the type of the sums. A group computes one tile, and a
 * thread keeps a few patches of it, 4 by 4 each, in registers. While one stage in shared memory is multiplied, the
 * operands of the other are on their way through registers. A stage holds a line of rows for each step in K,
 * whatever the operand's layout, so a patch's operands are two vectors.
 *
 * Given: TN_ROWS, TN_COLS, TN_TILE_K (a stage); TN_THREAD_ROWS, TN_THREAD_COLS (a thread's sums, multiples of 4);
 * TN_THREADS; TN_RESIDENTS (groups that should fit a multiprocessor's registers); TN_A_WIDTH, TN_B_WIDTH (elements in
 * one load, at most 4); tn_epilogue, at most 4 wide; any load hooks, whose pieces are quads. */

#define GRID_ROWS (TN_ROWS / TN_THREAD_ROWS) /* of threads */
#define GRID_COLS (TN_COLS / TN_THREAD_COLS)
#define A_PITCH (TN_ROWS / 4 + 1) /* in quads, padded against bank conflicts */
#define B_PITCH (TN_COLS / 4 + 1)
#define A_QUADS (TN_ROWS * TN_TILE_K / 4 / TN_THREADS) /* that a thread moves for a stage */
#define B_QUADS (TN_COLS * TN_TILE_K / 4 / TN_THREADS)

#if TN_F64
#define multiply_add tn_fma_f64
#else
#define multiply_add tn_fma_f32
#endif

typedef TN_VECTOR(tn_element, 2) element_pair;
typedef TN_VECTOR(tn_element, 4) element_quad;
typedef TN_VECTOR(tn_sum, 4) sum_quad;

/* Moving operands. A quad is four neighbours in a line of the operand. `rows`, `k_major` and `width` are constants
 * wherever these functions are inlined. */

TN_DEVICE int line_quads(int rows, bool k_major) { return (k_major ? TN_TILE_K : rows) / 4; }

TN_DEVICE int quad_line(int quad, int rows, bool k_major) {
  return (tn_u32)TN_THREAD / line_quads(rows, k_major) + quad * (TN_THREADS / line_quads(rows, k_major));
}

TN_DEVICE int quad_element(int rows, bool k_major) { return (tn_u32)TN_THREAD % line_quads(rows, k_major) * 4; }

TN_DEVICE element_quad load_quad(const TN_GLOBAL tn_element *from, int width) {
  if (width == 4) return TN_VECTOR_AT(const TN_GLOBAL element_quad, from);
  element_quad quad;
  TN_UNROLL for (int i = 0; i < 4; i += 2) {
    if (width == 2) {
      element_pair pair = TN_VECTOR_AT(const TN_GLOBAL element_pair, from + i);
      quad.at[i] = pair.at[0], quad.at[i + 1] = pair.at[1];
    } else {
      quad.at[i] = from[i], quad.at[i + 1] = from[i + 1];
    }
  }
  return quad;
}

/* `from` is the thread's first quad. What lies outside the operand becomes zero, and is not read. */
TN_DEVICE void fetch(element_quad *quads, const TN_GLOBAL tn_element *from, tn_index stride, int rows_left,
                     tn_index k_left, int rows, bool k_major, int width) {
  const int count = rows * TN_TILE_K / 4 / TN_THREADS;
  const tn_i64 quad_stride = (tn_i64)(TN_THREADS / line_quads(rows, k_major)) * stride;
  if (rows_left == rows && k_left >= TN_TILE_K) {
    TN_UNROLL for (int q = 0; q < count; q++) quads[q] = load_quad(from + q * quad_stride, width);
    return;
  }
  tn_index elements_left = (k_major ? k_left : rows_left) - quad_element(rows, k_major);
  TN_UNROLL for (int q = 0; q < count; q++) {
    bool inside = quad_line(q, rows, k_major) < (k_major ? rows_left : k_left);
    TN_UNROLL for (int i = 0; i < 4; i++) quads[q].at[i] = inside && i < elements_left ? from[q * quad_stride + i] : 0;
  }
}

/* Has the load hook of the operand `x` compute a thread's quads of the stage at `k`. */
#define COMPUTE_QUADS(x, quads, args, tile, first_row, k, rows, k_major)                      \
  TN_UNROLL for (int q = 0; q < (rows)*TN_TILE_K / 4 / TN_THREADS; q++) {                     \
    const tn_index line = ((k_major) ? (first_row) : (k)) + quad_line(q, rows, k_major);      \
    const tn_index element = ((k_major) ? (k) : (first_row)) + quad_element(rows, k_major);   \
    tn_##x##_inputs inputs = {0};                                                             \
    tn_load_##x(args, tn_tile_operand_batch(tile), line, element, &inputs);                   \
    tn_compute_##x(args, tn_tile_operand_batch(tile), line, element, &inputs, (quads)[q].at); \
  }

/* Where a thread's quads of `a` for the next stage come from. */
#if TN_A_COMPUTED
typedef tn_tile a_source;

TN_DEVICE void start_a(a_source *a, const tn_args *args, const tn_tile *tile) { *a = *tile; }

TN_DEVICE void fetch_a(element_quad *quads, a_source *a, const tn_args *args, tn_index k_left) {
  COMPUTE_QUADS(a, quads, args, a, a->row, a->k - k_left, TN_ROWS, TN_A_K_MAJOR)
}
#elif TN_PATCHES
typedef struct {
  tn_window windows[A_QUADS];
  tn_tap tap;
} a_source;

TN_DEVICE void start_a(a_source *a, const tn_args *args, const tn_tile *tile) {
  TN_UNROLL for (int q = 0; q < A_QUADS; q++) a->windows[q] =
      tn_window_at(args, tile->row, quad_line(q, TN_ROWS, true));
  a->tap = tn_tap_at(args, quad_element(TN_ROWS, true));
}

/* A load lies within one pixel, as the channels are a multiple of its width. */
TN_DEVICE void fetch_a(element_quad *quads, a_source *a, const tn_args *args, tn_index k_left) {
  typedef TN_VECTOR(tn_element, TN_A_WIDTH) element_run;
  TN_UNROLL for (int first = 0; first < 4; first += TN_A_WIDTH) {
    TN_UNROLL for (int q = 0; q < A_QUADS; q++) {
      const tn_index at = tn_patch_offset(args, &a->windows[q], &a->tap);
      element_run run = {{0}};
      if (at >= 0) run = TN_VECTOR_AT(const TN_GLOBAL element_run, args->a + at);
      TN_UNROLL for (int i = 0; i < TN_A_WIDTH; i++) quads[q].at[first + i] = run.at[i];
    }
    tn_tap_advance(args, &a->tap, first + TN_A_WIDTH < 4 ? TN_A_WIDTH : TN_TILE_K - first);
  }
}
#else
typedef struct {
  const TN_GLOBAL tn_element *next;
  int rows;
} a_source;

TN_DEVICE void start_a(a_source *a, const tn_args *args, const tn_tile *tile) {
  a->next = tn_tile_a(args, tile) + quad_element(TN_ROWS, TN_A_K_MAJOR) +
            (tn_i64)quad_line(0, TN_ROWS, TN_A_K_MAJOR) * args->size.a_stride;
  a->rows = (int)tn_lesser(tile->m - tile->row, TN_ROWS);
}

TN_DEVICE void fetch_a(element_quad *quads, a_source *a, const tn_args *args, tn_index k_left) {
  fetch(quads, a->next, args->size.a_stride, a->rows, k_left, TN_ROWS, TN_A_K_MAJOR, TN_A_WIDTH);
  a->next += TN_TILE_K * (TN_A_K_MAJOR ? 1 : (tn_i64)args->size.a_stride);
}
#endif

TN_DEVICE void stash(TN_LOCAL sum_quad *stage, const element_quad *quads, int rows, bool k_major) {
  const int count = rows * TN_TILE_K / 4 / TN_THREADS, pitch = rows / 4 + 1, element = quad_element(rows, k_major);
  TN_UNROLL for (int q = 0; q < count; q++) {
    const int line = quad_line(q, rows, k_major);
    sum_quad wide;
    TN_UNROLL for (int i = 0; i < 4; i++) wide.at[i] = tn_sum_from_element(quads[q].at[i]);
    if (k_major) {
      TN_UNROLL for (int i = 0; i < 4; i++) stage[(element + i) * pitch + line / 4].at[line % 4] = wide.at[i];
    } else {
      stage[line * pitch + element / 4] = wide;
    }
  }
}

/* Multiplying. Each 32 threads make a block 8 wide, which reads the fewest different vectors. */

TN_DEVICE int thread_row() { return (tn_u32)TN_THREAD / (4 * GRID_COLS) * 4 + (tn_u32)TN_THREAD / 8 % 4; }
TN_DEVICE int thread_col() { return (tn_u32)TN_THREAD / 32 % (GRID_COLS / 8) * 8 + (tn_u32)TN_THREAD % 8; }

TN_DEVICE void multiply_stage(tn_sum *sums, const TN_LOCAL sum_quad *a_stage, const TN_LOCAL sum_quad *b_stage) {
  const int row = thread_row(), col = thread_col();
  TN_UNROLL for (int p = 0; p < TN_TILE_K; p++) {
    sum_quad a[TN_THREAD_ROWS / 4], b[TN_THREAD_COLS / 4];
    TN_UNROLL for (int i = 0; i < TN_THREAD_ROWS / 4; i++) a[i] = a_stage[p * A_PITCH + i * GRID_ROWS + row];
    TN_UNROLL for (int j = 0; j < TN_THREAD_COLS / 4; j++) b[j] = b_stage[p * B_PITCH + j * GRID_COLS + col];
    TN_UNROLL for (int i = 0; i < TN_THREAD_ROWS; i++) {
      TN_UNROLL for (int turn = 0; turn < TN_THREAD_COLS; turn++) {
        const int j = i % 2 ? TN_THREAD_COLS - 1 - turn : turn; /* to and fro, so that neighbours share an operand */
        sums[i * TN_THREAD_COLS + j] =
            multiply_add(a[i / 4].at[i % 4], b[j / 4].at[j % 4], sums[i * TN_THREAD_COLS + j]);
      }
    }
  }
}

TN_DEVICE void finish_tile(const tn_args *args, const tn_tile *tile, const tn_sum *sums) {
  /* The loop is rolled so that the epilogue is compiled once. It indexes a copy, which leaves `sums` in registers. */
  tn_sum copy[TN_THREAD_ROWS * TN_THREAD_COLS];
  TN_UNROLL for (int i = 0; i < TN_THREAD_ROWS * TN_THREAD_COLS; i++) copy[i] = sums[i];
  TN_NO_UNROLL for (tn_u32 at = 0; at < TN_THREAD_ROWS * TN_THREAD_COLS; at += TN_EPILOGUE_WIDTH) {
    const int i = at / TN_THREAD_COLS, j = at % TN_THREAD_COLS;
    const int row = (i / 4 * GRID_ROWS + thread_row()) * 4 + i % 4;
    const int col = (j / 4 * GRID_COLS + thread_col()) * 4 + j % 4;
    if (row < tile->m - tile->row && col < args->size.n - tile->col) {
      tn_epilogue(args, tile->batch, tile->row + row, tile->col + col, copy + at);
    }
  }
}

TN_RESIDENT_KERNEL(TN_THREADS, TN_RESIDENTS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED sum_quad a_stages[2][TN_TILE_K * A_PITCH];
  TN_SHARED sum_quad b_stages[2][TN_TILE_K * B_PITCH];
  const tn_tile tile = tn_tile_at(&args, TN_GROUP, TN_ROWS, TN_COLS);
  if (tn_tile_is_empty(&tile)) return;
  a_source a;
  start_a(&a, &args, &tile);
#if !TN_B_COMPUTED
  const int cols = (int)tn_lesser(args.size.n - tile.col, TN_COLS);
  const TN_GLOBAL tn_element *b = tn_tile_b(&args, &tile) + quad_element(TN_COLS, TN_B_K_MAJOR) +
                                  (tn_i64)quad_line(0, TN_COLS, TN_B_K_MAJOR) * args.size.b_stride;
#endif
  tn_sum sums[TN_THREAD_ROWS * TN_THREAD_COLS];
  TN_UNROLL for (int i = 0; i < TN_THREAD_ROWS * TN_THREAD_COLS; i++) sums[i] = 0;

  /* A turn fills one stage and multiplies the other. The first has nothing to multiply, and the last fills in zeros. */
  int stage = 0;
  TN_NO_UNROLL for (tn_index k_left = tile.k; k_left > -TN_TILE_K; k_left -= TN_TILE_K) {
    element_quad a_quads[A_QUADS], b_quads[B_QUADS];
    fetch_a(a_quads, &a, &args, k_left);
#if TN_B_COMPUTED
    COMPUTE_QUADS(b, b_quads, &args, &tile, tile.col, tile.k - k_left, TN_COLS, TN_B_K_MAJOR)
#else
    fetch(b_quads, b, args.size.b_stride, cols, k_left, TN_COLS, TN_B_K_MAJOR, TN_B_WIDTH);
    b += TN_TILE_K * (TN_B_K_MAJOR ? 1 : (tn_i64)args.size.b_stride);
#endif
    if (k_left != tile.k) multiply_stage(sums, a_stages[stage], b_stages[stage]);
    stage ^= 1;
    stash(a_stages[stage], a_quads, TN_ROWS, TN_A_K_MAJOR);
    stash(b_stages[stage], b_quads, TN_COLS, TN_B_K_MAJOR);
    TN_BARRIER();
  }
  finish_tile(&args, &tile, sums);
}
