/* An attention or one of its gradients on the CPU, in blocks whose scores never leave the cache. */
#ifndef TN_CPU_ATTENTION_ATTENTION_H
#define TN_CPU_ATTENTION_ATTENTION_H

#include "cpu/gemm/gemm.h"
#include "kernel/attention.h"

/* Between the rows of a block of scores. It is an odd number of cache lines, so that they fall into different sets. */
enum { TN_SCORES_STRIDE_ELEMS = 256 + 16 };

typedef enum { TN_SCORE_HOOK, TN_DS_HOOK, TN_DROPOUT_HOOK, TN_HOOK_KINDS } tn_hook_kind;

/* Workers call the functions side by side. Every sum is in exactly one block passed to `finish`.
 *
 * A hook's block has a row for each row of sums, be that a query or a key. It holds what the dropout applies to, or
 * else the logits. The results go to `values`, where the hook on dS also finds the scores' gradient. */
typedef struct {
  void *const *buffers;
  void (*hook)(void *context, tn_hook_kind kind, const tn_gemm_block *block, float *values, int worker);
  void (*finish)(void *context, const tn_gemm_block *block, int worker);
  void *context;
  void *workspace; /* tn_attention_workspace_bytes of it, aligned to 64 bytes */
} tn_attention_call;

int64_t tn_attention_workspace_bytes(const tn_attention *attention, tn_isa isa, int worker_count);
void tn_attention_run(const tn_attention *attention, tn_isa isa, const tn_attention_call *call, tn_pool *pool);

/* softmax_isa.c */

/* What a query has met so far: the largest score, and the total of weights that are relative to it. */
typedef struct {
  float largest, total;
} tn_running_softmax;

/* The statistics for a row of scores: one of each if the row is a query's, and else one for each score. A weight is
 * exp(score * scale - shift) * factor. */
typedef struct {
  const float *deltas, *shifts, *factors;
  bool vary;
} tn_row_statistics;

typedef struct {
  /* Turns `count` scores, once scaled, into weights, and rescales the query's `sum_count` sums to match. The
   * scores have room up to a multiple of 16. */
  void (*weigh)(tn_running_softmax *running, float *scores, int64_t count, float scale, float *sums, int64_t sum_count);
  void (*scale)(float *sums, int64_t count, float factor);
  /* For a gradient: turns scores into weights again, and the weights' gradients into the scores'. */
  void (*weigh_again)(tn_row_statistics statistics, float *scores, int64_t count, float scale);
  void (*find_ds)(tn_row_statistics statistics, const float *weights, float *gradients, int64_t count, float scale);
} tn_softmax_kernels;

TN_ISA_DECLARE(tn_softmax_kernels, tn_softmax_kernels);

#endif
