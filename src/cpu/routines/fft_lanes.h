/* The FFT routines for one type, given as tn_scalar, SCALAR_BYTES and lane_number, an integer as wide. A task
 * transforms a signal in each lane of a vector, so that butterflies need no shuffles and every length is as fast as any
 * other. It transposes its signals into scratch memory, runs Stockham's stages from one half of that to the other, and
 * transposes them back. An inverse is the conjugate of the forward transform of the conjugate. */
#include <string.h>

#include "cpu/routines/routine.h"

#ifdef __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define CACHE_LINE_BYTES 64
#define LANES (VECTOR_BYTES / SCALAR_BYTES)

typedef tn_scalar tn_real __attribute__((vector_size(VECTOR_BYTES)));

#define TN_DEVICE static inline __attribute__((always_inline, unused))
#define TN_UNROLL _Pragma("GCC unroll 16")
#define tn_fma(x, y, addend) ((x) * (y) + (addend))
#include "kernel/butterflies.h"

typedef struct {
  int64_t signals, inner, scalars; /* the last, of one signal */
} signal_layout;

typedef struct {
  tn_dft dft;
  signal_layout in, out;
} fft_form;

/* Moving signals. In scratch memory, vector i holds scalar i of each. */

#if LANES == 8
#define ZIP(half)                                                                                              \
  4 * (half), 4 * (half) + 8, 4 * (half) + 1, 4 * (half) + 9, 4 * (half) + 2, 4 * (half) + 10, 4 * (half) + 3, \
      4 * (half) + 11
#define UNZIP(odd) (odd), (odd) + 2, (odd) + 4, (odd) + 6, (odd) + 8, (odd) + 10, (odd) + 12, (odd) + 14
#elif LANES == 4
#define ZIP(half) 2 * (half), 2 * (half) + 4, 2 * (half) + 1, 2 * (half) + 5
#define UNZIP(odd) (odd), (odd) + 2, (odd) + 4, (odd) + 6
#else
#define ZIP(half) (half), (half) + 2
#define UNZIP ZIP
#endif

#ifdef __clang__
#define SHUFFLE(x, y, lanes) __builtin_shufflevector(x, y, lanes)
#else
typedef lane_number lane_numbers __attribute__((vector_size(VECTOR_BYTES)));
#define SHUFFLE(x, y, lanes) __builtin_shuffle(x, y, (lane_numbers){lanes})
#endif

TN_DEVICE void transpose(tn_real *block) {
  TN_UNROLL for (int round = 1; round < LANES; round *= 2) {
    tn_real zipped[LANES];
    TN_UNROLL for (int i = 0; i < LANES; i += 2) {
      zipped[i] = SHUFFLE(block[i / 2], block[(i + LANES) / 2], ZIP(0));
      zipped[i + 1] = SHUFFLE(block[i / 2], block[(i + LANES) / 2], ZIP(1));
    }
    TN_UNROLL for (int i = 0; i < LANES; i++) block[i] = zipped[i];
  }
}

/* Where each lane's signal starts. Spare lanes repeat the last signal, and so write its result again. */
static void find_starts(const signal_layout *layout, int64_t task, int64_t *out_starts) {
  for (int64_t lane = 0; lane < LANES; lane++) {
    int64_t signal = tn_min(task * LANES + lane, layout->signals - 1), inner = signal % layout->inner;
    out_starts[lane] = (signal - inner) * layout->scalars + 2 * inner;
  }
}

/* A strided signal is complex, and has its parts side by side. */
TN_DEVICE int64_t offset_of(int64_t inner, int64_t scalar) { return (scalar & ~1) * inner + (scalar & 1); }

static bool lie_side_by_side(const signal_layout *layout, const int64_t *starts) {
  return layout->inner >= LANES && starts[LANES - 1] == starts[0] + 2 * (int64_t)(LANES - 1);
}

