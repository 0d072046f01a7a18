/* Attention on the matrix units of sm_75 and later. A group computes one tile, and each of its warps TN_STRIPS strips
 * of it. Shared memory holds the tile's queries, TN_KEYS keys and as many values. The values arrive while the keys are
 * multiplied, and the next keys while the values are. dS, whose last matmul takes the keys again, start with the
 * values instead, and with the tile's lines of u. The first step's operands all set out together.
 *
 * Given: TN_ROWS; TN_STRIPS; TN_THREADS; TN_KEYS; TN_HEAD_DIM, TN_VALUE_DIM (rounded up to 16); TN_COLS; TN_KEY_PITCH,
 * TN_VALUE_PITCH (bytes from line to line in shared memory, padded against bank conflicts); the buffers q, k, v and,
 * for dS, u. */

typedef tn_f32 block_sums[4];
typedef tn_strip_scores warp_scores[TN_STRIPS];
typedef tn_strip_sums warp_sums[TN_STRIPS][TN_TERMS];

/* One batch of an operand: a line for each query or key, which takes `cols` columns in shared memory. */
template <int lines, int cols, int pitch>
struct operand {
  static constexpr int head_dim = cols, bytes = lines * pitch;
  static constexpr int chunk_cols = 16 / sizeof(tn_element), line_chunks = cols / chunk_cols;
  static constexpr int line_threads = line_chunks % 8 == 0 ? 8 : line_chunks % 4 == 0 ? 4 : 2;
  static constexpr int pass_lines = TN_THREADS / line_threads; /* that the group copies at once */

  char *shared;
  const tn_element *origin;
  tn_index stride;
  int line_count, col_count;

  __device__ static int own_line() { return threadIdx.x / line_threads; }
  __device__ static int own_col() { return threadIdx.x % line_threads * chunk_cols; }

  /* Calls `visit` on each chunk that this thread copies, with the lines and columns from its first chunk to there. */
  template <typename visitor>
  __device__ __forceinline__ void for_own_chunks(visitor visit) const {
    char *first = shared + own_line() * pitch + own_col() * sizeof(tn_element);
    TN_UNROLL for (int line = 0; line < lines; line += pass_lines) {
      if (line + pass_lines > lines && own_line() + line >= lines) break;
      TN_UNROLL for (int col = 0; col < cols; col += chunk_cols * line_threads)
          visit(first + (line * pitch + col * sizeof(tn_element)), line, col);
    }
  }

  /* Starts to copy from line `first` on. What lies outside the operand becomes zero, and is not read. */
  __device__ __forceinline__ void copy(int first) const {
    tn_u32 thread = threadIdx.x;
    asm volatile("" : "+r"(thread), "+r"(first)); /* or parts of this address would hold registers all through a step */
    const tn_element *from =
        origin + (tn_i64)(first + (int)(thread / line_threads)) * stride + thread % line_threads * chunk_cols;
    if (first + lines <= line_count && cols == col_count) {
      for_own_chunks([&](char *chunk, int line, int col) {
        tn_copy_async(tn_shared_address(chunk), from + (tn_i64)line * stride + col, 16);
      });
    } else {
      for_own_chunks([&](char *chunk, int line, int col) {
        bool exists = first + own_line() + line < line_count && own_col() + col < col_count;
        tn_copy_async(tn_shared_address(chunk), from + (tn_i64)line * stride + col, exists ? 16 : 0);
      });
    }
    tn_copy_commit();
  }

  /* Waits for this thread's share. f32 is rounded here, once for all the warps that will read it. */
  __device__ __forceinline__ void receive() const {
    tn_copy_wait<0>();
#if TN_F32
    for_own_chunks([](char *chunk, int, int) {
      const uint4 x = *(uint4 *)chunk;
      *(uint4 *)chunk = {tn_round_to_tf32(x.x), tn_round_to_tf32(x.y), tn_round_to_tf32(x.z), tn_round_to_tf32(x.w)};
    });
#endif
  }

  /* Four matrices of 8 lines by 16 bytes, taken down first or else across first. */
  template <bool transposes, bool goes_down>
  __device__ __forceinline__ tn_fragment load(int line, int col) const {
    const tn_u32 lane = threadIdx.x % 32;
    const tn_u32 own =
        goes_down ? lane % 16 * pitch + lane / 16 * 16 : (lane % 8 + lane / 16 * 8) * pitch + (lane & 8) * 2;
    tn_fragment result;
    tn_load_matrices<transposes>(result.parts,
                                 tn_shared_address(shared) + own + (line * pitch + col * sizeof(tn_element)));
    return result;
  }

  /* An mma takes parts 0 and 2, or 1 and 3, of its right operand. They are loaded side by side, or each would be moved.
   */
  __device__ static tn_fragment halves(tn_fragment x) { return {{x.parts[0], x.parts[2], x.parts[1], x.parts[3]}}; }

  /* 16 lines, as the left or the right operand of a matmul whose K runs along them. */
  __device__ __forceinline__ tn_fragment left(int line, int col) const { return load<false, true>(line, col); }
  __device__ __forceinline__ tn_fragment along(int line, int col) const {
    return halves(load<false, false>(line, col));
  }

