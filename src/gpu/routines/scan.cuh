/* What the two scans share: the elements' type, and a chunk of the scanned dimension.
 * Given: tn_total and tn_combine; TN_IDENTITY_BITS; TN_IS_F16, TN_IS_BF16, TN_IS_REVERSED and TN_HAS_CARRIES; the
 * buffers `in`, `out` and perhaps `carries`; the sizes `outer`, `length`, `inner`, `chunk` and `chunks`. */

TN_DEVICE tn_total tn_identity(void) {
  union {
    tn_u64 bits;
    tn_total total;
  } identity = {(tn_u64)TN_IDENTITY_BITS};
  return identity.total;
}

#if TN_IS_F16
#define tn_widen tn_f32_from_f16
#define tn_narrow tn_f16_from_f32
#elif TN_IS_BF16
#define tn_widen tn_f32_from_bf16
#define tn_narrow tn_bf16_from_f32
#else
#define tn_widen
#define tn_narrow
#endif

/* Element i of the chunk, in the order of the scan, is at `first + i * TN_DIRECTION` along the dimension. */
#define TN_DIRECTION (TN_IS_REVERSED ? -1 : 1)

typedef struct {
  tn_index first, count;
} tn_chunk;

TN_DEVICE tn_chunk tn_chunk_at(const tn_args *args, tn_index number) {
  tn_index begin = number * args->size.chunk, rest = args->size.length - begin;
  tn_index count = rest < args->size.chunk ? rest : args->size.chunk;
  tn_chunk chunk = {TN_IS_REVERSED ? begin + count - 1 : begin, count};
  return chunk;
}

/* The total of the chunks that are scanned before this one. */
TN_DEVICE tn_total tn_carry_into(const tn_args *args, tn_index outer, tn_index chunk, tn_index inner) {
#if TN_HAS_CARRIES
  tn_index before = chunk - TN_DIRECTION, chunks = args->size.chunks;
  if (outer < args->size.outer && tn_within(before, chunks)) {
    return args->carries[(outer * chunks + before) * args->size.inner + inner];
  }
#endif
  return tn_identity();
}
