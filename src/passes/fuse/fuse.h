/* Fusion: which nodes are written to memory, and which of those share a kernel.
 *
 * First every node that is cheap to compute again, or needed in one place only, is inlined into its users; the rest
 * are roots. Then roots are merged into groups, where that saves a trip through memory or a launch. */
#ifndef TN_PASSES_FUSE_FUSE_H
#define TN_PASSES_FUSE_FUSE_H

#include "kernel/lower/lower.h"

typedef struct {
  tn_root_set root_set;
  TN_VEC(tn_group) groups;      /* in the order to run them */
  const uint32_t *last_readers; /* for each root: the last group that reads it, or TN_NO_ID if it is a result */
} tn_fusion;

/* Without `fuses`, every op has a kernel of its own. A non-NULL `refusals` gets a line for each merge of a root with
 * its producer that was refused, with the reason. The result lives in `arena`. */
tn_fusion tn_fuse(const tn_graph *graph, const tn_target *target, bool fuses, tn_text *refusals, tn_arena *arena);

/* roots.c */

/* A concatenation that is no stack asks every part for each element, so it has few. */
enum { TN_MOST_SELECTED_PARTS = 8, TN_MOST_STACKED_PARTS = 16 };

/* Gives all but `is_stored`. */
tn_root_set tn_choose_roots(const tn_graph *graph, const tn_target *target, bool fuses, tn_arena *arena);
tn_group_kind tn_root_kind(const tn_graph *graph, const tn_node *root);

/* How many elements of its operands a node's own kernel would ask for. */
int64_t tn_root_points(const tn_graph *graph, const tn_node *node);

/* The most buffers that one kernel may take. */
int tn_most_buffers(const tn_target *target);

/* Whether a node may make a result in the memory of this operand. */
bool tn_may_overwrite(const tn_graph *graph, const tn_node *node, int operand);

/* Whether it is a small part of its first operand. */
bool tn_takes_piece(const tn_graph *graph, const tn_node *node);

/* The operand that some branch of a case passes on, or updates, as this result; or -1. */
int tn_find_case_source(const tn_node *node, int result);

#endif
