/* A card under its maker's own driver, CUDA or HIP. open.c opens and closes it and stream.c works on it, both through
 * the table in which gpu/cuda/ and gpu/hip/ put what differs. */
#ifndef TN_GPU_DRIVERS_NATIVE_DEVICE_H
#define TN_GPU_DRIVERS_NATIVE_DEVICE_H

#include <pthread.h>

#include "device/functions.h"
#include "gpu/code.h"
#include "gpu/drivers/native/staging.h"
#include "gpu/drivers/precompiled.h"
#include "gpu/drivers/rtc.h"

/* Each parameter but the sizes takes at least 8 of a launch's 4096 bytes. */
enum { TN_NATIVE_MAX_BUFFERS = 512 };

typedef struct tn_native_device tn_native_device;

/* The handle of a tn_function. */
typedef struct {
  tn_native_module module;
  tn_native_kernel kernel;
  int dynamic_shared_bytes; /* what it has opted in to; belongs to the stream */
  int carveout_percent;     /* what it has asked for; likewise */
} tn_native_function;

/* Filled once for the process, by `load`. */
typedef struct {
  tn_native_api api;
  tn_vendor_library library;
  tn_error failure;
  bool has_graphs;
  bool keeps_graphs;           /* one that is destroyed lives on until its launches are done */
  bool events_outlive_streams; /* HIP's point to the stream that they were recorded on, and a wait reads that */
} tn_native_runtime;

typedef struct {
  tn_backend backend;
  const char *title;
  const tn_native_runtime *(*load)(void);
  const char *start_advice; /* follows the reason why the driver would not start */

  tn_status (*read_card)(int handle, tn_error *err, tn_target *out_card, bool *out_is_integrated);
  tn_status (*lower_target)(tn_target *target, const char *name, tn_error *err);
  tn_status (*find_compiler)(const tn_target *card, tn_error *err, tn_rtc **out_compiler);

  /* NULL if a card needs no context. */
  tn_status (*open_context)(tn_native_device *device, tn_error *err);
  void (*close_context)(tn_native_device *device);

  /* Makes the device current, and puts back that of the thread, which may be the host's. They do not nest. */
  tn_status (*enter)(const tn_native_device *device, tn_error *err);
  void (*leave)(void);

  /* The device is current. Its `parameters` hold the buffers and the sizes, and have room for more. */
  tn_status (*launch)(tn_native_device *device, const tn_gpu_code *code, tn_native_function *function,
                      tn_native_stream stream, tn_error *err);

  /* Likewise, on the side stream. Where the cards cannot reach each other, the driver copies by way of the host. */
  tn_status (*copy_from_peer)(tn_native_device *device, tn_native_address to, const tn_native_device *source,
                              tn_native_address from, size_t size_bytes, tn_error *err);
} tn_native_vendor;

typedef struct tn_native_fence {
  tn_native_event event;
  struct tn_native_fence *next_spare;
} tn_native_fence;

struct tn_native_device {
  tn_device base;
  tn_device_ops ops;
  const tn_native_vendor *vendor;
  const tn_native_runtime *runtime;
  const tn_native_api *api;
  tn_target card;             /* what is compiled for; TENON_TARGET lowers only what is generated for */
  tn_precompiled precompiled; /* zero if there are none */
  tn_rtc *compiler;           /* NULL if there are only precompiled kernels */
  tn_error no_compiler;
  int handle;
  void *context;
  bool records_dependent_launches;
  tn_native_stream stream;   /* which `ring` owns */
  tn_native_stream recorder; /* only captures, so that other threads may wait for `stream` meanwhile */

  pthread_mutex_t fence_lock;
  tn_native_fence *spare_fences;

  pthread_mutex_t side_lock;
  tn_native_ring side_ring; /* with a stream of its own, for memory that is at rest */

  /* Our work moves between `stream` and the streams of callers, and `handover` keeps it in order. */
  tn_native_event handover;
  pthread_mutex_t adoption_lock; /* for changing the next two, and for reading them without holding the stream */
  bool has_adopted;
  tn_native_stream adopted;

  /* The rest belongs to the thread that holds the stream. */
  tn_native_stream latest; /* which has our latest work */
  bool is_handed_over;     /* `handover` follows that work, and `latest` may be gone and its handle reused */
  bool recording;
  tn_native_ring ring;
  tn_native_address addresses[TN_NATIVE_MAX_BUFFERS];
  void *parameters[TN_NATIVE_MAX_BUFFERS + 1 + TN_MAX_TENSOR_MAPS];
};

TN_MUST_USE static inline tn_status tn_native_enter(const tn_native_device *device, tn_error *err) {
  return device->vendor->enter(device, err);
}

/* Passes the status through. */
static inline tn_status tn_native_leave(const tn_native_device *device, tn_status status) {
  device->vendor->leave();
  return status;
}

static inline void *tn_native_pointer(tn_native_address address) {
  return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): the host never follows it */
}

/* Waits for our work on every stream. The device is current. Thread-safe. */
tn_status tn_native_await(tn_native_device *device, tn_error *err);

/* All but `destroy`. */
tn_device_ops tn_native_ops(const tn_native_runtime *runtime);

/* For tn_driver. */
TN_MUST_USE tn_status tn_native_count(const tn_native_vendor *vendor, const tn_settings *settings, tn_error *err,
                                      int *out_count, int *out_gpu_count);
bool tn_native_is_integrated(const tn_native_vendor *vendor, int ordinal);
TN_MUST_USE tn_status tn_native_open(const tn_native_vendor *vendor, const tn_settings *settings, int ordinal,
                                     tn_error *err, tn_device **out_device);

#endif
