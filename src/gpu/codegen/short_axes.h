/* Gives a thread the whole of a short axis, such as a point's coordinates or an image's planes. Each function takes and
 * gives a refined kernel, and leaves it at least `least_points`. */
#ifndef TN_GPU_CODEGEN_SHORT_AXES_H
#define TN_GPU_CODEGEN_SHORT_AXES_H

#include "kernel/ir/kernel.h"

enum { TN_MOST_SHORT_AXIS_POINTS = 4 };

/* A short reduction becomes a formula, which needs no shuffles. */
const tn_kernel *tn_gpu_unroll_short_reductions(const tn_kernel *kernel, int64_t least_points, tn_arena *arena);

/* Unrolls a short axis whose points have much of their work in common, if no cache would spare them that. */
const tn_kernel *tn_gpu_unroll_short_axis(const tn_kernel *kernel, int64_t least_points, tn_arena *arena);

#endif
