/* What a warp does for a strip of 16 queries between and after attention's two matmuls: a softmax that sees TN_KEYS
 * keys at a time or a gradient's weights, and the way to the epilogue. Scores and sums are sequences of the blocks that
 * tn_mma describes, so a lane has parts of two rows, and four neighbouring lanes share them.
 *
 * Given: TN_KEYS; TN_COLS (of the sums, rounded up to TN_STAGING_COLS); TN_STAGING_COLS, TN_STAGING_PITCH (bytes);
 * tn_epilogue. It follows ptx_sm80.cuh, attention_tiles.cuh and attention_softmax.cuh. */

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

/* Two neighbouring blocks of one matmul's result make a fragment of the next one's operand. In tf32 one block does,
 * with its even keys before its odd ones. */
TN_DEVICE void tn_strip_round(const tn_strip_scores &terms, tn_strip_weights &weights) {
  TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i += 2) {
#if TN_F32
    weights[i / 4].parts[tn_half(i)] = tn_round_to_tf32(tn_f32_to_bits(terms[i]));
    weights[i / 4].parts[tn_half(i) + 2] = tn_round_to_tf32(tn_f32_to_bits(terms[i + 1]));
#else
    weights[i / 8].parts[i / 2 % 4] = tn_round_pair(terms[i], terms[i + 1]);
#endif
  }
}

TN_DEVICE void tn_strip_scale(tn_strip_sums &sums, tn_row_pair factors) {
  TN_UNROLL for (int i = 0; i < TN_COLS / 2; i++) sums[i] *= factors.at[tn_half(i)];
}

/* Scores. The strip starts at query `row`, and its columns at `key`. */

/* To a hook, the last query or key stands in for those that do not exist. */
TN_DEVICE tn_index tn_own_query(const tn_args &args, int row, int half) {
  return min(row + tn_lane_row(half), (int)args.size.queries - 1);
}

/* Of a lane's elements from `i` on, in a step that is known to be clear or may not be. Where keys come in runs, the
 * last run stands in. A strip's rows lie in one run, and its columns start one. */
template <bool is_clear>
TN_DEVICE tn_place tn_own_place(const tn_args &args, const tn_tile &tile, int row, int key, int i) {
  const tn_index query = tn_own_query(args, row, tn_half(i)), own_key = (tn_index)(key + tn_lane_col()) + tn_col(i);
  const tn_index col = is_clear ? own_key : min((int)own_key, (int)args.size.keys - 1);
  if (TN_RUN_KEYS == 1) return tn_place_at(tile.batch, query, col, is_clear);
  const tn_u32 first = TN_IS_EXCHANGED ? min(row, (int)args.size.queries - 16) : key;
  const int run = first / TN_RUN_KEYS;
  if (TN_IS_EXCHANGED) return {tile.batch, col, run, (int)(first % TN_RUN_KEYS) + tn_lane_row(tn_half(i)), is_clear};
  const int own_run = run + tn_col(i) / TN_RUN_KEYS, last_run = ((tn_u32)args.size.keys - 1) / TN_RUN_KEYS;
  const int lane = threadIdx.x % 4 + tn_col(i) % TN_RUN_KEYS / TN_LANE_KEYS;
  return {tile.batch, query, is_clear ? own_run : min(own_run, last_run), lane, is_clear};
}

#define TN_FOR_PLACES(i) TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i += TN_LANE_KEYS)

TN_DEVICE tn_lane tn_strip_get(const tn_strip_scores &scores, int i) {
  tn_lane lane;
  TN_FOR_LANE(n) lane.at[n] = scores[i + n];
  return lane;
}

TN_DEVICE void tn_strip_set(tn_strip_scores &scores, int i, tn_lane lane) { TN_FOR_LANE(n) scores[i + n] = lane.at[n]; }

/* Whether the step takes the code for clear ones. Where that would save next to nothing, there is none. */
TN_DEVICE bool tn_strip_is_clear(const tn_args &args, const tn_tile &tile, int key) {
  constexpr bool saves_work = TN_HAS_RANGES || TN_RUN_KEYS == 1 || TN_IS_EXCHANGED;
  return !TN_HAS_HOOK || (saves_work && tn_step_is_clear(&args, &tile, key));
}

