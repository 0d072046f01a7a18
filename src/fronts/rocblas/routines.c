/* The routines. What each refuses, and what it returns at once, follows rocBLAS 4.4, and in the same order.
 *
 * A factor of zero means that an array is not read, and need not exist. So factors on the device are read back. */
#include <string.h>

#include "base/numbers.h"
#include "fronts/rocblas/call.h"
#include "graph/type.h"

enum { A = TN_AT_A, B = TN_AT_B, C = TN_AT_C, D = TN_AT_D, X = TN_AT_X, Y = TN_AT_Y, RESULT = TN_AT_RESULT };
enum { ALPHA, BETA };

static const tn_factor zero = {0}, one = {.real = 1};

static bool is_number(tn_factor factor, double number) { return factor.real == number && factor.imag == 0; }
static bool has(const tn_rocblas_call *call, int role) { return call->arrays[role].data != NULL; }

/* ---- Types ---- */

enum { GEMM = 1, AXPY = 2, SCAL = 4, ROT = 8, DOT = 16, NRM2 = 32, ALL = 63 };

/* What the `_ex` forms take: the type of the inputs, of the factors or else of the result, and of the arithmetic. */
static const struct {
  tn_dtype input, other, compute;
  int routines;
} combinations[] = {{TN_F16, TN_F16, TN_F16, GEMM | AXPY | SCAL | DOT},
                    {TN_F16, TN_F16, TN_F32, ALL},
                    {TN_F16, TN_F32, TN_F32, GEMM | AXPY | SCAL},
                    {TN_BF16, TN_BF16, TN_F32, ALL},
                    {TN_BF16, TN_F32, TN_F32, GEMM | AXPY | SCAL},
                    {TN_F32, TN_F32, TN_F32, ALL},
                    {TN_F32, TN_F64, TN_F64, DOT},
                    {TN_F64, TN_F64, TN_F64, ALL},
                    {TN_C64, TN_C64, TN_C64, ALL & ~NRM2},
                    {TN_C64, TN_F32, TN_C64, SCAL | ROT},
                    {TN_C64, TN_F32, TN_F32, NRM2},
                    {TN_C128, TN_C128, TN_C128, ALL & ~NRM2},
                    {TN_C128, TN_F64, TN_C128, SCAL | ROT},
                    {TN_C128, TN_F64, TN_F64, NRM2},
                    {TN_I8, TN_I32, TN_I32, GEMM}};

static rocblas_status check_types(const tn_rocblas_call *call, int routine) {
  if (!call->is_ex) return rocblas_status_success;
  const tn_rocblas_array *arrays = call->arrays;
  tn_dtype other = routine & (GEMM | DOT | NRM2) ? arrays[D].dtype : call->scalar_dtype;
  bool is_paired = (routine & (SCAL | NRM2) || arrays[A].dtype == arrays[B].dtype) &&
                   (routine != GEMM || arrays[C].dtype == arrays[D].dtype);
  for (size_t i = 0; is_paired && i < TN_COUNT_OF(combinations); i++) {
    if (combinations[i].routines & routine && combinations[i].input == arrays[A].dtype &&
        combinations[i].other == other && combinations[i].compute == call->compute_dtype) {
      return rocblas_status_success;
    }
  }
  return rocblas_status_not_implemented;
}

/* ---- Scalars ---- */

static rocblas_status read_scalar(const tn_rocblas_call *call, int which, int size_bytes, void *out_numbers) {
  if (!call->scalars[which]) return rocblas_status_invalid_pointer;
  if (call->has_device_scalars) return tn_rocblas_read(call, out_numbers, call->scalars[which], size_bytes);
  memcpy(out_numbers, call->scalars[which], (size_t)size_bytes);
  return rocblas_status_success;
}

static rocblas_status read_factor(tn_rocblas_call *call, int which, tn_dtype dtype) {
  double number[2];
  TN_ROCBLAS_TRY(read_scalar(call, which, tn_dtype_bytes(dtype), number));
  call->factors[which] = tn_blas_load(dtype, number, 0);
  return rocblas_status_success;
}

