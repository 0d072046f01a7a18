/* A scan over the threads of a group, in a fixed order. Given: TN_THREADS, which is 256; and tn_total with tn_combine,
 * or else it adds integers. */

#ifndef tn_combine
typedef tn_i32 tn_total;
#define tn_combine(x, y) ((x) + (y))
#endif

/* Leaves in `totals[thread]` the combination of `own` over the threads up to that one, starting anew at each multiple
 * of `team`, a power of two. `totals` has room for two groups, and no thread may still be reading it. */
TN_DEVICE void tn_scan_threads(TN_LOCAL tn_total *totals, tn_total own, int team) {
  int member = TN_THREAD & (team - 1), at = TN_THREAD;
  totals[at] = own;
  TN_UNROLL for (int step = 1; step < TN_THREADS; step *= 4) {
    TN_BARRIER();
    TN_UNROLL for (int back = step; back < 4 * step; back += step) {
      if (member >= back) own = tn_combine(totals[at - back], own);
    }
    at ^= TN_THREADS;
    totals[at] = own;
  }
  TN_BARRIER();
}
