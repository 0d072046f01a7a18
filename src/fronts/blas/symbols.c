/* The exported symbols. Each row of the table at the end becomes eight: Fortran's and CBLAS's, with 32-bit integers and
 * with 64-bit ones, whose names end in `64_`, and each again after the `scipy_` of pip's NumPy and SciPy. Fortran
 * passes everything by address, and the lengths of its strings after that, where they can be ignored. CBLAS passes
 * integers, options and real scalars by value. */
#include <stdio.h>
#include <string.h>

#include "fronts/blas/blas.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* callers have their own */

/* Errors. A program may define any of these four handlers for itself. */

#define OVERRIDABLE TN_API __attribute__((weak))

static void report(const char *name, size_t length, int position) {
  fprintf(stderr, " ** On entry to %.*s parameter number %d had an illegal value\n", (int)length, name, position);
}

OVERRIDABLE void xerbla_(const char *name, const int32_t *position, size_t length) { report(name, length, *position); }

OVERRIDABLE void xerbla_64_(const char *name, const int64_t *position, size_t length) {
  xerbla_(name, &(int32_t){(int32_t)*position}, length);
}

OVERRIDABLE void cblas_xerbla(int32_t position, const char *name, const char *format, ...) {
  (void)format;
  report(name, strlen(name), position);
}

OVERRIDABLE void cblas_xerbla64_(int64_t position, const char *name, const char *format, ...) {
  (void)format;
  cblas_xerbla((int32_t)position, name, "");
}

/* Netlib's CBLAS turns a row-major call into Fortran's with some parameters swapped, and reports their positions in
 * that. A handler written for it swaps them back whenever this variable is set. */
extern OVERRIDABLE int RowMajorStrg;

static int as_netlib_counts(const char *name, int position) {
  static const struct {
    const char *routine;
    int first, second;
  } swaps[] = {{"gemm", 4, 5}, {"gemm", 9, 11}, {"symm", 4, 5}, {"hemm", 4, 5},
               {"trmm", 6, 7}, {"trsm", 6, 7},  {"gemv", 3, 4}};
  for (size_t i = 0; &RowMajorStrg && RowMajorStrg && i < sizeof swaps / sizeof swaps[0]; i++) {
    bool is_swapped = position == swaps[i].first || position == swaps[i].second;
    if (is_swapped && strcmp(name + 1, swaps[i].routine) == 0) return swaps[i].first + swaps[i].second - position;
  }
  return position;
}

static char capital(char letter) { return (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter); }

void tn_blas_refuse(const tn_blas_call *call, int position) {
  char name[32];
  size_t length = (size_t)snprintf(name, sizeof name, call->is_cblas ? "cblas_%s" : "%-6s", call->name);
  for (size_t i = 0; !call->is_cblas && i < length; i++) name[i] = capital(name[i]);
  if (call->is_cblas && call->has_wide_ints) {
    cblas_xerbla64_(as_netlib_counts(call->name, position), name, "");
  } else if (call->is_cblas) {
    cblas_xerbla(as_netlib_counts(call->name, position), name, "");
  } else if (call->has_wide_ints) {
    xerbla_64_(name, &(int64_t){position}, length);
  } else {
    xerbla_(name, &(int32_t){position}, length);
  }
}

/* Fortran's letter for one of CBLAS's options, which are numbered from `first`. */
static char letter(int option, int first, const char *letters) {
  return (char)(option >= first && option - first < (int)strlen(letters) ? letters[option - first] : '?');
}

static tn_factor real_factor(double number) { return (tn_factor){.real = number}; }

/* A small call costs two loads more than it would without this library. */
static inline bool defers(tn_blas_peer *peer, tn_blas_sides sides) {
  return tn_max(tn_blas_least_side(sides), 0) < peer->our_least || tn_blas_defers(peer, sides);
}

/* clang-format off */

