/* The transport for CPUs and OpenCL devices: Open MPI, in processes that mpirun started.
 *
 * A request cannot be withdrawn, and a late peer may yet read or write its buffer. So bytes go through stages of our
 * own, a piece at a time, and a stage whose request is given up is never freed. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/thread.h"
#include "distributed/abi.h"
#include "distributed/transport.h"
#include "gpu/drivers/vendor.h"
#include "gpu/drivers/vendor_search.h"

TN_MPI_TYPES(TN_VENDOR_TYPE)
enum { TN_MPI_CONSTANTS(TN_VENDOR_CONSTANT) };

#define HANDLE_FIELD(type, name, symbol) type name;
#define HANDLE_SYMBOL(type, name, symbol) {#symbol, offsetof(api, name)},

typedef struct {
  TN_MPI_FUNCTIONS(TN_VENDOR_FIELD)
  TN_MPI_HANDLES(HANDLE_FIELD)
} api;

enum { PIECE_BYTES = 1 << 20, TAG_COUNT = 1 << 23 /* the fewest that any of Open MPI's transports has */ };
enum { LEAST_ENDING_S = 20 }; /* the process that hosts JAX's coordinator may take 5 s longer than the others to exit */

typedef enum { UNUSED, STARTING, RUNNING, ENDING, ENDED } phase;

/* MPI starts and ends once in a process. Both wait for all the others, with no limit, so a thread of ours does them. */
static struct {
  pthread_mutex_t lock; /* held around the calls of deliveries too, so that none meets the end */
  pthread_cond_t changed;
  phase phase;
  tn_error failure;
  api api;
  MPI_Comm world;
  pid_t owner;
  int timeout_s;
} mpi = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static tn_status check(int result, tn_error *err) {
  if (result == MPI_SUCCESS) return TN_OK;
  char reason[MPI_MAX_ERROR_STRING] = "";
  mpi.api.MPI_Error_string(result, reason, &(int){0});
  return TN_FAIL(err, TN_UNAVAILABLE, "MPI failed: %s", reason);
}

/* ---- Starting and ending ---- */

static tn_status start(bool is_ours, tn_error *err) {
  int level;
  TN_TRY(check(
      is_ours ? mpi.api.MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level) : mpi.api.MPI_Query_thread(&level),
      err));
  if (level < MPI_THREAD_MULTIPLE)
    return TN_FAIL(err, TN_FAILED_PRECONDITION, "MPI was started without MPI_THREAD_MULTIPLE, which Tenon needs");
  TN_TRY(check(mpi.api.MPI_Comm_dup(mpi.api.MPI_COMM_WORLD, &mpi.world), err));
  return check(mpi.api.MPI_Comm_set_errhandler(mpi.world, mpi.api.MPI_ERRORS_RETURN), err);
}

/* Both with the lock. */
static void enter_phase(phase next) {
  mpi.phase = next;
  pthread_cond_broadcast(&mpi.changed);
}

static tn_status outlast_phase(phase current, tn_error *err) {
  tn_status status = TN_OK;
  for (int64_t began_ns = tn_now_ns(); status == TN_OK && mpi.phase == current;) {
    pthread_mutex_unlock(&mpi.lock);
    status = tn_transport_pause(&(tn_roster){.timeout_s = mpi.timeout_s}, began_ns, err);
    pthread_mutex_lock(&mpi.lock);
  }
  return status;
}

/* Whoever started MPI ends it. */
static void *live(void *context) {
  (void)context;
  int was_started;
  mpi.api.MPI_Initialized(&was_started);
  tn_error err;
  tn_status status = start(!was_started, &err);
  pthread_mutex_lock(&mpi.lock);
  if (status != TN_OK) mpi.failure = err;
  enter_phase(RUNNING);
  while (mpi.phase == RUNNING) pthread_cond_wait(&mpi.changed, &mpi.lock);
  pthread_mutex_unlock(&mpi.lock);
  if (!was_started) mpi.api.MPI_Finalize();
  pthread_mutex_lock(&mpi.lock);
  enter_phase(ENDED);
  pthread_mutex_unlock(&mpi.lock);
  return NULL;
}

