/* A group transforms TN_BATCH signals of TN_POINTS complex numbers, in Stockham's order, which needs no reversal of
 * digits. Each stage is a butterfly in registers. The first reads global memory and the last writes it, so each element
 * makes one trip, and between stages the signals lie in shared memory. An inverse is the conjugate of the forward
 * transform of the conjugate.
 *
 * Given: butterflies.h; TN_LENGTH, which is twice TN_POINTS for a real signal of even length; TN_IS_REAL, TN_IS_INVERSE
 * and TN_IS_STRIDED; TN_STAGES, a call of TN_STAGE(radix, span) for each stage, where the span is the product of the
 * radices before it; TN_THREADS; TN_IS_PADDED and TN_SHARED_POINTS; the buffers `in`, `twiddles` and `out`; the sizes
 * `signals` and `inner`. */

#define TN_IS_HALVED (TN_LENGTH != TN_POINTS)
#define TN_UNPACKS (TN_IS_HALVED && !TN_IS_INVERSE)
#define TN_BINS (TN_IS_REAL ? TN_LENGTH / 2 + 1 : TN_LENGTH)

/* Neighbouring threads take neighbours in global memory: points of a row, or the same point of strided signals. */
TN_DEVICE tn_u32 tn_member_of(tn_u32 task, tn_u32 share) { return TN_IS_STRIDED ? task % TN_BATCH : task / share; }
TN_DEVICE tn_u32 tn_point_of(tn_u32 task, tn_u32 share) { return TN_IS_STRIDED ? task / TN_BATCH : task % share; }

TN_DEVICE tn_u32 tn_slot(tn_u32 member, tn_u32 point) {
  tn_u32 slot = TN_IS_STRIDED ? point * TN_BATCH + member : member * TN_POINTS + point;
  return TN_IS_PADDED ? slot + slot / 16 : slot;
}

/* Where a point lies in an array whose signals have `length` each. */
TN_DEVICE tn_index tn_offset(const tn_args *args, tn_index signal, tn_index length, tn_index point) {
  if (!TN_IS_STRIDED) return signal * length + point;
  tn_index inner = args->size.inner, outer = (tn_index)((tn_unsigned_index)signal / (tn_unsigned_index)inner);
  return signal + outer * inner * (length - 1) + point * inner;
}

TN_DEVICE tn_complex tn_twiddle(const tn_args *args, tn_u32 at) {
  return ((const TN_GLOBAL tn_complex *)args->twiddles)[at];
}

/* The bins of a real signal that are their own mirror images have no imaginary part. */
TN_DEVICE tn_complex tn_load_bin(const tn_args *args, tn_index signal, tn_u32 bin) {
  tn_complex z = ((const TN_GLOBAL tn_complex *)args->in)[tn_offset(args, signal, TN_BINS, bin)];
  return tn_pair(z.re, TN_IS_REAL && (bin == 0 || 2 * bin == TN_LENGTH) ? 0 : z.im);
}

TN_DEVICE tn_complex tn_load(const tn_args *args, tn_index signal, tn_u32 point) {
#if TN_IS_INVERSE && TN_IS_HALVED
  tn_complex w = tn_twiddle(args, TN_POINTS + point);
  return tn_conjugate(
      tn_pack_bins(tn_load_bin(args, signal, point), tn_load_bin(args, signal, TN_POINTS - point), w.re, w.im));
#elif TN_IS_INVERSE
  tn_complex z = tn_load_bin(args, signal, point < TN_BINS ? point : TN_LENGTH - point);
  return point < TN_BINS ? tn_conjugate(z) : z;
#elif TN_IS_REAL && !TN_IS_HALVED
  return tn_pair(args->in[tn_offset(args, signal, TN_POINTS, point)], 0);
#else
  return ((const TN_GLOBAL tn_complex *)args->in)[tn_offset(args, signal, TN_POINTS, point)];
#endif
}

TN_DEVICE void tn_store(const tn_args *args, tn_index signal, tn_u32 point, tn_complex z) {
  TN_GLOBAL tn_complex *out = (TN_GLOBAL tn_complex *)args->out;
#if !TN_IS_INVERSE
  if (!TN_IS_REAL || point < TN_BINS) out[tn_offset(args, signal, TN_BINS, point)] = z;
#elif TN_IS_REAL && !TN_IS_HALVED
  args->out[tn_offset(args, signal, TN_POINTS, point)] = z.re * ((tn_scalar)1 / TN_LENGTH);
#else
  out[tn_offset(args, signal, TN_POINTS, point)] = tn_scaled(tn_conjugate(z), (tn_scalar)1 / TN_LENGTH);
#endif
}

