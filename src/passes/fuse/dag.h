/* A directed acyclic graph whose vertices can be merged, and which can tell cheaply when that would make a cycle.
 *
 * Each vertex has a level above those of its predecessors, so a search for a path stops at the level of its start. A
 * search that runs long gives up and reports a path, which keeps fusion linear and only ever costs a merge. */
#ifndef TN_PASSES_FUSE_DAG_H
#define TN_PASSES_FUSE_DAG_H

#include <stdbool.h>

#include "base/arena.h"

/* Starts as {.arena = arena}. */
typedef struct {
  tn_arena *arena;
  TN_VEC(struct tn_vertex) vertices;
  tn_ids stack;
  uint32_t search_count;
} tn_dag;

tn_id tn_dag_add(tn_dag *dag);

/* The vertex that this one has been merged into. The functions below take only such vertices. */
tn_id tn_dag_find(tn_dag *dag, tn_id vertex);

/* There must be no path from `to` to `from`. */
void tn_dag_link(tn_dag *dag, tn_id from, tn_id to);

/* Whether a path leads from `from` to `to`; with `skips_edge`, one through some other vertex. */
bool tn_dag_reaches(tn_dag *dag, tn_id from, tn_id to, bool skips_edge);

/* No path may join the two through a third. `kept` stands for both from now on. */
void tn_dag_merge(tn_dag *dag, tn_id kept, tn_id absorbed);

/* All vertices with predecessors first, and otherwise as near to the order of `wishes` as that allows. */
tn_ids tn_dag_sort(tn_dag *dag, const tn_ids *wishes);

#endif