static void read_signals(const signal_layout *layout, int64_t task, const tn_scalar *in, tn_real *restrict lanes) {
  int64_t starts[LANES], done = 0, count = layout->scalars, inner = layout->inner;
  find_starts(layout, task, starts);
  for (; inner == 1 && done + LANES <= count; done += LANES) {
    tn_real block[LANES];
    TN_UNROLL for (int i = 0; i < LANES; i++) memcpy(&block[i], in + starts[i] + done, VECTOR_BYTES);
    transpose(block);
    TN_UNROLL for (int i = 0; i < LANES; i++) lanes[done + i] = block[i];
  }
  for (; lie_side_by_side(layout, starts) && done < count; done += 2) {
    tn_real low, high;
    memcpy(&low, in + starts[0] + done * inner, VECTOR_BYTES);
    memcpy(&high, in + starts[0] + done * inner + LANES, VECTOR_BYTES);
    lanes[done] = SHUFFLE(low, high, UNZIP(0));
    lanes[done + 1] = SHUFFLE(low, high, UNZIP(1));
  }
  for (; done < count; done++) {
    for (int i = 0; i < LANES; i++) lanes[done][i] = in[starts[i] + offset_of(inner, done)];
  }
}

static void write_signals(const signal_layout *layout, int64_t task, const tn_real *restrict lanes, tn_scalar *out) {
  int64_t starts[LANES], done = 0, count = layout->scalars, inner = layout->inner;
  find_starts(layout, task, starts);
  for (; inner == 1 && done + LANES <= count; done += LANES) {
    tn_real block[LANES];
    TN_UNROLL for (int i = 0; i < LANES; i++) block[i] = lanes[done + i];
    transpose(block);
    TN_UNROLL for (int i = 0; i < LANES; i++) memcpy(out + starts[i] + done, &block[i], VECTOR_BYTES);
  }
  for (; lie_side_by_side(layout, starts) && done < count; done += 2) {
    tn_real low = SHUFFLE(lanes[done], lanes[done + 1], ZIP(0)), high = SHUFFLE(lanes[done], lanes[done + 1], ZIP(1));
    memcpy(out + starts[0] + done * inner, &low, VECTOR_BYTES);
    memcpy(out + starts[0] + done * inner + LANES, &high, VECTOR_BYTES);
  }
  for (; done < count; done++) {
    for (int i = 0; i < LANES; i++) out[starts[i] + offset_of(inner, done)] = lanes[done][i];
  }
}

/* Cache lines that a task will need. The butterflies ask for a few at a time, so that memory is busy while they run. */
typedef struct {
  const tn_scalar *base;
  int64_t next, end, step; /* in scalars */
} line_walk;

/* A task's rows are one stretch of memory. Strided signals share their first lines with the task before. */
static line_walk lines_of(const signal_layout *layout, int64_t task, const tn_scalar *base) {
  int64_t starts[LANES];
  find_starts(layout, task, starts);
  int64_t last = starts[LANES - 1], scalars = layout->scalars;
  if (layout->inner == 1) return (line_walk){base, starts[0], last + scalars, CACHE_LINE_BYTES / SCALAR_BYTES};
  return (line_walk){base, last + 1, last + (scalars - 1) * layout->inner, 2 * layout->inner};
}

TN_DEVICE void prefetch_lines(line_walk *lines, int count) {
  for (int i = 0; i < count && lines->next < lines->end; i++, lines->next += lines->step)
    __builtin_prefetch(lines->base + lines->next, 0, 2);
}

/* Transforming them. */

typedef struct {
  const tn_dft *dft;
  const tn_scalar *twiddles;
  tn_complex *at, *spare; /* the signals, and room for their next form */
  line_walk own_results, next_signals;
} work;

static void take_spare(work *w) {
  tn_complex *next = w->spare;
  w->spare = w->at;
  w->at = next;
}

TN_DEVICE void run_butterflies(work *w, int64_t span, int radix, void (*dft)(tn_complex *)) {
  const tn_complex *restrict in = w->at;
  tn_complex *restrict out = w->spare;
  const tn_scalar *twiddles = w->twiddles;
  int64_t share = w->dft->points / radix;
  line_walk own_results = w->own_results, next_signals = w->next_signals;
  for (int64_t first = 0; first < share; first += span) {
    for (int64_t k = 0; k < span; k++) {
      tn_complex v[TN_MOST_PRIME_RADIX];
      TN_UNROLL for (int r = 0; r < radix; r++) {
        const tn_scalar *twiddle = twiddles + 2 * (r * span + k);
        v[r] = in[first + k + r * share];
        if (r > 0 && k > 0) v[r] = tn_times(v[r], twiddle[0], twiddle[1]);
      }
      prefetch_lines(&own_results, (radix + 2) / 3);
      prefetch_lines(&next_signals, (radix + 2) / 3);
      dft(v);
      TN_UNROLL for (int r = 0; r < radix; r++) out[first * radix + k + r * span] = v[r];
    }
  }
  w->own_results = own_results;
  w->next_signals = next_signals;
}

