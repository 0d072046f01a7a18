/* Rewrites a graph whose instances are known. */
#ifndef TN_PASSES_LOOPS_RECUT_H
#define TN_PASSES_LOOPS_RECUT_H

#include "passes/loops/instances.h"

/* The type that each of `count` instances has of a value. */
tn_type tn_instance_type(const tn_cut_graph *cut, tn_id value, int64_t count, tn_arena *arena);

/* Adds to `graph` what one of `count` instances does. TN_OP_PARTICIPANT stands for its number. */
void tn_inline_instance(tn_graph *graph, const tn_instances *instances, int64_t count, const tn_id *arguments,
                        tn_id *out_results);

/* Adds to `graph` the same with the inner instances merged into the outer ones. Its results are then as
 * tn_unmerge_result takes them. Returns false instead if merging the arguments would copy too much. */
bool tn_inline_merged(tn_graph *graph, const tn_instances *instances, const tn_id *arguments, tn_id *out_results);
tn_id tn_unmerge_result(tn_graph *graph, const tn_instances *instances, int result, tn_id merged);

#endif
