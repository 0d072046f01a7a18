/* What the tests use of cmocka, for a C library or a processor that the installed cmocka was not built for. */
#ifndef TN_TESTS_FOREIGN_CMOCKA_H
#define TN_TESTS_FOREIGN_CMOCKA_H

#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CMUnitTest {
  const char *name;
  void (*test_func)(void **state);
  int (*setup_func)(void **state), (*teardown_func)(void **state);
  void *initial_state;
};

#define cmocka_unit_test_setup_teardown(test, setup, teardown) \
  { #test, test, setup, teardown, NULL }
#define cmocka_unit_test_teardown(test, teardown) cmocka_unit_test_setup_teardown(test, NULL, teardown)
#define cmocka_unit_test(test) cmocka_unit_test_teardown(test, NULL)

typedef enum { TEST_PASSED, TEST_SKIPPED, TEST_FAILED } test_outcome;

static jmp_buf test_exit;

#define test_malloc malloc
#define test_calloc calloc
#define test_free free

#define print_message(...) printf(__VA_ARGS__)
#define skip() longjmp(test_exit, TEST_SKIPPED)
#define fail() (printf("%s:%d: failure\n", __FILE__, __LINE__), longjmp(test_exit, TEST_FAILED))
#define fail_msg(...) (printf(__VA_ARGS__), printf("\n"), fail())

#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s", #condition))
#define assert_false(condition) assert_true(!(condition))
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_ptr_equal(a, b) assert_true((const void *)(a) == (const void *)(b))
#define assert_string_equal(a, b) assert_true(strcmp(a, b) == 0)
#define assert_string_not_equal(a, b) assert_true(strcmp(a, b) != 0)
#define assert_memory_equal(a, b, size) assert_true(memcmp(a, b, size) == 0)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define assert_in_range(x, low, high) assert_true(test_is_in_range(x, low, high))

static inline int test_is_in_range(uintmax_t x, uintmax_t low, uintmax_t high) { return low <= x && x <= high; }

static inline test_outcome test_call(const struct CMUnitTest *test, void **state) {
  switch (setjmp(test_exit)) {
    case 0: test->test_func(state); return TEST_PASSED;
    case TEST_SKIPPED: return TEST_SKIPPED;
    default: return TEST_FAILED;
  }
}

/* Returns how many failed. */
static inline int test_run_group(const struct CMUnitTest *tests, size_t count, int (*setup)(void **),
                                 int (*teardown)(void **)) {
  void *group_state = NULL;
  if (setup && setup(&group_state) != 0) return 1;
  int failure_count = 0;
  for (const struct CMUnitTest *test = tests; test != tests + count; test++) {
    void *state = group_state ? group_state : test->initial_state;
    test_outcome outcome = test->setup_func && test->setup_func(&state) != 0 ? TEST_FAILED : test_call(test, &state);
    if (test->teardown_func && test->teardown_func(&state) != 0) outcome = TEST_FAILED;
    printf("%s: %s\n", (const char *[]){"passed", "skipped", "FAILED"}[outcome], test->name);
    fflush(stdout);
    failure_count += outcome == TEST_FAILED;
  }
  return failure_count + (teardown && teardown(&group_state) != 0);
}

#define cmocka_run_group_tests(tests, setup, teardown) \
  test_run_group(tests, sizeof(tests) / sizeof((tests)[0]), setup, teardown)

#endif
