/* The instruction sets that CPU code is built for.
 *
 * The build compiles each file named *_isa.c once for each of them, with TN_ISA defined to its name. Such a file
 * exports one table as TN_ISA_NAME(table); a header declares all copies with TN_ISA_DECLARE. */
#ifndef TN_BASE_OS_ISA_H
#define TN_BASE_OS_ISA_H

#include <stdbool.h>
#include <stdint.h>

enum { TN_CACHE_LINE_BYTES = 64 };

/* Asks for these bytes in the second-level cache. Always inlined, or GCC would find that it has no effect. */
static inline __attribute__((always_inline)) void tn_prefetch(const char *at, int64_t size_bytes) {
  for (int64_t i = 0; i < size_bytes; i += TN_CACHE_LINE_BYTES) __builtin_prefetch(at + i, 0, 2);
}

/* The baseline is SSE2 on x86-64, NEON on AArch64 and plain C elsewhere. AVX2 brings FMA and F16C. AMX runs
 * the code of AVX-512, but for matmuls of bf16 and of bytes. */
typedef enum { TN_ISA_BASELINE, TN_ISA_AVX2, TN_ISA_AVX512, TN_ISA_AMX } tn_isa;

/* Toolchains learnt AMX and AVX-VNNI together, and an older one builds without both. */
#if defined(__x86_64__) && __has_include(<avxvnniintrin.h>)
#define TN_ISA_BUILDS_TILES 1
#else
#define TN_ISA_BUILDS_TILES 0
#endif

/* The widest that this processor runs. It runs all before that one too. */
tn_isa tn_isa_best(void);

const char *tn_isa_name(tn_isa isa);

/* Whether this processor's vectors of that width multiply pairs of bf16 faster than they do f32, and whether they
 * multiply fours of bytes (VNNI). */
bool tn_isa_has_bf16_dot(tn_isa isa);
bool tn_isa_has_byte_dot(tn_isa isa);

/* Asks Linux, once, to let all threads of the process use AMX. It refuses if one has an alternate signal stack too
 * small for the tile registers, and once it has agreed it refuses such stacks. So ask only when there is work for
 * them. The answer never changes, and holds in the child of a fork. */
bool tn_isa_claim_tiles(void);

#define TN_ISA_JOIN(table, isa) table##_##isa
#define TN_ISA_EXPAND(table, isa) TN_ISA_JOIN(table, isa)
#define TN_ISA_NAME(table) TN_ISA_EXPAND(table, TN_ISA)

#ifdef __x86_64__
#define TN_ISA_DECLARE(type, table) extern const type table##_baseline, table##_avx2, table##_avx512
#define TN_ISA_PICK(table, isa) \
  ((isa) >= TN_ISA_AVX512 ? &table##_avx512 : (isa) == TN_ISA_AVX2 ? &table##_avx2 : &table##_baseline)
#else
#define TN_ISA_DECLARE(type, table) extern const type table##_baseline
#define TN_ISA_PICK(table, isa) ((void)(isa), &table##_baseline)
#endif

#endif
