/* `tenon run`: a StableHLO program and .npy files in; a line, and perhaps an .npy file, for each result out. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "fronts/cli/command.h"
#include "fronts/cli/elements.h"
#include "fronts/cli/json.h"
#include "fronts/cli/loaded.h"
#include "fronts/cli/npy.h"
#include "fronts/cli/progress.h"

enum { SHOWN_ELEMENTS = 6 };

typedef struct {
  const char *program_path, *output_folder;
  char **input_paths;
  int input_count;
  bool prints_json;
  tn_json json;
  tn_loaded program;
} job;

/* Moves the inputs to the front of `arguments`. */
static tn_exit_code parse_arguments(job *j, int count, char **arguments, tn_error *err) {
  j->input_paths = arguments;
  for (int i = 0; i < count; i++) {
    char *argument = arguments[i];
    if (strcmp(argument, "-o") == 0 || strcmp(argument, "--output") == 0) {
      if (++i == count) return TN_FAIL_USAGE(err, "%s needs a folder", argument);
      j->output_folder = arguments[i];
    } else if (strcmp(argument, "--json") == 0) {
      j->prints_json = true;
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

/* ---- Results ---- */

typedef struct {
  char text[64];
} element_text;

static element_text format_element(tn_dtype dtype, const void *data, int64_t index) {
  element_text element;
  tn_dtype part = tn_dtype_part(dtype);
  uint64_t bits = tn_elements_bits(data, dtype, part == dtype ? index : 2 * index);
  if (part != dtype) {
    sprintf(element.text, "%g%+gi", tn_dtype_decode(part, bits),
            tn_dtype_decode(part, tn_elements_bits(data, dtype, 2 * index + 1)));
  } else if (tn_dtype_is(dtype, TN_CLASS_FLOAT)) {
    sprintf(element.text, "%g", tn_dtype_decode(dtype, bits));
  } else if (tn_dtype_is(dtype, TN_CLASS_SIGNED)) {
    sprintf(element.text, "%" PRId64, tn_dtype_decode_integer(dtype, bits));
  } else {
    sprintf(element.text, "%" PRIu64, bits);
  }
  return element;
}

static void print_result(job *j, const char *name, tn_type type, const void *data) {
  char text[256];
  tn_type_format(type, text, sizeof text);
  int64_t count = tn_type_elements(type), shown_count = tn_min(count, SHOWN_ELEMENTS);
  if (j->prints_json) {
    tn_json_open(&j->json, NULL, '{');
    tn_json_string(&j->json, "type", text);
    tn_json_string(&j->json, "file", j->output_folder ? name : NULL);
    tn_json_open(&j->json, "first_elements", '[');
    for (int64_t i = 0; i < shown_count; i++) tn_json_string(&j->json, NULL, format_element(type.dtype, data, i).text);
    tn_json_close(&j->json, ']');
    tn_json_close(&j->json, '}');
    return;
  }
  printf("%s: %s [", name, text);
  for (int64_t i = 0; i < shown_count; i++) printf("%s%s", i > 0 ? ", " : "", format_element(type.dtype, data, i).text);
  printf("%s]\n", count > shown_count ? ", ..." : "");
}

static tn_status report_result(job *j, int position, tn_error *err) {
  tn_buffer *buffer = j->program.results[position];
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
  if (status == TN_OK) print_result(j, name, type, data);
  free(data);
  return status;
}

/* The last results count the elements that fail each of the program's checks. */
static tn_status report_checks(job *j, tn_error *err) {
  const tn_plan_info *plan = j->program.plan;
  int failed_count = 0;
  for (int i = 0; i < plan->check_count; i++) {
    int64_t failures;
    TN_TRY(tn_buffer_read(j->program.results[plan->result_count - plan->check_count + i], &failures, err));
    if (j->prints_json) {
      tn_json_open(&j->json, NULL, '{');
      tn_json_string(&j->json, "name", plan->check_names[i]);
      tn_json_number(&j->json, "failures", failures);
      tn_json_close(&j->json, '}');
    } else if (failures == 0) {
      printf("%s holds\n", plan->check_names[i]);
    } else {
      printf("%s fails at %" PRId64 " element%s\n", plan->check_names[i], failures, failures == 1 ? "" : "s");
    }
    failed_count += failures != 0;
  }
  return failed_count == 0
             ? TN_OK
             : TN_FAIL(err, TN_INVALID_ARGUMENT, "%d of %d checks failed", failed_count, plan->check_count);
}

static tn_status report(job *j, tn_error *err) {
  int count = j->program.plan->result_count - j->program.plan->check_count;
  tn_status status = TN_OK;
  if (j->prints_json) {
    tn_json_open(&j->json, NULL, '{');
    tn_json_open(&j->json, "results", '[');
  }
  for (int i = 0; status == TN_OK && i < count; i++) status = report_result(j, i, err);
  if (j->prints_json) {
    tn_json_close(&j->json, ']');
    tn_json_open(&j->json, "checks", '[');
  }
  if (status == TN_OK) status = report_checks(j, err);
  if (j->prints_json) {
    tn_json_close(&j->json, ']');
    tn_json_close(&j->json, '}');
  }
  return status;
}

/* ---- The whole job ---- */

static tn_status run_job(job *j, tn_client *client, tn_error *err) {
  TN_TRY(tn_loaded_init(&j->program, tn_client_device_at(client, 0), j->program_path, err));
  TN_TRY(tn_loaded_read_inputs(&j->program, j->input_paths, j->input_count, err));
  if (j->output_folder) TN_TRY(tn_folder_create(j->output_folder, 0777, err));
  tn_progress_show("running %s", j->program_path);
  tn_status status = tn_loaded_run(&j->program, 1, false, err);
  tn_progress_clear();
  return status == TN_OK ? report(j, err) : status;
}

static tn_exit_code run(int count, char **arguments, tn_error *err) {
  job j = {0};
  if (parse_arguments(&j, count, arguments, err) != TN_EXIT_SUCCESS) return TN_EXIT_BAD_USAGE;
  tn_client *client = NULL;
  tn_status status = tn_client_create(NULL, 0, err, &client);
  if (status == TN_OK) status = run_job(&j, client, err);
  tn_loaded_deinit(&j.program);
  tn_client_destroy(client);
  return status == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
}

const tn_command tn_run_command = {
    .name = "run",
    .usage = "PROGRAM.mlir [INPUT.npy...] [-o FOLDER] [--json]",
    .summary = "Run a StableHLO program on arrays from NumPy files.",
    .help =
        "The program is text or bytecode. It takes one file for each parameter, in order, with that parameter's shape\n"
        "and element type. The type and first elements of each result are printed.\n"
        "\n"
        "  -o, --output FOLDER  Also write the results there, as result_0.npy, result_1.npy and so on.\n"
        "  --json               Print JSON instead of text. Elements are strings, since JSON has no NaN.\n"
        "\n"
        "An element type that NumPy lacks, such as bf16, travels as its bits: void or unsigned elements of that width\n"
        "come in, and void elements go out. In Python, `numpy.load(path).view(ml_dtypes.bfloat16)` reads those.\n"
        "\n"
        "The `check` ops of StableHLO's test programs are honoured: each is reported, and one that fails is an error.\n"
        "\n"
        "TENON_BACKEND and TENON_VISIBLE_DEVICES choose the device, and `tenon info` lists the choices.\n",
    .run = run,
};
