/* PJRT's C interface, as far as we use it, and the handler behind each slot of its table.
 *
 * What PJRT leaves opaque is a type of ours: its events and buffers are the runtime's own, a device is its own
 * description, and one object is both an executable and a loaded one. Enumerations travel as int. */
#ifndef TN_FRONTS_PJRT_ABI_H
#define TN_FRONTS_PJRT_ABI_H

#include <stddef.h>

#include "runtime/buffer.h"

enum { TN_PJRT_MAJOR_VERSION = 0, TN_PJRT_MINOR_VERSION = 114 };

typedef struct tn_pjrt_error tn_pjrt_error;
typedef struct tn_pjrt_client tn_pjrt_client;
typedef struct tn_pjrt_device tn_pjrt_device;
typedef struct tn_pjrt_memory tn_pjrt_memory;
typedef struct tn_pjrt_executable tn_pjrt_executable;
typedef struct tn_pjrt_stream tn_pjrt_stream;

typedef void tn_pjrt_deleter(void *object);
typedef void tn_pjrt_view_releaser(void *address, void *context);
typedef void tn_pjrt_callback(tn_pjrt_error *error, void *context); /* it owns the error */

/* Structs grow at the end, and say how much of them their maker knew. */
#define TN_PJRT_HEADER \
  size_t struct_size;  \
  void *extension_start
#define TN_PJRT_HAS(object, field) \
  ((object)->struct_size >= offsetof(__typeof__(*(object)), field) + sizeof(__typeof__((object)->field)))

enum { TN_PJRT_STRING, TN_PJRT_INTEGER, TN_PJRT_INTEGERS, TN_PJRT_FLOAT, TN_PJRT_BOOL };

/* A named value. No string in this interface is terminated. */
typedef struct {
  TN_PJRT_HEADER;
  const char *name;
  size_t name_size;
  int type;
  union {
    const char *string_value;
    int64_t int64_value;
    const int64_t *int64_array_value;
    float float_value;
    bool bool_value;
  };
  size_t value_size;
} tn_pjrt_value;

typedef struct {
  TN_PJRT_HEADER;
  const char *code;
  size_t code_size;
  const char *format;
  size_t format_size;
} tn_pjrt_program;

typedef struct {
  TN_PJRT_HEADER;
  const int64_t *minor_to_major;
  size_t minor_to_major_size;
  const int64_t *tile_dims;
  const size_t *tile_dim_sizes;
  size_t num_tiles;
} tn_pjrt_tiled_layout;

typedef struct {
  TN_PJRT_HEADER;
  const int64_t *byte_strides;
  size_t num_byte_strides;
} tn_pjrt_strided_layout;

enum { TN_PJRT_TILED, TN_PJRT_STRIDED };

typedef struct {
  TN_PJRT_HEADER;
  union {
    tn_pjrt_tiled_layout tiled;
    tn_pjrt_strided_layout strides;
  };
  int type;
} tn_pjrt_layout;

/* Bytes on their way to or from the host. Whoever is handed them calls the deleter. */
typedef struct {
  void *data;
  size_t size;
  void (*deleter)(void *data, void *deleter_arg);
  void *deleter_arg;
} tn_pjrt_chunk;

typedef tn_pjrt_error *tn_pjrt_error_maker(int code, const char *message, size_t message_size);

typedef struct {
  int64_t channel_id;
  void *user_arg;
  tn_pjrt_error *(*send_callback)(tn_pjrt_chunk *chunk, tn_pjrt_error_maker **make_error, size_t total_bytes,
                                  bool is_last, void *user_arg);
} tn_pjrt_sender;

typedef struct {
  int64_t channel_id;
  void *user_arg;
  void (*recv_callback)(tn_pjrt_stream *stream, void *user_arg); /* it owns the stream */
} tn_pjrt_receiver;

/* The arguments of the host's key-value store. */
typedef struct {
  TN_PJRT_HEADER;
  const char *key;
  size_t key_size;
  int timeout_in_ms;
  tn_pjrt_error_maker **callback_error;
  void *user_arg;
  char *value;
  size_t value_size;
  void (*value_deleter_callback)(char *value);
} tn_pjrt_get;

typedef struct {
  TN_PJRT_HEADER;
  const char *key;
  size_t key_size;
  const char *value;
  size_t value_size;
  tn_pjrt_error_maker **callback_error;
  void *user_arg;
} tn_pjrt_put;

typedef tn_pjrt_error *tn_pjrt_getter(tn_pjrt_get *args);
typedef tn_pjrt_error *tn_pjrt_putter(tn_pjrt_put *args);

