/* A server compiles new programs for as long as it lives, so each must give back all the host memory that it took. */
#include <unistd.h>

#include "base/os/file.h"
#include "fronts/pjrt/pjrt_host.h"

enum { STEPS = 6, MOST_PROGRAMS = 2000, SLACK_BYTES = 512 << 10 };

static int64_t resident_bytes(void) {
  tn_error err;
  tn_bytes pages;
  assert_ok(tn_file_read("/proc/self/statm", &err, &pages));
  int64_t count = strtoll(strchr(pages.at, ' '), NULL, 10);
  free(pages.at);
  return count * sysconf(_SC_PAGESIZE);
}

/* Each two bits of `form` choose an op. */
static void use_program(int form, int length) {
  static const char *const ops[] = {"add", "subtract", "maximum", "minimum"};
  static float x[MOST_PROGRAMS], expected[MOST_PROGRAMS];
  for (int i = 0; i < length; i++) expected[length - 1 - i] = x[i] = (float)(i + 1);
  char text[1024], *end = text;
  end += sprintf(end, "!t = tensor<%dxf32> func.func @main(%%x: !t) -> !t {\n", length);
  end += sprintf(end, "%%0 = stablehlo.reverse %%x, dims = [0] : !t\n");
  for (int step = 0; step < STEPS; step++) {
    int op = form >> 2 * step & 3;
    end += sprintf(end, "%%%d = stablehlo.%s %%%d, %%x : !t\n", step + 1, ops[op], step);
    for (int i = 0; i < length; i++) {
      float a = expected[i], b = x[i];
      expected[i] = op == 0 ? a + b : op == 1 ? a - b : (op == 2) == (a > b) ? a : b;
    }
  }
  sprintf(end, "return %%%d : !t }", STEPS);
  tn_pjrt_executable *executable = compile(text, "", NULL);
  tn_buffer *argument = put_data(x, F32, TN_INTS(length), NULL);
  expect_data(run(executable, (run_request){.a = argument}), expected, (size_t)length);
  tn_buffer_destroy(argument);
  destroy(executable);
}

/* The largest go first, so that pools reach their size early. */
static void assert_level(const char *backend, int program_count, int form_count) {
  open_backend(backend);
  int64_t early_bytes = 0;
  for (int i = 0; i < program_count; i++) {
    if (i == program_count / 4) early_bytes = resident_bytes();
    use_program(i % form_count, MOST_PROGRAMS - i);
  }
  int64_t grown_bytes = resident_bytes() - early_bytes;
  print_message("%s: %lld bytes more after %d programs than after a quarter of them\n", backend, (long long)grown_bytes,
                program_count);
  assert_int_equal(close_client(NULL), 0);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* those hold on to what is freed */
  assert_true(grown_bytes < SLACK_BYTES);
#endif
}

static void memory_stays_level_on_the_cpu(void **state) {
  (void)state;
  assert_level("cpu", MOST_PROGRAMS, MOST_PROGRAMS);
}

/* A GPU keeps its last 1,024 kernels loaded, so these differ in size but have few forms. */
static void memory_stays_level_on_opencl(void **state) {
  (void)state;
  assert_level("opencl", 400, 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(memory_stays_level_on_the_cpu),
      cmocka_unit_test(memory_stays_level_on_opencl),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
