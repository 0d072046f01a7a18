/* Running sums, products, maxima and minima as routines. */
#ifndef TN_PASSES_EXPAND_ROUTE_SCAN_H
#define TN_PASSES_EXPAND_ROUTE_SCAN_H

#include "graph/graph.h"
#include "kernel/target.h"

/* Whether tn_route_scan takes this op and type. */
bool tn_can_route_scan(const tn_target *target, tn_op op, tn_dtype dtype);

/* The running results of `op` along `dim`, from its identity. */
tn_id tn_route_scan(tn_graph *graph, const tn_target *target, tn_op op, tn_id x, int dim, bool is_reversed);

#endif
