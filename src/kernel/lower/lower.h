/* Lowers a group of fused nodes to a kernel. */
#ifndef TN_KERNEL_LOWER_LOWER_H
#define TN_KERNEL_LOWER_LOWER_H

#include "graph/graph.h"
#include "kernel/job.h"
#include "kernel/target.h"

/* The points that a group visits, as a row-major [outer, reduced, inner] array. A row is the points that differ only
 * along the middle dimension. Without a reduction, `reduced` and `inner` are 1. */
typedef struct {
  int64_t outer, reduced, inner;
} tn_domain;

static inline int64_t tn_domain_points(tn_domain domain) { return domain.outer * domain.reduced * domain.inner; }

/* The domain of a reduce, whose dimensions must be adjacent. */
tn_domain tn_domain_of_reduce(const tn_graph *graph, const tn_node *reduce);

typedef enum {
  TN_GROUP_LOOP,     /* elementwise ops, views and reductions */
  TN_GROUP_TEMPLATE, /* a matmul or an attention, and its epilogue */
  TN_GROUP_UPDATE,   /* scatters or dynamic updates of equally many points, made in the memory of their operands */
  TN_GROUP_ROUTINE,  /* one op marked TN_ROUTINE */
  TN_GROUP_OTHER,    /* one op that is no kernel, such as a while */
} tn_group_kind;

/* Each member has an element for every point of the domain or for every row, and needs only that element of the
 * members before it. */
typedef struct {
  tn_group_kind kind;
  tn_domain domain;
  tn_ids members; /* roots, in the graph's order */
} tn_group;

typedef struct {
  const tn_graph *graph;
  const tn_target *target;
  const bool *is_root;   /* for each node: it is a parameter, a dense constant or a member of some group */
  const bool *is_stored; /* for each root: it is needed outside its group */
  /* For each root: it concatenates equal parts, and has a point for each element of one part, which stores that
   * element of them all. So the parts share their work and none is selected, but no other member can read it. */
  const bool *is_stack;
} tn_root_set;

/* The points of a root that is not a reduction or an update. */
static inline int64_t tn_member_points(const tn_root_set *root_set, tn_id root) {
  const tn_graph *graph = root_set->graph;
  return tn_elements_of(graph, root_set->is_stack[root] ? tn_graph_node(graph, root)->operands[0] : root);
}

/* What a stack computes for one of its parts. On a GPU that is the value under any rolls, and its stores are rolled
 * instead, so that parts which move different ways still share their work. */
tn_id tn_stacked_value(const tn_graph *graph, const tn_target *target, tn_id part);

tn_job tn_lower_group(const tn_root_set *root_set, const tn_group *group, tn_arena *arena);

/* Lowers one root of a loop alone, to see what it reads. The only axis is the flat position in its domain, and for a
 * reduce the stores stand for the elements that it reduces. */
tn_kernel *tn_lower_probe(const tn_root_set *root_set, tn_id root, tn_arena *arena);

#endif
