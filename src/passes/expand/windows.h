/* Ops that slide a window, as views of all the windows followed by a reduction. */
#ifndef TN_PASSES_EXPAND_WINDOWS_H
#define TN_PASSES_EXPAND_WINDOWS_H

#include "graph/rewrite.h"

tn_rule tn_expand_reduce_window, tn_expand_select_and_scatter;

/* One column of a PADDING attribute: 0 is the low side. */
tn_ints tn_padding_side(tn_arena *arena, const tn_node *node, int side);

/* The interior padding that dilates by so much. */
tn_ints tn_dilation_gaps(tn_arena *arena, tn_ints dilations);

#endif