static void run_stage(work *w, int64_t span, int64_t radix) {
  switch (radix) {
    case 2: run_butterflies(w, span, 2, tn_dft_2); break;
    case 3: run_butterflies(w, span, 3, tn_dft_3); break;
    case 4: run_butterflies(w, span, 4, tn_dft_4); break;
    case 5: run_butterflies(w, span, 5, tn_dft_5); break;
    case 6: run_butterflies(w, span, 6, tn_dft_6); break;
    case 7: run_butterflies(w, span, 7, tn_dft_7); break;
    case 8: run_butterflies(w, span, 8, tn_dft_8); break;
    case 9: run_butterflies(w, span, 9, tn_dft_9); break;
    case 10: run_butterflies(w, span, 10, tn_dft_10); break;
    case 11: run_butterflies(w, span, 11, tn_dft_11); break;
    default: run_butterflies(w, span, 13, tn_dft_13);
  }
  take_spare(w);
}

/* From half a real signal's spectrum to the points whose inverse transform is that signal. The bins that are their own
 * mirror images have no imaginary part. */
static void complete_spectrum(work *w) {
  int64_t points = w->dft->points;
  w->at[0].im = (tn_real){0};
  if (points == w->dft->length) {
    for (int64_t k = 1; 2 * k < points; k++) w->at[points - k] = tn_conjugate(w->at[k]);
    return;
  }
  w->at[points].im = (tn_real){0};
  const tn_scalar *roots = w->twiddles + 2 * points;
  for (int64_t k = 0; k < points; k++)
    w->spare[k] = tn_pack_bins(w->at[k], w->at[points - k], roots[2 * k], roots[2 * k + 1]);
  take_spare(w);
}

static void prepare_points(work *w) {
  const tn_dft *dft = w->dft;
  if (dft->is_inverse) {
    if (dft->is_real) complete_spectrum(w);
    for (int64_t k = 0; k < dft->points; k++) w->at[k].im = -w->at[k].im;
  } else if (dft->is_real && dft->points == dft->length) {
    for (int64_t k = 0; k < dft->points; k++) w->spare[k] = tn_pair(((const tn_real *)w->at)[k], (tn_real){0});
    take_spare(w);
  }
}

static void finish_points(work *w) {
  const tn_dft *dft = w->dft;
  int64_t points = dft->points;
  tn_scalar scale = 1 / (tn_scalar)dft->length;
  if (dft->is_inverse && dft->is_real && points == dft->length) {
    for (int64_t k = 0; k < points; k++) ((tn_real *)w->spare)[k] = w->at[k].re * scale;
    take_spare(w);
  } else if (dft->is_inverse) {
    for (int64_t k = 0; k < points; k++) w->at[k] = tn_scaled(tn_conjugate(w->at[k]), scale);
  } else if (points < dft->length) {
    const tn_scalar *roots = w->twiddles + 2 * points;
    w->at[points] = w->at[0];
    for (int64_t k = 0; 2 * k <= points; k++) {
      tn_complex low = w->at[k], high = w->at[points - k];
      tn_unpack_bins(&low, &high, roots[2 * k], roots[2 * k + 1]);
      w->at[k] = low;
      w->at[points - k] = high;
    }
  }
}

static void run_stages(work *w) {
  tn_ints radices = w->dft->radices;
  for (int64_t i = 0, span = 1; i < radices.count; span *= radices.at[i++]) run_stage(w, span, radices.at[i]);
}

