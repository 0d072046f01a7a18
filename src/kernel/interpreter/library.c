/* The one table of maths functions that we do not write ourselves. */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "kernel/interpreter/instruction.h"

typedef void any_function(void);

/* glibc's is up to 4 ULP out, which a step of Newton's method fixes. */
static double refined_cbrt(double x) {
  double root = cbrt(x);
  return isnormal(root) ? root - (root - x / (root * root)) / 3 : root;
}

#define ROW(op, name) [TN_EXPR_##op] = {(any_function *)name##f, (any_function *)(name)}

static any_function *const libm[TN_EXPR_OP_COUNT][2] = {
    ROW(FMOD, fmod), ROW(EXPM1, expm1),
    ROW(LOG, log),   ROW(LOG1P, log1p),
    ROW(SIN, sin),   ROW(COS, cos),
    ROW(TAN, tan),   ROW(ERF, erf),
    ROW(POWER, pow), [TN_EXPR_CBRT] = {(any_function *)cbrtf, (any_function *)refined_cbrt},
};

/* Libraries of functions on vectors, where they are installed. The second is glibc's. */
static void *sleef, *libmvec;

static void open_libraries(void) {
  sleef = dlopen("libsleef.so.3", RTLD_NOW | RTLD_LOCAL);
  if (!sleef) sleef = dlopen("libsleef.so.4", RTLD_NOW | RTLD_LOCAL);
  libmvec = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
}

static int lane_count(tn_dtype dtype, tn_isa isa) { return (isa >= TN_ISA_AVX512 ? 64 : 32) / tn_dtype_bytes(dtype); }

/* The functions of 1 ULP. SLEEF's log1p gives up on huge arguments. */
static any_function *find_in_sleef(tn_expr_op op, tn_dtype dtype, tn_isa isa) {
  if (!sleef || op == TN_EXPR_LOG1P) return NULL;
  char name[64];
  snprintf(name, sizeof name, "Sleef_%s%c%d_u10%s", tn_expr_ops[op].name, dtype == TN_F64 ? 'd' : 'f',
           lane_count(dtype, isa), isa >= TN_ISA_AVX512 ? "avx512f" : "avx2");
  return (any_function *)dlsym(sleef, name);
}

/* It promises 4 ULP, and is 3 to 25 times as fast as libm. */
static any_function *find_in_libmvec(tn_expr_op op, tn_dtype dtype, tn_isa isa) {
  if (!libmvec) return NULL;
  char name[64];
  snprintf(name, sizeof name, "_ZGV%cN%d%s_%s%s", isa >= TN_ISA_AVX512 ? 'e' : 'd', lane_count(dtype, isa),
           tn_expr_ops[op].operand_count == 2 ? "vv" : "v", tn_expr_ops[op].name, dtype == TN_F64 ? "" : "f");
  return (any_function *)dlsym(libmvec, name);
}

static tn_library_function find_on_vectors(tn_expr_op op, tn_dtype dtype, tn_isa isa) {
  if (op == TN_EXPR_FMOD)
    return (tn_library_function){TN_ISA_PICK(tn_arithmetic, isa)->vector_fmod[dtype == TN_F64], .is_vector = true};
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_libraries);
  tn_library_function found = {find_in_sleef(op, dtype, isa), .is_vector = true};
  if (found.function) return found;
  const tn_arithmetic_primitives *own = TN_ISA_PICK(tn_arithmetic, isa);
  if (dtype == TN_F64 && (op == TN_EXPR_SIN || op == TN_EXPR_COS))
    return (tn_library_function){op == TN_EXPR_SIN ? own->vector_sin_f64 : own->vector_cos_f64, .is_vector = true};
  /* In glibc 2.36 these are within 3 ULP. Its f32 sine and cosine are 2 out, which upsets finite differences. */
  bool is_close =
      op == TN_EXPR_EXPM1 || op == TN_EXPR_POWER || op == TN_EXPR_LOG || op == TN_EXPR_LOG1P || op == TN_EXPR_ERF;
  found.is_widened =
      dtype == TN_F32 && (op == TN_EXPR_SIN || op == TN_EXPR_COS || op == TN_EXPR_TAN || op == TN_EXPR_CBRT);
  if (is_close || found.is_widened) found.function = find_in_libmvec(op, found.is_widened ? TN_F64 : dtype, isa);
  return found;
}

tn_library_function tn_library_find(tn_expr_op op, tn_dtype dtype, tn_isa isa) {
  tn_library_function scalar = {.function = libm[op][dtype == TN_F64]};
  tn_library_function vector = isa == TN_ISA_BASELINE ? scalar : find_on_vectors(op, dtype, isa);
  return vector.function ? vector : scalar;
}
