/* PJRT's errors and events. */
#include <stdlib.h>

#include "fronts/pjrt/objects.h"

struct tn_pjrt_error {
  const tn_pjrt_error_methods *methods;
  tn_error cause;
};

static const tn_pjrt_error_methods error_methods;
static const tn_pjrt_error no_memory = {&error_methods, {TN_RESOURCE_EXHAUSTED, "out of host memory"}};

tn_pjrt_error *tn_pjrt_error_create(const tn_error *cause) {
  tn_pjrt_error *error = malloc(sizeof *error);
  if (!error) return (tn_pjrt_error *)&no_memory;
  *error = (tn_pjrt_error){&error_methods, *cause};
  return error;
}

static void destroy_error(tn_pjrt_error *error) {
  if (error != &no_memory) free(error);
}

tn_status tn_pjrt_error_take(tn_pjrt_error *error, tn_error *err) {
  if (!error) return TN_OK;
  *err = error->cause;
  destroy_error(error);
  return err->status;
}

static void read_message(const tn_pjrt_error *error, const char **out_chars, size_t *out_length) {
  *out_chars = error->cause.message;
  *out_length = strlen(error->cause.message);
}

static int read_code(const tn_pjrt_error *error) { return (int)error->cause.status; }

/* Our errors carry no payloads. */
static void visit_payloads(const tn_pjrt_error *error, void *visitor, void *context) {
  (void)error, (void)visitor, (void)context;
}

static const tn_pjrt_error_methods error_methods = {.struct_size = sizeof error_methods,
                                                    .instance_size = sizeof(tn_pjrt_error_methods *),
                                                    .destroy = destroy_error,
                                                    .message = read_message,
                                                    .get_code = read_code,
                                                    .for_each_payload = visit_payloads};

void tn_pjrt_error_destroy(tn_pjrt_error_destroy_args *args) { destroy_error(args->error); }
void tn_pjrt_error_code(tn_pjrt_error_code_args *args) { args->code = read_code(args->error); }
void tn_pjrt_error_payloads(tn_pjrt_error_payloads_args *args) { (void)args; }

void tn_pjrt_error_message(tn_pjrt_error_message_args *args) {
  read_message(args->error, &args->message, &args->message_size);
}

void tn_pjrt_event_destroy(tn_pjrt_event_destroy_args *args) { tn_event_release(args->event); }
void tn_pjrt_event_is_ready(tn_pjrt_event_is_ready_args *args) { args->is_ready = tn_event_is_finished(args->event); }
tn_status tn_pjrt_event_error(tn_pjrt_event_error_args *args, tn_error *err) { return tn_event_wait(args->event, err); }
tn_status tn_pjrt_event_await(tn_pjrt_event_await_args *args, tn_error *err) { return tn_event_wait(args->event, err); }

typedef struct {
  tn_pjrt_callback *callback;
  void *context;
} relay;

static void call_host(void *context, const tn_error *failure) {
  relay to = *(relay *)context;
  free(context);
  to.callback(failure ? tn_pjrt_error_create(failure) : NULL, to.context);
}

tn_status tn_pjrt_event_on_ready(tn_pjrt_event_on_ready_args *args, tn_error *err) {
  relay *to = malloc(sizeof *to);
  if (!to) return TN_FAIL_HOST_MEMORY(err);
  *to = (relay){args->callback, args->user_arg};
  tn_status status = tn_event_notify(args->event, call_host, to, err);
  if (status != TN_OK) free(to);
  return status;
}
