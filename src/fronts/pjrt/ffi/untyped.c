/* Calling functions that are told only addresses. */
#include "fronts/pjrt/ffi/conventions.h"
#include "fronts/pjrt/shim.h"
#include "runtime/storage.h"

enum { API_UNIFIED = 3 };

/* Room for XlaCustomCallStatus, an optional C++ string, which the function's own library sets if it fails. */
typedef struct {
  uint64_t words[8];
} xla_status;

/* A function that takes fewer arguments ignores the last ones. On the CPU, several results come as a list. */
static tn_status run_untyped(tn_binding *binding, tn_error *err) {
  typedef void gpu_function(void *stream, void **buffers, const void *opaque, size_t length, xla_status *status);
  typedef void unified_function(void *results, void **operands, const void *opaque, size_t length, xla_status *status);
  typedef void cpu_function(void *results, void **operands, xla_status *status);
  const tn_foreign_call *call = binding->call;
  void (*function)(void) = binding->handler.functions[0];
  void **operands = binding->addresses, **listed = operands + call->operand_count;
  void *results = call->result_count == 1 ? listed[0] : (void *)listed;
  size_t length = (size_t)tn_type_bytes(call->opaque.type);
  xla_status status = {{0}};
  if (!tn_is_host_memory(binding->device)) {
    ((gpu_function *)function)(binding->stream, operands, call->opaque.data, length, &status);
  } else if (call->api_version == API_UNIFIED) {
    ((unified_function *)function)(results, operands, call->opaque.data, length, &status);
  } else {
    ((cpu_function *)function)(results, operands, &status);
  }
  for (size_t i = 0; i < sizeof status.words / sizeof status.words[0]; i++) {
    if (status.words[i] != 0) return TN_FAIL(err, TN_INTERNAL, "the function set a failing status");
  }
  return TN_OK;
}

static tn_status run_shim(tn_binding *binding, tn_error *err) {
  tn_shim_function *function = (tn_shim_function *)binding->handler.functions[0];
  tn_error_set(err, TN_INTERNAL, "it gave no reason");
  if (!function || function(binding->addresses, binding->stream, binding->device->ordinal, err)) return TN_OK;
  return err->status;
}

const tn_convention tn_untyped_convention = {.run = run_untyped}, tn_shim_convention = {.run = run_shim};
