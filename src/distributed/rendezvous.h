/* Rendezvous: where the participants in one run of a program exchange rows, each on its own device's thread.
 *
 * An exchange waits only for those that it concerns. No one waits for a participant that has failed or left: the wait
 * fails instead. Those in other processes are reached through the cluster, and waited for only so long. Thread-safe. */
#ifndef TN_DISTRIBUTED_RENDEZVOUS_H
#define TN_DISTRIBUTED_RENDEZVOUS_H

#include <pthread.h>

#include "distributed/cluster.h"
#include "graph/collectives.h"

typedef struct tn_rendezvous tn_rendezvous;

/* One executable's list of rendezvous that a participant has yet to join. Starts with the lock initialised, the count
 * set, and the list empty. It outlives its entries. */
typedef struct {
  pthread_mutex_t lock;
  int participant_count;
  tn_cluster *cluster;    /* NULL unless some participants are in other processes, */
  const int64_t *devices; /* and then the cluster's number for each participant's device */
  tn_rendezvous *first;
} tn_rendezvous_list;

/* Each participant's nth call joins the nth rendezvous. It must then leave that, with its failure or NULL. */
TN_MUST_USE tn_status tn_rendezvous_list_join(tn_rendezvous_list *pending, int participant, tn_error *err,
                                              tn_rendezvous **out_rendezvous);
void tn_rendezvous_leave(tn_rendezvous *rendezvous, int participant, const tn_error *failure);

/* Fails every rendezvous that still waits for someone to join, so that each participant's next call starts anew. */
void tn_rendezvous_list_cancel(tn_rendezvous_list *pending, const tn_error *failure);

/* Both places must be at rest, and are again when it returns. All who take part pass the same `exchange`. */
TN_MUST_USE tn_status tn_rendezvous_exchange(tn_rendezvous *rendezvous, int participant, const tn_exchange *exchange,
                                             tn_place wanted, tn_place held, tn_error *err);

#endif
