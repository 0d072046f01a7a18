/* One launch, before a back end has seen it: a kernel, alone or as the hooks of a hand-written template. */
#ifndef TN_KERNEL_JOB_H
#define TN_KERNEL_JOB_H

#include "kernel/attention.h"
#include "kernel/ir/kernel.h"
#include "kernel/print/sharing.h"
#include "kernel/resident.h"
#include "kernel/routine.h"

typedef enum { TN_JOB_LOOP, TN_JOB_GEMM, TN_JOB_ATTENTION, TN_JOB_ROUTINE, TN_JOB_RESIDENT } tn_job_kind;

/* How a launch stands to its neighbours in a plan. */
typedef struct {
  bool follows_launch;       /* the step before it is another launch */
  bool runs_beside_previous; /* it need not wait for that one; see compile/overlap.c */
  bool runs_beside_next;
} tn_launch_order;

typedef struct {
  tn_job_kind kind;
  tn_kernel *kernel; /* has the buffers. For a matmul or attention, the epilogue over batch, rows and columns. */
  const tn_kernel *score_hook;    /* over batch, queries and keys; its stores hold the score, then any dS and dropout */
  const tn_kernel *load_hooks[2]; /* over batch, rows and K, or NULL; the one store holds a matmul's operand */
  uint32_t template_buffer_count; /* the first so many are used before the epilogue */
  tn_launch_order order;
  const tn_scope *scope; /* of the op that it is named after */
  tn_sharing sharing;
  const char *variant; /* the name of the tn_variant to take if it is legal, or NULL for the model's choice */
  union {
    tn_gemm_problem gemm;
    tn_attention attention;
    tn_routine routine;
    struct {
      const tn_resident *resident;     /* lives as long as the plan */
      const tn_kernel *const *kernels; /* that its statements run */
      uint32_t kernel_count;
    };
  };
} tn_job;

#endif
