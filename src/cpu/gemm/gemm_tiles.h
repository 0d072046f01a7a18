/* The micro-kernel on AMX's tile registers, each of which holds up to 16 lines of 16 words:
 *
 *                           b: 16 steps  [ tmm6 | tmm7 ]
 *     a: 16 rows  [ tmm4: 16 steps ]     [ tmm0 | tmm1 ]
 *        16 rows  [ tmm5: 16 steps ]     [ tmm2 | tmm3 ]
 *
 * The registers are configured to the tile's exact rows and columns, so edges need no copies. Configuring is slow and
 * clears them, so it is done only when the shape changes, and the steps are padded with zeros instead. */
#ifndef TN_CPU_GEMM_GEMM_TILES_H
#define TN_CPU_GEMM_GEMM_TILES_H

#include "base/numbers.h"
#include "cpu/gemm/gemm_kernels.h"
#include "cpu/gemm/gemm_vector.h"

enum { TILE_SIDE = 16 };

/* By the types of a and b. */
typedef enum { DOT_BF16, DOT_U8_U8, DOT_U8_I8, DOT_I8_U8, DOT_I8_I8 } tile_dot;

typedef struct {
  uint8_t palette, first_line, reserved[14];
  uint16_t line_bytes[16];
  uint8_t lines[16];
} tile_configuration;

static void configure_tiles(int64_t rows, int64_t width_bytes) {
  _Alignas(VECTOR_BYTES) tile_configuration c = {.palette = 1};
  for (int64_t i = 0; i * TILE_SIDE < rows; i++) {
    for (int64_t j = 0; j * VECTOR_BYTES < width_bytes; j++) {
      c.lines[2 * i + j] = c.lines[4 + i] = (uint8_t)tn_min(rows - i * TILE_SIDE, TILE_SIDE);
      c.line_bytes[2 * i + j] = c.line_bytes[6 + j] = (uint16_t)tn_min(width_bytes - j * VECTOR_BYTES, VECTOR_BYTES);
      c.line_bytes[4 + i] = VECTOR_BYTES;
      c.lines[6 + j] = TILE_SIDE;
    }
  }
  __asm__ volatile("ldtilecfg %0" : : "m"(c));
}

static void release_tiles(void) { __asm__ volatile("tilerelease"); }

/* Registers are named in the instructions, so these must be macros. */
#define TILE_ZERO(t) __asm__ volatile("tilezero %%tmm" #t : :)
#define TILE_READ(op, t, at, stride) __asm__ volatile(op " (%0,%1,1), %%tmm" #t : : "r"(at), "r"(stride) : "memory")
#define TILE_LOAD(t, at, stride) TILE_READ("tileloadd", t, at, stride)
#define TILE_STREAM(t, at, stride) TILE_READ("tileloaddt1", t, at, stride) /* leaves the L1 cache to the others */
#define TILE_STORE(t, at, stride) \
  __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" : : "r"(at), "r"(stride) : "memory")
#define TILE_APPLY(op, sums, a, b) __asm__ volatile(op " %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#define TILE_DOT(dot, sums, a, b)                                \
  do {                                                           \
    switch (dot) {                                               \
      case DOT_BF16: TILE_APPLY("tdpbf16ps", sums, a, b); break; \
      case DOT_U8_U8: TILE_APPLY("tdpbuud", sums, a, b); break;  \
      case DOT_U8_I8: TILE_APPLY("tdpbusd", sums, a, b); break;  \
      case DOT_I8_U8: TILE_APPLY("tdpbsud", sums, a, b); break;  \
      case DOT_I8_I8: TILE_APPLY("tdpbssd", sums, a, b); break;  \
    }                                                            \
  } while (0)

INLINE void start_sums(bool is_tall, bool is_wide, const tn_gemm_tile *tile) {
  int64_t stride_bytes = tile->sums_stride_bytes;
  if (tile->accumulates) {
    TILE_STREAM(0, tile->sums, stride_bytes);
    if (is_wide) TILE_STREAM(1, tile->sums + VECTOR_BYTES, stride_bytes);
    if (is_tall) TILE_STREAM(2, tile->sums + TILE_SIDE * stride_bytes, stride_bytes);
    if (is_tall && is_wide) TILE_STREAM(3, tile->sums + TILE_SIDE * stride_bytes + VECTOR_BYTES, stride_bytes);
  } else {
    TILE_ZERO(0);
    if (is_wide) TILE_ZERO(1);
    if (is_tall) TILE_ZERO(2);
    if (is_tall && is_wide) TILE_ZERO(3);
  }
}

