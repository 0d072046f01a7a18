/* A trace file in Chrome's JSON format, which Perfetto opens. It is valid after every event. Thread-safe. */
#ifndef TN_BASE_TRACE_H
#define TN_BASE_TRACE_H

#include <stdint.h>

#include "base/status.h"

typedef struct tn_trace tn_trace;

/* Yields NULL for an empty path. Every other function accepts that, and does nothing. */
TN_MUST_USE tn_status tn_trace_create(const char *path, tn_error *err, tn_trace **out_trace);
void tn_trace_destroy(tn_trace *trace);

/* A row for events that do not belong to a thread. Its number is above 0. */
int tn_trace_add_track(tn_trace *trace, const char *name);

typedef struct {
  const char *category, *name;
  int64_t began_ns; /* by tn_now_ns */
  int64_t size_bytes;
  int track; /* 0 for this thread's */
} tn_trace_event;

/* Records an event that ends now. */
void tn_trace_add(tn_trace *trace, tn_trace_event event);

#endif
