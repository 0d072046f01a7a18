/* The passes between a program as it was read and a graph that is ready to fuse. */
#ifndef TN_PASSES_PASSES_H
#define TN_PASSES_PASSES_H

#include "graph/rewrite.h"
#include "kernel/target.h"

/* Is shown the graph after each stage. */
typedef void tn_stage_observer(void *context, const char *stage, const tn_graph *graph);

/* Runs them all. What is left is elementwise ops and views on real types, reductions over adjacent dimensions,
 * matmuls whose operands the target can read, updates, and control flow; and nothing is computed for an empty tensor.
 */
const tn_graph *tn_optimise(const tn_graph *graph, const tn_target *target, bool fuses, tn_stage_observer *observe,
                            void *context);

/* Finishes the region of a resident loop, for the target of its team. */
const tn_graph *tn_optimise_resident(const tn_graph *region, const tn_target *target);

/* resident.c: makes a TN_OP_RESIDENT of each loop that is faster as one launch. */
const tn_graph *tn_make_loops_resident(const tn_graph *graph, const tn_target *target);

/* attention.c: replaces each attention that is better not stored whole, with its gradient, by ops of their own. */
const tn_graph *tn_find_attention(const tn_graph *graph, const tn_target *target);

/* rematerialise.c: where one scan saves values for another, saves fewer, and matches attention across the two. */
const tn_graph *tn_rematerialise(const tn_graph *graph, const tn_target *target);

/* components.c: splits large arrays along short dimensions, where their ops then fuse. */
const tn_graph *tn_split_components(const tn_graph *graph, const tn_target *target);

/* streams.c: runs chains with a huge middle in slices. */
const tn_graph *tn_stream_chains(const tn_graph *graph, const tn_target *target);

/* oversize.c: runs ops on blocks of the arrays that do not fit the device. */
const tn_graph *tn_split_oversize(const tn_graph *old, const tn_target *target);

/* Each rule below takes the target as its context. */

/* expand.c: replaces every op marked TN_EXPANDED. The second leaves the small ones in loops, since a resident loop
 * expands those in its own way. */
tn_rule tn_expand, tn_expand_early;
bool tn_has_unexpanded(const tn_graph *graph);

/* simplify.c: algebra that changes no bit of any result, and constant folding. */
tn_rule tn_simplify;

/* updates.c: the same for a scatter and for a dynamic update. */
tn_rule tn_simplify_update;

/* A scatter of one window as a dynamic update, or else TN_NO_ID. */
tn_id tn_scatter_to_update(tn_graph *graph, const tn_node *node);

/* in_place.c: rewrites the updates in loops that would otherwise copy their arrays. */
tn_rule tn_keep_updates_in_place;

/* slim.c: drops state that is constant or unused, and proves trip counts. For a while. */
tn_rule tn_simplify_while;

/* branches.c: inlines a case whose branch is known, or drops the results and operands that it does not need. */
tn_rule tn_simplify_case;

/* scans.c: turns a counted loop that walks through the rows of stacks into a scan. */
tn_rule tn_find_scans;

/* slices.c: turns each attention that has no kernel into a loop over slices of its scores. */
tn_rule tn_slice_attention;

/* fission.c: moves what no trip waits for out of a scan, and batches it. */
tn_rule tn_split_scans;

/* rows.c: leaves a scan only the stacks whose rows the host can bind. */
tn_rule tn_slice_rows;

/* gathered_dots.c: multiplies a table's rows before they are gathered, where that is less work. */
tn_rule tn_gather_after_dots;

/* select_updates.c: turns large updates of an array that is only being made into selections, which fuse. */
tn_rule tn_select_updates;

/* moments.c: frees a long sum from waiting for an earlier one, so that they share a pass. */
tn_rule tn_sum_early;

/* lower_dots.c: turns each dot into a matmul or a reduction. */
tn_rule tn_lower_dots;

/* Looks through a conversion that lost nothing, since matmuls are summed in a wide type anyway. */
tn_id tn_before_widening(const tn_graph *graph, tn_id x);

/* arrange.c: copies the operands of matmuls that lie in a way the target cannot read. No view may change after it. */
tn_rule tn_arrange_operands;

/* detach_slices.c: copies small slices out of large arrays, for a plan whose kernels did not fit the device. */
tn_rule tn_detach_slices;

/* hoist.c: moves work that is the same on every trip out of loops. */
tn_rule tn_hoist_invariants;

/* copies.c: has kernels make the small copies that the results of a loop's body need. */
tn_rule tn_fuse_copies;

/* spread_scatter.c: turns many additions to a small array into additions to copies of it, and their sum. */
tn_rule tn_spread_scatters;

/* reductions.c: gives each reduction the types and the shape that kernels take, and enough rows to fill the device. */
tn_rule tn_shape_reductions;

/* fold.c: the constant that `node` computes from constant operands, or TN_NO_ID if it is not worth folding. */
tn_id tn_fold(tn_graph *graph, const tn_node *node);

#endif
