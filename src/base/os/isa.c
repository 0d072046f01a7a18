#include "base/os/isa.h"

#include <stdbool.h>

tn_isa tn_isa_best(void) {
#ifdef __x86_64__
  /* Every processor with these also has F16C and LZCNT, which older compilers cannot ask about. */
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                __builtin_cpu_supports("avx512cd");
  if (avx2) return avx512 ? TN_ISA_AVX512 : TN_ISA_AVX2;
#endif
  return TN_ISA_BASELINE;
}

const char *tn_isa_name(tn_isa isa) {
  switch (isa) {
    case TN_ISA_AVX512: return "avx512";
    case TN_ISA_AVX2: return "avx2";
    case TN_ISA_BASELINE: break;
  }
#ifdef __aarch64__
  return "neon";
#else
  return "portable";
#endif
}