/* Multiplies each lane's points by the turns in one column of their table. */
static void turn_by(work *w, const tn_scalar *turns, const int64_t *columns) {
  int64_t row_scalars = 2 * tn_count_turns(w->dft->out_inner);
  bool are_adjacent = true, are_equal = true;
  for (int lane = 0; lane < LANES; lane++) {
    are_adjacent &= columns[lane] == columns[0] + lane;
    are_equal &= columns[lane] == columns[0];
  }
  for (int64_t k = 1; k < w->dft->points; k++) {
    const tn_scalar *row = turns + k * row_scalars, *first = row + 2 * columns[0];
    tn_real re = (tn_real){0} + first[0], im = (tn_real){0} + first[1];
    if (are_adjacent) {
      tn_real low, high;
      memcpy(&low, first, VECTOR_BYTES);
      memcpy(&high, first + LANES, VECTOR_BYTES);
      re = SHUFFLE(low, high, UNZIP(0));
      im = SHUFFLE(low, high, UNZIP(1));
    }
    for (int lane = 1; !are_adjacent && !are_equal && lane < LANES; lane++) {
      re[lane] = row[2 * columns[lane]];
      im[lane] = row[2 * columns[lane] + 1];
    }
    tn_complex z = w->at[k];
    w->at[k] = tn_pair(z.re * re - z.im * im, z.re * im + z.im * re);
  }
}

static void turn_points(work *w, int64_t task, const tn_scalar *turns) {
  int64_t fine[LANES], coarse[LANES];
  for (int lane = 0; lane < LANES; lane++) {
    int64_t k = tn_min(task * LANES + lane, w->dft->signals - 1) % w->dft->out_inner;
    fine[lane] = k % TN_FINE_TURNS;
    coarse[lane] = TN_FINE_TURNS + k / TN_FINE_TURNS;
  }
  turn_by(w, turns, fine);
  if (w->dft->out_inner > TN_FINE_TURNS) turn_by(w, turns, coarse);
}

static void convolve(work *w, const tn_scalar *chirp, const tn_scalar *filter) {
  int64_t length = w->dft->length, points = w->dft->points;
  for (int64_t k = 0; k < length; k++) w->at[k] = tn_times(w->at[k], chirp[2 * k], chirp[2 * k + 1]);
  memset(w->at + length, 0, (size_t)(points - length) * sizeof *w->at);
  run_stages(w);
  for (int64_t k = 0; k < points; k++) w->at[k] = tn_conjugate(tn_times(w->at[k], filter[2 * k], filter[2 * k + 1]));
  run_stages(w);
  for (int64_t k = 0; k < length; k++) w->at[k] = tn_times(tn_conjugate(w->at[k]), chirp[2 * k], chirp[2 * k + 1]);
}

static void transform(const tn_routine_call *call, int64_t task, void *scratch) {
  const fft_form *form = call->form;
  work w = {&form->dft,
            call->in[1],
            scratch,
            (tn_complex *)scratch + form->dft.points + 1,
            lines_of(&form->out, task, call->out[0]),
            lines_of(&form->in, task + 1, call->in[0])};
  read_signals(&form->in, task, call->in[0], (tn_real *)w.at);
  if (form->dft.is_chirped) {
    convolve(&w, call->in[2], call->in[3]);
  } else {
    prepare_points(&w);
    if (form->dft.is_turned) turn_points(&w, task, call->in[2]);
    run_stages(&w);
    finish_points(&w);
  }
  write_signals(&form->out, task, (const tn_real *)w.at, call->out[0]);
}

static tn_routine_plan plan(const tn_routine *routine, tn_arena *arena) {
  const int64_t *in = routine->operand_types[0].shape.at, *out = routine->node->type.shape.at;
  tn_dft dft = tn_describe_dft(routine);
  dft.radices = tn_ints_copy(arena, dft.radices);
  fft_form form = {dft, {dft.signals, dft.in_inner, in[1] * in[3]}, {dft.signals, dft.out_inner, out[1] * out[3]}};
  int64_t task_count = tn_ceil_div(dft.signals, LANES);
  return (tn_routine_plan){transform, TN_COPY(arena, fft_form, &form, 1), task_count,
                           2 * (dft.points + 1) * (int64_t)sizeof(tn_complex),
                           (dft.is_chirped ? 6 : 3) * task_count * dft.points * dft.radices.count};
}
