#include "fronts/api/entry.h"

#include <string.h>

#include "runtime/queue/fork.h"
#include "runtime/strided.h"

enum { MAX_STRUCT_BYTES = 4096 }; /* so that a size that was never set is not followed far */

static tn_status read_size(const void *given, size_t known_bytes, const char *name, tn_error *err, size_t *out_bytes) {
  if (!given) return TN_FAIL(err, TN_INVALID_ARGUMENT, "the %s is a null pointer", name);
  *out_bytes = *(const size_t *)given;
  if (*out_bytes >= known_bytes && *out_bytes <= MAX_STRUCT_BYTES) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "the %s has a size of %zu; set that field to sizeof(%s), which is %zu", name,
                 *out_bytes, name, known_bytes);
}

tn_status tn_entry_check_size(const void *given, size_t known_bytes, const char *name, tn_error *err) {
  size_t size_bytes;
  TN_TRY(read_size(given, known_bytes, name, err, &size_bytes));
  for (size_t i = known_bytes; i < size_bytes; i++) {
    if (((const char *)given)[i] == 0) continue;
    return TN_FAIL(err, TN_UNIMPLEMENTED, "the %s sets a field that Tenon " TN_VERSION " lacks; use a later release",
                   name);
  }
  return TN_OK;
}

tn_status tn_entry_fill(void *given, const void *ours, size_t known_bytes, const char *name, tn_error *err) {
  size_t size_bytes;
  TN_TRY(read_size(given, known_bytes, name, err, &size_bytes));
  memset(given, 0, size_bytes);
  memcpy(given, ours, known_bytes);
  *(size_t *)given = size_bytes;
  return TN_OK;
}

tn_status tn_entry_device(tn_client *client, int id, tn_error *err, tn_client_device **out_device) {
  if (!client) return TN_FAIL(err, TN_INVALID_ARGUMENT, "the client is a null pointer");
  TN_TRY(tn_fork_check(err));
  int count = tn_client_device_count(client);
  if (id < 0 || id >= count) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "there is no device %d; the client has 0 to %d", id, count - 1);
  }
  *out_device = tn_client_device_at(client, id);
  return TN_OK;
}

tn_status tn_entry_stream(const tn_stream *stream, tn_error *err, tn_client_device **out_device) {
  TN_TRY(tn_entry_check_size(stream, sizeof *stream, "tn_stream", err));
  TN_TRY(tn_entry_device(stream->client, stream->device, err, out_device));
  if (!stream->is_adopted || (*out_device)->hardware->ops->adopt_stream) return TN_OK;
  return TN_FAIL(err, TN_UNIMPLEMENTED, "the %s back end cannot adopt a stream; leave is_adopted 0",
                 tn_client_backend_name(stream->client));
}

tn_status tn_entry_check_dtype(tn_dtype dtype, tn_error *err) {
  if ((unsigned)dtype < TN_DTYPE_COUNT) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "%d is not a tn_dtype", (int)dtype);
}

tn_status tn_entry_type(const tn_array_type *given, tn_error *err, tn_type *out_type) {
  if (!given) return TN_FAIL(err, TN_INVALID_ARGUMENT, "the type is a null pointer");
  TN_TRY(tn_entry_check_dtype(given->dtype, err));
  if (given->rank > 0 && (!given->shape || given->dtype == TN_TOKEN)) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the type has a rank of %d, but %s", given->rank,
                   given->shape ? "is a token" : "its shape is a null pointer");
  }
  *out_type = (tn_type){given->dtype, {given->shape, given->rank}};
  return tn_strided_check_shape(given->shape, (size_t)given->rank, err);
}

tn_status tn_entry_check_address(const tn_client_device *device, const void *address, tn_dtype dtype, tn_error *err) {
  TN_TRY(tn_check_has_addresses(device, err));
  int align_bytes = tn_dtype_bytes(tn_dtype_part(dtype));
  if (align_bytes == 0 || (uintptr_t)address % (uintptr_t)align_bytes == 0) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "the address %p is not a multiple of %d, as %s needs", address, align_bytes,
                 tn_dtypes[dtype].name);
}
