/* The instruction sets that CPU code is built for.
 *
 * The build compiles each file named *_isa.c once for each of them, with TN_ISA defined to its name. Such a file
 * exports one table as TN_ISA_NAME(table); a header declares all copies with TN_ISA_DECLARE. */
#ifndef TN_BASE_OS_ISA_H
#define TN_BASE_OS_ISA_H

#include <stdint.h>

enum { TN_CACHE_LINE_BYTES = 64 };

/* Asks for these bytes in the second-level cache. Always inlined, or GCC would find that it has no effect. */
static inline __attribute__((always_inline)) void tn_prefetch(const char *at, int64_t size_bytes) {
  for (int64_t i = 0; i < size_bytes; i += TN_CACHE_LINE_BYTES) __builtin_prefetch(at + i, 0, 2);
}

/* The baseline is SSE2 on x86-64, NEON on AArch64 and plain C elsewhere. AVX2 brings FMA and F16C. */
typedef enum { TN_ISA_BASELINE, TN_ISA_AVX2, TN_ISA_AVX512 } tn_isa;

/* The widest that this processor runs. It runs all before that one too. */
tn_isa tn_isa_best(void);

const char *tn_isa_name(tn_isa isa);

#define TN_ISA_JOIN(table, isa) table##_##isa
#define TN_ISA_EXPAND(table, isa) TN_ISA_JOIN(table, isa)
#define TN_ISA_NAME(table) TN_ISA_EXPAND(table, TN_ISA)

#ifdef __x86_64__
#define TN_ISA_DECLARE(type, table) extern const type table##_baseline, table##_avx2, table##_avx512
#define TN_ISA_PICK(table, isa) \
  ((isa) == TN_ISA_AVX512 ? &table##_avx512 : (isa) == TN_ISA_AVX2 ? &table##_avx2 : &table##_baseline)
#else
#define TN_ISA_DECLARE(type, table) extern const type table##_baseline
#define TN_ISA_PICK(table, isa) ((void)(isa), &table##_baseline)
#endif

#endif
