/* A task takes some queries of one batch through the keys that they see, a block at a time: a matmul gives the scores,
 * an online softmax turns them into weights, and a second matmul adds those to the sums. A gradient gets the weights
 * from the statistics instead, and dS from a third matmul. As on a GPU, a row of sums is always called a query here. */
#include "cpu/attention/attention.h"

#include <math.h>
#include <string.h>

enum {
  BLOCK_KEYS = TN_SCORES_STRIDE_ELEMS - 16,
  MOST_QUERIES = 192, /* of a task, which packs every key and value; their scores fit the L2 cache */
  LEAST_QUERIES = 24,
  TASKS_PER_WORKER = 4,
  ROUNDED_STRIDE_BYTES = 2 * BLOCK_KEYS + TN_CACHE_LINE_BYTES,
};

enum { DELTA, SHIFT, FACTOR, USED_STATISTICS };

typedef struct {
  const tn_gemm_kernels *kernels;
  const tn_gemm_format *of_scores, *of_sums; /* the second widens its values, unless it rounds the weights */
  tn_gemm_split queries;
  int64_t key_parts; /* only the scores' gradient has several, of a block each */
  int64_t packed_stride_bytes, sums_stride_elems;
  /* A worker's memory starts with its packed queries. */
  int64_t u_offset_bytes, panel_offset_bytes, logits_offset_bytes, scores_offset_bytes, gradients_offset_bytes;
  int64_t rounded_offset_bytes, sums_offset_bytes, running_offset_bytes, columns_offset_bytes;
  int64_t worker_bytes;
} layout;

typedef struct {
  tn_attention attention; /* with its roles exchanged, if its rows of sums are keys */
  const tn_attention_call *call;
  const tn_softmax_kernels *softmax;
  layout layout;
} job;

/* A task's own. */
typedef struct {
  const job *job;
  const tn_attention *attention;
  int worker;
  int64_t batch;
  tn_gemm_range queries;
  tn_gemm_unit *unit;
  char *packed_q, *packed_u, *panel, *rounded;
  float *logits, *scores; /* which are one, unless there is a hook */
  float *gradients, *sums;
  tn_running_softmax *running;
  float (*columns)[BLOCK_KEYS]; /* the statistics, where they belong to the keys */
} piece;

static bool is_exchanged(const tn_attention *attention) { return tn_attention_sums_over_queries(attention->result); }

/* ---- The layout ---- */

static int64_t count_sums_batches(const tn_attention *attention) {
  return tn_ints_product((tn_ints){attention->batch, TN_MAX_BATCH_DIMS}) / attention->summed_batches;
}

/* A task computes a square of scores at each edge of a band and uses half, so there it takes fewer queries. */
static tn_gemm_split cut_queries(const tn_attention *attention, int64_t grain, int worker_count) {
  bool has_edges =
      attention->has_ranges || attention->band_first > -attention->queries || attention->band_last < attention->keys;
  int64_t seen = tn_min(attention->band_last - attention->band_first, attention->keys);
  int64_t most = has_edges ? tn_clamp(seen / 8, 2 * (int64_t)LEAST_QUERIES, MOST_QUERIES) : MOST_QUERIES;
  int64_t busy_parts =
      worker_count == 1 ? 1 : tn_ceil_div((int64_t)TASKS_PER_WORKER * worker_count, count_sums_batches(attention));
  int64_t parts = tn_max(tn_ceil_div(attention->queries, most), tn_min(busy_parts, attention->queries / LEAST_QUERIES));
  return (tn_gemm_split){attention->queries, grain, tn_min(parts, tn_ceil_div(attention->queries, grain))};
}

/* Returns the offset of a new part of a worker's memory. */
static int64_t reserve(layout *l, int64_t size_bytes) {
  int64_t offset_bytes = l->worker_bytes;
  l->worker_bytes += tn_round_up(size_bytes, TN_CACHE_LINE_BYTES);
  return offset_bytes;
}

