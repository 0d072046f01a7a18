/* The queue, on a pretend device whose fences pass only when the test lets them. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "runtime/queue/queue.h"

typedef struct {
  tn_device device;
  tn_queue *queue;
  tn_event *gate; /* fences wait for this, if it is set, and end as it does */
  bool refuses_fences;
  atomic_int fences_added, fences_waited, submitted_count, released_count;
  atomic_int stream_users; /* never above 1 */
  atomic_bool was_shared;
  int run_count; /* guarded by the stream alone */
} rig;

static void use_stream(rig *test) {
  if (++test->stream_users > 1) test->was_shared = true;
}

static tn_status add_fence(tn_device *device, tn_error *err, tn_fence **out_fence) {
  rig *test = (rig *)device;
  if (test->refuses_fences) return TN_FAIL(err, TN_INTERNAL, "no fence");
  use_stream(test);
  test->fences_added++;
  test->stream_users--;
  *out_fence = (tn_fence *)test;
  return TN_OK;
}

static tn_status wait_fence(tn_device *device, tn_fence *fence, tn_error *err) {
  (void)fence;
  rig *test = (rig *)device;
  test->fences_waited++;
  return test->gate ? tn_event_wait(test->gate, err) : TN_OK;
}

static tn_event *new_event(void) {
  tn_error err;
  tn_event *event = NULL;
  if (tn_event_create(&err, &event) != TN_OK) abort();
  return event;
}

typedef struct {
  pthread_t thread;
  int position;
} record;

typedef struct {
  tn_task task;
  rig *test;
  tn_event *input; /* it waits for this, if it is set, and ends as it does */
  record *out_record;
} probe;

static tn_status run_probe(tn_task *task, tn_error *err) {
  probe *self = (probe *)task;
  use_stream(self->test);
  int position = self->test->run_count++;
  if (self->out_record) *self->out_record = (record){pthread_self(), position};
  tn_status status = self->input ? tn_event_wait(self->input, err) : TN_OK;
  self->test->stream_users--;
  return status;
}

static void release_probe(tn_task *task) { ((probe *)task)->test->released_count++; }

static tn_event *submit(rig *test, probe wanted) {
  probe *task = malloc(sizeof *task);
  if (!task) abort();
  tn_event *done = new_event();
  *task = wanted;
  task->test = test;
  task->task.run = run_probe;
  task->task.release = release_probe;
  task->task.done = tn_event_retain(done);
  tn_queue_submit(test->queue, &task->task);
  test->submitted_count++;
  return done;
}

/* Waits for the event and releases it. */
static tn_status outcome(tn_event *event) {
  tn_error err;
  tn_status status = tn_event_wait(event, &err);
  tn_event_release(event);
  return status;
}

static int set_up(void **state) {
  static const tn_device_ops ops = {.add_fence = add_fence, .wait_fence = wait_fence};
  tn_error err;
  rig *test = *state = calloc(1, sizeof *test);
  if (!test) return 1;
  test->device.ops = &ops;
  return tn_queue_create(&test->device, &err, &test->queue) != TN_OK;
}

static int tear_down(void **state) {
  rig *test = *state;
  assert_true(tn_queue_close(test->queue));
  tn_queue_destroy(test->queue);
  assert_int_equal(test->fences_added, test->fences_waited);
  assert_false(test->was_shared);
  tn_event_release(test->gate);
  free(test);
  return 0;
}

static void an_idle_queue_runs_a_task_on_its_callers_thread(void **state) {
  record quick, slow;
  assert_int_equal(outcome(submit(*state, (probe){.out_record = &quick})), TN_OK);
  assert_int_equal(outcome(submit(*state, (probe){.task.may_block = true, .out_record = &slow})), TN_OK);
  assert_true(pthread_equal(quick.thread, pthread_self()));
  assert_false(pthread_equal(slow.thread, pthread_self()));
}

static void tasks_wait_their_turn(void **state) {
  tn_event *input = new_event();
  record first, second;
  tn_event_release(submit(*state, (probe){.task.may_block = true, .input = input, .out_record = &first}));
  tn_event *done = submit(*state, (probe){.out_record = &second});
  assert_false(tn_event_is_finished(done));
  tn_event_finish(input, NULL);
  assert_int_equal(outcome(done), TN_OK);
  assert_int_equal(first.position, 0);
  assert_int_equal(second.position, 1);
  tn_event_release(input);
}

static void inputs_are_released_before_the_fence_passes(void **state) {
  rig *test = *state;
  test->gate = new_event();
  tn_event *done = submit(test, (probe){0});
  assert_int_equal(test->released_count, 1);
  assert_false(tn_event_is_finished(done));
  assert_false(tn_queue_is_quiet(test->queue));
  tn_event_finish(test->gate, NULL);
  assert_int_equal(outcome(done), TN_OK);
  assert_true(tn_queue_is_quiet(test->queue));
}

