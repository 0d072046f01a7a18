/* A task moves through three lists:
 *
 *   waiting --(the worker, or its caller, runs it)--> unfenced --(a fence follows it)--> fenced --> finished
 *
 * A device without fences skips the last two. Otherwise a watcher thread waits for each fence and finishes the batch of
 * tasks in front of it. A long task gets a fence at once. Brief ones share a fence that the watcher adds between naps,
 * so a loop of small calls pays for no fence and wakes no thread, until someone hurries the queue. */
#include "runtime/queue/queue.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "base/os/thread.h"

enum {
  SPIN_NS = 100000, /* a caller that waits for each result is back with more work within this */
  NAP_NS = 1000000,
  NAPS_BEFORE_SLEEP = 50,
  TICK_NS = 1000000000,
  /* The backlog is the weight of the unfinished tasks, where a brief one weighs 1. Without a bound, a host that runs
   * ahead would fill memory with the inputs of its calls, or with the driver's commands. */
  LONG_TASK_WEIGHT = 12,
  MAX_BACKLOG = 32 * LONG_TASK_WEIGHT,
  RECHECK_NS = 10000000, /* a caller that is held back looks for room this often, and when half the backlog is gone */
  /* Where reads have no channel of their own, they wait for all that is on the stream, so it is kept this short. */
  MAX_LONG_TASKS_AHEAD_OF_READS = 3,
};

typedef struct {
  tn_task *first, *last;
} task_list;

typedef struct {
  pthread_t id;
  bool is_started;
  pthread_cond_t bell;
  atomic_uint ring_count; /* lets it listen for the bell without sleeping */
} helper_thread;

struct tn_queue {
  tn_device *device;
  pthread_mutex_t lock;
  task_list waiting, unfenced, fenced;
  bool is_busy; /* a task holds the stream; if none does, whoever holds the lock may use it */
  atomic_bool is_closed;
  bool watcher_may_stop, watcher_is_asleep;
  int long_count;          /* of the fenced tasks that are not brief */
  int stall_count;         /* of the tasks that may stall, until their turns end */
  _Atomic int64_t backlog; /* changes only under the lock */
  uint64_t submitted_count, run_count, hurried_count;
  pthread_cond_t has_progressed;
  int onlooker_count; /* of the threads that wait for a given turn */
  tn_label last_label;
  helper_thread worker, watcher;
  void (*on_tick)(void *context, bool was_idle);
  void *tick_context;
  int64_t ticked_ns;
  uint64_t ticked_run_count;
  tn_error fence_failure; /* for the batches that end in no fence */
};

static const tn_error cancelled = {TN_FAILED_PRECONDITION, "the client was destroyed before this work could start"};

static _Thread_local bool is_runtime_thread;     /* of any queue */
static _Thread_local const tn_queue *held_queue; /* the one whose task this thread is running */

static void append_list(task_list *list, task_list more) {
  *(list->first ? &list->last->next : &list->first) = more.first;
  list->last = more.last;
}

static void append(task_list *list, tn_task *task) { append_list(list, (task_list){task, task}); }

/* Detaches the tasks up to and including `last`, and returns the first. */
static tn_task *take_through(task_list *list, tn_task *last) {
  tn_task *first = list->first;
  list->first = last->next;
  last->next = NULL;
  return first;
}

static int64_t weight_of(const tn_task *task) { return task->is_brief ? 1 : LONG_TASK_WEIGHT; }

static void finish(tn_task *task, const tn_error *failure) {
  tn_event_finish(task->done, failure);
  tn_event_release(task->done);
  free(task);
}

/* A fault shows some time after the kernel that caused it, in whichever call next waits for the device. */
static void blame(const tn_device *device, const tn_label *suspect, tn_error *err) {
  if (err->status != TN_INTERNAL || !device->ops->add_fence || !suspect->text[0] || device->settings->check) return;
  tn_error_append(err, "\nThe device was running %s. TENON_CHECK=1 waits for each kernel, and names the one at fault.",
                  suspect->text);
}

/* From here on, a static function is called with the lock held. Some release it for a while. */

static void admit(tn_queue *queue, const tn_task *task) {
  queue->submitted_count++;
  queue->stall_count += task->may_stall;
  queue->backlog += weight_of(task);
}

static void shed(tn_queue *queue, int64_t weight) {
  bool was_over_half = queue->backlog > MAX_BACKLOG / 2;
  queue->backlog -= weight;
  if (was_over_half && queue->backlog <= MAX_BACKLOG / 2) pthread_cond_broadcast(&queue->has_progressed);
}

static bool may_start(const tn_queue *queue, const tn_task *task) {
  bool is_far_ahead = queue->long_count >= MAX_LONG_TASKS_AHEAD_OF_READS && tn_device_has_one_channel(queue->device);
  return !queue->is_busy && (task->is_brief || !is_far_ahead || queue->is_closed);
}

