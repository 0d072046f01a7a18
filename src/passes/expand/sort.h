/* Sorting with any comparator, as a loop over the stages of a sorting network. */
#ifndef TN_PASSES_EXPAND_SORT_H
#define TN_PASSES_EXPAND_SORT_H

#include "graph/rewrite.h"

tn_rule tn_expand_sort, tn_expand_top_k;

#endif
