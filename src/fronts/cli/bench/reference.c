/* The matmul as plain loops in f64, which share nothing with the compiler, and the judgement of a result against it.
 *
 * An element may be off by one step of its own type, and by a share of the size of its terms. That share is a few
 * roundings times the root of K, since errors walk at random, plus the rounding of operands to tf32 where that
 * is allowed. The product of the row's and the column's norms bounds the size of the terms. Integers must be exact. */
#include <complex.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/numbers.h"
#include "base/os/system.h"
#include "base/os/thread.h"
#include "fronts/cli/bench/bench.h"
#include "fronts/cli/progress.h"

static const double ladder[] = {1e-5, 1e-4, 1e-3, 1e-2, 1e-1};

typedef struct {
  const tn_problem *problem;
  void *const *inputs;
  const void *result;
  tn_verdict *verdict;
  double share;
  double error_squares, reference_squares;
  double needed_rtols[TN_COUNT_OF(ladder)]; /* by atol */
} judge;

typedef struct {
  int64_t batch, row, col;
} position;

static double complex element(const tn_tensor *x, const void *data, position at) {
  const int64_t index[] = {at.batch, at.row, at.col};
  int64_t offset = 0;
  for (int d = 0; d < 3; d++) offset += x->shape[d] == 1 ? 0 : index[d] * x->strides[d];
  tn_dtype part = tn_dtype_part(x->dtype);
  if (part == x->dtype) return tn_dtype_decode(part, tn_elements_bits(data, part, offset));
  double imag = tn_dtype_decode(part, tn_elements_bits(data, part, 2 * offset + 1));
  return tn_dtype_decode(part, tn_elements_bits(data, part, 2 * offset)) +
         I * (x->flags & TN_TENSOR_CONJUGATED ? -imag : imag);
}

static double complex input(const judge *j, tn_bench_operand operand, position at, double if_absent) {
  const tn_tensor *x = &j->problem->operands[operand];
  return x->rank > 0 ? element(x, j->inputs[operand], at) : if_absent;
}

