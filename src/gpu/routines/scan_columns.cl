/* Scans along a strided dimension. A thread walks a chunk of one column, with TN_ITEMS loads in flight.
 * Given: scan.cuh; TN_THREADS and TN_ITEMS. */

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  tn_index task = TN_GROUP * TN_THREADS + TN_THREAD, inner = task % args.size.inner;
  tn_index number = task / args.size.inner % args.size.chunks, outer = task / args.size.inner / args.size.chunks;
  if (outer >= args.size.outer) return;
  tn_chunk chunk = tn_chunk_at(&args, number);
  tn_index first = (outer * args.size.length + chunk.first) * args.size.inner + inner;
  tn_index stride = args.size.inner * TN_DIRECTION;
  tn_total carry = tn_carry_into(&args, outer, number, inner);

  for (tn_index done = 0; done < chunk.count; done += TN_ITEMS) {
    tn_total values[TN_ITEMS];
    TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) {
      values[i] = tn_identity();
      if (done + i < chunk.count) values[i] = tn_widen(args.in[first + (done + i) * stride]);
    }
    TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) {
      if (i > 0) values[i] = tn_combine(values[i - 1], values[i]);
      if (done + i < chunk.count) args.out[first + (done + i) * stride] = tn_narrow(tn_combine(carry, values[i]));
    }
    carry = tn_combine(carry, values[TN_ITEMS - 1]);
  }
}
