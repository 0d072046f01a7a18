/* Expands an FFT, one dimension at a time, into Cooley-Tukey stages. For a length n = r m, with w = e^(∓2πi/n),
 *
 *     X[k2 r + k1] = the sum over j2 of w^(r j2 k2) w^(k1 j2) (the sum over j1 of w^(m j1 k1) x[j1 m + j2])
 *
 * so a stage is a matmul with the DFT matrix of size r and a multiplication by twiddles, and leaves transforms of
 * length m. Radices are large, because matmuls are fast and each stage is a trip through memory. A length with no
 * small factor becomes a convolution of a better length (Bluestein). Where routines can transform r points, they take
 * the matmul's place. */
#include "passes/expand/fft.h"

#include <math.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "passes/expand/route_fft.h"

enum {
  GOOD_RADIX = 32,
  MAX_SINGLE_STAGE = 64,
  MAX_RADIX = 128,
  MIN_HALVED_LENGTH = 256,
  MIN_ROUTINE_RADIX = 8,
  MAX_ROUTINE_RADIX = 1024,
  MAX_WHOLE_TWIDDLES = 1 << 16, /* a longer table is the product of two short ones */
  MAX_TABLE_ENTRIES = 1 << 28,  /* only a length with a huge prime factor needs a table about as long as itself */
};

typedef struct {
  tn_graph *graph;
  const tn_target *target;
  tn_dtype dtype; /* complex */
  int sign;       /* of the exponent */
} transform;

/* Tables. */

/* Sets element `at` to e^(±2πi k/n). */
static void set_root(const transform *t, void *table, int64_t at, int64_t k, int64_t n) {
  tn_set_root(tn_dtype_part(t->dtype), table, at, t->sign * k, n);
}

static void *new_table(const transform *t, int64_t count) {
  if (count > MAX_TABLE_ENTRIES) {
    tn_node_fail(t->graph, &(tn_node){.op = TN_OP_FFT, .location = t->graph->location}, TN_RESOURCE_EXHAUSTED,
                 "this length needs a table of over 2^28 numbers; pad it to a length with only small prime factors");
  }
  return tn_arena_alloc(t->graph->arena, (size_t)count, (size_t)tn_dtype_bytes(t->dtype));
}

/* The matrix of e^(±2πi row col/n). */
static tn_id roots(const transform *t, int64_t rows, int64_t cols, int64_t n) {
  void *table = new_table(t, rows * cols);
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t col = 0; col < cols; col++) set_root(t, table, row * cols + col, row * col, n);
  }
  return tn_constant(t->graph, (tn_type){t->dtype, TN_INTS(rows, cols)}, table);
}

/* e^(±πi j²/n) for each j below n. */
static tn_id chirp_of(const transform *t, int64_t n) {
  void *table = new_table(t, n);
  for (int64_t j = 0, square = 0; j < n; square = (square + 2 * j + 1) % (2 * n), j++) {
    set_root(t, table, j, square, 2 * n);
  }
  return tn_constant(t->graph, (tn_type){t->dtype, TN_INTS(n)}, table);
}

/* Factors. */

/* The divisor of n from 2 to `limit` that is nearest to `target` in ratio, or 1. */
static int64_t nearest_divisor(int64_t n, double target, int64_t limit) {
  int64_t best = 1;
  for (int64_t d = 2; d <= tn_min(n, limit); d++) {
    if (n % d == 0 && (best == 1 || (double)best * (double)d < target * target)) best = d;
  }
  return best;
}

/* Aims at stages of equal radix. Returns 1 if n has no factor small enough. */
static int64_t radix_for(int64_t n) {
  if (n <= MAX_SINGLE_STAGE) return n;
  int64_t stages = tn_ceil_div(tn_ceil_log2(n), tn_ceil_log2(GOOD_RADIX));
  return nearest_divisor(n, pow((double)n, 1 / (double)stages), MAX_RADIX);
}

