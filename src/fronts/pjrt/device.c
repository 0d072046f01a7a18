/* PJRT's devices, and their memories. */
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "fronts/pjrt/objects.h"
#include "runtime/queue/fork.h"

typedef struct tn_pjrt_attachment {
  struct tn_pjrt_attachment *next;
  const void *key;
  void *data;
  tn_pjrt_deleter *deleter;
} attachment;

static attachment **find_attachment(tn_pjrt_memory *memory, const void *key) {
  attachment **link = &memory->attachments;
  while (*link && (*link)->key != key) link = &(*link)->next;
  return link;
}

static void drop_data(attachment dropped) {
  if (dropped.data && dropped.deleter) dropped.deleter(dropped.data);
}

static void *get_user_data(tn_pjrt_memory *memory, const void *key) {
  pthread_mutex_lock(&memory->lock);
  const attachment *found = *find_attachment(memory, key);
  void *data = found ? found->data : NULL;
  pthread_mutex_unlock(&memory->lock);
  return data;
}

/* This has no way to fail, so data that there is no room for is dropped. */
static void set_user_data(tn_pjrt_memory *memory, const void *key, void *data, tn_pjrt_deleter *deleter) {
  attachment added = {.key = key, .data = data, .deleter = deleter}, dropped = added;
  pthread_mutex_lock(&memory->lock);
  attachment **link = find_attachment(memory, key);
  if (!*link) *link = calloc(1, sizeof **link);
  if (*link) {
    dropped = **link;
    added.next = dropped.next;
    **link = added;
  }
  pthread_mutex_unlock(&memory->lock);
  drop_data(dropped);
}

static const tn_pjrt_memory_methods memory_methods = {.struct_size = sizeof memory_methods,
                                                      .instance_struct_size = sizeof(tn_pjrt_memory_methods *),
                                                      .get_user_data = get_user_data,
                                                      .set_user_data = set_user_data};

static void init_memory(tn_pjrt_device *device, int kind, const char *kind_name, tn_client_device *runtime) {
  tn_pjrt_memory *memory = runtime->front = device->memory_list[kind] = &device->memories[kind];
  *memory = (tn_pjrt_memory){.methods = &memory_methods,
                             .runtime = runtime,
                             .device = device,
                             .kind = kind,
                             .kind_name = kind_name,
                             .lock = PTHREAD_MUTEX_INITIALIZER};
  snprintf(memory->label, sizeof memory->label, "TenonMemory(id=%d, kind=%s)", device->id, kind_name);
}

static void deinit_memory(tn_pjrt_memory *memory) {
  for (attachment *next = memory->attachments; next;) {
    attachment current = *next;
    free(next);
    drop_data(current);
    next = current.next;
  }
  pthread_mutex_destroy(&memory->lock);
}

static tn_pjrt_value string_attribute(const char *name, const char *value) {
  return (tn_pjrt_value){.struct_size = sizeof(tn_pjrt_value),
                         .name = name,
                         .name_size = strlen(name),
                         .type = TN_PJRT_STRING,
                         .string_value = value,
                         .value_size = strlen(value)};
}

static tn_pjrt_value integer_attribute(const char *name, int64_t value) {
  return (tn_pjrt_value){.struct_size = sizeof(tn_pjrt_value),
                         .name = name,
                         .name_size = strlen(name),
                         .type = TN_PJRT_INTEGER,
                         .int64_value = value,
                         .value_size = 1};
}

/* The driver's number for it, which is how DLPack names a card. Further devices on the same cards count on from the
 * highest. */
static int find_hardware_id(const tn_client_device *runtime) {
  int highest = 0, earlier_sharers = 0;
  for (int id = 0; id < tn_client_device_count(runtime->client); id++) {
    int ordinal = tn_client_device_at(runtime->client, id)->ordinal;
    highest = (int)tn_max(highest, ordinal);
    earlier_sharers += id < runtime->id && ordinal == runtime->ordinal;
  }
  return runtime->ordinal + earlier_sharers * (highest + 1);
}

