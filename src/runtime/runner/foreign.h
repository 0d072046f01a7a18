/* Foreign code as a step of a plan. A front registers handlers by name, once for the whole process. A runner binds each
 * of its plan's calls to one when it loads, and runs it on the plan's memory and the device's stream. Thread-safe. */
#ifndef TN_RUNTIME_RUNNER_FOREIGN_H
#define TN_RUNTIME_RUNNER_FOREIGN_H

#include "graph/foreign.h"
#include "runtime/client.h"

typedef struct tn_binding tn_binding;

/* A way to call foreign code. `bind` and `unbind` may be NULL, and the latter is called even if the former fails. */
typedef struct {
  tn_status (*bind)(tn_binding *binding, tn_error *err);
  /* By the thread that holds the stream. On a GPU its device is current, and the work may be left on the stream. */
  tn_status (*run)(tn_binding *binding, tn_error *err);
  void (*unbind)(tn_binding *binding);
} tn_convention;

enum { TN_HANDLER_FUNCTIONS = 4 };

typedef struct {
  const tn_convention *convention;
  void (*functions[TN_HANDLER_FUNCTIONS])(void); /* of whatever types the convention expects */
} tn_handler;

struct tn_binding {
  tn_handler handler;
  const tn_foreign_call *call;
  tn_client_device *device;
  void *state; /* the convention's */
  struct tn_registration *registration;
  int64_t run_id;    /* of the run in hand, and of no other in the process */
  void *stream;      /* likewise: the vendor's handle, or NULL on the CPU */
  void *addresses[]; /* likewise: of each of the call's arrays, or NULL for a token */
};

/* Takes the place of an earlier one, except in the plans that are loaded. */
TN_MUST_USE tn_status tn_handler_register(const char *target, tn_backend backend, tn_handler handler, tn_error *err);

/* Forgets the target on every back end. False while a plan that calls it is loaded. */
bool tn_handler_try_remove(const char *target);

/* The call must outlive the binding. */
TN_MUST_USE tn_status tn_binding_create(const tn_foreign_call *call, tn_client_device *device, tn_error *err,
                                        tn_binding **out_binding);
void tn_binding_destroy(tn_binding *binding); /* accepts NULL */

/* For the thread that holds the stream. `slots` picks the span of each array that is not a token. */
TN_MUST_USE tn_status tn_binding_run(tn_binding *binding, const tn_span *spans, const uint32_t *slots, int64_t run_id,
                                     tn_error *err);

#endif
