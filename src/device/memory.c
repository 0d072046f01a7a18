/* An allocation has a block, a parcel, both or neither:
 *
 *   neither --(pinned)--> block --(evicted)--> parcel --(pinned)--> block, and perhaps the parcel as a spare
 *
 * The idle ones that have blocks are evicted least recently used first. Bytes move beside the stream, once the work
 * that last used their block is done, so later work runs meanwhile. The lock is not held while they move; the
 * allocation is marked busy instead, and whoever needs it waits. */
#include "device/memory.h"

#include <stdlib.h>

#include "base/list.h"
#include "base/numbers.h"
#include "device/clock.h"

enum { GUARD_BYTES = 4096 };

struct tn_allocation {
  tn_memory *memory;
  int64_t size_bytes;
  const void *image;
  tn_span foreign; /* if it has a region */
  tn_block *block;
  tn_parcel *parcel;
  tn_link link; /* in the idle list, while it has a block and is neither pinned nor busy */
  int pin_count;
  bool has_value, is_busy, has_come_back;
};

struct tn_memory {
  tn_device *device;
  tn_spill *spill; /* or NULL */
  int64_t guard_bytes;
  tn_budget budget;
  _Atomic int64_t allocation_count;
  tn_clock clock;

  pthread_mutex_t lock;
  pthread_cond_t has_moved;
  tn_heap heap;
  tn_link idle;      /* coldest first */
  int transit_count; /* of the busy allocations that will be idle or gone soon, whatever other threads do */
  tn_memory_stats stats;
};

static int64_t room_bytes(const tn_allocation *a) {
  return a->foreign.region ? 0 : tn_block_bytes(a->size_bytes) + 2 * a->memory->guard_bytes;
}

static tn_place place_of(const tn_allocation *a) {
  tn_place place = {a->memory->device, a->block ? a->block->span : a->foreign};
  return tn_place_after(place, tn_allocation_guard_bytes(a));
}

static bool is_on_device(const tn_allocation *a) { return a->block || a->foreign.region; }

/* From here on, a static function is called with the lock held. Some release it for a while. */

/* ---- States ---- */

static void count_spilled(tn_allocation *a, int sign) {
  tn_memory_stats *stats = &a->memory->stats;
  stats->spilled_bytes += sign * a->size_bytes;
  stats->peak_spilled_bytes = tn_max(stats->peak_spilled_bytes, stats->spilled_bytes);
}

static void give_up_block(tn_allocation *a) {
  tn_link_remove(&a->link);
  if (a->block) tn_heap_give_back(&a->memory->heap, a->block);
  a->block = NULL;
}

static void give_up_parcel(tn_allocation *a) {
  tn_spill_drop(a->memory->spill, a->parcel);
  a->parcel = NULL;
}

static void rest_if_idle(tn_allocation *a) {
  if (a->block && a->pin_count == 0 && !a->is_busy) tn_list_append(&a->memory->idle, &a->link);
}

static void wait_until_still(tn_allocation *a) {
  while (a->is_busy) pthread_cond_wait(&a->memory->has_moved, &a->memory->lock);
}

static void start_transit(tn_allocation *a) {
  tn_link_remove(&a->link);
  a->is_busy = true;
  a->memory->transit_count++;
  pthread_mutex_unlock(&a->memory->lock);
}

static void end_transit(tn_allocation *a) {
  pthread_mutex_lock(&a->memory->lock);
  a->is_busy = false;
  a->memory->transit_count--;
  rest_if_idle(a);
  pthread_cond_broadcast(&a->memory->has_moved);
}

/* ---- Making room ---- */

/* Whether its block holds nothing that cannot be had again. */
static bool try_drop_block(tn_allocation *a) {
  if (a->parcel && !tn_spill_try_keep(a->memory->spill, a->parcel)) give_up_parcel(a);
  if (a->has_value && !a->image && !a->parcel) return false;
  if (a->parcel) count_spilled(a, 1);
  give_up_block(a);
  return true;
}

static tn_status spill_out(tn_allocation *a, tn_error *err, bool *out_has_left) {
  tn_memory *memory = a->memory;
  int64_t last_use = a->block->last_use;
  tn_parcel *parcel = NULL;
  start_transit(a);
  tn_status status = tn_clock_wait(&memory->clock, last_use, err);
  if (status == TN_OK) status = tn_spill_put(memory->spill, place_of(a), a->size_bytes, err, &parcel);
  end_transit(a);
  a->parcel = parcel;
  *out_has_left = try_drop_block(a);
  if (!*out_has_left) tn_list_prepend(&memory->idle, &a->link);
  return status;
}

