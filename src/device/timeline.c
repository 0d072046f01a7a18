/* A fence follows each launch, and a thread of our own notes when each one passes. A launch is taken to start when the
 * one before it ends, or when it was enqueued if that is later. */
#include "device/timeline.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/thread.h"

enum { MOST_PENDING = 256 };

typedef struct {
  tn_fence *fence;
  int64_t began_ns;
  int kernel;
  bool is_profiled;
  char program[64], name[128], scope[256];
} launch;

struct tn_timeline {
  tn_device *device;
  tn_trace *trace;
  int device_id, track;
  tn_tally *tallies;
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool is_closed;
  int64_t added_count, done_count;
  launch *pending; /* NULL until the thread has started */
};

static void note_end(tn_timeline *t, const launch *ended, int64_t began_ns) {
  int64_t ended_ns = tn_now_ns();
  if (t->tallies && ended->kernel >= 0) {
    t->tallies[ended->kernel].launch_count++;
    t->tallies[ended->kernel].total_ns += ended_ns - began_ns;
  }
  tn_trace_add(t->trace, (tn_trace_event){"kernel", ended->name, began_ns, .track = t->track});
  if (!ended->is_profiled) return;
  tn_profile_add((tn_profile_event){NULL,
                                    {ended->program, ended->name, ended->scope},
                                    t->device_id,
                                    t->device->backend != TN_BACKEND_CPU,
                                    began_ns,
                                    ended_ns});
}

static void *watch(void *context) {
  tn_timeline *t = context;
  int64_t ended_ns = 0;
  pthread_mutex_lock(&t->lock);
  while (!t->is_closed || t->done_count < t->added_count) {
    if (t->done_count == t->added_count) {
      pthread_cond_wait(&t->changed, &t->lock);
      continue;
    }
    const launch *next = &t->pending[t->done_count % MOST_PENDING];
    pthread_mutex_unlock(&t->lock);
    tn_error ignored; /* the queue reports faults */
    t->device->ops->wait_fence(t->device, next->fence, &ignored);
    note_end(t, next, tn_max(next->began_ns, ended_ns));
    ended_ns = tn_now_ns();
    pthread_mutex_lock(&t->lock);
    t->done_count++;
    pthread_cond_broadcast(&t->changed);
  }
  pthread_mutex_unlock(&t->lock);
  return NULL;
}

bool tn_timeline_is_on(const tn_timeline *timeline) {
  return timeline->trace || timeline->tallies || tn_profile_is_on();
}

static tn_status start_watching(tn_timeline *timeline, tn_error *err) {
  if (timeline->pending) return TN_OK;
  timeline->pending = calloc(MOST_PENDING, sizeof(launch));
  if (!timeline->pending) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = tn_thread_start("tenon-trace", watch, timeline, err, &timeline->thread);
  if (status != TN_OK) free(timeline->pending);
  if (status != TN_OK) timeline->pending = NULL;
  return status;
}

void tn_timeline_add(tn_timeline *timeline, tn_launch_label label, int kernel, int64_t began_ns) {
  tn_device *device = timeline->device;
  launch added = {.began_ns = began_ns, .kernel = kernel};
  tn_error ignored;
  if (device->ops->add_fence &&
      (start_watching(timeline, &ignored) != TN_OK || device->ops->add_fence(device, &ignored, &added.fence) != TN_OK))
    return;
  added.is_profiled = tn_profile_announce();
  snprintf(added.program, sizeof added.program, "%s", label.program);
  snprintf(added.name, sizeof added.name, "%s", label.name);
  int64_t excess = (int64_t)strlen(label.scope) + 1 - (int64_t)sizeof added.scope; /* its end says the most */
  snprintf(added.scope, sizeof added.scope, "%s", label.scope + tn_max(excess, 0));
  if (!device->ops->add_fence) {
    note_end(timeline, &added, began_ns);
    return;
  }
  pthread_mutex_lock(&timeline->lock);
  while (timeline->added_count - timeline->done_count == MOST_PENDING)
    pthread_cond_wait(&timeline->changed, &timeline->lock);
  timeline->pending[timeline->added_count++ % MOST_PENDING] = added;
  pthread_cond_broadcast(&timeline->changed);
  pthread_mutex_unlock(&timeline->lock);
}

tn_status tn_timeline_create(tn_device *device, int device_id, tn_trace *trace, tn_tally *tallies, tn_error *err,
                             tn_timeline **out_timeline) {
  tn_timeline *timeline = *out_timeline = malloc(sizeof *timeline);
  if (!timeline) return TN_FAIL_HOST_MEMORY(err);
  char name[192];
  snprintf(name, sizeof name, "device %d: %s", device_id, device->name);
  *timeline = (tn_timeline){device,
                            trace,
                            device_id,
                            tn_trace_add_track(trace, name),
                            tallies,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER};
  return TN_OK;
}

void tn_timeline_destroy(tn_timeline *timeline) {
  if (!timeline) return;
  pthread_mutex_lock(&timeline->lock);
  timeline->is_closed = true;
  pthread_cond_broadcast(&timeline->changed);
  pthread_mutex_unlock(&timeline->lock);
  if (timeline->pending) pthread_join(timeline->thread, NULL);
  free(timeline->pending);
  pthread_cond_destroy(&timeline->changed);
  pthread_mutex_destroy(&timeline->lock);
  free(timeline);
}
