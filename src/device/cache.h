/* Compiled kernels on disk, under the settings' cache folder, shared by any number of threads and processes.
 *
 * The cache never fails: an entry that is missing or damaged is a miss, and one that cannot be written is only logged.
 */
#ifndef TN_DEVICE_CACHE_H
#define TN_DEVICE_CACHE_H

#include "base/os/file.h"
#include "base/settings.h"
#include "base/sha256.h"

/* Entries are spread over shards by the first byte of their key, and each shard keeps to its share of 1 GiB. */
enum { TN_CACHE_SHARD_BYTES = 4 << 20 };

/* `toolchain` says all that decides what the source compiles to: the compiler, its version, flags and target. */
tn_digest tn_cache_key(const char *toolchain, const char *source);

/* A zero byte follows the binary, uncounted. */
bool tn_cache_read(const tn_settings *settings, const tn_digest *key, tn_bytes *out_binary);

/* Makes room by dropping the entries that have gone unread the longest. */
void tn_cache_write(const tn_settings *settings, const tn_digest *key, const void *binary, size_t size_bytes);

/* An entry's form, for files that are kept elsewhere: the binary, and then a checksum of key and binary. These two do
 * fail. A file that cannot be read is TN_NOT_FOUND, and a damaged one TN_INVALID_ARGUMENT. */
TN_MUST_USE tn_status tn_cache_read_sealed(const char *path, const tn_digest *key, tn_error *err, tn_bytes *out_binary);
TN_MUST_USE tn_status tn_cache_write_sealed(const char *path, const tn_digest *key, const void *binary,
                                            size_t size_bytes, tn_error *err);

#endif
