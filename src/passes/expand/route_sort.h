/* Sorting and top-k as routines. Each rule takes the target as its context, and declines what routines cannot do. */
#ifndef TN_PASSES_EXPAND_ROUTE_SORT_H
#define TN_PASSES_EXPAND_ROUTE_SORT_H

#include "graph/rewrite.h"

tn_rule tn_route_sort;
tn_rule tn_route_top_k;

#endif
