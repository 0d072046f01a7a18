/* What a warp does for a strip of 16 queries between and after attention's two matmuls: a softmax that sees TN_KEYS
 * keys at a time or a gradient's weights, and the way to the epilogue. Scores and sums are sequences of the blocks that
 * tn_mma describes, so a lane has parts of two rows, and four neighbouring lanes share them.
 *
 * Given: TN_KEYS; TN_COLS (of the sums, rounded up to TN_STAGING_COLS); TN_STAGING_COLS, TN_STAGING_PITCH (bytes);
 * TN_HAS_HOOK and with it tn_score; tn_epilogue. It follows ptx_sm80.cuh and attention_tiles.cuh. */

enum { TN_FRAGMENT_DEPTH = 32 / sizeof(tn_element) };

typedef tn_f32 tn_strip_scores[TN_KEYS / 2];
typedef tn_fragment tn_strip_weights[TN_KEYS / TN_FRAGMENT_DEPTH];
typedef tn_f32 tn_strip_sums[TN_COLS / 2];

/* A number for each of a lane's rows. */
struct tn_row_pair {
  tn_f32 at[2];
};

/* Element `i` of a lane lies in its row tn_half(i), tn_col(i) columns after its first element. */
TN_DEVICE constexpr int tn_half(int i) { return i / 2 % 2; }
TN_DEVICE constexpr int tn_col(int i) { return i / 4 * 8 + i % 2; }
TN_DEVICE int tn_lane_row(int half) { return threadIdx.x % 32 / 4 + 8 * half; }
TN_DEVICE int tn_lane_col() { return threadIdx.x % 4 * 2; }

/* Sets the weights in the places of scores `i`, which is even, and the next. Two neighbouring blocks of one matmul's
 * result make a fragment of the next one's operand. In tf32 one block does, with its even keys before its odd ones. */
TN_DEVICE void tn_strip_set_weights(tn_strip_weights &weights, int i, tn_f32 first, tn_f32 second) {
#if TN_F32
  weights[i / 4].parts[tn_half(i)] = tn_round_to_tf32(tn_f32_to_bits(first));
  weights[i / 4].parts[tn_half(i) + 2] = tn_round_to_tf32(tn_f32_to_bits(second));
#else
  weights[i / 8].parts[i / 2 % 4] = tn_round_pair(first, second);
#endif
}

TN_DEVICE void tn_strip_scale(tn_strip_sums &sums, tn_row_pair factors) {
  TN_UNROLL for (int i = 0; i < TN_COLS / 2; i++) sums[i] *= factors.at[tn_half(i)];
}

/* Scores. The strip starts at query `row`, and its columns at `key`. */

/* To a hook, the last query or key stands in for those that do not exist. */
TN_DEVICE tn_index tn_own_query(const tn_args &args, int row, int half) {
  return min(row + tn_lane_row(half), (int)args.size.queries - 1);
}

template <bool is_ragged>
TN_DEVICE tn_index tn_own_key(const tn_args &args, int key, int i) {
  const tn_index own_key = (tn_index)(key + tn_lane_col()) + tn_col(i);
  return is_ragged ? min((int)own_key, (int)args.size.keys - 1) : own_key;
}

/* Puts `fill` outside the band and after the last key. */
TN_DEVICE void tn_strip_mask(const tn_args &args, tn_strip_scores &scores, int row, int key, tn_f32 fill) {
  const int band_first = args.size.band_first, band_last = args.size.band_last, last_key = args.size.keys - 1;
  if (key + TN_KEYS - 1 > min(row + band_last, last_key)) {
    TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) {
      int last_col = min(row + tn_lane_row(tn_half(i)) + band_last, last_key) - key - tn_lane_col();
      if (tn_col(i) > last_col) scores[i] = fill;
    }
  }
  if (key < row + 15 + band_first) {
    TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) {
      int first_col = row + tn_lane_row(tn_half(i)) + band_first - key - tn_lane_col();
      if (tn_col(i) < first_col) scores[i] = fill;
    }
  }
}

#if TN_IS_GRADIENT

/* The statistics that a strip needs: those of its own rows, or else of TN_KEYS columns, in shared memory. */
struct tn_strip_statistics {
#if TN_IS_EXCHANGED
  const tn_statistics *cols;
  __device__ tn_statistics of(int i) const { return cols[tn_lane_col() + tn_col(i)]; }
  __device__ bool has_origins() const {
    bool has_own = false;
    TN_UNROLL for (int col = 0; col < TN_KEYS; col += 32) has_own |=
        cols[(col + threadIdx.x % 32) % TN_KEYS].origin != 0;
    return __any_sync(~0u, has_own);
  }
#else
  tn_statistics rows[2];
  __device__ tn_statistics of(int i) const { return rows[tn_half(i)]; }
  __device__ bool has_origins() const { return __any_sync(~0u, rows[0].origin != 0 || rows[1].origin != 0); }
#endif
};

