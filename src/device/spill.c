/* Every tier is a heap on a device, real or not. A lender's heap has regions of its own, which the lender's stream
 * never touches, so whatever lies in a tier is always at rest.
 *
 * One lock guards the books, and is not held while bytes move. */
#include "device/spill.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/list.h"
#include "base/numbers.h"
#include "base/os/thread.h"
#include "device/stores.h"

enum {
  HEADROOM_RATIO = 8,          /* a lender keeps this fraction of its limit clear: it may be driving a desktop */
  MOST_IDLE_BYTES = 256 << 20, /* that a tier keeps for the next parcels */
};

typedef enum { TIER_PEER, TIER_HOST, TIER_DISK } tier_kind;
static const char *const inward_names[] = {"spill to peer", "spill to host", "spill to disk"};
static const char *const outward_names[] = {"fetch from peer", "fetch from host", "fetch from disk"};

typedef struct {
  tier_kind kind;
  tn_heap heap;
  tn_budget budget; /* unless it is a lender's */
  tn_link parcels, spares;
  int64_t trimmed_idle_bytes; /* what the last trim could not give back */
} tier;

struct tn_parcel {
  tier *tier;
  tn_block *block; /* NULL once a spare has lost its room */
  int64_t size_bytes;
  tn_link link;
  bool is_busy; /* its bytes are being copied */
};

struct tn_spill {
  const tn_settings *settings;
  tn_trace *trace;
  pthread_mutex_t lock;
  pthread_cond_t has_moved;
  bool has_started;
  int tier_count;
  tier *tiers[TN_MAX_DEVICES + 2]; /* in order of preference */
};

static tn_place place_of(const tn_parcel *parcel) { return (tn_place){parcel->tier->heap.device, parcel->block->span}; }

static bool takes_from(const tier *t, const tn_device *device) {
  return t->heap.device != device && !(t->kind == TIER_HOST && tn_device_spans_host(device));
}

/* From here on, a static function is called with the lock held. Some release it for a while. */

static void trim(tier *t) {
  tn_heap_trim(&t->heap);
  t->trimmed_idle_bytes = t->heap.reserved_bytes - t->heap.used_bytes;
}

static void give_up_room(tn_parcel *parcel) {
  tier *t = parcel->tier;
  tn_link_remove(&parcel->link);
  if (!parcel->block) return;
  if (t->kind == TIER_DISK) tn_disk_store_forget(t->heap.device, parcel->block->span, parcel->block->size_bytes);
  tn_heap_give_back(&t->heap, parcel->block);
  parcel->block = NULL;
  int64_t idle_bytes = t->heap.reserved_bytes - t->heap.used_bytes;
  t->trimmed_idle_bytes = tn_min(t->trimmed_idle_bytes, idle_bytes);
  if (idle_bytes - t->trimmed_idle_bytes > MOST_IDLE_BYTES) trim(t);
}

static bool evict_spare(tier *t) {
  if (tn_link_is_alone(&t->spares)) return false;
  give_up_room(TN_MEMBER_OF(t->spares.next, tn_parcel, link));
  return true;
}

static bool would_crowd_lender(const tier *t, int64_t size_bytes) {
  const tn_budget *budget = t->heap.budget;
  int64_t room_bytes = budget->limit_bytes - budget->limit_bytes / HEADROOM_RATIO - budget->wanted_bytes;
  return t->kind == TIER_PEER && size_bytes > room_bytes - t->heap.used_bytes;
}

static tn_status find_room(tier *t, tn_parcel *parcel, tn_error *err) {
  parcel->tier = t;
  do {
    if (would_crowd_lender(t, parcel->size_bytes)) continue;
    TN_TRY(tn_heap_take(&t->heap, parcel->size_bytes, TN_GROW_AHEAD, parcel, err, &parcel->block));
  } while (!parcel->block && evict_spare(t));
  return TN_OK;
}

static tn_status copy_unlocked(tn_spill *spill, const char *name, tn_place to, tn_place from, int64_t size_bytes,
                               tn_error *err) {
  pthread_mutex_unlock(&spill->lock);
  int64_t began_ns = tn_now_ns();
  tn_status status = tn_place_copy(to, from, size_bytes, err);
  tn_trace_add(spill->trace, (tn_trace_event){"memory", name, began_ns, .size_bytes = size_bytes});
  pthread_mutex_lock(&spill->lock);
  return status;
}

