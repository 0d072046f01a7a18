/* The interpreter's maths functions and 16-bit conversions, as built for each instruction set that this processor
 * runs. The references are libm in a wider type, and the table of types. */
#include <float.h>
#include <math.h>

#include "base/numbers.h"
#include "kernel/interpreter/interpreter.h"
#include "kernel/ir/index.h"
#include "support/support.h"

/* One f32 in 1021, a prime, so that the sample has every exponent and no pattern in its low bits. */
enum { SAMPLE_STRIDE = 1021, HALF_COUNT = 1 << 16 };

static const double SECOND_OPERAND = 1.375;

static tn_error err;

typedef struct {
  tn_expr_op op;
  tn_dtype from, to;
  const void *inputs;
  void *outputs;
  int64_t count;
  tn_isa isa;
} mapping;

static void interpret(tn_arena *arena, void *context) {
  const mapping *m = context;
  tn_kernel *kernel = tn_kernel_create(arena, "map");
  uint32_t input = tn_kernel_use_buffer(kernel, 0, (tn_type){m->from, TN_INTS(m->count)});
  uint32_t output = tn_kernel_use_buffer(kernel, 1, (tn_type){m->to, TN_INTS(m->count)});
  kernel->buffers.at[output].is_written = true;
  tn_id point = tn_index_add_axis(kernel, m->count, false), x = tn_expr_load(kernel, input, point);
  tn_id second = tn_expr_ops[m->op].operand_count > 1 ? tn_expr_number(kernel, m->from, SECOND_OPERAND) : 0;
  tn_id y = tn_expr_make(kernel, (tn_expr){.op = m->op, .dtype = m->to, .operands = {x, second}});
  TN_PUSH(arena, kernel->stores, {output, point, y, tn_expr_bits(kernel, TN_BOOL, 1), false});

  tn_tiled tiled = tn_tile(kernel, arena);
  const tn_tile_program *program = tn_tile_assemble(&tiled, m->isa, arena);
  char *scratch = TN_NEW(arena, char, program->scratch_bytes + 64);
  tn_tile_run(program, (void *[]){(void *)m->inputs, m->outputs}, scratch + (-(uintptr_t)scratch & 63), 0,
              program->tile_count);
}

static void map(mapping m) {
  tn_arena *arena;
  assert_ok(tn_arena_create(&err, &arena));
  assert_ok(tn_arena_run(arena, interpret, &m, &err));
  tn_arena_destroy(arena);
}

static const float edges[] = {0, -0.0F, 1, -1, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, FLT_MIN, FLT_TRUE_MIN, NAN};
enum { SAMPLE_COUNT = UINT32_MAX / SAMPLE_STRIDE };
static float sample[SAMPLE_COUNT];

static int fill_sample(void **state) {
  (void)state;
  for (uint32_t i = 0; i < SAMPLE_COUNT; i++) memcpy(&sample[i], &(uint32_t){i * SAMPLE_STRIDE}, sizeof(float));
  memcpy(sample, edges, sizeof edges);
  return 0;
}

static bool is_same(double found, double expected) {
  return isnan(expected) ? isnan(found) : found == expected && !signbit(found) == !signbit(expected);
}

static double error_ulps(float found, double exact) {
  if (is_same(found, (float)exact)) return 0;
  if (exact == 0 || !isfinite(exact) || !isfinite(found)) return INFINITY;
  return fabs(found - exact) / ldexp(1, ilogb(fmax(fabs(exact), FLT_MIN)) - (FLT_MANT_DIG - 1));
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }

typedef struct {
  tn_expr_op op;
  double (*reference)(double);
  double most_ulps;
} bound;

static void keeps_its_bound(void **state) {
  const bound *function = *state;
  static float results[TN_ISA_AMX + 1][SAMPLE_COUNT];
  tn_isa best = tn_isa_best();
  for (tn_isa isa = TN_ISA_BASELINE; isa <= best; isa++)
    map((mapping){function->op, TN_F32, TN_F32, sample, results[isa], SAMPLE_COUNT, isa});
  for (int i = 0; i < SAMPLE_COUNT; i++) {
    double exact = function->reference(sample[i]);
    for (tn_isa isa = TN_ISA_BASELINE; isa <= best; isa++) {
      double ulps = error_ulps(results[isa][i], exact);
      if (ulps > function->most_ulps) fail_msg("%.2f ULP out at %a, with %s", ulps, sample[i], tn_isa_name(isa));
    }
  }
}

typedef struct {
  tn_expr_op op;
  long double (*reference)(long double);
  double most_ulps;
} wide_bound;

