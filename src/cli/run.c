/* `tenon run`: a StableHLO program and .npy files in; a line, and perhaps an .npy file, for each result out. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/command.h"
#include "cli/npy.h"
#include "runtime/executable.h"

enum { SHOWN_ELEMENTS = 6 };

typedef struct {
  const char *program_path, *output_folder;
  char **input_paths;
  int input_count;

  tn_client *client;
  tn_client_device *device;
  tn_executable *executable;
  const tn_plan_info *plan;
  tn_buffer **buffers; /* the arguments, then the results */
} job;

/* Moves the inputs to the front of `arguments`. */
static tn_exit_code parse_arguments(job *j, int count, char **arguments, tn_error *err) {
  j->input_paths = arguments;
  for (int i = 0; i < count; i++) {
    char *argument = arguments[i];
    if (strcmp(argument, "-o") == 0 || strcmp(argument, "--output") == 0) {
      if (++i == count) return TN_FAIL_USAGE(err, "%s needs a folder", argument);
      j->output_folder = arguments[i];
    } else if (argument[0] == '-') {
      return TN_FAIL_USAGE(err, "unknown option \"%s\"", argument);
    } else if (!j->program_path) {
      j->program_path = argument;
    } else {
      j->input_paths[j->input_count++] = argument;
    }
  }
  return j->program_path ? TN_EXIT_SUCCESS : TN_FAIL_USAGE(err, "name a program to run");
}

static tn_status compile(job *j, tn_error *err) {
  tn_bytes program;
  TN_TRY(tn_file_read(j->program_path, err, &program));
  tn_status status = tn_client_create(NULL, 0, err, &j->client);
  if (status == TN_OK) {
    j->device = tn_client_device_at(j->client, 0);
    tn_source source = {.bytes = program.at, .size_bytes = program.size_bytes, .name = j->program_path};
    status = tn_executable_create(j->device, &source, err, &j->executable);
  }
  free(program.at);
  return status;
}

/* ---- Inputs ---- */

static tn_status check_input_count(const job *j, tn_error *err) {
  char types[512] = "", type[128];
  int wanted_count = 0;
  for (int i = 0; i < j->plan->parameter_count; i++) {
    if (j->plan->parameter_types[i].dtype == TN_TOKEN) continue;
    size_t used = strlen(types);
    snprintf(types + used, sizeof types - used, "%s%s", wanted_count++ > 0 ? ", " : "",
             tn_type_format(j->plan->parameter_types[i], type, sizeof type));
  }
  if (wanted_count == j->input_count) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "%.300s takes %d input%s (%s), but got %d", j->program_path, wanted_count,
                 wanted_count == 1 ? "" : "s", types, j->input_count);
}

static tn_status read_input(const job *j, const char *path, tn_type type, tn_error *err, tn_buffer **out_buffer) {
  tn_bytes file;
  TN_TRY(tn_file_read(path, err, &file));
  tn_npy array;
  tn_status status = tn_npy_parse(file, err, &array);
  if (status == TN_OK) status = tn_npy_check_type(&array, type, err);
  if (status == TN_OK) status = tn_buffer_from_host(j->device, type, array.data, array.stride_bytes, err, out_buffer);
  if (status != TN_OK) tn_error_prefix(err, "%s: ", path);
  free(file.at);
  return status;
}

/* A token has no value, and so no file. */
static tn_status read_inputs(job *j, tn_error *err) {
  TN_TRY(check_input_count(j, err));
  char **path = j->input_paths;
  for (int i = 0; i < j->plan->parameter_count; i++) {
    tn_type type = j->plan->parameter_types[i];
    TN_TRY(type.dtype == TN_TOKEN ? tn_buffer_from_host(j->device, type, "", NULL, err, &j->buffers[i])
                                  : read_input(j, *path++, type, err, &j->buffers[i]));
  }
  return TN_OK;
}

/* ---- Results ---- */

static uint64_t bits_at(const void *data, int64_t index, int element_bytes) {
  switch (element_bytes) {
    case 1: return ((const uint8_t *)data)[index];
    case 2: return ((const uint16_t *)data)[index];
    case 4: return ((const uint32_t *)data)[index];
    default: return ((const uint64_t *)data)[index];
  }
}

static void print_element(tn_dtype dtype, const void *data, int64_t index) {
  tn_dtype part = tn_dtype_part(dtype);
  int part_bytes = tn_dtype_bytes(part);
  if (tn_dtype_is(dtype, TN_CLASS_COMPLEX)) {
    printf("%g%+gi", tn_dtype_decode(part, bits_at(data, 2 * index, part_bytes)),
           tn_dtype_decode(part, bits_at(data, 2 * index + 1, part_bytes)));
    return;
  }
  uint64_t bits = bits_at(data, index, part_bytes);
  if (tn_dtype_is(dtype, TN_CLASS_FLOAT)) {
    printf("%g", tn_dtype_decode(dtype, bits));
  } else if (tn_dtype_is(dtype, TN_CLASS_SIGNED)) {
    printf("%" PRId64, tn_dtype_decode_integer(dtype, bits));
  } else {
    printf("%" PRIu64, bits);
  }
}

