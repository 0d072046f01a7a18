/* The `tenon` command: finds the subcommand, and owns help, error messages and the exit code. */
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "fronts/cli/command.h"

static const tn_command *const commands[] = {&tn_info_command,   &tn_doctor_command, &tn_run_command,
                                             &tn_bench_command,  &tn_tune_command,   &tn_plan_command,
                                             &tn_compile_command};

static bool asks_for_help(const char *argument) {
  return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static void print_overview(FILE *stream) {
  fprintf(stream, "Usage: tenon COMMAND [ARGUMENT...]\n\nTenon is an array compiler and runtime.\n\nCommands:\n");
  for (size_t i = 0; i < TN_COUNT_OF(commands); i++)
    fprintf(stream, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
  fprintf(stream, "\n`tenon COMMAND --help` says more, and `tenon --version` prints the version.\n");
}

static tn_exit_code run_command(const tn_command *command, int count, char **arguments) {
  for (int i = 0; i < count; i++) {
    if (!asks_for_help(arguments[i])) continue;
    printf("Usage: tenon %s %s\n\n%s\n\n%s", command->name, command->usage, command->summary, command->help);
    return TN_EXIT_SUCCESS;
  }
  tn_error err;
  tn_exit_code code = command->run(count, arguments, &err);
  fflush(stdout);
  if (code != TN_EXIT_SUCCESS) fprintf(stderr, "tenon %s: %s\n", command->name, err.message);
  if (code == TN_EXIT_BAD_USAGE) fprintf(stderr, "Usage: tenon %s %s\n", command->name, command->usage);
  return code;
}

static tn_exit_code dispatch(int count, char **arguments) {
  if (count == 0) {
    print_overview(stderr);
    return TN_EXIT_BAD_USAGE;
  }
  for (size_t i = 0; i < TN_COUNT_OF(commands); i++) {
    if (strcmp(arguments[0], commands[i]->name) == 0) return run_command(commands[i], count - 1, arguments + 1);
  }
  if (asks_for_help(arguments[0]) || strcmp(arguments[0], "help") == 0) {
    print_overview(stdout);
  } else if (strcmp(arguments[0], "--version") == 0) {
    printf("tenon %s\n", TN_VERSION);
  } else {
    fprintf(stderr, "tenon: there is no command \"%s\"; `tenon --help` lists them\n", arguments[0]);
    return TN_EXIT_BAD_USAGE;
  }
  return TN_EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  tn_exit_code code = dispatch(argc - 1, argv + 1);
  if (fflush(stdout) == 0 && !ferror(stdout)) return code;
  fprintf(stderr, "tenon: cannot write to standard output\n");
  return TN_EXIT_FAILURE;
}
