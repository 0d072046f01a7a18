/* Clients, devices and events, as tenon.h has them. A device's `front` is its cache of ops. */
#include <string.h>

#include "fronts/api/op_cache.h"
#include "runtime/queue/fork.h"

const char *tn_version(void) { return TN_VERSION; }

int tn_dtype_size(tn_dtype dtype) { return (unsigned)dtype < TN_DTYPE_COUNT ? tn_dtype_bytes(dtype) : 0; }

/* PJRT's hosts send the options of other back ends, but here an unknown one can only be a mistake. */
static tn_status check_option(const tn_option *option, tn_error *err) {
  TN_NEED(err, option->name);
  for (size_t i = 0; tn_setting_name(i); i++) {
    if (strcmp(tn_setting_name(i), option->name) == 0) return TN_OK;
  }
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "no setting is called \"%.200s\" (names are lower case, without TENON_)",
                 option->name);
}

tn_status tn_client_open(const tn_option *options, size_t option_count, tn_error *err, tn_client **out_client) {
  TN_ENTER(err);
  TN_NEED(err, out_client);
  if (option_count > 0) TN_NEED(err, options);
  for (size_t i = 0; i < option_count; i++) TN_TRY(check_option(&options[i], err));
  tn_client *client;
  TN_TRY(tn_client_create(options, option_count, err, &client));
  tn_status status = TN_OK;
  for (int id = 0; status == TN_OK && id < tn_client_device_count(client); id++) {
    tn_op_cache *cache;
    status = tn_op_cache_create(err, &cache);
    tn_client_device_at(client, id)->front = cache;
  }
  if (status != TN_OK) tn_client_close(client);
  *out_client = status == TN_OK ? client : NULL;
  return status;
}

/* Ops leave no task behind to wait for, so a mark stands in for them. */
void tn_client_close(tn_client *client) {
  if (!client || tn_fork_failure()) return;
  for (int id = 0; id < tn_client_device_count(client); id++) {
    tn_device_wait(client, id, NULL);
    tn_op_cache_destroy(tn_client_device_at(client, id)->front);
  }
  tn_client_destroy(client);
}

int tn_device_count(const tn_client *client) { return client ? tn_client_device_count(client) : 0; }

tn_status tn_device_describe(tn_client *client, int device, tn_error *err, tn_device_info *out_info) {
  TN_ENTER(err);
  tn_client_device *own;
  TN_TRY(tn_entry_device(client, device, err, &own));
  tn_memory_stats stats = tn_memory_read_stats(own->memory);
  tn_device_info info = {.backend = tn_client_backend_name(client),
                         .name = own->hardware->name,
                         .target = own->hardware->target.name,
                         .ordinal = own->ordinal,
                         .used_bytes = stats.used_bytes,
                         .peak_used_bytes = stats.peak_used_bytes,
                         .reserved_bytes = stats.reserved_bytes,
                         .limit_bytes = stats.limit_bytes,
                         .spilled_bytes = stats.spilled_bytes};
  return tn_entry_fill(out_info, &info, sizeof info, "tn_device_info", err);
}

tn_status tn_device_wait(tn_client *client, int device, tn_error *err) {
  TN_ENTER(err);
  tn_client_device *own;
  TN_TRY(tn_entry_device(client, device, err, &own));
  return tn_turn_finish(own, err);
}

tn_status tn_client_trim_memory(tn_client *client, tn_error *err) {
  TN_ENTER(err);
  TN_NEED(err, client);
  TN_TRY(tn_fork_check(err));
  tn_client_trim(client);
  return TN_OK;
}

tn_status tn_client_set_collector(tn_client *client, tn_collector *collector, void *context, tn_error *err) {
  TN_ENTER(err);
  TN_NEED(err, client);
  TN_TRY(tn_fork_check(err));
  tn_client_set_pressure_callback(client, collector, context);
  return TN_OK;
}

tn_status tn_event_await(tn_event *event, tn_error *err) {
  TN_ENTER(err);
  TN_NEED(err, event);
  return tn_event_wait(event, err);
}

int tn_event_poll(const tn_event *event) { return !event || tn_event_is_finished(event); }

tn_status tn_event_listen(tn_event *event, tn_listener *listener, void *context, tn_error *err) {
  TN_ENTER(err);
  TN_NEED(err, event);
  TN_NEED(err, listener);
  return tn_event_notify(event, listener, context, err);
}

void tn_event_free(tn_event *event) { tn_event_release(event); }
