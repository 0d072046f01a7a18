/* One device's memory. An allocation is room for a value, and has a place on the device only while it needs one: work
 * pins it, and once it is idle it may be spilled to make room for others.
 *
 * Reuse is in stream order: an allocation may be unpinned, and destroyed, as soon as the last work that touches it is
 * on the stream. Thread-safe, but on a device with fences only the thread that holds the stream may pin and unpin. */
#ifndef TN_DEVICE_MEMORY_H
#define TN_DEVICE_MEMORY_H

#include "device/spill.h"

typedef struct tn_memory tn_memory;
typedef struct tn_allocation tn_allocation;

/* Follows the device's settings. `sharer_count` devices, this one among them, split its card. With a `spill`, which
 * must be destroyed first, it also lends to the others there. */
TN_MUST_USE tn_status tn_memory_create(tn_device *device, int sharer_count, tn_spill *spill, tn_error *err,
                                       tn_memory **out_memory);
void tn_memory_destroy(tn_memory *memory); /* after all of its allocations; accepts NULL */

/* Gives the regions that hold nothing back to the driver. */
void tn_memory_trim(tn_memory *memory);

/* Gives back what has long held nothing, as tn_heap_sweep does. Only for a device without fences. */
void tn_memory_sweep(tn_memory *memory, int least_sweeps, int64_t kept_bytes);

bool tn_memory_can_spill(const tn_memory *memory);

/* Whether the allocations that exist, and this much more, come near to filling it. */
bool tn_memory_is_tight(tn_memory *memory, int64_t extra_bytes);

/* What some work needs at the least. */
typedef struct {
  int64_t at_once_bytes, largest_bytes; /* on the device: in all, and in one buffer */
  int64_t in_all_bytes;                 /* on the device or spilled */
} tn_demand;

/* Fails if that could not be met even with nothing else in memory. */
TN_MUST_USE tn_status tn_memory_check_demand(tn_memory *memory, tn_demand demand, tn_error *err);

/* No more than this could be added to its values, here and in the tiers that it spills to. */
int64_t tn_memory_room_bytes(tn_memory *memory);

typedef struct {
  int64_t used_bytes, peak_used_bytes;       /* on the device */
  int64_t spilled_bytes, peak_spilled_bytes; /* only elsewhere */
  int64_t limit_bytes, most_limit_bytes;     /* now, and the most that it can ever become */
  int64_t reserved_bytes, allocation_count;
} tn_memory_stats;

tn_memory_stats tn_memory_read_stats(tn_memory *memory);

/* Takes no room yet. A size of 0 is allowed. `image` is NULL, or the host's copy of a constant value, which outlives
 * the allocation; it is read again whenever the value has lost its place. */
TN_MUST_USE tn_status tn_allocation_create(tn_memory *memory, int64_t size_bytes, const void *image, tn_error *err,
                                           tn_allocation **out_allocation);

/* Memory on the device that someone else owns, and that obeys its kernels' alignment. It is not counted, and never
 * moves. */
TN_MUST_USE tn_status tn_allocation_wrap(tn_memory *memory, tn_span span, int64_t size_bytes, tn_error *err,
                                         tn_allocation **out_allocation);

void tn_allocation_destroy(tn_allocation *allocation); /* pinned or not; accepts NULL */

/* Forgets the value of one that is not pinned, and so frees its room. */
void tn_allocation_discard(tn_allocation *allocation);

/* For the child of a fork, so it takes no lock: where a value is, unless it is away or on its way. */
bool tn_allocation_peek(const tn_allocation *allocation, tn_span *out_span);

/* Under TENON_CHECK, the bytes on each side of its own that nothing else uses. */
int64_t tn_allocation_guard_bytes(const tn_allocation *allocation);

/* What some work needs. The last two fields are filled in. */
typedef struct {
  tn_allocation *allocation;
  bool writes;
  bool is_blank; /* nothing has written it yet */
  tn_span span;
} tn_use;

/* Puts all of these on the device, and keeps them there until they are unpinned; or does so for none. If other values
 * can spill, it succeeds whenever these fit the limit together. Pins nest. */
TN_MUST_USE tn_status tn_memory_pin(tn_memory *memory, tn_use *uses, size_t count, tn_error *err);
void tn_memory_unpin(tn_memory *memory, const tn_use *uses, size_t count);

/* Whether it could never be pinned. It can still be written and read, in the tier that it spills to. */
bool tn_allocation_is_oversize(const tn_allocation *allocation);

/* The next four work beside the stream. */

/* Waits until the place of a pinned allocation is at rest, bar the work that has been put on the stream under this pin.
 */
TN_MUST_USE tn_status tn_allocation_settle(tn_allocation *allocation, tn_error *err);

/* Copies part of a value, from wherever it is, to a place that is at rest. The work that wrote it must be done. */
TN_MUST_USE tn_status tn_allocation_read(tn_allocation *allocation, int64_t offset_bytes, int64_t size_bytes,
                                         tn_place to, tn_error *err);

/* Replaces part of a value wherever it is, from a place that is at rest. All work on it must be done. A blank one gets
 * its room in a tier, so as to take none of the device's. */
TN_MUST_USE tn_status tn_allocation_write(tn_allocation *allocation, int64_t offset_bytes, int64_t size_bytes,
                                          tn_place from, tn_error *err);

/* For a blank allocation on a device without fences. Calls `fill` on its place, unless other values would have to move.
 */
bool tn_allocation_try_fill(tn_allocation *allocation, void (*fill)(tn_span span, void *context), void *context);

#endif
