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
  bool has_joined; /* under the list's lock */
  bool has_left;
  const tn_exchange *exchange;
  tn_place held;
  uint8_t *offers; /* by reader */
  bool *awaits;    /* by source */
} seat;

struct tn_rendezvous {
  const tn_rendezvous_list *pending;
  tn_rendezvous *next; /* under the list's lock, as is the next field */
  int joined_count;
  atomic_int references; /* one for each participant that is in it, and one while it is in the list */
  pthread_mutex_t lock;
  pthread_cond_t changed;
  atomic_uint change_count;
  tn_error failure; /* the first */
  int count;
  seat seats[];
};

/* ---- Joining and leaving ---- */

static bool is_remote(const tn_rendezvous_list *pending, int participant) {
  if (!pending->cluster) return false;
  const tn_roster *roster = tn_cluster_roster(pending->cluster);
  int64_t device = pending->devices[participant];
  return device < roster->first_devices[roster->process] || device >= roster->first_devices[roster->process + 1];
}

static tn_rendezvous *create_rendezvous(const tn_rendezvous_list *pending) {
  int count = pending->participant_count, remote_count = 0;
  for (int p = 0; p < count; p++) remote_count += is_remote(pending, p);
  size_t size = (size_t)count;
  tn_rendezvous *rendezvous =
      calloc(1, sizeof *rendezvous + size * sizeof(seat) + 2 * size * (size - (size_t)remote_count));
  if (!rendezvous) return NULL;
  *rendezvous = (tn_rendezvous){.pending = pending,
                                .joined_count = remote_count,
                                .references = 1,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .count = count};
  uint8_t *rest = (uint8_t *)&rendezvous->seats[count];
  for (int p = 0; p < count; p++) {
    if (is_remote(pending, p)) continue;
    rendezvous->seats[p] = (seat){.offers = rest, .awaits = (bool *)rest + size};
    rest += 2 * size;
  }
  return rendezvous;
}

static void release(tn_rendezvous *rendezvous) {
  if (atomic_fetch_sub(&rendezvous->references, 1) > 1) return;
  pthread_cond_destroy(&rendezvous->changed);
  pthread_mutex_destroy(&rendezvous->lock);
  free(rendezvous);
}

/* With the rendezvous's lock. */
static void announce(tn_rendezvous *rendezvous, const tn_error *failure) {
  if (failure && rendezvous->failure.status == TN_OK) rendezvous->failure = *failure;
  rendezvous->change_count++;
  pthread_cond_broadcast(&rendezvous->changed);
}

tn_status tn_rendezvous_list_join(tn_rendezvous_list *pending, int participant, tn_error *err,
                                  tn_rendezvous **out_rendezvous) {
  pthread_mutex_lock(&pending->lock);
  tn_rendezvous **link = &pending->first;
  while (*link && (*link)->seats[participant].has_joined) link = &(*link)->next;
  if (!*link) *link = create_rendezvous(pending);
  tn_rendezvous *rendezvous = *out_rendezvous = *link;
  if (rendezvous) {
    rendezvous->seats[participant].has_joined = true;
    if (++rendezvous->joined_count < rendezvous->count) {
      rendezvous->references++;
    } else { /* the last to come takes over the list's reference */
      *link = rendezvous->next;
    }
  }
  pthread_mutex_unlock(&pending->lock);
  return rendezvous ? TN_OK : TN_FAIL_HOST_MEMORY(err);
}

void tn_rendezvous_leave(tn_rendezvous *rendezvous, int participant, const tn_error *failure) {
  if (failure && rendezvous->pending->cluster) tn_cluster_break(rendezvous->pending->cluster, failure);
  pthread_mutex_lock(&rendezvous->lock);
  if (participant >= 0) rendezvous->seats[participant].has_left = true;
  announce(rendezvous, failure);
  pthread_mutex_unlock(&rendezvous->lock);
  release(rendezvous);
}