/* mpirun takes a process that exits without ending MPI for one that failed, and kills the rest. */
static void end_at_exit(void) {
  if (getpid() != mpi.owner) return;
  pthread_mutex_lock(&mpi.lock);
  if (mpi.phase == RUNNING) {
    tn_error_set(&mpi.failure, TN_FAILED_PRECONDITION, "the process is exiting");
    enter_phase(ENDING);
    mpi.timeout_s = (int)tn_max(mpi.timeout_s, LEAST_ENDING_S);
    outlast_phase(ENDING, &(tn_error){0});
  }
  pthread_mutex_unlock(&mpi.lock);
}

/* With the lock. */
static tn_status check_health(tn_error *err) {
  if (mpi.failure.status != TN_OK) *err = mpi.failure;
  return mpi.failure.status;
}

static tn_status ensure_running(int timeout_s, tn_error *err) {
  mpi.timeout_s = timeout_s;
  if (mpi.phase == UNUSED) {
    pthread_t thread;
    mpi.owner = getpid();
    if (atexit(end_at_exit) != 0) return TN_FAIL_HOST_MEMORY(err);
    TN_TRY(tn_thread_start("tenon-mpi", live, NULL, err, &thread));
    pthread_detach(thread);
    enter_phase(STARTING);
  }
  TN_TRY(outlast_phase(STARTING, err));
  return check_health(err);
}

static int read_number(const char *variable) {
  const char *text = getenv(variable);
  return text ? (int)strtol(text, NULL, 10) : -1;
}

static tn_status load(tn_error *err) {
  static const tn_vendor_symbol symbols[] = {TN_MPI_FUNCTIONS(TN_VENDOR_SYMBOL) TN_MPI_HANDLES(HANDLE_SYMBOL)};
  static const tn_vendor_search wanted = {.names = {"libmpi.so.40"}, .root_variables = {"MPI_HOME"}};
  tn_vendor_library library;
  if (!tn_vendor_find_loaded(&wanted, &library) && !tn_vendor_find(&wanted, &library))
    return TN_FAIL(err, TN_UNAVAILABLE, "Open MPI's libmpi.so.40 was not found; set MPI_HOME to where it is installed");
  return tn_vendor_open(library.path, symbols, TN_COUNT_OF(symbols), err, &mpi.api);
}

/* A ticket holds the process's rank. MPI aborts a process in which it cannot start, so it is not even tried without
 * mpirun. */
static tn_status prepare(const tn_roster *roster, tn_error *err, tn_ticket *out_ticket) {
  int rank = read_number("OMPI_COMM_WORLD_RANK");
  if (rank < 0 || read_number("OMPI_COMM_WORLD_SIZE") != roster->process_count) {
    return TN_FAIL(err, TN_FAILED_PRECONDITION, "these devices talk through Open MPI; start them with `mpirun -n %d`",
                   roster->process_count);
  }
  memcpy(out_ticket->bytes, &rank, sizeof rank);
  pthread_mutex_lock(&mpi.lock);
  tn_status status = mpi.phase == UNUSED ? load(err) : check_health(err);
  pthread_mutex_unlock(&mpi.lock);
  return status;
}

/* All that a connection needs is its roster. */
static tn_status open_connection(const tn_roster *roster, tn_error *err, tn_connection **out_connection) {
  pthread_mutex_lock(&mpi.lock);
  tn_status status = ensure_running(roster->timeout_s, err);
  pthread_mutex_unlock(&mpi.lock);
  *out_connection = (tn_connection *)roster;
  return status;
}

static void close_connection(tn_connection *connection) { (void)connection; }

/* ---- Delivering ---- */

/* The messages for one peer in one direction, of which one piece is under way at a time. */
typedef struct {
  const tn_message *message, *end;
  int64_t done_bytes; /* of that message */
  int rank, tag;
  char *stage;
  bool is_posted;
  MPI_Request request;
} channel;

static int64_t piece_bytes(const channel *c) { return tn_min(c->message->size_bytes - c->done_bytes, PIECE_BYTES); }

/* Posts the piece if it has not been, and says whether it has arrived. */
static tn_status poll_piece(channel *c, tn_error *err, int *out_is_done) {
  const api *calls = &mpi.api;
  int count = (int)piece_bytes(c);
  TN_TRY(check_health(err));
  if (!c->is_posted) {
    c->is_posted = true;
    TN_TRY(check(c->message->is_sent
                     ? calls->MPI_Isend(c->stage, count, calls->MPI_BYTE, c->rank, c->tag, mpi.world, &c->request)
                     : calls->MPI_Irecv(c->stage, count, calls->MPI_BYTE, c->rank, c->tag, mpi.world, &c->request),
                 err));
  }
  return check(calls->MPI_Test(&c->request, out_is_done, &(MPI_Status){0}), err);
}

