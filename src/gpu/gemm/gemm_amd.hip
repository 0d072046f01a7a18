/* A matmul on AMD's matrix units. A group computes one tile, and each of its waves a rectangle of patches.
 * While the stage in shared memory is multiplied, the next is on its way through registers.
 *
 * Given: TN_ROWS, TN_COLS, TN_TILE_K (a stage); TN_WAVE_ROWS, TN_WAVE_COLS (a wave's rectangle); TN_THREADS; any
 * load hooks. */

enum { DOWN = TN_WAVE_ROWS / 16, ACROSS = TN_WAVE_COLS / TN_SPAN };

/* Each call of `advance` fetches the next stage. */
template <int lines, bool k_major>
struct matrix : tn_stage<lines, TN_TILE_K, k_major> {
  const tn_element *next;
  tn_index stride;
  int lines_left;

  TN_METHOD matrix(const tn_element *origin, tn_index line_stride, tn_index lines_in_result)
      : next(origin), stride(line_stride), lines_left((int)tn_lesser(lines_in_result, lines)) {}

  TN_METHOD void advance(tn_index k_left) {
    this->fetch(next, stride, lines_left, (int)tn_lesser(k_left, TN_TILE_K));
    next += k_major ? TN_TILE_K : (tn_i64)TN_TILE_K * stride;
  }
};

/* The same from a load hook, whose inputs are on their way meanwhile. */
template <int lines, bool k_major, typename inputs_type, auto load, auto compute>
struct computed : tn_stage<lines, TN_TILE_K, k_major> {
  typedef tn_stage<lines, TN_TILE_K, k_major> stage;
  const tn_args &args;
  const tn_index batch, row;
  tn_index k = -TN_TILE_K;
  inputs_type inputs[stage::turns] = {};

  TN_METHOD computed(const tn_args &args, const tn_tile &tile, tn_index first_row)
      : args(args), batch(tn_tile_operand_batch(&tile)), row(first_row) {}

  TN_METHOD tn_index major(int turn) const {
    return k_major ? row + stage::piece_at(turn).line : k + stage::piece_at(turn).element;
  }
  TN_METHOD tn_index minor(int turn) const {
    return k_major ? k + stage::piece_at(turn).element : row + stage::piece_at(turn).line;
  }

  TN_METHOD void advance(tn_index) {
    k += TN_TILE_K;
    TN_UNROLL for (int turn = 0; turn < stage::turns; turn++)
        load(&args, batch, major(turn), minor(turn), &inputs[turn]);
  }

  TN_METHOD void stash(typename stage::memory &to) {
    TN_UNROLL for (int turn = 0; turn < stage::turns; turn++) {
      tn_element piece[stage::piece_chunks * TN_CHUNK];
      compute(&args, batch, major(turn), minor(turn), &inputs[turn], piece);
      __builtin_memcpy(this->chunks[turn], piece, sizeof piece);
    }
    stage::stash(to);
  }
};

#if TN_A_COMPUTED
struct operand_a : computed<TN_ROWS, TN_A_K_MAJOR, tn_a_inputs, tn_load_a, tn_compute_a> {
  TN_METHOD operand_a(const tn_args &args, const tn_tile &tile) : computed(args, tile, tile.row) {}
};
#elif TN_PATCHES
/* A chunk lies within one pixel, as the channels are a multiple of its elements. A thread's are all at one K. */
struct operand_a : tn_stage<TN_ROWS, TN_TILE_K, true> {
  const tn_args &args;
  tn_window windows[turns];
  tn_tap tap;

  TN_METHOD operand_a(const tn_args &args, const tn_tile &tile)
      : args(args), tap(tn_tap_at(&args, piece_at(0).element)) {
    TN_UNROLL for (int turn = 0; turn < turns; turn++) windows[turn] =
        tn_window_at(&args, tile.row, piece_at(turn).line);
  }

  TN_METHOD void advance(tn_index) {
    TN_UNROLL for (int turn = 0; turn < turns; turn++) {
      const tn_index at = tn_patch_offset(&args, &windows[turn], &tap);
      chunks[turn][0] = 0;
      if (at >= 0) chunks[turn][0] = *(const tn_chunk *)(args.a + at);
    }
    tn_tap_advance(&args, &tap, TN_TILE_K);
  }
};
#else
struct operand_a : matrix<TN_ROWS, TN_A_K_MAJOR> {
  TN_METHOD operand_a(const tn_args &args, const tn_tile &tile)
      : matrix(tn_tile_a(&args, &tile), args.size.a_stride, tile.m - tile.row) {}
};
#endif

#if TN_B_COMPUTED
struct operand_b : computed<TN_COLS, TN_B_K_MAJOR, tn_b_inputs, tn_load_b, tn_compute_b> {
  TN_METHOD operand_b(const tn_args &args, const tn_tile &tile) : computed(args, tile, tile.col) {}
};
#else
struct operand_b : matrix<TN_COLS, TN_B_K_MAJOR> {
  TN_METHOD operand_b(const tn_args &args, const tn_tile &tile)
      : matrix(tn_tile_b(&args, &tile), args.size.b_stride, args.size.n - tile.col) {}
};
#endif

TN_KERNEL(TN_THREADS) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_SHARED operand_a::memory a_stage;
  TN_SHARED operand_b::memory b_stage;
  const tn_tile tile = tn_tile_at(&args, TN_GROUP, TN_ROWS, TN_COLS);
  if (tn_tile_is_empty(&tile)) return;
  const int wave_row = (tn_u32)tn_wave() / (TN_COLS / TN_WAVE_COLS) * TN_WAVE_ROWS;
  const int wave_col = (tn_u32)tn_wave() % (TN_COLS / TN_WAVE_COLS) * TN_WAVE_COLS;
  operand_a a(args, tile);
  operand_b b(args, tile);
  tn_patch sums[DOWN][ACROSS] = {};

  a.advance(tile.k);
  b.advance(tile.k);
  TN_NO_UNROLL for (tn_index k_left = tile.k; k_left > 0; k_left -= TN_TILE_K) {
    a.stash(a_stage);
    b.stash(b_stage);
    if (k_left < TN_TILE_K && k_left % TN_CHUNK != 0) {
      TN_BARRIER();
      a.trim(a_stage, (int)k_left);
      b.trim(b_stage, (int)k_left);
    }
    TN_BARRIER();
    a.advance(k_left - TN_TILE_K);
    b.advance(k_left - TN_TILE_K);
    TN_UNROLL for (int element = 0; element < TN_TILE_K; element += TN_STEP) {
      tn_fragment rows[DOWN];
      TN_UNROLL for (int i = 0; i < DOWN; i++) rows[i] = a.read_rows(a_stage, wave_row + 16 * i, element);
      tn_multiply_step<operand_b>(sums, rows, b_stage, wave_col, element);
    }
    TN_BARRIER();
  }
  tn_finish_patches(args, sums, tile.batch, tile.row + wave_row, tile.col + wave_col, tile.m, args.size.n);
}
