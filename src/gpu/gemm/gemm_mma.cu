/* A matmul on the matrix units of sm_75 and later. A group computes one tile. All its threads copy operands
 * into a ring of stages, several steps ahead, and each warp multiplies a rectangle of the tile. The sums then go
 * through shared memory, 16 rows at a time, so that the epilogue is compiled once and sees whole runs of a row.
 *
 * Given: TN_ROWS, TN_COLS, TN_TILE_K (a stage); TN_WARP_ROWS, TN_WARP_COLS (a warp's rectangle); TN_THREADS;
 * TN_RESIDENTS; TN_STAGES; TN_A_PITCH, TN_B_PITCH, TN_SUM_PITCH (bytes from line to line in shared memory, padded
 * against bank conflicts); TN_HAS_WHOLE_STEPS (a second loop, with no checks, repays its compiling); tn_epilogue; any
 * load hooks; TN_LOADS_EARLY (b's hook need not wait for the launch before). */

enum {
  ELEMENT_BYTES = sizeof(tn_element),
  CHUNK_ELEMS = 16 / ELEMENT_BYTES, /* one copy */
  FRAGMENT_K = 32 / ELEMENT_BYTES,  /* one multiplication */
  SLICES = TN_TILE_K / FRAGMENT_K,
  A_FRAGMENTS = TN_WARP_ROWS / 16,
  B_FRAGMENTS = TN_WARP_COLS / 16,
};

/* How an operand lies in a stage, which keeps its layout, and how it is read into fragments. */
template <int rows, bool k_major, int pitch>
struct stage_layout {
  static constexpr int lines = k_major ? rows : TN_TILE_K;
  static constexpr int line_chunks = (k_major ? TN_TILE_K : rows) / CHUNK_ELEMS;
  static constexpr int pass_lines = TN_THREADS / line_chunks; /* that the group copies at once */
  static constexpr int bytes = lines * pitch;

  static __device__ int first_line() { return threadIdx.x / line_chunks; }
  static __device__ int first_element() { return threadIdx.x % line_chunks * CHUNK_ELEMS; }

  static __device__ tn_u32 offset(tn_u32 row, tn_u32 k) {
    return k_major ? row * pitch + k * ELEMENT_BYTES : k * pitch + row * ELEMENT_BYTES;
  }

  /* An mma takes parts 0 and 2, or 1 and 3, of its right operand. They are loaded side by side, or each is moved. */
  template <bool is_right>
  static __device__ tn_fragment fragment(tn_u32 stage, int row, int k) {
    const tn_u32 lane = threadIdx.x % 32, origin = stage + offset(row, k);
    tn_fragment result;
#if TN_F64
    TN_UNROLL for (int i = 0; i < 2; i++) {
      tn_u32 from = origin + offset(lane / 4, lane % 4) + offset(8 * i, 0);
      result.parts[i] = *(const tn_f64 *)__cvta_shared_to_generic(from);
    }
#else
    if constexpr (k_major || ELEMENT_BYTES == 2) {
      const tn_u32 rows_half = is_right ? lane / 16 : lane / 8 % 2, k_half = is_right ? lane / 8 % 2 : lane / 16;
      const tn_u32 line = k_major ? offset(lane % 8, 0) : offset(0, lane % 8);
      tn_load_matrices<!k_major>(result.parts, origin + line + offset(rows_half * 8, k_half * CHUNK_ELEMS));
      if (is_right) result = {{result.parts[0], result.parts[2], result.parts[1], result.parts[3]}};
    } else {
      TN_UNROLL for (int i = 0; i < 4; i++) {
        tn_u32 from = origin + offset(lane / 4, lane % 4) + offset(i % 2 * 8, i / 2 * 4);
        result.parts[i] = *(const tn_u32 *)__cvta_shared_to_generic(from);
      }
    }
#endif
#if TN_F32
    TN_UNROLL for (int i = 0; i < 4; i++) result.parts[i] = tn_round_to_tf32(result.parts[i]);
#endif
    return result;
  }
};

/* The way from global memory into the stages. */
template <int rows, bool k_major, int pitch>
struct matrix : stage_layout<rows, k_major, pitch> {
  typedef stage_layout<rows, k_major, pitch> layout;
  const tn_element *next; /* this thread's first chunk of the next stage */
  tn_index stride;
  int rows_left;

  __device__ matrix(const tn_element *origin, tn_index line_stride, tn_index rows_in_result)
      : next(origin + (tn_i64)layout::first_line() * line_stride + layout::first_element()),
        stride(line_stride),
        rows_left((int)tn_lesser(rows_in_result, rows)) {}

