/* Register tiling, or unroll-and-jam, for a reduction that loads each element many times: a depthwise or grouped
 * convolution, its gradients, or the distances between two sets of points. A thread takes a block of the kernel's
 * points, whose common loads it makes once. */
#ifndef TN_GPU_CODEGEN_REGISTER_TILE_H
#define TN_GPU_CODEGEN_REGISTER_TILE_H

#include "kernel/ir/kernel.h"

typedef struct {
  const tn_kernel *kernel; /* with further axes, for the positions inside a tile */
  tn_axis_set axes;        /* those; none if tiles would not repay */
  bool is_along_memory;    /* neighbouring threads should share a row's columns, and not take a row each */
} tn_register_tile;

/* `kernel` is refined. A tile leaves at least `least_tiles` for the threads to share. */
tn_register_tile tn_choose_register_tile(const tn_kernel *kernel, int64_t least_tiles, tn_arena *arena);

#endif
