/* The exported routines. Most rows of the table at the end become six symbols: for one item, for an array of addresses
 * (`_batched`) and for evenly spaced items (`_strided_batched`), each also with 64-bit integers (`_64`). A symbol only
 * gathers its arguments into a call. */
#include "fronts/rocblas/call.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* callers have their own */

#define NONE TN_TOKEN

typedef struct {
  tn_dtype input, output, scalar;
  bool is_indirect;
} symbol_row;

static tn_dtype dtype_of(int datatype) {
  switch (datatype) {
    case 150: return TN_F16;
    case 151: return TN_F32;
    case 152: return TN_F64;
    case 154: return TN_C64;
    case 155: return TN_C128;
    case 160: return TN_I8;
    case 162: return TN_I32;
    case 168: return TN_BF16;
    default: return NONE;
  }
}

/* clang-format off */

/* Each list gives a routine's parameters after the handle, by kind and name, and hands `_` on to `P`. The `_ex` forms
 * have the same lists: a kind says what it adds there. */
#define GEMM(P, _)    TRANSPOSES(P, _) M_N(P, _) P(INT, k, _) PRODUCT(P, _) P(OUTPUT, D, _) BATCH(P, _)
#define GEMM_EX(P, _) TRANSPOSES(P, _) M_N(P, _) P(INT, k, _) PRODUCT(P, _) P(OUTPUT, C, _) P(OUTPUT, D, _) BATCH(P, _)
#define GEMV(P, _)    P(OPTION, trans_a, _) M_N(P, _) PRODUCT(P, _) P(OUTPUT, D, _) BATCH(P, _)
#define AXPY(P, _)    P(INT, n, _) P(TYPED_SCALAR, 0, _) P(INPUT, X, _) P(OUTPUT, Y, _) BATCH(P, _)
#define SCAL(P, _)    P(INT, n, _) P(TYPED_SCALAR, 0, _) P(OUTPUT, X, _) BATCH(P, _)
#define COPY(P, _)    TWO(P, _) BATCH(P, _)
#define ROT(P, _)     TWO(P, _) P(SCALAR, 0, _) P(TYPED_SCALAR, 1, _) BATCH(P, _)
#define ROTM(P, _)    TWO(P, _) P(SCALAR, 0, _)
#define ROTG(P, _)    P(SCALAR, 0, _) P(SCALAR, 1, _) P(SCALAR, 2, _) P(SCALAR, 3, _)
#define ROTMG(P, _)   ROTG(P, _) P(SCALAR, 4, _)
#define DOT(P, _)     TWO(P, _) BATCH(P, _) P(RESULT, RESULT, _)
#define MEASURE(P, _) ONE(P, _) BATCH(P, _) P(RESULT, RESULT, _)
#define FIND(P, _)    ONE(P, _) BATCH(P, _) P(POSITION, RESULT, _)

#define TRANSPOSES(P, _) P(OPTION, trans_a, _) P(OPTION, trans_b, _)
#define M_N(P, _)        P(INT, m, _) P(INT, n, _)
#define PRODUCT(P, _)    P(SCALAR, 0, _) P(INPUT, A, _) P(INPUT, B, _) P(SCALAR, 1, _)
#define ONE(P, _)        P(INT, n, _) P(INPUT, X, _)
#define TWO(P, _)        ONE(P, _) P(INPUT, Y, _)
#define BATCH(P, _)      P(COUNT, batch_count, _)

/* A trait of a symbol is YES or NO, which keeps or drops what it is applied to. */
#define YES(...) __VA_ARGS__
#define NO(...)

/* By kind, for integers of type `I` and the traits `batched`, `strided` and `ex`: the parameters. */
#define TAKE_OPTION(x, I, batched, strided, ex)       , int x
#define TAKE_INT(x, I, batched, strided, ex)          , I x
#define TAKE_COUNT(x, I, batched, strided, ex)        batched(, I x)
#define TAKE_SCALAR(x, I, batched, strided, ex)       , void *scalar_##x
#define TAKE_TYPED_SCALAR(x, I, batched, strided, ex) , void *scalar_##x ex(, int scalar_type)
#define TAKE_RESULT(x, I, batched, strided, ex)       , void *data_##x ex(, int type_##x)
#define TAKE_POSITION(x, I, batched, strided, ex)     , void *data_##x
#define TAKE_OUTPUT(...)                              TAKE_INPUT(__VA_ARGS__)
#define TAKE_INPUT(x, I, batched, strided, ex) \
  , void *data_##x ex(, int type_##x), I step_##x strided(, int64_t stride_##x)

