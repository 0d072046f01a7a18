#include "device/clock.h"

void tn_clock_init(tn_clock *clock, tn_device *device) {
  *clock = (tn_clock){.device = device, .now = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static tn_status wait_for_next(tn_clock *clock, tn_error *err) {
  return clock->device->ops->wait_fence(clock->device, clock->fences[++clock->done % TN_CLOCK_FENCES], err);
}

void tn_clock_deinit(tn_clock *clock) {
  tn_error ignored;
  while (clock->done + 1 < clock->now) wait_for_next(clock, &ignored);
  pthread_mutex_destroy(&clock->lock);
}

/* A tick that fails only makes later waits longer. */
void tn_clock_tick(tn_clock *clock) {
  tn_device *device = clock->device;
  if (!device->ops->add_fence) return;
  tn_error ignored;
  pthread_mutex_lock(&clock->lock);
  if (clock->now - clock->done > TN_CLOCK_FENCES) wait_for_next(clock, &ignored);
  if (device->ops->add_fence(device, &ignored, &clock->fences[clock->now % TN_CLOCK_FENCES]) == TN_OK) clock->now++;
  pthread_mutex_unlock(&clock->lock);
}

tn_status tn_clock_wait(tn_clock *clock, int64_t time, tn_error *err) {
  tn_device *device = clock->device;
  if (!device->ops->add_fence) return TN_OK;
  if (time == clock->now) return device->ops->finish(device, err);
  tn_status status = TN_OK;
  pthread_mutex_lock(&clock->lock);
  while (status == TN_OK && clock->done < time) status = wait_for_next(clock, err);
  pthread_mutex_unlock(&clock->lock);
  return status;
}
