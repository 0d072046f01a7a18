/* A device's row in the trace: when its launches ran, found without holding up its stream. */
#ifndef TN_DEVICE_TIMELINE_H
#define TN_DEVICE_TIMELINE_H

#include "base/trace.h"
#include "device/device.h"

typedef struct tn_timeline tn_timeline;

/* Yields NULL without a trace. */
TN_MUST_USE tn_status tn_timeline_create(tn_device *device, tn_trace *trace, const char *name, tn_error *err,
                                         tn_timeline **out_timeline);
void tn_timeline_destroy(tn_timeline *timeline); /* waits for the device; accepts NULL */

/* For the thread that holds the stream, which began to put a launch on it at that time and has just done so. */
void tn_timeline_add(tn_timeline *timeline, const char *name, int64_t began_ns);

#endif
