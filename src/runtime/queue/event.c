#include "runtime/queue/event.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/queue/fork.h"

typedef struct listener {
  struct listener *next;
  tn_event_callback *callback;
  void *context;
} listener;

struct tn_event {
  atomic_int references;
  atomic_bool is_finished; /* the next two fields are constant once it is set */
  bool has_failed;
  tn_error *failure; /* NULL if there was no room for it */
  pthread_mutex_t lock;
  pthread_cond_t finished;
  listener *listeners;
};

static const tn_error lost_failure = {TN_RESOURCE_EXHAUSTED, "out of host memory while reporting another failure"};

tn_status tn_event_create(tn_error *err, tn_event **out_event) {
  tn_event *event = malloc(sizeof *event);
  if (!event) return TN_FAIL_HOST_MEMORY(err);
  *event = (tn_event){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .finished = PTHREAD_COND_INITIALIZER};
  *out_event = event;
  return TN_OK;
}

tn_event *tn_event_retain(tn_event *event) {
  atomic_fetch_add_explicit(&event->references, 1, memory_order_relaxed);
  return event;
}

void tn_event_release(tn_event *event) {
  if (!event || tn_fork_failure() || atomic_fetch_sub(&event->references, 1) > 1) return;
  pthread_cond_destroy(&event->finished);
  pthread_mutex_destroy(&event->lock);
  free(event->failure);
  free(event);
}

void tn_event_finish(tn_event *event, const tn_error *failure) {
  if (failure) {
    event->has_failed = true;
    event->failure = malloc(sizeof *failure);
    if (event->failure) *event->failure = *failure;
  }
  pthread_mutex_lock(&event->lock);
  atomic_store_explicit(&event->is_finished, true, memory_order_release);
  listener *next = event->listeners;
  pthread_mutex_unlock(&event->lock);
  pthread_cond_broadcast(&event->finished);
  while (next) {
    listener current = *next;
    free(next);
    current.callback(current.context, failure);
    next = current.next;
  }
}

bool tn_event_is_finished(const tn_event *event) { return event->is_finished || tn_fork_failure(); }

const tn_error *tn_event_failure(const tn_event *event) {
  if (!event->is_finished) return tn_fork_failure();
  if (!event->has_failed) return NULL;
  return event->failure ? event->failure : &lost_failure;
}

tn_status tn_event_check_memory(const tn_event *event, tn_error *err) {
  const tn_error *failure = tn_event_failure(event);
  if (!failure || failure->status != TN_RESOURCE_EXHAUSTED) return TN_OK;
  *err = *failure;
  return failure->status;
}

void tn_event_join(tn_event *event) {
  if (tn_event_is_finished(event)) return;
  pthread_mutex_lock(&event->lock);
  while (!event->is_finished) pthread_cond_wait(&event->finished, &event->lock);
  pthread_mutex_unlock(&event->lock);
}

tn_status tn_event_wait(tn_event *event, tn_error *err) {
  tn_event_join(event);
  const tn_error *failure = tn_event_failure(event);
  if (!failure) return TN_OK;
  *err = *failure;
  return failure->status;
}

/* Returns false if it is too late. */
static bool add_listener(tn_event *event, listener *added) {
  pthread_mutex_lock(&event->lock);
  bool is_pending = !event->is_finished;
  if (is_pending) {
    added->next = event->listeners;
    event->listeners = added;
  }
  pthread_mutex_unlock(&event->lock);
  return is_pending;
}

tn_status tn_event_notify(tn_event *event, tn_event_callback *callback, void *context, tn_error *err) {
  if (!tn_event_is_finished(event)) {
    listener *added = malloc(sizeof *added);
    if (!added) return TN_FAIL_HOST_MEMORY(err);
    *added = (listener){.callback = callback, .context = context};
    if (add_listener(event, added)) return TN_OK;
    free(added);
  }
  callback(context, tn_event_failure(event));
  return TN_OK;
}
