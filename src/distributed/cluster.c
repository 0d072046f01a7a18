#include "distributed/cluster.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Processes may start minutes apart, and as long is allowed by the store's own service. */
enum { LEAST_RENDEZVOUS_S = 300 };

/* What a process tells the others. Only equal releases meet, so it travels as it lies. */
typedef struct {
  char release[16];
  tn_backend backend;
  int device_count;
  char device_names[TN_MAX_DEVICES][128];
  tn_error failure; /* of its transport */
  tn_ticket ticket;
} card;

struct tn_cluster {
  tn_roster roster;
  tn_device *devices[TN_MAX_DEVICES];
  card *cards; /* by process */
  int *first_devices;
  tn_ticket *tickets;
  const tn_transport *transport;
  tn_connection *connection;
  pthread_mutex_t lock;
  tn_error failure; /* the first */
};

static void write_card(tn_cluster *cluster, int device_count, card *own) {
  snprintf(own->release, sizeof own->release, "%s", TN_VERSION);
  own->backend = cluster->devices[0]->backend;
  own->device_count = device_count;
  for (int i = 0; i < device_count; i++)
    snprintf(own->device_names[i], sizeof own->device_names[i], "%s", cluster->devices[i]->name);
  cluster->transport =
      own->backend == TN_BACKEND_CUDA || own->backend == TN_BACKEND_HIP ? &tn_nccl_transport : &tn_mpi_transport;
  tn_error err;
  if (cluster->transport->prepare(&cluster->roster, &err, &own->ticket) != TN_OK)
    tn_error_set(&own->failure, err.status, "in process %d, %s", cluster->roster.process, err.message);
}

static tn_status accept_card(const card *own, card *other, tn_error *err) {
  if (memcmp(other->release, own->release, sizeof own->release) != 0 || other->device_count < 1 ||
      other->device_count > TN_MAX_DEVICES) {
    return TN_FAIL(err, TN_FAILED_PRECONDITION, "it does not have this release of Tenon, %s", own->release);
  }
  if (other->backend != own->backend) {
    return TN_FAIL(err, TN_FAILED_PRECONDITION,
                   "it uses another back end; set TENON_BACKEND in every process to see why");
  }
  other->failure.message[sizeof other->failure.message - 1] = '\0';
  for (int i = 0; i < other->device_count; i++) other->device_names[i][sizeof other->device_names[i] - 1] = '\0';
  return TN_OK;
}

static tn_status swap_cards(tn_cluster *cluster, const tn_kv_store *kv_store, tn_error *err) {
  static atomic_int rendezvous_count;
  const tn_roster *roster = &cluster->roster;
  int rendezvous = rendezvous_count++,
      timeout_s = roster->timeout_s > LEAST_RENDEZVOUS_S ? roster->timeout_s : LEAST_RENDEZVOUS_S;
  const card *own = &cluster->cards[roster->process];
  for (int i = 0; i < roster->process_count; i++) {
    int process = (roster->process + i) % roster->process_count;
    card *other = &cluster->cards[process];
    char key[48];
    snprintf(key, sizeof key, "tenon/%d/%d", rendezvous, process);
    tn_status status = other == own ? kv_store->put(kv_store, key, own, sizeof *own, err)
                                    : kv_store->get(kv_store, key, timeout_s, other, sizeof *other, err);
    if (status == TN_OK) status = accept_card(own, other, err);
    if (status == TN_OK) continue;
    tn_error_prefix(err, "cannot meet process %d: ", process);
    return status;
  }
  return TN_OK;
}

static void open_connection(tn_cluster *cluster) {
  for (int process = cluster->roster.process_count - 1; process >= 0; process--) {
    if (cluster->cards[process].failure.status != TN_OK) cluster->failure = cluster->cards[process].failure;
  }
  tn_error err;
  tn_connection *connection;
  if (cluster->failure.status != TN_OK) return;
  if (cluster->transport->open(&cluster->roster, &err, &connection) == TN_OK) {
    cluster->connection = connection;
  } else {
    cluster->failure = err;
  }
}

static tn_status meet(tn_cluster *cluster, tn_membership membership, int device_count, tn_error *err) {
  size_t count = (size_t)membership.process_count;
  cluster->cards = calloc(count, sizeof(card));
  cluster->roster.first_devices = cluster->first_devices = calloc(count + 1, sizeof(int));
  cluster->roster.tickets = cluster->tickets = calloc(count, sizeof(tn_ticket));
  if (!cluster->cards || !cluster->first_devices || !cluster->tickets) return TN_FAIL_HOST_MEMORY(err);
  write_card(cluster, device_count, &cluster->cards[membership.process]);
  TN_TRY(swap_cards(cluster, membership.kv_store, err));
  for (size_t process = 0; process < count; process++) {
    cluster->first_devices[process + 1] = cluster->first_devices[process] + cluster->cards[process].device_count;
    cluster->tickets[process] = cluster->cards[process].ticket;
  }
  open_connection(cluster);
  return TN_OK;
}

tn_status tn_cluster_create(tn_membership membership, tn_device *const *devices, int device_count, tn_error *err,
                            tn_cluster **out_cluster) {
  if (membership.process < 0 || membership.process >= membership.process_count) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "this is process %d; expected 0 to %d", membership.process,
                   membership.process_count - 1);
  }
  tn_cluster *cluster = calloc(1, sizeof *cluster);
  if (!cluster) return TN_FAIL_HOST_MEMORY(err);
  pthread_mutex_init(&cluster->lock, NULL);
  for (int i = 0; i < device_count; i++) cluster->devices[i] = devices[i];
  cluster->roster = (tn_roster){membership.process, membership.process_count, .devices = cluster->devices,
                                .timeout_s = devices[0]->settings->collective_timeout};
  tn_status status = meet(cluster, membership, device_count, err);
  if (status != TN_OK) tn_cluster_destroy(cluster);
  *out_cluster = status == TN_OK ? cluster : NULL;
  return status;
}

void tn_cluster_destroy(tn_cluster *cluster) {
  if (!cluster) return;
  if (cluster->connection) cluster->transport->close(cluster->connection);
  pthread_mutex_destroy(&cluster->lock);
  free(cluster->cards);
  free(cluster->first_devices);
  free(cluster->tickets);
  free(cluster);
}

const tn_roster *tn_cluster_roster(const tn_cluster *cluster) { return &cluster->roster; }

const char *tn_cluster_device_name(const tn_cluster *cluster, int device) {
  const tn_roster *roster = &cluster->roster;
  return cluster->cards[tn_roster_process(roster, device)].device_names[tn_roster_position(roster, device)];
}

void tn_cluster_break(tn_cluster *cluster, const tn_error *failure) {
  pthread_mutex_lock(&cluster->lock);
  if (cluster->failure.status == TN_OK) {
    tn_error_set(&cluster->failure, TN_FAILED_PRECONDITION,
                 "the processes must be restarted, since they fell out of step when a run failed: %s",
                 failure->message);
  }
  pthread_mutex_unlock(&cluster->lock);
}

tn_status tn_cluster_deliver(tn_cluster *cluster, const tn_delivery *delivery, tn_error *err) {
  pthread_mutex_lock(&cluster->lock);
  tn_status status = cluster->failure.status;
  if (status != TN_OK) *err = cluster->failure;
  pthread_mutex_unlock(&cluster->lock);
  if (status == TN_OK) status = cluster->transport->deliver(cluster->connection, delivery, err);
  if (status == TN_OK) return TN_OK;
  tn_cluster_break(cluster, err);
  tn_error_prefix(err, "a collective across processes failed: ");
  return status;
}
