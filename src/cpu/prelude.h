/* Opens every kernel that goes to the system's C compiler, after kernel/interpreter/maths.h. It defines what printed
 * kernel IR calls (see kernel/print/source.h), with the formulas of kernel/interpreter/arithmetic_isa.c. Given:
 * tn_index. */
#ifndef TN_CPU_PRELUDE_H
#define TN_CPU_PRELUDE_H

#include <stdbool.h>

/* Sets a source's names apart from those of the others in its file. */
#ifndef TN_OWN
#define TN_OWN(name) name
#endif

typedef int8_t tn_i8;
typedef uint8_t tn_u8;
typedef int16_t tn_i16;
typedef uint16_t tn_u16;
typedef int32_t tn_i32;
typedef uint32_t tn_u32;
typedef int64_t tn_i64;
typedef uint64_t tn_u64;
typedef float tn_f32;
typedef double tn_f64;

/* tn_tile_block */
typedef struct {
  tn_i64 first_row, first_col, rows, cols;
  const void *sums;
  tn_i64 row_stride_elems;
} tn_block;

/* The start of `instance` in cpu/resident.c, and the rest of what kernel/print/control.h asks for. */
typedef struct tn_instance {
  tn_i64 member;
  void (*run_kernel)(const struct tn_instance *own, tn_i64 number, void *const *buffers);
} tn_instance;
#define TN_GLOBAL
#define TN_UNROLL _Pragma("GCC unroll 4")
#define TN_NO_UNROLL
#define TN_INLINE static inline __attribute__((always_inline))

#define TN_INDEPENDENT _Pragma("omp simd")

/* A long formula is one chain of latencies, and a core looks too few instructions ahead to overlap two turns of it. But
 * in each turn GCC fills a vector of the loop's narrowest type, and interleaves the steps on the wider ones. So a store
 * of this type, to an array that nothing reads, makes a turn 32 elements: GELU then runs 1.4 times as fast on Zen 3. */
#ifdef __AVX512F__
typedef uint16_t tn_pace;
#else
typedef uint8_t tn_pace;
#endif
#define TN_KEEP(array) __asm__ volatile("" ::"r"(array) : "memory")

/* GCC takes a known stride for one of interleaved arrays, and if it is long leaves the whole loop scalar. For a stride
 * that it cannot see, it loads lane by lane and vectorises the rest. With clang it is the other way round. */
#ifdef __clang__
#define TN_HIDE(variable)
#else
#define TN_HIDE(variable) __asm__("" : "+r"(variable))
#endif

TN_MATHS tn_index tn_quotient(tn_index x, tn_index multiplier, tn_index shift) {
  return (tn_index)((tn_u64)(tn_u32)x * ((tn_u32)multiplier + 0xC0000000U) >> (32 + shift));
}

TN_MATHS bool tn_within(tn_index x, tn_index limit) { return (x >= 0) & (x < limit); }

/* For loads from `first` to `first + span`. If they all miss the buffer, any of it will do for their garbage. */
TN_MATHS bool tn_find_shift(tn_i64 first, tn_i64 span, tn_i64 elements, tn_i64 *out_shift) {
  tn_i64 low = span < 0 ? first + span : first, high = span < 0 ? first : first + span;
  *out_shift = high < 0 || low >= elements ? -low : 0;
  return low + *out_shift >= 0 && high + *out_shift < elements;
}

/* A select with no branch. GCC moves a load under a condition that all lanes share, and then leaves the loop scalar. */
#define TN_DEFINE_BLEND(type, bits, to_bits, from_bits)                         \
  TN_MATHS tn_##type tn_blend_##type(bool is_first, tn_##type x, tn_##type y) { \
    tn_##bits mask = -(tn_##bits)is_first;                                      \
    return from_bits((to_bits(x) & mask) | (to_bits(y) & ~mask));               \
  }
