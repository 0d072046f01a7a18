/* Stands in for an old release of the real rocBLAS: it keeps a stream and a pointer mode, in handles of its own. */
#include <stdlib.h>

#include "card.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum { SUCCESS, INVALID_HANDLE, MARK = 12345 };

typedef struct {
  int64_t mark;
  void *stream;
  int pointer_mode;
} handle;

DOUBLE_EXPORT void rocblas_abort(void) { abort(); }

DOUBLE_EXPORT int rocblas_create_handle(handle **out_handle) {
  *out_handle = calloc(1, sizeof(handle));
  if (*out_handle) (*out_handle)->mark = MARK;
  return *out_handle ? SUCCESS : INVALID_HANDLE;
}

#define ON_HANDLE(name, action, ...)                        \
  DOUBLE_EXPORT int rocblas_##name(handle *h __VA_ARGS__) { \
    if (h->mark != MARK) return INVALID_HANDLE;             \
    action;                                                 \
    return SUCCESS;                                         \
  }

ON_HANDLE(destroy_handle, free(h), )
ON_HANDLE(set_stream, h->stream = stream, , void *stream)
ON_HANDLE(get_stream, *stream = h->stream, , void **stream)
ON_HANDLE(set_pointer_mode, h->pointer_mode = mode, , int mode)
ON_HANDLE(get_pointer_mode, *mode = h->pointer_mode, , int *mode)
