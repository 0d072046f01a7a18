/* rocBLAS's routines, each written once for every element type, integer width and form of batch.
 *
 * symbols.c exports them, and gathers each one's arguments into a call. A routine checks those in rocBLAS's order,
 * describes one item of the batch as tensors, and hands batch.c an op of ops.h. Thread-safe, but for a handle's own
 * settings, as in rocBLAS. */
#ifndef TN_FRONTS_ROCBLAS_CALL_H
#define TN_FRONTS_ROCBLAS_CALL_H

#include "base/status.h"
#include "fronts/blas/blas.h"

/* clang-format off */
#define TN_ROCBLAS_STATUSES(X)                                                                                   \
  X(success) X(invalid_handle) X(not_implemented) X(invalid_pointer) X(invalid_size) X(memory_error)             \
  X(internal_error) X(perf_degraded) X(size_query_mismatch) X(size_increased) X(size_unchanged) X(invalid_value) \
  X(continue) X(check_numerics_fail) X(excluded_from_build) X(arch_mismatch)
/* clang-format on */
#define TN_ROCBLAS_STATUS(name) rocblas_status_##name,

typedef enum { TN_ROCBLAS_STATUSES(TN_ROCBLAS_STATUS) } rocblas_status;
typedef struct rocblas_handle *rocblas_handle;
enum { rocblas_operation_none = 111, rocblas_operation_transpose, rocblas_operation_conjugate_transpose };

#define TN_ROCBLAS_TRY(call)                                 \
  do {                                                       \
    rocblas_status tn_tried = (call);                        \
    if (tn_tried != rocblas_status_success) return tn_tried; \
  } while (0)

/* A vector or a matrix for each item of the batch. */
typedef struct {
  void *data;
  tn_dtype dtype;
  int64_t step_elems;   /* the increment, or the leading dimension */
  int64_t stride_elems; /* from item to item */
  bool is_indirect;     /* `data` is an array on the device, with the address of each item */
  bool is_on_host;
} tn_rocblas_array;

/* Roles. A GEMM is d = alpha a b + beta c. Level 1 has x and y, and a result for each item. */
enum { TN_AT_A, TN_AT_B, TN_AT_C, TN_AT_D, TN_ROLE_COUNT };
enum { TN_AT_X = TN_AT_A, TN_AT_Y = TN_AT_B, TN_AT_RESULT = TN_AT_D };

typedef struct {
  const char *name;
  rocblas_handle handle;
  int trans_a, trans_b;
  int64_t m, n, k, batch_count;
  tn_rocblas_array arrays[TN_ROLE_COUNT];
  void *scalars[5]; /* on the host or the device, by the handle's pointer mode */
  tn_dtype scalar_dtype;
  bool is_ex; /* the caller chose the types, and TN_TOKEN stands for one that we do not know */
  tn_dtype compute_dtype;
  uint32_t flags;

  /* From the handle. */
  void *stream;
  bool has_device_scalars, allows_tf32;

  /* For the op. A role whose tensor has no `size` is not used. */
  tn_tensor tensors[TN_ROLE_COUNT];
  tn_factor factors[4];
  tn_measure_kind measure;
} tn_rocblas_call;

typedef rocblas_status tn_rocblas_routine(tn_rocblas_call *call);

/* routines.c */
tn_rocblas_routine tn_rocblas_gemm, tn_rocblas_gemv, tn_rocblas_axpy, tn_rocblas_scal, tn_rocblas_copy, tn_rocblas_swap,
    tn_rocblas_rot, tn_rocblas_rotm, tn_rocblas_rotg, tn_rocblas_rotmg, tn_rocblas_dotu, tn_rocblas_dotc,
    tn_rocblas_asum, tn_rocblas_nrm2, tn_rocblas_iamax, tn_rocblas_iamin;

/* handle.c. Reads the handle into the call, and calls the routine unless the handle only asks for a workspace's size.
 */
rocblas_status tn_rocblas_enter(tn_rocblas_call *call, tn_rocblas_routine *routine);

/* batch.c. The op gets the call's tensors, each with a dimension in front for some or all of the batch. */
typedef tn_status tn_rocblas_op(const tn_stream *stream, const tn_rocblas_call *call, const tn_tensor *tensors,
                                tn_error *err);
rocblas_status tn_rocblas_run(const tn_rocblas_call *call, tn_rocblas_op *op);

/* device.c, whose functions work on HIP's current device. A client is opened on first use, and never closed. */
TN_MUST_USE tn_status tn_rocblas_open(void *native_stream, tn_error *err, tn_stream *out_stream);

/* Copies in the order of the call's stream, and waits. */
rocblas_status tn_rocblas_read(const tn_rocblas_call *call, void *to, const void *from, int64_t size_bytes);
rocblas_status tn_rocblas_write(const tn_rocblas_call *call, void *to, const void *from, int64_t size_bytes);

/* Logs a failure, which has no other way to reach the user, and gives rocBLAS's status for it. */
rocblas_status tn_rocblas_report(const char *name, tn_status status, const tn_error *err);

#endif