static void ring(helper_thread *thread) {
  atomic_fetch_add(&thread->ring_count, 1);
  pthread_cond_signal(&thread->bell);
}

static void spin(tn_queue *queue, helper_thread *thread) {
  unsigned heard = thread->ring_count;
  pthread_mutex_unlock(&queue->lock);
  int64_t deadline_ns = tn_now_ns() + SPIN_NS;
  while (thread->ring_count == heard && tn_now_ns() < deadline_ns) sched_yield();
  pthread_mutex_lock(&queue->lock);
}

static void wait_at_most(tn_queue *queue, pthread_cond_t *signal, long duration_ns) {
  struct timespec until;
  clock_gettime(CLOCK_MONOTONIC, &until);
  until.tv_nsec += duration_ns;
  until.tv_sec += until.tv_nsec / 1000000000;
  until.tv_nsec %= 1000000000;
  pthread_cond_timedwait(signal, &queue->lock, &until);
}

static void add_fence(tn_queue *queue) {
  if (!queue->unfenced.first) return;
  tn_task *last = queue->unfenced.last;
  if (queue->device->ops->add_fence(queue->device, &queue->fence_failure, &last->fence) != TN_OK) last->fence = NULL;
  last->ends_batch = true;
  append_list(&queue->fenced, queue->unfenced);
  queue->unfenced = (task_list){0};
}

/* Ends a task's turn. `pending` is the task, if the device may still be working on it. */
static void give_back_stream(tn_queue *queue, tn_task *pending) {
  bool is_hurried = ++queue->run_count <= queue->hurried_count;
  bool is_long = pending && !pending->is_brief;
  if (pending) append(&queue->unfenced, pending);
  queue->long_count += is_long;
  if (is_long || is_hurried) add_fence(queue);
  if (is_hurried || (pending && queue->watcher_is_asleep)) ring(&queue->watcher);
  if (queue->onlooker_count > 0) pthread_cond_broadcast(&queue->has_progressed);
  queue->is_busy = false;
  if (queue->waiting.first || queue->is_closed) ring(&queue->worker);
}

/* The stream must be free. Returns without the lock. */
static void run_and_unlock(tn_queue *queue, tn_task *task) {
  bool is_cancelled = queue->is_closed, may_stall = task->may_stall;
  int64_t weight = weight_of(task);
  if (!task->is_brief) add_fence(queue); /* or earlier tasks would seem to last as long as this one */
  queue->is_busy = true;
  pthread_mutex_unlock(&queue->lock);

  tn_error err;
  const tn_queue *outer = held_queue;
  held_queue = queue;
  bool has_failed = is_cancelled || task->run(task, &err) != TN_OK;
  held_queue = outer;
  if (task->label.text[0]) queue->last_label = task->label; /* which belongs to whoever holds the stream */
  if (has_failed && !is_cancelled && !task->label.text[0]) blame(queue->device, &queue->last_label, &err);
  bool is_pending = !has_failed && queue->device->ops->add_fence && !task->needs_no_fence;
  task->release(task);
  if (has_failed) finish(task, is_cancelled ? &cancelled : &err); /* before the next task looks at its results */

  pthread_mutex_lock(&queue->lock);
  queue->stall_count -= may_stall;
  if (!is_pending) shed(queue, weight);
  give_back_stream(queue, is_pending ? task : NULL);
  pthread_mutex_unlock(&queue->lock);
  if (!has_failed && !is_pending) finish(task, NULL);
}

static void tick(tn_queue *queue) {
  bool was_idle = queue->run_count == queue->ticked_run_count && !queue->is_busy && !queue->waiting.first;
  queue->ticked_run_count = queue->run_count;
  pthread_mutex_unlock(&queue->lock);
  queue->on_tick(queue->tick_context, was_idle);
  pthread_mutex_lock(&queue->lock);
  queue->ticked_ns = tn_now_ns();
}

static void *work(void *context) {
  tn_queue *queue = context;
  bool has_just_worked = false;
  is_runtime_thread = true;
  pthread_mutex_lock(&queue->lock);
  while (!queue->is_closed || queue->waiting.first || queue->is_busy) {
    if (queue->on_tick && tn_now_ns() - queue->ticked_ns >= TICK_NS) {
      tick(queue);
      continue;
    }
    bool can_work = queue->waiting.first && may_start(queue, queue->waiting.first);
    if (can_work) {
      run_and_unlock(queue, take_through(&queue->waiting, queue->waiting.first));
      pthread_mutex_lock(&queue->lock);
    } else if (has_just_worked) {
      spin(queue, &queue->worker);
    } else if (queue->on_tick) {
      wait_at_most(queue, &queue->worker.bell, TICK_NS);
    } else {
      pthread_cond_wait(&queue->worker.bell, &queue->lock);
    }
    has_just_worked = can_work;
  }
  pthread_mutex_unlock(&queue->lock);
  return NULL;
}

