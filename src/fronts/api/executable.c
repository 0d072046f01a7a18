/* Compiling and running, as tenon.h has them. An executable's `front` holds its types and its saved form. */
#include <inttypes.h>
#include <stdlib.h>

#include "fronts/api/entry.h"
#include "runtime/saved.h"

typedef struct {
  const void *saved; /* follows the types */
  size_t saved_bytes;
  tn_array_type types[]; /* of the parameters, and then of the results */
} front;

static tn_status add_front(tn_executable *executable, tn_saved saved, tn_error *err) {
  const tn_plan_info *info = tn_executable_describe(executable);
  int count = info->parameter_count + info->result_count;
  front *own = malloc(sizeof *own + (size_t)count * sizeof(tn_array_type) + tn_saved_bytes(saved));
  if (!own) return TN_FAIL_HOST_MEMORY(err);
  *own = (front){own->types + count, tn_saved_bytes(saved)};
  for (int i = 0; i < count; i++) {
    own->types[i] = tn_public_type(i < info->parameter_count ? info->parameter_types[i]
                                                             : info->result_types[i - info->parameter_count]);
  }
  tn_saved_write(saved, own->types + count);
  tn_executable_set_front(executable, own);
  return TN_OK;
}

static tn_status check_memories(const tn_plan_info *info, tn_error *err) {
  for (int i = 0; i < info->parameter_count + info->result_count; i++) {
    if (!info->is_on_host[i]) continue;
    return TN_FAIL(err, TN_UNIMPLEMENTED, "the C library has no buffers in pinned_host memory; drop that memory kind");
  }
  return TN_OK;
}

tn_status tn_compile(tn_client *client, int device, const void *program, size_t size_bytes, tn_error *err,
                     tn_executable **out_executable) {
  TN_ENTER(err);
  TN_NEED(err, program);
  TN_NEED(err, out_executable);
  tn_client_device *own;
  TN_TRY(tn_entry_device(client, device, err, &own));
  tn_saved saved = {.program = program, .program_bytes = size_bytes};
  if (tn_is_saved(program, size_bytes)) TN_TRY(tn_saved_read(program, size_bytes, err, &saved));
  tn_source source = {.bytes = saved.program, .size_bytes = saved.program_bytes, .name = "program"};
  TN_TRY(tn_executable_create(own, &source, err, out_executable));
  tn_status status = check_memories(tn_executable_describe(*out_executable), err);
  if (status == TN_OK) status = add_front(*out_executable, saved, err);
  if (status != TN_OK) tn_executable_release(*out_executable);
  return status;
}

tn_status tn_executable_save(const tn_executable *executable, tn_error *err, const void **out_bytes,
                             size_t *out_size_bytes) {
  TN_ENTER(err);
  TN_NEED(err, executable);
  TN_NEED(err, out_bytes);
  TN_NEED(err, out_size_bytes);
  const front *own = tn_executable_front(executable);
  *out_bytes = own->saved;
  *out_size_bytes = own->saved_bytes;
  return TN_OK;
}

tn_status tn_executable_inspect(const tn_executable *executable, tn_error *err, tn_executable_info *out_info) {
  TN_ENTER(err);
  TN_NEED(err, executable);
  const tn_plan_info *plan = tn_executable_describe(executable);
  const front *own = tn_executable_front(executable);
  tn_executable_info info = {.parameter_count = (size_t)plan->parameter_count,
                             .result_count = (size_t)plan->result_count,
                             .parameter_types = own->types,
                             .result_types = own->types + plan->parameter_count,
                             .kernel_count = plan->kernel_count,
                             .temporary_bytes = plan->temporary_bytes};
  return tn_entry_fill(out_info, &info, sizeof info, "tn_executable_info", err);
}

void tn_executable_free(tn_executable *executable) { tn_executable_release(executable); }

/* The caller's callbacks, as the runner wants them. */

typedef struct {
  tn_host base;
  tn_callbacks callbacks;
} callers_host;

static tn_status fail_transfer(tn_status status, const char *op, int64_t channel, const char *why, tn_error *err) {
  return TN_FAIL(err, status, "%s on channel %" PRId64 ": %.900s", op, channel, why);
}

static tn_status send_to_caller(const tn_host *host, int64_t channel, void *data, int64_t size_bytes, tn_error *err) {
  const tn_callbacks *own = &((const callers_host *)host)->callbacks;
  tn_error cause = {.message = "the callback is missing, or gave no reason for failing"};
  tn_status status =
      own->send ? own->send(own->context, channel, data, (size_t)size_bytes, &cause) : TN_FAILED_PRECONDITION;
  free(data);
  return status == TN_OK ? TN_OK : fail_transfer(status, "send", channel, cause.message, err);
}

static tn_status receive_from_caller(const tn_host *host, int64_t channel, void *data, int64_t size_bytes,
                                     tn_error *err) {
  const tn_callbacks *own = &((const callers_host *)host)->callbacks;
  tn_error cause = {.message = "the callback is missing, or gave no reason for failing"};
  tn_status status =
      own->receive ? own->receive(own->context, channel, data, (size_t)size_bytes, &cause) : TN_FAILED_PRECONDITION;
  return status == TN_OK ? TN_OK : fail_transfer(status, "recv", channel, cause.message, err);
}

