/* The vector operations that the matmul's kernels are written in, for the instruction set being compiled.
 *
 * A vector is untyped bits. Functions take a format, which is always a constant, so that one source specialises to
 * each element type. Memory need not be aligned, and a partial access touches nothing past its end. */
#ifndef TN_CPU_GEMM_GEMM_VECTOR_H
#define TN_CPU_GEMM_GEMM_VECTOR_H

#include <stdint.h>
#include <string.h>

#include "base/os/isa.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#elif defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#else
#define VECTOR_BYTES 16
#endif

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define NO_UNROLL _Pragma("GCC unroll 1")

typedef uint32_t vector __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vector_i32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vector_u64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float vector_f32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vector_f64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t quarters __attribute__((vector_size(VECTOR_BYTES / 4)));

/* VNNI multiplies unsigned bytes by signed ones. Its formats are named for b's, and a has the other kind, if need be by
 * flipping its top bits. That adds 128 to it or takes 128 away, which the sums make up for in where they start. */
typedef enum { F32, F64, F16, BF16, BF16_PAIRS, U8_QUADS, I8_QUADS } format;

enum { FLIPPED_ZERO = 0x80 };

enum { MAX_LANES = VECTOR_BYTES / 4 };

INLINE bool is_quads(format f) { return f >= U8_QUADS; }
INLINE int64_t word_bytes(format f) { return f == F64 ? 8 : 4; }
INLINE int64_t lanes(format f) { return VECTOR_BYTES / word_bytes(f); }

/* Memory. */

INLINE vector load(const char *at) {
  vector x;
  memcpy(&x, at, sizeof x);
  return x;
}

INLINE void store(char *at, vector x) { memcpy(at, &x, sizeof x); }

#if VECTOR_BYTES == 32
INLINE __m256i first_lanes(int64_t size_bytes) {
  return (__m256i)((vector_i32){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)size_bytes);
}
#endif

/* `size_bytes` is a multiple of 4, and less than a vector unless that has 64 bytes. The other lanes are 0. */
INLINE vector load_part(const char *at, int64_t size_bytes) {
#if VECTOR_BYTES == 64
  return (vector)_mm512_maskz_loadu_epi32((__mmask16)((1U << (size_bytes / 4)) - 1), at);
#elif VECTOR_BYTES == 32
  return (vector)_mm256_maskload_epi32((const int *)at, first_lanes(size_bytes));
#else
  uint32_t words[3] = {0};
  UNROLL for (int64_t i = 0; i < 3; i++) {
    if (4 * i < size_bytes) memcpy(&words[i], at + 4 * i, 4);
  }
  return (vector){words[0], words[1], words[2], 0};
#endif
}

INLINE void store_part(char *at, vector x, int64_t size_bytes) {
#if VECTOR_BYTES == 64
  _mm512_mask_storeu_epi32(at, (__mmask16)((1U << (size_bytes / 4)) - 1), (__m512i)x);
#elif VECTOR_BYTES == 32
  _mm256_maskstore_epi32((int *)at, first_lanes(size_bytes), (__m256i)x);
#else
  UNROLL for (int64_t i = 0; i < 3; i++) {
    uint32_t word = x[i];
    if (4 * i < size_bytes) memcpy(at + 4 * i, &word, 4);
  }
#endif
}

/* The first `count` of them, or as many as fit; the rest are 0. */
INLINE halves load_halves(const char *at, int64_t count) {
  halves x = {0};
  if (count >= MAX_LANES) {
    memcpy(&x, at, sizeof x);
    return x;
  }
#if VECTOR_BYTES == 64
  return (halves)_mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), at);
#else
  uint16_t some[MAX_LANES] = {0};
  memcpy(some, at, (size_t)count * 2);
  memcpy(&x, some, sizeof x);
  return x;
#endif
}

