/* A pool of threads that share out a loop. */
#ifndef TN_BASE_OS_POOL_H
#define TN_BASE_OS_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef struct tn_pool tn_pool;

/* `worker_count` includes the thread that calls tn_pool_run. Threads start when they are first needed. */
TN_MUST_USE tn_status tn_pool_create(int worker_count, tn_error *err, tn_pool **out_pool);
void tn_pool_destroy(tn_pool *pool);
int tn_pool_worker_count(const tn_pool *pool);

/* While a pool lends a core, its last thread takes no tasks, from the next loop but one at the latest. A worker that
 * had to share a core would hold up all the others whenever it lost its turn. Any thread may call this. */
void tn_pool_lend_core(tn_pool *pool, bool is_lending);

typedef void tn_pool_task(void *context, int64_t task, int worker);

/* Calls `task` for each number below `task_count`, and returns when all are done. The caller is worker 0, and does
 * all the work if no thread can be started. One thread at a time may run a pool, and not from inside a task. */
void tn_pool_run(tn_pool *pool, int64_t task_count, tn_pool_task *task, void *context);

/* All are memcpy. The second is for bytes that no core is about to read, and writes past the caches where it can. So
 * does the third, whose source a device will overwrite next. */
void tn_pool_copy(tn_pool *pool, void *to, const void *from, int64_t size_bytes);
void tn_pool_stream(tn_pool *pool, void *to, const void *from, int64_t size_bytes);
void tn_pool_drain(tn_pool *pool, void *to, const void *from, int64_t size_bytes);

#endif