  /* What lies outside the operand becomes zero, and is not read. */
  __device__ void copy(tn_u32 stage, int k_left, bool is_whole) {
    int lines_left = (k_major ? rows_left : k_left) - layout::first_line();
    int elements = min(max((k_major ? k_left : rows_left) - layout::first_element(), 0), CHUNK_ELEMS);
    tn_u32 to = stage + layout::first_line() * pitch + layout::first_element() * ELEMENT_BYTES;
    TN_UNROLL for (int line = 0; line < layout::lines; line += layout::pass_lines) {
      const int size_bytes = is_whole ? 16 : line < lines_left ? elements * ELEMENT_BYTES : 0;
      tn_copy_async(to + line * pitch, next + (tn_i64)line * stride, size_bytes);
    }
    next += k_major ? TN_TILE_K : (tn_i64)TN_TILE_K * stride;
  }
};

#if TN_F32
typedef tn_f32 word;
#else
typedef tn_u32 word;
#endif
typedef TN_VECTOR(word, 4) chunk;

/* The way from a load hook into the stages. A thread has one piece of each, and loads its inputs a step ahead. */
template <int rows, bool k_major, int pitch, typename inputs_type, auto load, auto compute>
struct computed : stage_layout<rows, k_major, pitch> {
  typedef stage_layout<rows, k_major, pitch> layout;
  static constexpr int piece_lines = layout::lines / layout::pass_lines;
  const tn_args &args;
  const tn_index batch;
  tn_index line, element; /* of its piece of the next stage */
  inputs_type inputs = {};

  static __device__ int first_line() { return layout::first_line() * piece_lines; }

  __device__ computed(const tn_args &args, const tn_tile &tile, tn_index row)
      : args(args),
        batch(tn_tile_operand_batch(&tile)),
        line(first_line() + (k_major ? row : 0)),
        element(layout::first_element() + (k_major ? 0 : row)) {
    load(&args, batch, line, element, &inputs);
  }

  __device__ __forceinline__ void copy(tn_u32 stage, int, bool) {
    word piece[4 * piece_lines];
    compute(&args, batch, line, element, &inputs, piece);
    (k_major ? element : line) += TN_TILE_K;
    load(&args, batch, line, element, &inputs);
    const tn_u32 to = stage + first_line() * pitch + layout::first_element() * ELEMENT_BYTES;
    TN_UNROLL for (int i = 0; i < piece_lines; i++) {
      *(chunk *)__cvta_shared_to_generic(to + i * pitch) = {
          {piece[4 * i], piece[4 * i + 1], piece[4 * i + 2], piece[4 * i + 3]}};
    }
  }
};

#if TN_A_COMPUTED
struct operand_a : computed<TN_ROWS, TN_A_K_MAJOR, TN_A_PITCH, tn_a_inputs, tn_load_a, tn_compute_a> {
  __device__ operand_a(const tn_args &args, const tn_tile &tile) : computed(args, tile, tile.row) {}
};
#elif TN_PATCHES && TN_A_K_MAJOR
/* A chunk lies within one pixel, as the channels are a multiple of its elements. */
struct operand_a : stage_layout<TN_ROWS, true, TN_A_PITCH> {
  const tn_args &args;
  tn_window windows[lines / pass_lines];
  tn_tap tap; /* of this thread's chunks of the next stage */

  __device__ operand_a(const tn_args &args, const tn_tile &tile) : args(args), tap(tn_tap_at(&args, first_element())) {
    TN_UNROLL for (int i = 0; i < lines / pass_lines; i++) {
      windows[i] = tn_window_at(&args, tile.row, first_line() + i * pass_lines);
    }
  }

  __device__ void copy(tn_u32 stage, int, bool) {
    TN_UNROLL for (int i = 0; i < lines / pass_lines; i++) {
      tn_index at = tn_patch_offset(&args, &windows[i], &tap);
      tn_copy_async(stage + offset(first_line() + i * pass_lines, first_element()), args.a + at, at < 0 ? 0 : 16);
    }
    tn_tap_advance(&args, &tap, TN_TILE_K);
  }
};
#elif TN_PATCHES
struct operand_a : stage_layout<TN_ROWS, false, TN_A_PITCH> {
  const tn_args &args;
  const tn_tap tap;
  tn_index next_window;

  __device__ operand_a(const tn_args &args, const tn_tile &tile)
      : args(args), tap(tn_tap_at(&args, (int)tile.row + first_element())), next_window(tile.batch * args.size.k) {}

