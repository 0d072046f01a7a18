#include "device/stores.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/file.h"
#include "base/os/pool.h"
#include "base/os/system.h"
#include "base/os/thread.h"

/* What spilling leaves for everything else on the machine. */
static int64_t margin_bytes(int64_t total_bytes) { return tn_min(total_bytes / 16, (int64_t)4 << 30); }

/* ---- The host's memory ---- */

enum { PAGE_BYTES = 4096, TOUCH_TASK_BYTES = 2 << 20 };

typedef struct {
  tn_device base;
  tn_pool *pool;
  tn_trace *trace;
} host_store;

typedef struct {
  char *pages;
  int64_t size_bytes;
} mapping;

static void touch_pages(void *context, int64_t task, int worker) {
  (void)worker;
  const mapping *m = context;
  int64_t end = tn_min((task + 1) * TOUCH_TASK_BYTES, m->size_bytes);
  for (int64_t at = task * TOUCH_TASK_BYTES; at < end; at += PAGE_BYTES) m->pages[at] = 0;
}

/* Touching the pages at once lets every core share the cost, and lets the next region see what is really left. */
static tn_status map_region(tn_device *device, int64_t size_bytes, tn_error *err, tn_region **out_region) {
  host_store *store = (host_store *)device;
  int64_t began_ns = tn_now_ns();
  void *pages;
  TN_TRY(tn_system_map(size_bytes, margin_bytes(device->total_bytes), err, &pages));
  tn_pool_run(store->pool, tn_ceil_div(size_bytes, TOUCH_TASK_BYTES), touch_pages, &(mapping){pages, size_bytes});
  tn_trace_add(store->trace, (tn_trace_event){"memory", "first touch", began_ns, .size_bytes = size_bytes});
  *out_region = pages;
  return TN_OK;
}

static void unmap_region(tn_device *device, tn_region *region, int64_t size_bytes) {
  (void)device;
  tn_system_unmap(region, size_bytes);
}

static void close_host_store(tn_device *device) {
  tn_pool_destroy(((host_store *)device)->pool);
  free(device);
}

tn_status tn_host_store_open(const tn_settings *settings, tn_trace *trace, tn_error *err, tn_device **out_store) {
  static const tn_device_ops ops = {
      .destroy = close_host_store, .allocate_region = map_region, .free_region = unmap_region};
  host_store *store = malloc(sizeof *store);
  if (!store) return TN_FAIL_HOST_MEMORY(err);
  int64_t total_bytes = tn_system_read_memory().total_bytes;
  *store = (host_store){.base = {.ops = &ops,
                                 .settings = settings,
                                 .backend = TN_BACKEND_CPU,
                                 .target.max_region_bytes = total_bytes,
                                 .name = "host memory",
                                 .total_bytes = total_bytes},
                        .trace = trace};
  tn_status status = tn_pool_create(settings->threads, err, &store->pool);
  if (status != TN_OK) free(store);
  *out_store = status == TN_OK ? &store->base : NULL;
  return status;
}

/* ---- A folder ---- */

#define FILE_BYTES ((int64_t)1 << 50) /* more than any disk, and only a range of offsets */

typedef struct {
  tn_device base;
  int file;
} disk_store;

static int file_of(tn_device *device) { return ((disk_store *)device)->file; }

static tn_status lend_file(tn_device *device, int64_t size_bytes, tn_error *err, tn_region **out_region) {
  (void)size_bytes, (void)err;
  *out_region = (tn_region *)device;
  return TN_OK;
}

static void keep_file(tn_device *device, tn_region *region, int64_t size_bytes) {
  (void)device, (void)region, (void)size_bytes;
}

static tn_status check_space(tn_device *device, int64_t size_bytes, tn_error *err) {
  struct statvfs disk;
  if (fstatvfs(file_of(device), &disk) != 0 || disk.f_blocks == 0) return TN_OK; /* then the write will tell */
  int64_t free_bytes = (int64_t)(disk.f_bavail * disk.f_frsize);
  if (size_bytes <= free_bytes - margin_bytes((int64_t)(disk.f_blocks * disk.f_frsize)) / 4) return TN_OK;
  return TN_FAIL(err, TN_RESOURCE_EXHAUSTED, "its disk has only %s free", tn_size_format(free_bytes).text);
}

static tn_status write_file(tn_device *device, tn_span to, const void *from, int64_t size_bytes, tn_error *err) {
  TN_TRY(check_space(device, size_bytes, err));
  for (int64_t done = 0; done < size_bytes;) {
    ssize_t count =
        pwrite(file_of(device), (const char *)from + done, (size_t)(size_bytes - done), to.offset_bytes + done);
    if (count < 0 && errno != EINTR) return TN_FAIL(err, TN_RESOURCE_EXHAUSTED, "a write failed: %s", strerror(errno));
    done += tn_max(count, 0);
  }
  return TN_OK;
}

static tn_status read_file(tn_device *device, void *to, tn_span from, int64_t size_bytes, tn_error *err) {
  for (int64_t done = 0; done < size_bytes;) {
    ssize_t count = pread(file_of(device), (char *)to + done, (size_t)(size_bytes - done), from.offset_bytes + done);
    if (count == 0 || (count < 0 && errno != EINTR)) {
      return TN_FAIL(err, TN_INTERNAL, "cannot read back what was spilled to %.500s: %s", device->settings->spill_dir,
                     count == 0 ? "the file is cut short" : strerror(errno));
    }
    done += tn_max(count, 0);
  }
  return TN_OK;
}

/* A file system without holes keeps the space for the next bytes that are spilled. */
void tn_disk_store_forget(tn_device *store, tn_span span, int64_t size_bytes) {
  fallocate(file_of(store), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, span.offset_bytes, size_bytes);
}

static void close_disk_store(tn_device *device) {
  close(file_of(device));
  free(device);
}

static tn_status create_nameless_file(const char *folder, tn_error *err, int *out_file) {
  TN_TRY(tn_folder_create(folder, 0700, err));
  char path[TN_SETTING_BYTES + 32];
  snprintf(path, sizeof path, "%s/tenon-spill-XXXXXX", folder);
  *out_file = mkostemp(path, O_CLOEXEC);
  if (*out_file < 0) return TN_FAIL(err, TN_INVALID_ARGUMENT, "cannot write in %.500s: %s", folder, strerror(errno));
  unlink(path);
  return TN_OK;
}

tn_status tn_disk_store_open(const tn_settings *settings, tn_error *err, tn_device **out_store) {
  static const tn_device_ops ops = {.destroy = close_disk_store,
                                    .allocate_region = lend_file,
                                    .free_region = keep_file,
                                    .read_at_rest = read_file,
                                    .write_at_rest = write_file};
  disk_store *store = malloc(sizeof *store);
  if (!store) return TN_FAIL_HOST_MEMORY(err);
  store->base = (tn_device){.ops = &ops,
                            .settings = settings,
                            .target.max_region_bytes = FILE_BYTES,
                            .name = "disk",
                            .total_bytes = FILE_BYTES};
  if (create_nameless_file(settings->spill_dir, err, &store->file) == TN_OK) {
    *out_store = &store->base;
    return TN_OK;
  }
  free(store);
  tn_error_prefix(err, "TENON_SPILL_DIR: ");
  return err->status = TN_INVALID_ARGUMENT;
}
