/* Attention on Hopper. A group stays on its multiprocessor and takes tile after tile. One warp, the loader, has
 * TMA fill three rings in shared memory: of queries, keys and values. Each of the other warp groups, the
 * workers, owns 64 queries of the tile.
 *
 * In a step, a worker starts two matmuls, the scores of TN_KEYS new keys and the sums for the keys before them, and
 * finds the new scores' maxima while the second runs. Workers take turns to start theirs, so the matrix units serve one
 * while the others are busy with exponentials:
 *
 *     worker 0   | Q K1 | P0 V0 | weights P1   | Q K2 | P1 V1 | weights P2   |
 *     worker 1                  | Q K1 | P0 V0 | weights P1   | Q K2 | P1 V1 |
 *
 * Steps run on from one tile into the next, so the pipeline fills and drains only once.
 *
 * A gradient's worker has no registers to overlap its own steps, so only the turns keep the matrix units busy. If it
 * needs dS, a slot of queries also holds their lines of u. Statistics that belong to the keys come with those.
 *
 * Given: TN_ROWS (64 for each worker); TN_KEYS; TN_HEAD_DIM, TN_VALUE_DIM (rounded up to 16); TN_COLS; TN_QUERY_STAGES,
 * TN_STAGES; TN_WORKER_REGISTERS and TN_LOADER_REGISTERS (a thread's, or 0 to leave them even); q_map, k_map, v_map
 * and, for dS, u_map. */

/* An operand lies in shared memory as panels of 64 columns, each a line for every query or key. */
enum {
  LINE_BYTES = 128,
  PANEL_COLS = 64,
  HEAD_PANELS = (TN_HEAD_DIM + PANEL_COLS - 1) / PANEL_COLS,
  VALUE_PANELS = (TN_VALUE_DIM + PANEL_COLS - 1) / PANEL_COLS,
  QUERY_PANEL_BYTES = TN_ROWS * LINE_BYTES,
  KEY_PANEL_BYTES = TN_KEYS * LINE_BYTES,
  QUERY_BYTES = HEAD_PANELS * QUERY_PANEL_BYTES,
  WORKERS = TN_ROWS / 64,
  WORKER_WARPS = 4 * WORKERS,
  STAGING_BYTES = 16 * TN_STAGING_PITCH,
};

typedef tn_ring<TN_QUERY_STAGES, QUERY_BYTES + TN_SUMS_DS * VALUE_PANELS * QUERY_PANEL_BYTES> query_ring;
typedef tn_ring<TN_STAGES, HEAD_PANELS * KEY_PANEL_BYTES> key_ring;
typedef tn_ring<TN_STAGES, VALUE_PANELS * KEY_PANEL_BYTES> value_ring;

struct shared_memory {
  char queries[query_ring::data_bytes], keys[key_ring::data_bytes], values[value_ring::data_bytes];
  char staging[WORKER_WARPS][STAGING_BYTES];
#if TN_IS_EXCHANGED
  tn_statistics statistics[TN_STAGES][TN_KEYS];
#endif
  tn_tile tiles[TN_QUERY_STAGES]; /* what each slot of queries holds; one without keys ends the work */
  char query_barriers[query_ring::barrier_bytes];
  char key_barriers[key_ring::barrier_bytes], value_barriers[value_ring::barrier_bytes];
};

struct rings {
  query_ring queries;
  key_ring keys;
  value_ring values;
};

/* The loader. */

struct maps {
  const tn_tensor_map *q, *k, *v, *u;
};

