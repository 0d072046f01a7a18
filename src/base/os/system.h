/* What the system allows this process: cores and memory, with the cgroup's limits taken into account. Thread-safe. */
#ifndef TN_BASE_OS_SYSTEM_H
#define TN_BASE_OS_SYSTEM_H

#include <pthread.h>
#include <stdint.h>

#include "base/status.h"

int tn_system_core_count(void);

/* Lets a thread run on the cores that the caller may run on. */
void tn_system_share_cores(pthread_t thread);

typedef struct {
  int64_t total_bytes, available_bytes;
} tn_system_memory;

tn_system_memory tn_system_read_memory(void);

/* Fresh pages. The kernel would grant more than it has and kill a process later, so this fails, with
 * TN_RESOURCE_EXHAUSTED, unless `margin_bytes` would still be available once they are all in use. */
TN_MUST_USE tn_status tn_system_map(int64_t size_bytes, int64_t margin_bytes, tn_error *err, void **out_pages);
void tn_system_unmap(void *pages, int64_t size_bytes); /* accepts NULL */

/* Frees the memory behind any whole huge pages in a range of those. They stay mapped, and their contents are lost. */
void tn_system_discard(void *start, int64_t size_bytes);

#endif
