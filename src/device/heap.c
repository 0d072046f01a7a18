/* A region is a list of blocks in address order, of which no two neighbours are free. Free blocks are also in a treap
 * ordered by size, then region, then offset. So the choice of a block depends on what is free and not on how it came
 * to be free, and a loop that repeats its calls gets the same addresses each time round.
 *
 * Small and large blocks keep to separate regions, or one small survivor would keep gigabytes from the driver. */
#include "device/heap.h"

#include <limits.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/table.h"

enum { SMALL, LARGE };

enum {
  REGION_GRAIN_BYTES = 2 << 20, /* a GPU's large page */
  LARGEST_SMALL_BLOCK_BYTES = 16 << 20,
  LARGEST_SHARED_REGION_BYTES = 128 << 20,
  SPLIT_RATIO = 4, /* an idle large region waits for a block of at least this fraction of its size */

  /* Under a small limit, the grain and the shared regions shrink so that it holds at least this many. */
  LEAST_GRAINS = 256,
  LEAST_SHARED_REGIONS = 8,
};

/* ---- The treap of free blocks ---- */

static bool precedes(const tn_block *a, const tn_block *b) {
  if (a->size_bytes != b->size_bytes) return a->size_bytes < b->size_bytes;
  if (a->region_number != b->region_number) return a->region_number < b->region_number;
  return a->span.offset_bytes < b->span.offset_bytes;
}

static tn_block **link_towards(tn_block *parent, const tn_block *b) {
  return precedes(b, parent) ? &parent->lower : &parent->higher;
}

static void add_free(tn_heap *heap, tn_block *b) {
  b->owner = NULL;
  b->priority = (uint32_t)(tn_hash_word(tn_hash_word(0, b->region_number), (uint64_t)b->span.offset_bytes) >> 32);
  tn_block **link = &heap->free_trees[b->size_class];
  while (*link && (*link)->priority > b->priority) link = link_towards(*link, b);
  tn_block *rest = *link, **lower = &b->lower, **higher = &b->higher;
  *link = b;
  while (rest) { /* split the displaced subtree around the tn_block */
    if (precedes(rest, b)) {
      *lower = rest;
      lower = &rest->higher;
      rest = rest->higher;
    } else {
      *higher = rest;
      higher = &rest->lower;
      rest = rest->lower;
    }
  }
  *lower = *higher = NULL;
}

static void remove_free(tn_heap *heap, tn_block *b) {
  tn_block **link = &heap->free_trees[b->size_class];
  while (*link != b) link = link_towards(*link, b);
  tn_block *lower = b->lower, *higher = b->higher;
  while (lower && higher) { /* merge the two subtrees in the block's place */
    if (lower->priority > higher->priority) {
      *link = lower;
      link = &lower->higher;
      lower = lower->higher;
    } else {
      *link = higher;
      link = &higher->lower;
      higher = higher->lower;
    }
  }
  *link = lower ? lower : higher;
}

/* The first free block that `key` precedes, or NULL. */
static tn_block *first_after(tn_block *tree, const tn_block *key) {
  tn_block *first = NULL;
  for (tn_block *b = tree; b;) {
    bool after = precedes(key, b);
    if (after) first = b;
    b = after ? b->lower : b->higher;
  }
  return first;
}

static tn_block *best_fit(tn_block *tree, int64_t size_bytes) {
  return first_after(tree, &(tn_block){.size_bytes = size_bytes}); /* region numbers start at 1 */
}

/* ---- Records ---- */

static void keep_record(tn_heap *heap, tn_block *record) {
  record->next = heap->spare_records;
  heap->spare_records = record;
}

static tn_block *take_record(tn_heap *heap) {
  tn_block *record = heap->spare_records;
  heap->spare_records = record->next;
  return record;
}

/* Taking a block needs up to two records, for a new region and for what is left of it. */
static tn_status stock_records(tn_heap *heap, tn_error *err) {
  while (!heap->spare_records || !heap->spare_records->next) {
    tn_block *record = malloc(sizeof *record);
    if (!record) return TN_FAIL_HOST_MEMORY(err);
    keep_record(heap, record);
  }
  return TN_OK;
}

/* ---- Regions ---- */

static bool is_whole_region(const tn_block *b) { return !b->previous && !b->next; }

static void count_region(tn_heap *heap, int size_class, int64_t size_bytes) {
  heap->reserved_bytes += size_bytes;
  if (size_class == SMALL) heap->small_reserved_bytes += size_bytes;
}

