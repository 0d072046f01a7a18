#include "runtime/client.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/thread.h"
#include "runtime/queue/fork.h"

struct tn_client {
  atomic_int references;
  tn_settings settings;
  tn_settings device_settings, host_settings; /* as the devices and their shares of the host see them */
  tn_trace *trace;
  tn_spill *spill;
  tn_cluster *cluster;
  pthread_mutex_t order_lock, pressure_lock;
  tn_pressure_callback *on_pressure;
  void *pressure_context;
  const tn_driver *driver;
  int device_count;
  tn_client_device devices[TN_MAX_DEVICES], hosts[TN_MAX_DEVICES];
};

static void add_device(tn_client *client, int ordinal, tn_device *hardware) {
  int id = client->device_count++;
  client->hosts[id] = (tn_client_device){.client = client, .id = id, .buffer_lock = PTHREAD_MUTEX_INITIALIZER};
  client->devices[id] = (tn_client_device){.client = client,
                                           .id = id,
                                           .ordinal = ordinal,
                                           .hardware = hardware,
                                           .host = &client->hosts[id],
                                           .buffer_lock = PTHREAD_MUTEX_INITIALIZER};
}

/* How many of the client's devices are this one of the driver's. */
static int count_sharers(const tn_client *client, int ordinal) {
  int count = 0;
  for (int id = 0; id < client->device_count; id++) count += client->devices[id].ordinal == ordinal;
  return count;
}

static bool close_queue(tn_queue *queue) { return !queue || tn_queue_close(queue); }

/* Returns false if a queue's thread is still running. */
static bool close_queues(tn_client *client) {
  bool are_stopped = true;
  for (int id = 0; id < client->device_count; id++) {
    are_stopped &= close_queue(client->devices[id].queue);
    are_stopped &= close_queue(client->hosts[id].queue);
    are_stopped &= close_queue(client->devices[id].reads);
  }
  return are_stopped;
}

static void close_device(tn_client_device *device) {
  tn_timeline_destroy(device->timeline);
  tn_queue_destroy(device->queue);
  if (device->host) tn_queue_destroy(device->reads);
  tn_memory_destroy(device->memory);
  if (device->hardware) device->hardware->ops->destroy(device->hardware);
  pthread_mutex_destroy(&device->buffer_lock);
}

static void close_devices(tn_client *client) {
  tn_spill_destroy(client->spill);
  client->spill = NULL;
  for (int id = 0; id < client->device_count; id++) {
    close_device(&client->devices[id]);
    close_device(&client->hosts[id]);
  }
  client->device_count = 0;
}

/* RAM is every program's, so much of it is not kept for work that may never come. Fresh pages cost a tenth of a second
 * for each GiB, so a busy program's are kept for longer. */
static void sweep_ram(void *memory, bool was_idle) {
  enum { MOST_KEPT_BYTES = 256 << 20, BUSY_SECONDS = 10 };
  tn_memory_sweep(memory, was_idle ? 0 : BUSY_SECONDS, MOST_KEPT_BYTES);
}

static tn_status start_device(tn_client *client, tn_client_device *device, tn_error *err) {
  tn_spill *spill = device->host ? client->spill : NULL;
  TN_TRY(tn_memory_create(device->hardware, count_sharers(client, device->ordinal), spill, err, &device->memory));
  if (device->host) TN_TRY(tn_queue_create(device->host->hardware, err, &device->reads));
  if (device->host) device->host->reads = device->reads;
  TN_TRY(tn_queue_create(device->hardware, err, &device->queue));
  if (device->host && device->hardware->backend == TN_BACKEND_CPU)
    tn_queue_each_second(device->queue, sweep_ram, device->memory);
  return TN_OK;
}

static void derive_settings(tn_client *client) {
  tn_settings *device = &client->device_settings, *host = &client->host_settings;
  *device = *host = client->settings;
  host->target[0] = '\0';
  host->memory_limit = (tn_amount){0};
  host->preallocate = false;
}

static tn_status start_devices(tn_client *client, tn_error *err) {
  TN_TRY(tn_spill_create(&client->settings, client->trace, err, &client->spill));
  for (tn_client_device *device = client->devices; device < client->devices + client->device_count; device++) {
    TN_TRY(tn_cpu_driver.open_device(&client->host_settings, 0, err, &device->host->hardware));
    TN_TRY(start_device(client, device, err));
    TN_TRY(start_device(client, device->host, err));
    TN_TRY(tn_timeline_create(device->hardware, device->id, client->trace, NULL, err, &device->timeline));
    tn_log(&client->settings, TN_LOG_INFO, "device %d: %s, through %s, with a limit of %s", device->id,
           device->hardware->name, client->driver->name,
           tn_size_format(tn_memory_read_stats(device->memory).limit_bytes).text);
  }
  return TN_OK;
}

