/* A matmul on Hopper. A group's warps pass tile after tile along two rings in shared memory:
 *
 *     loader --stages--> multipliers --slabs--> finishers
 *
 * The loader, one warp, has TMA fill each stage with 128 bytes of K of both operands. The multipliers,
 * whole warp groups, keep the tile's sums in registers and then unload them as slabs, 128 bytes of every row each.
 * The finishers, all other warps, give the slabs to the epilogue while the next tile is multiplied. So the matrix
 * units do not wait for the epilogue, which is compiled once and sees whole runs of a row.
 *
 * Where TMA cannot lay an operand out as the matrix units want it, some warps are converter warps instead, and put
 * each stage right between the loader and the multipliers.
 *
 * The groups of a cluster take neighbouring tiles, and each fetches a share of their common operand for all.
 *
 * Given: TN_ROWS, TN_COLS (a tile); TN_CLUSTER_ROWS, TN_CLUSTER_COLS (a cluster, in tiles; one of them is 1);
 * TN_THREADS; TN_MULTIPLIERS (warp groups); TN_CONVERTERS (warps); TN_MULTIPLIER_REGISTERS and TN_OTHER_REGISTERS (a
 * thread's, or 0 to leave them even); TN_SPARE_REGISTERS (a finisher's, for the epilogue's inputs); TN_STAGES,
 * TN_SLABS; TN_ROUNDS_SUMS (slabs hold the operands' 16-bit type); a_map, b_map; TN_STREAMS_B; TN_A_UNALIGNED and
 * TN_B_UNALIGNED, with longer_a_map and longer_b_map; tn_epilogue, and its two halves if TN_EPILOGUE_IS_SPLIT. */

#if TN_ROUNDS_SUMS
typedef tn_element slab_element;
#else
typedef tn_sum slab_element;
#endif

enum {
  LINE_BYTES = 128,
  LINE_ELEMS = LINE_BYTES / sizeof(tn_element),
  BLOCK_BYTES = 64 * LINE_BYTES, /* 64 rows of a stage, as the matrix units read them */
  SQUARE_BYTES = LINE_ELEMS * LINE_BYTES,
  A_BYTES = TN_ROWS * (LINE_BYTES + 16 * TN_A_UNALIGNED),
  STAGE_BYTES = A_BYTES + TN_COLS * (LINE_BYTES + 16 * TN_B_UNALIGNED),
  SLAB_COLS = LINE_BYTES / sizeof(slab_element),
  CLUSTER_SIZE = TN_CLUSTER_ROWS * TN_CLUSTER_COLS,
  BLOCKS = TN_ROWS / 64 / TN_MULTIPLIERS, /* of one multiplier */
  MULTIPLIER_WARPS = 4 * TN_MULTIPLIERS,
  FINISHER_WARPS = TN_THREADS / 32 - MULTIPLIER_WARPS - 1 - TN_CONVERTERS,
  /* Only 16-bit elements can be transposed on their way into the units. */
  READS_A_K_MAJOR = TN_A_K_MAJOR || sizeof(tn_element) != 2,
  READS_B_K_MAJOR = TN_B_K_MAJOR || sizeof(tn_element) != 2,
};

typedef tn_ring<TN_STAGES, STAGE_BYTES> stage_ring;
typedef tn_ring<TN_SLABS, TN_ROWS * LINE_BYTES> slab_ring;

/* With converter warps, a second set of barriers follows the stages' own, and says that a stage is converted. */
TN_DEVICE tn_u32 converted(const stage_ring &stages) {
  return stages.filled() + (TN_CONVERTERS ? stage_ring::barrier_bytes : 0);
}

/* Tiles. The numbered ones are a cluster's. */

TN_DEVICE tn_tile cluster_tile(const tn_args &args, tn_index number) {
  return tn_tile_at(&args, number, TN_ROWS * TN_CLUSTER_ROWS, TN_COLS * TN_CLUSTER_COLS);
}

TN_DEVICE bool is_empty(const tn_args &args, tn_index number) {
  const tn_tile tile = cluster_tile(args, number);
  return tn_tile_is_empty(&tile);
}

