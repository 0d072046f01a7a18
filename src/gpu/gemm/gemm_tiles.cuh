/* How every matmul's template numbers its tiles and finds its operands.
 *
 * A result is cut into `row_tiles` by `col_tiles` tiles. They are numbered down the columns of a band of `band_tiles`
 * rows, then band by band, then batch by batch, so tiles that run together share their operands in the L2 cache:
 *
 *     0  2  4  6
 *     1  3  5  7
 *     8 10 12 14
 *     9 11 13 15
 *
 * An operand is a sequence of contiguous lines, `a_stride` or `b_stride` elements apart. They run along K if
 * TN_A_K_MAJOR or TN_B_K_MAJOR is set, and along the result's rows or columns otherwise.
 * Given: those two; TN_INT8, TN_F8, TN_BF16, TN_F16, TN_F32 and TN_F64, one of which is set; TN_PATCHES (`a` is an
 * image). */

#if TN_F64
typedef tn_f64 tn_element;
#elif TN_F32
typedef tn_f32 tn_element;
#elif TN_INT8 || TN_F8
typedef tn_u8 tn_element;
#else
typedef tn_u16 tn_element;
#endif

typedef struct {
  tn_index batch;
  tn_index batch0, batch1, batch2; /* the same, by dimension */
  tn_index row, col;               /* of the first element */
} tn_tile;

TN_DEVICE tn_index tn_lesser(tn_index x, tn_index y) { return x < y ? x : y; }

TN_DEVICE tn_tile tn_tile_at(const tn_args *args, tn_index number, int rows, int cols) {
  tn_index per_batch = args->size.row_tiles * args->size.col_tiles;
  tn_index per_band = args->size.band_tiles * args->size.col_tiles;
  tn_index in_batch = number % per_batch, in_band = in_batch % per_band;
  tn_index top = in_batch / per_band * args->size.band_tiles;
  tn_index height = tn_lesser(args->size.band_tiles, args->size.row_tiles - top);
  tn_tile tile;
  tile.batch = number / per_batch;
  tile.batch0 = tile.batch / args->size.batch2 / args->size.batch1;
  tile.batch1 = tile.batch / args->size.batch2 % args->size.batch1;
  tile.batch2 = tile.batch % args->size.batch2;
  tile.row = (top + in_band % height) * rows;
  tile.col = in_band / height * cols;
  return tile;
}

/* Where the tile's part of each operand starts. */
TN_DEVICE const TN_GLOBAL tn_element *tn_tile_a(const tn_args *args, const tn_tile *tile) {
  return (const TN_GLOBAL tn_element *)args->a +
         (args->size.a_offset + tile->batch0 * args->size.a_batch0 + tile->batch1 * args->size.a_batch1 +
          tile->batch2 * args->size.a_batch2 + tile->row * (TN_A_K_MAJOR ? args->size.a_stride : 1));
}

TN_DEVICE const TN_GLOBAL tn_element *tn_tile_b(const tn_args *args, const tn_tile *tile) {
  return (const TN_GLOBAL tn_element *)args->b +
         (args->size.b_offset + tile->batch0 * args->size.b_batch0 + tile->batch1 * args->size.b_batch1 +
          tile->batch2 * args->size.b_batch2 + tile->col * (TN_B_K_MAJOR ? args->size.b_stride : 1));
}

TN_DEVICE tn_sum tn_sum_from_element(tn_element x) {
#if TN_BF16
  return tn_f32_from_bf16(x);
#elif TN_F16
  return tn_f32_from_f16(x);
#else
  return x;
#endif
}
