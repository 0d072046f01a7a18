/* A participant offers its rows to each reader, copies what it wants from each offer that it is made, and returns once
 * its own offers have been taken. An offer goes from NONE to MADE to IN_USE and back. Then it swaps rows with those in
 * other processes, who never join. */
#include "distributed/rendezvous.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/os/thread.h"
#include "base/table.h"

enum { SPIN_NS = 200000 }; /* participants run in step, so most waits are shorter than waking a thread */

typedef enum { NONE, MADE, IN_USE } offer;

typedef struct {
  bool has_joined; /* under the agenda's lock */
  bool has_left;
  const tn_exchange *exchange;
  tn_place held;
  uint8_t *offers; /* by reader */
  bool *awaits;    /* by source */
} seat;

struct tn_meeting {
  const tn_agenda *agenda;
  tn_meeting *next; /* under the agenda's lock, as is the next field */
  int joined_count;
  atomic_int references; /* one for each participant that is in it, and one while it is on the agenda */
  pthread_mutex_t lock;
  pthread_cond_t changed;
  atomic_uint change_count;
  tn_error failure; /* the first */
  int count;
  seat seats[];
};

/* ---- Joining and leaving ---- */

static bool is_remote(const tn_agenda *agenda, int participant) {
  if (!agenda->cluster) return false;
  const tn_roster *roster = tn_cluster_roster(agenda->cluster);
  int64_t device = agenda->devices[participant];
  return device < roster->first_devices[roster->process] || device >= roster->first_devices[roster->process + 1];
}

static tn_meeting *create_meeting(const tn_agenda *agenda) {
  int count = agenda->participant_count, remote_count = 0;
  for (int p = 0; p < count; p++) remote_count += is_remote(agenda, p);
  size_t size = (size_t)count;
  tn_meeting *meeting = calloc(1, sizeof *meeting + size * sizeof(seat) + 2 * size * (size - (size_t)remote_count));
  if (!meeting) return NULL;
  *meeting = (tn_meeting){.agenda = agenda,
                          .joined_count = remote_count,
                          .references = 1,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER,
                          .count = count};
  uint8_t *rest = (uint8_t *)&meeting->seats[count];
  for (int p = 0; p < count; p++) {
    if (is_remote(agenda, p)) continue;
    meeting->seats[p] = (seat){.offers = rest, .awaits = (bool *)rest + size};
    rest += 2 * size;
  }
  return meeting;
}

static void release(tn_meeting *meeting) {
  if (atomic_fetch_sub(&meeting->references, 1) > 1) return;
  pthread_cond_destroy(&meeting->changed);
  pthread_mutex_destroy(&meeting->lock);
  free(meeting);
}

/* With the meeting's lock. */
static void announce(tn_meeting *meeting, const tn_error *failure) {
  if (failure && meeting->failure.status == TN_OK) meeting->failure = *failure;
  meeting->change_count++;
  pthread_cond_broadcast(&meeting->changed);
}

tn_status tn_agenda_join(tn_agenda *agenda, int participant, tn_error *err, tn_meeting **out_meeting) {
  pthread_mutex_lock(&agenda->lock);
  tn_meeting **link = &agenda->first;
  while (*link && (*link)->seats[participant].has_joined) link = &(*link)->next;
  if (!*link) *link = create_meeting(agenda);
  tn_meeting *meeting = *out_meeting = *link;
  if (meeting) {
    meeting->seats[participant].has_joined = true;
    if (++meeting->joined_count < meeting->count) {
      meeting->references++;
    } else { /* the last to come takes over the agenda's reference */
      *link = meeting->next;
    }
  }
  pthread_mutex_unlock(&agenda->lock);
  return meeting ? TN_OK : TN_FAIL_HOST_MEMORY(err);
}

