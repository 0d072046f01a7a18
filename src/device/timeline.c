/* A fence follows each launch, and a thread of our own notes when each one passes. A launch is taken to start when the
 * one before it ends, or when it was enqueued if that is later. */
#include "device/timeline.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/os/thread.h"

enum { MOST_PENDING = 256 };

typedef struct {
  tn_fence *fence;
  int64_t began_ns;
  int kernel;
  char name[128];
} launch;

struct tn_timeline {
  tn_device *device;
  tn_trace *trace;
  int track;
  tn_tally *tallies;
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool is_closed;
  int64_t added_count, done_count;
  launch pending[MOST_PENDING];
};

static void note_end(tn_timeline *t, const char *name, int kernel, int64_t began_ns) {
  if (t->tallies && kernel >= 0) {
    t->tallies[kernel].launch_count++;
    t->tallies[kernel].total_ns += tn_now_ns() - began_ns;
  }
  tn_trace_add(t->trace, (tn_trace_event){"kernel", name, began_ns, .track = t->track});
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
    note_end(t, next->name, next->kernel, tn_max(next->began_ns, ended_ns));
    ended_ns = tn_now_ns();
    pthread_mutex_lock(&t->lock);
    t->done_count++;
    pthread_cond_broadcast(&t->changed);
  }
  pthread_mutex_unlock(&t->lock);
  return NULL;
}

void tn_timeline_add(tn_timeline *timeline, const char *name, int kernel, int64_t began_ns) {
  tn_device *device = timeline->device;
  if (!device->ops->add_fence) {
    note_end(timeline, name, kernel, began_ns);
    return;
  }
  launch added = {.began_ns = began_ns, .kernel = kernel};
  tn_error ignored;
  if (device->ops->add_fence(device, &ignored, &added.fence) != TN_OK) return;
  snprintf(added.name, sizeof added.name, "%s", name);
  pthread_mutex_lock(&timeline->lock);
  while (timeline->added_count - timeline->done_count == MOST_PENDING)
    pthread_cond_wait(&timeline->changed, &timeline->lock);
  timeline->pending[timeline->added_count++ % MOST_PENDING] = added;
  pthread_cond_broadcast(&timeline->changed);
  pthread_mutex_unlock(&timeline->lock);
}

tn_status tn_timeline_create(tn_device *device, tn_trace *trace, const char *name, tn_tally *tallies, tn_error *err,
                             tn_timeline **out_timeline) {
  *out_timeline = NULL;
  if (!trace && !tallies) return TN_OK;
  tn_timeline *timeline = calloc(1, sizeof *timeline);
  if (!timeline) return TN_FAIL_HOST_MEMORY(err);
  timeline->device = device;
  timeline->trace = trace;
  timeline->tallies = tallies;
  timeline->track = tn_trace_add_track(trace, name);
  pthread_mutex_init(&timeline->lock, NULL);
  pthread_cond_init(&timeline->changed, NULL);
  tn_status status = tn_thread_start("tenon-trace", watch, timeline, err, &timeline->thread);
  if (status != TN_OK) free(timeline);
  *out_timeline = status == TN_OK ? timeline : NULL;
  return status;
}

void tn_timeline_destroy(tn_timeline *timeline) {
  if (!timeline) return;
  pthread_mutex_lock(&timeline->lock);
  timeline->is_closed = true;
  pthread_cond_broadcast(&timeline->changed);
  pthread_mutex_unlock(&timeline->lock);
  pthread_join(timeline->thread, NULL);
  pthread_cond_destroy(&timeline->changed);
  pthread_mutex_destroy(&timeline->lock);
  free(timeline);
}
