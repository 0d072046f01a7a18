/* A buffer is a type and a reference to storage. transfer.c has the functions that move its value. */
#include "runtime/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/queue/fork.h"
#include "runtime/turn.h"

struct tn_buffer {
  tn_client_device *device;
  tn_storage *_Atomic storage; /* NULL once it is deleted; changes only under the device's buffer lock */
  int position;                /* in the call whose arguments are being claimed, under the same lock */
  int pin_count;               /* likewise */
  tn_storage *pinned;          /* a further reference, while there are pins */
  int fixed_count;             /* likewise: how often that storage has been pinned in memory, for its address */
  uintptr_t loan_address;
  void *front;
  tn_type type;
  int64_t extents[];
};

/* Retains the storage. */
static tn_status create_handle(tn_storage *storage, tn_type type, tn_error *err, tn_buffer **out_buffer) {
  size_t shape_bytes = (size_t)type.shape.count * sizeof(int64_t);
  tn_buffer *buffer = malloc(sizeof *buffer + shape_bytes);
  if (!buffer) return TN_FAIL_HOST_MEMORY(err);
  *buffer = (tn_buffer){.device = storage->device, .storage = tn_storage_retain(storage)};
  buffer->type = (tn_type){type.dtype, {buffer->extents, type.shape.count}};
  if (shape_bytes > 0) memcpy(buffer->extents, type.shape.at, shape_bytes);
  tn_client_retain(storage->device->client);
  *out_buffer = buffer;
  return TN_OK;
}

tn_status tn_buffer_create(tn_client_device *device, tn_type type, tn_event *written, tn_error *err,
                           tn_buffer **out_buffer, tn_storage **out_storage) {
  tn_storage *storage;
  TN_TRY(tn_storage_create(device, tn_type_bytes(type), written, err, &storage));
  tn_status status = create_handle(storage, type, err, out_buffer);
  if (status != TN_OK) tn_storage_release(storage);
  *out_storage = status == TN_OK ? storage : NULL;
  return status;
}

tn_status tn_buffer_from_address(tn_client_device *device, tn_type type, tn_loan loan, tn_error *err,
                                 tn_buffer **out_buffer) {
  tn_event *written;
  TN_TRY(tn_event_create(err, &written));
  tn_event_finish(written, NULL);
  tn_buffer *buffer = NULL;
  tn_storage *storage = NULL;
  tn_status status = tn_buffer_create(device, type, written, err, &buffer, &storage);
  if (status == TN_OK) status = tn_storage_borrow(storage, loan, tn_type_bytes(type), err);
  if (status == TN_OK) buffer->loan_address = (uintptr_t)loan.address;
  if (status != TN_OK) tn_buffer_destroy(buffer);
  tn_storage_release(storage);
  tn_event_release(written);
  *out_buffer = status == TN_OK ? buffer : NULL;
  return status;
}

void tn_buffer_delete(tn_buffer *buffer) {
  if (tn_fork_failure()) return;
  pthread_mutex_lock(&buffer->device->buffer_lock);
  tn_storage *storage = atomic_exchange(&buffer->storage, NULL);
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  tn_storage_release(storage);
}

static void release_pinned(tn_storage *storage, int fixed_count) {
  for (int i = 0; i < fixed_count; i++)
    tn_memory_unpin(storage->device->memory, &(tn_use){.allocation = storage->allocation}, 1);
  tn_storage_release(storage);
}

void tn_buffer_destroy(tn_buffer *buffer) {
  if (!buffer || tn_fork_failure()) return;
  tn_storage_release(buffer->storage);
  release_pinned(buffer->pinned, buffer->fixed_count);
  tn_client_release(buffer->device->client);
  free(buffer->front);
  free(buffer);
}

bool tn_buffer_is_deleted(const tn_buffer *buffer) { return !buffer->storage; }
tn_type tn_buffer_type(const tn_buffer *buffer) { return buffer->type; }
tn_client_device *tn_buffer_device(const tn_buffer *buffer) { return buffer->device; }
uintptr_t tn_buffer_loan_address(const tn_buffer *buffer) { return buffer->loan_address; }

void tn_buffer_set_front(tn_buffer *buffer, void *front) { buffer->front = front; }
const void *tn_buffer_front(const tn_buffer *buffer) { return buffer->front; }

/* For the child of a fork, where nothing moves or is freed any more. */
static tn_status find_inherited(const tn_buffer *buffer, tn_error *err, void **out_address) {
  const tn_storage *storage = buffer->storage;
  tn_span span;
  if (!storage || !tn_is_host_memory(buffer->device) || tn_event_failure(storage->written) ||
      !tn_allocation_peek(storage->allocation, &span)) {
    *err = *tn_fork_failure();
    return TN_FAILED_PRECONDITION;
  }
  if (out_address) *out_address = tn_span_address(span);
  return TN_OK;
}

