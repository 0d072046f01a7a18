/* Each limit in docs/architecture.md: a program at the limit compiles, and one just past it is refused. */
#include "base/numbers.h"
#include "compile/plan.h"
#include "gpu/drivers/cuda/target.h"
#include "graph/graph.h"
#include "support/support.h"

typedef void writer(FILE *text, int64_t size);

static tn_error err;

/* For a CPU and for a GPU, which must agree. */
static tn_status compile(writer *write, int64_t size) {
  char *chars;
  size_t length;
  FILE *text = open_memstream(&chars, &length);
  assert_non_null(text);
  write(text, size);
  assert_int_equal(fclose(text), 0);
  const tn_target targets[] = {
      {.unit_count = 4, .max_argument_bytes = 4096, .max_region_bytes = 1LL << 36, .has_f64 = true},
      tn_cuda_target(90, 132)};
  tn_source source = {.bytes = chars, .size_bytes = length, .name = "in.mlir"};
  tn_status statuses[TN_COUNT_OF(targets)];
  for (size_t i = 0; i < TN_COUNT_OF(targets); i++) {
    tn_plan *plan;
    statuses[i] = tn_plan_create(&source, &targets[i], &(tn_settings){.fuse = true}, &err, &plan);
    tn_plan_destroy(plan);
  }
  free(chars);
  assert_int_equal(statuses[0], statuses[1]);
  return statuses[0];
}

static void repeat(FILE *text, const char *words, int64_t count) {
  for (int64_t i = 0; i < count; i++) fputs(words, text);
}

/* Sizes. */

/* A transpose, and a window, which needs twice the rank. */
static void write_rank(FILE *text, int64_t rank) {
  fputs("!t = tensor<", text);
  for (int d = 0; d < rank; d++) fputs(d < 26 || d >= rank - 26 ? "2x" : "1x", text);
  fputs("f32>\nfunc.func @main(%x: !t, %zero: tensor<f32>) -> !t {\n%0 = stablehlo.transpose %x, dims = [", text);
  for (int64_t d = rank - 1; d >= 0; d--) fprintf(text, "%d%s", (int)d, d > 0 ? ", " : "] : (!t) -> !t\n");
  fputs("%1 = \"stablehlo.reduce_window\"(%0, %zero) <{padding = dense<[[1, 0]", text);
  repeat(text, ", [0, 0]", rank - 1);
  fprintf(text, "]> : tensor<%dx2xi64>, window_dimensions = array<i64: 2", (int)rank);
  repeat(text, ", 1", rank - 1);
  fputs(
      ">}> ({^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = stablehlo.add %a, %b : tensor<f32>\n"
      "stablehlo.return %c : tensor<f32>}) : (!t, tensor<f32>) -> !t\nreturn %1 : !t }",
      text);
}

static void rank_is_bounded(void **state) {
  (void)state;
  assert_ok(compile(write_rank, 64));
  assert_fails(compile(write_rank, 65), TN_UNIMPLEMENTED, "ranks above 64");
}

static void write_splat(FILE *text, int64_t count) {
  fprintf(text,
          "!t = tensor<%lldxf64>\nfunc.func @main() -> !t {\n%%0 = stablehlo.constant dense<1.5> : !t\n"
          "%%1 = stablehlo.exponential %%0 : !t\nreturn %%1 : !t }",
          (long long)count);
}

static void a_splat_is_never_spelt_out(void **state) {
  (void)state;
  assert_ok(compile(write_splat, 1LL << 56));
  assert_fails(compile(write_splat, (1LL << 56) + 1), TN_UNIMPLEMENTED, "more than 2^56 elements");
}

/* That many temporaries of 2^59 bytes, all live at once. */
static void write_temporaries(FILE *text, int64_t count) {
  fputs("!t = tensor<72057594037927936xf64>\nfunc.func @main(%t0: !t, %s0: !t) -> !t {\n", text);
  for (int i = 1; i <= count; i++) {
    fprintf(
        text,
        "%%u%1$d = stablehlo.reverse %%t%2$d, dims = [0] : !t\n%%t%1$d = stablehlo.optimization_barrier %%u%1$d : !t\n",
        i, i - 1);
  }
  for (int i = 1; i <= count; i++) {
    fprintf(text,
            "%%v%1$d = stablehlo.add %%s%2$d, %%t%3$d : !t\n%%s%1$d = stablehlo.optimization_barrier %%v%1$d : !t\n", i,
            i - 1, (int)count + 1 - i);
  }
  fprintf(text, "return %%s%d : !t }", (int)count);
}

static void sums_of_sizes_never_overflow(void **state) {
  (void)state;
  assert_ok(compile(write_temporaries, 1));
  assert_fails(compile(write_temporaries, 40), TN_RESOURCE_EXHAUSTED, "over 2^62 bytes");
}

static void write_fft(FILE *text, int64_t length) {
  fprintf(text,
          "!t = tensor<%1$lldxcomplex<f32>>\nfunc.func @main(%%x: !t) -> !t {\n"
          "%%0 = stablehlo.fft %%x, type = FFT, length = [%1$lld] : (!t) -> !t\nreturn %%0 : !t }",
          (long long)length);
}

