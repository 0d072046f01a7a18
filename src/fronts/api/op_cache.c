/* A set-associative table. Beside each program is the copy on the device of the numbers that it last ran with, so a
 * call that repeats its factors uploads nothing. */
#include "fronts/api/op_cache.h"

#include <stdlib.h>
#include <string.h>

#include "fronts/api/draft.h"

enum { SET_COUNT = 512, WAY_COUNT = 8 };

typedef struct {
  int count;
  uint64_t hash;
  int64_t words[4 + TN_MAX_OPERANDS * (4 + 2 * TN_TENSOR_MAX_RANK) + 2 * TN_MAX_FACTORS + TN_MAX_OPTIONS];
} key;

typedef struct {
  tn_cached_op op;
  uint64_t numbers[2 * TN_MAX_FACTORS];
  uint64_t hash, last_use;
  int word_count;
  int64_t words[];
} entry;

struct tn_op_cache {
  pthread_mutex_t lock;
  uint64_t use_count;
  entry *sets[SET_COUNT][WAY_COUNT];
};

static void add_word(key *k, int64_t word) {
  k->words[k->count++] = word;
  k->hash = tn_hash_word(k->hash, (uint64_t)word);
}

/* All that tn_draft_program looks at, and that does not follow from the rest. */
static void make_key(const tn_request *request, key *k) {
  k->count = 0;
  k->hash = 0;
  add_word(k, (int64_t)(uintptr_t)request->build);
  add_word(k, request->wide | request->number_count << 8 | request->operand_count << 16);
  for (const tn_operand *own = request->operands; own < request->operands + request->operand_count; own++) {
    add_word(k, own->name ? (int)own->dtype | own->flags << 8 | own->rank << 16 | (own->run + 1) << 24 : -1);
    if (!own->name) continue;
    add_word(k, own->first_parts);
    for (int dim = 0; dim < own->rank; dim++) {
      add_word(k, own->shape[dim]);
      add_word(k, own->strides_elems[dim]);
    }
  }
  for (int i = 0; i < request->factor_count; i++) add_word(k, request->factors[i].kind);
  for (int i = 0; i < request->option_count; i++) add_word(k, request->options[i]);
}

static void destroy_entry(entry *e) {
  if (!e) return;
  tn_storage_release(e->op.numbers);
  tn_executable_release(e->op.executable);
  free(e);
}

/* The next two are called with the lock held. */

static entry *look_up(tn_op_cache *cache, const key *k) {
  entry **set = cache->sets[k->hash % SET_COUNT];
  for (int way = 0; way < WAY_COUNT && set[way]; way++) {
    entry *e = set[way];
    if (e->hash != k->hash || e->word_count != k->count ||
        memcmp(e->words, k->words, (size_t)k->count * sizeof(int64_t)) != 0)
      continue;
    e->last_use = ++cache->use_count;
    return e;
  }
  return NULL;
}

/* Returns the entry that has to go, if any. */
static entry *insert(tn_op_cache *cache, const key *k, entry *added) {
  entry **set = cache->sets[k->hash % SET_COUNT], **way = set;
  const entry *rival = look_up(cache, k);
  for (entry **other = set; other < set + WAY_COUNT && *way && *way != rival; other++) {
    if (!*other || *other == rival || (*other)->last_use < (*way)->last_use) way = other;
  }
  entry *old = *way;
  *way = added;
  added->last_use = ++cache->use_count;
  return old;
}

static tn_status remember(tn_op_cache *cache, const key *k, const tn_request *request, const tn_cached_op *op) {
  entry *added = malloc(sizeof *added + (size_t)k->count * sizeof(int64_t));
  if (!added) return TN_FAIL_HOST_MEMORY(request->err);
  *added = (entry){{tn_executable_retain(op->executable), op->numbers ? tn_storage_retain(op->numbers) : NULL},
                   .hash = k->hash,
                   .word_count = k->count};
  memcpy(added->numbers, request->numbers, sizeof added->numbers);
  memcpy(added->words, k->words, (size_t)k->count * sizeof(int64_t));
  pthread_mutex_lock(&cache->lock);
  entry *old = insert(cache, k, added);
  pthread_mutex_unlock(&cache->lock);
  destroy_entry(old);
  return TN_OK;
}

static tn_status upload_numbers(const tn_request *request, tn_storage **out_storage) {
  tn_type type = {request->number_dtype, TN_INTS(request->number_count)};
  tn_buffer *buffer;
  TN_TRY(tn_buffer_from_host(request->device, type, request->numbers, NULL, request->err, &buffer));
  tn_status status = tn_buffer_hold(buffer, request->err, out_storage);
  tn_buffer_destroy(buffer);
  return status;
}

tn_status tn_op_cache_find(tn_op_cache *cache, const tn_request *request, tn_cached_op *out_op) {
  key k;
  make_key(request, &k);
  *out_op = (tn_cached_op){0};
  pthread_mutex_lock(&cache->lock);
  const entry *e = look_up(cache, &k);
  if (e) out_op->executable = tn_executable_retain(e->op.executable);
  if (e && e->op.numbers && memcmp(e->numbers, request->numbers, sizeof e->numbers) == 0 &&
      !tn_event_failure(e->op.numbers->written)) {
    out_op->numbers = tn_storage_retain(e->op.numbers);
  }
  pthread_mutex_unlock(&cache->lock);

  bool lacks_numbers = request->number_count > 0 && !out_op->numbers && !tn_is_host_memory(request->device);
  if (out_op->executable && !lacks_numbers) return TN_OK;
  if (!out_op->executable) {
    tn_source source = {.build = tn_draft_program, .context = request};
    TN_TRY(tn_executable_create(request->device, &source, request->err, &out_op->executable));
    tn_log(tn_client_settings(request->device->client), TN_LOG_DEBUG, "planned %s", request->name);
  }
  if (lacks_numbers) TN_TRY(upload_numbers(request, &out_op->numbers));
  return remember(cache, &k, request, out_op);
}

tn_status tn_op_cache_create(tn_error *err, tn_op_cache **out_cache) {
  *out_cache = calloc(1, sizeof **out_cache);
  if (!*out_cache) return TN_FAIL_HOST_MEMORY(err);
  pthread_mutex_init(&(*out_cache)->lock, NULL);
  return TN_OK;
}

void tn_op_cache_destroy(tn_op_cache *cache) {
  if (!cache) return;
  for (int set = 0; set < SET_COUNT; set++) {
    for (int way = 0; way < WAY_COUNT; way++) destroy_entry(cache->sets[set][way]);
  }
  pthread_mutex_destroy(&cache->lock);
  free(cache);
}