bool tn_buffer_is_shared(tn_buffer *buffer) {
  pthread_mutex_lock(&buffer->device->buffer_lock);
  bool is_shared = buffer->storage && buffer->storage->is_shared;
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  return is_shared;
}

void tn_buffer_make_mutable(tn_buffer *buffer) {
  pthread_mutex_lock(&buffer->device->buffer_lock);
  if (buffer->storage) buffer->storage->is_mutable = true;
  pthread_mutex_unlock(&buffer->device->buffer_lock);
}

tn_status tn_buffer_hold(tn_buffer *buffer, tn_error *err, tn_storage **out_storage) {
  TN_TRY(tn_fork_check(err));
  pthread_mutex_lock(&buffer->device->buffer_lock);
  tn_storage *storage = buffer->storage;
  if (storage) tn_storage_retain(storage);
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  if (!storage) return TN_FAIL(err, TN_INVALID_ARGUMENT, "the buffer has been deleted or donated");
  *out_storage = storage;
  return TN_OK;
}

tn_status tn_buffer_alias(tn_buffer *buffer, tn_error *err, tn_buffer **out_alias) {
  tn_storage *storage;
  TN_TRY(tn_buffer_hold(buffer, err, &storage));
  storage->is_mutable = true;
  tn_status status = create_handle(storage, buffer->type, err, out_alias);
  tn_storage_release(storage);
  return status;
}

typedef struct {
  tn_storage *to;
  const tn_buffer *from;
} assignment;

static tn_status copy_in_turn(void *context, tn_error *err) {
  const assignment *a = context;
  TN_TRY(tn_storage_check(a->from->storage, err));
  tn_status status = tn_storage_copy(a->to, a->from->storage, tn_type_bytes(a->from->type), err);
  a->to->is_filled = true; /* a copy that fails leaves it as it was */
  return status;
}

tn_status tn_buffer_assign(tn_buffer *to, tn_buffer *from, tn_error *err) {
  pthread_mutex_lock(&to->device->buffer_lock);
  tn_storage *old = to->storage, *shared = old && old->is_shared ? tn_storage_retain(old) : NULL;
  if (!shared) to->storage = atomic_exchange(&from->storage, old);
  pthread_mutex_unlock(&to->device->buffer_lock);
  tn_status status =
      shared ? tn_turn_take(to->device, TN_OWN_STREAM, copy_in_turn, &(assignment){shared, from}, err) : TN_OK;
  tn_storage_release(shared);
  return status;
}

tn_status tn_buffer_ready_event(tn_buffer *buffer, tn_error *err, tn_event **out_event) {
  if (tn_fork_failure()) {
    TN_TRY(find_inherited(buffer, err, NULL));
    *out_event = buffer->storage->written; /* nothing is released there */
    return TN_OK;
  }
  tn_storage *storage;
  TN_TRY(tn_buffer_hold(buffer, err, &storage));
  bool would_hang = tn_queue_is_held(buffer->device->queue) && !tn_event_is_finished(storage->written);
  tn_status status = would_hang ? tn_storage_check(storage, err) : TN_OK;
  if (status == TN_OK) *out_event = tn_event_retain(storage->written);
  tn_storage_release(storage);
  TN_TRY(status);
  if (!tn_event_is_finished(*out_event)) tn_queue_hurry(buffer->device->queue);
  return TN_OK;
}

tn_status tn_buffer_wait(tn_buffer *buffer, tn_error *err) {
  tn_event *ready;
  TN_TRY(tn_buffer_ready_event(buffer, err, &ready));
  tn_status status = tn_event_wait(ready, err);
  tn_event_release(ready);
  return status;
}

tn_status tn_buffer_pin(tn_buffer *buffer, tn_error *err) {
  if (tn_fork_failure()) return find_inherited(buffer, err, NULL);
  tn_storage *storage;
  TN_TRY(tn_buffer_hold(buffer, err, &storage));
  pthread_mutex_lock(&buffer->device->buffer_lock);
  bool is_first = buffer->pin_count++ == 0;
  buffer->pinned = storage;
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  if (!is_first) tn_storage_release(storage);
  return TN_OK;
}

tn_status tn_buffer_unpin(tn_buffer *buffer, tn_error *err) {
  if (tn_fork_failure()) return TN_OK;
  pthread_mutex_lock(&buffer->device->buffer_lock);
  tn_storage *storage = buffer->pinned;
  bool is_last = storage && --buffer->pin_count == 0;
  int fixed_count = buffer->fixed_count;
  if (is_last) {
    buffer->pinned = NULL;
    buffer->fixed_count = 0;
  }
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  if (is_last) release_pinned(storage, fixed_count);
  return storage ? TN_OK : TN_FAIL(err, TN_FAILED_PRECONDITION, "the buffer has no external reference to give up");
}