TN_DEVICE tn_strip_statistics tn_strip_find_statistics(const tn_args &args, int batch, int row, const void *staged) {
#if TN_IS_EXCHANGED
  return {(const tn_statistics *)staged};
#else
  return {{*tn_statistics_of(&args, batch, tn_own_query(args, row, 0)),
           *tn_statistics_of(&args, batch, tn_own_query(args, row, 1))}};
#endif
}

template <bool is_ragged>
TN_DEVICE void tn_strip_recall(const tn_args &args, tn_strip_scores &logits, const tn_strip_scores &gradients,
                               const tn_strip_statistics &statistics, int batch, int row, int key) {
  TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) {
    const tn_pairing pairing = {batch, tn_own_query(args, row, tn_half(i)), tn_own_key<is_ragged>(args, key, i),
                                logits[i], statistics.of(i)};
    logits[i] = tn_gradient_weight(&args, &pairing, tn_fast_exp2(tn_recall_exponent(&args, &pairing)), gradients[i]);
  }
}

/* What the last matmul takes, weights or dS, from the logits. dS also needs the weights' gradients. */
TN_DEVICE void tn_strip_weigh_again(const tn_args &args, tn_strip_scores &logits, const tn_strip_scores &gradients,
                                    const tn_strip_statistics &statistics, int batch, int row, int key,
                                    tn_strip_weights &weights) {
  if (!TN_HAS_HOOK && statistics.has_origins()) {
    TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) logits[i] -= statistics.of(i).origin;
  }
  if (!TN_HAS_HOOK || key + TN_KEYS <= args.size.keys) {
    tn_strip_recall<false>(args, logits, gradients, statistics, batch, row, key);
  } else {
    tn_strip_recall<true>(args, logits, gradients, statistics, batch, row, key);
  }
  tn_strip_mask(args, logits, row, key, 0);
  TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i += 2) tn_strip_set_weights(weights, i, logits[i], logits[i + 1]);
}

#else

#if TN_HAS_HOOK
template <bool is_ragged>
TN_DEVICE void tn_strip_hook(const tn_args &args, tn_strip_scores &scores, int batch, int row, int key) {
  TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) {
    scores[i] =
        tn_score(&args, batch, tn_own_query(args, row, tn_half(i)), tn_own_key<is_ragged>(args, key, i), scores[i]);
  }
}
#endif

/* Turns logits into scores. */
TN_DEVICE void tn_strip_score(const tn_args &args, tn_strip_scores &scores, int batch, int row, int key) {
#if TN_HAS_HOOK
  if (key + TN_KEYS <= args.size.keys) {
    tn_strip_hook<false>(args, scores, batch, row, key);
  } else {
    tn_strip_hook<true>(args, scores, batch, row, key);
  }
#endif
  tn_strip_mask(args, scores, row, key, TN_MINUS_INFINITY);
}

/* The softmax. Weights are relative to the row's greatest score so far, and are divided by their total at the end. */

struct tn_softmax {
  tn_row_pair row_maxima = {{TN_MINUS_INFINITY, TN_MINUS_INFINITY}};
  tn_row_pair totals = {};  /* of this lane's weights only */
  tn_row_pair offsets = {}; /* a new weight is 2 to the power score * scale + offset */
};

TN_DEVICE tn_f32 tn_row_max(const tn_strip_scores &scores, int half) {
  tn_f32 even = scores[2 * half], odd = scores[2 * half + 1];
  TN_UNROLL for (int i = 4 + 2 * half; i < TN_KEYS / 2; i += 4) {
    even = fmaxf(even, scores[i]);
    odd = fmaxf(odd, scores[i + 1]);
  }
  tn_f32 row_max = fmaxf(even, odd);
  row_max = fmaxf(row_max, __shfl_xor_sync(~0u, row_max, 1));
  return fmaxf(row_max, __shfl_xor_sync(~0u, row_max, 2));
}

