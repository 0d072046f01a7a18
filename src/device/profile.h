/* A profile: the launches of every device in the process, kept in memory while a host's profiler runs. Timelines add to
 * it. Thread-safe. */
#ifndef TN_DEVICE_PROFILE_H
#define TN_DEVICE_PROFILE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  const char *program, *name;
  const char *scope; /* the host's own name for the op that it is named after, or an empty string */
} tn_launch_label;

typedef struct tn_profile_event {
  struct tn_profile_event *next;
  tn_launch_label label;
  int device;
  bool is_on_gpu;
  int64_t began_ns, ended_ns; /* by tn_now_ns */
} tn_profile_event;

/* False if one is running. */
bool tn_profile_start(void);
bool tn_profile_is_on(void);

/* Waits for the launches that have been announced, and yields the events in order. Each is a heap block, with its
 * strings. Beyond about a million, later ones are lost. */
tn_profile_event *tn_profile_stop(void);

/* False if no profile is running. Otherwise the event must be added, once it is over; it is copied. */
bool tn_profile_announce(void);
void tn_profile_add(tn_profile_event event);

#endif
