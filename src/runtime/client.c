#include "runtime/client.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/thread.h"
#include "gpu/self_test.h"
#include "runtime/fork.h"

enum { MAX_DEVICES = 64 };

struct tn_client {
  atomic_int references;
  tn_settings settings;
  tn_settings host_settings; /* without the target, which is the back end's */
  const tn_driver *driver;
  int device_count;
  tn_client_device devices[MAX_DEVICES], hosts[MAX_DEVICES];
};

const tn_driver *const tn_drivers[] = {&tn_cuda_driver, &tn_opencl_driver, &tn_cpu_driver};

const tn_driver *tn_named_driver(tn_backend backend) {
  switch (backend) {
    case TN_BACKEND_AUTO: break;
    case TN_BACKEND_CPU: return &tn_cpu_driver;
    case TN_BACKEND_CUDA: return &tn_cuda_driver;
    case TN_BACKEND_OPENCL: return &tn_opencl_driver;
  }
  return NULL;
}

static void add_device(tn_client *client, int ordinal) {
  int id = client->device_count++;
  client->hosts[id] = (tn_client_device){.client = client, .id = id, .buffer_lock = PTHREAD_MUTEX_INITIALIZER};
  client->devices[id] = (tn_client_device){.client = client,
                                           .id = id,
                                           .ordinal = ordinal,
                                           .host = &client->hosts[id],
                                           .buffer_lock = PTHREAD_MUTEX_INITIALIZER};
}

static bool has_ordinal(const tn_client *client, long ordinal) {
  for (int id = 0; id < client->device_count; id++) {
    if (client->devices[id].ordinal == ordinal) return true;
  }
  return false;
}

static tn_status add_visible_devices(tn_client *client, int available_count, tn_error *err) {
  const char *list = client->settings.visible_devices;
  for (const char *next = list;;) {
    char *end;
    long ordinal = strtol(next, &end, 10);
    bool is_number = end != next;
    while (isspace((unsigned char)*end)) end++;
    if (!is_number || (*end != ',' && *end != '\0') || has_ordinal(client, ordinal) ||
        client->device_count == MAX_DEVICES) {
      return TN_FAIL(err, TN_INVALID_ARGUMENT,
                     "TENON_VISIBLE_DEVICES is '%s'; expected up to %d distinct numbers with commas, such as 0,2", list,
                     MAX_DEVICES);
    }
    if (ordinal < 0 || ordinal >= available_count) {
      return TN_FAIL(err, TN_INVALID_ARGUMENT, "TENON_VISIBLE_DEVICES names device %ld, but %s has only 0 to %d",
                     ordinal, client->driver->name, available_count - 1);
    }
    add_device(client, (int)ordinal);
    if (*end == '\0') return TN_OK;
    next = end + 1;
  }
}

/* By default a driver's other devices are used only if it has no GPU. */
static tn_status choose_devices(tn_client *client, int count, int gpu_count, tn_error *err) {
  if (client->settings.visible_devices[0]) return add_visible_devices(client, count, err);
  for (int i = 0; i < tn_min(gpu_count > 0 ? gpu_count : count, MAX_DEVICES); i++) add_device(client, i);
  return TN_OK;
}

static bool close_queue(tn_client_device *device) { return !device->queue || tn_queue_close(device->queue); }

/* Returns false if a queue's thread is still running. */
static bool close_queues(tn_client *client) {
  bool are_stopped = true;
  for (int id = 0; id < client->device_count; id++) {
    are_stopped &= close_queue(&client->devices[id]);
    are_stopped &= close_queue(&client->hosts[id]);
  }
  return are_stopped;
}

static void close_device(tn_client_device *device) {
  tn_queue_destroy(device->queue);
  if (device->memory) tn_memory_destroy(device->memory);
  if (device->hardware) device->hardware->ops->destroy(device->hardware);
  pthread_mutex_destroy(&device->buffer_lock);
}

static void close_devices(tn_client *client) {
  for (int id = 0; id < client->device_count; id++) {
    close_device(&client->devices[id]);
    close_device(&client->hosts[id]);
  }
  client->device_count = 0;
}