/* A place that is promised to a value that is not there yet is kept for good. */
static tn_status locate(tn_buffer *buffer, tn_storage *storage, bool is_promise, tn_error *err, void **out_address) {
  pthread_mutex_lock(&buffer->device->buffer_lock);
  if (is_promise) storage->is_shared = true;
  tn_use use = {.allocation = storage->allocation};
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  TN_TRY(tn_memory_pin(buffer->device->memory, &use, 1, err));
  *out_address = tn_span_address(use.span);
  if (is_promise) return TN_OK;
  pthread_mutex_lock(&buffer->device->buffer_lock);
  bool stays = buffer->pinned == storage;
  buffer->fixed_count += stays;
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  if (!stays) tn_memory_unpin(buffer->device->memory, &use, 1);
  return TN_OK;
}

typedef struct {
  tn_buffer *buffer;
  tn_storage *storage;
  void **out_address;
} location;

/* Its place is kept for good, since nothing says when the vendor's code is done with it. */
static tn_status locate_in_turn(void *context, tn_error *err) {
  const location *job = context;
  TN_TRY(tn_storage_check(job->storage, err));
  return locate(job->buffer, job->storage, true, err, job->out_address);
}

/* Hosts hold a lock that callbacks need, so this must not wait behind one. */
static tn_status locate_on_card(location *job, tn_error *err) {
  tn_client_device *device = job->buffer->device;
  if (tn_queue_may_stall(device->queue) && !tn_queue_is_held(device->queue)) {
    return TN_FAIL(err, TN_FAILED_PRECONDITION,
                   "a buffer on a GPU gets its address only after earlier callbacks; wait for their programs first");
  }
  TN_TRY(tn_turn_take(device, TN_OWN_STREAM, locate_in_turn, job, err));
  return tn_buffer_wait(job->buffer, err);
}

static tn_status locate_on_host(const location *job, tn_error *err) {
  tn_queue *queue = job->buffer->device->queue;
  bool is_promise =
      !tn_event_is_finished(job->storage->written) && !tn_queue_is_held(queue) && tn_queue_may_stall(queue);
  if (!is_promise) TN_TRY(tn_buffer_wait(job->buffer, err));
  return locate(job->buffer, job->storage, is_promise, err, job->out_address);
}

tn_status tn_buffer_address(tn_buffer *buffer, tn_error *err, void **out_address) {
  if (tn_fork_failure()) return find_inherited(buffer, err, out_address);
  TN_TRY(tn_check_has_addresses(buffer->device, err));
  location job = {.buffer = buffer, .out_address = out_address};
  TN_TRY(tn_buffer_hold(buffer, err, &job.storage));
  tn_status status = tn_is_host_memory(buffer->device) ? locate_on_host(&job, err) : locate_on_card(&job, err);
  tn_storage_release(job.storage);
  return status;
}

static tn_status check_claims(tn_buffer *const *arguments, const bool *donated, int count, tn_error *err) {
  bool donates = false;
  for (int i = 0; i < count; i++) {
    arguments[i]->position = i;
    donates |= donated[i];
  }
  for (int i = 0; i < count; i++) {
    int last = arguments[i]->position;
    if (!arguments[i]->storage) {
      return TN_FAIL(err, TN_INVALID_ARGUMENT, "argument %d has been deleted or donated; expected a live buffer", i);
    }
    const tn_storage *storage = arguments[i]->storage;
    if (donates && tn_event_failure(storage->written)) return tn_storage_check(storage, err);
    if (last != i && (donated[i] || donated[last])) {
      return TN_FAIL(err, TN_INVALID_ARGUMENT,
                     "arguments %d and %d are the same buffer, and argument %d is donated; pass a copy for one of them",
                     i, last, donated[i] ? i : last);
    }
  }
  return TN_OK;
}

tn_status tn_buffer_claim_arguments(tn_client_device *device, tn_buffer *const *arguments, const bool *donated,
                                    int count, tn_error *err, tn_storage **out_storages) {
  pthread_mutex_lock(&device->buffer_lock);
  tn_status status = check_claims(arguments, donated, count, err);
  for (int i = 0; status == TN_OK && out_storages && i < count; i++) {
    tn_buffer *buffer = arguments[i];
    out_storages[i] = donated[i] ? atomic_exchange(&buffer->storage, NULL) : tn_storage_retain(buffer->storage);
  }
  pthread_mutex_unlock(&device->buffer_lock);
  return status;
}

void tn_buffer_restore(tn_buffer *buffer, tn_storage *storage) {
  pthread_mutex_lock(&buffer->device->buffer_lock);
  buffer->storage = tn_storage_retain(storage);
  pthread_mutex_unlock(&buffer->device->buffer_lock);
}