/* Makes the idle allocations of a block's region the next to go. */
static void chill_region(tn_memory *memory, const tn_block *block) {
  while (block->next) block = block->next;
  for (; block; block = block->previous) {
    tn_allocation *a = block->owner;
    if (a && !tn_link_is_alone(&a->link)) tn_list_prepend(&memory->idle, &a->link);
  }
}

/* Frees something, if anything can be freed. Where enough is free already but in pieces, it empties whole regions. */
static tn_status free_some(tn_memory *memory, int64_t wanted_bytes, tn_error *err, bool *out_has_freed) {
  *out_has_freed = false;
  if (memory->budget.reserved_bytes > memory->heap.reserved_bytes) { /* so it has lent some */
    int64_t lent_bytes = memory->budget.reserved_bytes - memory->heap.reserved_bytes;
    pthread_mutex_unlock(&memory->lock);
    tn_status status = tn_spill_vacate(memory->spill, memory->device, err, out_has_freed);
    pthread_mutex_lock(&memory->lock);
    *out_has_freed |= memory->budget.reserved_bytes - memory->heap.reserved_bytes < lent_bytes;
    if (status != TN_OK || *out_has_freed) return status;
  }
  if (!tn_link_is_alone(&memory->idle) && tn_memory_can_spill(memory)) {
    bool is_in_pieces = memory->heap.reserved_bytes - memory->heap.used_bytes >= wanted_bytes;
    if (is_in_pieces && !memory->heap.is_fixed)
      chill_region(memory, TN_MEMBER_OF(memory->idle.next, tn_allocation, link)->block);
    tn_allocation *coldest = TN_MEMBER_OF(memory->idle.next, tn_allocation, link);
    *out_has_freed = try_drop_block(coldest);
    if (!*out_has_freed) TN_TRY(spill_out(coldest, err, out_has_freed));
  }
  for (tn_link *link = memory->idle.next, *next; !*out_has_freed && link != &memory->idle; link = next) {
    next = link->next;
    *out_has_freed = try_drop_block(TN_MEMBER_OF(link, tn_allocation, link));
  }
  if (!*out_has_freed && memory->transit_count > 0) {
    pthread_cond_wait(&memory->has_moved, &memory->lock);
    *out_has_freed = true;
  }
  return TN_OK;
}

static tn_status take_block(tn_allocation *a, tn_growth growth, tn_error *err) {
  tn_memory *memory = a->memory;
  TN_TRY(tn_heap_take(&memory->heap, room_bytes(a), growth, a, err, &a->block));
  memory->stats.peak_used_bytes = tn_max(memory->stats.peak_used_bytes, memory->heap.used_bytes);
  return TN_OK;
}

/* A value that keeps coming back unchanged, such as a weight, leaves a spare behind, so that it need not be sent again.
 */
static tn_status bring_back(tn_allocation *a, tn_error *err) {
  tn_memory *memory = a->memory;
  int64_t last_use = a->block->last_use;
  pthread_mutex_unlock(&memory->lock);
  tn_status status = a->image ? TN_OK : tn_clock_wait(&memory->clock, last_use, err);
  if (status == TN_OK && a->image)
    status = memory->device->ops->upload(memory->device, place_of(a).span, a->image, a->size_bytes, err);
  if (status == TN_OK && a->parcel) status = tn_spill_get(memory->spill, a->parcel, 0, a->size_bytes, place_of(a), err);
  pthread_mutex_lock(&memory->lock);
  if (a->image) a->block->last_use = memory->clock.now;
  if (status != TN_OK) give_up_block(a);
  if (status != TN_OK || a->image) return status;
  count_spilled(a, -1);
  if (a->has_come_back) {
    tn_spill_make_spare(memory->spill, a->parcel);
  } else {
    give_up_parcel(a);
  }
  a->has_come_back = true;
  return TN_OK;
}

/* Spilling never starts on the strength of an old measurement. */
static bool has_limit_risen(tn_memory *memory) {
  return (memory->stats.spilled_bytes == 0 ? tn_budget_measure : tn_budget_refresh)(&memory->budget);
}

