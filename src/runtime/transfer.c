/* The part of buffer.h that moves values: to and from the host, within a device, and between devices. Each move is a
 * task on a device's queue, except for filling memory that is the host's own, and for reads that would wait there.
 *
 * Hosts make these calls with their locks held, Python's among them, so none waits behind a task that may stall. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/thread.h"
#include "runtime/buffer.h"
#include "runtime/queue/fork.h"
#include "runtime/strided.h"

/* Each kind of move uses some of these fields, and all are released alike. */
typedef struct {
  tn_task task;
  tn_storage *from, *to;
  int64_t offset_bytes, size_bytes;
  void *host;    /* where the dense bytes are, or go */
  void *staging; /* `host`, if the task owns it */

  /* Where a download that is not row-major ends up. */
  void *strided;
  tn_type type;
  int64_t extents_and_strides[];
} transfer;

static void release_transfer(tn_task *task) {
  transfer *move = (transfer *)task;
  free(move->staging);
  tn_storage_release(move->from);
  tn_storage_release(move->to);
}

/* For a transfer that was never submitted. */
static void discard(transfer *move) {
  release_transfer(&move->task);
  tn_event_release(move->task.done);
  free(move);
}

static tn_status create_transfer(tn_status (*run)(tn_task *, tn_error *), int64_t size_bytes, int strided_rank,
                                 tn_error *err, transfer **out_move) {
  transfer *move = calloc(1, sizeof *move + 2 * (size_t)strided_rank * sizeof(int64_t));
  if (!move) return TN_FAIL_HOST_MEMORY(err);
  move->task = (tn_task){.run = run, .release = release_transfer, .is_brief = size_bytes <= TN_BRIEF_BYTES};
  move->size_bytes = size_bytes;
  tn_status status = tn_event_create(err, &move->task.done);
  if (status != TN_OK) free(move);
  *out_move = status == TN_OK ? move : NULL;
  return status;
}

static tn_status add_staging(transfer *move, tn_error *err) {
  move->host = move->staging = malloc((size_t)move->size_bytes + 1); /* never 0, which may yield NULL */
  if (move->staging) return TN_OK;
  return TN_FAIL(err, TN_RESOURCE_EXHAUSTED, "out of host memory to stage %" PRId64 " bytes", move->size_bytes);
}

/* A transfer that fills a new buffer. */
static tn_status create_fill(tn_status (*run)(tn_task *, tn_error *), tn_client_device *device, tn_type type,
                             tn_error *err, transfer **out_move, tn_buffer **out_buffer) {
  transfer *move;
  TN_TRY(create_transfer(run, tn_type_bytes(type), 0, err, &move));
  tn_status status = tn_buffer_create(device, type, move->task.done, err, out_buffer, &move->to);
  if (status != TN_OK) discard(move);
  *out_move = status == TN_OK ? move : NULL;
  return status;
}

static tn_status traced(const transfer *move, const char *name, int64_t began_ns, tn_status status) {
  const tn_storage *storage = move->to ? move->to : move->from;
  tn_trace_add(tn_client_trace(storage->device->client),
               (tn_trace_event){"transfer", name, began_ns, .size_bytes = move->size_bytes});
  return status;
}

/* ---- Filling new buffers ---- */

static tn_status upload_to_device(const transfer *move, tn_error *err) {
  tn_client_device *device = move->to->device;
  tn_use to = {move->to->allocation, .writes = true};
  TN_TRY(tn_memory_pin(device->memory, &to, 1, err));
  tn_status status = device->hardware->ops->upload(device->hardware, to.span, move->host, move->size_bytes, err);
  tn_memory_unpin(device->memory, &to, 1);
  return status;
}

static tn_status run_upload(tn_task *task, tn_error *err) {
  transfer *move = (transfer *)task;
  int64_t began_ns = tn_now_ns();
  tn_status status =
      tn_allocation_is_oversize(move->to->allocation)
          ? tn_allocation_write(move->to->allocation, 0, move->size_bytes, tn_host_place(move->host), err)
          : upload_to_device(move, err);
  move->to->is_filled = status == TN_OK;
  return traced(move, "upload", began_ns, status);
}