static void brief_tasks_share_a_fence(void **state) {
  rig *test = *state;
  test->gate = new_event();
  tn_event *done = NULL;
  for (int i = 0; i < 1000; i++) {
    tn_event_release(done);
    done = submit(test, (probe){.task.is_brief = true});
  }
  assert_true(test->fences_added <= 1); /* the watcher adds no more while it waits for one */
  tn_event_finish(test->gate, NULL);
  assert_int_equal(outcome(done), TN_OK);
}

static void hurrying_adds_the_fence_at_once(void **state) {
  rig *test = *state;
  tn_event *done = submit(test, (probe){.task.is_brief = true});
  tn_queue_hurry(test->queue);
  assert_int_equal(test->fences_added, 1);
  assert_int_equal(outcome(done), TN_OK);
}

static void failures_reach_the_event(void **state) {
  rig *test = *state;
  tn_event *failed = new_event();
  tn_event_finish(failed, &(tn_error){TN_UNAVAILABLE, "lost"});
  assert_int_equal(outcome(submit(test, (probe){.input = failed})), TN_UNAVAILABLE);
  assert_int_equal(outcome(submit(test, (probe){0})), TN_OK);
  test->refuses_fences = true;
  assert_int_equal(outcome(submit(test, (probe){0})), TN_INTERNAL);
  test->refuses_fences = false;
  test->gate = failed;
  assert_int_equal(outcome(submit(test, (probe){0})), TN_UNAVAILABLE);
}

enum { THREADS = 4, TASKS = 5000 };

static void *submit_many(void *context) {
  rig *test = context;
  for (int i = 0; i < TASKS; i++) {
    tn_event *done = submit(test, (probe){.task = {.may_block = i % 97 == 0, .is_brief = i % 5 != 0}});
    if (i % 50 == 49) {
      tn_queue_hurry(test->queue);
      tn_event_join(done);
    }
    tn_event_release(done);
  }
  return NULL;
}

static void many_threads_share_the_stream(void **state) {
  rig *test = *state;
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, submit_many, test), 0);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  assert_int_equal(test->run_count, THREADS * TASKS);
}

static void *submit_without_waiting(void *context) {
  for (int i = 0; i < TASKS; i++) {
    tn_queue_wait_for_room(((rig *)context)->queue);
    tn_event_release(submit(context, (probe){.task.is_brief = true}));
  }
  return NULL;
}

static void a_long_queue_holds_its_caller_back(void **state) {
  rig *test = *state;
  tn_event *input = new_event();
  tn_event_release(submit(test, (probe){.task.may_block = true, .input = input}));
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, submit_without_waiting, test), 0);
  usleep(50000);
  int submitted_early = test->submitted_count;
  tn_event_finish(input, NULL);
  pthread_join(thread, NULL);
  assert_in_range(submitted_early, 1, TASKS / 10);
  assert_int_equal(outcome(submit(test, (probe){0})), TN_OK);
  assert_int_equal(test->run_count, TASKS + 2);
  tn_event_release(input);
}

static void unfinished_work_on_the_device_holds_a_caller_back_too(void **state) {
  rig *test = *state;
  test->gate = new_event();
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, submit_without_waiting, test), 0);
  usleep(50000);
  int submitted_early = test->submitted_count;
  tn_event_finish(test->gate, NULL);
  pthread_join(thread, NULL);
  assert_in_range(submitted_early, 1, TASKS / 10);
}

static void close_queue(void *context, const tn_error *failure) {
  (void)failure;
  assert_false(tn_queue_close(((rig *)context)->queue));
}

static void closing_cancels_what_has_not_started(void **state) {
  rig *test = *state;
  tn_error err;
  tn_event *input = new_event();
  tn_event *running = submit(test, (probe){.task = {.may_block = true, .needs_no_fence = true}, .input = input});
  tn_event *waiting = submit(test, (probe){0});
  assert_int_equal(tn_event_notify(running, close_queue, test, &err), TN_OK);
  tn_event_finish(input, NULL);
  assert_int_equal(outcome(running), TN_OK);
  assert_int_equal(outcome(waiting), TN_FAILED_PRECONDITION);
  assert_int_equal(outcome(submit(test, (probe){0})), TN_FAILED_PRECONDITION);
  assert_int_equal(test->run_count, 1);
  assert_int_equal(test->released_count, 3);
  tn_event_release(input);
}

int main(void) {
  alarm(60); /* a hang is a failure */
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
  const struct CMUnitTest tests[] = {
      TEST(an_idle_queue_runs_a_task_on_its_callers_thread),
      TEST(tasks_wait_their_turn),
      TEST(inputs_are_released_before_the_fence_passes),
      TEST(brief_tasks_share_a_fence),
      TEST(hurrying_adds_the_fence_at_once),
      TEST(failures_reach_the_event),
      TEST(many_threads_share_the_stream),
      TEST(a_long_queue_holds_its_caller_back),
      TEST(unfinished_work_on_the_device_holds_a_caller_back_too),
      TEST(closing_cancels_what_has_not_started),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
