/* A group finds the first k of one part of a row. Histograms fix the leading bits of the kth item, rank first and then
 * place, until few enough items can come before it to be sorted in shared memory. One histogram usually does. Atomics
 * gather those items in any order, but no two are equal, so the result is always the same.
 * Given: sort_network.cuh and scan_threads.cuh; TN_TILE, which is at least k; TN_BIN_BITS; TN_HAS_PAYLOAD; the buffers
 * `keys`, `first_keys`, `places` and perhaps `payloads`; the sizes `length`, `place_bits`, `parts` and `k`. */

#define TN_BINS (1 << TN_BIN_BITS)
#define TN_OWN_BINS (TN_BINS / TN_THREADS)
#define TN_LOADS 8 /* that a thread has in flight */

/* The bits of the kth item that are known, and which those are. */
typedef struct {
  tn_rank rank, rank_mask;
  tn_u32 place, place_mask;
} tn_bound;

TN_DEVICE void tn_load_ranks(const TN_GLOBAL tn_key *keys, tn_u32 first, tn_u32 end, tn_rank *ranks) {
  TN_UNROLL for (int i = 0; i < TN_LOADS; i++) ranks[i] =
      first + i * TN_THREADS < end ? keys[first + i * TN_THREADS] : 0;
  TN_UNROLL for (int i = 0; i < TN_LOADS; i++) ranks[i] = tn_rank_of(ranks[i]);
}

/* Counts the items that agree with the bound, by their bits from `shift` up in the place or else the rank. */
TN_DEVICE void tn_fill_bins(const TN_GLOBAL tn_key *keys, tn_u32 begin, tn_u32 end, tn_bound bound, bool by_place,
                            int shift, TN_LOCAL tn_i32 *bins) {
  TN_UNROLL for (int i = 0; i < TN_OWN_BINS; i++) bins[i * TN_THREADS + TN_THREAD] = 0;
  TN_BARRIER();
  TN_NO_UNROLL for (tn_u32 first = begin + TN_THREAD; first < end; first += TN_LOADS * TN_THREADS) {
    tn_rank ranks[TN_LOADS];
    tn_load_ranks(keys, first, end, ranks);
    TN_UNROLL for (int i = 0; i < TN_LOADS; i++) {
      tn_u32 place = first + i * TN_THREADS;
      if (place < end && (ranks[i] & bound.rank_mask) == bound.rank && (place & bound.place_mask) == bound.place) {
        tn_count_one(&bins[(tn_u32)((by_place ? place : ranks[i]) >> shift) % TN_BINS]);
      }
    }
  }
  TN_BARRIER();
}

/* The bin that holds the `wanted`th item, how many lie in lower bins, and how many in it. */
typedef struct {
  tn_i32 bin, before, within;
} tn_find;

TN_DEVICE void tn_find_bin(TN_LOCAL tn_i32 *bins, int wanted, TN_LOCAL tn_i32 *totals, TN_LOCAL tn_find *found) {
  int sum = 0, bin = TN_THREAD * TN_OWN_BINS;
  TN_UNROLL for (int i = 0; i < TN_OWN_BINS; i++) sum += bins[bin + i];
  tn_scan_threads(totals, sum, TN_THREADS);
  int before = totals[TN_THREAD] - sum;
  if (before < wanted && wanted <= before + sum) {
    while (before + bins[bin] < wanted) before += bins[bin++];
    found->bin = bin;
    found->before = before;
    found->within = bins[bin];
  }
  TN_BARRIER();
}

TN_DEVICE void tn_gather_items(const TN_GLOBAL tn_key *keys, tn_u32 begin, tn_u32 end, tn_bound bound,
                               TN_LOCAL tn_item *items, TN_LOCAL tn_i32 *count) {
  TN_NO_UNROLL for (tn_u32 first = begin + TN_THREAD; first < end; first += TN_LOADS * TN_THREADS) {
    tn_rank ranks[TN_LOADS];
    tn_load_ranks(keys, first, end, ranks);
    TN_UNROLL for (int i = 0; i < TN_LOADS; i++) {
      tn_u32 place = first + i * TN_THREADS;
      tn_rank known = ranks[i] & bound.rank_mask;
      if (place < end && known <= bound.rank && (known < bound.rank || (place & bound.place_mask) <= bound.place)) {
        items[tn_slot(tn_count_one(count))] = tn_item_of(ranks[i], place);
      }
    }
  }
}

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_item items[TN_TILE];
  TN_SHARED tn_i32 bins[TN_BINS], totals[2 * TN_THREADS], gathered;
  TN_SHARED tn_find found;
  tn_index length = args.size.length, parts = args.size.parts, start = TN_GROUP / parts * length;
  tn_index part = TN_GROUP % parts, share = length / parts;
  tn_u32 begin = (tn_u32)(part * share), end = (tn_u32)(part == parts - 1 ? length : (part + 1) * share);
  const TN_GLOBAL tn_key *keys = TN_KEYS(args.keys) + start;
  int k = (int)args.size.k, before = 0, count = (int)(end - begin), rank_bits = TN_KEY_BITS;
  int place_bits = (int)args.size.place_bits;

  tn_bound bound = {0, 0, 0, 0};
  /* A first histogram costs less than sorting a full tile, but a second may not. */
  for (int most = k < TN_TILE / 4 ? TN_TILE / 4 : TN_TILE; count > most; most = TN_TILE) {
    bool by_place = rank_bits == 0;
    int unknown = by_place ? place_bits : rank_bits, shift = unknown > TN_BIN_BITS ? unknown - TN_BIN_BITS : 0;
    tn_fill_bins(keys, begin, end, bound, by_place, shift, bins);
    tn_find_bin(bins, k - before, totals, &found);
    if (by_place) {
      bound.place |= (tn_u32)found.bin << shift;
      bound.place_mask = ~0u << shift;
      place_bits = shift;
    } else {
      bound.rank |= (tn_rank)found.bin << shift;
      bound.rank_mask = ~(tn_rank)0 << shift;
      rank_bits = shift;
    }
    before += found.before;
    count = before + found.within;
  }

  int run_bits = 32 - (int)tn_clz_u32((tn_u32)(count - 1) | 15);
  if (TN_THREAD == 0) gathered = 0;
  for (int i = count + TN_THREAD; i < 1 << run_bits; i += TN_THREADS) items[tn_slot(i)] = tn_last_item();
  TN_BARRIER();
  tn_gather_items(keys, begin, end, bound, items, &gathered);
  tn_sort_items(items, 1 << run_bits, run_bits);
  TN_NO_UNROLL for (int i = TN_THREAD; i < k; i += TN_THREADS) {
    tn_i32 place = (tn_i32)tn_place_of(items[tn_slot(i)]);
    TN_KEYS(args.first_keys)[TN_GROUP * k + i] = keys[place];
#if TN_HAS_PAYLOAD
    place = args.payloads[start + place];
#endif
    args.places[TN_GROUP * k + i] = place;
  }
}
