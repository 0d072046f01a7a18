/* Storage: the memory behind a buffer, shared with the tasks that read or write it. Reference-counted.
 *
 * A task may overwrite storage only if it holds the last reference. That one rule keeps donation safe from other
 * threads' pending reads and from pointers that the host still holds. Only the C library rewrites a value that others
 * can see, and then in a turn of its own (turn.h). */
#ifndef TN_RUNTIME_STORAGE_H
#define TN_RUNTIME_STORAGE_H

#include <stdatomic.h>

#include "runtime/client.h"

/* A caller's own memory on a device. */
typedef struct {
  void *address;
  void (*release)(void *context); /* or NULL */
  void *context;
} tn_loan;

typedef struct {
  atomic_int references;
  tn_client_device *device;
  tn_event *written;
  tn_loan loan;
  atomic_bool is_shared;  /* its address is known outside, so its memory never becomes another storage's */
  atomic_bool is_mutable; /* work that `written` does not cover may change it, so reads keep their place in the queue */
  /* The task that writes it may change these. Only later tasks on the same queue, and those who have waited for
   * `written`, may look. */
  tn_allocation *allocation;
  bool is_filled;
} tn_storage;

/* Retains the event and the client. */
TN_MUST_USE tn_status tn_storage_create(tn_client_device *device, int64_t size_bytes, tn_event *written, tn_error *err,
                                        tn_storage **out_storage);
tn_storage *tn_storage_retain(tn_storage *storage);
void tn_storage_release(tn_storage *storage); /* accepts NULL */

/* Fills new storage by giving it the caller's memory for its own. */
TN_MUST_USE tn_status tn_storage_borrow(tn_storage *storage, tn_loan loan, int64_t size_bytes, tn_error *err);

/* For a later task on the same queue: fails as the writer did, if it did. Also fails for a task that a callback
 * started ahead of the writer. */
TN_MUST_USE tn_status tn_storage_check(const tn_storage *storage, tn_error *err);

/* Whether the host can read and write a device's memory in place. */
static inline bool tn_is_host_memory(const tn_client_device *device) {
  return device->hardware->backend == TN_BACKEND_CPU;
}

TN_MUST_USE static inline tn_status tn_check_has_addresses(const tn_client_device *device, tn_error *err) {
  if (device->hardware->backend != TN_BACKEND_OPENCL) return TN_OK;
  return TN_FAIL(err, TN_UNIMPLEMENTED, "OpenCL's memory has no addresses; use a buffer that Tenon allocates");
}

/* What a kernel's buffers must start at a multiple of, beside the size of their elements. */
static inline int64_t tn_launch_align_bytes(const tn_client_device *device) {
  return tn_is_host_memory(device) ? 1 : TN_GPU_ALIGN_BYTES;
}

/* For a task: fills new storage by way of the host, so that neither need be on its device. The work that wrote `from`
 * must be done. */
TN_MUST_USE tn_status tn_storage_copy_in_runs(tn_storage *to, const tn_storage *from, int64_t size_bytes,
                                              tn_error *err);

/* For a task: fills new storage from other storage on the same device. */
TN_MUST_USE tn_status tn_storage_copy(tn_storage *to, const tn_storage *from, int64_t size_bytes, tn_error *err);

#endif