/* ---- Tensors ---- */

static void describe_vector(tn_rocblas_call *call, int role, int64_t length) {
  const tn_rocblas_array *array = &call->arrays[role];
  call->tensors[role] = tn_blas_vector(array->dtype, NULL, length, array->step_elems);
}

/* With a batch in front, a vector would be taken for a matrix. So in a matmul it is one, with a side of 1. */
static void describe_line(tn_rocblas_call *call, int role, int64_t rows, int64_t cols) {
  describe_vector(call, role, rows * cols);
  tn_tensor *line = &call->tensors[role];
  line->rank = 2;
  line->shape[0] = rows;
  line->shape[1] = cols;
  line->strides[1] = line->strides[0];
}

/* The matrix that is rows by cols once `trans` has been applied. Returns whether its leading dimension is enough. */
static bool describe_matrix(tn_rocblas_call *call, int role, int trans, int64_t rows, int64_t cols) {
  int64_t ld = call->arrays[role].step_elems;
  bool is_plain = trans == rocblas_operation_none;
  call->tensors[role] = (tn_tensor){.size = sizeof(tn_tensor),
                                    .dtype = call->arrays[role].dtype,
                                    .flags = trans == rocblas_operation_conjugate_transpose ? TN_TENSOR_CONJUGATED : 0,
                                    .rank = 2,
                                    .shape = {rows, cols},
                                    .strides = {is_plain ? 1 : ld, is_plain ? ld : 1}};
  return ld >= (is_plain ? rows : cols);
}

/* ---- Matmuls ---- */

static bool is_operation(int trans) {
  return trans >= rocblas_operation_none && trans <= rocblas_operation_conjugate_transpose;
}

static tn_status run_matmul(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                            tn_error *err) {
  tn_matmul_args args = {.size = sizeof args,
                         .a = &tensors[A],
                         .b = &tensors[B],
                         .c = tensors[C].size ? &tensors[C] : NULL,
                         .d = &tensors[D],
                         .alpha = call->factors[ALPHA],
                         .beta = call->factors[BETA],
                         .allows_tf32 = call->allows_tf32};
  return tn_matmul(stream, &args, err);
}

/* Once the tensors are described. Only the `_ex` forms have a `c` of their own. */
static rocblas_status multiply(tn_rocblas_call *call) {
  tn_tensor *tensors = call->tensors;
  TN_ROCBLAS_TRY(read_factor(call, BETA, call->scalar_dtype));
  if (tensors[B].shape[0] > 0) TN_ROCBLAS_TRY(read_factor(call, ALPHA, call->scalar_dtype));
  bool has_product = !is_number(call->factors[ALPHA], 0), has_c = call->is_ex && !is_number(call->factors[BETA], 0);
  if (!call->is_ex && !has_product && is_number(call->factors[BETA], 1)) return rocblas_status_success;
  if (!has(call, D) || (has_c && !has(call, C)) || (has_product && !(has(call, A) && has(call, B))))
    return rocblas_status_invalid_pointer;
  if (call->arrays[C].data == call->arrays[D].data && call->arrays[C].step_elems != call->arrays[D].step_elems)
    return rocblas_status_invalid_size;
  if (!has_product) tensors[A].shape[1] = tensors[B].shape[0] = 0;
  if (!has_c) tensors[C] = (tn_tensor){0};
  return tn_rocblas_run(call, run_matmul);
}