typedef struct {
  TN_PJRT_HEADER;
  const tn_pjrt_sender *const *send_callbacks; /* a list for each device */
  const tn_pjrt_receiver *const *recv_callbacks;
  size_t num_send_ops;
  size_t num_recv_ops;
  int launch_id;
  const int64_t *non_donatable_input_indices;
  size_t num_non_donatable_input_indices;
} tn_pjrt_execute_options;

typedef struct {
  int replica;
  int partition;
} tn_pjrt_place;

/* Errors and memories start with a pointer to their methods, which newer hosts call in place of the slots. */
typedef struct {
  size_t struct_size;
  size_t instance_size;
  void *extension_start;
  void (*destroy)(tn_pjrt_error *error);
  void (*message)(const tn_pjrt_error *error, const char **out_chars, size_t *out_length);
  int (*get_code)(const tn_pjrt_error *error);
  void (*for_each_payload)(const tn_pjrt_error *error, void *visitor, void *context);
} tn_pjrt_error_methods;

typedef struct {
  TN_PJRT_HEADER;
  size_t instance_struct_size;
  void *(*get_user_data)(tn_pjrt_memory *memory, const void *key);
  void (*set_user_data)(tn_pjrt_memory *memory, const void *key, void *data, tn_pjrt_deleter *deleter);
} tn_pjrt_memory_methods;

typedef struct {
  TN_PJRT_HEADER;
  int major_version;
  int minor_version;
} tn_pjrt_version;

#define TN_ARGUMENTS(handler, fields, later_fields) \
  typedef struct {                                  \
    TN_PJRT_HEADER;                                 \
    fields char end_of_required[0];                 \
    later_fields                                    \
  } tn_pjrt_##handler##_args;
#define TN_CALL(slot, handler, ...)  \
  TN_ARGUMENTS(handler, __VA_ARGS__) \
  TN_MUST_USE tn_status tn_pjrt_##handler(tn_pjrt_##handler##_args *args, tn_error *err);
#define TN_QUERY(slot, handler, ...) \
  TN_ARGUMENTS(handler, __VA_ARGS__) \
  void tn_pjrt_##handler(tn_pjrt_##handler##_args *args);
#define TN_MISSING(slot)
#include "fronts/pjrt/raw_slots.def"
#include "fronts/pjrt/slots.def"
#undef TN_ARGUMENTS
#undef TN_CALL
#undef TN_QUERY
#undef TN_MISSING

/* Hosts ignore what the first two slots return. */
typedef struct {
  TN_PJRT_HEADER;
  tn_pjrt_version pjrt_api_version;
#define TN_CALL(slot, handler, ...) tn_pjrt_error *(*slot)(tn_pjrt_##handler##_args * args);
#define TN_QUERY TN_CALL
#define TN_MISSING(slot) tn_pjrt_error *(*slot)(void *args);
#include "fronts/pjrt/slots.def"
#undef TN_CALL
#undef TN_QUERY
#undef TN_MISSING
} tn_pjrt_api;

/* The table has a list of extensions, and each starts with this. */
#define TN_PJRT_EXTENSION_HEADER \
  size_t struct_size;            \
  int type;                      \
  const void *next

enum {
  TN_PJRT_PROFILER_EXTENSION = 1,
  TN_PJRT_STREAM_EXTENSION = 3,
  TN_PJRT_LAYOUTS_EXTENSION = 4,
  TN_PJRT_RAW_BUFFER_EXTENSION = 8
};

/* Four of its slots take the same arguments as a buffer's own. */
typedef struct {
  TN_PJRT_EXTENSION_HEADER;
  tn_pjrt_error *(*RawBuffer_CreateRawAliasOfBuffer)(tn_pjrt_raw_alias_args *args);
  tn_pjrt_error *(*RawBuffer_Destroy)(tn_pjrt_buffer_destroy_args *args);
  tn_pjrt_error *(*RawBuffer_GetOnDeviceSizeInBytes)(tn_pjrt_buffer_size_args *args);
  tn_pjrt_error *(*RawBuffer_GetMemorySpace)(tn_pjrt_buffer_memory_args *args);
  tn_pjrt_error *(*RawBuffer_CopyRawHostToDevice)(tn_pjrt_raw_write_args *args);
  tn_pjrt_error *(*RawBuffer_CopyRawDeviceToHost)(tn_pjrt_buffer_bytes_to_host_args *args);
  tn_pjrt_error *(*RawBuffer_GetHostPointer)(tn_pjrt_raw_pointer_args *args);
  tn_pjrt_error *(*Client_DefineBuffer)(void *args);
} tn_pjrt_raw_extension;

__attribute__((visibility("default"))) const tn_pjrt_api *GetPjrtApi(void);

#endif
