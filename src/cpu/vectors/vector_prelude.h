/* Follows prelude.h in a source whose vectors are written out. It defines what vectors/values.c prints.
 *
 * tn_f32x8 has eight lanes. A bool is a signed lane of all ones or none, as wide as fills a register. An
 * access of only some lanes takes a bit for each, and touches no memory for the others. The instructions that C cannot
 * ask for are in assembly, since <immintrin.h> takes longer to compile than most kernels do. */
#ifndef TN_CPU_VECTORS_VECTOR_PRELUDE_H
#define TN_CPU_VECTORS_VECTOR_PRELUDE_H

enum { one = 1 }; /* for tn_clamped */

#define TN_OUTLINE static __attribute__((noinline))
/* At -O1 GCC would leave the loop of a polynomial rolled, and so not vectorise the one around it. */
#define TN_LONG_FUNCTION \
  TN_OUTLINE __attribute__((optimize("O2", "fp-contract=off", "no-trapping-math", "no-math-errno")))

#define TN_DEFINE_VECTOR(type, lanes)                                                            \
  typedef tn_##type tn_##type##x##lanes __attribute__((vector_size(lanes * sizeof(tn_##type)))); \
  typedef tn_##type##x##lanes tn_##type##x##lanes##_unaligned __attribute__((aligned(1)));
#define TN_DEFINE_VECTORS(lanes, ...) \
  TN_DEFINE_VECTOR(i8, lanes)         \
  TN_DEFINE_VECTOR(u8, lanes)         \
  TN_DEFINE_VECTOR(i16, lanes)        \
  TN_DEFINE_VECTOR(u16, lanes)        \
  TN_DEFINE_VECTOR(i32, lanes)        \
  TN_DEFINE_VECTOR(u32, lanes)        \
  TN_DEFINE_VECTOR(i64, lanes)        \
  TN_DEFINE_VECTOR(u64, lanes)        \
  TN_DEFINE_VECTOR(f32, lanes)        \
  TN_DEFINE_VECTOR(f64, lanes)        \
  static const tn_i32x##lanes tn_iota##lanes = {__VA_ARGS__};
TN_DEFINE_VECTORS(2, 0, 1)
TN_DEFINE_VECTORS(4, 0, 1, 2, 3)
TN_DEFINE_VECTORS(8, 0, 1, 2, 3, 4, 5, 6, 7)
TN_DEFINE_VECTORS(16, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)

#define TN_LANES(vector) (int)(sizeof(vector) / sizeof((vector)[0]))
#define TN_SPLAT(type, x) ((x) - (type){0})
#define TN_CONVERT(type, x) __builtin_convertvector(x, type)
#define TN_BLEND(type, mask_type, mask, x, y) (type)(((mask_type)(x) & (mask)) | ((mask_type)(y) & ~(mask)))

/* Takes the numbers of lanes in `x` and then `y`. */
#ifdef __clang__
#define TN_PICK_LANES(mask_type, x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define TN_PICK_LANES(mask_type, x, y, ...) __builtin_shuffle(x, y, (mask_type){__VA_ARGS__})
#endif

#define TN_VECTOR_AT(type, at) (*(type##_unaligned *)(at))

/* ---- Changes of width, which GCC would take a few lanes at a time ---- */

/* Clang has no constraint for a vector of under 16 bytes, so one goes in and out of assembly as a float of its size. */
#define TN_CARRIER(type)                                                                               \
  union {                                                                                              \
    type lanes;                                                                                        \
    __typeof__(__builtin_choose_expr(sizeof(type) == 4, 0.0F,                                          \
                                     __builtin_choose_expr(sizeof(type) == 8, 0.0, (type){0}))) whole; \
  }
#define TN_CONVERT_BY(instruction, type, x)                              \
  ({                                                                     \
    __auto_type source = x;                                              \
    TN_CARRIER(__typeof__(source)) given = {source};                     \
    TN_CARRIER(type) got;                                                \
    __asm__(instruction " %1, %0" : "=v"(got.whole) : "v"(given.whole)); \
    got.lanes;                                                           \
  })

#ifdef __AVX2__
#define TN_WIDEN_HALVES(n, x) TN_CONVERT_BY("vpmovzxwd", tn_u32x##n, x)
#else
#define TN_WIDEN_HALVES(n, x) TN_CONVERT(tn_u32x##n, x)
#endif

