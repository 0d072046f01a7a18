#include "cpu/compiler/libraries.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/scratch.h"

void tn_cpu_libraries_init(tn_cpu_libraries *libraries, const tn_settings *settings) {
  *libraries = (tn_cpu_libraries){.settings = settings, .lock = PTHREAD_MUTEX_INITIALIZER};
  tn_link_init(&libraries->loaded);
}

void tn_cpu_libraries_destroy(tn_cpu_libraries *libraries) { pthread_mutex_destroy(&libraries->lock); }

/* dlopen takes only files. */
static tn_status open_binary(tn_bytes binary, tn_error *err, void **out_handle) {
  char folder[TN_PATH_BYTES], path[TN_PATH_BYTES + 16];
  TN_TRY(tn_scratch_create(err, folder));
  snprintf(path, sizeof path, "%s/kernels.so", folder);
  tn_status status = tn_file_write(path, &(tn_file_part){binary.at, binary.size_bytes}, 1, err);
  *out_handle = status == TN_OK ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
  if (status == TN_OK && !*out_handle) status = TN_FAIL(err, TN_UNAVAILABLE, "cannot load it: %s", dlerror());
  tn_scratch_remove(folder);
  return status;
}

/* Two threads may each load a copy, which does no harm. */
static tn_status load(tn_cpu_libraries *libraries, const tn_digest *digest, tn_bytes binary, tn_error *err,
                      tn_cpu_library **out_library) {
  tn_cpu_library *library = malloc(sizeof *library);
  if (!library) return TN_FAIL_HOST_MEMORY(err);
  *library = (tn_cpu_library){.digest = *digest, .reference_count = 1};
  tn_link_init(&library->link);
  tn_status status = open_binary(binary, err, &library->handle);
  if (status != TN_OK) {
    free(library);
    return status;
  }
  pthread_mutex_lock(&libraries->lock);
  tn_list_prepend(&libraries->loaded, &library->link);
  pthread_mutex_unlock(&libraries->lock);
  *out_library = library;
  return TN_OK;
}

tn_status tn_cpu_library_add(tn_cpu_libraries *libraries, tn_bytes binary, tn_error *err,
                             tn_cpu_library **out_library) {
  tn_sha256 hash = tn_sha256_start();
  tn_sha256_add(&hash, binary.at, binary.size_bytes);
  tn_digest digest = tn_sha256_finish(&hash);
  TN_TRY(load(libraries, &digest, binary, err, out_library));
  tn_cache_write(libraries->settings, &digest, binary.at, binary.size_bytes);
  return TN_OK;
}

static tn_cpu_library *find_loaded(tn_cpu_libraries *libraries, const tn_digest *digest) {
  tn_cpu_library *found = NULL;
  pthread_mutex_lock(&libraries->lock);
  for (tn_link *link = libraries->loaded.next; !found && link != &libraries->loaded; link = link->next) {
    tn_cpu_library *library = TN_MEMBER_OF(link, tn_cpu_library, link);
    if (memcmp(library->digest.bytes, digest->bytes, sizeof digest->bytes) == 0) found = library;
  }
  if (found) found->reference_count++;
  pthread_mutex_unlock(&libraries->lock);
  return found;
}

tn_status tn_cpu_library_find(tn_cpu_libraries *libraries, const tn_digest *digest, tn_error *err,
                              tn_cpu_library **out_library) {
  *out_library = find_loaded(libraries, digest);
  if (*out_library) return TN_OK;
  tn_bytes binary;
  if (!tn_cache_read(libraries->settings, digest, &binary))
    return TN_FAIL(err, TN_NOT_FOUND, "its library has left the cache");
  tn_status status = load(libraries, digest, binary, err, out_library);
  free(binary.at);
  return status;
}

void tn_cpu_library_retain(tn_cpu_libraries *libraries, tn_cpu_library *library) {
  pthread_mutex_lock(&libraries->lock);
  library->reference_count++;
  pthread_mutex_unlock(&libraries->lock);
}

void tn_cpu_library_release(tn_cpu_libraries *libraries, tn_cpu_library *library) {
  if (!library) return;
  pthread_mutex_lock(&libraries->lock);
  bool is_last = --library->reference_count == 0;
  if (is_last) tn_link_remove(&library->link);
  pthread_mutex_unlock(&libraries->lock);
  if (!is_last) return;
  dlclose(library->handle);
  free(library);
}