#define FOR_EACH_TILE(number)                                                                 \
  TN_NO_UNROLL for (tn_index number = TN_GROUP / CLUSTER_SIZE; number < args.size.tile_count; \
                    number += TN_GROUP_COUNT / CLUSTER_SIZE) if (!is_empty(args, number))

TN_DEVICE int cluster_rank() { return blockIdx.x % CLUSTER_SIZE; }

/* It may lie outside the result. */
TN_DEVICE tn_tile own_tile(const tn_args &args, tn_index number) {
  tn_tile tile = cluster_tile(args, number);
  tile.row += cluster_rank() % TN_CLUSTER_ROWS * TN_ROWS;
  tile.col += cluster_rank() % TN_CLUSTER_COLS * TN_COLS;
  return tile;
}

TN_DEVICE int step_count(const tn_args &args) { return (int)args.size.step_count; }

/* An operand of 16-bit elements whose lines start anywhere. TMA moves only aligned chunks of 16 bytes, at
 * aligned strides. Every eighth line is at such a stride, so it fetches each of those eight classes as a box, with one
 * chunk more in each line, and the converter warps shift each line into its place:
 *
 *     class 0: lines 0, 8, 16...  |01234567|89......|        line 0  |01234567|
 *     class 1: lines 1, 9, 17...  |...01234|56789...|   ->   line 1  |01234567|
 */
template <int rows, bool k_major>
struct unaligned {
  static constexpr int pitch = (k_major ? LINE_BYTES : 2 * rows) + 16;
  static constexpr int class_bytes = (k_major ? rows : LINE_ELEMS) / 8 * pitch;
  tn_index offset, stride, row_count;

  /* Of a class's lines, in the elements of its map. */
  __device__ tn_u32 start(tn_u32 line_class) const { return (tn_u32)offset % 8 + line_class * (tn_u32)stride; }

  __device__ void load(const tn_args &args, tn_u32 to, const tn_tensor_map *map, const tn_tensor_map *longer_map,
                       int3 batch, int row, int k, tn_u32 barrier) const {
    const tn_u32 longer_classes = (tn_u32)(k_major ? row_count : args.size.k) % 8;
    TN_UNROLL for (tn_u32 c = 0; c < 8; c++) {
      const int word = (start(c) + (k_major ? k : row)) / 8 * 4, group = (tn_u32)(k_major ? row : k) / 8;
      tn_copy_box<1>(to + c * class_bytes, c < longer_classes ? longer_map : map,
                     {word, group, batch.x, batch.y, batch.z}, barrier);
    }
  }

  /* Called by every converter warp. Each takes 128 bytes; eight neighbours take a diagonal of classes and lines, which
   * lies in different banks both before and after. */
  __device__ __forceinline__ void convert(tn_u32 lines, tn_u32 thread, tn_index k_left) const {
    /* Or its addresses would be kept from step to step, and spill. */
    asm volatile("" : "+r"(thread));
    const tn_u32 c = thread % 8, group = (thread + thread / 8) % 8, block = thread / 64, shift = start(c) % 8;
    const tn_u32 from = lines + c * class_bytes + group * pitch + block * (k_major ? 8 * pitch : LINE_BYTES);
    tn_u32 words[36];
    if (thread < rows) {
      TN_UNROLL for (int i = 0; i < 9; i++) {
        const uint4 chunk = *(const uint4 *)__cvta_shared_to_generic(from + 16 * i);
        words[4 * i] = chunk.x, words[4 * i + 1] = chunk.y, words[4 * i + 2] = chunk.z, words[4 * i + 3] = chunk.w;
      }
      TN_UNROLL for (int i = 0; i < 34; i++) words[i] = shift & 4 ? words[i + 2] : words[i];
      TN_UNROLL for (int i = 0; i < 33; i++) words[i] = shift & 2 ? words[i + 1] : words[i];
      TN_UNROLL for (int i = 0; i < 32; i++) words[i] = __funnelshift_r(words[i], words[i + 1], shift % 2 * 16);
    }
    tn_named_barrier_meet<32 * TN_CONVERTERS>(1);
    if (thread >= rows) return;
    const tn_u32 line = 64 * block + 8 * group + c;
    TN_UNROLL for (int i = 0; i < 8; i++) {
      tn_swizzled_chunk(lines, line, i) = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
    }
    /* What follows a line's end is the next line. */
    TN_NO_UNROLL for (tn_index i = k_left; k_major && i < LINE_ELEMS; i++) {
      asm volatile(
          "st.shared.u16 [%0], 0;" ::"r"(tn_shared_address(&tn_swizzled_chunk(lines, line, i / 8)) + (tn_u32)i % 8 * 2)
          : "memory");
    }
  }
};