TN_DEVICE bool tn_strip_has_edge(const tn_args &args, int row, int key) {
  const int band_first = args.size.band_first, band_last = args.size.band_last, last_key = args.size.keys - 1;
  return key + TN_KEYS - 1 > min(row + band_last, last_key) || key < row + 15 + band_first;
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

/* The statistics that a strip needs: those of its own rows, or else of TN_KEYS columns, in shared memory. A hook
 * always subtracts their origins, and otherwise that is done apart, where any is not 0. */
struct tn_strip_statistics {
#if TN_IS_EXCHANGED
  const tn_statistics *cols;
  __device__ tn_statistics of(int i) const { return cols[tn_lane_col() + tn_col(i)]; }
  __device__ bool has_origins() const {
    bool has_own = false;
    TN_UNROLL for (int col = 0; col < TN_KEYS; col += 32) has_own |=
        cols[(col + threadIdx.x % 32) % TN_KEYS].origin != 0;
    return !TN_HAS_HOOK && __any_sync(~0u, has_own);
  }
#else
  tn_statistics rows[2];
  __device__ tn_statistics of(int i) const { return rows[tn_half(i)]; }
  __device__ bool has_origins() const {
    return !TN_HAS_HOOK && __any_sync(~0u, rows[0].origin != 0 || rows[1].origin != 0);
  }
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

template <bool is_clear>
TN_DEVICE void tn_strip_recall(const tn_args &args, tn_strip_scores &logits, tn_strip_scores &gradients,
                               const tn_strip_statistics &statistics, const tn_tile &tile, int row, int key) {
  TN_FOR_PLACES (i) {
    const tn_terms terms = tn_recall_terms(&args, tn_own_place<is_clear>(args, tile, row, key, i), statistics.of(i),
                                           tn_strip_get(logits, i), tn_strip_get(gradients, i));
    tn_strip_set(logits, i, terms.first);
    if (TN_TERMS == 2) tn_strip_set(gradients, i, terms.last);
  }
}

/* Turns the logits into the first term, and the weights' gradients, which only dS needs, into any second. */
TN_DEVICE void tn_strip_weigh_again(const tn_args &args, tn_strip_scores &logits, tn_strip_scores &gradients,
                                    const tn_strip_statistics &statistics, bool has_origins, const tn_tile &tile,
                                    int row, int key) {
  if (has_origins) {
    TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) logits[i] -= statistics.of(i).origin;
  }
  if (tn_strip_is_clear(args, tile, key)) {
    tn_strip_recall<true>(args, logits, gradients, statistics, tile, row, key);
  } else {
    tn_strip_recall<false>(args, logits, gradients, statistics, tile, row, key);
  }
  if (!tn_strip_has_edge(args, row, key)) return;
  tn_strip_mask(args, logits, row, key, 0);
  if (TN_TERMS == 2) tn_strip_mask(args, gradients, row, key, 0);
}

#if TN_KEEPS_DS
TN_DEVICE void tn_strip_add(tn_strip_sums &sums, const tn_strip_scores &ds) {
  TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) sums[i] += ds[i];
}
#endif

#else

template <bool is_clear>
TN_DEVICE void tn_strip_hook(const tn_args &args, tn_strip_scores &scores, const tn_tile &tile, int row, int key) {
  TN_FOR_PLACES (i) {
    tn_strip_set(scores, i,
                 tn_score_at(&args, tn_own_place<is_clear>(args, tile, row, key, i), tn_strip_get(scores, i)));
  }
}

/* Turns logits into scores. */
TN_DEVICE void tn_strip_score(const tn_args &args, tn_strip_scores &scores, const tn_tile &tile, int row, int key) {
  if (tn_strip_is_clear(args, tile, key)) {
    tn_strip_hook<true>(args, scores, tile, row, key);
  } else {
    tn_strip_hook<false>(args, scores, tile, row, key);
  }
  tn_strip_mask(args, scores, row, key, TN_MINUS_INFINITY);
}