  __device__ void copy(tn_u32 stage, int k_left, bool) {
    TN_UNROLL for (int i = 0; i < lines / pass_lines; i++) {
      const int line = first_line() + i * pass_lines;
      const tn_window window = tn_window_at(&args, next_window, line);
      const tn_index at = line < k_left ? tn_patch_offset(&args, &window, &tap) : -1;
      tn_copy_async(stage + offset(first_element(), line), args.a + at, at < 0 ? 0 : 16);
    }
    next_window += TN_TILE_K;
  }
};
#else
struct operand_a : matrix<TN_ROWS, TN_A_K_MAJOR, TN_A_PITCH> {
  __device__ operand_a(const tn_args &args, const tn_tile &tile)
      : matrix(tn_tile_a(&args, &tile), args.size.a_stride, tile.m - tile.row) {}
};
#endif

#if TN_B_COMPUTED
struct operand_b : computed<TN_COLS, TN_B_K_MAJOR, TN_B_PITCH, tn_b_inputs, tn_load_b, tn_compute_b> {
  __device__ operand_b(const tn_args &args, const tn_tile &tile) : computed(args, tile, tile.col) {}
};
#else
struct operand_b : matrix<TN_COLS, TN_B_K_MAJOR, TN_B_PITCH> {
  __device__ operand_b(const tn_args &args, const tn_tile &tile)
      : matrix(tn_tile_b(&args, &tile), args.size.b_stride, args.size.n - tile.col) {}
};
#endif

typedef tn_sum warp_sums[A_FRAGMENTS][2 * B_FRAGMENTS][4];

enum { STAGE_BYTES = operand_a::bytes + operand_b::bytes };

TN_DEVICE int warp_row() { return threadIdx.x / 32 / (TN_COLS / TN_WARP_COLS) * TN_WARP_ROWS; }
TN_DEVICE int warp_col() { return threadIdx.x / 32 % (TN_COLS / TN_WARP_COLS) * TN_WARP_COLS; }

/* A warp's operands for one fragment's K. */
struct slice {
  tn_fragment a[A_FRAGMENTS], b[B_FRAGMENTS];

  __device__ void read(tn_u32 stage, int k) {
    TN_UNROLL for (int i = 0; i < A_FRAGMENTS; i++) a[i] = operand_a::fragment<false>(stage, warp_row() + 16 * i, k);
    TN_UNROLL for (int j = 0; j < B_FRAGMENTS; j++) {
      b[j] = operand_b::fragment<true>(stage + operand_a::bytes, warp_col() + 16 * j, k);
    }
  }

  __device__ void multiply(warp_sums &sums) const {
    TN_UNROLL for (int i = 0; i < A_FRAGMENTS; i++) {
      TN_UNROLL for (int j = 0; j < 2 * B_FRAGMENTS; j++) tn_mma(sums[i][j], a[i], b[j / 2], j % 2);
    }
  }
};

/* The state of the loop over K. */
struct pipeline {
  operand_a a;
  operand_b b;
  const tn_u32 ring;
  tn_u32 stage, spare;
  slice slices[2];

  /* With `is_whole`, the stage is known to lie inside both operands. */
  __device__ void copy_stage(tn_u32 to, tn_index k_left, bool is_whole) {
    if (is_whole || k_left > 0) {
      const int k = is_whole ? TN_TILE_K : (int)tn_lesser(k_left, TN_TILE_K);
      a.copy(to, k, is_whole);
      b.copy(to + operand_a::bytes, k, is_whole);
    }
    tn_copy_commit();
  }

  /* Each slice is read while the one before it is multiplied, from one stage to the next too. */
  __device__ __forceinline__ void step(tn_index k_left, bool is_whole, warp_sums &sums) {
    TN_UNROLL for (int i = 0; i < SLICES; i++) {
      if (i == SLICES - 1) {
        tn_copy_wait<TN_STAGES - 2>();
        TN_BARRIER();
        spare = stage;
        stage = stage == ring + (TN_STAGES - 1) * STAGE_BYTES ? ring : stage + STAGE_BYTES;
      }
      slices[(i + 1) % 2].read(stage, (i + 1) % SLICES * FRAGMENT_K);
      if (i == 0) copy_stage(spare, k_left - (TN_STAGES - 1) * TN_TILE_K, is_whole);
      slices[i % 2].multiply(sums);
    }
  }
};

