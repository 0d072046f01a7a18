/* Turns: a caller's own work on a device's stream, in order with its tasks. This is how buffers are written in place,
 * and how a caller's stream is joined to ours. Thread-safe, but not for a thread that cannot wait. */
#ifndef TN_RUNTIME_TURN_H
#define TN_RUNTIME_TURN_H

#include "runtime/client.h"

/* A stream of the caller's, on a device that can adopt one. */
typedef struct {
  bool is_adopted;
  void *native;
} tn_adoption;

#define TN_OWN_STREAM ((tn_adoption){0})

/* Calls `body`, unless it is NULL, while holding the stream, and yields its status. That happens on this thread if no
 * task is waiting. It does not wait for the device. */
TN_MUST_USE tn_status tn_turn_take(tn_client_device *device, tn_adoption adoption,
                                   tn_status (*body)(void *context, tn_error *err), void *context, tn_error *err);

/* An event that finishes when the device has done all that it has been given so far. The caller releases it. */
TN_MUST_USE tn_status tn_turn_mark(tn_client_device *device, tn_error *err, tn_event **out_done);

/* Waits for such an event. */
TN_MUST_USE tn_status tn_turn_finish(tn_client_device *device, tn_error *err);

#endif
