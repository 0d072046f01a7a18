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
 * With ragged rows, a group's tiles start at its own first row. The rows of tiles from start / rows + group on are that
 * group's, which is always enough. Any that it does not need are empty.
 *
 * An operand is a sequence of contiguous lines, `a_stride` or `b_stride` elements apart. They run along K if
 * TN_A_K_MAJOR or TN_B_K_MAJOR is set, and along the result's rows or columns otherwise.
 * Given: those two; TN_INT8, TN_F8, TN_BF16, TN_F16, TN_F32 and TN_F64, one of which is set; TN_PATCHES (`a` is an
 * image); TN_A_COMPUTED and TN_B_COMPUTED; TN_RAGGED_ROWS and TN_RAGGED_K, with `bounds`. */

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
  tn_index m;                      /* where the rows that it may store end */
  tn_index first_k, k;             /* what it sums over */
} tn_tile;

TN_DEVICE tn_index tn_lesser(tn_index x, tn_index y) { return x < y ? x : y; }

#if TN_RAGGED_ROWS || TN_RAGGED_K
TN_DEVICE tn_index tn_group_start(const tn_args *args, tn_index group) { return (tn_index)args->bounds[2 * group]; }
TN_DEVICE tn_index tn_group_end(const tn_args *args, tn_index group) { return (tn_index)args->bounds[2 * group + 1]; }

TN_DEVICE void tn_place_in_group(const tn_args *args, tn_tile *tile, int rows) {
  const tn_index number = tile->row / rows;
  tn_index group = 0;
  for (tn_index end = args->size.batch2; end - group > 1;) {
    const tn_index middle = (group + end) / 2;
    if (tn_group_start(args, middle) / rows + middle <= number) {
      group = middle;
    } else {
      end = middle;
    }
  }
  tile->batch2 = group;
  tile->row = tn_group_start(args, group) % rows + (number - group) * rows;
  tile->m = tn_group_end(args, group);
}
#endif

TN_DEVICE bool tn_tile_is_empty(const tn_tile *tile) { return TN_RAGGED_ROWS && tile->row >= tile->m; }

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
  tile.m = args->size.m;
  tile.first_k = 0;
  tile.k = args->size.k;
#if TN_RAGGED_ROWS
  tn_place_in_group(args, &tile, rows);
#elif TN_RAGGED_K
  tile.first_k = tn_group_start(args, tile.batch);
  tile.k = tn_group_end(args, tile.batch) - tile.first_k;
#endif
  return tile;
}

/* Where the tile's part of each operand starts. One that a load hook computes has only a batch. */
TN_DEVICE tn_index tn_tile_operand_batch(const tn_tile *tile) { return TN_RAGGED_ROWS ? tile->batch2 : tile->batch; }

#if !TN_A_COMPUTED
TN_DEVICE const TN_GLOBAL tn_element *tn_tile_a(const tn_args *args, const tn_tile *tile) {
  return (const TN_GLOBAL tn_element *)args->a +
         (args->size.a_offset + tile->batch0 * args->size.a_batch0 + tile->batch1 * args->size.a_batch1 +
          tile->batch2 * args->size.a_batch2 + tile->row * (TN_A_K_MAJOR ? args->size.a_stride : 1) +
          tile->first_k * args->size.a_stride);
}
#endif

#if !TN_B_COMPUTED
TN_DEVICE const TN_GLOBAL tn_element *tn_tile_b(const tn_args *args, const tn_tile *tile) {
  return (const TN_GLOBAL tn_element *)args->b +
         (args->size.b_offset + tile->batch0 * args->size.b_batch0 + tile->batch1 * args->size.b_batch1 +
          tile->batch2 * args->size.b_batch2 + tile->col * (TN_B_K_MAJOR ? args->size.b_stride : 1) +
          tile->first_k * args->size.b_stride);
}
#endif

TN_DEVICE tn_sum tn_sum_from_element(tn_element x) {
#if TN_BF16
  return tn_f32_from_bf16(x);
#elif TN_F16
  return tn_f32_from_f16(x);
#else
  return x;
#endif
}
