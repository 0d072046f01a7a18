/* Handles and their settings, and the library's own strings.
 *
 * When we are preloaded, the routines that we lack reach the real rocBLAS, which looks inside the handle. So if that
 * library is in the process, it makes every handle and keeps every setting, and we only ask it for them. Otherwise the
 * handles are our own. Each is known by its first word, since the real library may be loaded after we have made some.
 */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "fronts/rocblas/call.h"

enum { DEVICE_POINTERS = 1, ATOMICS_ALLOWED = 1, XF32_MATH = 1 };

static const char version[] = "4.4.0.tenon-" TN_VERSION; /* programs parse the numbers, which are those of ROCm 6.4 */

struct rocblas_handle {
  const char *mark; /* the address of `version` */
  void *stream;
  int pointer_mode, atomics_mode, math_mode;
  bool is_size_query;
};

/* The functions that take a handle, which the real library serves for its own. */
#define HANDLE_FUNCTIONS(X)                                                            \
  X(rocblas_status, rocblas_create_handle, (rocblas_handle *))                         \
  X(rocblas_status, rocblas_destroy_handle, (rocblas_handle))                          \
  X(rocblas_status, rocblas_set_stream, (rocblas_handle, void *))                      \
  X(rocblas_status, rocblas_get_stream, (rocblas_handle, void **))                     \
  X(rocblas_status, rocblas_set_pointer_mode, (rocblas_handle, int))                   \
  X(rocblas_status, rocblas_get_pointer_mode, (rocblas_handle, int *))                 \
  X(rocblas_status, rocblas_set_atomics_mode, (rocblas_handle, int))                   \
  X(rocblas_status, rocblas_get_atomics_mode, (rocblas_handle, int *))                 \
  X(rocblas_status, rocblas_set_math_mode, (rocblas_handle, int))                      \
  X(rocblas_status, rocblas_get_math_mode, (rocblas_handle, int *))                    \
  X(rocblas_status, rocblas_set_workspace, (rocblas_handle, void *, size_t))           \
  X(rocblas_status, rocblas_set_device_memory_size, (rocblas_handle, size_t))          \
  X(rocblas_status, rocblas_get_device_memory_size, (rocblas_handle, size_t *))        \
  X(rocblas_status, rocblas_start_device_memory_size_query, (rocblas_handle))          \
  X(rocblas_status, rocblas_stop_device_memory_size_query, (rocblas_handle, size_t *)) \
  X(bool, rocblas_is_device_memory_size_query, (rocblas_handle))

#define DECLARE(result, name, parameters) TN_API result name parameters;
#define FIELD(result, name, parameters) result(*name) parameters;
#define RESOLVE(result, name, parameters) real.name = (result(*) parameters)dlsym(library, #name);

HANDLE_FUNCTIONS(DECLARE)
TN_API const char *rocblas_status_to_string(rocblas_status status);
TN_API rocblas_status rocblas_get_version_string(char *text, size_t size_bytes);
TN_API rocblas_status rocblas_get_version_string_size(size_t *size_bytes);

/* ---- The real library ---- */

/* Constant once it is found. An old release lacks some of the functions. */
static struct { HANDLE_FUNCTIONS(FIELD) } real;
static atomic_bool is_real_found;

typedef struct {
  int skipped_count;
  char path[PATH_MAX];
} search;

static int note_candidate(struct dl_phdr_info *object, size_t size_bytes, void *context) {
  (void)size_bytes;
  search *s = context;
  const char *slash = strrchr(object->dlpi_name, '/'), *name = slash ? slash + 1 : object->dlpi_name;
  if (strstr(name, "librocblas") != name || s->skipped_count-- > 0) return 0;
  snprintf(s->path, sizeof s->path, "%s", object->dlpi_name);
  return 1;
}

/* RTLD_NEXT would miss a library that was opened for one module alone, as Python's are. We may go by the same name, but
 * we never abort. */
static void look_for_real(void) {
  search s;
  for (int position = 0; !is_real_found; position++) {
    s.skipped_count = position;
    if (!dl_iterate_phdr(note_candidate, &s)) return;
    void *library = dlopen(s.path, RTLD_LAZY | RTLD_NOLOAD);
    if (library && dlsym(library, "rocblas_abort")) {
      HANDLE_FUNCTIONS(RESOLVE)
      is_real_found = true;
    } else if (library) {
      dlclose(library);
    }
  }
}

static bool has_real(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (is_real_found) return true;
  pthread_mutex_lock(&lock);
  look_for_real();
  pthread_mutex_unlock(&lock);
  return is_real_found;
}

static bool is_ours(rocblas_handle handle) { return handle && handle->mark == version; }
static bool is_real(rocblas_handle handle) { return handle && !is_ours(handle) && has_real(); }

/* Returns from `function` unless `handle` is ours. */
#define FORWARD(function, ...)                                                                               \
  do {                                                                                                       \
    if (is_real(handle)) return real.function ? real.function(__VA_ARGS__) : rocblas_status_not_implemented; \
    if (!is_ours(handle)) return rocblas_status_invalid_handle;                                              \
  } while (0)

