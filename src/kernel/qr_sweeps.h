/* TN_OP_QR_SWEEPS on one matrix (Golub and Van Loan, "Matrix Computations", section 7.5). GPUs and the CPU share this
 * text. Francis's double shifts keep a real matrix real, and a complex one takes single shifts.
 *
 * A sweep chases a bulge down the last block that is still too large. Each reflector needs only what the one before it
 * left near the diagonal, so a run of them is found within a window, in the team's own memory. The rest of its rows and
 * columns then take the whole run at once, each on its own and in registers:
 *
 *     . . . c c c . . .
 *       . . c c c . . .     w  the window
 *         . w w w r r r     r  a member takes a column of these
 *           w w w r r r     c  a member takes a row of these
 *             w w r r r
 *
 * Given: tn_scalar, a float type, with tn_fma, tn_abs and tn_sqrt; tn_index; TN_IS_F64 and TN_IS_COMPLEX; TN_DEVICE,
 * TN_GLOBAL, TN_UNROLL and TN_INDEPENDENT; TN_TEAM, TN_MEMBER, TN_TEAM_MEMORY and TN_TEAM_BARRIER; TN_HAS_VECTORS, with
 * which a tn_catch_up must follow. */

enum {
  TN_WIDTH = TN_IS_COMPLEX ? 2 : 3, /* of a reflector, and of the least block that needs a sweep */
  TN_SIDE = 16,                     /* of a window */
  TN_RUN = TN_SIDE - TN_WIDTH,      /* its reflectors */
  TN_MOST_SWEEPS = 300,             /* for one eigenvalue */
  TN_SWEEPS_PER_ODD_SHIFT = 10,     /* a shift from nowhere breaks the cycles that the usual ones can fall into */
  TN_PATIENT_SWEEPS = 60,         /* after these, small means small beside the whole matrix, not only its neighbours */
  TN_LAUNCH_REFLECTORS = 1 << 14, /* some tens of milliseconds of a GPU */
};

#if TN_IS_F64
#define TN_BY_TYPE(f32, f64) f64
#else
#define TN_BY_TYPE(f32, f64) f32##F
#endif

/* Numbers. */

typedef struct {
  tn_scalar re;
#if TN_IS_COMPLEX
  tn_scalar im;
#endif
} tn_number;

#if TN_IS_COMPLEX
#define TN_NUMBER(re, im) \
  { re, im }
#else
#define TN_NUMBER(re, im) \
  { re }
#endif
#define TN_RETURN_NUMBER(re, im)              \
  const tn_number result = TN_NUMBER(re, im); \
  return result

TN_DEVICE tn_number tn_real_number(tn_scalar x) { TN_RETURN_NUMBER(x, 0); }
TN_DEVICE tn_number tn_conjugate(tn_number x) { TN_RETURN_NUMBER(x.re, -x.im); }
TN_DEVICE tn_number tn_plus(tn_number x, tn_number y) { TN_RETURN_NUMBER(x.re + y.re, x.im + y.im); }
TN_DEVICE tn_number tn_minus(tn_number x, tn_number y) { TN_RETURN_NUMBER(x.re - y.re, x.im - y.im); }
TN_DEVICE tn_number tn_scaled(tn_number x, tn_scalar y) { TN_RETURN_NUMBER(x.re * y, x.im * y); }
TN_DEVICE tn_number tn_shrunk(tn_number x, tn_scalar y) { TN_RETURN_NUMBER(x.re / y, x.im / y); }
TN_DEVICE tn_scalar tn_larger(tn_scalar x, tn_scalar y) { return x > y ? x : y; }
TN_DEVICE int tn_least(int x, int y) { return x < y ? x : y; }

#if TN_IS_COMPLEX

TN_DEVICE tn_scalar tn_size(tn_number x) { return tn_larger(tn_abs(x.re), tn_abs(x.im)); }
TN_DEVICE tn_scalar tn_square(tn_number x) { return tn_fma(x.re, x.re, x.im * x.im); }