static layout lay_out(const tn_attention *attention, tn_isa isa, int worker_count) {
  const tn_gemm_kernels *kernels = TN_ISA_PICK(tn_gemm_kernels, isa);
  bool sums_ds = tn_attention_sums_ds(attention->result), keeps_ds = attention->result == TN_SCORE_GRADIENT;
  double multiplications = (double)attention->queries * (double)attention->keys * (double)attention->head_dim;
  const tn_gemm_format *format = tn_gemm_format_for(attention->dtype, attention->dtype, multiplications, isa);
  const tn_gemm_blocking *blocking = format->blocking;
  layout l = {.kernels = kernels,
              .of_scores = format,
              .queries = cut_queries(attention, blocking->tile_rows, worker_count),
              .key_parts = keeps_ds ? tn_ceil_div(attention->keys, BLOCK_KEYS) : 1};
  l.of_sums = attention->dtype == TN_BF16 && !format->pack_rounded_a ? &kernels->bf16 : format;
  const int64_t word_bytes = sizeof(float), line_words = TN_CACHE_LINE_BYTES / word_bytes;
  int64_t rows = tn_round_up(tn_gemm_part(&l.queries, 0).count, line_words);
  int64_t widest = tn_max(attention->head_dim, attention->value_dim);
  int64_t steps = tn_round_up(tn_max(widest, BLOCK_KEYS), line_words);
  int64_t block_bytes = rows * TN_SCORES_STRIDE_ELEMS * word_bytes;
  l.packed_stride_bytes = tn_gemm_spread_stride_bytes((sums_ds ? widest : attention->head_dim) * word_bytes);
  l.sums_stride_elems =
      tn_gemm_spread_stride_bytes((keeps_ds ? BLOCK_KEYS : tn_attention_cols(attention)) * word_bytes) / word_bytes;
  reserve(&l, rows * l.packed_stride_bytes);
  l.u_offset_bytes = reserve(&l, sums_ds * rows * l.packed_stride_bytes);
  l.panel_offset_bytes = reserve(&l, steps * blocking->tile_vectors * blocking->vector_bytes);
  l.rounded_offset_bytes = reserve(&l, format->pack_rounded_a ? rows * ROUNDED_STRIDE_BYTES : 0);
  l.scores_offset_bytes = reserve(&l, block_bytes);
  l.logits_offset_bytes = attention->has_hook ? reserve(&l, block_bytes) : l.scores_offset_bytes;
  l.gradients_offset_bytes = reserve(&l, sums_ds * block_bytes);
  l.sums_offset_bytes = reserve(&l, rows * l.sums_stride_elems * word_bytes);
  l.running_offset_bytes = reserve(&l, rows * (int64_t)sizeof(tn_running_softmax));
  l.columns_offset_bytes = reserve(&l, word_bytes * USED_STATISTICS * BLOCK_KEYS);
  return l;
}

/* ---- A block ---- */

/* Some lines of q, k, u or v, one for each query or key. */
static tn_gemm_patch lines_of(const piece *p, const tn_matrix *matrix, tn_gemm_range lines) {
  const tn_attention *attention = p->attention;
  bool is_value = matrix == &attention->v || matrix == &attention->u;
  tn_matrix by_line = *matrix;
  if (is_value) by_line.row_stride_elems = matrix->k_stride_elems, by_line.k_stride_elems = matrix->row_stride_elems;
  return tn_gemm_patch_of(p->job->call->buffers[matrix->buffer], &by_line, tn_dtype_bytes(attention->dtype),
                          attention->batch, p->batch, lines,
                          (tn_gemm_range){0, is_value ? attention->value_dim : attention->head_dim});
}

static void pack_rows(const piece *p, const tn_matrix *matrix, char *out_packed) {
  tn_gemm_patch rows = lines_of(p, matrix, p->queries);
  p->job->layout.of_scores->pack_a(&rows, out_packed, p->job->layout.packed_stride_bytes);
}

static void multiply(const piece *p, const char *packed, const tn_matrix *matrix, tn_gemm_range keys,
                     float *out_block) {
  const layout *l = &p->job->layout;
  tn_gemm_patch lines = lines_of(p, matrix, keys);
  tn_gemm_tile tile = {.a = packed,
                       .a_stride_bytes = l->packed_stride_bytes,
                       .sums = (char *)out_block,
                       .sums_stride_bytes = TN_SCORES_STRIDE_ELEMS * sizeof(float),
                       .unit = p->unit};
  tn_gemm_multiply_rows(l->of_scores, tile, p->queries.count, &lines, p->panel);
}

