#include "base/os/isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

/* What older compilers cannot ask about. It is read once, since a hypervisor traps the instruction. */
static struct { bool has_tiles, has_avx_vnni, has_bf16_dot; } found;

static void identify(void) {
  enum { AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24, AMX_INT8 = 1 << 25, AMX = AMX_BF16 | AMX_TILE | AMX_INT8 };
  enum { AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5, TILE_STATE = 3 << 17 };
  unsigned last_subleaf, a, b, c, d, saved_state;
  if (!__builtin_cpu_supports("avx2") || !__get_cpuid_count(7, 0, &last_subleaf, &b, &c, &d) || last_subleaf == 0)
    return;
  __asm__("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");
  found.has_tiles = TN_ISA_BUILDS_TILES && (d & AMX) == AMX && (saved_state & TILE_STATE) == TILE_STATE;
  __cpuid_count(7, 1, a, b, c, d);
  found.has_avx_vnni = TN_ISA_BUILDS_TILES && (a & AVX_VNNI) != 0;
  found.has_bf16_dot = (a & AVX512_BF16) != 0;
}

static void identify_once(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, identify);
}

tn_isa tn_isa_best(void) {
  /* Every processor with these also has F16C and LZCNT. */
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                __builtin_cpu_supports("avx512cd");
  if (!avx2) return TN_ISA_BASELINE;
  if (!avx512) return TN_ISA_AVX2;
  identify_once();
  return found.has_tiles && found.has_bf16_dot ? TN_ISA_AMX : TN_ISA_AVX512;
}

bool tn_isa_has_bf16_dot(tn_isa isa) {
  identify_once();
  return isa >= TN_ISA_AVX512 && found.has_bf16_dot && !found.has_tiles; /* such a Xeon does them at 0.57 of its FMAs */
}

bool tn_isa_has_byte_dot(tn_isa isa) {
  identify_once();
  return isa >= TN_ISA_AVX512 ? __builtin_cpu_supports("avx512vnni") : isa == TN_ISA_AVX2 && found.has_avx_vnni;
}

static bool are_tiles_granted;

static void request_tiles(void) {
  enum { ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18 };
  are_tiles_granted = syscall(SYS_arch_prctl, (long)ARCH_REQ_XCOMP_PERM, (long)XFEATURE_XTILEDATA) == 0;
}

bool tn_isa_claim_tiles(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, request_tiles);
  return are_tiles_granted;
}
#else
tn_isa tn_isa_best(void) { return TN_ISA_BASELINE; }
bool tn_isa_has_bf16_dot(tn_isa isa) { return isa >= TN_ISA_AVX512; }
bool tn_isa_has_byte_dot(tn_isa isa) { return isa >= TN_ISA_AVX512; }
bool tn_isa_claim_tiles(void) { return false; }
#endif

const char *tn_isa_name(tn_isa isa) {
  switch (isa) {
    case TN_ISA_AMX: return "amx";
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
