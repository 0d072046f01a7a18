/* The matmul's micro-kernels and packing, written once and specialised to each instruction set, format and tile. */
#include "base/numbers.h"
#include "cpu/gemm/gemm_kernels.h"
#include "cpu/gemm/gemm_vector.h"

/* A tile's sums, a line of b and a word of a fill the registers; without FMA the products need some too. The blocks
 * for x86 were measured on Zen 5, and a block of a takes at most half of the L2 cache that is usual for its kind. */
#if VECTOR_BYTES == 64
enum { TILE_ROWS = 6, TILE_VECTORS = 4, BLOCK_STEPS = 256, BLOCK_BYTES = 384 << 10 };
#elif VECTOR_BYTES == 32
enum { TILE_ROWS = 6, TILE_VECTORS = 2, BLOCK_STEPS = 256, BLOCK_BYTES = 192 << 10 };
#elif defined(__aarch64__)
enum { TILE_ROWS = 6, TILE_VECTORS = 4, BLOCK_STEPS = 256, BLOCK_BYTES = 256 << 10 };
#else
enum { TILE_ROWS = 4, TILE_VECTORS = 2, BLOCK_STEPS = 256, BLOCK_BYTES = 128 << 10 };
#endif

/* Micro-kernels. */

INLINE void put_sums(format f, char *at, vector sums, int64_t size_bytes, bool accumulates) {
  if (size_bytes == VECTOR_BYTES) {
    store(at, accumulates ? add(f, sums, load(at)) : sums);
  } else {
    store_part(at, accumulates ? add(f, sums, load_part(at, size_bytes)) : sums, size_bytes);
  }
}

INLINE void multiply(format f, int64_t rows, int64_t vectors, const tn_gemm_tile *given) {
  const tn_gemm_tile tile = *given;
  accumulator sums[TN_GEMM_MAX_TILE_ROWS][TN_GEMM_MAX_TILE_VECTORS];
  UNROLL for (int64_t i = 0; i < rows; i++) {
    UNROLL for (int64_t j = 0; j < vectors; j++) {
      sums[i][j] = (accumulator){{0}, {0}};
      if (j * VECTOR_BYTES % 64 == 0) __builtin_prefetch(tile.sums + i * tile.sums_stride_bytes + j * VECTOR_BYTES);
    }
  }
  for (int64_t step = 0; step < tile.steps; step++) {
    vector line[TN_GEMM_MAX_TILE_VECTORS];
    UNROLL for (int64_t j = 0; j < vectors; j++) line[j] = load(tile.b + step * tile.b_stride_bytes + j * VECTOR_BYTES);
    UNROLL for (int64_t i = 0; i < rows; i++) {
      vector word = broadcast(f, tile.a + i * tile.a_stride_bytes + step * word_bytes(f));
      UNROLL for (int64_t j = 0; j < vectors; j++) multiply_add(f, word, line[j], &sums[i][j]);
    }
  }
  UNROLL for (int64_t i = 0; i < rows; i++) {
    UNROLL for (int64_t j = 0; j < vectors; j++) {
      put_sums(f, tile.sums + i * tile.sums_stride_bytes + j * VECTOR_BYTES, total_of(f, &sums[i][j]),
               j + 1 < vectors ? VECTOR_BYTES : tile.last_vector_bytes, tile.accumulates);
    }
  }
}

INLINE void add_sums(format f, char *totals, const char *sums, int64_t count) {
  int64_t size_bytes = count * word_bytes(f), done = 0;
  for (; done + VECTOR_BYTES <= size_bytes; done += VECTOR_BYTES) {
    put_sums(f, totals + done, load(sums + done), VECTOR_BYTES, true);
  }
  int64_t rest = size_bytes - done;
  if (rest > 0) put_sums(f, totals + done, load_part(sums + done, rest), rest, true);
}

/* Packing. A patch is read in lines, which are whichever of its rows and its steps lie contiguous in memory. */