/* The factor fills the low bits. */
static void keeps_its_bound_in_f64(void **state) {
  const wide_bound *function = *state;
  enum { STRIDE = 8, COUNT = SAMPLE_COUNT / STRIDE };
  static double inputs[COUNT], results[COUNT];
  for (size_t i = 0; i < COUNT; i++) inputs[i] = sample[i < TN_COUNT_OF(edges) ? i : i * STRIDE] * 1.1;
  for (size_t i = 100; i < 2000; i++) inputs[i] = floor((double)(i * i * i) / 9) * M_PI_2;
  for (tn_isa isa = TN_ISA_BASELINE; isa <= tn_isa_best(); isa++) {
    map((mapping){function->op, TN_F64, TN_F64, inputs, results, COUNT, isa});
    for (int i = 0; i < COUNT; i++) {
      long double exact = function->reference(inputs[i]);
      if (is_same(results[i], (double)exact)) continue;
      long double ulps =
          fabsl(results[i] - exact) / ldexpl(1, ilogbl(fmaxl(fabsl(exact), DBL_MIN)) - (DBL_MANT_DIG - 1));
      if (!(ulps <= function->most_ulps)) fail_msg("%.2Lf ULP out at %a, with %s", ulps, inputs[i], tn_isa_name(isa));
    }
  }
}

static double angle(double y) { return atan2(y, SECOND_OPERAND); }
static long double wide_angle(long double y) { return atan2l(y, SECOND_OPERAND); }

static void widening_is_exact(void **state) {
  tn_dtype dtype = *(tn_dtype *)*state;
  static uint16_t halves[HALF_COUNT];
  static float widened[HALF_COUNT];
  for (int i = 0; i < HALF_COUNT; i++) halves[i] = (uint16_t)i;
  for (tn_isa isa = TN_ISA_BASELINE; isa <= tn_isa_best(); isa++) {
    map((mapping){TN_EXPR_CONVERT, dtype, TN_F32, halves, widened, HALF_COUNT, isa});
    for (int i = 0; i < HALF_COUNT; i++) assert_true(is_same(widened[i], tn_dtype_decode(dtype, halves[i])));
  }
}

/* At every value of the type, at the tie above it, and just either side of that. */
static void narrowing_rounds_to_even(void **state) {
  tn_dtype dtype = *(tn_dtype *)*state;
  static float wide[HALF_COUNT][4];
  static uint16_t narrowed[HALF_COUNT][4];
  for (uint64_t i = 0; i < HALF_COUNT; i++) {
    double value = tn_dtype_decode(dtype, i), next = tn_dtype_decode(dtype, (i + 1) % HALF_COUNT);
    float tie = (float)(value + (isinf(next) ? value - tn_dtype_decode(dtype, i - 1) : next - value) / 2);
    memcpy(wide[i], (float[]){(float)value, tie, nextafterf(tie, 0), nextafterf(tie, 2 * tie)}, sizeof wide[i]);
  }
  for (tn_isa isa = TN_ISA_BASELINE; isa <= tn_isa_best(); isa++) {
    map((mapping){TN_EXPR_CONVERT, TN_F32, dtype, wide, narrowed, 4 * (int64_t)HALF_COUNT, isa});
    for (int i = 0; i < 4 * HALF_COUNT; i++) {
      double expected = tn_dtype_decode(dtype, tn_dtype_encode(dtype, wide[i / 4][i % 4]));
      assert_true(is_same(tn_dtype_decode(dtype, narrowed[i / 4][i % 4]), expected));
    }
  }
}

#define wide_test(op, ...)                                                                  \
  {                                                                                         \
#op " keeps its bound in f64", keeps_its_bound_in_f64, .initial_state = &(wide_bound) { \
      TN_EXPR_##op, __VA_ARGS__                                                             \
    }                                                                                       \
  }
#define bound_test(op, reference, ulps)                                                 \
  {                                                                                     \
#reference, keeps_its_bound, NULL, NULL, &(bound) { TN_EXPR_##op, reference, ulps } \
  }
#define type_test(test, dtype)                                    \
  {                                                               \
#test " for " #dtype, test, NULL, NULL, &(tn_dtype) { dtype } \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      bound_test(EXP, exp, 1.5),
      bound_test(LOG, log, 1),
      bound_test(LOG1P, log1p, 2),
      bound_test(LOGISTIC, logistic, 3),
      bound_test(TANH, tanh, 2),
      bound_test(ERF, erf, 2),
      bound_test(SIN, sin, 1),
      bound_test(COS, cos, 1),
      bound_test(ATAN2, angle, 2.5),
      wide_test(EXP, expl, 1.5),
      wide_test(TANH, tanhl, 3),
      wide_test(SIN, sinl, 1),
      wide_test(COS, cosl, 1),
      wide_test(ATAN2, wide_angle, 2.5),
      type_test(widening_is_exact, TN_F16),
      type_test(widening_is_exact, TN_BF16),
      type_test(narrowing_rounds_to_even, TN_F16),
      type_test(narrowing_rounds_to_even, TN_BF16),
  };
  return cmocka_run_group_tests(tests, fill_sample, NULL);
}
