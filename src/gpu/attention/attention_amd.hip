/* Attention and its gradients on AMD's matrix units. A group computes one tile, TN_KEYS keys at a time, and each of its
 * waves TN_STRIPS strips of 16 queries. While the keys and values in shared memory are multiplied, the next are on
 * their way through registers. A lane has a single query of each strip, so its softmax is a few scalars, and its
 * weights never leave its registers.
 *
 * Given: TN_STRIPS; TN_THREADS; TN_KEEPS_ROWS and TN_FETCHES_AHEAD (there are registers for the queries, and for the
 * next keys); TN_HEAD_DIM, TN_VALUE_DIM and TN_COLS. */

enum {
  HEAD_DIM = (TN_HEAD_DIM + TN_STEP - 1) / TN_STEP * TN_STEP,
  VALUE_DIM = (TN_VALUE_DIM + TN_STEP - 1) / TN_STEP * TN_STEP,
  KEY_PATCHES = TN_KEYS / TN_SPAN,
  COL_PATCHES = TN_COLS / TN_SPAN,
};

typedef tn_patch strip_scores[KEY_PATCHES];
typedef tn_patch strip_sums[COL_PATCHES];

/* ---- Operands ---- */

/* One batch of an operand: a line for each query or key. */
struct operand {
  const tn_element *origin;
  tn_index stride;
  int line_count, col_count;
};

