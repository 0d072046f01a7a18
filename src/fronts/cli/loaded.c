#include "fronts/cli/loaded.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/system.h"
#include "fronts/cli/elements.h"
#include "fronts/cli/npy.h"
#include "fronts/cli/progress.h"

tn_status tn_loaded_init(tn_loaded *program, tn_client_device *device, const char *path, tn_error *err) {
  *program = (tn_loaded){.path = path, .device = device};
  tn_bytes text;
  TN_TRY(tn_file_read(path, err, &text));
  tn_source source = {.bytes = text.at, .size_bytes = text.size_bytes, .name = path};
  tn_progress_show("compiling %s", path);
  tn_status status = text.size_bytes > 0 ? tn_executable_create(device, &source, err, &program->executable)
                                         : TN_FAIL(err, TN_INVALID_ARGUMENT, "%.900s is empty", path);
  tn_progress_clear();
  free(text.at);
  TN_TRY(status);
  const tn_plan_info *plan = program->plan = tn_executable_describe(program->executable);
  program->arguments = calloc((size_t)plan->parameter_count + 1, sizeof(tn_buffer *));
  program->results = calloc((size_t)plan->result_count + 1, sizeof(tn_buffer *));
  program->positions = calloc((size_t)plan->parameter_count + 1, sizeof(int64_t));
  if (!program->arguments || !program->results || !program->positions) return TN_FAIL_HOST_MEMORY(err);
  for (int i = 0; i < plan->parameter_count; i++) program->positions[i] = i;
  return TN_OK;
}

static void drop_results(tn_loaded *program) {
  for (int i = 0; program->results && i < program->plan->result_count; i++) {
    tn_buffer_destroy(program->results[i]);
    program->results[i] = NULL;
  }
}

void tn_loaded_deinit(tn_loaded *program) {
  drop_results(program);
  for (int i = 0; program->arguments && i < program->plan->parameter_count; i++)
    tn_buffer_destroy(program->arguments[i]);
  free(program->arguments);
  free(program->results);
  free(program->positions);
  tn_executable_release(program->executable);
}

/* ---- Inputs ---- */

static tn_status check_input_count(const tn_loaded *program, int count, tn_error *err) {
  char types[512] = "", type[128];
  int wanted_count = 0;
  for (int i = 0; i < program->plan->parameter_count; i++) {
    if (program->plan->parameter_types[i].dtype == TN_TOKEN) continue;
    size_t used = strlen(types);
    snprintf(types + used, sizeof types - used, "%s%s", wanted_count++ > 0 ? ", " : "",
             tn_type_format(program->plan->parameter_types[i], type, sizeof type));
  }
  if (wanted_count == count) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "%.300s takes %d input%s (%s), but got %d", program->path, wanted_count,
                 wanted_count == 1 ? "" : "s", types, count);
}

static tn_status read_input(const tn_loaded *program, const char *path, tn_type type, tn_error *err,
                            tn_buffer **out_buffer) {
  tn_bytes file;
  TN_TRY(tn_file_read(path, err, &file));
  tn_npy array;
  tn_status status = tn_npy_parse(file, err, &array);
  if (status == TN_OK) status = tn_npy_check_type(&array, type, err);
  if (status == TN_OK)
    status = tn_buffer_from_host(program->device, type, array.data, array.stride_bytes, err, out_buffer);
  if (status != TN_OK) tn_error_prefix(err, "%s: ", path);
  free(file.at);
  return status;
}

tn_status tn_loaded_read_inputs(tn_loaded *program, char *const *paths, int count, tn_error *err) {
  TN_TRY(check_input_count(program, count, err));
  for (int i = 0; i < program->plan->parameter_count; i++) {
    tn_type type = program->plan->parameter_types[i];
    TN_TRY(type.dtype == TN_TOKEN ? tn_buffer_from_host(program->device, type, "", NULL, err, &program->arguments[i])
                                  : read_input(program, *paths++, type, err, &program->arguments[i]));
  }
  return TN_OK;
}

tn_status tn_loaded_make_up_inputs(tn_loaded *program, tn_error *err) {
  for (int i = 0; i < program->plan->parameter_count; i++) {
    tn_type type = program->plan->parameter_types[i];
    int64_t size_bytes = tn_type_bytes(type);
    void *data;
    TN_TRY(tn_elements_map(size_bytes + 1, err, &data));
    if (size_bytes > 0)
      tn_elements_make_up(data, tn_type_elements(type), type.dtype, TN_FILL_FRACTIONS, (uint64_t)i + 1);
    tn_status status = tn_buffer_from_host(program->device, type, data, NULL, err, &program->arguments[i]);
    tn_system_unmap(data, size_bytes + 1);
    TN_TRY(status);
  }
  return TN_OK;
}

/* ---- Running ---- */

/* Each run is started before the one ahead of it is waited for, so that the device is never idle. */
tn_status tn_loaded_run(tn_loaded *program, int64_t count, bool keeps_arguments, tn_error *err) {
  int argument_count = program->plan->parameter_count;
  tn_call call = {.device = program->device,
                  .arguments = program->arguments,
                  .argument_count = (size_t)argument_count,
                  .kept = {program->positions, keeps_arguments ? argument_count : 0}};
  tn_status status = TN_OK;
  tn_event *ahead = NULL;
  for (int64_t i = 0; status == TN_OK && i <= count; i++) {
    tn_event *started = NULL;
    if (i < count) {
      drop_results(program);
      status = tn_executable_run(program->executable, &call, err, program->results, &started);
    }
    if (status == TN_OK && ahead) status = tn_event_wait(ahead, err);
    tn_event_release(ahead);
    ahead = started;
  }
  tn_event_release(ahead);
  return status;
}
