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

typedef struct {
  quad stage[STAGE_DEPTH * (ROW_PITCH + KEY_PITCH)];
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
  TN_UNROLL for (int first = 0; first < count / 4; first += TN_THREADS / STAGE_DEPTH) {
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
    TN_UNROLL for (int first = 0; first < STAGE_KEYS * TN_COLS; first += TN_THREADS) {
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

TN_DEVICE int query_of(const tn_args *args, const tn_tile *tile, int n) {
  return tn_min_i32(tile->row + own_row(n / OWN_KEYS), args->size.queries - 1);
}

TN_DEVICE int key_of(const tn_args *args, int key, int n) {
  return tn_min_i32(key + own_col(n % OWN_KEYS), args->size.keys - 1);
}

TN_DEVICE bool is_visible(const tn_args *args, const tn_tile *tile, int key, int n) {
  const int own_key = key + own_col(n % OWN_KEYS), distance = own_key - (tile->row + own_row(n / OWN_KEYS));
  return own_key < args->size.keys && distance >= args->size.band_first && distance <= args->size.band_last;
}

#if TN_IS_GRADIENT

/* Turns logits into weights or dS. dS also needs the weights' gradients. */
TN_DEVICE void weigh_again(const tn_args *args, const tn_tile *tile, int key, tn_f32 *logits, const tn_f32 *gradients) {
  TN_UNROLL for (int n = 0; n < 4 * OWN_KEYS; n++) {
    tn_pairing at = {tile->batch, query_of(args, tile, n), key_of(args, key, n), logits[n]};
    at.statistics = *tn_statistics_of(args, at.batch, TN_IS_EXCHANGED ? at.col : at.row);
    if (!TN_HAS_HOOK) at.logit -= at.statistics.origin;
    const tn_f32 weight = TN_LIBRARY_F32(exp2)(tn_recall_exponent(args, &at));
    logits[n] = is_visible(args, tile, key, n) ? tn_gradient_weight(args, &at, weight, gradients[n]) : 0;
  }
}

#else

/* Weights are relative to their row's greatest score so far, and are divided by their total at the end. */
typedef struct {
  quad row_maxima;
  quad totals; /* of this thread's weights only */
} softmax;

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
TN_DEVICE quad weigh(const tn_args *args, const tn_tile *tile, int key, TN_LOCAL shared_memory *shared, softmax *so_far,
                     tn_f32 *scores) {
  const tn_f32 scale = tn_f32_from_bits(args->size.exp2_scale_bits);
  quad row_maxima = so_far->row_maxima, factors;
  TN_UNROLL for (int n = 0; n < 4 * OWN_KEYS; n++) {
#if TN_HAS_HOOK
    scores[n] = tn_score(args, tile->batch, query_of(args, tile, n), key_of(args, key, n), scores[n]);
#endif
    if (!is_visible(args, tile, key, n)) scores[n] = TN_MINUS_INFINITY;
    row_maxima.at[n / OWN_KEYS] = tn_max_f32(row_maxima.at[n / OWN_KEYS], scores[n]);
  }
  row_maxima = combine_shares(shared, row_maxima, false);
  TN_UNROLL for (int i = 0; i < 4; i++) {
    const tn_f32 origin = row_maxima.at[i] == TN_MINUS_INFINITY ? 0 : row_maxima.at[i];
    factors.at[i] = TN_LIBRARY_F32(exp2)((so_far->row_maxima.at[i] - origin) * scale);
    so_far->totals.at[i] *= factors.at[i];
    TN_UNROLL for (int n = i * OWN_KEYS; n < (i + 1) * OWN_KEYS; n++) {
      scores[n] = TN_LIBRARY_F32(exp2)((scores[n] - origin) * scale);
      so_far->totals.at[i] += scores[n];
    }
  }
  so_far->row_maxima = row_maxima;
  return factors;
}

/* Leaves the statistics, if gradients need them. Returns the factors that make each row's weights add up to 1. */
TN_DEVICE quad close_softmax(const tn_args *args, const tn_tile *tile, TN_LOCAL shared_memory *shared,
                             const softmax *seen) {
  quad totals = combine_shares(shared, seen->totals, true);
  TN_UNROLL for (int i = 0; i < 4; i++) {
#if TN_HAS_STATISTICS
    if (thread_col() == 0)
      tn_record_statistics(args, tile->batch, tile->row + own_row(i), seen->row_maxima.at[i], totals.at[i]);
#endif
    totals.at[i] = 1 / totals.at[i];
  }
  return totals;
}

#endif

TN_DEVICE void finish_tile(const tn_args *args, const tn_tile *tile, const tn_f32 *sums, quad factors) {
  /* The loop is rolled so that the epilogue is compiled once. It indexes a copy, which leaves `sums` in registers. */
  tn_f32 copy[4 * OWN_COLS];
  TN_UNROLL for (int n = 0; n < 4 * OWN_COLS; n++) copy[n] = sums[n] * factors.at[n / OWN_COLS];
  TN_NO_UNROLL for (tn_u32 n = 0; n < 4 * OWN_COLS; n += TN_EPILOGUE_WIDTH) {
    const int row = tile->row + own_row(n / OWN_COLS), col = own_col(n % OWN_COLS);
    if (row < args->size.queries && col < args->size.cols) tn_epilogue(args, tile->batch, row, col, copy + n);
  }
}

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED shared_memory shared;
  const tn_tile tile = tn_tile_at(&args, TN_GROUP);
  const tn_batch batch = tn_tile_batch(&args, &tile);
  const lines q = LINES(&args, q, batch, tile.row, args.size.queries, args.size.head_dim);
  tn_f32 sums[4 * OWN_COLS] = {0}, logits[4 * OWN_KEYS];
#if !TN_IS_GRADIENT
  softmax so_far = {{{TN_MINUS_INFINITY, TN_MINUS_INFINITY, TN_MINUS_INFINITY, TN_MINUS_INFINITY}}, {{0}}};
#endif

  int key = tile.first_key;
  do {
    const lines k = LINES(&args, k, batch, key, args.size.keys, args.size.head_dim);
    const lines v = LINES(&args, v, batch, key, args.size.keys, args.size.value_dim);
    find_logits(logits, &shared, &q, &k);
#if TN_SUMS_DS
    const lines u = LINES(&args, u, batch, tile.row, args.size.queries, args.size.value_dim);
    tn_f32 gradients[4 * OWN_KEYS];
    find_logits(gradients, &shared, &u, &v);
    weigh_again(&args, &tile, key, logits, gradients);
#elif TN_IS_GRADIENT
    weigh_again(&args, &tile, key, logits, logits);
#else
    scale_rows(sums, weigh(&args, &tile, key, &shared, &so_far, logits));
#endif
    add_sums(sums, &shared, logits, TN_SUMS_DS ? &k : &v);
  } while ((key += TN_KEYS) < tile.end_key);

#if TN_IS_GRADIENT
  const tn_f32 scale = tn_gradient_scale(&args);
  const quad factors = {{scale, scale, scale, scale}};
#else
  const quad factors = close_softmax(&args, &tile, &shared, &so_far);
#endif
  finish_tile(&args, &tile, sums, factors);
}