rocblas_status tn_rocblas_gemm(tn_rocblas_call *call) {
  enum { PACKS_BYTES = 1, ONLY_CHECKS_SOLUTION = 8 };
  int64_t m = call->m, n = call->n, k = call->k;
  if (!is_operation(call->trans_a) || !is_operation(call->trans_b)) return rocblas_status_invalid_value;
  bool fits = m >= 0 && n >= 0 && k >= 0 && call->batch_count >= 0 && describe_matrix(call, A, call->trans_a, m, k) &&
              describe_matrix(call, B, call->trans_b, k, n) && describe_matrix(call, D, rocblas_operation_none, m, n) &&
              (!call->is_ex || describe_matrix(call, C, rocblas_operation_none, m, n));
  if (!fits) return rocblas_status_invalid_size;
  if (m == 0 || n == 0 || call->batch_count == 0) return rocblas_status_success;
  if (call->is_ex) {
    const tn_rocblas_array *c = &call->arrays[C], *d = &call->arrays[D];
    if (c->data && c->data == d->data && c->dtype != d->dtype) return rocblas_status_invalid_value;
    TN_ROCBLAS_TRY(check_types(call, GEMM));
    if (call->flags & PACKS_BYTES && call->arrays[A].dtype == TN_I8) return rocblas_status_not_implemented;
    if (call->flags & ONLY_CHECKS_SOLUTION) return rocblas_status_success;
    call->scalar_dtype = call->compute_dtype;
  }
  return multiply(call);
}

/* x is `b`, and y is `d`. */
rocblas_status tn_rocblas_gemv(tn_rocblas_call *call) {
  if (!is_operation(call->trans_a)) return rocblas_status_invalid_value;
  bool is_plain = call->trans_a == rocblas_operation_none;
  int64_t rows = is_plain ? call->m : call->n, cols = is_plain ? call->n : call->m;
  const tn_rocblas_array *arrays = call->arrays;
  bool fits = rows >= 0 && cols >= 0 && call->batch_count >= 0 && describe_matrix(call, A, call->trans_a, rows, cols) &&
              arrays[A].step_elems > 0 && arrays[B].step_elems != 0 && arrays[D].step_elems != 0;
  if (!fits) return rocblas_status_invalid_size;
  if (rows == 0 || cols == 0 || call->batch_count == 0) return rocblas_status_success;
  describe_line(call, B, cols, 1);
  describe_line(call, D, rows, 1);
  return multiply(call);
}

/* ---- Routines that write vectors ---- */

static bool is_idle(const tn_rocblas_call *call) { return call->n <= 0 || call->batch_count <= 0; }

static tn_status run_axpy(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                          tn_error *err) {
  return tn_axpby(stream, &call->factors[ALPHA], &tensors[X], &one, &tensors[Y], err);
}

static tn_status run_rotation(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                              tn_error *err) {
  return tn_rotate(stream, call->factors, &tensors[X], &tensors[Y], err);
}

static rocblas_status run_on_vectors(tn_rocblas_call *call, tn_rocblas_op *op) {
  if (!has(call, X) || !has(call, Y)) return rocblas_status_invalid_pointer;
  describe_vector(call, X, call->n);
  describe_vector(call, Y, call->n);
  return tn_rocblas_run(call, op);
}

rocblas_status tn_rocblas_axpy(tn_rocblas_call *call) {
  if (is_idle(call)) return rocblas_status_success;
  TN_ROCBLAS_TRY(check_types(call, AXPY));
  TN_ROCBLAS_TRY(read_factor(call, ALPHA, call->scalar_dtype));
  return is_number(call->factors[ALPHA], 0) ? rocblas_status_success : run_on_vectors(call, run_axpy);
}

/* If y has an increment of 0, only the last element of x stays. */
static tn_status run_copy(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                          tn_error *err) {
  tn_tensor x = tensors[X], y = tensors[Y];
  if (y.strides[1] == 0) {
    x.offset = (int64_t)((uint64_t)x.offset + (uint64_t)(call->n - 1) * (uint64_t)x.strides[1]);
    x.shape[1] = y.shape[1] = 1;
  }
  return tn_axpby(stream, &one, &x, &zero, &y, err);
}

rocblas_status tn_rocblas_copy(tn_rocblas_call *call) {
  return is_idle(call) ? rocblas_status_success : run_on_vectors(call, run_copy);
}

/* Scaling by 0 is a multiplication too, and keeps a NaN. A tensor is the factor that says so. */
static tn_status run_scaling(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                             tn_error *err) {
  tn_tensor nought = tn_blas_scalar(TN_F32, &(float){0});
  tn_factor alpha = is_number(call->factors[ALPHA], 0) ? (tn_factor){.tensor = &nought} : call->factors[ALPHA];
  return tn_axpby(stream, &alpha, &tensors[X], &zero, &tensors[X], err);
}

