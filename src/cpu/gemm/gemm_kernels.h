/* What an instruction set gives the matmul: micro-kernels, packing and block sizes.
 *
 * A micro-kernel reads its operands as words as wide as a sum. A word holds one element, or two neighbours along the
 * K when the instruction multiplies pairs. Each step takes a word from each row of a and a line of words of b:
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

enum { TN_GEMM_MAX_TILE_ROWS = 6, TN_GEMM_MAX_TILE_VECTORS = 4 };

typedef struct {
  const char *a, *b; /* b is read in whole vectors */
  char *sums;
  int64_t a_stride_bytes, b_stride_bytes, sums_stride_bytes;
  int64_t steps;
  int last_vector_bytes; /* how much of each row's last vector of sums exists */
  bool accumulates;      /* adds to the sums, rather than setting them */
} tn_gemm_tile;

typedef void tn_gemm_multiply(const tn_gemm_tile *tile);

/* Part of an operand. One of the strides is the size of an element. */
typedef struct {
  const char *at;
  int64_t rows, k;
  int64_t row_stride_bytes, k_stride_bytes;
} tn_gemm_patch;

/* Reads nothing outside `patch`, but may write as if its rows and steps were rounded up to a vector's lanes. */
typedef void tn_gemm_pack(const tn_gemm_patch *patch, char *out_words, int64_t stride_bytes);

typedef struct {
  int k_per_step;
  bool widens; /* so the operands are never words as they lie */
  tn_gemm_pack *pack_a, *pack_b;
  tn_gemm_multiply *const (*multiply)[TN_GEMM_MAX_TILE_VECTORS]; /* [rows - 1][vectors - 1] */
} tn_gemm_format;

typedef struct {
  int vector_bytes;
  int tile_rows, tile_vectors; /* the largest tile */
  int block_steps;             /* the most that a tile takes at once */
  int block_bytes;             /* of packed a, which stays in the L2 cache */
  tn_gemm_format f32, f64, f16, bf16;
  tn_gemm_format bf16_pairs; /* with AVX-512 only, and then it needs AVX512-BF16 too */
  /* Adds `count` sums to as many totals. */
  void (*add_f32)(char *totals, const char *sums, int64_t count);
  void (*add_f64)(char *totals, const char *sums, int64_t count);
} tn_gemm_kernels;

TN_ISA_DECLARE(tn_gemm_kernels, tn_gemm_kernels);

#endif
