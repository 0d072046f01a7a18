/* The transport for CUDA and HIP: NCCL or RCCL, with a rank for each device. Its communicators do not block, so that
 * every wait is ours and has a limit.
 *
 * Before 2.27, NCCL keeps the background job of a group in variables of the thread that ended the group, which has
 * room for one. So a process's ranks all join in one group, and a thread sees its job through before it leaves. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/thread.h"
#include "distributed/abi.h"
#include "distributed/transport.h"
#include "gpu/drivers/hip/hiprtc.h"
#include "gpu/drivers/native/device.h"

TN_NCCL_TYPES(TN_VENDOR_TYPE)
enum { TN_NCCL_CONSTANTS(TN_VENDOR_CONSTANT) };

typedef struct {
  TN_NCCL_FUNCTIONS(TN_VENDOR_FIELD)
} api;

typedef struct {
  tn_native_device *device;
  tn_native_stream stream;
  ncclComm_t communicator;
} rank;

struct tn_connection {
  api api;
  const tn_roster *roster;
  int rank_count; /* in this process */
  rank ranks[];
};

static tn_status load(const tn_roster *roster, tn_error *err, api *out_api) {
  static const tn_vendor_symbol symbols[] = {TN_NCCL_FUNCTIONS(TN_VENDOR_SYMBOL)};
  static const tn_vendor_search nccl = {
      {"libnccl.so.2"}, {"CUDA_HOME", "CUDA_PATH"}, "/usr/local/cuda", "nvidia/nccl/lib"};
  bool is_cuda = roster->devices[0]->backend == TN_BACKEND_CUDA;
  tn_vendor_library library;
  if (is_cuda ? !tn_vendor_find_loaded(&nccl, &library) && !tn_vendor_find(&nccl, &library)
              : !tn_rocm_find_rccl(&library)) {
    return TN_FAIL(err, TN_UNAVAILABLE, "these devices talk through %s, which was not found; install %s",
                   is_cuda ? nccl.names[0] : "librccl.so.1",
                   is_cuda ? "NCCL, as the package nvidia-nccl-cu12 does" : "RCCL");
  }
  return tn_vendor_open(library.path, symbols, TN_COUNT_OF(symbols), err, out_api);
}

static tn_status check(const api *nccl, ncclResult_t result, tn_error *err) {
  if (result == ncclSuccess || result == ncclInProgress) return TN_OK;
  return TN_FAIL(err, TN_UNAVAILABLE, "NCCL failed: %s: %s", nccl->ncclGetErrorString(result),
                 nccl->ncclGetLastError(NULL));
}

/* The first process's ticket names the communicator. */
static tn_status prepare(const tn_roster *roster, tn_error *err, tn_ticket *out_ticket) {
  api nccl;
  ncclUniqueId id = {0};
  _Static_assert(sizeof id <= sizeof *out_ticket, "a ticket holds an id");
  TN_TRY(load(roster, err, &nccl));
  if (roster->process == 0) TN_TRY(check(&nccl, nccl.ncclGetUniqueId(&id), err));
  memcpy(out_ticket->bytes, &id, sizeof id);
  return TN_OK;
}

/* From here on, a function that takes a rank is called with its device current. */

static tn_status join(tn_connection *connection, rank *r, tn_error *err) {
  const tn_roster *roster = connection->roster;
  ncclUniqueId id;
  memcpy(&id, roster->tickets[0].bytes, sizeof id);
  tn_nccl_config config = {sizeof config, TN_NCCL_MAGIC, TN_NCCL_VERSION, .blocking = 0};
  int count = roster->first_devices[roster->process_count];
  int number = roster->first_devices[roster->process] + (int)(r - connection->ranks);
  TN_TRY(TN_NATIVE_CALL(r->device->api, err, create_stream, &r->stream, TN_NATIVE_NON_BLOCKING));
  return check(&connection->api, connection->api.ncclCommInitRankConfig(&r->communicator, count, id, number, &config),
               err);
}

/* Aborting waits for no peer, and stops the kernels that still do. */
static void quit(tn_connection *connection, rank *r) {
  if (r->communicator) connection->api.ncclCommAbort(r->communicator);
  if (r->stream) r->device->api->await_stream(r->stream);
  if (r->stream) r->device->api->destroy_stream(r->stream);
  *r = (rank){r->device, NULL, NULL};
}

/* Waits until the communicator has done what it was asked, and then, if need be, until the stream has. Asking for its
 * size is what makes NCCL join the job's thread, and forget the job. */
