/* Whole files, read and written at once. Errors name the path and the system's reason. Thread-safe. */
#ifndef TN_BASE_OS_FILE_H
#define TN_BASE_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

enum { TN_PATH_BYTES = 4096 };

/* A heap block, whose owner frees `at`. */
typedef struct {
  char *at;
  size_t size_bytes;
} tn_bytes;

/* Reads pipes too. A zero byte follows the contents, uncounted. A missing file is TN_NOT_FOUND. */
TN_MUST_USE tn_status tn_file_read(const char *path, tn_error *err, tn_bytes *out_contents);

/* Text as any editor saves it, and followed by a zero byte, becomes a string with no byte order mark, in which \n ends
 * each line. That happens in place. Fails unless it is UTF-8 or a like encoding; zeros may pad its end. */
TN_MUST_USE tn_status tn_bytes_to_text(tn_bytes contents, tn_error *err, char **out_text);

typedef struct {
  const void *at;
  size_t size_bytes;
} tn_file_part;

/* Replaces the file with the parts, one after another. Readers see the old file or all of the new one. */
TN_MUST_USE tn_status tn_file_write(const char *path, const tn_file_part *parts, size_t part_count, tn_error *err);

/* A writer that is killed leaves a draft, whose name is the file's and then such an ending. */
bool tn_file_is_draft_ending(const char *ending);

/* Makes the folder and any missing parents, with these permissions less the umask. */
TN_MUST_USE tn_status tn_folder_create(const char *path, unsigned mode, tn_error *err);

#endif
