/* Attention as the back ends receive it. For each batch, query i and key j,
 *
 *     score[i, j]  = hook(the sum over p of q[i, p] * k[j, p]) * scale
 *     weight[i, j] = softmax(score[i, :])[j]
 *     sums[i, c]   = the sum over j of weight[i, j] * dropout[i, j] * v[c, j]
 *
 * where only the keys in the band count. The sums are f32, and go to an epilogue as a matmul's do. Scores may be any
 * f32, -1e30 and -infinity included. A row whose scores are all -infinity is NaN, as it is unfused, but 0 with
 * dropout, which may be just what hides such rows.
 *
 * Each of its gradients is a launch of the same form. Given u, the gradient of the output, and delta[i], the sum over c
 * of u[c, i] * output[i, c],
 *
 *     dS[i, j]     = ds_hook(weight[i, j] * (dropout[i, j] * (the sum over c of u[c, i] * v[c, j]) - delta[i])) *
 * ds_scale sums[i, p]   = the sum over j of dS[i, j] * k[j, p]                        for the queries sums[j, p]   =
 * the sum over i of dS[i, j] * q[i, p]                        for the keys sums[j, c]   = the sum over i of weight[i,
 * j] * dropout[i, j] * u[c, i]    for the values sums[i, j]   = dS[i, j] for the scores
 *
 * One launch may give the keys' and the values' side by side in each row, if they are equally wide.
 *
 * These compute the weights again from the statistics, a dense f32 [batch..., queries, TN_STATISTICS] that the launch
 * for the output wrote. The first of a query's statistics is then replaced by its delta; the back end owns the rest. */
#ifndef TN_KERNEL_ATTENTION_H
#define TN_KERNEL_ATTENTION_H

#include "graph/graph.h"
#include "kernel/gemm.h"

/* For TN_RANGE_ROWS rows of sums, and so of scores: the columns outside which every weight is 0, and those that no mask
 * touches. Either may be empty. A hook may be told that it is among the latter, and then skips its masks. */
typedef struct {
  int32_t first, end, first_clear, end_clear;
} tn_range;

/* The statistics of a part of the keys, whose sums are not divided by the total. The maximum is at least -FLT_MAX. */
enum { TN_PART_TOTAL, TN_PART_MAX };

/* With no more queries than this, GPUs take a narrow tile. */
enum { TN_FEW_QUERIES = 16 };

typedef struct {
  tn_attention_result result;
  tn_dtype dtype; /* of q, k, v and u, and what the weights and dS may be rounded to */
  bool may_use_tf32;
  int64_t batch[TN_MAX_BATCH_DIMS];
  int64_t queries, keys, head_dim, value_dim;

  /* The rows of q are queries, and those of k keys; both are contiguous along the head. The rows of v are its
   * columns c, with a stride of 1, and it is summed along the keys; u is alike, along the queries. Grouped
   * heads have a batch stride of 0 in k and v. */
  tn_matrix q, k, v, u;

  bool has_statistics; /* as every gradient does */
  uint32_t statistics; /* their buffer */

  bool has_hook;         /* without one, both hooks are the identity */
  bool has_dropout;      /* which needs a hook; without it, dropout is 1 */
  float scale, ds_scale; /* the first is positive; the second is 1 if there is a hook */

  /* Query i sees the keys from i + band_first to i + band_last, of which at least one exists. With no band they are
   * -queries and keys. */
  int64_t band_first, band_last;

  bool has_ranges;  /* only beside a hook, and in place of a band */
  tn_matrix ranges; /* each of its rows is a tn_range */

  /* With more than one, each attends to a share of the keys, and has sums and statistics as an outermost batch. */
  int64_t key_parts;

  /* A gradient adds up the sums of so many batches, which lie this far apart. */
  int64_t summed_batches, summed_stride;
} tn_attention;

static inline int64_t tn_attention_rows(const tn_attention *attention) {
  return tn_attention_sums_over_queries(attention->result) ? attention->keys : attention->queries;
}

static inline int64_t tn_attention_cols(const tn_attention *attention) {
  if (attention->result == TN_SCORE_GRADIENT) return attention->keys;
  if (attention->result == TN_KEY_VALUE_GRADIENT) return attention->head_dim + attention->value_dim;
  return tn_attention_sums_ds(attention->result) ? attention->head_dim : attention->value_dim;
}

/* The attention as a kernel sees it, to which a row of sums is always a query. For the keys' and the values' gradients,
 * the matrix of scores is transposed. */
static inline tn_attention tn_attention_by_rows(const tn_attention *attention) {
  if (!tn_attention_sums_over_queries(attention->result)) return *attention;
  tn_attention exchanged = *attention;
  exchanged.queries = attention->keys;
  exchanged.keys = attention->queries;
  exchanged.q = attention->k;
  exchanged.k = attention->q;
  exchanged.u = attention->v;
  exchanged.v = attention->u;
  exchanged.band_first = -attention->band_last;
  exchanged.band_last = -attention->band_first;
  return exchanged;
}

static inline bool tn_attention_uses_matrix_unit(const tn_target *target, const tn_attention *attention) {
  if (target->dialect == TN_DIALECT_CUDA) return tn_has_tensor_cores(target, attention->dtype, attention->may_use_tf32);
  return target->matrix_unit != TN_MATRIX_UNIT_NONE && attention->dtype != TN_F32;
}

/* Whether the target has a kernel for these types and head dimensions. For a matrix unit, offsets and strides must also
 * be multiples of 16 bytes. */
static inline bool tn_attention_is_supported(const tn_target *target, const tn_attention *attention) {
  tn_dtype dtype = attention->dtype;
  int64_t head_dim = attention->head_dim, value_dim = attention->value_dim;
  int64_t widest = head_dim > value_dim ? head_dim : value_dim;
  if (dtype != TN_BF16 && dtype != TN_F16 && dtype != TN_F32) return false;
  if (target->dialect == TN_DIALECT_CPU) return head_dim > 1 && value_dim > 1 && widest <= 256;
  if (!tn_attention_uses_matrix_unit(target, attention))
    return widest <= 256 && target->max_group_threads >= 128 && target->shared_bytes >= 32 << 10;
  return widest * tn_dtype_bytes(dtype) <= 512 && head_dim % 8 == 0 && value_dim % 8 == 0;
}

/* Whether it has the registers for the keys' and the values' gradients at once. */
static inline bool tn_attention_shares_a_pass(const tn_target *target, const tn_attention *attention) {
  bool is_lean = target->cuda_version >= 80 && target->cuda_version < 100 &&
                 tn_attention_uses_matrix_unit(target, attention) && attention->dtype != TN_F32 && !attention->has_hook;
  return attention->head_dim == attention->value_dim && attention->head_dim % 8 == 0 &&
         (target->dialect == TN_DIALECT_CPU || !tn_attention_is_supported(target, attention) ||
          attention->head_dim <= (is_lean ? 128 : 64));
}

#endif
