/* Folders for short-lived files, under TMPDIR. What a process leaves when it is killed, a later one removes. */
#ifndef TN_BASE_OS_SCRATCH_H
#define TN_BASE_OS_SCRATCH_H

#include <stdbool.h>
#include <sys/stat.h>

#include "base/os/file.h"

/* A new folder that only this user can enter. Thread-safe. */
TN_MUST_USE tn_status tn_scratch_create(tn_error *err, char out_path[TN_PATH_BYTES]);

/* With the files in it. */
void tn_scratch_remove(const char *path);

/* Whether a short-lived file or folder has lain unchanged for so long that its maker must be gone. */
bool tn_scratch_is_abandoned(const struct stat *about);

#endif
