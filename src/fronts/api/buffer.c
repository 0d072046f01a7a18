/* Buffers, as tenon.h has them. */
#include "fronts/api/entry.h"

static tn_status check_new(tn_client *client, int id, const tn_array_type *given, tn_buffer **out_buffer, tn_error *err,
                           tn_client_device **out_device, tn_type *out_type) {
  if (!out_buffer) return TN_FAIL(err, TN_INVALID_ARGUMENT, "out_buffer is a null pointer");
  TN_TRY(tn_entry_device(client, id, err, out_device));
  return tn_entry_type(given, err, out_type);
}

tn_status tn_buffer_allocate(tn_client *client, int device, const tn_array_type *type, tn_error *err,
                             tn_buffer **out_buffer) {
  TN_ENTER(err);
  tn_client_device *own;
  tn_type checked;
  TN_TRY(check_new(client, device, type, out_buffer, err, &own, &checked));
  return tn_buffer_reserve(own, checked, err, out_buffer);
}

tn_status tn_buffer_upload(tn_client *client, int device, const tn_array_type *type, const void *data,
                           const int64_t *stride_bytes, tn_error *err, tn_buffer **out_buffer) {
  TN_ENTER(err);
  tn_client_device *own;
  tn_type checked;
  TN_TRY(check_new(client, device, type, out_buffer, err, &own, &checked));
  return tn_buffer_from_host(own, checked, data, stride_bytes, err, out_buffer);
}

tn_status tn_buffer_wrap(tn_client *client, int device, const tn_array_type *type, void *address, tn_releaser *release,
                         void *context, tn_error *err, tn_buffer **out_buffer) {
  TN_ENTER(err);
  tn_client_device *own;
  tn_type checked;
  TN_TRY(check_new(client, device, type, out_buffer, err, &own, &checked));
  TN_TRY(tn_entry_check_address(own, address, checked.dtype, err));
  if (tn_type_bytes(checked) > 0) TN_NEED(err, address);
  return tn_buffer_from_address(own, checked, (tn_loan){address, release, context}, err, out_buffer);
}

tn_status tn_buffer_download(tn_buffer *buffer, void *data, const int64_t *stride_bytes, tn_error *err,
                             tn_event **out_done) {
  TN_ENTER(err);
  TN_NEED(err, buffer);
  if (tn_type_bytes(tn_buffer_type(buffer)) > 0) TN_NEED(err, data);
  if (out_done) tn_buffer_make_mutable(buffer); /* a later op may overwrite it before the event finishes */
  tn_event *done;
  TN_TRY(tn_buffer_to_host(buffer, data, stride_bytes, err, out_done ? out_done : &done));
  if (out_done) return TN_OK;
  tn_status status = tn_event_wait(done, err);
  tn_event_release(done);
  return status;
}

/* Another device reads beside the source's stream, where ops that write in place would overtake it or lag behind. */
tn_status tn_buffer_clone(tn_buffer *buffer, int device, tn_error *err, tn_buffer **out_buffer) {
  TN_ENTER(err);
  TN_NEED(err, buffer);
  TN_NEED(err, out_buffer);
  tn_client_device *from = tn_buffer_device(buffer), *to;
  TN_TRY(tn_entry_device(from->client, device, err, &to));
  if (to != from) TN_TRY(tn_turn_finish(from, err));
  TN_TRY(tn_buffer_copy(buffer, to, err, out_buffer));
  tn_status status = to != from ? tn_buffer_wait(*out_buffer, err) : TN_OK;
  if (status != TN_OK) tn_buffer_destroy(*out_buffer);
  return status;
}

tn_status tn_buffer_describe(const tn_buffer *buffer, tn_error *err, tn_array_type *out_type, int *out_device) {
  TN_ENTER(err);
  TN_NEED(err, buffer);
  if (out_type) *out_type = tn_public_type(tn_buffer_type(buffer));
  if (out_device) *out_device = tn_buffer_device(buffer)->id;
  return TN_OK;
}

void tn_buffer_free(tn_buffer *buffer) { tn_buffer_destroy(buffer); }
