/* What a builder holds: a graph, in which its ops are checked, and the ops as they were asked for, from which its text
 * is printed. Once it is finished it never changes, so the builders that use it as a region just share it. */
#ifndef TN_FRONTS_API_BUILDER_H
#define TN_FRONTS_API_BUILDER_H

#include <stdatomic.h>

#include "fronts/api/entry.h"
#include "read/read.h"

typedef struct {
  tn_lone_op lone;
  const void *data;                 /* NULL unless it is a constant */
  tn_id first_result, first_region; /* the others follow */
  bool is_branch;
} tn_built_op;

typedef struct {
  tn_id value;
  bool is_donated;
} tn_built_parameter;

struct tn_builder {
  atomic_int references;
  tn_arena *arena;
  tn_graph *graph;
  tn_ids nodes; /* by value */
  TN_VEC(tn_built_parameter) parameters;
  TN_VEC(tn_built_op) ops;
  TN_VEC(tn_builder *) regions; /* each with a reference */
  tn_ids results;
  int depth;               /* to which its regions nest */
  int64_t nested_op_count; /* of their ops, as often as they are used */
  bool is_finished;
};

static inline tn_type tn_built_type(const tn_builder *builder, tn_id value) {
  return tn_type_of(builder->graph, builder->nodes.at[value]);
}

/* builder_print.c: appends it as the function @main, in MLIR's generic form. */
void tn_built_print(const tn_builder *builder, tn_text *text);

#endif