/* Away from the edges a step has no branch, so the compiler spreads its copies among the multiplications. */
TN_DEVICE void multiply_tile(const tn_args &args, const tn_tile &tile, const operand_b &b, tn_u32 ring,
                             warp_sums &sums) {
  pipeline p = {operand_a(args, tile), b, ring, ring, ring + (TN_STAGES - 1) * STAGE_BYTES};
  TN_NO_UNROLL for (int i = 0; i < TN_STAGES - 1; i++)
      p.copy_stage(ring + i * STAGE_BYTES, tile.k - i * TN_TILE_K, false);
  tn_copy_wait<TN_STAGES - 2>();
  TN_BARRIER();

  p.slices[0].read(ring, 0);
  tn_index k_left = tile.k;
  if (TN_HAS_WHOLE_STEPS && tile.m - tile.row >= TN_ROWS && args.size.n - tile.col >= TN_COLS) {
    TN_NO_UNROLL for (; k_left >= TN_STAGES * TN_TILE_K; k_left -= TN_TILE_K) p.step(k_left, true, sums);
  }
  TN_NO_UNROLL for (; k_left > 0; k_left -= TN_TILE_K) p.step(k_left, false, sums);
}

/* `strip` is the warp's own 16 lines of shared memory. */
TN_DEVICE void finish_tile(const tn_args &args, const tn_tile &tile, char *strip, const warp_sums &sums) {
  constexpr int chunk_sums = TN_EPILOGUE_WIDTH * sizeof(tn_sum) < 16 ? TN_EPILOGUE_WIDTH : 16 / sizeof(tn_sum);
  typedef TN_VECTOR(tn_sum, chunk_sums) sum_chunk;
  typedef TN_VECTOR(tn_sum, 2) sum_pair;
  const tn_u32 lane = threadIdx.x % 32, row_runs = TN_WARP_COLS / TN_EPILOGUE_WIDTH;
  TN_NO_UNROLL for (int turn = 0; turn < A_FRAGMENTS; turn++) {
    __syncwarp();
    TN_UNROLL for (int i = 0; i < A_FRAGMENTS; i++) {
      if (i != turn) continue;
      TN_UNROLL for (int j = 0; j < 4 * B_FRAGMENTS; j++) {
        sum_pair *line = (sum_pair *)(strip + (lane / 4 + j % 2 * 8) * TN_SUM_PITCH);
        line[j / 2 * 4 + lane % 4] = sum_pair{{sums[i][j / 2][j % 2 * 2], sums[i][j / 2][j % 2 * 2 + 1]}};
      }
    }
    __syncwarp();
    TN_NO_UNROLL for (tn_u32 run = lane; run < 16 * row_runs; run += 32) {
      int row = warp_row() + 16 * turn + run / row_runs, col = warp_col() + run % row_runs * TN_EPILOGUE_WIDTH;
      if (row >= tile.m - tile.row || col >= args.size.n - tile.col) continue;
      const tn_sum *from = (const tn_sum *)(strip + run / row_runs * TN_SUM_PITCH) + run % row_runs * TN_EPILOGUE_WIDTH;
      tn_sum values[TN_EPILOGUE_WIDTH];
      TN_UNROLL for (int i = 0; i < TN_EPILOGUE_WIDTH; i += chunk_sums) {
        sum_chunk chunk = *(const sum_chunk *)(from + i);
        TN_UNROLL for (int j = 0; j < chunk_sums; j++) values[i + j] = chunk.at[j];
      }
      tn_epilogue(&args, tile.batch, tile.row + row, tile.col + col, values);
    }
  }
}

#if TN_RESIDENTS > 0
#define PRODUCT_KERNEL TN_RESIDENT_KERNEL(TN_THREADS, TN_RESIDENTS)
#else
#define PRODUCT_KERNEL TN_KERNEL(TN_THREADS)
#endif

PRODUCT_KERNEL tn_main(TN_PARAMETERS) {
  const tn_args args = TN_ARGUMENTS;
  TN_ENTER();
  extern __shared__ __attribute__((aligned(128))) char shared[];
  if (!TN_LOADS_EARLY) TN_AWAIT_PREVIOUS();
  const tn_tile tile = tn_tile_at(&args, TN_GROUP, TN_ROWS, TN_COLS);
  if (tn_tile_is_empty(&tile)) return;
  const operand_b b(args, tile);
  if (TN_LOADS_EARLY) TN_AWAIT_PREVIOUS();
  warp_sums sums = {};
  multiply_tile(args, tile, b, tn_shared_address(shared), sums);
  TN_BARRIER(); /* the strips take the ring's place */
  finish_tile(args, tile, shared + threadIdx.x / 32 * 16 * TN_SUM_PITCH, sums);
}
