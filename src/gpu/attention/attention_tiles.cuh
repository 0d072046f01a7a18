/* How attention's templates number their tiles. A tile is TN_ROWS queries of one batch.
 *
 * Under a band, tiles differ in work. Batches are then taken in sections, which are small enough to share their keys
 * in the L2 cache, and a section's tiles are sorted by row. Sections run up and down in turn, so that tiles with near
 * numbers have similar work, and the lightest come last:
 *
 *             batch  0  1   2  3
 *     first rows     0  1  10 11
 *                    2  3   8  9
 *     last rows      4  5   6  7
 *
 * A gradient's kernel has the same form (TN_IS_GRADIENT). For the keys' and the values' (TN_IS_EXCHANGED), what it
 * calls queries are the attention's keys and the other way round, and u and v have traded places too.
 *
 * Tiles with neighbouring numbers may share out a row's keys (TN_SPLITS_KEYS, TN_KEEPS_DS). Where batches are added up
 * (TN_SUMS_BATCHES), one number stands for a tile in each, and those members have one set of sums.
 *
 * Given: TN_ROWS, TN_KEYS; TN_RUN_KEYS (of the hooks); TN_HAS_RANGES; TN_BF16, TN_F16 and TN_F32, one of which is set;
 * the sizes that attention.c adds. */

#if TN_F32
typedef tn_f32 tn_element;
#else
typedef tn_u16 tn_element;
#endif

#define TN_MINUS_INFINITY tn_f32_from_bits(0xff800000)

#define TN_HAS_PARTS (TN_SPLITS_KEYS || TN_KEEPS_DS)

typedef struct __attribute__((aligned(16))) {
  int batch, row;
  int first_key, end_key; /* the keys that any of its queries sees, and at least one */
#if TN_HAS_RANGES
  int first_clear, end_clear; /* those that all of its queries see */
#endif
#if TN_HAS_PARTS || TN_SUMS_BATCHES
  int sums_batch;
  int is_spare; /* a part that no keys were left for. It takes a step all the same, which counts for nothing. */
#endif
} tn_tile;

/* A batch by dimension, outermost first. */
typedef struct {
  int x, y, z;
} tn_batch;

TN_DEVICE tn_batch tn_tile_batch(const tn_args *args, const tn_tile *tile) {
  const tn_u32 number = tile->batch, batch1 = args->size.batch1, batch2 = args->size.batch2;
  const tn_batch batch = {(int)(number / batch2 / batch1), (int)(number / batch2 % batch1), (int)(number % batch2)};
  return batch;
}