static void release_region(tn_heap *heap, tn_block *b) {
  remove_free(heap, b);
  heap->device->ops->free_region(heap->device, b->span.region, b->size_bytes);
  count_region(heap, b->size_class, -b->size_bytes);
  heap->budget->reserved_bytes -= b->size_bytes;
  keep_record(heap, b);
}

static void release_idle_regions(tn_heap *heap, int size_class, int64_t below_bytes) {
  if (heap->is_fixed) return;
  for (tn_block *b = best_fit(heap->free_trees[size_class], 0), *next; b && b->size_bytes < below_bytes; b = next) {
    next = first_after(heap->free_trees[size_class], b);
    if (is_whole_region(b)) release_region(heap, b);
  }
}

void tn_heap_trim(tn_heap *heap) {
  release_idle_regions(heap, SMALL, INT64_MAX);
  release_idle_regions(heap, LARGE, INT64_MAX);
}

/* Visits all free blocks, from NULL to NULL. */
static tn_block *next_free(const tn_heap *heap, const tn_block *b) {
  tn_block *next = b ? first_after(heap->free_trees[b->size_class], b) : best_fit(heap->free_trees[SMALL], 0);
  return next || (b && b->size_class == LARGE) ? next : best_fit(heap->free_trees[LARGE], 0);
}

void tn_heap_sweep(tn_heap *heap, int least_sweeps, int64_t kept_bytes) {
  int64_t stale_bytes = 0;
  for (tn_block *b = next_free(heap, NULL); b; b = next_free(heap, b)) {
    b->sweep_count += b->sweep_count < INT_MAX;
    if (b->sweep_count > least_sweeps && !b->is_discarded) stale_bytes += b->size_bytes;
  }
  if (heap->is_fixed || stale_bytes <= kept_bytes) return;
  for (tn_block *b = next_free(heap, NULL), *next; b; b = next) {
    next = next_free(heap, b);
    if (b->sweep_count <= least_sweeps) continue;
    if (is_whole_region(b)) {
      release_region(heap, b);
    } else if (!b->is_discarded) {
      if (heap->device->ops->discard) heap->device->ops->discard(heap->device, b->span, b->size_bytes);
      b->is_discarded = true;
    }
  }
}

/* Leaves `*out_block` alone, and succeeds, if there is no room. */
static tn_status try_region(tn_heap *heap, int size_class, int64_t size_bytes, tn_error *err, tn_block **out_block) {
  heap->refusal.status = TN_OK;
  if (!tn_budget_charge(heap->budget, size_bytes)) return TN_OK;
  tn_region *region;
  tn_status status = heap->device->ops->allocate_region(heap->device, size_bytes, &heap->refusal, &region);
  if (status != TN_OK) {
    heap->budget->reserved_bytes -= size_bytes;
    if (status == TN_RESOURCE_EXHAUSTED) return TN_OK;
    *err = heap->refusal;
    return status;
  }
  tn_block *b = *out_block = take_record(heap);
  *b = (tn_block){
      .span = {region, 0}, .size_bytes = size_bytes, .region_number = ++heap->region_count, .size_class = size_class};
  add_free(heap, b);
  count_region(heap, size_class, size_bytes);
  return TN_OK;
}

static int64_t largest_region_bytes(const tn_heap *heap) {
  int64_t size_bytes = tn_min(heap->device->target.max_region_bytes, heap->budget->limit_bytes);
  return size_bytes / TN_BUFFER_ALIGN_BYTES * TN_BUFFER_ALIGN_BYTES;
}

/* Shared regions double what is reserved, up to a bound, and hold a whole number of blocks like this one. A large block
 * gets a region of its own size. */
static int64_t roomy_region_bytes(const tn_heap *heap, int size_class, int64_t size_bytes) {
  int64_t limit_bytes = heap->budget->limit_bytes;
  int64_t grain_bytes =
      tn_clamp(tn_floor_power_of_two(limit_bytes / LEAST_GRAINS), TN_BUFFER_ALIGN_BYTES, REGION_GRAIN_BYTES);
  int64_t most_bytes =
      size_class == SMALL ? tn_min(LARGEST_SHARED_REGION_BYTES, limit_bytes / LEAST_SHARED_REGIONS) : 0;
  int64_t block_count = tn_max(tn_min(heap->small_reserved_bytes, most_bytes) / size_bytes, 1);
  return tn_min(tn_round_up(block_count * size_bytes, grain_bytes), largest_region_bytes(heap));
}

