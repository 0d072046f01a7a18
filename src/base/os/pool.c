/* A loop is published by opening a gate. Workers pass through it, claim tasks from one counter, and leave. When no
 * task is left the caller closes the gate and waits for those inside, so it never waits for a worker to wake up.
 *
 * Whoever waits spins first and sleeps later: waking a thread takes longer than many loops do. */
#include "base/os/pool.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "base/numbers.h"
#include "base/os/thread.h"

enum { SPIN_NS = 100000, CACHE_LINE_BYTES = 128, COPY_TASK_BYTES = 1 << 20, STREAM_TASK_BYTES = 64 << 10 };

/* The gate is one word: how many workers are inside, whether it is open, and how many loops it has opened for. */
enum { GATE_OPEN = 1 << 20, GATE_INSIDE_MASK = GATE_OPEN - 1, GATE_NEXT_LOOP = 2 * GATE_OPEN };

/* Where threads sleep until the gate changes. */
typedef struct {
  pthread_cond_t changed;
  atomic_int sleeper_count;
} waiting_room;

typedef struct {
  tn_pool *pool;
  pthread_t thread;
  int number;
} worker;

struct tn_pool {
  _Alignas(CACHE_LINE_BYTES) _Atomic int64_t next_task;

  _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t gate;
  tn_pool_task *task; /* these three change only while the gate is closed and nobody is at work */
  void *context;
  int64_t task_count;