/* Where a batch of the operand q, k, u, v or ranges starts. */
#define TN_ORIGIN(args, name, batch)                                                     \
  ((args)->name + ((args)->size.name##_offset + (batch).x * (args)->size.name##_batch0 + \
                   (batch).y * (args)->size.name##_batch1 + (batch).z * (args)->size.name##_batch2))

#if TN_HAS_RANGES
typedef struct __attribute__((aligned(16))) {
  int first, end, first_clear, end_clear;
} tn_range;
#endif

TN_DEVICE void tn_tile_find_keys(const tn_args *args, tn_tile *tile) {
  const int keys = args->size.keys, end_row = tn_min_i32(tile->row + TN_ROWS, args->size.queries);
#if TN_HAS_RANGES
  const tn_batch batch = tn_tile_batch(args, tile);
  int first = keys, end = 0;
  tile->end_clear = keys;
  TN_UNROLL for (int row = 0; row < TN_ROWS; row += TN_RANGE_ROWS) {
    const tn_index block = (tn_u32)tn_min_i32(tile->row + row, end_row - 1) / TN_RANGE_ROWS;
    const tn_range range =
        *(const TN_GLOBAL tn_range *)(TN_ORIGIN(args, ranges, batch) + block * args->size.ranges_stride);
    first = tn_min_i32(first, range.first);
    end = tn_max_i32(end, range.end);
    tile->first_clear = tn_max_i32(tile->first_clear, range.first_clear);
    tile->end_clear = tn_min_i32(tile->end_clear, range.end_clear);
  }
#else
  const int first = tile->row + (int)args->size.band_first, end = end_row + (int)args->size.band_last;
#endif
  tile->first_key = tn_max_i32(tn_min_i32(first, keys - 1), 0);
  if (!TN_IS_EXCHANGED) tile->first_key &= -TN_RUN_KEYS;
  tile->end_key = tn_max_i32(tn_min_i32(end, keys), tile->first_key + 1);
}

#if TN_HAS_PARTS
/* Parts are whole steps, so none sees another's keys. */
TN_DEVICE void tn_tile_take_part(const tn_args *args, tn_tile *tile, int part) {
  const tn_u32 round_keys = (tn_u32)args->size.key_parts * TN_KEYS;
  const int share = ((tn_u32)(tile->end_key - tile->first_key) + round_keys - 1) / round_keys * TN_KEYS;
  const int first = tile->first_key + part * share;
  tile->is_spare = first >= tile->end_key;
  tile->end_key = tile->is_spare ? tile->first_key + 1 : tn_min_i32(first + share, tile->end_key);
  if (!tile->is_spare) tile->first_key = first;
  if (TN_SPLITS_KEYS) tile->sums_batch += part * (int)args->size.batches;
}
#endif

TN_DEVICE int tn_member_count(const tn_args *args) { return TN_SUMS_BATCHES ? args->size.summed_batches : 1; }

/* All but its keys, which may take reading memory. */
TN_DEVICE tn_tile tn_tile_place(const tn_args *args, tn_u32 whole_number, int member) {
  const tn_u32 number = whole_number / (TN_HAS_PARTS ? (tn_u32)args->size.key_parts : 1);
  const tn_u32 row_tiles = args->size.row_tiles, section_batches = args->size.section_batches;
  tn_u32 section = number / (section_batches * row_tiles), in_section = number % (section_batches * row_tiles);
  tn_u32 first_batch = section * section_batches;
  tn_u32 batches = tn_min_u32(section_batches, (tn_u32)args->size.batches - first_batch), rank = in_section / batches;
  const tn_u32 batch = first_batch + in_section % batches, stride = TN_SUMS_BATCHES ? args->size.summed_stride : 1;
  tn_tile tile = {0};
  tile.batch = (batch / stride * tn_member_count(args) + member) * stride + batch % stride;
  tile.row = (section % 2 == args->size.reversed_parity ? row_tiles - 1 - rank : rank) * TN_ROWS;
#if TN_HAS_PARTS || TN_SUMS_BATCHES
  tile.sums_batch = batch;
#endif
  return tile;
}

TN_DEVICE tn_tile tn_tile_complete(const tn_args *args, tn_tile tile, tn_u32 whole_number) {
  tn_tile_find_keys(args, &tile);
#if TN_HAS_PARTS
  tn_tile_take_part(args, &tile, whole_number % (tn_u32)args->size.key_parts);
#endif
  return tile;
}

TN_DEVICE tn_tile tn_tile_at(const tn_args *args, tn_u32 whole_number, int member) {
  return tn_tile_complete(args, tn_tile_place(args, whole_number, member), whole_number);
}

/* Whether all the keys of the step that starts at `key` exist, and the hook may skip its masks. */
TN_DEVICE bool tn_step_is_clear(const tn_args *args, const tn_tile *tile, int key) {
#if TN_HAS_RANGES
  return key >= tile->first_clear && key + TN_KEYS <= tile->end_clear;
#else
  return key + TN_KEYS <= args->size.keys;
#endif
}

/* Where the epilogue sees a term's sums. */
typedef struct {
  int batch, first_col, end_col;
} tn_destination;

TN_DEVICE tn_destination tn_tile_destination(const tn_args *args, const tn_tile *tile, int term) {
  const int cols = TN_SUMS_DS ? args->size.head_dim : args->size.value_dim;
  tn_destination to = {tile->batch, TN_KEEPS_DS ? tile->first_key : term * cols,
                       TN_KEEPS_DS ? tile->end_key : (term + 1) * cols};
#if TN_SPLITS_KEYS || TN_SUMS_BATCHES
  to.batch = tile->sums_batch;
#endif
  return to;
}