/* Adds the lines of `matrix`, weighted by `block`, to the sums from `first_col` on. */
static void add_lines(const piece *p, const float *block, const tn_matrix *matrix, tn_gemm_range keys,
                      int64_t first_col) {
  const layout *l = &p->job->layout;
  tn_gemm_patch lines = lines_of(p, matrix, keys),
                columns = {lines.at, lines.k, lines.rows, lines.k_stride_bytes, lines.row_stride_bytes};
  tn_gemm_tile tile = {.a = (const char *)block,
                       .a_stride_bytes = TN_SCORES_STRIDE_ELEMS * sizeof(float),
                       .sums = (char *)(p->sums + first_col),
                       .sums_stride_bytes = l->sums_stride_elems * (int64_t)sizeof(float),
                       .accumulates = true,
                       .unit = p->unit};
  if (l->of_sums->pack_rounded_a) {
    tn_gemm_patch weights = {tile.a, p->queries.count, keys.count, tile.a_stride_bytes, sizeof(float)};
    l->of_sums->pack_rounded_a(&weights, p->rounded, ROUNDED_STRIDE_BYTES);
    tile.a = p->rounded;
    tile.a_stride_bytes = ROUNDED_STRIDE_BYTES;
  }
  tn_gemm_multiply_rows(l->of_sums, tile, p->queries.count, &columns, p->panel);
}

static void run_hook(const piece *p, tn_hook_kind kind, tn_gemm_range keys, float *values) {
  if (!(kind == TN_DROPOUT_HOOK ? p->attention->has_dropout : p->attention->has_hook)) return;
  const float *input = kind == TN_DROPOUT_HOOK ? values : p->logits;
  tn_gemm_block block = {p->batch, p->queries.first,      keys.first, p->queries.count, keys.count,
                         input,    TN_SCORES_STRIDE_ELEMS};
  p->job->call->hook(p->job->call->context, kind, &block, values, p->worker);
}

/* The part of the block's row `i` that is in the band. */
static tn_gemm_range find_visible(const piece *p, int64_t i, tn_gemm_range keys) {
  int64_t diagonal = p->queries.first + i - keys.first;
  int64_t end = tn_clamp(diagonal + p->attention->band_last + 1, 0, keys.count);
  int64_t first = tn_clamp(diagonal + p->attention->band_first, 0, end);
  return (tn_gemm_range){first, end - first};
}

static void clear_invisible(const piece *p, tn_gemm_range keys, float *block) {
  for (int64_t i = 0; i < p->queries.count; i++, block += TN_SCORES_STRIDE_ELEMS) {
    tn_gemm_range visible = find_visible(p, i, keys);
    int64_t end = visible.first + visible.count;
    if (visible.first > 0) memset(block, 0, (size_t)visible.first * sizeof(float));
    if (end < keys.count) memset(block + end, 0, (size_t)(keys.count - end) * sizeof(float));
  }
}

static void add_weights(const piece *p, tn_gemm_range keys, int64_t first_col) {
  run_hook(p, TN_DROPOUT_HOOK, keys, p->scores);
  clear_invisible(p, keys, p->scores);
  add_lines(p, p->scores, &p->attention->v, keys, first_col);
}

static float *statistics_of(const piece *p, int64_t query) {
  const tn_attention *attention = p->attention;
  int64_t queries = is_exchanged(attention) ? attention->keys : attention->queries;
  return (float *)p->job->call->buffers[attention->statistics] + (p->batch * queries + query) * TN_STATISTICS;
}

/* ---- The output ---- */

static void add_output(const piece *p, tn_gemm_range keys) {
  for (int64_t i = 0; i < p->queries.count; i++) {
    float *scores = p->scores + i * TN_SCORES_STRIDE_ELEMS;
    tn_gemm_range visible = find_visible(p, i, keys);
    for (int64_t j = 0; j < visible.first; j++) scores[j] = -INFINITY;
    p->job->softmax->weigh(&p->running[i], scores, visible.first + visible.count, p->attention->scale,
                           p->sums + i * p->job->layout.sums_stride_elems, p->attention->value_dim);
  }
  add_weights(p, keys, 0);
}

