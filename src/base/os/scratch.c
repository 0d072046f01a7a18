#include "base/os/scratch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PREFIX "tenon-scratch-"
#define PATTERN PREFIX "XXXXXX"

enum { ABANDONED_SECONDS = 3600 };

bool tn_scratch_is_abandoned(const struct stat *about) { return about->st_mtime < time(NULL) - ABANDONED_SECONDS; }

/* Anyone may write to the parent, so no link is followed. */
static void remove_at(int parent, const char *name) {
  int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0) return;
  DIR *folder = fdopendir(descriptor);
  if (folder) {
    for (const struct dirent *file; (file = readdir(folder));) unlinkat(descriptor, file->d_name, 0);
    closedir(folder);
  } else {
    close(descriptor);
  }
  unlinkat(parent, name, AT_REMOVEDIR);
}

void tn_scratch_remove(const char *path) { remove_at(AT_FDCWD, path); }

static void remove_abandoned(const char *parent_path) {
  DIR *parent = opendir(parent_path);
  if (!parent) return;
  for (const struct dirent *file; (file = readdir(parent));) {
    struct stat about;
    bool is_ours = strlen(file->d_name) == strlen(PATTERN) && strncmp(file->d_name, PREFIX, strlen(PREFIX)) == 0 &&
                   fstatat(dirfd(parent), file->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0 && about.st_uid == geteuid();
    if (is_ours && tn_scratch_is_abandoned(&about)) remove_at(dirfd(parent), file->d_name);
  }
  closedir(parent);
}

tn_status tn_scratch_create(tn_error *err, char out_path[TN_PATH_BYTES]) {
  static atomic_flag has_looked = ATOMIC_FLAG_INIT;
  const char *parent = getenv("TMPDIR");
  if (!parent || parent[0] == '\0') parent = "/tmp";
  if (!atomic_flag_test_and_set(&has_looked)) remove_abandoned(parent);
  snprintf(out_path, TN_PATH_BYTES, "%s/" PATTERN, parent);
  if (mkdtemp(out_path)) return TN_OK;
  return TN_FAIL(err, TN_UNAVAILABLE, "cannot make a folder in %.800s: %s; TMPDIR names another", parent,
                 strerror(errno));
}
