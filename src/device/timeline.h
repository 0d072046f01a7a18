/* A device's row in the trace: when its launches ran, found without holding up its stream. */
#ifndef TN_DEVICE_TIMELINE_H
#define TN_DEVICE_TIMELINE_H

#include "base/trace.h"
#include "device/device.h"

typedef struct tn_timeline tn_timeline;

typedef struct {
  int64_t launch_count, total_ns;
} tn_tally;

/* Yields NULL with neither a trace nor tallies. Those are by kernel, of one plan, and complete once it is destroyed. */
TN_MUST_USE tn_status tn_timeline_create(tn_device *device, tn_trace *trace, const char *name, tn_tally *tallies,
                                         tn_error *err, tn_timeline **out_timeline);
void tn_timeline_destroy(tn_timeline *timeline); /* waits for the device; accepts NULL */

/* For the thread that holds the stream, which began to put a launch on it at that time and has just done so.
 * `kernel` is its number in the plan, or -1. */
void tn_timeline_add(tn_timeline *timeline, const char *name, int kernel, int64_t began_ns);

#endif
