/* What attention's kernel leaves of each query's softmax, and how a gradient's kernel gets the weights back from that.
 * Given: TN_IS_GRADIENT, TN_IS_EXCHANGED, TN_SUMS_DS; TN_HAS_HOOK and with it tn_score and, for dS, tn_ds;
 * the buffer `statistics`. */

/* A weight is 2 to the power (score - origin) * scale + offset. The origin is the row's maximum, unless that is so
 * small that the offset can hold it too, at a rounding error of at most 2^-18 in the exponent. It is then 0, and a
 * template may skip the subtraction. With a hook it is always the maximum, since a mask may leave whole rows at a huge
 * value. */
#define TN_MOST_FOLDED_MAX 64

typedef struct __attribute__((aligned(16))) {
  tn_f32 delta, offset, origin, unused;
} tn_statistics;

#if TN_IS_GRADIENT

TN_DEVICE const TN_GLOBAL tn_statistics *tn_statistics_of(const tn_args *args, tn_index batch, tn_index query) {
  const tn_index queries = TN_IS_EXCHANGED ? args->size.keys : args->size.queries;
  return (const TN_GLOBAL tn_statistics *)args->statistics + (batch * queries + query);
}

/* A row and a column of the scores, both of which exist. */
typedef struct {
  tn_index batch, row, col;
  tn_f32 logit;
  tn_statistics statistics;
} tn_pairing;

#define TN_HOOK_ARGUMENTS(at) \
  (at)->batch, TN_IS_EXCHANGED ? (at)->col : (at)->row, TN_IS_EXCHANGED ? (at)->row : (at)->col, (at)->logit

/* The weight is 2 to this power. Without a hook, the caller has subtracted the origin from the logit. */
TN_DEVICE tn_f32 tn_recall_exponent(const tn_args *args, const tn_pairing *at) {
#if TN_HAS_HOOK
  const tn_f32 score = tn_score(args, TN_HOOK_ARGUMENTS(at)) - at->statistics.origin;
#else
  const tn_f32 score = at->logit;
#endif
  return tn_fma_f32(score, tn_f32_from_bits(args->size.exp2_scale_bits), at->statistics.offset);
}

/* What the last matmul takes: dS if the kernel has those, and otherwise the weight itself. */
TN_DEVICE tn_f32 tn_gradient_weight(const tn_args *args, const tn_pairing *at, tn_f32 weight, tn_f32 weight_gradient) {
#if !TN_SUMS_DS
  return weight;
#elif TN_HAS_HOOK
  return tn_ds(args, TN_HOOK_ARGUMENTS(at), weight * (weight_gradient - at->statistics.delta));
#else
  return weight * (weight_gradient - at->statistics.delta);
#endif
}

/* What the sums are multiplied by at the end. */
TN_DEVICE tn_f32 tn_gradient_scale(const tn_args *args) {
#if TN_SUMS_DS
  return tn_f32_from_bits(args->size.ds_scale_bits);
#else
  return 1;
#endif
}

#else

/* `total` is the sum of the weights, relative to the maximum's. The query need not exist. */
TN_DEVICE void tn_record_statistics(const tn_args *args, tn_index batch, tn_index query, tn_f32 row_max, tn_f32 total) {
  if (query >= args->size.queries) return;
  const tn_f32 scale = tn_f32_from_bits(args->size.exp2_scale_bits);
  const tn_f32 origin = TN_HAS_HOOK || TN_LIBRARY_F32(fabs)(row_max * scale) > TN_MOST_FOLDED_MAX ? row_max : 0;
  const tn_statistics found = {0, tn_fma_f32(origin - row_max, scale, -TN_LIBRARY_F32(log2)(total)), origin, 0};
  ((TN_GLOBAL tn_statistics *)args->statistics)[batch * args->size.queries + query] = found;
}

#endif