  _Alignas(CACHE_LINE_BYTES) atomic_bool stopping;
  pthread_mutex_t mutex;
  atomic_bool is_lending;
  waiting_room for_loop, for_workers, for_core;
  int worker_count;
  int started_count, startable_count; /* both count the caller */
  worker *workers;
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static uint64_t loop_number(uint64_t gate) { return gate / GATE_NEXT_LOOP; }

static bool has_moved_on(tn_pool *pool, uint64_t loop) { return loop_number(atomic_load(&pool->gate)) != loop; }

static bool has_core(tn_pool *pool, uint64_t loop) {
  (void)loop;
  return !atomic_load(&pool->is_lending);
}

static bool is_empty(tn_pool *pool, uint64_t loop) {
  (void)loop;
  return (atomic_load(&pool->gate) & GATE_INSIDE_MASK) == 0;
}

/* A sleeper counts itself before it looks at the gate, and a waker looks at the count after it changes the gate, so
 * at least one of them sees the other. */
static void wait_until(tn_pool *pool, waiting_room *room, bool (*ready)(tn_pool *, uint64_t), uint64_t loop) {
  if (ready(pool, loop)) return;
  for (int64_t deadline = tn_now_ns() + SPIN_NS; tn_now_ns() < deadline;) {
    for (int i = 0; i < 16; i++) {
      if (ready(pool, loop)) return;
      relax();
    }
  }
  pthread_mutex_lock(&pool->mutex);
  atomic_fetch_add(&room->sleeper_count, 1);
  while (!ready(pool, loop)) pthread_cond_wait(&room->changed, &pool->mutex);
  atomic_fetch_sub(&room->sleeper_count, 1);
  pthread_mutex_unlock(&pool->mutex);
}

static void wake(tn_pool *pool, waiting_room *room, int64_t wanted_count) {
  int sleeper_count = atomic_load(&room->sleeper_count);
  if (sleeper_count == 0) return;
  pthread_mutex_lock(&pool->mutex);
  if (wanted_count >= sleeper_count) {
    pthread_cond_broadcast(&room->changed);
  } else {
    for (int64_t i = 0; i < wanted_count; i++) pthread_cond_signal(&room->changed);
  }
  pthread_mutex_unlock(&pool->mutex);
}

static void claim_tasks(tn_pool *pool, int worker_number) {
  tn_pool_task *task = pool->task;
  void *context = pool->context;
  int64_t task_count = pool->task_count;
  for (;;) {
    int64_t claimed = atomic_fetch_add_explicit(&pool->next_task, 1, memory_order_relaxed);
    if (claimed >= task_count) return;
    task(context, claimed, worker_number);
  }
}

static void *work(void *context) {
  worker *self = context;
  tn_pool *pool = self->pool;
  for (uint64_t loop = 0;;) {
    if (self->number == pool->worker_count - 1) wait_until(pool, &pool->for_core, has_core, 0);
    wait_until(pool, &pool->for_loop, has_moved_on, loop);
    uint64_t gate = atomic_load(&pool->gate);
    if (gate & GATE_OPEN) {
      gate = atomic_fetch_add(&pool->gate, 1);
      if (gate & GATE_OPEN) claim_tasks(pool, self->number);
      bool last = (atomic_fetch_sub(&pool->gate, 1) & GATE_INSIDE_MASK) == 1;
      if (last) wake(pool, &pool->for_workers, 1);
    }
    loop = loop_number(gate);
    if (atomic_load(&pool->stopping)) return NULL;
  }
}

static void start_workers(tn_pool *pool, int64_t wanted_count) {
  while (pool->started_count < tn_min(wanted_count, pool->startable_count)) {
    worker *added = &pool->workers[pool->started_count];
    *added = (worker){.pool = pool, .number = pool->started_count};
    tn_error ignored;
    if (tn_thread_start("tenon-worker", work, added, &ignored, &added->thread) == TN_OK) {
      pool->started_count++;
    } else {
      pool->startable_count = pool->started_count;
    }
  }
}

void tn_pool_run(tn_pool *pool, int64_t task_count, tn_pool_task *task, void *context) {
  if (task_count <= 1 || pool->startable_count == 1) {
    for (int64_t i = 0; i < task_count; i++) task(context, i, 0);
    return;
  }
  pool->task = task;
  pool->context = context;
  pool->task_count = task_count;
  atomic_store_explicit(&pool->next_task, 0, memory_order_relaxed);
  atomic_fetch_add(&pool->gate, GATE_NEXT_LOOP | GATE_OPEN);
  wake(pool, &pool->for_loop, task_count - 1);
  start_workers(pool, task_count);
  claim_tasks(pool, 0);
  atomic_fetch_sub(&pool->gate, GATE_OPEN);
  wait_until(pool, &pool->for_workers, is_empty, 0);
}

void tn_pool_lend_core(tn_pool *pool, bool is_lending) {
  atomic_store(&pool->is_lending, is_lending);
  if (!is_lending) wake(pool, &pool->for_core, 1);
}

typedef enum { COPY_PLAIN, COPY_STREAMING, COPY_DRAINING } copy_mode;

typedef struct {
  char *to;
  const char *from;
  int64_t size_bytes, task_bytes;
  copy_mode mode;
} copy;

/* Measured with eight cores of a Xeon and an H100. A plain store first reads its line, which cost a third of an
 * upload's speed. A card that writes to lines which cores still hold loses as much, so a drained line is handed back to
 * the shared cache. The instruction for that does nothing on a processor that lacks it. */
static void stream_bytes(char *to, const char *from, size_t size_bytes, bool drains) {
  size_t done = 0;
#if defined(__x86_64__)
  enum { LINE_BYTES = 64, AHEAD_BYTES = 2048 };
  done = (size_t)tn_min((int64_t)(-(uintptr_t)to % LINE_BYTES), (int64_t)size_bytes);
  memcpy(to, from, done);
  for (; done + LINE_BYTES <= size_bytes; done += LINE_BYTES) {
    if (done + AHEAD_BYTES < size_bytes) _mm_prefetch(from + done + AHEAD_BYTES, _MM_HINT_T1);
    for (size_t at = done; at < done + LINE_BYTES; at += sizeof(__m128i))
      _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
    if (drains) __asm__ volatile("cldemote %0" : : "m"(from[done]));
  }
  _mm_sfence();
#else
  (void)drains;
#endif
  memcpy(to + done, from + done, size_bytes - done);
}

static void copy_part(void *context, int64_t task, int worker_number) {
  (void)worker_number;
  const copy *c = context;
  int64_t first = task * c->task_bytes;
  size_t size_bytes = (size_t)tn_min(c->task_bytes, c->size_bytes - first);
  if (c->mode == COPY_PLAIN || c->size_bytes <= c->task_bytes) {
    memcpy(c->to + first, c->from + first, size_bytes);
  } else {
    stream_bytes(c->to + first, c->from + first, size_bytes, c->mode == COPY_DRAINING);
  }
}

static void run_copy(tn_pool *pool, copy c) {
  tn_pool_run(pool, tn_ceil_div(c.size_bytes, c.task_bytes), copy_part, &c);
}

void tn_pool_copy(tn_pool *pool, void *to, const void *from, int64_t size_bytes) {
  run_copy(pool, (copy){to, from, size_bytes, COPY_TASK_BYTES, COPY_PLAIN});
}

void tn_pool_stream(tn_pool *pool, void *to, const void *from, int64_t size_bytes) {
  run_copy(pool, (copy){to, from, size_bytes, STREAM_TASK_BYTES, COPY_STREAMING});
}

void tn_pool_drain(tn_pool *pool, void *to, const void *from, int64_t size_bytes) {
  run_copy(pool, (copy){to, from, size_bytes, STREAM_TASK_BYTES, COPY_DRAINING});
}

tn_status tn_pool_create(int worker_count, tn_error *err, tn_pool **out_pool) {
  worker_count = (int)tn_clamp(worker_count, 1, GATE_INSIDE_MASK);
  tn_pool *pool = aligned_alloc(_Alignof(tn_pool), sizeof *pool);
  worker *workers = calloc((size_t)worker_count, sizeof *workers);
  if (!pool || !workers) {
    free(pool);
    free(workers);
    *out_pool = NULL;
    return TN_FAIL_HOST_MEMORY(err);
  }
  *pool = (tn_pool){.mutex = PTHREAD_MUTEX_INITIALIZER,
                    .for_loop.changed = PTHREAD_COND_INITIALIZER,
                    .for_workers.changed = PTHREAD_COND_INITIALIZER,
                    .for_core.changed = PTHREAD_COND_INITIALIZER,
                    .worker_count = worker_count,
                    .started_count = 1,
                    .startable_count = worker_count,
                    .workers = workers};
  *out_pool = pool;
  return TN_OK;
}

void tn_pool_destroy(tn_pool *pool) {
  if (!pool) return;
  atomic_store(&pool->stopping, true);
  tn_pool_lend_core(pool, false);
  atomic_fetch_add(&pool->gate, GATE_NEXT_LOOP);
  wake(pool, &pool->for_loop, pool->worker_count);
  for (int i = 1; i < pool->started_count; i++) pthread_join(pool->workers[i].thread, NULL);
  pthread_cond_destroy(&pool->for_loop.changed);
  pthread_cond_destroy(&pool->for_workers.changed);
  pthread_cond_destroy(&pool->for_core.changed);
  pthread_mutex_destroy(&pool->mutex);
  free(pool->workers);
  free(pool);
}

int tn_pool_worker_count(const tn_pool *pool) { return pool->worker_count; }
