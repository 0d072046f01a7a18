/* Attention and its gradients for any device, by fused multiply-adds in f32. A group computes one tile, TN_KEYS keys at
 * a time. A thread has four neighbouring rows of the scores and of the sums, and every GRID_COLSth quad of their
 * columns. Operands pass through one stage in shared memory, a few steps of K at a time, and so do the
 * weights, whole. Both hold a line for each step in K, so a thread's operands are vectors.
 *
 * Loops around barriers test at their end. A barrier that might be skipped takes PoCL many times as long to compile.
 * Such a loop must have no unrolling hint, on which Mesa's rusticl aborts.
 *
 * Given: TN_ROWS, TN_KEYS, TN_THREADS (2 for each row); TN_COLS (a multiple of 32); the buffers q, k, v and, for
 * dS, u; tn_epilogue, at most 4 wide. */

#define GRID_COLS 8 /* of threads */
#define OWN_KEYS (TN_KEYS / GRID_COLS)
#define OWN_COLS (TN_COLS / GRID_COLS)
#define ROW_PITCH (TN_ROWS / 4 + 1) /* in quads, padded against bank conflicts */
#define KEY_PITCH (TN_KEYS / 4 + 1)
#define STAGE_DEPTH 16                       /* of the first matmuls */
#define STAGE_KEYS (TN_COLS <= 128 ? 16 : 8) /* of the last */

typedef TN_VECTOR(tn_f32, 4) quad;

#define FIRST_STAGE (STAGE_DEPTH * (ROW_PITCH + KEY_PITCH))
#define LAST_STAGE (STAGE_KEYS * TN_COLS / 4)

typedef struct {
  quad stage[FIRST_STAGE > LAST_STAGE ? FIRST_STAGE : LAST_STAGE];
  quad weights[TN_KEYS * ROW_PITCH];
  quad shares[TN_ROWS / 4][GRID_COLS + 1]; /* what each thread knows of its rows */
} shared_memory;

/* Some lines of an operand, one for each query or key. */
typedef struct {
  const TN_GLOBAL tn_element *first;
  tn_index stride;
  int count, cols;
} lines;

#define LINES(args, name, batch, line, line_count, cols)                                            \
  {                                                                                                 \
    TN_ORIGIN(args, name, batch) + (line) * (args)->size.name##_stride, (args)->size.name##_stride, \
        (int)(line_count) - (line), (int)(cols)                                                     \
  }

/* What lies outside the operand is zero, and is not read. */
TN_DEVICE tn_f32 load(const lines *from, int line, int col) {
  const tn_element x = line < from->count && col < from->cols ? from->first[line * from->stride + col] : 0;
#if TN_BF16
  return tn_f32_from_bf16(x);
#elif TN_F16
  return tn_f32_from_f16(x);
#else
  return x;
#endif
}

TN_DEVICE int thread_row() { return (tn_u32)TN_THREAD / GRID_COLS; }
TN_DEVICE int thread_col() { return (tn_u32)TN_THREAD % GRID_COLS; }
TN_DEVICE int own_row(int i) { return thread_row() * 4 + i; }
TN_DEVICE int own_col(int j) { return (j / 4 * GRID_COLS + thread_col()) * 4 + j % 4; }

/* Matmuls. `cols` is a thread's, and like `head_dim` a constant wherever these functions are inlined. */

TN_DEVICE void multiply(tn_f32 *sums, int cols, const TN_LOCAL quad *a, const TN_LOCAL quad *b, int b_pitch,
                        int head_dim) {
  _Pragma("unroll 2") for (int p = 0; p < head_dim; p++) {
    const quad left = a[p * ROW_PITCH + thread_row()];
    TN_UNROLL for (int j = 0; j < cols; j += 4) {
      const quad right = b[p * b_pitch + j / 4 * GRID_COLS + thread_col()];
      TN_UNROLL for (int n = 0; n < 16; n++) {
        tn_f32 *sum = &sums[n / 4 * cols + j + n % 4];
        *sum = tn_fma_f32(left.at[n / 4], right.at[n % 4], *sum);
      }
    }
  }
}

TN_DEVICE void stage_transposed(TN_LOCAL quad *to, const lines *from, int count, int head_dim) {
  const int p = (tn_u32)TN_THREAD % STAGE_DEPTH;
  _Pragma("unroll 2") for (int first = 0; first < count / 4; first += TN_THREADS / STAGE_DEPTH) {
    const int at = first + (tn_u32)TN_THREAD / STAGE_DEPTH;
    quad x;
    TN_UNROLL for (int i = 0; i < 4; i++) x.at[i] = load(from, 4 * at + i, head_dim + p);
    to[p * (count / 4 + 1) + at] = x;
  }
}

