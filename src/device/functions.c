/* An entry joins the table before it is built, and is built under a lock of its own. So threads that want the same
 * source at the same time compile it once, and nobody holds the table's lock while a compiler runs. */
#include "device/functions.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/pool.h"
#include "base/os/signals.h"
#include "base/os/thread.h"
#include "base/table.h"
#include "device/cache.h"

/* Each running compile holds tens of megabytes of host memory, which is why their number is bounded. */
enum { BUCKET_COUNT = 4096, MAX_COMPILE_THREADS = 32 };

typedef struct entry {
  tn_function function;
  pthread_mutex_t build_lock;
  uint64_t hash;
  char file_name[160]; /* of its dump */
  /* The table's lock guards the rest. */
  int64_t reference_count;
  uint64_t last_batch; /* the latest batch that set out to build it */
  struct entry *next_in_bucket;
  tn_link idle;
  char source[];
} entry;

struct tn_functions {
  const tn_toolchain *toolchain;
  pthread_mutex_t lock;
  entry *buckets[BUCKET_COUNT];
  tn_link idle; /* oldest first */
  int idle_count;
  uint64_t batch_count;
  char identity[];
};

/* ---- The table, with its lock held ---- */

/* Takes a reference to the source's entry, which is added if need be. NULL if memory runs out. */
static entry *acquire(tn_functions *table, const tn_code *code) {
  size_t size_bytes = strlen(code->source) + 1;
  uint64_t hash = tn_hash_bytes(0, code->source, size_bytes);
  entry **bucket = &table->buckets[hash % BUCKET_COUNT];
  for (entry *e = *bucket; e; e = e->next_in_bucket) {
    if (e->hash != hash || strcmp(e->source, code->source) != 0) continue;
    table->idle_count -= e->reference_count++ == 0;
    tn_link_remove(&e->idle);
    return e;
  }
  entry *added = malloc(sizeof *added + size_bytes);
  if (!added) return NULL;
  *added =
      (entry){.build_lock = PTHREAD_MUTEX_INITIALIZER, .hash = hash, .reference_count = 1, .next_in_bucket = *bucket};
  added->function.source_bytes = size_bytes;
  tn_link_init(&added->idle);
  tn_link_init(&added->function.backlog);
  snprintf(added->file_name, sizeof added->file_name, "%.120s_%08x.%s", code->name ? code->name : "kernel",
           (unsigned)hash, table->toolchain->extension);
  memcpy(added->source, code->source, size_bytes);
  return *bucket = added;
}

/* Gives a reference back. Returns the entry, if any, that left the table because of it. */
static entry *relinquish(tn_functions *table, entry *e) {
  if (--e->reference_count > 0) return NULL;
  entry *dropped = e;
  if (e->function.handle) {
    tn_list_append(&table->idle, &e->idle);
    if (++table->idle_count <= TN_MAX_IDLE_FUNCTIONS) return NULL;
    dropped = TN_MEMBER_OF(table->idle.next, entry, idle);
    tn_link_remove(&dropped->idle);
    table->idle_count--;
  }
  entry **link = &table->buckets[dropped->hash % BUCKET_COUNT];
  while (*link != dropped) link = &(*link)->next_in_bucket;
  *link = dropped->next_in_bucket;
  return dropped;
}

static void destroy_entry(tn_device *device, entry *e) {
  if (e->function.handle) device->functions->toolchain->release(device, e->function.handle);
  pthread_mutex_destroy(&e->build_lock);
  free(e);
}

/* ---- Building ---- */

/* Takes the binary. `out_refusal` is written only if the back end will not have it. */
static bool restore(tn_device *device, tn_bytes binary, tn_error *out_refusal, void **out_handle) {
  tn_status status = device->functions->toolchain->restore(device, binary, out_refusal, out_handle);
  free(binary.at);
  if (status != TN_OK) tn_log(device->settings, TN_LOG_INFO, "a cached kernel was refused: %s", out_refusal->message);
  return status == TN_OK;
}

static bool restore_from_disk(tn_device *device, const tn_digest *key, const char *source, tn_error *out_refusal,
                              void **out_handle) {
  const tn_toolchain *toolchain = device->functions->toolchain;
  tn_bytes binary;
  bool is_precompiled = toolchain->read_precompiled && toolchain->read_precompiled(device, source, &binary);
  if (is_precompiled && restore(device, binary, out_refusal, out_handle)) return true;
  return tn_cache_read(device->settings, key, &binary) && restore(device, binary, out_refusal, out_handle);
}

/* Takes the binary, which may be empty. */
static void cache_binary(tn_device *device, const entry *e, tn_bytes binary) {
  if (!binary.at) return;
  tn_digest key = tn_cache_key(device->functions->identity, e->source);
  tn_cache_write(device->settings, &key, binary.at, binary.size_bytes);
  free(binary.at);
}

static tn_status compile(tn_device *device, const entry *e, tn_error *err, void **out_handle) {
  tn_bytes binary = {0}, *wanted = device->settings->cache_dir[0] ? &binary : NULL;
  TN_TRY(device->functions->toolchain->compile(device, e->source, err, out_handle, wanted));
  cache_binary(device, e, binary);
  return TN_OK;
}

