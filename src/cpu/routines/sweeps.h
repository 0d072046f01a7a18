/* TN_OP_QR_SWEEPS for one type, given by TN_IS_F64 and TN_IS_COMPLEX. A task takes a matrix, as a team of one. */
#include <tgmath.h>

#include "cpu/routines/routine.h"

#if TN_IS_F64
typedef double tn_scalar;
#else
typedef float tn_scalar;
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
#define TN_UNROLL _Pragma("GCC unroll 16")
#ifdef __clang__
#define TN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TN_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif
#define TN_TEAM 1
#define TN_MEMBER 0
#define TN_TEAM_MEMORY
#define TN_TEAM_BARRIER() (void)0
#define TN_LANES 64
#include "kernel/qr_sweeps.h"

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
