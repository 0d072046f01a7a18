/* A group transforms TN_BATCH signals of TN_POINTS complex numbers, in Stockham's order, which needs no reversal of
 * digits. Each stage is a butterfly in registers. The first reads global memory and the last writes it, so each element
 * makes one trip, and between stages the signals lie in shared memory. An inverse is the conjugate of the forward
 * transform of the conjugate.
 *
 * Bluestein's convolution makes two laps of the stages, and stays in shared memory between them.
 *
 * Given: butterflies.h; TN_LENGTH, which is twice TN_POINTS for a real signal of even length; TN_IS_REAL,
 * TN_IS_INVERSE, TN_READS_STRIDED and TN_WRITES_STRIDED; TN_STAGES, a call of TN_STAGE(radix, span) for each
 * stage, where the span is the product of the radices before it; TN_THREADS; TN_IS_PADDED and TN_SHARED_POINTS; the
 * buffers `in`, `twiddles` and `out`; the sizes `signals`, `in_inner` and `out_inner`; TN_IS_CHIRPED, with
 * `chirp` and `filter`; and TN_FINE_TURNS, or 0, with `turns` and the length of its rows, `turn_count`. */

#define TN_IS_HALVED (TN_LENGTH == 2 * TN_POINTS)
#define TN_UNPACKS (TN_IS_HALVED && !TN_IS_INVERSE)
#define TN_BINS (TN_IS_REAL ? TN_LENGTH / 2 + 1 : TN_LENGTH)
#define TN_STARTS_IN_SHARED(span, lap) ((span) > 1 || (lap) > 0)
#define TN_ENDS_IN_SHARED(radix, span, lap) ((radix) * (span) < TN_POINTS || (lap) < TN_IS_CHIRPED || TN_UNPACKS)

typedef struct {
  tn_u32 member, point; /* a signal of the group's, and the first of its points that a butterfly takes */
} tn_butterfly;

/* Neighbouring threads take neighbours in global memory: points of a row, or the same point of strided signals. */
TN_DEVICE tn_butterfly tn_butterfly_at(tn_u32 task, tn_u32 radix, tn_u32 span) {
  const tn_u32 share = TN_POINTS / radix;
  const bool is_strided = span > 1 && span == share ? TN_WRITES_STRIDED : TN_READS_STRIDED;
  const tn_butterfly butterfly = {is_strided ? task % TN_BATCH : task / share,
                                  is_strided ? task / TN_BATCH : task % share};
  return butterfly;
}

TN_DEVICE tn_u32 tn_slot(tn_u32 member, tn_u32 point) {
  tn_u32 slot = TN_READS_STRIDED ? point * TN_BATCH + member : member * TN_POINTS + point;
  return TN_IS_PADDED ? slot + slot / 16 : slot;
}

/* Where a point lies in an array whose signals have `length` each. */
TN_DEVICE tn_index tn_offset(tn_index inner, tn_index signal, tn_index length, tn_index point) {
  tn_index outer = (tn_index)((tn_unsigned_index)signal / (tn_unsigned_index)inner);
  return signal + outer * inner * (length - 1) + point * inner;
}

#define TN_IN_OFFSET(signal, length, point) tn_offset(TN_READS_STRIDED ? args->size.in_inner : 1, signal, length, point)
#define TN_OUT_OFFSET(signal, length, point) \
  tn_offset(TN_WRITES_STRIDED ? args->size.out_inner : 1, signal, length, point)

TN_DEVICE tn_complex tn_twiddle(const tn_args *args, tn_u32 at) {
  return ((const TN_GLOBAL tn_complex *)args->twiddles)[at];
}

TN_DEVICE tn_complex tn_times_entry(tn_complex z, const TN_GLOBAL tn_scalar *table, tn_index at) {
  const tn_complex w = ((const TN_GLOBAL tn_complex *)table)[at];
  return tn_times(z, w.re, w.im);
}

/* The bins of a real signal that are their own mirror images have no imaginary part. */
TN_DEVICE tn_complex tn_load_bin(const tn_args *args, tn_index signal, tn_u32 bin) {
  tn_complex z = ((const TN_GLOBAL tn_complex *)args->in)[TN_IN_OFFSET(signal, TN_BINS, bin)];
  return tn_pair(z.re, TN_IS_REAL && (bin == 0 || 2 * bin == TN_LENGTH) ? 0 : z.im);
}

TN_DEVICE tn_complex tn_load(const tn_args *args, tn_index signal, tn_u32 point) {
#if TN_IS_CHIRPED
  return point < TN_LENGTH ? tn_times_entry(tn_load_bin(args, signal, point), args->chirp, point) : tn_pair(0, 0);
#elif TN_IS_INVERSE && TN_IS_HALVED
  tn_complex w = tn_twiddle(args, TN_POINTS + point);
  return tn_conjugate(
      tn_pack_bins(tn_load_bin(args, signal, point), tn_load_bin(args, signal, TN_POINTS - point), w.re, w.im));
#elif TN_IS_INVERSE
  tn_complex z = tn_load_bin(args, signal, point < TN_BINS ? point : TN_LENGTH - point);
  return point < TN_BINS ? tn_conjugate(z) : z;
#elif TN_IS_REAL && !TN_IS_HALVED
  return tn_pair(args->in[TN_IN_OFFSET(signal, TN_POINTS, point)], 0);
#else
  return ((const TN_GLOBAL tn_complex *)args->in)[TN_IN_OFFSET(signal, TN_POINTS, point)];
#endif
}

