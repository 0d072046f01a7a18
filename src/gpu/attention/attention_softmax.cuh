/* The arithmetic of one row and one score, for every template: the online softmax, the statistics that it leaves of
 * each query, and how a gradient's kernel gets the weights and dS back from those.
 *
 * Given: TN_USES_MATRIX_UNIT; TN_IS_GRADIENT, TN_IS_EXCHANGED, TN_SUMS_DS; TN_HAS_HOOK and with it tn_score and, for
 * dS, tn_ds; TN_HAS_DROPOUT and with it tn_dropout; TN_HAS_STATISTICS and with it the buffer `statistics`. */

/* Beside a matrix unit, subnormal results become 0. */
TN_DEVICE tn_f32 tn_softmax_exp2(tn_f32 x) {
#if TN_USES_MATRIX_UNIT && defined(TN_CUDA)
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
#if TN_USES_MATRIX_UNIT
#if __has_builtin(__builtin_amdgcn_exp2f)
  return __builtin_amdgcn_exp2f(x);
#endif
#endif
  return TN_LIBRARY_F32(exp2)(x);
#endif
}

/* What takes a difference of scores to an exponent of 2. */
TN_DEVICE tn_f32 tn_softmax_scale(const tn_args *args) { return tn_f32_from_bits(args->size.exp2_scale_bits); }

/* A place in the attention's own scores, as tn_gpu_add_score_hook describes it. It has TN_LANE_KEYS of them. */
typedef struct {
  tn_index batch, query, run;
  int lane;
  bool is_clear;
} tn_place;

#if !TN_HAS_HOOK
typedef struct {
  tn_f32 at[1];
} tn_lane;
#endif

#define TN_HOOK_PLACE(at) (at).batch, (at).query, (at).run, (at).lane
#define TN_FOR_LANE(n) TN_UNROLL for (int n = 0; n < TN_LANE_KEYS; n++)

/* These two are for where each key is a run. The template's row and column both exist. */
TN_DEVICE tn_place tn_place_at(tn_index batch, tn_index row, tn_index col, bool is_clear) {
  const tn_place at = {batch, TN_IS_EXCHANGED ? col : row, TN_IS_EXCHANGED ? row : col, 0, is_clear};
  return at;
}

TN_DEVICE tn_lane tn_lone(tn_f32 x) {
  const tn_lane lane = {{x}};
  return lane;
}

TN_DEVICE tn_lane tn_score_at(const tn_args *args, tn_place at, tn_lane logits) {
#if TN_HAS_HOOK
  return tn_score(args, TN_HOOK_PLACE(at), logits, at.is_clear);
#else
  return logits;
#endif
}

TN_DEVICE tn_lane tn_drop_at(const tn_args *args, tn_place at, tn_lane x) {
#if TN_HAS_DROPOUT
  return tn_dropout(args, TN_HOOK_PLACE(at), x);
#else
  return x;
#endif
}

/* A weight is 2 to the power (score - origin) * scale + offset. The origin is the row's maximum, unless that is so
 * small that the offset can hold it too, at a rounding error of at most 2^-18 in the exponent. It is then 0, and a
 * template may skip the subtraction. */
#define TN_MOST_FOLDED_MAX 64

typedef struct __attribute__((aligned(16))) {
  tn_f32 delta, offset, origin, unused;
} tn_statistics;

#if TN_IS_GRADIENT

TN_DEVICE const TN_GLOBAL tn_statistics *tn_statistics_of(const tn_args *args, tn_index batch, tn_index query) {
  const tn_index queries = TN_IS_EXCHANGED ? args->size.keys : args->size.queries;
  return (const TN_GLOBAL tn_statistics *)args->statistics + (batch * queries + query);
}

/* A weight after any dropout, and dS. The first term is dS if the kernel has that, and the last is the weight if it
 * sums those. */
typedef struct {
  tn_lane first, last;
} tn_terms;

