#include "base/os/system.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/file.h"
#include "base/size.h"

/* Number `position` after `label` in a file, or 0 if there is none, as where a cgroup says "max". */
static int64_t read_number(const char *folder, const char *name, const char *label, int position) {
  char path[TN_PATH_BYTES];
  tn_error ignored;
  tn_bytes text;
  if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return 0;
  if (tn_file_read(path, &ignored, &text) != TN_OK) return 0;
  int64_t number = 0;
  char *next = strstr(text.at, label);
  if (next) next += strlen(label);
  for (int i = 0; next && i <= position; i++) number = strtoll(next, &next, 10);
  free(text.at);
  return number;
}

/* Calls `visit` on the folder of our group in version 2 of cgroups, and on that of each group above it. */
static void visit_groups(void (*visit)(const char *folder, void *context), void *context) {
  static const char root[] = "/sys/fs/cgroup";
  tn_error ignored;
  tn_bytes groups;
  if (tn_file_read("/proc/self/cgroup", &ignored, &groups) != TN_OK) return;
  const char *line = strstr(groups.at, "0::/");
  if (line) {
    char folder[TN_PATH_BYTES];
    line += strlen("0::");
    snprintf(folder, sizeof folder, "%s%.*s", root, (int)strcspn(line, "\n"), line);
    for (char *end = folder + strlen(folder); end; end = strrchr(folder + strlen(root), '/')) {
      *end = '\0';
      visit(folder, context);
    }
  }
  free(groups.at);
}

static void limit_cores(int64_t *count, int64_t quota, int64_t period) {
  if (quota > 0 && period > 0) *count = tn_min(*count, tn_ceil_div(quota, period));
}

static void limit_cores_by_group(const char *folder, void *count) {
  limit_cores(count, read_number(folder, "cpu.max", "", 0), read_number(folder, "cpu.max", "", 1));
}

/* The kernel refuses a mask with fewer bits than the machine has cores. */
typedef cpu_set_t core_mask[8];

void tn_system_share_cores(pthread_t thread) {
  core_mask sets;
  if (sched_getaffinity(0, sizeof sets, sets) == 0) pthread_setaffinity_np(thread, sizeof sets, sets);
}

int tn_system_core_count(void) {
  static const char old_group[] = "/sys/fs/cgroup/cpu"; /* version 1, as a container mounts it */
  core_mask sets;
  bool has_mask = sched_getaffinity(0, sizeof sets, sets) == 0;
  int64_t count = has_mask ? CPU_COUNT_S(sizeof sets, sets) : sysconf(_SC_NPROCESSORS_ONLN);
  limit_cores(&count, read_number(old_group, "cpu.cfs_quota_us", "", 0),
              read_number(old_group, "cpu.cfs_period_us", "", 0));
  visit_groups(limit_cores_by_group, &count);
  return (int)tn_max(count, 1);
}

/* The names that a version of cgroups gives to a group's limit, its use, and the cached files that it could drop. */
typedef struct {
  const char *limit, *usage, *cached[2];
} memory_files;

static void limit_memory(tn_system_memory *memory, const char *folder, const memory_files *files) {
  int64_t limit_bytes = read_number(folder, files->limit, "", 0);
  if (limit_bytes <= 0) return;
  int64_t used_bytes = read_number(folder, files->usage, "", 0);
  for (int i = 0; i < 2; i++) used_bytes -= read_number(folder, "memory.stat", files->cached[i], 0);
  memory->total_bytes = tn_min(memory->total_bytes, limit_bytes);
  memory->available_bytes = tn_clamp(limit_bytes - tn_max(used_bytes, 0), 0, memory->available_bytes);
}

static void limit_memory_by_group(const char *folder, void *memory) {
  limit_memory(memory, folder, &(memory_files){"memory.max", "memory.current", {"\nactive_file", "\ninactive_file"}});
}

tn_system_memory tn_system_read_memory(void) {
  static const memory_files old_files = {
      "memory.limit_in_bytes", "memory.usage_in_bytes", {"total_active_file", "total_inactive_file"}};
  tn_system_memory memory = {.total_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                             .available_bytes = read_number("/proc", "meminfo", "MemAvailable:", 0) * 1024};
  if (memory.available_bytes == 0) memory.available_bytes = memory.total_bytes; /* /proc is not mounted */
  limit_memory(&memory, "/sys/fs/cgroup/memory", &old_files);
  visit_groups(limit_memory_by_group, &memory);
  return memory;
}

tn_status tn_system_map(int64_t size_bytes, int64_t margin_bytes, tn_error *err, void **out_pages) {
  int64_t available_bytes = tn_system_read_memory().available_bytes;
  if (size_bytes > available_bytes - margin_bytes) {
    return TN_FAIL(err, TN_RESOURCE_EXHAUSTED, "the system and the cgroup have only %s available",
                   tn_size_format(available_bytes).text);
  }
  void *pages = mmap(NULL, (size_t)size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    return TN_FAIL(err, TN_RESOURCE_EXHAUSTED, "the system refused %s: %s", tn_size_format(size_bytes).text,
                   strerror(errno));
  }
  madvise(pages, (size_t)size_bytes, MADV_HUGEPAGE); /* only advice, so a refusal is fine */
  *out_pages = pages;
  return TN_OK;
}

void tn_system_unmap(void *pages, int64_t size_bytes) {
  if (pages) munmap(pages, (size_t)size_bytes);
}

void tn_system_discard(void *start, int64_t size_bytes) {
  enum { HUGE_PAGE_BYTES = 2 << 20 };
  int64_t lead_bytes = (int64_t)(-(uintptr_t)start % HUGE_PAGE_BYTES),
          pages = (size_bytes - lead_bytes) / HUGE_PAGE_BYTES;
  if (pages > 0) madvise((char *)start + lead_bytes, (size_t)pages * HUGE_PAGE_BYTES, MADV_DONTNEED);
}