static void close_softmax(const piece *p) {
  const tn_attention *attention = p->attention;
  for (int64_t i = 0; i < p->queries.count; i++) {
    tn_running_softmax row = p->running[i];
    float factor = attention->has_dropout && row.total == 0 ? 1 : 1 / row.total;
    p->job->softmax->scale(p->sums + i * p->job->layout.sums_stride_elems, attention->value_dim, factor);
    const float statistics[TN_STATISTICS] = {[SHIFT] = row.largest, [FACTOR] = factor};
    if (attention->has_statistics) memcpy(statistics_of(p, p->queries.first + i), statistics, sizeof statistics);
  }
}

/* ---- Gradients ---- */

static tn_row_statistics find_statistics(const piece *p, int64_t i, int64_t first_col) {
  if (is_exchanged(p->attention))
    return (tn_row_statistics){p->columns[DELTA] + first_col, p->columns[SHIFT] + first_col,
                               p->columns[FACTOR] + first_col, true};
  const float *own = statistics_of(p, p->queries.first + i);
  return (tn_row_statistics){own + DELTA, own + SHIFT, own + FACTOR, false};
}

static void add_ds(const piece *p, tn_gemm_range keys) {
  run_hook(p, TN_DS_HOOK, keys, p->gradients);
  clear_invisible(p, keys, p->gradients);
  if (p->attention->result != TN_SCORE_GRADIENT) {
    add_lines(p, p->gradients, &p->attention->k, keys, 0);
    return;
  }
  const layout *l = &p->job->layout;
  for (int64_t i = 0; i < p->queries.count; i++) {
    l->kernels->add_f32((char *)(p->sums + i * l->sums_stride_elems),
                        (const char *)(p->gradients + i * TN_SCORES_STRIDE_ELEMS), keys.count);
  }
}

static void add_gradient(const piece *p, tn_gemm_range keys) {
  const tn_attention *attention = p->attention;
  const tn_softmax_kernels *softmax = p->job->softmax;
  bool sums_ds = tn_attention_sums_ds(attention->result);
  for (int64_t j = 0; is_exchanged(attention) && j < keys.count; j++) {
    const float *statistics = statistics_of(p, keys.first + j);
    for (int n = 0; n < USED_STATISTICS; n++) p->columns[n][j] = statistics[n];
  }
  if (sums_ds) {
    multiply(p, p->packed_u, &attention->v, keys, p->gradients);
    run_hook(p, TN_DROPOUT_HOOK, keys, p->gradients);
  }
  for (int64_t i = 0; i < p->queries.count; i++) {
    tn_gemm_range visible = find_visible(p, i, keys);
    tn_row_statistics statistics = find_statistics(p, i, visible.first);
    int64_t at = i * TN_SCORES_STRIDE_ELEMS + visible.first;
    softmax->weigh_again(statistics, p->scores + at, visible.count, attention->scale);
    if (sums_ds) softmax->find_ds(statistics, p->scores + at, p->gradients + at, visible.count, attention->ds_scale);
  }
  if (sums_ds) add_ds(p, keys);
  if (!sums_ds || attention->result == TN_KEY_VALUE_GRADIENT) add_weights(p, keys, sums_ds * attention->head_dim);
}

/* ---- A task ---- */

/* The longest come first. Under a causal mask those are the last queries, or the first keys. */
static piece piece_of(const job *j, int64_t part, int worker) {
  const layout *l = &j->layout;
  char *own = (char *)j->call->workspace + worker * l->worker_bytes;
  return (piece){.job = j,
                 .attention = &j->attention,
                 .worker = worker,
                 .queries = tn_gemm_part(&l->queries, is_exchanged(&j->attention) ? part : l->queries.parts - 1 - part),
                 .packed_q = own,
                 .packed_u = own + l->u_offset_bytes,
                 .panel = own + l->panel_offset_bytes,
                 .rounded = own + l->rounded_offset_bytes,
                 .logits = (float *)(own + l->logits_offset_bytes),
                 .scores = (float *)(own + l->scores_offset_bytes),
                 .gradients = (float *)(own + l->gradients_offset_bytes),
                 .sums = (float *)(own + l->sums_offset_bytes),
                 .running = (tn_running_softmax *)(own + l->running_offset_bytes),
                 .columns = (float(*)[BLOCK_KEYS])(own + l->columns_offset_bytes)};
}

