/* The kernel cache and the CPU's scratch folders, when processes race or die and disks are full or read-only. What
 * would harm this process happens in a child, which reports through its exit code. */
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/scratch.h"
#include "device/cache.h"
#include "support/support.h"

enum { ENTRY_BYTES = TN_CACHE_SHARD_BYTES / 16, ENTRIES_THAT_FIT = 15, CANNOT_MOUNT = 77 };

#define SHARD ".cache/tenon/kernels/00/"
#define LIKE_A_KEY "00aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"

static tn_error err;
static tn_settings settings;

static int enter_home(void **state) {
  if (scratch_home_create(state) != 0 || chdir(*state) != 0 || setenv("TMPDIR", *state, 1) != 0) return -1;
  return tn_settings_read(NULL, 0, &err, &settings);
}

/* Entries of one shard, each filled with its number. */

static void write_entry(int number) {
  static char binary[ENTRY_BYTES];
  tn_cache_write(&settings, &(tn_digest){{0, (uint8_t)number}}, memset(binary, number, sizeof binary), sizeof binary);
}

/* Wrong contents end the process. */
static bool has_entry(int number) {
  tn_bytes found;
  if (!tn_cache_read(&settings, &(tn_digest){{0, (uint8_t)number}}, &found)) return false;
  if (found.size_bytes != ENTRY_BYTES || found.at[0] != number || memcmp(found.at, found.at + 1, ENTRY_BYTES - 1) != 0)
    _exit(1);
  free(found.at);
  return true;
}

static size_t count_files(const char *pattern) {
  glob_t files = {0};
  glob(pattern, 0, NULL, &files);
  size_t count = files.gl_pathc;
  globfree(&files);
  return count;
}

static void age_files(const char *pattern) {
  glob_t files = {0};
  assert_int_equal(glob(pattern, 0, NULL, &files), 0);
  for (size_t i = 0; i < files.gl_pathc; i++) assert_int_equal(lutimes(files.gl_pathv[i], (struct timeval[2]){{0}}), 0);
  globfree(&files);
}

static pid_t start(int (*body)(int), int argument) {
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) _exit(body(argument));
  return child;
}

/* The exit code, or minus the signal. */
static int finish(pid_t child) {
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static int use_entries(int process) {
  for (int i = 0; i < 24; i++) {
    int number = (i + process / 2 * 5) % 20;
    if (!has_entry(number)) write_entry(number);
  }
  return 0;
}

static void eight_processes_share_a_shard_that_overflows(void **state) {
  (void)state;
  pid_t children[8];
  for (int i = 0; i < 8; i++) children[i] = start(use_entries, i);
  for (int i = 0; i < 8; i++) assert_int_equal(finish(children[i]), 0);
  size_t intact_count = 0;
  for (int number = 0; number < 20; number++) intact_count += has_entry(number);
  assert_in_range(intact_count, ENTRIES_THAT_FIT - 7, ENTRIES_THAT_FIT);
  assert_int_equal(count_files(SHARD "*"), intact_count);
}

/* Half-way through, the system sends a signal that kills or, if that is ignored, fails the write. */
static int write_past_the_size_limit(int survives) {
  signal(SIGXFSZ, survives ? SIG_IGN : SIG_DFL);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){ENTRY_BYTES / 2, ENTRY_BYTES / 2});
  write_entry(1);
  return 0;
}

static void a_write_that_stops_half_way_harms_nothing(void **state) {
  (void)state;
  write_entry(1);
  assert_int_equal(finish(start(write_past_the_size_limit, true)), 0);
  assert_int_equal(count_files(SHARD "*.*"), 0);
  assert_int_equal(finish(start(write_past_the_size_limit, false)), -SIGXFSZ);
  assert_true(has_entry(1));
  write_entry(2);
  assert_int_equal(count_files(SHARD "*.*"), 1); /* its writer might still be at work */
  age_files(SHARD "*");
  write_entry(2);
  assert_int_equal(count_files(SHARD "*.*"), 0);
  assert_true(has_entry(1));
}

