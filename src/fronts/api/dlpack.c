/* Buffers from DLPack tensors, which are wrapped, and to them, which keep the buffer's storage pinned. */
#include "fronts/api/dlpack.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "fronts/api/entry.h"

/* DLPack's code for a type, or -1. It packs the types that are narrower than a byte, which we do not. */
static int code_of(tn_dtype dtype) {
  static const tn_dtype small_floats[] = {TN_F8E3M4,     TN_F8E4M3, TN_F8E4M3B11FNUZ, TN_F8E4M3FN,
                                          TN_F8E4M3FNUZ, TN_F8E5M2, TN_F8E5M2FNUZ,    TN_F8E8M0FNU};
  enum { SIGNED, UNSIGNED, FLOAT, BFLOAT = 4, COMPLEX, BOOL, FIRST_SMALL_FLOAT };
  if (dtype == TN_BOOL) return BOOL;
  if (tn_dtypes[dtype].bits < 8) return -1;
  for (size_t i = 0; i < TN_COUNT_OF(small_floats); i++) {
    if (small_floats[i] == dtype) return FIRST_SMALL_FLOAT + (int)i;
  }
  if (tn_dtype_is(dtype, TN_CLASS_INTEGER)) return tn_dtype_is(dtype, TN_CLASS_SIGNED) ? SIGNED : UNSIGNED;
  return tn_dtype_is(dtype, TN_CLASS_COMPLEX) ? COMPLEX : dtype == TN_BF16 ? BFLOAT : FLOAT;
}

/* 0 for a back end that has no addresses. */
static int device_type_of(const tn_client_device *device) {
  tn_backend backend = device->hardware->backend;
  if (backend == TN_BACKEND_OPENCL) return 0;
  return backend == TN_BACKEND_CPU ? TN_DL_CPU : backend == TN_BACKEND_CUDA ? TN_DL_CUDA : TN_DL_ROCM;
}

/* Importing. */

static tn_status find_device(tn_client *client, const tn_dl_tensor *tensor, tn_error *err, int *out_id) {
  for (*out_id = 0; *out_id < tn_client_device_count(client); ++*out_id) {
    const tn_client_device *device = tn_client_device_at(client, *out_id);
    if (device_type_of(device) == tensor->device_type && device->ordinal == tensor->device_id) return TN_OK;
  }
  return TN_FAIL(
      err, TN_INVALID_ARGUMENT,
      "the DLPack tensor is on device %d of type %d, which this client of %s lacks; copy it through the host",
      tensor->device_id, tensor->device_type, tn_client_backend_name(client));
}

static tn_status find_type(const tn_dl_tensor *tensor, tn_error *err, tn_array_type *out_type) {
  int dtype = 0;
  while (dtype < TN_DTYPE_COUNT && (code_of(dtype) != tensor->code || 8 * tn_dtype_bytes(dtype) != tensor->bits))
    dtype++;
  if (dtype == TN_DTYPE_COUNT || tensor->lanes != 1) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "DLPack's type with code %d, %d bits and %d lanes is not supported",
                   tensor->code, tensor->bits, tensor->lanes);
  }
  *out_type = (tn_array_type){dtype, tensor->rank, tensor->shape};
  tn_type type;
  TN_TRY(tn_entry_type(out_type, err, &type));
  int64_t dense = tn_type_elements(type);
  for (int dim = 0; tensor->strides_elems && dense > 0 && dim < tensor->rank; dim++) {
    dense /= tensor->shape[dim];
    if (tensor->shape[dim] == 1 || tensor->strides_elems[dim] == dense) continue;
    return TN_FAIL(err, TN_UNIMPLEMENTED,
                   "the DLPack tensor is not row-major; make it contiguous, or give its address to an op");
  }
  return TN_OK;
}

static void release_managed(void *context) {
  tn_dl_managed *managed = context;
  if (managed->deleter) managed->deleter(managed);
}

static void release_versioned(void *context) {
  tn_dl_versioned *versioned = context;
  if (versioned->deleter) versioned->deleter(versioned);
}

