/* BLAS's routines, each written once for every element type, layout and interface.
 *
 * symbols.c exports them under their standard names, and leaves to the BLAS behind this one, its peer, the calls that
 * would gain nothing here. Options arrive as Fortran's capital letters, sizes as int64_t and
 * scalars as factors. A routine checks its arguments, describes its arrays as tensors, and hands an op of ops.h to
 * place.c. A function returns its result as a factor too. Thread-safe. */
#ifndef TN_FRONTS_BLAS_BLAS_H
#define TN_FRONTS_BLAS_BLAS_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/numbers.h"
#include "tenon/ops.h"

enum { TN_ROW_MAJOR = 101, TN_COLUMN_MAJOR = 102 }; /* as CBLAS numbers them */

typedef struct {
  const char *name; /* as in Fortran, but in lower case */
  tn_dtype dtype;
  bool is_cblas, has_wide_ints;
  int layout;
} tn_blas_call;

/* Each list gives a routine's parameters in Fortran's order, by kind and name, and hands `_` on to `P`. A SCALAR has
 * the routine's element type, and a REAL the type of its parts. */
/* clang-format off */
#define TN_GEMM(P, _)    P(TRANS, trans_a, _) P(TRANS, trans_b, _) TN_M_N(P, _) P(INT, k, _) TN_PRODUCT(P, _)
#define TN_SYMM(P, _)    P(SIDE, side, _) P(UPLO, uplo, _) TN_M_N(P, _) TN_PRODUCT(P, _)
#define TN_SYRK(P, _)    TN_UPDATE(P, _) P(SCALAR, alpha, _) TN_A(P, _) P(SCALAR, beta, _) TN_C(P, _)
#define TN_HERK(P, _)    TN_UPDATE(P, _) P(REAL, alpha, _) TN_A(P, _) P(REAL, beta, _) TN_C(P, _)
#define TN_SYR2K(P, _)   TN_UPDATE(P, _) TN_PRODUCT(P, _)
#define TN_HER2K(P, _)   TN_UPDATE(P, _) P(SCALAR, alpha, _) TN_A_B(P, _) P(REAL, beta, _) TN_C(P, _)
#define TN_TRMM(P, _)    P(SIDE, side, _) P(UPLO, uplo, _) P(TRANS, trans, _) P(DIAG, diag, _) TN_M_N(P, _) \
                         P(SCALAR, alpha, _) TN_A_B(P, _)
#define TN_GEMV(P, _)    P(TRANS, trans, _) TN_M_N(P, _) P(SCALAR, alpha, _) TN_A(P, _) TN_X(P, _) \
                         P(SCALAR, beta, _) TN_Y(P, _)
#define TN_AXPBY(P, _)   TN_SCAL(P, _) P(SCALAR, beta, _) TN_Y(P, _)
#define TN_AXPY(P, _)    TN_SCAL(P, _) TN_Y(P, _)
#define TN_SCAL(P, _)    P(INT, n, _) P(SCALAR, alpha, _) TN_X(P, _)
#define TN_RSCAL(P, _)   P(INT, n, _) P(REAL, alpha, _) TN_X(P, _)
#define TN_ONE(P, _)     P(INT, n, _) TN_X(P, _)
#define TN_TWO(P, _)     TN_ONE(P, _) TN_Y(P, _)
#define TN_ROT(P, _)     TN_TWO(P, _) P(REAL, c, _) P(REAL, s, _)
#define TN_ROTM(P, _)    TN_TWO(P, _) P(ARRAY, parameters, _)
#define TN_ROTG(P, _)    P(ARRAY, a, _) P(ARRAY, b, _) P(ARRAY, c, _) P(ARRAY, s, _)
#define TN_ROTMG(P, _)   P(ARRAY, d1, _) P(ARRAY, d2, _) P(ARRAY, x, _) P(SCALAR, y, _) P(ARRAY, parameters, _)

#define TN_PRODUCT(P, _) P(SCALAR, alpha, _) TN_A_B(P, _) P(SCALAR, beta, _) TN_C(P, _)
#define TN_UPDATE(P, _)  P(UPLO, uplo, _) P(TRANS, trans, _) P(INT, n, _) P(INT, k, _)
#define TN_M_N(P, _)     P(INT, m, _) P(INT, n, _)
#define TN_A(P, _)       P(ARRAY, a, _) P(INT, lda, _)
#define TN_A_B(P, _)     TN_A(P, _) P(ARRAY, b, _) P(INT, ldb, _)
#define TN_C(P, _)       P(ARRAY, c, _) P(INT, ldc, _)
#define TN_X(P, _)       P(ARRAY, x, _) P(INT, incx, _)
#define TN_Y(P, _)       P(ARRAY, y, _) P(INT, incy, _)
/* clang-format on */

#define TN_PARAMETER_TRANS char
#define TN_PARAMETER_UPLO char
#define TN_PARAMETER_SIDE char
#define TN_PARAMETER_DIAG char
#define TN_PARAMETER_INT int64_t
#define TN_PARAMETER_SCALAR tn_factor
#define TN_PARAMETER_REAL tn_factor
#define TN_PARAMETER_ARRAY void *
#define TN_PARAMETER(kind, name, _) , TN_PARAMETER_##kind name
#define TN_ARGUMENT(kind, name, _) , name
#define TN_REST(first, ...) __VA_ARGS__
#define TN_WITHOUT_COMMA(...) TN_REST(__VA_ARGS__)

/* A list as a routine's parameters, and as the arguments that hand those on. */
#define TN_PARAMETERS(list) TN_WITHOUT_COMMA(list(TN_PARAMETER, ))
#define TN_ARGUMENTS(list) TN_WITHOUT_COMMA(list(TN_ARGUMENT, ))

