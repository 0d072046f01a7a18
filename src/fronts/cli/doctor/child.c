/* The probe is an anonymous file, which is the child's standard input and which the child maps. What the child prints
 * goes to another, where a dying driver's last words are found. */
#include "fronts/cli/doctor/child.h"

#include <errno.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/thread.h"
#include "gpu/drivers/self_test.h"

/* NULL unless the file is as large as a probe. */
static tn_probe *map_probe(int file) {
  struct stat about;
  if (fstat(file, &about) != 0 || about.st_size != sizeof(tn_probe)) return NULL;
  void *probe = mmap(NULL, sizeof(tn_probe), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return probe == MAP_FAILED ? NULL : probe;
}

/* ---- The child ---- */

/* The cache would hide a broken compiler, and a device that has broken since it passed its test. */
static const tn_option no_cache = {"cache_dir", "off"};

static tn_status choose_backend(tn_probe *probe, tn_error *err) {
  tn_client *client;
  TN_TRY(tn_client_create(NULL, 0, err, &client));
  snprintf(probe->chosen, sizeof probe->chosen, "%s", tn_client_backend_name(client));
  tn_client_destroy(client);
  return TN_OK;
}

static tn_status count_devices(tn_probe *probe, tn_error *err) {
  tn_settings settings;
  TN_TRY(tn_settings_read(&no_cache, 1, err, &settings));
  TN_TRY(tn_drivers[probe->driver]->count_devices(&settings, err, &probe->device_count, &probe->gpu_count));
  return probe->device_count > 0 ? TN_OK : TN_FAIL(err, TN_UNAVAILABLE, "its driver sees no device");
}

static tn_status open_device(tn_probe *probe, tn_error *err) {
  tn_settings settings;
  TN_TRY(tn_settings_read((tn_option[]){no_cache, {"self_test", "on"}}, 2, err, &settings));
  tn_device *device;
  TN_TRY(tn_drivers[probe->driver]->open_device(&settings, probe->ordinal, err, &device));
  probe->device = *device;
  tn_status status = device->backend == TN_BACKEND_CPU ? TN_OK : tn_gpu_self_test(device, err);
  device->ops->destroy(device);
  return status;
}

static tn_status run_check(const tn_probe *probe, tn_error *err) {
  char ordinal[16];
  snprintf(ordinal, sizeof ordinal, "%d", probe->ordinal);
  const tn_option options[] = {
      no_cache, {"self_test", "off"}, {"backend", tn_drivers[probe->driver]->name}, {"visible_devices", ordinal}};
  tn_client *client;
  TN_TRY(tn_client_create(options, TN_COUNT_OF(options), err, &client));
  tn_status status = tn_check_run(&tn_checks[probe->check], tn_client_device_at(client, 0), err);
  tn_client_destroy(client);
  return status;
}

static tn_status do_task(void *context, tn_error *err) {
  tn_probe *probe = context;
  switch (probe->task) {
    case TN_PROBE_CHOOSE: return choose_backend(probe, err);
    case TN_PROBE_COUNT: return count_devices(probe, err);
    case TN_PROBE_OPEN: return open_device(probe, err);
    case TN_PROBE_CHECK: break;
  }
  return run_check(probe, err);
}

static int note_library(struct dl_phdr_info *library, size_t size_bytes, void *context) {
  (void)size_bytes;
  tn_probe *probe = context;
  size_t used = strlen(probe->loaded_paths);
  snprintf(probe->loaded_paths + used, sizeof probe->loaded_paths - used, "%s\n", library->dlpi_name);
  return 0;
}

tn_status tn_child_main(tn_error *err) {
  tn_probe *probe = map_probe(STDIN_FILENO);
  if (!probe) return TN_FAIL(err, TN_INVALID_ARGUMENT, TN_CHILD_ARGUMENT " is for the doctor's own use");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  probe->failure.status = tn_thread_call(do_task, probe, &probe->failure);
  dl_iterate_phdr(note_library, probe);
  probe->is_finished = true;
  return TN_OK;
}

/* ---- The parent ---- */

typedef struct {
  bool has_ended;
  int how; /* as waitpid tells it */
  char last_words[256];
} ending;

/* Yields 0 or an error number. */
static int spawn(int probe_file, int output_file, pid_t *out_child) {
  static char *const arguments[] = {"tenon", "doctor", TN_CHILD_ARGUMENT, NULL};
  signal(SIGCHLD, SIG_DFL); /* if whoever started us ignored it, there would be nothing to wait for */
  posix_spawn_file_actions_t actions;
  int result = posix_spawn_file_actions_init(&actions);
  if (result != 0) return result;
  for (int to = STDIN_FILENO; to <= STDERR_FILENO && result == 0; to++)
    result = posix_spawn_file_actions_adddup2(&actions, to == STDIN_FILENO ? probe_file : output_file, to);
  if (result == 0) result = posix_spawn(out_child, "/proc/self/exe", &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  return result;
}

static bool await_end(pid_t child, int limit_seconds, int *out_how) {
  enum { NS_PER_SECOND = 1000000000, POLL_US = 2000 };
  for (int64_t deadline_ns = tn_now_ns() + (int64_t)limit_seconds * NS_PER_SECOND; tn_now_ns() < deadline_ns;) {
    if (waitpid(child, out_how, WNOHANG) == child) return true;
    usleep(POLL_US);
  }
  return false;
}

/* The last line that is not empty. */
static void read_last_words(int output_file, ending *end) {
  char tail[sizeof end->last_words] = "";
  off_t start = tn_max(lseek(output_file, 0, SEEK_END) - (off_t)sizeof tail + 1, 0);
  if (pread(output_file, tail, sizeof tail - 1, start) <= 0) return;
  for (char *rest = tail; rest;) {
    const char *line = strsep(&rest, "\n");
    if (line[0] != '\0') snprintf(end->last_words, sizeof end->last_words, "%s", line);
  }
}

/* Yields 0 or an error number. */
static int supervise(tn_probe *probe, int probe_file, int output_file, int limit_seconds, ending *end) {
  if (probe_file < 0 || output_file < 0 || write(probe_file, probe, sizeof *probe) < 0) return errno;
  pid_t child;
  int result = spawn(probe_file, output_file, &child);
  if (result != 0) return result;
  end->has_ended = await_end(child, limit_seconds, &end->how);
  /* A process that is stuck inside a driver may outlast even this, so it is not waited for long. */
  if (!end->has_ended && kill(child, SIGKILL) == 0) await_end(child, 1, &end->how);
  read_last_words(output_file, end);
  return pread(probe_file, probe, sizeof *probe, 0) < 0 ? errno : 0;
}

tn_outcome tn_child_run(tn_arena *arena, tn_probe *probe, int limit_seconds) {
  ending end = {0};
  int probe_file = memfd_create("probe", MFD_CLOEXEC), output_file = memfd_create("output", MFD_CLOEXEC);
  int result = supervise(probe, probe_file, output_file, limit_seconds, &end);
  if (probe_file >= 0) close(probe_file);
  if (output_file >= 0) close(output_file);
  if (result != 0) tn_arena_fail(arena, TN_UNAVAILABLE, "cannot start a child process: %s", strerror(result));

  const char *words = end.last_words[0] ? tn_arena_format(arena, ", after printing \"%s\"", end.last_words) : "";
  if (!end.has_ended) return (tn_outcome){TN_HUNG, tn_arena_format(arena, "no end in %d s%s", limit_seconds, words)};
  if (WIFSIGNALED(end.how))
    return (tn_outcome){TN_CRASHED, tn_arena_format(arena, "%s%s", strsignal(WTERMSIG(end.how)), words)};
  if (!probe->is_finished)
    return (tn_outcome){TN_CRASHED, tn_arena_format(arena, "an exit with code %d%s", WEXITSTATUS(end.how), words)};
  if (probe->failure.status == TN_OK) return (tn_outcome){TN_PASSED, NULL};
  return (tn_outcome){TN_FAILED, tn_arena_format(arena, "%s", probe->failure.message)};
}
