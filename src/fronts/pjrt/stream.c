/* PJRT's Stream extension, which orders another library's work on a GPU with ours. */
#include "fronts/pjrt/objects.h"

typedef struct {
  size_t struct_size;
  tn_pjrt_device *device;
  void *stream;
} get_stream_args;

typedef struct {
  size_t struct_size;
  void *stream;
  tn_buffer *buffer;
} wait_args;

struct tn_pjrt_stream_extension {
  TN_PJRT_EXTENSION_HEADER;
  tn_pjrt_error *(*get_stream)(get_stream_args *args);
  tn_pjrt_error *(*wait_stream)(wait_args *args);
};

/* A producer makes this stream wait for its array. It is the device's own, so all our later work follows. */
static tn_pjrt_error *get_stream(get_stream_args *args) {
  static const tn_error no_stream = {TN_UNIMPLEMENTED, "only a local CUDA or HIP device has a stream to share"};
  args->stream = args->device->runtime ? args->device->runtime->hardware->native_stream : NULL;
  return args->stream ? NULL : tn_pjrt_error_create(&no_stream);
}

/* A value that is there is there for every stream. */
static tn_pjrt_error *wait_stream(wait_args *args) {
  tn_error err;
  return tn_buffer_wait(args->buffer, &err) == TN_OK ? NULL : tn_pjrt_error_create(&err);
}

const struct tn_pjrt_stream_extension tn_pjrt_stream_extension = {.struct_size = sizeof tn_pjrt_stream_extension,
                                                                  .type = TN_PJRT_STREAM_EXTENSION,
                                                                  .next = &tn_pjrt_layouts_extension,
                                                                  .get_stream = get_stream,
                                                                  .wait_stream = wait_stream};
