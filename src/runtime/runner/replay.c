#include "runtime/runner/replay.h"

#include <stdlib.h>
#include <string.h>

/* Another thread's call to the driver can spoil a recording, so one failure does not settle it. */
enum { MOST_FAILURES = 3 };

typedef struct {
  tn_recording *recording;
  uint64_t last_use; /* 0 if the entry is empty */
} entry;

struct tn_replay_cache {
  tn_device *device;
  uint64_t use_count;
  int failure_count;
  uint32_t slot_count, *slots; /* those that the steps touch */
  tn_span *keys;               /* their bindings, for each entry and then for the one being looked up */
  int entry_count;
  entry entries[];
};

static void mark_slots(const tn_plan *plan, const tn_step *steps, uint32_t step_count, uint32_t *is_touched) {
  for (const tn_step *step = steps; step < steps + step_count; step++) {
    for (uint32_t i = 0; i < step->slots.count; i++) {
      if (step->slots.at[i] != TN_NO_ID) is_touched[step->slots.at[i]] = true;
    }
    for (uint32_t i = 0; i < step->rows.count; i++) is_touched[plan->slots.at[step->rows.at[i]].index] = true;
    for (int r = 0; r < step->region_count; r++)
      mark_slots(plan, step->regions[r].at, step->regions[r].count, is_touched);
  }
}

tn_status tn_replay_cache_create(tn_device *device, const tn_plan *plan, const tn_step *steps, uint32_t step_count,
                                 int entry_count, tn_error *err, tn_replay_cache **out_cache) {
  tn_replay_cache *cache = calloc(1, sizeof *cache + (size_t)entry_count * sizeof(entry));
  if (cache) cache->slots = calloc(plan->slots.count, sizeof *cache->slots);
  if (cache && cache->slots) {
    cache->device = device;
    cache->entry_count = entry_count;
    mark_slots(plan, steps, step_count, cache->slots);
    for (uint32_t slot = 0; slot < plan->slots.count; slot++) {
      if (cache->slots[slot]) cache->slots[cache->slot_count++] = slot;
    }
    cache->keys = calloc((size_t)cache->slot_count * (size_t)(entry_count + 1) + 1, sizeof *cache->keys);
  }
  *out_cache = cache && cache->keys ? cache : NULL;
  if (*out_cache) return TN_OK;
  tn_replay_cache_destroy(cache);
  return TN_FAIL_HOST_MEMORY(err);
}

static void clear_entry(tn_replay_cache *cache, entry *cleared) {
  if (cleared->recording) cache->device->ops->destroy_recording(cache->device, cleared->recording);
  cleared->recording = NULL;
}

void tn_replay_cache_destroy(tn_replay_cache *cache) {
  if (!cache) return;
  for (int i = 0; i < cache->entry_count; i++) clear_entry(cache, &cache->entries[i]);
  free(cache->slots);
  free(cache->keys);
  free(cache);
}

static tn_span *key_of(const tn_replay_cache *cache, int position) {
  return cache->keys + (size_t)position * cache->slot_count;
}

tn_recording **tn_replay_cache_find(tn_replay_cache *cache, const tn_span *bindings) {
  tn_span *wanted = key_of(cache, cache->entry_count);
  size_t key_bytes = cache->slot_count * sizeof *wanted;
  for (uint32_t i = 0; i < cache->slot_count; i++) wanted[i] = bindings[cache->slots[i]];
  int oldest = 0;
  for (int i = 0; i < cache->entry_count; i++) {
    entry *candidate = &cache->entries[i];
    if (candidate->last_use > 0 && memcmp(key_of(cache, i), wanted, key_bytes) == 0) {
      candidate->last_use = ++cache->use_count;
      return candidate->recording || cache->failure_count < MOST_FAILURES ? &candidate->recording : NULL;
    }
    if (candidate->last_use < cache->entries[oldest].last_use) oldest = i;
  }
  clear_entry(cache, &cache->entries[oldest]);
  cache->entries[oldest].last_use = ++cache->use_count;
  memcpy(key_of(cache, oldest), wanted, key_bytes);
  return NULL;
}

void tn_replay_cache_abandon(tn_replay_cache *cache, tn_span *bindings) {
  const tn_span *wanted = key_of(cache, cache->entry_count);
  for (uint32_t i = 0; i < cache->slot_count; i++) bindings[cache->slots[i]] = wanted[i];
  cache->failure_count++;
}