static tn_status run_reservation(tn_task *task, tn_error *err) {
  tn_storage *storage = ((transfer *)task)->to;
  tn_use use = {storage->allocation, .writes = true};
  TN_TRY(tn_memory_pin(storage->device->memory, &use, 1, err));
  tn_memory_unpin(storage->device->memory, &use, 1);
  storage->is_filled = true;
  storage->is_mutable = true;
  return TN_OK;
}

static tn_status run_copy(tn_task *task, tn_error *err) {
  transfer *move = (transfer *)task;
  TN_TRY(tn_storage_check(move->from, err));
  return tn_storage_copy(move->to, move->from, move->size_bytes, err);
}

/* It waits for work that was submitted before it, so two queues can never wait for each other. */
static tn_status run_copy_across(tn_task *task, tn_error *err) {
  transfer *move = (transfer *)task;
  tn_client_device *device = move->to->device;
  tn_use to = {move->to->allocation, .writes = true};
  TN_TRY(tn_event_wait(move->from->written, err));
  if (tn_allocation_is_oversize(to.allocation))
    return tn_storage_copy_in_runs(move->to, move->from, move->size_bytes, err);
  TN_TRY(tn_memory_pin(device->memory, &to, 1, err));
  tn_status status = tn_allocation_settle(to.allocation, err);
  int64_t began_ns = tn_now_ns();
  if (status == TN_OK)
    status =
        tn_allocation_read(move->from->allocation, 0, move->size_bytes, (tn_place){device->hardware, to.span}, err);
  tn_memory_unpin(device->memory, &to, 1);
  move->to->is_filled = status == TN_OK;
  return traced(move, "copy between devices", began_ns, status);
}

/* When memory is short, the caller waits to see how the transfer fares, so that running out is its error. Returns
 * false, and leaves the transfer, if it cannot wait for that. */
static bool try_fill_in_turn(transfer *move, tn_error *err, tn_status *out_status) {
  tn_event *done = tn_event_retain(move->task.done);
  bool has_run = tn_queue_run_in_turn(move->to->device->queue, &move->task, TN_BEHIND_NO_STALL);
  *out_status = tn_event_check_memory(done, err);
  tn_event_release(done);
  return has_run;
}

/* Takes the transfer. */
static tn_status submit_fill(transfer *move, bool is_short, tn_error *err) {
  tn_status status = TN_OK;
  if (!is_short || !try_fill_in_turn(move, err, &status)) tn_queue_submit(move->to->device->queue, &move->task);
  return status;
}

typedef struct {
  tn_type type;
  const void *data;
  const int64_t *stride_bytes;
} host_tensor;

static void pack_in_place(tn_span span, void *context) {
  const host_tensor *from = context;
  if (tn_type_bytes(from->type) > 0)
    tn_strided_pack(from->type, (char *)span.region + span.offset_bytes, from->data, from->stride_bytes);
}

/* Takes the transfer. */
static tn_status start_upload(transfer *move, host_tensor from, tn_error *err) {
  tn_client_device *device = move->to->device;
  bool is_short = tn_client_foresee_shortage(device, 0);
  /* Memory that the CPU has freed is no longer in use, so there is no need to wait in line. */
  if (tn_is_host_memory(device) && tn_allocation_try_fill(move->to->allocation, pack_in_place, &from)) {
    move->to->is_filled = true;
    tn_event_finish(move->task.done, NULL);
    discard(move);
    return TN_OK;
  }
  /* Staging would take the caller as long as the upload does, unless the device has other work to finish first. */
  tn_status status;
  move->host = (void *)from.data;
  if (tn_strided_is_packed(from.type, from.stride_bytes)) {
    if (is_short && try_fill_in_turn(move, err, &status)) return status;
    if (tn_queue_is_quiet(device->queue) && tn_queue_try_run(device->queue, &move->task)) return TN_OK;
  }
  status = add_staging(move, err);
  if (status != TN_OK) {
    discard(move);
    return status;
  }
  tn_strided_pack(from.type, move->staging, from.data, from.stride_bytes);
  move->task.may_block = !move->task.is_brief || !tn_queue_is_quiet(device->queue);
  return submit_fill(move, is_short, err);
}