/* Copies a value into a parcel that has no room yet, in the first tier that can take it. It has none if none can.
 * A place with no region has no value to copy. */
static tn_status fill(tn_spill *spill, tn_parcel *parcel, tn_place from, tier_kind first_kind, tn_error *err) {
  for (int i = 0; i < spill->tier_count && !parcel->block; i++) {
    tier *t = spill->tiers[i];
    if (t->kind < first_kind || !takes_from(t, from.device)) continue;
    TN_TRY(find_room(t, parcel, err));
    if (!parcel->block || !from.span.region) continue;
    tn_status status = copy_unlocked(spill, inward_names[t->kind], place_of(parcel), from, parcel->size_bytes, err);
    if (status == TN_OK) break;
    give_up_room(parcel);
    if (t->kind != TIER_DISK || status != TN_RESOURCE_EXHAUSTED) return status;
    t->heap.refusal = *err;
    if (evict_spare(t)) i--;
  }
  return TN_OK;
}

static void settle(tn_spill *spill, tn_parcel *parcel) {
  parcel->is_busy = false;
  if (parcel->block) tn_list_append(&parcel->tier->parcels, &parcel->link);
  pthread_cond_broadcast(&spill->has_moved);
}

static void wait_until_still(tn_spill *spill, const tn_parcel *parcel) {
  while (parcel->is_busy) pthread_cond_wait(&spill->has_moved, &spill->lock);
}

static void announce(tn_spill *spill, const tn_device *device) {
  if (spill->has_started) return;
  spill->has_started = true;
  tn_log(spill->settings, TN_LOG_NOTICE,
         "%s is full, so idle arrays are moving off it until they are needed (see TENON_SPILL)", device->name);
}

/* Moves a parcel off its lender, to the host's memory or the disk. It stays if they have no room. */
static tn_status move_on(tn_spill *spill, tn_parcel *parcel, tn_error *err) {
  tn_parcel moved = {.size_bytes = parcel->size_bytes};
  tn_link_init(&moved.link);
  tn_link_remove(&parcel->link);
  parcel->is_busy = true;
  tn_status status = fill(spill, &moved, place_of(parcel), TIER_HOST, err);
  if (moved.block) {
    give_up_room(parcel);
    parcel->tier = moved.tier;
    parcel->block = moved.block;
    parcel->block->owner = parcel;
  }
  settle(spill, parcel);
  return status;
}

static tn_status vacate(tn_spill *spill, tier *t, tn_error *err) {
  int64_t reserved_bytes = t->heap.reserved_bytes;
  for (trim(t); t->heap.reserved_bytes >= reserved_bytes && t->heap.used_bytes > 0; trim(t)) {
    if (evict_spare(t)) continue;
    if (tn_link_is_alone(&t->parcels)) { /* so those that it has are busy */
      pthread_cond_wait(&spill->has_moved, &spill->lock);
      continue;
    }
    tn_parcel *parcel = TN_MEMBER_OF(t->parcels.next, tn_parcel, link);
    TN_TRY(move_on(spill, parcel, err));
    if (parcel->tier == t) break;
  }
  return TN_OK;
}

/* The rest are called without the lock. */

tn_status tn_spill_put(tn_spill *spill, tn_place from, int64_t size_bytes, tn_error *err, tn_parcel **out_parcel) {
  tn_parcel *parcel = malloc(sizeof *parcel);
  if (!parcel) return TN_FAIL_HOST_MEMORY(err);
  *parcel = (tn_parcel){.size_bytes = size_bytes};
  tn_link_init(&parcel->link);
  pthread_mutex_lock(&spill->lock);
  tn_status status = fill(spill, parcel, from, TIER_PEER, err);
  settle(spill, parcel);
  *out_parcel = parcel->block ? parcel : NULL;
  if (*out_parcel) announce(spill, from.device);
  pthread_mutex_unlock(&spill->lock);
  if (!*out_parcel) free(parcel);
  return status;
}

tn_status tn_spill_reserve(tn_spill *spill, tn_device *device, int64_t size_bytes, tn_error *err,
                           tn_parcel **out_parcel) {
  return tn_spill_put(spill, (tn_place){.device = device}, size_bytes, err, out_parcel);
}

