/* The host's memory and a folder, each dressed as a device that only stores bytes, so that a heap can manage it. */
#ifndef TN_DEVICE_STORES_H
#define TN_DEVICE_STORES_H

#include "base/trace.h"
#include "device/device.h"

/* Refuses a region that would leave the system or the cgroup short of memory. Its calls come from one thread at a time.
 */
TN_MUST_USE tn_status tn_host_store_open(const tn_settings *settings, tn_trace *trace, tn_error *err,
                                         tn_device **out_store);

/* One file with no name in TENON_SPILL_DIR, so that nothing is left however the process ends. Its one region is sparse,
 * so it is a write that fails, with TN_RESOURCE_EXHAUSTED, when the disk is nearly full. */
TN_MUST_USE tn_status tn_disk_store_open(const tn_settings *settings, tn_error *err, tn_device **out_store);

/* Gives the disk back the space under these bytes. */
void tn_disk_store_forget(tn_device *store, tn_span span, int64_t size_bytes);

#endif
