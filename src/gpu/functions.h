/* A GPU's loaded functions: the `load` and `unload` that every GPU driver shares.
 *
 * A source is looked for among the functions in memory, then among the precompiled ones, then in the cache on disk, and
 * only then compiled. Functions that nobody holds stay loaded for a while, so an op that comes back at another shape
 * costs one lookup. */
#ifndef TN_GPU_FUNCTIONS_H
#define TN_GPU_FUNCTIONS_H

#include "base/file.h"
#include "gpu/code.h"
#include "gpu/precompiled.h"

enum { TN_MAX_IDLE_FUNCTIONS = 1024 };

/* What a driver supplies. A handle is its own record of a loaded function. The first two are called on threads with
 * large stacks, several at once. */
typedef struct {
  /* Also yields a binary for `restore`, if `out_binary` is not NULL and the driver can. */
  tn_status (*compile)(tn_device *device, const char *source, tn_error *err, void **out_handle, tn_bytes *out_binary);
  tn_status (*restore)(tn_device *device, tn_bytes binary, tn_error *err, void **out_handle);
  void (*release)(tn_device *device, void *handle); /* launches of it may still be on the stream */
  const char *extension;                            /* of dumped sources */
} tn_gpu_compiler;

typedef struct tn_gpu_functions tn_gpu_functions;

/* The first member of each GPU driver's own struct. */
typedef struct {
  tn_device base;
  tn_gpu_functions *functions;
  tn_precompiled precompiled; /* zero if there are none */
} tn_gpu_device;

/* `toolchain` is copied, and is what tn_cache_key takes. */
TN_MUST_USE tn_status tn_gpu_functions_create(tn_device *device, const tn_gpu_compiler *compiler, const char *toolchain,
                                              tn_error *err, tn_gpu_functions **out_functions);
void tn_gpu_functions_destroy(tn_gpu_functions *functions); /* releases every handle; accepts NULL */

/* For tn_device_ops. `device` is a tn_gpu_device, and each code a tn_gpu_code. */
TN_MUST_USE tn_status tn_gpu_load(tn_device *device, const tn_code *const *codes, size_t count, tn_error *err,
                                  tn_function **out_functions);
void tn_gpu_unload(tn_device *device, tn_function *function);

void *tn_gpu_function_handle(const tn_function *function);
const char *tn_gpu_toolchain(tn_device *device);

#endif