typedef struct {
  const char *at;
  int64_t count, stride_bytes;
  int64_t length_elems, length_words;
  int64_t k; /* of the patch: the last pair may lack its second half */
} lines;

INLINE int64_t element_bytes(format f) { return f == F32 || f == F64 ? word_bytes(f) : 2; }
INLINE int64_t k_per_step(format f) { return f == BF16_PAIRS ? 2 : 1; }

INLINE lines lines_of(format f, bool are_rows, const tn_gemm_patch *patch) {
  int64_t steps = tn_ceil_div(patch->k, k_per_step(f));
  if (are_rows) return (lines){patch->at, patch->rows, patch->row_stride_bytes, patch->k, steps, patch->k};
  return (lines){patch->at, steps, patch->k_stride_bytes, patch->rows, patch->rows, patch->k};
}

/* A vector of words from `count` contiguous elements, or from as many as fit. */
INLINE vector load_words(format f, const char *at, int64_t count) {
  switch (f) {
    case F32:
    case F64: return count >= lanes(f) ? load(at) : load_part(at, count * word_bytes(f));
    case F16: return widen_f16(load_halves(at, count));
    case BF16: return zero_extend(load_halves(at, count)) << 16;
    case BF16_PAIRS: break;
  }
  if (count >= 2 * lanes(f)) return load(at);
  union {
    halves parts[2];
    vector whole;
  } pairs = {{load_halves(at, count)}};
  if (count > lanes(f)) pairs.parts[1] = load_halves(at + VECTOR_BYTES / 2, count - lanes(f));
  return pairs.whole;
}

/* The words of a line from `word` on. `is_whole` promises that they fill the vector. */
INLINE vector read_line(format f, bool are_rows, const lines *from, int64_t line, int64_t word, bool is_whole) {
  int64_t first = are_rows ? word * k_per_step(f) : word;
  int64_t count = is_whole ? INT64_MAX : from->length_elems - first;
  const char *at = from->at + first * element_bytes(f);
  if (are_rows || f != BF16_PAIRS) return load_words(f, at + line * from->stride_bytes, count);
  vector pairs = zero_extend(load_halves(at + 2 * line * from->stride_bytes, count));
  if (2 * line + 1 == from->k) return pairs;
  return pairs | zero_extend(load_halves(at + (2 * line + 1) * from->stride_bytes, count)) << 16;
}

INLINE int64_t whole_words(format f, bool are_rows, const lines *from) {
  return from->length_elems / (are_rows ? k_per_step(f) : 1) / lanes(f) * lanes(f);
}

INLINE void copy_lines(format f, bool are_rows, const tn_gemm_patch *patch, char *out, int64_t stride_bytes) {
  const lines from = lines_of(f, are_rows, patch);
  int64_t whole = whole_words(f, are_rows, &from);
  for (int64_t line = 0; line < from.count; line++, out += stride_bytes) {
    for (int64_t word = 0; word < whole; word += lanes(f)) {
      store(out + word * word_bytes(f), read_line(f, are_rows, &from, line, word, true));
    }
    if (whole < from.length_words)
      store(out + whole * word_bytes(f), read_line(f, are_rows, &from, line, whole, false));
  }
}

INLINE void transpose_lines(format f, bool are_rows, const tn_gemm_patch *patch, char *out, int64_t stride_bytes) {
  const lines from = lines_of(f, are_rows, patch);
  int64_t whole = whole_words(f, are_rows, &from);
  for (int64_t line = 0; line < from.count; line += lanes(f), out += VECTOR_BYTES) {
    for (int64_t word = 0; word < from.length_words; word += lanes(f)) {
      vector square[MAX_LANES];
      if (word < whole && line + lanes(f) <= from.count) {
        UNROLL for (int64_t i = 0; i < lanes(f); i++) square[i] = read_line(f, are_rows, &from, line + i, word, true);
      } else {
        UNROLL for (int64_t i = 0; i < lanes(f); i++) {
          square[i] = line + i < from.count ? read_line(f, are_rows, &from, line + i, word, false) : (vector){0};
        }
      }
      transpose(f, square);
      UNROLL for (int64_t i = 0; i < lanes(f); i++) store(out + (word + i) * stride_bytes, square[i]);
    }
  }
}

