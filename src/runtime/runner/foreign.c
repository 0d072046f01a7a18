#include "runtime/runner/foreign.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/queue/fork.h"

typedef struct tn_registration {
  struct tn_registration *next;
  int binding_count;
  tn_handler handlers[TN_BACKEND_COUNT];
  char target[];
} registration;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static registration *registrations;

/* With the lock held. */
static registration **find(const char *target) {
  registration **link = &registrations;
  while (*link && strcmp((*link)->target, target) != 0) link = &(*link)->next;
  return link;
}

tn_status tn_handler_register(const char *target, tn_backend backend, tn_handler handler, tn_error *err) {
  if (tn_fork_failure()) return TN_OK; /* it could never run */
  size_t size_bytes = strlen(target) + 1;
  pthread_mutex_lock(&lock);
  registration **link = find(target);
  if (!*link) *link = calloc(1, sizeof **link + size_bytes);
  registration *own = *link;
  if (own) {
    memcpy(own->target, target, size_bytes);
    own->handlers[backend] = handler;
  }
  pthread_mutex_unlock(&lock);
  return own ? TN_OK : TN_FAIL_HOST_MEMORY(err);
}

bool tn_handler_try_remove(const char *target) {
  if (tn_fork_failure()) return true;
  pthread_mutex_lock(&lock);
  registration **link = find(target), *own = *link;
  bool is_unused = !own || own->binding_count == 0;
  if (own && is_unused) {
    *link = own->next;
    free(own);
  }
  pthread_mutex_unlock(&lock);
  return is_unused;
}

static tn_status refuse(const tn_binding *binding, tn_error *err) {
  const char *target = binding->call->target;
  if (!binding->registration) {
    return TN_FAIL(err, TN_UNIMPLEMENTED,
                   "the target @%.200s is not supported; express it in StableHLO's ops, or register a handler for it "
                   "with jax.ffi",
                   target);
  }
  return TN_FAIL(err, TN_UNIMPLEMENTED,
                 "the target @%.200s has a handler only for other hardware, and Tenon is running on %s; register one "
                 "for that, choose another TENON_BACKEND, or call it on XLA's CPU through jax.pure_callback",
                 target, tn_client_backend_name(binding->device->client));
}

static void locate(const tn_foreign_call *call, tn_error *err) {
  tn_error_prefix(err, "stablehlo.custom_call: ");
  if (call->location) tn_error_prefix(err, "%s: ", call->location);
}

static tn_status blame(const tn_binding *binding, tn_status status, tn_error *err) {
  if (status != TN_OK) tn_error_prefix(err, "@%.200s failed: ", binding->call->target);
  return status;
}

tn_status tn_binding_create(const tn_foreign_call *call, tn_client_device *device, tn_error *err,
                            tn_binding **out_binding) {
  size_t count = (size_t)call->operand_count + (size_t)call->result_count;
  tn_binding *binding = *out_binding = calloc(1, sizeof *binding + (count + 1) * sizeof(void *));
  if (!binding) return TN_FAIL_HOST_MEMORY(err);
  binding->call = call;
  binding->device = device;
  pthread_mutex_lock(&lock);
  binding->registration = *find(call->target);
  if (binding->registration) {
    binding->registration->binding_count++;
    binding->handler = binding->registration->handlers[device->hardware->backend];
  }
  pthread_mutex_unlock(&lock);

  const tn_convention *convention = binding->handler.convention;
  tn_status status = convention ? TN_OK : refuse(binding, err);
  if (convention && convention->bind) status = blame(binding, convention->bind(binding, err), err);
  if (status == TN_OK) return TN_OK;
  locate(call, err);
  tn_binding_destroy(binding);
  *out_binding = NULL;
  return status;
}

void tn_binding_destroy(tn_binding *binding) {
  if (!binding) return;
  if (binding->handler.convention && binding->handler.convention->unbind) binding->handler.convention->unbind(binding);
  pthread_mutex_lock(&lock);
  if (binding->registration) binding->registration->binding_count--;
  pthread_mutex_unlock(&lock);
  free(binding);
}

static tn_status run_on_stream(void *context, void *stream, tn_error *err) {
  tn_binding *binding = context;
  binding->stream = stream;
  return blame(binding, binding->handler.convention->run(binding, err), err);
}

tn_status tn_binding_run(tn_binding *binding, const tn_span *spans, const uint32_t *slots, int64_t run_id,
                         tn_error *err) {
  binding->run_id = run_id;
  const tn_foreign_call *call = binding->call;
  for (int i = 0; i < call->operand_count + call->result_count; i++) {
    if (call->arrays[i].type.dtype != TN_TOKEN) binding->addresses[i] = tn_span_address(spans[*slots++]);
  }
  tn_device *hardware = binding->device->hardware;
  tn_status status = hardware->ops->lend_stream ? hardware->ops->lend_stream(hardware, run_on_stream, binding, err)
                                                : run_on_stream(binding, NULL, err);
  if (status != TN_OK) locate(call, err);
  return status;
}