/* ---- Handles ---- */

rocblas_status rocblas_create_handle(rocblas_handle *out_handle) {
  if (!out_handle) return rocblas_status_invalid_handle;
  if (has_real()) return real.rocblas_create_handle(out_handle);
  *out_handle = malloc(sizeof **out_handle);
  if (!*out_handle) return rocblas_status_memory_error;
  **out_handle = (struct rocblas_handle){.mark = version, .atomics_mode = ATOMICS_ALLOWED};
  return rocblas_status_success;
}

rocblas_status rocblas_destroy_handle(rocblas_handle handle) {
  FORWARD(rocblas_destroy_handle, handle);
  free(handle);
  return rocblas_status_success;
}

#define SETTING(type, name)                                                   \
  rocblas_status rocblas_set_##name(rocblas_handle handle, type value) {      \
    FORWARD(rocblas_set_##name, handle, value);                               \
    handle->name = value;                                                     \
    return rocblas_status_success;                                            \
  }                                                                           \
  rocblas_status rocblas_get_##name(rocblas_handle handle, type *out_value) { \
    FORWARD(rocblas_get_##name, handle, out_value);                           \
    if (!out_value) return rocblas_status_invalid_pointer;                    \
    *out_value = handle->name;                                                \
    return rocblas_status_success;                                            \
  }

SETTING(void *, stream)
SETTING(int, pointer_mode)
SETTING(int, atomics_mode)
SETTING(int, math_mode)

rocblas_status tn_rocblas_enter(tn_rocblas_call *call, tn_rocblas_routine *routine) {
  int pointer_mode, math_mode;
  TN_ROCBLAS_TRY(rocblas_get_stream(call->handle, &call->stream));
  TN_ROCBLAS_TRY(rocblas_get_pointer_mode(call->handle, &pointer_mode));
  if (rocblas_is_device_memory_size_query(call->handle)) return rocblas_status_size_unchanged;
  call->has_device_scalars = pointer_mode == DEVICE_POINTERS;
  call->allows_tf32 =
      rocblas_get_math_mode(call->handle, &math_mode) == rocblas_status_success && math_mode == XF32_MATH;
  return routine(call);
}

/* ---- Workspaces. Our temporaries come from our own pool, so we need none. ---- */

rocblas_status rocblas_set_workspace(rocblas_handle handle, void *memory, size_t size_bytes) {
  FORWARD(rocblas_set_workspace, handle, memory, size_bytes);
  return rocblas_status_success;
}

rocblas_status rocblas_set_device_memory_size(rocblas_handle handle, size_t size_bytes) {
  FORWARD(rocblas_set_device_memory_size, handle, size_bytes);
  return rocblas_status_success;
}

rocblas_status rocblas_get_device_memory_size(rocblas_handle handle, size_t *out_size_bytes) {
  FORWARD(rocblas_get_device_memory_size, handle, out_size_bytes);
  if (!out_size_bytes) return rocblas_status_invalid_pointer;
  *out_size_bytes = 0;
  return rocblas_status_success;
}

rocblas_status rocblas_start_device_memory_size_query(rocblas_handle handle) {
  FORWARD(rocblas_start_device_memory_size_query, handle);
  if (handle->is_size_query) return rocblas_status_size_query_mismatch;
  handle->is_size_query = true;
  return rocblas_status_success;
}

rocblas_status rocblas_stop_device_memory_size_query(rocblas_handle handle, size_t *out_size_bytes) {
  FORWARD(rocblas_stop_device_memory_size_query, handle, out_size_bytes);
  if (!handle->is_size_query) return rocblas_status_size_query_mismatch;
  TN_ROCBLAS_TRY(rocblas_get_device_memory_size(handle, out_size_bytes));
  handle->is_size_query = false;
  return rocblas_status_success;
}

bool rocblas_is_device_memory_size_query(rocblas_handle handle) {
  if (!is_real(handle)) return is_ours(handle) && handle->is_size_query;
  return real.rocblas_is_device_memory_size_query && real.rocblas_is_device_memory_size_query(handle);
}

/* ---- Strings ---- */

#define STATUS_NAME(name) "rocblas_status_" #name,

const char *rocblas_status_to_string(rocblas_status status) {
  static const char *const names[] = {TN_ROCBLAS_STATUSES(STATUS_NAME)};
  return (size_t)status < TN_COUNT_OF(names) ? names[status] : "<undefined rocblas_status value>";
}

rocblas_status rocblas_get_version_string(char *text, size_t size_bytes) {
  if (!text) return rocblas_status_invalid_pointer;
  if (size_bytes < sizeof version) return rocblas_status_invalid_size;
  memcpy(text, version, sizeof version);
  return rocblas_status_success;
}

rocblas_status rocblas_get_version_string_size(size_t *size_bytes) {
  if (!size_bytes) return rocblas_status_invalid_pointer;
  *size_bytes = sizeof version;
  return rocblas_status_success;
}
