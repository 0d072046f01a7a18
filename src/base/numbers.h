/* Small integer helpers. */
#ifndef TN_BASE_NUMBERS_H
#define TN_BASE_NUMBERS_H

#include <stdbool.h>
#include <stdint.h>

#define TN_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t tn_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tn_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tn_clamp(int64_t x, int64_t low, int64_t high) { return tn_min(tn_max(x, low), high); }

/* These four take a positive divisor and any dividend. */
static inline int64_t tn_floor_div(int64_t x, int64_t divisor) { return x / divisor - (x % divisor < 0); }
static inline int64_t tn_floor_mod(int64_t x, int64_t divisor) { return x - tn_floor_div(x, divisor) * divisor; }
static inline int64_t tn_ceil_div(int64_t x, int64_t divisor) { return x / divisor + (x % divisor > 0); }
static inline int64_t tn_round_up(int64_t x, int64_t divisor) { return tn_ceil_div(x, divisor) * divisor; }

static inline int tn_ceil_log2(int64_t x) { return x <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)x - 1); }
static inline int64_t tn_ceil_power_of_two(int64_t x) { return (int64_t)1 << tn_ceil_log2(x); }
static inline int64_t tn_floor_power_of_two(int64_t x) { return x <= 1 ? 1 : tn_ceil_power_of_two(x + 1) / 2; }

/* A mask of that many bits. Takes any count. */
static inline uint64_t tn_low_bits(int64_t count) { return count <= 0 ? 0 : UINT64_MAX >> (64 - tn_min(count, 64)); }

static inline int64_t tn_gcd(int64_t a, int64_t b) {
  while (b != 0) {
    int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a < 0 ? -a : a;
}

/* x / divisor == (x * multiplier) >> shift for 0 <= x < 2^31 and 2 <= divisor < 2^31 (Granlund and Montgomery). */
typedef struct {
  uint32_t multiplier;
  int shift;
} tn_reciprocal;

static inline tn_reciprocal tn_reciprocal_of(int64_t divisor) {
  int shift = 31 + tn_ceil_log2(divisor);
  return (tn_reciprocal){(uint32_t)(((uint64_t)1 << shift) / (uint64_t)divisor + 1), shift};
}

#endif