#define OPERAND(name, lines, cols) \
  (operand{TN_ORIGIN(&args, name, batch), args.size.name##_stride, (int)args.size.lines, (int)args.size.cols})

/* A wave's lines of q or u, which go from global memory straight into fragments. */
template <int head_dim>
struct row_operand {
  operand from;
  int row;
  tn_fragment kept[TN_KEEPS_ROWS ? head_dim / TN_STEP : 1][TN_STRIPS];

  TN_METHOD row_operand(operand from, int row) : from(from), row(row) {
    TN_UNROLL for (int step = 0; TN_KEEPS_ROWS && step < head_dim / TN_STEP; step++) load(step, kept[step]);
  }

  /* The last query stands in for those that do not exist. */
  TN_METHOD void load(int step, tn_fragment (&to)[TN_STRIPS]) const {
    int col = step * TN_STEP + tn_team() * TN_CHUNK;
    asm volatile("" : "+v"(col)); /* or the compiler would keep them all after all */
    TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) {
      const tn_index line = tn_min_i32(row + 16 * i + tn_lane_row(), from.line_count - 1);
      tn_chunk own = 0;
      if (col < from.col_count) own = *(const tn_chunk *)(from.origin + (line * from.stride + col));
      to[i] = tn_fragment_from_chunk(own);
    }
  }

  template <typename stage>
  TN_METHOD void multiply(strip_scores (&logits)[TN_STRIPS], const typename stage::memory &keys) const {
    if constexpr (TN_KEEPS_ROWS) {
      TN_UNROLL for (int step = 0; step < head_dim / TN_STEP; step++) {
        tn_multiply_step<stage>(logits, kept[step], keys, 0, step * TN_STEP);
      }
    } else {
      _Pragma("unroll 2") for (int step = 0; step < head_dim / TN_STEP; step++) {
        tn_fragment rows[TN_STRIPS];
        load(step, rows);
        tn_multiply_step<stage>(logits, rows, keys, 0, step * TN_STEP);
      }
    }
  }
};

typedef tn_stage<TN_KEYS, HEAD_DIM, true> key_stage;
typedef tn_stage<TN_KEYS, VALUE_DIM, true> value_stage; /* for the weights' gradients */
typedef tn_stage<TN_COLS, TN_KEYS, false> term_stage;   /* what is summed: the keys with dS, the values with weights */

struct shared_memory {
  key_stage::memory keys;
  term_stage::memory terms[TN_TERMS];
#if TN_SUMS_DS
  value_stage::memory values;
#endif
};

struct key_operands {
  operand k, v;
  key_stage keys;
  term_stage terms[TN_TERMS];
  value_stage values;

  /* Past the tile's last key nothing is read. */
  TN_METHOD void fetch(int key, int end_key) {
    const int left = key < end_key ? k.line_count - key : 0;
    keys.fetch(k.origin + (tn_i64)key * k.stride, k.stride, left, k.col_count);
    TN_UNROLL for (int term = 0; !TN_KEEPS_DS && term < TN_TERMS; term++) {
      const operand summed = TN_SUMS_DS && term == 0 ? k : v;
      terms[term].fetch(summed.origin + (tn_i64)key * summed.stride, summed.stride, summed.col_count, left);
    }
    if (TN_SUMS_DS) values.fetch(v.origin + (tn_i64)key * v.stride, v.stride, left, v.col_count);
  }

  TN_METHOD void stash(shared_memory &to) const {
    keys.stash(to.keys);
    TN_UNROLL for (int term = 0; !TN_KEEPS_DS && term < TN_TERMS; term++) terms[term].stash(to.terms[term]);
#if TN_SUMS_DS
    values.stash(to.values);
#endif
  }
};

/* ---- Weights ---- */

/* Where a strip's scores lie. A lane's are numbered from 0 to 8 * KEY_PATCHES. */
struct place {
  int batch, row, key;
  bool is_clear;

  TN_METHOD int own_row() const { return row + tn_lane_row(); }
  TN_METHOD int own_key(int n) const { return key + 8 * tn_team() + (n / 8 * TN_SPAN + n % 8); }

  /* To a hook, the last query or key stands in for those that do not exist. */
  TN_METHOD int hook_row(const tn_args &args) const { return tn_min_i32(own_row(), args.size.queries - 1); }
  TN_METHOD int hook_key(const tn_args &args, int n) const { return tn_min_i32(own_key(n), args.size.keys - 1); }
  TN_METHOD tn_place of(const tn_args &args, int n) const {
    return tn_place_at(batch, hook_row(args), hook_key(args, n), is_clear);
  }
};

#define FOR_SCORES(n) TN_UNROLL for (int n = 0; n < 8 * KEY_PATCHES; n++)

/* Puts `filler` outside the band and after the last key. */
TN_DEVICE void mask(const tn_args &args, place at, strip_scores &scores, tn_f32 filler) {
  const int band_first = args.size.band_first, band_last = args.size.band_last, last_key = args.size.keys - 1;
  if (at.key >= at.row + 15 + band_first && at.key + TN_KEYS - 1 <= tn_min_i32(at.row + band_last, last_key)) return;
  const int first = at.own_row() + band_first, last = tn_min_i32(at.own_row() + band_last, last_key);
  FOR_SCORES(n) {
    if (at.own_key(n) < first || at.own_key(n) > last) scores[n / 8].set(n % 8, filler);
  }
}

TN_DEVICE void scale_strip(strip_sums &sums, tn_f32 factor) {
  TN_UNROLL for (int j = 0; j < COL_PATCHES * TN_BLOCKS; j++) sums[j / TN_BLOCKS].blocks[j % TN_BLOCKS] *= factor;
}

#if TN_IS_GRADIENT

TN_DEVICE tn_statistics statistics_of(const tn_args &args, place at, int n) {
  return *tn_statistics_of(&args, at.batch, TN_IS_EXCHANGED ? at.hook_key(args, n) : at.hook_row(args));
}

/* Whether any of the strip's scores has an origin. Where statistics belong to keys, the lanes share those out. */
TN_DEVICE bool has_origins(const tn_args &args, place at) {
  enum { NOT_EQUAL = 33 }; /* as LLVM numbers comparisons */
  bool has_own = false;
  TN_UNROLL for (int first = 0; first < (TN_IS_EXCHANGED ? TN_KEYS : 1); first += TN_WAVE_THREADS) {
    const int key = tn_min_i32(at.key + first + (tn_u32)TN_THREAD % TN_WAVE_THREADS, args.size.keys - 1);
    has_own |= tn_statistics_of(&args, at.batch, TN_IS_EXCHANGED ? key : at.hook_row(args))->origin != 0;
  }
  return __builtin_amdgcn_uicmp(has_own, 0, NOT_EQUAL) != 0;
}

/* Turns the logits into the first term, and the weights' gradients, which only dS needs, into any second. */
TN_DEVICE void weigh_again(const tn_args &args, place at, strip_scores &logits, strip_scores &gradients) {
  if (!TN_HAS_HOOK && has_origins(args, at)) {
    FOR_SCORES(n) logits[n / 8].set(n % 8, logits[n / 8].at(n % 8) - statistics_of(args, at, n).origin);
  }
  FOR_SCORES(n) {
    const tn_terms terms = tn_recall_terms(&args, at.of(args, n), statistics_of(args, at, n),
                                           tn_lone(logits[n / 8].at(n % 8)), tn_lone(gradients[n / 8].at(n % 8)));
    logits[n / 8].set(n % 8, terms.first.at[0]);
    if (TN_TERMS == 2) gradients[n / 8].set(n % 8, terms.last.at[0]);
  }
  mask(args, at, logits, 0);
  if (TN_TERMS == 2) mask(args, at, gradients, 0);
}

#else

/* Turns logits into weights. Returns the factor that brings earlier weights into line with them. */
TN_DEVICE tn_f32 weigh(const tn_args &args, place at, tn_softmax &row, strip_scores &scores) {
  FOR_SCORES(n) scores[n / 8].set(n % 8, tn_score_at(&args, at.of(args, n), tn_lone(scores[n / 8].at(n % 8))).at[0]);
  mask(args, at, scores, TN_MINUS_INFINITY);
  tn_f32 row_max = row.row_max;
  FOR_SCORES(n) row_max = __builtin_fmaxf(row_max, scores[n / 8].at(n % 8));
  TN_UNROLL for (int lanes = 16; lanes < TN_WAVE_THREADS; lanes *= 2) row_max =
      __builtin_fmaxf(row_max, tn_shuffle(row_max, lanes));
  const tn_f32 factor = tn_softmax_raise(&args, &row, row_max);
  FOR_SCORES(n) scores[n / 8].set(n % 8, tn_softmax_weigh(&args, &row, at.of(args, n), scores[n / 8].at(n % 8)));
  return factor;
}

/* Returns the factor that makes the weights add up to 1. */
TN_DEVICE tn_f32 close_softmax(const tn_args &args, const tn_tile &tile, int query, tn_softmax row) {
  TN_UNROLL for (int lanes = 16; lanes < TN_WAVE_THREADS; lanes *= 2) row.total += tn_shuffle(row.total, lanes);
  if (tn_team() == 0) tn_softmax_record(&args, &tile, query, row);
  return 1 / tn_softmax_divisor(&tile, row.total);
}

#endif

TN_DEVICE tn_fragment round_weights(const tn_patch &weights) {
  tn_chunk own;
  TN_UNROLL for (int i = 0; i < 8; i++) own[i] =
      TN_BF16 ? tn_bf16_from_f32(weights.at(i)) : tn_f16_from_f32(weights.at(i));
  return tn_fragment_from_chunk(own);
}

TN_DEVICE void add_sums(strip_sums (&sums)[TN_STRIPS], const strip_scores (&weights)[TN_STRIPS],
                        const term_stage::memory &terms) {
  TN_UNROLL for (int j = 0; j < KEY_PATCHES; j++) {
#if TN_KEEPS_DS
    TN_UNROLL for (int n = 0; n < TN_STRIPS * TN_BLOCKS; n++) sums[n / TN_BLOCKS][j].blocks[n % TN_BLOCKS] +=
        weights[n / TN_BLOCKS][j].blocks[n % TN_BLOCKS];
#else
    tn_fragment rows[TN_STRIPS];
    TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) rows[i] = round_weights(weights[i][j]);
    tn_multiply_step<term_stage>(sums, rows, terms, 0, j * TN_SPAN);
#endif
  }
}