/* Gives a pinned allocation a block that holds its value. Succeeds without one if there is no room. */
static tn_status place(tn_allocation *a, tn_growth growth, tn_error *err) {
  wait_until_still(a);
  if (is_on_device(a)) return TN_OK;
  a->is_busy = true;
  tn_status status = take_block(a, growth, err);
  if (status == TN_OK && !a->block && has_limit_risen(a->memory)) status = take_block(a, growth, err);
  for (bool has_freed = true; status == TN_OK && !a->block && has_freed;) {
    status = free_some(a->memory, room_bytes(a), err, &has_freed);
    if (status == TN_OK) status = take_block(a, growth, err);
  }
  if (a->block && a->has_value) status = bring_back(a, err);
  a->is_busy = false;
  pthread_cond_broadcast(&a->memory->has_moved);
  return status;
}

/* ---- Pinning ---- */

static void unpin(tn_allocation *a) {
  a->pin_count--;
  if (a->pin_count == 0 && !a->has_value && !a->is_busy) give_up_block(a);
  rest_if_idle(a);
}

/* What one call asks for. */
typedef struct {
  tn_use *uses;
  size_t count;
  int64_t total_bytes, largest_bytes; /* of those that were not pinned already */
} request;

static bool could_fit(const tn_memory *memory, const request *r) {
  return r->total_bytes <= memory->budget.limit_bytes && r->largest_bytes <= memory->device->target.max_region_bytes;
}

/* All are pinned first, so that none is evicted for another. */
static tn_status try_pin(tn_memory *memory, request *r, tn_growth growth, tn_error *err, bool *out_fits) {
  r->total_bytes = r->largest_bytes = 0;
  for (size_t i = 0; i < r->count; i++) {
    tn_allocation *a = r->uses[i].allocation;
    wait_until_still(a);
    if (a->pin_count++ > 0) continue;
    tn_link_remove(&a->link);
    if (__builtin_add_overflow(r->total_bytes, room_bytes(a), &r->total_bytes)) r->total_bytes = INT64_MAX;
    r->largest_bytes = tn_max(r->largest_bytes, room_bytes(a));
  }
  tn_status status = TN_OK;
  *out_fits = could_fit(memory, r);
  for (size_t i = 0; *out_fits && i < r->count; i++) {
    status = place(r->uses[i].allocation, growth, err);
    *out_fits = is_on_device(r->uses[i].allocation);
  }
  for (size_t i = 0; !*out_fits && i < r->count; i++) unpin(r->uses[i].allocation);
  return status;
}

/* The request's own values may be what keeps the room in pieces, so they go too. */
static tn_status clear_out(tn_memory *memory, tn_error *err) {
  for (bool has_freed = true; has_freed;) TN_TRY(free_some(memory, INT64_MAX, err, &has_freed));
  tn_heap_trim(&memory->heap);
  return TN_OK;
}

static void explain_limit(const tn_memory *memory, const request *r, tn_error *err) {
  const tn_device *device = memory->device;
  int64_t limit_bytes = memory->budget.limit_bytes;
  if (r->total_bytes <= limit_bytes && !could_fit(memory, r)) {
    tn_error_append(err, "its driver allows at most %s in one buffer",
                    tn_size_format(device->target.max_region_bytes).text);
  } else if (could_fit(memory, r) && memory->heap.refusal.status != TN_OK) {
    tn_error_append(err, "something else may be using it, since %.150s", memory->heap.refusal.message);
  } else if (limit_bytes < memory->budget.most_limit_bytes) {
    tn_error_append(err, "its limit is %s, since other programs and libraries hold the rest of its %s",
                    tn_size_format(limit_bytes).text, tn_size_format(device->total_bytes).text);
  } else if (tn_amount_is_given(device->settings->memory_limit)) {
    tn_error_append(err, "its limit is %s, which TENON_MEMORY_LIMIT can raise", tn_size_format(limit_bytes).text);
  } else {
    tn_error_append(err, "its limit is %s, from the size of its memory; TENON_MEMORY_LIMIT sets another",
                    tn_size_format(limit_bytes).text);
  }
}

