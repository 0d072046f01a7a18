/* An open NVIDIA card, shared by driver.c, which opens and closes it, and stream.c, which works on it. */
#ifndef TN_GPU_CUDA_DEVICE_H
#define TN_GPU_CUDA_DEVICE_H

#include <pthread.h>

#include "gpu/cuda/api.h"
#include "gpu/cuda/nvrtc.h"
#include "gpu/cuda/staging.h"
#include "gpu/functions.h"

/* Each parameter but the sizes takes at least 8 of a launch's 4096 bytes. */
enum { TN_CUDA_MAX_BUFFERS = 512 };

/* The handle of a tn_function. */
typedef struct {
  CUmodule module;
  CUfunction function;
  int dynamic_shared_bytes; /* what it has opted in to; belongs to the stream */
} tn_cuda_function;

typedef struct tn_cuda_fence {
  CUevent event;
  struct tn_cuda_fence *next_spare;
} tn_cuda_fence;

typedef struct {
  tn_gpu_device gpu;
  tn_target card; /* what is compiled for; TENON_TARGET lowers only what is generated for */
  tn_rtc *nvrtc;
  CUdevice handle;
  CUcontext context;
  CUstream stream;   /* which `ring` owns */
  CUstream recorder; /* only captures, so that other threads may wait for `stream` meanwhile */

  pthread_mutex_t fence_lock;
  tn_cuda_fence *spare_fences;

  pthread_mutex_t side_lock;
  tn_cuda_ring side_ring; /* with a stream of its own, for memory that is at rest */

  /* The rest belongs to the thread that holds the stream. */
  bool recording;
  tn_cuda_ring ring;
  CUdeviceptr addresses[TN_CUDA_MAX_BUFFERS];
  void *parameters[TN_CUDA_MAX_BUFFERS + 1 + TN_MAX_TENSOR_MAPS];
} tn_cuda_device;

/* Makes the device's context current, and puts back that of the thread, which may be the host's. Leaving passes the
 * status through. */
TN_MUST_USE tn_status tn_cuda_enter(const tn_cuda_device *device, tn_error *err);
tn_status tn_cuda_leave(tn_status status);

extern const tn_device_ops tn_cuda_ops;

/* Accepts a half-open device. */
void tn_cuda_destroy(tn_device *base);

#endif