TN_DEVICE tn_number tn_times(tn_number x, tn_number y) {
  TN_RETURN_NUMBER(tn_fma(x.re, y.re, -x.im * y.im), tn_fma(x.re, y.im, x.im * y.re));
}

TN_DEVICE tn_number tn_add_product(tn_number sum, tn_number x, tn_number y) {
  TN_RETURN_NUMBER(tn_fma(x.re, y.re, tn_fma(-x.im, y.im, sum.re)), tn_fma(x.re, y.im, tn_fma(x.im, y.re, sum.im)));
}

/* The square of y must be in range. */
TN_DEVICE tn_number tn_over(tn_number x, tn_number y) { return tn_shrunk(tn_times(x, tn_conjugate(y)), tn_square(y)); }

/* Either of the two. */
TN_DEVICE tn_number tn_square_root(tn_number x) {
  const tn_scalar size = tn_size(x);
  if (size == 0) return x;
  const tn_scalar major = tn_sqrt(size) * tn_sqrt((tn_sqrt(tn_square(tn_shrunk(x, size))) + tn_abs(x.re) / size) / 2);
  const tn_scalar minor = x.im / major / 2;
  TN_RETURN_NUMBER(x.re < 0 ? minor : major, x.re < 0 ? major : minor);
}

#else

TN_DEVICE tn_scalar tn_size(tn_number x) { return tn_abs(x.re); }
TN_DEVICE tn_scalar tn_square(tn_number x) { return x.re * x.re; }
TN_DEVICE tn_number tn_times(tn_number x, tn_number y) { return tn_scaled(x, y.re); }
TN_DEVICE tn_number tn_over(tn_number x, tn_number y) { return tn_shrunk(x, y.re); }

TN_DEVICE tn_number tn_add_product(tn_number sum, tn_number x, tn_number y) {
  return tn_real_number(tn_fma(x.re, y.re, sum.re));
}

#endif

/* Reflectors. One takes a column x to x + w (v* x), and a row x to x + (x v) w*, where v[0] is 1. */

typedef struct {
  tn_number v[TN_WIDTH], w[TN_WIDTH];
} tn_reflector;

/* The one that clears all but the first of the column x, which it replaces with what is then left. */
TN_DEVICE tn_reflector tn_find_reflector(tn_number *x) {
  tn_scalar tail_size = 0, squares = 0;
  TN_UNROLL for (int i = 1; i < TN_WIDTH; i++) tail_size = tn_larger(tail_size, tn_size(x[i]));
  /* The matrix is scaled so that no square overflows, but one may vanish. */
  const bool is_tiny = tn_larger(tail_size, tn_size(x[0])) < TN_BY_TYPE(0x1p-40, 0x1p-400);
  tn_number y[TN_WIDTH];
  TN_UNROLL for (int i = 0; i < TN_WIDTH; i++) {
    y[i] = is_tiny ? tn_scaled(x[i], TN_BY_TYPE(0x1p90, 0x1p600)) : x[i];
    squares += tn_square(y[i]);
  }
  const tn_scalar beta = y[0].re < 0 ? tn_sqrt(squares) : -tn_sqrt(squares);
  const tn_number pivot = tn_minus(y[0], tn_real_number(beta)), zero = tn_real_number(0);
  tn_reflector h;
  h.v[0] = tn_real_number(1);
  h.w[0] = tail_size > 0 ? tn_shrunk(tn_conjugate(pivot), beta) : zero;
  TN_UNROLL for (int i = 1; i < TN_WIDTH; i++) {
    h.v[i] = tail_size > 0 ? tn_over(y[i], pivot) : zero;
    h.w[i] = tn_times(h.w[0], h.v[i]);
    x[i] = zero;
  }
  if (tail_size > 0) x[0] = tn_real_number(is_tiny ? beta * TN_BY_TYPE(0x1p-90, 0x1p-600) : beta);
  return h;
}