static tn_status settle(tn_connection *connection, const rank *r, bool awaits_stream, tn_error *err) {
  const api *nccl = &connection->api;
  for (int64_t began_ns = tn_now_ns();;) {
    ncclResult_t state = ncclSuccess;
    TN_TRY(check(nccl, nccl->ncclCommGetAsyncError(r->communicator, &state), err));
    TN_TRY(check(nccl, state, err));
    if (state == ncclSuccess) {
      TN_TRY(check(nccl, nccl->ncclCommCount(r->communicator, &(int){0}), err));
      unsigned result = awaits_stream ? r->device->api->query_stream(r->stream) : TN_NATIVE_SUCCESS;
      if (result != TN_NATIVE_NOT_READY) return tn_native_check(r->device->api, result, "a collective", err);
    }
    TN_TRY(tn_transport_pause(connection->roster, began_ns, err));
  }
}

/* The oldest releases join the thread of the last job here, and refuse for the moment that it outlives its result. */
static tn_status start_group(tn_connection *connection, tn_error *err) {
  for (int64_t began_ns = tn_now_ns();;) {
    ncclResult_t result = connection->api.ncclGroupStart();
    if (result != ncclInvalidUsage) return check(&connection->api, result, err);
    TN_TRY(tn_transport_pause(connection->roster, began_ns, err));
  }
}

/* Passes on the status of the calls in the group, if that is bad. */
static tn_status end_group(const api *nccl, tn_status status, tn_error *err) {
  ncclResult_t ended = nccl->ncclGroupEnd();
  return status == TN_OK ? check(nccl, ended, err) : status;
}

static tn_status post(tn_connection *connection, const rank *r, const tn_message *m, tn_error *err) {
  char *address = (char *)m->place.span.region + m->place.span.offset_bytes;
  size_t count = (size_t)m->size_bytes;
  return check(&connection->api,
               m->is_sent ? connection->api.ncclSend(address, count, ncclInt8, m->peer, r->communicator, r->stream)
                          : connection->api.ncclRecv(address, count, ncclInt8, m->peer, r->communicator, r->stream),
               err);
}

static tn_status carry(tn_connection *connection, const rank *r, const tn_delivery *delivery, tn_error *err) {
  TN_TRY(start_group(connection, err));
  tn_status status = TN_OK;
  for (int i = 0; status == TN_OK && i < delivery->message_count; i++)
    status = post(connection, r, &delivery->messages[i], err);
  TN_TRY(end_group(&connection->api, status, err));
  return settle(connection, r, true, err);
}

static tn_status deliver(tn_connection *connection, const tn_delivery *delivery, tn_error *err) {
  rank *r = &connection->ranks[tn_roster_position(connection->roster, delivery->device)];
  TN_TRY(tn_native_enter(r->device, err));
  tn_status status = carry(connection, r, delivery, err);
  if (status != TN_OK) quit(connection, r);
  return tn_native_leave(r->device, status);
}

static void close_connection(tn_connection *connection) {
  for (rank *r = connection->ranks; r < connection->ranks + connection->rank_count; r++) {
    if (tn_native_enter(r->device, &(tn_error){0}) != TN_OK) continue;
    quit(connection, r);
    tn_native_leave(r->device, TN_OK);
  }
  free(connection);
}

/* Ending the group needs some device to be current. NCCL has noted each rank's own. */
static tn_status join_all(tn_connection *connection, tn_error *err) {
  const api *nccl = &connection->api;
  rank *first = connection->ranks, *end = first + connection->rank_count;
  TN_TRY(start_group(connection, err));
  tn_status status = TN_OK;
  for (rank *r = first; status == TN_OK && r < end; r++) {
    status = tn_native_enter(r->device, err);
    if (status == TN_OK) status = tn_native_leave(r->device, join(connection, r, err));
  }
  if (status == TN_OK) status = tn_native_enter(first->device, err);
  if (status != TN_OK) return end_group(nccl, status, err);
  status = end_group(nccl, TN_OK, err);
  for (rank *r = first; status == TN_OK && r < end; r++) status = settle(connection, r, false, err);
  if (status == TN_OK) status = start_group(connection, err); /* since this thread is about to end */
  if (status == TN_OK) status = end_group(nccl, TN_OK, err);
  return tn_native_leave(first->device, status);
}

static tn_status open_connection(const tn_roster *roster, tn_error *err, tn_connection **out_connection) {
  int count = roster->first_devices[roster->process + 1] - roster->first_devices[roster->process];
  tn_connection *connection = calloc(1, sizeof *connection + (size_t)count * sizeof(rank));
  if (!connection) return TN_FAIL_HOST_MEMORY(err);
  connection->roster = roster;
  tn_status status = load(roster, err, &connection->api);
  if (status == TN_OK) {
    connection->rank_count = count;
    for (int i = 0; i < count; i++) connection->ranks[i].device = (tn_native_device *)roster->devices[i];
    status = join_all(connection, err);
  }
  if (status != TN_OK) close_connection(connection);
  *out_connection = status == TN_OK ? connection : NULL;
  return status;
}

const tn_transport tn_nccl_transport = {prepare, open_connection, close_connection, deliver};
