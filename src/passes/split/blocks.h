/* Computes part of an op's result from parts of its operands, as its factors allow (passes/partition/factors.h). */
#ifndef TN_PASSES_SPLIT_BLOCKS_H
#define TN_PASSES_SPLIT_BLOCKS_H

#include "passes/partition/factors.h"

typedef struct {
  tn_ints starts, shape;
} tn_box;

tn_box tn_whole_box(tn_arena *arena, tn_ints shape);
tn_id tn_slice_box(tn_graph *graph, tn_id x, tn_box box);

/* Moves to the next `block` of the `whole`, in row-major order. False after the last. */
bool tn_advance_box(tn_arena *arena, tn_ints whole, tn_ints block, tn_box *box);

/* Whether blocks can be made of this op. It may still need some dimensions whole. */
bool tn_has_blocks(const tn_node *node);

typedef struct {
  tn_graph *graph; /* that gets the blocks */
  const tn_graph *old;
  tn_id id; /* of the op, in `old` */
  const tn_factors *factors;
  tn_ints steps;            /* by factor: the most that one block takes of it, or 0 for no limit */
  bool stores_partial_sums; /* so that each can be freed before the next is made */
  tn_id (*take)(void *context, tn_id old_value, tn_box box);
  void *context;
} tn_blocking;

/* Unless the op is a slice, the box must be whole along dimensions that have no factor. */
tn_id tn_compute_box(const tn_blocking *blocking, tn_box box);

/* The block for a run of one factor. If the op reduces that, runs come in order, and each gives the total so far from
 * the one `before`; the last gives the result. */
tn_id tn_compute_part(const tn_blocking *blocking, int factor, int64_t start, int64_t extent, tn_id before);

#endif