/* A free block of at least this size, or NULL when every way to get one has failed. */
static tn_status find_room(tn_heap *heap, int64_t size_bytes, tn_growth growth, tn_error *err, tn_block **out_block) {
  int own = size_bytes > LARGEST_SMALL_BLOCK_BYTES && !heap->is_fixed ? LARGE : SMALL;
  tn_block *fit = best_fit(heap->free_trees[own], size_bytes);
  bool is_wasteful = fit && own == LARGE && is_whole_region(fit) && fit->size_bytes / SPLIT_RATIO > size_bytes;
  *out_block = is_wasteful ? NULL : fit;
  if (*out_block) return TN_OK;

  /* Otherwise an array that keeps growing would leave a trail of regions that nothing uses. */
  if (own == LARGE) release_idle_regions(heap, own, size_bytes);
  int64_t region_bytes = growth == TN_GROW_AHEAD ? roomy_region_bytes(heap, own, size_bytes) : size_bytes;
  TN_TRY(try_region(heap, own, region_bytes, err, out_block));
  if (*out_block) return TN_OK;

  int64_t reserved_bytes = heap->reserved_bytes;
  tn_heap_trim(heap);
  if (heap->reserved_bytes < reserved_bytes) TN_TRY(try_region(heap, own, region_bytes, err, out_block));
  if (!*out_block && size_bytes < region_bytes) TN_TRY(try_region(heap, own, size_bytes, err, out_block));
  if (!*out_block) *out_block = best_fit(heap->free_trees[own], size_bytes);
  if (!*out_block) *out_block = best_fit(heap->free_trees[own == SMALL ? LARGE : SMALL], size_bytes);
  return TN_OK;
}

tn_status tn_heap_fix(tn_heap *heap, tn_error *err) {
  for (;;) {
    int64_t rest_bytes =
        (heap->budget->limit_bytes - heap->reserved_bytes) / TN_BUFFER_ALIGN_BYTES * TN_BUFFER_ALIGN_BYTES;
    if (rest_bytes == 0) break;
    tn_block *region = NULL;
    TN_TRY(stock_records(heap, err));
    TN_TRY(try_region(heap, SMALL, tn_min(rest_bytes, largest_region_bytes(heap)), err, &region));
    if (!region) return TN_FAIL(err, TN_RESOURCE_EXHAUSTED, "%s", heap->refusal.message);
  }
  heap->is_fixed = true;
  return TN_OK;
}

void tn_heap_deinit(tn_heap *heap) {
  heap->is_fixed = false;
  tn_heap_trim(heap);
  while (heap->spare_records) free(take_record(heap));
}

/* ---- Blocks ---- */

int64_t tn_block_bytes(int64_t size_bytes) { return tn_round_up(tn_max(size_bytes, 1), TN_BUFFER_ALIGN_BYTES); }

/* Takes the front of a free block. */
static void carve(tn_heap *heap, tn_block *b, int64_t size_bytes) {
  remove_free(heap, b);
  if (b->size_bytes == size_bytes) return;
  tn_block *rest = take_record(heap);
  *rest = *b;
  rest->size_bytes -= size_bytes;
  rest->span.offset_bytes += size_bytes;
  rest->previous = b;
  if (rest->next) rest->next->previous = rest;
  add_free(heap, rest);
  b->size_bytes = size_bytes;
  b->next = rest;
}

tn_status tn_heap_take(tn_heap *heap, int64_t size_bytes, tn_growth growth, void *owner, tn_error *err,
                       tn_block **out_block) {
  *out_block = NULL;
  heap->refusal.status = TN_OK;
  if (size_bytes > largest_region_bytes(heap) || largest_region_bytes(heap) == 0) return TN_OK;
  TN_TRY(stock_records(heap, err));
  TN_TRY(find_room(heap, tn_block_bytes(size_bytes), growth, err, out_block));
  if (!*out_block) return TN_OK;
  carve(heap, *out_block, tn_block_bytes(size_bytes));
  (*out_block)->owner = owner;
  heap->used_bytes += (*out_block)->size_bytes;
  return TN_OK;
}

/* Neither block is in the treap. */
static void absorb_next(tn_heap *heap, tn_block *b) {
  tn_block *absorbed = b->next;
  b->size_bytes += absorbed->size_bytes;
  b->last_use = tn_max(b->last_use, absorbed->last_use);
  b->next = absorbed->next;
  if (b->next) b->next->previous = b;
  keep_record(heap, absorbed);
}

void tn_heap_give_back(tn_heap *heap, tn_block *block) {
  heap->used_bytes -= block->size_bytes;
  if (block->next && !block->next->owner) {
    remove_free(heap, block->next);
    absorb_next(heap, block);
  }
  if (block->previous && !block->previous->owner) {
    block = block->previous;
    remove_free(heap, block);
    absorb_next(heap, block);
  }
  block->sweep_count = 0;
  block->is_discarded = false;
  add_free(heap, block);
}
