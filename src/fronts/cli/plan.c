/* `tenon plan`: StableHLO programs and the name of a card in; the plan of each out. It needs no card and no compiler.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"
#include "compile/plan.h"
#include "fronts/cli/command.h"
#include "fronts/cli/json.h"

static void print_json(const char *path, const tn_plan_info *info) {
  tn_json *json = &(tn_json){0};
  tn_json_open(json, NULL, '{');
  tn_json_string(json, "program", path);
  tn_json_number(json, "kernels", info->kernel_count);
  tn_json_number(json, "temporary_bytes", info->temporary_bytes);
  tn_json_number(json, "constant_bytes", info->constant_bytes);
  tn_json_string(json, "plan", info->text);
  tn_json_close(json, '}');
}

static tn_status print_plan(const char *path, const tn_target *target, const tn_settings *settings, bool as_json,
                            tn_error *err) {
  tn_bytes text;
  TN_TRY(tn_file_read(path, err, &text));
  tn_plan *plan;
  tn_status status = tn_plan_create(&(tn_source){.bytes = text.at, .size_bytes = text.size_bytes, .name = path}, target,
                                    settings, err, &plan);
  if (status == TN_OK && as_json) print_json(path, tn_plan_describe(plan));
  if (status == TN_OK && !as_json) fputs(tn_plan_describe(plan)->text, stdout);
  tn_plan_destroy(plan);
  free(text.at);
  return status;
}

static tn_exit_code run(int count, char **arguments, tn_error *err) {
  const char *card = NULL;
  bool as_json = false;
  int program_count = 0; /* which move to the front of the arguments */
  for (int i = 0; i < count; i++) {
    if (strcmp(arguments[i], "--json") == 0) {
      as_json = true;
    } else if (strcmp(arguments[i], "--target") == 0) {
      card = ++i < count ? arguments[i] : NULL;
    } else if (arguments[i][0] == '-') {
      return TN_FAIL_USAGE(err, "there is no option \"%.100s\"", arguments[i]);
    } else {
      arguments[program_count++] = arguments[i];
    }
  }
  if (!card || program_count == 0)
    return TN_FAIL_USAGE(err, "name a program, and a card with --target, such as gfx1100 or sm_86");
  tn_target target;
  if (tn_command_parse_card(card, false, err, &target) != TN_OK) return TN_EXIT_BAD_USAGE;
  tn_settings settings;
  tn_status status = tn_settings_read(NULL, 0, err, &settings);
  for (int i = 0; status == TN_OK && i < program_count; i++)
    status = print_plan(arguments[i], &target, &settings, as_json, err);
  return status == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
}

const tn_command tn_plan_command = {
    .name = "plan",
    .usage = "--target TARGET PROGRAM.mlir... [--json]",
    .summary = "Print the steps that programs would take on a GPU, which need not be present.",
    .help =
        "A plan lists each launch with its buffers, and the bytes of temporaries that it needs. No kernel is "
        "compiled.\n"
        "TENON_DUMP=FOLDER also saves the program after each pass.\n"
        "\n"
        "  --target TARGET  A card: sm_90, sm_86, gfx1100.\n"
        "  --json           Report each program as an object of JSON.\n",
    .run = run,
};
