/* Level 3 and GEMV. Transposes, sides, triangles and both layouts are only strides and flags of tensors. */
#include <string.h>

#include "base/numbers.h"
#include "fronts/blas/blas.h"

/* Reports the first parameter whose condition fails. There is one for each, in Fortran's order. */
#define ACCEPTS(call, ...) accepts(call, (const bool[]){__VA_ARGS__}, (int)TN_COUNT_OF(((bool[]){__VA_ARGS__})))
enum { ANY = true };

static bool accepts(const tn_blas_call *call, const bool *conditions, int count) {
  int wrong = call->layout == TN_ROW_MAJOR || call->layout == TN_COLUMN_MAJOR ? 0 : 1;
  for (int i = 0; wrong == 0 && i < count; i++) {
    if (!conditions[i]) wrong = i + 1 + call->is_cblas;
  }
  if (wrong != 0) tn_blas_refuse(call, wrong);
  return wrong == 0;
}

static bool is_one_of(char option, const char *letters) { return option != '\0' && strchr(letters, option); }
static bool is_number(tn_factor factor, double number) { return factor.real == number && factor.imag == 0; }
static bool is_complex(const tn_blas_call *call) { return call->dtype == TN_C64 || call->dtype == TN_C128; }
static int triangle(char uplo) { return uplo == 'L' ? TN_TENSOR_LOWER : TN_TENSOR_UPPER; }

typedef struct {
  tn_tensor tensor;
  bool fits; /* its leading dimension is long enough */
} matrix;

static tn_tensor transposed(tn_tensor x, bool conjugates) {
  tn_tensor result = x;
  for (int dim = 0; dim < 2; dim++) {
    result.shape[dim] = x.shape[1 - dim];
    result.strides[dim] = x.strides[1 - dim];
  }
  if (x.flags & (TN_TENSOR_LOWER | TN_TENSOR_UPPER)) result.flags ^= TN_TENSOR_LOWER | TN_TENSOR_UPPER;
  if (conjugates) result.flags ^= TN_TENSOR_CONJUGATED;
  return result;
}

/* The matrix that is rows by cols once `trans` has been applied to it. `flags` describe it as it is stored. */
static matrix describe(const tn_blas_call *call, void *data, int64_t ld, char trans, int64_t rows, int64_t cols,
                       int flags) {
  bool is_row_major = call->layout == TN_ROW_MAJOR, is_plain = trans == 'N';
  tn_tensor stored = {.size = sizeof stored,
                      .data = data,
                      .residence = TN_ON_HOST,
                      .dtype = call->dtype,
                      .flags = flags,
                      .rank = 2,
                      .shape = {is_plain ? rows : cols, is_plain ? cols : rows},
                      .strides = {is_row_major ? ld : 1, is_row_major ? 1 : ld}};
  return (matrix){is_plain ? stored : transposed(stored, trans == 'C' && is_complex(call)),
                  ld >= tn_max(1, stored.shape[is_row_major])};
}

static tn_status run_matmul(const tn_stream *stream, const void *args, tn_error *err) {
  return tn_matmul(stream, args, err);
}

static void multiply_directly(const void *args) { tn_blas_matmul_directly(args); }

void tn_blas_multiply(const tn_blas_call *call, tn_matmul_args args) {
  args.size = sizeof args;
  tn_blas_sides sides = {args.a->rank == 2 ? args.a->shape[0] : 1, args.b->rank == 2 ? args.b->shape[1] : 1,
                         args.b->shape[0]};
  tn_blas_run(call, &(tn_blas_op){run_matmul, multiply_directly, &args, sides, args.d});
}

/* c = alpha a b + beta c. With an alpha of 0, `a` and `b` need not even exist. */
static void update(const tn_blas_call *call, tn_factor alpha, tn_tensor a, tn_tensor b, tn_factor beta, tn_tensor c) {
  if (is_number(alpha, 0) || b.shape[0] == 0) {
    if (is_number(beta, 1)) return;
    a.flags = b.flags = 0;
    a.shape[1] = b.shape[0] = 0;
    alpha = (tn_factor){0};
  }
  if (c.shape[0] == 0 || (c.rank == 2 && c.shape[1] == 0)) return;
  tn_blas_multiply(call, (tn_matmul_args){.a = &a, .b = &b, .d = &c, .alpha = alpha, .beta = beta});
}

