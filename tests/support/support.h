/* cmocka, assertions on statuses, and a scratch folder that stands in for the user's home. */
#ifndef TN_TESTS_SUPPORT_H
#define TN_TESTS_SUPPORT_H

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* After those, which it needs. */
#include <cmocka.h>

#include "base/status.h"

/* cmocka's assertions jump away when they fail, but do not say so. */
#ifdef __clang_analyzer__
#undef assert_true
#undef assert_non_null
#undef fail_msg
#undef skip
#define assert_true(condition) ((condition) ? (void)0 : abort())
#define assert_non_null(pointer) assert_true(pointer)
#define fail_msg(...) (printf(__VA_ARGS__), abort())
#define skip() abort()
#endif

/* These two expect the call to report into a tn_error named `err`. */
#define assert_ok(call)                               \
  do {                                                \
    if ((call) != TN_OK) fail_msg("%s", err.message); \
  } while (0)

#define assert_fails(call, expected_status, words)                                        \
  do {                                                                                    \
    assert_int_equal(call, expected_status);                                              \
    if (!strstr(err.message, words)) fail_msg("\"%s\" lacks \"%s\"", err.message, words); \
  } while (0)

/* A fixture. The state is the folder's path; the cache and the config file are under it. */
static inline int scratch_home_create(void **state) {
  char *folder = *state = strdup("/tmp/tenon-test-XXXXXX");
  if (!folder || !mkdtemp(folder)) return -1;
  for (size_t i = 0; environ[i];) {
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(environ[i], "="), environ[i]);
    bool is_read = strstr(name, "TENON_") == name || strstr(name, "XLA_") == name || strstr(name, "XDG_") == name ||
                   strcmp(name, "NVIDIA_TF32_OVERRIDE") == 0;
    if (!is_read || unsetenv(name) != 0) i++;
  }
  return setenv("HOME", folder, 1);
}

static inline int scratch_home_remove_file(const char *path, const struct stat *about, int kind, struct FTW *walk) {
  (void)about, (void)kind, (void)walk;
  return remove(path);
}

static inline int scratch_home_destroy(void **state) {
  int result = nftw(*state, scratch_home_remove_file, 16, FTW_DEPTH | FTW_PHYS);
  free(*state);
  return result;
}

#define scratch_home_test(test) cmocka_unit_test_setup_teardown(test, scratch_home_create, scratch_home_destroy)

#endif
