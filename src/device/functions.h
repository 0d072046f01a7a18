/* A device's compiled functions, by their source: the one code cache, which the CPU and every GPU driver share.
 *
 * A source is looked for among the functions in memory, then among the precompiled ones, then in the cache on disk, and
 * only then compiled. Functions that nobody holds stay loaded for a while, so an op that comes back at another shape
 * costs one lookup. Thread-safe. */
#ifndef TN_DEVICE_FUNCTIONS_H
#define TN_DEVICE_FUNCTIONS_H

#include "base/list.h"
#include "base/os/file.h"
#include "device/device.h"

enum { TN_MAX_IDLE_FUNCTIONS = 1024, TN_MAX_BUILT_TOGETHER = 32 };

/* What a back end supplies. A handle is its own record of a loaded function. All but `release` are called on threads
 * with large stacks, several at once. */
typedef struct {
  /* Also yields a binary for `restore`, if `out_binary` is not NULL and the back end can. */
  tn_status (*compile)(tn_device *device, const char *source, tn_error *err, void **out_handle, tn_bytes *out_binary);
  tn_status (*restore)(tn_device *device, tn_bytes binary, tn_error *err, void **out_handle);
  void (*release)(tn_device *device, void *handle); /* launches of it may still be on the stream */
  const char *extension;                            /* of dumped sources */
  bool (*read_precompiled)(tn_device *device, const char *source, tn_bytes *out_binary); /* or NULL */
  /* Or NULL. Compiles the first source, and any of the others that one run of the compiler can take with it. Only those
   * get handles and binaries, and even a call that fails may yield some. */
  tn_status (*compile_together)(tn_device *device, const char *const *sources, size_t count, tn_error *err,
                                void **out_handles, tn_bytes *out_binaries);
} tn_toolchain;

struct tn_function {
  _Atomic(void *) handle; /* NULL until it is built */
  size_t source_bytes;
  /* For a back end that can run a kernel before it is built. */
  _Atomic int64_t unbuilt_ns; /* spent doing so */
  int64_t unbuilt_launches;
  bool is_enlisted;
  tn_link backlog; /* among those that it means to build */
};

/* Sets `device->functions`. `identity` is copied, and is what tn_cache_key takes. */
TN_MUST_USE tn_status tn_functions_create(tn_device *device, const tn_toolchain *toolchain, const char *identity,
                                          tn_error *err);
void tn_functions_destroy(tn_device *device); /* releases every handle; accepts a device that has none */
const char *tn_functions_identity(const tn_device *device);

/* For tn_device_ops. A code with no source gets NULL, which may be unloaded too. */
TN_MUST_USE tn_status tn_functions_load(tn_device *device, const tn_code *const *codes, size_t count, tn_error *err,
                                        tn_function **out_functions);
void tn_function_unload(tn_device *device, tn_function *function);

/* Loads, but leaves unbuilt what would have to be compiled. */
TN_MUST_USE tn_status tn_functions_load_cached(tn_device *device, const tn_code *const *codes, size_t count,
                                               tn_error *err, tn_function **out_functions);

/* Builds up to TN_MAX_BUILT_TOGETHER distinct functions, on a large stack. One that fails does not stop the others,
 * unless the compiler is unavailable. */
TN_MUST_USE tn_status tn_functions_build(tn_device *device, tn_function *const *functions, size_t count, tn_error *err);

/* One more reference, which unloading gives up; and whether there are others than the caller's. */
void tn_function_retain(tn_device *device, tn_function *function);
bool tn_function_is_shared(tn_device *device, tn_function *function);

#endif