typedef unaligned<TN_ROWS, TN_A_K_MAJOR> unaligned_a;
typedef unaligned<TN_COLS, TN_B_K_MAJOR> unaligned_b;

TN_DEVICE unaligned_a lines_of_a(const tn_args &args) { return {args.size.a_offset, args.size.a_stride, args.size.m}; }
TN_DEVICE unaligned_b lines_of_b(const tn_args &args) { return {args.size.b_offset, args.size.b_stride, args.size.n}; }

/* The loader: the only part that knows where operands come from. */

enum {
  LOADED_BYTES = (TN_A_UNALIGNED ? 8 * unaligned_a::class_bytes : TN_ROWS * LINE_BYTES) +
                 (TN_B_UNALIGNED ? 8 * unaligned_b::class_bytes : TN_COLS * LINE_BYTES),
};

struct operand_maps {
  const tn_tensor_map *a, *b, *longer_a, *longer_b;
};

/* A K-major operand is one box of `rows` lines. Any other is a square box for each LINE_ELEMS rows. */
template <int rows, bool k_major, int sharers, bool is_streamed = false>
TN_DEVICE void load_operand(tn_u32 to, const tn_tensor_map *map, int3 batch, int row, int k, tn_u32 barrier) {
  const int lines = (k_major ? rows : LINE_ELEMS) / sharers, line = cluster_rank() % sharers * lines;
  TN_UNROLL for (int box = 0; box < (k_major ? 1 : rows / LINE_ELEMS); box++) {
    int at[5] = {k_major ? k : row + LINE_ELEMS * box, (k_major ? row : k) + line, batch.x, batch.y, batch.z};
    tn_copy_box<sharers, is_streamed>(to + box * SQUARE_BYTES + line * LINE_BYTES, map, at, barrier);
  }
}

#if TN_PATCHES
/* Like tn_copy_box, for a map that gathers windows: the tap's channels of each, from `window` on. */
template <int receivers>
TN_DEVICE void copy_taps(tn_u32 to, const tn_tensor_map *map, const tn_window &window, const tn_tap &tap,
                         tn_u32 barrier) {
#define COPY_TAPS(mode, mask)                                                                                   \
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes" mode        \
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}" mask ";" ::"r"(to),                              \
               "l"(map), "r"((int)tap.channel), "r"((int)window.x), "r"((int)window.y), "r"((int)window.image), \
               "r"(barrier), "h"((tn_u16)tap.x), "h"((tn_u16)tap.y), "h"((tn_u16)((1 << receivers) - 1))        \
               : "memory")
  if constexpr (receivers == 1) {
    COPY_TAPS("", "");
  } else {
    COPY_TAPS(".multicast::cluster", ", %9");
  }
}
#endif

#if TN_PATCHES && !TN_A_K_MAJOR
/* A step takes LINE_ELEMS windows. A square lies within one tap, and no other group shares it. */
struct source {
  const tn_tap first_tap;
  const int part, col;
  int k = 0;

  __device__ source(const tn_args &args, const tn_tile &tile)
      : first_tap(tn_tap_at(&args, (int)tile.row)), part((int)tile.batch), col((int)tile.col) {}

  __device__ void load(const tn_args &args, const operand_maps &maps, tn_u32 stage, tn_u32 barrier) {
    const tn_window window = tn_window_at(&args, part * args.size.k, k);
    tn_tap tap = first_tap;
    TN_UNROLL for (int box = 0; box < TN_ROWS / LINE_ELEMS; box++, tn_tap_advance(&args, &tap, LINE_ELEMS)) {
      copy_taps<1>(stage + box * SQUARE_BYTES, maps.a, window, tap, barrier);
    }
    load_operand<TN_COLS, TN_B_K_MAJOR, TN_CLUSTER_ROWS>(stage + A_BYTES, maps.b, {args.size.b_batch2 ? part : 0, 0, 0},
                                                         col, k, barrier);
    k += LINE_ELEMS;
  }
};
#elif TN_PATCHES
/* A step takes a line of one tap's channels. b's map has the taps as a dimension of their own, so past the last
 * channel both operands are zero. */
