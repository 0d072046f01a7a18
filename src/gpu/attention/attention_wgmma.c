/* The host's side of gpu/attention/attention_wgmma.cu: picks the fastest tile that fits the registers and shared
 * memory, and describes the operands to TMA. */
#include "base/numbers.h"
#include "gpu/attention/attention_template.h"

extern const char tn_embedded_ptx_sm90_cuh[], tn_embedded_attention_wgmma_cu[];

enum { PANEL_COLS = 64, WORKER_ROWS = 64, BOOKKEEPING_BYTES = 256, MIN_STAGES = 2, MAX_STAGES = 4 };
enum { GROUP_REGISTERS = 512 }; /* for a thread of each warp group together */

typedef struct {
  int workers, keys;
  double efficiency; /* its speed against the best tile's, where both fill the device */
} tiling;

/* Measured on an H200. The last one fits every head dimension. */
static const tiling tilings[] = {{3, 128, 1.0}, {2, 192, 0.95}, {2, 128, 0.87}, {3, 64, 0.78},
                                 {2, 64, 0.66}, {1, 128, 0.55}, {1, 64, 0.43}};

typedef struct {
  int query_stages, stages;
} rings;

static int tile_rows(const tiling *t) { return t->workers * WORKER_ROWS; }
static int line_bytes(int cols) { return (int)tn_ceil_div(cols, PANEL_COLS) * TN_TMA_LINE_BYTES; }

static int shared_bytes(const tn_flash *flash, const tiling *t, rings r) {
  int head_bytes = line_bytes(flash->head_dim), value_bytes = line_bytes(flash->value_dim);
  return r.query_stages * tile_rows(t) * (head_bytes + flash->sums_ds * value_bytes) +
         r.stages * t->keys * (head_bytes + value_bytes + flash->is_exchanged * TN_FLASH_STATISTICS_BYTES) +
         4 * t->workers * TN_FLASH_STAGING_BYTES + BOOKKEEPING_BYTES;
}

static bool has_room(const tn_flash *flash, const tiling *t, rings r) {
  return shared_bytes(flash, t, r) <= flash->target->shared_bytes;
}

/* A second slot of queries comes first: without it every tile starts with a wait for memory. */
static rings divide_shared_memory(const tn_flash *flash, const tiling *t) {
  rings r = {has_room(flash, t, (rings){2, MIN_STAGES}) ? 2 : 1, MIN_STAGES};
  while (r.stages < MAX_STAGES && has_room(flash, t, (rings){r.query_stages, r.stages + 1})) r.stages++;
  return r;
}

/* Of a thread. The loader needs more for each thing that it must do to find a tile. A lone worker leaves them even. */
static int loader_registers(const tn_flash *flash, const tiling *t) {
  const tn_attention *attention = flash->attention;
  int chores = attention->has_ranges + (attention->summed_batches > 1) + (attention->key_parts > 1 || flash->keeps_ds);
  if (chores == 0) chores = flash->is_exchanged && attention->has_hook;
  return t->workers == 1 ? 0 : t->workers == 3 ? 32 : 24 + 16 * chores;
}

static int worker_registers(const tn_flash *flash, const tiling *t) {
  return t->workers == 1 ? 0 : (GROUP_REGISTERS - loader_registers(flash, t)) / t->workers / 8 * 8;
}

/* A worker holds scores, sums and either weights or their gradients at once. A hook needs room for what it loads, the
 * more so across a bias's rows. A second term or a kept dS needs some for more scores. */
static bool fits(const tn_flash *flash, const tiling *t) {
  int registers =
      t->keys / 2 + t->keys / (flash->sums_ds ? 2 : 4) + flash->terms * tn_flash_cols(flash, t->keys) / 2 + 32;
  if (flash->attention->has_hook) registers += flash->is_exchanged && flash->sums_ds ? t->keys / 2 : 32;
  if (flash->terms == 2 || flash->keeps_ds) registers += t->keys / 4 - 8;
  return registers <= (t->workers == 1 ? 255 : worker_registers(flash, t)) &&
         has_room(flash, t, (rings){1, MIN_STAGES});
}

static double estimate_time(const tn_flash *flash, const tiling *t) {
  const tn_attention *attention = flash->attention;
  int64_t rounds = tn_ceil_div(tn_flash_count_tiles(flash, tile_rows(t), t->keys), flash->target->unit_count);
  int64_t keys = tn_min(attention->keys, attention->band_last - attention->band_first + tile_rows(t));
  keys = flash->keeps_ds ? t->keys : tn_ceil_div(keys, attention->key_parts);
  return (double)rounds * tile_rows(t) * (double)tn_round_up(keys, t->keys) / t->efficiency;
}

static const tiling *choose_tiling(const tn_flash *flash) {
  const tiling *last = &tilings[TN_COUNT_OF(tilings) - 1], *best = last;
  for (const tiling *t = tilings; t <= last; t++) {
    if ((t == last || fits(flash, t)) &&
        tn_gpu_offer_variant(flash->writer, estimate_time(flash, t), "wgmma:%dx%d", tile_rows(t), t->keys))
      best = t;
  }
  return best;
}

static void add_map(const tn_flash *flash, const char *name, const tn_gpu_operand *operand, int lines) {
  tn_tensor_map map = tn_gpu_operand_map(operand, lines);
  tn_gpu_add_tensor_map(flash->writer, name, &map);
}

static tn_gpu_code *write_tiling(const tn_flash *flash, const tiling *t, rings r) {
  tn_gpu_writer *writer = flash->writer;
  int64_t tiles = tn_flash_count_tiles(flash, tile_rows(t), t->keys);
  tn_gpu_define(writer, "TN_QUERY_STAGES", r.query_stages);
  tn_gpu_define(writer, "TN_STAGES", r.stages);
  tn_gpu_define(writer, "TN_WORKER_REGISTERS", worker_registers(flash, t));
  tn_gpu_define(writer, "TN_LOADER_REGISTERS", loader_registers(flash, t));
  int cols = tn_flash_cols(flash, t->keys), last_cols = cols % PANEL_COLS;
  tn_gpu_define(writer, "TN_WGMMA_WIDTHS", 1 << t->keys / 32);
  tn_gpu_define(writer, "TN_FRAGMENT_WIDTHS", 1 << (cols - last_cols) / 32 | (last_cols > 0) << 1);
  tn_gpu_add_size(writer, "tile_count", tiles);
  add_map(flash, "q_map", &flash->q, tile_rows(t));
  if (flash->sums_ds) add_map(flash, "u_map", &flash->u, tile_rows(t));
  add_map(flash, "k_map", &flash->k, t->keys);
  add_map(flash, "v_map", &flash->v, t->keys);
  tn_flash_add_strips(flash, tile_rows(t), t->keys);
  tn_gpu_add_file(writer, "ptx_sm90.cuh", tn_embedded_ptx_sm90_cuh);
  tn_gpu_add_file(writer, "attention_wgmma.cu", tn_embedded_attention_wgmma_cu);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, flash->arena);
  code->group_count = tn_min(tiles, flash->target->unit_count);
  code->group_threads = 128 * (t->workers + 1);
  code->dynamic_shared_bytes = shared_bytes(flash, t, r);
  return code;
}

tn_gpu_code *tn_flash_write_wgmma(const tn_flash *flash) {
  const tiling *best = choose_tiling(flash);
  return write_tiling(flash, best, divide_shared_memory(flash, best));
}
