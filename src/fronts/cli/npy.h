/* NumPy's .npy files: format versions 1 to 3, in either byte order and either element order.
 *
 * An element type that NumPy lacks, such as bf16, travels as void or unsigned elements of its width in memory. */
#ifndef TN_FRONTS_CLI_NPY_H
#define TN_FRONTS_CLI_NPY_H

#include "base/os/file.h"
#include "graph/type.h"

typedef struct {
  char kind; /* NumPy's letter: b, i, u, f, c or V */
  int element_bytes;
  int rank;
  int64_t extents[TN_MAX_INPUT_RANK];
  int64_t stride_bytes[TN_MAX_INPUT_RANK];
  const void *data; /* in the host's byte order, inside the file's bytes */
} tn_npy;

/* `file` is followed by a zero byte, as tn_file_read leaves it. Its elements are swapped in place if need be. */
TN_MUST_USE tn_status tn_npy_parse(tn_bytes file, tn_error *err, tn_npy *out_array);

/* Fails, and says what it has and what it should, unless the array can stand for a tensor of this type. */
TN_MUST_USE tn_status tn_npy_check_type(const tn_npy *array, tn_type type, tn_error *err);

/* `data` is row-major. */
TN_MUST_USE tn_status tn_npy_write(const char *path, tn_type type, const void *data, tn_error *err);

#endif
