/* Vectors and single numbers, and the two routines that only set up a rotation, in double precision on the host. */
#include <math.h>
#include <string.h>

#include "fronts/blas/blas.h"
#include "graph/type.h"

tn_tensor tn_blas_vector(tn_dtype dtype, void *data, int64_t n, int64_t increment) {
  return (tn_tensor){.size = sizeof(tn_tensor),
                     .data = data,
                     .residence = TN_ON_HOST,
                     .dtype = dtype,
                     .rank = 1,
                     .offset = increment < 0 ? (int64_t)((1 - (uint64_t)n) * (uint64_t)increment) : 0,
                     .shape = {n},
                     .strides = {increment}};
}

tn_tensor tn_blas_scalar(tn_dtype dtype, void *data) {
  return (tn_tensor){.size = sizeof(tn_tensor), .data = data, .residence = TN_ON_HOST, .dtype = dtype};
}

static bool is_single(tn_dtype dtype) { return dtype == TN_F32 || dtype == TN_C64; }

tn_factor tn_blas_load(tn_dtype dtype, const void *numbers, int64_t position) {
  tn_dtype part = tn_dtype_part(dtype);
  int part_bytes = tn_dtype_bytes(part);
  const char *at = (const char *)numbers + position * tn_dtype_bytes(dtype);
  uint64_t real = 0, imag = 0;
  memcpy(&real, at, (size_t)part_bytes);
  if (part != dtype) memcpy(&imag, at + part_bytes, (size_t)part_bytes);
  return (tn_factor){tn_dtype_decode(part, real), tn_dtype_decode(part, imag), NULL};
}

void tn_blas_store(tn_dtype dtype, void *numbers, int64_t position, tn_factor number) {
  int64_t size_bytes = tn_dtype_size(dtype);
  const float singles[] = {(float)number.real, (float)number.imag};
  const double doubles[] = {number.real, number.imag};
  memcpy((char *)numbers + position * size_bytes, is_single(dtype) ? (const void *)singles : doubles,
         (size_t)size_bytes);
}

static void store_real(const tn_blas_call *call, void *numbers, int64_t position, double number) {
  tn_blas_store(is_single(call->dtype) ? TN_F32 : TN_F64, numbers, position, (tn_factor){.real = number});
}

/* r takes the sign of the larger of f and g. b gets one number from which c and s can be found again. */
static void set_up_real(const tn_blas_call *call, double f, double g, TN_PARAMETERS(TN_ROTG)) {
  bool f_is_larger = fabs(f) > fabs(g);
  double r = g == 0 ? f : copysign(hypot(f, g), f_is_larger ? f : g);
  double cosine = g == 0 ? 1 : f / r, sine = g == 0 ? 0 : g / r;
  store_real(call, a, 0, r);
  store_real(call, b, 0, f_is_larger || g == 0 ? sine : cosine != 0 ? 1 / cosine : 1);
  store_real(call, c, 0, cosine);
  store_real(call, s, 0, sine);
}

/* With u = f / |f|, or 1 if f is 0, and h the length of (f, g): c = |f| / h, s = u g* / h and r = u h. */
void tn_blas_rotg(const tn_blas_call *call, TN_PARAMETERS(TN_ROTG)) {
  tn_factor f = tn_blas_load(call->dtype, a, 0), g = tn_blas_load(call->dtype, b, 0);
  if (call->dtype == TN_F32 || call->dtype == TN_F64) {
    set_up_real(call, f.real, g.real, TN_ARGUMENTS(TN_ROTG));
    return;
  }
  double f_size = hypot(f.real, f.imag), g_size = hypot(g.real, g.imag), h = hypot(f_size, g_size);
  tn_factor u = {.real = 1}, sine = {0};
  if (f_size != 0) u = (tn_factor){f.real / f_size, f.imag / f_size, NULL};
  if (g_size != 0) {
    sine.real = u.real * (g.real / h) + u.imag * (g.imag / h);
    sine.imag = u.imag * (g.real / h) - u.real * (g.imag / h);
    tn_blas_store(call->dtype, a, 0, (tn_factor){u.real * h, u.imag * h, NULL});
  }
  store_real(call, c, 0, g_size == 0 ? 1 : f_size / h);
  tn_blas_store(call->dtype, s, 0, sine);
}

/* A modified rotation (Lawson, Hanson, Kincaid and Krogh, 1979): h takes (x, y) to (x', 0), under the weights d. */
typedef struct {
  double flag, h[2][2], d[2], x;
} modified;

static modified eliminate(double d1, double d2, double x, double y) {
  double first = d1 * x * x, second = d2 * y * y;
  if (fabs(first) > fabs(second)) {
    double above = d2 * y / (d1 * x), below = -y / x, u = 1 - above * below;
    if (u > 0) return (modified){0, {{1, above}, {below, 1}}, {d1 / u, d2 / u}, x * u};
  } else if (second >= 0 || isnan(second)) {
    double top = d1 * x / (d2 * y), bottom = x / y, u = 1 + top * bottom;
    return (modified){1, {{top, 1}, {-1, bottom}}, {d2 / u, d1 / u}, y * u};
  }
  return (modified){.flag = -1};
}

/* Keeps each weight between 2^-24 and 2^24, by moving factors of 2^12 into its row of h. */
static void rescale(modified *m) {
  for (int row = 0; row < 2; row++) {
    while (isfinite(m->d[row]) && m->d[row] != 0 && (fabs(m->d[row]) <= 0x1p-24 || fabs(m->d[row]) >= 0x1p24)) {
      double step = fabs(m->d[row]) < 1 ? 0x1p-12 : 0x1p12;
      m->flag = -1;
      m->d[row] /= step * step;
      m->h[row][0] *= step;
      m->h[row][1] *= step;
      if (row == 0) m->x *= step;
    }
  }
}

void tn_blas_rotmg(const tn_blas_call *call, TN_PARAMETERS(TN_ROTMG)) {
  double first = tn_blas_load(call->dtype, d1, 0).real, second = tn_blas_load(call->dtype, d2, 0).real;
  bool is_negative = first < 0; /* a NaN is not, and reaches the results */
  if (!is_negative && second * y.real == 0) {
    store_real(call, parameters, 0, -2);
    return;
  }
  modified m = {.flag = -1};
  if (!is_negative) m = eliminate(first, second, tn_blas_load(call->dtype, x, 0).real, y.real);
  rescale(&m);
  store_real(call, d1, 0, m.d[0]);
  store_real(call, d2, 0, m.d[1]);
  store_real(call, x, 0, m.x);
  store_real(call, parameters, 0, m.flag);
  for (int i = 0; i < 4; i++) {
    int row = i % 2, column = i / 2;
    if (m.flag < 0 || (m.flag == 0) == (row != column)) store_real(call, parameters, 1 + i, m.h[row][column]);
  }
}

/* They are a flag and the matrix by columns. A flag of 0 or 1 implies two of its entries, and -2 all. */
bool tn_blas_load_rotation(tn_dtype dtype, const void *parameters, tn_factor *out_h) {
  double flag = tn_blas_load(dtype, parameters, 0).real;
  for (int i = 0; flag != -2 && i < 4; i++) {
    int row = i / 2, column = i % 2;
    bool is_given = flag < 0 || (flag == 0) == (row != column);
    tn_factor implied = {.real = row > column ? -1 : 1};
    out_h[i] = is_given ? tn_blas_load(dtype, parameters, 1 + 2 * column + row) : implied;
  }
  return flag != -2;
}
