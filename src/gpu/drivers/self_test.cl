/* The known-answer test: a word from each thread for each thing that every kernel relies on. All are exact on any
 * device that works, and gpu/drivers/self_test.c computes the same.
 * Given: TN_THREADS; TN_SHUFFLING_THREADS (1 without subgroups); the buffers `in` and `out`; the size `count`. */

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_u32 words[TN_THREADS];
  const tn_index count = args.size.count, at = TN_GROUP * TN_THREADS + TN_THREAD;
  const tn_u32 word = args.in[at];
  args.out[at] = (tn_u32)((tn_u64)word * word >> 19);

  const tn_f32 low = (tn_f32)(word & 2047), high = (tn_f32)(word >> 21);
  args.out[count + at] = tn_f32_to_bits(tn_fma_f32(low, high, tn_f32_from_f16(tn_f16_from_f32(low))));

  words[TN_THREAD] = word;
  TN_BARRIER();
  args.out[2 * count + at] = words[TN_THREADS - 1 - TN_THREAD];

  tn_u32 sum = word;
#if TN_SHUFFLING_THREADS > 1
  TN_UNROLL for (int distance = 1; distance < TN_SHUFFLING_THREADS; distance *= 2) sum += tn_shuffle(sum, distance);
#endif
  args.out[3 * count + at] = sum;
}