/* A map has one coordinate, 0, along a batch dimension that its operand is broadcast along. */
#define MAP_BATCH(name)                                                                   \
  (tn_batch{args.size.name##_batch0 ? batch.x : 0, args.size.name##_batch1 ? batch.y : 0, \
            args.size.name##_batch2 ? batch.z : 0})

template <int panels, int panel_bytes>
TN_DEVICE void copy_panels(tn_u32 to, const tn_tensor_map *map, tn_batch batch, int line, tn_u32 barrier) {
  TN_UNROLL for (int i = 0; i < panels; i++) {
    const int at[5] = {i * PANEL_COLS, line, batch.z, batch.y, batch.x};
    tn_copy_box<1>(to + i * panel_bytes, map, at, barrier);
  }
}

/* These fill a ring's slot once it is empty, and move on. */

TN_DEVICE void load_queries(const tn_args &args, const maps &from, shared_memory &shared, query_ring &to,
                            const tn_tile &tile, tn_batch batch) {
  to.wait_until_emptied();
  shared.tiles[to.slot] = tile;
  tn_barrier_expect(to.filled(), query_ring::data_bytes / TN_QUERY_STAGES);
  copy_panels<HEAD_PANELS, QUERY_PANEL_BYTES>(to.address(), from.q, MAP_BATCH(q), tile.row, to.filled());
#if TN_SUMS_DS
  copy_panels<VALUE_PANELS, QUERY_PANEL_BYTES>(to.address() + QUERY_BYTES, from.u, MAP_BATCH(u), tile.row, to.filled());
#endif
  to.advance();
}

TN_DEVICE void load_keys(const tn_args &args, const maps &from, shared_memory &shared, key_ring &to,
                         const tn_tile &tile, tn_batch batch, int key) {
  to.wait_until_emptied();
#if TN_IS_EXCHANGED
  const int bytes = min(TN_KEYS, (int)args.size.keys - key) * sizeof(tn_statistics);
  tn_barrier_expect(to.filled(), HEAD_PANELS * KEY_PANEL_BYTES + bytes);
  tn_copy_run(tn_shared_address(shared.statistics[to.slot]), tn_statistics_of(&args, tile.batch, key), bytes,
              to.filled());
#else
  tn_barrier_expect(to.filled(), HEAD_PANELS * KEY_PANEL_BYTES);
#endif
  copy_panels<HEAD_PANELS, KEY_PANEL_BYTES>(to.address(), from.k, MAP_BATCH(k), key, to.filled());
  to.advance();
}

TN_DEVICE void load_values(const tn_args &args, const maps &from, value_ring &to, tn_batch batch, int key) {
  to.wait_until_emptied();
  tn_barrier_expect(to.filled(), VALUE_PANELS * KEY_PANEL_BYTES);
  copy_panels<VALUE_PANELS, KEY_PANEL_BYTES>(to.address(), from.v, MAP_BATCH(v), key, to.filled());
  to.advance();
}

/* Groups take the tiles of each round in the opposite order to the last, which evens out their work. */
TN_DEVICE tn_u32 tile_number(tn_u32 round) {
  return round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
}

TN_DEVICE void load(const tn_args &args, const maps &from, shared_memory &shared, rings to) {
  TN_NO_UNROLL for (tn_u32 round = 0; tile_number(round) < args.size.tile_count; round++) {
    TN_NO_UNROLL for (int member = 0; member < tn_member_count(&args); member++) {
      const tn_tile tile = tn_tile_at(&args, tile_number(round), member);
      const tn_batch batch = tn_tile_batch(&args, &tile);
      load_queries(args, from, shared, to.queries, tile, batch);
      TN_NO_UNROLL for (int key = tile.first_key; key < tile.end_key; key += TN_KEYS) {
        load_keys(args, from, shared, to.keys, tile, batch, key);
        load_values(args, from, to.values, batch, key);
      }
    }
  }
  to.queries.wait_until_emptied();
  shared.tiles[to.queries.slot] = tn_tile{};
  tn_barrier_arrive(to.queries.filled());
}

/* The workers. */

TN_DEVICE void wait_for_turn(int worker) {
  if (WORKERS > 1) tn_named_barrier_meet<256>(1 + worker);
}

TN_DEVICE void pass_turn(int worker) {
  if (WORKERS > 1) tn_named_barrier_signal<256>(worker == WORKERS - 1 ? 1 : 2 + worker);
}

/* Tells the loader that this warp has read the ring's slot, and moves on. */
template <typename ring>
TN_DEVICE void release_slot(ring &from) {
  if (threadIdx.x % 32 == 0) tn_barrier_arrive(from.emptied());
  from.advance();
}

TN_DEVICE tn_tile receive_tile(const shared_memory &shared, const query_ring &queries) {
  queries.wait_until_filled();
  return shared.tiles[queries.slot];
}

template <int whole_dim>
TN_DEVICE void start_scores(tn_strip_scores &scores, tn_u32 queries, tn_u32 keys) {
  const tn_u64 q = tn_wgmma_operand(queries, QUERY_PANEL_BYTES), k = tn_wgmma_operand(keys, KEY_PANEL_BYTES);
  tn_wgmma_begin();
  TN_UNROLL for (int head_dim = 0; head_dim < whole_dim; head_dim += 16) {
    const int panel = head_dim / PANEL_COLS, bytes = head_dim % PANEL_COLS * 2;
    tn_wgmma<true, true>(scores, tn_wgmma_skip(q, panel * QUERY_PANEL_BYTES + bytes),
                         tn_wgmma_skip(k, panel * KEY_PANEL_BYTES + bytes), head_dim > 0);
  }
  tn_wgmma_commit();
}

/* One instruction covers the whole panels, and another the half that may follow them. */
TN_DEVICE void start_sums(tn_strip_sums &sums, const tn_strip_weights &weights, tn_u32 values, bool accumulates) {
  constexpr int whole_panels = TN_COLS / PANEL_COLS, whole_sums = whole_panels * PANEL_COLS / 2;
  tn_wgmma_begin();
  TN_UNROLL for (int i = 0; i < TN_KEYS / 16; i++) {
    const tn_u64 v = tn_wgmma_skip(tn_wgmma_operand(values, KEY_PANEL_BYTES), 16 * i * LINE_BYTES);
    if constexpr (whole_panels > 0) tn_wgmma_fragment<whole_sums>(sums, weights[i], v, accumulates || i > 0);
    if constexpr (TN_COLS % PANEL_COLS != 0) {
      tn_wgmma_fragment<PANEL_COLS / 4>(sums + whole_sums, weights[i], tn_wgmma_skip(v, whole_panels * KEY_PANEL_BYTES),
                                        accumulates || i > 0);
    }
  }
  tn_wgmma_commit();
}

#if TN_IS_GRADIENT

/* Whether the last matmuls take the values, and so keep their slot for longer. */
constexpr bool SUMS_WEIGHTS = !TN_SUMS_DS || TN_TERMS == 2;

TN_DEVICE void add_tile(const tn_args &args, int warp, shared_memory &shared, rings &from, const tn_tile &tile,
                        tn_strip_sums (&sums)[TN_TERMS], bool has_sums) {
  const int worker = warp / 4, row = tile.row + 16 * warp;
  const tn_u32 queries = from.queries.address() + worker * 64 * LINE_BYTES;
  tn_strip_statistics statistics = tn_strip_find_statistics(args, tile.batch, row, nullptr);
  TN_NO_UNROLL for (int key = tile.first_key; key < tile.end_key; key += TN_KEYS) {
    tn_strip_scores logits, gradients;
    from.keys.wait_until_filled();
    from.values.wait_until_filled();
    wait_for_turn(worker);
    start_scores<TN_HEAD_DIM>(logits, queries, from.keys.address());
    if (TN_SUMS_DS) start_scores<TN_VALUE_DIM>(gradients, queries + QUERY_BYTES, from.values.address());
    pass_turn(worker);

#if TN_IS_EXCHANGED
    statistics.cols = shared.statistics[from.keys.slot];
#endif
    const bool has_origins = statistics.has_origins();
    tn_wgmma_wait<0>();
    tn_wgmma_acquire(logits);
    if (TN_SUMS_DS) tn_wgmma_acquire(gradients);
    if (!SUMS_WEIGHTS) release_slot(from.values);
    if (key + TN_KEYS >= tile.end_key) release_slot(from.queries);
    tn_strip_weigh_again(args, logits, gradients, statistics, has_origins, tile, row, key);

#if TN_KEEPS_DS
    tn_strip_add(sums[0], logits);
#else
    tn_strip_weights weights[TN_TERMS];
    TN_UNROLL for (int term = 0; term < TN_TERMS; term++) tn_strip_round(term == 0 ? logits : gradients, weights[term]);
    TN_UNROLL for (int term = 0; term < TN_TERMS; term++) {
      start_sums(sums[term], weights[term], TN_SUMS_DS && term == 0 ? from.keys.address() : from.values.address(),
                 has_sums || key > tile.first_key);
    }
    tn_wgmma_wait<0>();
    TN_UNROLL for (int term = 0; term < TN_TERMS; term++) tn_wgmma_acquire(sums[term]);
#endif
    release_slot(from.keys);
    if (SUMS_WEIGHTS) release_slot(from.values);
  }
}

TN_DEVICE void work(const tn_args &args, int warp, shared_memory &shared, rings from) {
  if (warp / 4 == WORKERS - 1) pass_turn(WORKERS - 1);
  TN_NO_UNROLL for (;;) {
    tn_strip_sums sums[TN_TERMS] = {};
    tn_tile tile;
    int member = 0;
    TN_NO_UNROLL do {
      tile = receive_tile(shared, from.queries);
      if (tile.end_key == 0) return;
      add_tile(args, warp, shared, from, tile, sums, member > 0);
    }
    while (++member < tn_member_count(&args))
      ;
    tn_strip_finish(args, sums, shared.staging[warp], tile, tile.row + 16 * warp);
  }
}

#else

/* Every step starts both matmuls, so that one copy of the code serves them all. The first step, which has no weights
 * yet, and the last, which has no keys, multiply whatever the slot holds and ignore the result. */
TN_DEVICE void work(const tn_args &args, int warp, shared_memory &shared, rings from) {
  const int worker = warp / 4;
  tn_strip_scores scores = {};
  tn_strip_weights weights = {};
  tn_strip_sums terms[1] = {}, &sums = terms[0];
  tn_strip_softmax softmax;
  tn_tile tile = receive_tile(shared, from.queries), previous = {};
  int key = tile.first_key;
  bool has_weights = false, has_sums = false;
  if (worker == WORKERS - 1) pass_turn(worker);

  TN_NO_UNROLL for (;;) {
    const bool has_keys = key < tile.end_key, opens_tile = key == tile.first_key;
    const bool closes_tile = key + TN_KEYS >= tile.end_key;
    if (has_keys) from.keys.wait_until_filled();
    wait_for_turn(worker);
    start_scores<TN_HEAD_DIM>(scores, from.queries.address() + worker * 64 * LINE_BYTES, from.keys.address());
    if (has_weights) from.values.wait_until_filled();
    start_sums(sums, weights, from.values.address(), has_sums);
    pass_turn(worker);

    tn_wgmma_wait<1>();
    tn_wgmma_acquire(scores);
    release_slot(from.keys);
    if (closes_tile) release_slot(from.queries);
    const tn_row_pair earlier_totals = softmax.totals();
    if (opens_tile) softmax = tn_strip_softmax();
    if (has_keys) tn_strip_score(args, scores, tile, tile.row + 16 * warp, key);
    const tn_row_pair factors = tn_strip_observe(args, softmax, scores);

    tn_wgmma_wait<0>();
    tn_wgmma_acquire(sums);
    if (has_weights) release_slot(from.values);
    if (opens_tile && has_weights) {
      tn_strip_scale(sums, tn_strip_normalizers(previous, earlier_totals));
      tn_strip_finish(args, terms, shared.staging[warp], previous, previous.row + 16 * warp);
    }
    if (!has_keys) return;

    /* Rounding and scaling fill the gaps between the exponentials. */
    tn_strip_weigh(args, softmax, scores, tile, tile.row + 16 * warp, key, weights);
    tn_strip_scale(sums, factors);
    tn_wgmma_acquire(sums);

    has_weights = true;
    has_sums = !opens_tile;
    key += TN_KEYS;
    if (closes_tile) {
      tn_strip_record(args, softmax, tile, tile.row + 16 * warp);
      previous = tile;
      tile = receive_tile(shared, from.queries);
      key = tile.first_key;
    }
  }
}

#endif

#define BOUNDS 128 * (WORKERS + 1), 1 /* one group to a multiprocessor */

TN_KERNEL(BOUNDS) tn_main(TN_PARAMETERS) {
  const tn_args args = TN_ARGUMENTS;
  TN_ENTER_WITH_ROLES();
  extern __shared__ __attribute__((aligned(1024))) char bytes[];
  shared_memory &shared = *(shared_memory *)bytes;
  const rings all = {{tn_shared_address(shared.queries), tn_shared_address(shared.query_barriers)},
                     {tn_shared_address(shared.keys), tn_shared_address(shared.key_barriers)},
                     {tn_shared_address(shared.values), tn_shared_address(shared.value_barriers)}};
#if TN_SUMS_DS
  const maps operands = {&q_map, &k_map, &v_map, &u_map};
#else
  const maps operands = {&q_map, &k_map, &v_map};
#endif
  const int warp = tn_warp();

  if (warp == WORKER_WARPS && tn_elect()) {
    tn_prefetch_map(&q_map);
    tn_prefetch_map(&k_map);
    tn_prefetch_map(&v_map);
    if (TN_SUMS_DS) tn_prefetch_map(operands.u);
    all.queries.init(1, WORKER_WARPS);
    all.keys.init(1, WORKER_WARPS);
    all.values.init(1, WORKER_WARPS);
  }
  tn_barriers_publish<1>();
  TN_AWAIT_PREVIOUS();

  if (warp < WORKER_WARPS) {
    if constexpr (TN_WORKER_REGISTERS != 0) tn_registers_grow<TN_WORKER_REGISTERS>();
    work(args, warp, shared, all);
    tn_order.leave();
  } else {
    if constexpr (TN_LOADER_REGISTERS != 0) tn_registers_shrink<TN_LOADER_REGISTERS>();
    if (warp == WORKER_WARPS && tn_elect()) load(args, operands, shared, all);
  }
}
