/* The PTX instructions of sm_80 and later that matrix kernels need, one a function. For f16 and int8, sm_75 makes the
 * same functions of what it has. Shared memory is addressed by the 32-bit offsets that tn_shared_address returns.
 * Given: TN_INT8, TN_F8, TN_BF16, TN_F16, TN_F32 or TN_F64: the operands' type; for the first two, also TN_A_TYPE and
 * TN_B_TYPE, their names in PTX. f32 is multiplied as tf32. */

#if TN_BF16
#define TN_PTX_TYPE "bf16"
#define TN_PTX_K "k16"
#elif TN_F16
#define TN_PTX_TYPE "f16"
#define TN_PTX_K "k16"
#elif TN_F32
#define TN_PTX_TYPE "tf32"
#define TN_PTX_K "k8"
#else
#define TN_PTX_K "k32"
#endif

#ifdef TN_PTX_TYPE
#define TN_A_TYPE TN_PTX_TYPE
#define TN_B_TYPE TN_PTX_TYPE
#endif

#if TN_INT8
#define TN_SUM_TYPE "s32"
#define TN_SUM_REGISTER "+r"
#else
#define TN_SUM_TYPE "f32"
#define TN_SUM_REGISTER "+f"
#endif

TN_DEVICE tn_u32 tn_shared_address(const void *pointer) { return (tn_u32)__cvta_generic_to_shared(pointer); }

/* 1 / x, within one unit in the last place, where both are normal. */
TN_DEVICE tn_f32 tn_fast_reciprocal(tn_f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#if TN_CUDA >= 80
/* Starts to copy `bytes`, at most 16, and to fill the rest of the 16 with zeros. */
TN_DEVICE void tn_copy_async(tn_u32 to, const void *from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

TN_DEVICE void tn_copy_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/* Waits until at most `pending` of this thread's committed groups are unfinished. */
template <int pending>
TN_DEVICE void tn_copy_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}
#else
/* The copy goes through registers, and ends at once. `from` is aligned, so all 16 bytes can be read if one can. */
TN_DEVICE void tn_copy_async(tn_u32 to, const void *from, int bytes) {
  typedef TN_VECTOR(tn_u32, 4) chunk;
  chunk words = bytes > 0 ? *(const chunk *)from : chunk{};
  TN_UNROLL for (int i = 0; i < 4; i++) words.at[i] &= __funnelshift_lc(~0u, 0, 8 * max(bytes - 4 * i, 0));
  *(chunk *)__cvta_shared_to_generic(to) = words;
}

TN_DEVICE void tn_copy_commit() {}

template <int pending>
TN_DEVICE void tn_copy_wait() {}
#endif

/* Loads four matrices of 8 lines by 16 bytes. Lane i gives the address of line i % 8 of matrix i / 8. */
template <bool transposed>
TN_DEVICE void tn_load_matrices(tn_u32 (&to)[4], tn_u32 line) {
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(line)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(line)
                 : "memory");
  }
}

#if TN_BF16 || TN_F16
/* Rounds two numbers to the operands' type. */
TN_DEVICE tn_u32 tn_round_pair(tn_f32 low, tn_f32 high) {
#if TN_BF16
  return tn_bf16x2_from_f32(low, high);
#else
  return tn_f16x2_from_f32(low, high);
#endif
}
#elif TN_F32
TN_DEVICE tn_u32 tn_round_to_tf32(tn_u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(tn_f32_from_bits(bits)));
  return bits;
}
#endif

/* A warp's share of 16 rows by 32 bytes of K. With g = lane / 4, the even parts lie in row g and the odd ones in
 * row g + 8. Along K, lane % 4 picks the part's place among four, and parts 2 and 3 lie 16 bytes on. */
struct tn_fragment {
#if TN_F64
  tn_f64 parts[2];
#else
  tn_u32 parts[4];
#endif
};

/* Adds the product of `a` and one half of the rows of `b` to a block of 16 by 8 sums, of which a lane holds columns
 * 2 * (lane % 4) and the next, in row g and then in row g + 8. */
