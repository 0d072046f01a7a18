/* The host's side of gpu/gemm/gemm_mma.cu: picks the tile that leaves the least work to the busiest multiprocessor, and
 * lays out shared memory. */
#include "base/numbers.h"
#include "gpu/gemm/gemm_template.h"

extern const char tn_embedded_gemm_mma_cu[];

enum { CHUNK_BYTES = 16 };

typedef struct {
  int rows, cols, warp_rows, warp_cols;
  int k_bytes, stages;
  double efficiency; /* its speed against the best tile's, where both fill the device */
} tiling;

/* Measured on an H100. */
static const tiling narrow_tilings[] = {
    {128, 256, 64, 64, 64, 3, 1.0},
    {128, 128, 64, 64, 64, 4, 0.92},
    {64, 64, 32, 32, 128, 3, 0.5},
    {16, 128, 16, 32, 128, 3, 0.25},
};
static const tiling hooked_tilings[] = {
    {128, 128, 64, 32, 64, 3, 1.0},  {64, 128, 64, 32, 128, 2, 0.75}, {32, 128, 32, 32, 128, 2, 0.45},
    {128, 32, 32, 32, 128, 2, 0.45}, {128, 64, 64, 32, 128, 2, 0.75}, {16, 128, 16, 32, 128, 2, 0.25},
};
static const tiling f64_tilings[] = {
    {128, 128, 64, 32, 128, 4, 1.0},
    {128, 64, 64, 32, 128, 3, 0.97},
    {64, 64, 32, 32, 128, 3, 0.88},
    {32, 32, 16, 16, 128, 3, 0.53},
};

/* How an operand lies in a stage. */
typedef struct {
  int lines, pitch_bytes;
} layout;

/* One access of a warp reads 16 bytes from each of 8 lines if it loads matrices, and else 32 bytes from each of 4.
 * Padding a line by as much puts them in different banks. */
static layout lay_out(const tn_gemm *gemm, const tn_gpu_operand *operand, int rows, int k_bytes) {
  int bytes = gemm->element_bytes;
  int padding = bytes <= 2 || (bytes == 4 && operand->k_major) ? 16 : 32;
  if (operand->k_major) return (layout){rows, k_bytes + padding};
  return (layout){k_bytes / bytes, rows * bytes + padding};
}

static int thread_count(const tiling *t) { return 32 * (t->rows / t->warp_rows) * (t->cols / t->warp_cols); }

/* Before sm_80 a copy ends at once, so one stage ahead is all that it can use. */
static int stage_count(const tn_gemm *gemm, const tiling *t) {
  return gemm->target->cuda_version >= 80 ? t->stages : 2;
}

static int sum_pitch_bytes(const tn_gemm *gemm, const tiling *t) {
  return (t->warp_cols + 8) * tn_dtype_bytes(gemm->problem->sum_dtype);
}

static int shared_bytes(const tn_gemm *gemm, const tiling *t) {
  layout a = lay_out(gemm, &gemm->a, t->rows, t->k_bytes), b = lay_out(gemm, &gemm->b, t->cols, t->k_bytes);
  int ring = stage_count(gemm, t) * (a.lines * a.pitch_bytes + b.lines * b.pitch_bytes);
  int strips = thread_count(t) / 32 * 16 * sum_pitch_bytes(gemm, t);
  return (int)tn_max(ring, strips);
}

static double estimate_time(const tn_gemm *gemm, const tiling *t) {
  int64_t turns = tn_ceil_div(tn_gemm_count_tiles(gemm, t->rows, t->cols), gemm->target->unit_count);
  return (double)turns * t->rows * t->cols / t->efficiency;
}

/* NULL if none fits. */
static const tiling *choose_among(const tn_gemm *gemm, const tiling *tilings, size_t count) {
  const tiling *best = NULL;
  for (const tiling *t = tilings; t < tilings + count; t++) {
    if (shared_bytes(gemm, t) > gemm->target->shared_bytes) continue;
    if (tn_gpu_offer_variant(gemm->writer, estimate_time(gemm, t), "mma:%dx%d", t->rows, t->cols)) best = t;
  }
  return best;
}

static const tiling *choose_tiling(const tn_gemm *gemm) {
  if (tn_gemm_has_load_hook(gemm)) return choose_among(gemm, hooked_tilings, TN_COUNT_OF(hooked_tilings));
  if (gemm->problem->dtype == TN_F64) return choose_among(gemm, f64_tilings, TN_COUNT_OF(f64_tilings));
  return choose_among(gemm, narrow_tilings, TN_COUNT_OF(narrow_tilings));
}

