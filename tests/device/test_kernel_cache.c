/* The cache on disk, and the table of loaded functions above it, over a compiler that copies its source. */
#include <glob.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/os/pool.h"
#include "device/cache.h"
#include "device/functions.h"
#include "support/support.h"

static tn_error err;
static tn_settings settings;
static tn_device device;
static atomic_int compile_count, restore_count, loaded_count;

static void assert_digest(const char *text, int repeats, const char *expected) {
  tn_sha256 hash = tn_sha256_start();
  for (int i = 0; i < repeats; i++) tn_sha256_add(&hash, text, strlen(text));
  tn_digest digest = tn_sha256_finish(&hash);
  char hex[65];
  for (size_t i = 0; i < 32; i++) snprintf(hex + 2 * i, 3, "%02x", digest.bytes[i]);
  assert_string_equal(hex, expected);
}

/* The digests are those of Python's hashlib. Lengths of 55 and 56 lie on either side of needing another block. */
static void sha256_is_right(void **state) {
  (void)state;
  assert_digest("", 1, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  assert_digest("abcde", 11, "50cd16e4f98d3b72fcbdf0b21c9beec242955843ab03c12646f2992bbbc20b58");
  assert_digest("abcdefg", 8, "2c5e9855c334f91fb7e058c692e4f170688bda08446c22709989f01918aed323");
  assert_digest("abc", 1000, "328de8f1895f8bb09f6e6b4c2012ef2b2a6f067cd002794b750aa040a6f6d8bd");
}

static tn_status restore(tn_device *base, tn_bytes binary, tn_error *out_err, void **out_handle) {
  (void)base, (void)out_err;
  *out_handle = strdup(binary.at);
  restore_count++;
  loaded_count++;
  return TN_OK;
}

static tn_status compile(tn_device *base, const char *source, tn_error *out_err, void **out_handle,
                         tn_bytes *out_binary) {
  (void)base;
  if (strcmp(source, "bad") == 0) return TN_FAIL(out_err, TN_INTERNAL, "the compiler's log");
  if (out_binary) *out_binary = (tn_bytes){strdup(source), strlen(source)};
  *out_handle = strdup(source);
  compile_count++;
  loaded_count++;
  return TN_OK;
}

static void release(tn_device *base, void *handle) {
  (void)base;
  free(handle);
  loaded_count--;
}

static void open_device(const char *identity, const char *cache_dir) {
  static const tn_toolchain toolchain = {compile, restore, release, .extension = "txt"};
  const tn_option options[] = {{"threads", "3"}, {"cache_dir", cache_dir}};
  assert_ok(tn_settings_read(options, 2, &err, &settings));
  device.settings = &settings;
  compile_count = restore_count = 0;
  assert_ok(tn_functions_create(&device, &toolchain, identity, &err));
}

static void close_device(void) {
  tn_functions_destroy(&device);
  assert_int_equal(loaded_count, 0);
}

/* Loads the sources, checks that each got its own function, and unloads them. */
static tn_status use(const char *const *sources, size_t count, tn_error *out_err) {
  tn_code codes[8];
  const tn_code *pointers[8];
  tn_function *functions[8];
  for (size_t i = 0; i < count; i++) {
    codes[i] = (tn_code){.name = "sample", .source = sources[i]};
    pointers[i] = &codes[i];
  }
  TN_TRY(tn_functions_load(&device, pointers, count, out_err, functions));
  bool matches = true;
  for (size_t i = 0; i < count; i++) matches &= strcmp(functions[i]->handle, sources[i]) == 0;
  for (size_t i = 0; i < count; i++) tn_function_unload(&device, functions[i]);
  return matches ? TN_OK : TN_FAIL(out_err, TN_INTERNAL, "a source got another's function");
}

static const char *const samples[] = {"a", "b", "a", "c"};

static void assert_session(const char *toolchain, const char *cache_dir, int compiled, int restored) {
  open_device(toolchain, cache_dir);
  for (int i = 0; i < 2; i++) assert_ok(use(samples, 4, &err));
  close_device();
  assert_int_equal(compile_count, compiled);
  assert_int_equal(restore_count, restored);
}

static glob_t list_files(const char *pattern) {
  glob_t files = {0};
  glob(pattern, GLOB_TILDE, NULL, &files);
  return files;
}

static void each_source_compiles_once_for_each_toolchain(void **state) {
  (void)state;
  setenv("TENON_DUMP", "~/dump", 1);
  assert_session("first", "", 3, 0);
  assert_session("first", "", 0, 3);
  assert_session("second", "", 3, 0);
  glob_t dumps = list_files("~/dump/sample_*.txt");
  assert_int_equal(dumps.gl_pathc, 3);
  globfree(&dumps);
}

static void damaged_entries_are_rebuilt(void **state) {
  (void)state;
  assert_session("first", "", 3, 0);
  glob_t entries = list_files("~/.cache/tenon/kernels/*/*");
  assert_true(entries.gl_pathc == 3);
  assert_int_equal(truncate(entries.gl_pathv[0], 5), 0);
  FILE *file = fopen(entries.gl_pathv[1], "r+");
  assert_true(file && fputc('?', file) == '?' && fclose(file) == 0);
  globfree(&entries);
  assert_session("first", "", 2, 1);
  assert_session("first", "", 0, 3);
}

static void a_cache_that_cannot_be_written_is_harmless(void **state) {
  char path[TN_PATH_BYTES];
  snprintf(path, sizeof path, "%s/file", (const char *)*state);
  assert_ok(tn_file_write(path, NULL, 0, &err));
  for (int i = 0; i < 2; i++) assert_session("first", "~/file/cache", 3, 0);
  for (int i = 0; i < 2; i++) assert_session("first", "off", 3, 0);
}

static void a_full_shard_drops_what_was_read_least_lately(void **state) {
  (void)state;
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  static char binary[TN_CACHE_SHARD_BYTES * 2 / 7];
  tn_bytes found;
  for (uint8_t i = 0; i < 5; i++) {
    tn_cache_write(&settings, &(tn_digest){{0, i}}, binary, sizeof binary);
    usleep(20000); /* file times advance in ticks */
    assert_true(tn_cache_read(&settings, &(tn_digest){{0, 0}}, &found));
    free(found.at);
  }
  for (uint8_t i = 1; i < 5; i++) {
    assert_int_equal(tn_cache_read(&settings, &(tn_digest){{0, i}}, &found), i >= 3);
    free(found.at);
  }
}

static void a_failed_load_holds_nothing_and_carries_the_log(void **state) {
  (void)state;
  open_device("first", "off");
  for (int i = 0; i < 2; i++)
    assert_fails(use((const char *[]){"a", "bad", "b"}, 3, &err), TN_INTERNAL, "compiler's log");
  assert_non_null(strstr(err.message, "the kernel sample_"));
  assert_ok(use(samples, 4, &err));
  close_device();
}

static void use_numbered(void *context, int64_t task, int worker) {
  (void)worker;
  char source[32];
  snprintf(source, sizeof source, "%d", (int)task / 2);
  tn_error own_err;
  if (use((const char *[]){"a", source}, 2, &own_err) != TN_OK) ++*(atomic_int *)context;
}

static void threads_share_a_bounded_table(void **state) {
  (void)state;
  enum { SOURCE_COUNT = TN_MAX_IDLE_FUNCTIONS + 100 };
  open_device("first", "off");
  tn_pool *pool;
  assert_ok(tn_pool_create(4, &err, &pool));
  atomic_int failure_count = 0;
  tn_pool_run(pool, 2 * SOURCE_COUNT, use_numbered, &failure_count);
  tn_pool_destroy(pool);
  assert_int_equal(failure_count, 0);
  assert_int_equal(compile_count, SOURCE_COUNT + 1);
  assert_int_equal(loaded_count, TN_MAX_IDLE_FUNCTIONS);
  close_device();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(sha256_is_right),
      scratch_home_test(each_source_compiles_once_for_each_toolchain),
      scratch_home_test(damaged_entries_are_rebuilt),
      scratch_home_test(a_cache_that_cannot_be_written_is_harmless),
      scratch_home_test(a_full_shard_drops_what_was_read_least_lately),
      scratch_home_test(a_failed_load_holds_nothing_and_carries_the_log),
      scratch_home_test(threads_share_a_bounded_table),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