/* Likewise, of bytes. */
INLINE vector load_bytes(const char *at, int64_t count) {
  if (count >= VECTOR_BYTES) return load(at);
#if VECTOR_BYTES == 64
  return (vector)_mm512_maskz_loadu_epi8((UINT64_C(1) << count) - 1, at);
#else
  char some[VECTOR_BYTES] = {0};
  memcpy(some, at, (size_t)count);
  return load(some);
#endif
}

INLINE vector broadcast(format f, const char *word) {
  if (f == F64) {
    uint64_t bits;
    memcpy(&bits, word, sizeof bits);
    return (vector)((vector_u64){0} + bits);
  }
  uint32_t bits;
  memcpy(&bits, word, sizeof bits);
  return (vector){0} + bits;
}

/* Widening. */

INLINE vector zero_extend(halves x) {
#if VECTOR_BYTES == 64
  return (vector)_mm512_cvtepu16_epi32((__m256i)x);
#elif VECTOR_BYTES == 32
  return (vector)_mm256_cvtepu16_epi32((__m128i)x);
#else
  return __builtin_convertvector(x, vector);
#endif
}

/* A lane for each of the first `count` bytes, or for as many as fit; the rest are 0. */
INLINE vector load_extended_bytes(const char *at, int64_t count) {
  quarters x = {0};
  if (count >= MAX_LANES) {
    memcpy(&x, at, sizeof x);
  } else {
    vector some = load_bytes(at, count);
    memcpy(&x, &some, sizeof x);
  }
#if VECTOR_BYTES == 64
  return (vector)_mm512_cvtepu8_epi32((__m128i)x);
#elif VECTOR_BYTES == 32
  return (vector)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)x));
#else
  return __builtin_convertvector(x, vector);
#endif
}

INLINE vector widen_f16(halves x) {
#if VECTOR_BYTES == 64
  return (vector)_mm512_cvtph_ps((__m256i)x);
#elif VECTOR_BYTES == 32
  return (vector)_mm256_cvtph_ps((__m128i)x);
#elif defined(__aarch64__)
  return (vector)vcvt_f32_f16((float16x4_t)x);
#else
  const uint32_t rebias = (127 - 15) << 23;
  vector bits = zero_extend(x);
  vector_i32 magnitude = (vector_i32)(bits & 0x7fff);
  vector is_subnormal = (vector)(magnitude < 0x0400), is_special = (vector)(magnitude >= 0x7c00);
  vector normal = ((vector)magnitude << 13) + rebias + (is_special & rebias);
  vector subnormal = (vector)(__builtin_convertvector(magnitude, vector_f32) * 0x1p-24F);
  return (bits & 0x8000) << 16 | (subnormal & is_subnormal) | (normal & ~is_subnormal);
#endif
}

/* Arithmetic. */

INLINE vector add(format f, vector x, vector y) {
  if (is_quads(f)) return x + y;
  return f == F64 ? (vector)((vector_f64)x + (vector_f64)y) : (vector)((vector_f32)x + (vector_f32)y);
}

/* Only the format's member is used. GCC spills a running sum that changes its type in every iteration. */
typedef struct {
  vector_f32 f32;
  vector_f64 f64;
  vector u32;
} accumulator;

INLINE vector total_of(format f, const accumulator *sum) {
  return is_quads(f) ? sum->u32 : f == F64 ? (vector)sum->f64 : (vector)sum->f32;
}

#if VECTOR_BYTES == 64
#define FMA_F32(x, y, sum) _mm512_fmadd_ps(x, y, sum)
#define FMA_F64(x, y, sum) _mm512_fmadd_pd(x, y, sum)
#elif VECTOR_BYTES == 32
#define FMA_F32(x, y, sum) _mm256_fmadd_ps(x, y, sum)
#define FMA_F64(x, y, sum) _mm256_fmadd_pd(x, y, sum)
#elif defined(__aarch64__)
#define FMA_F32(x, y, sum) vfmaq_f32(sum, x, y)
#define FMA_F64(x, y, sum) vfmaq_f64(sum, x, y)
#else
#define FMA_F32(x, y, sum) ((x) * (y) + (sum))
#define FMA_F64(x, y, sum) ((x) * (y) + (sum))
#endif