static void an_fft_has_a_bounded_table(void **state) {
  (void)state;
  assert_ok(compile(write_fft, 1LL << 30));
  assert_fails(compile(write_fft, (1LL << 28) + 3), TN_RESOURCE_EXHAUSTED, "in.mlir:3:6: stablehlo.fft: this length");
}

/* Nesting. The body of `main` is the first level. */

static void write_loops(FILE *text, int64_t levels) {
  fputs("!t = tensor<i32>\nfunc.func @main(%x1: !t, %n: !t) -> !t {\n", text);
  for (int i = 1; i < levels; i++) {
    fprintf(
        text,
        "%%r%1$d = stablehlo.while(%%x%2$d = %%x%1$d) : !t cond {\n"
        "%%c = stablehlo.compare LT, %%x%2$d, %%n : (!t, !t) -> tensor<i1>\nstablehlo.return %%c : tensor<i1> } do {\n",
        i, i + 1);
  }
  fprintf(text, "%%r%1$d = stablehlo.add %%x%1$d, %%n : !t\n", (int)levels);
  for (int64_t i = levels; i > 1; i--) fprintf(text, "stablehlo.return %%r%d : !t }\n", (int)i);
  fputs("return %r1 : !t }", text);
}

static void write_functions(FILE *text, int64_t levels, int calls) {
  fputs("!t = tensor<f32>\nfunc.func @main", text);
  for (int i = 1; i < levels; i++) {
    fputs("(%0: !t) -> !t {\n", text);
    for (int j = 0; j < calls; j++) fprintf(text, "%%%d = call @f%d(%%%d) : (!t) -> !t\n", j + 1, i, j);
    fprintf(text, "return %%%d : !t }\nfunc.func @f%d", calls, i);
  }
  fputs("(%0: !t) -> !t { %1 = stablehlo.sine %0 : !t\nreturn %1 : !t }", text);
}

static void write_calls(FILE *text, int64_t levels) { write_functions(text, levels, 1); }

static void write_nested(FILE *text, const char *open, const char *close, int64_t levels) {
  fputs("func.func @main() attributes {a = ", text);
  repeat(text, open, levels);
  repeat(text, close, levels);
  fputs("} { return }", text);
}

static void write_arrays(FILE *text, int64_t levels) { write_nested(text, "[", "]", levels); }
static void write_tuples(FILE *text, int64_t levels) { write_nested(text, "tuple<", ">", levels); }

static void assert_deepest(writer *write, int levels, tn_status refusal) {
  assert_ok(compile(write, levels));
  assert_fails(compile(write, levels + 1), refusal, "more than 256 deep");
  assert_fails(compile(write, 20000), refusal, "more than 256 deep");
}

static void nesting_is_bounded(void **state) {
  (void)state;
  assert_deepest(write_calls, 256, TN_RESOURCE_EXHAUSTED);
  assert_deepest(write_loops, 254, TN_INVALID_ARGUMENT); /* the innermost tensor type and its elements take two */
  assert_deepest(write_arrays, 256, TN_INVALID_ARGUMENT);
  assert_deepest(write_tuples, 255, TN_INVALID_ARGUMENT); /* the attribute that holds them takes one */
}

/* Length. */

static void write_doubling_calls(FILE *text, int64_t levels) { write_functions(text, levels, 2); }

/* The refusal names `main` on line 2, so it came before any call was inlined. */
static void calls_that_multiply_are_refused_at_once(void **state) {
  (void)state;
  assert_ok(compile(write_doubling_calls, 12));
  for (int levels = 22; levels <= 256; levels += 117) {
    assert_fails(compile(write_doubling_calls, levels), TN_RESOURCE_EXHAUSTED,
                 "in.mlir:2:1: func.func: the program has over 16777216 ops");
  }
}

static void write_doubling_tuples(FILE *text, int64_t levels) {
  fputs("!t0 = tensor<f32>\n", text);
  for (int i = 1; i <= levels; i++) fprintf(text, "!t%1$d = tuple<!t%2$d, !t%2$d>\n", i, i - 1);
  fprintf(text, "func.func @main(%%x: !t%d) { return }", (int)levels);
}

static void tuples_that_multiply_are_refused(void **state) {
  (void)state;
  assert_ok(compile(write_doubling_tuples, 12));
  assert_fails(compile(write_doubling_tuples, 13), TN_UNIMPLEMENTED, "tuples with so many members");
  assert_fails(compile(write_doubling_tuples, 100), TN_UNIMPLEMENTED, "tuples with so many members");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(rank_is_bounded),
      cmocka_unit_test(a_splat_is_never_spelt_out),
      cmocka_unit_test(sums_of_sizes_never_overflow),
      cmocka_unit_test(an_fft_has_a_bounded_table),
      cmocka_unit_test(nesting_is_bounded),
      cmocka_unit_test(calls_that_multiply_are_refused_at_once),
      cmocka_unit_test(tuples_that_multiply_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
