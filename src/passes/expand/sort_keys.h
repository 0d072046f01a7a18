/* Finds what a sort's comparator compares. */
#ifndef TN_PASSES_EXPAND_SORT_KEYS_H
#define TN_PASSES_EXPAND_SORT_KEYS_H

#include "graph/graph.h"

enum { TN_MAX_SORT_KEYS = 16 };

typedef struct {
  tn_graph *region;             /* from an element of each operand to the keys, the most significant first */
  int orders[TN_MAX_SORT_KEYS]; /* TN_ORDER flags */
} tn_sort_keys;

/* Succeeds if the comparator is key(a) < key(b) or its reverse, or several of those in lexicographic order, and
 * routines can rank every key. The result lives in `arena`. */
bool tn_find_sort_keys(const tn_graph *comparator, tn_arena *arena, tn_sort_keys *out_keys);

/* Whether routines can rank keys of this type. */
bool tn_dtype_has_ranks(tn_dtype dtype);

#endif