#if VECTOR_BYTES == 64
#define DOT_BYTES(unsigned_bytes, signed_bytes, sum) \
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes))
#elif VECTOR_BYTES == 32 && TN_ISA_BUILDS_TILES
#define DOT_BYTES(unsigned_bytes, signed_bytes, sum) \
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_bytes), "x"(signed_bytes))
#endif

/* `x` is of a, and `y` of b. */
INLINE void multiply_add(format f, vector x, vector y, accumulator *sum) {
#ifdef DOT_BYTES
  if (is_quads(f)) {
    vector total = sum->u32;
    DOT_BYTES(f == I8_QUADS ? x : y, f == I8_QUADS ? y : x, total);
    sum->u32 = total;
    return;
  }
#endif
#if VECTOR_BYTES == 64
  if (f == BF16_PAIRS) {
    /* The intrinsic would need all its callers, which the other formats share, compiled for AVX512-BF16. */
    vector_f32 total = sum->f32;
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(x), "v"(y));
    sum->f32 = total;
    return;
  }
#endif
  if (f == F64) {
    sum->f64 = FMA_F64((vector_f64)x, (vector_f64)y, sum->f64);
  } else {
    sum->f32 = FMA_F32((vector_f32)x, (vector_f32)y, sum->f32);
  }
}

/* Transposition. */

#define FOUR_LANES(pick, run, i) pick(run, i), pick(run, (i) + 1), pick(run, (i) + 2), pick(run, (i) + 3)
#if VECTOR_BYTES == 64
#define ALL_LANES(pick, run) \
  FOUR_LANES(pick, run, 0), FOUR_LANES(pick, run, 4), FOUR_LANES(pick, run, 8), FOUR_LANES(pick, run, 12)
#elif VECTOR_BYTES == 32
#define ALL_LANES(pick, run) FOUR_LANES(pick, run, 0), FOUR_LANES(pick, run, 4)
#else
#define ALL_LANES(pick, run) FOUR_LANES(pick, run, 0)
#endif

/* Which of the lanes of two vectors goes to lane i, when their even or their odd runs of lanes alternate. */
#define EVEN_RUNS(run, i) ((i) & (run) ? MAX_LANES + (i) - (run) : (i))
#define ODD_RUNS(run, i) ((i) & (run) ? MAX_LANES + (i) : ((i) + (run)) % MAX_LANES)

#ifdef __clang__
#define SHUFFLE(x, y, pick, run) __builtin_shufflevector(x, y, ALL_LANES(pick, run))
#else
#define SHUFFLE(x, y, pick, run) __builtin_shuffle(x, y, (vector){ALL_LANES(pick, run)})
#endif

/* Swaps the odd runs of `*x` with the even runs of `*y`. */
INLINE void swap_runs(vector *x, vector *y, int64_t run_bytes) {
  vector a = *x, b = *y;
  switch (run_bytes) {
    case 4: *x = SHUFFLE(a, b, EVEN_RUNS, 1), *y = SHUFFLE(a, b, ODD_RUNS, 1); break;
    case 8: *x = SHUFFLE(a, b, EVEN_RUNS, 2), *y = SHUFFLE(a, b, ODD_RUNS, 2); break;
    case 16: *x = SHUFFLE(a, b, EVEN_RUNS, 4), *y = SHUFFLE(a, b, ODD_RUNS, 4); break;
    default: *x = SHUFFLE(a, b, EVEN_RUNS, 8), *y = SHUFFLE(a, b, ODD_RUNS, 8); break;
  }
}

/* Transposes a square of words, by swapping the off-diagonal quarters of ever larger squares within it. */
INLINE void transpose(format f, vector square[MAX_LANES]) {
  UNROLL for (int level = 0; level < 4; level++) {
    int run = 1 << level;
    UNROLL for (int i = 0; i < MAX_LANES; i++) {
      if (!(i & run) && i + run < lanes(f)) swap_runs(&square[i], &square[i + run], run * word_bytes(f));
    }
  }
}

#endif
