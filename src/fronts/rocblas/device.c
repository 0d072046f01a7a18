/* The HIP runtime that the host uses, a client for each of its devices, and copies between the host and a device. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/numbers.h"
#include "fronts/api/stand_in.h"
#include "fronts/rocblas/call.h"
#include "fronts/rocblas/hip.h"
#include "gpu/drivers/hip/abi.h"
#include "gpu/drivers/hip/hiprtc.h"
#include "gpu/drivers/native/api.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* callers have their own */

TN_HIP_TYPES(TN_VENDOR_TYPE)
TN_ROCBLAS_HIP_TYPES(TN_VENDOR_TYPE)
enum { TN_ROCBLAS_HIP_CONSTANTS(TN_VENDOR_CONSTANT) };

typedef struct {
  TN_ROCBLAS_HIP_FUNCTIONS(TN_VENDOR_FIELD)
} api;

/* Constant once they are loaded. */
static api hip;
static tn_error load_error;

static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;
static tn_client *_Atomic clients[TN_MAX_DEVICES];

#define CALL(err, name, ...) check(hip.name(__VA_ARGS__), #name, err)

static tn_status check(hipError_t result, const char *name, tn_error *err) {
  if (result == TN_NATIVE_SUCCESS) return TN_OK;
  return TN_FAIL(err, TN_INTERNAL, "%s failed with %s", name, hip.hipGetErrorName(result));
}

rocblas_status tn_rocblas_report(const char *name, tn_status status, const tn_error *err) {
  if (status == TN_OK) return rocblas_status_success;
  tn_log(tn_stand_in_settings(), TN_LOG_ERROR, "%s failed: %s", name, err->message);
  switch (status) {
    case TN_INVALID_ARGUMENT: return rocblas_status_invalid_value;
    case TN_RESOURCE_EXHAUSTED: return rocblas_status_memory_error;
    case TN_UNIMPLEMENTED: return rocblas_status_not_implemented;
    default: return rocblas_status_internal_error;
  }
}

/* ---- Clients ---- */

static void load_once(void) {
  static const tn_vendor_symbol symbols[] = {TN_ROCBLAS_HIP_FUNCTIONS(TN_VENDOR_SYMBOL)};
  const char *path = tn_rocm_find()->runtime.path;
  if (tn_vendor_open(path[0] ? path : "libamdhip64.so", symbols, TN_COUNT_OF(symbols), &load_error, &hip) != TN_OK)
    tn_error_prefix(&load_error, "AMD's runtime cannot be used: ");
}

static tn_status load(tn_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_once);
  return load_error.status == TN_OK ? TN_OK : (*err = load_error).status;
}

/* Our work waits for events outside the caller's stream, and may wait for the device, neither of which a graph can. */
static tn_status check_stream(hipStream_t stream, tn_error *err) {
  hipStreamCaptureStatus capture = hipStreamCaptureStatusNone;
  TN_TRY(load(err));
  if (stream) TN_TRY(CALL(err, hipStreamIsCapturing, stream, &capture));
  if (capture == hipStreamCaptureStatusNone) return TN_OK;
  return TN_FAIL(err, TN_UNIMPLEMENTED, "its stream is being captured in a graph; turn the program's HIP graphs off");
}

static tn_status open_client(int ordinal, tn_error *err) {
  char name[16];
  snprintf(name, sizeof name, "%d", ordinal);
  const tn_option options[] = {{"backend", "hip"}, {"visible_devices", name}, {"device_count", "1"}};
  tn_client *client = NULL;
  pthread_mutex_lock(&clients_lock);
  tn_status status = clients[ordinal] ? TN_OK : tn_stand_in_open(options, TN_COUNT_OF(options), err, &client);
  if (status == TN_OK && client) clients[ordinal] = client;
  pthread_mutex_unlock(&clients_lock);
  return status;
}

tn_status tn_rocblas_open(void *native_stream, tn_error *err, tn_stream *out_stream) {
  int ordinal;
  TN_TRY(check_stream(native_stream, err));
  TN_TRY(CALL(err, hipGetDevice, &ordinal));
  if (ordinal >= TN_MAX_DEVICES) return TN_FAIL(err, TN_UNIMPLEMENTED, "only %d devices can be used", TN_MAX_DEVICES);
  if (!clients[ordinal]) TN_TRY(open_client(ordinal, err));
  *out_stream = (tn_stream){sizeof *out_stream, clients[ordinal], .is_adopted = true, .native = native_stream};
  return TN_OK;
}

