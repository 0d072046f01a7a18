/* How the groups of a resident loop wait for each other. Given: arithmetic.cuh; TN_IS_COOPERATIVE, if there are several
 * and they all run at once. */

#ifdef TN_IS_COOPERATIVE

/* Rounds alternate between two counters, so no group adds to one that another still waits on. A counter only grows: its
 * low half counts arrivals, and its high half those that said yes. */
typedef struct {
  tn_u64 *counters;
  tn_u32 round, earlier_ayes[2];
} tn_grid;

TN_DEVICE bool tn_arrive_and_wait(tn_grid *grid, bool is_aye) {
  tn_u64 *counter = grid->counters + grid->round % 2, seen;
  tn_u32 everyone = (grid->round / 2 + 1) * gridDim.x, earlier = grid->earlier_ayes[0];
  atomicAdd(counter, 1 + ((tn_u64)is_aye << 32));
  do seen = *(volatile tn_u64 *)counter;
  while ((tn_u32)seen < everyone);
  grid->round++;
  grid->earlier_ayes[0] = grid->earlier_ayes[1];
  grid->earlier_ayes[1] = (tn_u32)(seen >> 32);
  return (tn_u32)(seen >> 32) != earlier;
}

#if TN_CUDA >= 70
#define TN_FENCE() asm volatile("fence.acq_rel.gpu;" ::: "memory")
#else
#define TN_FENCE() __threadfence()
#endif

TN_DEVICE void tn_grid_barrier(tn_grid *grid) {
  TN_BARRIER();
  if (TN_THREAD == 0) {
    TN_FENCE();
    tn_arrive_and_wait(grid, false);
    TN_FENCE();
  }
  TN_BARRIER();
}

/* Instances share no memory, so this orders none. */
TN_DEVICE bool tn_grid_vote(tn_grid *grid, bool is_aye) {
  is_aye = __syncthreads_or(is_aye);
  return __syncthreads_or(TN_THREAD == 0 && tn_arrive_and_wait(grid, is_aye));
}

#endif

TN_DEVICE bool tn_group_vote(TN_LOCAL tn_u32 *ayes, bool is_aye) {
#ifdef TN_CUDA
  return __syncthreads_or(is_aye);
#else
  if (TN_THREAD == 0) *ayes = 0;
  TN_BARRIER();
  if (is_aye) tn_atomic_or(ayes, 1U);
  TN_BARRIER();
  bool has_any = *ayes != 0;
  TN_BARRIER();
  return has_any;
#endif
}