/* ---- The tile ---- */

TN_DEVICE int wave_row(const tn_tile &tile) { return tile.row + tn_wave() * 16 * TN_STRIPS; }

TN_DEVICE void attend(const tn_args &args, const tn_tile &tile, shared_memory &shared,
                      strip_sums (&sums)[TN_TERMS][TN_STRIPS]) {
  const tn_batch batch = tn_tile_batch(&args, &tile);
  const int row = wave_row(tile);
  key_operands next = {OPERAND(k, keys, head_dim), OPERAND(v, keys, value_dim)};
  if (TN_FETCHES_AHEAD) next.fetch(tile.first_key, tile.end_key);
  const row_operand<HEAD_DIM> q(OPERAND(q, queries, head_dim), row);
#if TN_SUMS_DS
  const row_operand<VALUE_DIM> u(OPERAND(u, queries, value_dim), row);
#elif !TN_IS_GRADIENT
  tn_softmax so_far[TN_STRIPS];
  TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) so_far[i] = tn_softmax_open();
#endif

  TN_NO_UNROLL for (int key = tile.first_key; key < tile.end_key; key += TN_KEYS) {
    if (!TN_FETCHES_AHEAD) next.fetch(key, tile.end_key);
    TN_BARRIER();
    next.stash(shared);
    TN_BARRIER();
    if (TN_FETCHES_AHEAD) next.fetch(key + TN_KEYS, tile.end_key);
    strip_scores scores[TN_STRIPS] = {}, gradients[TN_STRIPS] = {};
    q.multiply<key_stage>(scores, shared.keys);
#if TN_SUMS_DS
    u.multiply<value_stage>(gradients, shared.values);
#endif
    TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) {
      const place at = {tile.batch, row + 16 * i, key, tn_step_is_clear(&args, &tile, key)};
#if TN_IS_GRADIENT
      weigh_again(args, at, scores[i], gradients[i]);
#else
      scale_strip(sums[0][i], weigh(args, at, so_far[i], scores[i]));
#endif
    }
    TN_UNROLL for (int term = 0; term < TN_TERMS; term++)
        add_sums(sums[term], term == 0 ? scores : gradients, shared.terms[term]);
  }

#if !TN_IS_GRADIENT
  TN_UNROLL for (int i = 0; i < TN_STRIPS; i++)
      scale_strip(sums[0][i], close_softmax(args, tile, row + 16 * i + tn_lane_row(), so_far[i]));
#endif
}

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED shared_memory shared;
  strip_sums sums[TN_TERMS][TN_STRIPS] = {};
  tn_tile tile;
  int member = 0;
  TN_NO_UNROLL do {
    tile = tn_tile_at(&args, TN_GROUP, member);
    attend(args, tile, shared, sums);
  }
  while (++member < tn_member_count(&args))
    ;
  TN_UNROLL for (int term = 0; term < TN_TERMS; term++) {
#if TN_IS_GRADIENT
    TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) scale_strip(sums[term][i], tn_gradient_scale(&args, term));
#endif
    const tn_destination to = tn_tile_destination(&args, &tile, term);
    tn_finish_patches(args, sums[term], to.batch, wave_row(tile), to.first_col, args.size.queries, to.end_col);
  }
}
