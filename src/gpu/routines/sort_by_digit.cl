/* Moves a chunk's keys to their places in the order of one digit, stably. Each tile is first sorted in shared memory,
 * so that keys with one digit leave together. A team of 32 threads numbers the keys of its own stretch of the tile, 32
 * at a time, each among those with its digit; sums over teams and digits then turn the numbers into slots.
 * Given: sort_digits.cuh and scan_threads.cuh; TN_ITEMS and TN_HAS_PAYLOAD; the buffers `keys`, `sums`, `sorted_keys`
 * and perhaps `payloads` and `sorted_payloads`. */

#define TN_TILE (TN_THREADS * TN_ITEMS)
#define TN_TEAMS (TN_THREADS / 32)
#define TN_TEAM (TN_THREAD >> 5)
#define TN_LANE (TN_THREAD & 31)

typedef struct {
  tn_key keys[TN_TILE];
#if TN_HAS_PAYLOAD
  tn_payload payloads[TN_TILE];
#endif
  tn_i32 counts[TN_TEAMS][TN_THREADS]; /* by digit: a team's keys so far, and later their first slot */
  tn_i32 moves[TN_THREADS];            /* by digit: from a slot to its place in the row */
  tn_i32 totals[2 * TN_THREADS];
#ifndef TN_CUDA
  tn_u32 peers[TN_TEAMS][TN_THREADS];
#endif
} tn_shared;

/* tn_find_peers gives the lanes of the team that have this digit. */
#ifdef TN_CUDA
#define TN_TEAM_BARRIER() __syncwarp()

TN_DEVICE tn_u32 tn_find_peers(tn_shared *, tn_u32 digit) {
  tn_u32 peers = ~0u;
  TN_UNROLL for (tn_u32 bit = 1; bit < TN_THREADS; bit *= 2) {
    tn_u32 alike;
    asm volatile(
        "{.reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0;"
        "vote.sync.ballot.b32 %0, p, 0xFFFFFFFF; @!p not.b32 %0, %0;}"
        : "=r"(alike)
        : "r"(digit), "r"(bit));
    peers &= alike;
  }
  return peers;
}
#else
#define TN_TEAM_BARRIER TN_BARRIER

TN_DEVICE tn_u32 tn_find_peers(TN_LOCAL tn_shared *shared, tn_u32 digit) {
  TN_LOCAL tn_u32 *peers = &shared->peers[TN_TEAM][digit];
  *peers = 0;
  TN_BARRIER();
  tn_atomic_or(peers, 1u << TN_LANE);
  TN_BARRIER();
  return *peers;
}
#endif

/* How many keys of the team's stretch have this digit and come before the thread's own. */
TN_DEVICE int tn_number_key(TN_LOCAL tn_shared *shared, tn_u32 digit) {
  tn_u32 peers = tn_find_peers(shared, digit);
  TN_LOCAL tn_i32 *count = &shared->counts[TN_TEAM][digit];
  int number = *count + (int)tn_popcnt_u32(peers & ((1u << TN_LANE) - 1));
  TN_TEAM_BARRIER();
  if (peers >> TN_LANE == 1) *count = number + 1;
  TN_TEAM_BARRIER();
  return number;
}

/* Lays out the tile for the thread's digit, whose next key goes to `place`. Returns the place after the tile's keys. */
TN_DEVICE int tn_assign_slots(TN_LOCAL tn_shared *shared, int place) {
  int counts[TN_TEAMS], sum = 0;
  TN_BARRIER();
  TN_UNROLL for (int team = 0; team < TN_TEAMS; team++) sum += counts[team] = shared->counts[team][TN_THREAD];
  tn_scan_threads(shared->totals, sum, TN_THREADS);
  int slot = shared->totals[TN_THREAD] - sum;
  shared->moves[TN_THREAD] = place - slot;
  TN_UNROLL for (int team = 0; team < TN_TEAMS; slot += counts[team++]) shared->counts[team][TN_THREAD] = slot;
  TN_BARRIER();
  return place + sum;
}

/* The tile starts at `start` and has `count` keys, or more. Those that are missing take the last slots. */
TN_DEVICE int tn_stage_tile(const tn_args *args, TN_LOCAL tn_shared *shared, tn_index start, int count, int place) {
  int first = TN_TEAM * 32 * TN_ITEMS + TN_LANE, left = count - first;
  const TN_GLOBAL tn_key *in = TN_KEYS(args->keys) + start + first;
  tn_key keys[TN_ITEMS];
  tn_u32 tags[TN_ITEMS]; /* a key's digit, then its number above that, and at last its slot */
  TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) keys[i] = 32 * i < left ? in[32 * i] : 0;
  TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) tags[i] =
      tn_digit_of(args, keys[i]) | (32 * i < left ? 0 : TN_THREADS - 1);
  TN_UNROLL for (int digit = 0; digit < TN_THREADS; digit += 32) shared->counts[TN_TEAM][digit + TN_LANE] = 0;
  TN_TEAM_BARRIER();
  TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) tags[i] += (tn_u32)tn_number_key(shared, tags[i]) * TN_THREADS;
  place = tn_assign_slots(shared, place);
  TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) tags[i] =
      tags[i] / TN_THREADS + shared->counts[TN_TEAM][tags[i] % TN_THREADS];
  TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) shared->keys[tags[i]] = keys[i];
#if TN_HAS_PAYLOAD
  const TN_GLOBAL tn_payload *payloads = TN_PAYLOADS(args->payloads) + start + first;
  TN_UNROLL for (int i = 0; i < TN_ITEMS; i++) shared->payloads[tags[i]] = 32 * i < left ? payloads[32 * i] : 0;
#endif
  TN_BARRIER();
  return place;
}

/* Spare threads send the last key again, which costs less than a branch. */
TN_DEVICE void tn_send_tile(const tn_args *args, TN_LOCAL tn_shared *shared, tn_index row_start, int count) {
  _Pragma("unroll 4") for (int i = 0; i < TN_ITEMS; i++) {
    int slot = tn_min_i32(i * TN_THREADS + TN_THREAD, count - 1);
    tn_key key = shared->keys[slot];
    tn_index to = row_start + shared->moves[tn_digit_of(args, key)] + slot;
    TN_KEYS(args->sorted_keys)[to] = key;
#if TN_HAS_PAYLOAD
    TN_PAYLOADS(args->sorted_payloads)[to] = shared->payloads[slot];
#endif
  }
}

TN_RESIDENT_KERNEL(TN_THREADS, TN_RESIDENTS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED tn_shared shared;
  tn_chunk chunk = tn_own_chunk(&args);
  const TN_GLOBAL tn_i32 *sums = args.sums + chunk.counts;
  int total = sums[args.size.chunks - 1], earlier = chunk.number > 0 ? sums[chunk.number - 1] : 0;
  tn_scan_threads(shared.totals, total, TN_THREADS);
  int place = shared.totals[TN_THREAD] - total + earlier;

  TN_NO_UNROLL for (tn_u32 first = chunk.begin; first < chunk.end; first += TN_TILE) {
    int count = (int)(chunk.end - first);
    place = tn_stage_tile(&args, &shared, chunk.row_start + (tn_index)first, count, place);
    tn_send_tile(&args, &shared, chunk.row_start, count);
  }
}
