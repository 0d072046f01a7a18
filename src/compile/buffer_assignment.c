/* Gives each constant and each temporary its offset. Temporaries share one block: going through the plan in order,
 * each takes the smallest gap that holds it, and leaves a gap when it dies. That is quick, but a small value may split
 * the gap that a large one needs, so a plan of moderate size is also packed from its largest values down. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "compile/steps.h"

enum { MOST_PACKED_SLOTS = 2048 }; /* packing is quadratic */

typedef struct {
  int64_t start, end;
} gap;

typedef struct {
  tn_arena *arena;
  TN_VEC(gap) gaps; /* in order, and never touching */
  int64_t size_bytes;
} block;

static void remove_gap(block *b, uint32_t i) {
  memmove(&b->gaps.at[i], &b->gaps.at[i + 1], (--b->gaps.count - i) * sizeof(gap));
}

static int64_t take(block *b, int64_t size_bytes) {
  uint32_t best = TN_NO_ID;
  for (uint32_t i = 0; i < b->gaps.count; i++) {
    int64_t room = b->gaps.at[i].end - b->gaps.at[i].start;
    if (room >= size_bytes && (best == TN_NO_ID || room < b->gaps.at[best].end - b->gaps.at[best].start)) best = i;
  }
  if (best == TN_NO_ID) {
    bool ends_in_gap = b->gaps.count > 0 && b->gaps.at[b->gaps.count - 1].end == b->size_bytes;
    int64_t start = ends_in_gap ? b->gaps.at[--b->gaps.count].start : b->size_bytes;
    if (start > INT64_MAX / 2 - size_bytes)
      tn_arena_fail(b->arena, TN_RESOURCE_EXHAUSTED, "the program needs over 2^62 bytes");
    b->size_bytes = start + size_bytes;
    return start;
  }
  int64_t start = b->gaps.at[best].start;
  b->gaps.at[best].start += size_bytes;
  if (b->gaps.at[best].start == b->gaps.at[best].end) remove_gap(b, best);
  return start;
}

static void give_back(block *b, gap freed) {
  uint32_t i = 0;
  while (i < b->gaps.count && b->gaps.at[i].end < freed.start) i++;
  while (i < b->gaps.count && b->gaps.at[i].start <= freed.end) {
    freed = (gap){tn_min(freed.start, b->gaps.at[i].start), tn_max(freed.end, b->gaps.at[i].end)};
    remove_gap(b, i);
  }
  TN_PUSH(b->arena, b->gaps, freed);
  memmove(&b->gaps.at[i + 1], &b->gaps.at[i], (b->gaps.count - 1 - i) * sizeof(gap));
  b->gaps.at[i] = freed;
}

typedef struct {
  int64_t order; /* twice the time, plus one for a death */
  int64_t size_bytes;
  uint32_t slot;
} event;

/* The larger comes first. */
static int compare_sizes(const void *first, const void *second) {
  const event *a = first, *b = second;
  if (a->size_bytes != b->size_bytes) return a->size_bytes > b->size_bytes ? -1 : 1;
  return (a->slot > b->slot) - (a->slot < b->slot);
}

/* Among those born together, the larger are placed first. */
static int compare_events(const void *first, const void *second) {
  const event *a = first, *b = second;
  if (a->order != b->order) return a->order < b->order ? -1 : 1;
  return compare_sizes(a, b);
}

typedef struct {
  tn_slot *slot;
  gap place;
} packed;

/* Gives each the lowest place that is free all through its life, unless that takes `most_bytes` or more. Returns the
 * bytes that the slots then take. */
static int64_t pack(const tn_plan *plan, event *events, uint32_t count, int64_t most_bytes, tn_arena *scratch) {
  qsort(events, count, sizeof(event), compare_sizes);
  packed *all = TN_NEW(scratch, packed, count), *end = all; /* by their starts */
  int64_t size_bytes = 0;
  for (const event *e = events; e < events + count; e++) {
    if (e->order % 2 != 0) continue;
    packed own = {&plan->slots.at[e->slot], {0, e->size_bytes}}, *next = all;
    for (; next < end && next->place.start < own.place.end; next++) {
      if (next->slot->first <= own.slot->last && own.slot->first <= next->slot->last &&
          next->place.end > own.place.start)
        own.place = (gap){next->place.end, next->place.end + e->size_bytes};
      if (own.place.end >= most_bytes) return most_bytes;
    }
    for (next = end++; next > all && next[-1].place.start > own.place.start; next--) next[0] = next[-1];
    *next = own;
    size_bytes = tn_max(size_bytes, own.place.end);
  }
  for (const packed *own = all; own < end; own++) own->slot->offset_bytes = own->place.start;
  return size_bytes;
}