TN_DEVICE void find_logits(tn_f32 *logits, TN_LOCAL shared_memory *shared, const lines *rows, const lines *keys) {
  TN_LOCAL quad *key_stage = shared->stage + STAGE_DEPTH * ROW_PITCH;
  TN_UNROLL for (int n = 0; n < 4 * OWN_KEYS; n++) logits[n] = 0;
  int head_dim = 0;
  do {
    stage_transposed(shared->stage, rows, TN_ROWS, head_dim);
    stage_transposed(key_stage, keys, TN_KEYS, head_dim);
    TN_BARRIER();
    multiply(logits, OWN_KEYS, shared->stage, key_stage, KEY_PITCH, STAGE_DEPTH);
    TN_BARRIER();
  } while ((head_dim += STAGE_DEPTH) < rows->cols);
}

TN_DEVICE void add_sums(tn_f32 *sums, TN_LOCAL shared_memory *shared, const tn_f32 *weights, const lines *values) {
  TN_UNROLL for (int j = 0; j < OWN_KEYS; j++) {
    quad column;
    TN_UNROLL for (int i = 0; i < 4; i++) column.at[i] = weights[i * OWN_KEYS + j];
    shared->weights[own_col(j) * ROW_PITCH + thread_row()] = column;
  }
  TN_NO_UNROLL for (int key = 0; key < TN_KEYS; key += STAGE_KEYS) {
    _Pragma("unroll 16") for (int first = 0; first < STAGE_KEYS * TN_COLS; first += TN_THREADS) {
      const tn_u32 at = first + TN_THREAD;
      shared->stage[at / 4].at[at % 4] = load(values, key + at / TN_COLS, at % TN_COLS);
    }
    TN_BARRIER();
    multiply(sums, OWN_COLS, shared->weights + key * ROW_PITCH, shared->stage, TN_COLS / 4, STAGE_KEYS);
    TN_BARRIER();
  }
}

TN_DEVICE void scale_rows(tn_f32 *sums, quad factors) {
  TN_UNROLL for (int n = 0; n < 4 * OWN_COLS; n++) sums[n] *= factors.at[n / OWN_COLS];
}

/* Weights. Element `n` of a thread's scores lies in its row n / OWN_KEYS. To a hook, the last query or key stands in
 * for those that do not exist. */

TN_DEVICE tn_place place_of(const tn_args *args, const tn_tile *tile, int key, int n) {
  return tn_place_at(tile->batch, tn_min_i32(tile->row + own_row(n / OWN_KEYS), args->size.queries - 1),
                     tn_min_i32(key + own_col(n % OWN_KEYS), args->size.keys - 1), tn_step_is_clear(args, tile, key));
}

TN_DEVICE bool is_visible(const tn_args *args, const tn_tile *tile, int key, int n) {
  const int own_key = key + own_col(n % OWN_KEYS), distance = own_key - (tile->row + own_row(n / OWN_KEYS));
  return own_key < args->size.keys && distance >= args->size.band_first && distance <= args->size.band_last;
}

#if TN_IS_GRADIENT

/* Turns the logits into the first term, and the weights' gradients, which only dS needs, into any second. */
TN_DEVICE void weigh_again(const tn_args *args, const tn_tile *tile, int key, tn_f32 *logits, tn_f32 *gradients) {
  TN_UNROLL for (int n = 0; n < 4 * OWN_KEYS; n++) {
    const tn_place at = place_of(args, tile, key, n);
    const tn_statistics statistics = *tn_statistics_of(args, at.batch, at.query);
    const tn_terms terms = tn_recall_terms(
        args, at, statistics, tn_lone(TN_HAS_HOOK ? logits[n] : logits[n] - statistics.origin), tn_lone(gradients[n]));
    logits[n] = is_visible(args, tile, key, n) ? terms.first.at[0] : 0;
    if (TN_TERMS == 2) gradients[n] = is_visible(args, tile, key, n) ? terms.last.at[0] : 0;
  }
}

#else

/* The greatest or the sum of what the threads that share these rows give. A barrier must lie between two calls. */
TN_DEVICE quad combine_shares(TN_LOCAL shared_memory *shared, quad share, bool adds) {
  shared->shares[thread_row()][thread_col()] = share;
  TN_BARRIER();
  quad whole = shared->shares[thread_row()][0];
  TN_UNROLL for (int col = 1; col < GRID_COLS; col++) {
    const quad x = shared->shares[thread_row()][col];
    TN_UNROLL for (int i = 0; i < 4; i++) whole.at[i] = adds ? whole.at[i] + x.at[i] : tn_max_f32(whole.at[i], x.at[i]);
  }
  return whole;
}