/* The softmax. */

struct tn_strip_softmax {
  tn_softmax rows[2] = {tn_softmax_open(), tn_softmax_open()};
  tn_row_pair offsets = {}; /* a new weight is 2 to the power score * scale + offset */
  __device__ tn_row_pair totals() const { return {{rows[0].total, rows[1].total}}; }
};

TN_DEVICE tn_f32 tn_own_max(const tn_strip_scores &scores, int half) {
  tn_f32 even = scores[2 * half], odd = scores[2 * half + 1];
  TN_UNROLL for (int i = 4 + 2 * half; i < TN_KEYS / 2; i += 4) {
    even = fmaxf(even, scores[i]);
    odd = fmaxf(odd, scores[i + 1]);
  }
  return fmaxf(even, odd);
}

TN_DEVICE tn_f32 tn_row_max(const tn_strip_scores &scores, int half) {
  const tn_f32 own = tn_own_max(scores, half), of_pair = fmaxf(own, __shfl_xor_sync(~0u, own, 1));
  return fmaxf(of_pair, __shfl_xor_sync(~0u, of_pair, 2));
}

/* One fused operation can both scale and shift a score, but the offset's rounding error then enters the exponent. So a
 * larger maximum than this, such as a mask's, is subtracted first. */
constexpr tn_f32 TN_MOST_OFFSET = 1024;

/* Whether new scores can go to tn_strip_weigh as they are, as most can. Any origin serves as well as the maximum while
 * no weight exceeds 2^8, which f16 holds with ease. */
TN_DEVICE bool tn_strip_is_steady(const tn_args &args, const tn_strip_softmax &softmax, const tn_strip_scores &scores) {
  bool is_steady = true;
  TN_UNROLL for (int half = 0; half < 2; half++) {
    const tn_f32 row_max = softmax.rows[half].row_max, scale = tn_softmax_scale(&args);
    is_steady &= fabsf(row_max * scale) <= TN_MOST_OFFSET && (tn_own_max(scores, half) - row_max) * scale <= 8;
  }
  return __all_sync(~0u, is_steady);
}

/* Readies new scores for tn_strip_weigh. Returns the factors that bring earlier weights into line with theirs. */
TN_DEVICE tn_row_pair tn_strip_observe(const tn_args &args, tn_strip_softmax &softmax, tn_strip_scores &scores) {
  tn_row_pair origins, factors;
  TN_UNROLL for (int half = 0; half < 2; half++) {
    tn_softmax &row = softmax.rows[half];
    factors.at[half] = tn_softmax_raise(&args, &row, fmaxf(row.row_max, tn_row_max(scores, half)));
    origins.at[half] = tn_softmax_origin(&row);
    softmax.offsets.at[half] = -origins.at[half] * tn_softmax_scale(&args);
  }
  if (__any_sync(~0u, fmaxf(fabsf(softmax.offsets.at[0]), fabsf(softmax.offsets.at[1])) > TN_MOST_OFFSET)) {
    TN_UNROLL for (int i = 0; i < TN_KEYS / 2; i++) scores[i] -= origins.at[tn_half(i)];
    softmax.offsets = {};
  }
  return factors;
}

template <bool is_clear>
TN_DEVICE void tn_strip_count(const tn_args &args, tn_strip_softmax &softmax, const tn_strip_scores &scores,
                              const tn_tile &tile, int row, int key, tn_strip_weights &weights) {
  tn_strip_scores found;
  TN_FOR_PLACES (i) {
    tn_lane exponents;
    TN_FOR_LANE(n) exponents.at[n] = tn_fma_f32(scores[i + n], tn_softmax_scale(&args), softmax.offsets.at[tn_half(i)]);
    const tn_place at = tn_own_place<is_clear>(args, tile, row, key, i);
    tn_strip_set(found, i, tn_softmax_count(&args, &softmax.rows[tn_half(i)], at, exponents));
  }
  tn_strip_round(found, weights);
}

