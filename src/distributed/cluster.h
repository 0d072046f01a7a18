/* A cluster: the clients of several processes, which meet through their host's key-value store and then exchange rows
 * over a connection. Devices are numbered through all the processes, in order. Thread-safe. */
#ifndef TN_DISTRIBUTED_CLUSTER_H
#define TN_DISTRIBUTED_CLUSTER_H

#include "distributed/transport.h"

typedef struct tn_cluster tn_cluster;

/* The key-value store. */
typedef struct tn_kv_store {
  tn_status (*put)(const struct tn_kv_store *kv_store, const char *key, const void *value, size_t size_bytes,
                   tn_error *err);
  /* Waits for the key, and fails unless its value has just that size. */
  tn_status (*get)(const struct tn_kv_store *kv_store, const char *key, int timeout_s, void *out_value,
                   size_t size_bytes, tn_error *err);
} tn_kv_store;

typedef struct {
  const tn_kv_store *kv_store; /* used only while the processes join */
  int process, process_count;
} tn_membership;

/* A process's nth call meets the nth of each other. The devices must outlive the cluster. If no connection can be had,
 * that is the failure of the first delivery, since work that stays within a process needs none. */
TN_MUST_USE tn_status tn_cluster_create(tn_membership membership, tn_device *const *devices, int device_count,
                                        tn_error *err, tn_cluster **out_cluster);
void tn_cluster_destroy(tn_cluster *cluster); /* accepts NULL */

const tn_roster *tn_cluster_roster(const tn_cluster *cluster);
const char *tn_cluster_device_name(const tn_cluster *cluster, int device);

TN_MUST_USE tn_status tn_cluster_deliver(tn_cluster *cluster, const tn_delivery *delivery, tn_error *err);

/* For a process that will not make a delivery that another expects. Its next could be taken for that one, so all later
 * ones fail. A delivery that fails does this itself. */
void tn_cluster_break(tn_cluster *cluster, const tn_error *failure);

#endif
