/* A heap: best fit, with coalescing, over regions that are taken from a device as they are needed. Not thread-safe. */
#ifndef TN_DEVICE_HEAP_H
#define TN_DEVICE_HEAP_H

#include "device/budget.h"

/* A part of a region. */
typedef struct tn_block {
  tn_span span;
  int64_t size_bytes;
  void *owner;                      /* NULL while it is free */
  int64_t last_use;                 /* the owner's to raise; a block that is taken has the latest of its bytes' */
  struct tn_block *previous, *next; /* neighbours in the region */

  /* The heap's own. */
  struct tn_block *lower, *higher;
  uint64_t region_number;
  uint32_t priority;
  int size_class;
  int sweep_count;   /* that have found it free, since any part of it was last used */
  bool is_discarded; /* likewise */
} tn_block;

/* Starts with the first two fields set, and the rest zero. */
typedef struct {
  tn_device *device;
  tn_budget *budget;
  int64_t used_bytes, reserved_bytes;
  tn_error refusal; /* the driver's, if it and not the budget was why the last block could not be taken */

  /* The heap's own. */
  tn_block *free_trees[2], *spare_records;
  int64_t small_reserved_bytes;
  uint64_t region_count;
  bool is_fixed;
} tn_heap;

void tn_heap_deinit(tn_heap *heap); /* after every block has been given back */

/* Takes the whole budget now, and keeps it for good. */
TN_MUST_USE tn_status tn_heap_fix(tn_heap *heap, tn_error *err);

/* Whether a new region should have room for later blocks, or waste nothing. */
typedef enum { TN_GROW_AHEAD, TN_GROW_EXACTLY } tn_growth;

/* The bytes that a block for this many takes. */
int64_t tn_block_bytes(int64_t size_bytes);

/* Succeeds with NULL if there is no room. `owner` is not NULL. */
TN_MUST_USE tn_status tn_heap_take(tn_heap *heap, int64_t size_bytes, tn_growth growth, void *owner, tn_error *err,
                                   tn_block **out_block);
void tn_heap_give_back(tn_heap *heap, tn_block *block);

/* Returns the regions that are wholly free to the driver. */
void tn_heap_trim(tn_heap *heap);

/* Finds the free blocks that `least_sweeps` earlier calls have found too. If they come to more than `kept_bytes`, their
 * memory goes back to the driver, even from regions that hold other blocks if the driver can do that. */
void tn_heap_sweep(tn_heap *heap, int least_sweeps, int64_t kept_bytes);

#endif
