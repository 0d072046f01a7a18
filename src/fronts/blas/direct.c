/* Ops that are too small to repay a plan, as plain loops on the caller's thread. They take the tensors that the
 * routines describe, mean what ops.h says, and compute in double precision. */
#include <math.h>
#include <string.h>

#include "fronts/blas/blas.h"

static bool is_zero(tn_factor x) { return x.real == 0 && x.imag == 0 && !x.tensor; }
static tn_factor conjugate(tn_factor x) { return (tn_factor){x.real, -x.imag, NULL}; }
static tn_factor plus(tn_factor x, tn_factor y) { return (tn_factor){x.real + y.real, x.imag + y.imag, NULL}; }

/* A real factor scales each part alone, so that an infinity in one makes no NaN in the other. */
static tn_factor times(tn_factor x, tn_factor y) {
  if (x.imag == 0) return (tn_factor){x.real * y.real, y.imag == 0 ? 0 : x.real * y.imag, NULL};
  return (tn_factor){x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real, NULL};
}

static tn_factor over(tn_factor x, tn_factor y) {
  double size = y.imag == 0 ? y.real : hypot(y.real, y.imag);
  if (y.imag != 0) x = times((tn_factor){y.real / size, -y.imag / size, NULL}, x);
  return (tn_factor){x.real / size, x.imag / size, NULL};
}

/* A vector is one column. */
static int64_t position(const tn_tensor *x, int64_t row, int64_t col) {
  return x->offset + row * x->strides[0] + col * x->strides[1];
}

static bool is_stored(const tn_tensor *x, int64_t row, int64_t col) {
  return !(x->flags & TN_TENSOR_LOWER && col > row) && !(x->flags & TN_TENSOR_UPPER && col < row);
}

/* tn_blas_load, for only these four types and so without its calls. Memory need not be aligned. */
static tn_factor load(const tn_tensor *x, int64_t position) {
  float singles[2] = {0};
  double doubles[2] = {0};
  const char *data = x->data;
  if (x->dtype == TN_F32) memcpy(singles, data + 4 * position, 4);
  if (x->dtype == TN_C64) memcpy(singles, data + 8 * position, 8);
  if (x->dtype == TN_F32 || x->dtype == TN_C64) return (tn_factor){singles[0], singles[1], NULL};
  if (x->dtype == TN_F64) memcpy(doubles, data + 8 * position, 8);
  if (x->dtype == TN_C128) memcpy(doubles, data + 16 * position, 16);
  return (tn_factor){doubles[0], doubles[1], NULL};
}

static inline tn_factor get(const tn_tensor *x, int64_t row, int64_t col) {
  if (x->flags & TN_TENSOR_UNIT_DIAGONAL && row == col) return (tn_factor){.real = 1};
  bool is_mirrored = !is_stored(x, row, col), is_hermitian = x->flags & TN_TENSOR_HERMITIAN;
  tn_factor value = load(x, is_mirrored ? position(x, col, row) : position(x, row, col));
  if (is_hermitian && row == col) value.imag = 0;
  return (is_hermitian && is_mirrored) != !!(x->flags & TN_TENSOR_CONJUGATED) ? conjugate(value) : value;
}

static void put(const tn_tensor *x, int64_t row, int64_t col, tn_factor value) {
  if (x->flags & TN_TENSOR_HERMITIAN && row == col) value.imag = 0;
  tn_blas_store(x->dtype, x->data, position(x, row, col), value);
}

static tn_factor term(tn_factor factor, const tn_tensor *x, int64_t row, int64_t col) {
  return is_zero(factor) ? (tn_factor){-0.0, -0.0, NULL} : times(factor, get(x, row, col));
}

static tn_factor sum_of_products(const tn_tensor *a, const tn_tensor *b, int64_t row, int64_t col, int64_t first,
                                 int64_t end) {
  tn_factor sum = {0};
  for (int64_t k = first; k < end; k++)
    sum = plus(sum, times(a->rank == 1 ? get(a, k, 0) : get(a, row, k), get(b, k, col)));
  return sum;
}

/* `d` may be `b` if `a` is a triangle: each row is written after its last use. */
void tn_blas_matmul_directly(const tn_matmul_args *args) {
  const tn_tensor *a = args->a, *d = args->d;
  int triangle = a->flags & (TN_TENSOR_SYMMETRIC | TN_TENSOR_HERMITIAN) ? 0 : a->flags;
  int64_t rows = d->rank > 0 ? d->shape[0] : 1, cols = d->rank > 1 ? d->shape[1] : 1;
  for (int64_t col = 0; col < cols; col++) {
    for (int64_t i = 0; i < rows; i++) {
      int64_t row = triangle & TN_TENSOR_LOWER ? rows - 1 - i : i;
      if (!is_stored(d, row, col)) continue;
      tn_factor sum = sum_of_products(a, args->b, row, col, triangle & TN_TENSOR_UPPER ? row : 0,
                                      triangle & TN_TENSOR_LOWER ? row + 1 : args->b->shape[0]);
      put(d, row, col, plus(times(args->alpha, sum), term(args->beta, d, row, col)));
    }
  }
}

void tn_blas_solve_directly(const tn_tensor *a, tn_factor alpha, const tn_tensor *b) {
  bool is_lower = a->flags & TN_TENSOR_LOWER;
  int64_t rows = b->shape[0];
  for (int64_t col = 0; col < b->shape[1]; col++) {
    for (int64_t i = 0; i < rows; i++) {
      int64_t row = is_lower ? i : rows - 1 - i;
      tn_factor known = sum_of_products(a, b, row, col, is_lower ? 0 : row + 1, is_lower ? row : rows);
      tn_factor rest = plus(term(alpha, b, row, col), (tn_factor){-known.real, -known.imag, NULL});
      put(b, row, col, over(rest, get(a, row, row)));
    }
  }
}

void tn_blas_axpby_directly(tn_factor alpha, const tn_tensor *x, tn_factor beta, const tn_tensor *y) {
  bool drops_both = is_zero(alpha) && is_zero(beta);
  for (int64_t i = 0; i < y->shape[0]; i++) {
    put(y, i, 0, drops_both ? (tn_factor){0} : plus(term(alpha, x, i, 0), term(beta, y, i, 0)));
  }
}

void tn_blas_rotate_directly(const tn_factor *h, const tn_tensor *x, const tn_tensor *y) {
  for (int64_t i = 0; i < y->shape[0]; i++) {
    tn_factor first = plus(term(h[0], x, i, 0), term(h[1], y, i, 0));
    put(y, i, 0, plus(term(h[2], x, i, 0), term(h[3], y, i, 0)));
    put(x, i, 0, first);
  }
}

void tn_blas_measure_directly(tn_measure_kind kind, const tn_tensor *x, const tn_tensor *result) {
  double total = 0, largest = -1;
  int64_t found = 0;
  for (int64_t i = 0; i < x->shape[0]; i++) {
    tn_factor value = get(x, i, 0);
    double size = fabs(value.real) + fabs(value.imag);
    total =
        kind == TN_MEASURE_NORM && !isnan(total + size) ? hypot(total, hypot(value.real, value.imag)) : total + size;
    if (isnan(largest) || size <= largest) continue;
    largest = size;
    found = i;
  }
  if (kind == TN_MEASURE_LARGEST) {
    *(int64_t *)result->data = found;
  } else {
    put(result, 0, 0, (tn_factor){.real = total});
  }
}