/* By precision: the element type, the C type of a part, and how CBLAS passes a scalar. */
#define DTYPE_s TN_F32
#define DTYPE_d TN_F64
#define DTYPE_c TN_C64
#define DTYPE_z TN_C128
typedef float part_s, part_c, scalar_s;
typedef double part_d, part_z, scalar_d;
typedef const void *scalar_c, *scalar_z;
typedef float _Complex complex_c;
typedef double _Complex complex_z;
#define FACTOR_s(x) real_factor(x)
#define FACTOR_d(x) real_factor(x)
#define FACTOR_c(x) tn_blas_load(TN_C64, x, 0)
#define FACTOR_z(x) tn_blas_load(TN_C128, x, 0)

/* By kind of parameter, for precision `p` and integers of type `I`: its type and its value in Fortran, and in CBLAS. */
#define TRANS(p, I, x)  const char *,     capital(*x),                   int,        letter(x, 111, "NTC")
#define UPLO(p, I, x)   const char *,     capital(*x),                   int,        letter(x, 121, "UL")
#define DIAG(p, I, x)   const char *,     capital(*x),                   int,        letter(x, 131, "NU")
#define SIDE(p, I, x)   const char *,     capital(*x),                   int,        letter(x, 141, "LR")
#define INT(p, I, x)    const I *,        *x,                            I,          x
#define SCALAR(p, I, x) const void *,     tn_blas_load(DTYPE_##p, x, 0), scalar_##p, FACTOR_##p(x)
#define REAL(p, I, x)   const part_##p *, real_factor(*x),               part_##p,   real_factor(x)
#define ARRAY(p, I, x)  void *,           x,                             void *,     x

/* These pick a column of that table. `with` is (p, I). */
#define SPREAD(...) __VA_ARGS__
#define APPLY(macro, ...) macro(__VA_ARGS__)
#define PICK(column, kind, x, with) APPLY(column, APPLY(kind, SPREAD with, x))
#define COLUMN_1(a, b, c, d) a
#define COLUMN_2(a, b, c, d) b
#define COLUMN_3(a, b, c, d) c
#define COLUMN_4(a, b, c, d) d
#define FORTRAN_PARAMETER(kind, x, with) , PICK(COLUMN_1, kind, x, with) x
#define FORTRAN_ARGUMENT(kind, x, with)  , PICK(COLUMN_2, kind, x, with)
#define CBLAS_PARAMETER(kind, x, with)   , PICK(COLUMN_3, kind, x, with) x
#define CBLAS_ARGUMENT(kind, x, with)    , PICK(COLUMN_4, kind, x, with)

/* A symbol's parameters, and its call of the routine. */
#define FORTRAN_HEAD(p, list, I) TN_WITHOUT_COMMA(list(FORTRAN_PARAMETER, (p, I)))
#define CBLAS_HEAD(p, list, I)   TN_WITHOUT_COMMA(list(CBLAS_PARAMETER, (p, I)))
#define FORTRAN_CALL(p, name, routine, list, I) \
  tn_blas_##routine(&(tn_blas_call){#name, DTYPE_##p, false, sizeof(I) == 8, TN_COLUMN_MAJOR} \
                    list(FORTRAN_ARGUMENT, (p, I)))
#define CBLAS_CALL(p, name, routine, list, I, layout) \
  tn_blas_##routine(&(tn_blas_call){#name, DTYPE_##p, true, sizeof(I) == 8, layout} list(CBLAS_ARGUMENT, (p, I)))

/* The sides of a routine's matmul, from parameters that are read through `at`. */
#define SIDES_TN_GEMM(at) at m, at n, at k
#define SIDES_TN_SYMM(at) at m, at n, tn_min(at m, at n)
#define SIDES_TN_TRMM     SIDES_TN_SYMM
#define SIDES_TN_SYRK(at) at n, at n, at k
#define SIDES_TN_HERK     SIDES_TN_SYRK
#define SIDES_TN_SYR2K    SIDES_TN_SYRK
#define SIDES_TN_HER2K    SIDES_TN_SYRK
#define SIDES_TN_GEMV(at) at m, 1, at n
#define NO_SIDES          1, 1, 1