/* All of n if routines take that, or else the largest divisor up to its root that one takes; or 1. */
static int64_t routine_radix_for(const transform *t, int64_t n) {
  tn_dtype real = tn_dtype_part(t->dtype);
  if (tn_can_route_rows(t->target, real, n)) return n;
  for (int64_t r = tn_min((int64_t)sqrt((double)n), MAX_ROUTINE_RADIX); r >= MIN_ROUTINE_RADIX; r--) {
    if (n % r == 0 && tn_can_route_dft(t->target, real, r, true)) return r;
  }
  return 1;
}

/* The least from 2n - 1 that is a power of two times 8 to 16. */
static int64_t convolution_length(int64_t n) { return tn_round_up(2 * n - 1, tn_max(tn_floor_power_of_two(n / 4), 1)); }

/* Elementwise steps. */

/* `table` runs along `dims` of x. */
static tn_id multiply_along(tn_graph *graph, tn_id x, tn_id table, tn_ints dims) {
  return tn_mul(graph, x, tn_broadcast(graph, table, tn_shape_of(graph, x), dims));
}

/* x is complex, and the factors are real. */
static tn_id scale_parts(tn_graph *graph, tn_id x, tn_id real_factor, tn_id imag_factor) {
  tn_id real = tn_mul(graph, tn_unary(graph, TN_OP_REAL, x), real_factor);
  return tn_binary(graph, TN_OP_COMPLEX, real, tn_mul(graph, tn_unary(graph, TN_OP_IMAG, x), imag_factor));
}

static tn_id scale_by(tn_graph *graph, tn_id x, double real_factor, double imag_factor) {
  tn_dtype dtype = tn_dtype_part(tn_dtype_of(graph, x));
  tn_id first = tn_scalar(graph, dtype, real_factor);
  return scale_parts(graph, x, first, tn_scalar(graph, dtype, imag_factor));
}

/* x is [r, rows, m]. */
static tn_id twiddle(const transform *t, tn_id x) {
  tn_graph *graph = t->graph;
  tn_ints shape = tn_shape_of(graph, x);
  int64_t r = shape.at[0], m = shape.at[2], n = r * m;
  if (n <= MAX_WHOLE_TWIDDLES) return multiply_along(graph, x, roots(t, r, m, n), TN_INTS(0, 2));
  int64_t fine = nearest_divisor(m, sqrt((double)m), MAX_WHOLE_TWIDDLES);
  tn_id table = tn_broadcast(graph, roots(t, r, m / fine, n / fine), TN_INTS(r, m / fine, fine), TN_INTS(0, 1));
  table = multiply_along(graph, table, roots(t, r, fine, n), TN_INTS(0, 2));
  return multiply_along(graph, x, tn_reshape(graph, table, TN_INTS(r, m)), TN_INTS(0, 2));
}

/* Transforms. */

static tn_id transform_rows(const transform *t, tn_id x);

static tn_id transform_keeping_rows(const transform *t, tn_id x) {
  return tn_transpose(t->graph, transform_rows(t, x), TN_INTS(1, 0));
}

/* As 2 j k = j² + k² - (k - j)², the transform is the chirp times a convolution of (x times the chirp) with the
 * chirp's conjugate. That is cyclic at any length from 2n - 1. */
