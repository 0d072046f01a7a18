#include "fronts/pjrt/ffi/context.h"

#include <stdlib.h>

#include "base/os/thread.h"

/* ---- Errors. One that there is no room for is this one, which is never freed. ---- */

static tn_error no_memory = {TN_RESOURCE_EXHAUSTED, "out of host memory"};

static tn_error *copy_error(const tn_error *cause) {
  tn_error *error = malloc(sizeof *error);
  if (error) *error = *cause;
  return error ? error : &no_memory;
}

static tn_error *make_error(tn_status status, const char *message) {
  tn_error cause;
  tn_error_set(&cause, status, "%s", message);
  return copy_error(&cause);
}

static void free_error(tn_error *error) {
  if (error != &no_memory) free(error);
}

/* Our statuses have XLA's numbers, but are fewer. */
static tn_error *create_error(tn_ffi_create_error_args *args) {
  tn_ints ours = TN_INTS(TN_INVALID_ARGUMENT, TN_DEADLINE_EXCEEDED, TN_NOT_FOUND, TN_RESOURCE_EXHAUSTED,
                         TN_FAILED_PRECONDITION, TN_UNIMPLEMENTED, TN_UNAVAILABLE);
  return make_error(tn_ints_contain(ours, args->errc) ? (tn_status)args->errc : TN_INTERNAL, args->message);
}

static tn_error *read_error(tn_ffi_read_error_args *args) {
  args->message = args->error->message;
  if (TN_PJRT_HAS(args, errc)) args->errc = (int)args->error->status;
  return NULL;
}

static tn_error *destroy_error(tn_ffi_destroy_error_args *args) {
  free_error(args->error);
  return NULL;
}

/* ---- Types and state ---- */

typedef struct type {
  struct type *next;
  int64_t *id;
  tn_pjrt_deleter *deleter;
} type;

static pthread_mutex_t type_lock = PTHREAD_MUTEX_INITIALIZER;
static type *types;

tn_status tn_ffi_add_type(int64_t *id, const tn_ffi_type_info *info, tn_error *err) {
  type *added = malloc(sizeof *added);
  if (!added) return TN_FAIL_HOST_MEMORY(err);
  pthread_mutex_lock(&type_lock);
  *added = (type){types, id, info ? info->deleter : NULL};
  types = added;
  pthread_mutex_unlock(&type_lock);
  return TN_OK;
}

/* XLA numbers them too, if it is there, and counts up from 1. An address can meet none of its numbers. */
void tn_ffi_number_types(void) {
  pthread_mutex_lock(&type_lock);
  for (const type *t = types; t; t = t->next) {
    if (*t->id == 0) *t->id = (intptr_t)t->id;
  }
  pthread_mutex_unlock(&type_lock);
}

static tn_error *add_type(tn_ffi_add_type_args *args) {
  tn_error err;
  if (tn_ffi_add_type(args->type_id, args->type_info, &err) != TN_OK) return copy_error(&err);
  tn_ffi_number_types();
  return NULL;
}

static void clear_state(tn_ffi_state *state) {
  if (state->deleter) state->deleter(state->object);
  *state = (tn_ffi_state){0};
}

/* The arguments of either call about state. Before version 0.3 they had no stage. */
typedef struct {
  tn_ffi_state *state;
  const int64_t *type_id;
  void **object;
} state_request;

static state_request read_request(tn_ffi_set_state_args *args) {
  if (TN_PJRT_HAS(args, state))
    return (state_request){&args->ctx->states[(unsigned)args->stage % TN_FFI_STAGES], args->type_id, &args->state};
  struct {
    TN_PJRT_HEADER;
    tn_ffi_context *ctx;
    const int64_t *type_id;
    void *state;
  } *old = (void *)args;
  return (state_request){&old->ctx->states[TN_FFI_INSTANTIATE], old->type_id, &old->state};
}

