/* How much of a device may be taken. Several heaps, each under a lock of its own, may draw on one budget. Thread-safe.
 *
 * Unless the user gives a size or preallocates, the limit follows what the rest of the machine leaves free. */
#ifndef TN_DEVICE_BUDGET_H
#define TN_DEVICE_BUDGET_H

#include "device/device.h"

typedef struct {
  _Atomic int64_t limit_bytes;
  int64_t most_limit_bytes;
  _Atomic int64_t reserved_bytes; /* in regions */
  _Atomic int64_t wanted_bytes;   /* what the device's own allocations would take if all were in it */
  tn_device *followed;            /* NULL if the limit is fixed */
  _Atomic int64_t measured_ns;
} tn_budget;

/* From the device's settings. `sharer_count` devices, this one among them, split its card. */
void tn_budget_init(tn_budget *budget, tn_device *device, int sharer_count);

/* Brings the limit up to date, and returns whether it rose. The second does nothing if that was done a moment ago. */
bool tn_budget_measure(tn_budget *budget);
bool tn_budget_refresh(tn_budget *budget);

/* Reserves that much, if the limit allows it. */
bool tn_budget_charge(tn_budget *budget, int64_t size_bytes);

/* Whether it is an integrated GPU that may take all of the host's memory, so that moving bytes there frees nothing. */
bool tn_device_spans_host(const tn_device *device);

#endif