/* Readies new scores for tn_softmax_weigh. Returns the factors that bring earlier weights into line with theirs. */
TN_DEVICE tn_row_pair tn_softmax_observe(const tn_args &args, tn_softmax &softmax, tn_strip_scores &scores) {
  const tn_f32 scale = tn_f32_from_bits(args.size.exp2_scale_bits);
  tn_row_pair origins, factors;
  TN_UNROLL for (int half = 0; half < 2; half++) {
    tn_f32 row_max = fmaxf(softmax.row_maxima.at[half], tn_row_max(scores, half));
    origins.at[half] = row_max == TN_MINUS_INFINITY ? 0 : row_max;
    factors.at[half] = tn_fast_exp2((softmax.row_maxima.at[half] - origins.at[half]) * scale);
    softmax.row_maxima.at[half] = row_max;
    softmax.totals.at[half] *= factors.at[half];
    softmax.offsets.at[half] = -origins.at[half] * scale;
  }
  /* One fused operation can both scale and shift a score, but the offset's rounding error then enters the exponent.
   * So a large maximum, such as a mask's, is subtracted first. */
  if (__any_sync(~0u, fmaxf(fabsf(softmax.offsets.at[0]), fabsf(softmax.offsets.at[1])) > 1024)) {
    TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) scores[i] -= origins.at[tn_half(i)];
    softmax.offsets = {};
  }
  return factors;
}

TN_DEVICE void tn_softmax_weigh(const tn_args &args, tn_softmax &softmax, const tn_strip_scores &scores,
                                tn_strip_weights &weights) {
  const tn_f32 scale = tn_f32_from_bits(args.size.exp2_scale_bits);
  TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i += 2) {
    tn_f32 pair[2];
    TN_UNROLL for (int j = 0; j < 2; j++) {
      pair[j] = tn_fast_exp2(tn_fma_f32(scores[i + j], scale, softmax.offsets.at[tn_half(i)]));
      softmax.totals.at[tn_half(i)] += pair[j];
    }
    tn_strip_set_weights(weights, i, pair[0], pair[1]);
  }
}

TN_DEVICE tn_f32 tn_row_total(tn_f32 share) {
  share += __shfl_xor_sync(~0u, share, 1);
  return share + __shfl_xor_sync(~0u, share, 2);
}

/* The factors that make each row's weights add up to 1. */
TN_DEVICE tn_row_pair tn_strip_normalizers(tn_row_pair totals) {
  return {{tn_fast_reciprocal(tn_row_total(totals.at[0])), tn_fast_reciprocal(tn_row_total(totals.at[1]))}};
}

/* Once it has seen every key: leaves the statistics, if gradients need them. */
TN_DEVICE void tn_softmax_record(const tn_args &args, const tn_softmax &softmax, int batch, int row) {
#if TN_HAS_STATISTICS
  TN_UNROLL for (int half = 0; half < 2; half++) {
    const tn_f32 total = tn_row_total(softmax.totals.at[half]);
    if (tn_lane_col() == 0)
      tn_record_statistics(&args, batch, row + tn_lane_row(half), softmax.row_maxima.at[half], total);
  }
#endif
}

#endif

/* The epilogue. */

TN_DEVICE void tn_strip_finish_staged(const tn_args &args, const char *staging, int batch, int row, int col) {
  static_assert(TN_EPILOGUE_WIDTH == 8, "a head dimension is a multiple of 8");
  const tn_u32 lane = threadIdx.x % 32, row_runs = TN_STAGING_COLS / 8;
  const int own_col = lane % row_runs * 8;
  TN_UNROLL for (int i = 0; i < 16; i += 32 / row_runs) {
    const int own_row = i + lane / row_runs;
    const float4 *from = (const float4 *)(staging + own_row * TN_STAGING_PITCH + own_col * sizeof(tn_f32));
    const float4 low = from[0], high = from[1];
    const tn_f32 run[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    if (row + own_row < args.size.queries && col + own_col < args.size.cols) {
      tn_epilogue(&args, batch, row + own_row, col + own_col, run);
    }
  }
}

/* Sums pass through `staging`, the warp's own 16 lines of shared memory, so that the epilogue sees runs of a row. */
TN_DEVICE void tn_strip_finish(const tn_args &args, const tn_strip_sums &sums, char *staging, int batch, int row) {
  TN_NO_UNROLL for (int col = 0; col < TN_COLS; col += TN_STAGING_COLS) {
    __syncwarp();
    TN_UNROLL for (int first = 0; first < TN_COLS / 2; first += TN_STAGING_COLS / 2) {
      if (2 * first != col) continue;
      TN_UNROLL for (int i = 0; i < TN_STAGING_COLS / 2; i += 2) {
        tn_f32 *line = (tn_f32 *)(staging + tn_lane_row(tn_half(i)) * TN_STAGING_PITCH);
        *(float2 *)(line + tn_lane_col() + tn_col(i)) = float2{sums[first + i], sums[first + i + 1]};
      }
    }
    __syncwarp();
    tn_strip_finish_staged(args, staging, batch, row, col);
  }
}