static tn_status keep_if_started(tn_status status, tn_buffer **buffer) {
  if (status == TN_OK) return TN_OK;
  tn_buffer_destroy(*buffer);
  *buffer = NULL;
  return status;
}

tn_status tn_buffer_from_host(tn_client_device *device, tn_type type, const void *data, const int64_t *stride_bytes,
                              tn_error *err, tn_buffer **out_buffer) {
  TN_TRY(tn_fork_check(err));
  TN_TRY(tn_strided_check_shape(type.shape.at, (size_t)type.shape.count, err));
  if (!data && tn_type_bytes(type) > 0) return TN_FAIL(err, TN_INVALID_ARGUMENT, "the host's data is a null pointer");
  transfer *move;
  TN_TRY(create_fill(run_upload, device, type, err, &move, out_buffer));
  return keep_if_started(start_upload(move, (host_tensor){type, data, stride_bytes}, err), out_buffer);
}

tn_status tn_buffer_reserve(tn_client_device *device, tn_type type, tn_error *err, tn_buffer **out_buffer) {
  transfer *move;
  TN_TRY(create_fill(run_reservation, device, type, err, &move, out_buffer));
  move->task.is_brief = move->task.needs_no_fence = true;
  return keep_if_started(submit_fill(move, tn_client_foresee_shortage(device, 0), err), out_buffer);
}

/* Takes the transfer. */
static tn_status start_copy(transfer *move, tn_buffer *source, tn_error *err) {
  tn_client_device *to = move->to->device;
  bool is_across = to != tn_buffer_device(source);
  tn_event *ready = NULL; /* asking for it hurries the source's queue */
  tn_status status = tn_buffer_hold(source, err, &move->from);
  if (status == TN_OK && is_across) status = tn_buffer_ready_event(source, err, &ready);
  move->task.may_stall = ready && !tn_event_is_finished(ready);
  tn_event_release(ready);
  if (status != TN_OK) {
    discard(move);
    return status;
  }
  move->task.needs_no_fence = is_across;
  move->task.may_block = is_across || (tn_is_host_memory(to) && !move->task.is_brief);
  bool source_may_stall = move->task.may_stall && tn_queue_may_stall(move->from->device->queue);
  return submit_fill(move, tn_client_foresee_shortage(to, 0) && !source_may_stall, err);
}

tn_status tn_buffer_copy(tn_buffer *buffer, tn_client_device *to, tn_error *err, tn_buffer **out_buffer) {
  TN_TRY(tn_fork_check(err));
  transfer *move;
  TN_TRY(create_fill(to == tn_buffer_device(buffer) ? run_copy : run_copy_across, to, tn_buffer_type(buffer), err,
                     &move, out_buffer));
  return keep_if_started(start_copy(move, buffer, err), out_buffer);
}

/* ---- Reading ---- */

/* A value that has spilled is read where it lies, so reading needs no room on the device. */
static tn_status run_download(tn_task *task, tn_error *err) {
  transfer *move = (transfer *)task;
  tn_device *hardware = move->from->device->hardware;
  TN_TRY(tn_storage_check(move->from, err));
  bool is_at_rest = tn_event_is_finished(move->from->written) && !move->from->is_mutable;
  if (!is_at_rest && hardware->ops->finish) TN_TRY(hardware->ops->finish(hardware, err));
  int64_t began_ns = tn_now_ns();
  tn_status status =
      tn_allocation_read(move->from->allocation, move->offset_bytes, move->size_bytes, tn_host_place(move->host), err);
  if (status == TN_OK && move->strided && move->size_bytes > 0) {
    tn_strided_unpack(move->type, move->strided, move->extents_and_strides + move->type.shape.count, move->host);
  }
  return traced(move, "download", began_ns, status);
}

