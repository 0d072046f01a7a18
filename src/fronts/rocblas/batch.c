/* Runs an op on a batch: at once if its items are evenly spaced, and otherwise one by one.
 *
 * Arrays of addresses are read back to the host, so such a call waits for its stream. */
#include <math.h>
#include <stdlib.h>

#include "base/settings.h"
#include "fronts/rocblas/call.h"
#include "graph/type.h"
#include "runtime/client.h"

enum { PAGE_BYTES = 4096 };

typedef struct {
  const tn_rocblas_call *call;
  tn_rocblas_op *op;
  tn_stream stream;
  char **addresses[TN_ROLE_COUNT]; /* of the items, for each role that is indirect */
  int64_t strides_elems[TN_ROLE_COUNT];
} batch;

static bool is_empty(const tn_tensor *item) {
  bool has_zero = !item->size;
  for (int dim = 0; dim < item->rank; dim++) has_zero |= item->shape[dim] == 0;
  return has_zero;
}

static rocblas_status read_addresses(batch *b, int role) {
  const tn_rocblas_call *call = b->call;
  char **addresses = b->addresses[role] = calloc((size_t)call->batch_count, sizeof *addresses);
  if (!addresses) return rocblas_status_memory_error;
  TN_ROCBLAS_TRY(
      tn_rocblas_read(call, addresses, call->arrays[role].data, call->batch_count * (int64_t)sizeof(char *)));
  for (int64_t i = 0; i < call->batch_count; i++) {
    if (!addresses[i]) return rocblas_status_invalid_pointer;
  }
  return rocblas_status_success;
}

/* A kernel may load from between the items of one tensor, so no gap may have room for a page that is not mapped. */
static bool find_stride(const tn_tensor *item, char *const *addresses, int64_t count, int64_t *out_stride_elems) {
  int64_t stride_bytes = count > 1 ? (int64_t)((uintptr_t)addresses[1] - (uintptr_t)addresses[0]) : 0;
  for (int64_t i = 2; i < count; i++) {
    if ((int64_t)((uintptr_t)addresses[i] - (uintptr_t)addresses[i - 1]) != stride_bytes) return false;
  }
  int element_bytes = tn_dtype_bytes(item->dtype);
  double span_elems = 1; /* not yet checked, so an integer could overflow */
  for (int dim = 0; dim < item->rank; dim++)
    span_elems += (double)(item->shape[dim] - 1) * fabs((double)item->strides[dim]);
  *out_stride_elems = stride_bytes / element_bytes;
  return stride_bytes % element_bytes == 0 && fabs((double)stride_bytes) < span_elems * element_bytes + PAGE_BYTES;
}

static tn_status run_items(const batch *b, int64_t first, int64_t count, tn_error *err) {
  tn_tensor tensors[TN_ROLE_COUNT];
  for (int role = 0; role < TN_ROLE_COUNT; role++) {
    const tn_rocblas_array *array = &b->call->arrays[role];
    const tn_tensor *item = &b->call->tensors[role];
    tn_tensor *items = &tensors[role];
    *items = *item;
    items->residence = array->is_on_host ? TN_ON_HOST : TN_ON_DEVICE;
    items->data = b->addresses[role] ? b->addresses[role][first] : array->data;
    items->offset = (int64_t)((uint64_t)item->offset + (uint64_t)first * (uint64_t)array->stride_elems);
    items->rank = item->rank + 1;
    items->shape[0] = count;
    items->strides[0] = b->strides_elems[role];
    for (int dim = 0; dim < item->rank; dim++) {
      items->shape[dim + 1] = item->shape[dim];
      items->strides[dim + 1] = item->strides[dim];
    }
  }
  return b->op(&b->stream, b->call, tensors, err);
}

/* The library refuses, before it does any work, a batch of outputs that it cannot show to lie apart. */
static tn_status run_batch(batch *b, tn_error *err) {
  const tn_rocblas_call *call = b->call;
  bool is_even = call->batch_count > 1;
  for (int role = 0; role < TN_ROLE_COUNT; role++) {
    b->strides_elems[role] = call->arrays[role].stride_elems;
    if (b->addresses[role])
      is_even &= find_stride(&call->tensors[role], b->addresses[role], call->batch_count, &b->strides_elems[role]);
  }
  TN_TRY(tn_rocblas_open(call->stream, err, &b->stream));
  tn_log(tn_client_settings(b->stream.client), TN_LOG_DEBUG, "%s runs on Tenon", call->name);
  tn_status status = is_even ? run_items(b, 0, call->batch_count, err) : TN_INVALID_ARGUMENT;
  if (status != TN_INVALID_ARGUMENT) return status;
  for (int64_t i = 0; i < call->batch_count; i++) TN_TRY(run_items(b, i, 1, err));
  return TN_OK;
}

rocblas_status tn_rocblas_run(const tn_rocblas_call *call, tn_rocblas_op *op) {
  batch b = {.call = call, .op = op};
  rocblas_status status = rocblas_status_success;
  for (int role = 0; status == rocblas_status_success && role < TN_ROLE_COUNT; role++) {
    if (call->arrays[role].is_indirect && !is_empty(&call->tensors[role])) status = read_addresses(&b, role);
  }
  tn_error err;
  if (status == rocblas_status_success) status = tn_rocblas_report(call->name, run_batch(&b, &err), &err);
  for (int role = 0; role < TN_ROLE_COUNT; role++) free(b.addresses[role]);
  return status;
}
