/* A task moves through three lists:
 *
 *   waiting --(the worker, or its caller, runs it)--> unfenced --(a fence follows it)--> fenced --> finished
 *
 * A device without fences skips the last two. Otherwise a watcher thread waits for each fence and finishes the batch of
 * tasks in front of it. A long task gets a fence at once. Brief ones share a fence that the watcher adds between naps,
 * so a loop of small calls pays for no fence and wakes no thread, until someone hurries the queue. */
#include "runtime/queue.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "base/thread.h"

enum {
  SPIN_NS = 100000, /* a caller that waits for each result is back with more work within this */
  NAP_NS = 1000000,
  NAPS_BEFORE_SLEEP = 50,
  MAX_BACKLOG = 64, /* or a host that runs ahead would fill memory with the inputs of its calls */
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
  bool is_closed, watcher_may_stop, watcher_is_asleep;
  int long_count; /* of the fenced tasks that are not brief */
  uint64_t submitted_count, run_count, hurried_count;
  pthread_cond_t has_run;
  int onlooker_count; /* of the threads that wait for a given turn */
  tn_label last_label;
  helper_thread worker, watcher;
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

static uint64_t backlog(const tn_queue *queue) { return queue->submitted_count - queue->run_count; }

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

static void nap(tn_queue *queue, helper_thread *thread) {
  struct timespec until;
  clock_gettime(CLOCK_MONOTONIC, &until);
  until.tv_nsec += NAP_NS;
  until.tv_sec += until.tv_nsec / 1000000000;
  until.tv_nsec %= 1000000000;
  pthread_cond_timedwait(&thread->bell, &queue->lock, &until);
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
  if (backlog(queue) == MAX_BACKLOG / 2 || queue->onlooker_count > 0) pthread_cond_broadcast(&queue->has_run);
  queue->is_busy = false;
  if (queue->waiting.first || queue->is_closed) ring(&queue->worker);
}

/* The stream must be free. Returns without the lock. */
static void run_and_unlock(tn_queue *queue, tn_task *task) {
  bool is_cancelled = queue->is_closed;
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
  give_back_stream(queue, is_pending ? task : NULL);
  pthread_mutex_unlock(&queue->lock);
  if (!has_failed && !is_pending) finish(task, NULL);
}

static void *work(void *context) {
  tn_queue *queue = context;
  bool has_just_worked = false;
  is_runtime_thread = true;
  pthread_mutex_lock(&queue->lock);
  while (!queue->is_closed || queue->waiting.first || queue->is_busy) {
    bool can_work = queue->waiting.first && !queue->is_busy;
    if (can_work) {
      run_and_unlock(queue, take_through(&queue->waiting, queue->waiting.first));
      pthread_mutex_lock(&queue->lock);
    } else if (has_just_worked) {
      spin(queue, &queue->worker);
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
      nap(queue, &queue->watcher);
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
  return !task->may_block && !queue->is_busy && !queue->waiting.first && !queue->is_closed;
}

/* The rest are called without the lock. */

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
  queue->submitted_count++;
  run_and_unlock(queue, task);
  return true;
}

void tn_queue_submit(tn_queue *queue, tn_task *task) {
  if (tn_queue_try_run(queue, task)) return;
  pthread_mutex_lock(&queue->lock);
  while (backlog(queue) >= MAX_BACKLOG && !is_runtime_thread) pthread_cond_wait(&queue->has_run, &queue->lock);
  bool is_closed = queue->is_closed;
  if (!is_closed) {
    queue->submitted_count++;
    append(&queue->waiting, task);
    if (!queue->is_busy) ring(&queue->worker);
  }
  pthread_mutex_unlock(&queue->lock);
  if (is_closed) {
    task->release(task);
    finish(task, &cancelled);
  }
}

bool tn_queue_can_wait(void) { return !is_runtime_thread && !held_queue; }

tn_status tn_queue_submit_and_see(tn_queue *queue, tn_task *task, tn_error *err) {
  tn_event *done = tn_event_retain(task->done);
  if (!tn_queue_try_run(queue, task)) {
    tn_queue_submit(queue, task);
    pthread_mutex_lock(&queue->lock);
    queue->onlooker_count++;
    for (uint64_t turn = queue->submitted_count; queue->run_count < turn;)
      pthread_cond_wait(&queue->has_run, &queue->lock);
    queue->onlooker_count--;
    pthread_mutex_unlock(&queue->lock);
  }
  const tn_error *failure = tn_event_failure(done);
  bool is_exhausted = failure && failure->status == TN_RESOURCE_EXHAUSTED;
  if (is_exhausted) *err = *failure;
  tn_event_release(done);
  return is_exhausted ? TN_RESOURCE_EXHAUSTED : TN_OK;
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

static void init_bell(helper_thread *thread) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&thread->bell, &attributes);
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
  *queue = (tn_queue){.device = device, .lock = PTHREAD_MUTEX_INITIALIZER, .has_run = PTHREAD_COND_INITIALIZER};
  init_bell(&queue->worker);
  init_bell(&queue->watcher);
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
  pthread_cond_destroy(&queue->has_run);
  pthread_mutex_destroy(&queue->lock);
  free(queue);
}