static tn_status exhausted(tn_memory *memory, const request *r, bool could_spill, tn_error *err) {
  tn_error_set(err, TN_RESOURCE_EXHAUSTED,
               "out of memory on %s: the work in hand needs %s at once.\n  the device: %s held; ", memory->device->name,
               tn_size_format(r->total_bytes).text, tn_size_format(memory->heap.used_bytes).text);
  explain_limit(memory, r, err);
  if (could_spill && memory->spill) tn_spill_explain(memory->spill, memory->device, err);
  tn_error_append(err, "\n%s",
                  could_spill ? "Free some arrays, or lift one of those limits."
                              : "Spilling cannot help with that: work in smaller pieces.");
  return TN_RESOURCE_EXHAUSTED;
}

static tn_status pin(tn_memory *memory, request *r, tn_error *err) {
  bool fits;
  TN_TRY(try_pin(memory, r, TN_GROW_AHEAD, err, &fits));
  if (!fits && tn_budget_measure(&memory->budget)) TN_TRY(try_pin(memory, r, TN_GROW_AHEAD, err, &fits));
  if (!fits && could_fit(memory, r)) {
    TN_TRY(clear_out(memory, err));
    TN_TRY(try_pin(memory, r, TN_GROW_EXACTLY, err, &fits));
  }
  if (!fits) return exhausted(memory, r, could_fit(memory, r), err);
  for (tn_use *use = r->uses; use < r->uses + r->count; use++) {
    use->span = place_of(use->allocation).span;
    use->is_blank = !use->allocation->has_value;
    if (use->writes) give_up_parcel(use->allocation);
  }
  return TN_OK;
}

/* Also marks the end of the work on its block, if it is pinned. */
static void forget_value(tn_allocation *a) {
  wait_until_still(a);
  if (a->block && a->pin_count > 0) a->block->last_use = a->memory->clock.now;
  if (a->parcel && !a->block) count_spilled(a, -1);
  give_up_block(a);
  give_up_parcel(a);
  a->has_value = a->image || a->foreign.region;
}

/* The rest are called without the lock. */

tn_status tn_memory_pin(tn_memory *memory, tn_use *uses, size_t count, tn_error *err) {
  pthread_mutex_lock(&memory->lock);
  tn_status status = pin(memory, &(request){.uses = uses, .count = count}, err);
  pthread_mutex_unlock(&memory->lock);
  return status;
}

/* The clock runs only while values are away, which is when it pays to know what work is done. */
void tn_memory_unpin(tn_memory *memory, const tn_use *uses, size_t count) {
  pthread_mutex_lock(&memory->lock);
  for (size_t i = 0; i < count; i++) {
    tn_allocation *a = uses[i].allocation;
    if (a->block) a->block->last_use = memory->clock.now;
    a->has_value |= uses[i].writes;
    unpin(a);
  }
  bool is_spilling = memory->stats.spilled_bytes > 0;
  pthread_mutex_unlock(&memory->lock);
  if (is_spilling) tn_clock_tick(&memory->clock);
}

tn_status tn_allocation_settle(tn_allocation *allocation, tn_error *err) {
  tn_memory *memory = allocation->memory;
  pthread_mutex_lock(&memory->lock);
  int64_t last_use = allocation->block ? allocation->block->last_use : memory->clock.now;
  pthread_mutex_unlock(&memory->lock);
  return tn_clock_wait(&memory->clock, last_use, err);
}

tn_status tn_allocation_read(tn_allocation *allocation, int64_t offset_bytes, int64_t size_bytes, tn_place to,
                             tn_error *err) {
  if (size_bytes == 0) return TN_OK;
  tn_memory *memory = allocation->memory;
  pthread_mutex_lock(&memory->lock);
  wait_until_still(allocation);
  start_transit(allocation);
  tn_place from = is_on_device(allocation) ? place_of(allocation) : tn_host_place(allocation->image);
  tn_status status = from.span.region
                         ? tn_place_copy(to, tn_place_after(from, offset_bytes), size_bytes, err)
                         : tn_spill_get(memory->spill, allocation->parcel, offset_bytes, size_bytes, to, err);
  end_transit(allocation);
  pthread_mutex_unlock(&memory->lock);
  return status;
}

static tn_status reserve_parcel(tn_allocation *a, tn_error *err) {
  tn_memory *memory = a->memory;
  tn_parcel *parcel = NULL;
  start_transit(a);
  tn_status status =
      memory->spill ? tn_spill_reserve(memory->spill, memory->device, a->size_bytes, err, &parcel) : TN_OK;
  end_transit(a);
  if (status != TN_OK) return status;
  if (!parcel)
    return exhausted(memory, &(request){.total_bytes = room_bytes(a), .largest_bytes = room_bytes(a)}, true, err);
  a->parcel = parcel;
  a->has_value = true;
  count_spilled(a, 1);
  return TN_OK;
}