static void make_local(tn_pjrt_device *device, tn_client_device *runtime) {
  device->hardware_id = find_hardware_id(runtime);
  device->runtime = runtime;
  device->kind = runtime->hardware->name;
  device->attributes[device->attribute_count++] = string_attribute("target", runtime->hardware->target.name);
  device->attributes[device->attribute_count++] = integer_attribute("ordinal", runtime->ordinal);
  /* PJRT has no call to give memory back, so hosts are told the handle that the C library's call takes. */
  device->attributes[device->attribute_count++] = integer_attribute("client_handle", (intptr_t)runtime->client);
  bool is_fallback =
      runtime->hardware->backend == TN_BACKEND_CPU && tn_client_settings(runtime->client)->backend == TN_BACKEND_AUTO;
  device->attributes[device->attribute_count++] = integer_attribute("is_fallback", is_fallback);
  init_memory(device, TN_PJRT_DEVICE_MEMORY, "device", runtime);
  init_memory(device, TN_PJRT_HOST_MEMORY, "pinned_host", runtime->host); /* the names that hosts ask for */
  init_memory(device, TN_PJRT_UNPINNED_MEMORY, "unpinned_host", runtime->host);
}

tn_status tn_pjrt_device_create(tn_client *client, int id, tn_error *err, tn_pjrt_device **out_device) {
  tn_pjrt_device *device = *out_device = malloc(sizeof *device);
  if (!device) return TN_FAIL_HOST_MEMORY(err);
  *device = (tn_pjrt_device){.id = id,
                             .hardware_id = -1,
                             .attributes = {string_attribute("backend", tn_client_backend_name(client))},
                             .attribute_count = 1};
  /* The label is XLA's for the same hardware, since checkpoints find their device by it. */
  bool is_hip = tn_client_device_at(client, 0)->hardware->backend == TN_BACKEND_HIP;
  snprintf(device->label, sizeof device->label, "%s:%d", is_hip ? "rocm" : tn_client_backend_name(client), id);
  const tn_cluster *cluster = tn_client_cluster(client);
  if (!cluster) {
    make_local(device, tn_client_device_at(client, id));
    snprintf(device->string, sizeof device->string, "TenonDevice(id=%d, backend=%s, kind='%s')", id,
             tn_client_backend_name(client), device->kind);
    return TN_OK;
  }
  const tn_roster *roster = tn_cluster_roster(cluster);
  device->process = tn_roster_process(roster, id);
  device->kind = tn_cluster_device_name(cluster, id);
  snprintf(device->string, sizeof device->string, "TenonDevice(id=%d, process_index=%d, backend=%s, kind='%s')", id,
           device->process, tn_client_backend_name(client), device->kind);
  if (device->process == roster->process)
    make_local(device, tn_client_device_at(client, tn_roster_position(roster, id)));
  return TN_OK;
}

void tn_pjrt_device_destroy(tn_pjrt_device *device) {
  for (int kind = 0; device->runtime && kind < TN_PJRT_MEMORY_KINDS; kind++) deinit_memory(&device->memories[kind]);
  free(device);
}

tn_status tn_pjrt_device_check_local(const tn_pjrt_device *device, tn_error *err) {
  if (device->runtime) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "device %d belongs to process %d", device->id, device->process);
}

void tn_pjrt_device_description(tn_pjrt_device_description_args *args) { args->device_description = args->device; }
void tn_pjrt_device_id(tn_pjrt_device_id_args *args) { args->id = args->device_description->id; }
void tn_pjrt_device_process(tn_pjrt_device_process_args *args) {
  args->process_index = args->device_description->process;
}
void tn_pjrt_device_is_local(tn_pjrt_device_is_local_args *args) {
  args->is_addressable = args->device->runtime != NULL;
}
void tn_pjrt_device_local_id(tn_pjrt_device_local_id_args *args) {
  args->local_hardware_id = args->device->hardware_id;
}

