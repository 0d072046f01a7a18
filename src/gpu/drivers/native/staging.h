/* Copies between pageable host memory and a card, through a small ring of pinned stages. While the card works on some
 * stages, several cores fill or empty the next, since one core cannot keep up with the link.
 *
 * A ring is for one thread at a time, with its device current. */
#ifndef TN_GPU_DRIVERS_NATIVE_STAGING_H
#define TN_GPU_DRIVERS_NATIVE_STAGING_H

#include "base/os/pool.h"
#include "gpu/drivers/native/api.h"

enum { TN_NATIVE_STAGE_COUNT = 6 };

typedef struct {
  char *bytes;
  tn_native_event copied; /* follows the card's last copy to or from it */
} tn_native_stage;

/* Starts with the first three fields set, and the rest zero. It pins nothing until it needs to. */
typedef struct {
  const tn_native_api *api;
  tn_native_stream stream;
  int thread_count;
  tn_pool *pool;
  tn_native_stage stages[TN_NATIVE_STAGE_COUNT];
  int current_stage;
  int64_t staged_bytes; /* in the current stage */
} tn_native_ring;

/* Waits for the stream, and destroys it. */
void tn_native_ring_deinit(tn_native_ring *ring);

/* The first has read the host's bytes when it returns, and the second has written them. */
TN_MUST_USE tn_status tn_native_ring_upload(tn_native_ring *ring, tn_native_address to, const char *from,
                                            int64_t size_bytes, tn_error *err);
TN_MUST_USE tn_status tn_native_ring_download(tn_native_ring *ring, char *to, tn_native_address from,
                                              int64_t size_bytes, tn_error *err);

#endif