tn_status tn_allocation_write(tn_allocation *allocation, int64_t offset_bytes, int64_t size_bytes, tn_place from,
                              tn_error *err) {
  tn_memory *memory = allocation->memory;
  pthread_mutex_lock(&memory->lock);
  wait_until_still(allocation);
  if (is_on_device(allocation)) give_up_parcel(allocation);
  tn_status status = is_on_device(allocation) || allocation->parcel ? TN_OK : reserve_parcel(allocation, err);
  if (status == TN_OK) {
    start_transit(allocation);
    status = is_on_device(allocation)
                 ? tn_place_copy(tn_place_after(place_of(allocation), offset_bytes), from, size_bytes, err)
                 : tn_spill_set(memory->spill, allocation->parcel, offset_bytes, size_bytes, from, err);
    end_transit(allocation);
  }
  pthread_mutex_unlock(&memory->lock);
  return status;
}

bool tn_allocation_is_oversize(const tn_allocation *allocation) {
  const tn_memory *memory = allocation->memory;
  return room_bytes(allocation) > tn_min(memory->budget.most_limit_bytes, memory->device->target.max_region_bytes);
}

bool tn_allocation_try_fill(tn_allocation *allocation, void (*fill)(tn_span span, void *context), void *context) {
  tn_memory *memory = allocation->memory;
  tn_error ignored; /* pinning will meet it again */
  pthread_mutex_lock(&memory->lock);
  bool fits = take_block(allocation, TN_GROW_AHEAD, &ignored) == TN_OK && allocation->block;
  if (fits) {
    allocation->has_value = true;
    start_transit(allocation);
    fill(place_of(allocation).span, context);
    end_transit(allocation);
  }
  pthread_mutex_unlock(&memory->lock);
  return fits;
}

/* ---- Allocations ---- */

static tn_status create(tn_allocation model, tn_error *err, tn_allocation **out_allocation) {
  tn_allocation *a = *out_allocation = malloc(sizeof *a);
  if (!a) return TN_FAIL_HOST_MEMORY(err);
  *a = model;
  a->has_value = a->image || a->foreign.region;
  tn_link_init(&a->link);
  a->memory->budget.wanted_bytes += tn_min(room_bytes(a), a->memory->budget.most_limit_bytes);
  a->memory->allocation_count++;
  return TN_OK;
}

tn_status tn_allocation_create(tn_memory *memory, int64_t size_bytes, const void *image, tn_error *err,
                               tn_allocation **out_allocation) {
  return create((tn_allocation){memory, size_bytes, .image = image}, err, out_allocation);
}

tn_status tn_allocation_wrap(tn_memory *memory, tn_span span, int64_t size_bytes, tn_error *err,
                             tn_allocation **out_allocation) {
  return create((tn_allocation){memory, size_bytes, .foreign = span}, err, out_allocation);
}

void tn_allocation_discard(tn_allocation *allocation) {
  pthread_mutex_lock(&allocation->memory->lock);
  forget_value(allocation);
  pthread_mutex_unlock(&allocation->memory->lock);
}

void tn_allocation_destroy(tn_allocation *allocation) {
  if (!allocation) return;
  tn_memory *memory = allocation->memory;
  tn_allocation_discard(allocation);
  memory->budget.wanted_bytes -= tn_min(room_bytes(allocation), memory->budget.most_limit_bytes);
  memory->allocation_count--;
  free(allocation);
}

bool tn_allocation_peek(const tn_allocation *allocation, tn_span *out_span) {
  *out_span = place_of(allocation).span;
  return is_on_device(allocation) && !allocation->is_busy;
}

int64_t tn_allocation_guard_bytes(const tn_allocation *allocation) {
  return allocation->foreign.region ? 0 : allocation->memory->guard_bytes;
}

/* ---- The whole ---- */

bool tn_memory_can_spill(const tn_memory *memory) {
  return memory->spill && tn_spill_is_open_to(memory->spill, memory->device);
}

/* Regions are never quite full, and the driver may refuse before the limit is met. */
static bool is_tight(const tn_budget *budget, int64_t extra_bytes) {
  return extra_bytes > budget->limit_bytes / 8 * 7 - budget->wanted_bytes;
}

