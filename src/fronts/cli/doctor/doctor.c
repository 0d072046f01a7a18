/* `tenon doctor`: gathers facts about the machine, judges them, and prints both. */
#include <stdlib.h>
#include <string.h>

#include "fronts/cli/command.h"
#include "fronts/cli/doctor/child.h"

enum { DEFAULT_LIMIT_SECONDS = 60, MOST_LIMIT_SECONDS = 24 * 60 * 60 };

typedef struct {
  bool wants_json;
  const char *root; /* or NULL */
  int limit_seconds;
  int problem_count;
} visit;

static tn_exit_code parse_arguments(visit *v, int count, char **arguments, tn_error *err) {
  for (int i = 0; i < count; i++) {
    const char *argument = arguments[i];
    if (strcmp(argument, "--json") == 0) {
      v->wants_json = true;
    } else if (strcmp(argument, "--root") == 0) {
      struct stat about;
      if (++i == count || stat(arguments[i], &about) != 0 || !S_ISDIR(about.st_mode))
        return TN_FAIL_USAGE(err, "--root needs a folder that exists");
      v->root = arguments[i];
    } else if (strcmp(argument, "--time-limit") == 0) {
      char *end;
      long seconds = strtol(++i < count ? arguments[i] : "", &end, 10);
      if (*end != '\0' || seconds < 1 || seconds > MOST_LIMIT_SECONDS)
        return TN_FAIL_USAGE(err, "--time-limit needs a whole number of seconds, from 1 to %d", MOST_LIMIT_SECONDS);
      v->limit_seconds = (int)seconds;
    } else {
      return TN_FAIL_USAGE(err, "unexpected argument \"%s\"", argument);
    }
  }
  return TN_EXIT_SUCCESS;
}

static void examine(tn_arena *arena, void *context) {
  visit *v = context;
  tn_facts facts = {.arena = arena, .root = v->root ? v->root : ""};
  tn_gather_machine(&facts);
  tn_settings settings;
  tn_error err;
  if (tn_settings_read(NULL, 0, &err, &settings) != TN_OK) {
    facts.bad_setting = err.message;
  } else if (!v->root) {
    tn_probe_backends(&facts, &settings, v->limit_seconds);
  }
  tn_gather_libraries(&facts);
  tn_judge(&facts);
  (v->wants_json ? tn_report_json : tn_report_text)(&facts);
  for (uint32_t i = 0; i < facts.findings.count; i++) v->problem_count += facts.findings.at[i].is_problem;
}

static tn_exit_code doctor(int count, char **arguments, tn_error *err) {
  if (count == 1 && strcmp(arguments[0], TN_CHILD_ARGUMENT) == 0)
    return tn_child_main(err) == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_BAD_USAGE;
  visit v = {.limit_seconds = DEFAULT_LIMIT_SECONDS};
  if (parse_arguments(&v, count, arguments, err) != TN_EXIT_SUCCESS) return TN_EXIT_BAD_USAGE;
  tn_arena *arena = NULL;
  tn_status status = tn_arena_create(err, &arena);
  if (status == TN_OK) status = tn_arena_run(arena, examine, &v, err);
  tn_arena_destroy(arena);
  if (status == TN_OK && v.problem_count > 0)
    status =
        TN_FAIL(err, TN_FAILED_PRECONDITION, "found %d problem%s", v.problem_count, v.problem_count > 1 ? "s" : "");
  return status == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
}

const tn_command tn_doctor_command = {
    .name = "doctor",
    .usage = "[--json] [--time-limit SECONDS] [--root FOLDER]",
    .summary = "Look for what keeps a card from working, and check each device's results.",
    .help =
        "Lists the cards, the vendors' libraries and the variables that steer them. Then runs GEMM, GEMV, "
        "convolution,\n"
        "FFT and random numbers on each device, each in a process of its own, and compares with the CPU's reference.\n"
        "Each finding says what to do. The exit code is 1 if any is a problem rather than a warning.\n"
        "\n"
        "  --json                Print JSON instead of text.\n"
        "  --time-limit SECONDS  For each process, after which its driver counts as hung. The default is 60.\n"
        "  --root FOLDER         Examine the files of the system that is mounted there, and run no driver.\n"
        "\n"
        "If TENON_BACKEND names a back end, only that one is run.\n",
    .run = doctor,
};