  /* 16 columns, for a matmul whose K runs across the lines, in the order that tn_strip_round gives them. */
  __device__ __forceinline__ tn_fragment across(int line, int col) const {
#if TN_F32
    const tn_u32 lane = threadIdx.x % 32;
    const char *own = shared + (line + lane % 4 * 2) * pitch + (col + lane / 4) * sizeof(tn_element);
    tn_fragment result;
    TN_UNROLL for (int i = 0; i < 4; i++) result.parts[i] = ((const tn_u32 *)(own + i / 2 * pitch))[i % 2 * 8];
    return result;
#else
    return halves(load<true, true>(line, col));
#endif
  }
};

struct operands {
  operand<TN_ROWS, TN_HEAD_DIM, TN_KEY_PITCH> q;
  operand<TN_KEYS, TN_HEAD_DIM, TN_KEY_PITCH> k;
  operand<TN_KEYS, TN_VALUE_DIM, TN_VALUE_PITCH> v;
  operand<TN_ROWS, TN_VALUE_DIM, TN_VALUE_PITCH> u;
  char *statistics; /* of the keys in shared memory, if they have any */
};

TN_DEVICE int strip_row(int strip) { return 16 * (threadIdx.x / 32 * TN_STRIPS + strip); }

/* Adds to 16 columns of a strip. */
TN_DEVICE void multiply(tn_f32 *sums, const tn_fragment &a, const tn_fragment &b) {
  TN_UNROLL for (int half = 0; half < 2; half++) tn_mma(((block_sums *)sums)[half], a, b, half);
}

template <typename query_operand, typename key_operand>
TN_DEVICE void add_logits(warp_scores &logits, const query_operand &q, const key_operand &k) {
  TN_UNROLL for (int head_dim = 0; head_dim < key_operand::head_dim; head_dim += TN_FRAGMENT_DEPTH) {
    tn_fragment queries[TN_STRIPS];
    TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) queries[i] = q.left(strip_row(i), head_dim);
    TN_UNROLL for (int key = 0; key < TN_KEYS; key += 16) {
      const tn_fragment keys = k.along(key, head_dim);
      TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) multiply(&logits[i][key / 2], queries[i], keys);
    }
  }
}

template <typename value_operand>
TN_DEVICE void add_sums(warp_sums &sums, int term, const tn_strip_weights (&weights)[TN_STRIPS],
                        const value_operand &v) {
  TN_UNROLL for (int key = 0; key < TN_KEYS; key += TN_FRAGMENT_DEPTH) {
    TN_UNROLL for (int col = 0; col < TN_COLS; col += 16) {
      const tn_fragment values = v.across(key, col);
      TN_UNROLL for (int i = 0; i < TN_STRIPS; i++)
          multiply(&sums[i][term][col / 2], weights[i][key / TN_FRAGMENT_DEPTH], values);
    }
  }
}

/* Starts to copy the statistics that belong to the keys, which then arrive with the next operand. */
TN_DEVICE void copy_statistics(const tn_args &args, char *to, int batch, int key) {
#if TN_IS_EXCHANGED
  if (threadIdx.x < TN_KEYS && key + threadIdx.x < args.size.keys) {
    tn_copy_async(tn_shared_address(to) + threadIdx.x * sizeof(tn_statistics),
                  tn_statistics_of(&args, batch, key + threadIdx.x), sizeof(tn_statistics));
  }
#endif
}

/* For when the whole group has done with the lines from `key` on. */
template <typename key_operand>
TN_DEVICE void copy_next(const tn_tile &tile, const key_operand &lines, int key) {
  if (key + TN_KEYS < tile.end_key) lines.copy(key + TN_KEYS);
}

/* Takes the tile's keys TN_KEYS at a time. `step` is given the logits of `rows` and `early` once `late` is there too,
 * and starts the next copy of `early`. */
template <typename row_operand, typename early_operand, typename late_operand, typename stepper>
TN_DEVICE void for_steps(const tn_args &args, const tn_tile &tile, const row_operand &rows, const early_operand &early,
                         const late_operand &late, char *statistics, stepper step) {
  rows.copy(tile.row);
  early.copy(tile.first_key);
  copy_statistics(args, statistics, tile.batch, tile.first_key);
  late.copy(tile.first_key);
  rows.receive();
  TN_NO_UNROLL for (int key = tile.first_key; key < tile.end_key; key += TN_KEYS) {
    early.receive();
    TN_BARRIER();
    if (key > tile.first_key) {
      copy_statistics(args, statistics, tile.batch, key);
      late.copy(key);
    }
    warp_scores logits = {};
    add_logits(logits, rows, early);

    late.receive();
    TN_BARRIER();
    step(key, logits);
  }
}

#if TN_IS_GRADIENT

template <typename value_operand>
TN_DEVICE void add_term(warp_sums &sums, int term, const warp_scores &terms, const value_operand &v) {
#if TN_KEEPS_DS
  TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) tn_strip_add(sums[i][term], terms[i]);
#else
  tn_strip_weights weights[TN_STRIPS];
  TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) tn_strip_round(terms[i], weights[i]);
  add_sums(sums, term, weights, v);
