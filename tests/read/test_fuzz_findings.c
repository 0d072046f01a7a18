/* Replays the inputs that once broke a reader or the compiler. They are in tests/fuzz/findings, a folder a reader. */
#include <glob.h>

#include "base/os/file.h"
#include "fuzz/readers.h"
#include "support/support.h"

static void no_finding_comes_back(void **state) {
  (void)state;
  size_t replayed_count = 0;
  for (const fuzz_reader *reader = fuzz_readers; reader->name; reader++) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "tests/fuzz/findings/%s/*", reader->name);
    glob_t findings;
    if (glob(pattern, 0, NULL, &findings) != 0) continue;
    for (size_t i = 0; i < findings.gl_pathc; i++, replayed_count++) {
      tn_error err;
      tn_bytes input;
      print_message("%s\n", findings.gl_pathv[i]);
      assert_ok(tn_file_read(findings.gl_pathv[i], &err, &input));
      reader->read((fuzz_input){input.at, input.size_bytes, .is_for_every_target = true});
      free(input.at);
    }
    globfree(&findings);
  }
  assert_true(replayed_count > 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(no_finding_comes_back)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