rocblas_status tn_rocblas_scal(tn_rocblas_call *call) {
  if (is_idle(call) || call->arrays[X].step_elems <= 0) return rocblas_status_success;
  TN_ROCBLAS_TRY(check_types(call, SCAL));
  if (!has(call, X)) return rocblas_status_invalid_pointer;
  TN_ROCBLAS_TRY(read_factor(call, ALPHA, call->scalar_dtype));
  describe_vector(call, X, call->n);
  return is_number(call->factors[ALPHA], 1) ? rocblas_status_success : tn_rocblas_run(call, run_scaling);
}

/* A vector may be swapped with itself, as a pivot's row often is. */
static tn_status run_swap(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                          tn_error *err) {
  (void)call;
  const tn_tensor *x = &tensors[X], *y = &tensors[Y];
  bool is_same = x->data == y->data && x->offset == y->offset && x->strides[1] == y->strides[1] &&
                 (x->shape[0] == 1 || x->strides[0] == y->strides[0]);
  return is_same ? TN_OK : tn_rotate(stream, (const tn_factor[]){zero, one, one, zero}, x, y, err);
}

rocblas_status tn_rocblas_swap(tn_rocblas_call *call) {
  return is_idle(call) ? rocblas_status_success : run_on_vectors(call, run_swap);
}

/* (x, y) = (c x + s y, c y - conj(s) x). The cosine is real, or else only its real part counts. */
rocblas_status tn_rocblas_rot(tn_rocblas_call *call) {
  if (is_idle(call)) return rocblas_status_success;
  TN_ROCBLAS_TRY(check_types(call, ROT));
  TN_ROCBLAS_TRY(read_factor(call, 0, tn_dtype_part(call->scalar_dtype)));
  TN_ROCBLAS_TRY(read_factor(call, 1, call->scalar_dtype));
  call->factors[2] = (tn_factor){-call->factors[1].real, call->factors[1].imag, NULL};
  call->factors[3] = call->factors[0];
  return run_on_vectors(call, run_rotation);
}

rocblas_status tn_rocblas_rotm(tn_rocblas_call *call) {
  if (is_idle(call)) return rocblas_status_success;
  if (call->has_device_scalars && !(has(call, X) && has(call, Y))) return rocblas_status_invalid_pointer;
  double parameters[5];
  TN_ROCBLAS_TRY(read_scalar(call, 0, 5 * tn_dtype_bytes(call->scalar_dtype), parameters));
  if (!tn_blas_load_rotation(call->scalar_dtype, parameters, call->factors)) return rocblas_status_success;
  return run_on_vectors(call, run_rotation);
}

/* ---- Routines that set up a rotation, on the host ---- */

static rocblas_status set_up_rotation(const tn_rocblas_call *call, bool is_modified) {
  enum { ROTG_COSINE = 2, ROTMG_Y = 3, ROTMG_PARAMETERS = 4 };
  tn_dtype dtype = call->scalar_dtype;
  int count = is_modified ? 5 : 4, sizes_bytes[5];
  double copies[5][5];
  for (int i = 0; i < count; i++) {
    sizes_bytes[i] = tn_dtype_bytes(i == ROTG_COSINE ? tn_dtype_part(dtype) : dtype) * (i == ROTMG_PARAMETERS ? 5 : 1);
    TN_ROCBLAS_TRY(read_scalar(call, i, sizes_bytes[i], copies[i]));
  }
  const tn_blas_call typed = {.dtype = dtype};
  if (is_modified) {
    tn_blas_rotmg(&typed, copies[0], copies[1], copies[2], tn_blas_load(dtype, copies[ROTMG_Y], 0), copies[4]);
  } else if (dtype != tn_dtype_part(dtype) && is_number(tn_blas_load(dtype, copies[0], 0), 0)) {
    /* As in BLAS before LAPACK 3.10, r is b itself, where it would now be its magnitude. */
    memcpy(copies[0], copies[1], (size_t)sizes_bytes[0]);
    tn_blas_store(dtype, copies[ROTG_COSINE], 0, zero);
    tn_blas_store(dtype, copies[3], 0, one);
  } else {
    tn_blas_rotg(&typed, copies[0], copies[1], copies[2], copies[3]);
  }
  for (int i = 0; i < count; i++) {
    if (is_modified && i == ROTMG_Y) continue;
    if (call->has_device_scalars) {
      TN_ROCBLAS_TRY(tn_rocblas_write(call, call->scalars[i], copies[i], sizes_bytes[i]));
    } else {
      memcpy(call->scalars[i], copies[i], (size_t)sizes_bytes[i]);
    }
  }
  return rocblas_status_success;
}

