/* Where a client keeps the values that its devices have no room for. The tiers are, in order, the other devices, the
 * host's memory and a folder, as far as the settings allow them.
 *
 * Thread-safe, and touches no stream. Each parcel is used by one thread at a time. */
#ifndef TN_DEVICE_SPILL_H
#define TN_DEVICE_SPILL_H

#include "base/trace.h"
#include "device/heap.h"
#include "device/place.h"

typedef struct tn_spill tn_spill;
typedef struct tn_parcel tn_parcel; /* a value in one of the tiers, which may change */

TN_MUST_USE tn_status tn_spill_create(const tn_settings *settings, tn_trace *trace, tn_error *err,
                                      tn_spill **out_spill);
void tn_spill_destroy(tn_spill *spill); /* after its parcels, and before its lenders; accepts NULL */

/* Offers what a device does not want of its budget to the others. Only before anything has spilled. */
TN_MUST_USE tn_status tn_spill_add_lender(tn_spill *spill, tn_device *device, tn_budget *budget, tn_error *err);

/* Whether a device has any tier to spill to. */
bool tn_spill_is_open_to(const tn_spill *spill, const tn_device *device);

/* No more than this could ever spill from a device. */
int64_t tn_spill_capacity_bytes(const tn_spill *spill, const tn_device *device);

/* Copies a value, which must be at rest. Succeeds with NULL if no tier has room. */
TN_MUST_USE tn_status tn_spill_put(tn_spill *spill, tn_place from, int64_t size_bytes, tn_error *err,
                                   tn_parcel **out_parcel);

/* Room for a value of this device's, with nothing in it yet. Likewise NULL if no tier has that. */
TN_MUST_USE tn_status tn_spill_reserve(tn_spill *spill, tn_device *device, int64_t size_bytes, tn_error *err,
                                       tn_parcel **out_parcel);

/* Replaces part of a parcel from a place that is at rest. */
TN_MUST_USE tn_status tn_spill_set(tn_spill *spill, tn_parcel *parcel, int64_t offset_bytes, int64_t size_bytes,
                                   tn_place from, tn_error *err);

/* Copies part of a parcel to a place that is at rest. */
TN_MUST_USE tn_status tn_spill_get(tn_spill *spill, tn_parcel *parcel, int64_t offset_bytes, int64_t size_bytes,
                                   tn_place to, tn_error *err);

void tn_spill_drop(tn_spill *spill, tn_parcel *parcel); /* accepts NULL */

/* A spare parcel holds a value that is also elsewhere, so it gives up its room to any other. Keeping it again fails if
 * that has happened, and it can then only be dropped. */
void tn_spill_make_spare(tn_spill *spill, tn_parcel *parcel);
bool tn_spill_try_keep(tn_spill *spill, tn_parcel *parcel);

/* Gives a lender back one of its regions, if it has lent any and the parcels there can move on. */
TN_MUST_USE tn_status tn_spill_vacate(tn_spill *spill, const tn_device *lender, tn_error *err, bool *out_has_freed);

/* Gives back the regions that hold nothing but spares. */
void tn_spill_trim(tn_spill *spill);

/* Adds three lines to a message: what each tier holds, and why it takes no more from this device. */
void tn_spill_explain(tn_spill *spill, const tn_device *device, tn_error *err);

#endif
