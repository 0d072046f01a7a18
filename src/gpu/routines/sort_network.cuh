/* Batcher's bitonic network on items in shared memory. An item is a rank and a place, which breaks ties and so makes
 * the sort stable. A thread takes eight items through three steps at a time, in registers.
 * Given: sort_keys.cuh; TN_THREADS. */

#if TN_KEY_BITS > 32
typedef struct {
  tn_u32 low, high, place;
} tn_item;

TN_DEVICE tn_item tn_item_of(tn_rank rank, tn_u32 place) {
  tn_item item = {(tn_u32)rank, (tn_u32)(rank >> 32), place};
  return item;
}

TN_DEVICE tn_u32 tn_place_of(tn_item item) { return item.place; }

TN_DEVICE bool tn_precedes(tn_item a, tn_item b) {
  return a.high != b.high ? a.high < b.high : ((tn_u64)a.low << 32 | a.place) < ((tn_u64)b.low << 32 | b.place);
}
#else
typedef tn_u64 tn_item;

TN_DEVICE tn_item tn_item_of(tn_rank rank, tn_u32 place) { return (tn_u64)rank << 32 | place; }
TN_DEVICE tn_u32 tn_place_of(tn_item item) { return (tn_u32)item; }
TN_DEVICE bool tn_precedes(tn_item a, tn_item b) { return a < b; }
#endif

TN_DEVICE tn_item tn_last_item(void) { return tn_item_of(TN_LAST_RANK, ~0u); }

/* Where an item lies. Whichever three bits a thread's items differ in, 16 neighbouring threads use every bank. */
TN_DEVICE int tn_slot(int item) { return item ^ (item >> 3 & 15); }

/* The steps from bit `top` - 1 down to bit `low`, on the items that differ from `first` in three bits from `low` up.
 * Those with a bit of `falling` in their number are put in falling order. */
TN_DEVICE void tn_exchange_items(TN_LOCAL tn_item *items, int first, int low, int top, int falling) {
  tn_item own[8];
  TN_UNROLL for (int i = 0; i < 8; i++) own[i] = items[tn_slot(first) ^ tn_slot(i << low)];
  TN_UNROLL for (int bit = 2; bit >= 0; bit--) {
    if (low + bit >= top) continue;
    TN_UNROLL for (int i = 0; i < 8; i++) {
      if (i >> bit & 1) continue;
      tn_item a = own[i], b = own[i | 1 << bit];
      bool swaps = tn_precedes(b, a) != (((first | i << low) & falling) != 0);
      own[i] = swaps ? b : a;
      own[i | 1 << bit] = swaps ? a : b;
    }
  }
  TN_UNROLL for (int i = 0; i < 8; i++) items[tn_slot(first) ^ tn_slot(i << low)] = own[i];
}

/* Sorts each run of 2^run_bits among `count` items, a multiple of 16. It starts and ends with a barrier. */
TN_DEVICE void tn_sort_items(TN_LOCAL tn_item *items, int count, int run_bits) {
  TN_BARRIER();
  for (int level = 1, top = 1; level <= run_bits; top = top > 3 ? top - 3 : ++level) {
    int low = top > 3 ? top - 3 : 0;
    TN_NO_UNROLL for (int task = TN_THREAD; task < count / 8; task += TN_THREADS) {
      int first = task >> low << (low + 3) | (task & ((1 << low) - 1));
      tn_exchange_items(items, first, low, top, level < run_bits ? 1 << level : 0);
    }
    TN_BARRIER();
  }
}
