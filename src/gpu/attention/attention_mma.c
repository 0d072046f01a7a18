/* The host's side of gpu/attention/attention_mma.cu: picks the largest tile that fits the registers and shared memory
 * and still fills the device, and lays out shared memory. */
#include "base/numbers.h"
#include "gpu/attention/attention_template.h"

extern const char tn_embedded_attention_mma_cu[];

typedef struct {
  int warps, strips, keys;
} tiling;

/* The fastest first, as measured on an H100. The last two are for where no other fits, and only the widest dS needs the
 * very last, in the 64 KiB of sm_75. */
static const tiling tilings[] = {{4, 2, 64}, {4, 1, 64}, {4, 2, 32}, {8, 1, 64},
                                 {8, 1, 32}, {4, 1, 32}, {4, 1, 16}, {2, 1, 16}};
enum { LAST_RESORTS = 2 };

/* For few queries. Memory bounds these, and many groups of one warp keep it busy. */
static const tiling narrow_tilings[] = {{1, 1, 64}, {1, 1, 32}, {1, 1, 16}};

static int tile_rows(const tiling *t) { return 16 * t->warps * t->strips; }

/* A warp reads 16 bytes from each of 8 lines at once. Padding a line by as much puts them in different banks. */
static int pitch_bytes(const tn_flash *flash, int cols) { return cols * flash->element_bytes + 16; }

static int shared_bytes(const tn_flash *flash, const tiling *t) {
  int operands = (tile_rows(t) + t->keys) * pitch_bytes(flash, flash->head_dim) +
                 (flash->sums_ds * tile_rows(t) + t->keys) * pitch_bytes(flash, flash->value_dim) +
                 flash->is_exchanged * t->keys * TN_FLASH_STATISTICS_BYTES;
  return (int)tn_max(operands, (int64_t)t->warps * TN_FLASH_STAGING_BYTES);
}

/* Beside its scores and sums, a thread needs registers for addresses and fragments. Blackwell's compiler takes more. */
static bool fits(const tn_flash *flash, const tiling *t, int resident_groups) {
  int registers = t->strips * ((1 + flash->sums_ds) * t->keys + flash->terms * tn_flash_cols(flash, t->keys)) / 2;
  int others = flash->attention->has_hook || flash->target->cuda_version >= 100
                   ? 96
                   : 48 + flash->sums_ds * flash->terms * t->keys / 4;
  return registers + others <= 255 && resident_groups * shared_bytes(flash, t) <= flash->target->shared_bytes;
}

static bool fills_device(const tn_flash *flash, const tiling *t) {
  int64_t tiles = tn_flash_count_tiles(flash, tile_rows(t), t->keys);
  return tile_rows(t) == 64 || (flash->attention->queries > 64 && tiles >= flash->target->unit_count);
}

/* A multiprocessor needs eight strips to hide one's exponentials behind another's matmuls, but four will do. */
static int count_drawbacks(const tn_flash *flash, const tiling *t) {
  if (t >= tilings + TN_COUNT_OF(tilings) - LAST_RESORTS) return 2;
  if (!fills_device(flash, t) || !fits(flash, t, 1)) return 3;
  return !fits(flash, t, (int)tn_ceil_div(8, (int64_t)t->warps * t->strips));
}

/* A thread copies the statistics of one key, and sums are staged in whole runs of columns. */
static bool is_legal(const tn_flash *flash, const tiling *t) {
  return shared_bytes(flash, t) <= flash->target->shared_bytes && (!flash->is_exchanged || t->keys <= 32 * t->warps) &&
         tn_flash_cols(flash, t->keys) % TN_FLASH_STAGING_COLS == 0;
}

static bool offer(const tn_flash *flash, const tiling *t, int cost) {
  return is_legal(flash, t) &&
         tn_gpu_offer_variant(flash->writer, cost, "mma:%dx%d:%d", tile_rows(t), t->keys, t->warps);
}

static const tiling *choose_tiling(const tn_flash *flash) {
  const int count = TN_COUNT_OF(tilings), narrow_count = TN_COUNT_OF(narrow_tilings);
  const tiling *best = &tilings[count - 1];
  for (int i = 0; i < narrow_count && flash->attention->queries <= TN_FEW_QUERIES; i++) {
    const tiling *t = &narrow_tilings[i];
    bool is_full = flash->attention->keys > t->keys / 2 && fits(flash, t, 4);
    if (offer(flash, t, is_full ? i : 2 * narrow_count - i)) best = t;
  }
  for (int i = 0; i < count; i++) {
    if (offer(flash, &tilings[i], 2 * narrow_count + 1 + count_drawbacks(flash, &tilings[i]) * count + i))
      best = &tilings[i];
  }
  return best;
}

static tn_gpu_code *write_tiling(const tn_flash *flash, const tiling *t) {
  tn_gpu_writer *writer = flash->writer;
  int threads = 32 * t->warps;
  tn_gpu_define(writer, "TN_STRIPS", t->strips);
  tn_gpu_define(writer, "TN_THREADS", threads);
  tn_gpu_define(writer, "TN_KEY_PITCH", pitch_bytes(flash, flash->head_dim));
  tn_gpu_define(writer, "TN_VALUE_PITCH", pitch_bytes(flash, flash->value_dim));
  tn_flash_add_strips(flash, tile_rows(t), t->keys);
  tn_gpu_add_file(writer, "attention_mma.cu", tn_embedded_attention_mma_cu);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, flash->arena);
  code->group_count = tn_flash_count_tiles(flash, tile_rows(t), t->keys);
  code->group_threads = threads;
  code->dynamic_shared_bytes = shared_bytes(flash, t);
  return code;
}

tn_gpu_code *tn_flash_write_mma(const tn_flash *flash) { return write_tiling(flash, choose_tiling(flash)); }
