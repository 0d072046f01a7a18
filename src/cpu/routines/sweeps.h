/* TN_OP_QR_SWEEPS for one type, given by TN_IS_F64 and TN_IS_COMPLEX. A task takes a matrix, as a team of one. */
#include <string.h>
#include <tgmath.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/routines/routine.h"

#if TN_IS_F64
typedef double tn_scalar;
#define TN_PICK(f32, f64) f64
#else
typedef float tn_scalar;
#define TN_PICK(f32, f64) f32
#endif
typedef int64_t tn_index;

#ifdef FP_FAST_FMA
#define tn_fma fma
#else
#define tn_fma(x, y, addend) ((x) * (y) + (addend))
#endif
#define tn_abs fabs
#define tn_sqrt sqrt

#define TN_DEVICE static inline __attribute__((always_inline))
#define TN_GLOBAL
#define TN_UNROLL _Pragma("GCC unroll 32")
#ifdef __clang__
#define TN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TN_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif
#define TN_TEAM 1
#define TN_MEMBER 0
#define TN_TEAM_MEMORY
#define TN_TEAM_BARRIER() (void)0
#define TN_HAS_VECTORS 1
#include "kernel/qr_sweeps.h"

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef tn_scalar vector __attribute__((vector_size(VECTOR_BYTES)));

enum {
  PARTS = sizeof(tn_number) / sizeof(tn_scalar),
  LANES = VECTOR_BYTES / sizeof(tn_scalar),
  VECTORS = TN_SIDE * PARTS / LANES,
  ROWS_AT_ONCE = VECTORS < 8 ? 8 / VECTORS : 1, /* for enough sums to hide the latency of an FMA */
};

typedef union {
  tn_number numbers[TN_SIDE];
  vector vectors[VECTORS];
} line;

TN_DEVICE vector add_multiple(vector sum, tn_scalar factor, vector x) {
#if VECTOR_BYTES == 64
  return TN_PICK(_mm512_fmadd_ps(_mm512_set1_ps(factor), x, sum), _mm512_fmadd_pd(_mm512_set1_pd(factor), x, sum));
#elif VECTOR_BYTES == 32
  return TN_PICK(_mm256_fmadd_ps(_mm256_set1_ps(factor), x, sum), _mm256_fmadd_pd(_mm256_set1_pd(factor), x, sum));
#else
  return sum + factor * x;
#endif
}

TN_DEVICE void multiply(tn_number *at, int rows, tn_index stride, line product[PARTS][TN_SIDE]) {
  vector sums[ROWS_AT_ONCE][VECTORS];
  TN_UNROLL for (int i = 0; i < rows * VECTORS; i++) sums[i / VECTORS][i % VECTORS] = (vector){0};
  _Pragma("GCC unroll 2") for (int p = 0; p < TN_SIDE * PARTS; p++) {
    TN_UNROLL for (int i = 0; i < rows; i++) {
      tn_scalar factor = ((const tn_scalar *)(at + i * stride))[p];
      TN_UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] =
          add_multiple(sums[i][j], factor, product[p % PARTS][p / PARTS].vectors[j]);
    }
  }
  TN_UNROLL for (int i = 0; i < rows; i++) {
    TN_UNROLL for (int j = 0; j < VECTORS; j++)
        memcpy((tn_scalar *)(at + i * stride) + j * LANES, &sums[i][j], sizeof(vector));
  }
}

/* Vectors run along rows, so rows cannot take reflectors side by side. They are multiplied by the run's product, which
 * is extended with the identity to TN_SIDE columns from `start` on. */
TN_DEVICE void multiply_rows(tn_matrix t, const tn_reflector *run, int count, int place, int start, int first,
                             int end) {
  line product[PARTS][TN_SIDE] = {0}; /* and for the imaginary parts, i times it */
  for (int i = 0; i < TN_SIDE; i++) product[0][i].numbers[i].re = 1;
  for (int i = count - 1; i >= 0; i--) {
    tn_reflector h; /* which does to columns what run[i] would multiply a row by */
    line *rows = &product[0][place - start + i];
    TN_UNROLL for (int p = 0; p < TN_WIDTH; p++) h.v[p] = run[i].v[p],
                                                 h.w[p] = tn_times(tn_conjugate(run[i].w[0]), run[i].v[p]);
    TN_INDEPENDENT for (int j = 0; j < TN_SIDE; j++) tn_reflect(h, false, &rows->numbers[j], TN_SIDE);
  }
#if TN_IS_COMPLEX
  for (int i = 0; i < TN_SIDE; i++) {
    for (int j = 0; j < TN_SIDE; j++)
      product[1][i].numbers[j] = (tn_number){-product[0][i].numbers[j].im, product[0][i].numbers[j].re};
  }
#endif
  int row = first;
  for (; row + ROWS_AT_ONCE <= end; row += ROWS_AT_ONCE) multiply(&TN_AT(t, row, start), ROWS_AT_ONCE, t.cols, product);
  for (; row < end; row++) multiply(&TN_AT(t, row, start), 1, t.cols, product);
}

TN_DEVICE void tn_catch_up(tn_matrix t, const tn_reflector *run, int count, int place, bool is_row, int first,
                           int end) {
  enum { LEAST_MULTIPLIED_ROWS = 6 };
  if (is_row && end - first >= LEAST_MULTIPLIED_ROWS && t.cols >= TN_SIDE) {
    multiply_rows(t, run, count, place, tn_least(place, t.cols - TN_SIDE), first, end);
    return;
  }
  if (!TN_IS_COMPLEX && !is_row && count == TN_RUN) { /* each column passes through the registers once */
    int whole = (end - first) / LANES * LANES;
    tn_reflect_lines(t, run, TN_RUN, place, false, first, first + whole);
    first += whole;
  }
  for (int i = 0; i < count; i++) {
    const tn_reflector h = run[i];
    TN_INDEPENDENT for (int l = first; l < end; l++)
        tn_reflect(h, is_row, &TN_ALONG(t, is_row, l, place + i), is_row ? 1 : t.cols);
  }
}

typedef struct {
  int64_t rows, cols;
  bool keeps_triangle;
} sweeps_form;

static void sweep_matrix(const tn_routine_call *call, int64_t task, void *scratch) {
  const sweeps_form *form = call->form;
  tn_matrix t = {(tn_number *)call->out[0] + task * form->rows * form->cols, (int)form->cols, form->keeps_triangle};
  tn_iterate(t, scratch, (const int *)call->in[1] + 2 * task, (int *)call->out[1] + 2 * task);
}

static tn_routine_plan plan(const tn_routine *routine, tn_arena *arena) {
  const int64_t *shape = routine->node->type.shape.at;
  sweeps_form form = {shape[1], shape[2], tn_node_int(routine->node, TN_ATTR_KEEPS_TRIANGLE)};
  return (tn_routine_plan){.run = sweep_matrix,
                           .form = TN_COPY(arena, sweeps_form, &form, 1),
                           .task_count = shape[0],
                           .scratch_bytes = sizeof(tn_memory),
                           .cost_ns = shape[0] * tn_min(form.rows * form.rows, TN_LAUNCH_REFLECTORS) * 64};
}
