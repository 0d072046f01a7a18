#include "runtime/storage.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "runtime/queue/fork.h"

tn_status tn_storage_create(tn_client_device *device, int64_t size_bytes, tn_event *written, tn_error *err,
                            tn_storage **out_storage) {
  tn_allocation *allocation;
  TN_TRY(tn_allocation_create(device->memory, size_bytes, NULL, err, &allocation));
  tn_storage *storage = malloc(sizeof *storage);
  if (!storage) {
    tn_allocation_destroy(allocation);
    return TN_FAIL_HOST_MEMORY(err);
  }
  *storage =
      (tn_storage){.references = 1, .device = device, .written = tn_event_retain(written), .allocation = allocation};
  tn_client_retain(device->client);
  *out_storage = storage;
  return TN_OK;
}

tn_status tn_storage_borrow(tn_storage *storage, tn_loan loan, int64_t size_bytes, tn_error *err) {
  tn_allocation *foreign;
  TN_TRY(tn_allocation_wrap(storage->device->memory, tn_span_at_address((uintptr_t)loan.address), size_bytes, err,
                            &foreign));
  tn_allocation_destroy(storage->allocation);
  storage->allocation = foreign;
  storage->loan = loan;
  storage->is_filled = true;
  storage->is_mutable = true;
  storage->is_shared = true;
  return TN_OK;
}

tn_storage *tn_storage_retain(tn_storage *storage) {
  atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
  return storage;
}

/* After a fault the device does no more with the memory either. */
static void end_loan(const tn_storage *storage) {
  tn_device *hardware = storage->device->hardware;
  tn_error ignored;
  if (hardware->ops->finish) hardware->ops->finish(hardware, &ignored);
  storage->loan.release(storage->loan.context);
}

void tn_storage_release(tn_storage *storage) {
  if (!storage || tn_fork_failure() || atomic_fetch_sub(&storage->references, 1) > 1) return;
  tn_allocation_destroy(storage->allocation);
  if (storage->loan.release) end_loan(storage);
  tn_event_release(storage->written);
  tn_client_release(storage->device->client);
  free(storage);
}

tn_status tn_storage_check(const tn_storage *storage, tn_error *err) {
  const tn_error *failure = tn_event_failure(storage->written);
  if (!failure && storage->is_filled) return TN_OK;
  if (!failure) {
    return TN_FAIL(err, TN_FAILED_PRECONDITION,
                   "a callback uses an array that will be computed only after it returns; pass the array to the "
                   "callback as an argument");
  }
  *err = *failure;
  return failure->status;
}

tn_status tn_storage_copy_in_runs(tn_storage *to, const tn_storage *from, int64_t size_bytes, tn_error *err) {
  enum { RUN_BYTES = 16 << 20 };
  void *run = malloc(RUN_BYTES);
  tn_status status = run ? TN_OK : TN_FAIL_HOST_MEMORY(err);
  for (int64_t done = 0; status == TN_OK && done < size_bytes; done += RUN_BYTES) {
    int64_t run_bytes = tn_min(RUN_BYTES, size_bytes - done);
    status = tn_allocation_read(from->allocation, done, run_bytes, tn_host_place(run), err);
    if (status == TN_OK) status = tn_allocation_write(to->allocation, done, run_bytes, tn_host_place(run), err);
  }
  free(run);
  to->is_filled = status == TN_OK;
  return status;
}

tn_status tn_storage_copy(tn_storage *to, const tn_storage *from, int64_t size_bytes, tn_error *err) {
  tn_client_device *device = to->device;
  if (size_bytes > tn_memory_read_stats(device->memory).most_limit_bytes / 2 ||
      tn_allocation_is_oversize(to->allocation)) {
    if (device->hardware->ops->finish) TN_TRY(device->hardware->ops->finish(device->hardware, err));
    return tn_storage_copy_in_runs(to, from, size_bytes, err);
  }
  tn_use uses[] = {{to->allocation, .writes = true}, {.allocation = from->allocation}};
  TN_TRY(tn_memory_pin(device->memory, uses, 2, err));
  tn_status status = device->hardware->ops->copy(device->hardware, uses[0].span, uses[1].span, size_bytes, err);
  tn_memory_unpin(device->memory, uses, 2);
  to->is_filled = status == TN_OK;
  return status;
}
