/* Kernels that `tenon compile` made ahead of time, with which a cache folder serves a machine that has no compiler.
 *
 *     FOLDER/TARGET/units       the number of units that they were generated for, in decimal
 *     FOLDER/TARGET/KEY.hsaco   or .cubin: a code object, sealed as the cache's entries are
 *
 * The key is of the source alone. A source depends on the number of units, which is why a device with no compiler
 * generates for the folder's number and not for its own. Nothing here is ever evicted. */
#ifndef TN_GPU_DRIVERS_PRECOMPILED_H
#define TN_GPU_DRIVERS_PRECOMPILED_H

#include "base/os/file.h"
#include "base/settings.h"
#include "base/sha256.h"
#include "kernel/target.h"

enum { TN_MAX_UNITS = 1 << 16 };

/* One target's kernels. */
typedef struct {
  char path[TN_SETTING_BYTES + 64];
  const char *extension;
  int unit_count;
} tn_precompiled;

/* Finds those that the card can run: its own, or those for its name with fewer features. */
bool tn_precompiled_find(const char *folder, const tn_target *card, tn_precompiled *out_kernels);

/* Opens the target's own, to add to them. They keep their number of units, and new ones take the target's. */
TN_MUST_USE tn_status tn_precompiled_create(const char *folder, const tn_target *target, tn_error *err,
                                            tn_precompiled *out_kernels);

/* Thread-safe. A damaged kernel is as good as none. */
bool tn_precompiled_read(const tn_precompiled *kernels, const char *source, tn_bytes *out_binary);
TN_MUST_USE tn_status tn_precompiled_write(const tn_precompiled *kernels, const char *source, tn_bytes binary,
                                           tn_error *err);

/* Where the source's code object goes. Returns its key. */
tn_digest tn_precompiled_locate(const tn_precompiled *kernels, const char *source, char out_path[TN_PATH_BYTES]);

#endif
