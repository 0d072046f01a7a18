/* What the plugin's files share: the objects behind PJRT's handles, and conversions. */
#ifndef TN_FRONTS_PJRT_OBJECTS_H
#define TN_FRONTS_PJRT_OBJECTS_H

#include <string.h>

#include "fronts/pjrt/abi.h"
#include "runtime/runner/runner.h"

/* Each device has one memory of each kind. The last two are the same share of the host's. */
enum { TN_PJRT_DEVICE_MEMORY, TN_PJRT_HOST_MEMORY, TN_PJRT_UNPINNED_MEMORY, TN_PJRT_MEMORY_KINDS };

struct tn_pjrt_memory {
  const tn_pjrt_memory_methods *methods;
  tn_client_device *runtime; /* whose `front` points back to one of the device's memories */
  tn_pjrt_device *device;
  int kind;
  const char *kind_name;
  char label[48];
  pthread_mutex_t lock;
  struct tn_pjrt_attachment *attachments; /* what the host keeps here */
};

struct tn_pjrt_device {
  int id, process; /* the id is among the devices of all processes */
  int hardware_id; /* see find_hardware_id */
  const char *kind;
  tn_client_device *runtime; /* NULL, and its memories unused, if it is another process's */
  tn_pjrt_memory memories[TN_PJRT_MEMORY_KINDS], *memory_list[TN_PJRT_MEMORY_KINDS];
  char label[32], string[256];
  tn_pjrt_value attributes[5];
  size_t attribute_count;
};

struct tn_pjrt_client {
  tn_client *runtime;
  char version[64];
  int device_count, local_count;
  tn_pjrt_device **devices, **local_devices; /* the second is a part of the first */
  tn_pjrt_memory **memories;                 /* of the local devices */
};

/* Never NULL: without memory for a copy, the error says just that. */
tn_pjrt_error *tn_pjrt_error_create(const tn_error *cause);

/* Destroys `error`, and yields its cause. NULL is success. */
TN_MUST_USE tn_status tn_pjrt_error_take(tn_pjrt_error *error, tn_error *err);

/* The callbacks for the `position`th device of a run, for tn_call; NULL if there are none. */
TN_MUST_USE tn_status tn_pjrt_host_create(const tn_pjrt_execute_options *options, size_t position, tn_error *err,
                                          tn_host **out_host);

/* Does nothing unless the options say that there are several processes. */
TN_MUST_USE tn_status tn_pjrt_join_cluster(const tn_pjrt_client_create_args *args, tn_client *client, tn_error *err);

TN_MUST_USE tn_status tn_pjrt_device_create(tn_client *client, int id, tn_error *err, tn_pjrt_device **out_device);
void tn_pjrt_device_destroy(tn_pjrt_device *device);

TN_MUST_USE tn_status tn_pjrt_device_at(const tn_pjrt_client *client, int64_t id, tn_error *err,
                                        tn_pjrt_device **out_device);

/* Fails for a device of another process. */
TN_MUST_USE tn_status tn_pjrt_device_check_local(const tn_pjrt_device *device, tn_error *err);

/* It lives in `arena`, and may unwind through it. The types in `info` are as the host sees them. */
tn_pjrt_program tn_pjrt_write_outline(tn_arena *arena, const tn_plan_info *info, int replica_count);

extern const struct tn_pjrt_stream_extension tn_pjrt_stream_extension;
extern const struct tn_pjrt_layouts_extension tn_pjrt_layouts_extension;
extern const struct tn_pjrt_profiler_extension tn_pjrt_profiler_extension;

int tn_pjrt_element_type(tn_dtype dtype);
int tn_pjrt_xla_type(tn_dtype dtype);

/* Lends a string through a field and its companion, field_size. */
#define TN_PJRT_LEND(args, field, string) ((args)->field = (string), (args)->field##_size = strlen((args)->field))

#endif
