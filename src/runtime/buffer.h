/* Buffers: immutable tensors on a device, whose values may still be on their way. Thread-safe.
 *
 * A buffer is dense and row-major. A type narrower than a byte takes a whole one, with the high bits zero. If the work
 * that makes a buffer fails, so does everything that reads it, with the same error.
 *
 * The child of a fork may still wait for, pin and locate a value that was finished in the host's memory. */
#ifndef TN_RUNTIME_BUFFER_H
#define TN_RUNTIME_BUFFER_H

#include "graph/type.h"
#include "runtime/storage.h"

typedef struct tn_buffer tn_buffer;

/* Has read `data` when it returns. `stride_bytes` has an entry for each dimension, or is NULL for row-major. */
TN_MUST_USE tn_status tn_buffer_from_host(tn_client_device *device, tn_type type, const void *data,
                                          const int64_t *stride_bytes, tn_error *err, tn_buffer **out_buffer);

/* With room on the device, and a value that is unspecified. */
TN_MUST_USE tn_status tn_buffer_reserve(tn_client_device *device, tn_type type, tn_error *err, tn_buffer **out_buffer);

/* The loan ends once the value has no more users, but not if this fails. */
TN_MUST_USE tn_status tn_buffer_from_address(tn_client_device *device, tn_type type, tn_loan loan, tn_error *err,
                                             tn_buffer **out_buffer);

/* `data` must stay valid until the event, which the caller releases, has finished. */
TN_MUST_USE tn_status tn_buffer_to_host(tn_buffer *buffer, void *data, const int64_t *stride_bytes, tn_error *err,
                                        tn_event **out_done);
TN_MUST_USE tn_status tn_buffer_bytes_to_host(tn_buffer *buffer, int64_t offset_bytes, int64_t size_bytes, void *data,
                                              tn_error *err, tn_event **out_done);

/* Copies it to the host, row-major, and waits. */
TN_MUST_USE tn_status tn_buffer_read(tn_buffer *buffer, void *data, tn_error *err);

TN_MUST_USE tn_status tn_buffer_copy(tn_buffer *buffer, tn_client_device *to, tn_error *err, tn_buffer **out_buffer);

/* Says that its value may be overwritten in place, so that its reads keep their order with other work. */
void tn_buffer_make_mutable(tn_buffer *buffer);

/* A second buffer on the same storage, which becomes mutable. */
TN_MUST_USE tn_status tn_buffer_alias(tn_buffer *buffer, tn_error *err, tn_buffer **out_alias);

/* Gives `to` the value of `from`, which has the same type and device and is not used again. Shared memory gets a copy,
 * and then the caller waits for a turn. */
TN_MUST_USE tn_status tn_buffer_assign(tn_buffer *to, tn_buffer *from, tn_error *err);

/* Deleting gives up the memory, once pending work is done with it, and keeps the handle. Destroying accepts NULL. */
void tn_buffer_delete(tn_buffer *buffer);
void tn_buffer_destroy(tn_buffer *buffer);

bool tn_buffer_is_deleted(const tn_buffer *buffer);
tn_type tn_buffer_type(const tn_buffer *buffer); /* its shape lives as long as the buffer */
tn_client_device *tn_buffer_device(const tn_buffer *buffer);

/* For its creator to set, once: a heap block that is freed with it. */
void tn_buffer_set_front(tn_buffer *buffer, void *front);
const void *tn_buffer_front(const tn_buffer *buffer);

/* Whether its storage is shared; and where it starts if it is a loan, or else 0. */
bool tn_buffer_is_shared(tn_buffer *buffer);
uintptr_t tn_buffer_loan_address(const tn_buffer *buffer);

/* The event that finishes when the value is there. The caller releases it. */
TN_MUST_USE tn_status tn_buffer_ready_event(tn_buffer *buffer, tn_error *err, tn_event **out_event);
TN_MUST_USE tn_status tn_buffer_wait(tn_buffer *buffer, tn_error *err);

/* While a buffer is pinned its value stays in place, even if it is deleted or donated. Pins nest, and end when it is
 * destroyed. */
TN_MUST_USE tn_status tn_buffer_pin(tn_buffer *buffer, tn_error *err);
TN_MUST_USE tn_status tn_buffer_unpin(tn_buffer *buffer, tn_error *err);

/* Waits for the value, and yields where it is. On a GPU it stays there. In host memory, unless the buffer is pinned, it
 * stays only until it is next spilled. This never waits for a callback: in host memory it then yields where the value
 * will be, and on a GPU it fails. */
TN_MUST_USE tn_status tn_buffer_address(tn_buffer *buffer, tn_error *err, void **out_address);

/* For the work that makes and consumes buffers. */

/* A reference to its storage. */
TN_MUST_USE tn_status tn_buffer_hold(tn_buffer *buffer, tn_error *err, tn_storage **out_storage);

/* A buffer with new storage, which the caller's task must fill before `written` finishes. The caller gets a reference
 * to the storage too. */
TN_MUST_USE tn_status tn_buffer_create(tn_client_device *device, tn_type type, tn_event *written, tn_error *err,
                                       tn_buffer **out_buffer, tn_storage **out_storage);

/* Holds the storage of every argument and deletes the donated ones, or fails and changes nothing. It fails rather than
 * donate anything to work that has a failed argument. With NULL for `out_storages`, it only checks. */
TN_MUST_USE tn_status tn_buffer_claim_arguments(tn_client_device *device, tn_buffer *const *arguments,
                                                const bool *donated, int count, tn_error *err,
                                                tn_storage **out_storages);

/* Undoes the donation of a buffer whose value the work never touched. */
void tn_buffer_restore(tn_buffer *buffer, tn_storage *storage);

#endif