void tn_meeting_leave(tn_meeting *meeting, int participant, const tn_error *failure) {
  if (failure && meeting->agenda->cluster) tn_cluster_break(meeting->agenda->cluster, failure);
  pthread_mutex_lock(&meeting->lock);
  if (participant >= 0) meeting->seats[participant].has_left = true;
  announce(meeting, failure);
  pthread_mutex_unlock(&meeting->lock);
  release(meeting);
}

void tn_agenda_cancel(tn_agenda *agenda, const tn_error *failure) {
  if (failure && agenda->cluster) tn_cluster_break(agenda->cluster, failure);
  pthread_mutex_lock(&agenda->lock);
  while (agenda->first) {
    tn_meeting *meeting = agenda->first;
    agenda->first = meeting->next;
    tn_meeting_leave(meeting, -1, failure);
  }
  pthread_mutex_unlock(&agenda->lock);
}

/* ---- Exchanges ---- */

/* Rows that follow each other at both ends go as one. */
typedef struct {
  int64_t end_row; /* among those wanted */
  int64_t wanted_offset_bytes, held_offset_bytes, size_bytes;
} run;

/* Moves on to the reader's next run from that source, starting from one that is all zeros. */
static bool find_run(const tn_exchange *exchange, int reader, int source, run *r) {
  const int64_t *routes = exchange->routes + reader * exchange->wanted_count;
  int64_t row = r->end_row, row_bytes = exchange->row_bytes;
  while (row < exchange->wanted_count && tn_exchange_source(exchange, reader, row) != source) row++;
  if (row == exchange->wanted_count || row_bytes == 0) return false;
  int64_t end = row + 1;
  while (end < exchange->wanted_count && routes[end] == routes[end - 1] + 1 &&
         tn_exchange_source(exchange, reader, end) == source)
    end++;
  *r = (run){end, row * row_bytes, routes[row] % exchange->held_count * row_bytes, (end - row) * row_bytes};
  return true;
}

static tn_status copy_rows(const tn_exchange *exchange, int reader, tn_place wanted, int source, tn_place held,
                           tn_error *err) {
  for (run r = {0}; find_run(exchange, reader, source, &r);) {
    TN_TRY(tn_place_copy(tn_place_after(wanted, r.wanted_offset_bytes), tn_place_after(held, r.held_offset_bytes),
                         r.size_bytes, err));
  }
  return TN_OK;
}

/* Returns how many there are. `out_messages` may be NULL. */
static int list_messages(const tn_agenda *agenda, int participant, const tn_exchange *exchange, tn_place wanted,
                         tn_place held, tn_message *out_messages) {
  int count = 0;
  for (int other = 0; other < agenda->participant_count; other++) {
    if (!is_remote(agenda, other)) continue;
    int peer = (int)agenda->devices[other];
    for (run r = {0}; find_run(exchange, participant, other, &r); count++) {
      if (out_messages)
        out_messages[count] = (tn_message){peer, false, tn_place_after(wanted, r.wanted_offset_bytes), r.size_bytes};
    }
    for (run r = {0}; find_run(exchange, other, participant, &r); count++) {
      if (out_messages)
        out_messages[count] = (tn_message){peer, true, tn_place_after(held, r.held_offset_bytes), r.size_bytes};
    }
  }
  return count;
}

static tn_status exchange_abroad(const tn_agenda *agenda, int participant, const tn_exchange *exchange, tn_place wanted,
                                 tn_place held, tn_error *err) {
  int count = list_messages(agenda, participant, exchange, wanted, held, NULL);
  if (count == 0) return TN_OK;
  tn_message *messages = malloc((size_t)count * sizeof *messages);
  if (!messages) return TN_FAIL_HOST_MEMORY(err);
  list_messages(agenda, participant, exchange, wanted, held, messages);
  const int64_t sizes[] = {exchange->row_bytes, exchange->held_count, exchange->wanted_count};
  tn_delivery delivery = {(int)agenda->devices[participant], tn_hash_bytes(0, sizes, sizeof sizes), messages, count};
  tn_status status = tn_cluster_deliver(agenda->cluster, &delivery, err);
  free(messages);
  return status;
}

