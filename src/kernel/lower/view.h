/* Views that only move indices: each element is the element of operand 0 at coordinates that are known when compiling.
 */
#ifndef TN_KERNEL_LOWER_VIEW_H
#define TN_KERNEL_LOWER_VIEW_H

#include "graph/graph.h"
#include "kernel/ir/kernel.h"

static inline bool tn_view_is_static(tn_op op) {
  return op == TN_OP_BROADCAST || op == TN_OP_RESHAPE || op == TN_OP_TRANSPOSE || op == TN_OP_SLICE ||
         op == TN_OP_REVERSE || op == TN_OP_WINDOWS;
}

/* Whether it is a concatenation of parts that all have one shape. */
bool tn_view_has_equal_parts(const tn_graph *graph, const tn_node *node);

/* A value as another that is rolled along one dimension: element i of the source is element (i + shift) % extent. */
typedef struct {
  tn_id source; /* TN_NO_ID if it is no roll */
  tn_ints shape;
  int dim;
  int64_t shift;
} tn_roll;

/* Looks through reshapes. */
tn_roll tn_view_find_roll(const tn_graph *graph, tn_id value);

/* The operand's coordinates for the view's. */
tn_id *tn_view_operand_coords(tn_kernel *kernel, const tn_graph *graph, const tn_node *view, const tn_id *coords);

/* What lies under any static views. */
tn_id tn_view_base(const tn_graph *graph, tn_id value);

/* A value as a strided window on the dense elements of its base. A dimension of extent 1 has stride 0. */
typedef struct {
  tn_id base;
  int64_t offset_elems;
  tn_ints strides_elems;
} tn_layout;

/* False if no strides describe it. The strides live in `arena`. */
bool tn_view_find_layout(const tn_graph *graph, tn_id value, tn_arena *arena, tn_layout *out_layout);

/* The same on the elements of `base`, which is `value` or any view under it, as if that were dense. */
bool tn_view_find_layout_on(const tn_graph *graph, tn_id value, tn_id base, tn_arena *arena, tn_layout *out_layout);

#endif
