#include "base/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/thread.h"

static tn_status fail(tn_error *err, const char *action, const char *path, int reason) {
  tn_status status = TN_FAILED_PRECONDITION;
  if (reason == ENOENT || reason == ENOTDIR) status = TN_NOT_FOUND;
  if (reason == ENOMEM || reason == ENOSPC || reason == EDQUOT) status = TN_RESOURCE_EXHAUSTED;
  return TN_FAIL(err, status, "cannot %s %s: %s", action, path, strerror(reason));
}

/* Sets errno on failure. The size that the system reports is only a hint, since pipes and /proc report none. */
static bool read_all(int file, tn_bytes *contents) {
  struct stat about;
  size_t hint_bytes = fstat(file, &about) == 0 && about.st_size > 0 ? (size_t)about.st_size : 0;
  for (size_t capacity = 0;;) {
    if (contents->size_bytes == capacity) {
      capacity = capacity == 0 ? hint_bytes + 1024 : 2 * capacity;
      char *larger = realloc(contents->at, capacity);
      if (!larger) return false;
      contents->at = larger;
    }
    ssize_t count = read(file, contents->at + contents->size_bytes, capacity - contents->size_bytes);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) contents->size_bytes += (size_t)count;
  }
  contents->at[contents->size_bytes] = '\0';
  return true;
}

tn_status tn_file_read(const char *path, tn_error *err, tn_bytes *out_contents) {
  *out_contents = (tn_bytes){0};
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return fail(err, "read", path, errno);
  tn_bytes contents = {0};
  bool whole = read_all(file, &contents);
  int reason = errno;
  close(file);
  if (!whole) {
    free(contents.at);
    return fail(err, "read", path, reason);
  }
  *out_contents = contents;
  return TN_OK;
}

static bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

tn_status tn_bytes_to_text(tn_bytes contents, tn_error *err, char **out_text) {
  static const char utf8_mark[] = "\xEF\xBB\xBF", no_break_space[] = "\xC2\xA0"; /* as web pages paste */
  char *text = contents.at;
  size_t length = strlen(text), padded_length = length;
  while (padded_length < contents.size_bytes && text[padded_length] == '\0') padded_length++;
  if (padded_length < contents.size_bytes) {
    bool is_wide = length < 2 || starts_with(text, "\xFF\xFE") || starts_with(text, "\xFE\xFF");
    if (is_wide) return TN_FAIL(err, TN_INVALID_ARGUMENT, "it seems to be UTF-16 or UTF-32; save it as UTF-8");
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "it is not text, since byte %zu is zero", length);
  }
  for (char *end = text; (end = strchr(end, '\r')); end++) {
    if (end[1] != '\n' && end[1] != '\r') *end = '\n';
  }
  for (char *space = text; (space = strstr(space, no_break_space));) memset(space, ' ', strlen(no_break_space));
  *out_text = starts_with(text, utf8_mark) ? text + strlen(utf8_mark) : text;
  return TN_OK;
}

/* Returns 0 or the system's reason. */
static int write_all(int file, tn_file_part part) {
  for (size_t done_bytes = 0; done_bytes < part.size_bytes;) {
    ssize_t count = write(file, (const char *)part.at + done_bytes, part.size_bytes - done_bytes);
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) done_bytes += (size_t)count;
  }
  return 0;
}

tn_status tn_file_write(const char *path, const tn_file_part *parts, size_t part_count, tn_error *err) {
  /* The time is in the name because containers that share a folder may share process numbers too. */
  static atomic_uint serial;
  char draft[TN_PATH_BYTES];
  int length = snprintf(draft, sizeof draft, "%s.%x-%x-%llx", path, (unsigned)getpid(), atomic_fetch_add(&serial, 1),
                        (unsigned long long)tn_now_ns());
  if (length >= (int)sizeof draft) return fail(err, "write", path, ENAMETOOLONG);
  int file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return fail(err, "write", path, errno);
  int reason = 0;
  for (size_t i = 0; i < part_count && reason == 0; i++) reason = write_all(file, parts[i]);
  if (close(file) != 0 && reason == 0) reason = errno;
  if (reason == 0 && rename(draft, path) != 0) reason = errno;
  if (reason == 0) return TN_OK;
  unlink(draft);
  return fail(err, "write", path, reason);
}

bool tn_file_is_draft_ending(const char *ending) {
  int length = 0;
  sscanf(ending, ".%*[0-9a-f]-%*[0-9a-f]-%*[0-9a-f]%n", &length);
  return length > 0 && ending[length] == '\0';
}

static bool is_folder(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

tn_status tn_folder_create(const char *path, unsigned mode, tn_error *err) {
  if (is_folder(path)) return TN_OK;
  char prefix[TN_PATH_BYTES];
  size_t length = strlen(path);
  if (length == 0 || length >= sizeof prefix) return fail(err, "make the folder", path, length ? ENAMETOOLONG : ENOENT);
  for (size_t end = 1; end <= length; end++) {
    if (end < length && path[end] != '/') continue;
    memcpy(prefix, path, end);
    prefix[end] = '\0';
    if (mkdir(prefix, mode) == 0) continue;
    int reason = errno;
    if (!is_folder(prefix)) return fail(err, "make the folder", prefix, reason);
  }
  return TN_OK;
}