static void publish(tn_device *device, entry *e, void *handle, const char *how, int64_t start_ns) {
  e->function.handle = handle;
  tn_log(device->settings, TN_LOG_DEBUG, "%s %s in %.1f ms", how, e->file_name,
         (double)(tn_now_ns() - start_ns) * 1e-6);
}

static tn_status build_locked(tn_device *device, entry *e, bool may_compile, tn_error *err) {
  int64_t start_ns = tn_now_ns();
  tn_digest key = tn_cache_key(device->functions->identity, e->source);
  void *handle = NULL;
  tn_error refusal = {0};
  if (may_compile) tn_dump(device->settings, e->file_name, e->source);
  bool is_cached = restore_from_disk(device, &key, e->source, &refusal, &handle);
  if (!is_cached && !may_compile) return TN_OK;
  if (!is_cached && compile(device, e, err, &handle) != TN_OK) {
    if (err->status == TN_UNAVAILABLE && refusal.status != TN_OK) *err = refusal; /* no compiler could replace it */
    tn_error_prefix(err, "cannot build the kernel %s (TENON_DUMP=FOLDER saves it): ", e->file_name);
    return err->status;
  }
  publish(device, e, handle, is_cached ? "restored" : "compiled", start_ns);
  return TN_OK;
}

/* Holds the lock of each, and gives up those that it builds. Returns how many are left, or 0 after a failure. */
static size_t compile_some(tn_device *device, entry **entries, size_t count) {
  int64_t start_ns = tn_now_ns();
  const char *sources[TN_MAX_BUILT_TOGETHER];
  void *handles[TN_MAX_BUILT_TOGETHER] = {0};
  tn_bytes binaries[TN_MAX_BUILT_TOGETHER] = {0};
  for (size_t i = 0; i < count; i++) sources[i] = entries[i]->source;
  tn_error ignored;
  tn_status status =
      device->functions->toolchain->compile_together(device, sources, count, &ignored, handles, binaries);
  size_t left = 0;
  for (size_t i = 0; i < count; i++) {
    entry *e = entries[i];
    cache_binary(device, e, binaries[i]);
    if (handles[i]) publish(device, e, handles[i], "compiled", start_ns);
    if (handles[i] || status != TN_OK) {
      pthread_mutex_unlock(&e->build_lock);
    } else {
      entries[left++] = e;
    }
  }
  return left;
}

/* Whatever this leaves unbuilt is then built alone, which waits for another thread or says what is wrong. */
static void try_together(tn_device *device, tn_function *const *functions, size_t count) {
  entry *entries[TN_MAX_BUILT_TOGETHER];
  size_t left = 0;
  for (size_t i = 0; i < count; i++) {
    entry *e = (entry *)functions[i];
    if (pthread_mutex_trylock(&e->build_lock) != 0) continue;
    tn_dump(device->settings, e->file_name, e->source);
    tn_error ignored;
    if (!e->function.handle && build_locked(device, e, false, &ignored) == TN_OK && !e->function.handle) {
      entries[left++] = e;
    } else {
      pthread_mutex_unlock(&e->build_lock);
    }
  }
  while (left > 0) left = compile_some(device, entries, left);
}

tn_status tn_functions_build(tn_device *device, tn_function *const *functions, size_t count, tn_error *err) {
  if (count > 1 && device->functions->toolchain->compile_together) try_together(device, functions, count);
  tn_status status = TN_OK;
  for (size_t i = 0; i < count && status != TN_UNAVAILABLE; i++) {
    entry *e = (entry *)functions[i];
    pthread_mutex_lock(&e->build_lock);
    if (!e->function.handle && build_locked(device, e, true, err) != TN_OK) status = err->status;
    pthread_mutex_unlock(&e->build_lock);
  }
  return status;
}

typedef struct {
  entry *entry;
  int64_t compile_cost;
} miss;

/* The distinct unbuilt entries of one call to `load`. The first failure stops the rest. */
typedef struct {
  tn_device *device;
  miss *misses;
  int64_t miss_count, share_count; /* the misses are dealt out to shares, each of which is built together */
  atomic_bool has_failed;
  tn_error *err;
} batch;

static void build_share(void *context, int64_t share, int worker) {
  (void)worker;
  batch *b = context;
  if (b->has_failed) return;
  tn_function *functions[TN_MAX_BUILT_TOGETHER];
  size_t count = 0;
  for (int64_t i = share; i < b->miss_count; i += b->share_count) functions[count++] = &b->misses[i].entry->function;
  tn_error err;
  tn_signals_save();
  tn_status status = tn_functions_build(b->device, functions, count, &err);
  tn_signals_restore();
  if (status != TN_OK && !atomic_exchange(&b->has_failed, true)) *b->err = err;
}

static int compare_costs(const void *a, const void *b) {
  int64_t first = ((const miss *)a)->compile_cost, second = ((const miss *)b)->compile_cost;
  return (first < second) - (first > second);
}

/* The longest compiles go first, since they end last. That counts even with a core for each: NVRTC parses one source at
 * a time, which is a tenth of a matmul's compile and a third of a small kernel's. */
