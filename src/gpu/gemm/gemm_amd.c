/* The host's side of gpu/gemm/gemm_amd.hip: picks the tile that leaves the least work to the busiest unit, and shares
 * it out among a group's waves. */
#include "base/numbers.h"
#include "gpu/gemm/gemm_template.h"

extern const char tn_embedded_amd_matrix_cuh[], tn_embedded_amd_stage_cuh[], tn_embedded_gemm_amd_hip[];

enum { THREADS = 256 };

typedef struct {
  int rows, cols, k_bytes;
  double efficiency; /* its speed against the best tile's, where both fill the device */
} tiling;

/* Not measured: the efficiencies follow how often a tile uses what it reads. */
static const tiling tilings[] = {{128, 256, 64, 1.0}, {128, 128, 64, 0.9}, {64, 64, 128, 0.5}, {16, 128, 128, 0.25}};

static bool has_instructions(const tn_gemm *gemm) {
  if (gemm->target->matrix_unit == TN_MATRIX_UNIT_WMMA) return gemm->element_bytes == 2;
  return gemm->target->matrix_unit == TN_MATRIX_UNIT_MFMA &&
         (gemm->problem->dtype != TN_F64 || gemm->target->gfx_version > 0x908);
}

static double estimate_time(const tn_gemm *gemm, const tiling *t) {
  int64_t turns = tn_ceil_div(tn_gemm_count_tiles(gemm, t->rows, t->cols), gemm->target->unit_count);
  return (double)turns * t->rows * t->cols / t->efficiency;
}

/* A thread in RDNA has 256 registers, half of which go to operands and addresses. In CDNA a second group must fit
 * beside the first, or nothing would run during its barriers. */
static int most_sum_registers(const tn_gemm *gemm) {
  return gemm->target->matrix_unit == TN_MATRIX_UNIT_WMMA ? 128 : 64;
}

static const tiling *choose_tiling(const tn_gemm *gemm) {
  const tiling *best = &tilings[TN_COUNT_OF(tilings) - 1];
  for (const tiling *t = tilings; t < tilings + TN_COUNT_OF(tilings); t++) {
    bool fits = t->rows * t->cols / THREADS * tn_dtype_bytes(gemm->problem->sum_dtype) / 4 <= most_sum_registers(gemm);
    if (fits && tn_gpu_offer_variant(gemm->writer, estimate_time(gemm, t), "amd:%dx%d", t->rows, t->cols)) best = t;
  }
  return best;
}

/* A wave reads the least for its sums when they make a square. */
static void define_waves(const tn_gemm *gemm, const tiling *t) {
  int rows = t->rows, cols = t->cols;
  for (int waves = THREADS / gemm->target->subgroup_threads; waves > 1; waves /= 2) *(rows > cols ? &rows : &cols) /= 2;
  tn_gpu_define(gemm->writer, "TN_WAVE_ROWS", rows);
  tn_gpu_define(gemm->writer, "TN_WAVE_COLS", cols);
}

/* As in amd_stage.cuh. */
static int piece_lines(const tn_gpu_operand *operand) { return operand->k_major || operand->element_bytes > 2 ? 1 : 2; }

tn_gpu_code *tn_gemm_write_amd(const tn_gemm *gemm) {
  if (!has_instructions(gemm) || gemm->a.alignment_bytes < 16 || gemm->b.alignment_bytes < 16) return NULL;
  tn_gpu_writer *writer = gemm->writer;
  const tiling *t = choose_tiling(gemm);
  tn_gpu_define(writer, "TN_ROWS", t->rows);
  tn_gpu_define(writer, "TN_COLS", t->cols);
  tn_gpu_define(writer, "TN_TILE_K", t->k_bytes / gemm->element_bytes);
  tn_gpu_define(writer, "TN_THREADS", THREADS);
  define_waves(gemm, t);
  tn_gemm_add_load_hooks(gemm, piece_lines(&gemm->a), piece_lines(&gemm->b), 16 / gemm->element_bytes, false);
  tn_gpu_add_epilogue(writer, 16 / gemm->element_bytes);
  tn_gemm_add_tiles(gemm, t->rows, t->cols, 2 * (int64_t)gemm->target->unit_count);
  tn_gpu_add_file(writer, "amd_matrix.cuh", tn_embedded_amd_matrix_cuh);
  tn_gpu_add_file(writer, "amd_stage.cuh", tn_embedded_amd_stage_cuh);
  tn_gpu_add_file(writer, "gemm_amd.hip", tn_embedded_gemm_amd_hip);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, gemm->arena);
  code->group_count = tn_gemm_count_tiles(gemm, t->rows, t->cols);
  code->group_threads = THREADS;
  return code;
}
