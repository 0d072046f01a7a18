/* Buffers and executables as terms.
 *
 * Freeing one may wait for a device's lock, and a destructor runs on an ordinary scheduler. So the destructor only puts
 * the handle on a list. The next call that needs memory frees it, or else Tenon.Native.Sweeper does. */
#include <pthread.h>
#include <stdlib.h>

#include "nif.h"

enum { LEAST_BLOCK_BYTES = 256 }; /* about what the smallest buffer takes of a device */

static ErlNifResourceType *handle_type;
static handle *_Atomic garbage;
static atomic_bool is_sweep_due;
static pthread_mutex_t sweep_lock = PTHREAD_MUTEX_INITIALIZER;

void let_go(handle *held) {
  if (!held || --held->hold_count > 0) return;
  tn_buffer_free(held->buffer);
  tn_executable_free(held->executable);
  count_bytes(held->owner, -held->size_bytes);
}

static bool deallocate(handle *own) {
  if (atomic_exchange(&own->is_deallocated, true)) return false;
  let_go(own);
  return true;
}

static void discard(ErlNifEnv *env, void *resource) {
  handle *own = *(handle **)resource, *first = garbage;
  do own->next_garbage = first;
  while (!atomic_compare_exchange_weak(&garbage, &first, own));
  ErlNifPid sweeper;
  if (!atomic_exchange(&is_sweep_due, true) &&
      enif_whereis_pid(env, enif_make_atom(env, "Elixir.Tenon.Native.Sweeper"), &sweeper)) {
    enif_send(env, &sweeper, NULL, enif_make_atom(env, "sweep"));
  }
}

bool register_handles(ErlNifEnv *env) {
  handle_type = enif_open_resource_type(env, NULL, "handle", discard, ERL_NIF_RT_CREATE, NULL);
  return handle_type != NULL;
}

tn_status make_handle(ErlNifEnv *env, device *owner, tn_buffer *buffer, tn_executable *executable, tn_error *err,
                      term *out_term) {
  handle *own = malloc(sizeof *own);
  if (!own) {
    tn_buffer_free(buffer);
    tn_executable_free(executable);
    return fail_host_memory(err);
  }
  *own = (handle){.buffer = buffer, .executable = executable, .owner = owner, .hold_count = 1};
  tn_array_type type;
  if (buffer && tn_buffer_describe(buffer, NULL, &type, NULL) == TN_OK) {
    own->size_bytes = (int64_t)type_bytes(&type) + LEAST_BLOCK_BYTES;
  }
  count_bytes(owner, own->size_bytes);
  handle **resource = enif_alloc_resource(handle_type, sizeof(handle *));
  *resource = own;
  *out_term = give_resource(env, (void *)resource);
  return TN_OK;
}

static handle *get_handle(ErlNifEnv *env, term given) {
  void *resource;
  return enif_get_resource(env, given, handle_type, &resource) ? *(handle **)resource : NULL;
}

tn_status hold(ErlNifEnv *env, term given, tn_error *err, handle **out_handle) {
  handle *own = get_handle(env, given);
  if (!own) return fail(err, TN_INVALID_ARGUMENT, "the tensor belongs to another VM; transfer it before sending it");
  for (int count = own->hold_count; count > 0 && !own->is_deallocated;) {
    if (!atomic_compare_exchange_weak(&own->hold_count, &count, count + 1)) continue;
    *out_handle = own;
    return TN_OK;
  }
  return fail(err, TN_FAILED_PRECONDITION, "the tensor has been deallocated, or transferred to another backend");
}

/* The lock makes a caller wait for what another thread has taken off the list. */
void free_garbage(void) {
  pthread_mutex_lock(&sweep_lock);
  for (handle *own = atomic_exchange(&garbage, NULL), *next; own; own = next) {
    next = own->next_garbage;
    deallocate(own);
    free(own);
  }
  pthread_mutex_unlock(&sweep_lock);
}

NIF(deallocate) {
  handle *own = get_handle(env, argv[0]);
  if (!own) return enif_make_badarg(env);
  return enif_make_atom(env, deallocate(own) ? "ok" : "already_deallocated");
}

NIF(sweep) {
  is_sweep_due = false;
  free_garbage();
  return enif_make_atom(env, "ok");
}