/* Without a hook, the caller has subtracted the origin from the logits. */
TN_DEVICE tn_terms tn_recall_terms(const tn_args *args, tn_place at, tn_statistics statistics, tn_lane logits,
                                   tn_lane weight_gradients) {
  tn_lane weights = tn_score_at(args, at, logits);
  TN_FOR_LANE(n) {
    const tn_f32 score = TN_HAS_HOOK ? weights.at[n] - statistics.origin : weights.at[n];
    weights.at[n] = tn_softmax_exp2(tn_fma_f32(score, tn_softmax_scale(args), statistics.offset));
  }
  tn_terms terms;
  terms.first = terms.last = tn_drop_at(args, at, weights);
#if TN_SUMS_DS
  terms.first = tn_drop_at(args, at, weight_gradients);
  TN_FOR_LANE(n) terms.first.at[n] = weights.at[n] * (terms.first.at[n] - statistics.delta);
#if TN_HAS_HOOK
  terms.first = tn_ds(args, TN_HOOK_PLACE(at), logits, at.is_clear, terms.first);
#endif
#endif
  return terms;
}

/* What a term's sums are multiplied by at the end. */
TN_DEVICE tn_f32 tn_gradient_scale(const tn_args *args, int term) {
#if TN_SUMS_DS
  if (term == 0) return tn_f32_from_bits(args->size.ds_scale_bits);
#endif
  return 1;
}

#else

/* A row's weights are relative to its greatest score so far, and are divided by their total at the end. Several threads
 * share a row. They agree on its maximum, and each has the total of its own weights. */
typedef struct {
  tn_f32 row_max, total;
} tn_softmax;

TN_DEVICE tn_softmax tn_softmax_open() {
  const tn_softmax empty = {TN_MINUS_INFINITY, 0};
  return empty;
}

TN_DEVICE tn_f32 tn_softmax_origin(const tn_softmax *row) {
  return row->row_max == TN_MINUS_INFINITY ? 0 : row->row_max;
}

/* Takes a maximum that is no less than the row's. Returns the factor that brings earlier weights into line with it. */
TN_DEVICE tn_f32 tn_softmax_raise(const tn_args *args, tn_softmax *row, tn_f32 row_max) {
  const tn_f32 earlier_max = row->row_max;
  row->row_max = row_max;
  const tn_f32 factor = tn_softmax_exp2((earlier_max - tn_softmax_origin(row)) * tn_softmax_scale(args));
  row->total *= factor;
  return factor;
}

/* Counts the weights 2 to the power `exponents`, and returns what the dropout leaves of them. */
TN_DEVICE tn_lane tn_softmax_count(const tn_args *args, tn_softmax *row, tn_place at, tn_lane exponents) {
  tn_lane weights;
  TN_FOR_LANE(n) row->total += weights.at[n] = tn_softmax_exp2(exponents.at[n]);
  return tn_drop_at(args, at, weights);
}

/* The same for a lone score. */
TN_DEVICE tn_f32 tn_softmax_weigh(const tn_args *args, tn_softmax *row, tn_place at, tn_f32 score) {
  return tn_softmax_count(args, row, at, tn_lone((score - tn_softmax_origin(row)) * tn_softmax_scale(args))).at[0];
}

/* What a row's sums are divided by, given the total of all threads. */
TN_DEVICE tn_f32 tn_softmax_divisor(const tn_tile *tile, tn_f32 total) {
#if TN_SPLITS_KEYS
  return tile->is_spare ? -TN_MINUS_INFINITY : 1;
#else
  return TN_HAS_DROPOUT && total == 0 ? 1 : total;
#endif
}

/* Leaves the statistics, if anything needs them. `row` has the total of all threads. The query need not exist. */
TN_DEVICE void tn_softmax_record(const tn_args *args, const tn_tile *tile, tn_index query, tn_softmax row) {
#if TN_HAS_STATISTICS
  if (query >= args->size.queries) return;
#if TN_SPLITS_KEYS
  const tn_f32 lowest = tn_f32_from_bits(0xff7fffff); /* these are TN_PART_TOTAL and TN_PART_MAX */
  const tn_statistics found = {tile->is_spare ? 0 : row.total, tn_max_f32(row.row_max, lowest), 0, 0};
#else
  const tn_f32 scale = tn_softmax_scale(args);
  const tn_f32 origin = TN_LIBRARY_F32(fabs)(row.row_max * scale) > TN_MOST_FOLDED_MAX ? row.row_max : 0;
  const tn_statistics found = {0, tn_fma_f32(origin - row.row_max, scale, -TN_LIBRARY_F32(log2)(row.total)), origin, 0};
#endif
  ((TN_GLOBAL tn_statistics *)args->statistics)[tn_tile_destination(args, tile, 0).batch * args->size.queries + query] =
      found;
#endif
}

#endif
