/* The matmul's micro-kernels and packing, written once and specialised to each instruction set, format and tile. */
#include "base/numbers.h"
#include "cpu/gemm/gemm_kernels.h"
#include "cpu/gemm/gemm_vector.h"
#if VECTOR_BYTES == 64 && TN_ISA_BUILDS_TILES
#define HAS_TILES
#include "cpu/gemm/gemm_tiles.h"
#endif

enum { MAX_TILE_ROWS = 6, MAX_TILE_VECTORS = 4 };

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
  accumulator sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
  UNROLL for (int64_t i = 0; i < rows; i++) {
    UNROLL for (int64_t j = 0; j < vectors; j++) {
      sums[i][j] = (accumulator){{0}, {0}, {0}};
      if (is_quads(f)) sums[i][j].u32 = load(tile.b + tile.steps * tile.b_stride_bytes + j * VECTOR_BYTES);
      if (j * VECTOR_BYTES % 64 == 0) __builtin_prefetch(tile.sums + i * tile.sums_stride_bytes + j * VECTOR_BYTES);
    }
  }
  for (int64_t step = 0; step < tile.steps; step++) {
    vector line[MAX_TILE_VECTORS];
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
  int64_t k; /* of the patch: its last word may not be full */
} lines;

INLINE int64_t element_bytes(format f) { return is_quads(f) ? 1 : f == F32 || f == F64 ? word_bytes(f) : 2; }
INLINE int64_t k_per_step(format f) { return is_quads(f) ? 4 : f == BF16_PAIRS ? 2 : 1; }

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
    case U8_QUADS:
    case I8_QUADS: return load_bytes(at, count);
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
  if (are_rows || k_per_step(f) == 1) return load_words(f, at + line * from->stride_bytes, count);
  vector words = {0};
  UNROLL for (int64_t i = 0; i < k_per_step(f); i++) {
    int64_t p = line * k_per_step(f) + i;
    if (i > 0 && p >= from->k) continue;
    const char *part = at + p * from->stride_bytes;
    words |= (is_quads(f) ? load_extended_bytes(part, count) : zero_extend(load_halves(part, count)))
             << (uint32_t)(8 * element_bytes(f) * i);
  }
  return words;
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
        vector edge[MAX_LANES]; /* unrolling its loop would double the time that this file takes to compile */
        int64_t count = tn_min(from.count - line, lanes(f));
        NO_UNROLL for (int64_t i = 0; i < count; i++) edge[i] = read_line(f, are_rows, &from, line + i, word, false);
        UNROLL for (int64_t i = 0; i < lanes(f); i++) square[i] = i < count ? edge[i] : (vector){0};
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

INLINE void flip_bytes(const tn_gemm_patch *patch, char *a, int64_t stride_bytes) {
  for (int64_t row = 0, rows = patch->rows, k = patch->k; row < rows; row++, a += stride_bytes) {
    for (int64_t p = 0; p < k; p += VECTOR_BYTES) store(a + p, load(a + p) ^ FLIPPED_ZERO * 0x01010101U);
  }
}