static tn_status copy_part(tn_spill *spill, tn_parcel *parcel, int64_t offset_bytes, int64_t size_bytes,
                           tn_place outside, bool is_inward, tn_error *err) {
  pthread_mutex_lock(&spill->lock);
  wait_until_still(spill, parcel);
  tn_link_remove(&parcel->link);
  parcel->is_busy = true;
  tn_place inside = tn_place_after(place_of(parcel), offset_bytes);
  tn_status status = is_inward
                         ? copy_unlocked(spill, inward_names[parcel->tier->kind], inside, outside, size_bytes, err)
                         : copy_unlocked(spill, outward_names[parcel->tier->kind], outside, inside, size_bytes, err);
  settle(spill, parcel);
  pthread_mutex_unlock(&spill->lock);
  return status;
}

tn_status tn_spill_set(tn_spill *spill, tn_parcel *parcel, int64_t offset_bytes, int64_t size_bytes, tn_place from,
                       tn_error *err) {
  return copy_part(spill, parcel, offset_bytes, size_bytes, from, true, err);
}

tn_status tn_spill_get(tn_spill *spill, tn_parcel *parcel, int64_t offset_bytes, int64_t size_bytes, tn_place to,
                       tn_error *err) {
  return copy_part(spill, parcel, offset_bytes, size_bytes, to, false, err);
}

void tn_spill_drop(tn_spill *spill, tn_parcel *parcel) {
  if (!parcel) return;
  pthread_mutex_lock(&spill->lock);
  wait_until_still(spill, parcel);
  give_up_room(parcel);
  pthread_mutex_unlock(&spill->lock);
  free(parcel);
}

void tn_spill_make_spare(tn_spill *spill, tn_parcel *parcel) {
  pthread_mutex_lock(&spill->lock);
  wait_until_still(spill, parcel);
  tn_list_append(&parcel->tier->spares, &parcel->link);
  pthread_mutex_unlock(&spill->lock);
}

bool tn_spill_try_keep(tn_spill *spill, tn_parcel *parcel) {
  pthread_mutex_lock(&spill->lock);
  wait_until_still(spill, parcel);
  bool is_whole = parcel->block != NULL;
  settle(spill, parcel);
  pthread_mutex_unlock(&spill->lock);
  return is_whole;
}

tn_status tn_spill_vacate(tn_spill *spill, const tn_device *lender, tn_error *err, bool *out_has_freed) {
  tn_status status = TN_OK;
  *out_has_freed = false;
  pthread_mutex_lock(&spill->lock);
  for (int i = 0; i < spill->tier_count; i++) {
    tier *t = spill->tiers[i];
    if (t->heap.device != lender) continue;
    int64_t reserved_bytes = t->heap.reserved_bytes;
    status = vacate(spill, t, err);
    *out_has_freed = t->heap.reserved_bytes < reserved_bytes;
  }
  pthread_mutex_unlock(&spill->lock);
  return status;
}

void tn_spill_trim(tn_spill *spill) {
  pthread_mutex_lock(&spill->lock);
  for (int i = 0; i < spill->tier_count; i++) {
    while (evict_spare(spill->tiers[i])) continue;
    trim(spill->tiers[i]);
  }
  pthread_mutex_unlock(&spill->lock);
}

bool tn_spill_is_open_to(const tn_spill *spill, const tn_device *device) {
  for (int i = 0; i < spill->tier_count; i++) {
    if (takes_from(spill->tiers[i], device)) return true;
  }
  return false;
}

int64_t tn_spill_capacity_bytes(const tn_spill *spill, const tn_device *device) {
  int64_t size_bytes = 0;
  for (int i = 0; i < spill->tier_count; i++) {
    if (spill->tiers[i]->heap.device != device) size_bytes += spill->tiers[i]->heap.budget->limit_bytes;
  }
  return size_bytes;
}