TN_DEFINE_BLEND(i8, u8, , )
TN_DEFINE_BLEND(u8, u8, , )
TN_DEFINE_BLEND(i16, u16, , )
TN_DEFINE_BLEND(u16, u16, , )
TN_DEFINE_BLEND(i32, u32, , )
TN_DEFINE_BLEND(u32, u32, , )
TN_DEFINE_BLEND(i64, u64, , )
TN_DEFINE_BLEND(u64, u64, , )
TN_DEFINE_BLEND(f32, u32, tn_f32_to_bits, tn_f32_from_bits)
TN_DEFINE_BLEND(f64, u64, tn_f64_to_bits, tn_f64_from_bits)

#define tn_ordered_i64(x) (x)

#define TN_DEFINE_INTEGER_FUNCTIONS(type)                                              \
  TN_MATHS tn_##type tn_min_##type(tn_##type x, tn_##type y) { return x < y ? x : y; } \
  TN_MATHS tn_##type tn_max_##type(tn_##type x, tn_##type y) { return x > y ? x : y; } \
  TN_MATHS tn_index tn_clamp_##type(tn_##type x, tn_index high) { return x <= 0 ? 0 : x < high ? (tn_index)x : high; }
TN_DEFINE_INTEGER_FUNCTIONS(i32)
TN_DEFINE_INTEGER_FUNCTIONS(u32)
TN_DEFINE_INTEGER_FUNCTIONS(i64)
TN_DEFINE_INTEGER_FUNCTIONS(u64)

/* Where GCC 12 sees that an index is a comparison's 0 or 1, it gathers by the mask instead, which is 0 or -1. Every
 * index from data is clamped, so a step here that it cannot see through fixes them all. `one` is hidden. */
#define tn_clamped_i32(x, high) (tn_clamp_i32(x, high) ^ (one - 1))
#define tn_clamped_u32(x, high) (tn_clamp_u32(x, high) ^ (one - 1))
#define tn_clamped_i64(x, high) (tn_clamp_i64(x, high) ^ (one - 1))
#define tn_clamped_u64(x, high) (tn_clamp_u64(x, high) ^ (one - 1))

/* These vectorise, where the instruction would leave a loop scalar. */
TN_MATHS tn_u32 tn_popcnt_u32(tn_u32 x) {
  x -= x >> 1 & 0x55555555;
  x = (x & 0x33333333) + (x >> 2 & 0x33333333);
  x = (x + (x >> 4)) & 0x0F0F0F0F;
  x += x >> 8;
  return (x + (x >> 16)) & 63;
}
TN_MATHS tn_u64 tn_popcnt_u64(tn_u64 x) { return tn_popcnt_u32((tn_u32)x) + tn_popcnt_u32((tn_u32)(x >> 32)); }

#define tn_clz_u32(x) ((x) == 0 ? 32 : __builtin_clz(x))
#define tn_clz_u64(x) ((x) == 0 ? 64 : __builtin_clzll(x))

#define TN_DEFINE_FLOAT_FUNCTIONS(type, suffix)                                                            \
  TN_MATHS tn_##type tn_min_##type(tn_##type x, tn_##type y) { return isnan(x) ? x : x < y ? x : y; }      \
  TN_MATHS tn_##type tn_max_##type(tn_##type x, tn_##type y) { return isnan(x) ? x : x > y ? x : y; }      \
  TN_MATHS tn_##type tn_fma_##type(tn_##type x, tn_##type y, tn_##type z) { return fma##suffix(x, y, z); } \
  TN_MATHS tn_##type tn_abs_##type(tn_##type x) { return fabs##suffix(x); }                                \
  TN_MATHS tn_##type tn_sqrt_##type(tn_##type x) { return sqrt##suffix(x); }                               \
  TN_MATHS tn_##type tn_rsqrt_##type(tn_##type x) { return 1 / sqrt##suffix(x); }                          \
  TN_MATHS tn_##type tn_floor_##type(tn_##type x) { return floor##suffix(x); }                             \
  TN_MATHS tn_##type tn_ceil_##type(tn_##type x) { return ceil##suffix(x); }                               \
  TN_MATHS tn_##type tn_rint_##type(tn_##type x) { return nearbyint##suffix(x); }
