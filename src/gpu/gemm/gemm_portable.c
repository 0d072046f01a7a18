/* The host's side of gpu/gemm/gemm_portable.cl: among the tiles that the device can hold, picks the one that leaves the
 * least work to the busiest compute unit. */
#include "base/numbers.h"
#include "gpu/gemm/gemm_template.h"

extern const char tn_embedded_gemm_portable_cl[];

enum { MAX_STATIC_SHARED_BYTES = 48 << 10 };

/* Under this many multiply-adds, a thread's larger tile saves less time than it takes to compile. */
static const double small_matmul = 1 << 28;

typedef struct {
  int rows, cols, k, thread_rows, thread_cols;
  int residents;     /* groups that should fit a multiprocessor's registers */
  double efficiency; /* its speed against the best tile's, where both fill the device */
} tiling;

/* Measured on an H100. */
static const tiling tilings[] = {
    {128, 256, 8, 8, 16, 1, 1.0}, {128, 128, 16, 8, 8, 1, 0.94}, {128, 128, 8, 8, 8, 2, 0.89},
    {64, 64, 16, 8, 8, 6, 0.8},   {64, 64, 16, 4, 4, 2, 0.67},   {32, 32, 16, 4, 4, 2, 0.58},
    {16, 32, 8, 4, 4, 2, 0.49},
};

static int thread_count(const tiling *t) { return t->rows / t->thread_rows * (t->cols / t->thread_cols); }

/* Only in CUDA is a thread known to have 255 registers. */
static int max_thread_sums(const tn_gemm *gemm) {
  const tn_gemm_problem *problem = gemm->problem;
  double work = (double)tn_gemm_batches(problem) * (double)problem->m * (double)problem->n * (double)problem->k;
  if (work < small_matmul || problem->sum_dtype == TN_F64) return 16;
  return gemm->target->dialect == TN_DIALECT_CUDA ? 128 : 64;
}

static bool fits(const tn_gemm *gemm, const tiling *t) {
  int shared_bytes = 2 * t->k * (t->rows + 4 + t->cols + 4) * tn_dtype_bytes(gemm->problem->sum_dtype);
  return thread_count(t) <= gemm->target->max_group_threads &&
         t->thread_rows * t->thread_cols <= max_thread_sums(gemm) &&
         shared_bytes <= tn_min(gemm->target->shared_bytes, MAX_STATIC_SHARED_BYTES);
}

/* A compute unit with fewer than 128 threads cannot hide their latencies. */
static double estimate_time(const tn_gemm *gemm, const tiling *t) {
  int64_t turns = tn_ceil_div(tn_gemm_count_tiles(gemm, t->rows, t->cols), gemm->target->unit_count);
  return (double)tn_max(turns, 128 / thread_count(t)) * t->rows * t->cols / t->efficiency;
}

static const tiling *choose_tiling(const tn_gemm *gemm) {
  const tiling *best = NULL;
  for (const tiling *t = tilings; t < tilings + TN_COUNT_OF(tilings); t++) {
    if (fits(gemm, t) && tn_gpu_offer_variant(gemm->writer, estimate_time(gemm, t), "portable:%dx%dx%d:%dx%d", t->rows,
                                              t->cols, t->k, t->thread_rows, t->thread_cols))
      best = t;
  }
  if (!best) {
    tn_arena_fail(gemm->arena, TN_UNIMPLEMENTED,
                  "a matmul needs groups of 32 threads with 7 KiB of shared memory, and %s allows %d with %lld "
                  "bytes; choose another device",
                  gemm->target->name, gemm->target->max_group_threads, (long long)gemm->target->shared_bytes);
  }
  return best;
}

/* Each combination of widths is another kernel, and a stage's arithmetic hides most of what narrow loads cost. So a
 * load is as wide as any can be or else of one element, and a matrix `a` is read no wider than `b`. A small
 * program's matmul reads single elements. */
static void define_load_widths(const tn_gemm *gemm) {
  int widest = gemm->sharing == TN_SHARE_ANY_COUNT ? 1 : (int)tn_min(16 / gemm->element_bytes, 4);
  int wide_bytes = widest * gemm->element_bytes;
  bool is_b_wide = gemm->b.alignment_bytes >= wide_bytes;
  bool is_a_wide = gemm->a.alignment_bytes >= wide_bytes && (is_b_wide || tn_gemm_has_patches(gemm));
  tn_gpu_define(gemm->writer, "TN_A_WIDTH", is_a_wide ? widest : 1);
  tn_gpu_define(gemm->writer, "TN_B_WIDTH", is_b_wide ? widest : 1);
}

static tn_gpu_code *write_tiling(const tn_gemm *gemm, const tiling *t) {
  tn_gpu_writer *writer = gemm->writer;
  tn_gpu_define(writer, "TN_ROWS", t->rows);
  tn_gpu_define(writer, "TN_COLS", t->cols);
  tn_gpu_define(writer, "TN_TILE_K", t->k);
  tn_gpu_define(writer, "TN_THREAD_ROWS", t->thread_rows);
  tn_gpu_define(writer, "TN_THREAD_COLS", t->thread_cols);
  tn_gpu_define(writer, "TN_THREADS", thread_count(t));
  tn_gpu_define(writer, "TN_RESIDENTS", t->residents);
  define_load_widths(gemm);
  tn_gemm_add_load_hooks(gemm, 1, 1, 4, false);
  tn_gpu_add_epilogue(writer, gemm->problem->n % 4 == 0 ? 4 : 1);
  tn_gemm_add_tiles(gemm, t->rows, t->cols, t->residents * (int64_t)gemm->target->unit_count);
  tn_gpu_add_file(writer, "gemm_portable.cl", tn_embedded_gemm_portable_cl);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, gemm->arena);
  code->group_count = tn_gemm_count_tiles(gemm, t->rows, t->cols);
  code->group_threads = thread_count(t);
  return code;
}

tn_gpu_code *tn_gemm_write_portable(const tn_gemm *gemm) { return write_tiling(gemm, choose_tiling(gemm)); }
