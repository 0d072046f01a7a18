/* Programs that differ only in their sizes must come to few different kernels, since each costs a compile. The
 * count is of distinct sources for an H100. */
#include <inttypes.h>

#include "base/table.h"
#include "compile/steps.h"
#include "gpu/code.h"
#include "gpu/drivers/cuda/target.h"
#include "support/support.h"

enum { SHAPE_COUNT = 1000, MOST_KERNELS = 4 * SHAPE_COUNT };

static tn_error err;

typedef struct {
  uint64_t hashes[MOST_KERNELS];
  int count;
} census;

static void add_kernels(census *seen, const char *program) {
  tn_target target = tn_cuda_target(90, 132);
  tn_settings settings;
  tn_plan *plan;
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  assert_ok(tn_plan_create(&(tn_source){program, strlen(program), .name = "product"}, &target, &settings, &err, &plan));
  for (int i = 0; i < plan->info.kernel_count; i++) {
    const char *source = plan->codes[i]->source;
    uint64_t hash = tn_hash_bytes(0, source, strlen(source));
    int at = 0;
    while (at < seen->count && seen->hashes[at] != hash) at++;
    if (at == seen->count) seen->hashes[seen->count++] = hash;
  }
  tn_plan_destroy(plan);
}

static int64_t draw(uint64_t *state, int64_t limit) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(*state >> 33) % limit;
}

static int count_kernels(const char *dtype, const char *precision, int64_t most_side, int64_t grain) {
  static census seen;
  seen.count = 0;
  uint64_t state = 1;
  for (int i = 0; i < SHAPE_COUNT; i++) {
    int64_t sides[3];
    for (int j = 0; j < 3; j++) sides[j] = grain * (1 + draw(&state, most_side / grain));
    char types[3][48], program[768];
    for (int j = 0; j < 3; j++)
      snprintf(types[j], sizeof types[j], "tensor<%" PRId64 "x%" PRId64 "x%s>", sides[j == 1], sides[j == 0 ? 1 : 2],
               dtype);
    snprintf(
        program, sizeof program,
        "func.func @main(%%a: %s, %%b: %s) -> %s {\n"
        "  %%c = stablehlo.dot_general %%a, %%b, contracting_dims = [1] x [0], precision = [%s, %s] : (%s, %s) -> %s\n"
        "  return %%c : %s\n}",
        types[0], types[1], types[2], precision, precision, types[0], types[1], types[2], types[2]);
    add_kernels(&seen, program);
  }
  print_message("%s with sides up to %" PRId64 " in steps of %" PRId64 ": %d kernels\n", dtype, most_side, grain,
                seen.count);
  return seen.count;
}

static void a_thousand_products_need_thirty_kernels(void **state) {
  (void)state;
  assert_in_range(count_kernels("f64", "DEFAULT", 2048, 1), 1, 30);
  assert_in_range(count_kernels("f32", "HIGHEST", 2048, 1), 1, 30);
  assert_in_range(count_kernels("f32", "HIGHEST", 8192, 1), 1, 30);
  assert_in_range(count_kernels("f32", "DEFAULT", 2048, 1), 1, 30);
  assert_in_range(count_kernels("bf16", "DEFAULT", 2048, 1), 1, 30);
  assert_in_range(count_kernels("bf16", "DEFAULT", 2048, 8), 1, 30);
}

/* In `program`, R and C stand for the sides of a matrix. */
static int count_eager_kernels(const char *program) {
  static census seen;
  seen.count = 0;
  uint64_t state = 1;
  for (int i = 0; i < 100; i++) {
    int64_t rows = 64 + draw(&state, 960), cols = 64 + draw(&state, 960);
    char text[2048], *end = text;
    for (const char *at = program; *at; at++) {
      size_t room_bytes = (size_t)(text + sizeof text - end);
      end += *at == 'R' || *at == 'C' ? snprintf(end, room_bytes, "%" PRId64, *at == 'R' ? rows : cols)
                                      : snprintf(end, room_bytes, "%c", *at);
    }
    add_kernels(&seen, text);
  }
  return seen.count;
}

static void eager_ops_keep_their_kernels(void **state) {
  (void)state;
  static const char *const programs[] = {
      "func.func @main(%x: tensor<RxCxf32>) -> tensor<RxCxf32> {\n"
      "  %y = stablehlo.tanh %x : tensor<RxCxf32>\n"
      "  return %y : tensor<RxCxf32>\n}",
      "func.func @main(%x: tensor<RxCxf32>) -> tensor<CxRxf32> {\n"
      "  %y = stablehlo.transpose %x, dims = [1, 0] : (tensor<RxCxf32>) -> tensor<CxRxf32>\n"
      "  return %y : tensor<CxRxf32>\n}",
      "func.func @main(%x: tensor<RxCxf32>) -> tensor<Cxf32> {\n"
      "  %zero = stablehlo.constant dense<0.0> : tensor<f32>\n"
      "  %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]\n"
      "      : (tensor<RxCxf32>, tensor<f32>) -> tensor<Cxf32>\n"
      "  %count = stablehlo.constant dense<R.0> : tensor<Cxf32>\n"
      "  %means = stablehlo.divide %sums, %count : tensor<Cxf32>\n"
      "  return %means : tensor<Cxf32>\n}",
  };
  assert_int_equal(count_eager_kernels(programs[0]), 1);
  assert_int_equal(count_eager_kernels(programs[1]), 1);
  assert_in_range(count_eager_kernels(programs[2]), 1, 2); /* a division by a power of two is a multiplication */
}

int main(void) {
  const struct CMUnitTest tests[] = {scratch_home_test(a_thousand_products_need_thirty_kernels),
                                     scratch_home_test(eager_ops_keep_their_kernels)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
