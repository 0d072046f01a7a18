/* Where a vendor's library is installed, found without loading it if that can be helped. Thread-safe. */
#ifndef TN_GPU_DRIVERS_VENDOR_SEARCH_H
#define TN_GPU_DRIVERS_VENDOR_SEARCH_H

#include <stdbool.h>
#include <stdint.h>

#include "base/os/file.h"

enum { TN_MAX_LIBRARY_NAMES = 3 };

/* All but the first name may be NULL. */
typedef struct {
  const char *names[TN_MAX_LIBRARY_NAMES]; /* such as libnvrtc.so.13; within one folder the first that exists wins */
  const char *root_variables[2];           /* which may name a toolkit's folder */
  const char *default_root;
  const char *wheel_folder; /* among Python's packages; it may have wildcards */
} tn_vendor_search;

typedef struct {
  char path[TN_PATH_BYTES];
  char version[48];              /* what follows ".so." in its name, once links are followed */
  int64_t size_bytes, changed_s; /* which tell one build from another */
} tn_vendor_library;

/* Looks on LD_LIBRARY_PATH, under the variables' roots, among Python's packages, in conda's environment, under the
 * default root and then wherever the loader does. */
bool tn_vendor_find(const tn_vendor_search *wanted, tn_vendor_library *out_library);

/* These look only among what the process has loaded, and only in a neighbour's folder. */
bool tn_vendor_find_loaded(const tn_vendor_search *wanted, tn_vendor_library *out_library);
bool tn_vendor_find_beside(const tn_vendor_search *wanted, const tn_vendor_library *neighbour,
                           tn_vendor_library *out_library);

#endif
