/* Our threads and the pool. */
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "base/os/pool.h"
#include "base/os/system.h"
#include "base/os/thread.h"
#include "support/support.h"

static tn_error err;

static tn_status use_a_deep_stack(void *context, tn_error *out_err) {
  volatile char deep[32 << 20];
  deep[0] = 1;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  *(bool *)context = deep[0] && sigismember(&blocked, SIGINT) && !sigismember(&blocked, SIGSEGV);
  return TN_FAIL(out_err, TN_NOT_FOUND, "from the thread");
}

static void calls_get_a_large_stack_and_no_signals(void **state) {
  (void)state;
  bool as_promised = false;
  assert_fails(tn_thread_call(use_a_deep_stack, &as_promised, &err), TN_NOT_FOUND, "from the thread");
  assert_true(as_promised);
  assert_in_range(tn_system_core_count(), 1, sysconf(_SC_NPROCESSORS_ONLN));
}

static tn_status count_cores(void *context, tn_error *out_err) {
  (void)out_err;
  *(int *)context = tn_system_core_count();
  return TN_OK;
}

static tn_status nest(void *context, tn_error *out_err) {
  return --*(int *)context == 0 ? TN_OK : tn_thread_call(nest, context, out_err);
}

static void a_kept_thread_is_as_good_as_a_new_one(void **state) {
  (void)state;
  int depth = 10, count;
  assert_ok(tn_thread_call(nest, &depth, &err));
  assert_int_equal(depth, 0);

  cpu_set_t all, one = {0};
  assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
  CPU_SET(sched_getcpu(), &one);
  assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
  assert_ok(tn_thread_call(count_cores, &count, &err));
  assert_int_equal(count, 1);
  assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
  assert_ok(tn_thread_call(count_cores, &count, &err));
  assert_int_equal(count, tn_system_core_count());
}

enum { WORKER_COUNT = 4, MAX_TASKS = 40 };

typedef struct {
  int runs[MAX_TASKS];
  atomic_bool busy[WORKER_COUNT];
  atomic_bool overlapped;
} tally;

static void count_task(void *context, int64_t task, int worker) {
  tally *t = context;
  if (atomic_exchange(&t->busy[worker], true)) t->overlapped = true;
  t->runs[task]++;
  t->busy[worker] = false;
}

static void each_task_runs_once(void **state) {
  (void)state;
  tn_pool *pool;
  assert_ok(tn_pool_create(WORKER_COUNT, &err, &pool));
  assert_int_equal(tn_pool_worker_count(pool), WORKER_COUNT);
  for (int loop = 0; loop < 20000; loop++) {
    tally t = {.runs = {0}};
    int task_count = loop % MAX_TASKS;
    tn_pool_run(pool, task_count, count_task, &t);
    for (int i = 0; i < MAX_TASKS; i++) assert_int_equal(t.runs[i], i < task_count);
    assert_false(t.overlapped);
  }
  tn_pool_destroy(pool);
}

static void meet(void *context, int64_t task, int worker) {
  (void)task;
  pthread_barrier_wait(context);
  if (worker != 0) usleep(1000); /* so that the caller falls asleep too */
}

/* The tasks can end only if they all run at once, so a lost wake-up hangs, and the alarm reports it. */
static void sleeping_workers_wake(void **state) {
  (void)state;
  alarm(60);
  tn_pool *pool;
  assert_ok(tn_pool_create(WORKER_COUNT, &err, &pool));
  for (int loop = 0; loop < 60; loop++) {
    int task_count = 2 + loop % (WORKER_COUNT - 1);
    pthread_barrier_t barrier;
    assert_int_equal(pthread_barrier_init(&barrier, NULL, (unsigned)task_count), 0);
    tn_pool_run(pool, task_count, meet, &barrier);
    assert_int_equal(pthread_barrier_destroy(&barrier), 0);
    usleep(loop % 2 * 1000);
  }
  tn_pool_destroy(pool);
  alarm(0);
}

static void note_worker(void *context, int64_t task, int worker) {
  (void)task;
  ((bool *)context)[worker] = true;
  usleep(100);
}

static void a_lent_core_takes_no_tasks_until_it_is_back(void **state) {
  (void)state;
  alarm(60);
  tn_pool *pool;
  assert_ok(tn_pool_create(WORKER_COUNT, &err, &pool));
  tn_pool_lend_core(pool, true);
  bool has_worked[WORKER_COUNT] = {0};
  tn_pool_run(pool, 200, note_worker, has_worked);
  assert_false(has_worked[WORKER_COUNT - 1]);
  tn_pool_lend_core(pool, false);
  pthread_barrier_t barrier;
  assert_int_equal(pthread_barrier_init(&barrier, NULL, WORKER_COUNT), 0);
  tn_pool_run(pool, WORKER_COUNT, meet, &barrier);
  assert_int_equal(pthread_barrier_destroy(&barrier), 0);
  tn_pool_lend_core(pool, true);
  tn_pool_run(pool, 20, note_worker, has_worked);
  tn_pool_destroy(pool);
  alarm(0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(calls_get_a_large_stack_and_no_signals),
      cmocka_unit_test(a_kept_thread_is_as_good_as_a_new_one),
      cmocka_unit_test(each_task_runs_once),
      cmocka_unit_test(sleeping_workers_wake),
      cmocka_unit_test(a_lent_core_takes_no_tasks_until_it_is_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
