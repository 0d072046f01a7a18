/* Scans along rows. A group walks a chunk of a long row a tile at a time, or takes as many short rows as fill a tile.
 * The tile moves through shared memory, so that global accesses are coalesced however the rows are aligned, while each
 * thread scans TN_ITEMS neighbours.
 * Given: scan.cuh and scan_threads.cuh; TN_ITEMS, TN_TILE_BITS and TN_RESIDENTS; TN_ROW_FILLS_TILE, or else the size
 * `span_bits`, the log of a row's share of the tile. */

#define TN_TILE (TN_THREADS * TN_ITEMS)

TN_DEVICE int tn_slot(int item) { return item + (int)((tn_u32)item / (128 / sizeof(tn_total))); }

TN_DEVICE int tn_row_of(int item, int span_bits) { return TN_ROW_FILLS_TILE ? 0 : item >> span_bits; }

TN_RESIDENT_KERNEL(TN_THREADS, TN_RESIDENTS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_total tile[TN_TILE + TN_TILE / 16], totals[2 * TN_THREADS];
  int span_bits = TN_ROW_FILLS_TILE ? TN_TILE_BITS : (int)args.size.span_bits;
  int span = 1 << span_bits, team = span / TN_ITEMS;
  tn_index first_row = TN_GROUP / args.size.chunks * (TN_TILE >> span_bits), number = TN_GROUP % args.size.chunks;
  tn_index rows = args.size.outer - first_row, length = args.size.length;
  tn_chunk chunk = tn_chunk_at(&args, number);
  tn_total carry = tn_carry_into(&args, first_row + TN_THREAD / team, number, 0);

  for (tn_index left = chunk.count, at = first_row * length + chunk.first; left > 0; left -= span) {
    tn_total values[TN_ITEMS];
    TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) {
      int item = i * TN_THREADS + TN_THREAD, row = tn_row_of(item, span_bits), col = item - row * span;
      values[i] = tn_identity();
      if (row < rows && col < left) values[i] = tn_widen(args.in[at + row * length + col * TN_DIRECTION]);
    }
    TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) tile[tn_slot(i * TN_THREADS + TN_THREAD)] = values[i];
    TN_BARRIER();

    TN_LOCAL tn_total *own = tile + tn_slot(TN_THREAD * TN_ITEMS);
    values[0] = own[0];
    TN_UNROLL for (int i = 1; i < TN_ITEMS; i++) values[i] = tn_combine(values[i - 1], own[i]);
    tn_scan_threads(totals, values[TN_ITEMS - 1], team);
    tn_total before = TN_THREAD & (team - 1) ? tn_combine(carry, totals[TN_THREAD - 1]) : carry;
    carry = tn_combine(carry, totals[TN_THREAD | (team - 1)]);
    TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) own[i] = tn_combine(before, values[i]);
    TN_BARRIER();

    TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) {
      int item = i * TN_THREADS + TN_THREAD, row = tn_row_of(item, span_bits), col = item - row * span;
      if (row < rows && col < left) args.out[at + row * length + col * TN_DIRECTION] = tn_narrow(tile[tn_slot(item)]);
    }
    if (!TN_ROW_FILLS_TILE) break;
    at += span * TN_DIRECTION;
  }
}