static void finish_batch(tn_queue *queue) {
  tn_task *last = queue->fenced.first;
  while (!last->ends_batch) last = last->next;
  tn_task *task = take_through(&queue->fenced, last);
  tn_error err;
  bool has_failed = !last->fence;
  if (has_failed) err = queue->fence_failure;

  pthread_mutex_unlock(&queue->lock);
  if (!has_failed) has_failed = queue->device->ops->wait_fence(queue->device, last->fence, &err) != TN_OK;
  pthread_mutex_lock(&queue->lock);
  queue->long_count -= !last->is_brief; /* a long task always ends its batch */
  for (const tn_task *done = task; done; done = done->next) shed(queue, weight_of(done));
  if (queue->waiting.first) ring(&queue->worker);

  pthread_mutex_unlock(&queue->lock);
  const tn_task *suspect = task;
  while (has_failed && suspect->next && !suspect->label.text[0]) suspect = suspect->next;
  if (has_failed) blame(queue->device, &suspect->label, &err);
  while (task) {
    tn_task *next = task->next;
    finish(task, has_failed ? &err : NULL);
    task = next;
  }
  pthread_mutex_lock(&queue->lock);
}

static void *watch(void *context) {
  tn_queue *queue = context;
  uint64_t hurries_served = 0;
  int nap_count = NAPS_BEFORE_SLEEP; /* since the last batch */
  is_runtime_thread = true;
  pthread_mutex_lock(&queue->lock);
  while (!queue->watcher_may_stop || queue->fenced.first) {
    if (queue->fenced.first) {
      finish_batch(queue);
      nap_count = 0;
    } else if (hurries_served != queue->hurried_count) {
      hurries_served = queue->hurried_count;
      spin(queue, &queue->watcher);
    } else if (nap_count < NAPS_BEFORE_SLEEP || queue->unfenced.first) {
      wait_at_most(queue, &queue->watcher.bell, NAP_NS);
      nap_count += nap_count < NAPS_BEFORE_SLEEP;
      if (!queue->is_busy) add_fence(queue);
    } else {
      queue->watcher_is_asleep = true;
      pthread_cond_wait(&queue->watcher.bell, &queue->lock);
      queue->watcher_is_asleep = false;
    }
  }
  pthread_mutex_unlock(&queue->lock);
  return NULL;
}

static bool can_run_here(const tn_queue *queue, const tn_task *task) {
  return !task->may_block && !queue->waiting.first && !queue->is_closed && may_start(queue, task);
}

/* A closed queue fails the task instead, and releases the lock meanwhile. */
static void enqueue(tn_queue *queue, tn_task *task) {
  if (queue->is_closed) {
    pthread_mutex_unlock(&queue->lock);
    task->release(task);
    finish(task, &cancelled);
    pthread_mutex_lock(&queue->lock);
    return;
  }
  admit(queue, task);
  append(&queue->waiting, task);
  if (!queue->is_busy) ring(&queue->worker);
}

/* The rest are called without the lock. */

void tn_queue_each_second(tn_queue *queue, void (*callback)(void *context, bool was_idle), void *context) {
  pthread_mutex_lock(&queue->lock);
  queue->on_tick = callback;
  queue->tick_context = context;
  ring(&queue->worker);
  pthread_mutex_unlock(&queue->lock);
}

const atomic_bool *tn_queue_closing_flag(const tn_queue *queue) { return &queue->is_closed; }

bool tn_queue_is_held(const tn_queue *queue) { return queue == held_queue; }

/* Runs a task within the turn of the one that called back to the host, and so must not wait for that turn to end. */
static void run_nested(tn_device *device, tn_task *task) {
  tn_error err;
  tn_fence *fence = NULL;
  tn_status status = task->run(task, &err);
  task->release(task);
  if (status == TN_OK && device->ops->add_fence) status = device->ops->add_fence(device, &err, &fence);
  if (status == TN_OK && fence) status = device->ops->wait_fence(device, fence, &err);
  finish(task, status == TN_OK ? NULL : &err);
}

bool tn_queue_try_run(tn_queue *queue, tn_task *task) {
  if (tn_queue_is_held(queue)) {
    run_nested(queue->device, task);
    return true;
  }
  pthread_mutex_lock(&queue->lock);
  if (!can_run_here(queue, task)) {
    pthread_mutex_unlock(&queue->lock);
    return false;
  }
  admit(queue, task);
  run_and_unlock(queue, task);
  return true;
}

