/* What the library exports for its Python package alone, because PJRT or jaxlib has no way to say it. The two come
 * together, so these may change with any release. */
#ifndef TN_FRONTS_PJRT_SHIM_H
#define TN_FRONTS_PJRT_SHIM_H

#include "runtime/buffer.h"

#define TN_SHIM_API __attribute__((visibility("default")))

/* While it is on, PJRT_Buffer_UnsafePointer gives this thread the tn_buffer itself, for the C library's calls. */
TN_SHIM_API void tn_shim_yield_buffers(bool is_on);

/* Waits until the work that is queued on the buffer's device has had its turn, if any of it may stall. */
TN_SHIM_API tn_status tn_shim_pass_callbacks(tn_buffer *buffer, tn_error *err);

/* Foreign code that knows its own types. It fills in the message if it returns false. */
typedef bool tn_shim_function(void *const *addresses, void *stream, int ordinal, tn_error *err);

/* The first two are JAX's `api_version`. */
enum { TN_SHIM_UNTYPED, TN_SHIM_TYPED, TN_SHIM_FUNCTION };

/* See runtime/runner/foreign.h and ffi/context.h. `backend` is a name, and there are four functions. */
TN_SHIM_API tn_status tn_shim_add_handler(const char *target, const char *backend, int convention,
                                          void (*const *functions)(void), tn_error *err);
TN_SHIM_API bool tn_shim_try_remove_handler(const char *target);
TN_SHIM_API tn_status tn_shim_add_type(int64_t *id, const void *info, tn_error *err);

#endif
