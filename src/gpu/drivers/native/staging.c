#include "gpu/drivers/native/staging.h"

#include "base/numbers.h"
#include "device/device.h"

enum { STAGE_BYTES = 2 << 20, DIRECT_BYTES = 256 << 10, MOST_THREADS = 12 /* more were no faster with an H100 */ };

/* While the link moves a download's first part, or an upload's last, the cores are idle. So those parts are short. */
enum { DOUBLINGS = 2, SHORTEST_PART_BYTES = STAGE_BYTES >> DOUBLINGS };

/* Pinning costs 0.6 ms a megabyte, so each stage is made when it is first needed. */
static tn_status open_stage(tn_native_ring *ring, tn_native_stage *stage, tn_error *err) {
  if (!ring->pool) TN_TRY(tn_pool_create((int)tn_min(ring->thread_count, MOST_THREADS), err, &ring->pool));
  if (!stage->copied) TN_TRY(TN_NATIVE_CALL(ring->api, err, create_event, &stage->copied, TN_NATIVE_UNTIMED));
  return stage->bytes ? TN_OK : TN_NATIVE_CALL(ring->api, err, allocate_pinned, (void **)&stage->bytes, STAGE_BYTES, 0);
}

static tn_status next_stage(tn_native_ring *ring, tn_error *err) {
  TN_TRY(TN_NATIVE_CALL(ring->api, err, record_event, ring->stages[ring->current_stage].copied, ring->stream));
  int next = (ring->current_stage + 1) % TN_NATIVE_STAGE_COUNT;
  if (ring->stages[next].copied) TN_TRY(TN_NATIVE_CALL(ring->api, err, await_event, ring->stages[next].copied));
  ring->current_stage = next;
  ring->staged_bytes = 0;
  return TN_OK;
}

/* The driver may read the host's memory after its call returns, or else wait for the stream first. Small uploads share
 * a stage, and so wait for nothing. */
tn_status tn_native_ring_upload(tn_native_ring *ring, tn_native_address to, const char *from, int64_t size_bytes,
                                tn_error *err) {
  for (int64_t done_bytes = 0; done_bytes < size_bytes;) {
    if (ring->staged_bytes == STAGE_BYTES) TN_TRY(next_stage(ring, err));
    tn_native_stage *stage = &ring->stages[ring->current_stage];
    TN_TRY(open_stage(ring, stage, err));
    int64_t left_bytes = size_bytes - done_bytes, part_bytes = tn_min(left_bytes, STAGE_BYTES - ring->staged_bytes);
    if (left_bytes > 2L * SHORTEST_PART_BYTES) part_bytes = tn_min(part_bytes, left_bytes - SHORTEST_PART_BYTES);
    char *staged = stage->bytes + ring->staged_bytes;
    tn_pool_stream(ring->pool, staged, from + done_bytes, part_bytes);
    TN_TRY(TN_NATIVE_CALL(ring->api, err, upload, to + (tn_native_address)done_bytes, staged, (size_t)part_bytes,
                          ring->stream));
    ring->staged_bytes += tn_round_up(part_bytes, TN_BUFFER_ALIGN_BYTES);
    done_bytes += part_bytes;
  }
  return TN_OK;
}

static int64_t part_start_bytes(int64_t part) {
  int64_t doubled = tn_min(part, DOUBLINGS);
  return ((int64_t)SHORTEST_PART_BYTES << doubled) - SHORTEST_PART_BYTES + (part - doubled) * STAGE_BYTES;
}

/* The card runs a whole ring ahead of the cores. Earlier uploads come before these copies on the stream, so their
 * stages are free in time. */
static tn_status download_in_parts(tn_native_ring *ring, char *to, tn_native_address from, int64_t size_bytes,
                                   tn_error *err) {
  for (int64_t asked = 0, taken = 0; part_start_bytes(taken) < size_bytes;) {
    bool asks = part_start_bytes(asked) < size_bytes && asked < taken + TN_NATIVE_STAGE_COUNT;
    int64_t part = asks ? asked++ : taken++, at = part_start_bytes(part);
    int64_t part_bytes = tn_min(part_start_bytes(part + 1), size_bytes) - at;
    tn_native_stage *stage = &ring->stages[part % TN_NATIVE_STAGE_COUNT];
    if (asks) {
      TN_TRY(open_stage(ring, stage, err));
      TN_TRY(TN_NATIVE_CALL(ring->api, err, download, stage->bytes, from + (tn_native_address)at, (size_t)part_bytes,
                            ring->stream));
      TN_TRY(TN_NATIVE_CALL(ring->api, err, record_event, stage->copied, ring->stream));
    } else {
      TN_TRY(TN_NATIVE_CALL(ring->api, err, await_event, stage->copied));
      tn_pool_drain(ring->pool, to + at, stage->bytes, part_bytes);
    }
  }
  ring->current_stage = 0;
  ring->staged_bytes = 0;
  return TN_OK;
}

tn_status tn_native_ring_download(tn_native_ring *ring, char *to, tn_native_address from, int64_t size_bytes,
                                  tn_error *err) {
  tn_status status = size_bytes > DIRECT_BYTES
                         ? download_in_parts(ring, to, from, size_bytes, err)
                         : TN_NATIVE_CALL(ring->api, err, download, to, from, (size_t)size_bytes, ring->stream);
  if (status == TN_OK && size_bytes > DIRECT_BYTES) return TN_OK;
  /* It waits even after a failure, so that no stage is in use. */
  if (status == TN_OK) return TN_NATIVE_CALL(ring->api, err, await_stream, ring->stream);
  ring->api->await_stream(ring->stream);
  return status;
}

void tn_native_ring_deinit(tn_native_ring *ring) {
  if (ring->stream) ring->api->await_stream(ring->stream);
  for (int i = 0; i < TN_NATIVE_STAGE_COUNT; i++) {
    if (ring->stages[i].copied) ring->api->destroy_event(ring->stages[i].copied);
    if (ring->stages[i].bytes) ring->api->deallocate_pinned(ring->stages[i].bytes);
  }
  if (ring->stream) ring->api->destroy_stream(ring->stream);
  tn_pool_destroy(ring->pool);
}
