/* The operations of a card: regions, launches, copies, fences and recordings.
 *
 * A region is its device address, and a recording is an instantiated graph. */
#include <stdlib.h>

#include "base/os/thread.h"
#include "gpu/drivers/native/device.h"

static tn_native_address address_of(tn_span span) {
  return (uintptr_t)span.region + (tn_native_address)span.offset_bytes;
}

/* ---- Streams ---- */

static tn_native_stream working_stream(const tn_native_device *device) {
  return device->recording ? device->recorder : device->has_adopted ? device->adopted : device->stream;
}

/* Makes the device current, and has whatever now goes on `stream` follow all our earlier work. */
static tn_status enter_stream(tn_native_device *device, tn_native_stream stream, tn_error *err) {
  TN_TRY(tn_native_enter(device, err));
  if (device->recording && stream == device->recorder) return TN_OK;
  if (device->is_handed_over && stream != device->latest && !device->runtime->events_outlive_streams) {
    device->latest = device->stream; /* which has followed it already */
    device->is_handed_over = false;
  }
  tn_status status = TN_OK;
  if (stream != device->latest || device->is_handed_over) {
    if (!device->is_handed_over)
      status = TN_NATIVE_CALL(device->api, err, record_event, device->handover, device->latest);
    if (status == TN_OK) status = TN_NATIVE_CALL(device->api, err, follow_event, stream, device->handover, 0);
  }
  if (status != TN_OK) return tn_native_leave(device, status);
  device->latest = stream;
  device->is_handed_over = false;
  return TN_OK;
}

static void set_adoption(tn_native_device *device, bool has_adopted, tn_native_stream stream) {
  pthread_mutex_lock(&device->adoption_lock);
  device->has_adopted = has_adopted;
  device->adopted = stream;
  pthread_mutex_unlock(&device->adoption_lock);
}

/* The switch is made at once, so that our own stream follows the caller's work even if nothing is launched. */
static tn_status adopt_stream(tn_device *base, void *native, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  TN_TRY(enter_stream(device, native, err));
  set_adoption(device, true, native);
  return tn_native_leave(device, TN_OK);
}

/* Where an event is of no use once its stream is gone, our own stream follows it while that is sure to exist. */
static tn_status hand_over(tn_native_device *device, tn_error *err) {
  TN_TRY(TN_NATIVE_CALL(device->api, err, record_event, device->handover, device->adopted));
  if (device->runtime->events_outlive_streams) return TN_OK;
  return TN_NATIVE_CALL(device->api, err, follow_event, device->stream, device->handover, 0);
}

static tn_status return_stream(tn_device *base, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  tn_status status = enter_stream(device, device->adopted, err);
  if (status == TN_OK) status = tn_native_leave(device, hand_over(device, err));
  device->is_handed_over = true; /* even so, since the stream must not be used again */
  set_adoption(device, false, NULL);
  return status;
}

static tn_status lend_stream(tn_device *base, tn_stream_borrower *body, void *context, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  TN_TRY(enter_stream(device, working_stream(device), err));
  return tn_native_leave(device, body(context, working_stream(device), err));
}

tn_status tn_native_await(tn_native_device *device, tn_error *err) {
  pthread_mutex_lock(&device->adoption_lock);
  tn_status status = device->has_adopted ? TN_NATIVE_CALL(device->api, err, await_stream, device->adopted) : TN_OK;
  pthread_mutex_unlock(&device->adoption_lock);
  TN_TRY(status);
  if (device->runtime->events_outlive_streams) TN_TRY(TN_NATIVE_CALL(device->api, err, await_event, device->handover));
  return TN_NATIVE_CALL(device->api, err, await_stream, device->stream);
}

/* ---- Regions ---- */

static tn_status allocate_region(tn_device *base, int64_t size_bytes, tn_error *err, tn_region **out_region) {
  const tn_native_device *device = (tn_native_device *)base;
  TN_TRY(tn_native_enter(device, err));
  tn_native_address address = 0;
  tn_status status = TN_NATIVE_CALL(device->api, err, allocate, &address, (size_t)size_bytes);
  *out_region = tn_native_pointer(address);
  return tn_native_leave(device, status);
}

static void free_region(tn_device *base, tn_region *region, int64_t size_bytes) {
  (void)size_bytes;
  tn_native_device *device = (tn_native_device *)base;
  tn_error ignored;
  if (tn_native_enter(device, &ignored) != TN_OK) return;
  tn_native_await(device, &ignored);
  device->api->deallocate((uintptr_t)region);
  tn_native_leave(device, TN_OK);
}

static tn_status measure_free(tn_device *base, tn_error *err, int64_t *out_free_bytes) {
  const tn_native_device *device = (tn_native_device *)base;
  TN_TRY(tn_native_enter(device, err));
  size_t free_bytes = 0, total_bytes;
  tn_status status = TN_NATIVE_CALL(device->api, err, measure_memory, &free_bytes, &total_bytes);
  *out_free_bytes = (int64_t)free_bytes;
  return tn_native_leave(device, status);
}

