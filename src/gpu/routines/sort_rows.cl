/* A group sorts as many short rows as fill its tile, each padded to a power of two, and then fetches the keys and the
 * payloads in their new order.
 * Given: sort_network.cuh; TN_TILE and TN_HAS_PAYLOAD; the buffers `keys`, `sorted_keys` and perhaps `payloads` and
 * `sorted_payloads`; the sizes `rows`, `length` and `span_bits`, the log of the padded length. */

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_item items[TN_TILE];
  int span_bits = (int)args.size.span_bits, length = (int)args.size.length;
  tn_index first_row = TN_GROUP * (TN_TILE >> span_bits), rows = args.size.rows - first_row;

  TN_UNROLL for (int i = 0; i < TN_TILE / TN_THREADS; i++) {
    int item = i * TN_THREADS + TN_THREAD, row = item >> span_bits, col = item & ((1 << span_bits) - 1);
    bool exists = row < rows && col < length;
    tn_key key = exists ? TN_KEYS(args.keys)[(first_row + row) * length + col] : 0;
    items[tn_slot(item)] = exists ? tn_item_of(tn_rank_of(key), col) : tn_last_item();
  }
  tn_sort_items(items, TN_TILE, span_bits);
  TN_UNROLL for (int i = 0; i < TN_TILE / TN_THREADS; i++) {
    int item = i * TN_THREADS + TN_THREAD, row = item >> span_bits, col = item & ((1 << span_bits) - 1);
    if (row >= rows || col >= length) continue;
    tn_index start = (first_row + row) * length, from = start + (tn_index)tn_place_of(items[tn_slot(item)]);
    TN_KEYS(args.sorted_keys)[start + col] = TN_KEYS(args.keys)[from];
#if TN_HAS_PAYLOAD
    TN_PAYLOADS(args.sorted_payloads)[start + col] = TN_PAYLOADS(args.payloads)[from];
#endif
  }
}