TN_DEVICE void tn_strip_weigh(const tn_args &args, tn_strip_softmax &softmax, const tn_strip_scores &scores,
                              const tn_tile &tile, int row, int key, tn_strip_weights &weights) {
  if (!TN_HAS_DROPOUT || tn_strip_is_clear(args, tile, key)) {
    tn_strip_count<true>(args, softmax, scores, tile, row, key, weights);
  } else {
    tn_strip_count<false>(args, softmax, scores, tile, row, key, weights);
  }
}

TN_DEVICE tn_f32 tn_row_total(tn_f32 share) {
  share += __shfl_xor_sync(~0u, share, 1);
  return share + __shfl_xor_sync(~0u, share, 2);
}

/* The factors that make each row's weights add up to 1. */
TN_DEVICE tn_row_pair tn_strip_normalizers(const tn_tile &tile, tn_row_pair totals) {
  tn_row_pair factors;
  TN_UNROLL for (int half = 0; half < 2; half++) factors.at[half] =
      tn_fast_reciprocal(tn_softmax_divisor(&tile, tn_row_total(totals.at[half])));
  return factors;
}

/* Once it has seen every key. */
TN_DEVICE void tn_strip_record(const tn_args &args, const tn_strip_softmax &softmax, const tn_tile &tile, int row) {
  TN_UNROLL for (int half = 0; TN_HAS_STATISTICS && half < 2; half++) {
    const tn_softmax whole = {softmax.rows[half].row_max, tn_row_total(softmax.rows[half].total)};
    if (tn_lane_col() == 0) tn_softmax_record(&args, &tile, row + tn_lane_row(half), whole);
  }
}

#endif

/* The epilogue. */

TN_DEVICE void tn_strip_finish_staged(const tn_args &args, const char *staging, tn_destination to, int row, int col) {
  const tn_u32 lane = threadIdx.x % 32, row_runs = TN_STAGING_COLS / 8;
  const int own_col = lane % row_runs * 8;
  TN_UNROLL for (int i = 0; i < 16; i += 32 / row_runs) {
    const int own_row = i + lane / row_runs;
    const float4 *from = (const float4 *)(staging + own_row * TN_STAGING_PITCH + own_col * sizeof(tn_f32));
    const float4 low = from[0], high = from[1];
    const tn_f32 run[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    TN_UNROLL for (int j = 0; j < 8; j += TN_EPILOGUE_WIDTH) {
      if (row + own_row < args.size.queries && col + own_col + j < to.end_col)
        tn_epilogue(&args, to.batch, row + own_row, col + own_col + j, run + j);
    }
  }
}

/* Sums pass through `staging`, the warp's own 16 lines of shared memory, so that the epilogue sees runs of a row. */
TN_DEVICE void tn_strip_finish(const tn_args &args, tn_strip_sums (&sums)[TN_TERMS], char *staging, const tn_tile &tile,
                               int row) {
#if TN_IS_GRADIENT
  TN_UNROLL for (int term = 0; term < TN_TERMS; term++)
      tn_strip_scale(sums[term], {{tn_gradient_scale(&args, term), tn_gradient_scale(&args, term)}});
#endif
  TN_NO_UNROLL for (tn_u32 col = 0; col < TN_TERMS * TN_COLS; col += TN_STAGING_COLS) {
    __syncwarp();
    TN_UNROLL for (int first = 0; first < TN_TERMS * TN_COLS; first += TN_STAGING_COLS) {
      if (first != col) continue;
      const tn_f32 *own = &sums[first / TN_COLS][first % TN_COLS / 2];
      TN_UNROLL for (int i = 0; i < TN_STAGING_COLS / 2; i += 2) {
        tn_f32 *line = (tn_f32 *)(staging + tn_lane_row(tn_half(i)) * TN_STAGING_PITCH);
        *(float2 *)(line + tn_lane_col() + tn_col(i)) = float2{own[i], own[i + 1]};
      }
    }
    __syncwarp();
    const int term = TN_TERMS == 1 ? 0 : col / TN_COLS;
    const tn_destination to = tn_tile_destination(&args, &tile, term);
    tn_strip_finish_staged(args, staging, to, row, to.first_col + (col - term * TN_COLS));
  }
}