static void read_finished_value(void *context, const tn_error *failure) {
  (void)failure; /* the task finds it again */
  transfer *move = context;
  tn_client_device *device = move->from->device;
  move->task.may_block = !move->task.is_brief || tn_device_has_one_channel(device->hardware);
  tn_queue_submit(device->reads, &move->task);
}

/* A read waits for the work that writes its value, and for no other. The device's own queue is the shortest way only if
 * little is in it, but is also where a callback's reads go, since it refuses those that would wait for the callback. */
static tn_status submit_download(transfer *move, tn_error *err) {
  tn_queue *queue = move->from->device->queue;
  bool is_quiet = tn_queue_is_quiet(queue);
  if (move->from->is_mutable || tn_queue_is_held(queue)) {
    move->task.may_block = !move->task.is_brief || !is_quiet;
    tn_queue_submit(queue, &move->task);
    return TN_OK;
  }
  if (is_quiet && move->task.is_brief && tn_queue_try_run(queue, &move->task)) return TN_OK;
  return tn_event_notify(move->from->written, read_finished_value, move, err);
}

/* Takes the transfer, whatever happens. */
static tn_status start_download(tn_buffer *buffer, transfer *move, tn_error *err, tn_event **out_done) {
  tn_event *done = tn_event_retain(move->task.done);
  move->task.needs_no_fence = true;
  tn_status status = tn_buffer_hold(buffer, err, &move->from);
  if (status == TN_OK && move->strided) status = add_staging(move, err);
  if (status == TN_OK) status = submit_download(move, err);
  if (status != TN_OK) {
    discard(move);
    tn_event_release(done);
    return status;
  }
  if (!tn_event_is_finished(done)) tn_queue_hurry(tn_buffer_device(buffer)->queue);
  *out_done = done;
  return TN_OK;
}

tn_status tn_buffer_bytes_to_host(tn_buffer *buffer, int64_t offset_bytes, int64_t size_bytes, void *data,
                                  tn_error *err, tn_event **out_done) {
  int64_t total_bytes = tn_type_bytes(tn_buffer_type(buffer));
  if (offset_bytes < 0 || size_bytes < 0 || size_bytes > total_bytes - offset_bytes) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT,
                   "cannot read %" PRId64 " bytes at offset %" PRId64 " of a buffer of %" PRId64 " bytes", size_bytes,
                   offset_bytes, total_bytes);
  }
  transfer *move;
  TN_TRY(create_transfer(run_download, size_bytes, 0, err, &move));
  move->offset_bytes = offset_bytes;
  move->host = data;
  return start_download(buffer, move, err, out_done);
}

tn_status tn_buffer_to_host(tn_buffer *buffer, void *data, const int64_t *stride_bytes, tn_error *err,
                            tn_event **out_done) {
  tn_type type = tn_buffer_type(buffer);
  if (!stride_bytes || tn_strided_is_dense(type, stride_bytes)) {
    return tn_buffer_bytes_to_host(buffer, 0, tn_type_bytes(type), data, err, out_done);
  }
  int rank = type.shape.count;
  transfer *move;
  TN_TRY(create_transfer(run_download, tn_type_bytes(type), rank, err, &move));
  memcpy(move->extents_and_strides, type.shape.at, (size_t)rank * sizeof(int64_t));
  memcpy(move->extents_and_strides + rank, stride_bytes, (size_t)rank * sizeof(int64_t));
  move->type = (tn_type){type.dtype, {move->extents_and_strides, rank}};
  move->strided = data;
  return start_download(buffer, move, err, out_done);
}

tn_status tn_buffer_read(tn_buffer *buffer, void *data, tn_error *err) {
  tn_event *done;
  TN_TRY(tn_buffer_to_host(buffer, data, NULL, err, &done));
  tn_status status = tn_event_wait(done, err);
  tn_event_release(done);
  return status;
}
