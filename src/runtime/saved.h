/* The form in which executables are saved: a header, the compile options, and the program as it arrived. So loading one
 * compiles it again, for whatever device is there, and finds its kernels in the kernel cache. */
#ifndef TN_RUNTIME_SAVED_H
#define TN_RUNTIME_SAVED_H

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

/* Borrows both parts. */
typedef struct {
  const char *options; /* PJRT's compile options, which may be empty */
  size_t options_bytes;
  const char *program; /* StableHLO text or bytecode */
  size_t program_bytes;
} tn_saved;

size_t tn_saved_bytes(tn_saved saved);

/* Fills tn_saved_bytes of `out_bytes`, and yields the copies of the parts that are there. */
tn_saved tn_saved_write(tn_saved saved, void *out_bytes);

/* Whether the bytes start as those of any release do. */
bool tn_is_saved(const void *bytes, size_t size_bytes);

/* Finds the parts within `bytes`, without looking into them. */
TN_MUST_USE tn_status tn_saved_read(const void *bytes, size_t size_bytes, tn_error *err, tn_saved *out_saved);

#endif