tn_status tn_buffer_from_dlpack(tn_client *client, void *tensor, int is_versioned, tn_error *err,
                                tn_buffer **out_buffer) {
  TN_ENTER(err);
  TN_NEED(err, client);
  TN_NEED(err, tensor);
  const tn_dl_versioned *versioned = is_versioned ? tensor : NULL;
  if (versioned && versioned->major != TN_DL_MAJOR) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "DLPack %u is not supported; ask for version 1", versioned->major);
  }
  if (versioned && versioned->flags & TN_DL_READ_ONLY) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the DLPack tensor is read-only, and no buffer is; ask for a copy");
  }
  const tn_dl_tensor *given = versioned ? &versioned->tensor : &((tn_dl_managed *)tensor)->tensor;
  tn_array_type type;
  int device;
  TN_TRY(find_device(client, given, err, &device));
  TN_TRY(find_type(given, err, &type));
  return tn_buffer_wrap(client, device, &type, given->data ? (char *)given->data + given->offset_bytes : NULL,
                        versioned ? release_versioned : release_managed, tensor, err, out_buffer);
}

/* Exporting. */

typedef struct {
  union {
    tn_dl_managed managed;
    tn_dl_versioned versioned;
  };
  tn_storage *storage;
  tn_use pin;
  bool is_pinned;
  int64_t shape_and_strides[];
} exported;

static tn_status pin(void *context, tn_error *err) {
  exported *e = context;
  TN_TRY(tn_storage_check(e->storage, err));
  e->pin = (tn_use){e->storage->allocation, .writes = true};
  TN_TRY(tn_memory_pin(e->storage->device->memory, &e->pin, 1, err));
  e->is_pinned = true;
  e->storage->is_mutable = true;
  e->storage->is_shared = true;
  return TN_OK;
}

static tn_status unpin(void *context, tn_error *err) {
  (void)err;
  exported *e = context;
  tn_memory_unpin(e->storage->device->memory, &e->pin, 1);
  return TN_OK;
}

/* A pin that cannot be taken back now ends with its storage. */
static void destroy_export(exported *e) {
  tn_error ignored;
  if (e->is_pinned && tn_queue_can_wait())
    e->is_pinned = tn_turn_take(e->storage->device, TN_OWN_STREAM, unpin, e, &ignored) != TN_OK;
  tn_storage_release(e->storage);
  free(e);
}

static void delete_managed(tn_dl_managed *self) { destroy_export(self->context); }
static void delete_versioned(tn_dl_versioned *self) { destroy_export(self->context); }

static tn_dl_tensor describe(exported *e, tn_type type) {
  const tn_client_device *device = e->storage->device;
  int rank = type.shape.count;
  int64_t *shape = e->shape_and_strides, *strides = shape + rank;
  for (int64_t dim = rank - 1, dense = 1; dim >= 0; dense *= tn_max(shape[dim--], 1)) {
    shape[dim] = type.shape.at[dim];
    strides[dim] = dense;
  }
  return (tn_dl_tensor){.data = (char *)e->pin.span.region + e->pin.span.offset_bytes,
                        .device_type = device_type_of(device),
                        .device_id = device->ordinal,
                        .rank = rank,
                        .code = (uint8_t)code_of(type.dtype),
                        .bits = (uint8_t)(8 * tn_dtype_bytes(type.dtype)),
                        .lanes = 1,
                        .shape = shape,
                        .strides_elems = strides};
}

tn_status tn_buffer_to_dlpack(tn_buffer *buffer, int is_versioned, tn_error *err, void **out_tensor) {
  TN_ENTER(err);
  TN_NEED(err, buffer);
  TN_NEED(err, out_tensor);
  tn_client_device *device = tn_buffer_device(buffer);
  tn_type type = tn_buffer_type(buffer);
  TN_TRY(tn_entry_check_address(device, NULL, type.dtype, err));
  if (code_of(type.dtype) < 0) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "DLPack cannot hold %s as a buffer does; convert it",
                   tn_dtypes[type.dtype].name);
  }
  exported *e = calloc(1, sizeof *e + 2 * (size_t)type.shape.count * sizeof(int64_t));
  if (!e) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = tn_buffer_hold(buffer, err, &e->storage);
  if (status == TN_OK) status = tn_turn_take(device, TN_OWN_STREAM, pin, e, err);
  if (status == TN_OK) status = tn_turn_finish(device, err);
  if (status != TN_OK) {
    destroy_export(e);
    return status;
  }
  if (is_versioned) {
    e->versioned = (tn_dl_versioned){TN_DL_MAJOR, TN_DL_MINOR, e, delete_versioned, .tensor = describe(e, type)};
  } else {
    e->managed = (tn_dl_managed){describe(e, type), e, delete_managed};
  }
  *out_tensor = e;
  return TN_OK;
}