static tn_status create_host(const tn_callbacks *callbacks, tn_error *err, tn_host **out_host) {
  callers_host *host = malloc(sizeof *host);
  if (!host) return TN_FAIL_HOST_MEMORY(err);
  *host = (callers_host){{send_to_caller, receive_from_caller}, *callbacks};
  *out_host = &host->base;
  return TN_OK;
}

/* Running. A result is made in a buffer of its own, and then becomes the value of the caller's, if there is one. */

static tn_status check_destinations(const tn_plan_info *info, const tn_client_device *device, tn_buffer *const *results,
                                    size_t count, tn_error *err) {
  if (count != (size_t)info->result_count) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "wrong number of results: expected %d, found %zu", info->result_count,
                   count);
  }
  for (size_t i = 0; i < count; i++) {
    if (!results[i] ||
        (tn_buffer_device(results[i]) == device && tn_type_equal(tn_buffer_type(results[i]), info->result_types[i])))
      continue;
    char wanted[256], found[256];
    return TN_FAIL(err, TN_INVALID_ARGUMENT,
                   "expected the buffer for result %zu to be %s on device %d, found %s on device %d", i,
                   tn_type_format(info->result_types[i], wanted, sizeof wanted), device->id,
                   tn_type_format(tn_buffer_type(results[i]), found, sizeof found), tn_buffer_device(results[i])->id);
  }
  return TN_OK;
}

/* `made` has room for the results. */
static tn_status run(tn_executable *executable, tn_call call, const tn_callbacks *callbacks, tn_adoption adoption,
                     tn_buffer **made, tn_buffer *const *results, tn_error *err, tn_event **out_done) {
  if (adoption.is_adopted) TN_TRY(tn_turn_take(call.device, adoption, NULL, NULL, err));
  if (callbacks) TN_TRY(create_host(callbacks, err, &call.host));
  TN_TRY(tn_executable_run(executable, &call, err, made, out_done));
  bool has_copied = false;
  for (int i = 0; i < tn_executable_describe(executable)->result_count; i++) {
    if (!results[i]) continue;
    has_copied |= tn_buffer_is_shared(results[i]);
    TN_TRY(tn_buffer_assign(results[i], made[i], err));
  }
  if (adoption.is_adopted) TN_TRY(tn_turn_take(call.device, adoption, NULL, NULL, err));
  if (!out_done) return TN_OK;
  tn_queue_hurry(call.device->queue);
  if (!has_copied) return TN_OK;
  tn_event_release(*out_done);
  *out_done = NULL;
  return tn_turn_mark(call.device, err, out_done);
}

static tn_status execute(tn_executable *executable, const tn_stream *stream, const tn_callbacks *callbacks,
                         tn_buffer *const *arguments, size_t argument_count, tn_buffer **results, size_t result_count,
                         tn_error *err, tn_event **out_done) {
  TN_NEED(err, executable);
  if (argument_count > 0) TN_NEED(err, arguments);
  if (result_count > 0) TN_NEED(err, results);
  const tn_plan_info *info = tn_executable_describe(executable);
  tn_call call = {.arguments = arguments, .argument_count = argument_count};
  TN_TRY(tn_entry_stream(stream, err, &call.device));
  TN_TRY(check_destinations(info, call.device, results, result_count, err));

  int64_t *kept = calloc((size_t)info->parameter_count + result_count + 1, sizeof(int64_t));
  if (!kept) return TN_FAIL_HOST_MEMORY(err);
  tn_buffer **made = (tn_buffer **)(kept + info->parameter_count);
  call.kept.at = kept;
  for (int i = 0; i < info->parameter_count && (size_t)i < argument_count; i++) {
    if (info->donated[i] && arguments[i] && tn_buffer_is_shared(arguments[i])) kept[call.kept.count++] = i;
  }
  tn_event *done = NULL;
  tn_status status =
      run(executable, call, callbacks, tn_entry_adoption(stream), made, results, err, out_done ? &done : NULL);
  for (size_t i = 0; i < result_count; i++) {
    if (status != TN_OK || results[i]) tn_buffer_destroy(made[i]);
    if (status == TN_OK && !results[i]) results[i] = made[i];
  }
  if (status != TN_OK && done && callbacks) tn_event_join(done);
  if (status != TN_OK) tn_event_release(done);
  if (status == TN_OK && out_done) *out_done = done;
  free(kept);
  return status;
}

tn_status tn_execute(tn_executable *executable, const tn_stream *stream, tn_buffer *const *arguments,
                     size_t argument_count, tn_buffer **results, size_t result_count, tn_error *err,
                     tn_event **out_done) {
  TN_ENTER(err);
  return execute(executable, stream, NULL, arguments, argument_count, results, result_count, err, out_done);
}

tn_status tn_execute_with_callbacks(tn_executable *executable, const tn_stream *stream, const tn_callbacks *callbacks,
                                    tn_buffer *const *arguments, size_t argument_count, tn_buffer **results,
                                    size_t result_count, tn_error *err, tn_event **out_done) {
  TN_ENTER(err);
  TN_NEED(err, out_done);
  TN_TRY(tn_entry_check_size(callbacks, sizeof *callbacks, "tn_callbacks", err));
  return execute(executable, stream, callbacks, arguments, argument_count, results, result_count, err, out_done);
}