/* Butterfly `task` of a stage takes points an equal share of the signal apart. */
TN_DEVICE void tn_gather(const tn_args *args, TN_LOCAL tn_complex *shared, tn_u32 radix, tn_u32 span, tn_u32 task,
                         tn_complex *v) {
  tn_u32 share = TN_POINTS / radix, member = tn_member_of(task, share), point = tn_point_of(task, share);
  tn_index signal = TN_GROUP * TN_BATCH + (tn_index)member, last = args->size.signals - 1;
  TN_UNROLL for (tn_u32 r = 0; r < radix; r++) {
    if (span == 1) {
      /* A spare thread repeats the last signal, unless no barrier keeps that from being overwritten meanwhile. */
      bool rests = radix == TN_POINTS && signal > last;
      v[r] = rests ? tn_pair(0, 0) : tn_load(args, signal < last ? signal : last, point + r * share);
      continue;
    }
    v[r] = shared[tn_slot(member, point + r * share)];
    if (r == 0) continue;
    tn_complex w = tn_twiddle(args, r * span + point % span);
    v[r] = tn_times(v[r], w.re, w.im);
  }
}

#define TN_ENDS_IN_SHARED(radix, span) ((radix) * (span) < TN_POINTS || TN_UNPACKS)

TN_DEVICE void tn_scatter(const tn_args *args, TN_LOCAL tn_complex *shared, tn_u32 radix, tn_u32 span, tn_u32 task,
                          const tn_complex *v) {
  tn_u32 share = TN_POINTS / radix, member = tn_member_of(task, share), point = tn_point_of(task, share);
  tn_u32 first = point / span * span * radix + point % span;
  tn_index signal = TN_GROUP * TN_BATCH + (tn_index)member;
  if (TN_ENDS_IN_SHARED(radix, span)) {
    TN_UNROLL for (tn_u32 r = 0; r < radix; r++) shared[tn_slot(member, first + r * span)] = v[r];
  } else if (signal < args->size.signals) {
    TN_UNROLL for (tn_u32 r = 0; r < radix; r++) tn_store(args, signal, first + r * span, v[r]);
  }
}

#define TN_TURNS(tasks) (((tasks) + TN_THREADS - 1) / TN_THREADS)
#define TN_FOR_TASKS(tasks)                                                 \
  TN_UNROLL for (tn_u32 turn = 0, task = TN_THREAD; turn < TN_TURNS(tasks); \
                 turn++, task += TN_THREADS) if (turn < (tasks) / TN_THREADS || task < (tasks))

/* The stage works in place, so every thread reads before any writes. */
#define TN_STAGE(radix, span)                                                                       \
  {                                                                                                 \
    tn_complex v[TN_TURNS(TN_BATCH * TN_POINTS / radix)][radix];                                    \
    TN_FOR_TASKS(TN_BATCH *TN_POINTS / radix) tn_gather(&args, shared, radix, span, task, v[turn]); \
    if (span > 1 && TN_ENDS_IN_SHARED(radix, span)) TN_BARRIER();                                   \
    TN_FOR_TASKS(TN_BATCH *TN_POINTS / radix) {                                                     \
      tn_dft_##radix(v[turn]);                                                                      \
      tn_scatter(&args, shared, radix, span, task, v[turn]);                                        \
    }                                                                                               \
    if (TN_ENDS_IN_SHARED(radix, span)) TN_BARRIER();                                               \
  }

TN_DEVICE void tn_unpack(const tn_args *args, TN_LOCAL tn_complex *shared) {
  const tn_u32 share = TN_POINTS / 2 + 1;
  TN_FOR_TASKS(TN_BATCH * share) {
    tn_u32 member = task / share, bin = task % share;
    tn_index signal = TN_GROUP * TN_BATCH + (tn_index)member;
    if (signal >= args->size.signals) continue;
    tn_complex low = shared[tn_slot(member, bin)], high = shared[tn_slot(member, bin == 0 ? 0 : TN_POINTS - bin)];
    tn_complex w = tn_twiddle(args, TN_POINTS + bin);
    tn_unpack_bins(&low, &high, w.re, w.im);
    tn_store(args, signal, bin, low);
    tn_store(args, signal, TN_POINTS - bin, high);
  }
}

TN_RESIDENT_KERNEL(TN_THREADS, TN_RESIDENTS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
#ifdef TN_CUDA
  extern TN_SHARED tn_complex shared[];
#else
  TN_SHARED tn_complex shared[TN_SHARED_POINTS];
#endif
  TN_STAGES
  if (TN_UNPACKS) tn_unpack(&args, shared);
}
