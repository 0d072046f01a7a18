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
 * Given: TN_ROWS; TN_BF16, TN_F16 and TN_F32, one of which is set; the sizes that attention.c adds. */

#if TN_F32
typedef tn_f32 tn_element;
#else
typedef tn_u16 tn_element;
#endif

#define TN_MINUS_INFINITY tn_f32_from_bits(0xff800000)

typedef struct __attribute__((aligned(16))) {
  int batch, row;
  int first_key, end_key; /* the keys that any of its queries sees, and at least one */
} tn_tile;

TN_DEVICE tn_tile tn_tile_at(const tn_args *args, tn_u32 number) {
  const tn_u32 row_tiles = args->size.row_tiles, section_batches = args->size.section_batches;
  const int keys = args->size.keys;
  tn_u32 section = number / (section_batches * row_tiles), in_section = number % (section_batches * row_tiles);
  tn_u32 first_batch = section * section_batches;
  tn_u32 batches = tn_min_u32(section_batches, (tn_u32)args->size.batches - first_batch), rank = in_section / batches;
  tn_tile tile;
  tile.batch = first_batch + in_section % batches;
  tile.row = (section % 2 == args->size.reversed_parity ? row_tiles - 1 - rank : rank) * TN_ROWS;
  const int end_row = tn_min_i32(tile.row + TN_ROWS, args->size.queries);
  tile.first_key = tn_max_i32(tn_min_i32(tile.row + (int)args->size.band_first, keys - 1), 0);
  tile.end_key = tn_max_i32(tn_min_i32(end_row + (int)args->size.band_last, keys), tile.first_key + 1);
  return tile;
}

/* A batch by dimension, outermost first. */
typedef struct {
  int x, y, z;
} tn_batch;

TN_DEVICE tn_batch tn_tile_batch(const tn_args *args, const tn_tile *tile) {
  const tn_u32 number = tile->batch, batch1 = args->size.batch1, batch2 = args->size.batch2;
  const tn_batch batch = {(int)(number / batch2 / batch1), (int)(number / batch2 % batch1), (int)(number % batch2)};
  return batch;
}

/* Where a batch of the operand q, k, u or v starts. */
#define TN_ORIGIN(args, name, batch)                                                     \
  ((args)->name + ((args)->size.name##_offset + (batch).x * (args)->size.name##_batch0 + \
                   (batch).y * (args)->size.name##_batch1 + (batch).z * (args)->size.name##_batch2))