static tn_error *set_state(tn_ffi_set_state_args *args) {
  state_request request = read_request(args);
  pthread_mutex_lock(&type_lock);
  const type *own = types;
  while (own && own->id != request.type_id) own = own->next;
  pthread_mutex_unlock(&type_lock);
  if (!own) return make_error(TN_INVALID_ARGUMENT, "its state has an unknown type; call jax.ffi.register_ffi_type");
  clear_state(request.state);
  *request.state = (tn_ffi_state){own->id, *request.object, own->deleter};
  return NULL;
}

static tn_error *get_state(tn_ffi_get_state_args *args) {
  state_request request = read_request((tn_ffi_set_state_args *)args);
  *request.object = request.state->object;
  if (request.state->type_id == request.type_id) return NULL;
  return make_error(TN_FAILED_PRECONDITION, "no earlier stage has made a state of this type");
}

/* ---- Scratch memory, which is reused in the stream's order as any other is ---- */

typedef struct tn_ffi_scratch {
  struct tn_ffi_scratch *next;
  tn_use use;
  void *address;
} scratch;

static void drop_scratch(scratch **link) {
  scratch *dropped = *link;
  *link = dropped->next;
  tn_allocation_destroy(dropped->use.allocation);
  free(dropped);
}

static tn_error *allocate(tn_ffi_allocate_args *args) {
  tn_memory *memory = args->ctx->binding->device->memory;
  size_t slack_bytes = args->alignment > TN_BUFFER_ALIGN_BYTES ? args->alignment : 0;
  if (!tn_queue_is_held(args->ctx->binding->device->queue))
    return make_error(TN_FAILED_PRECONDITION, "only the thread that runs a handler can have scratch memory");
  scratch *added = (args->size | slack_bytes) < (size_t)TN_MAX_ELEMENTS ? malloc(sizeof *added) : NULL;
  if (!added) return &no_memory;
  *added = (scratch){args->ctx->scratch, .use.writes = true};
  args->ctx->scratch = added;
  tn_error err;
  if (tn_allocation_create(memory, (int64_t)(args->size + slack_bytes), NULL, &err, &added->use.allocation) != TN_OK ||
      tn_memory_pin(memory, &added->use, 1, &err) != TN_OK) {
    drop_scratch(&args->ctx->scratch);
    return copy_error(&err);
  }
  char *start = tn_span_address(added->use.span);
  args->data = added->address = start + (slack_bytes ? -(uintptr_t)start % slack_bytes : 0);
  return NULL;
}

static tn_error *deallocate(tn_ffi_deallocate_args *args) {
  scratch **link = &args->ctx->scratch;
  while (*link && (*link)->address != args->data) link = &(*link)->next;
  if (!*link) return make_error(TN_INVALID_ARGUMENT, "that is not scratch memory of this call");
  drop_scratch(link);
  return NULL;
}

/* ---- Threads and futures ---- */

typedef struct tn_ffi_thread {
  struct tn_ffi_thread *next;
  pthread_t id;
  tn_ffi_schedule_args work;
} thread;

static int most_threads(const tn_ffi_context *context) { return context->binding->device->hardware->settings->threads; }

static void *do_work(void *context) {
  const thread *own = context;
  own->work.task(own->work.data);
  return NULL;
}

/* Once a call has had its share of threads, its tasks run where they are scheduled. */
static tn_error *schedule(tn_ffi_schedule_args *args) {
  tn_ffi_context *context = args->ctx;
  tn_error ignored;
  pthread_mutex_lock(&context->lock);
  thread *added = context->thread_count < most_threads(context) ? malloc(sizeof *added) : NULL;
  if (added) *added = (thread){context->threads, .work = *args};
  bool has_started = added && tn_thread_start("tenon-ffi", do_work, added, &ignored, &added->id) == TN_OK;
  if (has_started) context->threads = added;
  context->thread_count += has_started;
  pthread_mutex_unlock(&context->lock);
  if (has_started) return NULL;
  free(added);
  args->task(args->data);
  return NULL;
}