static tn_id bluestein(const transform *t, tn_id x) {
  tn_graph *graph = t->graph;
  int64_t n = tn_shape_of(graph, x).at[1];
  int64_t length = convolution_length(n);
  tn_id chirp = chirp_of(t, n), zero = tn_scalar(graph, t->dtype, 0);

  tn_id ahead = scale_by(graph, chirp, 1 / (double)length, -1 / (double)length), halves[2];
  halves[0] = tn_pad_dim(graph, ahead, zero, 0, 0, length - (2 * n - 1));
  halves[1] = tn_reverse(graph, tn_slice_dim(graph, ahead, 0, 1, n), TN_INTS(0));
  tn_id filter = tn_reshape(graph, tn_concatenate(graph, halves, 2, 0), TN_INTS(1, length));
  const transform forward = {graph, t->target, t->dtype, -1}, backward = {graph, t->target, t->dtype, 1};
  filter = tn_reshape(graph, transform_rows(&forward, filter), TN_INTS(length));

  x = tn_convert(graph, x, t->dtype);
  if (tn_can_route_dft(t->target, tn_dtype_part(t->dtype), length, false))
    return tn_transpose(graph, tn_route_chirp_dft(graph, t->target, x, chirp, filter), TN_INTS(1, 0));
  x = multiply_along(graph, x, chirp, TN_INTS(1));
  x = transform_keeping_rows(&forward, tn_pad_dim(graph, x, zero, 1, 0, length - n));
  x = transform_rows(&backward, multiply_along(graph, x, filter, TN_INTS(1)));
  return multiply_along(graph, tn_slice_dim(graph, x, 0, 0, n), chirp, TN_INTS(0));
}

/* Transforms the middle of three dimensions. A routine's inverse divides by the length, which is undone. */
static tn_id transform_by_routine(const transform *t, tn_id x) {
  tn_graph *graph = t->graph;
  int64_t length = tn_shape_of(graph, x).at[1];
  int kind = t->sign < 0 ? TN_FFT_FORWARD : TN_FFT_INVERSE;
  x = tn_route_dft(graph, t->target, tn_convert(graph, x, t->dtype), kind, 1, length);
  return t->sign < 0 ? x : scale_by(graph, x, (double)length, (double)length);
}

/* From [rows, r, m] to [r, rows, m], transformed along r. */
static tn_id transform_stage(const transform *t, tn_id x, bool is_routine) {
  if (is_routine) return tn_transpose(t->graph, transform_by_routine(t, x), TN_INTS(1, 0, 2));
  int64_t r = tn_shape_of(t->graph, x).at[1];
  tn_dot_form form = {.lhs_contracted = TN_INTS(1), .rhs_contracted = TN_INTS(1), .precision = TN_PRECISION_HIGHEST};
  return tn_dot(t->graph, roots(t, r, r, r), x, &form, t->dtype);
}

/* From [rows, n], real or complex, to [n, rows]: each stage puts its digit of k in front, so they end up in order. */
static tn_id transform_rows(const transform *t, tn_id x) {
  tn_graph *graph = t->graph;
  int64_t rows = tn_shape_of(graph, x).at[0], n = tn_shape_of(graph, x).at[1];
  if (n == 1) return tn_reshape(graph, tn_convert(graph, x, t->dtype), TN_INTS(1, rows));
  int64_t routine_radix = routine_radix_for(t, n), r = routine_radix > 1 ? routine_radix : radix_for(n), m = n / r;
  if (r == 1 || (m > 1 && tn_can_route_dft(t->target, tn_dtype_part(t->dtype), convolution_length(n), false)))
    return bluestein(t, x);
  x = transform_stage(t, tn_reshape(graph, x, TN_INTS(rows, r, m)), routine_radix > 1);
  if (m > 1) x = transform_rows(t, tn_reshape(graph, twiddle(t, x), TN_INTS(r * rows, m)));
  return tn_reshape(graph, x, TN_INTS(n, rows));
}

static tn_id transform_dim(const transform *t, tn_id x, int dim) {
  tn_graph *graph = t->graph;
  tn_arena *arena = graph->arena;
  tn_ints shape = tn_shape_of(graph, x), others = tn_ints_others(arena, TN_INTS(dim), shape.count);
  x = tn_transpose(graph, x, tn_ints_join(arena, others, TN_INTS(dim)));
  x = transform_rows(t, tn_reshape(graph, x, TN_INTS(tn_ints_product(shape) / shape.at[dim], shape.at[dim])));
  tn_ints order = tn_ints_join(arena, TN_INTS(dim), others);
  x = tn_reshape(graph, x, tn_ints_pick(arena, shape, order));
  return tn_transpose(graph, x, tn_ints_invert(arena, order));
}

