/* A task takes some queries of one batch through the keys in their band, a block at a time: a matmul gives the scores,
 * an online softmax turns them into weights, and a second matmul adds those to the sums. */
#include "cpu/attention/attention.h"

#include <math.h>
#include <string.h>

enum {
  BLOCK_KEYS = TN_SCORES_STRIDE_ELEMS - 16,
  MOST_QUERIES = 192, /* of a task, which packs every key and value; their scores fit the L2 cache */
  LEAST_QUERIES = 24,
  TASKS_PER_WORKER = 4,
};

typedef struct {
  const tn_gemm_kernels *kernels;
  const tn_gemm_format *of_scores, *of_sums; /* the weights stay f32, so the second widens its values */
  tn_gemm_split queries;
  int64_t q_stride_bytes, sums_stride_elems;
  /* A worker's memory starts with its packed queries. */
  int64_t panel_offset_bytes, logits_offset_bytes, scores_offset_bytes, sums_offset_bytes, running_offset_bytes;
  int64_t worker_bytes;
} layout;

typedef struct {
  const tn_attention *attention;
  const tn_attention_call *call;
  const tn_softmax_kernels *softmax;
  layout layout;
} job;

/* A task's own. */
typedef struct {
  const job *job;
  int worker;
  int64_t batch;
  tn_gemm_range queries;
  char *packed_q, *panel;
  float *logits, *scores, *sums; /* the first two are one, unless there is a hook */
  tn_running_softmax *running;
} piece;

static int64_t count_batches(const tn_attention *attention) {
  return tn_ints_product((tn_ints){attention->batch, TN_MAX_BATCH_DIMS});
}

/* A task computes a square of scores at each edge of a band and uses half, so there it takes fewer queries. */
static tn_gemm_split cut_queries(const tn_attention *attention, int64_t grain, int worker_count) {
  bool has_band = attention->band_first > -attention->queries || attention->band_last < attention->keys;
  int64_t seen = tn_min(attention->band_last - attention->band_first, attention->keys);
  int64_t most = has_band ? tn_clamp(seen / 8, 2 * (int64_t)LEAST_QUERIES, MOST_QUERIES) : MOST_QUERIES;
  int64_t busy_parts =
      worker_count == 1 ? 1 : tn_ceil_div((int64_t)TASKS_PER_WORKER * worker_count, count_batches(attention));
  int64_t parts = tn_max(tn_ceil_div(attention->queries, most), tn_min(busy_parts, attention->queries / LEAST_QUERIES));
  return (tn_gemm_split){attention->queries, grain, parts};
}

/* Returns the offset of a new part of a worker's memory. */
static int64_t reserve(layout *l, int64_t size_bytes) {
  int64_t offset_bytes = l->worker_bytes;
  l->worker_bytes += tn_round_up(size_bytes, TN_CACHE_LINE_BYTES);
  return offset_bytes;
}

static layout lay_out(const tn_attention *attention, tn_isa isa, int worker_count) {
  const tn_gemm_kernels *kernels = TN_ISA_PICK(tn_gemm_kernels, isa);
  layout l = {.kernels = kernels,
              .of_scores = tn_gemm_format_for(attention->dtype, isa),
              .queries = cut_queries(attention, kernels->tile_rows, worker_count)};
  l.of_sums = attention->dtype == TN_BF16 ? &kernels->bf16 : l.of_scores;
  const int64_t word_bytes = sizeof(float), line_words = TN_CACHE_LINE_BYTES / word_bytes;
  int64_t rows = tn_round_up(tn_gemm_part(&l.queries, 0).count, line_words);
  int64_t steps = tn_round_up(tn_max(attention->head_dim, BLOCK_KEYS), line_words);
  l.q_stride_bytes = tn_gemm_spread_stride_bytes(attention->head_dim * word_bytes);
  l.sums_stride_elems = tn_gemm_spread_stride_bytes(attention->value_dim * word_bytes) / word_bytes;
  reserve(&l, rows * l.q_stride_bytes);
  l.panel_offset_bytes = reserve(&l, steps * kernels->tile_vectors * kernels->vector_bytes);
  l.scores_offset_bytes = reserve(&l, rows * TN_SCORES_STRIDE_ELEMS * word_bytes);
  l.logits_offset_bytes =
      attention->has_hook ? reserve(&l, rows * TN_SCORES_STRIDE_ELEMS * word_bytes) : l.scores_offset_bytes;
  l.sums_offset_bytes = reserve(&l, rows * l.sums_stride_elems * word_bytes);
  l.running_offset_bytes = reserve(&l, rows * (int64_t)sizeof(tn_running_softmax));
  return l;
}

static tn_gemm_patch patch_of(const piece *p, const void *buffer, const tn_matrix *matrix, tn_gemm_range rows,
                              tn_gemm_range head_dim) {
  const tn_attention *attention = p->job->attention;
  return tn_gemm_patch_of(buffer, matrix, tn_dtype_bytes(attention->dtype), attention->batch, p->batch, rows, head_dim);
}