TN_DEVICE void tn_reflect(tn_reflector h, bool is_row, tn_number *x, int along) {
  tn_number sum = x[0];
  TN_UNROLL for (int i = 1; i < TN_WIDTH; i++) sum =
      tn_add_product(sum, x[i * along], is_row ? h.v[i] : tn_conjugate(h.v[i]));
  TN_UNROLL for (int i = 0; i < TN_WIDTH; i++) x[i * along] =
      tn_add_product(x[i * along], sum, is_row ? tn_conjugate(h.w[i]) : h.w[i]);
}

/* Sweeps. */

typedef struct {
  TN_GLOBAL tn_number *at;
  int cols;
  bool keeps_triangle;
} tn_matrix;

typedef struct {
  tn_number window[TN_SIDE][TN_SIDE + 1]; /* one more puts a column's elements in different banks */
  tn_reflector run[TN_RUN];
  int cuts[TN_TEAM];
} tn_memory;

#define TN_AT(t, row, col) (t).at[(tn_index)(row) * (t).cols + (col)]
#define TN_WINDOW(row, col) memory->window[row][(col) + 1] /* it starts with the bulge, left of the diagonal */
#define TN_ALONG(t, is_row, line, place) TN_AT(t, (is_row) ? (line) : (place), (is_row) ? (place) : (line))
#define TN_ALONG_WINDOW(is_row, line, place) TN_WINDOW((is_row) ? (line) : (place), (is_row) ? (place) : (line))

/* A line stays in registers, so every index must be a constant. */
#define TN_FOR_PLACES(i, count) TN_UNROLL for (int i = 0; i < TN_RUN + TN_WIDTH - 1; i++) if (i < (count))

/* Applies a run of `count` reflectors, from `place` on, to the rows or columns from `first` up to `end`. */
TN_DEVICE void tn_reflect_lines(tn_matrix t, TN_TEAM_MEMORY const tn_reflector *run, int count, int place, bool is_row,
                                int first, int end) {
  TN_INDEPENDENT for (int line = first + TN_MEMBER; line < end; line += TN_TEAM) {
    tn_number x[TN_RUN + TN_WIDTH - 1];
    TN_FOR_PLACES (i, count + TN_WIDTH - 1) x[i] = TN_ALONG(t, is_row, line, place + i);
    TN_FOR_PLACES (i, count) tn_reflect(run[i], is_row, x + i, 1);
    TN_FOR_PLACES (i, count + TN_WIDTH - 1) TN_ALONG(t, is_row, line, place + i) = x[i];
  }
}

/* The same, in the way that suits the device. */
#if TN_HAS_VECTORS
TN_DEVICE void tn_catch_up(tn_matrix t, const tn_reflector *run, int count, int place, bool is_row, int first, int end);
#else
#define tn_catch_up tn_reflect_lines
#endif

/* Applies one reflector at `place` to the window's rows or columns from `first` up to `end`. */
TN_DEVICE void tn_reflect_window(TN_TEAM_MEMORY tn_memory *memory, tn_reflector h, int place, bool is_row, int first,
                                 int end) {
  TN_INDEPENDENT for (int line = first + TN_MEMBER; line < end; line += TN_TEAM) {
    tn_number x[TN_WIDTH];
    TN_UNROLL for (int i = 0; i < TN_WIDTH; i++) x[i] = TN_ALONG_WINDOW(is_row, line, place + i);
    tn_reflect(h, is_row, x, 1);
    TN_UNROLL for (int i = 0; i < TN_WIDTH; i++) TN_ALONG_WINDOW(is_row, line, place + i) = x[i];
  }
}

