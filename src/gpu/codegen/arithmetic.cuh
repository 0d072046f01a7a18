/* The functions that printed kernel IR calls (see kernel/print/source.h and kernel/ir/exprs.def), in the GPU dialect.
 * Given: dialect.cuh and tn_index. */

#define TN_FOR_INTEGERS(define) define(i32) define(u32) define(i64) define(u64)

/* Something that compares as `x` does. Mesa's rusticl 22.3 gets a signed comparison of a constant with a widened
 * integer wrong, so on OpenCL those of 64 bits are unsigned. */
#define tn_ordered_i32(x) (x)
#define tn_ordered_u32(x) (x)
#define tn_ordered_u64(x) (x)
#ifdef TN_OPENCL
#define tn_ordered_i64(x) ((tn_u64)(tn_i64)(x) ^ (tn_u64)1 << 63)
#else
#define tn_ordered_i64(x) (x)
#endif

#define TN_DEFINE_INTEGER_FUNCTIONS(type)                                                                            \
  TN_DEVICE bool tn_is_less_##type(tn_##type x, tn_##type y) { return tn_ordered_##type(x) < tn_ordered_##type(y); } \
  TN_DEVICE tn_##type tn_min_##type(tn_##type x, tn_##type y) { return tn_is_less_##type(x, y) ? x : y; }            \
  TN_DEVICE tn_##type tn_max_##type(tn_##type x, tn_##type y) { return tn_is_less_##type(y, x) ? x : y; }            \
  TN_DEVICE tn_index tn_clamped_##type(tn_##type x, tn_index high) {                                                 \
    return !tn_is_less_##type(0, x) ? 0 : x < high ? (tn_index)x : high;                                             \
  }
TN_FOR_INTEGERS(TN_DEFINE_INTEGER_FUNCTIONS)

TN_DEVICE tn_u64 tn_pow_u64(tn_u64 base, tn_u64 exponent) {
  tn_u64 power = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
  return power;
}

TN_DEVICE tn_u32 tn_pow_u32(tn_u32 base, tn_u32 exponent) { return (tn_u32)tn_pow_u64(base, exponent); }

