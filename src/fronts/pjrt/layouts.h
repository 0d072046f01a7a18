/* Layouts and memory kinds, which only PJRT's hosts know of. The runtime's buffer is the row-major array whose
 * dimensions are in the order of the layout. If that is not the host's own view, the buffer carries a note of it.
 *
 * An order lists dimensions, the outermost first. An empty one stands for row-major. */
#ifndef TN_FRONTS_PJRT_LAYOUTS_H
#define TN_FRONTS_PJRT_LAYOUTS_H

#include "fronts/pjrt/objects.h"

static inline int64_t tn_order_at(tn_ints order, int position) {
  return order.count > 0 ? order.at[position] : position;
}
bool tn_orders_equal(tn_ints a, tn_ints b);

/* Of a new buffer. Destroys it if this fails. */
TN_MUST_USE tn_status tn_pjrt_place_buffer(tn_buffer **buffer, tn_placement placement, tn_error *err);

/* These live as long as the buffer. */
tn_placement tn_pjrt_placement_of(const tn_buffer *buffer);
tn_ints tn_pjrt_shape_of(const tn_buffer *buffer);

/* What the Layouts extension hands out. */
typedef struct {
  bool is_lent; /* by an executable, so the host's attempts to destroy it do nothing */
  char text[];  /* as XLA prints it */
} tn_pjrt_layout_text;

/* It lives in `arena`. */
tn_pjrt_layout_text *tn_pjrt_write_layout(tn_arena *arena, int rank, tn_ints order);

/* executable.c: of its parameters, or of its results. */
tn_pjrt_layout_text **tn_pjrt_executable_layouts(const tn_pjrt_executable *executable, bool of_results,
                                                 size_t *out_count);

#endif