struct source {
  static constexpr int lines = TN_ROWS / TN_CLUSTER_COLS;
  const tn_window window;
  const int col;
  tn_tap tap = {};
  int tap_number = 0;

  static __device__ int first_line() { return cluster_rank() % TN_CLUSTER_COLS * lines; }

  __device__ source(const tn_args &args, const tn_tile &tile)
      : window(tn_window_at(&args, tile.row, first_line())), col((int)tile.col) {}

  __device__ void load(const tn_args &args, const operand_maps &maps, tn_u32 stage, tn_u32 barrier) {
    copy_taps<TN_CLUSTER_COLS>(stage + first_line() * LINE_BYTES, maps.a, window, tap, barrier);
    load_operand<TN_COLS, TN_B_K_MAJOR, TN_CLUSTER_ROWS>(stage + A_BYTES, maps.b, {tap_number, 0, 0}, col,
                                                         (int)tap.channel, barrier);
    tap.channel += LINE_ELEMS;
    if (tap.channel < args.size.channels) return;
    tap.channel = 0;
    tap_number++;
    tn_tap_step(&args, &tap);
  }
};
#else
struct source {
  const int3 a_batch, b_batch;
  const int row, col;
  int k = 0;

  /* A map has one coordinate, 0, along a batch dimension that its operand is broadcast along. */
  static __device__ int3 map_batch(const tn_tile &tile, tn_index stride0, tn_index stride1, tn_index stride2) {
    return {stride2 ? (int)tile.batch2 : 0, stride1 ? (int)tile.batch1 : 0, stride0 ? (int)tile.batch0 : 0};
  }

  __device__ source(const tn_args &args, const tn_tile &tile)
      : a_batch(map_batch(tile, args.size.a_batch0, args.size.a_batch1, args.size.a_batch2)),
        b_batch(map_batch(tile, args.size.b_batch0, args.size.b_batch1, args.size.b_batch2)),
        row((int)tile.row),
        col((int)tile.col) {}

  __device__ void load(const tn_args &args, const operand_maps &maps, tn_u32 stage, tn_u32 barrier) {
    if constexpr (TN_A_UNALIGNED) {
      lines_of_a(args).load(args, stage, maps.a, maps.longer_a, a_batch, row, k, barrier);
    } else {
      load_operand<TN_ROWS, TN_A_K_MAJOR, TN_CLUSTER_COLS>(stage, maps.a, a_batch, row, k, barrier);
    }
    if constexpr (TN_B_UNALIGNED) {
      lines_of_b(args).load(args, stage + A_BYTES, maps.b, maps.longer_b, b_batch, col, k, barrier);
    } else {
      load_operand<TN_COLS, TN_B_K_MAJOR, TN_CLUSTER_ROWS, TN_STREAMS_B>(stage + A_BYTES, maps.b, b_batch, col, k,
                                                                         barrier);
    }
    k += LINE_ELEMS;
  }
};
#endif

TN_DEVICE void load(const tn_args &args, const operand_maps &maps, stage_ring stages) {
  FOR_EACH_TILE(number) {
    source operands(args, own_tile(args, number));
    TN_NO_UNROLL for (int step = 0; step < step_count(args); step++, stages.advance()) {
      stages.wait_until_emptied();
      tn_barrier_expect(stages.filled(), LOADED_BYTES);
      operands.load(args, maps, stages.address(), stages.filled());
    }
  }
  if (CLUSTER_SIZE == 1) return;
  /* The group must outlive its neighbours' last arrivals at its barriers. */
  TN_NO_UNROLL for (int i = 0; i < TN_STAGES; i++, stages.advance()) stages.wait_until_emptied();
}

/* The converter warps. */

