/* Takes an attention, describes its operands and its tiles as the templates see them, and hands it to the target's
 * template. Lengths, strides, the band and the scale reach a kernel at run time, so attentions that agree in type,
 * head dimensions, hooks and tile share one. */
#include "gpu/attention/attention.h"

#include <assert.h>

#include "base/numbers.h"
#include "gpu/attention/attention_template.h"

extern const char tn_embedded_ptx_sm80_cuh[], tn_embedded_attention_tiles_cuh[], tn_embedded_attention_softmax_cuh[],
    tn_embedded_attention_strip_cuh[];

/* Kernels count queries, keys and tiles in 32 bits, and add up to three such numbers. */
enum { MAX_COUNT = 1 << 29 };

/* A hook finds the addresses for so many keys at once. They have a word of a packed mask. */
enum { RUN_KEYS = 32 };

static const double LOG2_E = 1.4426950408889634;

static int64_t f32_bits(double number) { return (int64_t)tn_dtype_encode(TN_F32, number); }

static void add_problem(const tn_flash *flash) {
  tn_gpu_writer *writer = flash->writer;
  const tn_attention *attention = flash->attention;
  tn_gpu_define(writer, "TN_BF16", attention->dtype == TN_BF16);
  tn_gpu_define(writer, "TN_F16", attention->dtype == TN_F16);
  tn_gpu_define(writer, "TN_F32", attention->dtype == TN_F32);
  tn_gpu_define(writer, "TN_F64", false);
  tn_gpu_define(writer, "TN_HEAD_DIM", flash->head_dim);
  tn_gpu_define(writer, "TN_VALUE_DIM", flash->value_dim);
  tn_gpu_define(writer, "TN_USES_MATRIX_UNIT", tn_attention_uses_matrix_unit(flash->target, attention));
  tn_gpu_define(writer, "TN_HAS_DROPOUT", attention->has_dropout);
  tn_gpu_define(writer, "TN_HAS_RANGES", attention->has_ranges);
  tn_gpu_define(writer, "TN_SPLITS_KEYS", attention->key_parts > 1);
  tn_gpu_define(writer, "TN_SUMS_BATCHES", attention->summed_batches > 1);
  tn_gpu_define(writer, "TN_KEEPS_DS", flash->keeps_ds);
  tn_gpu_define(writer, "TN_TERMS", flash->terms);
  tn_gpu_define(writer, "TN_HAS_HOOK", attention->has_hook);
  tn_gpu_define(writer, "TN_HAS_STATISTICS", attention->has_statistics);
  tn_gpu_define(writer, "TN_IS_GRADIENT", flash->is_gradient);
  tn_gpu_define(writer, "TN_IS_EXCHANGED", flash->is_exchanged);
  tn_gpu_define(writer, "TN_SUMS_DS", flash->sums_ds);
  tn_gpu_add_size(writer, "queries", attention->queries);
  tn_gpu_add_size(writer, "keys", attention->keys);
  tn_gpu_add_size(writer, "head_dim", attention->head_dim);
  tn_gpu_add_size(writer, "value_dim", attention->value_dim);
  tn_gpu_add_size(writer, "summed_batches", attention->summed_batches);
  tn_gpu_add_size(writer, "summed_stride", attention->summed_stride);
  tn_gpu_add_size(writer, "batches", flash->batches);
  tn_gpu_add_size(writer, "batch1", attention->batch[1]);
  tn_gpu_add_size(writer, "batch2", attention->batch[2]);
  tn_gpu_add_size(writer, "band_first", tn_max(attention->band_first, -attention->queries));
  tn_gpu_add_size(writer, "band_last", tn_min(attention->band_last, attention->keys));
  tn_gpu_add_size(writer, "exp2_scale_bits", f32_bits(attention->scale * LOG2_E));
  tn_gpu_add_operand(writer, "q", &flash->q);
  tn_gpu_add_operand(writer, "k", &flash->k);
  tn_gpu_add_operand(writer, "v", &flash->v);
  if (attention->has_statistics) tn_gpu_name_buffer(writer, "statistics", attention->statistics);
  if (attention->has_ranges) {
    tn_gpu_operand ranges =
        tn_gpu_describe_operand(&attention->ranges, TN_I32, attention->batch,
                                tn_ceil_div(attention->queries, TN_RANGE_ROWS), TN_RANGE_BOUNDS, true);
    tn_gpu_add_operand(writer, "ranges", &ranges);
    tn_gpu_define(writer, "TN_RANGE_ROWS", TN_RANGE_ROWS);
  }
  if (!flash->sums_ds) return;
  tn_gpu_add_operand(writer, "u", &flash->u);
  tn_gpu_add_size(writer, "ds_scale_bits", f32_bits(attention->ds_scale));
}

