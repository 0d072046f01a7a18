/* The host's side of a typed handler: the services that it calls back for, and what they keep for one binding. */
#ifndef TN_FRONTS_PJRT_FFI_CONTEXT_H
#define TN_FRONTS_PJRT_FFI_CONTEXT_H

#include "fronts/pjrt/ffi/abi.h"
#include "runtime/runner/foreign.h"

typedef struct {
  const int64_t *type_id;
  void *object;
  tn_pjrt_deleter *deleter;
} tn_ffi_state;

/* Starts with the first two fields set, and the rest zero. */
struct tn_ffi_context {
  tn_binding *binding;
  pthread_mutex_t lock; /* guards the threads, since one may start another */
  struct tn_ffi_thread *threads;
  int thread_count;
  struct tn_ffi_scratch *scratch;
  tn_ffi_state states[TN_FFI_STAGES];
  int64_t run_id;
};

extern const tn_ffi_api tn_ffi_services;

/* Calls the handler, waits for its future and its threads, and frees its scratch memory. */
TN_MUST_USE tn_status tn_ffi_call(tn_ffi_handler *handler, tn_ffi_frame *frame, tn_error *err);

void tn_ffi_context_deinit(tn_ffi_context *context);

/* A type of state, for the whole process. `id` is known by its address, and gets a number when first needed. */
TN_MUST_USE tn_status tn_ffi_add_type(int64_t *id, const tn_ffi_type_info *info, tn_error *err);
void tn_ffi_number_types(void);

#endif
