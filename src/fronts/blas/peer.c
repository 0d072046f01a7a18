/* Finds the BLAS that stands behind this one. RTLD_NEXT is not enough: Python and Julia load theirs outside the global
 * scope. So every loaded library is asked, in the order of loading. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

#include "base/os/file.h"
#include "fronts/blas/blas.h"

/* Marks this library, and any other copy of it. */
TN_API extern const char tenon_blas_version[];
const char tenon_blas_version[] = TN_VERSION;

typedef struct {
  int to_skip;
  char path[TN_PATH_BYTES];
} listing;

static int copy_path(struct dl_phdr_info *library, size_t size, void *context) {
  (void)size;
  listing *l = context;
  if (l->to_skip-- > 0) return 0;
  snprintf(l->path, sizeof l->path, "%s", library->dlpi_name ? library->dlpi_name : "");
  return 1;
}

/* Whether there are so many libraries. The handle may be NULL even then. Opening one while they are being listed could
 * deadlock with another thread's dlopen. */
static bool open_library(int position, void **out_handle) {
  listing l = {.to_skip = position};
  if (!dl_iterate_phdr(copy_path, &l)) return false;
  *out_handle = dlopen(position == 0 ? NULL : l.path, RTLD_LAZY | RTLD_NOLOAD);
  return true;
}

static bool is_ours(void *library) { return dlsym(library, "tenon_blas_version") != NULL; }

/* These pass calls on, and might pass them back. What they would choose is loaded too, and is found by itself. */
static bool is_dispatcher(void *library) {
  return is_ours(library) || dlsym(library, "lbt_forward") || dlsym(library, "flexiblas_switch");
}

void tn_blas_find_peer(tn_blas_peer *peer) {
  bool is_ahead = false; /* of this library in the global scope, and so perhaps a wrapper that has just called it */
  void *library, *function = NULL;
  for (int position = 0; !function && open_library(position, &library); position++) {
    if (!library) continue;
    if (position == 0) is_ahead = is_ours(library); /* the program's handle sees the whole global scope */
    if (position > 0 && is_ahead) is_ahead = !is_ours(library);
    if (!is_ahead) function = dlsym(library, peer->name);
    if (function && is_dispatcher(library)) function = NULL;
    if (function) peer->is_reference = dlsym(library, "sdotsub_") != NULL; /* glue that only Netlib's CBLAS has */
    if (!function) dlclose(library);                                       /* or else it must stay loaded */
  }
  dlerror();
  peer->function = function;
}
