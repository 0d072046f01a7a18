/* The interpreter's arithmetic: one vector loop for each op and type. Lanes past the tile hold garbage, so whatever
 * could trap or take long on garbage runs on the tile's own lanes alone. */
#include "kernel/interpreter/instruction.h"
#include "kernel/interpreter/maths.h"

typedef uint8_t BOOL, U8;
typedef int8_t I8;
typedef int16_t I16;
typedef uint16_t U16, F16, BF16;
typedef int32_t I32;
typedef uint32_t U32;
typedef int64_t I64;
typedef uint64_t U64;
typedef float F32;
typedef double F64;

static uint64_t integer_power(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
  return power;
}

/* Rows: op, operand type, type to compute in, operand count, value. Signed integers wrap by computing unsigned. */
#define INTEGER_OPS(X, T, U)                            \
  X(SUBTRACT, T, U, 2, x - y)                           \
  X(SHIFT_LEFT, T, U, 2, x << (y & (8 * sizeof x - 1))) \
  X(SHIFT_RIGHT, T, T, 2, x >> (y & (8 * sizeof x - 1)))

#define FLOAT_OPS(X, T, suffix)          \
  X(SUBTRACT, T, T, 2, x - y)            \
  X(DIVIDE, T, T, 2, x / y)              \
  X(NEGATE, T, T, 1, -x)                 \
  X(ABS, T, T, 1, fabs##suffix(x))       \
  X(FMA, T, T, 3, fma##suffix(x, y, z))  \
  X(SQRT, T, T, 1, sqrt##suffix(x))      \
  X(RSQRT, T, T, 1, 1 / sqrt##suffix(x)) \
  X(FLOOR, T, T, 1, floor##suffix(x))    \
  X(CEIL, T, T, 1, ceil##suffix(x))      \
  X(RINT, T, T, 1, nearbyint##suffix(x))

/* A quotient of 32-bit integers is exact in f64, which has vectors, and does not trap on garbage. */
#define NARROW_DIVISIONS(X, T)                              \
  X(DIVIDE, T, T, 2, (U32)(I64)((F64)x / (y == 0 ? 1 : y))) \
  X(REMAINDER, T, T, 2, (U32)x - (U32)y * (U32)(I64)((F64)x / (y == 0 ? 1 : y)))

#define LANEWISE_OPS(X)                                 \
  NARROW_DIVISIONS(X, I32)                              \
  NARROW_DIVISIONS(X, U32)                              \
  INTEGER_OPS(X, I32, U32)                              \
  INTEGER_OPS(X, U32, U32)                              \
  INTEGER_OPS(X, I64, U64)                              \
  INTEGER_OPS(X, U64, U64)                              \
  FLOAT_OPS(X, F32, f)                                  \
  FLOAT_OPS(X, F64, )                                   \
  X(ROUND_F16, F32, F32, 1, tn_round_f16_f32(x))        \
  X(POPCNT, U32, U32, 1, __builtin_popcount(x))         \
  X(POPCNT, U64, U64, 1, __builtin_popcountll(x))       \
  X(CLZ, U32, U32, 1, x == 0 ? 32 : __builtin_clz(x))   \
  X(CLZ, U64, U64, 1, x == 0 ? 64 : __builtin_clzll(x)) \
  X(EXP, F32, F32, 1, tn_exp_f32(x))                    \
  X(EXP, F64, F64, 1, tn_exp_f64(x))                    \
  X(LOG, F32, F32, 1, tn_log_f32(x))                    \
  X(LOG1P, F32, F32, 1, tn_log1p_f32(x))                \
  X(LOGISTIC, F32, F32, 1, tn_logistic_f32(x))          \
  X(LOGISTIC, F64, F64, 1, tn_logistic_f64(x))          \
  X(ATAN2, F32, F32, 2, tn_atan2_f32(x, y))             \
  X(ATAN2, F64, F64, 2, tn_atan2_f64(x, y))             \
  X(TANH, F32, F32, 1, tn_tanh_f32(x))                  \
  X(TANH, F64, F64, 1, tn_tanh_f64(x))                  \
  X(ERF, F32, F32, 1, tn_erf_f32(x))

/* clang-format off */
/* These also reduce rows. */
#define BIT_MONOIDS(X, T)    \
  X(AND, T, T, 2, (x) & (y)) \
  X(OR, T, T, 2, x | y)      \
  X(XOR, T, T, 2, x ^ y)
#define INTEGER_MONOIDS(X, T, U)     \
  BIT_MONOIDS(X, T)                  \
  X(ADD, T, U, 2, x + y)             \
  X(MULTIPLY, T, U, 2, (x) * (y))    \
  X(MINIMUM, T, T, 2, x < y ? x : y) \
  X(MAXIMUM, T, T, 2, x > y ? x : y)
#define FLOAT_MONOIDS(X, T)                         \
  X(ADD, T, T, 2, x + y)                            \
  X(MULTIPLY, T, T, 2, (x) * (y))                   \
  X(MINIMUM, T, T, 2, isnan(x) ? x : x < y ? x : y) \
  X(MAXIMUM, T, T, 2, isnan(x) ? x : x > y ? x : y)
#define MONOIDS(X)                                          \
  BIT_MONOIDS(X, BOOL)                                      \
  INTEGER_MONOIDS(X, I32, U32) INTEGER_MONOIDS(X, U32, U32) \
  INTEGER_MONOIDS(X, I64, U64) INTEGER_MONOIDS(X, U64, U64) \
  FLOAT_MONOIDS(X, F32) FLOAT_MONOIDS(X, F64)

#define PREDICATES_OF(X, T)   \
  X(EQUAL, T, T, 2, x == y)   \
  X(UNEQUAL, T, T, 2, x != y) \
  X(LESS, T, T, 2, x < y)     \
  X(AT_MOST, T, T, 2, x <= y)
#define PREDICATES(X)                                               \
  PREDICATES_OF(X, I32) PREDICATES_OF(X, U32) PREDICATES_OF(X, F32) \
  PREDICATES_OF(X, I64) PREDICATES_OF(X, U64) PREDICATES_OF(X, F64)

#define DIVISIONS_OF(X, T) X(DIVIDE, T, T, 2, x / y) X(REMAINDER, T, T, 2, x % y)
#define EXACT_LANE_OPS(X)                                               \
  DIVISIONS_OF(X, I64) DIVISIONS_OF(X, U64)                             \
  X(POWER, U32, U32, 2, integer_power(x, y))                            \
  X(POWER, U64, U64, 2, integer_power(x, y))                            \
  X(QUOTIENT, I64, I64, 1, x / instruction->number)                     \
  X(RESIDUE, I64, I64, 1, x % instruction->number)

#define CONVERSIONS_FROM(X, T) X(T, I32, x) X(T, U32, x) X(T, I64, x) X(T, U64, x) X(T, F32, x) X(T, F64, x)
#define CONVERSIONS(X)                                                       \
  CONVERSIONS_FROM(X, I32) CONVERSIONS_FROM(X, U32) CONVERSIONS_FROM(X, F32) \
  CONVERSIONS_FROM(X, I64) CONVERSIONS_FROM(X, U64) CONVERSIONS_FROM(X, F64) \
  X(BOOL, U32, x) X(U8, U32, x) X(U16, U32, x) X(I8, I32, x) X(I16, I32, x)  \
  X(U32, U8, x) X(U32, U16, x) X(I32, I8, x) X(I32, I16, x)                  \
  X(F16, F32, tn_f32_from_f16(x)) X(BF16, F32, tn_f32_from_bf16(x))          \
  X(F32, F16, tn_f16_from_f32(x)) X(F32, BF16, tn_bf16_from_f32(x))
/* clang-format on */

/* The value of one lane of an input that may be a single block. */
#define LANE(type, input, lane) ((const type *)tn_input(instruction, frame, input))[(lane)*instruction->advances[input]]

#define DEFINE_LANEWISE(op, T, C, count, value) TN_LANEWISE(op##_##T, C, C, C, count, value)
#define DEFINE_PREDICATE(op, T, C, count, value) TN_LANEWISE(op##_##T, BOOL, C, C, count, value)
#define DEFINE_CONVERSION(from, to, value) TN_LANEWISE(from##_to_##to, to, from, from, 1, value)
#define DEFINE_EXACT(op, T, C, count, value)                                 \
  static void op##_##T(const tn_instruction *instruction, tn_frame *frame) { \
    __typeof__(C) *out = tn_output(instruction, frame);                      \
    for (int64_t i = 0; i < frame->lanes[instruction->shape]; i++) {         \
      const C x = LANE(C, 0, i), y = LANE(C, (count)-1, i);                  \
      (void)y;                                                               \
      out[i] = (C)(value);                                                   \
    }                                                                        \
  }

/* Input 0 is a tile and input 1 the identity. Each row's partial results wait behind the output's own lanes until the
 * row's last columns have come. */
#define DEFINE_REDUCE_ROWS(op, T, C, count, value)                                                                   \
  TN_MATHS C combine_##op##_##T(C x, C y) { return (C)(value); }                                                     \
  static void reduce_##op##_##T(const tn_instruction *instruction, tn_frame *frame) {                                \
    const C *row = tn_input(instruction, frame, 0);                                                                  \
    __typeof__(C) *out = tn_output(instruction, frame), *waiting = out + instruction->number;                        \
    const int64_t cols = frame->cols, whole = cols / TN_PARTIAL_LANES * TN_PARTIAL_LANES;                            \
    for (int64_t r = 0; r < frame->rows; r++, row += cols, waiting += TN_PARTIAL_LANES) {                            \
      C parts[TN_PARTIAL_LANES];                                                                                     \
      const C identity = LANE(C, 1, r);                                                                              \
      for (int i = 0; i < TN_PARTIAL_LANES; i++) parts[i] = identity;                                                \
      if (frame->first_col > 0) memcpy(parts, waiting, sizeof parts);                                                \
      for (int64_t c = 0; c < whole; c += TN_PARTIAL_LANES) {                                                        \
        TN_AS_VECTOR for (int i = 0; i < TN_PARTIAL_LANES; i++) parts[i] = combine_##op##_##T(parts[i], row[c + i]); \
      }                                                                                                              \
      for (int64_t c = whole; c < cols; c++) parts[c - whole] = combine_##op##_##T(parts[c - whole], row[c]);        \
      if (frame->first_col + cols < frame->tiling->col_count) {                                                      \
        memcpy(waiting, parts, sizeof parts);                                                                        \
        continue;                                                                                                    \
      }                                                                                                              \
      _Pragma("GCC unroll 8") for (int half = TN_PARTIAL_LANES / 2; half > 0; half /= 2) {                           \
        TN_AS_VECTOR for (int i = 0; i < half; i++) parts[i] = combine_##op##_##T(parts[i], parts[half + i]);        \
      }                                                                                                              \
      out[r] = parts[0];                                                                                             \
    }                                                                                                                \
  }

/* Keeps GCC from unrolling a short loop into scalars before it has had the chance to vectorise it. */
#define TN_AS_VECTOR _Pragma("GCC unroll 4")

LANEWISE_OPS(DEFINE_LANEWISE)
MONOIDS(DEFINE_LANEWISE)
MONOIDS(DEFINE_REDUCE_ROWS)
PREDICATES(DEFINE_PREDICATE)
EXACT_LANE_OPS(DEFINE_EXACT)
CONVERSIONS(DEFINE_CONVERSION)

/* Indices. */
TN_LANEWISE(scale_add, U64, U64, U64, 2, x *(U64)number + y)
TN_LANEWISE(WITHIN_I64, BOOL, U64, U64, 1, x < (U64)number)
TN_LANEWISE(CLAMPED_I32, I64, I32, I32, 1, tn_clamp(x, 0, number))
TN_LANEWISE(CLAMPED_U32, I64, U32, U32, 1, tn_min(x, number))
TN_LANEWISE(CLAMPED_I64, I64, I64, I64, 1, tn_clamp(x, 0, number))
TN_LANEWISE(CLAMPED_U64, I64, U64, U64, 1, x < (U64)number ? x : (U64)number)

/* For indices below 2^31. `stride_elems` carries the divisor's reciprocal: the multiplier, with the shift above it. */
#define SMALL_QUOTIENT ((U64)(U32)x * (U32)instruction->stride_elems >> (instruction->stride_elems >> 32))
TN_LANEWISE(small_quotient, U64, U64, U64, 1, SMALL_QUOTIENT)
TN_LANEWISE(small_residue, U64, U64, U64, 1, x - (U64)(U32)SMALL_QUOTIENT * (U32)number)

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
typedef F32 F32_VECTOR __attribute__((vector_size(VECTOR_BYTES)));
typedef F64 F64_VECTOR __attribute__((vector_size(VECTOR_BYTES)));

/* Calls the instruction's function on each scalar, or on each vector, of type V. */
#define DEFINE_CALL(name, T, V, count, call)                                                             \
  static void name(const tn_instruction *instruction, tn_frame *frame) {                                 \
    __typeof__(T) *out = tn_output(instruction, frame);                                                  \
    for (int64_t i = 0; i < frame->lanes[instruction->shape]; i += (int64_t)(sizeof(V) / sizeof *out)) { \
      V x, y;                                                                                            \
      memcpy(&x, &LANE(T, 0, i), sizeof x);                                                              \
      memcpy(&y, &LANE(T, (count)-1, i), sizeof y);                                                      \
      const V result = call;                                                                             \
      memcpy(out + i, &result, sizeof result);                                                           \
    }                                                                                                    \
  }
#define DEFINE_CALLS(T, V)                                                  \
  typedef V unary_##V(V), binary_##V(V, V);                                 \
  DEFINE_CALL(call_1_##V, T, V, 1, ((unary_##V *)instruction->function)(x)) \
  DEFINE_CALL(call_2_##V, T, V, 2, ((binary_##V *)instruction->function)(x, y))

DEFINE_CALLS(F32, F32)
DEFINE_CALLS(F64, F64)
DEFINE_CALLS(F32, F32_VECTOR)
DEFINE_CALLS(F64, F64_VECTOR)

typedef F32 HALF_VECTOR __attribute__((vector_size(sizeof(F64_VECTOR) / 2)));
DEFINE_CALL(call_widened, F32, HALF_VECTOR, 1,
            __builtin_convertvector(((unary_F64_VECTOR *)instruction->function)(__builtin_convertvector(x, F64_VECTOR)),
                                    HALF_VECTOR))

/* While a quotient is below `limit`, rounding can only raise its whole part by one, and a fused multiply-add gives the
 * rest exactly. Other lanes go to libm, which is twenty times as slow. */
#define DEFINE_FMOD(T, suffix, limit)                                                             \
  static T##_VECTOR fmod_##T(T##_VECTOR xs, T##_VECTOR ys) {                                      \
    enum { LANES = sizeof xs / sizeof(T) };                                                       \
    T x[LANES], y[LANES], rest[LANES];                                                            \
    memcpy(x, &xs, sizeof x);                                                                     \
    memcpy(y, &ys, sizeof y);                                                                     \
    int hard_count = 0;                                                                           \
    TN_AS_VECTOR for (int i = 0; i < LANES; i++) {                                                \
      T size = fabs##suffix(x[i]), unit = fabs##suffix(y[i]), whole = trunc##suffix(size / unit); \
      T left = fma##suffix(-whole, unit, size);                                                   \
      rest[i] = copysign##suffix(left < 0 ? left + unit : left, x[i]);                            \
      hard_count += !((whole < (limit)) & (unit < INFINITY));                                     \
    }                                                                                             \
    for (int i = 0; hard_count > 0 && i < LANES; i++) rest[i] = fmod##suffix(x[i], y[i]);         \
    memcpy(&xs, rest, sizeof xs);                                                                 \
    return xs;                                                                                    \
  }
DEFINE_FMOD(F32, f, 0x1p24F)
DEFINE_FMOD(F64, , 0x1p53)

/* The sine of x plus some quarter turns, to 1 ULP. Up to 2^30, x less a multiple of pi / 2 is found as a sum of two
 * numbers, by FMAs with three parts of pi. Taylor's series does the rest. Other lanes go to libm. */
TN_MATHS F64_VECTOR turned_sine(F64_VECTOR xs, uint64_t quarters, double (*slowly)(double)) {
  enum { LANES = sizeof xs / sizeof(double), TERMS = 8 };
  static const double odd[TERMS] = {1.0 / 355687428096000, -1.0 / 1307674368000, 1.0 / 6227020800, -1.0 / 39916800,
                                    1.0 / 362880,          -1.0 / 5040,          1.0 / 120,        -1.0 / 6};
  static const double even[TERMS] = {-1.0 / 6402373705728000, 1.0 / 20922789888000, -1.0 / 87178291200, 1.0 / 479001600,
                                     -1.0 / 3628800,          1.0 / 40320,          -1.0 / 720,         1.0 / 24};
  static const double half_pi[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  const double rounder = 0x1.8p52;
  double x[LANES], y[LANES];
  memcpy(x, &xs, sizeof x);
  int64_t hard_count = 0;
  TN_AS_VECTOR for (int i = 0; i < LANES; i++) {
    double shifted = fma(x[i], M_2_PI, rounder), n = shifted - rounder, rough = fma(-n, half_pi[0], x[i]);
    double more = n * half_pi[1], r = rough - more, taken = rough - r;
    double low = fma(-n, half_pi[2], fma(-n, half_pi[1], more)) + ((rough - (r + taken)) + (taken - more));
    double square = r * r, head = 1 - square / 2, sine = odd[0], cosine = even[0];
    TN_EACH_TERM for (int k = 1; k < TERMS; k++) {
      sine = fma(sine, square, odd[k]);
      cosine = fma(cosine, square, even[k]);
    }
    sine = x[i] == 0 ? x[i] : r + fma(r * square, sine, low * head);
    cosine = head + (fma(-r / 2, r, 1 - head) + fma(square * square, cosine, -r * low));
    uint64_t turn = tn_f64_to_bits(shifted) + quarters;
    y[i] = tn_f64_from_bits(tn_f64_to_bits(turn & 1 ? cosine : sine) ^ (turn & 2) << 62);
    hard_count += !(fabs(x[i]) < 0x1p30);
  }
  for (int i = 0; hard_count > 0 && i < LANES; i++) y[i] = fabs(x[i]) < 0x1p30 ? y[i] : slowly(x[i]);
  memcpy(&xs, y, sizeof xs);
  return xs;
}

static F64_VECTOR sin_F64(F64_VECTOR xs) { return turned_sine(xs, 0, sin); }
static F64_VECTOR cos_F64(F64_VECTOR xs) { return turned_sine(xs, 1, cos); }

#define ENTRY(op, T, ...) [TN_EXPR_##op][TN_##T] = op##_##T,
#define REDUCE_ENTRY(op, T, ...) [TN_EXPR_##op][TN_##T] = reduce_##op##_##T,
#define CONVERSION_ENTRY(from, to, ...) [TN_##from][TN_##to] = from##_to_##to,

/* clang-format off */
const tn_arithmetic_primitives TN_ISA_NAME(tn_arithmetic) = {
    .apply = {LANEWISE_OPS(ENTRY) MONOIDS(ENTRY) PREDICATES(ENTRY) EXACT_LANE_OPS(ENTRY) ENTRY(WITHIN, I64, )
              ENTRY(CLAMPED, I32, ) ENTRY(CLAMPED, U32, ) ENTRY(CLAMPED, I64, ) ENTRY(CLAMPED, U64, )},
    .convert = {CONVERSIONS(CONVERSION_ENTRY)},
    .reduce_rows = {MONOIDS(REDUCE_ENTRY)},
    .call_scalar = {{call_1_F32, call_2_F32}, {call_1_F64, call_2_F64}},
    .call_vector = {{call_1_F32_VECTOR, call_2_F32_VECTOR}, {call_1_F64_VECTOR, call_2_F64_VECTOR}},
    .call_widened = call_widened,
    .vector_fmod = {(void (*)(void))fmod_F32, (void (*)(void))fmod_F64},
    .vector_sin_f64 = (void (*)(void))sin_F64,
    .vector_cos_f64 = (void (*)(void))cos_F64,
    .scale_add = scale_add,
    .small_quotient = small_quotient,
    .small_residue = small_residue,
};
/* clang-format on */
