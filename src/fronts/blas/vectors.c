/* Level 1. These routines report no errors: a length or an increment that makes no sense leaves everything as it is. */
#include "fronts/blas/blas.h"

static const tn_factor zero = {0}, one = {.real = 1};

/* Routines that write vectors. */

typedef struct {
  tn_tensor x, y;
  tn_factor factors[4];
} combination;

static tn_status run_axpby(const tn_stream *stream, const void *args, tn_error *err) {
  const combination *c = args;
  return tn_axpby(stream, &c->factors[0], &c->x, &c->factors[1], &c->y, err);
}

static tn_status run_rotation(const tn_stream *stream, const void *args, tn_error *err) {
  const combination *c = args;
  return tn_rotate(stream, c->factors, &c->x, &c->y, err);
}

static void axpby_directly(const void *args) {
  const combination *c = args;
  tn_blas_axpby_directly(c->factors[0], &c->x, c->factors[1], &c->y);
}

static void rotate_directly(const void *args) {
  const combination *c = args;
  tn_blas_rotate_directly(c->factors, &c->x, &c->y);
}

/* With an increment of 0, a vector that is written changes at every step, so the steps are taken one by one. */
static void combine(const tn_blas_call *call, bool rotates, combination c, TN_PARAMETERS(TN_TWO)) {
  c.x = tn_blas_vector(call->dtype, x, n, incx);
  c.y = tn_blas_vector(call->dtype, y, n, incy);
  if (incy == 0 || (rotates && incx == 0)) c.x.shape[0] = c.y.shape[0] = 1;
  for (int64_t done = 0; done < n; done += c.y.shape[0], c.x.offset += incx, c.y.offset += incy) {
    tn_blas_run(call, &(tn_blas_op){rotates ? run_rotation : run_axpby,
                                    rotates ? rotate_directly : axpby_directly,
                                    &c,
                                    {c.y.shape[0], 1, 1},
                                    &c.y});
  }
}

void tn_blas_axpby(const tn_blas_call *call, TN_PARAMETERS(TN_AXPBY)) {
  combine(call, false, (combination){.factors = {alpha, beta}}, TN_ARGUMENTS(TN_TWO));
}

void tn_blas_axpy(const tn_blas_call *call, TN_PARAMETERS(TN_AXPY)) {
  if (alpha.real != 0 || alpha.imag != 0) tn_blas_axpby(call, n, alpha, x, incx, one, y, incy);
}

void tn_blas_copy(const tn_blas_call *call, TN_PARAMETERS(TN_TWO)) {
  tn_blas_axpby(call, n, one, x, incx, zero, y, incy);
}

/* Scaling by 0 is a multiplication too, and keeps a NaN. A tensor is the factor that says so. */
void tn_blas_scal(const tn_blas_call *call, TN_PARAMETERS(TN_SCAL)) {
  float nought = 0;
  tn_tensor factor = tn_blas_scalar(TN_F32, &nought);
  if (alpha.real == 0 && alpha.imag == 0) alpha.tensor = &factor;
  if (incx > 0) tn_blas_axpby(call, n, alpha, x, incx, zero, x, incx);
}

/* A vector may be swapped with itself, as a pivot's row often is. */
void tn_blas_swap(const tn_blas_call *call, TN_PARAMETERS(TN_TWO)) {
  if (x != y || incx != incy)
    combine(call, true, (combination){.factors = {zero, one, one, zero}}, TN_ARGUMENTS(TN_TWO));
}

void tn_blas_rot(const tn_blas_call *call, TN_PARAMETERS(TN_ROT)) {
  combine(call, true, (combination){.factors = {c, s, {.real = -s.real}, c}}, TN_ARGUMENTS(TN_TWO));
}

void tn_blas_rotm(const tn_blas_call *call, TN_PARAMETERS(TN_ROTM)) {
  combination c = {0};
  if (tn_blas_load_rotation(call->dtype, parameters, c.factors)) combine(call, true, c, TN_ARGUMENTS(TN_TWO));
}