TN_DEVICE tn_complex tn_turned(const tn_args *args, tn_index signal, tn_u32 point, tn_complex z) {
#if TN_FINE_TURNS
  const tn_unsigned_index k = (tn_unsigned_index)signal % (tn_unsigned_index)args->size.out_inner;
  const tn_index row = (tn_index)point * args->size.turn_count;
  z = tn_times_entry(z, args->turns, row + (tn_index)(k % TN_FINE_TURNS));
  z = tn_times_entry(z, args->turns, row + (tn_index)(TN_FINE_TURNS + k / TN_FINE_TURNS));
#endif
  return z;
}

TN_DEVICE void tn_store(const tn_args *args, tn_index signal, tn_u32 point, tn_complex z) {
  TN_GLOBAL tn_complex *out = (TN_GLOBAL tn_complex *)args->out;
#if TN_IS_CHIRPED
  if (point < TN_LENGTH)
    out[TN_OUT_OFFSET(signal, TN_LENGTH, point)] = tn_times_entry(tn_conjugate(z), args->chirp, point);
#elif !TN_IS_INVERSE
  if (!TN_IS_REAL || point < TN_BINS) out[TN_OUT_OFFSET(signal, TN_BINS, point)] = z;
#elif TN_IS_REAL && !TN_IS_HALVED
  args->out[TN_OUT_OFFSET(signal, TN_POINTS, point)] = z.re * ((tn_scalar)1 / TN_LENGTH);
#else
  out[TN_OUT_OFFSET(signal, TN_POINTS, point)] = tn_scaled(tn_conjugate(z), (tn_scalar)1 / TN_LENGTH);
#endif
}

/* A butterfly takes points an equal share of the signal apart. */
TN_DEVICE void tn_gather(const tn_args *args, TN_LOCAL tn_complex *shared, tn_u32 radix, tn_u32 span, int lap,
                         tn_u32 task, tn_complex *v) {
  const tn_butterfly own = tn_butterfly_at(task, radix, span);
  const tn_index wanted = TN_GROUP * TN_BATCH + (tn_index)own.member, last = args->size.signals - 1;
  /* A spare thread repeats the last signal, unless no barrier keeps that from being overwritten meanwhile. */
  const tn_index signal = wanted < last ? wanted : last;
  const bool rests = !TN_IS_CHIRPED && radix == TN_POINTS && wanted > last;
  TN_UNROLL for (tn_u32 r = 0; r < radix; r++) {
    const tn_u32 point = own.point + r * (TN_POINTS / radix);
    if (!TN_STARTS_IN_SHARED(span, lap)) {
      v[r] = rests ? tn_pair(0, 0) : tn_turned(args, signal, point, tn_load(args, signal, point));
      continue;
    }
    v[r] = shared[tn_slot(own.member, point)];
#if TN_IS_CHIRPED
    if (span == 1) v[r] = tn_conjugate(tn_times_entry(v[r], args->filter, point));
#endif
    if (r > 0 && span > 1) v[r] = tn_times_entry(v[r], args->twiddles, r * span + own.point % span);
  }
}

TN_DEVICE void tn_scatter(const tn_args *args, TN_LOCAL tn_complex *shared, tn_u32 radix, tn_u32 span, int lap,
                          tn_u32 task, const tn_complex *v) {
  const tn_butterfly own = tn_butterfly_at(task, radix, span);
  const tn_u32 first = own.point / span * span * radix + own.point % span;
  const tn_index signal = TN_GROUP * TN_BATCH + (tn_index)own.member;
  if (TN_ENDS_IN_SHARED(radix, span, lap)) {
    TN_UNROLL for (tn_u32 r = 0; r < radix; r++) shared[tn_slot(own.member, first + r * span)] = v[r];
  } else if (signal < args->size.signals) {
    TN_UNROLL for (tn_u32 r = 0; r < radix; r++) tn_store(args, signal, first + r * span, v[r]);
  }
}

#define TN_TURNS(tasks) (((tasks) + TN_THREADS - 1) / TN_THREADS)
#define TN_FOR_TASKS(tasks)                                                 \
  TN_UNROLL for (tn_u32 turn = 0, task = TN_THREAD; turn < TN_TURNS(tasks); \
                 turn++, task += TN_THREADS) if (turn < (tasks) / TN_THREADS || task < (tasks))

/* The stage works in place, so every thread reads before any writes. Points that a spare thread left undefined would be
 * kept from lap to lap, and spill. */
#define TN_STAGE(radix, span)                                                                            \
  {                                                                                                      \
    tn_complex v[TN_TURNS(TN_BATCH * TN_POINTS / radix)][radix] = {{{0}}};                               \
    TN_FOR_TASKS(TN_BATCH *TN_POINTS / radix) tn_gather(&args, shared, radix, span, lap, task, v[turn]); \
    if (TN_STARTS_IN_SHARED(span, TN_IS_CHIRPED) && TN_ENDS_IN_SHARED(radix, span, 0)) TN_BARRIER();     \
    TN_FOR_TASKS(TN_BATCH *TN_POINTS / radix) {                                                          \
      tn_dft_##radix(v[turn]);                                                                           \
      tn_scatter(&args, shared, radix, span, lap, task, v[turn]);                                        \
    }                                                                                                    \
    if (TN_ENDS_IN_SHARED(radix, span, 0)) TN_BARRIER();                                                 \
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
  int lap = 0;
  TN_NO_UNROLL do { TN_STAGES }
  while (lap++ < TN_IS_CHIRPED)
    ;
  if (TN_UNPACKS) tn_unpack(&args, shared);
}
