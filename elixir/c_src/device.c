/* Devices, and when to collect garbage for them.
 *
 * The VM sees a buffer as a few words, so it is in no hurry to collect one. Tenon's own collector callback cannot help,
 * since a process cannot be collected while it is inside a NIF, and the caller is who holds most of the garbage. So a
 * call that needs memory may instead return to Elixir, which collects and calls again. */
#include "nif.h"

static ErlNifResourceType *device_type;

bool register_devices(ErlNifEnv *env) {
  device_type = enif_open_resource_type(env, NULL, "device", NULL, ERL_NIF_RT_CREATE, NULL);
  return device_type != NULL;
}

bool get_device(ErlNifEnv *env, term given, device **out_device) {
  return enif_get_resource(env, given, device_type, (void **)out_device);
}

NIF(open) {
  unsigned count;
  if (!enif_get_list_length(env, argv[0], &count)) return enif_make_badarg(env);
  tn_option *options = scratch(env, count, sizeof *options), *option = options;
  for (term rest = argv[0], pair; enif_get_list_cell(env, rest, &pair, &rest); option++) {
    const term *parts;
    int arity;
    if (!enif_get_tuple(env, pair, &arity, &parts) || arity != 2) return enif_make_badarg(env);
    *option = (tn_option){get_string(env, parts[0]), get_string(env, parts[1])};
    if (!option->name || !option->value) return enif_make_badarg(env);
  }
  tn_error err;
  tn_client *client;
  if (tn_client_open(options, count, &err, &client) != TN_OK) return raise_error(env, &err);
  term devices = enif_make_list(env, 0);
  for (int id = tn_device_count(client) - 1; id >= 0; id--) {
    device *own = enif_alloc_resource(device_type, sizeof *own); /* never released */
    *own = (device){.stream = {.size = sizeof own->stream, .client = client, .device = id}};
    devices = enif_make_list_cell(env, enif_make_resource(env, own), devices);
  }
  return devices;
}

static tn_status describe(const device *own, tn_error *err, tn_device_info *out_info) {
  *out_info = (tn_device_info){.size = sizeof *out_info};
  return tn_device_describe(own->stream.client, own->stream.device, err, out_info);
}

NIF(describe) {
  device *own;
  tn_device_info info;
  tn_error err;
  if (!get_device(env, argv[0], &own)) return enif_make_badarg(env);
  if (describe(own, &err, &info) != TN_OK) return raise_error(env, &err);
  const struct {
    const char *key;
    term value;
  } fields[] = {
      {"backend", make_string(env, info.backend)},
      {"name", make_string(env, info.name)},
      {"target", make_string(env, info.target)},
      {"used_bytes", enif_make_int64(env, info.used_bytes)},
      {"peak_used_bytes", enif_make_int64(env, info.peak_used_bytes)},
      {"reserved_bytes", enif_make_int64(env, info.reserved_bytes)},
      {"limit_bytes", enif_make_int64(env, info.limit_bytes)},
      {"spilled_bytes", enif_make_int64(env, info.spilled_bytes)},
  };
  term map = enif_make_new_map(env);
  for (size_t i = 0; i < sizeof fields / sizeof fields[0]; i++) {
    enif_make_map_put(env, map, enif_make_atom(env, fields[i].key), fields[i].value, &map);
  }
  return map;
}

/* Racing threads may leave `surviving_bytes` a little off, which only moves the next collection. */
void count_bytes(device *owner, int64_t change_bytes) {
  int64_t held_bytes = atomic_fetch_add(&owner->held_bytes, change_bytes) + change_bytes;
  if (held_bytes < owner->surviving_bytes) owner->surviving_bytes = held_bytes;
}

static int64_t limit_of(const device *own) {
  tn_device_info info;
  return describe(own, NULL, &info) == TN_OK ? info.limit_bytes : INT64_MAX;
}

static bool is_tight(const device *own, int64_t limit_bytes, int64_t needed_bytes) {
  return needed_bytes > limit_bytes / 4 * 3 - own->held_bytes;
}

/* With room to spare, what is held may double between collections. On a device that is nearly full, or spilling, it may
 * grow by a sixteenth of the limit, which keeps small ops from collecting every time. */
static bool should_collect(device *owner, int64_t needed_bytes) {
  int64_t limit_bytes = limit_of(owner), step_bytes = limit_bytes / 16;
  int64_t surviving_bytes = owner->surviving_bytes, grown_bytes = owner->held_bytes - surviving_bytes;
  if (is_tight(owner, limit_bytes, needed_bytes)) return needed_bytes > step_bytes - grown_bytes;
  return grown_bytes > step_bytes && grown_bytes > surviving_bytes;
}

bool asks_to_collect(ErlNifEnv *env, term may_ask, device *owner, int64_t needed_bytes, term *out_answer) {
  free_garbage();
  if (!should_collect(owner, needed_bytes) || enif_is_identical(may_ask, enif_make_atom(env, "false"))) return false;
  *out_answer = enif_make_tuple2(env, enif_make_atom(env, "collect"), enif_make_int64(env, needed_bytes));
  return true;
}

NIF(settle) {
  device *own;
  ErlNifSInt64 needed_bytes;
  if (!get_device(env, argv[0], &own) || !enif_get_int64(env, argv[1], &needed_bytes)) return enif_make_badarg(env);
  free_garbage();
  own->surviving_bytes = atomic_load(&own->held_bytes);
  return enif_make_atom(env, is_tight(own, limit_of(own), needed_bytes) ? "tight" : "roomy");
}
