/* The C interface of XLA's FFI, which handlers for jax.ffi are compiled against: versions 0.2 to 0.5. Enumerations
 * travel as int, and element types have XLA's numbers. */
#ifndef TN_FRONTS_PJRT_FFI_ABI_H
#define TN_FRONTS_PJRT_FFI_ABI_H

#include "fronts/pjrt/abi.h"

enum { TN_FFI_MAJOR_VERSION = 0, TN_FFI_MINOR_VERSION = 5 };
enum { TN_FFI_INSTANTIATE, TN_FFI_PREPARE, TN_FFI_INITIALIZE, TN_FFI_EXECUTE, TN_FFI_STAGES };
enum { TN_FFI_BUFFER = 1 };
enum { TN_FFI_ARRAY = 1, TN_FFI_DICTIONARY, TN_FFI_SCALAR, TN_FFI_STRING };

typedef struct tn_ffi_api tn_ffi_api;
typedef struct tn_ffi_context tn_ffi_context;
typedef struct tn_ffi_future tn_ffi_future;

typedef struct {
  TN_PJRT_HEADER;
  int dtype;
  void *data;
  int64_t rank;
  const int64_t *dims;
} tn_ffi_buffer;

typedef struct {
  const char *ptr;
  size_t len;
} tn_ffi_string;

typedef struct {
  int dtype;
  const void *value;
} tn_ffi_scalar;

typedef struct {
  int dtype;
  size_t size;
  const void *data;
} tn_ffi_array;

typedef struct {
  TN_PJRT_HEADER;
  int64_t size;
  int *types;
  tn_ffi_buffer **args;
} tn_ffi_buffers;

typedef struct {
  TN_PJRT_HEADER;
  int64_t size;
  int *types;
  tn_ffi_string **names;
  void **attrs;
} tn_ffi_attrs;

/* Handlers refuse a frame whose size counts the last field. */
typedef struct {
  TN_PJRT_HEADER;
  const tn_ffi_api *api;
  tn_ffi_context *ctx;
  int stage;
  tn_ffi_buffers args, rets;
  tn_ffi_attrs attrs;
  tn_ffi_future *future;
} tn_ffi_frame;

typedef tn_error *tn_ffi_handler(tn_ffi_frame *frame);

typedef struct {
  TN_PJRT_HEADER;
  tn_pjrt_deleter *deleter;
} tn_ffi_type_info;

#define TN_SERVICE(slot, name, fields) \
  typedef struct {                     \
    TN_PJRT_HEADER;                    \
    fields                             \
  } tn_ffi_##name##_args;
#include "fronts/pjrt/ffi/services.def"
#undef TN_SERVICE

/* Handlers ignore what the second and third slots return. */
struct tn_ffi_api {
  TN_PJRT_HEADER;
  tn_pjrt_version api_version;
  const void *internal_api;
#define TN_SERVICE(slot, name, fields) tn_error *(*name)(tn_ffi_##name##_args * args);
#include "fronts/pjrt/ffi/services.def"
#undef TN_SERVICE
};

#endif
