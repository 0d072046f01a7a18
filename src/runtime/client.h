/* A client: the settings, the back end that they pick, and its open devices. Thread-safe.
 *
 * PJRT and the command are thin fronts on this, buffer.h and executable.h. Those objects may be destroyed in any order,
 * before or after their client. */
#ifndef TN_RUNTIME_CLIENT_H
#define TN_RUNTIME_CLIENT_H

#include <pthread.h>

#include "device/memory.h"
#include "device/timeline.h"
#include "distributed/cluster.h"
#include "runtime/choice.h"
#include "runtime/queue/queue.h"

typedef struct tn_client tn_client;

/* An open device, with what the runtime keeps for it. Constant, and owned by the client. */
typedef struct tn_client_device {
  tn_client *client;
  int id;      /* its position in the client */
  int ordinal; /* its number in the driver */
  tn_device *hardware;
  tn_memory *memory;
  tn_queue *queue;
  tn_queue *reads;       /* of values that are finished, which thus wait for no later work */
  tn_timeline *timeline; /* NULL for a share of the host */
  /* Its share of the host's memory: a CPU device with the same id, which holds buffers but runs no programs, and has no
   * share of its own. */
  struct tn_client_device *host;
  pthread_mutex_t buffer_lock; /* guards which storage each of its buffers holds */
  void *front;                 /* for the client's creator to set, once: its own object for this device */
} tn_client_device;

/* Has at least one device if it succeeds. */
TN_MUST_USE tn_status tn_client_create(const tn_option *options, size_t option_count, tn_error *err,
                                       tn_client **out_client);

/* Meets the clients of other processes. For its creator to call, once, before it is used. */
TN_MUST_USE tn_status tn_client_join(tn_client *client, tn_membership membership, tn_error *err);
tn_cluster *tn_client_cluster(const tn_client *client); /* NULL if it is alone */

/* Fails the work that has not started, and waits for the rest. Accepts NULL. */
void tn_client_destroy(tn_client *client);

const tn_settings *tn_client_settings(const tn_client *client);
const char *tn_client_backend_name(const tn_client *client);
int tn_client_device_count(const tn_client *client);
tn_client_device *tn_client_device_at(const tn_client *client, int id);

tn_trace *tn_client_trace(const tn_client *client); /* NULL without TENON_TRACE */

/* Held while work that waits for other devices is submitted to each of them. */
pthread_mutex_t *tn_client_order_lock(tn_client *client);

/* Gives the memory that holds nothing back to the drivers and the system. */
void tn_client_trim(tn_client *client);

/* For a host with a garbage collector. It is called when a device is nearly full, before anything spills, on the thread
 * that is about to start work there. It may destroy buffers. NULL removes it. */
typedef void tn_pressure_callback(void *context, int device_id);
void tn_client_set_pressure_callback(tn_client *client, tn_pressure_callback *callback, void *context);

/* For a thread about to submit work whose buffers exist, and which needs this much more. Calls that callback if the
 * device is nearly full, and returns true if it still is and this thread can wait to see how the work fares. */
bool tn_client_foresee_shortage(tn_client_device *device, int64_t extra_bytes);

/* For the objects that need the devices to stay open after tn_client_destroy. */
void tn_client_retain(tn_client *client);
void tn_client_release(tn_client *client);

#endif
