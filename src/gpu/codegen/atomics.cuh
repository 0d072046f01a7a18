/* Atomic updates of global memory, for scatters whose indices may collide. Given: arithmetic.cuh. */

/* Each peek gives something that the element has held. OpenCL counts a plain load as a race. */
#ifdef TN_OPENCL
#define tn_peek_u32(element) tn_swap_32(element, 0, 0)
#define tn_peek_u64(element) tn_swap_64(element, 0, 0)
#else
#define tn_peek_u32(element) (*(const volatile tn_u32 *)(element))
#define tn_peek_u64(element) (*(const volatile tn_u64 *)(element))
#endif

/* Each replace stores `value` if the element still holds `*seen` and returns true, or else reads it into `*seen` again.
 * An update that changes nothing, as most of a maximum's do, counts as made at the moment when that was seen. */

TN_DEVICE bool tn_replace_u32(TN_GLOBAL tn_u32 *element, tn_u32 *seen, tn_u32 value) {
  tn_u32 expected = *seen;
  if (value != expected) *seen = tn_swap_32(element, expected, value);
  return *seen == expected;
}

/* A narrow element is replaced along with the rest of its word, which its buffer's padding always completes. So what is
 * seen of it is that whole word, and tn_seen picks the element out. */
#define tn_seen_u32(element, seen) (seen)
#define tn_seen_u64(element, seen) (seen)
TN_DEVICE tn_u32 tn_byte_in_word(const TN_GLOBAL void *element) { return (tn_u32)(size_t)element & 3; }
TN_DEVICE TN_GLOBAL tn_u32 *tn_word_of(TN_GLOBAL void *element) {
  return (TN_GLOBAL tn_u32 *)((TN_GLOBAL char *)element - tn_byte_in_word(element));
}
#define tn_peek_u8(element) tn_peek_u32(tn_word_of(element))
#define tn_peek_u16 tn_peek_u8

#define TN_DEFINE_NARROW_REPLACE(type)                                                                \
  TN_DEVICE tn_##type tn_seen_##type(const TN_GLOBAL tn_##type *element, tn_u32 seen) {               \
    return (tn_##type)(seen >> 8 * tn_byte_in_word(element));                                         \
  }                                                                                                   \
  TN_DEVICE bool tn_replace_##type(TN_GLOBAL tn_##type *element, tn_u32 *seen, tn_##type value) {     \
    tn_u32 change = (tn_u32)(value ^ tn_seen_##type(element, *seen)) << 8 * tn_byte_in_word(element); \
    return tn_replace_u32(tn_word_of(element), seen, *seen ^ change);                                 \
  }
TN_DEFINE_NARROW_REPLACE(u8)
TN_DEFINE_NARROW_REPLACE(u16)

#if TN_HAS_WIDE_ATOMICS
TN_DEVICE bool tn_replace_u64(TN_GLOBAL tn_u64 *element, tn_u64 *seen, tn_u64 value) {
  tn_u64 expected = *seen;
  if (value != expected) *seen = tn_swap_64(element, expected, value);
  return *seen == expected;
}
#endif

#define tn_atomic_add_1_i32 tn_atomic_add
#define tn_atomic_add_1_u32 tn_atomic_add

#ifndef TN_OPENCL

#define tn_atomic_add_1_u64 tn_atomic_add
#define tn_atomic_add_1_f32 tn_atomic_add

#if defined(TN_CUDA) && TN_CUDA < 60
TN_DEVICE void tn_atomic_add_1_f64(tn_f64 *element, tn_f64 x) {
  tn_u64 seen = tn_peek_u64(element);
  while (!tn_replace_u64((tn_u64 *)element, &seen, tn_f64_to_bits(tn_f64_from_bits(seen) + x))) continue;
}
#else
#define tn_atomic_add_1_f64 tn_atomic_add
#endif

#define TN_HAS_VECTOR_ATOMICS (TN_CUDA >= 90 && TN_NVRTC >= 1201)

TN_DEVICE void tn_atomic_add_1_i64(tn_i64 *element, tn_i64 x) { tn_atomic_add((tn_u64 *)element, (tn_u64)x); }

TN_DEVICE void tn_atomic_add_4_f32(tn_f32 *elements, tn_f32 a, tn_f32 b, tn_f32 c, tn_f32 d) {
#if TN_HAS_VECTOR_ATOMICS
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(elements)), "f"(a),
               "f"(b), "f"(c), "f"(d)
               : "memory");
#else
  tn_atomic_add(elements, a), tn_atomic_add(elements + 1, b);
  tn_atomic_add(elements + 2, c), tn_atomic_add(elements + 3, d);
#endif
}

#if TN_CUDA >= 90
#if TN_HAS_VECTOR_ATOMICS
#define TN_ADD_8(type)                                                                               \
  asm volatile("red.global.add.noftz.v8." #type                                                      \
               " [%0], {%1, %2, %3, %4, %5, %6, %7, %8};" ::"l"(__cvta_generic_to_global(elements)), \
               "h"(a), "h"(b), "h"(c), "h"(d), "h"(e), "h"(f), "h"(g), "h"(h)                        \
               : "memory")
#else
#define TN_ADD_8(type)                           \
  const tn_u16 all[] = {a, b, c, d, e, f, g, h}; \
  TN_UNROLL for (int i = 0; i < 8; i++) tn_atomic_add_1_##type(elements + i, all[i])
#endif

#define TN_DEFINE_NARROW_ADDS(type)                                                                                   \
  TN_DEVICE void tn_atomic_add_1_##type(tn_u16 *element, tn_u16 x) {                                                  \
    asm volatile("red.global.add.noftz." #type " [%0], %1;" ::"l"(__cvta_generic_to_global(element)), "h"(x)          \
                 : "memory");                                                                                         \
  }                                                                                                                   \
  TN_DEVICE void tn_atomic_add_8_##type(tn_u16 *elements, tn_u16 a, tn_u16 b, tn_u16 c, tn_u16 d, tn_u16 e, tn_u16 f, \
                                        tn_u16 g, tn_u16 h) {                                                         \
    TN_ADD_8(type);                                                                                                   \
  }
TN_DEFINE_NARROW_ADDS(f16)
TN_DEFINE_NARROW_ADDS(bf16)
#endif

#endif