/* From here on, a static function is called with the lock held. Some release it for a while. */

static void wait_for_change(tn_meeting *meeting) {
  unsigned seen = meeting->change_count;
  pthread_mutex_unlock(&meeting->lock);
  for (int64_t deadline_ns = tn_now_ns() + SPIN_NS; meeting->change_count == seen && tn_now_ns() < deadline_ns;)
    sched_yield();
  pthread_mutex_lock(&meeting->lock);
  while (meeting->change_count == seen) pthread_cond_wait(&meeting->changed, &meeting->lock);
}

static void fail_out_of_step(tn_meeting *meeting, int participant, int other) {
  tn_error failure;
  tn_error_set(&failure, TN_FAILED_PRECONDITION,
               "participant %d is in a collective that participant %d never entered; all that a collective names must "
               "reach it, in the same order",
               participant, other);
  announce(meeting, &failure);
}

static void take_offer(tn_meeting *meeting, int reader, tn_place wanted, int source) {
  seat *own = &meeting->seats[reader], *other = &meeting->seats[source];
  if (other->exchange != own->exchange) {
    fail_out_of_step(meeting, reader, source);
    return;
  }
  other->offers[reader] = IN_USE;
  pthread_mutex_unlock(&meeting->lock);
  tn_error err;
  tn_status status = copy_rows(own->exchange, reader, wanted, source, other->held, &err);
  pthread_mutex_lock(&meeting->lock);
  other->offers[reader] = NONE;
  own->awaits[source] = false;
  announce(meeting, status == TN_OK ? NULL : &err);
}

/* Takes the offers that are there, starting with its own so that the others are not all read at once. Returns whether
 * it has more to wait for. After a failure it withdraws its offers, and waits only for those in use. */
static bool advance(tn_meeting *meeting, int participant, tn_place wanted) {
  seat *own = &meeting->seats[participant];
  bool waits = false;
  for (int i = 0; i < meeting->count; i++) {
    int number = (participant + i) % meeting->count;
    const seat *other = &meeting->seats[number];
    if (is_remote(meeting->agenda, number)) continue;
    if (meeting->failure.status == TN_OK && own->awaits[number] && other->offers[participant] == MADE)
      take_offer(meeting, participant, wanted, number);
    if (other->has_left && (own->awaits[number] || own->offers[number] != NONE))
      fail_out_of_step(meeting, participant, number);
    if (meeting->failure.status != TN_OK) {
      own->awaits[number] = false;
      if (own->offers[number] == MADE) own->offers[number] = NONE;
    }
    waits |= own->awaits[number] || own->offers[number] != NONE;
  }
  return waits;
}

tn_status tn_meeting_exchange(tn_meeting *meeting, int participant, const tn_exchange *exchange, tn_place wanted,
                              tn_place held, tn_error *err) {
  seat *own = &meeting->seats[participant];
  pthread_mutex_lock(&meeting->lock);
  own->exchange = exchange;
  own->held = held;
  for (int64_t row = 0; row < exchange->wanted_count; row++) {
    own->awaits[tn_exchange_source(exchange, participant, row)] = true;
    for (int reader = 0; reader < meeting->count; reader++) {
      if (tn_exchange_source(exchange, reader, row) == participant) own->offers[reader] = MADE;
    }
  }
  announce(meeting, NULL);
  for (unsigned seen = meeting->change_count; advance(meeting, participant, wanted); seen = meeting->change_count) {
    if (meeting->change_count == seen) wait_for_change(meeting);
  }
  tn_status status = meeting->failure.status;
  if (status != TN_OK) *err = meeting->failure;
  pthread_mutex_unlock(&meeting->lock);
  return status == TN_OK ? exchange_abroad(meeting->agenda, participant, exchange, wanted, held, err) : status;
}
