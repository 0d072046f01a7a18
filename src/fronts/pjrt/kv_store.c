/* The host's key-value store, through which its processes meet. */
#include <limits.h>

#include "base/numbers.h"
#include "fronts/pjrt/objects.h"

typedef struct {
  tn_kv_store base;
  const tn_pjrt_client_create_args *host;
} hosted_kv_store;

static tn_pjrt_error *make_error(int code, const char *message, size_t message_size) {
  (void)code; /* it may be one that tn_status lacks */
  tn_error err;
  tn_error_set(&err, TN_UNAVAILABLE, "the key-value store failed: %.*s", (int)message_size, message);
  return tn_pjrt_error_create(&err);
}

static tn_pjrt_error_maker *error_maker = make_error; /* constant, but PJRT's pointer to it is not */

static tn_status put(const tn_kv_store *kv_store, const char *key, const void *value, size_t size_bytes,
                     tn_error *err) {
  const tn_pjrt_client_create_args *host = ((const hosted_kv_store *)kv_store)->host;
  tn_pjrt_put args = {sizeof args, NULL, key, strlen(key), value, size_bytes, &error_maker, host->kv_put_user_arg};
  return tn_pjrt_error_take(host->kv_put_callback(&args), err);
}

static tn_status get(const tn_kv_store *kv_store, const char *key, int timeout_s, void *out_value, size_t size_bytes,
                     tn_error *err) {
  const tn_pjrt_client_create_args *host = ((const hosted_kv_store *)kv_store)->host;
  tn_pjrt_get args = {.struct_size = sizeof args,
                      .key = key,
                      .key_size = strlen(key),
                      .timeout_in_ms = (int)tn_min((int64_t)timeout_s * 1000, INT_MAX),
                      .callback_error = &error_maker,
                      .user_arg = host->kv_get_user_arg};
  TN_TRY(tn_pjrt_error_take(host->kv_get_callback(&args), err));
  if (args.value_size == size_bytes) memcpy(out_value, args.value, size_bytes);
  args.value_deleter_callback(args.value);
  if (args.value_size == size_bytes) return TN_OK;
  return TN_FAIL(err, TN_FAILED_PRECONDITION, "it does not have this release of Tenon, " TN_VERSION);
}

static int find_number(const tn_pjrt_client_create_args *args, const char *name, int otherwise) {
  for (const tn_pjrt_value *value = args->create_options; value < args->create_options + args->num_options; value++) {
    if (value->type == TN_PJRT_INTEGER && value->name_size == strlen(name) &&
        memcmp(value->name, name, value->name_size) == 0) {
      return (int)tn_clamp(value->int64_value, -1, INT_MAX);
    }
  }
  return otherwise;
}

tn_status tn_pjrt_join_cluster(const tn_pjrt_client_create_args *args, tn_client *client, tn_error *err) {
  hosted_kv_store kv_store = {{put, get}, args};
  tn_membership membership = {&kv_store.base, find_number(args, "node_id", 0), find_number(args, "num_nodes", 1)};
  if (membership.process_count == 1) return TN_OK;
  if (!args->kv_get_callback || !args->kv_put_callback) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "num_nodes is %d, but there is no key-value store in which to meet",
                   membership.process_count);
  }
  return tn_client_join(client, membership, err);
}