/* The real one would load every kernel for the card, so it is not called even if it is there. */
TN_API void rocblas_initialize(void) {
  tn_error err;
  tn_rocblas_report(__func__, tn_rocblas_open(NULL, &err, &(tn_stream){0}), &err);
}

/* ---- Copies ---- */

typedef struct {
  hipMemcpyKind kind;
  hipStream_t stream;
  bool waits;
  void *to;
  const void *from;
  size_t column_count, column_bytes, to_pitch_bytes, from_pitch_bytes;
} transfer;

static tn_status carry_out(const transfer *t, tn_error *err) {
  TN_TRY(t->waits ? check_stream(t->stream, err) : load(err));
  bool is_dense = t->to_pitch_bytes == t->column_bytes && t->from_pitch_bytes == t->column_bytes;
  TN_TRY(is_dense ? CALL(err, hipMemcpyAsync, t->to, t->from, t->column_count * t->column_bytes, t->kind, t->stream)
                  : CALL(err, hipMemcpy2DAsync, t->to, t->to_pitch_bytes, t->from, t->from_pitch_bytes, t->column_bytes,
                         t->column_count, t->kind, t->stream));
  return t->waits ? CALL(err, hipStreamSynchronize, t->stream) : TN_OK;
}

/* `t` comes with its first three fields. */
static rocblas_status copy_matrix(const char *name, transfer t, int64_t rows, int64_t cols, int64_t element_bytes,
                                  const void *from, int64_t from_ld, void *to, int64_t to_ld) {
  if (rows == 0 || cols == 0) return rocblas_status_success;
  size_t span_bytes;
  if (rows < 0 || cols < 0 || element_bytes <= 0 || from_ld < rows || to_ld < rows ||
      __builtin_mul_overflow(tn_max(from_ld, to_ld), element_bytes, &span_bytes) ||
      __builtin_mul_overflow(span_bytes, cols, &span_bytes)) {
    return rocblas_status_invalid_size;
  }
  if (!from || !to) return rocblas_status_invalid_pointer;
  size_t unit = (size_t)element_bytes;
  t = (transfer){t.kind, t.stream, t.waits, to, from, cols, rows * unit, to_ld * unit, from_ld * unit};
  tn_error err;
  return tn_rocblas_report(name, carry_out(&t, &err), &err);
}

rocblas_status tn_rocblas_read(const tn_rocblas_call *call, void *to, const void *from, int64_t size_bytes) {
  transfer t = {hipMemcpyDeviceToHost, call->stream, .waits = true};
  return copy_matrix(call->name, t, 1, 1, size_bytes, from, 1, to, 1);
}

rocblas_status tn_rocblas_write(const tn_rocblas_call *call, void *to, const void *from, int64_t size_bytes) {
  transfer t = {hipMemcpyHostToDevice, call->stream, .waits = true};
  return copy_matrix(call->name, t, 1, 1, size_bytes, from, 1, to, 1);
}

/* A vector is a matrix of one row. What follows `end` is the last parameter, if there is one more. */
#define COPIES(verb, I, end, how, ...)                                                                               \
  TN_API rocblas_status rocblas_##verb##_vector##end(I n, I element_bytes, const void *x, I incx, void *y,           \
                                                     I incy __VA_ARGS__) {                                           \
    return copy_matrix(__func__, how, 1, n, element_bytes, x, incx, y, incy);                                        \
  }                                                                                                                  \
  TN_API rocblas_status rocblas_##verb##_matrix##end(I rows, I cols, I element_bytes, const void *a, I lda, void *b, \
                                                     I ldb __VA_ARGS__) {                                            \
    return copy_matrix(__func__, how, rows, cols, element_bytes, a, lda, b, ldb);                                    \
  }
#define BOTH_COPIES(verb, kind, I, wide)                     \
  COPIES(verb, I, wide, ((transfer){kind, .waits = true}), ) \
  COPIES(verb, I, _async##wide, ((transfer){kind, stream, .waits = false}), , hipStream_t stream)

BOTH_COPIES(set, hipMemcpyHostToDevice, int32_t, )
BOTH_COPIES(set, hipMemcpyHostToDevice, int64_t, _64)
BOTH_COPIES(get, hipMemcpyDeviceToHost, int32_t, )
BOTH_COPIES(get, hipMemcpyDeviceToHost, int64_t, _64)