static int64_t count_visible_keys(const tn_attention *attention, int64_t query) {
  return tn_min(query + attention->band_last + 1, attention->keys) - tn_max(query + attention->band_first, 0);
}

/* A longer section evens out the work better. But memory keeps up only while about eight of the tiles that run
 * together share their keys, or else while a section lasts just a few rounds. Ranges are expected to be
 * causal, as most are. */
static void add_order(const tn_flash *flash, int64_t row_tiles) {
  const tn_attention *attention = flash->attention;
  int64_t first_work = count_visible_keys(attention, 0);
  int64_t last_work = count_visible_keys(attention, attention->queries - 1);
  if (attention->has_ranges) *(flash->is_exchanged ? &last_work : &first_work) = 0;
  int64_t units = flash->target->unit_count;
  int64_t wanted_batches = first_work == last_work ? 1 : tn_max(units / 8, tn_ceil_div(6 * units, row_tiles));
  int64_t section_batches = tn_ceil_div(flash->batches, tn_ceil_div(flash->batches, wanted_batches));
  int64_t last_section = (flash->batches - 1) / section_batches;
  tn_gpu_add_size(flash->writer, "row_tiles", row_tiles);
  tn_gpu_add_size(flash->writer, "section_batches", section_batches);
  tn_gpu_add_size(flash->writer, "reversed_parity", (last_section + (first_work > last_work)) % 2);
}

static int64_t count_key_parts(const tn_flash *flash, int keys) {
  return flash->keeps_ds ? tn_ceil_div(flash->attention->keys, keys) : flash->attention->key_parts;
}

int64_t tn_flash_count_tiles(const tn_flash *flash, int rows, int keys) {
  return flash->batches * tn_ceil_div(flash->attention->queries, rows) * count_key_parts(flash, keys);
}

int tn_flash_cols(const tn_flash *flash, int keys) {
  return flash->keeps_ds ? keys : flash->sums_ds ? flash->head_dim : flash->value_dim;
}

static void add_tiles(const tn_flash *flash, int rows, int keys, int max_epilogue_width, int run_keys) {
  tn_gpu_writer *writer = flash->writer;
  add_problem(flash);
  add_order(flash, tn_ceil_div(flash->attention->queries, rows));
  tn_gpu_define(writer, "TN_ROWS", rows);
  tn_gpu_define(writer, "TN_KEYS", keys);
  tn_gpu_define(writer, "TN_COLS", tn_flash_cols(flash, keys));
  tn_gpu_add_size(writer, "key_parts", count_key_parts(flash, keys));
  tn_gpu_define(writer, "TN_RUN_KEYS", run_keys);
  int lane_keys = run_keys > 1 && !flash->is_exchanged ? 2 : 1;
  tn_gpu_define(writer, "TN_LANE_KEYS", lane_keys);
  if (flash->attention->has_hook) tn_gpu_add_score_hook(writer, run_keys, lane_keys);
  tn_gpu_add_epilogue(writer, max_epilogue_width);
  tn_gpu_add_file(writer, "attention_tiles.cuh", tn_embedded_attention_tiles_cuh);
  tn_gpu_add_file(writer, "attention_softmax.cuh", tn_embedded_attention_softmax_cuh);
}

void tn_flash_add_tiles(const tn_flash *flash, int rows, int keys, int max_epilogue_width) {
  add_tiles(flash, rows, keys, max_epilogue_width, 1);
}