static tn_status compile_misses(void *context, tn_error *err) {
  batch *b = context;
  qsort(b->misses, (size_t)b->miss_count, sizeof *b->misses, compare_costs);
  tn_pool *pool;
  TN_TRY(tn_pool_create((int)tn_min(b->device->settings->threads, MAX_COMPILE_THREADS), err, &pool));
  int64_t share_size = b->device->functions->toolchain->compile_together ? TN_MAX_BUILT_TOGETHER : 1;
  b->share_count = tn_min(tn_max(tn_ceil_div(b->miss_count, share_size), tn_pool_worker_count(pool)), b->miss_count);
  tn_pool_run(pool, b->share_count, build_share, b);
  tn_pool_destroy(pool);
  return b->has_failed ? err->status : TN_OK;
}

/* One that another thread is building is left to it. */
static tn_status restore_misses(void *context, tn_error *err) {
  const batch *b = context;
  tn_status status = TN_OK;
  for (int64_t i = 0; status == TN_OK && i < b->miss_count; i++) {
    entry *e = b->misses[i].entry;
    if (pthread_mutex_trylock(&e->build_lock) != 0) continue;
    if (!e->function.handle) status = build_locked(b->device, e, false, err);
    pthread_mutex_unlock(&e->build_lock);
  }
  return status;
}

static tn_status acquire_all(batch *b, const tn_code *const *codes, size_t count, tn_function **out_functions) {
  tn_functions *table = b->device->functions;
  bool has_memory = b->misses != NULL;
  pthread_mutex_lock(&table->lock);
  uint64_t number = ++table->batch_count;
  for (size_t i = 0; i < count; i++) {
    entry *e = has_memory && codes[i]->source ? acquire(table, codes[i]) : NULL;
    has_memory &= e || !codes[i]->source;
    out_functions[i] = (tn_function *)e;
    if (!e || e->function.handle || e->last_batch == number) continue;
    e->last_batch = number;
    b->misses[b->miss_count++] = (miss){e, codes[i]->compile_cost};
  }
  pthread_mutex_unlock(&table->lock);
  return has_memory ? TN_OK : TN_FAIL_HOST_MEMORY(b->err);
}

static tn_status load(tn_device *device, tn_status (*build)(void *batch, tn_error *err), const tn_code *const *codes,
                      size_t count, tn_error *err, tn_function **out_functions) {
  batch b = {device, .misses = calloc(count + 1, sizeof(miss)), .err = err};
  tn_status status = acquire_all(&b, codes, count, out_functions);
  if (status == TN_OK && b.miss_count > 0) status = tn_thread_call(build, &b, err);
  free(b.misses);
  for (size_t i = 0; status != TN_OK && i < count; i++) {
    tn_function_unload(device, out_functions[i]);
    out_functions[i] = NULL;
  }
  return status;
}

tn_status tn_functions_load(tn_device *device, const tn_code *const *codes, size_t count, tn_error *err,
                            tn_function **out_functions) {
  return load(device, compile_misses, codes, count, err, out_functions);
}

tn_status tn_functions_load_cached(tn_device *device, const tn_code *const *codes, size_t count, tn_error *err,
                                   tn_function **out_functions) {
  return load(device, restore_misses, codes, count, err, out_functions);
}

void tn_function_retain(tn_device *device, tn_function *function) {
  pthread_mutex_lock(&device->functions->lock);
  ((entry *)function)->reference_count++;
  pthread_mutex_unlock(&device->functions->lock);
}

bool tn_function_is_shared(tn_device *device, tn_function *function) {
  pthread_mutex_lock(&device->functions->lock);
  bool is_shared = ((entry *)function)->reference_count > 1;
  pthread_mutex_unlock(&device->functions->lock);
  return is_shared;
}

void tn_function_unload(tn_device *device, tn_function *function) {
  if (!function) return;
  pthread_mutex_lock(&device->functions->lock);
  entry *dropped = relinquish(device->functions, (entry *)function);
  pthread_mutex_unlock(&device->functions->lock);
  if (dropped) destroy_entry(device, dropped);
}

tn_status tn_functions_create(tn_device *device, const tn_toolchain *toolchain, const char *identity, tn_error *err) {
  size_t identity_bytes = strlen(identity) + 1;
  tn_functions *table = device->functions = calloc(1, sizeof *table + identity_bytes);
  if (!table) return TN_FAIL_HOST_MEMORY(err);
  table->toolchain = toolchain;
  pthread_mutex_init(&table->lock, NULL);
  tn_link_init(&table->idle);
  memcpy(table->identity, identity, identity_bytes);
  return TN_OK;
}

const char *tn_functions_identity(const tn_device *device) { return device->functions->identity; }

void tn_functions_destroy(tn_device *device) {
  if (!device->functions) return;
  for (int i = 0; i < BUCKET_COUNT; i++) {
    for (entry *e = device->functions->buckets[i], *next; e; e = next) {
      next = e->next_in_bucket;
      destroy_entry(device, e);
    }
  }
  pthread_mutex_destroy(&device->functions->lock);
  free(device->functions);
  device->functions = NULL;
}