static void join_threads(tn_ffi_context *context) {
  for (;;) {
    pthread_mutex_lock(&context->lock);
    thread *first = context->threads;
    if (first) context->threads = first->next;
    pthread_mutex_unlock(&context->lock);
    if (!first) break;
    pthread_join(first->id, NULL);
    free(first);
  }
  context->thread_count = 0;
}

static tn_error *count_threads(tn_ffi_count_threads_args *args) {
  *args->num_threads = most_threads(args->ctx);
  return NULL;
}

/* A future is an event, with a reference for whoever finishes it and one for the call that waits. */
static tn_error *create_future(tn_ffi_create_future_args *args) {
  tn_error err;
  tn_event *event;
  if (tn_event_create(&err, &event) != TN_OK) return copy_error(&err);
  args->future = (tn_ffi_future *)tn_event_retain(event);
  return NULL;
}

static tn_error *finish_future(tn_ffi_future *future, tn_error *failure) {
  tn_event_finish((tn_event *)future, failure);
  tn_event_release((tn_event *)future);
  free_error(failure);
  return NULL;
}

static tn_error *fulfil_future(tn_ffi_fulfil_future_args *args) { return finish_future(args->future, NULL); }
static tn_error *fail_future(tn_ffi_fail_future_args *args) { return finish_future(args->future, args->error); }

/* ---- The rest ---- */

static tn_error *get_stream(tn_ffi_get_stream_args *args) {
  args->stream = args->ctx->binding->stream;
  return args->stream ? NULL : make_error(TN_UNIMPLEMENTED, "only a handler that is running on a GPU has a stream");
}

static tn_error *get_run_id(tn_ffi_get_run_id_args *args) {
  args->run_id = args->ctx->run_id;
  return NULL;
}

static tn_error *get_ordinal(tn_ffi_get_ordinal_args *args) {
  const tn_client_device *device = args->ctx->binding->device;
  args->device_ordinal = tn_is_host_memory(device) ? device->id : device->ordinal;
  return NULL;
}

static tn_error *add_handler(tn_ffi_add_handler_args *args) {
  (void)args;
  return make_error(TN_UNIMPLEMENTED, "a handler cannot register another; use jax.ffi.register_ffi_target");
}

static tn_error *get_user_data(tn_ffi_get_user_data_args *args) {
  (void)args;
  return make_error(TN_UNIMPLEMENTED, "a run on Tenon has no user data; use an attribute or a state");
}

static tn_error *find_extension(tn_ffi_find_extension_args *args) {
  args->extension = NULL;
  return NULL;
}

static tn_error *get_options(tn_ffi_get_options_args *args) {
  static const tn_ffi_attrs none = {.struct_size = sizeof none};
  args->attrs = &none;
  return NULL;
}

const tn_ffi_api tn_ffi_services = {
    .struct_size = sizeof tn_ffi_services,
    .api_version = {sizeof(tn_pjrt_version), NULL, TN_FFI_MAJOR_VERSION, TN_FFI_MINOR_VERSION},
#define TN_SERVICE(slot, name, fields) .name = (name),
#include "fronts/pjrt/ffi/services.def"
#undef TN_SERVICE
};

tn_status tn_ffi_call(tn_ffi_handler *handler, tn_ffi_frame *frame, tn_error *err) {
  frame->future = NULL;
  tn_error *failure = handler(frame);
  tn_status status = frame->future ? tn_event_wait((tn_event *)frame->future, err) : TN_OK;
  tn_event_release((tn_event *)frame->future);
  join_threads(frame->ctx);
  while (frame->ctx->scratch) drop_scratch(&frame->ctx->scratch);
  if (!failure) return status;
  *err = *failure;
  free_error(failure);
  return err->status;
}

void tn_ffi_context_deinit(tn_ffi_context *context) {
  for (int stage = TN_FFI_STAGES - 1; stage >= 0; stage--) clear_state(&context->states[stage]);
  pthread_mutex_destroy(&context->lock);
}