rocblas_status tn_rocblas_rotg(tn_rocblas_call *call) { return set_up_rotation(call, false); }
rocblas_status tn_rocblas_rotmg(tn_rocblas_call *call) { return set_up_rotation(call, true); }

/* ---- Routines that give a number for each item. One on the device is written with no wait. ---- */

static tn_status run_clearing(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                              tn_error *err) {
  (void)call;
  return tn_axpby(stream, &zero, &tensors[RESULT], &zero, &tensors[RESULT], err);
}

/* Returns rocblas_status_continue if there is more to do. */
static rocblas_status start_results(tn_rocblas_call *call, int routine, bool are_zero) {
  tn_rocblas_array *result = &call->arrays[RESULT];
  if (!result->data) return rocblas_status_invalid_pointer;
  if (call->batch_count <= 0) return rocblas_status_success;
  TN_ROCBLAS_TRY(check_types(call, routine));
  result->is_on_host = !call->has_device_scalars;
  call->tensors[RESULT] = tn_blas_scalar(result->dtype, NULL);
  if (are_zero) return tn_rocblas_run(call, run_clearing);
  return has(call, X) && (routine != DOT || has(call, Y)) ? rocblas_status_continue : rocblas_status_invalid_pointer;
}

static rocblas_status dot(tn_rocblas_call *call, int x_flags) {
  if (call->batch_count <= 0) return rocblas_status_success;
  rocblas_status status = start_results(call, DOT, call->n <= 0);
  if (status != rocblas_status_continue) return status;
  describe_line(call, X, 1, call->n);
  describe_line(call, Y, call->n, 1);
  describe_line(call, RESULT, 1, 1);
  call->tensors[X].flags = x_flags;
  call->factors[ALPHA] = one;
  call->allows_tf32 = false;
  return tn_rocblas_run(call, run_matmul);
}

rocblas_status tn_rocblas_dotu(tn_rocblas_call *call) { return dot(call, 0); }
rocblas_status tn_rocblas_dotc(tn_rocblas_call *call) { return dot(call, TN_TENSOR_CONJUGATED); }

/* rocBLAS counts positions from 1. */
static tn_status run_measure(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                             tn_error *err) {
  TN_TRY(tn_measure(stream, call->measure, &tensors[X], &tensors[RESULT], err));
  if (call->measure <= TN_MEASURE_NORM) return TN_OK;
  tn_tensor first = tn_blas_scalar(TN_I32, &(int32_t){1});
  return tn_axpby(stream, &one, &first, &one, &tensors[RESULT], err);
}

static rocblas_status measure(tn_rocblas_call *call, tn_measure_kind kind) {
  rocblas_status status = start_results(call, NRM2, call->n <= 0 || call->arrays[X].step_elems <= 0);
  if (status != rocblas_status_continue) return status;
  describe_vector(call, X, call->n);
  call->measure = kind;
  return tn_rocblas_run(call, run_measure);
}

rocblas_status tn_rocblas_asum(tn_rocblas_call *call) { return measure(call, TN_MEASURE_SUM); }
rocblas_status tn_rocblas_nrm2(tn_rocblas_call *call) { return measure(call, TN_MEASURE_NORM); }
rocblas_status tn_rocblas_iamax(tn_rocblas_call *call) { return measure(call, TN_MEASURE_LARGEST); }
rocblas_status tn_rocblas_iamin(tn_rocblas_call *call) { return measure(call, TN_MEASURE_SMALLEST); }
