/* A stream's clock, by which any thread can wait for older work while newer work goes on. Time starts at 1, and moves
 * on only when it is made to, since each tick costs a fence. */
#ifndef TN_DEVICE_CLOCK_H
#define TN_DEVICE_CLOCK_H

#include <pthread.h>

#include "device/device.h"

enum { TN_CLOCK_FENCES = 32 };

typedef struct {
  tn_device *device;
  _Atomic int64_t now; /* the time of the work that goes on the stream next */
  pthread_mutex_t lock;
  int64_t done;                      /* the latest time whose fence has been waited for */
  tn_fence *fences[TN_CLOCK_FENCES]; /* at the end of each time between those two */
} tn_clock;

void tn_clock_init(tn_clock *clock, tn_device *device);
void tn_clock_deinit(tn_clock *clock);

/* For the thread that holds the stream. It waits if the device is many ticks behind. */
void tn_clock_tick(tn_clock *clock);

/* Waits for the work that is on the stream from that time or before. */
TN_MUST_USE tn_status tn_clock_wait(tn_clock *clock, int64_t time, tn_error *err);

#endif
