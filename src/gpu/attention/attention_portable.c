/* The host's side of gpu/attention/attention_portable.cl. Its one tile fits the 32 KiB of shared memory that OpenCL
 * promises. */
#include "gpu/attention/attention_template.h"

extern const char tn_embedded_attention_portable_cl[];

enum { TILE_ROWS = 64, TILE_KEYS = 64, THREADS = 128 };

tn_gpu_code *tn_flash_write_portable(const tn_flash *flash) {
  tn_gpu_define(flash->writer, "TN_THREADS", THREADS);
  tn_flash_add_tiles(flash, TILE_ROWS, TILE_KEYS, 4);
  tn_gpu_add_file(flash->writer, "attention_portable.cl", tn_embedded_attention_portable_cl);

  tn_gpu_code *code = tn_gpu_writer_finish(flash->writer, flash->arena);
  code->group_count = tn_flash_count_tiles(flash, TILE_ROWS);
  code->group_threads = THREADS;
  return code;
}