/* Whether b's hook can load its first inputs while the launch before still runs. Its pointers must then leave those
 * loads where they stand. */
static bool try_early_load(const tn_gemm *gemm) {
  const tn_kernel *hook = gemm->load_hooks[1];
  if (!hook || gemm->load_hooks[0] || gemm->problem->ragged != TN_RAGGED_NONE ||
      !tn_gpu_allows_dependent_launch(gemm->writer))
    return false;
  for (tn_id id = 0; id < hook->exprs.count; id++) {
    const tn_expr *load = tn_expr_at(hook, id);
    if (load->op != TN_EXPR_LOAD) continue;
    if (!gemm->buffers[load->number].is_stable) return false;
    tn_gpu_unrestrict(gemm->writer, (uint32_t)load->number);
  }
  return true;
}

/* The groups that should fit a unit's registers, or 0 to leave that to the compiler. Hopper has the shared memory for
 * the four narrow hooked tiles that split-K gives it. With a heavier hook, and on Blackwell, the compiler spills unless
 * it is told that one is enough. */
static int count_residents(const tn_gemm *gemm, const tiling *t, bool is_lean) {
  if (gemm->target->cuda_version >= 100) return 1;
  if (gemm->target->cuda_version < 90 || t->rows > 16 || !tn_gemm_has_load_hook(gemm)) return 0;
  return is_lean ? 4 : 1;
}

static tn_gpu_code *write_tiling(const tn_gemm *gemm, const tiling *t) {
  tn_gpu_writer *writer = gemm->writer;
  tn_gpu_define(writer, "TN_ROWS", t->rows);
  tn_gpu_define(writer, "TN_COLS", t->cols);
  tn_gpu_define(writer, "TN_TILE_K", t->k_bytes / gemm->element_bytes);
  tn_gpu_define(writer, "TN_WARP_ROWS", t->warp_rows);
  tn_gpu_define(writer, "TN_WARP_COLS", t->warp_cols);
  tn_gpu_define(writer, "TN_THREADS", thread_count(t));
  tn_gpu_define(writer, "TN_STAGES", stage_count(gemm, t));
  tn_gpu_define(
      writer, "TN_HAS_WHOLE_STEPS",
      t->rows >= 128 && gemm->target->cuda_version >= 80 && !tn_gemm_has_patches(gemm) && !tn_gemm_has_load_hook(gemm));
  tn_gpu_define(writer, "TN_A_PITCH", lay_out(gemm, &gemm->a, t->rows, t->k_bytes).pitch_bytes);
  tn_gpu_define(writer, "TN_B_PITCH", lay_out(gemm, &gemm->b, t->cols, t->k_bytes).pitch_bytes);
  tn_gpu_define(writer, "TN_SUM_PITCH", sum_pitch_bytes(gemm, t));
  if (gemm->target->cuda_version >= 80) { /* only asynchronous copies read these, so their stability makes no kernel */
    if (!gemm->load_hooks[0]) tn_gpu_unrestrict(writer, gemm->a.buffer);
    if (!gemm->load_hooks[1]) tn_gpu_unrestrict(writer, gemm->b.buffer);
  }
  int line_chunks = t->k_bytes / CHUNK_BYTES, threads = thread_count(t);
  bool is_lean = tn_gemm_add_load_hooks(gemm, t->rows * line_chunks / threads, t->cols * line_chunks / threads,
                                        CHUNK_BYTES / gemm->element_bytes, gemm->element_bytes == 2);
  tn_gpu_define(writer, "TN_RESIDENTS", count_residents(gemm, t, is_lean));
  tn_gpu_define(writer, "TN_LOADS_EARLY", try_early_load(gemm));
  tn_gpu_add_epilogue(writer, (int)tn_min(16 / gemm->element_bytes, 8));
  tn_gemm_add_tiles(gemm, t->rows, t->cols, 2 * (int64_t)gemm->target->unit_count);
  tn_gemm_add_ptx(gemm);
  tn_gpu_add_file(writer, "gemm_mma.cu", tn_embedded_gemm_mma_cu);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, gemm->arena);
  code->group_count = tn_gemm_count_tiles(gemm, t->rows, t->cols);
  code->group_threads = thread_count(t);
  code->dynamic_shared_bytes = shared_bytes(gemm, t);
  return code;
}

tn_gpu_code *tn_gemm_write_mma(const tn_gemm *gemm) {
  if (gemm->a.alignment_bytes < 16 || gemm->b.alignment_bytes < 16) return NULL;
  const tiling *best = choose_tiling(gemm);
  return best ? write_tiling(gemm, best) : NULL;
}