/* Real signals, along the last dimension. One of even length is transformed as half as many complex numbers. */

static bool is_halved(int64_t n) { return n % 2 == 0 && n >= MIN_HALVED_LENGTH; }

/* e^(±2πi k/n) for each k below `count`. */
static tn_id powers_of(const transform *t, int64_t count, int64_t n) {
  tn_graph *graph = t->graph;
  int64_t fine = count <= MAX_WHOLE_TWIDDLES ? count : MAX_ROUTINE_RADIX, coarse = tn_ceil_div(count, fine);
  void *steps = new_table(t, fine), *starts = new_table(t, coarse);
  for (int64_t k = 0; k < fine; k++) set_root(t, steps, k, k, n);
  for (int64_t k = 0; k < coarse; k++) set_root(t, starts, k, k * fine, n);
  tn_id table = tn_constant(graph, (tn_type){t->dtype, TN_INTS(fine)}, steps);
  if (coarse == 1) return table;
  table = tn_broadcast(graph, table, TN_INTS(coarse, fine), TN_INTS(1));
  table = multiply_along(graph, table, tn_constant(graph, (tn_type){t->dtype, TN_INTS(coarse)}, starts), TN_INTS(0));
  return tn_slice_dim(graph, tn_reshape(graph, table, TN_INTS(coarse * fine)), 0, 0, count);
}

/* For bins z from 0 to n / 2, whose mirror images' conjugates are y, this is (z + y) ± i w^k (z - y). It takes the
 * spectrum of the pairs to twice that of the real signal, and with the other sign it takes it back. */
static tn_id mix_mirrors(const transform *t, tn_id z, int64_t n) {
  tn_graph *graph = t->graph;
  int last = tn_shape_of(graph, z).count - 1;
  tn_id y = scale_by(graph, tn_reverse(graph, z, TN_INTS(last)), 1, -1);
  tn_id turned = multiply_along(graph, tn_sub(graph, z, y), powers_of(t, n / 2 + 1, n), TN_INTS(last));
  tn_id imag = tn_unary(graph, TN_OP_IMAG, turned);
  turned = tn_binary(graph, TN_OP_COMPLEX, imag, tn_unary(graph, TN_OP_REAL, turned));
  turned = scale_by(graph, turned, -t->sign, t->sign);
  return tn_add(graph, tn_add(graph, z, y), turned);
}

static tn_id spectrum_of_pairs(const transform *t, tn_id x) {
  tn_graph *graph = t->graph;
  tn_ints shape = tn_shape_of(graph, x);
  int last = shape.count - 1;
  int64_t n = shape.at[last], rows = tn_ints_product(shape) / n;
  x = tn_reshape(graph, x, TN_INTS(rows * n / 2, 2));
  tn_id even = tn_slice_dim(graph, x, 1, 0, 1),
        z = tn_binary(graph, TN_OP_COMPLEX, even, tn_slice_dim(graph, x, 1, 1, 2));
  z = transform_dim(t, tn_reshape(graph, z, tn_ints_with(graph->arena, shape, last, n / 2)), last);
  /* Bin n / 2 is bin 0 again. Cut from two periods, unlike a concatenation, that is only a view. */
  z = tn_broadcast(graph, tn_reshape(graph, z, TN_INTS(rows, n / 2)), TN_INTS(rows, 2, n / 2), TN_INTS(0, 2));
  z = tn_slice_dim(graph, tn_reshape(graph, z, shape), last, 0, n / 2 + 1);
  return scale_by(graph, mix_mirrors(t, z, n), 0.5, 0.5);
}