/* ---- Launches ---- */

static tn_status enqueue_kernel(tn_native_device *device, const tn_gpu_code *code, tn_native_function *function,
                                const tn_span *buffers, tn_error *err) {
  int count = code->base.buffer_count;
  if (count > TN_NATIVE_MAX_BUFFERS)
    return TN_FAIL(err, TN_UNIMPLEMENTED, "%d buffers are more than one launch can have", count);
  for (int i = 0; i < count; i++) {
    device->addresses[i] = address_of(buffers[i]);
    device->parameters[i] = &device->addresses[i];
  }
  device->parameters[count] = (void *)code->sizes;
  return device->vendor->launch(device, code, function, working_stream(device), err);
}

static tn_status launch(tn_device *base, const tn_code *code, tn_function *function, const tn_span *buffers,
                        tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  const tn_gpu_code *gpu_code = (const tn_gpu_code *)code;
  if (gpu_code->group_count == 0) return TN_OK;
  TN_TRY(enter_stream(device, working_stream(device), err));
  tn_status status = enqueue_kernel(device, gpu_code, function->handle, buffers, err);
  if (status != TN_OK) tn_error_prefix(err, "cannot launch the kernel %s: ", code->name);
  return tn_native_leave(device, status);
}

/* ---- Copies ---- */

static tn_status copy(tn_device *base, tn_span to, tn_span from, int64_t size_bytes, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  if (size_bytes == 0) return TN_OK;
  TN_TRY(enter_stream(device, working_stream(device), err));
  return tn_native_leave(device, TN_NATIVE_CALL(device->api, err, copy, address_of(to), address_of(from),
                                                (size_t)size_bytes, working_stream(device)));
}

static tn_status upload(tn_device *base, tn_span to, const void *from, int64_t size_bytes, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  TN_TRY(enter_stream(device, device->stream, err));
  return tn_native_leave(device, tn_native_ring_upload(&device->ring, address_of(to), from, size_bytes, err));
}

static tn_status download(tn_device *base, void *to, tn_span from, int64_t size_bytes, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  if (size_bytes == 0) return TN_OK;
  TN_TRY(enter_stream(device, device->stream, err));
  return tn_native_leave(device, tn_native_ring_download(&device->ring, to, address_of(from), size_bytes, err));
}

/* ---- Copies beside the stream ---- */

static tn_status enter_side(tn_native_device *device, tn_error *err) {
  TN_TRY(tn_native_enter(device, err));
  pthread_mutex_lock(&device->side_lock);
  return TN_OK;
}

/* Waits even after a failure, so that the memory is at rest again. */
static tn_status leave_side(tn_native_device *device, tn_status status, tn_error *err) {
  if (status == TN_OK) {
    status = TN_NATIVE_CALL(device->api, err, await_stream, device->side_ring.stream);
  } else {
    device->api->await_stream(device->side_ring.stream);
  }
  pthread_mutex_unlock(&device->side_lock);
  return tn_native_leave(device, status);
}

static tn_status write_at_rest(tn_device *base, tn_span to, const void *from, int64_t size_bytes, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  TN_TRY(enter_side(device, err));
  return leave_side(device, tn_native_ring_upload(&device->side_ring, address_of(to), from, size_bytes, err), err);
}

static tn_status read_at_rest(tn_device *base, void *to, tn_span from, int64_t size_bytes, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  TN_TRY(enter_side(device, err));
  return leave_side(device, tn_native_ring_download(&device->side_ring, to, address_of(from), size_bytes, err), err);
}

static tn_status copy_at_rest(tn_device *base, tn_span to, tn_device *source, tn_span from, int64_t size_bytes,
                              tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  TN_TRY(enter_side(device, err));
  const tn_native_device *other = (tn_native_device *)source;
  size_t count = (size_t)size_bytes;
  /* Within one H100, the driver's copy between cards ran at only 8.5 GB/s. */
  tn_status status =
      other->handle == device->handle
          ? TN_NATIVE_CALL(device->api, err, copy, address_of(to), address_of(from), count, device->side_ring.stream)
          : device->vendor->copy_from_peer(device, address_of(to), other, address_of(from), count, err);
  return leave_side(device, status, err);
}

/* ---- Fences ---- */

static void keep_fence(tn_native_device *device, tn_native_fence *fence) {
  pthread_mutex_lock(&device->fence_lock);
  fence->next_spare = device->spare_fences;
  device->spare_fences = fence;
  pthread_mutex_unlock(&device->fence_lock);
}

static tn_native_fence *take_fence(tn_native_device *device) {
  pthread_mutex_lock(&device->fence_lock);
  tn_native_fence *fence = device->spare_fences;
  if (fence) device->spare_fences = fence->next_spare;
  pthread_mutex_unlock(&device->fence_lock);
  return fence ? fence : calloc(1, sizeof *fence);
}