/* Routines that return a number. */

static tn_factor dot(const tn_blas_call *call, tn_dtype sum_dtype, int x_flags, TN_PARAMETERS(TN_TWO)) {
  double sum[2];
  if (n <= 0) return zero;
  tn_tensor a = tn_blas_vector(call->dtype, x, n, incx), b = tn_blas_vector(call->dtype, y, n, incy);
  tn_tensor d = tn_blas_scalar(sum_dtype, sum);
  a.flags = x_flags;
  tn_blas_multiply(call, (tn_matmul_args){.a = &a, .b = &b, .d = &d, .alpha = one});
  return tn_blas_load(sum_dtype, sum, 0);
}

tn_factor tn_blas_dotu(const tn_blas_call *call, TN_PARAMETERS(TN_TWO)) {
  return dot(call, call->dtype, 0, TN_ARGUMENTS(TN_TWO));
}

tn_factor tn_blas_dotc(const tn_blas_call *call, TN_PARAMETERS(TN_TWO)) {
  return dot(call, call->dtype, TN_TENSOR_CONJUGATED, TN_ARGUMENTS(TN_TWO));
}

tn_factor tn_blas_dsdot(const tn_blas_call *call, TN_PARAMETERS(TN_TWO)) {
  return dot(call, TN_F64, 0, TN_ARGUMENTS(TN_TWO));
}

tn_factor tn_blas_sdsdot(const tn_blas_call *call, TN_PARAMETERS(TN_AXPY)) {
  return (tn_factor){.real = alpha.real + tn_blas_dsdot(call, TN_ARGUMENTS(TN_TWO)).real};
}

typedef struct {
  tn_measure_kind kind;
  tn_tensor x, result;
} measurement;

static tn_status run_measurement(const tn_stream *stream, const void *args, tn_error *err) {
  const measurement *m = args;
  return tn_measure(stream, m->kind, &m->x, &m->result, err);
}

static void measure_directly(const void *args) {
  const measurement *m = args;
  tn_blas_measure_directly(m->kind, &m->x, &m->result);
}

static void measure(const tn_blas_call *call, tn_measure_kind kind, tn_tensor result, TN_PARAMETERS(TN_ONE)) {
  measurement m = {kind, tn_blas_vector(call->dtype, x, n, incx), result};
  tn_blas_run(call, &(tn_blas_op){run_measurement, measure_directly, &m, {n, 1, 1}, &m.result});
}

static tn_factor measure_size(const tn_blas_call *call, tn_measure_kind kind, TN_PARAMETERS(TN_ONE)) {
  double size;
  tn_dtype part = call->dtype == TN_F32 || call->dtype == TN_C64 ? TN_F32 : TN_F64;
  measure(call, kind, tn_blas_scalar(part, &size), TN_ARGUMENTS(TN_ONE));
  return tn_blas_load(part, &size, 0);
}

tn_factor tn_blas_asum(const tn_blas_call *call, TN_PARAMETERS(TN_ONE)) {
  return n > 0 && incx > 0 ? measure_size(call, TN_MEASURE_SUM, TN_ARGUMENTS(TN_ONE)) : zero;
}

tn_factor tn_blas_nrm2(const tn_blas_call *call, TN_PARAMETERS(TN_ONE)) {
  return n > 0 ? measure_size(call, TN_MEASURE_NORM, TN_ARGUMENTS(TN_ONE)) : zero;
}

/* Fortran counts from 1, and CBLAS from 0. */
tn_factor tn_blas_iamax(const tn_blas_call *call, TN_PARAMETERS(TN_ONE)) {
  int64_t position = 0;
  if (n <= 0 || incx <= 0) return zero;
  measure(call, TN_MEASURE_LARGEST, tn_blas_scalar(TN_I64, &position), TN_ARGUMENTS(TN_ONE));
  return (tn_factor){.real = (double)(position + !call->is_cblas)};
}
