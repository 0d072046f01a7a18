/* `tenon plan`: StableHLO programs and the name of a card in; the plan of each out. It needs no card and no compiler.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"
#include "compile/plan.h"
#include "fronts/cli/command.h"

static tn_status print_plan(const char *path, const tn_target *target, const tn_settings *settings, tn_error *err) {
  tn_bytes text;
  TN_TRY(tn_file_read(path, err, &text));
  tn_plan *plan;
  tn_status status = tn_plan_create(&(tn_source){.bytes = text.at, .size_bytes = text.size_bytes, .name = path}, target,
                                    settings, err, &plan);
  if (status == TN_OK) fputs(tn_plan_describe(plan)->text, stdout);
  tn_plan_destroy(plan);
  free(text.at);
  return status;
}

static tn_exit_code run(int count, char **arguments, tn_error *err) {
  if (count < 3 || strcmp(arguments[0], "--target") != 0)
    return TN_FAIL_USAGE(err, "name a card with --target, such as gfx1100 or sm_86, and then a program");
  tn_target target;
  if (tn_command_parse_card(arguments[1], err, &target) != TN_OK) return TN_EXIT_BAD_USAGE;
  tn_settings settings;
  tn_status status = tn_settings_read(NULL, 0, err, &settings);
  for (int i = 2; status == TN_OK && i < count; i++) status = print_plan(arguments[i], &target, &settings, err);
  return status == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
}

const tn_command tn_plan_command = {
    .name = "plan",
    .usage = "--target TARGET PROGRAM.mlir...",
    .summary = "Print the steps that programs would take on a GPU, which need not be present.",
    .help =
        "A plan lists each launch with its buffers, and the bytes of temporaries that it needs. No kernel is "
        "compiled.\n"
        "TENON_DUMP=FOLDER also saves the program after each pass.\n"
        "\n"
        "  --target TARGET  A card: sm_90, sm_86, gfx1100.\n",
    .run = run,
};