void tn_spill_explain(tn_spill *spill, const tn_device *device, tn_error *err) {
  static const char *const names[] = {"other devices", "host memory", "disk"};
  static const char *const limits[] = {"they are near their own limits", "TENON_HOST_MEMORY_LIMIT allows no more",
                                       "it is full"};
  const char *const absences[] = {
      spill->settings->spill & TN_SPILL_TO_PEERS ? "there are none" : "TENON_SPILL=peer,host would use them",
      tn_device_spans_host(device) ? "it is the device's own" : "TENON_SPILL=host would use it",
      "TENON_SPILL_DIR would name a folder"};
  pthread_mutex_lock(&spill->lock);
  for (tier_kind kind = TIER_PEER; kind <= TIER_DISK; kind++) {
    const char *reason = NULL;
    int64_t held_bytes = 0;
    for (int i = 0; i < spill->tier_count; i++) {
      const tn_heap *heap = &spill->tiers[i]->heap;
      if (spill->tiers[i]->kind != kind || !takes_from(spill->tiers[i], device)) continue;
      held_bytes += heap->used_bytes;
      reason = heap->refusal.status != TN_OK ? heap->refusal.message : limits[kind];
    }
    if (reason)
      tn_error_append(err, "\n  %s: %s spilled; %.100s", names[kind], tn_size_format(held_bytes).text, reason);
    if (!reason) tn_error_append(err, "\n  %s: nothing spilled; %s", names[kind], absences[kind]);
  }
  pthread_mutex_unlock(&spill->lock);
}

/* Takes a store, whatever happens. A lender brings a budget instead of a limit. */
static tn_status add_tier(tn_spill *spill, tier_kind kind, tn_device *device, tn_budget *budget, int64_t limit_bytes,
                          tn_error *err) {
  tier *t = malloc(sizeof *t);
  if (!t && kind != TIER_PEER) device->ops->destroy(device);
  if (!t) return TN_FAIL_HOST_MEMORY(err);
  *t =
      (tier){.kind = kind, .heap = {device, .budget = budget ? budget : &t->budget}, .budget.limit_bytes = limit_bytes};
  tn_link_init(&t->parcels);
  tn_link_init(&t->spares);
  int position = spill->tier_count++;
  for (; position > 0 && spill->tiers[position - 1]->kind > kind; position--)
    spill->tiers[position] = spill->tiers[position - 1];
  spill->tiers[position] = t;
  return kind == TIER_DISK ? tn_heap_fix(&t->heap, err) : TN_OK;
}

/* An integrated GPU has only the host's memory to offer, by a slower road than that tier's. */
tn_status tn_spill_add_lender(tn_spill *spill, tn_device *device, tn_budget *budget, tn_error *err) {
  bool lends = (spill->settings->spill & TN_SPILL_TO_PEERS) && !device->is_integrated;
  return lends ? add_tier(spill, TIER_PEER, device, budget, 0, err) : TN_OK;
}

static tn_status open_stores(tn_spill *spill, tn_error *err) {
  const tn_settings *settings = spill->settings;
  tn_device *store;
  if (settings->spill & TN_SPILL_TO_HOST) {
    TN_TRY(tn_host_store_open(settings, spill->trace, err, &store));
    tn_amount limit =
        tn_amount_is_given(settings->host_memory_limit) ? settings->host_memory_limit : (tn_amount){.share = 1};
    TN_TRY(add_tier(spill, TIER_HOST, store, NULL, tn_amount_of(limit, store->total_bytes), err));
  }
  if (settings->spill_dir[0] == '\0') return TN_OK;
  TN_TRY(tn_disk_store_open(settings, err, &store));
  return add_tier(spill, TIER_DISK, store, NULL, store->total_bytes, err);
}

tn_status tn_spill_create(const tn_settings *settings, tn_trace *trace, tn_error *err, tn_spill **out_spill) {
  tn_spill *spill = malloc(sizeof *spill);
  if (!spill) return TN_FAIL_HOST_MEMORY(err);
  *spill = (tn_spill){settings, trace, .lock = PTHREAD_MUTEX_INITIALIZER, .has_moved = PTHREAD_COND_INITIALIZER};
  tn_status status = open_stores(spill, err);
  if (status != TN_OK) tn_spill_destroy(spill);
  *out_spill = status == TN_OK ? spill : NULL;
  return status;
}

void tn_spill_destroy(tn_spill *spill) {
  if (!spill) return;
  for (int i = 0; i < spill->tier_count; i++) {
    tier *t = spill->tiers[i];
    tn_heap_deinit(&t->heap);
    if (t->kind != TIER_PEER) t->heap.device->ops->destroy(t->heap.device);
    free(t);
  }
  pthread_cond_destroy(&spill->has_moved);
  pthread_mutex_destroy(&spill->lock);
  free(spill);
}