static tn_status record_fence(tn_native_device *device, tn_native_fence *fence, tn_error *err) {
  TN_TRY(enter_stream(device, device->stream, err));
  tn_status status =
      fence->event ? TN_OK : TN_NATIVE_CALL(device->api, err, create_event, &fence->event, TN_NATIVE_UNTIMED);
  if (status == TN_OK) status = TN_NATIVE_CALL(device->api, err, record_event, fence->event, device->stream);
  return tn_native_leave(device, status);
}

static tn_status add_fence(tn_device *base, tn_error *err, tn_fence **out_fence) {
  tn_native_device *device = (tn_native_device *)base;
  *out_fence = NULL;
  tn_native_fence *fence = take_fence(device);
  if (!fence) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = record_fence(device, fence, err);
  if (status == TN_OK) {
    *out_fence = (tn_fence *)fence;
  } else {
    keep_fence(device, fence);
  }
  return status;
}

static tn_status wait_fence(tn_device *base, tn_fence *fence, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  tn_native_fence *ours = (tn_native_fence *)fence;
  tn_status status = tn_native_enter(device, err);
  if (status == TN_OK) status = tn_native_leave(device, TN_NATIVE_CALL(device->api, err, await_event, ours->event));
  keep_fence(device, ours);
  if (status != TN_OK) tn_error_prefix(err, "work on %s failed: ", base->name);
  return status;
}

static tn_status finish(tn_device *base, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  tn_status status = tn_native_enter(device, err);
  if (status == TN_OK) status = tn_native_leave(device, tn_native_await(device, err));
  if (status != TN_OK) tn_error_prefix(err, "work on %s failed: ", base->name);
  return status;
}

/* ---- Recordings ---- */

/* The relaxed mode forbids no thread to allocate, load or wait meanwhile, and lets any thread end the capture. */
static tn_status begin_recording(tn_device *base, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  TN_TRY(tn_native_enter(device, err));
  tn_status status = TN_NATIVE_CALL(device->api, err, begin_capture, device->recorder, TN_NATIVE_RELAXED_CAPTURE);
  device->recording = status == TN_OK;
  return tn_native_leave(device, status);
}

typedef struct {
  tn_native_device *device;
  tn_native_graph graph;
  tn_native_instance instance;
} capture;

/* Walks a graph of any length in the driver's code, so it gets a large stack. */
static tn_status instantiate(void *context, tn_error *err) {
  capture *c = context;
  TN_TRY(tn_native_enter(c->device, err));
  return tn_native_leave(c->device, TN_NATIVE_CALL(c->device->api, err, instantiate, &c->instance, c->graph, 0));
}

static tn_status end_recording(tn_device *base, tn_error *err, tn_recording **out_recording) {
  tn_native_device *device = (tn_native_device *)base;
  capture c = {.device = device};
  device->recording = false;
  *out_recording = NULL;
  TN_TRY(tn_native_enter(device, err));
  tn_status status = TN_NATIVE_CALL(device->api, err, end_capture, device->recorder, &c.graph);
  if (status == TN_OK) status = tn_thread_call(instantiate, &c, err);
  if (c.graph) device->api->destroy_graph(c.graph);
  if (status == TN_OK) *out_recording = (tn_recording *)c.instance;
  return tn_native_leave(device, status);
}

static tn_status replay(tn_device *base, tn_recording *recording, tn_error *err) {
  tn_native_device *device = (tn_native_device *)base;
  TN_TRY(enter_stream(device, working_stream(device), err));
  return tn_native_leave(
      device, TN_NATIVE_CALL(device->api, err, launch_instance, (tn_native_instance)recording, working_stream(device)));
}

static void destroy_recording(tn_device *base, tn_recording *recording) {
  tn_native_device *device = (tn_native_device *)base;
  tn_error ignored;
  if (!recording || tn_native_enter(device, &ignored) != TN_OK) return;
  if (!device->runtime->keeps_graphs) tn_native_await(device, &ignored);
  device->api->destroy_instance((tn_native_instance)recording);
  tn_native_leave(device, TN_OK);
}

tn_device_ops tn_native_ops(const tn_native_runtime *runtime) {
  tn_device_ops ops = {
      .allocate_region = allocate_region,
      .free_region = free_region,
      .measure_free = measure_free,
      .load = tn_functions_load,
      .unload = tn_function_unload,
      .launch = launch,
      .copy = copy,
      .upload = upload,
      .download = download,
      .write_at_rest = write_at_rest,
      .read_at_rest = read_at_rest,
      .copy_at_rest = copy_at_rest,
      .add_fence = add_fence,
      .wait_fence = wait_fence,
      .finish = finish,
      .adopt_stream = adopt_stream,
      .return_stream = return_stream,
      .lend_stream = lend_stream,
  };
  if (runtime->has_graphs) {
    ops.begin_recording = begin_recording;
    ops.end_recording = end_recording;
    ops.replay = replay;
    ops.destroy_recording = destroy_recording;
  }
  return ops;
}
