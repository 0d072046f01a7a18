/* What an instruction set gives the matmul: micro-kernels, packing and block sizes.
 *
 * A micro-kernel reads its operands as words as wide as a sum. A word holds one element, or two or four neighbours
 * along K when the instruction multiplies those at once. Each step takes a word from each row of a and a line of words
 * of b:
 *
 *                         b: step 0  [ vector | vector | ... ]
 *                            step 1  [ vector | vector | ... ]
 *     a: row 0 [ step 0, step 1 ]    [  sums  |  sums  | ... ]
 *        row 1 [ step 0, step 1 ]    [  sums  |  sums  | ... ]
 *
 * So a row-major f32 or f64 operand can be read where it lies, and packing is for the other layouts and types, and
 * for the caches. */
#ifndef TN_CPU_GEMM_GEMM_KERNELS_H
#define TN_CPU_GEMM_GEMM_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/os/isa.h"

/* How this thread's tile registers are configured. It starts as zeros, and is released before the thread goes back to
 * code that may use them itself, or to sleep. */
typedef struct {
  int64_t rows, width_bytes;
  void (*release)(void);
} tn_gemm_unit;

static inline void tn_gemm_unit_release(const tn_gemm_unit *unit) {
  if (unit->release) unit->release();
}

typedef struct {
  const char *a, *b; /* b is read in whole vectors */
  char *sums;
  const char *next_sums; /* of the tile after this one, for prefetching */
  int64_t a_stride_bytes, b_stride_bytes, sums_stride_bytes;
  int64_t steps;
  int last_vector_bytes; /* how much of each row's last vector of sums exists */
  bool accumulates;      /* adds to the sums, rather than setting them */
  tn_gemm_unit *unit;
} tn_gemm_tile;

typedef void tn_gemm_multiply(const tn_gemm_tile *tile, int64_t rows, int64_t vectors);

/* Part of an operand. One of the strides is the size of an element. */
typedef struct {
  const char *at;
  int64_t rows, k;
  int64_t row_stride_bytes, k_stride_bytes;
} tn_gemm_patch;

/* Reads nothing outside `patch`, but may write as if its rows and steps were rounded up to a vector's lanes. */
typedef void tn_gemm_pack(const tn_gemm_patch *patch, char *out_words, int64_t stride_bytes);

typedef struct {
  int vector_bytes;
  int tile_rows, tile_vectors; /* the largest tile */
  int step_grain;              /* steps are taken so many at once, and packing pads them with zeros */
  int block_steps;             /* the most that a tile takes at once */
  int block_bytes;             /* of packed a, which stays in the L2 cache */
  int vectors_per_cycle;       /* of sums that advance by a step */
} tn_gemm_blocking;

typedef struct {
  const tn_gemm_blocking *blocking;
  int k_per_step;
  tn_gemm_pack *pack_a, *pack_b;
  tn_gemm_multiply *multiply;
  bool converts;                /* so the operands are never words as they lie */
  bool has_offsets;             /* packed b has a further line, from which the sums start */
  uint8_t packed_zero;          /* each byte of a 0 in packed a */
  tn_gemm_pack *pack_rounded_a; /* from f32 that is contiguous along K, where the speed repays that; else NULL */
} tn_gemm_format;

/* Adds `count` sums to as many totals. */
typedef void tn_gemm_add(char *totals, const char *sums, int64_t count);

/* The later formats exist only where base/os/isa.h says that the processor may have their instructions. Those of bytes
 * are by whether a is signed, and then b. */
typedef struct {
  tn_gemm_format f32, f64, f16, bf16;
  tn_gemm_format bf16_pairs, bytes[2][2];
  tn_gemm_format bf16_tiles, byte_tiles[2][2];
  tn_gemm_add *add_f32, *add_f64, *add_i32;
} tn_gemm_kernels;

TN_ISA_DECLARE(tn_gemm_kernels, tn_gemm_kernels);

#endif
