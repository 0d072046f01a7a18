/* The host's side of gpu/attention/attention_portable.cl. Its tile fits the 32 KiB of shared memory that OpenCL
 * promises. */
#include "gpu/attention/attention_template.h"

extern const char tn_embedded_attention_portable_cl[];

enum { TILE_ROWS = 64, TILE_KEYS = 64, THREADS_PER_ROW = 2 };

tn_gpu_code *tn_flash_write_portable(const tn_flash *flash) {
  int rows = flash->attention->queries <= TN_FEW_QUERIES ? TN_FEW_QUERIES : TILE_ROWS;
  bool lacks_registers =
      flash->is_gradient && (flash->attention->has_dropout || (flash->attention->has_hook && flash->terms == 2));
  int keys = lacks_registers ? TILE_KEYS / 2 : TILE_KEYS;
  tn_gpu_define(flash->writer, "TN_THREADS", (int64_t)THREADS_PER_ROW * rows);
  tn_flash_add_tiles(flash, rows, keys, 4);
  tn_gpu_add_file(flash->writer, "attention_portable.cl", tn_embedded_attention_portable_cl);

  tn_gpu_code *code = tn_gpu_writer_finish(flash->writer, flash->arena);
  code->group_count = tn_flash_count_tiles(flash, rows, keys);
  code->group_threads = THREADS_PER_ROW * rows;
  return code;
}