void tn_flash_add_strips(const tn_flash *flash, int rows, int keys) {
  tn_gpu_writer *writer = flash->writer;
  const tn_attention *attention = flash->attention;
  bool has_runs = flash->is_exchanged ? attention->queries % RUN_KEYS == 0
                                      : attention->keys % RUN_KEYS == 0 && keys % RUN_KEYS == 0;
  add_tiles(flash, rows, keys, 8, attention->has_hook && has_runs ? RUN_KEYS : 1);
  tn_gpu_define(writer, "TN_STAGING_COLS", TN_FLASH_STAGING_COLS);
  tn_gpu_define(writer, "TN_STAGING_PITCH", TN_FLASH_STAGING_PITCH_BYTES);
  tn_gpu_add_file(writer, "ptx_sm80.cuh", tn_embedded_ptx_sm80_cuh);
  tn_gpu_add_file(writer, "attention_strip.cuh", tn_embedded_attention_strip_cuh);
}

tn_gpu_code *tn_gpu_write_attention(tn_gpu_writer *writer, const tn_target *target, const tn_attention *attention,
                                    tn_arena *arena) {
  assert(tn_attention_is_supported(target, attention));
  bool is_exchanged = tn_attention_sums_over_queries(attention->result);
  bool sums_ds = tn_attention_sums_ds(attention->result);
  const tn_attention seen = tn_attention_by_rows(attention);
  int terms = seen.result == TN_KEY_VALUE_GRADIENT ? 2 : 1;
  int head_dim = (int)tn_round_up(seen.head_dim, sums_ds ? TN_FLASH_STAGING_COLS : 16);
  int value_dim = (int)tn_round_up(seen.value_dim, sums_ds && terms == 1 ? 16 : TN_FLASH_STAGING_COLS);
  const tn_flash flash = {
      .writer = writer,
      .arena = arena,
      .target = target,
      .attention = &seen,
      .batches = tn_ints_product((tn_ints){seen.batch, TN_MAX_BATCH_DIMS}) / seen.summed_batches,
      .element_bytes = tn_dtype_bytes(seen.dtype),
      .is_gradient = seen.result != TN_ATTENTION_OUTPUT,
      .is_exchanged = is_exchanged,
      .sums_ds = sums_ds,
      .keeps_ds = seen.result == TN_SCORE_GRADIENT,
      .terms = terms,
      .head_dim = head_dim,
      .value_dim = value_dim,
      .q = tn_gpu_describe_operand(&seen.q, seen.dtype, seen.batch, seen.queries, seen.head_dim, true),
      .k = tn_gpu_describe_operand(&seen.k, seen.dtype, seen.batch, seen.keys, seen.head_dim, true),
      .v = tn_gpu_describe_operand(&seen.v, seen.dtype, seen.batch, seen.value_dim, seen.keys, false),
      .u = tn_gpu_describe_operand(&seen.u, seen.dtype, seen.batch, seen.value_dim, seen.queries, false),
  };
  if (tn_max(tn_max(seen.queries, seen.keys), tn_flash_count_tiles(&flash, 16, 16) * seen.summed_batches) > MAX_COUNT) {
    tn_arena_fail(arena, TN_UNIMPLEMENTED,
                  "an attention of %lld batches, %lld queries and %lld keys is too large for one launch; split it",
                  (long long)flash.batches, (long long)attention->queries, (long long)attention->keys);
  }
  if (!tn_attention_uses_matrix_unit(target, attention)) return tn_flash_write_portable(&flash);
  if (target->dialect == TN_DIALECT_HIP) return tn_flash_write_amd(&flash);
  /* wgmma cannot transpose tf32, which the last matmul needs, and has no fewer than 64 rows. */
  bool uses_wgmma =
      target->matrix_unit == TN_MATRIX_UNIT_WGMMA && seen.dtype != TN_F32 && seen.queries > TN_FEW_QUERIES;
  return uses_wgmma ? tn_flash_write_wgmma(&flash) : tn_flash_write_mma(&flash);
}
