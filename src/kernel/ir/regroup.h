/* Changing a kernel's axes. Every schedule is built from these: it finds the axes along which memory is laid out,
 * gathers them into the few that its loops run over, and substitutes its own positions for those. */
#ifndef TN_KERNEL_IR_REGROUP_H
#define TN_KERNEL_IR_REGROUP_H

#include "kernel/ir/kernel.h"

/* Copies expressions from one kernel into another with the same buffers, simplifying them again on the way. */
typedef struct {
  tn_kernel *to;
  const tn_kernel *from;
  tn_id *copies;            /* for each expression of `from`; set an entry to replace that expression */
  uint32_t first_reduction; /* the number in `to` of the first of `from` */
} tn_substitution;

/* `positions` holds an index of `to` for each axis of `from`. */
tn_substitution tn_substitution_make(tn_kernel *to, const tn_kernel *from, const tn_id *positions);
tn_id tn_substitute(tn_substitution *substitution, tn_id expr);
tn_store tn_substitute_store(tn_substitution *substitution, const tn_store *store);

/* Has `value` stand for what a template supplies under that number, if the kernel uses it. */
void tn_substitute_sum(tn_substitution *substitution, tn_dtype dtype, int number, tn_id value);

/* The same for a reduction's TOTAL, LEFT or RIGHT. */
void tn_substitute_supplied(tn_substitution *substitution, tn_expr_op op, uint32_t reduction, tn_id value);

/* Appends copies of all the reductions and stores. */
void tn_substitute_body(tn_substitution *substitution);

/* A kernel with the same name and buffers, and nothing else yet. */
tn_kernel *tn_kernel_create_like(const tn_kernel *kernel, tn_arena *arena);

/* Splits each axis wherever an index divides it, and drops axes of extent 1. Points keep their order. */
const tn_kernel *tn_kernel_refine(const tn_kernel *kernel, tn_arena *arena);

/* Axis i of the result runs over the axes in groups[i], in their order, but with `innermost` last in its group. Each
 * axis is in one group. A group may be empty, and `innermost` may be TN_NO_ID. */
tn_kernel *tn_kernel_regroup(const tn_kernel *kernel, const tn_axis_set *groups, int group_count, uint32_t innermost,
                             tn_arena *arena);

/* Leaves `axis` every `lanes`th position, and adds a last axis for the rest. */
tn_kernel *tn_kernel_split_axis(const tn_kernel *kernel, uint32_t axis, int64_t lanes, tn_arena *arena);

/* Drops axes that are not reduced, and repeats the reductions and stores for each of their points. */
tn_kernel *tn_kernel_unroll(const tn_kernel *kernel, tn_axis_set axes, tn_arena *arena);

/* Drops the reduced axes. Each reduction becomes a chain of expressions, and each store along them is repeated. */
tn_kernel *tn_kernel_unroll_reductions(const tn_kernel *kernel, tn_arena *arena);

/* For each axis, the bytes loaded and stored by the accesses that move least along it. */
int64_t *tn_kernel_weigh_axes(const tn_kernel *kernel, tn_arena *arena);

/* The axis in `candidates` with the most weight, the later one among equals; TN_NO_ID if there is none. */
uint32_t tn_kernel_heaviest_axis(const tn_kernel *kernel, const int64_t *weights, tn_axis_set candidates);

static inline tn_axis_set tn_axis_only(uint32_t axis) { return axis == TN_NO_ID ? 0 : (tn_axis_set)1 << axis; }

#endif
