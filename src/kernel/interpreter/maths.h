/* The functions that models spend their time in, free of branches so that loops over them vectorise.
 *
 * The f32 polynomials are minimax fits of the relative error. tests/kernel/test_maths.c holds each function to the
 * bound stated on it, in units in the last place. Subnormals, infinities and NaN are handled. */
#ifndef TN_KERNEL_INTERPRETER_MATHS_H
#define TN_KERNEL_INTERPRETER_MATHS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define TN_MATHS static inline __attribute__((always_inline))

TN_MATHS uint32_t tn_f32_to_bits(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

TN_MATHS float tn_f32_from_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

TN_MATHS uint64_t tn_f64_to_bits(double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

TN_MATHS double tn_f64_from_bits(uint64_t bits) {
  double x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

/* These are fused where the processor can, and the exact one never rounds its product. */
#if defined(__FMA__) || defined(__aarch64__)
#define tn_madd fmaf
#define tn_exact_madd fmaf
#define tn_madd_f64 fma
#else
TN_MATHS float tn_madd(float a, float b, float c) { return a * b + c; }
TN_MATHS float tn_exact_madd(float a, float b, float c) { return (float)((double)a * b + c); }
TN_MATHS double tn_madd_f64(double a, double b, double c) { return a * b + c; }
#endif

#ifdef __clang__ /* which takes a count to mean a loop that is left rolled, and then cannot vectorise */
#define TN_EACH_TERM _Pragma("clang loop unroll(full)")
#else
#define TN_EACH_TERM _Pragma("GCC unroll 24")
#endif

TN_MATHS float tn_polynomial(float x, const float *highest_first, int count) {
  float sum = highest_first[0];
  TN_EACH_TERM for (int i = 1; i < count; i++) sum = tn_madd(sum, x, highest_first[i]);
  return sum;
}

/* ln 2 in two parts; a small integer times the first is exact. */
#define TN_LN2_HIGH 0x1.62e4p-1F
#define TN_LN2_LOW 0x1.7f7d1cp-20F

/* 1.5 ULP. e^x = 2^n e^r, and 2^n is applied in two halves so that it may overflow or underflow gradually. Far
 * below that both halves are 0, since a product that underflows is slow. */
TN_MATHS float tn_exp_f32(float x) {
  static const float terms[] = {0.00138152647F, 0.00836872775F, 0.0416683815F, 0.166665211F, 0.49999994F};
  const float rounder = 0x1.8p23F;
  x = x > 89 ? 89 : x;
  x = x < -104 ? -176 : x;
  float shifted = tn_madd(x, 1.44269504F, rounder), n = shifted - rounder;
  float r = tn_madd(n, -TN_LN2_LOW, tn_madd(n, -TN_LN2_HIGH, x));
  float near_one = tn_madd(tn_polynomial(r, terms, 5), r * r, r) + 1;
  uint32_t twice_biased = tn_f32_to_bits(shifted) - tn_f32_to_bits(rounder) + 254, half = twice_biased >> 1;
  return near_one * tn_f32_from_bits(half << 23) * tn_f32_from_bits((twice_biased - half) << 23);
}

/* e^r - 1 from Taylor's series, where x = n ln 2 + r. */
TN_MATHS double tn_reduced_expm1_f64(double x, double n) {
  static const double terms[] = {1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800,
                                 1.0 / 362880,     1.0 / 40320,     1.0 / 5040,     1.0 / 720,
                                 1.0 / 120,        1.0 / 24,        1.0 / 6,        1.0 / 2};
  double r = tn_madd_f64(n, -0x1.a39ef35793c76p-33, tn_madd_f64(n, -0x1.62e42feep-1, x)), sum = terms[0];
  TN_EACH_TERM for (int i = 1; i < 12; i++) sum = tn_madd_f64(sum, r, terms[i]);
  return tn_madd_f64(sum, r * r, r);
}

/* 1.5 ULP, in the same way as in f32. */
TN_MATHS double tn_exp_f64(double x) {
  const double rounder = 0x1.8p52;
  x = x > 710 ? 710 : x;
  x = x < -746 ? -1418 : x;
  double shifted = tn_madd_f64(x, 1.4426950408889634, rounder),
         near_one = tn_reduced_expm1_f64(x, shifted - rounder) + 1;
  uint64_t twice_biased = tn_f64_to_bits(shifted) - tn_f64_to_bits(rounder) + 2046, half = twice_biased >> 1;
  return near_one * tn_f64_from_bits(half << 52) * tn_f64_from_bits((twice_biased - half) << 52);
}

/* 1 ULP. x = 2^n (1 + f), with 1 + f between the square roots of a half and of two. */
TN_MATHS float tn_log_f32(float x) {
  static const float terms[] = {-0.0763632134F, 0.127636597F, -0.131605014F, 0.14201504F,
                                -0.166233003F,  0.200012356F, -0.250008225F, 0.333333313F};
  const uint32_t root_half = 0x3F3504F3;
  float normal = x < 0x1p-126F ? x * 0x1p23F : x;
  uint32_t above = tn_f32_to_bits(normal) - root_half;
  float n = (float)((int32_t)above >> 23) - (x < 0x1p-126F ? 23.0F : 0.0F);
  float f = tn_f32_from_bits((above & 0x7FFFFF) + root_half) - 1;
  float tail = tn_madd(tn_madd(tn_polynomial(f, terms, 8), f, -0.5F), f * f, n * TN_LN2_LOW);
  float result = tn_madd(n, TN_LN2_HIGH, f + tail);
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

/* 2 ULP. The second term makes up for what rounding 1 + x lost. */
TN_MATHS float tn_log1p_f32(float x) {
  float sum = 1 + x, correction = (x - (sum - 1)) / sum;
  float result = tn_log_f32(sum) + (fabsf(correction) < 1 ? correction : 0);
  return sum == 1 ? x : result;
}

/* 3 ULP. */
TN_MATHS float tn_logistic_f32(float x) {
  float small = tn_exp_f32(-fabsf(x));
  return (x >= 0 ? 1 : small) / (1 + small);
}

TN_MATHS double tn_logistic_f64(double x) {
  double small = tn_exp_f64(-fabs(x));
  return (x >= 0 ? 1 : small) / (1 + small);
}

/* 2 ULP. It is q = h / (1 + h), with h = (2^n e^(2r) - 1) / 2, in which nothing cancels if n is rounded down. Near zero
 * it is taken as h - h q, which damps the errors of q. */
TN_MATHS float tn_tanh_f32(float x) {
  static const float terms[] = {0.0595686845F, 0.127369449F, 0.334368765F, 0.666589499F, 1.00000179F};
  const float rounder = 0x1.8p23F + 127; /* leaves the exponent of 2^n in the low bits */
  float size = fabsf(x) > 10 ? 10 : fabsf(x), shifted = tn_madd(size, 2.88539008F, -0.4999999F) + rounder;
  float power = tn_f32_from_bits(tn_f32_to_bits(shifted) << 23);
  float r = tn_madd(shifted - rounder, -0.346573590F, size);
  float h = tn_madd(tn_exact_madd(tn_polynomial(r, terms, 5), r * r, r), power, tn_madd(power, 0.5F, -0.5F));
  float quotient = h / (1 + h), result = h < 1 ? tn_exact_madd(-h, quotient, h) : quotient;
  return tn_f32_from_bits(tn_f32_to_bits(result) | (tn_f32_to_bits(x) & 0x80000000));
}

/* 3 ULP. It is h / (2 + h), with h = e^(2x) - 1. */
TN_MATHS double tn_tanh_f64(double x) {
  const double rounder = 0x1.8p52 + 1023; /* leaves the exponent of 2^n in the low bits */
  double twice = fabs(x) > 20 ? 40 : 2 * fabs(x), shifted = tn_madd_f64(twice, 1.4426950408889634, rounder);
  double power = tn_f64_from_bits(tn_f64_to_bits(shifted) << 52);
  double h = tn_madd_f64(tn_reduced_expm1_f64(twice, shifted - rounder), power, power - 1);
  return copysign(h / (2 + h), x);
}

/* 2 ULP. Away from zero, the logarithm of 1 - erf is what is fitted. */
TN_MATHS float tn_erf_f32(float x) {
  static const float inner[] = {-0.000620325503F, 0.00503218127F, -0.0267914627F,
                                0.112824552F,     -0.376125515F,  0.128379151F};
  static const float outer[] = {-9.36464585e-06F, 0.000304331508F, -0.00356826838F, 0.0236072112F,
                                -0.106059626F,    -0.635256886F,   -1.12862289F};
  float size = fabsf(x) > 4 ? 4 : fabsf(x);
  float near_zero = tn_madd(tn_polynomial(size * size, inner, 6), size, size);
  float far = 1 - tn_exp_f32(tn_polynomial(size, outer, 7) * size);
  return copysignf(size < 0.875F ? near_zero : far, x);
}

/* 2.5 ULP. The arc tangent of the smaller size over the larger, turned into its octant. Pi is in two parts. */
#define TN_DEFINE_ATAN2(type, name, suffix, madd, half_pi_low, ...)                                          \
  TN_MATHS type tn_atan2_##name(type y, type x) {                                                            \
    static const type terms[] = {__VA_ARGS__};                                                               \
    const type half_pi = (type)1.5707963267948966, a = fabs##suffix(y), b = fabs##suffix(x);                 \
    type t = (a > b ? b : a) / (a > b ? a : b), sum = terms[0];                                              \
    t = a == b ? (a == 0 ? 0 : 1) : t;                                                                       \
    TN_EACH_TERM for (size_t i = 1; i < sizeof terms / sizeof *terms; i++) sum = madd(sum, t * t, terms[i]); \
    type angle = madd(t * t * t, sum, t), side = copysign##suffix(1, x);                                     \
    type quarters = a > b ? 1 : 1 - side;                                                                    \
    angle *= a > b ? -side : side;                                                                           \
    return copysign##suffix(madd(quarters, half_pi, madd(quarters, half_pi_low, angle)), y);                 \
  }
TN_DEFINE_ATAN2(float, f32, f, tn_madd, -4.37113883e-08F, -0.00238699732F, 0.0135077714F, -0.035871539F, 0.0625016944F,
                -0.0865688043F, 0.110337641F, -0.142785687F, 0.199997393F, -0.333333317F)
TN_DEFINE_ATAN2(double, f64, , tn_madd_f64, 6.123233995736766e-17, -1.1832505417555692e-05, 0.0001368724853148122,
                -0.0007518472526973822, 0.002622977891906089, -0.006575683344151699, 0.012756172907694298,
                -0.020238706986393514, 0.027567942297344678, -0.033750132001619734, 0.03872640214042632,
                -0.04308119655330471, 0.04752086773576656, -0.05261265735709454, 0.05882074956371294,
                -0.06666636435777692, 0.07692305354678655, -0.09090908969557403, 0.11111111107234799,
                -0.14285714285648404, 0.19999999999999554, -0.3333333333333333)

/* Conversions of 16-bit floats, to nearest even. */

TN_MATHS float tn_f32_from_bf16(uint16_t x) { return tn_f32_from_bits((uint32_t)x << 16); }

TN_MATHS uint16_t tn_bf16_from_f32(float x) {
  uint32_t bits = tn_f32_to_bits(x), rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return (uint16_t)(((bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : rounded) >> 16);
}

/* These treat a NaN as F16C does: it keeps its payload, and becomes quiet. */
TN_MATHS float tn_f32_from_f16(uint16_t x) {
  uint32_t magnitude = x & 0x7FFFU, normal = (magnitude << 13) + (112U << 23);
  uint32_t subnormal = tn_f32_to_bits((float)(int32_t)magnitude * 0x1p-24F);
  uint32_t bits = magnitude < 0x400 ? subnormal : magnitude < 0x7C00 ? normal : normal | 0x7F800000;
  if (magnitude > 0x7C00) bits |= 0x400000;
  return tn_f32_from_bits(bits | (uint32_t)(x & 0x8000) << 16);
}

/* Adding a half leaves a subnormal result, rounded, in the low bits. */
TN_MATHS uint16_t tn_f16_from_f32(float x) {
  uint32_t bits = tn_f32_to_bits(x), size = bits & 0x7FFFFFFF;
  uint32_t normal = (size + 0xFFF + (size >> 13 & 1) - (112U << 23)) >> 13;
  uint32_t subnormal = tn_f32_to_bits(fabsf(x) + 0.5F) - tn_f32_to_bits(0.5F);
  uint32_t magnitude = size < (113U << 23) ? subnormal : normal < 0x7C00 ? normal : 0x7C00;
  return (uint16_t)((size > 0x7F800000 ? 0x7E00 | (size >> 13 & 0x3FF) : magnitude) | (bits >> 16 & 0x8000));
}

/* Both conversions. Adding a large power of two drops the low bits, and scaling up overflows where an f16 does. */
TN_MATHS float tn_round_f16_f32(float x) {
  uint32_t bits = tn_f32_to_bits(x), exponent = bits & 0x7F800000;
  exponent = exponent < (113U << 23) ? 113U << 23 : exponent;
  exponent = exponent > (143U << 23) ? 143U << 23 : exponent;
  float large = tn_f32_from_bits(exponent + (13U << 23)), size = (fabsf(x) + large - large) * 0x1p112F * 0x1p-112F;
  return tn_f32_from_bits((tn_f32_to_bits(size) & 0xFFFFE000) | (bits & 0x80000000));
}

#endif
