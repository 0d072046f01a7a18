/* PJRT's clients. The host's options become settings. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "fronts/pjrt/objects.h"

static const char *spell_value(tn_arena *arena, const tn_pjrt_value *value) {
  tn_text text = {.arena = arena};
  switch (value->type) {
    case TN_PJRT_STRING: tn_text_append(&text, value->string_value, value->value_size); break;
    case TN_PJRT_INTEGER: tn_text_print(&text, "%" PRId64, value->int64_value); break;
    case TN_PJRT_FLOAT: tn_text_print(&text, "%g", value->float_value); break;
    case TN_PJRT_BOOL: tn_text_print(&text, "%d", value->bool_value); break;
    case TN_PJRT_INTEGERS:
      for (size_t i = 0; i < value->value_size; i++) {
        tn_text_print(&text, "%s%" PRId64, i > 0 ? "," : "", value->int64_array_value[i]);
      }
      break;
    default:
      tn_arena_fail(arena, TN_INVALID_ARGUMENT, "client option %.*s has a value of unknown type %d",
                    (int)value->name_size, value->name, value->type);
  }
  return tn_text_string(&text);
}

typedef struct {
  const tn_pjrt_client_create_args *args;
  tn_option *options;
} spelling;

static void spell_options(tn_arena *arena, void *context) {
  spelling *job = context;
  job->options = TN_NEW(arena, tn_option, job->args->num_options);
  for (size_t i = 0; i < job->args->num_options; i++) {
    const tn_pjrt_value *value = &job->args->create_options[i];
    job->options[i].name = tn_arena_format(arena, "%.*s", (int)value->name_size, value->name);
    job->options[i].value = spell_value(arena, value);
  }
}

static tn_status open_runtime(const tn_pjrt_client_create_args *args, tn_error *err, tn_client **out_runtime) {
  tn_arena *arena;
  TN_TRY(tn_arena_create(err, &arena));
  spelling job = {.args = args};
  tn_status status = tn_arena_run(arena, spell_options, &job, err);
  if (status == TN_OK) status = tn_client_create(job.options, args->num_options, err, out_runtime);
  tn_arena_destroy(arena);
  return status;
}

static const tn_roster *roster_of(const tn_pjrt_client *client) {
  const tn_cluster *cluster = tn_client_cluster(client->runtime);
  return cluster ? tn_cluster_roster(cluster) : NULL;
}

static tn_status add_devices(tn_pjrt_client *client, tn_error *err) {
  const tn_roster *roster = roster_of(client);
  client->local_count = tn_client_device_count(client->runtime);
  int count = roster ? roster->first_devices[roster->process_count] : client->local_count;
  client->devices = (tn_pjrt_device **)calloc((size_t)count, sizeof(tn_pjrt_device *));
  client->memories =
      (tn_pjrt_memory **)calloc((size_t)client->local_count * TN_PJRT_MEMORY_KINDS, sizeof(tn_pjrt_memory *));
  if (!client->devices || !client->memories) return TN_FAIL_HOST_MEMORY(err);
  for (; client->device_count < count; client->device_count++)
    TN_TRY(tn_pjrt_device_create(client->runtime, client->device_count, err, &client->devices[client->device_count]));
  client->local_devices = client->devices + (roster ? roster->first_devices[roster->process] : 0);
  for (int i = 0; i < client->local_count * TN_PJRT_MEMORY_KINDS; i++)
    client->memories[i] = &client->local_devices[i / TN_PJRT_MEMORY_KINDS]->memories[i % TN_PJRT_MEMORY_KINDS];
  const tn_target *target = &tn_client_device_at(client->runtime, 0)->hardware->target;
  snprintf(client->version, sizeof client->version, "tenon " TN_VERSION " for %s", target->name);
  return TN_OK;
}

static void destroy_client(tn_pjrt_client *client) {
  if (!client) return;
  tn_client_destroy(client->runtime);
  for (int id = 0; id < client->device_count; id++) tn_pjrt_device_destroy(client->devices[id]);
  free((void *)client->devices);
  free((void *)client->memories);
  free(client);
}

tn_status tn_pjrt_client_create(tn_pjrt_client_create_args *args, tn_error *err) {
  tn_pjrt_client *client = calloc(1, sizeof *client);
  if (!client) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = open_runtime(args, err, &client->runtime);
  if (status == TN_OK) status = tn_pjrt_join_cluster(args, client->runtime, err);
  if (status == TN_OK) status = add_devices(client, err);
  if (status != TN_OK) destroy_client(client);
  args->client = status == TN_OK ? client : NULL;
  return status;
}

void tn_pjrt_client_destroy(tn_pjrt_client_destroy_args *args) { destroy_client(args->client); }
void tn_pjrt_client_name(tn_pjrt_client_name_args *args) { TN_PJRT_LEND(args, platform_name, "tenon"); }
void tn_pjrt_client_process(tn_pjrt_client_process_args *args) {
  args->process_index = args->client->local_devices[0]->process;
}

/* Hosts abort if this is missing. A process that is gone shows as one that gives no answer. */
void tn_pjrt_client_hear_of_processes(tn_pjrt_client_hear_of_processes_args *args) { (void)args; }

void tn_pjrt_client_version(tn_pjrt_client_version_args *args) {
  TN_PJRT_LEND(args, platform_version, args->client->version);
}

void tn_pjrt_client_devices(tn_pjrt_client_devices_args *args) {
  args->devices = args->client->devices;
  args->num_devices = (size_t)args->client->device_count;
}

void tn_pjrt_client_local_devices(tn_pjrt_client_local_devices_args *args) {
  args->addressable_devices = args->client->local_devices;
  args->num_addressable_devices = (size_t)args->client->local_count;
}

void tn_pjrt_client_memories(tn_pjrt_client_memories_args *args) {
  args->addressable_memories = args->client->memories;
  args->num_addressable_memories = (size_t)args->client->local_count * TN_PJRT_MEMORY_KINDS;
}

tn_status tn_pjrt_device_at(const tn_pjrt_client *client, int64_t id, tn_error *err, tn_pjrt_device **out_device) {
  if (id < 0 || id >= client->device_count) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "there is no device %" PRId64 "; expected 0 to %d", id,
                   client->device_count - 1);
  }
  *out_device = client->devices[id];
  return TN_OK;
}

tn_status tn_pjrt_client_find_device(tn_pjrt_client_find_device_args *args, tn_error *err) {
  return tn_pjrt_device_at(args->client, args->id, err, &args->device);
}

tn_status tn_pjrt_client_find_local_device(tn_pjrt_client_find_local_device_args *args, tn_error *err) {
  for (int i = 0; i < args->client->local_count; i++) {
    args->addressable_device = args->client->local_devices[i];
    if (args->addressable_device->hardware_id == args->local_hardware_id) return TN_OK;
  }
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "there is no device %d in this process; see TENON_VISIBLE_DEVICES",
                 args->local_hardware_id);
}

tn_status tn_pjrt_client_assign_devices(tn_pjrt_client_assign_devices_args *args, tn_error *err) {
  int64_t count = (int64_t)args->num_replicas * args->num_partitions;
  if (args->num_replicas < 1 || args->num_partitions < 1 || count > args->client->device_count ||
      (size_t)count > args->default_assignment_size) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "cannot assign %d replicas of %d partitions to %d devices, in %zu places",
                   args->num_replicas, args->num_partitions, args->client->device_count, args->default_assignment_size);
  }
  int first = count <= args->client->local_count ? args->client->local_devices[0]->id : 0;
  for (int i = 0; i < count; i++) args->default_assignment[i] = first + i;
  return TN_OK;
}