void tn_queue_submit(tn_queue *queue, tn_task *task) {
  if (tn_queue_try_run(queue, task)) return;
  pthread_mutex_lock(&queue->lock);
  enqueue(queue, task);
  pthread_mutex_unlock(&queue->lock);
}

bool tn_queue_can_wait(void) { return !is_runtime_thread && !held_queue; }

void tn_queue_wait_for_room(tn_queue *queue) {
  if (queue->backlog < MAX_BACKLOG || !tn_queue_can_wait()) return;
  tn_queue_hurry(queue);
  pthread_mutex_lock(&queue->lock);
  while (queue->backlog >= MAX_BACKLOG) wait_at_most(queue, &queue->has_progressed, RECHECK_NS);
  pthread_mutex_unlock(&queue->lock);
}

bool tn_queue_run_in_turn(tn_queue *queue, tn_task *task, tn_patience patience) {
  if (tn_queue_try_run(queue, task)) return true;
  pthread_mutex_lock(&queue->lock);
  bool waits = patience == TN_BEHIND_ANY_TASK || queue->stall_count == 0;
  if (waits) enqueue(queue, task);
  queue->onlooker_count++;
  for (uint64_t turn = queue->submitted_count; waits && queue->run_count < turn;)
    pthread_cond_wait(&queue->has_progressed, &queue->lock);
  queue->onlooker_count--;
  pthread_mutex_unlock(&queue->lock);
  return waits;
}

bool tn_queue_may_stall(tn_queue *queue) {
  pthread_mutex_lock(&queue->lock);
  bool may_stall = queue->stall_count > 0;
  pthread_mutex_unlock(&queue->lock);
  return may_stall;
}

bool tn_queue_is_quiet(tn_queue *queue) {
  pthread_mutex_lock(&queue->lock);
  bool is_quiet = !queue->is_busy && !queue->waiting.first && queue->long_count == 0;
  pthread_mutex_unlock(&queue->lock);
  return is_quiet;
}

void tn_queue_hurry(tn_queue *queue) {
  if (!queue->device->ops->add_fence) return;
  pthread_mutex_lock(&queue->lock);
  queue->hurried_count = queue->submitted_count;
  if (!queue->is_busy) add_fence(queue);
  ring(&queue->watcher);
  pthread_mutex_unlock(&queue->lock);
}

static void init_timed_signal(pthread_cond_t *signal) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(signal, &attributes);
  pthread_condattr_destroy(&attributes);
}

static tn_status start(tn_queue *queue, helper_thread *thread, const char *name, void *(*body)(void *), tn_error *err) {
  TN_TRY(tn_thread_start(name, body, queue, err, &thread->id));
  thread->is_started = true;
  return TN_OK;
}

tn_status tn_queue_create(tn_device *device, tn_error *err, tn_queue **out_queue) {
  tn_queue *queue = malloc(sizeof *queue);
  if (!queue) return TN_FAIL_HOST_MEMORY(err);
  *queue = (tn_queue){.device = device, .lock = PTHREAD_MUTEX_INITIALIZER};
  init_timed_signal(&queue->has_progressed);
  init_timed_signal(&queue->worker.bell);
  init_timed_signal(&queue->watcher.bell);
  tn_status status = start(queue, &queue->worker, "tenon-queue", work, err);
  if (status == TN_OK && device->ops->add_fence) status = start(queue, &queue->watcher, "tenon-fences", watch, err);
  if (status == TN_OK) {
    *out_queue = queue;
  } else if (tn_queue_close(queue)) {
    tn_queue_destroy(queue);
  }
  return status;
}

static bool is_this_thread(const helper_thread *thread) {
  return thread->is_started && pthread_equal(thread->id, pthread_self());
}

bool tn_queue_close(tn_queue *queue) {
  pthread_mutex_lock(&queue->lock);
  queue->is_closed = true;
  ring(&queue->worker);
  pthread_mutex_unlock(&queue->lock);
  if (is_this_thread(&queue->worker) || is_this_thread(&queue->watcher)) return false;
  if (queue->worker.is_started) pthread_join(queue->worker.id, NULL);

  pthread_mutex_lock(&queue->lock);
  add_fence(queue);
  queue->watcher_may_stop = true;
  ring(&queue->watcher);
  pthread_mutex_unlock(&queue->lock);
  if (queue->watcher.is_started) pthread_join(queue->watcher.id, NULL);
  return true;
}

void tn_queue_destroy(tn_queue *queue) {
  if (!queue) return;
  pthread_cond_destroy(&queue->worker.bell);
  pthread_cond_destroy(&queue->watcher.bell);
  pthread_cond_destroy(&queue->has_progressed);
  pthread_mutex_destroy(&queue->lock);
  free(queue);
}
