/* A stand-in for RCCL, in which only a rank's messages to itself arrive, and more than two ranks never meet. Like the
 * real one it works in the background, and refuses calls meanwhile. Like those before 2.27, it has room for one job for
 * each thread, which that thread must see through. */
#include <string.h>

#include "card.h"
#include "distributed/abi.h"
#include "gpu/drivers/native/api.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

TN_NCCL_TYPES(TN_VENDOR_TYPE)
enum { TN_NCCL_CONSTANTS(TN_VENDOR_CONSTANT) BUSY_POLLS = 3, MOST_MESSAGES = 4, MOST_RANKS = 2 };

#define DECLARE(result, name, version, parameters) DOUBLE_EXPORT result name parameters;
TN_NCCL_FUNCTIONS(DECLARE)

typedef struct {
  int depth;
  int unfinished_count; /* of the communicators in its job */
  int joining_count;    /* in the group in hand */
} thread_state;

static _Thread_local thread_state thread;

static struct ncclComm {
  int rank, busy_polls, send_count, receive_count;
  bool is_open, is_stuck;
  thread_state *owner; /* of its job, if it has one */
  const void *sent[MOST_MESSAGES];
  void *received[MOST_MESSAGES];
  size_t sizes[MOST_MESSAGES];
} ranks[MOST_RANKS];

static void start_job(ncclComm_t comm) {
  comm->busy_polls = BUSY_POLLS;
  comm->owner = &thread;
  thread.unfinished_count++;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  *id = (ncclUniqueId){"the double's"};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int count, ncclUniqueId id, int rank, tn_nccl_config *config) {
  if (ranks[rank].is_open || strcmp(id.internal, "the double's") != 0 || config->blocking ||
      thread.unfinished_count > thread.joining_count)
    return ncclInvalidUsage;
  *comm = &ranks[rank];
  **comm = (struct ncclComm){.rank = rank, .is_open = true, .is_stuck = count > MOST_RANKS};
  start_job(*comm);
  thread.joining_count += thread.depth;
  return thread.depth > 0 ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
  if (comm->busy_polls > 0 || (comm->owner && comm->owner != &thread)) return ncclInvalidUsage;
  thread.unfinished_count -= comm->owner != NULL;
  comm->owner = NULL;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  thread.unfinished_count -= comm->owner == &thread;
  comm->is_open = false;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  if (comm->busy_polls > 0 && !comm->is_stuck && --comm->busy_polls == 0) {
    for (int i = 0; i < comm->receive_count; i++) memcpy(comm->received[i], comm->sent[i], comm->sizes[i]);
    comm->send_count = comm->receive_count = 0;
  }
  *state = comm->busy_polls > 0 ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart(void) {
  if (thread.unfinished_count > 0) return ncclInvalidUsage;
  thread.depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  thread.depth--;
  thread.joining_count = 0;
  for (ncclComm_t comm = ranks; comm < ranks + MOST_RANKS; comm++) {
    if (comm->is_open && comm->send_count + comm->receive_count > 0) start_job(comm);
  }
  return thread.unfinished_count > 0 ? ncclInProgress : ncclSuccess;
}

static ncclResult_t post(ncclComm_t comm, int peer) {
  comm->is_stuck |= peer != comm->rank;
  return thread.depth > 0 && !comm->owner ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      tn_native_stream stream) {
  comm->sent[comm->send_count++] = from;
  return post(comm, peer);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, tn_native_stream stream) {
  comm->sizes[comm->receive_count] = count;
  comm->received[comm->receive_count++] = to;
  return post(comm, peer);
}

const char *ncclGetErrorString(ncclResult_t result) { return "invalid usage"; }
const char *ncclGetLastError(ncclComm_t comm) { return ""; }

/* NOLINTEND(misc-unused-parameters) */