TN_DEVICE tn_u16 tn_bf16_by_hand(tn_f32 x) {
  tn_u32 bits = tn_f32_to_bits(x);
  return (tn_u16)((x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

#ifdef TN_CUDA

#define TN_LIBRARY_F32(name) name##f
#define TN_LIBRARY_F64(name) name
#define tn_f64_from_bits __longlong_as_double
#define tn_f64_to_bits __double_as_longlong
#define tn_multiply_high __umulhi
#define tn_popcnt_u32 __popc
#define tn_popcnt_u64 __popcll
#define tn_clz_u32 __clz
#define tn_clz_u64 __clzll
#define tn_swap_32 atomicCAS
#define tn_swap_64 atomicCAS
#define tn_atomic_add atomicAdd
#define tn_atomic_or atomicOr
#define tn_shuffle(x, mask) __shfl_xor_sync(0xFFFFFFFFu, x, mask)

/* Defines a function that is one instruction on registers of one kind. */
#define TN_INSTRUCTION_1(name, type, kind, text) \
  TN_DEVICE type name(type x) {                  \
    type result;                                 \
    asm(text : "=" kind(result) : kind(x));      \
    return result;                               \
  }
#define TN_INSTRUCTION_2(name, type, kind, text)     \
  TN_DEVICE type name(type x, type y) {              \
    type result;                                     \
    asm(text : "=" kind(result) : kind(x), kind(y)); \
    return result;                                   \
  }

TN_DEVICE tn_u16 tn_f16_from_f32(tn_f32 x) {
  tn_u16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

TN_DEVICE tn_u16 tn_bf16_from_f32(tn_f32 x) {
#if TN_CUDA >= 80
  tn_u16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
#else
  return tn_bf16_by_hand(x);
#endif
}

/* Maxwell has no f16 arithmetic, and on most of Pascal it runs at a 64th of the rate of f32. */
#if TN_CUDA >= 70
TN_INSTRUCTION_2(tn_add_f16, tn_u16, "h", "add.rn.f16 %0, %1, %2;")
TN_INSTRUCTION_2(tn_sub_f16, tn_u16, "h", "sub.rn.f16 %0, %1, %2;")
TN_INSTRUCTION_2(tn_mul_f16, tn_u16, "h", "mul.rn.f16 %0, %1, %2;")
#else
TN_DEVICE tn_u16 tn_add_f16(tn_u16 x, tn_u16 y) { return tn_f16_from_f32(tn_f32_from_f16(x) + tn_f32_from_f16(y)); }
TN_DEVICE tn_u16 tn_sub_f16(tn_u16 x, tn_u16 y) { return tn_f16_from_f32(tn_f32_from_f16(x) - tn_f32_from_f16(y)); }
TN_DEVICE tn_u16 tn_mul_f16(tn_u16 x, tn_u16 y) { return tn_f16_from_f32(tn_f32_from_f16(x) * tn_f32_from_f16(y)); }
#endif

/* Before Hopper bf16 has only an FMA, which gives these with the constants 1, -1 and -0. */
#if TN_CUDA >= 90
TN_INSTRUCTION_2(tn_add_bf16, tn_u16, "h", "add.rn.bf16 %0, %1, %2;")
TN_INSTRUCTION_2(tn_sub_bf16, tn_u16, "h", "sub.rn.bf16 %0, %1, %2;")
TN_INSTRUCTION_2(tn_mul_bf16, tn_u16, "h", "mul.rn.bf16 %0, %1, %2;")
#elif TN_CUDA >= 80
TN_INSTRUCTION_2(tn_add_bf16, tn_u16, "h", "{.reg .b16 c; mov.b16 c, 0x3F80; fma.rn.bf16 %0, %1, c, %2;}")
TN_INSTRUCTION_2(tn_sub_bf16, tn_u16, "h", "{.reg .b16 c; mov.b16 c, 0xBF80; fma.rn.bf16 %0, %2, c, %1;}")
TN_INSTRUCTION_2(tn_mul_bf16, tn_u16, "h", "{.reg .b16 c; mov.b16 c, 0x8000; fma.rn.bf16 %0, %1, %2, c;}")
#endif

/* The last place of 1.5 * 2^23 is 1, so adding to its bits adds to it. */
TN_DEVICE tn_f32 tn_f32_from_small(tn_i32 x) { return tn_f32_from_bits(0x4B400000 + x) - 0x3p22f; }

#if TN_CUDA >= 89
TN_DEVICE tn_f32 tn_f32_from_e4m3(tn_u16 code) {
  tn_u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(code));
  return tn_f32_from_f16((tn_u16)pair);
}
TN_DEVICE tn_f32 tn_f32_from_e5m2(tn_u16 code) { return tn_f32_from_f16(code << 8); }
#endif

/* The same on pairs, for cards whose matrix units take the type. */
TN_DEVICE tn_u32 tn_pair_u16(tn_u16 low, tn_u16 high) { return low | (tn_u32)high << 16; }
TN_DEVICE tn_u32 tn_pair_low_bytes(tn_u32 low, tn_u32 high) { return __byte_perm(low, high, 0x400) & 0xFF00FFu; }
#define TN_PAIR_BYTES(low, i, high, j) \
  (__byte_perm((low).words[(i) / 4], (high).words[(j) / 4], (i) % 4 | (4 + (j) % 4) << 8) & 0xFF00FFu)
#define TN_ROUNDING_OF_PAIR(name, type)                                          \
  TN_DEVICE tn_u32 name(tn_f32 low, tn_f32 high) {                               \
    tn_u32 pair;                                                                 \
    asm("cvt.rn." type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
    return pair;                                                                 \
  }
#if TN_CUDA >= 80
TN_ROUNDING_OF_PAIR(tn_f16x2_from_f32, "f16")
TN_ROUNDING_OF_PAIR(tn_bf16x2_from_f32, "bf16")
TN_INSTRUCTION_2(tn_add_bf16x2, tn_u32, "r", "{.reg .b32 c; mov.b32 c, 0x3F803F80; fma.rn.bf16x2 %0, %1, c, %2;}")
TN_INSTRUCTION_2(tn_sub_bf16x2, tn_u32, "r", "{.reg .b32 c; mov.b32 c, 0xBF80BF80; fma.rn.bf16x2 %0, %2, c, %1;}")
TN_INSTRUCTION_2(tn_mul_bf16x2, tn_u32, "r", "{.reg .b32 c; mov.b32 c, 0x80008000; fma.rn.bf16x2 %0, %1, %2, c;}")
#else
TN_DEVICE tn_u32 tn_f16x2_from_f32(tn_f32 low, tn_f32 high) {
  return tn_pair_u16(tn_f16_from_f32(low), tn_f16_from_f32(high));
}
#endif
#if TN_CUDA >= 70
TN_INSTRUCTION_2(tn_add_f16x2, tn_u32, "r", "add.rn.f16x2 %0, %1, %2;")
TN_INSTRUCTION_2(tn_sub_f16x2, tn_u32, "r", "sub.rn.f16x2 %0, %1, %2;")
TN_INSTRUCTION_2(tn_mul_f16x2, tn_u32, "r", "mul.rn.f16x2 %0, %1, %2;")
#endif

/* The coarse functions are good to 11 bits, for results that keep 8. */
#if TN_CUDA >= 75
TN_INSTRUCTION_1(tn_coarse_tanh_f32, tn_f32, "f", "tanh.approx.f32 %0, %1;")
#else
#define tn_coarse_tanh_f32 tanhf
#endif
#define tn_coarse_exp_f32 __expf

/* Good to 2 ULP. No quotient of two bf16 lies that near to a tie, unless it is one, so it still rounds correctly. */
TN_INSTRUCTION_2(tn_coarse_div_f32, tn_f32, "f", "div.full.f32 %0, %1, %2;")

TN_DEVICE tn_f32 tn_coarse_logistic_f32(tn_f32 x) {
  tn_f32 small = __expf(-fabsf(x));
  return __fdividef(x >= 0 ? 1 : small, 1 + small);
}

#if TN_CUDA >= 80
#define TN_HAS_MIN_MAX_F32
TN_INSTRUCTION_2(tn_min_f32, tn_f32, "f", "min.NaN.f32 %0, %1, %2;")
TN_INSTRUCTION_2(tn_max_f32, tn_f32, "f", "max.NaN.f32 %0, %1, %2;")
#endif

#elif defined(TN_HIP)

/* The compiler links AMD's library of maths functions, but only its header would declare them. */
#define TN_LIBRARY_F32(name) tn_library_##name##_f32
#define TN_LIBRARY_F64(name) tn_library_##name##_f64
#define TN_DECLARE(name, type, ...) \
  __attribute__((device, const)) tn_##type tn_library_##name##_##type(__VA_ARGS__) asm("__ocml_" #name "_" #type);
#define TN_DECLARE_1(name) TN_DECLARE(name, f32, tn_f32) TN_DECLARE(name, f64, tn_f64)
#define TN_DECLARE_2(name) TN_DECLARE(name, f32, tn_f32, tn_f32) TN_DECLARE(name, f64, tn_f64, tn_f64)
/* clang-format off */
TN_DECLARE_1(fabs) TN_DECLARE_1(sqrt) TN_DECLARE_1(floor) TN_DECLARE_1(ceil) TN_DECLARE_1(rint) TN_DECLARE_1(rsqrt)
TN_DECLARE_1(cbrt) TN_DECLARE_1(exp) TN_DECLARE_1(expm1) TN_DECLARE_1(log) TN_DECLARE_1(log1p) TN_DECLARE_1(tanh)
TN_DECLARE_1(sin) TN_DECLARE_1(cos) TN_DECLARE_1(tan) TN_DECLARE_1(erf) TN_DECLARE_1(exp2) TN_DECLARE_1(log2)
TN_DECLARE_2(fmod) TN_DECLARE_2(atan2) TN_DECLARE_2(pow)
/* clang-format on */

#define tn_f64_from_bits(bits) __builtin_bit_cast(tn_f64, (tn_u64)(bits))
#define tn_f64_to_bits(x) __builtin_bit_cast(tn_u64, (tn_f64)(x))
#define tn_popcnt_u32 __builtin_popcount
#define tn_popcnt_u64 __builtin_popcountll
#define tn_bf16_from_f32 tn_bf16_by_hand
#define tn_coarse_tanh_f32 tn_tanh_f32
#define tn_coarse_exp_f32 tn_exp_f32
#define tn_coarse_logistic_f32 tn_logistic_f32

                TN_DEVICE tn_u32 tn_multiply_high(tn_u32 x, tn_u32 y) {
  return (tn_u32)((tn_u64)x * y >> 32);
}
TN_DEVICE int tn_clz_u32(tn_u32 x) { return x == 0 ? 32 : __builtin_clz(x); }
TN_DEVICE int tn_clz_u64(tn_u64 x) { return x == 0 ? 64 : __builtin_clzll(x); }

/* The empty statement keeps the compiler from merging this rounding with that of the operation before it. */
TN_DEVICE tn_u16 tn_f16_from_f32(tn_f32 x) {
  asm("" : "+v"(x));
  return __builtin_bit_cast(tn_u16, (_Float16)x);
}

#define tn_swap_32 tn_swap
#define tn_swap_64 tn_swap
#define tn_atomic_add(element, x) __hip_atomic_fetch_add(element, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define tn_atomic_or(element, x) __hip_atomic_fetch_or(element, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)

template <typename type>
TN_DEVICE type tn_swap(type *element, type expected, type value) {
  __hip_atomic_compare_exchange_strong(element, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}

/* The value of the lane whose number differs from this one's in the bits of `mask`. */
template <typename type>
TN_DEVICE type tn_shuffle(type x, int mask) {
  int words[(sizeof x + 3) / 4] = {};
  __builtin_memcpy(words, &x, sizeof x);
  TN_UNROLL for (int &word : words) word = __builtin_amdgcn_ds_bpermute(4 * (TN_THREAD % TN_WAVE_THREADS ^ mask), word);
  __builtin_memcpy(&x, words, sizeof x);
  return x;
}

#else

#define TN_LIBRARY_F32(name) name
#define TN_LIBRARY_F64(name) name
#define tn_f64_from_bits(bits) as_double((tn_u64)(bits))
#define tn_f64_to_bits as_ulong
#define tn_multiply_high mul_hi
#define tn_popcnt_u32 popcount
#define tn_popcnt_u64 popcount
#define tn_clz_u32 clz
#define tn_clz_u64 clz
#define tn_swap_32 atomic_cmpxchg
#define tn_swap_64 atom_cmpxchg
#define tn_atomic_add atomic_add
#define tn_atomic_or atomic_or
#define tn_bf16_from_f32 tn_bf16_by_hand
#define tn_coarse_tanh_f32 tn_tanh_f32
#define tn_coarse_exp_f32 tn_exp_f32
#define tn_coarse_logistic_f32 tn_logistic_f32
#if TN_HAS_WIDE_ATOMICS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

TN_DEVICE tn_u16 tn_f16_from_f32(tn_f32 x) {
  tn_u16 result;
  vstore_half_rte(x, 0, (__private half *)&result);
  return result;
}

#endif

/* For 0 <= x < 2^31, with a reciprocal's multiplier less 3 * 2^30 and its shift less 32. */
TN_DEVICE tn_index tn_quotient(tn_index x, tn_index multiplier, tn_index shift) {
  return (tn_index)(tn_multiply_high((tn_u32)x, (tn_u32)multiplier + 0xC0000000u) >> (tn_u32)shift);
}

TN_DEVICE bool tn_within(tn_index x, tn_index limit) { return (tn_unsigned_index)x < (tn_unsigned_index)limit; }

#define tn_abs_f32 TN_LIBRARY_F32(fabs)
#define tn_sqrt_f32 TN_LIBRARY_F32(sqrt)
#define tn_floor_f32 TN_LIBRARY_F32(floor)
#define tn_ceil_f32 TN_LIBRARY_F32(ceil)
#define tn_rint_f32 TN_LIBRARY_F32(rint)
#define tn_fmod_f32 TN_LIBRARY_F32(fmod)
#define tn_rsqrt_f32 TN_LIBRARY_F32(rsqrt)
#define tn_cbrt_f32 TN_LIBRARY_F32(cbrt)
#define tn_exp_f32 TN_LIBRARY_F32(exp)
#define tn_expm1_f32 TN_LIBRARY_F32(expm1)
#define tn_log_f32 TN_LIBRARY_F32(log)
#define tn_log1p_f32 TN_LIBRARY_F32(log1p)
#define tn_tanh_f32 TN_LIBRARY_F32(tanh)
#define tn_sin_f32 TN_LIBRARY_F32(sin)
#define tn_cos_f32 TN_LIBRARY_F32(cos)
#define tn_tan_f32 TN_LIBRARY_F32(tan)
#define tn_erf_f32 TN_LIBRARY_F32(erf)
#define tn_atan2_f32 TN_LIBRARY_F32(atan2)
#define tn_pow_f32 TN_LIBRARY_F32(pow)

#define tn_abs_f64 TN_LIBRARY_F64(fabs)
#define tn_sqrt_f64 TN_LIBRARY_F64(sqrt)
#define tn_floor_f64 TN_LIBRARY_F64(floor)
#define tn_ceil_f64 TN_LIBRARY_F64(ceil)
#define tn_rint_f64 TN_LIBRARY_F64(rint)
#define tn_fmod_f64 TN_LIBRARY_F64(fmod)
#define tn_rsqrt_f64 TN_LIBRARY_F64(rsqrt)
#define tn_cbrt_f64 TN_LIBRARY_F64(cbrt)
#define tn_exp_f64 TN_LIBRARY_F64(exp)
#define tn_expm1_f64 TN_LIBRARY_F64(expm1)
#define tn_log_f64 TN_LIBRARY_F64(log)
#define tn_log1p_f64 TN_LIBRARY_F64(log1p)
#define tn_tanh_f64 TN_LIBRARY_F64(tanh)
#define tn_sin_f64 TN_LIBRARY_F64(sin)
#define tn_cos_f64 TN_LIBRARY_F64(cos)
#define tn_tan_f64 TN_LIBRARY_F64(tan)
#define tn_erf_f64 TN_LIBRARY_F64(erf)
#define tn_atan2_f64 TN_LIBRARY_F64(atan2)
#define tn_pow_f64 TN_LIBRARY_F64(pow)

#define TN_DEFINE_MIN_MAX(type)                                                                   \
  TN_DEVICE tn_##type tn_min_##type(tn_##type x, tn_##type y) { return x != x || x < y ? x : y; } \
  TN_DEVICE tn_##type tn_max_##type(tn_##type x, tn_##type y) { return x != x || x > y ? x : y; }
#define TN_DEFINE_LOGISTIC(type)                        \
  TN_DEVICE tn_##type tn_logistic_##type(tn_##type x) { \
    tn_##type small = tn_exp_##type(-tn_abs_##type(x)); \
    return (x >= 0 ? 1 : small) / (1 + small);          \
  }

#ifndef TN_HAS_MIN_MAX_F32
TN_DEFINE_MIN_MAX(f32)
#endif
TN_DEFINE_LOGISTIC(f32)
#if TN_HAS_F64
TN_DEFINE_MIN_MAX(f64)
TN_DEFINE_LOGISTIC(f64)
#endif