void tn_blas_gemm(const tn_blas_call *call, TN_PARAMETERS(TN_GEMM)) {
  matrix left = describe(call, a, lda, trans_a, m, k, 0), right = describe(call, b, ldb, trans_b, k, n, 0);
  matrix sums = describe(call, c, ldc, 'N', m, n, 0);
  if (ACCEPTS(call, is_one_of(trans_a, "NTC"), is_one_of(trans_b, "NTC"), m >= 0, n >= 0, k >= 0, ANY, ANY, left.fits,
              ANY, right.fits, ANY, ANY, sums.fits)) {
    update(call, alpha, left.tensor, right.tensor, beta, sums.tensor);
  }
}

void tn_blas_gemv(const tn_blas_call *call, TN_PARAMETERS(TN_GEMV)) {
  int64_t rows = trans == 'N' ? m : n, cols = trans == 'N' ? n : m;
  matrix left = describe(call, a, lda, trans, rows, cols, 0);
  bool is_good =
      ACCEPTS(call, is_one_of(trans, "NTC"), m >= 0, n >= 0, ANY, ANY, left.fits, ANY, incx != 0, ANY, ANY, incy != 0);
  if (!is_good || cols == 0) return; /* unlike GEMM, it then leaves y unscaled */
  update(call, alpha, left.tensor, tn_blas_vector(call->dtype, x, cols, incx), beta,
         tn_blas_vector(call->dtype, y, rows, incy));
}

/* Symmetric and Hermitian matrices. `mirror` is the flag that says which. */

static void multiply_mirrored(const tn_blas_call *call, int mirror, TN_PARAMETERS(TN_SYMM)) {
  int64_t order = side == 'L' ? m : n;
  matrix square = describe(call, a, lda, 'N', order, order, triangle(uplo) | mirror);
  matrix other = describe(call, b, ldb, 'N', m, n, 0), sums = describe(call, c, ldc, 'N', m, n, 0);
  if (ACCEPTS(call, is_one_of(side, "LR"), is_one_of(uplo, "UL"), m >= 0, n >= 0, ANY, ANY, square.fits, ANY,
              other.fits, ANY, ANY, sums.fits)) {
    update(call, alpha, (side == 'L' ? square : other).tensor, (side == 'L' ? other : square).tensor, beta,
           sums.tensor);
  }
}

void tn_blas_symm(const tn_blas_call *call, TN_PARAMETERS(TN_SYMM)) {
  multiply_mirrored(call, TN_TENSOR_SYMMETRIC, TN_ARGUMENTS(TN_SYMM));
}

void tn_blas_hemm(const tn_blas_call *call, TN_PARAMETERS(TN_SYMM)) {
  multiply_mirrored(call, TN_TENSOR_HERMITIAN, TN_ARGUMENTS(TN_SYMM));
}

static bool suits_update(const tn_blas_call *call, int mirror, char trans) {
  return is_one_of(trans, !is_complex(call) ? "NTC" : mirror == TN_TENSOR_HERMITIAN ? "NC" : "NT");
}

static void update_once(const tn_blas_call *call, int mirror, TN_PARAMETERS(TN_SYRK)) {
  matrix x = describe(call, a, lda, trans, n, k, 0), sums = describe(call, c, ldc, 'N', n, n, triangle(uplo) | mirror);
  if (ACCEPTS(call, is_one_of(uplo, "UL"), suits_update(call, mirror, trans), n >= 0, k >= 0, ANY, ANY, x.fits, ANY,
              ANY, sums.fits)) {
    update(call, alpha, x.tensor, transposed(x.tensor, mirror == TN_TENSOR_HERMITIAN), beta, sums.tensor);
  }
}

