/* Moving data to, from and between devices. */
#include "nif.h"

tn_status upload(device *owner, const tn_array_type *type, ErlNifBinary data, tn_error *err, tn_buffer **out_buffer) {
  if (data.size != type_bytes(type))
    return fail(err, TN_INVALID_ARGUMENT, "the binary's size does not match its type and shape");
  return tn_buffer_upload(owner->stream.client, owner->stream.device, type, data.data, NULL, err, out_buffer);
}

NIF(upload) {
  device *owner;
  owned_type type;
  ErlNifBinary data;
  if (!get_device(env, argv[0], &owner) || !get_type(env, argv[1], &type) ||
      !enif_inspect_binary(env, argv[2], &data)) {
    return enif_make_badarg(env);
  }
  term made;
  if (asks_to_collect(env, argv[3], owner, (int64_t)data.size, &made)) return made;
  tn_error err;
  tn_buffer *buffer = NULL;
  tn_status status = upload(owner, &type.array, data, &err, &buffer);
  if (status == TN_OK) status = make_handle(env, owner, buffer, NULL, &err, &made);
  return status == TN_OK ? made : raise_error(env, &err);
}

static tn_status download(ErlNifEnv *env, tn_buffer *buffer, term tag, tn_error *err) {
  tn_array_type type;
  request *own;
  tn_status status = tn_buffer_describe(buffer, err, &type, NULL);
  if (status == TN_OK) status = request_create(env, tag, type_bytes(&type), err, &own);
  if (status != TN_OK) return status;
  tn_event *done;
  status = tn_buffer_download(buffer, request_data(own), NULL, err, &done);
  if (status == TN_OK) request_finish_after(env, own, done);
  enif_release_resource(own);
  return status;
}

NIF(download) {
  tn_error err;
  handle *source = NULL;
  tn_status status = hold(env, argv[0], &err, &source);
  if (status == TN_OK) status = download(env, source->buffer, argv[1], &err);
  let_go(source);
  return status == TN_OK ? enif_make_atom(env, "ok") : raise_error(env, &err);
}

NIF(clone) {
  device *owner;
  if (!get_device(env, argv[1], &owner)) return enif_make_badarg(env);
  tn_error err;
  handle *source = NULL;
  term made;
  tn_status status = hold(env, argv[0], &err, &source);
  if (status == TN_OK && !asks_to_collect(env, argv[2], owner, source->size_bytes, &made)) {
    tn_buffer *copy;
    status = tn_buffer_clone(source->buffer, owner->stream.device, &err, &copy);
    if (status == TN_OK) status = make_handle(env, owner, copy, NULL, &err, &made);
  }
  let_go(source);
  return status == TN_OK ? made : raise_error(env, &err);
}
