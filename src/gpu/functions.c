/* An entry joins the table before it is built, and is built under a lock of its own. So threads that want the same
 * source at the same time compile it once, and nobody holds the table's lock while a vendor's code runs. */
#include "gpu/functions.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/pool.h"
#include "base/signals.h"
#include "base/table.h"
#include "base/thread.h"
#include "device/cache.h"

/* Each running compile holds tens of megabytes of host memory, which is why their number is bounded. */
enum { BUCKET_COUNT = 4096, MAX_COMPILE_THREADS = 32 };

typedef struct entry {
  _Atomic(void *) handle; /* NULL until it is built */
  pthread_mutex_t build_lock;
  uint64_t hash;
  /* The table's lock guards the rest. */
  int64_t reference_count;
  uint64_t last_batch; /* the latest batch that set out to build it */
  struct entry *next_in_bucket;
  struct entry *older, *newer; /* among the idle ones */
  char source[];
} entry;

struct tn_gpu_functions {
  tn_device *device;
  const tn_gpu_compiler *compiler;
  pthread_mutex_t lock;
  entry *buckets[BUCKET_COUNT];
  entry *oldest_idle, *newest_idle;
  int idle_count;
  uint64_t batch_count;
  char toolchain[];
};

static tn_gpu_functions *table_of(tn_device *device) { return ((tn_gpu_device *)device)->functions; }

void *tn_gpu_function_handle(const tn_function *function) { return ((const entry *)function)->handle; }
const char *tn_gpu_toolchain(tn_device *device) { return table_of(device)->toolchain; }

/* ---- The table, with its lock held ---- */

static void add_idle(tn_gpu_functions *table, entry *e) {
  e->older = table->newest_idle;
  e->newer = NULL;
  *(e->older ? &e->older->newer : &table->oldest_idle) = e;
  table->newest_idle = e;
  table->idle_count++;
}

static void remove_idle(tn_gpu_functions *table, entry *e) {
  *(e->older ? &e->older->newer : &table->oldest_idle) = e->newer;
  *(e->newer ? &e->newer->older : &table->newest_idle) = e->older;
  table->idle_count--;
}

/* Takes a reference to the source's entry, which is added if need be. NULL if memory runs out. */
static entry *acquire(tn_gpu_functions *table, const char *source) {
  size_t size_bytes = strlen(source) + 1;
  uint64_t hash = tn_hash_bytes(0, source, size_bytes);
  entry **bucket = &table->buckets[hash % BUCKET_COUNT];
  for (entry *e = *bucket; e; e = e->next_in_bucket) {
    if (e->hash != hash || strcmp(e->source, source) != 0) continue;
    if (e->reference_count++ == 0) remove_idle(table, e);
    return e;
  }
  entry *added = malloc(sizeof *added + size_bytes);
  if (!added) return NULL;
  *added =
      (entry){.build_lock = PTHREAD_MUTEX_INITIALIZER, .hash = hash, .reference_count = 1, .next_in_bucket = *bucket};
  memcpy(added->source, source, size_bytes);
  return *bucket = added;
}

/* Gives a reference back. Returns the entry, if any, that left the table because of it. */
static entry *relinquish(tn_gpu_functions *table, entry *e) {
  if (--e->reference_count > 0) return NULL;
  entry *dropped = e;
  if (e->handle) {
    add_idle(table, e);
    if (table->idle_count <= TN_MAX_IDLE_FUNCTIONS) return NULL;
    dropped = table->oldest_idle;
    remove_idle(table, dropped);
  }
  entry **link = &table->buckets[dropped->hash % BUCKET_COUNT];
  while (*link != dropped) link = &(*link)->next_in_bucket;
  *link = dropped->next_in_bucket;
  return dropped;
}

static void destroy_entry(const tn_gpu_functions *table, entry *e) {
  if (e->handle) table->compiler->release(table->device, e->handle);
  pthread_mutex_destroy(&e->build_lock);
  free(e);
}

/* ---- Building ---- */

/* Takes the binary. `out_refusal` is written only if the driver will not have it. */
static bool restore(const tn_gpu_functions *table, tn_bytes binary, tn_error *out_refusal, void **out_handle) {
  tn_status status = table->compiler->restore(table->device, binary, out_refusal, out_handle);
  free(binary.at);
  if (status != TN_OK)
    tn_log(table->device->settings, TN_LOG_INFO, "a cached kernel was refused: %s", out_refusal->message);
  return status == TN_OK;
}

static bool restore_from_disk(const tn_gpu_functions *table, const tn_digest *key, const char *source,
                              tn_error *out_refusal, void **out_handle) {
  const tn_precompiled *precompiled = &((tn_gpu_device *)table->device)->precompiled;
  tn_bytes binary;
  if (tn_precompiled_read(precompiled, source, &binary) && restore(table, binary, out_refusal, out_handle)) return true;
  return tn_cache_read(table->device->settings, key, &binary) && restore(table, binary, out_refusal, out_handle);
}

static tn_status compile(const tn_gpu_functions *table, const tn_digest *key, const char *source, tn_error *err,
                         void **out_handle) {
  const tn_settings *settings = table->device->settings;
  tn_bytes binary = {0};
  TN_TRY(table->compiler->compile(table->device, source, err, out_handle, settings->cache_dir[0] ? &binary : NULL));
  if (binary.at) tn_cache_write(settings, key, binary.at, binary.size_bytes);
  free(binary.at);
  return TN_OK;
}

