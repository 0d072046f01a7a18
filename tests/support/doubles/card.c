/* The functions of gpu/drivers/native/abi.h, exported under AMD's names if DOUBLE_IS_HIP is defined, or else under
 * NVIDIA's. */
#include "card.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/drivers/native/api.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,performance-no-int-to-ptr) */

enum { INVALID_IMAGE = 200, NOT_FOUND = 500, CAPTURE_INVALIDATED = 901, UNKNOWN = 999 };

card_double_state card_double = CARD_DOUBLE_DEFAULTS;
_Thread_local bool double_is_current;
_Thread_local int double_card;

static unsigned count_call(void) {
  bool fails = card_double.calls_until_failure > 0 && --card_double.calls_until_failure == 0;
  return fails ? TN_NATIVE_OUT_OF_MEMORY : TN_NATIVE_SUCCESS;
}

unsigned double_answer(int *out, int value) {
  *out = value;
  return count_call();
}

unsigned double_work(void) {
  card_double.misuses += !double_is_current;
  return count_call();
}

unsigned double_copy(void *to, const void *from, size_t size_bytes) {
  unsigned result = double_work();
  if (result == TN_NATIVE_SUCCESS) memcpy(to, from, size_bytes);
  return result;
}

static void run_launches(double_object *stream, int count) {
  card_double.races += stream->followed != card_double.launches;
  stream->followed = card_double.launches += count;
}

unsigned double_launch(unsigned blocks, unsigned threads, unsigned shared_bytes, void *stream, void **parameters) {
  card_double.last_launch.blocks = blocks;
  card_double.last_launch.threads = threads;
  card_double.last_launch.shared_bytes = shared_bytes;
  if (double_is_sample(blocks, threads)) {
    for (int i = 0; i < 2; i++) memcpy(&card_double.last_launch.buffers[i], parameters[i], sizeof(char *));
    memcpy(&card_double.last_launch.size, parameters[2], sizeof(int64_t));
  }
  double_object *queue = stream;
  if (queue->capturing) {
    queue->is_spoilt |= ++queue->launches == card_double.launches_in_sound_capture + 1 && queue->launches > 1;
    if (queue->is_spoilt) return CAPTURE_INVALIDATED;
  } else {
    card_double.launch_digest = card_double.launch_digest * 31 + *(const uint64_t *)parameters[0];
    run_launches(queue, 1);
  }
  return double_work();
}

static unsigned create_block(void *out_handle, size_t size_bytes) {
  if (double_work() != TN_NATIVE_SUCCESS) return TN_NATIVE_OUT_OF_MEMORY;
  void *block = calloc(1, size_bytes);
  memcpy(out_handle, &block, sizeof block);
  card_double.live_objects++;
  return TN_NATIVE_SUCCESS;
}

static unsigned create(void *out_handle) { return create_block(out_handle, sizeof(double_object)); }

static unsigned create_from(void *out_handle, const void *original) {
  unsigned result = create(out_handle);
  if (result == TN_NATIVE_SUCCESS) **(double_object **)out_handle = *(const double_object *)original;
  return result;
}

static unsigned destroy(void *handle) {
  card_double.misuses += !double_is_current || !handle;
  card_double.live_objects--;
  free(handle);
  return TN_NATIVE_SUCCESS;
}

static unsigned outside_capture(tn_native_stream stream) {
  card_double.misuses += stream && ((double_object *)stream)->capturing;
  return double_work();
}

/* ---- The exported functions ---- */

static unsigned init(unsigned flags) { return card_double.init_result; }
static unsigned count_cards(int *count) { return double_answer(count, card_double.card_count); }
static unsigned get_card(int *handle, int ordinal) { return double_answer(handle, ordinal); }

static unsigned get_name(char *name, int size_bytes, int handle) {
  snprintf(name, (size_t)size_bytes, card_double.card_count > 1 ? "double %d" : "a double", handle);
  return TN_NATIVE_SUCCESS;
}

static int64_t count_free_bytes(void) {
  return card_double.total_bytes - card_double.others_bytes - card_double.allocated_bytes;
}

static unsigned measure_memory(size_t *free_bytes, size_t *total_bytes) {
  *total_bytes = (size_t)card_double.total_bytes;
  *free_bytes = (size_t)count_free_bytes();
  return double_work();
}

/* A block's size is kept in front of it. */
enum { PREFIX_BYTES = 256 };

static unsigned allocate(tn_native_address *address, size_t size_bytes) {
  int64_t *block;
  if ((int64_t)size_bytes > count_free_bytes() || create_block(&block, PREFIX_BYTES + size_bytes) != TN_NATIVE_SUCCESS)
    return TN_NATIVE_OUT_OF_MEMORY;
  card_double.allocated_bytes += *block = (int64_t)size_bytes;
  *address = (uintptr_t)block + PREFIX_BYTES;
  return TN_NATIVE_SUCCESS;
}

