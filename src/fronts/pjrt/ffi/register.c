/* How the Python package hands over what has been registered with jax.ffi. PJRT's FFI extension would do, but jaxlib
 * calls that only for its own plugins. */
#include <string.h>

#include "fronts/pjrt/ffi/context.h"
#include "fronts/pjrt/ffi/conventions.h"
#include "fronts/pjrt/shim.h"

tn_status tn_shim_add_handler(const char *target, const char *backend, int convention, void (*const *functions)(void),
                              tn_error *err) {
  tn_handler handler = {.convention = convention == TN_SHIM_TYPED     ? &tn_typed_convention
                                      : convention == TN_SHIM_UNTYPED ? &tn_untyped_convention
                                                                      : &tn_shim_convention};
  memcpy((void *)handler.functions, (const void *)functions, sizeof handler.functions);
  for (int b = TN_BACKEND_AUTO + 1; b < TN_BACKEND_COUNT; b++) {
    if (strcmp(tn_backend_names[b], backend) == 0) return tn_handler_register(target, (tn_backend)b, handler, err);
  }
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "there is no back end named %.100s", backend);
}

bool tn_shim_try_remove_handler(const char *target) { return tn_handler_try_remove(target); }

tn_status tn_shim_add_type(int64_t *id, const void *info, tn_error *err) { return tn_ffi_add_type(id, info, err); }