TN_DEFINE_FLOAT_FUNCTIONS(f32, f)
TN_DEFINE_FLOAT_FUNCTIONS(f64, )

/* Calls of a library's function at an address, on scalars or on one lane of the widest vector. */
#ifdef __AVX512F__
#define TN_VECTOR_BYTES 64
#else
#define TN_VECTOR_BYTES 32
#endif
#define TN_DEFINE_CALLS(type)                                                                                  \
  typedef tn_##type tn_##type##s __attribute__((vector_size(TN_VECTOR_BYTES)));                                \
  TN_MATHS tn_##type tn_call_1_##type(uintptr_t at, tn_##type x) { return ((tn_##type(*)(tn_##type))at)(x); }  \
  TN_MATHS tn_##type tn_call_2_##type(uintptr_t at, tn_##type x, tn_##type y) {                                \
    return ((tn_##type(*)(tn_##type, tn_##type))at)(x, y);                                                     \
  }                                                                                                            \
  TN_MATHS tn_##type tn_call_1_##type##_vector(uintptr_t at, tn_##type x) {                                    \
    return ((tn_##type##s(*)(tn_##type##s))at)(x - (tn_##type##s){0})[0];                                      \
  }                                                                                                            \
  TN_MATHS tn_##type tn_call_2_##type##_vector(uintptr_t at, tn_##type x, tn_##type y) {                       \
    return ((tn_##type##s(*)(tn_##type##s, tn_##type##s))at)(x - (tn_##type##s){0}, y - (tn_##type##s){0})[0]; \
  }
TN_DEFINE_CALLS(f32)
TN_DEFINE_CALLS(f64)

/* The same for each element of arrays that end with a whole vector. The results replace `x`. */
#define TN_DEFINE_ARRAY_CALLS(type, suffix, unit)                                                        \
  static inline void tn_call_all_1_##type##suffix(uintptr_t at, tn_##type *x, tn_##type *y, int count) { \
    for (int i = count; i % (sizeof(unit) / sizeof *x) != 0; i++) x[i] = 1;                              \
    for (int i = 0; i < count; i += sizeof(unit) / sizeof *x) {                                          \
      unit a;                                                                                            \
      __builtin_memcpy(&a, x + i, sizeof a);                                                             \
      a = ((unit(*)(unit))at)(a);                                                                        \
      __builtin_memcpy(x + i, &a, sizeof a);                                                             \
    }                                                                                                    \
  }                                                                                                      \
  static inline void tn_call_all_2_##type##suffix(uintptr_t at, tn_##type *x, tn_##type *y, int count) { \
    for (int i = count; i % (sizeof(unit) / sizeof *x) != 0; i++) x[i] = y[i] = 1;                       \
    for (int i = 0; i < count; i += sizeof(unit) / sizeof *x) {                                          \
      unit a, b;                                                                                         \
      __builtin_memcpy(&a, x + i, sizeof a);                                                             \
      __builtin_memcpy(&b, y + i, sizeof b);                                                             \
      a = ((unit(*)(unit, unit))at)(a, b);                                                               \
      __builtin_memcpy(x + i, &a, sizeof a);                                                             \
    }                                                                                                    \
  }
TN_DEFINE_ARRAY_CALLS(f32, , tn_f32)
TN_DEFINE_ARRAY_CALLS(f64, , tn_f64)
TN_DEFINE_ARRAY_CALLS(f32, _vector, tn_f32s)
TN_DEFINE_ARRAY_CALLS(f64, _vector, tn_f64s)

#define tn_coarse_exp_f32 tn_exp_f32
#define tn_coarse_tanh_f32 tn_tanh_f32
#define tn_coarse_logistic_f32 tn_logistic_f32

/* tn_record_move, and the call of a mover at an address. */
typedef struct {
  char *fields, *buffer;
  const tn_i64 *starts;
  tn_i64 count, width, cols, elements;
} tn_record_move;
#define tn_move_records(at, ...) ((void (*)(const tn_record_move *))(at))(&(tn_record_move){__VA_ARGS__})

#endif