/* All are opened before any takes memory, so that those on one card find the same amount free. */
static tn_status open_backend(void *context, tn_error *err) {
  tn_client *client = context;
  derive_settings(client);
  tn_choice choice;
  TN_TRY(tn_choose_devices(&client->device_settings, err, &choice));
  client->driver = choice.driver;
  for (int i = 0; i < choice.count; i++) add_device(client, choice.ordinals[i], choice.devices[i]);
  tn_status status = start_devices(client, err);
  if (status != TN_OK && close_queues(client)) close_devices(client);
  return status;
}

static void free_client(tn_client *client) {
  tn_trace_destroy(client->trace);
  pthread_mutex_destroy(&client->order_lock);
  pthread_mutex_destroy(&client->pressure_lock);
  free(client);
}

tn_status tn_client_create(const tn_option *options, size_t option_count, tn_error *err, tn_client **out_client) {
  TN_TRY(tn_fork_watch(err));
  tn_client *client = calloc(1, sizeof *client);
  if (!client) return TN_FAIL_HOST_MEMORY(err);
  atomic_init(&client->references, 1);
  pthread_mutex_init(&client->order_lock, NULL);
  pthread_mutex_init(&client->pressure_lock, NULL);
  tn_status status = tn_settings_read(options, option_count, err, &client->settings);
  if (status == TN_OK) status = tn_trace_create(client->settings.trace, err, &client->trace);
  if (status == TN_OK) status = tn_thread_call(open_backend, client, err);
  if (status != TN_OK) free_client(client);
  *out_client = status == TN_OK ? client : NULL;
  return status;
}

typedef struct {
  tn_client *client;
  tn_membership membership;
} joining;

static tn_status join_cluster(void *context, tn_error *err) {
  const joining *job = context;
  tn_device *devices[TN_MAX_DEVICES];
  for (int id = 0; id < job->client->device_count; id++) devices[id] = job->client->devices[id].hardware;
  return tn_cluster_create(job->membership, devices, job->client->device_count, err, &job->client->cluster);
}

tn_status tn_client_join(tn_client *client, tn_membership membership, tn_error *err) {
  return tn_thread_call(join_cluster, &(joining){client, membership}, err);
}

tn_cluster *tn_client_cluster(const tn_client *client) { return client->cluster; }

void tn_client_destroy(tn_client *client) {
  if (client && !tn_fork_failure() && close_queues(client)) tn_client_release(client);
}

void tn_client_retain(tn_client *client) { atomic_fetch_add_explicit(&client->references, 1, memory_order_relaxed); }

static tn_status close_backend(void *context, tn_error *err) {
  (void)err;
  tn_client *client = context;
  tn_cluster_destroy(client->cluster);
  close_devices(client);
  return TN_OK;
}

void tn_client_release(tn_client *client) {
  if (atomic_fetch_sub(&client->references, 1) > 1) return;
  tn_error err;
  if (tn_thread_call(close_backend, client, &err) != TN_OK) close_backend(client, &err);
  free_client(client);
}

const tn_settings *tn_client_settings(const tn_client *client) { return &client->settings; }
const char *tn_client_backend_name(const tn_client *client) { return client->driver->name; }
int tn_client_device_count(const tn_client *client) { return client->device_count; }
tn_client_device *tn_client_device_at(const tn_client *client, int id) {
  return (tn_client_device *)&client->devices[id];
}
tn_trace *tn_client_trace(const tn_client *client) { return client->trace; }
pthread_mutex_t *tn_client_order_lock(tn_client *client) { return &client->order_lock; }

void tn_client_trim(tn_client *client) {
  if (tn_fork_failure()) return;
  tn_spill_trim(client->spill);
  for (int id = 0; id < client->device_count; id++) {
    tn_memory_trim(client->devices[id].memory);
    tn_memory_trim(client->hosts[id].memory);
  }
}

void tn_client_set_pressure_callback(tn_client *client, tn_pressure_callback *callback, void *context) {
  pthread_mutex_lock(&client->pressure_lock);
  client->on_pressure = callback;
  client->pressure_context = context;
  pthread_mutex_unlock(&client->pressure_lock);
}

bool tn_client_foresee_shortage(tn_client_device *device, int64_t extra_bytes) {
  if (!tn_memory_is_tight(device->memory, extra_bytes) || !tn_queue_can_wait()) return false;
  tn_client *client = device->client;
  pthread_mutex_lock(&client->pressure_lock);
  tn_pressure_callback *callback = client->on_pressure;
  void *context = client->pressure_context;
  pthread_mutex_unlock(&client->pressure_lock);
  if (callback) callback(context, device->id);
  return tn_memory_is_tight(device->memory, extra_bytes);
}
