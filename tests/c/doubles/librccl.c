/* A stand-in for RCCL, with one communicator in which only a rank's messages to itself arrive. Like the real one it
 * works in the background, and refuses calls meanwhile. */
#include <string.h>

#include "card.h"
#include "engine/abi.h"
#include "gpu/native/api.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

TN_NCCL_TYPES(TN_VENDOR_TYPE)
enum { TN_NCCL_CONSTANTS(TN_VENDOR_CONSTANT) INVALID_USAGE = 5, BUSY_POLLS = 3, MOST_MESSAGES = 4 };

#define DECLARE(result, name, version, parameters) DOUBLE_EXPORT result name parameters;
TN_NCCL_FUNCTIONS(DECLARE)

static struct ncclComm {
  int rank, busy_polls, send_count, receive_count;
  bool is_open, is_in_group, is_stuck;
  const void *sent[MOST_MESSAGES];
  void *received[MOST_MESSAGES];
  size_t sizes[MOST_MESSAGES];
} only;

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  *id = (ncclUniqueId){"the double's"};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int count, ncclUniqueId id, int rank, tn_nccl_config *config) {
  if (only.is_open || strcmp(id.internal, "the double's") != 0 || config->blocking) return INVALID_USAGE;
  only = (struct ncclComm){.rank = rank, .busy_polls = BUSY_POLLS, .is_open = true};
  *comm = &only;
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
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
  only.is_in_group = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  only.is_in_group = false;
  only.busy_polls = BUSY_POLLS;
  return ncclInProgress;
}

static ncclResult_t post(ncclComm_t comm, int peer) {
  comm->is_stuck |= peer != comm->rank;
  return comm->is_in_group && comm->busy_polls == 0 ? ncclSuccess : INVALID_USAGE;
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
