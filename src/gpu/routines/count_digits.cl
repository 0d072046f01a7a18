/* Counts a chunk's keys by digit. Given: sort_digits.cuh; the buffers `keys` and `counts`. */

#define TN_LOADS 16 /* that a thread has in flight */

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_i32 counts[2 * TN_THREADS]; /* the upper half takes missing keys, which spares a branch */
  tn_chunk chunk = tn_own_chunk(&args);
  counts[TN_THREAD] = 0;
  TN_BARRIER();
  TN_NO_UNROLL for (tn_u32 first = chunk.begin + TN_THREAD; first < chunk.end; first += TN_LOADS * TN_THREADS) {
    const TN_GLOBAL tn_key *in = TN_KEYS(args.keys) + chunk.row_start + first;
    int left = (int)(chunk.end - first);
    tn_key keys[TN_LOADS];
    TN_UNROLL for (int i = 0; i < TN_LOADS; i++) keys[i] = i * TN_THREADS < left ? in[i * TN_THREADS] : 0;
    TN_UNROLL for (int i = 0; i < TN_LOADS; i++) {
      tn_count_one(&counts[tn_digit_of(&args, keys[i]) | (i * TN_THREADS < left ? 0 : TN_THREADS)]);
    }
  }
  TN_BARRIER();
  args.counts[chunk.counts + chunk.number] = counts[TN_THREAD];
}