void tn_rendezvous_list_cancel(tn_rendezvous_list *pending, const tn_error *failure) {
  if (failure && pending->cluster) tn_cluster_break(pending->cluster, failure);
  pthread_mutex_lock(&pending->lock);
  while (pending->first) {
    tn_rendezvous *rendezvous = pending->first;
    pending->first = rendezvous->next;
    tn_rendezvous_leave(rendezvous, -1, failure);
  }
  pthread_mutex_unlock(&pending->lock);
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
static int list_messages(const tn_rendezvous_list *pending, int participant, const tn_exchange *exchange,
                         tn_place wanted, tn_place held, tn_message *out_messages) {
  int count = 0;
  for (int other = 0; other < pending->participant_count; other++) {
    if (!is_remote(pending, other)) continue;
    int peer = (int)pending->devices[other];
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

static tn_status exchange_abroad(const tn_rendezvous_list *pending, int participant, const tn_exchange *exchange,
                                 tn_place wanted, tn_place held, tn_error *err) {
  int count = list_messages(pending, participant, exchange, wanted, held, NULL);
  if (count == 0) return TN_OK;
  tn_message *messages = malloc((size_t)count * sizeof *messages);
  if (!messages) return TN_FAIL_HOST_MEMORY(err);
  list_messages(pending, participant, exchange, wanted, held, messages);
  const int64_t sizes[] = {exchange->row_bytes, exchange->held_count, exchange->wanted_count};
  tn_delivery delivery = {(int)pending->devices[participant], tn_hash_bytes(0, sizes, sizeof sizes), messages, count};
  tn_status status = tn_cluster_deliver(pending->cluster, &delivery, err);
  free(messages);
  return status;
}

/* From here on, a static function is called with the lock held. Some release it for a while. */

static void wait_for_change(tn_rendezvous *rendezvous) {
  unsigned seen = rendezvous->change_count;
  pthread_mutex_unlock(&rendezvous->lock);
  for (int64_t deadline_ns = tn_now_ns() + SPIN_NS; rendezvous->change_count == seen && tn_now_ns() < deadline_ns;)
    sched_yield();
  pthread_mutex_lock(&rendezvous->lock);
  while (rendezvous->change_count == seen) pthread_cond_wait(&rendezvous->changed, &rendezvous->lock);
}

static void fail_out_of_step(tn_rendezvous *rendezvous, int participant, int other) {
  tn_error failure;
  tn_error_set(&failure, TN_FAILED_PRECONDITION,
               "participant %d is in a collective that participant %d never entered; all that a collective names must "
               "reach it, in the same order",
               participant, other);
  announce(rendezvous, &failure);
}

static void take_offer(tn_rendezvous *rendezvous, int reader, tn_place wanted, int source) {
  seat *own = &rendezvous->seats[reader], *other = &rendezvous->seats[source];
  if (other->exchange != own->exchange) {
    fail_out_of_step(rendezvous, reader, source);
    return;
  }
  other->offers[reader] = IN_USE;
  pthread_mutex_unlock(&rendezvous->lock);
  tn_error err;
  tn_status status = copy_rows(own->exchange, reader, wanted, source, other->held, &err);
  pthread_mutex_lock(&rendezvous->lock);
  other->offers[reader] = NONE;
  own->awaits[source] = false;
  announce(rendezvous, status == TN_OK ? NULL : &err);
}

/* Takes the offers that are there, starting with its own so that the others are not all read at once. Returns whether
 * it has more to wait for. After a failure it withdraws its offers, and waits only for those in use. */
static bool advance(tn_rendezvous *rendezvous, int participant, tn_place wanted) {
  seat *own = &rendezvous->seats[participant];
  bool waits = false;
  for (int i = 0; i < rendezvous->count; i++) {
    int number = (participant + i) % rendezvous->count;
    const seat *other = &rendezvous->seats[number];
    if (is_remote(rendezvous->pending, number)) continue;
    if (rendezvous->failure.status == TN_OK && own->awaits[number] && other->offers[participant] == MADE)
      take_offer(rendezvous, participant, wanted, number);
    if (other->has_left && (own->awaits[number] || own->offers[number] != NONE))
      fail_out_of_step(rendezvous, participant, number);
    if (rendezvous->failure.status != TN_OK) {
      own->awaits[number] = false;
      if (own->offers[number] == MADE) own->offers[number] = NONE;
    }
    waits |= own->awaits[number] || own->offers[number] != NONE;
  }
  return waits;
}

tn_status tn_rendezvous_exchange(tn_rendezvous *rendezvous, int participant, const tn_exchange *exchange,
                                 tn_place wanted, tn_place held, tn_error *err) {
  seat *own = &rendezvous->seats[participant];
  pthread_mutex_lock(&rendezvous->lock);
  own->exchange = exchange;
  own->held = held;
  for (int64_t row = 0; row < exchange->wanted_count; row++) {
    own->awaits[tn_exchange_source(exchange, participant, row)] = true;
    for (int reader = 0; reader < rendezvous->count; reader++) {
      if (tn_exchange_source(exchange, reader, row) == participant) own->offers[reader] = MADE;
    }
  }
  announce(rendezvous, NULL);
  for (unsigned seen = rendezvous->change_count; advance(rendezvous, participant, wanted);
       seen = rendezvous->change_count) {
    if (rendezvous->change_count == seen) wait_for_change(rendezvous);
  }
  tn_status status = rendezvous->failure.status;
  if (status != TN_OK) *err = rendezvous->failure;
  pthread_mutex_unlock(&rendezvous->lock);
  return status == TN_OK ? exchange_abroad(rendezvous->pending, participant, exchange, wanted, held, err) : status;
}