static tn_status advance(channel *c, tn_error *err, bool *has_moved) {
  tn_place place = tn_place_after(c->message->place, c->done_bytes), stage = tn_host_place(c->stage);
  int64_t size_bytes = piece_bytes(c);
  if (c->message->is_sent && !c->is_posted) TN_TRY(tn_place_copy(stage, place, size_bytes, err));
  int is_done = 0;
  pthread_mutex_lock(&mpi.lock);
  tn_status status = poll_piece(c, err, &is_done);
  pthread_mutex_unlock(&mpi.lock);
  if (status != TN_OK || !is_done) return status;
  c->is_posted = false;
  if (!c->message->is_sent) TN_TRY(tn_place_copy(place, stage, size_bytes, err));
  c->done_bytes += size_bytes;
  if (c->done_bytes == c->message->size_bytes) c->message++, c->done_bytes = 0;
  *has_moved = true;
  return TN_OK;
}

static tn_status drain(const tn_roster *roster, channel *channels, int count, tn_error *err) {
  for (int64_t moved_ns = tn_now_ns();;) {
    const channel *waiting = NULL;
    bool has_moved = false;
    for (channel *c = channels; c < channels + count; c++) {
      if (c->message < c->end) TN_TRY(advance(c, err, &has_moved));
      if (c->message < c->end) waiting = c;
    }
    if (!waiting) return TN_OK;
    if (has_moved) {
      moved_ns = tn_now_ns();
    } else if (tn_transport_pause(roster, moved_ns, err) != TN_OK) {
      tn_error_prefix(err, "waiting for process %d: ", tn_roster_process(roster, waiting->message->peer));
      return err->status;
    }
  }
}

/* A tag names both devices within their processes, and holds what fits of the signature. */
static channel open_channel(const tn_roster *roster, const tn_delivery *delivery, const tn_message *first) {
  channel c = {.message = first, .end = first};
  int64_t stage_bytes = 1;
  for (; c.end < delivery->messages + delivery->message_count; c.end++) {
    if (c.end->peer != first->peer || c.end->is_sent != first->is_sent) break;
    stage_bytes = tn_clamp(c.end->size_bytes, stage_bytes, PIECE_BYTES);
  }
  uint64_t own = (uint64_t)tn_roster_position(roster, delivery->device);
  uint64_t other = (uint64_t)tn_roster_position(roster, first->peer);
  uint64_t ends = first->is_sent ? own * TN_MAX_DEVICES + other : other * TN_MAX_DEVICES + own;
  c.tag = (int)((delivery->signature * TN_MAX_DEVICES * TN_MAX_DEVICES + ends) % TAG_COUNT);
  memcpy(&c.rank, roster->tickets[tn_roster_process(roster, first->peer)].bytes, sizeof c.rank);
  c.stage = malloc((size_t)stage_bytes);
  return c;
}

/* Requests that are given up could match a later connection's, so a failure is the process's for good. */
static void give_up(const tn_error *failure) {
  pthread_mutex_lock(&mpi.lock);
  if (mpi.failure.status == TN_OK) mpi.failure = *failure;
  pthread_mutex_unlock(&mpi.lock);
}

static tn_status deliver(tn_connection *connection, const tn_delivery *delivery, tn_error *err) {
  const tn_roster *roster = (const tn_roster *)connection;
  channel *channels = calloc((size_t)delivery->message_count, sizeof *channels);
  if (!channels) return TN_FAIL_HOST_MEMORY(err);
  int count = 0;
  tn_status status = TN_OK;
  for (const tn_message *next = delivery->messages; next < delivery->messages + delivery->message_count; count++) {
    channels[count] = open_channel(roster, delivery, next);
    if (!channels[count].stage) status = TN_FAIL_HOST_MEMORY(err);
    next = channels[count].end;
  }
  if (status == TN_OK) status = drain(roster, channels, count, err);
  if (status != TN_OK) give_up(err);
  for (int i = 0; i < count; i++) {
    if (!channels[i].is_posted) free(channels[i].stage);
  }
  free(channels);
  return status;
}

const tn_transport tn_mpi_transport = {prepare, open_connection, close_connection, deliver};
