/* What each elementwise op of the graph means, in kernel IR: the one definition that every back end runs. */
#ifndef TN_KERNEL_LOWER_ELEMENTWISE_H
#define TN_KERNEL_LOWER_ELEMENTWISE_H

#include "graph/graph.h"
#include "kernel/ir/kernel.h"
#include "kernel/target.h"

/* `operands` and the result are in their storage types. No input, however odd, traps. */
tn_id tn_lower_elementwise(tn_kernel *kernel, const tn_target *target, const tn_graph *graph, const tn_node *node,
                           const tn_id *operands);

#endif