/* These give the bits of maths.h. Those for f16 need F16C. */
#define TN_F32_FROM_bf16(n, x) (tn_f32x##n)(TN_WIDEN_HALVES(n, x) << 16)
#define TN_F32_TO_bf16(n, x)                                                                               \
  ({                                                                                                       \
    tn_u32x##n whole = (tn_u32x##n)(x), rounded = whole + 0x7FFF + (whole >> 16 & 1);                      \
    TN_CONVERT(tn_u16x##n, TN_BLEND(tn_u32x##n, tn_i32x##n, (x) != (x), whole | 0x400000, rounded) >> 16); \
  })
#define TN_F32_FROM_f16(n, x) TN_CONVERT_BY("vcvtph2ps", tn_f32x##n, x)
#define TN_F32_TO_f16(n, x) TN_CONVERT_BY("vcvtps2ph $0,", tn_u16x##n, x)
#define TN_ROUND_F16(n, x) TN_F32_FROM_f16(n, TN_F32_TO_f16(n, x))

/* ---- Any processor, a lane at a time ---- */

#define TN_DEFINE_MOVES(size_bytes)                                                                             \
  TN_OUTLINE void tn_load_lanes##size_bytes(char *to, const char *from, const tn_i32 *indices, unsigned bits) { \
    for (int lane = 0; bits != 0; lane++, bits >>= 1) {                                                         \
      if (bits & 1) memcpy(to + lane * size_bytes, from + (tn_i64)indices[lane] * size_bytes, size_bytes);      \
    }                                                                                                           \
  }                                                                                                             \
  TN_OUTLINE void tn_store_lanes##size_bytes(char *to, const char *from, unsigned bits) {                       \
    for (int lane = 0; bits != 0; lane++, bits >>= 1) {                                                         \
      if (bits & 1) memcpy(to + lane * size_bytes, from + lane * size_bytes, size_bytes);                       \
    }                                                                                                           \
  }
TN_DEFINE_MOVES(1)
TN_DEFINE_MOVES(2)
TN_DEFINE_MOVES(4)
TN_DEFINE_MOVES(8)

#define TN_GATHER_LANES(size_bytes, type, at, indices, bits)                                  \
  ({                                                                                          \
    type got = {0};                                                                           \
    __auto_type from = indices;                                                               \
    tn_load_lanes##size_bytes((char *)&got, (const char *)(at), (const tn_i32 *)&from, bits); \
    got;                                                                                      \
  })
#define TN_LOAD_LANES(size_bytes, type, at, bits) TN_GATHER_LANES(size_bytes, type, at, tn_iota16, bits)
#define TN_STORE_LANES(size_bytes, at, x, bits)                           \
  ({                                                                      \
    __auto_type given = x;                                                \
    tn_store_lanes##size_bytes((char *)(at), (const char *)&given, bits); \
  })

#define TN_GATHER_1(...) TN_GATHER_LANES(1, __VA_ARGS__)
#define TN_GATHER_2(...) TN_GATHER_LANES(2, __VA_ARGS__)

#ifdef __AVX512F__

/* ---- AVX-512 ---- */

#define TN_MASK(bits) "Yk"((tn_u16)(bits))

/* Each access is volatile, or GCC would move it past a store. */
#define TN_LOAD_BY(instruction, type, at, bits)                                                                 \
  ({                                                                                                            \
    TN_CARRIER(type) got;                                                                                       \
    __asm__ volatile(instruction " (%1), %0%{%2%}%{z%}" : "=v"(got.whole) : "r"(at), TN_MASK(bits) : "memory"); \
    got.lanes;                                                                                                  \
  })
#define TN_LOAD_1(...) TN_LOAD_BY("vmovdqu8", __VA_ARGS__)
#define TN_LOAD_2(...) TN_LOAD_BY("vmovdqu16", __VA_ARGS__)
#define TN_LOAD_4(...) TN_LOAD_BY("vmovdqu32", __VA_ARGS__)
#define TN_LOAD_8(...) TN_LOAD_BY("vmovdqu64", __VA_ARGS__)

#define TN_STORE_BY(instruction, at, x, bits)                                                              \
  ({                                                                                                       \
    TN_CARRIER(__typeof__(x)) given = {x};                                                                 \
    __asm__ volatile(instruction " %1, (%0)%{%2%}" ::"r"(at), "v"(given.whole), TN_MASK(bits) : "memory"); \
  })
#define TN_STORE_1(...) TN_STORE_BY("vmovdqu8", __VA_ARGS__)
#define TN_STORE_2(...) TN_STORE_BY("vmovdqu16", __VA_ARGS__)
#define TN_STORE_4(...) TN_STORE_BY("vmovdqu32", __VA_ARGS__)
#define TN_STORE_8(...) TN_STORE_BY("vmovdqu64", __VA_ARGS__)

#define TN_GATHER_BY(instruction, size_bytes, type, at, indices, bits) \
  ({                                                                   \
    type got = {0};                                                    \
    tn_u16 left = bits;                                                \
    __asm__ volatile(instruction " (%2,%3," #size_bytes "), %0%{%1%}"  \
                     : "+&v"(got), "+Yk"(left)                         \
                     : "r"(at), "v"(indices)                           \
                     : "memory");                                      \
    got;                                                               \
  })
#define TN_GATHER_4(...) TN_GATHER_BY("vpgatherdd", 4, __VA_ARGS__)
#define TN_GATHER_8(...) TN_GATHER_BY("vpgatherdq", 8, __VA_ARGS__)