INLINE void multiply_quarters(tile_dot dot, bool is_tall, bool is_wide, const tn_gemm_tile *given) {
  const tn_gemm_tile tile = *given;
  start_sums(is_tall, is_wide, &tile);
  /* The registers are not renamed, so the unit stands still while sums miss the cache. */
  int64_t fetched = 0, share = tn_ceil_div(2L * TILE_SIDE * TILE_SIDE, tile.steps), rows = (1L + is_tall) * TILE_SIDE;
  for (int64_t step = 0; step < tile.steps; step += TILE_SIDE) {
    const char *a = tile.a + step * 4, *b = tile.b + step * tile.b_stride_bytes;
    TILE_STREAM(4, a, tile.a_stride_bytes);
    TILE_LOAD(6, b, tile.b_stride_bytes);
    TILE_DOT(dot, 0, 4, 6);
    if (is_wide) TILE_LOAD(7, b + VECTOR_BYTES, tile.b_stride_bytes);
    if (is_wide) TILE_DOT(dot, 1, 4, 7);
    for (int64_t end = tn_min(fetched + share, rows); fetched < end; fetched++)
      tn_prefetch(tile.next_sums + fetched * tile.sums_stride_bytes, 2L * VECTOR_BYTES);
    if (is_tall) TILE_STREAM(5, a + TILE_SIDE * tile.a_stride_bytes, tile.a_stride_bytes);
    if (is_tall) TILE_DOT(dot, 2, 5, 6);
    if (is_tall && is_wide) TILE_DOT(dot, 3, 5, 7);
  }
  int64_t stride_bytes = tile.sums_stride_bytes;
  TILE_STORE(0, tile.sums, stride_bytes);
  if (is_wide) TILE_STORE(1, tile.sums + VECTOR_BYTES, stride_bytes);
  if (is_tall) TILE_STORE(2, tile.sums + TILE_SIDE * stride_bytes, stride_bytes);
  if (is_tall && is_wide) TILE_STORE(3, tile.sums + TILE_SIDE * stride_bytes + VECTOR_BYTES, stride_bytes);
}

INLINE void multiply_tiles(tile_dot dot, const tn_gemm_tile *tile, int64_t rows, int64_t vectors) {
  int64_t width_bytes = (vectors - 1) * VECTOR_BYTES + tile->last_vector_bytes;
  if (tile->unit->rows != rows || tile->unit->width_bytes != width_bytes) {
    configure_tiles(rows, width_bytes);
    *tile->unit = (tn_gemm_unit){rows, width_bytes, release_tiles};
  }
  if (rows > TILE_SIDE && vectors > 1) {
    multiply_quarters(dot, true, true, tile);
  } else {
    multiply_quarters(dot, rows > TILE_SIDE, vectors > 1, tile);
  }
}

/* Of packed b. Packed a is written in whole vectors, which end in zeros. */
static void pad_steps(int64_t steps, char *b, int64_t stride_bytes) {
  if (steps % TILE_SIDE != 0)
    memset(b + steps * stride_bytes, 0, (size_t)((TILE_SIDE - steps % TILE_SIDE) * stride_bytes));
}

/* Rounds to nearest even. The instruction comes with AMX, but its intrinsic would need flags of its own. */
static void pack_a_rounded(const tn_gemm_patch *patch, char *out, int64_t stride_bytes) {
  for (int64_t row = 0; row < patch->rows; row++) {
    for (int64_t done = 0; done < patch->k; done += 2L * MAX_LANES) {
      const char *at = patch->at + row * patch->row_stride_bytes + done * 4;
      int64_t left = patch->k - done;
      vector low = load_part(at, 4 * tn_min(left, MAX_LANES)), pairs;
      vector high = load_part(at + VECTOR_BYTES, 4 * tn_clamp(left - MAX_LANES, 0, MAX_LANES));
      __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(low), "v"(high));
      store(out + row * stride_bytes + done * 2, pairs);
    }
  }
}

#endif
