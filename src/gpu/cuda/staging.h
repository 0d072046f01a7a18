/* Copies between pageable host memory and a card, through a small ring of pinned stages. While the card works on some
 * stages, several cores fill or empty the next, since one core cannot keep up with the link.
 *
 * A ring is for one thread at a time, with its device's context current. */
#ifndef TN_GPU_CUDA_STAGING_H
#define TN_GPU_CUDA_STAGING_H

#include "base/pool.h"
#include "gpu/cuda/api.h"

enum { TN_CUDA_STAGE_COUNT = 6 };

typedef struct {
  char *bytes;
  CUevent copied; /* follows the card's last copy to or from it */
} tn_cuda_stage;

/* Starts with the first two fields set, and the rest zero. It pins nothing until it needs to. */
typedef struct {
  CUstream stream;
  int thread_count;
  tn_pool *pool;
  tn_cuda_stage stages[TN_CUDA_STAGE_COUNT];
  int current_stage;
  int64_t staged_bytes; /* in the current stage */
} tn_cuda_ring;

/* Waits for the stream, and destroys it. */
void tn_cuda_ring_deinit(tn_cuda_ring *ring);

/* The first has read the host's bytes when it returns, and the second has written them. */
TN_MUST_USE tn_status tn_cuda_ring_upload(tn_cuda_ring *ring, CUdeviceptr to, const char *from, int64_t size_bytes,
                                          tn_error *err);
TN_MUST_USE tn_status tn_cuda_ring_download(tn_cuda_ring *ring, char *to, CUdeviceptr from, int64_t size_bytes,
                                            tn_error *err);

#endif