#endif
}

TN_DEVICE void attend(const tn_args &args, const tn_tile &tile, const operands &in, warp_sums &sums) {
  tn_strip_statistics statistics[TN_STRIPS];
  TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) statistics[i] =
      tn_strip_find_statistics(args, tile.batch, tile.row + strip_row(i), in.statistics);
  const auto weigh = [&](int key, warp_scores &logits, warp_scores &gradients) {
    TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) tn_strip_weigh_again(
        args, logits[i], gradients[i], statistics[i], statistics[i].has_origins(), tile, tile.row + strip_row(i), key);
  };
#if TN_SUMS_DS
  in.q.copy(tile.row);
  in.q.receive();
  for_steps(args, tile, in.u, in.v, in.k, in.statistics, [&](int key, warp_scores &gradients) {
    if (TN_TERMS == 1) copy_next(tile, in.v, key);
    warp_scores logits = {};
    add_logits(logits, in.q, in.k);
    weigh(key, logits, gradients);
    if constexpr (TN_TERMS == 2) {
      add_term(sums, TN_TERMS - 1, gradients, in.v);
      TN_BARRIER();
      copy_next(tile, in.v, key);
    }
    add_term(sums, 0, logits, in.k);
  });
#else
  for_steps(args, tile, in.q, in.k, in.v, in.statistics, [&](int key, warp_scores &logits) {
    copy_next(tile, in.k, key);
    weigh(key, logits, logits);
    add_term(sums, 0, logits, in.v);
  });
#endif
}

#else

TN_DEVICE void attend(const tn_args &args, const tn_tile &tile, const operands &in, warp_sums &sums) {
  tn_strip_softmax softmax[TN_STRIPS];
  for_steps(args, tile, in.q, in.k, in.v, in.statistics, [&](int key, warp_scores &scores) {
    copy_next(tile, in.k, key);
    tn_strip_weights weights[TN_STRIPS];
    TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) {
      tn_strip_score(args, scores[i], tile, tile.row + strip_row(i), key);
      if (!tn_strip_is_steady(args, softmax[i], scores[i]))
        tn_strip_scale(sums[i][0], tn_strip_observe(args, softmax[i], scores[i]));
    }
    TN_UNROLL for (int i = 0; i < TN_STRIPS; i++)
        tn_strip_weigh(args, softmax[i], scores[i], tile, tile.row + strip_row(i), key, weights[i]);
    add_sums(sums, 0, weights, in.v);
  });
  TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) {
    tn_strip_record(args, softmax[i], tile, tile.row + strip_row(i));
    tn_strip_scale(sums[i][0], tn_strip_normalizers(tile, softmax[i].totals()));
  }
}

#endif

TN_DEVICE operands find_operands(const tn_args &args, const tn_tile &tile, char *shared) {
  const tn_batch batch = tn_tile_batch(&args, &tile);
  const int queries = args.size.queries, keys = args.size.keys;
  const int head_dim = args.size.head_dim, value_dim = args.size.value_dim;
  operands in = {};
  in.q = {shared, TN_ORIGIN(&args, q, batch), args.size.q_stride, queries, head_dim};
  in.k = {in.q.shared + in.q.bytes, TN_ORIGIN(&args, k, batch), args.size.k_stride, keys, head_dim};
  in.v = {in.k.shared + in.k.bytes, TN_ORIGIN(&args, v, batch), args.size.v_stride, keys, value_dim};
#if TN_SUMS_DS
  in.u = {in.v.shared + in.v.bytes, TN_ORIGIN(&args, u, batch), args.size.u_stride, queries, value_dim};
#endif
  in.statistics = in.v.shared + in.v.bytes + TN_SUMS_DS * in.u.bytes;
  return in;
}

#if TN_TERMS == 2
#define BOUNDS TN_THREADS, 1 /* or the compiler would spill, to make room for a third group */
#else
#define BOUNDS TN_THREADS
#endif

TN_KERNEL(BOUNDS) tn_main(TN_PARAMETERS) {
  const tn_args args = TN_ARGUMENTS;
  TN_ENTER();
  extern __shared__ __attribute__((aligned(128))) char shared[];
  warp_sums sums = {};
  tn_tile tile;
  int member = 0;
  TN_NO_UNROLL do {
    tile = tn_tile_place(&args, blockIdx.x, member);
    const operands in = find_operands(args, tile, shared);
    asm volatile("" ::"l"(in.q.origin), "l"(in.k.origin),
                 "l"(in.v.origin)); /* so that it divides while it would wait */
    TN_AWAIT_PREVIOUS();
    tile = tn_tile_complete(&args, tile, blockIdx.x);
    attend(args, tile, in, sums);
    TN_BARRIER(); /* the next member's operands, or staging, take these ones' place */
  }
  while (++member < tn_member_count(&args))
    ;
  char *staging = shared + threadIdx.x / 32 * 16 * TN_STAGING_PITCH;
  TN_UNROLL for (int i = 0; i < TN_STRIPS; i++) tn_strip_finish(args, sums[i], staging, tile, tile.row + strip_row(i));
}