static unsigned deallocate(tn_native_address address) {
  int64_t *block = (int64_t *)(address - PREFIX_BYTES);
  card_double.allocated_bytes -= *block;
  return destroy(block);
}

static unsigned allocate_pinned(void **block, size_t size_bytes, unsigned flags) {
  return create_block(block, size_bytes);
}
static unsigned deallocate_pinned(void *block) { return destroy(block); }

static unsigned upload(tn_native_address to, const void *from, size_t size_bytes, tn_native_stream stream) {
  return double_copy((void *)to, from, size_bytes);
}

static unsigned download(void *to, tn_native_address from, size_t size_bytes, tn_native_stream stream) {
  return double_copy(to, (void *)from, size_bytes);
}

static unsigned copy(tn_native_address to, tn_native_address from, size_t size_bytes, tn_native_stream stream) {
  return double_copy((void *)to, (void *)from, size_bytes);
}

static unsigned create_stream(tn_native_stream *stream, unsigned flags) {
  return card_double.broken_cards >> double_card & 1 ? UNKNOWN : create(stream);
}

static unsigned destroy_stream(tn_native_stream stream) { return destroy(stream); }
static unsigned await_stream(tn_native_stream stream) { return outside_capture(stream); }
static unsigned query_stream(tn_native_stream stream) { return outside_capture(stream); }
static unsigned create_event(tn_native_event *event, unsigned flags) { return create(event); }
static unsigned destroy_event(tn_native_event event) { return destroy(event); }
static unsigned unload_module(tn_native_module module) { return destroy(module); }
static unsigned destroy_graph(tn_native_graph graph) { return destroy(graph); }
static unsigned destroy_instance(tn_native_instance instance) { return destroy(instance); }

static unsigned load_module(tn_native_module *module, const void *image) {
  return memcmp(image, "\177ELF", 4) == 0 ? create(module) : INVALID_IMAGE;
}

static unsigned get_kernel(tn_native_kernel *kernel, tn_native_module module, const char *name) {
  *kernel = (tn_native_kernel)module;
  return strcmp(name, "tn_main") == 0 ? double_work() : NOT_FOUND;
}

/* HIP looks at the stream that an event was recorded on. */
static void touch_event(tn_native_event event) {
#ifdef DOUBLE_IS_HIP
  const double_object *stream = ((double_object *)event)->recorded_on;
  card_double.misuses += stream && stream->is_gone;
#endif
}

static unsigned await_event(tn_native_event event) {
  touch_event(event);
  return double_work();
}

static unsigned record_event(tn_native_event event, tn_native_stream stream) {
  ((double_object *)event)->recorded_on = (double_object *)stream;
  ((double_object *)event)->followed = ((double_object *)stream)->followed;
  return outside_capture(stream);
}

static unsigned follow_event(tn_native_stream stream, tn_native_event event, unsigned flags) {
  double_object *follower = (double_object *)stream, *followed = (double_object *)event;
  touch_event(event);
  if (followed->followed > follower->followed) follower->followed = followed->followed;
  return outside_capture(stream);
}

static unsigned begin_capture(tn_native_stream stream, unsigned mode) {
  unsigned result = outside_capture(stream);
  card_double.captures++;
  *(double_object *)stream = (double_object){.capturing = result == TN_NATIVE_SUCCESS};
  return result;
}

static unsigned end_capture(tn_native_stream stream, tn_native_graph *graph) {
  card_double.misuses += !((double_object *)stream)->capturing;
  ((double_object *)stream)->capturing = false;
  return ((double_object *)stream)->is_spoilt ? CAPTURE_INVALIDATED : create_from(graph, stream);
}

static unsigned instantiate(tn_native_instance *instance, tn_native_graph graph, unsigned long long flags) {
  return card_double.instantiation_fails ? TN_NATIVE_OUT_OF_MEMORY : create_from(instance, graph);
}

static unsigned launch_instance(tn_native_instance instance, tn_native_stream stream) {
  run_launches((double_object *)stream, ((double_object *)instance)->launches);
  return outside_capture(stream);
}

#ifdef DOUBLE_IS_HIP
#define SYMBOL(cuda_name, version, hip_name) #hip_name
#else
#define SYMBOL(cuda_name, version, hip_name) #cuda_name version
#endif
#define EXPORT(name, cuda_name, version, hip_name, parameters)                                    \
  DOUBLE_EXPORT unsigned exported_##name parameters __asm__(SYMBOL(cuda_name, version, hip_name)) \
      __attribute__((alias(#name)));
TN_NATIVE_FUNCTIONS(EXPORT)

/* NOLINTEND(misc-unused-parameters,performance-no-int-to-ptr) */