void tn_plan_place_constants(tn_plan *plan, int64_t align_bytes) {
  tn_slot *end = plan->slots.at + plan->slots.count;
  for (tn_slot *slot = plan->slots.at; slot != end; slot++) {
    if (slot->kind != TN_SLOT_CONSTANT) continue;
    slot->offset_bytes = plan->info.constant_bytes;
    plan->info.constant_bytes += tn_round_up(slot->size_bytes, align_bytes);
  }
  char *constants = TN_NEW(plan->arena, char, plan->info.constant_bytes);
  for (tn_slot *slot = plan->slots.at; slot != end; slot++) {
    if (slot->data && slot->size_bytes > 0)
      memcpy(constants + slot->offset_bytes, slot->data, (size_t)slot->size_bytes);
    slot->data = NULL;
  }
  plan->constants = constants;
}

static void list_deaths(tn_plan *plan, tn_arena *scratch) {
  bool *is_result = TN_NEW(scratch, bool, plan->slots.count);
  for (int i = 0; i < plan->info.result_count; i++) is_result[plan->result_slots[i]] = true;
  plan->first_dying = tn_ids_unset(plan->arena, plan->end_time + 1);
  for (uint32_t i = 0; i < plan->slots.count; i++) {
    tn_slot *slot = &plan->slots.at[i];
    bool is_donated = slot->kind == TN_SLOT_ARGUMENT && plan->info.donated[slot->index];
    if (is_result[i] || !(is_donated || slot->kind == TN_SLOT_TEMPORARY)) continue;
    slot->next_dying = plan->first_dying[slot->last];
    plan->first_dying[slot->last] = i;
  }
}

int64_t tn_plan_place_slots(const tn_plan *plan, const bool *is_chosen, int64_t align_bytes, tn_arena *scratch) {
  TN_VEC(event) events = {0};
  for (uint32_t i = 0; i < plan->slots.count; i++) {
    tn_slot *slot = &plan->slots.at[i];
    if (is_chosen[i] && slot->size_bytes > 0) {
      TN_PUSH(scratch, events, {2 * (int64_t)slot->first, tn_round_up(slot->size_bytes, align_bytes), i});
      TN_PUSH(scratch, events, {2 * (int64_t)slot->last + 1, tn_round_up(slot->size_bytes, align_bytes), i});
    }
  }
  if (events.count > 0) qsort(events.at, events.count, sizeof(event), compare_events);
  block temporaries = {.arena = scratch};
  for (uint32_t i = 0; i < events.count; i++) {
    tn_slot *slot = &plan->slots.at[events.at[i].slot];
    if (events.at[i].order % 2 == 0) {
      slot->offset_bytes = take(&temporaries, events.at[i].size_bytes);
    } else {
      give_back(&temporaries, (gap){slot->offset_bytes, slot->offset_bytes + events.at[i].size_bytes});
    }
  }
  if (events.count == 0 || events.count > 2 * MOST_PACKED_SLOTS) return temporaries.size_bytes;
  return pack(plan, events.at, events.count, temporaries.size_bytes, scratch);
}

void tn_plan_lay_out(tn_plan *plan) {
  tn_arena *scratch = tn_arena_create_scratch(plan->arena);
  tn_plan_place_constants(plan, TN_BUFFER_ALIGN_BYTES);
  bool *is_temporary = TN_NEW(scratch, bool, plan->slots.count);
  for (uint32_t i = 0; i < plan->slots.count; i++) is_temporary[i] = plan->slots.at[i].kind == TN_SLOT_TEMPORARY;
  plan->info.temporary_bytes = tn_plan_place_slots(plan, is_temporary, TN_BUFFER_ALIGN_BYTES, scratch);
  list_deaths(plan, scratch);
  plan->peak_live_bytes = tn_plan_find_peak(plan, scratch);
  tn_arena_destroy(scratch);
}
