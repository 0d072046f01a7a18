/* The output of an attention on the CPU, in blocks whose scores never leave the cache. */
#ifndef TN_CPU_ATTENTION_ATTENTION_H
#define TN_CPU_ATTENTION_ATTENTION_H

#include "cpu/gemm/gemm.h"
#include "kernel/attention.h"

/* Between the rows of a block of scores. It is an odd number of cache lines, so that they fall into different sets. */
enum { TN_SCORES_STRIDE_ELEMS = 256 + 16 };

/* Workers call the functions side by side. Every sum is in exactly one block passed to `finish`. */
typedef struct {
  const void *q, *k, *v; /* where the operands' buffers start */
  void (*hook)(void *context, const tn_gemm_block *logits, float *out_scores, int worker); /* if it has one */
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

typedef struct {
  /* Turns `count` scores, once scaled, into weights, and rescales the query's `sum_count` sums to match. The
   * scores have room up to a multiple of 16. */
  void (*weigh)(tn_running_softmax *running, float *scores, int64_t count, float scale, float *sums, int64_t sum_count);
  void (*normalise)(const tn_running_softmax *running, float *sums, int64_t sum_count);
} tn_softmax_kernels;

TN_ISA_DECLARE(tn_softmax_kernels, tn_softmax_kernels);

#endif
