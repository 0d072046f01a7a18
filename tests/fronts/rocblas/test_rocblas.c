/* A program written against rocBLAS's and HIP's own headers. It runs on any HIP runtime. The double's kernels do not
 * run, so there it checks statuses and streams; linked with on_cpu.c, it checks every value too.
 *
 * The numbers are small and whole, so every result but a norm is exact. Arrays are compared whole, gaps and all. */
#define __HIP_PLATFORM_AMD__ /* NOLINT(bugprone-reserved-identifier): the header asks for it */
#include <complex.h>
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <rocblas/rocblas.h>

#include "graph/type.h"
#include "support/doubles/card.h"
#include "support/support.h"

#define assert_status(call, name) assert_string_equal(rocblas_status_to_string(call), "rocblas_status_" #name)
#define assert_success(call) assert_status(call, success)

/* Calls the routine for that type. */
#define BY_TYPE(dtype, s, d, c, z, ...)                                 \
  assert_success((dtype) == TN_F32   ? rocblas_##s(handle, __VA_ARGS__) \
                 : (dtype) == TN_F64 ? rocblas_##d(handle, __VA_ARGS__) \
                 : (dtype) == TN_C64 ? rocblas_##c(handle, __VA_ARGS__) \
                                     : rocblas_##z(handle, __VA_ARGS__))
#define TYPED(dtype, stem, ...) BY_TYPE(dtype, s##stem, d##stem, c##stem, z##stem, __VA_ARGS__)

#define N rocblas_operation_none
#define T rocblas_operation_transpose
#define H rocblas_operation_conjugate_transpose

enum { COUNT = 320, MOST_ARRAYS = 64, BATCH = 3, STRIDE = 100 };
typedef double complex number;

typedef struct {
  tn_dtype dtype;
  bool is_on_host;
  void *data;
  number at[COUNT]; /* what it should hold */
} array;

static const tn_dtype dtypes[] = {TN_F32, TN_F64, TN_C64, TN_C128};
static card_double_state *card; /* NULL on a real runtime */
static rocblas_handle handle;
static hipStream_t stream;
static array arrays[MOST_ARRAYS];
static int array_count;

/* ---- Arrays ---- */

static bool is_complex(tn_dtype dtype) { return tn_dtype_part(dtype) != dtype; }
static void *element(const array *a, int position) { return (char *)a->data + position * tn_dtype_bytes(a->dtype); }

static void publish(array *a) {
  char bytes[sizeof a->at], *next = a->is_on_host ? a->data : bytes;
  tn_dtype part = tn_dtype_part(a->dtype);
  for (int i = 0; i < COUNT; i++) {
    for (int which = 0; which <= is_complex(a->dtype); which++, next += tn_dtype_bytes(part)) {
      uint64_t bits = tn_dtype_encode(part, which ? cimag(a->at[i]) : creal(a->at[i]));
      memcpy(next, &bits, (size_t)tn_dtype_bytes(part));
    }
  }
  if (!a->is_on_host) assert_success(rocblas_set_vector(COUNT, tn_dtype_bytes(a->dtype), bytes, 1, a->data, 1));
}

static array *create_in(bool is_on_host, tn_dtype dtype) {
  static unsigned state = 1;
  assert_true(array_count < MOST_ARRAYS);
  array *a = &arrays[array_count++];
  *a = (array){dtype, is_on_host, .data = is_on_host ? malloc(sizeof a->at) : NULL};
  if (!is_on_host) assert_int_equal(hipMalloc(&a->data, sizeof a->at), hipSuccess);
  for (int i = 0; i < COUNT; i++) {
    state = state * 1664525 + 1013904223;
    a->at[i] = (int)(state >> 24) % 7 - 3 + (is_complex(dtype) ? (int)(state >> 16 & 255) % 7 - 3 : 0) * I;
  }
  publish(a);
  return a;
}

static array *create(tn_dtype dtype) { return create_in(false, dtype); }

/* Scalars and results, where the pointer mode has them. The first two are 2 + i and -3 - 2i, or their real parts. */
static array *create_scalars(tn_dtype dtype) {
  rocblas_pointer_mode mode;
  assert_success(rocblas_get_pointer_mode(handle, &mode));
  array *a = create_in(mode == rocblas_pointer_mode_host, dtype);
  a->at[0] = 2 + is_complex(dtype) * I;
  a->at[1] = -3 - is_complex(dtype) * 2 * I;
  publish(a);
  return a;
}

/* An array on the device of the addresses of those elements. */
static void *point_to(const array *a, const int *positions) {
  void *addresses[BATCH], *copy = create(TN_I64)->data;
  for (int i = 0; i < BATCH; i++) addresses[i] = element(a, positions[i]);
  assert_success(rocblas_set_vector(BATCH, sizeof(void *), addresses, 1, copy, 1));
  return copy;
}

static void check_within(const array *a, double tolerance) {
  char bytes[sizeof a->at], *next = a->is_on_host ? a->data : bytes;
  if (!a->is_on_host)
    assert_success(rocblas_get_vector_async(COUNT, tn_dtype_bytes(a->dtype), a->data, 1, bytes, 1, stream));
  assert_int_equal(hipStreamSynchronize(stream), hipSuccess);
  tn_dtype part = tn_dtype_part(a->dtype);
  for (int i = 0; (!card || TN_IS_ON_CPU) && i < COUNT; i++) {
    for (int which = 0; which <= is_complex(a->dtype); which++, next += tn_dtype_bytes(part)) {
      uint64_t bits = 0;
      memcpy(&bits, next, (size_t)tn_dtype_bytes(part));
      double found = tn_dtype_decode(part, bits), expected = which ? cimag(a->at[i]) : creal(a->at[i]);
      if (!(fabs(found - expected) <= tolerance * fabs(expected)) && !(isnan(found) && isnan(expected)))
        fail_msg("element %d of %s is %g, not %g", i, tn_dtypes[a->dtype].name, found, expected);
    }
  }
}

static void check(const array *a) { check_within(a, 0); }

static int free_arrays(void **state) {
  (void)state;
  for (; array_count > 0; array_count--) {
    array *a = &arrays[array_count - 1];
    if (a->is_on_host) free(a->data);
    if (!a->is_on_host && hipFree(a->data) != hipSuccess) return -1;
  }
  return rocblas_set_pointer_mode(handle, rocblas_pointer_mode_host);
}

/* Of the four types, the first and the last have their scalars on the device. */
static tn_dtype start_type(int which) {
  free_arrays(NULL);
  assert_success(rocblas_set_pointer_mode(handle, which % 3 ? rocblas_pointer_mode_host : rocblas_pointer_mode_device));
  return dtypes[which];
}

/* ---- Products ---- */

enum { ROWS = 5, COLS = 7, DEPTH = 6, LD = 9 };

static number entry(const number *matrix, rocblas_operation trans, int i, int j) {
  return trans == N ? matrix[i + j * LD] : trans == T ? matrix[j + i * LD] : conj(matrix[j + i * LD]);
}

static void multiply(const array *factors, rocblas_operation trans_a, rocblas_operation trans_b, const number *a,
                     const number *b, const number *c, number *d) {
  for (int i = 0; i < ROWS; i++) {
    for (int j = 0; j < COLS; j++) {
      number sum = 0;
      for (int k = 0; k < DEPTH; k++) sum += entry(a, trans_a, i, k) * entry(b, trans_b, k, j);
      d[i + j * LD] = factors->at[0] * sum + factors->at[1] * c[i + j * LD];
    }
  }
}

static void gemm_in_each_form(void **state) {
  (void)state;
  const rocblas_operation transposes[] = {N, N, T, H, H, N};
  const int even[BATCH] = {0, STRIDE, 2 * STRIDE}, uneven[BATCH] = {201, 0, 103};
  for (int which = 0; which < 4; which++) {
    tn_dtype dtype = start_type(which);
    rocblas_operation ta = transposes[which], tb = transposes[which + 1];
    array *a = create(dtype), *b = create(dtype), *c = create(dtype), *factors = create_scalars(dtype);
    void *alpha = factors->data, *beta = element(factors, 1);
    TYPED(dtype, gemm, ta, tb, ROWS, COLS, DEPTH, alpha, a->data, LD, b->data, LD, beta, c->data, LD);
    multiply(factors, ta, tb, a->at, b->at, c->at, c->at);
    check(c);

    TYPED(dtype, gemm_strided_batched, ta, tb, ROWS, COLS, DEPTH, alpha, a->data, LD, 0, b->data, LD, STRIDE, beta,
          c->data, LD, STRIDE, BATCH);
    for (int i = 0; i < BATCH; i++) multiply(factors, ta, tb, a->at, b->at + even[i], c->at + even[i], c->at + even[i]);
    check(c);

    const int *at = which % 2 ? even : uneven;
    TYPED(dtype, gemm_batched, ta, tb, ROWS, COLS, DEPTH, alpha, point_to(a, even), LD, point_to(b, at), LD, beta,
          point_to(c, at), LD, BATCH);
    for (int i = 0; i < BATCH; i++)
      multiply(factors, ta, tb, a->at + even[i], b->at + at[i], c->at + at[i], c->at + at[i]);
    check(c);
  }
}

static void gemm_ex_mixes_types(void **state) {
  (void)state;
  const rocblas_datatype names[TN_DTYPE_COUNT] = {[TN_F16] = rocblas_datatype_f16_r,
                                                  [TN_BF16] = rocblas_datatype_bf16_r,
                                                  [TN_F32] = rocblas_datatype_f32_r,
                                                  [TN_I8] = rocblas_datatype_i8_r,
                                                  [TN_I32] = rocblas_datatype_i32_r};
  const tn_dtype cases[][3] = {
      {TN_F16, TN_F16, TN_F16}, {TN_BF16, TN_BF16, TN_F32}, {TN_F16, TN_F32, TN_F32}, {TN_I8, TN_I32, TN_I32}};
  const int at[BATCH] = {0, STRIDE, 2 * STRIDE};
  for (int which = 0; which < 4; which++) {
    start_type(which);
    array *a = create(cases[which][0]), *b = create(a->dtype), *c = create(cases[which][1]), *d = create(c->dtype);
    array *factors = create_scalars(cases[which][2]);
    void *alpha = factors->data, *beta = element(factors, 1);
    rocblas_datatype in = names[a->dtype], out = names[c->dtype], compute = names[factors->dtype];
    rocblas_gemm_algo algo = rocblas_gemm_algo_standard;
    int count = which < 2 ? BATCH : 1;
    assert_success(which == 0 ? rocblas_gemm_batched_ex(handle, T, N, ROWS, COLS, DEPTH, alpha, point_to(a, at), in, LD,
                                                        point_to(b, at), in, LD, beta, point_to(c, at), out, LD,
                                                        point_to(d, at), out, LD, BATCH, compute, algo, 0, 0)
                   : which == 1
                       ? rocblas_gemm_strided_batched_ex(handle, T, N, ROWS, COLS, DEPTH, alpha, a->data, in, LD,
                                                         STRIDE, b->data, in, LD, STRIDE, beta, c->data, out, LD,
                                                         STRIDE, d->data, out, LD, STRIDE, BATCH, compute, algo, 0, 0)
                       : rocblas_gemm_ex(handle, T, N, ROWS, COLS, DEPTH, alpha, a->data, in, LD, b->data, in, LD, beta,
                                         c->data, out, LD, d->data, out, LD, compute, algo, 0, 0));
    for (int i = 0; i < count; i++) multiply(factors, T, N, a->at + at[i], b->at + at[i], c->at + at[i], d->at + at[i]);
    check(c);
    check(d);
  }
}

static void gemv_walks_any_increment(void **state) {
  (void)state;
  for (int which = 0; which < 4; which++) {
    tn_dtype dtype = start_type(which);
    rocblas_operation trans = which % 2 ? H : N;
    int rows = trans == N ? ROWS : COLS, cols = trans == N ? COLS : ROWS;
    array *a = create(dtype), *x = create(dtype), *y = create(dtype), *factors = create_scalars(dtype);
    void *alpha = factors->data, *beta = element(factors, 1);
    TYPED(dtype, gemv, trans, ROWS, COLS, alpha, a->data, LD, x->data, -2, beta, y->data, 3);
    TYPED(dtype, gemv_strided_batched, trans, ROWS, COLS, alpha, element(a, STRIDE), LD, STRIDE, element(x, STRIDE), -2,
          STRIDE, beta, element(y, STRIDE), 3, STRIDE, BATCH - 1);
    for (int at = 0; at < BATCH * STRIDE; at += STRIDE) {
      for (int i = 0; i < rows; i++) {
        number sum = 0;
        for (int j = 0; j < cols; j++) sum += entry(a->at + at, trans, i, j) * x->at[at + 2 * (cols - 1 - j)];
        y->at[at + 3 * i] = factors->at[0] * sum + factors->at[1] * y->at[at + 3 * i];
      }
    }
    check(y);
  }
}

static void a_factor_of_zero_drops_its_term(void **state) {
  (void)state;
  start_type(0);
  array *nans = create(TN_F32), *x = create(TN_F32), *factors = create_scalars(TN_F32);
  for (int i = 0; i < COUNT; i++) nans->at[i] = NAN;
  factors->at[0] = 0;
  publish(nans);
  publish(factors);
  const float *zero = factors->data, *other = element(factors, 1);
  assert_success(rocblas_saxpy(handle, 4, zero, nans->data, 1, x->data, 1));
  assert_success(rocblas_sgemm(handle, N, N, 2, 2, 2, zero, nans->data, 2, NULL, 2, other, x->data, 2));
  assert_success(rocblas_sgemm(handle, N, N, 2, 2, 0, NULL, NULL, 2, NULL, 0, zero, nans->data, 2));
  assert_success(rocblas_sscal(handle, 8, zero, nans->data, 1));
  for (int i = 0; i < 4; i++) x->at[i] *= factors->at[1], nans->at[i] = 0;
  check(x);
  check(nans);
}

/* ---- Level 1 ---- */

enum { LENGTH = 11 };

/* x has an increment of 2, and y of -1. */
static void rotate(array *x, array *y, int at, number h11, number h12, number h21, number h22) {
  for (int i = 0; i < LENGTH; i++) {
    number *u = &x->at[at + 2 * i], *v = &y->at[at + LENGTH - 1 - i], old = *u;
    *u = h11 * old + h12 * *v;
    *v = h21 * old + h22 * *v;
  }
}

static void vectors_are_updated(void **state) {
  (void)state;
  const int at[BATCH] = {STRIDE, 0, 2 * STRIDE};
  for (int which = 0; which < 4; which++) {
    tn_dtype dtype = start_type(which);
    array *x = create(dtype), *y = create(dtype), *factors = create_scalars(dtype);
    number alpha = factors->at[0], sine = factors->at[1];
    TYPED(dtype, axpy_strided_batched, LENGTH, factors->data, x->data, 2, STRIDE, y->data, -1, STRIDE, BATCH);
    for (int i = 0; i < BATCH; i++) rotate(x, y, at[i], 1, 0, alpha, 1);
    TYPED(dtype, swap_batched, LENGTH, point_to(x, at), 2, point_to(y, at), -1, BATCH);
    for (int i = 0; i < BATCH; i++) rotate(x, y, at[i], 0, 1, 1, 0);
    TYPED(dtype, swap, LENGTH, x->data, 2, x->data, 2);
    TYPED(dtype, rot, LENGTH, x->data, 2, y->data, -1, factors->data, element(factors, 1));
    rotate(x, y, 0, creal(alpha), sine, -conj(sine), creal(alpha));
    TYPED(dtype, scal, LENGTH, factors->data, x->data, 2);
    rotate(x, y, 0, alpha, 0, 0, 1);
    TYPED(dtype, copy, LENGTH, element(x, STRIDE), 2, element(y, STRIDE), -1);
    rotate(x, y, STRIDE, 1, 0, 1, 0);
    TYPED(dtype, copy, LENGTH, x->data, 2, y->data, 0);
    y->at[0] = x->at[2 * (LENGTH - 1)];
    check(x);
    check(y);
  }
}

static void vectors_are_measured(void **state) {
  (void)state;
  for (int which = 0; which < 4; which++) {
    tn_dtype dtype = start_type(which);
    array *x = create(dtype), *y = create(dtype), *dots = create_scalars(dtype);
    array *sizes = create_scalars(tn_dtype_part(dtype)), *positions = create_scalars(TN_I32);
    BY_TYPE(dtype, sdot_strided_batched, ddot_strided_batched, cdotc_strided_batched, zdotc_strided_batched, LENGTH,
            x->data, 2, STRIDE, y->data, -1, STRIDE, BATCH, dots->data);
    BY_TYPE(dtype, sasum, dasum, scasum, dzasum, LENGTH, x->data, 2, sizes->data);
    BY_TYPE(dtype, snrm2, dnrm2, scnrm2, dznrm2, LENGTH, x->data, 2, element(sizes, 1));
    BY_TYPE(dtype, isamax, idamax, icamax, izamax, LENGTH, x->data, 2, positions->data);
    BY_TYPE(dtype, isamin, idamin, icamin, izamin, LENGTH, x->data, 2, element(positions, 1));
    BY_TYPE(dtype, isamax, idamax, icamax, izamax, LENGTH, NULL, -1, element(positions, 2));
    double most = -1, least = INFINITY, squares = 0;
    sizes->at[0] = positions->at[2] = dots->at[0] = dots->at[1] = dots->at[2] = 0;
    for (int i = 0; i < LENGTH; i++) {
      for (int j = 0; j < BATCH; j++)
        dots->at[j] += conj(x->at[j * STRIDE + 2 * i]) * y->at[j * STRIDE + LENGTH - 1 - i];
      double size = fabs(creal(x->at[2 * i])) + fabs(cimag(x->at[2 * i]));
      sizes->at[0] += size;
      squares += creal(x->at[2 * i] * conj(x->at[2 * i]));
      if (size > most) most = size, positions->at[0] = i + 1;
      if (size < least) least = size, positions->at[1] = i + 1;
    }
    sizes->at[1] = sqrt(squares);
    check(dots);
    check_within(sizes, sizes->dtype == TN_F32 ? FLT_EPSILON : DBL_EPSILON);
    check(positions);
  }
}

static void level_1_ex_mixes_types(void **state) {
  (void)state;
  const rocblas_datatype half = rocblas_datatype_f16_r, single = rocblas_datatype_f32_r;
  array *x = create(TN_F16), *y = create(TN_F16), *factors = create_scalars(TN_F32), *sum = create_scalars(TN_F16);
  assert_success(rocblas_axpy_ex(handle, LENGTH, factors->data, single, x->data, half, 2, y->data, half, -1, single));
  rotate(x, y, 0, 1, 0, factors->at[0], 1);
  assert_success(rocblas_dot_ex(handle, 1, x->data, half, 1, y->data, half, 1, sum->data, half, single));
  sum->at[0] = x->at[0] * y->at[0];
  check(y);
  check(sum);
  assert_status(rocblas_dot_ex(handle, 1, x->data, half, 1, y->data, single, 1, sum->data, half, single),
                not_implemented);
}

/* The first takes (3, 4) to (5, 0). The second takes (4, 2) to (5, 0), with the flag 0. */
static void rotations_are_set_up(void **state) {
  (void)state;
  for (int which = 0; which < 2; which++) {
    tn_dtype dtype = start_type(which);
    array *x = create(dtype), *y = create(dtype), *s = create_scalars(dtype);
    memcpy(s->at, (const number[]){3, 4, 9, 9, 1, 1, 4, 2, 9, 9, 9, 9, 9}, 13 * sizeof(number));
    publish(s);
    TYPED(dtype, rotg, element(s, 0), element(s, 1), element(s, 2), element(s, 3));
    BY_TYPE(dtype, srotmg, drotmg, srotmg, drotmg, element(s, 4), element(s, 5), element(s, 6), element(s, 7),
            element(s, 8));
    memcpy(s->at, (const number[]){5, 1 / 0.6, 0.6, 0.8, 0.8, 0.8, 5, 2, 0, 9, -0.5, 0.5, 9}, 13 * sizeof(number));
    check_within(s, dtype == TN_F32 ? FLT_EPSILON : DBL_EPSILON);
    BY_TYPE(dtype, srotm, drotm, srotm, drotm, LENGTH, x->data, 2, y->data, -1, element(s, 8));
    rotate(x, y, 0, 1, 0.5, -0.5, 1);
    check(x);
    check(y);
  }
}

static void rotations_of_zero_and_nan(void **state) {
  (void)state;
  rocblas_double_complex a = {0}, b = {3, 4}, sine;
  double cosine, d1 = NAN, d2 = 1, x = 1, parameters[5] = {0};
  assert_success(rocblas_zrotg(handle, &a, &b, &cosine, &sine));
  assert_true(a.x == 3 && a.y == 4 && cosine == 0 && sine.x == 1 && sine.y == 0);
  assert_success(rocblas_drotmg(handle, &d1, &d2, &x, &(double){1}, parameters));
  assert_true(isnan(d1) && isnan(x));
}

/* ---- The rest ---- */

static void arguments_are_checked_in_order(void **state) {
  (void)state;
  const float zero = 0, one = 1;
  float *p = create(TN_F32)->data, result;
  assert_status(rocblas_sgemm(NULL, 0, N, -1, 2, 2, NULL, p, 2, p, 2, NULL, p, 2), invalid_handle);
  assert_status(rocblas_sgemm(handle, 0, N, -1, 2, 2, NULL, p, 2, p, 2, NULL, p, 2), invalid_value);
  assert_status(rocblas_sgemm(handle, N, N, -1, 2, 2, NULL, p, 2, p, 2, NULL, p, 2), invalid_size);
  assert_status(rocblas_sgemm(handle, T, N, 0, 2, 3, NULL, p, 2, p, 3, NULL, p, 2), invalid_size);
  assert_success(rocblas_sgemm(handle, N, N, 0, 2, 2, NULL, NULL, 0, NULL, 2, NULL, NULL, 0));
  assert_success(rocblas_sgemm(handle, N, N, 2, 2, 2, &zero, NULL, 2, NULL, 2, &one, NULL, 2));
  assert_status(rocblas_sgemm(handle, N, N, 2, 2, 2, &one, p, 2, p, 2, NULL, p, 2), invalid_pointer);
  assert_status(rocblas_sgemm(handle, N, N, 2, 2, 2, &one, p, 2, NULL, 2, &one, p, 2), invalid_pointer);
  assert_status(rocblas_sgemm_batched(handle, N, N, 2, 2, 2, &one, NULL, 2, NULL, 2, &one, NULL, 2, -1), invalid_size);
  assert_status(rocblas_sgemv(handle, N, 2, 2, &one, p, 2, p, 0, &one, p, 1), invalid_size);
  assert_status(rocblas_sgemv(handle, N, 0, 2, &one, p, 0, p, 1, &one, p, 1), invalid_size);
  assert_success(rocblas_sgemv(handle, N, 2, 0, NULL, NULL, 2, NULL, 1, NULL, NULL, 1));
  assert_success(rocblas_saxpy(handle, -1, NULL, NULL, 1, NULL, 1));
  assert_status(rocblas_saxpy(handle, 2, &one, NULL, 1, p, 1), invalid_pointer);
  assert_status(rocblas_saxpy(handle, 2, &one, p, 1, p + 2, 0), invalid_value);
  assert_status(rocblas_snrm2(handle, 0, p, 1, NULL), invalid_pointer);
  assert_status(rocblas_sdot(handle, 2, p, 1, NULL, 1, &result), invalid_pointer);
  assert_status(rocblas_set_matrix(3, 2, 4, &result, 2, p, 3), invalid_size);

  const rocblas_datatype s = rocblas_datatype_f32_r, d = rocblas_datatype_f64_r;
#define GEMM_EX(b_type, c, ldd) \
  rocblas_gemm_ex(handle, N, N, 2, 2, 2, &one, p, s, 2, p, b_type, 2, &one, c, s, 2, p, s, ldd, s, 0, 0, 0)
  assert_status(GEMM_EX(d, p, 2), not_implemented);
  assert_status(GEMM_EX(s, NULL, 2), invalid_pointer);
  assert_status(GEMM_EX(s, p, 3), invalid_size);

  size_t size_bytes = 1;
  assert_success(rocblas_start_device_memory_size_query(handle));
  assert_status(rocblas_sscal(handle, 2, NULL, NULL, 1), size_unchanged);
  assert_success(rocblas_stop_device_memory_size_query(handle, &size_bytes));
  assert_int_equal(size_bytes, 0);
}

static void matrices_are_copied(void **state) {
  (void)state;
  const float sent[] = {1, 2, 3, 4, 5, 6}, expected[] = {1, 2, 0, 0, 4, 5};
  float received[6] = {0}, *p = create(TN_F32)->data;
  assert_success(rocblas_set_matrix(2, 2, sizeof(float), sent, 3, p, 5));
  assert_success(rocblas_get_matrix(2, 2, sizeof(float), p, 5, received, 4));
  assert_memory_equal(received, expected, sizeof expected);
}

static void the_version_starts_with_numbers(void **state) {
  (void)state;
  char text[64];
  size_t size_bytes;
  assert_success(rocblas_get_version_string_size(&size_bytes));
  assert_status(rocblas_get_version_string(text, size_bytes - 1), invalid_size);
  assert_success(rocblas_get_version_string(text, sizeof text));
  assert_true(strlen(text) + 1 == size_bytes && strstr(text, "4.4.0.") == text);
}

static void work_goes_on_the_stream_of_the_handle(void **state) {
  (void)state;
  if (!card) skip();
  const float one = 1;
  float *p = create(TN_F32)->data;
  double_object *ours = (double_object *)stream;
  ours->capturing = true;
  assert_status(rocblas_saxpy(handle, 4, &one, p, 1, p + 4, 1), not_implemented);
  ours->capturing = false;
  int before = card->launches;
  assert_success(rocblas_saxpy(handle, 4, &one, p, 1, p + 4, 1));
  bool has_launched_there = card->launches == before + 1 && ours->followed == card->launches;
  assert_true(has_launched_there || TN_IS_ON_CPU);
  assert_true(card->races == 0 && card->misuses == 0);
}

/* The stand-in is opened for one module alone, as Python would. It stays, so this comes last. */
static void a_real_library_gets_handles_of_its_own(void **state) {
  (void)state;
  void *library = dlopen(TN_ROCBLAS_DOUBLE, RTLD_NOW | RTLD_LOCAL);
  rocblas_status (*get_its_stream)(rocblas_handle, hipStream_t *) = dlsym(library, "rocblas_get_stream");
  rocblas_handle earlier = handle;
  hipStream_t seen;
  assert_success(rocblas_create_handle(&handle));
  assert_success(rocblas_set_stream(handle, stream));
  assert_success(get_its_stream(handle, &seen));
  assert_ptr_equal(seen, stream);
  gemv_walks_any_increment(NULL);
  assert_success(rocblas_destroy_handle(handle));
  handle = earlier;
  assert_status(get_its_stream(handle, &seen), invalid_handle);
  assert_success(rocblas_get_stream(handle, &seen));
}

static int start(void **state) {
  card = dlsym(RTLD_DEFAULT, "card_double");
  if (card && (scratch_home_create(state) != 0 || setenv("TENON_SELF_TEST", "0", 1) != 0)) return -1;
  /* No call needs these two, so their mistakes must not fail any. */
  if (setenv("TENON_SPILL_DIR", "/dev/null/spill", 1) != 0 || setenv("TENON_THREADS", "many", 1) != 0) return -1;
  return hipSetDevice(0) || hipStreamCreateWithFlags(&stream, hipStreamNonBlocking) || rocblas_create_handle(&handle) ||
         rocblas_set_stream(handle, stream);
}

static int finish(void **state) {
  return rocblas_destroy_handle(handle) || hipStreamDestroy(stream) || (card && scratch_home_destroy(state));
}

int main(void) {
#define TEST(name) cmocka_unit_test_teardown(name, free_arrays)
  const struct CMUnitTest tests[] = {TEST(gemm_in_each_form),
                                     TEST(gemm_ex_mixes_types),
                                     TEST(gemv_walks_any_increment),
                                     TEST(a_factor_of_zero_drops_its_term),
                                     TEST(vectors_are_updated),
                                     TEST(vectors_are_measured),
                                     TEST(level_1_ex_mixes_types),
                                     TEST(rotations_are_set_up),
                                     TEST(rotations_of_zero_and_nan),
                                     TEST(arguments_are_checked_in_order),
                                     TEST(matrices_are_copied),
                                     TEST(the_version_starts_with_numbers),
                                     TEST(work_goes_on_the_stream_of_the_handle),
                                     TEST(a_real_library_gets_handles_of_its_own)};
  return cmocka_run_group_tests(tests, start, finish);
}
