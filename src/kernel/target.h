/* What a device can do: all that compiling needs to know about it. Plain data. */
#ifndef TN_KERNEL_TARGET_H
#define TN_KERNEL_TARGET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/os/isa.h"

typedef enum { TN_DIALECT_CPU, TN_DIALECT_CUDA, TN_DIALECT_HIP, TN_DIALECT_OPENCL } tn_dialect;

typedef enum {
  TN_MATRIX_UNIT_NONE,
  TN_MATRIX_UNIT_MMA_SYNC,
  TN_MATRIX_UNIT_WGMMA, /* and mma.sync */
  TN_MATRIX_UNIT_WMMA,  /* AMD's RDNA */
  TN_MATRIX_UNIT_MFMA,  /* AMD's CDNA */
} tn_matrix_unit;

/* Some threads that work together. */
typedef enum { TN_SCOPE_NONE, TN_SCOPE_THREAD, TN_SCOPE_GROUP, TN_SCOPE_GRID } tn_thread_scope;

typedef struct {
  char name[32]; /* such as sm_90a, gfx90a:xnack-, opencl or avx512 */
  tn_dialect dialect;
  tn_isa isa;        /* of a CPU */
  int cuda_version;  /* the compute capability times ten */
  int nvrtc_version; /* of its compiler: 1204 for 12.4, or 0 for one that knows every instruction */
  int gfx_version;   /* of an AMD card: the digits of its name, read as hexadecimal */
  tn_matrix_unit matrix_unit;
  int unit_count;         /* multiprocessors, compute units or threads; a GPU may have fewer or more */
  int subgroup_threads;   /* 0 if threads cannot exchange registers */
  int max_group_threads;  /* in one block or work-group */
  int max_argument_bytes; /* of one launch */
  int64_t shared_bytes;   /* the most that one group may have */
  int64_t max_region_bytes;
  bool has_f64;
  bool has_byte_dot;     /* a CPU's matmul takes integer bytes as they are */
  bool has_wide_atomics; /* on 64 bits */
  bool emulates_groups;  /* it runs a group as loops between barriers, and PoCL takes minutes to compile nested ones */
  bool flushes_subnormals; /* its f32 arithmetic may, as OpenCL allows */
  bool allows_tf32;        /* from sm_80 on, but not under NVIDIA_TF32_OVERRIDE=0 */
  bool is_deterministic; /* no result may depend on the order in which threads run; a plan sets it from its settings */

  int64_t memory_bytes;        /* what one launch's buffers should fit in, or 0 if that is not known */
  int max_fused_buffers;       /* of one kernel; 0, unless a plan sets it because its kernels did not fit */
  bool splits_arrays;          /* a plan sets it because even single ops did not fit */
  bool forbids_resident_loops; /* it cannot run them, or a plan sets it from its settings */
  tn_thread_scope team; /* inside a resident loop, who runs each instance; there every kernel is a generated one */
  int64_t team_lanes;   /* and its tn_team.lane_count */
} tn_target;

static inline tn_target tn_target_of_team(const tn_target *target, tn_thread_scope team) {
  tn_target own = *target;
  own.team = team;
  if (team != TN_SCOPE_GRID) own.unit_count = 1;
  return own;
}

/* Whether a launch can be promised that all of its groups run at once, if it has no more of them than there are units.
 */
static inline bool tn_has_grid_barrier(const tn_target *target) { return target->cuda_version >= 60; }

/* Programmatic dependent launch: a kernel may start before the one ahead of it ends. */
static inline bool tn_has_dependent_launch(const tn_target *target) { return target->cuda_version >= 90; }

#endif
