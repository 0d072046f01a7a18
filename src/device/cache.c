/* An entry is the file kernels/XX/KEY, in hexadecimal, which holds the binary and then a checksum of key and binary.
 * It appears by rename, so nobody locks anything, and its time of change is its time of last use. Bounding each shard
 * alone means that a write looks at only a small part of the cache. */
#include "device/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/scratch.h"

enum { KEY_CHARS = 2 * sizeof(tn_digest), DISK_BLOCK_BYTES = 4096 };

typedef struct {
  char shard[TN_SETTING_BYTES + 16];
  char name[KEY_CHARS + 1];
  char path[TN_SETTING_BYTES + 32 + KEY_CHARS];
} location;

static void locate(const tn_settings *settings, const tn_digest *key, location *out) {
  for (size_t i = 0; i < sizeof key->bytes; i++) snprintf(out->name + 2 * i, 3, "%02x", key->bytes[i]);
  snprintf(out->shard, sizeof out->shard, "%s/kernels/%.2s", settings->cache_dir, out->name);
  snprintf(out->path, sizeof out->path, "%s/kernels/%.2s/%s", settings->cache_dir, out->name, out->name);
}

static tn_digest digest_of_both(const void *first, size_t first_bytes, const void *second, size_t second_bytes) {
  tn_sha256 hash = tn_sha256_start();
  tn_sha256_add(&hash, first, first_bytes);
  tn_sha256_add(&hash, second, second_bytes);
  return tn_sha256_finish(&hash);
}

tn_digest tn_cache_key(const char *toolchain, const char *source) {
  return digest_of_both(toolchain, strlen(toolchain) + 1, source, strlen(source));
}

static bool is_intact(const tn_digest *key, tn_bytes entry) {
  if (entry.size_bytes < sizeof(tn_digest)) return false;
  size_t binary_bytes = entry.size_bytes - sizeof(tn_digest);
  tn_digest checksum = digest_of_both(key, sizeof *key, entry.at, binary_bytes);
  return memcmp(checksum.bytes, entry.at + binary_bytes, sizeof checksum.bytes) == 0;
}

tn_status tn_cache_read_sealed(const char *path, const tn_digest *key, tn_error *err, tn_bytes *out_binary) {
  *out_binary = (tn_bytes){0};
  tn_bytes entry;
  if (tn_file_read(path, err, &entry) != TN_OK) return err->status = TN_NOT_FOUND;
  if (!is_intact(key, entry)) {
    free(entry.at);
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the cached kernel %.900s is damaged", path);
  }
  entry.size_bytes -= sizeof(tn_digest);
  entry.at[entry.size_bytes] = '\0';
  *out_binary = entry;
  return TN_OK;
}

tn_status tn_cache_write_sealed(const char *path, const tn_digest *key, const void *binary, size_t size_bytes,
                                tn_error *err) {
  tn_digest checksum = digest_of_both(key, sizeof *key, binary, size_bytes);
  const tn_file_part parts[] = {{binary, size_bytes}, {&checksum, sizeof checksum}};
  return tn_file_write(path, parts, TN_COUNT_OF(parts), err);
}

bool tn_cache_read(const tn_settings *settings, const tn_digest *key, tn_bytes *out_binary) {
  *out_binary = (tn_bytes){0};
  if (settings->cache_dir[0] == '\0') return false;
  location where;
  locate(settings, key, &where);
  tn_error err;
  tn_status status = tn_cache_read_sealed(where.path, key, &err, out_binary);
  if (status == TN_INVALID_ARGUMENT) tn_log(settings, TN_LOG_INFO, "%s, and will be compiled again", err.message);
  if (status == TN_OK) utimensat(AT_FDCWD, where.path, NULL, 0);
  return status == TN_OK;
}

static bool is_earlier(struct timespec a, struct timespec b) {
  return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

/* Whether it is an entry, and not a draft or somebody else's file. A draft that a killed writer left is removed. */
static bool inspect(DIR *shard, const char *name, struct stat *out_about) {
  if (strspn(name, "0123456789abcdef") != KEY_CHARS) return false;
  if (fstatat(dirfd(shard), name, out_about, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(out_about->st_mode)) return false;
  if (tn_file_is_draft_ending(name + KEY_CHARS) && tn_scratch_is_abandoned(out_about)) unlinkat(dirfd(shard), name, 0);
  return name[KEY_CHARS] == '\0';
}

/* Drops the oldest entry but `kept` if the shard is over its bound. Another process may drop the same one first. */
static bool drop_oldest(DIR *shard, const char *kept) {
  char oldest[NAME_MAX + 1] = "";
  struct timespec oldest_time = {0};
  int64_t total_bytes = 0;
  rewinddir(shard);
  for (const struct dirent *file; (file = readdir(shard));) {
    struct stat about;
    if (!inspect(shard, file->d_name, &about)) continue;
    total_bytes += tn_round_up(about.st_size, DISK_BLOCK_BYTES);
    if (strcmp(file->d_name, kept) == 0 || (oldest[0] && !is_earlier(about.st_mtim, oldest_time))) continue;
    snprintf(oldest, sizeof oldest, "%s", file->d_name);
    oldest_time = about.st_mtim;
  }
  return total_bytes > TN_CACHE_SHARD_BYTES && oldest[0] && (unlinkat(dirfd(shard), oldest, 0) == 0 || errno == ENOENT);
}

static void trim(const location *written) {
  DIR *shard = opendir(written->shard);
  if (!shard) return;
  while (drop_oldest(shard, written->name)) continue;
  closedir(shard);
}

void tn_cache_write(const tn_settings *settings, const tn_digest *key, const void *binary, size_t size_bytes) {
  if (settings->cache_dir[0] == '\0') return;
  location where;
  locate(settings, key, &where);
  tn_error err;
  tn_status status = tn_folder_create(where.shard, 0700, &err); /* private, since what is in it gets run */
  if (status == TN_OK) status = tn_cache_write_sealed(where.path, key, binary, size_bytes, &err);
  trim(&where);
  if (status != TN_OK) {
    tn_log(settings, TN_LOG_INFO, "a kernel was not cached: %s; TENON_CACHE_DIR names another folder", err.message);
  }
}
