/* Transports carry bytes among the devices of several processes: MPI, and NCCL or RCCL, each opened at run time.
 * Devices are numbered through all the processes, in order. */
#ifndef TN_DISTRIBUTED_TRANSPORT_H
#define TN_DISTRIBUTED_TRANSPORT_H

#include "device/place.h"

/* What one process's transport must tell the others' before they connect. */
typedef struct {
  char bytes[128];
} tn_ticket;

/* Who is to be connected. It outlives the connection. */
typedef struct {
  int process, process_count;
  const int *first_devices;  /* by process, and then how many devices there are */
  const tn_ticket *tickets;  /* by process */
  tn_device *const *devices; /* this process's */
  int timeout_s;
} tn_roster;

static inline int tn_roster_process(const tn_roster *roster, int device) {
  int process = 0;
  while (roster->first_devices[process + 1] <= device) process++;
  return process;
}

/* A device's position among those of its process. */
static inline int tn_roster_position(const tn_roster *roster, int device) {
  return device - roster->first_devices[tn_roster_process(roster, device)];
}

typedef struct {
  int peer;
  bool is_sent;
  tn_place place; /* at rest, and not empty */
  int64_t size_bytes;
} tn_message;

/* One device's part in an exchange. The messages for one peer in one direction are together, in the order in which the
 * peer has them. */
typedef struct {
  int device;
  uint64_t signature; /* the same at both ends. A transport that can keeps messages with different ones apart. */
  const tn_message *messages;
  int message_count;
} tn_delivery;

typedef struct tn_connection tn_connection;

typedef struct {
  /* Loads the transport, without a word to any other process. The roster has no tickets yet, nor numbers for devices.
   */
  tn_status (*prepare)(const tn_roster *roster, tn_error *err, tn_ticket *out_ticket);

  /* Every process calls this, if all have prepared. */
  tn_status (*open)(const tn_roster *roster, tn_error *err, tn_connection **out_connection);
  void (*close)(tn_connection *connection);

  /* One thread at a time for each device. When it returns the places are at rest again, even if it failed, and after a
   * failure the connection can only be closed. */
  tn_status (*deliver)(tn_connection *connection, const tn_delivery *delivery, tn_error *err);
} tn_transport;

extern const tn_transport tn_mpi_transport, tn_nccl_transport;

/* For a transport to call between polls, when it has been waiting since `began_ns`. Fails once that has been too long.
 */
TN_MUST_USE tn_status tn_transport_pause(const tn_roster *roster, int64_t began_ns, tn_error *err);

#endif
