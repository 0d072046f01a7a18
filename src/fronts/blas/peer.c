/* Finds the BLAS that stands behind this one. RTLD_NEXT is not enough: Python and Julia load theirs outside the global
 * scope. So the loaded libraries are asked, in the order of loading. Asking all of a Python program's takes about a
 * millisecond, so those that are named like a BLAS go first. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "base/os/file.h"
#include "fronts/blas/blas.h"

/* Marks this library, and any other copy of it. */
TN_API extern const char tenon_blas_version[];
const char tenon_blas_version[] = TN_VERSION;

typedef struct {
  int to_skip;
  bool needs_name;
  char path[TN_PATH_BYTES];
} listing;

static bool is_named_like_blas(const char *path) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash : path;
  return strstr(name, "blas") || strstr(name, "blis") || strstr(name, "mkl");
}

static int copy_path(struct dl_phdr_info *library, size_t size, void *context) {
  (void)size;
  listing *l = context;
  const char *path = library->dlpi_name ? library->dlpi_name : "";
  if (l->needs_name && !is_named_like_blas(path)) return 0;
  if (l->to_skip-- > 0) return 0;
  snprintf(l->path, sizeof l->path, "%s", path);
  return 1;
}

/* Whether there are so many libraries. The handle may be NULL even then. Opening one while they are being listed could
 * deadlock with another thread's dlopen. */
static bool open_library(int position, bool needs_name, void **out_handle) {
  listing l = {.to_skip = position, .needs_name = needs_name};
  if (!dl_iterate_phdr(copy_path, &l)) return false;
  *out_handle = l.path[0] ? dlopen(l.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  return true;
}

static bool is_ours(void *library) { return dlsym(library, "tenon_blas_version") != NULL; }

/* These pass calls on, and might pass them back. What they would choose is loaded too, and is found by itself. */
static bool is_dispatcher(void *library) {
  return is_ours(library) || dlsym(library, "lbt_forward") || dlsym(library, "flexiblas_switch");
}

/* If this library is in the global scope, one that is ahead of it may be a wrapper that has just called it. */
static void *search(tn_blas_peer *peer, bool is_ahead, bool needs_name) {
  void *library, *function = NULL;
  for (int position = 0; !function && open_library(position, needs_name, &library); position++) {
    if (!library) continue;
    if (is_ahead) is_ahead = !is_ours(library);
    if (!is_ahead) function = dlsym(library, peer->name);
    if (function && is_dispatcher(library)) function = NULL;
    if (function) peer->is_reference = dlsym(library, "sdotsub_") != NULL; /* glue that only Netlib's CBLAS has */
    if (!function) dlclose(library);                                       /* or else it must stay loaded */
  }
  return function;
}

void tn_blas_find_peer(tn_blas_peer *peer) {
  void *program = dlopen(NULL, RTLD_LAZY); /* whose handle sees the whole global scope */
  bool is_global = program && is_ours(program);
  if (program) dlclose(program);
  void *function = search(peer, is_global, true);
  peer->function = function ? function : search(peer, is_global, false);
  dlerror();
}