/* Transposes squares of f32 in place. A square is 8 by 8 patches of 4 by 4 elements, and a thread moves one patch.
 * Eight neighbours take those at (i, i ^ d), which are each other's mirror images and lie in different banks. */
template <int squares>
TN_DEVICE void transpose_squares(tn_u32 first, tn_u32 thread) {
  const tn_u32 j = thread % 8, i = j ^ thread / 8 % 8;
  TN_NO_UNROLL for (tn_u32 square = thread / 64; square < squares; square += TN_CONVERTERS / 2) {
    const tn_u32 lines = first + square * SQUARE_BYTES;
    uint4 v[4];
    TN_UNROLL for (int r = 0; r < 4; r++) v[r] = tn_swizzled_chunk(lines, 4 * i + r, j);
    __syncwarp();
    tn_swizzled_chunk(lines, 4 * j, i) = {v[0].x, v[1].x, v[2].x, v[3].x};
    tn_swizzled_chunk(lines, 4 * j + 1, i) = {v[0].y, v[1].y, v[2].y, v[3].y};
    tn_swizzled_chunk(lines, 4 * j + 2, i) = {v[0].z, v[1].z, v[2].z, v[3].z};
    tn_swizzled_chunk(lines, 4 * j + 3, i) = {v[0].w, v[1].w, v[2].w, v[3].w};
  }
}

TN_DEVICE void convert(const tn_args &args, tn_u32 thread, stage_ring stages) {
  constexpr int first = TN_A_K_MAJOR ? A_BYTES : 0, end = TN_B_K_MAJOR ? A_BYTES : STAGE_BYTES;
  FOR_EACH_TILE(number) {
    TN_NO_UNROLL for (int step = 0; step < step_count(args); step++, stages.advance()) {
      stages.wait_until_filled();
      const tn_index k_left = args.size.k - (tn_index)step * LINE_ELEMS;
      if constexpr (TN_F32) transpose_squares<(end - first) / SQUARE_BYTES>(stages.address() + first, thread);
      if constexpr (TN_A_UNALIGNED) lines_of_a(args).convert(stages.address(), thread, k_left);
      if constexpr (TN_B_UNALIGNED) lines_of_b(args).convert(stages.address() + A_BYTES, thread, k_left);
      tn_publish_stores();
      __syncwarp();
      if (thread % 32 == 0) tn_barrier_arrive(converted(stages));
    }
  }
}

/* Slabs. A row's 16-byte chunks are permuted so that neither their writers nor their readers meet in a bank. */

TN_DEVICE tn_u32 slab_offset(tn_u32 row, tn_u32 byte) {
  tn_u32 swizzle = TN_ROUNDS_SUMS ? row % 8 * 16 : row % 4 * 32;
  return row * LINE_BYTES + (byte ^ swizzle);
}

/* Writes a warp's 16 rows of one slab. */
TN_DEVICE void write_slab(tn_u32 slab, int row, const tn_sum *sums) {
  const tn_u32 lane = threadIdx.x % 32;
#if TN_ROUNDS_SUMS
  TN_UNROLL for (int i = 0; i < 4; i++) {
    tn_u32 pairs[4];
    TN_UNROLL for (int j = 0; j < 4; j++) pairs[j] = tn_round_pair(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]);
    tn_store_matrices(slab + row * LINE_BYTES + slab_offset(lane % 16, 32 * i + lane / 16 * 16), pairs);
  }
#else
  typedef TN_VECTOR(tn_sum, 2) sum_pair;
  /* A slab is aligned, so each address follows from the first, and none needs a register of its own. */
  const tn_u32 first = slab + row * LINE_BYTES + slab_offset(lane / 4, lane % 4 * 8);
  TN_UNROLL for (int i = 0; i < 8; i++) {
    tn_u32 to = (first ^ i / 2 * 32) + i % 2 * 8 * LINE_BYTES;
    *(sum_pair *)__cvta_shared_to_generic(to) = sum_pair{{sums[2 * i], sums[2 * i + 1]}};
  }
#endif
}

/* The multipliers. */

