/* The table of functions, and the terms that several of them read or make. */
#include "nif.h"

#include <stdio.h>
#include <string.h>

bool get_type(ErlNifEnv *env, term given, owned_type *out_type) {
  const term *parts;
  int arity, dtype;
  if (!enif_get_tuple(env, given, &arity, &parts) || arity != 2 || !enif_get_int(env, parts[0], &dtype)) return false;
  bool is_inferred = enif_is_atom(env, parts[1]);
  out_type->array = (tn_array_type){(tn_dtype)dtype, is_inferred ? TN_INFERRED_RANK : 0, out_type->shape};
  if (is_inferred) return true;
  term rest = parts[1], size;
  while (enif_get_list_cell(env, rest, &size, &rest)) {
    ErlNifSInt64 extent;
    if (out_type->array.rank == MAX_RANK || !enif_get_int64(env, size, &extent)) return false;
    out_type->shape[out_type->array.rank++] = extent;
  }
  return enif_is_empty_list(env, rest);
}

size_t type_bytes(const tn_array_type *type) {
  size_t size_bytes = (size_t)tn_dtype_size(type->dtype);
  for (int dim = 0; dim < type->rank; dim++) {
    if (__builtin_mul_overflow(size_bytes, type->shape[dim], &size_bytes)) return SIZE_MAX;
  }
  return size_bytes;
}

term make_binary(ErlNifEnv *env, const void *data, size_t size_bytes) {
  term binary;
  memcpy(enif_make_new_binary(env, size_bytes, &binary), data, size_bytes);
  return binary;
}

term make_string(ErlNifEnv *env, const char *string) { return make_binary(env, string, strlen(string)); }

static const char *reason_of(tn_status status) {
  switch (status) {
    case TN_INVALID_ARGUMENT: return "invalid_argument";
    case TN_DEADLINE_EXCEEDED: return "deadline_exceeded";
    case TN_NOT_FOUND: return "not_found";
    case TN_RESOURCE_EXHAUSTED: return "out_of_memory";
    case TN_FAILED_PRECONDITION: return "failed_precondition";
    case TN_UNIMPLEMENTED: return "unimplemented";
    case TN_UNAVAILABLE: return "unavailable";
    default: return "internal";
  }
}

term make_exception(ErlNifEnv *env, const tn_error *err) {
  term keys[] = {enif_make_atom(env, "__struct__"), enif_make_atom(env, "__exception__"), enif_make_atom(env, "reason"),
                 enif_make_atom(env, "message")};
  term values[] = {enif_make_atom(env, "Elixir.Tenon.Error"), enif_make_atom(env, "true"),
                   enif_make_atom(env, reason_of(err->status)), make_string(env, err->message)};
  term exception;
  enif_make_map_from_arrays(env, keys, values, sizeof keys / sizeof keys[0], &exception);
  return exception;
}

term raise_error(ErlNifEnv *env, const tn_error *err) { return enif_raise_exception(env, make_exception(env, err)); }

tn_status fail(tn_error *err, tn_status status, const char *message) {
  snprintf(err->message, sizeof err->message, "%s", message);
  return err->status = status;
}

tn_status fail_host_memory(tn_error *err) { return fail(err, TN_RESOURCE_EXHAUSTED, "out of host memory"); }

term give_resource(ErlNifEnv *env, void *resource) {
  term made = enif_make_resource(env, resource);
  enif_release_resource(resource);
  return made;
}

/* A binary's bytes have no promised alignment, so it gets some to spare. */
void *scratch(ErlNifEnv *env, size_t count, size_t item_bytes) {
  enum { ALIGN_BYTES = _Alignof(max_align_t) };
  term unused;
  unsigned char *bytes = enif_make_new_binary(env, count * item_bytes + ALIGN_BYTES, &unused);
  return memset(bytes + -(uintptr_t)bytes % ALIGN_BYTES, 0, count * item_bytes);
}

const char *get_string(ErlNifEnv *env, term given) {
  ErlNifBinary binary;
  if (!enif_inspect_iolist_as_binary(env, given, &binary)) return NULL;
  return memcpy(scratch(env, binary.size + 1, 1), binary.data, binary.size);
}

static int load(ErlNifEnv *env, void **private_data, term argument) {
  (void)private_data, (void)argument;
  return !(register_devices(env) && register_handles(env) && register_requests(env) && register_builders(env));
}

enum { WORKS = ERL_NIF_DIRTY_JOB_CPU_BOUND, WAITS = ERL_NIF_DIRTY_JOB_IO_BOUND };

static ErlNifFunc functions[] = {
    {"open", 1, nif_open, WAITS},
    {"describe", 1, nif_describe, WAITS},
    {"settle", 2, nif_settle, WAITS},
    {"sweep", 0, nif_sweep, WAITS},
    {"deallocate", 1, nif_deallocate, WAITS},
    {"upload", 4, nif_upload, WAITS},
    {"download", 2, nif_download, WAITS},
    {"clone", 3, nif_clone, WAITS},
    {"builder", 0, nif_builder, 0},
    {"parameter", 2, nif_parameter, WORKS},
    {"constant", 3, nif_constant, WORKS},
    {"op", 6, nif_op, WORKS},
    {"finish", 2, nif_finish, WORKS},
    {"compile", 2, nif_compile, WAITS},
    {"execute", 4, nif_execute, WAITS},
    {"reply", 2, nif_reply, WAITS},
    {"cancel", 1, nif_cancel, WAITS},
};

ERL_NIF_INIT(Elixir.Tenon.Native.NIF, functions, load, NULL, NULL, NULL)