/* Finds the `count` reflectors of a window, after whose first `size` rows and columns the block ends. */
TN_DEVICE void tn_chase(TN_TEAM_MEMORY tn_memory *memory, int count, int size, bool starts, tn_number *bulge) {
  int k = 0;
  do {
    const bool is_in_matrix = k > 0 || !starts;
    TN_UNROLL for (int i = 0; i < TN_WIDTH; i++) bulge[i] = is_in_matrix ? TN_WINDOW(k + i, k - 1) : bulge[i];
    const tn_reflector h = tn_find_reflector(bulge);
    tn_reflect_window(memory, h, k, false, k, tn_least(count + TN_WIDTH - 1, size));
    TN_TEAM_BARRIER();
    tn_reflect_window(memory, h, k, true, 0, tn_least(k + TN_WIDTH + 1, size));
    if (TN_MEMBER == TN_TEAM - 1) {
      memory->run[k] = h;
      TN_UNROLL for (int i = 0; i < TN_WIDTH; i++) TN_WINDOW(k + i, k - 1) = bulge[i];
    }
    TN_TEAM_BARRIER();
  } while (++k < count);
}

/* The team shares out the elements of `rows` rows, from column `first_col` up to `end_col`. */
#define TN_ROW_TEAM (TN_TEAM < TN_SIDE ? TN_TEAM : TN_SIDE)
#define TN_FOR_ELEMENTS(row, rows, col, first_col, end_col)                           \
  for (int row = TN_MEMBER / TN_ROW_TEAM; row < (rows); row += TN_TEAM / TN_ROW_TEAM) \
    for (int col = (first_col) + TN_MEMBER % TN_ROW_TEAM; col < (end_col); col += TN_ROW_TEAM)

/* `bulge` is the first column of the block from row `first` to row `last`, once it is shifted. Its last reflector may
 * reach one row and column past it, with a weight of 0. */
TN_DEVICE void tn_sweep(tn_matrix t, TN_TEAM_MEMORY tn_memory *memory, int first, int last, tn_number *bulge) {
  for (int begin = first; begin < last; begin += TN_RUN) {
    const int count = tn_least(TN_RUN, last - begin), size = last + 1 - begin, left = begin > first ? -1 : 0;
    const int edge = tn_least(count + TN_WIDTH - 1, size);
    TN_FOR_ELEMENTS (row, tn_least(count + TN_WIDTH, size + 1), col, left, count + TN_WIDTH - 1)
      TN_WINDOW(row, col) = TN_AT(t, begin + row, begin + col);
    TN_TEAM_BARRIER();
    tn_chase(memory, count, size, begin == first, bulge);
    TN_FOR_ELEMENTS (row, tn_least(count + TN_WIDTH, size), col, left, edge)
      TN_AT(t, begin + row, begin + col) = TN_WINDOW(row, col);
    tn_catch_up(t, memory->run, count, begin, false, begin + edge, t.keeps_triangle ? t.cols : last + 1);
    tn_catch_up(t, memory->run, count, begin, true, t.keeps_triangle ? 0 : first, begin);
    TN_TEAM_BARRIER();
  }
}

/* A multiple of the block's first column, after shifting by the eigenvalues of its last 2x2 [a b; c d], or by the
 * nearer of them. */