static void only_our_own_files_are_dropped(void **state) {
  (void)state;
  static const char *const others[] = {SHARD "notes", SHARD LIKE_A_KEY ".bak", SHARD LIKE_A_KEY "a"};
  write_entry(0);
  for (size_t i = 0; i < TN_COUNT_OF(others); i++) assert_ok(tn_file_write(others[i], NULL, 0, &err));
  assert_int_equal(symlink("notes", SHARD LIKE_A_KEY), 0);
  age_files(SHARD "*");
  for (int number = 1; number <= ENTRIES_THAT_FIT; number++) write_entry(number);
  assert_false(has_entry(0));
  assert_int_equal(count_files(SHARD "*"), ENTRIES_THAT_FIT + TN_COUNT_OF(others) + 1);
}

static bool write_text(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  if (!file) return false;
  bool is_written = fputs(text, file) >= 0;
  return fclose(file) == 0 && is_written;
}

/* Permissions do not stop root, so this mounts a real disk that only the child sees. It has room for one entry. */
static bool mount_small_disk(const char *path) {
  char users[32], groups[32];
  snprintf(users, sizeof users, "0 %u 1", geteuid());
  snprintf(groups, sizeof groups, "0 %u 1", getegid());
  return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_text("/proc/self/setgroups", "deny") &&
         write_text("/proc/self/uid_map", users) && write_text("/proc/self/gid_map", groups) &&
         mount("none", path, "tmpfs", 0, "size=384k") == 0;
}

static int use_small_disk(int is_read_only) {
  if (mkdir(".cache", 0700) != 0 || !mount_small_disk(".cache")) return CANNOT_MOUNT;
  write_entry(1);
  if (is_read_only && mount(NULL, ".cache", NULL, MS_REMOUNT | MS_RDONLY, NULL) != 0) return CANNOT_MOUNT;
  write_entry(2);
  return has_entry(1) && !has_entry(2) && count_files(SHARD "*") == 1 ? 0 : 1;
}

static void assert_small_disk_serves(bool is_read_only) {
  int code = finish(start(use_small_disk, is_read_only));
  if (code == CANNOT_MOUNT) skip();
  assert_int_equal(code, 0);
}

static void a_full_disk_still_serves_what_it_has(void **state) {
  (void)state;
  assert_small_disk_serves(false);
}

static void a_read_only_disk_still_serves_what_it_has(void **state) {
  (void)state;
  assert_small_disk_serves(true);
}

static int use_scratch(int is_killed) {
  char folder[TN_PATH_BYTES];
  if (tn_scratch_create(&err, folder) != TN_OK || chdir(folder) != 0 || !write_text("kernel.c", "")) return 1;
  if (is_killed) raise(SIGKILL);
  tn_scratch_remove(folder);
  return 0;
}

static void a_later_process_removes_an_abandoned_scratch_folder(void **state) {
  (void)state;
  assert_int_equal(finish(start(use_scratch, true)), -SIGKILL);
  assert_int_equal(finish(start(use_scratch, false)), 0);
  assert_int_equal(count_files("tenon-scratch-*/kernel.c"), 1);
  assert_ok(tn_folder_create("tenon-scratch-of-mine", 0700, &err));
  assert_true(write_text("tenon-scratch-of-mine/notes", ""));
  assert_int_equal(symlink("tenon-scratch-of-mine", "tenon-scratch-linked"), 0);
  age_files("tenon-*");
  assert_int_equal(finish(start(use_scratch, false)), 0);
  assert_int_equal(count_files("tenon-*"), 2);
  assert_int_equal(count_files("tenon-*/notes"), 2);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_home, scratch_home_destroy)
  const struct CMUnitTest tests[] = {
      TEST(eight_processes_share_a_shard_that_overflows),
      TEST(a_write_that_stops_half_way_harms_nothing),
      TEST(only_our_own_files_are_dropped),
      TEST(a_full_disk_still_serves_what_it_has),
      TEST(a_read_only_disk_still_serves_what_it_has),
      TEST(a_later_process_removes_an_abandoned_scratch_folder),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