/* The first and last bins are their own mirror images, so their imaginary parts do not count. */
static tn_id signal_of_pairs(const transform *t, tn_id x, int64_t n) {
  tn_graph *graph = t->graph;
  tn_ints shape = tn_shape_of(graph, x);
  int last = shape.count - 1;
  tn_id imag = tn_slice_dim(graph, tn_unary(graph, TN_OP_IMAG, x), last, 1, n / 2);
  imag = tn_pad_dim(graph, imag, tn_scalar(graph, tn_dtype_part(t->dtype), 0), last, 1, 1);
  x = mix_mirrors(t, tn_binary(graph, TN_OP_COMPLEX, tn_unary(graph, TN_OP_REAL, x), imag), n);
  x = transform_dim(t, tn_slice_dim(graph, x, last, 0, n / 2), last);
  x = tn_reshape(graph, x, TN_INTS(tn_elements_of(graph, x), 1));
  tn_id pair[2] = {tn_unary(graph, TN_OP_REAL, x)};
  pair[1] = tn_unary(graph, TN_OP_IMAG, x);
  return tn_reshape(graph, tn_concatenate(graph, pair, 2, 1), tn_ints_with(graph->arena, shape, last, n));
}

/* A bin that stands for its mirror image too counts twice, and the missing half, which would only cancel the imaginary
 * parts, is left 0. */
static tn_id signal_of_half(const transform *t, tn_id x, int64_t n) {
  tn_graph *graph = t->graph;
  tn_ints shape = tn_shape_of(graph, x);
  int last = shape.count - 1;
  tn_dtype real = tn_dtype_part(t->dtype);
  tn_id mirrored = tn_splat(graph, (tn_type){real, TN_INTS((n - 1) / 2)}, 2);
  tn_id counts = tn_pad_dim(graph, mirrored, tn_scalar(graph, real, 1), 0, 1, n % 2 == 0);
  counts = tn_broadcast(graph, counts, shape, TN_INTS(last));
  x = scale_parts(graph, x, counts, counts);
  x = tn_pad_dim(graph, x, tn_scalar(graph, t->dtype, 0), last, 0, n - shape.at[last]);
  return tn_unary(graph, TN_OP_REAL, transform_dim(t, x, last));
}

static tn_id expand(tn_graph *graph, const tn_target *target, const tn_node *node) {
  if (tn_type_elements(node->type) == 0) return tn_splat(graph, node->type, 0);
  int64_t kind = tn_node_int(node, TN_ATTR_FFT_TYPE);
  tn_ints lengths = tn_node_ints(node, TN_ATTR_FFT_LENGTH), shape = node->type.shape;
  bool is_forward = !tn_fft_is_inverse(kind);
  tn_dtype real = tn_dtype_part(node->type.dtype);
  transform t = {graph, target, real == TN_F64 ? TN_C128 : TN_C64, is_forward ? -1 : 1};
  int last = shape.count - 1;

  tn_id x = node->operands[0];
  int64_t n = lengths.at[lengths.count - 1];
  if (kind == TN_FFT_REAL_FORWARD && is_halved(n)) {
    x = spectrum_of_pairs(&t, x);
  } else if (kind != TN_FFT_REAL_INVERSE) {
    x = tn_slice_dim(graph, transform_dim(&t, x, last), last, 0, shape.at[last]);
  }
  for (int i = 1; i < lengths.count; i++) x = transform_dim(&t, x, last - i);
  if (is_forward) return x;
  tn_id factor = tn_scalar(graph, real, 1 / (double)tn_ints_product(lengths));
  if (kind == TN_FFT_INVERSE) return scale_parts(graph, x, factor, factor);
  return tn_mul(graph, (is_halved(n) ? signal_of_pairs : signal_of_half)(&t, x, n), factor);
}

bool tn_expand_fft(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  out_results[0] = expand(rewriter->graph, rewriter->context, node);
  return true;
}