/* Tells every loader that writes to the stage that this warp has read it. */
TN_DEVICE void release_stage(tn_u32 barrier) {
  const int lane = threadIdx.x % 32;
  if (CLUSTER_SIZE == 1) {
    if (lane == 0) tn_barrier_arrive(barrier);
  } else if (lane < CLUSTER_SIZE) {
    tn_barrier_arrive_at(barrier, lane);
  }
}

/* Multiplies a block by b's columns from `first` on, in two instructions if they are too many for one. */
template <int first>
TN_DEVICE void multiply_block(tn_sum (&sums)[TN_COLS / 2], tn_u64 a, tn_u64 b, bool accumulates) {
  constexpr int cols = TN_COLS - first > 256 ? 192 : TN_COLS - first;
  typedef tn_sum part[cols / 2];
  tn_wgmma<READS_A_K_MAJOR, READS_B_K_MAJOR>(*(part *)&sums[first / 2], a, tn_wgmma_skip(b, first / 64 * BLOCK_BYTES),
                                             accumulates);
  if constexpr (first + cols < TN_COLS) multiply_block<first + cols>(sums, a, b, accumulates);
}

template <int blocks>
TN_DEVICE void multiply_stage(tn_sum (&sums)[blocks][TN_COLS / 2], tn_u32 stage, int first_block, bool accumulates) {
  const int a_skip = READS_A_K_MAJOR ? 32 : 16 * LINE_BYTES, b_skip = READS_B_K_MAJOR ? 32 : 16 * LINE_BYTES;
  tn_u64 a = tn_wgmma_operand(stage + first_block * BLOCK_BYTES, BLOCK_BYTES);
  tn_u64 b = tn_wgmma_operand(stage + A_BYTES, BLOCK_BYTES);
  tn_wgmma_begin();
  TN_UNROLL for (int i = 0; i < LINE_BYTES / 32; i++) {
    TN_UNROLL for (int block = 0; block < blocks; block++) {
      multiply_block<0>(sums[block], tn_wgmma_skip(a, block * BLOCK_BYTES + i * a_skip), tn_wgmma_skip(b, i * b_skip),
                        accumulates || i > 0);
    }
  }
  tn_wgmma_commit();
}

#if TN_F8
/* The units keep only about 14 bits of a sum of f8 products, so each step's is begun anew and added here. Another
 * multiplier has the units meanwhile. */
TN_DEVICE void multiply_tile(const tn_args &args, tn_sum (&sums)[BLOCKS][TN_COLS / 2], stage_ring &stages,
                             int first_block) {
  tn_sum fresh[1][TN_COLS / 2] = {};
  TN_UNROLL for (int block = 0; block < BLOCKS; block++) {
    TN_UNROLL for (int i = 0; i < TN_COLS / 2; i++) sums[block][i] = 0;
  }
  TN_NO_UNROLL for (int step = 0; step < step_count(args); step++, stages.advance()) {
    tn_barrier_wait(converted(stages), stages.parity);
    TN_UNROLL for (int block = 0; block < BLOCKS; block++) {
      tn_wgmma_acquire(fresh[0]);
      multiply_stage(fresh, stages.address(), first_block + block, false);
      tn_wgmma_wait<0>();
      tn_wgmma_acquire(fresh[0]);
      if (block == BLOCKS - 1) release_stage(stages.emptied());
      TN_UNROLL for (int i = 0; i < TN_COLS / 2; i++) sums[block][i] += fresh[0][i];
    }
  }
}
#else
TN_DEVICE void multiply_tile(const tn_args &args, tn_sum (&sums)[BLOCKS][TN_COLS / 2], stage_ring &stages,
                             int first_block) {
  tn_u32 in_use = 0; /* the barrier of the stage that is being multiplied */
  TN_NO_UNROLL for (int step = 0; step < step_count(args); step++, stages.advance()) {
    tn_barrier_wait(converted(stages), stages.parity);
    multiply_stage(sums, stages.address(), first_block, step > 0);
    if constexpr (TN_A_UNALIGNED || TN_B_UNALIGNED) {
      /* The converter warps set the pace, so the loader needs the stage sooner than the units need the next. */
      tn_wgmma_wait<0>();
      release_stage(stages.emptied());
      continue;
    }
    tn_wgmma_wait<1>();
    if (step > 0) release_stage(in_use);
    in_use = stages.emptied();
  }
  tn_wgmma_wait<0>();
  if (!TN_A_UNALIGNED && !TN_B_UNALIGNED) release_stage(in_use);
  TN_UNROLL for (int block = 0; block < BLOCKS; block++) tn_wgmma_acquire(sums[block]);
}
#endif

