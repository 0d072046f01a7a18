/* Events: the outcome of work that may not have happened yet. Reference-counted and thread-safe.
 *
 * In the child of a fork, an unfinished event counts as failed, since no thread is left to finish it. */
#ifndef TN_RUNTIME_QUEUE_EVENT_H
#define TN_RUNTIME_QUEUE_EVENT_H

#include <stdbool.h>

#include "base/status.h"

typedef struct tn_event tn_event;

TN_MUST_USE tn_status tn_event_create(tn_error *err, tn_event **out_event);
tn_event *tn_event_retain(tn_event *event);
void tn_event_release(tn_event *event); /* accepts NULL */

/* Called once. `failure` is copied, and NULL for success. Runs the callbacks, so the caller must hold no lock. */
void tn_event_finish(tn_event *event, const tn_error *failure);

bool tn_event_is_finished(const tn_event *event);

/* NULL unless the event has finished and failed. Lives as long as the event. */
const tn_error *tn_event_failure(const tn_event *event);

/* Fails if the event has, for want of memory. */
TN_MUST_USE tn_status tn_event_check_memory(const tn_event *event, tn_error *err);

/* Both block until it has finished. The second yields its outcome. */
void tn_event_join(tn_event *event);
TN_MUST_USE tn_status tn_event_wait(tn_event *event, tn_error *err);

/* Runs at once if the event has finished, and otherwise on a runtime thread, where it must not wait for an event. */
typedef void tn_event_callback(void *context, const tn_error *failure);
TN_MUST_USE tn_status tn_event_notify(tn_event *event, tn_event_callback *callback, void *context, tn_error *err);

#endif