#if TN_F64
TN_DEVICE void tn_mma(tn_f64 (&sums)[4], const tn_fragment &a, const tn_fragment &b, int half) {
#if TN_CUDA >= 90
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a.parts[0]), "d"(a.parts[1]), "d"(b.parts[half]));
#else
  TN_UNROLL for (int i = 0; i < 2; i++) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[2 * i]), "+d"(sums[2 * i + 1])
        : "d"(a.parts[i]), "d"(b.parts[half]));
  }
#endif
}
#elif TN_CUDA < 80
/* An instruction takes 16 bytes of K, and of int8 only 8 rows. */
TN_DEVICE void tn_mma(tn_sum (&sums)[4], const tn_fragment &a, const tn_fragment &b, int half) {
  TN_UNROLL for (int part = 0; part < 4; part += 2) {
#if TN_INT8
    TN_UNROLL for (int i = 0; i < 2; i++) {
      asm("mma.sync.aligned.m8n8k16.row.col.s32." TN_A_TYPE "." TN_B_TYPE ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(sums[2 * i]), "+r"(sums[2 * i + 1])
          : "r"(a.parts[part + i]), "r"(b.parts[part + half]));
    }
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.parts[part]), "r"(a.parts[part + 1]), "r"(b.parts[part + half]));
#endif
  }
}
#elif TN_F8 && TN_NVRTC < 1204
/* The low or the high two bytes of `four`, as f16, which holds every f8 exactly. An e5m2 is the top half of one. The
 * bits of an e4m3, moved one place down, are a 256th of it, and its NaN is the one magnitude that carries. */
TN_DEVICE tn_u32 tn_widen_pair(tn_u32 four, bool is_high, const char *type) {
  tn_u32 pair = __byte_perm(four, 0, is_high ? 0x3424 : 0x1404);
  if (type[1] == '5') return pair;
  tn_u32 magnitudes = pair & 0x7F007F00, nans = (magnitudes + 0x01000100) & 0x80008000;
  pair = (pair & 0x80008000) | (magnitudes | nans) >> 1;
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5C005C00));
  return pair;
}

/* This compiler has no mma of f8, so each half of K takes an mma of f16. Both operands are reordered alike. */
TN_DEVICE void tn_mma(tn_sum (&sums)[4], const tn_fragment &a, const tn_fragment &b, int half) {
  TN_UNROLL for (int part = 0; part < 4; part += 2) {
    tn_u32 upper = a.parts[part], lower = a.parts[part + 1], column = b.parts[part + half];
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(tn_widen_pair(upper, false, TN_A_TYPE)), "r"(tn_widen_pair(lower, false, TN_A_TYPE)),
          "r"(tn_widen_pair(upper, true, TN_A_TYPE)), "r"(tn_widen_pair(lower, true, TN_A_TYPE)),
          "r"(tn_widen_pair(column, false, TN_B_TYPE)), "r"(tn_widen_pair(column, true, TN_B_TYPE)));
  }
}
#else
TN_DEVICE void tn_mma(tn_sum (&sums)[4], const tn_fragment &a, const tn_fragment &b, int half) {
  /* The units keep too few bits of a sum of f8 products for a long one, so each is begun anew and added here. */
#if TN_F8
  tn_sum fresh[4] = {}, (&out)[4] = fresh;
#else
  tn_sum(&out)[4] = sums;
#endif
  asm("mma.sync.aligned.m16n8" TN_PTX_K ".row.col." TN_SUM_TYPE "." TN_A_TYPE "." TN_B_TYPE "." TN_SUM_TYPE
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : TN_SUM_REGISTER(out[0]), TN_SUM_REGISTER(out[1]), TN_SUM_REGISTER(out[2]), TN_SUM_REGISTER(out[3])
      : "r"(a.parts[0]), "r"(a.parts[1]), "r"(a.parts[2]), "r"(a.parts[3]), "r"(b.parts[half]), "r"(b.parts[half + 2]));
#if TN_F8
  TN_UNROLL for (int i = 0; i < 4; i++) sums[i] += fresh[i];
#endif
}
#endif