TN_DEVICE void tn_shift_column(tn_matrix t, int first, int last, bool is_odd, tn_number *out_column) {
  enum { A, B, C, D, H00, H01, H10, H11, H21, COUNT };
  tn_number h[COUNT];
  tn_scalar size = 0;
  TN_UNROLL for (int i = 0; i < COUNT; i++) {
    const int corner = i <= D ? last - 1 : first;
    h[i] = i == H21 ? TN_AT(t, first + 2, first + 1) : TN_AT(t, corner + i / 2 % 2, corner + i % 2);
    size = tn_larger(size, tn_size(h[i]));
  }
  TN_UNROLL for (int i = 0; i < COUNT; i++) h[i] = tn_scaled(h[i], 1 / size);
  const tn_scalar nudge = tn_size(h[C]);
  if (is_odd) h[A] = h[D] = tn_plus(h[D], tn_real_number(nudge * 0.75F));
  const tn_number bc = is_odd ? tn_real_number(nudge * nudge * -0.4375F) : tn_times(h[B], h[C]);
#if TN_IS_COMPLEX
  const tn_number half_gap = tn_scaled(tn_minus(h[A], h[D]), 0.5F);
  const tn_number root = tn_square_root(tn_add_product(bc, half_gap, half_gap));
  const tn_number far =
      tn_times(tn_conjugate(half_gap), root).re < 0 ? tn_minus(half_gap, root) : tn_plus(half_gap, root);
  const tn_scalar far_size = tn_size(far);
  out_column[0] = tn_minus(h[H00], h[D]);
  if (far_size > 0) out_column[0] = tn_plus(out_column[0], tn_over(tn_shrunk(bc, far_size), tn_shrunk(far, far_size)));
  out_column[1] = h[H10];
#else
  out_column[0].re = (h[H00].re - h[A].re) * (h[H00].re - h[D].re) - bc.re + h[H01].re * h[H10].re;
  out_column[1].re = h[H10].re * ((h[H00].re - h[A].re) + (h[H11].re - h[D].re));
  out_column[2].re = h[H10].re * h[H21].re;
#endif
}

/* Whether the element left of the diagonal is more than negligible. */
TN_DEVICE bool tn_is_linked(tn_matrix t, int row, int sweeps) {
  const tn_scalar epsilon = TN_BY_TYPE(0x1p-23, 0x1p-52), least = TN_BY_TYPE(0x1p-126, 0x1p-1022) / epsilon;
  tn_scalar beside = tn_size(TN_AT(t, row - 1, row - 1)) + tn_size(TN_AT(t, row, row));
  if (beside == 0) beside = tn_size(TN_AT(t, row + 1, row)) + (row > 1 ? tn_size(TN_AT(t, row - 1, row - 2)) : 0);
  if (sweeps >= TN_PATIENT_SWEEPS) beside = tn_larger(beside, 1);
  return tn_size(TN_AT(t, row, row - 1)) > tn_larger(beside * epsilon, least);
}

/* The first row of the block that ends at `last`, which is then cut loose. */
TN_DEVICE int tn_cut_block(tn_matrix t, TN_TEAM_MEMORY tn_memory *memory, int last, int sweeps) {
  int row = last - TN_MEMBER, first = 0;
  while (row > 0 && tn_is_linked(t, row, sweeps)) row -= TN_TEAM;
  memory->cuts[TN_MEMBER] = row;
  TN_TEAM_BARRIER();
  for (int i = 0; i < tn_least(TN_TEAM, last); i++) first = memory->cuts[i] > first ? memory->cuts[i] : first;
  if (TN_MEMBER == 0 && first > 0) TN_AT(t, first, first - 1) = tn_real_number(0);
  return first;
}

TN_DEVICE void tn_iterate(tn_matrix t, TN_TEAM_MEMORY tn_memory *memory, TN_GLOBAL const int *progress,
                          TN_GLOBAL int *out_progress) {
  int last = progress[0], sweeps = progress[1];
  for (int budget = TN_LAUNCH_REFLECTORS; last > 0 && budget > 0;) {
    const int first = tn_cut_block(t, memory, last, sweeps);
    const bool is_done = last - first + 1 < TN_WIDTH;
    tn_number bulge[TN_WIDTH] = {TN_NUMBER(0, 0)};
    if (!is_done) tn_shift_column(t, first, last, ++sweeps % TN_SWEEPS_PER_ODD_SHIFT == 0, bulge);
    TN_TEAM_BARRIER();
    tn_sweep(t, memory, first, is_done ? first : last, bulge);
    budget -= last - first;
    last = is_done ? first - (first > 0) : sweeps < TN_MOST_SWEEPS ? last : -1;
    if (is_done) sweeps = 0;
  }
  if (TN_MEMBER > 0) return;
  out_progress[0] = last;
  out_progress[1] = sweeps;
}