/* And the statements that put those in `call`. */
#define KEEP_OPTION(x, I, batched, strided, ex)       call.x = x;
#define KEEP_INT(x, I, batched, strided, ex)          call.x = x;
#define KEEP_COUNT(x, I, batched, strided, ex)        batched(call.x = x;)
#define KEEP_SCALAR(x, I, batched, strided, ex)       call.scalars[x] = scalar_##x;
#define KEEP_TYPED_SCALAR(x, I, batched, strided, ex) \
  call.scalars[x] = scalar_##x; ex(call.scalar_dtype = dtype_of(scalar_type);)
#define KEEP_RESULT(x, I, batched, strided, ex)       KEEP_ARRAY(x, ex, row.output, 1, 1, false)
#define KEEP_POSITION(x, I, batched, strided, ex)     KEEP_ARRAY(x, ex, sizeof(I) == 8 ? TN_I64 : TN_I32, 1, 1, false)
#define KEEP_INPUT(x, I, batched, strided, ex) \
  KEEP_ARRAY(x, ex, row.input, step_##x, 0 strided(+ stride_##x), row.is_indirect)
#define KEEP_OUTPUT(x, I, batched, strided, ex) \
  KEEP_ARRAY(x, ex, row.output, step_##x, 0 strided(+ stride_##x), row.is_indirect)
#define KEEP_ARRAY(x, ex, type, step, stride, indirect) \
  call.arrays[TN_AT_##x] = (tn_rocblas_array){data_##x, type, step, stride, .is_indirect = indirect}; \
  ex(call.arrays[TN_AT_##x].dtype = dtype_of(type_##x);)

/* `with` is (I, batched, strided, ex). */
#define SPREAD(...) __VA_ARGS__
#define APPLY(macro, ...) macro(__VA_ARGS__)
#define TAKE(kind, x, with) APPLY(TAKE_##kind, x, SPREAD with)
#define KEEP(kind, x, with) APPLY(KEEP_##kind, x, SPREAD with)

/* Only gemm_ex is `tuned`. Any of rocBLAS's algorithms and solutions gives the same product, so they are ignored. */
#define SYMBOL(name, I, indirect, batched, strided, ex, tuned, routine, list, ...) \
  TN_API rocblas_status rocblas_##name(rocblas_handle handle list(TAKE, (I, batched, strided, ex)) \
                                       ex(, int compute_type) tuned(, int algorithm, int32_t solution, uint32_t flags)) { \
    const symbol_row row = {__VA_ARGS__, indirect}; \
    tn_rocblas_call call = {__func__, handle, .batch_count = 1, .scalar_dtype = row.scalar}; \
    list(KEEP, (I, batched, strided, ex)) \
    ex(call.is_ex = true; call.compute_dtype = dtype_of(compute_type);) \
    tuned((void)algorithm; (void)solution; call.flags = flags;) \
    return tn_rocblas_enter(&call, tn_rocblas_##routine); \
  }

#define WIDTHS(name, ...) SYMBOL(name, int32_t, __VA_ARGS__) SYMBOL(name##_64, int64_t, __VA_ARGS__)
#define BATCHES(name, end, ...) \
  WIDTHS(name##_batched##end, true, YES, NO, __VA_ARGS__) WIDTHS(name##_strided_batched##end, false, YES, YES, __VA_ARGS__)

/* The forms that a row has. */
#define SINGLE(name, ...)  WIDTHS(name, false, NO, NO, NO, NO, __VA_ARGS__)
#define BATCHED(name, ...) BATCHES(name, , NO, NO, __VA_ARGS__)
#define EVERY(name, ...)   SINGLE(name, __VA_ARGS__) BATCHED(name, __VA_ARGS__)
#define EX(name, tuned, routine, list) \
  WIDTHS(name##_ex, false, NO, NO, YES, tuned, routine, list, NONE, NONE, NONE) \
  BATCHES(name, _ex, YES, tuned, routine, list, NONE, NONE, NONE)

#define IN(forms, name, dtype, ...)    forms(name, __VA_ARGS__, dtype, dtype, dtype)
#define IN_REALS(forms, stem, ...)     IN(forms, s##stem, TN_F32, __VA_ARGS__) IN(forms, d##stem, TN_F64, __VA_ARGS__)
#define IN_COMPLEX(forms, stem, ...)   IN(forms, c##stem, TN_C64, __VA_ARGS__) IN(forms, z##stem, TN_C128, __VA_ARGS__)
#define IN_ALL(...)                    IN_REALS(__VA_ARGS__) IN_COMPLEX(__VA_ARGS__)

/* The forms; the name without its precision; the routine; and its parameters. */
IN_ALL(    EVERY,  gemm,  gemm,  GEMM)
IN_ALL(    EVERY,  gemv,  gemv,  GEMV)
IN_ALL(    EVERY,  axpy,  axpy,  AXPY)
IN_ALL(    EVERY,  scal,  scal,  SCAL)
IN_ALL(    EVERY,  copy,  copy,  COPY)
IN_ALL(    EVERY,  swap,  swap,  COPY)
IN_ALL(    EVERY,  rot,   rot,   ROT)
IN_REALS(  SINGLE, rotm,  rotm,  ROTM)
IN_ALL(    SINGLE, rotg,  rotg,  ROTG)
IN_REALS(  SINGLE, rotmg, rotmg, ROTMG)
IN_REALS(  EVERY,  dot,   dotu,  DOT)
IN_COMPLEX(EVERY,  dotu,  dotu,  DOT)
IN_COMPLEX(EVERY,  dotc,  dotc,  DOT)
IN_REALS(  EVERY,  asum,  asum,  MEASURE)
IN_REALS(  EVERY,  nrm2,  nrm2,  MEASURE)

/* The whole name, the routine and its parameters, and the types of the inputs, the outputs and the factors. */
EVERY(  hgemm,   gemm,  GEMM,    TN_F16,  TN_F16,  TN_F16)
BATCHED(hshgemv, gemv,  GEMV,    TN_F16,  TN_F16,  TN_F32)
BATCHED(hssgemv, gemv,  GEMV,    TN_F16,  TN_F32,  TN_F32)
BATCHED(tstgemv, gemv,  GEMV,    TN_BF16, TN_BF16, TN_F32)
BATCHED(tssgemv, gemv,  GEMV,    TN_BF16, TN_F32,  TN_F32)
EVERY(  haxpy,   axpy,  AXPY,    TN_F16,  TN_F16,  TN_F16)
EVERY(  csscal,  scal,  SCAL,    TN_C64,  TN_C64,  TN_F32)
EVERY(  zdscal,  scal,  SCAL,    TN_C128, TN_C128, TN_F64)
EVERY(  csrot,   rot,   ROT,     TN_C64,  TN_C64,  TN_F32)
EVERY(  zdrot,   rot,   ROT,     TN_C128, TN_C128, TN_F64)
EVERY(  hdot,    dotu,  DOT,     TN_F16,  TN_F16,  NONE)
EVERY(  bfdot,   dotu,  DOT,     TN_BF16, TN_BF16, NONE)
EVERY(  scasum,  asum,  MEASURE, TN_C64,  TN_F32,  NONE)
EVERY(  dzasum,  asum,  MEASURE, TN_C128, TN_F64,  NONE)
EVERY(  scnrm2,  nrm2,  MEASURE, TN_C64,  TN_F32,  NONE)
EVERY(  dznrm2,  nrm2,  MEASURE, TN_C128, TN_F64,  NONE)
EVERY(  isamax,  iamax, FIND,    TN_F32,  NONE,    NONE)
EVERY(  idamax,  iamax, FIND,    TN_F64,  NONE,    NONE)
EVERY(  icamax,  iamax, FIND,    TN_C64,  NONE,    NONE)
EVERY(  izamax,  iamax, FIND,    TN_C128, NONE,    NONE)
EVERY(  isamin,  iamin, FIND,    TN_F32,  NONE,    NONE)
EVERY(  idamin,  iamin, FIND,    TN_F64,  NONE,    NONE)
EVERY(  icamin,  iamin, FIND,    TN_C64,  NONE,    NONE)
EVERY(  izamin,  iamin, FIND,    TN_C128, NONE,    NONE)

/* The name without `_ex`, whether it is tuned, the routine and its parameters. */
EX(gemm, YES, gemm, GEMM_EX)
EX(axpy, NO,  axpy, AXPY)
EX(scal, NO,  scal, SCAL)
EX(rot,  NO,  rot,  ROT)
EX(dot,  NO,  dotu, DOT)
EX(dotc, NO,  dotc, DOT)
EX(nrm2, NO,  nrm2, MEASURE)
/* clang-format on */
