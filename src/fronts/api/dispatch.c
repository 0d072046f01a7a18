/* Runs a request: finds its program, and takes one turn on the device's stream to run that on the caller's memory. No
 * buffer or task outlives the call, but for copies of the host's arrays. */
#include <assert.h>

#include "fronts/api/op_cache.h"

/* The memory for one parameter. */
typedef struct {
  tn_storage *storage; /* or NULL for an address */
  int64_t start;       /* in bytes from the storage's, or that address */
  int64_t size_bytes;
  bool is_whole, is_written;
  tn_buffer *copy; /* of a host's array */
} binding;

typedef struct {
  const tn_request *request;
  tn_cached_op op;
  int count;
  binding bindings[TN_MAX_OPERANDS + 1];
} dispatch;

static tn_type type_of(const tn_host_array *host) { return (tn_type){host->dtype, {host->shape, host->rank}}; }

static tn_status bind_run(const tn_request *request, const tn_memory_run *run, binding *own) {
  *own = (binding){.start = run->start - run->lead_bytes,
                   .size_bytes = run->count * tn_dtype_bytes(run->dtype),
                   .is_written = run->is_written};
  if (run->residence == TN_ON_DEVICE) return TN_OK;
  const tn_host_array *host = &run->host;
  if (run->residence == TN_ON_HOST) {
    TN_TRY(run->is_read ? tn_buffer_from_host(request->device, type_of(host), host->data, host->stride_bytes,
                                              request->err, &own->copy)
                        : tn_buffer_reserve(request->device, type_of(host), request->err, &own->copy));
  }
  tn_buffer *buffer = own->copy ? own->copy : run->buffer;
  own->is_whole = own->start == 0 && own->size_bytes == tn_type_bytes(tn_buffer_type(buffer));
  return tn_buffer_hold(buffer, request->err, &own->storage);
}

static tn_status bind_all(dispatch *d) {
  const tn_request *request = d->request;
  while (d->count < request->run_count) {
    int i = d->count++;
    TN_TRY(bind_run(request, &request->runs[i], &d->bindings[i]));
  }
  if (request->number_count == 0) return TN_OK;
  d->bindings[d->count++] = (binding){.storage = d->op.numbers ? tn_storage_retain(d->op.numbers) : NULL,
                                      .start = (int64_t)(uintptr_t)request->numbers,
                                      .size_bytes = request->number_count * tn_dtype_bytes(request->number_dtype),
                                      .is_whole = d->op.numbers != NULL};
  return TN_OK;
}

/* A part of a buffer is lent to the plan as if it were foreign memory, so the buffer is pinned first. */
static tn_status run_pinned(const dispatch *d, const tn_use *pins, tn_error *err) {
  tn_allocation *arguments[TN_MAX_OPERANDS + 1] = {0};
  tn_status status = TN_OK;
  for (int i = 0; status == TN_OK && i < d->count; i++) {
    const binding *own = &d->bindings[i];
    if (own->is_whole) {
      assert(own->storage);
      arguments[i] = own->storage->allocation;
      continue;
    }
    tn_span span = own->storage ? pins++->span : tn_span_at_address((uintptr_t)own->start);
    if (own->storage) span.offset_bytes += own->start;
    status = tn_allocation_wrap(d->request->device->memory, span, own->size_bytes, err, &arguments[i]);
  }
  if (status == TN_OK)
    status = tn_runner_run(tn_executable_runner(d->op.executable), &(tn_run){.arguments = arguments}, err);
  for (int i = 0; i < d->count; i++) {
    if (!d->bindings[i].is_whole) tn_allocation_destroy(arguments[i]);
  }
  return status;
}

static tn_status run_in_turn(void *context, tn_error *err) {
  const dispatch *d = context;
  tn_memory *memory = d->request->device->memory;
  tn_use pins[TN_MAX_OPERANDS];
  size_t pin_count = 0;
  for (const binding *own = d->bindings; own < d->bindings + d->count; own++) {
    if (!own->storage) continue;
    TN_TRY(tn_storage_check(own->storage, err));
    if (own->is_written) own->storage->is_mutable = true;
    if (!own->is_whole) pins[pin_count++] = (tn_use){own->storage->allocation, .writes = own->is_written};
  }
  if (pin_count > 0) TN_TRY(tn_memory_pin(memory, pins, pin_count, err));
  tn_status status = run_pinned(d, pins, err);
  if (pin_count > 0) tn_memory_unpin(memory, pins, pin_count);
  return status;
}

static tn_status run_bound(dispatch *d) {
  const tn_request *request = d->request;
  tn_client_foresee_shortage(request->device, tn_executable_describe(d->op.executable)->temporary_bytes);
  TN_TRY(tn_turn_take(request->device, tn_entry_adoption(request->stream), run_in_turn, d, request->err));
  for (int i = 0; i < request->run_count; i++) {
    const tn_host_array *host = &request->runs[i].host;
    if (d->bindings[i].copy && d->bindings[i].is_written)
      TN_TRY(tn_buffer_download(d->bindings[i].copy, host->data, host->stride_bytes, request->err, NULL));
  }
  return TN_OK;
}

static tn_status carry_out(tn_request *request, bool runs) {
  dispatch d;
  d.request = request;
  d.op = (tn_cached_op){0};
  d.count = 0;
  tn_status status = request->status;
  if (status == TN_OK) {
    tn_request_seal(request);
    status = tn_op_cache_find(request->device->front, request, &d.op);
  }
  if (status == TN_OK && runs) status = bind_all(&d);
  if (status == TN_OK && runs) status = run_bound(&d);
  for (int i = 0; i < d.count; i++) {
    tn_storage_release(d.bindings[i].storage);
    tn_buffer_destroy(d.bindings[i].copy);
  }
  tn_storage_release(d.op.numbers);
  tn_executable_release(d.op.executable);
  if (status != TN_OK) tn_error_prefix(request->err, "%s: ", request->name);
  return status;
}

tn_status tn_request_prepare(tn_request *request) { return carry_out(request, false); }
tn_status tn_request_run(tn_request *request) { return carry_out(request, true); }