static tn_status build(const tn_gpu_functions *table, entry *e, const char *name, tn_error *err) {
  const tn_settings *settings = table->device->settings;
  char file_name[160];
  snprintf(file_name, sizeof file_name, "%.120s_%08x.%s", name, (unsigned)e->hash, table->compiler->extension);
  tn_dump(settings, file_name, e->source);
  int64_t start_ns = tn_now_ns();
  tn_digest key = tn_cache_key(table->toolchain, e->source);
  void *handle = NULL;
  tn_error refusal = {0};
  bool cached = restore_from_disk(table, &key, e->source, &refusal, &handle);
  if (!cached && compile(table, &key, e->source, err, &handle) != TN_OK) {
    if (err->status == TN_UNAVAILABLE && refusal.status != TN_OK) *err = refusal; /* no compiler could replace it */
    tn_error_prefix(err, "cannot build the kernel %s (TENON_DUMP=FOLDER saves it): ", file_name);
    return err->status;
  }
  e->handle = handle;
  tn_log(settings, TN_LOG_DEBUG, "%s %s in %.1f ms", cached ? "restored" : "compiled", file_name,
         (double)(tn_now_ns() - start_ns) * 1e-6);
  return TN_OK;
}

typedef struct {
  entry *entry;
  const tn_gpu_code *code;
} miss;

/* The distinct unbuilt entries of one call to `load`. The first failure stops the rest. */
typedef struct {
  tn_gpu_functions *table;
  miss *misses;
  int64_t miss_count;
  atomic_bool failed;
  tn_error *err;
} batch;

static void build_miss(void *context, int64_t index, int worker) {
  (void)worker;
  batch *b = context;
  if (b->failed) return;
  entry *e = b->misses[index].entry;
  const char *name = b->misses[index].code->base.name;
  tn_error err;
  pthread_mutex_lock(&e->build_lock);
  tn_signals_save();
  tn_status status = e->handle ? TN_OK : build(b->table, e, name ? name : "kernel", &err);
  tn_signals_restore();
  pthread_mutex_unlock(&e->build_lock);
  if (status != TN_OK && !atomic_exchange(&b->failed, true)) *b->err = err;
}

static int compare_costs(const void *a, const void *b) {
  int64_t first = ((const miss *)a)->code->compile_cost, second = ((const miss *)b)->code->compile_cost;
  return (first < second) - (first > second);
}

/* The longest compiles go first, since they end last. That counts even with a core for each: NVRTC parses one source at
 * a time, which is a tenth of a product's compile and a third of a small kernel's. */
static tn_status build_misses(void *context, tn_error *err) {
  batch *b = context;
  qsort(b->misses, (size_t)b->miss_count, sizeof *b->misses, compare_costs);
  tn_pool *pool;
  TN_TRY(tn_pool_create((int)tn_min(b->table->device->settings->threads, MAX_COMPILE_THREADS), err, &pool));
  tn_pool_run(pool, b->miss_count, build_miss, b);
  tn_pool_destroy(pool);
  return b->failed ? err->status : TN_OK;
}

/* Returns how many codes got an entry, which is all of them unless memory runs out. */
static size_t acquire_all(batch *b, const tn_code *const *codes, size_t count, tn_function **out_functions) {
  pthread_mutex_lock(&b->table->lock);
  uint64_t number = ++b->table->batch_count;
  size_t acquired = 0;
  for (; acquired < count; acquired++) {
    const tn_gpu_code *code = (const tn_gpu_code *)codes[acquired];
    entry *e = acquire(b->table, code->source);
    if (!e) break;
    out_functions[acquired] = (tn_function *)e;
    if (e->handle || e->last_batch == number) continue;
    e->last_batch = number;
    b->misses[b->miss_count++] = (miss){e, code};
  }
  pthread_mutex_unlock(&b->table->lock);
  return acquired;
}

tn_status tn_gpu_load(tn_device *device, const tn_code *const *codes, size_t count, tn_error *err,
                      tn_function **out_functions) {
  if (count == 0) return TN_OK;
  batch b = {.table = table_of(device), .misses = calloc(count, sizeof(miss)), .err = err};
  size_t acquired = b.misses ? acquire_all(&b, codes, count, out_functions) : 0;
  tn_status status = acquired == count ? TN_OK : TN_FAIL_HOST_MEMORY(err);
  if (status == TN_OK && b.miss_count > 0) status = tn_thread_call(build_misses, &b, err);
  free(b.misses);
  if (status == TN_OK) return TN_OK;
  for (size_t i = 0; i < count; i++) {
    if (i < acquired) tn_gpu_unload(device, out_functions[i]);
    out_functions[i] = NULL;
  }
  return status;
}

void tn_gpu_unload(tn_device *device, tn_function *function) {
  if (!function) return;
  tn_gpu_functions *table = table_of(device);
  pthread_mutex_lock(&table->lock);
  entry *dropped = relinquish(table, (entry *)function);
  pthread_mutex_unlock(&table->lock);
  if (dropped) destroy_entry(table, dropped);
}

tn_status tn_gpu_functions_create(tn_device *device, const tn_gpu_compiler *compiler, const char *toolchain,
                                  tn_error *err, tn_gpu_functions **out_functions) {
  size_t toolchain_bytes = strlen(toolchain) + 1;
  tn_gpu_functions *table = *out_functions = calloc(1, sizeof *table + toolchain_bytes);
  if (!table) return TN_FAIL_HOST_MEMORY(err);
  table->device = device;
  table->compiler = compiler;
  pthread_mutex_init(&table->lock, NULL);
  memcpy(table->toolchain, toolchain, toolchain_bytes);
  return TN_OK;
}

void tn_gpu_functions_destroy(tn_gpu_functions *functions) {
  if (!functions) return;
  for (int i = 0; i < BUCKET_COUNT; i++) {
    for (entry *e = functions->buckets[i], *next; e; e = next) {
      next = e->next_in_bucket;
      destroy_entry(functions, e);
    }
  }
  pthread_mutex_destroy(&functions->lock);
  free(functions);
}