static void print_result(const char *name, tn_type type, const void *data) {
  char text[256];
  printf("%s: %s [", name, tn_type_format(type, text, sizeof text));
  int64_t count = tn_type_elements(type);
  for (int64_t i = 0; i < tn_min(count, SHOWN_ELEMENTS); i++) {
    if (i > 0) printf(", ");
    print_element(type.dtype, data, i);
  }
  printf("%s]\n", count > SHOWN_ELEMENTS ? ", ..." : "");
}

static tn_status report_result(const job *j, int position, tn_error *err) {
  tn_buffer *buffer = j->buffers[j->plan->parameter_count + position];
  tn_type type = tn_buffer_type(buffer);
  if (type.dtype == TN_TOKEN) return TN_OK;
  char name[TN_PATH_BYTES + 32];
  if (j->output_folder) {
    snprintf(name, sizeof name, "%s/result_%d.npy", j->output_folder, position);
  } else {
    snprintf(name, sizeof name, "result %d", position);
  }
  void *data = malloc((size_t)tn_max(tn_type_bytes(type), 1));
  if (!data) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = tn_buffer_read(buffer, data, err);
  if (status == TN_OK && j->output_folder) status = tn_npy_write(name, type, data, err);
  if (status == TN_OK) print_result(name, type, data);
  free(data);
  return status;
}

/* The last results count the elements that fail each of the program's checks. */
static tn_status report_checks(const job *j, tn_error *err) {
  int check_count = j->plan->check_count, failed_count = 0;
  tn_buffer **buffers = j->buffers + j->plan->parameter_count + j->plan->result_count - check_count;
  for (int i = 0; i < check_count; i++) {
    int64_t failures;
    TN_TRY(tn_buffer_read(buffers[i], &failures, err));
    if (failures == 0) {
      printf("%s holds\n", j->plan->check_names[i]);
    } else {
      printf("%s fails at %" PRId64 " element%s\n", j->plan->check_names[i], failures, failures == 1 ? "" : "s");
      failed_count++;
    }
  }
  return failed_count == 0 ? TN_OK
                           : TN_FAIL(err, TN_INVALID_ARGUMENT, "%d of %d checks failed", failed_count, check_count);
}

/* ---- The whole job ---- */

static tn_status execute(job *j, tn_error *err) {
  tn_call call = {.device = j->device, .arguments = j->buffers, .argument_count = (size_t)j->plan->parameter_count};
  tn_event *done;
  TN_TRY(tn_executable_run(j->executable, &call, err, j->buffers + call.argument_count, &done));
  tn_status status = tn_event_wait(done, err);
  tn_event_release(done);
  return status;
}

static tn_status run_job(job *j, tn_error *err) {
  TN_TRY(compile(j, err));
  j->plan = tn_executable_describe(j->executable);
  j->buffers = calloc((size_t)j->plan->parameter_count + (size_t)j->plan->result_count + 1, sizeof *j->buffers);
  if (!j->buffers) return TN_FAIL_HOST_MEMORY(err);
  TN_TRY(read_inputs(j, err));
  if (j->output_folder) TN_TRY(tn_folder_create(j->output_folder, 0777, err));
  TN_TRY(execute(j, err));
  for (int i = 0; i < j->plan->result_count - j->plan->check_count; i++) TN_TRY(report_result(j, i, err));
  return report_checks(j, err);
}

static tn_exit_code run(int count, char **arguments, tn_error *err) {
  job j = {0};
  if (parse_arguments(&j, count, arguments, err) != TN_EXIT_SUCCESS) return TN_EXIT_BAD_USAGE;
  tn_status status = run_job(&j, err);
  for (int i = 0; j.buffers && i < j.plan->parameter_count + j.plan->result_count; i++) tn_buffer_destroy(j.buffers[i]);
  free(j.buffers);
  tn_executable_release(j.executable);
  tn_client_destroy(j.client);
  return status == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
}

const tn_command tn_run_command = {
    .name = "run",
    .usage = "PROGRAM.mlir [INPUT.npy...] [-o FOLDER]",
    .summary = "Run a StableHLO program on arrays from NumPy files.",
    .help =
        "The program is text or bytecode. It takes one file for each parameter, in order, with that parameter's shape\n"
        "and element type. The type and first elements of each result are printed.\n"
        "\n"
        "  -o, --output FOLDER  Also write the results there, as result_0.npy, result_1.npy and so on.\n"
        "\n"
        "An element type that NumPy lacks, such as bf16, travels as its bits: void or unsigned elements of that width\n"
        "come in, and void elements go out. In Python, `numpy.load(path).view(ml_dtypes.bfloat16)` reads those.\n"
        "\n"
        "The `check` ops of StableHLO's test programs are honoured: each is reported, and one that fails is an error.\n"
        "\n"
        "TENON_BACKEND and TENON_VISIBLE_DEVICES choose the device, and `tenon info` lists the choices.\n",
    .run = run,
};