/* Those that any of the piece's queries sees. */
static tn_gemm_range find_keys(const piece *p) {
  const tn_attention *attention = p->attention;
  int64_t end_row = p->queries.first + p->queries.count;
  int64_t first = tn_max(p->queries.first + attention->band_first, 0);
  int64_t end = tn_min(end_row + attention->band_last, attention->keys);
  if (!attention->has_ranges) return (tn_gemm_range){first, end - first};
  first = attention->keys, end = 0;
  for (int64_t block = p->queries.first / TN_RANGE_ROWS; block * TN_RANGE_ROWS < end_row; block++) {
    tn_gemm_patch row =
        tn_gemm_patch_of(p->job->call->buffers[attention->ranges.buffer], &attention->ranges, sizeof(int32_t),
                         attention->batch, p->batch, (tn_gemm_range){block, 1}, (tn_gemm_range){0, TN_RANGE_BOUNDS});
    const tn_range *range = (const tn_range *)row.at;
    first = tn_min(first, range->first);
    end = tn_max(end, range->end);
  }
  return (tn_gemm_range){first, end - first};
}

static void add_batch(const piece *p, tn_gemm_range seen) {
  const tn_attention *attention = p->attention;
  pack_rows(p, &attention->q, p->packed_q);
  if (tn_attention_sums_ds(attention->result)) pack_rows(p, &attention->u, p->packed_u);
  for (int64_t done = 0; done < seen.count; done += BLOCK_KEYS) {
    tn_gemm_range keys = {seen.first + done, tn_min(BLOCK_KEYS, seen.count - done)};
    multiply(p, p->packed_q, &attention->k, keys, p->logits);
    run_hook(p, TN_SCORE_HOOK, keys, p->scores);
    (attention->result == TN_ATTENTION_OUTPUT ? add_output : add_gradient)(p, keys);
  }
}

static void attend(void *context, int64_t task, int worker) {
  const job *j = context;
  const tn_attention *attention = &j->attention;
  const layout *l = &j->layout;
  piece p = piece_of(j, task / l->key_parts % l->queries.parts, worker);
  p.unit = &(tn_gemm_unit){0};
  int64_t sums_batch = task / l->key_parts / l->queries.parts, stride = attention->summed_stride;
  bool keeps_ds = attention->result == TN_SCORE_GRADIENT;
  tn_gemm_range cols = {task % l->key_parts * BLOCK_KEYS, tn_attention_cols(attention)};
  if (keeps_ds) cols.count = tn_min(BLOCK_KEYS, cols.count - cols.first);
  memset(p.sums, 0, (size_t)(p.queries.count * l->sums_stride_elems) * sizeof(float));
  for (int64_t i = 0; i < p.queries.count; i++) p.running[i] = (tn_running_softmax){-INFINITY, 0};

  for (int64_t member = 0; member < attention->summed_batches; member++) {
    p.batch = (sums_batch / stride * attention->summed_batches + member) * stride + sums_batch % stride;
    add_batch(&p, keeps_ds ? cols : find_keys(&p));
  }
  tn_gemm_unit_release(p.unit);
  if (attention->result == TN_ATTENTION_OUTPUT) close_softmax(&p);
  tn_gemm_block block = {sums_batch, p.queries.first, cols.first,          p.queries.count,
                         cols.count, p.sums,          l->sums_stride_elems};
  j->call->finish(j->call->context, &block, worker);
}

int64_t tn_attention_workspace_bytes(const tn_attention *attention, tn_isa isa, int worker_count) {
  tn_attention seen = tn_attention_by_rows(attention);
  return lay_out(&seen, isa, worker_count).worker_bytes * worker_count;
}

void tn_attention_run(const tn_attention *attention, tn_isa isa, const tn_attention_call *call, tn_pool *pool) {
  job j = {tn_attention_by_rows(attention), call, .softmax = TN_ISA_PICK(tn_softmax_kernels, isa)};
  j.layout = lay_out(&j.attention, isa, tn_pool_worker_count(pool));
  tn_pool_run(pool, count_sums_batches(attention) * j.layout.queries.parts * j.layout.key_parts, attend, &j);
}
