/* Keys, which the sorts move as their bits, and ranks, the unsigned integers that they compare.
 * Given: tn_key and perhaps tn_payload, unsigned types; TN_KEY_BITS; TN_IS_FLOAT and TN_IS_SIGNED; TN_INFINITY, a
 * float's bits; TN_IS_FALLING, TN_ZEROS_TIE and TN_NAN_LAST; the buffer `keys`. */

#if TN_KEY_BITS > 32
typedef tn_u64 tn_rank;
#else
typedef tn_u32 tn_rank;
#endif

#define TN_SIGN ((tn_rank)1 << (TN_KEY_BITS - 1))
#define TN_LAST_RANK (TN_SIGN - 1 + TN_SIGN)
#define TN_KEYS(buffer) ((TN_GLOBAL tn_key *)(buffer))
#define TN_PAYLOADS(buffer) ((TN_GLOBAL tn_payload *)(buffer))

TN_DEVICE tn_rank tn_rank_of(tn_rank key) {
  tn_rank rank = TN_IS_SIGNED ? key ^ TN_SIGN : key;
#if TN_IS_FLOAT
  rank = key ^ (key >= TN_SIGN ? TN_LAST_RANK : TN_SIGN);
  if (TN_ZEROS_TIE && key == TN_SIGN) rank = TN_SIGN;
  if (TN_NAN_LAST && (key & (TN_SIGN - 1)) > (tn_rank)TN_INFINITY) rank = TN_LAST_RANK;
#endif
  return TN_IS_FALLING ? rank ^ TN_LAST_RANK : rank;
}

#define tn_count_one(counter) tn_atomic_add(counter, 1)