/* Writes the line after packed b, which takes away what a's `packed_zero` would add to each sum. */
INLINE void write_offsets(format f, uint8_t packed_zero, const tn_gemm_patch *patch, char *b, int64_t stride_bytes) {
  int64_t steps = tn_ceil_div(patch->k, k_per_step(f));
  accumulator sums[TILE_VECTORS] = {0};
  for (int64_t step = 0; packed_zero != 0 && step < steps; step++) {
    UNROLL for (int64_t j = 0; j < TILE_VECTORS; j++) {
      if (j * VECTOR_BYTES >= stride_bytes) continue;
      multiply_add(f, (vector){0} + packed_zero * 0x01010101U, load(b + step * stride_bytes + j * VECTOR_BYTES),
                   &sums[j]);
    }
  }
  UNROLL for (int64_t j = 0; j < TILE_VECTORS; j++) {
    if (j * VECTOR_BYTES < stride_bytes) store(b + steps * stride_bytes + j * VECTOR_BYTES, -sums[j].u32);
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
  static void multiply_##f(const tn_gemm_tile *tile, int64_t rows, int64_t vectors) { \
    static void (*const tiles[MAX_TILE_ROWS][MAX_TILE_VECTORS])(const tn_gemm_tile *) = {EACH_TILE(LIST_TILE, f)}; \
    tiles[rows - 1][vectors - 1](tile); \
  }

#define DEFINE_PACK(name, ...) static void name(const tn_gemm_patch *patch, char *out, int64_t stride) { __VA_ARGS__; }
#define DEFINE_PACKING(f) \
  DEFINE_PACK(pack_a_##f, pack(f, true, patch, out, stride)) \
  DEFINE_PACK(pack_b_##f, pack(f, false, patch, out, stride))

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

#ifdef DOT_BYTES
#define DEFINE_BYTE_PACK(name, f, packed_zero) \
  DEFINE_PACK(name, pack_b_U8_QUADS(patch, out, stride), write_offsets(f, packed_zero, patch, out, stride))
DEFINE_TILES(U8_QUADS)
DEFINE_TILES(I8_QUADS)
DEFINE_PACKING(U8_QUADS)
DEFINE_PACK(pack_a_flipped, pack_a_U8_QUADS(patch, out, stride), flip_bytes(patch, out, stride))
DEFINE_BYTE_PACK(pack_b_of_mixed, U8_QUADS, 0)
DEFINE_BYTE_PACK(pack_b_of_unsigned, U8_QUADS, FLIPPED_ZERO)
DEFINE_BYTE_PACK(pack_b_of_signed, I8_QUADS, FLIPPED_ZERO)
#endif

#ifdef HAS_TILES
#define DEFINE_DOT(dot) \
  static void multiply_##dot(const tn_gemm_tile *tile, int64_t rows, int64_t vectors) { \
    multiply_tiles(dot, tile, rows, vectors); \
  }
DEFINE_DOT(DOT_BF16)
DEFINE_DOT(DOT_U8_U8)
DEFINE_DOT(DOT_U8_I8)
DEFINE_DOT(DOT_I8_U8)
DEFINE_DOT(DOT_I8_I8)
DEFINE_PACK(pack_b_padded_pairs, pack_b_BF16_PAIRS(patch, out, stride), pad_steps(tn_ceil_div(patch->k, 2), out, stride))
DEFINE_PACK(pack_b_padded_quads, pack_b_U8_QUADS(patch, out, stride), pad_steps(tn_ceil_div(patch->k, 4), out, stride))
#endif
/* clang-format on */

static void add_f32(char *totals, const char *sums, int64_t count) { add_sums(F32, totals, sums, count); }
static void add_f64(char *totals, const char *sums, int64_t count) { add_sums(F64, totals, sums, count); }
static void add_i32(char *totals, const char *sums, int64_t count) { add_sums(I8_QUADS, totals, sums, count); }

static const tn_gemm_blocking on_vectors = {VECTOR_BYTES, TILE_ROWS, TILE_VECTORS, 1, BLOCK_STEPS, BLOCK_BYTES, 2};
#ifdef HAS_TILES
/* A panel of b stays in the L1 cache. The unit can do 16 vectors a cycle, but the L2 cache cannot feed it that. */
static const tn_gemm_blocking on_tiles = {VECTOR_BYTES, 2 * TILE_SIDE, 2, TILE_SIDE, 256, 384 << 10, 10};
#endif

const tn_gemm_kernels TN_ISA_NAME(tn_gemm_kernels) = {
    .f32 = {&on_vectors, 1, pack_a_F32, pack_b_F32, .multiply = multiply_F32},
    .f64 = {&on_vectors, 1, pack_a_F64, pack_b_F64, .multiply = multiply_F64},
    .f16 = {&on_vectors, 1, pack_a_F16, pack_b_F16, multiply_F32, .converts = true},
    .bf16 = {&on_vectors, 1, pack_a_BF16, pack_b_BF16, multiply_F32, .converts = true},
#if VECTOR_BYTES == 64
    .bf16_pairs = {&on_vectors, 2, pack_a_BF16_PAIRS, pack_b_BF16_PAIRS, .multiply = multiply_BF16_PAIRS},
#endif
#ifdef DOT_BYTES
    .bytes = {{{&on_vectors, 4, pack_a_flipped, pack_b_of_unsigned, multiply_U8_QUADS, .converts = true,
                .has_offsets = true, .packed_zero = FLIPPED_ZERO},
               {&on_vectors, 4, pack_a_U8_QUADS, pack_b_of_mixed, multiply_I8_QUADS, .has_offsets = true}},
              {{&on_vectors, 4, pack_a_U8_QUADS, pack_b_of_mixed, multiply_U8_QUADS, .has_offsets = true},
               {&on_vectors, 4, pack_a_flipped, pack_b_of_signed, multiply_I8_QUADS, .converts = true,
                .has_offsets = true, .packed_zero = FLIPPED_ZERO}}},
#endif
#ifdef HAS_TILES
    .bf16_tiles = {&on_tiles, 2, pack_a_BF16_PAIRS, pack_b_padded_pairs, multiply_DOT_BF16,
                   .pack_rounded_a = pack_a_rounded},
    .byte_tiles = {{{&on_tiles, 4, pack_a_U8_QUADS, pack_b_padded_quads, .multiply = multiply_DOT_U8_U8},
                    {&on_tiles, 4, pack_a_U8_QUADS, pack_b_padded_quads, .multiply = multiply_DOT_U8_I8}},
                   {{&on_tiles, 4, pack_a_U8_QUADS, pack_b_padded_quads, .multiply = multiply_DOT_I8_U8},
                    {&on_tiles, 4, pack_a_U8_QUADS, pack_b_padded_quads, .multiply = multiply_DOT_I8_I8}}},
#endif
    .add_f32 = add_f32,
    .add_f64 = add_f64,
    .add_i32 = add_i32,
};
