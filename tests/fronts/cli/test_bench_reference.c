/* `tenon bench --verify` must notice a wrong result, which no working device gives it. */
#include <math.h>

#include "fronts/cli/bench/bench.h"
#include "support/support.h"

enum { DEPTH = 4096 };

static tn_tensor matrix(tn_dtype dtype, int64_t rows, int64_t cols) {
  return (tn_tensor){.dtype = dtype, .rank = 3, .shape = {1, rows, cols}, .strides = {0, 1, rows}};
}

/* Of a row of ones times a column of ones. */
static tn_verdict judge(tn_dtype dtype, tn_dtype arithmetic, double found) {
  static int8_t ones[DEPTH];
  memset(ones, 1, sizeof ones);
  tn_problem problem = {
      .operands = {matrix(TN_I8, 1, DEPTH), matrix(TN_I8, DEPTH, 1), [TN_OPERAND_D] = matrix(dtype, 1, 1)},
      .alpha.real = 1,
      .arithmetic = arithmetic};
  uint64_t before = 0, result = tn_dtype_encode(dtype, found);
  void *inputs[TN_OPERAND_COUNT] = {ones, ones, [TN_OPERAND_D] = &before};
  tn_error err;
  tn_verdict verdict;
  assert_ok(tn_bench_verify(&problem, inputs, &result, &err, &verdict));
  return verdict;
}

static void rounding_passes(void **state) {
  (void)state;
  assert_true(judge(TN_F32, TN_F32, DEPTH).norm_error == 0);
  assert_int_equal(judge(TN_F32, TN_F32, DEPTH + 0.01).wrong_count, 0);
  assert_int_equal(judge(TN_F16, TN_F32, DEPTH + 4).wrong_count, 0);
  assert_int_equal(judge(TN_F8E4M3FN, TN_F32, NAN).wrong_count, 0);
}

static void more_than_rounding_fails(void **state) {
  (void)state;
  tn_verdict verdict = judge(TN_F32, TN_F32, DEPTH - 1);
  assert_string_equal(verdict.first_wrong, "in matrix 0, row 0, column 0 has 4095 and not 4096");
  assert_true(verdict.norm_error == 1.0 / DEPTH && verdict.atol == 1e-5 && verdict.rtol == 1e-3);
  assert_int_equal(judge(TN_I32, TN_I32, DEPTH - 1).wrong_count, 1);
  assert_int_equal(judge(TN_F64, TN_F64, DEPTH + 1e-8).wrong_count, 1);
  assert_int_equal(judge(TN_F16, TN_F32, DEPTH + 8).wrong_count, 1);
  assert_int_equal(judge(TN_F16, TN_F32, INFINITY).wrong_count, 1);
  assert_true(isnan(judge(TN_F32, TN_F32, NAN).atol));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(rounding_passes), cmocka_unit_test(more_than_rounding_fails)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
