#include "device/budget.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/system.h"
#include "base/os/thread.h"

enum {
  MOST_HEADROOM_BYTES = 512 << 20,
  HEADROOM_RATIO = 16,
  FRESH_NS = 100 * 1000 * 1000, /* measuring asks the driver or reads files, which is too slow for every allocation */
};

static int64_t physical_bytes(void) { return (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

/* An integrated GPU with more than the system can see has memory that the firmware set aside for it. */
static bool draws_on_host(const tn_device *device) {
  return device->backend == TN_BACKEND_CPU || (device->is_integrated && device->total_bytes <= physical_bytes());
}

static bool maps_all_of_host(const tn_device *device) {
  return device->is_integrated && draws_on_host(device) && device->total_bytes >= physical_bytes() / 8 * 7;
}

bool tn_device_spans_host(const tn_device *device) {
  return !tn_amount_is_given(device->settings->memory_limit) && maps_all_of_host(device);
}

/* A GPU leaves its driver room for code and graphs. */
static int64_t less_headroom(const tn_device *device, int64_t size_bytes) {
  if (device->backend == TN_BACKEND_CPU) return size_bytes;
  return size_bytes - tn_min(MOST_HEADROOM_BYTES, size_bytes / HEADROOM_RATIO);
}

/* Of the drivers that map the host's memory, AMD's does not count what the host has taken, and NVIDIA's counts even the
 * cached files that the system would drop. */
static int64_t within_host(const tn_device *device, int64_t free_bytes) {
  if (!draws_on_host(device)) return free_bytes;
  return tn_min(maps_all_of_host(device) ? device->total_bytes : free_bytes, tn_system_read_memory().available_bytes);
}

static int64_t aligned(int64_t size_bytes) { return size_bytes / TN_BUFFER_ALIGN_BYTES * TN_BUFFER_ALIGN_BYTES; }

/* The CPU's devices each may have all that is free, since they take it only after asking the system. */
static int64_t share_of(const tn_device *device, int sharer_count, int64_t free_bytes) {
  tn_amount given = device->settings->memory_limit;
  if (given.bytes > 0) return aligned(given.bytes);
  int64_t room_bytes = less_headroom(device, free_bytes);
  if (tn_amount_is_given(given)) return aligned(tn_min(tn_amount_of(given, device->total_bytes), room_bytes));
  return aligned(device->backend == TN_BACKEND_CPU ? room_bytes : room_bytes / sharer_count);
}

void tn_budget_init(tn_budget *budget, tn_device *device, int sharer_count) {
  const tn_settings *settings = device->settings;
  bool follows = settings->memory_limit.bytes == 0 && !settings->preallocate &&
                 (device->ops->measure_free || draws_on_host(device));
  int64_t limit_bytes = share_of(device, sharer_count, within_host(device, device->free_bytes));
  *budget = (tn_budget){.limit_bytes = limit_bytes,
                        .most_limit_bytes = follows ? share_of(device, sharer_count, device->total_bytes) : limit_bytes,
                        .followed = follows ? device : NULL,
                        .measured_ns = tn_now_ns()};
}

/* What a driver calls free leaves out our regions. What the system does still has their untouched pages, so there they
 * cannot be added to it, and a fall may be our own doing. */
bool tn_budget_measure(tn_budget *budget) {
  tn_device *device = budget->followed;
  if (!device) return false;
  budget->measured_ns = tn_now_ns();
  int64_t floor_bytes = budget->limit_bytes, held_bytes = 0, free_bytes = device->total_bytes;
  if (device->ops->measure_free) {
    floor_bytes = held_bytes = budget->reserved_bytes;
    tn_error ignored; /* allocating will meet it again */
    if (device->ops->measure_free(device, &ignored, &free_bytes) != TN_OK) return false;
  }
  int64_t room_bytes = aligned(less_headroom(device, held_bytes + within_host(device, free_bytes)));
  int64_t limit_bytes = tn_min(tn_max(room_bytes, floor_bytes), budget->most_limit_bytes);
  return atomic_exchange(&budget->limit_bytes, limit_bytes) < limit_bytes;
}

bool tn_budget_refresh(tn_budget *budget) {
  return budget->followed && tn_now_ns() - budget->measured_ns >= FRESH_NS && tn_budget_measure(budget);
}

bool tn_budget_charge(tn_budget *budget, int64_t size_bytes) {
  tn_budget_refresh(budget);
  int64_t reserved_bytes = budget->reserved_bytes;
  while (size_bytes <= budget->limit_bytes - reserved_bytes) {
    if (atomic_compare_exchange_weak(&budget->reserved_bytes, &reserved_bytes, reserved_bytes + size_bytes))
      return true;
  }
  return false;
}
