/* When a device's launches ran, found without holding up its stream: for the trace, for tallies, and for a profile. */
#ifndef TN_DEVICE_TIMELINE_H
#define TN_DEVICE_TIMELINE_H

#include "base/trace.h"
#include "device/device.h"
#include "device/profile.h"

typedef struct tn_timeline tn_timeline;

typedef struct {
  int64_t launch_count, total_ns;
} tn_tally;

/* The trace and the tallies may be NULL. Those are by kernel, of one plan, and complete once it is destroyed. */
TN_MUST_USE tn_status tn_timeline_create(tn_device *device, int device_id, tn_trace *trace, tn_tally *tallies,
                                         tn_error *err, tn_timeline **out_timeline);
void tn_timeline_destroy(tn_timeline *timeline); /* waits for the device; accepts NULL */

/* Whether anyone wants launches to be added. */
bool tn_timeline_is_on(const tn_timeline *timeline);

/* For the thread that holds the stream, which began to put a launch on it at that time and has just done so.
 * `kernel` is its number in the plan, or -1. */
void tn_timeline_add(tn_timeline *timeline, tn_launch_label label, int kernel, int64_t began_ns);

#endif