void tn_blas_syrk(const tn_blas_call *call, TN_PARAMETERS(TN_SYRK)) {
  update_once(call, TN_TENSOR_SYMMETRIC, TN_ARGUMENTS(TN_SYRK));
}

void tn_blas_herk(const tn_blas_call *call, TN_PARAMETERS(TN_HERK)) {
  update_once(call, TN_TENSOR_HERMITIAN, TN_ARGUMENTS(TN_HERK));
}

static void update_twice(const tn_blas_call *call, int mirror, TN_PARAMETERS(TN_SYR2K)) {
  matrix x = describe(call, a, lda, trans, n, k, 0), y = describe(call, b, ldb, trans, n, k, 0);
  matrix sums = describe(call, c, ldc, 'N', n, n, triangle(uplo) | mirror);
  if (!ACCEPTS(call, is_one_of(uplo, "UL"), suits_update(call, mirror, trans), n >= 0, k >= 0, ANY, ANY, x.fits, ANY,
               y.fits, ANY, ANY, sums.fits)) {
    return;
  }
  bool conjugates = mirror == TN_TENSOR_HERMITIAN;
  update(call, alpha, x.tensor, transposed(y.tensor, conjugates), beta, sums.tensor);
  if (conjugates) alpha.imag = -alpha.imag;
  update(call, alpha, y.tensor, transposed(x.tensor, conjugates), (tn_factor){.real = 1}, sums.tensor);
}

void tn_blas_syr2k(const tn_blas_call *call, TN_PARAMETERS(TN_SYR2K)) {
  update_twice(call, TN_TENSOR_SYMMETRIC, TN_ARGUMENTS(TN_SYR2K));
}

void tn_blas_her2k(const tn_blas_call *call, TN_PARAMETERS(TN_HER2K)) {
  update_twice(call, TN_TENSOR_HERMITIAN, TN_ARGUMENTS(TN_HER2K));
}

/* Triangular matrices. One on the right is moved to the left, by transposing both. */

typedef struct {
  tn_tensor a, b;
  tn_factor alpha;
} triangular;

static tn_status run_solve(const tn_stream *stream, const void *args, tn_error *err) {
  const triangular *t = args;
  return tn_triangular_solve(stream, &t->a, &t->alpha, &t->b, &t->b, err);
}

static void solve_directly(const void *args) {
  const triangular *t = args;
  tn_blas_solve_directly(&t->a, t->alpha, &t->b);
}

static void apply_triangle(const tn_blas_call *call, bool solves, TN_PARAMETERS(TN_TRMM)) {
  int64_t order = side == 'L' ? m : n;
  int flags = triangle(uplo) | (diag == 'U' ? TN_TENSOR_UNIT_DIAGONAL : 0);
  matrix square = describe(call, a, lda, trans, order, order, flags), other = describe(call, b, ldb, 'N', m, n, 0);
  if (!ACCEPTS(call, is_one_of(side, "LR"), is_one_of(uplo, "UL"), is_one_of(trans, "NTC"), is_one_of(diag, "UN"),
               m >= 0, n >= 0, ANY, ANY, square.fits, ANY, other.fits)) {
    return;
  }
  triangular t = {square.tensor, other.tensor, alpha};
  if (side == 'R') t = (triangular){transposed(t.a, false), transposed(t.b, false), alpha};
  if (solves && !is_number(alpha, 0) && m > 0 && n > 0) {
    tn_blas_run(call, &(tn_blas_op){run_solve, solve_directly, &t, {m, n, order}, &t.b});
  } else {
    update(call, alpha, t.a, t.b, (tn_factor){0}, t.b);
  }
}

void tn_blas_trmm(const tn_blas_call *call, TN_PARAMETERS(TN_TRMM)) {
  apply_triangle(call, false, TN_ARGUMENTS(TN_TRMM));
}

void tn_blas_trsm(const tn_blas_call *call, TN_PARAMETERS(TN_TRMM)) {
  apply_triangle(call, true, TN_ARGUMENTS(TN_TRMM));
}