TN_DEVICE void multiply(const tn_args &args, int warp, stage_ring stages, slab_ring slabs) {
  const int first_block = warp / 4 * BLOCKS;
  tn_sum sums[BLOCKS][TN_COLS / 2] = {};
  FOR_EACH_TILE(number) {
    multiply_tile(args, sums, stages, first_block);
    TN_UNROLL for (int col = 0; col < TN_COLS; col += SLAB_COLS, slabs.advance()) {
      slabs.wait_until_emptied();
      TN_UNROLL for (int block = 0; block < BLOCKS; block++) {
        write_slab(slabs.address(), (first_block + block) * 64 + warp % 4 * 16, &sums[block][col / 2]);
      }
      __syncwarp();
      if (threadIdx.x % 32 == 0) tn_barrier_arrive(slabs.filled());
    }
  }
}

/* The finishers. */

#ifndef TN_EPILOGUE_IS_SPLIT
struct tn_epilogue_inputs {};
#define tn_epilogue_load(args, batch, row, col, out_inputs)
#define tn_epilogue_apply(args, batch, row, col, sums, inputs) tn_epilogue(args, batch, row, col, sums)
#endif

constexpr __device__ int parts_of(int whole, int part) { return (whole + part - 1) / part; }

/* In a pass, each finisher takes one run of sums. One load each would leave the memory idle most of the time, so they
 * load the epilogue's inputs for a burst of as many passes as their registers hold. */
enum {
  ROW_RUNS = SLAB_COLS / TN_EPILOGUE_WIDTH,
  ROW_THREADS = ROW_RUNS < 32 ? ROW_RUNS : 32,
  PASS_ROWS = 32 * FINISHER_WARPS / ROW_THREADS,
  SLAB_PASSES = parts_of(TN_ROWS, PASS_ROWS),
  INPUT_REGISTERS = parts_of(sizeof(tn_epilogue_inputs), 16) * 4, /* rounded up, so that bursts stay short */
  MAX_BURST_PASSES = TN_SPARE_REGISTERS > INPUT_REGISTERS ? TN_SPARE_REGISTERS / INPUT_REGISTERS : 1,
  BURST_PASSES = parts_of(SLAB_PASSES, parts_of(SLAB_PASSES, MAX_BURST_PASSES)),
};

TN_DEVICE void finish_run(const tn_args &args, tn_u32 from, tn_index batch, tn_index row, tn_index col,
                          const tn_epilogue_inputs &inputs) {
  typedef TN_VECTOR(slab_element, TN_EPILOGUE_WIDTH) slab_run;
  slab_run run = *(const slab_run *)__cvta_shared_to_generic(from);
  tn_sum sums[TN_EPILOGUE_WIDTH];
  TN_UNROLL for (int i = 0; i < TN_EPILOGUE_WIDTH; i++) {
    sums[i] = TN_ROUNDS_SUMS ? tn_sum_from_element(run.at[i]) : run.at[i];
  }
  tn_epilogue_apply(&args, batch, row, col, sums, &inputs);
}

/* Takes the runs at `col` of the tile, from `row` up to `end`. The inputs move up a queue, so that the loop can stay
 * rolled. */
TN_DEVICE void finish_burst(const tn_args &args, const tn_tile &tile, const slab_ring &slabs, int row, int end,
                            int col) {
  tn_epilogue_inputs inputs[BURST_PASSES] = {};
  TN_UNROLL for (int i = 0; i < BURST_PASSES; i++) {
    if (row + i * PASS_ROWS >= end) continue;
    tn_epilogue_load(&args, tile.batch, tile.row + row + i * PASS_ROWS, tile.col + col, &inputs[i]);
  }
  slabs.wait_until_filled();
  TN_NO_UNROLL for (; row < end; row += PASS_ROWS) {
    tn_u32 from = slabs.address() + slab_offset(row, (tn_u32)col % SLAB_COLS * sizeof(slab_element));
    finish_run(args, from, tile.batch, tile.row + row, tile.col + col, inputs[0]);
    TN_UNROLL for (int i = 1; i < BURST_PASSES; i++) inputs[i - 1] = inputs[i];
  }
}