/* matrices.c */
void tn_blas_gemm(const tn_blas_call *call, TN_PARAMETERS(TN_GEMM));
void tn_blas_symm(const tn_blas_call *call, TN_PARAMETERS(TN_SYMM));
void tn_blas_hemm(const tn_blas_call *call, TN_PARAMETERS(TN_SYMM));
void tn_blas_syrk(const tn_blas_call *call, TN_PARAMETERS(TN_SYRK));
void tn_blas_herk(const tn_blas_call *call, TN_PARAMETERS(TN_HERK));
void tn_blas_syr2k(const tn_blas_call *call, TN_PARAMETERS(TN_SYR2K));
void tn_blas_her2k(const tn_blas_call *call, TN_PARAMETERS(TN_HER2K));
void tn_blas_trmm(const tn_blas_call *call, TN_PARAMETERS(TN_TRMM));
void tn_blas_trsm(const tn_blas_call *call, TN_PARAMETERS(TN_TRMM));
void tn_blas_gemv(const tn_blas_call *call, TN_PARAMETERS(TN_GEMV));

/* Runs a matmul, and sets its `size`. */
void tn_blas_multiply(const tn_blas_call *call, tn_matmul_args args);

/* vectors.c */
void tn_blas_axpby(const tn_blas_call *call, TN_PARAMETERS(TN_AXPBY));
void tn_blas_axpy(const tn_blas_call *call, TN_PARAMETERS(TN_AXPY));
void tn_blas_scal(const tn_blas_call *call, TN_PARAMETERS(TN_SCAL));
void tn_blas_copy(const tn_blas_call *call, TN_PARAMETERS(TN_TWO));
void tn_blas_swap(const tn_blas_call *call, TN_PARAMETERS(TN_TWO));
void tn_blas_rot(const tn_blas_call *call, TN_PARAMETERS(TN_ROT));
void tn_blas_rotm(const tn_blas_call *call, TN_PARAMETERS(TN_ROTM));
tn_factor tn_blas_dotu(const tn_blas_call *call, TN_PARAMETERS(TN_TWO));
tn_factor tn_blas_dotc(const tn_blas_call *call, TN_PARAMETERS(TN_TWO));
tn_factor tn_blas_dsdot(const tn_blas_call *call, TN_PARAMETERS(TN_TWO));
tn_factor tn_blas_sdsdot(const tn_blas_call *call, TN_PARAMETERS(TN_AXPY));
tn_factor tn_blas_asum(const tn_blas_call *call, TN_PARAMETERS(TN_ONE));
tn_factor tn_blas_nrm2(const tn_blas_call *call, TN_PARAMETERS(TN_ONE));
tn_factor tn_blas_iamax(const tn_blas_call *call, TN_PARAMETERS(TN_ONE));

/* scalars.c, which needs nothing else here, and is also part of librocblas. */
void tn_blas_rotg(const tn_blas_call *call, TN_PARAMETERS(TN_ROTG));
void tn_blas_rotmg(const tn_blas_call *call, TN_PARAMETERS(TN_ROTMG));

tn_factor tn_blas_load(tn_dtype dtype, const void *numbers, int64_t position);
void tn_blas_store(tn_dtype dtype, void *numbers, int64_t position, tn_factor number);

/* rotm's parameters, as the four factors of tn_rotate. Returns false if they stand for the identity. */
bool tn_blas_load_rotation(tn_dtype dtype, const void *parameters, tn_factor *out_h);

/* Tensors on the host. A vector's first element is at the far end if the increment is negative. */
tn_tensor tn_blas_scalar(tn_dtype dtype, void *data);
tn_tensor tn_blas_vector(tn_dtype dtype, void *data, int64_t n, int64_t increment);

/* symbols.c: tells xerbla or cblas_xerbla which parameter is wrong, counting as the caller's interface does. */
void tn_blas_refuse(const tn_blas_call *call, int position);

/* direct.c */
void tn_blas_matmul_directly(const tn_matmul_args *args);
void tn_blas_solve_directly(const tn_tensor *a, tn_factor alpha, const tn_tensor *b);
void tn_blas_axpby_directly(tn_factor alpha, const tn_tensor *x, tn_factor beta, const tn_tensor *y);
void tn_blas_rotate_directly(const tn_factor *h, const tn_tensor *x, const tn_tensor *y);
void tn_blas_measure_directly(tn_measure_kind kind, const tn_tensor *x, const tn_tensor *result);

/* The sides of a call's matmul. An op that uses each element once is n by 1 by 1. */
typedef struct {
  int64_t m, n, k;
} tn_blas_sides;

static inline int64_t tn_blas_least_side(tn_blas_sides sides) { return tn_min(tn_min(sides.m, sides.n), sides.k); }

/* What another library has under one of our names. Each symbol has one, which its first call fills in. */
typedef struct {
  const char *name;
  void *_Atomic function;    /* NULL if there is none */
  atomic_bool is_reference;  /* it is Netlib's, which is not tuned */
  _Atomic int64_t our_least; /* a call with a shorter side is the peer's; 0 until the search is over */
} tn_blas_peer;

/* peer.c: sets `function` and `is_reference`. */
void tn_blas_find_peer(tn_blas_peer *peer);

/* place.c: whether the peer gets a call. */
bool tn_blas_defers(tn_blas_peer *peer, tn_blas_sides sides);

/* An op, which changes the host's memory only if it succeeds. */
typedef struct {
  tn_status (*run)(const tn_stream *stream, const void *args, tn_error *err);
  void (*run_directly)(const void *args);
  const void *args;
  tn_blas_sides sides;
  const tn_tensor *written; /* gets NaNs if no device can run it */
} tn_blas_op;

void tn_blas_run(const tn_blas_call *call, const tn_blas_op *op);

#endif