bool tn_memory_is_tight(tn_memory *memory, int64_t extra_bytes) {
  tn_budget *budget = &memory->budget;
  return is_tight(budget, extra_bytes) && (!tn_budget_refresh(budget) || is_tight(budget, extra_bytes));
}

static int64_t capacity_bytes(tn_memory *memory) {
  int64_t tiers_bytes = memory->spill ? tn_spill_capacity_bytes(memory->spill, memory->device) : 0;
  return tn_memory_read_stats(memory).most_limit_bytes + tiers_bytes;
}

int64_t tn_memory_room_bytes(tn_memory *memory) {
  tn_memory_stats stats = tn_memory_read_stats(memory);
  return capacity_bytes(memory) - stats.used_bytes - stats.spilled_bytes;
}

tn_status tn_memory_check_demand(tn_memory *memory, tn_demand demand, tn_error *err) {
  bool fits_at_once = demand.at_once_bytes <= tn_memory_read_stats(memory).most_limit_bytes &&
                      demand.largest_bytes <= memory->device->target.max_region_bytes;
  if (fits_at_once && demand.in_all_bytes <= capacity_bytes(memory)) return TN_OK;
  request r = {.total_bytes = fits_at_once ? demand.in_all_bytes : demand.at_once_bytes,
               .largest_bytes = demand.largest_bytes};
  pthread_mutex_lock(&memory->lock);
  tn_status status = exhausted(memory, &r, fits_at_once, err);
  pthread_mutex_unlock(&memory->lock);
  return status;
}

void tn_memory_trim(tn_memory *memory) {
  pthread_mutex_lock(&memory->lock);
  tn_heap_trim(&memory->heap);
  pthread_mutex_unlock(&memory->lock);
}

void tn_memory_sweep(tn_memory *memory, int least_sweeps, int64_t kept_bytes) {
  pthread_mutex_lock(&memory->lock);
  tn_heap_sweep(&memory->heap, least_sweeps, kept_bytes);
  pthread_mutex_unlock(&memory->lock);
}

tn_memory_stats tn_memory_read_stats(tn_memory *memory) {
  pthread_mutex_lock(&memory->lock);
  tn_memory_stats stats = memory->stats;
  stats.used_bytes = memory->heap.used_bytes;
  pthread_mutex_unlock(&memory->lock);
  stats.reserved_bytes = memory->budget.reserved_bytes;
  tn_budget_refresh(&memory->budget);
  stats.limit_bytes = memory->budget.limit_bytes;
  stats.most_limit_bytes = memory->budget.most_limit_bytes;
  stats.allocation_count = memory->allocation_count;
  return stats;
}

static tn_status preallocate(tn_memory *memory, tn_error *err) {
  tn_status status = tn_heap_fix(&memory->heap, err);
  if (status != TN_OK) {
    tn_error_prefix(err, "cannot take %s of %s at the start, as TENON_PREALLOCATE asks: ",
                    tn_size_format(memory->budget.limit_bytes).text, memory->device->name);
  }
  return status;
}

tn_status tn_memory_create(tn_device *device, int sharer_count, tn_spill *spill, tn_error *err,
                           tn_memory **out_memory) {
  tn_memory *memory = malloc(sizeof *memory);
  if (!memory) return TN_FAIL_HOST_MEMORY(err);
  *memory = (tn_memory){.device = device,
                        .spill = spill,
                        .guard_bytes = device->settings->check ? GUARD_BYTES : 0,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .has_moved = PTHREAD_COND_INITIALIZER,
                        .heap = {device, .budget = &memory->budget}};
  tn_budget_init(&memory->budget, device, sharer_count);
  tn_clock_init(&memory->clock, device);
  tn_link_init(&memory->idle);
  tn_status status = device->settings->preallocate ? preallocate(memory, err) : TN_OK;
  if (status == TN_OK && spill) status = tn_spill_add_lender(spill, device, &memory->budget, err);
  if (status != TN_OK) tn_memory_destroy(memory);
  *out_memory = status == TN_OK ? memory : NULL;
  return status;
}

void tn_memory_destroy(tn_memory *memory) {
  if (!memory) return;
  tn_clock_deinit(&memory->clock);
  tn_heap_deinit(&memory->heap);
  pthread_cond_destroy(&memory->has_moved);
  pthread_mutex_destroy(&memory->lock);
  free(memory);
}
