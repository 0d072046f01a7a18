/* Work that answers the process that started it with messages: a download, or a run that has callbacks.
 *
 * A run's `send` is the message {:send, channel, binary}, and does not wait. Its `recv` is {:receive, channel}, and
 * holds the device until the process replies. Both fail the run once the process has cancelled it or died. */
#include <pthread.h>
#include <string.h>

#include "nif.h"

struct request {
  ErlNifPid caller;
  ErlNifEnv *tag_env;
  term tag;
  ErlNifBinary data; /* owned while `has_data` */
  bool has_data;

  pthread_mutex_t lock; /* over the rest */
  pthread_cond_t has_changed;
  void *wanted; /* where a reply goes, while the run waits for one */
  size_t wanted_bytes;
  bool is_cancelled;
};

static ErlNifResourceType *request_type;

/* An event that has already finished calls its listener on the scheduler, where sending needs the NIF's environment. */
static _Thread_local ErlNifEnv *listening_env;

static void destroy(ErlNifEnv *env, void *resource) {
  (void)env;
  request *own = resource;
  if (own->has_data) enif_release_binary(&own->data);
  enif_free_env(own->tag_env);
  pthread_cond_destroy(&own->has_changed);
  pthread_mutex_destroy(&own->lock);
}

static void cancel(request *own) {
  pthread_mutex_lock(&own->lock);
  own->is_cancelled = true;
  pthread_cond_signal(&own->has_changed);
  pthread_mutex_unlock(&own->lock);
}

static void on_caller_down(ErlNifEnv *env, void *resource, ErlNifPid *caller, ErlNifMonitor *monitor) {
  (void)env, (void)caller, (void)monitor;
  cancel(resource);
}

bool register_requests(ErlNifEnv *env) {
  ErlNifResourceTypeInit init = {.dtor = destroy, .down = on_caller_down};
  request_type = enif_open_resource_type_x(env, "request", &init, ERL_NIF_RT_CREATE, NULL);
  return request_type != NULL;
}

tn_status request_create(ErlNifEnv *env, term tag, size_t size_bytes, tn_error *err, request **out_request) {
  ErlNifBinary data;
  if (!enif_alloc_binary(size_bytes, &data)) return fail_host_memory(err);
  request *own = enif_alloc_resource(request_type, sizeof *own);
  *own = (request){.tag_env = enif_alloc_env(),
                   .data = data,
                   .has_data = true,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .has_changed = PTHREAD_COND_INITIALIZER};
  own->tag = enif_make_copy(own->tag_env, tag);
  if (enif_monitor_process(env, own, enif_self(env, &own->caller), NULL) != 0) cancel(own);
  *out_request = own;
  return TN_OK;
}

void *request_data(request *own) { return own->data.data; }

/* Frees the message's environment. */
static void post(request *own, ErlNifEnv *env, term message) {
  enif_send(listening_env, &own->caller, env, enif_make_tuple2(env, enif_make_copy(env, own->tag), message));
  enif_free_env(env);
}

static void post_outcome(void *context, const tn_error *failure) {
  request *own = context;
  ErlNifEnv *env = enif_alloc_env();
  term outcome = failure ? make_exception(env, failure) : enif_make_binary(env, &own->data);
  own->has_data = failure != NULL;
  post(own, env, enif_make_tuple2(env, enif_make_atom(env, failure ? "failed" : "done"), outcome));
  enif_release_resource(own);
}

/* If no listener can be added, the run must end before its request does, and no one could answer it meanwhile. */
void request_finish_after(ErlNifEnv *env, request *own, tn_event *event) {
  tn_error err;
  enif_keep_resource(own);
  listening_env = env;
  if (tn_event_listen(event, post_outcome, own, &err) != TN_OK) {
    cancel(own);
    post_outcome(own, tn_event_await(event, &err) == TN_OK ? NULL : &err);
  }
  listening_env = NULL;
  tn_event_free(event);
}

/* Callbacks. */

static tn_status fail_cancelled(tn_error *err) {
  return fail(err, TN_FAILED_PRECONDITION, "the process that started the run has given it up");
}

static tn_status on_send(void *context, int64_t channel, const void *data, size_t size_bytes, tn_error *err) {
  request *own = context;
  pthread_mutex_lock(&own->lock);
  bool is_cancelled = own->is_cancelled;
  pthread_mutex_unlock(&own->lock);
  if (is_cancelled) return fail_cancelled(err);
  ErlNifBinary copy;
  if (!enif_alloc_binary(size_bytes, &copy)) return fail_host_memory(err);
  memcpy(copy.data, data, size_bytes);
  ErlNifEnv *env = enif_alloc_env();
  post(own, env,
       enif_make_tuple3(env, enif_make_atom(env, "send"), enif_make_int64(env, channel), enif_make_binary(env, &copy)));
  return TN_OK;
}

static tn_status on_receive(void *context, int64_t channel, void *data, size_t size_bytes, tn_error *err) {
  request *own = context;
  pthread_mutex_lock(&own->lock);
  own->wanted = data;
  own->wanted_bytes = size_bytes;
  pthread_mutex_unlock(&own->lock);
  ErlNifEnv *env = enif_alloc_env();
  post(own, env, enif_make_tuple2(env, enif_make_atom(env, "receive"), enif_make_int64(env, channel)));

  pthread_mutex_lock(&own->lock);
  while (own->wanted && !own->is_cancelled) pthread_cond_wait(&own->has_changed, &own->lock);
  bool is_answered = !own->wanted;
  own->wanted = NULL;
  pthread_mutex_unlock(&own->lock);
  return is_answered ? TN_OK : fail_cancelled(err);
}

tn_callbacks request_callbacks(request *own) { return (tn_callbacks){sizeof(tn_callbacks), on_send, on_receive, own}; }

NIF(reply) {
  request *own;
  ErlNifBinary data;
  if (!enif_get_resource(env, argv[0], request_type, (void **)&own) || !enif_inspect_binary(env, argv[1], &data)) {
    return enif_make_badarg(env);
  }
  pthread_mutex_lock(&own->lock);
  bool fits = own->wanted && own->wanted_bytes == data.size;
  if (fits) {
    memcpy(own->wanted, data.data, data.size);
    own->wanted = NULL;
    pthread_cond_signal(&own->has_changed);
  }
  pthread_mutex_unlock(&own->lock);
  return fits ? enif_make_atom(env, "ok") : enif_make_badarg(env);
}

NIF(cancel) {
  request *own;
  if (!enif_get_resource(env, argv[0], request_type, (void **)&own)) return enif_make_badarg(env);
  cancel(own);
  return enif_make_atom(env, "ok");
}