static double complex activate(tn_activation activation, double complex value) {
  double x = creal(value);
  if (activation == TN_ACTIVATION_NONE) return value;
  return activation == TN_ACTIVATION_RELU ? fmax(x, 0)
                                          : x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

/* ---- One element ---- */

static double rounded(tn_dtype dtype, double x) { return tn_dtype_decode(dtype, tn_dtype_encode(dtype, x)); }

static void compare_part(judge *j, position at, double found, double exact, double slack) {
  tn_dtype dtype = tn_dtype_part(j->problem->operands[TN_OPERAND_D].dtype);
  const tn_dtype_info *info = &tn_dtypes[dtype];
  double expected = rounded(dtype, exact), step = j->problem->arithmetic == TN_I32 ? 0 : 1;
  if (info->classes == TN_CLASS_FLOAT)
    step = ldexp(fmax(fabs(exact), ldexp(1, 1 - info->exponent_bias)), -info->mantissa_bits);
  /* Near the end of the type's range, either side of it will do. */
  double beyond = rounded(dtype, exact + copysign(slack, exact));
  if (!isfinite(found) && (found == beyond || (isnan(found) && isnan(beyond)))) return;
  if (!isfinite(expected)) expected = exact;
  double error = isnan(found) ? INFINITY : fabs(found - expected);
  j->error_squares += error * error;
  j->reference_squares += expected * expected;
  for (size_t i = 0; i < TN_COUNT_OF(ladder); i++)
    j->needed_rtols[i] = fmax(j->needed_rtols[i], (error - ladder[i]) / fabs(expected));
  if (error <= slack + step || j->verdict->wrong_count++ > 0) return;
  snprintf(j->verdict->first_wrong, sizeof j->verdict->first_wrong,
           "in matrix %" PRId64 ", row %" PRId64 ", column %" PRId64 " has %.9g and not %.9g", at.batch, at.row, at.col,
           found, expected);
}

static void compare(judge *j, position at, double complex sum, double term_bound) {
  const tn_problem *p = j->problem;
  double complex alpha =
      (p->alpha.real + I * p->alpha.imag) * input(j, TN_OPERAND_A_SCALE, at, 1) * input(j, TN_OPERAND_B_SCALE, at, 1);
  double complex added = (p->beta.real + I * p->beta.imag) *
                         input(j, p->operands[TN_OPERAND_C].rank > 0 ? TN_OPERAND_C : TN_OPERAND_D, at, 0);
  double complex bias = input(j, TN_OPERAND_BIAS, at, 0), scale = input(j, TN_OPERAND_D_SCALE, at, 1);
  double complex exact = scale * activate(p->activation, alpha * sum + added + bias);
  double complex found = element(&p->operands[TN_OPERAND_D], j->result, at);
  double slack = j->share * cabs(scale) * (cabs(alpha) * term_bound + cabs(added) + cabs(bias));
  compare_part(j, at, creal(found), creal(exact), slack);
  if (tn_dtype_is(p->operands[TN_OPERAND_D].dtype, TN_CLASS_COMPLEX))
    compare_part(j, at, cimag(found), cimag(exact), slack);
}

/* ---- Sums ---- */

/* A row of A or a column of B. */
typedef struct {
  double norm;
  double parts[]; /* the real ones, then the imaginary ones */
} line;

static void decode(const judge *j, tn_bench_operand operand, position at, int64_t k, line *out_line) {
  double squares = 0;
  for (int64_t i = 0; i < k; i++) {
    *(operand == TN_OPERAND_A ? &at.col : &at.row) = i;
    double complex x = input(j, operand, at, 0);
    out_line->parts[i] = creal(x);
    out_line->parts[k + i] = cimag(x);
    squares += creal(x) * creal(x) + cimag(x) * cimag(x);
  }
  out_line->norm = sqrt(squares);
}

static double dot(const double *x, const double *y, int64_t k) {
  double sum = 0;
  for (int64_t i = 0; i < k; i++) sum += x[i] * y[i];
  return sum;
}

static double complex multiply(const line *row, const line *col, int64_t k, bool is_complex) {
  const double *a = row->parts, *b = col->parts;
  if (!is_complex) return dot(a, b, k);
  return dot(a, b, k) - dot(a + k, b + k, k) + I * (dot(a, b + k, k) + dot(a + k, b, k));
}

/* `lines` has room for a column, and then for every row. */
static void compare_all(judge *j, char *lines, int64_t line_bytes) {
  const tn_tensor *a = &j->problem->operands[TN_OPERAND_A], *b = &j->problem->operands[TN_OPERAND_B];
  int64_t batch_count = a->shape[0], m = a->shape[1], k = a->shape[2], n = b->shape[2], shown_percent = -1;
  bool is_complex = tn_dtype_is(a->dtype, TN_CLASS_COMPLEX) || tn_dtype_is(b->dtype, TN_CLASS_COMPLEX);
  line *column = (line *)lines;
  char *rows = lines + line_bytes;
  for (position at = {0}; at.batch < batch_count; at.batch++) {
    for (at.row = 0; at.row < m; at.row++) decode(j, TN_OPERAND_A, at, k, (line *)(rows + at.row * line_bytes));
    for (at.col = 0; at.col < n; at.col++) {
      int64_t percent = (int64_t)(100 * (double)(at.batch * n + at.col) / (double)(batch_count * n));
      if (percent > shown_percent) tn_progress_show("verifying: %" PRId64 "%%", shown_percent = percent);
      decode(j, TN_OPERAND_B, at, k, column);
      for (at.row = 0; at.row < m; at.row++) {
        const line *row = (const line *)(rows + at.row * line_bytes);
        compare(j, at, multiply(row, column, k, is_complex), row->norm * column->norm);
      }
    }
  }
  tn_progress_clear();
}

static void conclude(const judge *j, tn_verdict *verdict) {
  verdict->norm_error = j->error_squares == 0 ? 0 : sqrt(j->error_squares / j->reference_squares);
  for (size_t a = 0; a < TN_COUNT_OF(ladder); a++) {
    for (size_t r = 0; r < TN_COUNT_OF(ladder); r++) {
      if (j->needed_rtols[a] > ladder[r]) continue;
      verdict->atol = ladder[a];
      verdict->rtol = ladder[r];
      return;
    }
  }
}

tn_status tn_bench_verify(const tn_problem *problem, void *const *inputs, const void *result, tn_error *err,
                          tn_verdict *out_verdict) {
  const int64_t *shape = problem->operands[TN_OPERAND_A].shape;
  int64_t line_bytes = (int64_t)sizeof(line) + 2 * shape[2] * (int64_t)sizeof(double),
          size_bytes = (shape[1] + 1) * line_bytes;
  void *lines;
  TN_TRY(tn_elements_map(size_bytes, err, &lines));
  *out_verdict = (tn_verdict){.atol = NAN, .rtol = NAN};
  judge j = {.problem = problem, .inputs = inputs, .result = result, .verdict = out_verdict};
  if (problem->arithmetic != TN_I32)
    j.share = ldexp(4 * (sqrt((double)shape[2]) + 4), -tn_dtypes[problem->arithmetic].mantissa_bits);
  if (problem->allows_tf32 && problem->arithmetic == TN_F32) j.share += 0x1p-9;
  int64_t began_ns = tn_now_ns();
  compare_all(&j, lines, line_bytes);
  out_verdict->reference_us = (double)tn_max(tn_now_ns() - began_ns, 1) / 1e3;
  conclude(&j, out_verdict);
  tn_system_unmap(lines, size_bytes);
  return TN_OK;
}
