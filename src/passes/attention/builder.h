/* What the files that write a matched attention into the new graph share. There, its scores are [batch..., queries,
 * keys], with at most TN_MAX_BATCH_DIMS batch dimensions. */
#ifndef TN_PASSES_ATTENTION_BUILDER_H
#define TN_PASSES_ATTENTION_BUILDER_H

#include "passes/attention/attention.h"

/* pieces.c */
typedef struct {
  const tn_graph *from;
  tn_graph *to; /* which is that, or else a region in it */
  tn_ints shape;
  const tn_id *starts; /* scalars of `to`, or NULL for the first elements */
  tn_ids *operands;    /* for a region's parameters, to which more are added */
} tn_piece;

tn_id tn_take_piece(const tn_piece *piece, tn_id x);

/* slices.c stores this many scores at a time. */
enum { TN_SLICE_SCORES = 1 << 24 };

/* mask.c. A term is a value from outside that selects the scores or is added to them, with nothing but scales and other
 * terms between it and the softmax. */
typedef struct {
  tn_id value; /* in the shape of the scores */
  enum { TN_KEEPS_IF_TRUE, TN_KEEPS_IF_FALSE, TN_IS_ADDED, TN_IS_SUBTRACTED } role;
  tn_id stand_in; /* for it in the hooks of a kernel that skips keys */
} tn_mask_term;

typedef struct {
  TN_VEC(tn_mask_term) terms;
  bool has_learnt_term; /* so an addend is more likely a bias than a mask */
  bool may_have_ranges;
  bool is_band;
  tn_band band;
  /* These are TN_NO_ID if there are no ranges. Each has an extent of 1 wherever it does not vary. */
  tn_id is_kept, is_clear; /* a key is clear if no term changes its score */
  tn_id is_doubtful;       /* of rows, in which the terms left out of `is_kept` may mask all that it keeps */
} tn_mask;

/* The greatest score that is taken to leave a weight of exactly 0. */
double tn_masked_score(tn_dtype dtype);

/* Chooses between a band, ranges and neither, and gives each term its stand-in. `is_clear` is TN_HOOK_IS_CLEAR, or
 * TN_NO_ID if the target does not give that. */
void tn_mask_settle(tn_graph *graph, tn_mask *mask, tn_ints shape, tn_id is_clear);

/* The booleans that a band stands for, in the shape of the scores. */
tn_id tn_add_band(tn_graph *graph, tn_band band, tn_ints shape);

/* The operand of a kernel with a row of sums for each query, or else for each key. */
tn_id tn_mask_add_ranges(tn_graph *graph, const tn_mask *mask, tn_ints shape, bool is_by_key);

/* The same booleans, read from a copy that has a bit for each. */
tn_id tn_mask_pack(tn_graph *graph, tn_id mask);

/* parts.c: few queries leave a GPU idle, unless several groups share out their keys. */
int64_t tn_count_key_parts(const tn_target *target, int64_t batches, int64_t queries, int64_t keys);

/* The output, from the sums, the totals and the maxima of the parts. All three have one shape, with the parts first. */
tn_id tn_combine_key_parts(tn_graph *graph, tn_id sums, tn_id totals, tn_id maxima, double scale);

/* hooks.c */

typedef struct {
  tn_attention_match match;
  const tn_rewriter *rewriter;
  const tn_target *target;
  tn_graph *graph;
  tn_arena *arena;
  tn_dtype dtype; /* of the kernels' operands */
  tn_ints batch_axes;
  bool is_sliced;     /* since the target has no kernel for it */
  bool shares_a_pass; /* the keys' and the values' gradients are one op */

  /* These are set once any ending has been reached. */
  tn_id output; /* the op */
  tn_id factors[3];
  tn_mask mask;
  tn_id logits, dropout;
  tn_id scores;      /* the hook of a kernel that skips keys, or TN_NO_ID if it would only scale them */
  double scale;      /* which is 1 beside a hook */
  tn_id shared_pass; /* the op, once the first of its endings has been reached */
} tn_attention_builder;

/* What follows an op's matrices. */
typedef struct {
  tn_id operands[4];
  int count;
  tn_band band;
  double ds_scale;
} tn_hooks;

/* `x` runs through `layout`, and then through `inner`. Makes it run through `axes` instead. */
tn_id tn_spread_over_axes(const tn_attention_builder *b, tn_id x, tn_ints layout, tn_ints axes, tn_ints inner);

/* Whether the hook for this member could be written when the rewriter has only come to `reached`. */
bool tn_can_hook_early(const tn_attention_builder *b, tn_id member, tn_id reached);

/* Needs the factors, and fills in what follows them. */
void tn_prepare_hooks(tn_attention_builder *b, bool has_gradient);

/* `ds` is the member that the op sums, or TN_NO_ID if it sums only weights. */
tn_hooks tn_add_hooks(const tn_attention_builder *b, tn_attention_result result, tn_id ds);

#endif