#define TN_BITS_BY(instruction, mask)                       \
  ({                                                        \
    tn_u16 set;                                             \
    __asm__(instruction " %1, %0" : "=k"(set) : "v"(mask)); \
    set;                                                    \
  })
#define TN_BITS_4(mask) TN_BITS_BY("vpmovd2m", mask)
#define TN_BITS_8(mask) TN_BITS_BY("vpmovq2m", mask)

/* Bools are bytes in memory. The suffix is the width of their lanes. */
#define TN_LOAD_BOOLS_4(...) (-TN_LOAD_BY("vpmovzxbd", __VA_ARGS__))
#define TN_LOAD_BOOLS_8(...) (-TN_LOAD_BY("vpmovzxbq", __VA_ARGS__))
#define TN_STORE_BOOLS_4(at, x, bits) TN_STORE_BY("vpmovdb", at, -(x), bits)
#define TN_STORE_BOOLS_8(at, x, bits) TN_STORE_BY("vpmovqb", at, -(x), bits)

#else

/* ---- The others, which take a shortcut if every lane is wanted, or none ---- */

#define TN_IS_ALL(vector, bits) ((bits) == (1U << TN_LANES(vector)) - 1)
#define TN_LOAD_BY(size_bytes, type, at, bits)                   \
  ({                                                             \
    unsigned wanted = bits;                                      \
    TN_IS_ALL((type){0}, wanted) ? TN_VECTOR_AT(type, at)        \
    : wanted == 0                ? (type){0}                     \
                                 : TN_LOAD_LANES(size_bytes, type, at, wanted); \
  })
#define TN_STORE_BY(size_bytes, at, x, bits) \
  (TN_IS_ALL(x, bits) ? (void)memcpy(at, &(x), sizeof(x)) : TN_STORE_LANES(size_bytes, at, x, bits))
#define TN_LOAD_1(...) TN_LOAD_BY(1, __VA_ARGS__)
#define TN_LOAD_2(...) TN_LOAD_BY(2, __VA_ARGS__)
#define TN_LOAD_4(...) TN_LOAD_BY(4, __VA_ARGS__)
#define TN_LOAD_8(...) TN_LOAD_BY(8, __VA_ARGS__)
#define TN_STORE_1(...) TN_STORE_BY(1, __VA_ARGS__)
#define TN_STORE_2(...) TN_STORE_BY(2, __VA_ARGS__)
#define TN_STORE_4(...) TN_STORE_BY(4, __VA_ARGS__)
#define TN_STORE_8(...) TN_STORE_BY(8, __VA_ARGS__)
#define TN_GATHER_4(...) TN_GATHER_LANES(4, __VA_ARGS__)
#define TN_GATHER_8(...) TN_GATHER_LANES(8, __VA_ARGS__)

#ifdef __AVX2__

#define TN_BITS_BY(instruction, mask)                       \
  ({                                                        \
    unsigned set;                                           \
    __asm__(instruction " %1, %0" : "=r"(set) : "x"(mask)); \
    set;                                                    \
  })
#define TN_BITS_4(mask) TN_BITS_BY("vmovmskps", mask)
#define TN_BITS_8(mask) TN_BITS_BY("vmovmskpd", mask)
#define TN_LOAD_BOOLS_4(type, at, bits) (-TN_CONVERT_BY("vpmovzxbd", type, TN_LOAD_1(tn_u8x8, at, bits)))
#define TN_LOAD_BOOLS_8(type, at, bits) (-TN_CONVERT_BY("vpmovzxbq", type, TN_LOAD_1(tn_u8x4, at, bits)))

#else

#define TN_BITS_4(mask)                                                                         \
  ({                                                                                            \
    __auto_type given = mask;                                                                   \
    unsigned set = 0;                                                                           \
    _Pragma("GCC unroll 8") for (int i = 0; i < TN_LANES(given); i++) set |= given[i] & 1 << i; \
    set;                                                                                        \
  })
#define TN_BITS_8 TN_BITS_4

#define TN_LOAD_BOOLS_4(type, at, bits)                                                                     \
  ({                                                                                                        \
    type got = {0};                                                                                         \
    _Pragma("GCC unroll 8") for (int i = 0; i < TN_LANES(got); i++) got[i] = (bits) >> i & 1 ? (at)[i] : 0; \
    -got;                                                                                                   \
  })
#define TN_LOAD_BOOLS_8 TN_LOAD_BOOLS_4

#endif

#define TN_STORE_BOOLS_4(at, x, bits) \
  _Pragma("GCC unroll 8") for (int i = 0; i < TN_LANES(x); i++) if ((bits) >> i & 1)(at)[i] = (x)[i] & 1
#define TN_STORE_BOOLS_8 TN_STORE_BOOLS_4

#endif

#endif