tn_status tn_pjrt_device_memory(tn_pjrt_device_memory_args *args, tn_error *err) {
  args->memory = args->device->memory_list[TN_PJRT_DEVICE_MEMORY];
  return tn_pjrt_device_check_local(args->device, err);
}

void tn_pjrt_device_kind(tn_pjrt_device_kind_args *args) {
  TN_PJRT_LEND(args, device_kind, args->device_description->kind);
}

void tn_pjrt_device_label(tn_pjrt_device_label_args *args) {
  TN_PJRT_LEND(args, debug_string, args->device_description->label);
}

void tn_pjrt_device_string(tn_pjrt_device_string_args *args) {
  TN_PJRT_LEND(args, to_string, args->device_description->string);
}

void tn_pjrt_description_attributes(tn_pjrt_description_attributes_args *args) {
  args->attributes = args->device_description->attributes;
  args->num_attributes = args->device_description->attribute_count;
}

/* Hosts call the deleter even if there is nothing to delete, and free accepts NULL. */
void tn_pjrt_device_attributes(tn_pjrt_device_attributes_args *args) {
  args->attributes = args->device->attributes;
  args->num_attributes = args->device->attribute_count;
  args->device_attributes = NULL;
  args->attributes_deleter = free;
}

void tn_pjrt_device_memories(tn_pjrt_device_memories_args *args) {
  args->memories = args->device->memory_list;
  args->num_memories = args->device->runtime ? TN_PJRT_MEMORY_KINDS : 0;
}

/* Zeroing the caller's struct marks every figure that we do not keep as unset, however many it has. */
tn_status tn_pjrt_device_memory_stats(tn_pjrt_device_memory_stats_args *args, tn_error *err) {
  TN_TRY(tn_fork_check(err));
  TN_TRY(tn_pjrt_device_check_local(args->device, err));
  tn_memory_stats stats = tn_memory_read_stats(args->device->runtime->memory);
  size_t start_bytes = offsetof(tn_pjrt_device_memory_stats_args, bytes_in_use);
  memset((char *)args + start_bytes, 0, args->struct_size - start_bytes);
  args->bytes_in_use = stats.used_bytes;
  args->peak_bytes_in_use = stats.peak_used_bytes;
  args->num_allocs = stats.allocation_count;
  args->bytes_limit = stats.limit_bytes;
  args->pool_bytes = stats.reserved_bytes;
  /* PJRT has no fields for what has spilled, and XLA leaves these two at 0. */
  args->bytes_reserved = stats.spilled_bytes;
  args->peak_bytes_reserved = stats.peak_spilled_bytes;
  args->bytes_reserved_is_set = args->peak_bytes_reserved_is_set = true;
  args->peak_bytes_in_use_is_set = args->num_allocs_is_set = args->bytes_limit_is_set = args->pool_bytes_is_set = true;
  return TN_OK;
}

void tn_pjrt_memory_id(tn_pjrt_memory_id_args *args) {
  args->id = args->memory->device->id * TN_PJRT_MEMORY_KINDS + args->memory->kind;
}
void tn_pjrt_memory_kind(tn_pjrt_memory_kind_args *args) { TN_PJRT_LEND(args, kind, args->memory->kind_name); }
void tn_pjrt_memory_kind_id(tn_pjrt_memory_kind_id_args *args) { args->kind_id = args->memory->kind; }
void tn_pjrt_memory_label(tn_pjrt_memory_label_args *args) { TN_PJRT_LEND(args, debug_string, args->memory->label); }
void tn_pjrt_memory_string(tn_pjrt_memory_string_args *args) { TN_PJRT_LEND(args, to_string, args->memory->label); }

void tn_pjrt_memory_devices(tn_pjrt_memory_devices_args *args) {
  args->devices = &args->memory->device;
  args->num_devices = 1;
}