static tn_status open_device(const tn_driver *driver, const tn_settings *settings, tn_client_device *device,
                             tn_error *err) {
  TN_TRY(driver->open_device(settings, device->ordinal, err, &device->hardware));
  if (driver != &tn_cpu_driver) TN_TRY(tn_gpu_self_test(device->hardware, err));
  TN_TRY(tn_memory_create(device->hardware, err, &device->memory));
  return tn_queue_create(device->hardware, err, &device->queue);
}

static tn_status open_devices(tn_client *client, tn_error *err) {
  client->host_settings = client->settings;
  client->host_settings.target[0] = '\0';
  for (int id = 0; id < client->device_count; id++) {
    TN_TRY(open_device(client->driver, &client->settings, &client->devices[id], err));
    TN_TRY(open_device(&tn_cpu_driver, &client->host_settings, &client->hosts[id], err));
    tn_log(&client->settings, TN_LOG_INFO, "device %d is %s, through %s", id, client->devices[id].hardware->name,
           client->driver->name);
  }
  return TN_OK;
}

/* Leaves the client without devices if it fails. */
static tn_status open_driver(tn_client *client, const tn_driver *driver, bool needs_gpu, tn_error *err) {
  int count = 0, gpu_count = 0;
  TN_TRY(driver->count_devices(&client->settings, err, &count, &gpu_count));
  if ((needs_gpu ? gpu_count : count) == 0) {
    return TN_FAIL(err, TN_UNAVAILABLE, "it has no %s", needs_gpu ? "GPU" : "device");
  }
  client->driver = driver;
  tn_status status = choose_devices(client, count, gpu_count, err);
  if (status == TN_OK) status = open_devices(client, err);
  if (status != TN_OK && close_queues(client)) close_devices(client);
  return status;
}

static tn_status open_backend(void *context, tn_error *err) {
  tn_client *client = context;
  const tn_driver *driver = tn_named_driver(client->settings.backend);
  if (driver) {
    tn_status status = open_driver(client, driver, false, err);
    if (status != TN_OK) tn_error_prefix(err, "cannot use %s, which TENON_BACKEND names: ", driver->name);
    return status;
  }
  for (size_t i = 0; tn_drivers[i] != &tn_cpu_driver; i++) {
    tn_status status = open_driver(client, tn_drivers[i], true, err);
    /* A mistake in the settings is no reason to settle for a slower back end. */
    if (status == TN_OK || status == TN_INVALID_ARGUMENT) return status;
    tn_log(&client->settings, TN_LOG_INFO, "passing over %s: %s", tn_drivers[i]->name, err->message);
  }
  return open_driver(client, &tn_cpu_driver, false, err);
}

tn_status tn_client_create(const tn_option *options, size_t option_count, tn_error *err, tn_client **out_client) {
  TN_TRY(tn_fork_watch(err));
  tn_client *client = calloc(1, sizeof *client);
  if (!client) return TN_FAIL_HOST_MEMORY(err);
  atomic_init(&client->references, 1);
  tn_status status = tn_settings_read(options, option_count, err, &client->settings);
  if (status == TN_OK) status = tn_thread_call(open_backend, client, err);
  if (status != TN_OK) free(client);
  *out_client = status == TN_OK ? client : NULL;
  return status;
}

void tn_client_destroy(tn_client *client) {
  if (client && !tn_fork_failure() && close_queues(client)) tn_client_release(client);
}

void tn_client_retain(tn_client *client) { atomic_fetch_add_explicit(&client->references, 1, memory_order_relaxed); }

static tn_status close_backend(void *context, tn_error *err) {
  (void)err;
  close_devices(context);
  return TN_OK;
}

void tn_client_release(tn_client *client) {
  if (atomic_fetch_sub(&client->references, 1) > 1) return;
  tn_error err;
  if (tn_thread_call(close_backend, client, &err) != TN_OK) close_devices(client);
  free(client);
}

const tn_settings *tn_client_settings(const tn_client *client) { return &client->settings; }
const char *tn_client_backend_name(const tn_client *client) { return client->driver->name; }
int tn_client_device_count(const tn_client *client) { return client->device_count; }
tn_client_device *tn_client_device_at(const tn_client *client, int id) {
  return (tn_client_device *)&client->devices[id];
}