/* Packed a is a line for each row, and packed b a line for each step. */
INLINE void pack(format f, bool into_rows, const tn_gemm_patch *patch, char *out, int64_t stride_bytes) {
  bool are_rows = patch->k_stride_bytes == element_bytes(f);
  if (are_rows == into_rows) {
    copy_lines(f, into_rows, patch, out, stride_bytes);
  } else {
    transpose_lines(f, !into_rows, patch, out, stride_bytes);
  }
}

/* The specialisations. A tile larger than the instruction set's is an empty function that nothing calls. */

/* clang-format off */
#define EACH_WIDTH(apply, f, rows) apply(f, rows, 1) apply(f, rows, 2) apply(f, rows, 3) apply(f, rows, 4)
#define EACH_TILE(apply, f) \
  EACH_WIDTH(apply, f, 1) EACH_WIDTH(apply, f, 2) EACH_WIDTH(apply, f, 3) \
  EACH_WIDTH(apply, f, 4) EACH_WIDTH(apply, f, 5) EACH_WIDTH(apply, f, 6)

#define DEFINE_TILE(f, rows, vectors) \
  static void multiply_##f##_##rows##x##vectors(const tn_gemm_tile *tile) { \
    if ((rows) <= TILE_ROWS && (vectors) <= TILE_VECTORS) multiply(f, rows, vectors, tile); \
  }
#define LIST_TILE(f, rows, vectors) [(rows) - 1][(vectors) - 1] = multiply_##f##_##rows##x##vectors,
#define DEFINE_TILES(f) \
  EACH_TILE(DEFINE_TILE, f) \
  static tn_gemm_multiply *const tiles_##f[TN_GEMM_MAX_TILE_ROWS][TN_GEMM_MAX_TILE_VECTORS] = {EACH_TILE(LIST_TILE, f)};

#define DEFINE_PACKING(f) \
  static void pack_a_##f(const tn_gemm_patch *patch, char *out, int64_t stride) { pack(f, true, patch, out, stride); } \
  static void pack_b_##f(const tn_gemm_patch *patch, char *out, int64_t stride) { pack(f, false, patch, out, stride); }

DEFINE_TILES(F32)
DEFINE_TILES(F64)
DEFINE_PACKING(F32)
DEFINE_PACKING(F64)
DEFINE_PACKING(F16)
DEFINE_PACKING(BF16)
#if VECTOR_BYTES == 64
DEFINE_TILES(BF16_PAIRS)
DEFINE_PACKING(BF16_PAIRS)
#endif
/* clang-format on */

static void add_f32(char *totals, const char *sums, int64_t count) { add_sums(F32, totals, sums, count); }
static void add_f64(char *totals, const char *sums, int64_t count) { add_sums(F64, totals, sums, count); }

const tn_gemm_kernels TN_ISA_NAME(tn_gemm_kernels) = {
    .vector_bytes = VECTOR_BYTES,
    .tile_rows = TILE_ROWS,
    .tile_vectors = TILE_VECTORS,
    .block_steps = BLOCK_STEPS,
    .block_bytes = BLOCK_BYTES,
    .f32 = {1, false, pack_a_F32, pack_b_F32, tiles_F32},
    .f64 = {1, false, pack_a_F64, pack_b_F64, tiles_F64},
    .f16 = {1, true, pack_a_F16, pack_b_F16, tiles_F32},
    .bf16 = {1, true, pack_a_BF16, pack_b_BF16, tiles_F32},
#if VECTOR_BYTES == 64
    .bf16_pairs = {2, false, pack_a_BF16_PAIRS, pack_b_BF16_PAIRS, tiles_BF16_PAIRS},
#endif
    .add_f32 = add_f32,
    .add_f64 = add_f64,
};
