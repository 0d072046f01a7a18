/* The back-end interface: one device, its memory regions and its one stream.
 *
 * Work on the stream runs in order. On a GPU a call only enqueues it; on the CPU it is done when the call returns.
 * Stream calls come from one thread at a time, though not always the same one. The rest are thread-safe. */
#ifndef TN_DEVICE_DEVICE_H
#define TN_DEVICE_DEVICE_H

#include "base/settings.h"
#include "kernel/target.h"

typedef struct tn_device tn_device;
typedef struct tn_region tn_region;       /* memory from the driver; on the CPU, its address */
typedef struct tn_fence tn_fence;         /* a point on the stream */
typedef struct tn_function tn_function;   /* loaded code */
typedef struct tn_functions tn_functions; /* all that a device has loaded */
typedef struct tn_recording tn_recording; /* launches and copies that can be replayed as one */

/* Our buffers start at a multiple of the first. A GPU's kernels need a multiple of the second, and the CPU's only that
 * of an element. No kernel changes a byte past a buffer's end. */
enum { TN_BUFFER_ALIGN_BYTES = 256, TN_GPU_ALIGN_BYTES = 16 };

typedef struct {
  tn_region *region;
  int64_t offset_bytes;
} tn_span;

/* On the back ends whose regions are addresses, which are all but OpenCL. */
static inline tn_span tn_span_at_address(uintptr_t address) {
  return (tn_span){(tn_region *)address, 0}; /* NOLINT(performance-no-int-to-ptr) */
}

static inline char *tn_span_address(tn_span span) {
  return span.region ? (char *)span.region + span.offset_bytes : NULL;
}

/* What a generator makes of one kernel: the first member of tn_cpu_code or tn_gpu_code. It needs no device. */
typedef struct {
  const char *name;
  int buffer_count;
  const char *source;   /* for the back end's compiler; NULL if it is only ever interpreted */
  int64_t compile_cost; /* a guess, of use only beside another kernel's */
} tn_code;

typedef tn_status tn_stream_borrower(void *context, void *native, tn_error *err);

typedef struct {
  void (*destroy)(tn_device *device);

  /* Freeing a region waits for the work that is already on the stream. */
  tn_status (*allocate_region)(tn_device *device, int64_t size_bytes, tn_error *err, tn_region **out_region);
  void (*free_region)(tn_device *device, tn_region *region, int64_t size_bytes);

  /* Gives the memory behind part of a region back, until it is next written. NULL if the driver cannot. */
  void (*discard)(tn_device *device, tn_span span, int64_t size_bytes);

  /* What the driver could still give anyone. NULL if it cannot say. */
  tn_status (*measure_free)(tn_device *device, tn_error *err, int64_t *out_free_bytes);

  /* Compiles what is not cached, in parallel. Either every function is loaded or none is. */
  tn_status (*load)(tn_device *device, const tn_code *const *codes, size_t count, tn_error *err,
                    tn_function **out_functions);
  void (*unload)(tn_device *device, tn_function *function); /* launches of it may still be on the stream */

  /* On the stream. `upload` has read the host's bytes when it returns, and `download` has written them. */
  tn_status (*launch)(tn_device *device, const tn_code *code, tn_function *function, const tn_span *buffers,
                      tn_error *err);
  tn_status (*copy)(tn_device *device, tn_span to, tn_span from, int64_t size_bytes, tn_error *err);
  tn_status (*upload)(tn_device *device, tn_span to, const void *from, int64_t size_bytes, tn_error *err);
  tn_status (*download)(tn_device *device, void *to, tn_span from, int64_t size_bytes, tn_error *err);

  /* Beside the stream, on memory that is at rest: no work on any stream writes it, nor reads what is to be written.
   * They are done when they return. The CPU needs none, and the last, which is between two devices of one driver, is
   * optional. */
  tn_status (*write_at_rest)(tn_device *device, tn_span to, const void *from, int64_t size_bytes, tn_error *err);
  tn_status (*read_at_rest)(tn_device *device, void *to, tn_span from, int64_t size_bytes, tn_error *err);
  tn_status (*copy_at_rest)(tn_device *device, tn_span to, tn_device *source, tn_span from, int64_t size_bytes,
                            tn_error *err);

  /* NULL on a device whose calls finish their work. Waiting for a fence frees it, and `finish` waits for all that is on
   * the stream. Both are thread-safe, and report faults. */
  tn_status (*add_fence)(tn_device *device, tn_error *err, tn_fence **out_fence);
  tn_status (*wait_fence)(tn_device *device, tn_fence *fence, tn_error *err);
  tn_status (*finish)(tn_device *device, tn_error *err);

  /* NULL on a device that cannot adopt a stream. Between the two, stream calls go to that stream of the caller's. The
   * work keeps its order with all the rest of ours, and the caller may destroy its stream once it is returned. */
  tn_status (*adopt_stream)(tn_device *device, void *native, tn_error *err);
  tn_status (*return_stream)(tn_device *device, tn_error *err);

  /* NULL on a device with no native stream. Calls `body`, which may put the vendor's work on the stream that it is
   * given, with the device current. */
  tn_status (*lend_stream)(tn_device *device, tn_stream_borrower *body, void *context, tn_error *err);

  /* NULL on a device that cannot replay. Between the first two, launches and copies are recorded instead of run; a
   * recording that was begun must be ended. A recording may be destroyed while a replay is on the stream. */
  tn_status (*begin_recording)(tn_device *device, tn_error *err);
  tn_status (*end_recording)(tn_device *device, tn_error *err, tn_recording **out_recording);
  tn_status (*replay)(tn_device *device, tn_recording *recording, tn_error *err);
  void (*destroy_recording)(tn_device *device, tn_recording *recording);
} tn_device_ops;

/* The first member of each back end's own struct. Constant once the device is open. */
struct tn_device {
  const tn_device_ops *ops;
  const tn_settings *settings; /* outlives the device */
  tn_backend backend;
  tn_target target;
  tn_functions *functions;
  void *native_stream; /* CUDA's or HIP's handle for its stream, and otherwise NULL */
  char name[128];
  char driver_version[128];        /* of a GPU, as exact as the driver allows */
  int64_t total_bytes, free_bytes; /* of its memory, when it was opened */
  bool is_integrated;              /* a GPU that is part of the processor, and has no memory of its own */
};

/* Whether copies beside the stream have no channel of their own, and so wait for all that is on the stream. */
static inline bool tn_device_has_one_channel(const tn_device *device) {
  return device->ops->read_at_rest && device->ops->read_at_rest == device->ops->download;
}

/* How a back end is found and opened. Counting fails, with the reason, if its driver is missing or broken, or if none
 * of the GPUs that it sees can be used; it counts those even so. */
typedef struct {
  const char *name;
  tn_status (*count_devices)(const tn_settings *settings, tn_error *err, int *out_count, int *out_gpu_count);
  tn_status (*open_device)(const tn_settings *settings, int ordinal, tn_error *err, tn_device **out_device);
  bool (*is_integrated)(int ordinal); /* after counting, and without opening it; NULL if none is */
} tn_driver;

/* A driver numbers its GPUs before any other devices. */
extern const tn_driver tn_cpu_driver, tn_cuda_driver, tn_hip_driver, tn_opencl_driver;

#endif
