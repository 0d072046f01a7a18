/* What the files that find attention in ordinary ops share. */
#ifndef TN_PASSES_ATTENTION_ATTENTION_H
#define TN_PASSES_ATTENTION_ATTENTION_H

#include "graph/rewrite.h"
#include "kernel/target.h"

/* algebra.c: what a softmax and its gradient compute, as sums of products of a few unknowns. */

typedef enum {
  TN_WEIGHT,          /* the softmax */
  TN_TOTAL,           /* of a row's exponentials, each of which is therefore its weight times this */
  TN_WEIGHT_GRADIENT, /* what a dot gives for each weight */
  TN_DELTA,           /* the sum along a row of weight times weight gradient */
  TN_DROPOUT,         /* a mask or a factor from outside, on the weights and on their gradients */
  TN_DROPPED_DELTA,   /* the delta with that in each term */
  TN_UNKNOWN_COUNT
} tn_unknown;

typedef struct {
  double coefficient;
  int powers[TN_UNKNOWN_COUNT];
} tn_monomial;

enum { TN_MOST_MONOMIALS = 4, TN_MOST_POWER = 8 };

/* No two terms have the same powers, and no coefficient is 0. */
typedef struct {
  int count;
  tn_monomial terms[TN_MOST_MONOMIALS];
} tn_polynomial;

/* These return false if the result is no such polynomial. `op` is elementwise; a unary one ignores `y`. */
bool tn_polynomial_apply(tn_op op, const tn_polynomial *x, const tn_polynomial *y, tn_polynomial *out_result);
bool tn_polynomial_sum_row(const tn_polynomial *x, tn_polynomial *out_sum);

/* Whether it is a multiple of the weight, or of weight * dropout, and which. */
bool tn_polynomial_is_weight(const tn_polynomial *x, bool is_dropped, double *out_multiple);

/* Whether it is a multiple of the scores' gradient, weight * (weight gradient - delta), and which. */
bool tn_polynomial_is_ds(const tn_polynomial *x, bool is_dropped, double *out_multiple);

/* match.c. The scores have axes, and a layout lists those longer than 1 as a node's elements run through
 * them, the outermost first. */

typedef enum {
  TN_MEANS_SCORE,   /* an elementwise function of the first dot and of values from outside */
  TN_MEANS_ROW_MAX, /* a row's greatest score */
  TN_MEANS_SHIFTED, /* a score less its maximum */
  TN_MEANS_POLYNOMIAL,
  TN_MEANS_DS, /* like a score, but of the scores' gradient too */
  TN_MEANS_OTHER,
} tn_meaning_kind;

typedef struct {
  tn_meaning_kind kind;
  tn_ints layout;
  tn_id source; /* the node under any views and roundings */
  tn_polynomial polynomial;
} tn_meaning;

/* An operand of a dot. Transposed by `dims`, it runs through `layout` and then through its head dimension. */
typedef struct {
  tn_id value;
  tn_ints dims, layout;
  tn_ints head_dims; /* extents, none of them 1 */
} tn_dot_operand;

/* A dot that sums weights or dS, with the transposes and roundings that are all that is done to it. The
 * scores' gradient ends in a reduction of dS instead, or in dS itself, and has no other operand. */
typedef struct {
  tn_id id;      /* of the last of those, or TN_NO_ID if the attention has no such ending */
  tn_id weights; /* one operand of the dot */
  tn_dot_operand other;
  tn_ints layout; /* of the result, where the dimensions of the head dimension are numbered after the axes */
} tn_ending;

/* The weights are multiplied by `multiple`, and by `mask`, or for a boolean by whether it equals `keeps_if`. */
typedef struct {
  tn_id mask; /* or TN_NO_ID */
  tn_ints layout;
  bool keeps_if;
  double multiple;
} tn_dropout;

/* The nodes between a dot and its endings, which nothing else uses. */
typedef struct {
  tn_ids members; /* in order, so that dot is the first */
  tn_meaning *meanings;
  tn_id scores;    /* the member that the softmax is of */
  tn_ints extents; /* of the axes. The last is 1, and is the queries' if there is just one. */
  int64_t query_axis, key_axis;
  tn_dot_operand q, k, v, u; /* there is a u only if there is a dS */
  bool has_one_u;            /* the values' gradient takes the same */
  tn_dropout dropout;
  tn_dropout zeroing; /* by the mask that has made those scores -infinity, so it changes only rows that keep no key */
  tn_ending endings[TN_SCORE_GRADIENT + 1];
  int precision; /* the highest of its dots' */
} tn_attention_match;

static inline bool tn_has_dropout(const tn_attention_match *match) { return match->dropout.mask != TN_NO_ID; }

/* For each node, the live nodes that it is an operand of, once for each time that it is. */
tn_ids *tn_find_users(const tn_graph *graph, const uint32_t *uses, tn_arena *arena);

/* Whether `dot` is the first of an attention. The match lives in `arena`. */
bool tn_match_attention(const tn_graph *graph, const uint32_t *uses, const tn_ids *users, tn_id dot, tn_arena *arena,
                        tn_attention_match *out_match);

/* NULL unless the node is a member. */
const tn_meaning *tn_meaning_of(const tn_attention_match *match, tn_id id);

/* Whether the op passes each element on as it is, but for rounding. */
bool tn_is_transparent(const tn_graph *graph, const tn_node *node);

/* NaN unless the node is one number everywhere. */
double tn_splat_number(const tn_graph *graph, tn_id id);

/* band.c: the keys that a mask keeps, if they are those from query + first to query + last, and every query has one. */
typedef struct {
  int64_t first, last;
} tn_band;

/* `mask` is [batch..., queries, keys], and keeps a key where it equals `kept`. All else must be at most `dropped`. */
bool tn_find_band(const tn_graph *graph, tn_id mask, double kept, double dropped, tn_band *out_band);

#endif
