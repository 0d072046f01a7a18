/* Settings: their defaults, which source wins, and what a bad value says. */
#include "base/os/file.h"
#include "base/settings.h"
#include "support/support.h"

static tn_error err;
static tn_settings settings;

static const char *under(void **state, const char *leaf) {
  static char path[TN_PATH_BYTES];
  snprintf(path, sizeof path, "%s/%s", (const char *)*state, leaf);
  return path;
}

static void write_config(void **state, const char *text) {
  assert_ok(tn_folder_create(under(state, ".config/tenon"), 0700, &err));
  assert_ok(tn_file_write(under(state, ".config/tenon/config"), &(tn_file_part){text, strlen(text)}, 1, &err));
}

static void defaults_are_quiet_and_cached(void **state) {
  setenv("TENON_BACKEND", "", 1);
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  assert_int_equal(settings.backend, TN_BACKEND_AUTO);
  assert_int_equal(settings.log, TN_LOG_NOTICE);
  assert_true(settings.fuse && settings.threads >= 1);
  assert_string_equal(settings.dump, "");
  assert_string_equal(settings.cache_dir, under(state, ".cache/tenon"));
  setenv("XDG_CACHE_HOME", "/elsewhere", 1);
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  assert_string_equal(settings.cache_dir, "/elsewhere/tenon");
}

static void options_beat_variables_which_beat_the_file(void **state) {
  write_config(state,
               "\xEF\xBB\xBF# mine\r\nthreads = 3\r\n\r\nbackend=cuda\n  fuse = off\ndump = ~/a b\ncache_dir = off");
  setenv("TENON_THREADS", "5", 1);
  setenv("TENON_BACKEND", "OpenCL", 1);
  const tn_option options[] = {{"threads", "7"}, {"allocator", "bfc"}};
  assert_ok(tn_settings_read(options, 2, &err, &settings));
  assert_int_equal(settings.threads, 7);
  assert_int_equal(settings.backend, TN_BACKEND_OPENCL);
  assert_false(settings.fuse);
  assert_string_equal(settings.dump, under(state, "a b"));
  assert_string_equal(settings.cache_dir, "");
}

static void the_file_may_come_from_any_editor(void **state) {
  write_config(state,
               "# mine\rthreads = 3 # of 8\rdump = \"~/a # b\" # quoted\rcache_dir = /c#d\t# plain\rlog = # none");
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  assert_int_equal(settings.threads, 3);
  assert_string_equal(settings.dump, under(state, "a # b"));
  assert_string_equal(settings.cache_dir, "/c#d");
  static const tn_file_part wide[] = {{"\xFF\xFE#\0\n\0", 6}, {"\0#\0\n", 4}, {"#\0\n\0", 4}};
  for (size_t i = 0; i < sizeof wide / sizeof wide[0]; i++) {
    assert_ok(tn_file_write(under(state, ".config/tenon/config"), &wide[i], 1, &err));
    assert_fails(tn_settings_read(NULL, 0, &err, &settings), TN_INVALID_ARGUMENT, "config: it seems to be UTF-16");
  }
}

static void bad_values_are_named(void **state) {
  char long_text[2 * TN_SETTING_BYTES] = {0};
  memset(long_text, 'x', sizeof long_text - 1);
  const tn_option bad[] = {{"threads", "0"},  {"threads", "2x"},     {"fuse", "maybe"},      {"log", "loud"},
                           {"spill", "disk"}, {"spill", "off,host"}, {"device_count", "65"}, {"dump", long_text}};
  for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++) {
    assert_fails(tn_settings_read(&bad[i], 1, &err, &settings), TN_INVALID_ARGUMENT, bad[i].name);
  }
  setenv("TENON_BACKEND", "metal", 1);
  assert_fails(tn_settings_read(NULL, 0, &err, &settings), TN_INVALID_ARGUMENT, "TENON_BACKEND is \"metal\"");
  write_config(state, "log = info\nthraeds = 2\n");
  assert_fails(tn_settings_read(NULL, 0, &err, &settings), TN_INVALID_ARGUMENT, "config:2: no setting is called \"thr");
  write_config(state, "threads 2\n");
  assert_fails(tn_settings_read(NULL, 0, &err, &settings), TN_INVALID_ARGUMENT, "config:1: expected `name = value`");
}

static int64_t limit_from(const char *text) {
  assert_ok(tn_settings_read(&(tn_option){"memory_limit", text}, 1, &err, &settings));
  return tn_amount_of(settings.memory_limit, 1000);
}

static void sizes_are_read_as_people_write_them(void **state) {
  (void)state;
  const char *const same[] = {"8G", "8GiB", "8 gb", "8gi", " 8192 MB ", "8.0g", "8589934592", "8589934592 B"};
  for (size_t i = 0; i < sizeof same / sizeof same[0]; i++) assert_int_equal(limit_from(same[i]), (int64_t)8 << 30);
  assert_int_equal(limit_from(".5k"), 512);
  assert_int_equal(limit_from("75%"), 750);
  const char *const bad[] = {"0", "-1G", "G", "8 GG", "8,5G", "1.2.3", "101%", "0.75", "nan", "1e9", "99999999999T"};
  for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++) {
    assert_fails(tn_settings_read(&(tn_option){"memory_limit", bad[i]}, 1, &err, &settings), TN_INVALID_ARGUMENT,
                 bad[i]);
  }
}

static void our_settings_beat_those_for_xla(void **state) {
  const char *const fractions[] = {"XLA_REACTANT_GPU_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION",
                                   "XLA_CLIENT_MEM_FRACTION"};
  const char *const switches[] = {"XLA_REACTANT_GPU_PREALLOCATE", "XLA_PYTHON_CLIENT_PREALLOCATE"};
  for (int i = 0; i < 3; i++) {
    setenv(fractions[i], ".25", 1);
    setenv(switches[i % 2], "True", 1);
    assert_int_equal(limit_from(""), 250);
    assert_true(settings.preallocate);
    unsetenv(fractions[i]);
    unsetenv(switches[i % 2]);
  }
  const tn_option options[] = {{"memory_fraction", "0.5"}, {"preallocate", "1"}};
  assert_ok(tn_settings_read(options, 2, &err, &settings));
  assert_true(settings.preallocate && settings.memory_limit.share == 0.5);
  write_config(state, "memory_limit = 1K");
  setenv("TENON_PREALLOCATE", "0", 1);
  assert_ok(tn_settings_read(options, 2, &err, &settings));
  assert_true(!settings.preallocate && settings.memory_limit.bytes == 1024);
}

static void dumps_stay_in_their_folder(void **state) {
  assert_ok(tn_settings_read(&(tn_option){"dump", "~/new/folder"}, 1, &err, &settings));
  tn_dump(&settings, "../a.txt", "text");
  tn_bytes text;
  assert_ok(tn_file_read(under(state, "new/folder/.._a.txt"), &err, &text));
  assert_string_equal(text.at, "text");
  free(text.at);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      scratch_home_test(defaults_are_quiet_and_cached),
      scratch_home_test(options_beat_variables_which_beat_the_file),
      scratch_home_test(the_file_may_come_from_any_editor),
      scratch_home_test(bad_values_are_named),
      scratch_home_test(sizes_are_read_as_people_write_them),
      scratch_home_test(our_settings_beat_those_for_xla),
      scratch_home_test(dumps_stay_in_their_folder),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
