#include "gpu/cuda/staging.h"

#include "base/numbers.h"
#include "device/device.h"

enum { STAGE_BYTES = 2 << 20, TASK_BYTES = 256 << 10 };

/* Pinning costs 0.6 ms a megabyte, so each stage is made when it is first needed. */
static tn_status open_stage(tn_cuda_ring *ring, tn_cuda_stage *stage, tn_error *err) {
  if (!ring->pool) TN_TRY(tn_pool_create((int)tn_min(ring->thread_count, STAGE_BYTES / TASK_BYTES), err, &ring->pool));
  if (!stage->copied) TN_TRY(TN_CUDA_CALL(err, cuEventCreate, &stage->copied, CU_EVENT_DISABLE_TIMING));
  return stage->bytes ? TN_OK : TN_CUDA_CALL(err, cuMemHostAlloc, (void **)&stage->bytes, STAGE_BYTES, 0);
}

static tn_status next_stage(tn_cuda_ring *ring, tn_error *err) {
  TN_TRY(TN_CUDA_CALL(err, cuEventRecord, ring->stages[ring->current_stage].copied, ring->stream));
  int next = (ring->current_stage + 1) % TN_CUDA_STAGE_COUNT;
  if (ring->stages[next].copied) TN_TRY(TN_CUDA_CALL(err, cuEventSynchronize, ring->stages[next].copied));
  ring->current_stage = next;
  ring->staged_bytes = 0;
  return TN_OK;
}

/* The driver may read the host's memory after its call returns, or else wait for the stream first. Small uploads share
 * a stage, and so wait for nothing. */
tn_status tn_cuda_ring_upload(tn_cuda_ring *ring, CUdeviceptr to, const char *from, int64_t size_bytes, tn_error *err) {
  for (int64_t done_bytes = 0; done_bytes < size_bytes;) {
    if (ring->staged_bytes == STAGE_BYTES) TN_TRY(next_stage(ring, err));
    tn_cuda_stage *stage = &ring->stages[ring->current_stage];
    TN_TRY(open_stage(ring, stage, err));
    int64_t part_bytes = tn_min(size_bytes - done_bytes, STAGE_BYTES - ring->staged_bytes);
    char *staged = stage->bytes + ring->staged_bytes;
    tn_pool_copy(ring->pool, staged, from + done_bytes, part_bytes, TASK_BYTES);
    TN_TRY(
        TN_CUDA_CALL(err, cuMemcpyHtoDAsync, to + (CUdeviceptr)done_bytes, staged, (size_t)part_bytes, ring->stream));
    ring->staged_bytes += tn_round_up(part_bytes, TN_BUFFER_ALIGN_BYTES);
    done_bytes += part_bytes;
  }
  return TN_OK;
}

/* The card runs a whole ring ahead of the cores. Earlier uploads come before these copies on the stream, so their
 * stages are free in time. */
static tn_status download_in_parts(tn_cuda_ring *ring, char *to, CUdeviceptr from, int64_t size_bytes, tn_error *err) {
  int64_t part_count = tn_ceil_div(size_bytes, STAGE_BYTES);
  for (int64_t asked = 0, taken = 0; taken < part_count;) {
    bool asks = asked < tn_min(part_count, taken + TN_CUDA_STAGE_COUNT);
    int64_t part = asks ? asked++ : taken++, at = part * STAGE_BYTES, part_bytes = tn_min(size_bytes - at, STAGE_BYTES);
    tn_cuda_stage *stage = &ring->stages[part % TN_CUDA_STAGE_COUNT];
    if (asks) {
      TN_TRY(open_stage(ring, stage, err));
      TN_TRY(
          TN_CUDA_CALL(err, cuMemcpyDtoHAsync, stage->bytes, from + (CUdeviceptr)at, (size_t)part_bytes, ring->stream));
      TN_TRY(TN_CUDA_CALL(err, cuEventRecord, stage->copied, ring->stream));
    } else {
      TN_TRY(TN_CUDA_CALL(err, cuEventSynchronize, stage->copied));
      tn_pool_copy(ring->pool, to + at, stage->bytes, part_bytes, TASK_BYTES);
    }
  }
  ring->current_stage = 0;
  ring->staged_bytes = 0;
  return TN_OK;
}

tn_status tn_cuda_ring_download(tn_cuda_ring *ring, char *to, CUdeviceptr from, int64_t size_bytes, tn_error *err) {
  tn_status status = size_bytes > TASK_BYTES
                         ? download_in_parts(ring, to, from, size_bytes, err)
                         : TN_CUDA_CALL(err, cuMemcpyDtoHAsync, to, from, (size_t)size_bytes, ring->stream);
  if (status == TN_OK && size_bytes > TASK_BYTES) return TN_OK;
  CUresult waited = tn_cuda.cuStreamSynchronize(ring->stream); /* even after a failure, so that no stage is in use */
  return status == TN_OK ? tn_cuda_check(waited, "cuStreamSynchronize", err) : status;
}

void tn_cuda_ring_deinit(tn_cuda_ring *ring) {
  if (ring->stream) tn_cuda.cuStreamSynchronize(ring->stream);
  for (int i = 0; i < TN_CUDA_STAGE_COUNT; i++) {
    if (ring->stages[i].copied) tn_cuda.cuEventDestroy(ring->stages[i].copied);
    if (ring->stages[i].bytes) tn_cuda.cuMemFreeHost(ring->stages[i].bytes);
  }
  if (ring->stream) tn_cuda.cuStreamDestroy(ring->stream);
  tn_pool_destroy(ring->pool);
}
