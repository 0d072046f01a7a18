/* Copies between any two places, beside the devices' streams. */
#ifndef TN_DEVICE_PLACE_H
#define TN_DEVICE_PLACE_H

#include "device/device.h"

/* Memory on a device, or, if that is NULL, the host's memory at the address of the region. */
typedef struct {
  tn_device *device;
  tn_span span;
} tn_place;

static inline tn_place tn_host_place(const void *address) { return (tn_place){.span.region = (tn_region *)address}; }

static inline tn_place tn_place_after(tn_place place, int64_t offset_bytes) {
  place.span.offset_bytes += offset_bytes;
  return place;
}

/* Both places must be at rest (see device.h), and are again when it returns. Thread-safe. */
TN_MUST_USE tn_status tn_place_copy(tn_place to, tn_place from, int64_t size_bytes, tn_error *err);

#endif
