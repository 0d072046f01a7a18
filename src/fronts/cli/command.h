/* The subcommands of `tenon`. */
#ifndef TN_FRONTS_CLI_COMMAND_H
#define TN_FRONTS_CLI_COMMAND_H

#include "base/status.h"
#include "kernel/target.h"

/* The process's exit code. Unless it is success, the error says why. */
typedef enum { TN_EXIT_SUCCESS, TN_EXIT_FAILURE, TN_EXIT_BAD_USAGE } tn_exit_code;

typedef struct {
  const char *name;
  const char *usage;   /* what follows the name */
  const char *summary; /* one line */
  const char *help;
  tn_exit_code (*run)(int count, char **arguments, tn_error *err); /* gets what follows the name, never --help */
} tn_command;

extern const tn_command tn_bench_command, tn_compile_command, tn_doctor_command, tn_info_command, tn_plan_command,
    tn_run_command, tn_tune_command;

/* The target of a card's name, such as gfx1100 or sm_86. */
TN_MUST_USE tn_status tn_command_parse_card(const char *name, bool offers_all, tn_error *err, tn_target *out_target);

#define TN_FAIL_USAGE(err, ...) (tn_error_set(err, TN_INVALID_ARGUMENT, __VA_ARGS__), TN_EXIT_BAD_USAGE)

#endif
