/* The shared libraries that hold a device's compiled kernels. Each is named by the digest of its bytes, is loaded once
 * however many kernels it has, and is one entry of the cache on disk. Thread-safe. */
#ifndef TN_CPU_COMPILER_LIBRARIES_H
#define TN_CPU_COMPILER_LIBRARIES_H

#include <pthread.h>

#include "base/list.h"
#include "device/cache.h"

typedef struct {
  const tn_settings *settings;
  pthread_mutex_t lock;
  tn_link loaded;
} tn_cpu_libraries;

typedef struct {
  tn_digest digest;
  void *handle; /* dlopen's */
  int64_t reference_count;
  tn_link link;
} tn_cpu_library;

void tn_cpu_libraries_init(tn_cpu_libraries *libraries, const tn_settings *settings);
void tn_cpu_libraries_destroy(tn_cpu_libraries *libraries); /* once all are released */

/* Both give a reference. The first also writes a new library to the cache, where the second looks for an old one. */
TN_MUST_USE tn_status tn_cpu_library_add(tn_cpu_libraries *libraries, tn_bytes binary, tn_error *err,
                                         tn_cpu_library **out_library);
TN_MUST_USE tn_status tn_cpu_library_find(tn_cpu_libraries *libraries, const tn_digest *digest, tn_error *err,
                                          tn_cpu_library **out_library);

void tn_cpu_library_retain(tn_cpu_libraries *libraries, tn_cpu_library *library);
void tn_cpu_library_release(tn_cpu_libraries *libraries, tn_cpu_library *library); /* accepts NULL */

#endif