TN_DEVICE void finish(const tn_args &args, tn_u32 thread, slab_ring slabs) {
  const int first_row = thread / ROW_THREADS, first_col = thread % ROW_THREADS * TN_EPILOGUE_WIDTH;
  FOR_EACH_TILE(number) {
    tn_tile tile = own_tile(args, number);
    int rows = (int)tn_lesser(tile.m - tile.row, TN_ROWS), cols = (int)tn_lesser(args.size.n - tile.col, TN_COLS);
    TN_NO_UNROLL for (int left = 0; left < TN_COLS; left += SLAB_COLS, slabs.advance()) {
      TN_NO_UNROLL for (int turn = 0; turn < ROW_RUNS / ROW_THREADS; turn++) {
        const int col = left + first_col + turn * ROW_THREADS * TN_EPILOGUE_WIDTH;
        TN_NO_UNROLL for (int top = 0; top < TN_ROWS; top += BURST_PASSES * PASS_ROWS) {
          const int end = col < cols ? min(rows, top + BURST_PASSES * PASS_ROWS) : 0;
          finish_burst(args, tile, slabs, top + first_row, end, col);
        }
      }
      __syncwarp();
      if (thread % 32 == 0) tn_barrier_arrive(slabs.emptied());
    }
  }
}

#define BOUNDS TN_THREADS, 1 /* one group to a multiprocessor */
#if TN_CLUSTER_ROWS * TN_CLUSTER_COLS > 1
#define IN_CLUSTERS __attribute__((cluster_dims(CLUSTER_SIZE, 1, 1)))
#else
#define IN_CLUSTERS
#endif

TN_KERNEL(BOUNDS) IN_CLUSTERS tn_main(TN_PARAMETERS) {
  const tn_args args = TN_ARGUMENTS;
  TN_ENTER_WITH_ROLES();
  extern __shared__ __attribute__((aligned(1024))) char shared[];
  const tn_u32 base = tn_shared_address(shared), barriers = base + stage_ring::data_bytes + slab_ring::data_bytes;
  const stage_ring stages = {base, barriers};
  const slab_ring slabs = {base + stage_ring::data_bytes, barriers + 2 * stage_ring::barrier_bytes};
  const int warp = tn_warp();
  operand_maps maps = {&a_map, &b_map};
#if TN_A_UNALIGNED
  maps.longer_a = &longer_a_map;
#endif
#if TN_B_UNALIGNED
  maps.longer_b = &longer_b_map;
#endif

  if (warp == MULTIPLIER_WARPS && tn_elect()) {
    tn_prefetch_map(maps.a);
    tn_prefetch_map(maps.b);
    stages.init(1, MULTIPLIER_WARPS * CLUSTER_SIZE);
    if (TN_CONVERTERS) stage_ring{base, converted(stages)}.init(TN_CONVERTERS, 1);
    slabs.init(MULTIPLIER_WARPS, FINISHER_WARPS);
  }
  tn_barriers_publish<CLUSTER_SIZE>();
  TN_AWAIT_PREVIOUS();

  if (warp < MULTIPLIER_WARPS) {
    if constexpr (TN_MULTIPLIER_REGISTERS != 0) tn_registers_grow<TN_MULTIPLIER_REGISTERS>();
    multiply(args, warp, stages, slabs);
    tn_order.leave();
  } else {
    if constexpr (TN_OTHER_REGISTERS != 0) tn_registers_shrink<TN_OTHER_REGISTERS>();
    if (warp > MULTIPLIER_WARPS + TN_CONVERTERS) {
      finish(args, threadIdx.x - 32 * (MULTIPLIER_WARPS + 1 + TN_CONVERTERS), slabs);
    } else if (warp > MULTIPLIER_WARPS) {
      convert(args, threadIdx.x - 32 * (MULTIPLIER_WARPS + 1), stages);
    } else if (tn_elect()) {
      load(args, maps, stages);
    }
  }
}