static void find_scores(const piece *p, tn_gemm_range keys) {
  const tn_attention *attention = p->job->attention;
  const tn_attention_call *call = p->job->call;
  const layout *l = &p->job->layout;
  tn_gemm_patch k = patch_of(p, call->k, &attention->k, keys, (tn_gemm_range){0, attention->head_dim});
  tn_gemm_tile tile = {.a = p->packed_q,
                       .a_stride_bytes = l->q_stride_bytes,
                       .sums = (char *)p->logits,
                       .sums_stride_bytes = TN_SCORES_STRIDE_ELEMS * sizeof(float)};
  tn_gemm_multiply_rows(l->kernels, l->of_scores, tile, p->queries.count, &k, p->panel);
  if (!attention->has_hook) return;
  tn_gemm_block block = {p->batch,  p->queries.first,      keys.first, p->queries.count, keys.count,
                         p->logits, TN_SCORES_STRIDE_ELEMS};
  call->hook(call->context, &block, p->scores, p->worker);
}

static void find_weights(const piece *p, tn_gemm_range keys) {
  const tn_attention *attention = p->job->attention;
  for (int64_t i = 0; i < p->queries.count; i++) {
    float *scores = p->scores + i * TN_SCORES_STRIDE_ELEMS;
    int64_t diagonal = p->queries.first + i - keys.first;
    int64_t end = tn_clamp(diagonal + attention->band_last + 1, 0, keys.count);
    for (int64_t j = 0; j < tn_min(diagonal + attention->band_first, end); j++) scores[j] = -INFINITY;
    p->job->softmax->weigh(&p->running[i], scores, end, attention->scale,
                           p->sums + i * p->job->layout.sums_stride_elems, attention->value_dim);
    memset(scores + end, 0, (size_t)(keys.count - end) * sizeof(float));
  }
}

static void add_values(const piece *p, tn_gemm_range keys) {
  const tn_attention *attention = p->job->attention;
  const layout *l = &p->job->layout;
  tn_gemm_patch v = patch_of(p, p->job->call->v, &attention->v, (tn_gemm_range){0, attention->value_dim}, keys);
  tn_gemm_tile tile = {.a = (const char *)p->scores,
                       .a_stride_bytes = TN_SCORES_STRIDE_ELEMS * sizeof(float),
                       .sums = (char *)p->sums,
                       .sums_stride_bytes = l->sums_stride_elems * (int64_t)sizeof(float),
                       .accumulates = true};
  tn_gemm_multiply_rows(l->kernels, l->of_sums, tile, p->queries.count, &v, p->panel);
}

/* The last queries come first, since under a causal mask they take longest. */
static piece piece_of(const job *j, int64_t task, int worker) {
  const layout *l = &j->layout;
  char *own = (char *)j->call->workspace + worker * l->worker_bytes;
  return (piece){.job = j,
                 .worker = worker,
                 .batch = task / l->queries.parts,
                 .queries = tn_gemm_part(&l->queries, l->queries.parts - 1 - task % l->queries.parts),
                 .packed_q = own,
                 .panel = own + l->panel_offset_bytes,
                 .logits = (float *)(own + l->logits_offset_bytes),
                 .scores = (float *)(own + l->scores_offset_bytes),
                 .sums = (float *)(own + l->sums_offset_bytes),
                 .running = (tn_running_softmax *)(own + l->running_offset_bytes)};
}

static void attend(void *context, int64_t task, int worker) {
  const job *j = context;
  const tn_attention *attention = j->attention;
  const piece p = piece_of(j, task, worker);
  int64_t rows = p.queries.count, stride = j->layout.sums_stride_elems;
  tn_gemm_patch q = patch_of(&p, j->call->q, &attention->q, p.queries, (tn_gemm_range){0, attention->head_dim});
  j->layout.of_scores->pack_a(&q, p.packed_q, j->layout.q_stride_bytes);
  memset(p.sums, 0, (size_t)(rows * stride) * sizeof(float));
  for (int64_t i = 0; i < rows; i++) p.running[i] = (tn_running_softmax){-INFINITY, 0};

  int64_t end = tn_min(p.queries.first + rows + attention->band_last, attention->keys);
  for (int64_t first = tn_max(p.queries.first + attention->band_first, 0); first < end; first += BLOCK_KEYS) {
    tn_gemm_range keys = {first, tn_min(BLOCK_KEYS, end - first)};
    find_scores(&p, keys);
    find_weights(&p, keys);
    add_values(&p, keys);
  }
  for (int64_t i = 0; i < rows; i++) j->softmax->normalise(&p.running[i], p.sums + i * stride, attention->value_dim);
  tn_gemm_block block = {p.batch, p.queries.first, 0, rows, attention->value_dim, p.sums, stride};
  j->call->finish(j->call->context, &block, worker);
}

int64_t tn_attention_workspace_bytes(const tn_attention *attention, tn_isa isa, int worker_count) {
  return lay_out(attention, isa, worker_count).worker_bytes * worker_count;
}

void tn_attention_run(const tn_attention *attention, tn_isa isa, const tn_attention_call *call, tn_pool *pool) {
  job j = {attention, call, TN_ISA_PICK(tn_softmax_kernels, isa), lay_out(attention, isa, tn_pool_worker_count(pool))};
  tn_pool_run(pool, count_batches(attention) * j.layout.queries.parts, attend, &j);
}