/* One symbol of each interface. `give` is `return` or nothing. A Fortran peer is owed the lengths of up to 4 strings. */
#define FORTRAN(T, give, symbol, head, list, sides, ...) \
  TN_API T symbol(SPREAD head) { \
    static tn_blas_peer peer = {.name = #symbol}; \
    if (defers(&peer, (tn_blas_sides){SPREAD sides})) { \
      give ((T (*)(SPREAD head, size_t, size_t, size_t, size_t))peer.function)(TN_ARGUMENTS(list), 1, 1, 1, 1); \
    } else { \
      __VA_ARGS__; \
    } \
  }
#define CBLAS(T, give, symbol, head, arguments, sides, ...) \
  TN_API T symbol head { \
    static tn_blas_peer peer = {.name = #symbol}; \
    if (defers(&peer, (tn_blas_sides){SPREAD sides})) { \
      give ((T (*) head)peer.function) arguments; \
    } else { \
      __VA_ARGS__; \
    } \
  }

/* The forms of a pair of symbols, whose names lie between `start` and `end`. */
#define ON_MATRICES(p, name, routine, list, I, start, end) \
  FORTRAN(void, , start##name##_##end, (FORTRAN_HEAD(p, list, I)), list, (SIDES_##list(*)), \
          FORTRAN_CALL(p, name, routine, list, I)) \
  CBLAS(void, , start##cblas_##name##end, (int layout, CBLAS_HEAD(p, list, I)), (layout, TN_ARGUMENTS(list)), \
        (SIDES_##list()), CBLAS_CALL(p, name, routine, list, I, layout))
#define ON_VECTORS(p, name, routine, list, I, start, end) \
  FORTRAN(void, , start##name##_##end, (FORTRAN_HEAD(p, list, I)), list, (NO_SIDES), \
          FORTRAN_CALL(p, name, routine, list, I)) \
  CBLAS(void, , start##cblas_##name##end, (CBLAS_HEAD(p, list, I)), (TN_ARGUMENTS(list)), (NO_SIDES), \
        CBLAS_CALL(p, name, routine, list, I, 0))
#define GIVES(T, U, p, name, routine, list, I, start, end) \
  FORTRAN(T, return, start##name##_##end, (FORTRAN_HEAD(p, list, I)), list, (NO_SIDES), \
          return (T)FORTRAN_CALL(p, name, routine, list, I).real) \
  CBLAS(U, return, start##cblas_##name##end, (CBLAS_HEAD(p, list, I)), (TN_ARGUMENTS(list)), (NO_SIDES), \
        return (U)CBLAS_CALL(p, name, routine, list, I, 0).real)
#define GIVES_REAL(p, ...) GIVES(part_##p, part_##p, p, __VA_ARGS__)
#define GIVES_DOUBLE(p, ...) GIVES(double, double, p, __VA_ARGS__)
#define GIVES_POSITION(p, name, routine, list, I, ...) GIVES(I, size_t, p, name, routine, list, I, __VA_ARGS__)
#define GIVES_COMPLEX(p, name, routine, list, I, start, end) \
  FORTRAN(complex_##p, return, start##name##_##end, (FORTRAN_HEAD(p, list, I)), list, (NO_SIDES), \
          complex_##p result; \
          tn_blas_store(DTYPE_##p, &result, 0, FORTRAN_CALL(p, name, routine, list, I)); \
          return result) \
  CBLAS(void, , start##cblas_##name##_sub##end, (CBLAS_HEAD(p, list, I), void *result), (TN_ARGUMENTS(list), result), \
        (NO_SIDES), tn_blas_store(DTYPE_##p, result, 0, CBLAS_CALL(p, name, routine, list, I, 0)))

#define SYMBOLS(form, ...) \
  form(__VA_ARGS__, int32_t, , ) form(__VA_ARGS__, int64_t, , 64_) \
  form(__VA_ARGS__, int32_t, scipy_, ) form(__VA_ARGS__, int64_t, scipy_, 64_)
#define IN_REALS(form, stem, routine, list) \
  SYMBOLS(form, s, s##stem, routine, list) SYMBOLS(form, d, d##stem, routine, list)
#define IN_COMPLEX(form, stem, routine, list) \
  SYMBOLS(form, c, c##stem, routine, list) SYMBOLS(form, z, z##stem, routine, list)
#define IN_ALL(...) IN_REALS(__VA_ARGS__) IN_COMPLEX(__VA_ARGS__)

/* The form; the name without its precision, or both in full; the routine; and its parameters. */
IN_ALL(    ON_MATRICES,    gemm,      gemm,   TN_GEMM)
IN_ALL(    ON_MATRICES,    symm,      symm,   TN_SYMM)
IN_COMPLEX(ON_MATRICES,    hemm,      hemm,   TN_SYMM)
IN_ALL(    ON_MATRICES,    syrk,      syrk,   TN_SYRK)
IN_COMPLEX(ON_MATRICES,    herk,      herk,   TN_HERK)
IN_ALL(    ON_MATRICES,    syr2k,     syr2k,  TN_SYR2K)
IN_COMPLEX(ON_MATRICES,    her2k,     her2k,  TN_HER2K)
IN_ALL(    ON_MATRICES,    trmm,      trmm,   TN_TRMM)
IN_ALL(    ON_MATRICES,    trsm,      trsm,   TN_TRMM)
IN_ALL(    ON_MATRICES,    gemv,      gemv,   TN_GEMV)
IN_ALL(    ON_VECTORS,     axpby,     axpby,  TN_AXPBY)
IN_ALL(    ON_VECTORS,     axpy,      axpy,   TN_AXPY)
IN_ALL(    ON_VECTORS,     scal,      scal,   TN_SCAL)
SYMBOLS(   ON_VECTORS,     c, csscal, scal,   TN_RSCAL)
SYMBOLS(   ON_VECTORS,     z, zdscal, scal,   TN_RSCAL)
IN_ALL(    ON_VECTORS,     copy,      copy,   TN_TWO)
IN_ALL(    ON_VECTORS,     swap,      swap,   TN_TWO)
IN_REALS(  ON_VECTORS,     rot,       rot,    TN_ROT)
SYMBOLS(   ON_VECTORS,     c, csrot,  rot,    TN_ROT)
SYMBOLS(   ON_VECTORS,     z, zdrot,  rot,    TN_ROT)
IN_REALS(  ON_VECTORS,     rotm,      rotm,   TN_ROTM)
IN_ALL(    ON_VECTORS,     rotg,      rotg,   TN_ROTG)
IN_REALS(  ON_VECTORS,     rotmg,     rotmg,  TN_ROTMG)
IN_REALS(  GIVES_REAL,     dot,       dotu,   TN_TWO)
IN_COMPLEX(GIVES_COMPLEX,  dotu,      dotu,   TN_TWO)
IN_COMPLEX(GIVES_COMPLEX,  dotc,      dotc,   TN_TWO)
SYMBOLS(   GIVES_DOUBLE,   s, dsdot,  dsdot,  TN_TWO)
SYMBOLS(   GIVES_REAL,     s, sdsdot, sdsdot, TN_AXPY)
IN_REALS(  GIVES_REAL,     asum,      asum,   TN_ONE)
SYMBOLS(   GIVES_REAL,     c, scasum, asum,   TN_ONE)
SYMBOLS(   GIVES_REAL,     z, dzasum, asum,   TN_ONE)
IN_REALS(  GIVES_REAL,     nrm2,      nrm2,   TN_ONE)
SYMBOLS(   GIVES_REAL,     c, scnrm2, nrm2,   TN_ONE)
SYMBOLS(   GIVES_REAL,     z, dznrm2, nrm2,   TN_ONE)
SYMBOLS(   GIVES_POSITION, s, isamax, iamax,  TN_ONE)
SYMBOLS(   GIVES_POSITION, d, idamax, iamax,  TN_ONE)
SYMBOLS(   GIVES_POSITION, c, icamax, iamax,  TN_ONE)
SYMBOLS(   GIVES_POSITION, z, izamax, iamax,  TN_ONE)
/* clang-format on */
