/* What the C library's entry points share: checks on what callers hand in, and the state behind a public device. */
#ifndef TN_FRONTS_API_ENTRY_H
#define TN_FRONTS_API_ENTRY_H

#include "runtime/executable.h"
#include "runtime/turn.h"
#include "tenon/tenon.h"

/* Opens an entry point, whose caller may not want the message. */
#define TN_ENTER(err)   \
  tn_error tn_unwanted; \
  if (!(err)) (err) = &tn_unwanted

#define TN_NEED(err, pointer) \
  if (!(pointer)) return TN_FAIL(err, TN_INVALID_ARGUMENT, "%s: %s is a null pointer", __func__, #pointer)

/* For a struct that starts with its size. One from a later release will do if its further fields are all zero. */
TN_MUST_USE tn_status tn_entry_check_size(const void *given, size_t known_bytes, const char *name, tn_error *err);

/* Fills the caller's struct from `ours`, and keeps its size. */
TN_MUST_USE tn_status tn_entry_fill(void *given, const void *ours, size_t known_bytes, const char *name, tn_error *err);

TN_MUST_USE tn_status tn_entry_device(tn_client *client, int id, tn_error *err, tn_client_device **out_device);
TN_MUST_USE tn_status tn_entry_stream(const tn_stream *stream, tn_error *err, tn_client_device **out_device);

static inline tn_adoption tn_entry_adoption(const tn_stream *stream) {
  return (tn_adoption){stream->is_adopted != 0, stream->native};
}

TN_MUST_USE tn_status tn_entry_check_dtype(tn_dtype dtype, tn_error *err);

/* The shape is borrowed. */
TN_MUST_USE tn_status tn_entry_type(const tn_array_type *given, tn_error *err, tn_type *out_type);

static inline tn_array_type tn_public_type(tn_type type) {
  return (tn_array_type){type.dtype, type.shape.count, type.shape.at};
}

/* Whether a device has addresses, and this one suits elements of that type. */
TN_MUST_USE tn_status tn_entry_check_address(const tn_client_device *device, const void *address, tn_dtype dtype,
                                             tn_error *err);

#endif