/* Turns logits into weights. Returns the factors that bring earlier weights into line with them. */
TN_DEVICE quad weigh(const tn_args *args, const tn_tile *tile, int key, TN_LOCAL shared_memory *shared,
                     tn_softmax *rows, tn_f32 *scores) {
  quad row_maxima, factors;
  TN_UNROLL for (int i = 0; i < 4; i++) row_maxima.at[i] = rows[i].row_max;
  TN_UNROLL for (int n = 0; n < 4 * OWN_KEYS; n++) {
    scores[n] = tn_score_at(args, place_of(args, tile, key, n), tn_lone(scores[n])).at[0];
    if (!is_visible(args, tile, key, n)) scores[n] = TN_MINUS_INFINITY;
    row_maxima.at[n / OWN_KEYS] = tn_max_f32(row_maxima.at[n / OWN_KEYS], scores[n]);
  }
  row_maxima = combine_shares(shared, row_maxima, false);
  TN_UNROLL for (int i = 0; i < 4; i++) factors.at[i] = tn_softmax_raise(args, &rows[i], row_maxima.at[i]);
  TN_UNROLL for (int n = 0; n < 4 * OWN_KEYS; n++) scores[n] =
      tn_softmax_weigh(args, &rows[n / OWN_KEYS], place_of(args, tile, key, n), scores[n]);
  return factors;
}

/* Returns the factors that make each row's weights add up to 1. */
TN_DEVICE quad close_softmax(const tn_args *args, const tn_tile *tile, TN_LOCAL shared_memory *shared,
                             tn_softmax *rows) {
  quad totals;
  TN_UNROLL for (int i = 0; i < 4; i++) totals.at[i] = rows[i].total;
  totals = combine_shares(shared, totals, true);
  TN_UNROLL for (int i = 0; i < 4; i++) {
    rows[i].total = totals.at[i];
    if (thread_col() == 0) tn_softmax_record(args, tile, tile->row + own_row(i), rows[i]);
    totals.at[i] = 1 / tn_softmax_divisor(tile, totals.at[i]);
  }
  return totals;
}

#endif

TN_DEVICE void attend(const tn_args *args, const tn_tile *tile, TN_LOCAL shared_memory *shared, tn_f32 *sums) {
  const tn_batch batch = tn_tile_batch(args, tile);
  const lines q = LINES(args, q, batch, tile->row, args->size.queries, args->size.head_dim);
  tn_f32 logits[4 * OWN_KEYS];
#if !TN_IS_GRADIENT
  tn_softmax so_far[4];
  TN_UNROLL for (int i = 0; i < 4; i++) so_far[i] = tn_softmax_open();
#endif

  int key = tile->first_key;
  do {
    const lines k = LINES(args, k, batch, key, args->size.keys, args->size.head_dim);
    const lines v = LINES(args, v, batch, key, args->size.keys, args->size.value_dim);
    find_logits(logits, shared, &q, &k);
#if TN_SUMS_DS
    const lines u = LINES(args, u, batch, tile->row, args->size.queries, args->size.value_dim);
    tn_f32 gradients[4 * OWN_KEYS];
    find_logits(gradients, shared, &u, &v);
    weigh_again(args, tile, key, logits, gradients);
#elif TN_IS_GRADIENT
    weigh_again(args, tile, key, logits, logits);
#else
    scale_rows(sums, weigh(args, tile, key, shared, so_far, logits));
#endif
#if TN_KEEPS_DS
    TN_UNROLL for (int n = 0; n < 4 * OWN_KEYS; n++) sums[n] += logits[n];
#else
    add_sums(sums, shared, logits, TN_SUMS_DS ? &k : &v);
#endif
#if TN_TERMS == 2
    add_sums(sums + 4 * OWN_COLS, shared, gradients, &v);
#endif
  } while ((key += TN_KEYS) < tile->end_key);

#if !TN_IS_GRADIENT
  scale_rows(sums, close_softmax(args, tile, shared, so_far));
#endif
}

TN_DEVICE void finish_tile(const tn_args *args, const tn_tile *tile, const tn_f32 *sums) {
  /* The loop is rolled so that the epilogue is compiled once. It indexes a copy, which leaves `sums` in registers. */
  tn_f32 copy[TN_TERMS * 4 * OWN_COLS];
  TN_UNROLL for (int n = 0; n < TN_TERMS * 4 * OWN_COLS; n++) {
    copy[n] = sums[n];
#if TN_IS_GRADIENT
    copy[n] *= tn_gradient_scale(args, n / (4 * OWN_COLS));
#endif
  }
  TN_NO_UNROLL for (tn_u32 n = 0; n < TN_TERMS * 4 * OWN_COLS; n += TN_EPILOGUE_WIDTH) {
    const tn_destination to = tn_tile_destination(args, tile, n / (4 * OWN_COLS));
    const int row = tile->row + own_row(n / OWN_COLS % 4), col = to.first_col + own_col(n % OWN_COLS);
    if (row < args->size.queries && col < to.end_col) tn_epilogue(args, to.batch, row, col, copy + n);
  }
}

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED shared_memory shared;
  tn_f32 sums[TN_TERMS * 4 * OWN_COLS] = {0};
  tn_tile tile;
  int member = 0;
  do {
    tile = tn_tile_at(&args, TN_GROUP, member);
    attend(&args, &tile, &shared, sums);
  } while (++member < tn_member_count(&args));
  finish_tile(&args, &tile, sums);
}
