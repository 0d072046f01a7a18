/* The host's side of gpu/attention/attention_amd.hip: picks the largest tile that fits the registers and shared memory
 * and still fills the device. */
#include "base/numbers.h"
#include "gpu/attention/attention_template.h"

extern const char tn_embedded_amd_matrix_cuh[], tn_embedded_amd_stage_cuh[], tn_embedded_attention_amd_hip[];

/* Of a thread's 256 registers, the rest hold addresses and the fragments at work (compiled with ROCm 6.3). */
enum { WIDE_THREADS = 256, NARROW_THREADS = 64, MOST_COUNTED_REGISTERS = 160 };

typedef struct {
  int strips, keys;
  bool keeps_rows, fetches_ahead;
} tiling;

/* By how much they reuse what they read. The last whose keys span a patch fits every head dimension. */
static const tiling tilings[] = {{2, 64, true, true},  {2, 32, true, true},   {1, 64, true, true},
                                 {1, 32, true, true},  {1, 16, true, true},   {1, 32, false, true},
                                 {1, 16, false, true}, {1, 32, false, false}, {1, 16, false, false}};

static int wave_threads(const tn_flash *flash) { return flash->target->subgroup_threads; }
static int threads(const tn_flash *flash) {
  return flash->attention->queries <= TN_FEW_QUERIES ? NARROW_THREADS : WIDE_THREADS;
}
static int span(const tn_flash *flash) { return wave_threads(flash) / 2; }
static int tile_rows(const tn_flash *flash, const tiling *t) {
  return threads(flash) / wave_threads(flash) * t->strips * 16;
}

/* Of q and k, and for dS also of u and v. */
static int matmul_dims(const tn_flash *flash) {
  return (int)(tn_round_up(flash->head_dim, span(flash)) +
               (flash->sums_ds ? tn_round_up(flash->value_dim, span(flash)) : 0));
}

static int summed_cols(const tn_flash *flash, const tiling *t) { return flash->terms * tn_flash_cols(flash, t->keys); }

/* A stage pads each line by 24 bytes. */
static int shared_bytes(const tn_flash *flash, const tiling *t) {
  return t->keys * (2 * matmul_dims(flash) + 2 * 24) + summed_cols(flash, t) * (2 * t->keys + 24);
}

/* A hook's operands, and the statistics that vary along a row, are loaded for all the scores at once. RDNA 3 holds each
 * fragment twice, and for both RDNAs the compiler works on many scores together. */
static int count_registers(const tn_flash *flash, const tiling *t) {
  int per_score =
      1 + flash->sums_ds + 2 * (flash->attention->has_hook + flash->attention->has_dropout) + 3 * flash->is_exchanged;
  if (flash->target->matrix_unit == TN_MATRIX_UNIT_WMMA) per_score += 2;
  int copies = flash->target->gfx_version >> 8 == 0x11 ? 2 : 1;
  int per_row = summed_cols(flash, t) + t->keys * per_score + (t->keeps_rows ? copies * matmul_dims(flash) / 2 : 0);
  int ahead = t->fetches_ahead ? t->keys * (matmul_dims(flash) + summed_cols(flash, t)) : 0; /* with their addresses */
  return (tile_rows(flash, t) * per_row + ahead) / threads(flash);
}

static bool suits(const tn_flash *flash, const tiling *t) {
  int rows = tile_rows(flash, t);
  bool fills_device =
      flash->attention->queries > rows / 2 && tn_flash_count_tiles(flash, rows, t->keys) >= flash->target->unit_count;
  return count_registers(flash, t) <= MOST_COUNTED_REGISTERS && (t->strips == 1 || fills_device);
}

/* The first that suits, or else the last. */
static const tiling *choose_tiling(const tn_flash *flash) {
  const int count = TN_COUNT_OF(tilings);
  const tiling *best = &tilings[count - 1];
  for (int i = 0; i < count; i++) {
    const tiling *t = &tilings[i];
    if (t->keys >= span(flash) && shared_bytes(flash, t) <= flash->target->shared_bytes &&
        tn_gpu_offer_variant(flash->writer, suits(flash, t) ? i : 2 * count - i, "amd:%dx%d:%d%d", tile_rows(flash, t),
                             t->keys, t->keeps_rows, t->fetches_ahead))
      best = t;
  }
  return best;
}

tn_gpu_code *tn_flash_write_amd(const tn_flash *flash) {
  tn_gpu_writer *writer = flash->writer;
  const tiling *t = choose_tiling(flash);
  tn_gpu_define(writer, "TN_STRIPS", t->strips);
  tn_gpu_define(writer, "TN_THREADS", threads(flash));
  tn_gpu_define(writer, "TN_KEEPS_ROWS", t->keeps_rows);
  tn_gpu_define(writer, "TN_FETCHES_AHEAD", t->fetches_ahead);
  tn_flash_add_tiles(flash, tile_rows(flash, t), t->keys, 8);
  tn_gpu_add_file(writer, "amd_matrix.cuh", tn_embedded_amd_matrix_cuh);
  tn_gpu_add_file(writer, "amd_stage.cuh", tn_embedded_amd_stage_cuh);
  tn_gpu_add_file(writer, "attention_amd.hip", tn_embedded_attention_amd_hip);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, flash->arena);
  code->group_count = tn_flash_count_tiles(flash, tile_rows(flash, t), t->keys);
  code->group_threads = threads(flash);
  return code;
}
